//! Command types and statuses, each with the API whose number it is.

use std::ffi::CStr;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::model::{CommandKind, CommandState, Vocabulary};
use super::opencl::{CommandType, Status};
use super::{cuda, opencl, wgpu};

/// The API that a command was made through.
// Captures store it by position, so add new ones at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Api {
    /// OpenCL.
    OpenCl,
    /// CUDA's driver or runtime.
    Cuda,
    /// HIP.
    Hip,
    /// wgpu.
    Wgpu,
}

impl Api {
    fn get_vocabulary(self) -> &'static Vocabulary {
        match self {
            Self::OpenCl => &opencl::VOCABULARY,
            Self::Cuda => &cuda::CUDA_VOCABULARY,
            Self::Hip => &cuda::HIP_VOCABULARY,
            Self::Wgpu => &wgpu::VOCABULARY,
        }
    }

    /// An event's `api` in JSON.
    pub fn get_label(self) -> &'static str {
        self.get_vocabulary().label
    }

    /// This API's status for a command in `state`.
    #[doc(hidden)]
    pub fn get_status(self, state: CommandState) -> ApiStatus {
        let [queued, submitted, running, complete] = self.get_vocabulary().state_codes;
        let code = match state {
            CommandState::Queued => queued,
            CommandState::Submitted => submitted,
            CommandState::Running => running,
            CommandState::Complete => complete,
            CommandState::Failed(code) => code,
        };
        ApiStatus { api: self, code }
    }
}

/// A command's type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ApiCommand {
    /// The API that defines `code`.
    pub api: Api,
    /// A `cl_command_type` for OpenCL, or Kernscope's own number for the call in other APIs.
    pub code: u32,
}

impl ApiCommand {
    /// Returns the API-independent category of this command type.
    pub fn get_kind(self) -> CommandKind {
        (self.api.get_vocabulary().get_kind)(self.code)
    }

    /// Returns the API's name for this command type, or `None` if `code` is unknown.
    pub fn get_name(self) -> Option<&'static CStr> {
        (self.api.get_vocabulary().get_type_name)(self.code)
    }
}

impl From<CommandType> for ApiCommand {
    fn from(CommandType(code): CommandType) -> Self {
        Self { api: Api::OpenCl, code }
    }
}

impl fmt::Display for ApiCommand {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(&self.get_name().map_or_else(|| format!("{:#x}", self.code).into(), CStr::to_string_lossy))
    }
}

/// The status of a command or of a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ApiStatus {
    /// The API that defines `code`.
    pub api: Api,
    /// The raw status or error code.
    pub code: i32,
}

impl ApiStatus {
    /// Returns the API's name for this status, or `None` if `code` is unknown.
    pub fn get_name(self) -> Option<&'static CStr> {
        (self.api.get_vocabulary().get_status_name)(self.code)
    }
}

impl From<Status> for ApiStatus {
    fn from(Status(code): Status) -> Self {
        Self { api: Api::OpenCl, code }
    }
}

impl fmt::Display for ApiStatus {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(&self.get_name().map_or_else(|| self.code.to_string().into(), CStr::to_string_lossy))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_api_names_its_own_codes() {
        let get_name = |api: Api, state| api.get_status(state).to_string();
        assert_eq!(get_name(Api::Cuda, CommandState::Failed(700)), "CUDA_ERROR_ILLEGAL_ADDRESS");
        assert_eq!(get_name(Api::Hip, CommandState::Failed(700)), "hipErrorIllegalAddress");
        assert_eq!(get_name(Api::Cuda, CommandState::Running), "CUDA_ERROR_NOT_READY");
        assert_eq!(get_name(Api::Wgpu, CommandState::Failed(wgpu::BUFFER_ASYNC_ERROR)), "BufferAsyncError");
        assert_eq!(get_name(Api::OpenCl, CommandState::Failed(-999)), "-999");
    }

    #[test]
    fn opencl_statuses_survive_the_neutral_state() {
        for status in (-80..=3).map(Status) {
            assert_eq!(Api::OpenCl.get_status(status.into()), status.into());
            assert_eq!(CommandState::from(status).has_ended(), status.has_ended());
        }
    }
}
