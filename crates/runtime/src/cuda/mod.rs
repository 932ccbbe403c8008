//! The CUDA and HIP back end. The two drivers have the same calls under other names, and load at run time.

mod collector;
mod context;
mod driver;
mod events;
mod exit;
mod gpu;
mod grid_ids;
mod launches;
mod marker;
mod memory;
mod resources;
mod snapshots;
mod stand_in;
mod transport;
#[cfg(feature = "cudarc")]
mod with_cudarc;

#[doc(hidden)]
pub use driver::{Driver, Handle, Vendor, load_once};
pub use events::LaunchEvent;
pub use gpu::{Gpu, Launch};
#[doc(hidden)]
pub use gpu::{LaunchDimensions, LaunchGuard, LaunchSite};
#[cfg(feature = "cudarc")]
pub use with_cudarc::{event_info, is_present};
#[doc(hidden)]
pub use {
    context::KERNEL_FAULTS,
    events::Timing,
    marker::{MARKER_KERNEL, MARKER_SOURCE},
    resources::ContextResources,
    stand_in::{IdentifiedLaunch, STAND_IN_TABLE_ID, StandInTable},
    transport::ROOT_EPOCH,
};
