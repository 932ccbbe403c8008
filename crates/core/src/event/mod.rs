//! The event model. It belongs to no API: each has a module with its own names, which `api.rs` registers.

mod api;
pub mod cuda;
mod model;
mod opencl;
mod times;
pub mod wgpu;

pub use api::{Api, ApiCommand, ApiStatus};
pub use model::{CommandKind, CommandState};
pub use opencl::{CommandType, Status};
pub use times::Times;
