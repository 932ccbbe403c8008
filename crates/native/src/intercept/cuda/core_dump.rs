//! Restores the true status of a fault under `--core-dump`.
//!
//! With a dump armed, the driver returns success from the wait that a fault ends, and then `CUDA_ERROR_LAUNCH_FAILED`
//! whatever the fault was. The dump has the real exception.

use std::path::PathBuf;
use std::time::SystemTime;

use kernscope_capture::{CoreDumpTables, get_core_dump_path};
use kernscope_runtime::cuda::KERNEL_FAULTS;
use parking_lot::Mutex;

use super::call::{Call, SUCCESS};

const LAUNCH_FAILED: i32 = 719;

#[derive(Default)]
struct DumpState {
    status: Option<i32>,
    /// The time of a dump whose context has been reset.
    obsolete_time: Option<SystemTime>,
}

pub struct CoreDump {
    path: PathBuf,
    state: Mutex<DumpState>,
}

impl CoreDump {
    pub fn new(directory: &std::path::Path) -> Self {
        Self { path: get_core_dump_path(directory, std::process::id()), state: Mutex::default() }
    }

    fn get_modified_time(&self) -> Option<SystemTime> {
        self.path.metadata().and_then(|file| file.modified()).ok()
    }

    /// Returns what `call` would have returned in place of `status` with no dump armed.
    pub fn restore_status(&self, call: Call, status: i32) -> i32 {
        let may_hide_fault = status == SUCCESS && call.is_wait || KERNEL_FAULTS.contains(&status);
        if may_hide_fault { self.get_fault_status(status) } else { status }
    }

    /// Returns the status of the dumped fault, or `status` if there is none.
    pub fn get_fault_status(&self, status: i32) -> i32 {
        let state = &mut *self.state.lock();
        if state.status.is_none()
            && self.get_modified_time().is_some_and(|time| Some(time) != state.obsolete_time)
        {
            let dumped_status = CoreDumpTables::open(&self.path).ok().and_then(|tables| tables.fault.status);
            state.status =
                Some(dumped_status.unwrap_or(if status == SUCCESS { LAUNCH_FAILED } else { status }));
        }
        state.status.unwrap_or(status)
    }

    /// Call this after a context is reset, which ends its fault.
    pub fn forget_fault(&self) {
        *self.state.lock() = DumpState { status: None, obsolete_time: self.get_modified_time() };
    }
}
