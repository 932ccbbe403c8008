//! The process's link to its supervisor, and the library that intercepts its driver calls.

use std::sync::OnceLock;

use kernscope_capture::link::{Link, Message, Overrides};
use kernscope_capture::{CaptureEntry, NoticeKind};
use libloading::Library;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

pub fn get_link() -> PyResult<&'static Link> {
    kernscope_runtime::connect_to_supervisor().ok_or_else(|| {
        PyRuntimeError::new_err(
            "cannot connect to the supervisor in KERNSCOPE_SUPERVISOR: it has exited, or is of another release",
        )
    })
}

/// The functions of `libkernscope.so` that `intercept/control.rs` documents.
pub struct Interception {
    set_overrides: unsafe extern "C" fn(*const u8, usize) -> bool,
    pub collect_launches: extern "C" fn(u64, u64),
    pub refresh_cuda_channels: extern "C" fn(),
    has_bypassed_driver: extern "C" fn() -> bool,
    _library: Library,
}

impl Interception {
    fn load(link: &Link) -> Result<Self, libloading::Error> {
        // SAFETY: it is the library that the supervisor gave to the loader, and each field has its function's type.
        unsafe {
            let library = Library::new(link.config.cache_directory.join("libkernscope.so"))?;
            Ok(Self {
                set_overrides: *library.get("kernscope_set_overrides")?,
                collect_launches: *library.get("kernscope_collect_launches")?,
                refresh_cuda_channels: *library.get("kernscope_refresh_cuda_channels")?,
                has_bypassed_driver: *library.get("kernscope_has_bypassed_driver")?,
                _library: library,
            })
        }
    }

    pub fn get_or_load(link: &Link) -> PyResult<&'static Self> {
        static LOADED: OnceLock<Interception> = OnceLock::new();
        if let Some(interception) = LOADED.get() {
            return Ok(interception);
        }
        let interception = Self::load(link).map_err(|error| {
            PyRuntimeError::new_err(format!(
                "the `kernscope` command is not of this package's release: {error}"
            ))
        })?;
        Ok(LOADED.get_or_init(|| interception))
    }

    pub fn report_bypassed_driver(&self, link: &Link) {
        if (self.has_bypassed_driver)() {
            let message = "the process has loaded a driver that Kernscope does not intercept, so its kernels ran unchecked; `kernscope doctor` tests the OpenCL loader";
            link.send(&Message::Entry(CaptureEntry::Notice(
                NoticeKind::Uninstrumented.with_message(message),
            )));
        }
    }

    pub fn set_overrides(&self, overrides: &Overrides) -> PyResult<()> {
        let bytes = postcard::to_vec(overrides).expect("the overrides are plain data");
        // SAFETY: the pointer and the length are of one slice.
        let is_accepted = unsafe { (self.set_overrides)(bytes.as_ptr(), bytes.len()) };
        is_accepted.ok_or_else(|| {
            PyRuntimeError::new_err("the `kernscope` command is not of this package's release")
        })
    }
}

/// The supervisor takes a process that has connected for one that it sees, so the process itself checks that at exit.
#[pyfunction]
pub fn report_bypassed_driver() -> PyResult<()> {
    let link = get_link()?;
    Interception::get_or_load(link).map(|interception| interception.report_bypassed_driver(link))
}
