//! Recording that is common to all enqueued commands and blocking waits.

use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};

use kernscope_capture::{CaptureEntry, Command, CommandWork, ObjectKind, WaitTarget};
use kernscope_core::event::{CommandType, Status};
use kernscope_runtime::opencl::driver::{Event, Kernel};
use opencl_sys::{CL_COMPLETE, CL_SUCCESS, cl_event};

use super::arguments::{borrow_object, borrow_slice};
use super::call::{Call, NdRange};
use super::dispatch::get_next_dispatch;
use super::explain::explain_wait_list;
use super::kernel::TrackedKernel;
use super::kernel_arguments::KernelArguments;
use super::layer::Layer;
use super::limits::{LaunchLimits, sum_local_bytes};
use super::misuse::{KernelLaunch, Role, Submission};
use super::queue::{PendingCommand, TrackedQueue};
use crate::intercept::common::Handle;

/// A command that the layer has prepared but not yet submitted to the driver.
pub struct PreparedCommand {
    call: Call,
    pub queue: Arc<TrackedQueue>,
    pub host_site: u32,
    pub work: CommandWork,
    pub is_blocking: bool,
    /// The ID of the channel that a launch is bound to, or 0.
    pub channel: u32,
    /// Set for a launch that can crash the process.
    pub arguments: Option<Arc<KernelArguments>>,
}

/// A command whose enqueue call has returned.
#[must_use]
pub struct SubmittedCommand {
    prepared: PreparedCommand,
    id: u64,
    event: cl_event,
    dependency_ids: Vec<u64>,
    previous_accepted_count: u64,
    pub status: i32,
}

impl SubmittedCommand {
    /// Returns `None` if the driver rejected the command.
    #[inline]
    pub fn get_submission(&self) -> Option<Submission<'_>> {
        let PreparedCommand { call, queue, host_site, .. } = &self.prepared;
        (self.status == CL_SUCCESS).then(|| Submission {
            id: self.id,
            queue: queue.id,
            is_in_order: queue.in_order,
            role: match call.kind {
                CommandType::MARKER => Role::Marker,
                CommandType::BARRIER => Role::Barrier,
                _ => Role::Work,
            },
            host_site: *host_site,
            waits_for: &self.dependency_ids,
            has_unknown_waits: self.dependency_ids.len() < call.wait_count as usize,
            has_event: !call.event.is_null(),
        })
    }
}

extern "C" fn record_completion(_: cl_event, status: i32, id: *mut c_void) {
    Layer::get_if_connected().inspect(|layer| {
        layer.record_entry(CaptureEntry::Status { id: id.addr() as u64, state: Status(status).into() })
    });
}

impl Layer {
    /// Returns the queue that `call_name` uses. A queue created by an extension is tracked from its first use.
    ///
    /// # Safety
    /// `handle` must be null or a live queue.
    #[inline]
    pub(super) unsafe fn get_or_track_queue(
        &'static self,
        call_name: &str,
        handle: Handle,
    ) -> Option<Arc<TrackedQueue>> {
        match self.check_object(call_name, handle) {
            Some(info) => info.downcast_state(),
            None => {
                // SAFETY: the caller guarantees that `handle` is null or a live queue.
                let queue = unsafe { self.track_queue(handle, None) };
                // The layer has not counted the application's references, so it records 0 to avoid reporting a leak.
                let object = self.objects.lock().find_object(handle).map(|info| info.id);
                object.inspect(|&object| self.record_entry(CaptureEntry::References { object, count: 0 }));
                queue
            }
        }
    }

    /// Returns `None` if the queue is invalid, so that the driver reports the error.
    ///
    /// # Safety
    /// `call` must contain the application's unmodified arguments.
    #[inline]
    pub(super) unsafe fn prepare_command(&'static self, call: Call) -> Option<PreparedCommand> {
        // SAFETY: the caller guarantees that `call.queue` is null or a live queue.
        let queue = unsafe { self.get_or_track_queue(call.name, call.queue) }?;
        Some(PreparedCommand {
            call,
            queue,
            host_site: self.get_host_site(),
            work: CommandWork::None,
            is_blocking: false,
            channel: 0,
            arguments: None,
        })
    }

