//! The layer of the OpenCL loader.

mod arguments;
mod binaries;
mod call;
mod call_arguments;
mod callbacks;
mod collection;
mod crash;
mod dispatch;
mod enqueue;
mod entry;
mod explain;
mod extents;
mod hooks;
mod kernel;
mod kernel_arguments;
mod kernel_registry;
mod launch;
mod layer;
mod limits;
mod misuse;
mod program;
mod queue;
mod rules;
mod shadows;
mod signatures;
mod snapshot;
mod source_name;
mod staging;
mod transfer;
mod watchdog;

pub use collection::{apply_overrides, collect_launches, is_layer_loaded};
