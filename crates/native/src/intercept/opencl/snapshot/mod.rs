//! `--snapshot`: reads the memory of a launch's arguments before and after it, on the launch's own queue.

mod initialized;
mod launch;
mod memory;
mod ordering;
mod parameters;

use std::sync::atomic::AtomicBool;

pub use parameters::Parameter;

/// The layer's state for snapshots.
#[derive(Default)]
pub struct SnapshotState {
    pub initialized: initialized::InitializedRanges,
    pub has_user_events: AtomicBool,
    parameter_cache: parameters::ParameterCache,
}
