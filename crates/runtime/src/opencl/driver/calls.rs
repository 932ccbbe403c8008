//! Calls to the driver, and their errors.

use kernscope_core::event::Status;

use crate::Error;

/// A driver call that returned an error status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ApiError {
    pub call: &'static str,
    pub status: Status,
}

impl std::fmt::Display for ApiError {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        Error::from(*self).fmt(formatter)
    }
}

impl std::error::Error for ApiError {}

impl From<ApiError> for Error {
    fn from(ApiError { call, status }: ApiError) -> Self {
        Self::Driver { call, code: status.0, name: status.to_string() }
    }
}

pub type Result<T> = std::result::Result<T, ApiError>;

#[inline]
pub(super) fn check_status(call: &'static str, status: i32) -> Result<()> {
    if status == 0 { Ok(()) } else { Err(ApiError { call, status: Status(status) }) }
}

/// Calls a function that returns a status. It must be used in an `unsafe` block.
macro_rules! call {
    ($api:expr, $name:ident($($argument:expr),* $(,)?)) => {
        $crate::opencl::driver::calls::check_status(
            stringify!($name),
            $api.0.$name.map_or(opencl_sys::CL_INVALID_OPERATION, |function| function($($argument),*)),
        )
    };
}

pub(super) use call;
