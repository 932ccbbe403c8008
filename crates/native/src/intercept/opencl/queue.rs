//! The layer's state for a command queue: its pending commands and its channels.

use std::ops::RangeInclusive;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use kernscope_capture::{Candidate, CaptureEntry, NoticeKind, WaitTarget};
use kernscope_core::event::Status;
use kernscope_runtime::InFlightLaunches;
use kernscope_runtime::opencl::driver::{self, Event, Queue};
use kernscope_runtime::opencl::queue_channels::QueueChannels;
use parking_lot::{Mutex, MutexGuard};

use super::kernel_arguments::KernelArguments;
use super::staging::QueueStaging;
use crate::intercept::common::{PollDetector, Tracker};

/// The number of commands between polls, on a queue that the application does not wait for.
const COMMANDS_PER_POLL: usize = 64;
/// The timeout for waiting on a poll in progress. That poll may be on the calling thread, during a driver callback.
const POLL_WAIT_TIMEOUT: Duration = Duration::from_millis(50);

pub struct PendingCommand {
    pub id: u64,
    pub event: Event,
    /// The launch's channel ID, or 0 if it has none.
    pub channel: u32,
    /// Set for a launch that can crash the process.
    pub arguments: Option<Arc<KernelArguments>>,
    pub recorded_status: Status,
    /// The queue's `accepted_count` before and after this command was enqueued. Enqueues on different threads may
    /// interleave.
    pub submission_range: (u64, u64),
}

struct QueueState {
    pending: InFlightLaunches<PendingCommand>,
    last_command_id: u64,
    last_flushed_id: u64,
    /// Whether an application call has polled the queue since the watchdog last checked.
    was_polled: bool,
    /// The number of polls in progress, each of which has temporarily removed commands from `pending`.
    active_poll_count: u32,
}

pub struct TrackedQueue {
    pub id: u64,
    /// The address of its device.
    pub device: usize,
    pub in_order: bool,
    /// Set for a CPU device, where a faulting kernel crashes the process.
    pub can_crash_host: bool,
    /// Whether a crash will be seen while the commands can still be polled.
    pub has_crash_handler: bool,
    /// The properties that the application requested, if the layer forced profiling on.
    pub original_properties: Option<Vec<u64>>,
    /// Whether the driver provides timestamps without profiling. Determined at the application's first profiling query.
    pub is_always_profiled: OnceLock<bool>,
    pub poll_detector: Mutex<PollDetector>,
    /// The number of commands that the driver has accepted.
    pub accepted_count: AtomicU64,
    pub staging: Arc<QueueStaging>,
    queue_channels: OnceLock<driver::Result<QueueChannels>>,
    state: Mutex<QueueState>,
}

impl TrackedQueue {
    pub fn new(
        id: u64,
        device: usize,
        in_order: bool,
        can_crash_host: bool,
        has_crash_handler: bool,
        original_properties: Option<Vec<u64>>,
    ) -> Self {
        Self {
            id,
            device,
            in_order,
            can_crash_host,
            has_crash_handler,
            original_properties,
            is_always_profiled: OnceLock::new(),
            poll_detector: Mutex::default(),
            accepted_count: AtomicU64::new(0),
            staging: Arc::default(),
            queue_channels: OnceLock::new(),
            state: Mutex::new(QueueState {
                pending: InFlightLaunches::new(in_order),
                last_command_id: 0,
                last_flushed_id: 0,
                was_polled: false,
                active_poll_count: 0,
            }),
        }
    }

    #[inline]
    pub fn get_queue_channels(&self, tracker: &Tracker, queue: &Queue) -> driver::Result<&QueueChannels> {
        self.queue_channels
            .get_or_init(|| QueueChannels::new(&tracker.scope, queue, None))
            .as_ref()
            .map_err(|error| *error)
    }

