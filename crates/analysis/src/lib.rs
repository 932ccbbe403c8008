//! Derives findings from capture entries. The same code analyzes a live run, a crashed run and a capture from another
//! machine.
//!
//! ```no_run
//! let capture = kernscope_capture::Capture::open("kernscope-captures/0001-align".as_ref())?;
//! for error in kernscope_analysis::Report::from_capture(&capture)?.errors {
//!     println!("{}: {} times", error.described.name, error.count);
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod callbacks;
mod catalog_usage;
mod coverage;
pub mod diff;
mod event_list;
mod events;
mod exemptions;
mod failures;
mod faults;
mod hangs;
mod id_map;
mod leaks;
mod misuse;
mod notice_limiter;
mod notices;
mod process;
pub mod render;
mod report;
mod retains;
mod scan;
mod sorter;
pub mod timeline;
mod trace_chunks;
mod trace_sites;
mod traces;

pub use callbacks::BlockedCallback;
pub use coverage::Coverage;
pub use event_list::list_events;
pub use events::Event;
pub use exemptions::{SuppressedFinding, Suppressible};
pub use failures::FailureFinding;
pub use faults::{FaultCandidate, FaultFinding};
pub use hangs::{Hang, HangCause};
pub use leaks::Leak;
pub use misuse::MisuseFinding;
pub use process::Timing;
pub use report::{ProcessSummary, Report, ReportBuilder};
pub use scan::TraceFilter;
pub use trace_chunks::{TraceChunk, list_traces};
pub use trace_sites::TraceSite;
pub use traces::ItemTraceStream;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Capture(#[from] kernscope_capture::ReadError),
    #[error("cannot use a temporary file for sorting (set TMPDIR to a directory with free space): {0}")]
    Sort(std::io::Error),
    #[error("cannot write the output: {0}")]
    Output(std::io::Error),
    #[error("{0}")]
    Incomparable(String),
}