    /// Records the command, then submits it through `enqueue`, which may block or crash in the driver.
    ///
    /// # Safety
    /// `enqueue` must either write a new event to its pointer argument or leave it unchanged.
    #[inline]
    pub(super) unsafe fn submit_command(
        &self,
        prepared: PreparedCommand,
        enqueue: impl FnOnce(*mut cl_event) -> i32,
    ) -> SubmittedCommand {
        let PreparedCommand { call, ref queue, host_site, work, .. } = prepared;
        // SAFETY: the pointer and count are the application's wait list.
        let wait_events = unsafe { borrow_slice(call.wait_list, call.wait_count) }.iter();
        let dependency_ids: Vec<_> = wait_events
            .filter_map(|&event| self.check_object(call.name, event))
            .map(|info| info.id.number)
            .collect();
        let id = self.allocate_id(ObjectKind::Event).number;
        let is_event_returned = !call.event.is_null();
        self.record_entry(CaptureEntry::Command(Command {
            id,
            queue: queue.id,
            command_type: call.kind.into(),
            work,
            waits_for: dependency_ids.clone(),
            host_site,
            has_user_reference: is_event_returned,
            thread: self.scope.recorder().get_thread_number(),
        }));
        let (mut event, previous_accepted_count) = (std::ptr::null_mut(), queue.accepted_count.load(Acquire));
        let status = if prepared.is_blocking {
            self.misuse.flush_queue(queue.id);
            queue.record_flush(self, id);
            self.run_blocking_call(call.name, host_site, WaitTarget::Events(vec![id]), || enqueue(&mut event))
        } else {
            enqueue(&mut event)
        };
        SubmittedCommand { prepared, id, event, dependency_ids, previous_accepted_count, status }
    }

    /// Checks a launch of `kernel` for misuse, if the driver accepted it.
    #[inline]
    pub(super) fn check_launch(
        &self,
        submitted: &SubmittedCommand,
        tracked: Option<&TrackedKernel>,
        kernel: &Kernel,
        range: NdRange,
    ) {
        let Some(submission) = submitted.get_submission() else { return };
        let arguments = tracked.map(|tracked| tracked.arguments.lock().clone());
        let values = arguments.as_ref().map_or(&[][..], |arguments| &arguments.values);
        let device = submitted.prepared.queue.device;
        self.misuse.check_launch(
            self,
            &submission,
            &KernelLaunch { kernel: kernel.raw(), device, arguments: values, range },
            || {
                // SAFETY: the queue keeps its device alive.
                LaunchLimits::query(
                    kernel,
                    &*unsafe { borrow_object(device as Handle) },
                    sum_local_bytes(values),
                )
            },
        );
    }

    /// Retains the command's event until its timestamps are available, and returns a reference to the application if
    /// requested.
    #[inline]
    pub(super) fn finish_command(
        &self,
        submitted: SubmittedCommand,
        explain: impl FnOnce(Status) -> Option<String>,
    ) -> i32 {
        let SubmittedCommand {
            prepared: PreparedCommand { call, queue, work, is_blocking, channel, arguments, .. },
            id,
            event,
            previous_accepted_count,
            status,
            ..
        } = submitted;
        if status != CL_SUCCESS || event.is_null() {
            self.record_entry(CaptureEntry::Rejected { id });
            // A blocking command that fails may still return an event, which the layer does not track.
            if !event.is_null() && !call.event.is_null() {
                self.objects.lock().has_untracked_objects = true;
                // SAFETY: `call.event` is the application's non-null output pointer.
                unsafe { *call.event = event };
            }
            // SAFETY: the driver rejected the launch, so it never runs.
            unsafe { queue.complete_launch(channel, Status::COMPLETE) };
            return self.check_status(call.name, status, |status| {
                // SAFETY: `call` has the application's arguments.
                unsafe { explain_wait_list(self, &call, status) }.or_else(|| explain(status))
            });
        }
        // SAFETY: the driver has just created the event, and the layer owns its reference.
        let event = unsafe { Event::from_raw(get_next_dispatch(), event) };
        if !call.event.is_null()
            && let Ok(application_event) = event.retain()
        {
            self.register_event(event.raw(), id, Some(queue.clone()));
            // SAFETY: `call.event` is the application's non-null output pointer.
            unsafe { *call.event = application_event.into_raw() };
        }
        if queue.can_crash_host
            && !is_blocking
            && (work != CommandWork::None || !queue.in_order)
            && (!queue.has_crash_handler || self.watchdog.try_reserve_callback())
        {
            // SAFETY: the event is live, and the callback treats its user data as an integer.
            get_next_dispatch().0.clSetEventCallback.map(|set_callback| unsafe {
                set_callback(event.raw(), CL_COMPLETE, Some(record_completion), id as *mut c_void)
            });
        }
        let submission_range = (previous_accepted_count, queue.accepted_count.fetch_add(1, Release) + 1);
        queue.push_command(
            self,
            PendingCommand {
                id,
                event,
                channel,
                arguments,
                recorded_status: Status::QUEUED,
                submission_range,
            },
        );
        if is_blocking {
            queue.finish_wait(self);
        }
        status
    }
}
