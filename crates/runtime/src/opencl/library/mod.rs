//! Errors, traces and event information for an application's OpenCL objects, without the loader layer.

pub mod event;
mod handle;
mod pending_launches;
mod program;
mod queue;

pub use handle::{Handle, Raw};
pub use program::{Kernel, Program};
pub use queue::{Launch, LaunchEvent, Queue, Range};

pub use crate::opencl::driver::kind;
