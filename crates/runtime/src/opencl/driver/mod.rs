//! The driver's functions, wrapped in handles that release their references on drop.

mod api;
mod build_log;
mod calls;
mod commands;
mod object;
mod platforms;
mod programs;

pub use api::{Api, LAYER_HANDSHAKE, LayerHandshake};
pub use calls::{ApiError, Result};
pub use object::{
    Buffer, Context, Device, Event, Kernel, Kind, Object, Program, Queue, get_internal_counts, kind,
};
pub use programs::BuildFailure;
