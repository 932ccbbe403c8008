//! Formats findings for a terminal: the problem, its location, the evidence, then the suggested fix.

mod checks;
mod diff;
mod error;
mod event;
mod exemptions;
mod fault;
mod formatting;
mod leak;
mod limits;
mod misuse;
mod ranks;
mod report;
mod snapshot_diff;
mod summary;
mod trace_sites;

pub use diff::format_diff;
pub use error::{format_error, format_error_headline};
pub(crate) use event::format_work;
pub use event::{format_event_heading, format_event_row, format_hang};
pub use fault::format_fault;
pub use formatting::{
    ColorMode, Escaped, WorkItem, format_count, format_duration, format_number, format_size, format_work_item,
};
pub use misuse::format_misuse;
pub(crate) use report::format_findings;
pub use report::{format_notice, format_report};
pub(crate) use summary::{describe_end, format_summary, format_totals};
