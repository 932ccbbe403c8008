//! What the interception of any API needs: object tracking, host sites and waits.

mod host_site;
mod libraries;
mod lifetimes;
mod objects;
mod panics;
mod per_process;
mod scalars;
mod snapshot_store;
mod ticker;
mod tracker;
mod waits;

pub use host_site::walk_stack;
pub use libraries::is_library_loaded;
pub use objects::{Handle, ObjectInfo};
pub use per_process::PerProcess;
pub use scalars::{format_scalar, read_first_word};
pub use ticker::Ticker;
pub use tracker::{Tracker, set_overrides};
pub use waits::PollDetector;
