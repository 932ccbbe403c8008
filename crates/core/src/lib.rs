//! Code shared by all back ends: sites, values, the selection, the catalog, and the channel through which kernels
//! report. It does no I/O and uses no GPU API.
//!
//! ```
//! use kernscope_core::Selection;
//!
//! let selection = Selection::stages("score*")?.items("7,100-199")?;
//! assert!(selection.shows("score.bad", 150));
//! assert!(!selection.shows("locate", 150));
//! # Ok::<(), kernscope_core::SelectionError>(())
//! ```
#![warn(missing_docs)]

mod catalog;
mod channel_layout;
mod checks;
mod code_limiter;
mod decoder;
#[doc(hidden)]
pub mod device;
mod error_fold;
pub mod event;
mod host_site;
mod launch;
mod launch_counters;
mod launch_table;
#[doc(hidden)]
pub mod layout;
mod libraries;
#[doc(hidden)]
pub mod printf;
mod printf_format;
mod readback;
mod record;
#[doc(hidden)]
pub mod registry;
mod selection;
mod settings;
mod site;
mod trace_record;
mod value;

pub use catalog::{Catalog, CatalogEntry, CatalogError, ErrorDescription, Severity};
pub use channel_layout::{ChannelLayout, ChannelRequirements};
pub use checks::{AutomaticError, Checks};
pub use code_limiter::{CodeLimiter, MAX_CODES_PER_SITE, MAX_TOTAL_CODES};
pub use error_fold::{ErrorAggregator, ErrorFinding, Origin, Sample};
pub use host_site::HostSite;
pub use launch::Launch;
pub use launch_table::{CounterAllocation, LaunchTable, RegisteredLaunch};
pub use libraries::LibraryKind;
pub use readback::{ErrorCode, ErrorCount, LaunchErrors, Readback, ReadbackState};
pub use record::{Record, Records, encode_record};
pub use selection::{Items, Selection, SelectionError, Stages};
pub use settings::{Settings, Transport, parse_size};
pub use site::{Site, SiteId, SiteKind, SiteTable, intern_stage};
pub use trace_record::{TraceOrigin, TraceRecord};
pub use value::{Scalar, ScalarType, Value, ValueType};