    /// Notifies the channel pool that a launch bound to `channel` has completed.
    ///
    /// # Safety
    /// It must be called once per launch binding, and only when that launch can no longer run.
    #[inline]
    pub unsafe fn complete_launch(&self, channel: u32, status: Status) {
        if let Some(Ok(queue_channels)) = self.queue_channels.get().filter(|_| channel != 0) {
            // SAFETY: guaranteed by the caller. A readback failure has already been recorded as a notice.
            unsafe { queue_channels.complete_launch(channel, status, None) }.ok();
        }
    }

    #[inline]
    pub fn push_command(&self, tracker: &Tracker, pending: PendingCommand) {
        let mut state = self.state.lock();
        state.last_command_id = state.last_command_id.max(pending.id);
        state.pending.push(pending);
        let is_due = state.pending.is_poll_due(COMMANDS_PER_POLL);
        drop(state);
        if is_due {
            self.poll_completed_commands(tracker);
        }
    }

    /// Records that all commands so far, including those up to `command_id`, have been flushed to the device.
    #[inline]
    pub fn record_flush(&self, tracker: &Tracker, command_id: u64) -> WaitTarget {
        let mut state = self.state.lock();
        let last_command_id = state.last_command_id.max(command_id);
        if std::mem::replace(&mut state.last_flushed_id, last_command_id) != last_command_id {
            tracker.record_entry(CaptureEntry::Flushed { queue: self.id, last: last_command_id });
        }
        WaitTarget::Queue { queue: self.id, last: last_command_id }
    }

    /// Must be called after every blocking wait on the queue.
    #[inline]
    pub fn finish_wait(&self, tracker: &Tracker) {
        self.poll_completed_commands(tracker);
        if let Some(Ok(queue_channels)) = self.queue_channels.get() {
            queue_channels.clear_error_state();
        }
    }

    /// Releases as many of the layer's references as possible, so that the driver's reference counts match a run
    /// without the layer.
    pub fn release_idle_references(&self, tracker: &Tracker) {
        drop(self.lock_between_polls());
        self.poll_completed_commands(tracker);
        if let Some(Ok(queue_channels)) = self.queue_channels.get() {
            queue_channels.free_idle_channels();
        }
    }

    /// Whether the layer still holds a reference to the event `id`.
    pub fn has_pending_event(&self, id: u64) -> bool {
        self.lock_between_polls().pending.iter().rev().any(|command| command.id == id)
    }

