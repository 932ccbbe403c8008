//! Errors with their values, traces and events from GPU kernels and host threads.
//!
//! A [`Scope`] holds the settings. Each back end provides [`Reports`], and only set-up and launch differ. The back ends
//! are [`host`] and, behind the features of the same names, `opencl`, `wgpu` and `cuda`.
//!
//! ```
//! use kernscope::{host, ks_check};
//!
//! let reports = host::reports()?;
//! let (rows, capacity) = ([3, 9, 4], 8);
//! let fitting = rows.iter().filter(|&&row| ks_check!(row < capacity, row, capacity)).count();
//!
//! let error = reports.wait()?.check().unwrap_err();
//! assert_eq!((fitting, error.errors().count()), (2, 1));
//! assert_eq!(error.errors().records().next().unwrap().get("row").unwrap().to_string(), "9");
//! # Ok::<(), kernscope::Error>(())
//! ```
#![warn(missing_docs)]

pub use kernscope_core::event::{Api, CommandType, Status, Times};
pub use kernscope_core::{
    Catalog, CatalogEntry, Checks, ErrorFinding, Sample, Scalar, ScalarType, Selection, SelectionError,
    Severity, TraceRecord, Transport, Value, ValueType,
};
#[cfg(feature = "cuda")]
pub use kernscope_runtime::cuda;
#[cfg(feature = "opencl")]
pub use kernscope_runtime::opencl::library as opencl;
#[cfg(feature = "wgpu")]
pub use kernscope_runtime::wgpu;
pub use kernscope_runtime::{
    DecodeError, DeviceError, Error, ErrorRecord, Errors, EventInfo, HostValue, Launch, Outcome, Passed,
    Reports, Scope, ScopeBuilder, Throttle, ToValue, Traces, ks_assert, ks_check, ks_has_error,
    ks_has_error_now, ks_raise, ks_raise_code, ks_raise_max, ks_show, ks_trace,
};

/// Preprocesses WGSL with instrumentation disabled, for a build script. It needs only the `wgsl` feature.
#[cfg(feature = "wgsl")]
pub mod wgsl {
    pub use kernscope_wgsl::{ShaderError, forms_off};
}

/// The host thread back end. Threads report through [`ks_raise!`] and the other macros, with no set-up.
pub mod host {
    pub use kernscope_runtime::host::{phase, reports, start};
}
