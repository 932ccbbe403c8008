//! The runtime that every back end shares inside the monitored process: the settings, the host side of a channel, the
//! sink for capture entries, and the library's result types.
//!
//! ```
//! use kernscope_core::Selection;
//! use kernscope_runtime::Scope;
//!
//! let scope = Scope::builder().keep(16).build()?;
//! scope.select(Selection::stages("score*")?.items("42")?);
//! assert!(scope.shows("score.bad", 42));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
#![warn(missing_docs)]

mod builder;
mod catalog_file;
mod channel;
#[cfg(any(feature = "opencl", feature = "wgpu"))]
mod channel_pool;
mod commands;
#[cfg(feature = "cuda")]
pub mod cuda;
mod decode;
mod double_buffer;
mod error;
mod errors;
mod handling;
pub mod host;
mod host_value;
mod in_flight;
#[cfg(feature = "tracing")]
mod logging;
#[cfg(feature = "opencl")]
pub mod opencl;
mod outcome;
mod recorder;
mod registry_decoder;
mod reports;
mod result_queue;
mod scope;
mod sink;
mod throttle;
mod traces;
#[cfg(feature = "wgpu")]
pub mod wgpu;

pub use builder::ScopeBuilder;
pub use catalog_file::{format_with_location, parse_catalog, read_text_file};
pub use channel::Channel;
pub use commands::EventInfo;
pub use decode::DecodeError;
pub use double_buffer::{ChannelTransport, DoubleBufferedChannel, MarkedLaunches, RootSettings};
pub use error::Error;
pub use errors::{ErrorRecord, Errors};
pub use host_value::{HostValue, ToValue};
pub use in_flight::InFlightLaunches;
pub use kernscope_capture::NoticeKind;
pub use outcome::{DeviceError, Outcome, Passed};
pub use recorder::{Recorder, RegisteredSites};
pub use registry_decoder::{IdAllocator, RegistryDecoder};
pub use reports::{Backend, Launch, Reports};
pub use result_queue::{ResultQueue, ResultToken};
pub use scope::{ActiveSettings, Scope};
pub use sink::connect_to_supervisor;
pub use throttle::Throttle;
pub use traces::Traces;
