//! OpenCL's command types and statuses. Both are open-ended, as drivers add their own.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::model::{CommandKind, CommandState, Vocabulary};

/// Defines a numeric type's constants, `name` and `Display`.
macro_rules! define_named_constants {
    ($type:ident, $unknown:literal, $($prefix:literal { $($name:ident = $value:literal)* })*) => {
        impl $type {
            $($(#[doc = concat!("`", $prefix, stringify!($name), "`")] pub const $name: Self = Self($value);)*)*

            /// The name of the OpenCL constant, or `None` for an unknown value.
            pub fn name(self) -> Option<&'static str> {
                self.c_name()?.to_str().ok()
            }

            /// As [`Self::name`], but NUL-terminated.
            pub fn c_name(self) -> Option<&'static std::ffi::CStr> {
                let name = match self.0 {
                    $($($value => concat!($prefix, stringify!($name), "\0"),)*)*
                    _ => return None,
                };
                std::ffi::CStr::from_bytes_with_nul(name.as_bytes()).ok()
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                match self.name() {
                    Some(name) => out.pad(name),
                    None => out.pad(&format!($unknown, self.0)),
                }
            }
        }

        impl fmt::Debug for $type {
            fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, out)
            }
        }
    };
}

/// A `cl_command_type`.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CommandType(pub u32);

define_named_constants!(CommandType, "{:#x}", "CL_COMMAND_" {
    NDRANGE_KERNEL = 0x11f0 TASK = 0x11f1 NATIVE_KERNEL = 0x11f2 READ_BUFFER = 0x11f3 WRITE_BUFFER = 0x11f4
    COPY_BUFFER = 0x11f5 READ_IMAGE = 0x11f6 WRITE_IMAGE = 0x11f7 COPY_IMAGE = 0x11f8
    COPY_IMAGE_TO_BUFFER = 0x11f9 COPY_BUFFER_TO_IMAGE = 0x11fa MAP_BUFFER = 0x11fb MAP_IMAGE = 0x11fc
    UNMAP_MEM_OBJECT = 0x11fd MARKER = 0x11fe ACQUIRE_GL_OBJECTS = 0x11ff RELEASE_GL_OBJECTS = 0x1200
    READ_BUFFER_RECT = 0x1201 WRITE_BUFFER_RECT = 0x1202 COPY_BUFFER_RECT = 0x1203 USER = 0x1204
    BARRIER = 0x1205 MIGRATE_MEM_OBJECTS = 0x1206 FILL_BUFFER = 0x1207 FILL_IMAGE = 0x1208 SVM_FREE = 0x1209
    SVM_MEMCPY = 0x120a SVM_MEMFILL = 0x120b SVM_MAP = 0x120c SVM_UNMAP = 0x120d SVM_MIGRATE_MEM = 0x120e
    COMMAND_BUFFER_KHR = 0x12a8 GL_FENCE_SYNC_OBJECT_KHR = 0x200d ACQUIRE_EGL_OBJECTS_KHR = 0x202d
    RELEASE_EGL_OBJECTS_KHR = 0x202e EGL_FENCE_SYNC_OBJECT_KHR = 0x202f SEMAPHORE_WAIT_KHR = 0x2042
    SEMAPHORE_SIGNAL_KHR = 0x2043 ACQUIRE_EXTERNAL_MEM_OBJECTS_KHR = 0x2047
    RELEASE_EXTERNAL_MEM_OBJECTS_KHR = 0x2048 MIGRATE_MEM_OBJECT_EXT = 0x4040 SVM_FREE_ARM = 0x40ba
    SVM_MEMCPY_ARM = 0x40bb SVM_MEMFILL_ARM = 0x40bc SVM_MAP_ARM = 0x40bd SVM_UNMAP_ARM = 0x40be
    MEMFILL_INTEL = 0x4204 MEMCPY_INTEL = 0x4205 MIGRATEMEM_INTEL = 0x4206 MEMADVISE_INTEL = 0x4207
});

impl CommandType {
    /// Whether the command is a kernel launch.
    pub fn is_kernel(self) -> bool {
        matches!(self, Self::NDRANGE_KERNEL | Self::TASK)
    }
}

/// A command's execution status. A negative value is an error code, as returned by a failed API call.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Status(pub i32);

