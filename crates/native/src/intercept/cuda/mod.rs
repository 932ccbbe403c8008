//! The stand-in for the CUDA driver. `kernscope run` preloads stubs that ask [`entry`] where each call goes.

mod allocations;
mod arguments;
mod attribution;
mod call;
mod collection;
mod commands;
mod context;
mod core_dump;
mod entry;
mod explain;
mod faults;
mod graphs;
mod hooks;
mod kernel;
mod launch;
mod launch_log;
mod lookup;
mod snapshot;
mod stand_in;
mod stream;
mod waits;

pub use collection::{apply_overrides, collect_channels, collect_launches};
pub use entry::is_driver_loaded;
