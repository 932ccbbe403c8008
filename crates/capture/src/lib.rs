//! The capture: a directory of files that hold the raw data of a run, and no analysis.
//!
//! Each run, or each rank of a job, writes one file. `docs/formats.md` gives the format.
//!
//! ```
//! use kernscope_capture::{Capture, CaptureEntry, Run, Writer};
//!
//! let directory = tempfile::tempdir()?;
//! let mut writer = Writer::create(directory.path(), Run::default(), u64::MAX)?;
//! let stream = writer.open_stream();
//! writer.write_entry(stream, &CaptureEntry::Process { pid: 71, program: "align".into() });
//! writer.finish();
//!
//! let capture = Capture::open(directory.path())?;
//! assert_eq!(capture.files().next().unwrap()?.streams().count(), 1);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod block;
mod core_dump;
mod core_dump_file;
mod counts;
mod directory;
mod entry;
mod entry_codec;
mod excerpt;
mod exemption;
mod exit_status;
mod fault;
mod format1;
mod item_filter;
pub mod link;
mod misuse;
mod names;
mod notice;
mod overflow;
mod reader;
mod setting;
mod snapshot;
mod trace_site_counter;
mod writer;

pub use block::{BlobChunk, TraceBlock, VERSION};
pub use core_dump::{CoreDumpTables, DumpedFault, FaultAddress, get_core_dump_path};
pub use core_dump_file::CoreDumpError;
pub use counts::{RecordCounts, TraceSiteCounts};
pub use directory::RankFileName;
pub use entry::*;
pub use excerpt::{ExcerptStream, ProcessDefinitions};
pub use exemption::{ErrorKey, FindingKind, HandledErrors, Suppression};
pub use exit_status::ExitStatus;
pub use fault::{Allocation, Argument, Candidate, Fault, FaultLocation, Observer};
pub use misuse::Misuse;
pub use names::NameTable;
pub use notice::{Notice, NoticeKind};
pub use reader::{BlobLocation, Capture, CaptureFile, ReadError, Stream};
pub use setting::Setting;
pub use snapshot::*;
pub use writer::Writer;
