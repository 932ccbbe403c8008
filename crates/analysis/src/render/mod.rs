//! Renders findings as text, JSON, an HTML page, a Perfetto trace, JUnit, SARIF or a table.
//!
//! ```
//! use kernscope_analysis::render::text::{self, ColorMode};
//!
//! let report = kernscope_analysis::Report::default();
//! assert!(text::format_report(&report, ColorMode::PLAIN).to_string().contains("no kernel was checked"));
//! ```

#[cfg(feature = "ci")]
pub mod ci;
pub mod json;
mod labels;
mod line_writer;
pub mod page;
mod parallel_writer;
pub mod perfetto;
mod shortlist;
#[cfg(feature = "arrow")]
pub mod table;
mod template;
pub mod text;
pub mod traces;