    /// As [`Self::lock_between_polls`] with no timeout, so it must not be called from a driver's callback.
    fn lock_after_polls(&self) -> MutexGuard<'_, QueueState> {
        let mut state = self.state.lock();
        while state.active_poll_count > 0 {
            MutexGuard::unlocked(&mut state, std::thread::yield_now);
        }
        state
    }

    pub fn wait_for_other_polls(&self) {
        drop(self.lock_after_polls());
    }

    /// See [`QueueChannels::close_channels`].
    pub fn close_channels(&self, numbers: &RangeInclusive<u64>) -> Vec<u32> {
        self.queue_channels
            .get()
            .into_iter()
            .flatten()
            .flat_map(|channels| channels.close_channels(numbers))
            .collect()
    }

    /// Returns the id and the event of each pending launch whose channel `is_listed` accepts.
    pub fn list_launches(&self, is_listed: impl Fn(u32) -> bool) -> Vec<(u64, Event)> {
        let state = self.lock_after_polls();
        let launches = state.pending.iter().filter(|command| is_listed(command.channel));
        // Retaining an event runs no callback, so the lock can be held.
        launches.filter_map(|launch| Some((launch.id, launch.event.retain().ok()?))).collect()
    }

    fn lock_between_polls(&self) -> MutexGuard<'_, QueueState> {
        let (start_time, mut state) = (Instant::now(), self.state.lock());
        while state.active_poll_count > 0 && start_time.elapsed() < POLL_WAIT_TIMEOUT {
            MutexGuard::unlocked(&mut state, std::thread::yield_now);
        }
        state
    }

    /// Records every command's status, and returns the launches that may be executing on the host's threads.
    pub fn list_running_launches(&self, tracker: &Tracker) -> Vec<Candidate> {
        drop(self.lock_between_polls());
        self.poll_commands(tracker, true);

        let state = self.lock_between_polls();
        // Not every driver reports that a command is running.
        let has_started = |command: &&PendingCommand| {
            command
                .event
                .get_status()
                .is_ok_and(|status| matches!(status, Status::RUNNING | Status::SUBMITTED))
        };
        let started =
            state.pending.iter().filter(has_started).take(if self.in_order { 1 } else { usize::MAX });
        let (running, submitted): (Vec<_>, _) =
            started.partition(|command| command.event.get_status() == Ok(Status::RUNNING));
        let describe_launch = |command: &PendingCommand| {
            Some(Candidate {
                id: command.id,
                arguments: command.arguments.as_ref()?.describe_values(tracker),
            })
        };
        if running.is_empty() { submitted } else { running }.into_iter().filter_map(describe_launch).collect()
    }

    pub fn is_idle(&self) -> bool {
        self.state.lock().pending.is_empty() && self.staging.is_idle()
    }

    /// Returns whether no application call has polled the queue since the last call, and resets the flag.
    pub fn take_unpolled_flag(&self) -> bool {
        !std::mem::take(&mut self.state.lock().was_polled)
    }

    #[inline]
    pub fn poll_completed_commands(&self, tracker: &Tracker) {
        self.poll_commands(tracker, false);
    }

    /// Records the commands that have completed and releases their events. If `record_progress` is set, it also records
    /// the status of incomplete commands.
    pub fn poll_commands(&self, tracker: &Tracker, record_progress: bool) {
        let mut state = self.state.lock();
        state.active_poll_count += 1;
        let mut commands = state.pending.take_all();
        drop(state);

        let mut completed_before = None;
        let poll = |pending: &mut PendingCommand, newest: Option<&PendingCommand>| {
            // After a failed query the kernel may still be running, so its channel cannot be read or reused.
            let report_error = |error: &_| {
                let message =
                    format!("the status of a command is not known, so its errors may be missing: {error}");
                tracker.record_notice(NoticeKind::Unfetched, message);
            };
            let status = pending.event.get_status().inspect_err(report_error).ok()?;
            if status.has_ended() {
                return Some(status);
            }
            // Rusticl may leave a command submitted forever, although a later one on its queue is complete.
            let is_complete = |newest: &&PendingCommand| newest.event.get_status() == Ok(Status::COMPLETE);
            let find_bound = || newest.filter(is_complete).map_or(0, |newest| newest.submission_range.0);
            if self.in_order && pending.submission_range.1 <= *completed_before.get_or_insert_with(find_bound)
            {
                return Some(Status::COMPLETE);
            }
            if record_progress && std::mem::replace(&mut pending.recorded_status, status) != status {
                tracker.record_entry(CaptureEntry::Status { id: pending.id, state: status.into() });
            }
            None
        };
        for (pending, status) in commands.drain_completed(poll) {
            // Intel's runtime reports a skipped command as complete, with a start time of 0.
            let times = (!status.is_failure()).then(|| pending.event.get_times().ok()).flatten();
            let times = times.filter(|times| times.started != 0);
            tracker.record_entry(CaptureEntry::Ended { id: pending.id, state: status.into(), times });
            if tracker.has_snapshots() && self.in_order && status == Status::COMPLETE {
                self.staging.completed_count.fetch_max(pending.submission_range.0, SeqCst);
            }
            // SAFETY: the launch has completed, and is removed from the list here.
            unsafe { self.complete_launch(pending.channel, status) };
        }

        let mut state = self.state.lock();
        state.pending.restore(commands);
        state.was_polled |= !record_progress;
        state.active_poll_count -= 1;
        drop(state);

        if tracker.has_snapshots() {
            self.staging.consume_completed_reads(tracker);
        }
    }
}
