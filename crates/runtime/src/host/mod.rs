//! The instrumentation macros on host threads, for C, C++ and Rust. They run the same device code as CUDA and HIP.
//!
//! Each process has one channel, which opens on first use. Errors that the program does not retrieve are printed on
//! stderr, or sent to `kernscope run`.

mod macro_support;
mod macros;
mod process;
mod reporting;
mod root;
mod threads;

#[doc(hidden)]
pub use macro_support::{
    SiteKind, ToValue, are_asserts_enabled, has_error, may_be_selected, report_values, to_c_str,
};
#[doc(hidden)]
pub use process::{begin_phase_at, get_error_reports, get_root_address, get_scope};
pub use process::{phase, reports, start};
#[doc(hidden)]
pub use reporting::report_record;
