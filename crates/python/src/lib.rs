//! `kernscope._native`. The package in `../kernscope` gives it its public form, and has its type stubs.

mod capture;
mod interception;
mod table;
mod watch;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::{
        capture::{CaptureReader, open_capture},
        interception::report_bypassed_driver,
        table::Table,
        watch::{Watch, add_checks},
    };
}