define_named_constants!(Status, "{}", "CL_" {
    QUEUED = 3 SUBMITTED = 2 RUNNING = 1 COMPLETE = 0
    DEVICE_NOT_FOUND = -1 DEVICE_NOT_AVAILABLE = -2 COMPILER_NOT_AVAILABLE = -3
    MEM_OBJECT_ALLOCATION_FAILURE = -4 OUT_OF_RESOURCES = -5 OUT_OF_HOST_MEMORY = -6
    PROFILING_INFO_NOT_AVAILABLE = -7 MEM_COPY_OVERLAP = -8 IMAGE_FORMAT_MISMATCH = -9
    IMAGE_FORMAT_NOT_SUPPORTED = -10 BUILD_PROGRAM_FAILURE = -11 MAP_FAILURE = -12
    MISALIGNED_SUB_BUFFER_OFFSET = -13 EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST = -14
    COMPILE_PROGRAM_FAILURE = -15 LINKER_NOT_AVAILABLE = -16 LINK_PROGRAM_FAILURE = -17
    DEVICE_PARTITION_FAILED = -18 KERNEL_ARG_INFO_NOT_AVAILABLE = -19 INVALID_VALUE = -30
    INVALID_DEVICE_TYPE = -31 INVALID_PLATFORM = -32 INVALID_DEVICE = -33 INVALID_CONTEXT = -34
    INVALID_QUEUE_PROPERTIES = -35 INVALID_COMMAND_QUEUE = -36 INVALID_HOST_PTR = -37
    INVALID_MEM_OBJECT = -38 INVALID_IMAGE_FORMAT_DESCRIPTOR = -39 INVALID_IMAGE_SIZE = -40
    INVALID_SAMPLER = -41 INVALID_BINARY = -42 INVALID_BUILD_OPTIONS = -43 INVALID_PROGRAM = -44
    INVALID_PROGRAM_EXECUTABLE = -45 INVALID_KERNEL_NAME = -46 INVALID_KERNEL_DEFINITION = -47
    INVALID_KERNEL = -48 INVALID_ARG_INDEX = -49 INVALID_ARG_VALUE = -50 INVALID_ARG_SIZE = -51
    INVALID_KERNEL_ARGS = -52 INVALID_WORK_DIMENSION = -53 INVALID_WORK_GROUP_SIZE = -54
    INVALID_WORK_ITEM_SIZE = -55 INVALID_GLOBAL_OFFSET = -56 INVALID_EVENT_WAIT_LIST = -57
    INVALID_EVENT = -58 INVALID_OPERATION = -59 INVALID_GL_OBJECT = -60 INVALID_BUFFER_SIZE = -61
    INVALID_MIP_LEVEL = -62 INVALID_GLOBAL_WORK_SIZE = -63 INVALID_PROPERTY = -64
    INVALID_IMAGE_DESCRIPTOR = -65 INVALID_COMPILER_OPTIONS = -66 INVALID_LINKER_OPTIONS = -67
    INVALID_DEVICE_PARTITION_COUNT = -68 INVALID_PIPE_SIZE = -69 INVALID_DEVICE_QUEUE = -70
    INVALID_SPEC_ID = -71 MAX_SIZE_RESTRICTION_EXCEEDED = -72 INVALID_GL_SHAREGROUP_REFERENCE_KHR = -1000
    PLATFORM_NOT_FOUND_KHR = -1001 CONTEXT_TERMINATED_KHR = -1121 INVALID_COMMAND_BUFFER_KHR = -1138
    INVALID_SYNC_POINT_WAIT_LIST_KHR = -1139 INCOMPATIBLE_COMMAND_QUEUE_KHR = -1140
    INVALID_MUTABLE_COMMAND_KHR = -1141 INVALID_SEMAPHORE_KHR = -1142
});

impl Status {
    /// Whether the command is complete or has failed.
    pub fn has_ended(self) -> bool {
        self.0 <= 0
    }

    /// Whether the status is an error code.
    pub fn is_failure(self) -> bool {
        self.0 < 0
    }
}

impl From<Status> for CommandState {
    #[inline]
    fn from(status: Status) -> Self {
        match status {
            Status::COMPLETE => Self::Complete,
            Status::RUNNING => Self::Running,
            Status::SUBMITTED => Self::Submitted,
            Status(code @ ..0) => Self::Failed(code),
            _ => Self::Queued,
        }
    }
}

fn get_kind(code: u32) -> CommandKind {
    type Type = CommandType;
    match CommandType(code) {
        Type::NDRANGE_KERNEL | Type::TASK | Type::NATIVE_KERNEL => CommandKind::Kernel,
        Type::READ_BUFFER | Type::READ_BUFFER_RECT | Type::READ_IMAGE => CommandKind::Read,
        Type::WRITE_BUFFER | Type::WRITE_BUFFER_RECT | Type::WRITE_IMAGE => CommandKind::Write,
        Type::COPY_BUFFER
        | Type::COPY_BUFFER_RECT
        | Type::COPY_IMAGE
        | Type::COPY_IMAGE_TO_BUFFER
        | Type::COPY_BUFFER_TO_IMAGE
        | Type::SVM_MEMCPY
        | Type::SVM_MEMCPY_ARM
        | Type::MEMCPY_INTEL => CommandKind::Copy,
        Type::FILL_BUFFER
        | Type::FILL_IMAGE
        | Type::SVM_MEMFILL
        | Type::SVM_MEMFILL_ARM
        | Type::MEMFILL_INTEL => CommandKind::Fill,
        Type::MAP_BUFFER
        | Type::MAP_IMAGE
        | Type::UNMAP_MEM_OBJECT
        | Type::SVM_MAP
        | Type::SVM_UNMAP
        | Type::SVM_MAP_ARM
        | Type::SVM_UNMAP_ARM => CommandKind::Map,
        Type::COMMAND_BUFFER_KHR => CommandKind::Graph,
        Type::MARKER => CommandKind::Marker,
        Type::BARRIER => CommandKind::Barrier,
        Type::USER => CommandKind::User,
        _ => CommandKind::Other,
    }
}

pub(super) const VOCABULARY: Vocabulary = Vocabulary {
    label: "opencl",
    get_kind,
    get_type_name: |code| CommandType(code).c_name(),
    get_status_name: |code| Status(code).c_name(),
    state_codes: [Status::QUEUED.0, Status::SUBMITTED.0, Status::RUNNING.0, Status::COMPLETE.0],
};
