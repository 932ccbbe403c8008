//! Explains failed OpenCL calls: the rule that was violated and the values involved. Where these functions return `None`,
//! the failure has its rule from `rules` and the call's arguments.

mod creation;
mod events;
mod flags;
mod images;
mod kernels;
mod objects;
mod transfers;

pub use creation::{MemoryRequest, explain_creation, explain_queue_properties, explain_sub_buffer};
pub use events::{explain_events, explain_missing_times, explain_wait_list};
pub use images::ImageShape;
pub use kernels::{explain_argument_index, explain_launch, explain_set_argument};
pub use transfers::explain_transfer;

pub fn format_build_log(log: Option<String>) -> Option<String> {
    log.filter(|log| !log.trim().is_empty()).map(|log| format!("build log:\n{}", log.trim()))
}
