//! Records launches as events, for back ends that no layer intercepts.

use std::fmt;

use kernscope_capture::link::Counter;
use kernscope_capture::{CaptureEntry, Command, CommandWork, Failure, ObjectKind};
use kernscope_core::Launch;
use kernscope_core::event::{Api, ApiCommand, ApiStatus, CommandState, CommandType, Status, Times, cuda};

use crate::Recorder;

/// A snapshot of an event's state. Handles are represented as addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct EventInfo {
    /// Which API's event it is.
    pub api: Api,
    /// The queue or stream. A user event has none.
    pub queue: Option<usize>,
    /// The context that the event belongs to.
    pub context: usize,
    /// In CUDA and HIP, the closest of OpenCL's types.
    pub command_type: CommandType,
    /// In CUDA and HIP, the closest of OpenCL's statuses.
    pub status: Status,
    /// The driver's reference count, if the API has one.
    pub references: Option<u32>,
    /// The profiling timestamps. `None` until the command is complete, or if its queue has profiling disabled.
    pub times: Option<Times>,
}

impl EventInfo {
    /// Its type and status, as its own API names them.
    #[doc(hidden)]
    pub fn get_api_codes(&self) -> (ApiCommand, ApiStatus) {
        let code = match self.api {
            Api::OpenCl => self.command_type.0,
            _ if self.command_type.is_kernel() => cuda::LAUNCH_KERNEL,
            _ => cuda::RECORD_EVENT,
        };
        (ApiCommand { api: self.api, code }, self.api.get_status(self.status.into()))
    }
}

impl fmt::Display for EventInfo {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (command_type, status) = self.get_api_codes();
        write!(formatter, "{command_type}, {status}, context {:#x}", self.context)?;
        self.queue.map_or(Ok(()), |queue| write!(formatter, ", queue {queue:#x}"))?;
        self.references.map_or(Ok(()), |count| write!(formatter, ", {count} reference(s)"))?;
        self.times.map_or(Ok(()), |times| {
            write!(formatter, ", ran {} ns", times.ended.saturating_sub(times.started))
        })
    }
}

impl Recorder {
    /// Allocates the capture id of a new context.
    pub fn allocate_context_id(&self) -> u64 {
        self.counters().allocate_id(Counter::Object(ObjectKind::Context))
    }

    /// Records a new queue of `context` on the device named `device`, and returns the queue's capture id.
    pub fn register_queue(&self, context: u64, device: &str, in_order: bool) -> u64 {
        let id = self.counters().allocate_id(Counter::Object(ObjectKind::Queue));
        self.record_entry(CaptureEntry::Queue { id, context, in_order, device: device.to_owned() });
        id
    }

    /// Allocates the next launch number.
    pub fn allocate_launch_number(&self) -> u64 {
        self.counters().allocate_id(Counter::Launch)
    }

    /// Records `launch` as a command on `queue`. Returns the command id for [`Self::record_command_end`].
    pub fn record_launch(
        &self,
        queue: u64,
        command_type: ApiCommand,
        launch: &Launch,
        local_size: [u32; 3],
    ) -> u64 {
        // Only a unit with the header can mark a CUDA or HIP launch, and its sites are not known in advance.
        self.counters().count_launch(launch.table != 0 || matches!(command_type.api, Api::Cuda | Api::Hip));
        let id = self.counters().allocate_id(Counter::Object(ObjectKind::Event));
        self.record_entry(CaptureEntry::Command(Command {
            id,
            queue,
            command_type,
            work: CommandWork::Kernel {
                name: launch.kernel,
                launch: launch.number,
                global: launch.size,
                local: local_size,
            },
            waits_for: Vec::new(),
            host_site: launch.host_site,
            has_user_reference: false,
            thread: self.get_thread_number(),
        }));
        id
    }

    /// Records one failure with `status` and `explanation` for a launch made at `host_site`.
    pub fn record_launch_failure(&self, status: ApiStatus, explanation: String, host_site: u32) {
        let call = "a launch".to_owned();
        self.record_entry(CaptureEntry::Failure(Failure { call, status, explanation, host_site, count: 1 }));
    }

    /// Records that the command `id` was never submitted to the device.
    pub fn record_unsubmitted_command(&self, id: u64) {
        self.record_entry(CaptureEntry::Rejected { id });
    }

    /// Records the final `state` of the command `id`, and its `times` if they are available.
    pub fn record_command_end(&self, id: u64, state: CommandState, times: Option<Times>) {
        self.record_entry(CaptureEntry::Ended { id, state, times });
    }
}
