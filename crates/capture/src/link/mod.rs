//! Communication between a watched process and its supervisor.
//!
//! The process uses a socket only to receive shared memory: first a ring buffer for its messages, then each channel. It
//! keeps no descriptor open and writes no file, and its messages survive a crash.

mod client;
mod drivers;
mod live;
mod memory;
mod message;
mod ring;
mod server;
mod socket;

pub use client::Link;
pub use drivers::{is_cuda_driver, is_driver_library};
pub(crate) use live::flush_live_file;
pub use live::get_live_address;
pub use memory::Memory;
pub use message::{Frame, Message, Overrides, Request, SessionConfig, WatchRequest};
pub use ring::{Counter, Counters, RingReader};
pub use server::{ClientConnection, Listener};

/// The environment variable that holds the supervisor's address.
pub const ADDRESS_VARIABLE: &str = "KERNSCOPE_SUPERVISOR";
/// The environment variable with a copy of `OPENCL_LAYERS`, which some loaders truncate.
pub const LAYERS_VARIABLE: &str = "KERNSCOPE_LAYERS";
