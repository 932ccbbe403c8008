//! What commands have in common, whatever their API.

use std::ffi::CStr;

use serde::{Deserialize, Serialize};

/// What a command does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CommandKind {
    /// A kernel launch, or any wgpu command.
    Kernel,
    /// A transfer from a buffer or image to host memory.
    Read,
    /// A transfer from host memory to a buffer or image.
    Write,
    /// A copy between buffers, images or SVM or USM allocations.
    Copy,
    /// A write of a repeated pattern to a buffer, image or allocation.
    Fill,
    /// A map or unmap of memory for host access.
    Map,
    /// A prerecorded set of commands, such as an OpenCL command buffer.
    Graph,
    /// A command that only signals an event, such as `cuEventRecord`.
    Marker,
    /// A marker that also blocks the later commands of its queue.
    Barrier,
    /// An OpenCL user event, whose status the host program sets.
    User,
    /// Any other command type, including unknown ones.
    Other,
}

impl CommandKind {
    /// An event's `kind` in JSON.
    pub fn get_label(self) -> &'static str {
        match self {
            Self::Kernel => "kernel",
            Self::Read => "read",
            Self::Write => "write",
            Self::Copy => "copy",
            Self::Fill => "fill",
            Self::Map => "map",
            Self::Graph => "graph",
            Self::Marker | Self::Barrier => "marker",
            Self::User => "user",
            Self::Other => "other",
        }
    }
}

/// How far a command has got. A later state compares as greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum CommandState {
    /// Enqueued by the host, but not yet submitted to the device.
    Queued,
    /// Submitted to the device, but not yet started.
    Submitted,
    /// Executing on the device.
    Running,
    /// Ended without an error.
    Complete,
    /// With the API's own error code.
    Failed(i32),
}

impl CommandState {
    /// Returns whether the state is `Complete` or `Failed`.
    #[inline]
    pub fn has_ended(self) -> bool {
        self >= Self::Complete
    }

    /// Returns whether the state is `Failed`, with any error code.
    #[inline]
    pub fn is_failure(self) -> bool {
        matches!(self, Self::Failed(_))
    }

    /// An event's `state` in JSON.
    pub fn get_label(self) -> &'static str {
        match self {
            Self::Queued | Self::Submitted => "queued",
            Self::Running => "running",
            Self::Complete => "complete",
            Self::Failed(_) => "failed",
        }
    }
}

/// How one API names its command types and statuses.
pub(super) struct Vocabulary {
    pub label: &'static str,
    pub get_kind: fn(u32) -> CommandKind,
    pub get_type_name: fn(u32) -> Option<&'static CStr>,
    pub get_status_name: fn(i32) -> Option<&'static CStr>,
    /// The statuses of a command that is queued, submitted, running and complete.
    pub state_codes: [i32; 4],
}
