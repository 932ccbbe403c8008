//! Host-side errors. An error that a kernel reports is a [`crate::DeviceError`].

use std::path::PathBuf;

/// A host-side failure of the library or of a driver.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting, a catalog or an argument is not valid.
    #[error("{0}")]
    Invalid(String),
    /// The driver's library cannot be loaded. The message says what to install.
    #[error("{0}")]
    NoDriver(String),
    /// A driver call failed.
    #[error("{call} failed with {name}")]
    Driver {
        /// The name of the driver function.
        call: &'static str,
        /// The driver's status code.
        code: i32,
        /// The symbolic name of `code`.
        name: String,
    },
    /// A kernel's source does not compile. The message has the compiler's diagnostics, with the user's line numbers.
    #[error("{0}")]
    Build(String),
    /// The capture cannot be created.
    #[error("cannot write the capture {}: {cause}", folder.display())]
    Capture {
        /// The capture directory.
        folder: PathBuf,
        /// The underlying I/O error.
        cause: std::io::Error,
    },
    /// The channel cannot be allocated, bound or read back.
    #[error("{0}")]
    Channel(String),
}

impl Error {
    /// The driver's status, if a driver call failed.
    #[doc(hidden)]
    pub fn get_driver_code(&self) -> Option<i32> {
        match *self {
            Self::Driver { code, .. } => Some(code),
            _ => None,
        }
    }
}
