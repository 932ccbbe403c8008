//! The stand-in's state for a stream: its pending commands, and how far it has got.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use kernscope_capture::CaptureEntry;
use kernscope_core::event::{CommandState, Status};
use kernscope_runtime::cuda::{Handle, LaunchEvent};
use parking_lot::Mutex;

use super::context::{Marker, TrackedContext};
use super::kernel::TrackedKernel;
use crate::intercept::common::{PollDetector, Tracker};

/// Beyond this count, a completed launch is recorded with no times.
const MAX_AWAITING_TIMES: usize = 256;

#[derive(Clone, Copy, PartialEq)]
pub enum StreamKind {
    /// The default stream, which waits for every blocking stream and which they wait for.
    Legacy,
    Blocking,
    NonBlocking,
}

pub struct PendingCommand {
    pub id: u64,
    /// It is complete once the stream's progress reaches this.
    pub sequence: u64,
    /// Whether the progress tells it apart from the next command.
    pub has_marker: bool,
    /// Whether it is complete once it is the first, and its dependencies are complete.
    pub is_implied: bool,
    /// False for a command that accesses no memory of the program's.
    pub can_fault: bool,
    pub waits_for: Vec<u64>,
    pub kernel: Option<Arc<TrackedKernel>>,
    /// The values of the kernel's parameters.
    pub parameter_bytes: Vec<u8>,
    /// Set for a timed launch, and for any command where there are no markers.
    pub event: Option<LaunchEvent>,
}

#[derive(Default)]
pub struct StreamState {
    pub pending: VecDeque<PendingCommand>,
    /// The sequence number of the last command that is known to be complete.
    pub progress: u64,
    /// Completed commands whose times have yet to be read, which takes driver calls.
    awaiting_times: VecDeque<(u64, LaunchEvent)>,
    /// Allocations for `parameter_bytes`, for reuse.
    pub spare_buffers: Vec<Vec<u8>>,
    last_running_id: u64,
}

/// It is locked while a launch or a marker is enqueued, so that sequence numbers are in the stream's order.
#[derive(Default)]
pub struct SubmissionState {
    pub sequence: u64,
    /// The last sequence number that a marker was enqueued for.
    pub marked_sequence: u64,
    /// Set once a launch has asked to overlap the one before it, which a marker between them would prevent.
    pub defers_markers: bool,
}

/// The call that a thread is making on a stream, for the ticker to see if it blocks.
#[derive(Default)]
pub struct ActiveCall {
    /// Its command's id, or 0.
    pub id: AtomicU64,
    pub code: AtomicU32,
    pub host_site: AtomicU32,
}

pub struct TrackedStream {
    pub id: u64,
    pub handle: Handle,
    pub kind: StreamKind,
    pub context: &'static TrackedContext,
    pub marker: Option<Marker<'static>>,
    pub submission: Mutex<SubmissionState>,
    /// It is never held across a driver call that can block.
    pub state: Mutex<StreamState>,
    pub last_command: AtomicU64,
    /// The last command of another stream that this one is known to wait for, by the legacy stream's rules.
    pub last_implicit_dependency: AtomicU64,
    /// The number of calls in progress that do not hold `submission`.
    pub unlocked_call_count: AtomicU32,
    pub active_call: ActiveCall,
    /// The active call at the last tick, and whether it was reported as a wait.
    pub blocked_call: Mutex<(u64, bool)>,
    pub poll_detector: Mutex<PollDetector>,
    pub is_destroyed: AtomicBool,
}

impl TrackedStream {
    pub fn new(
        id: u64,
        handle: Handle,
        kind: StreamKind,
        context: &'static TrackedContext,
        marker: Option<Marker<'static>>,
    ) -> Self {
        Self {
            id,
            handle,
            kind,
            context,
            marker,
            submission: Mutex::default(),
            state: Mutex::default(),
            last_command: AtomicU64::new(0),
            last_implicit_dependency: AtomicU64::new(0),
            unlocked_call_count: AtomicU32::new(0),
            active_call: ActiveCall::default(),
            blocked_call: Mutex::default(),
            poll_detector: Mutex::default(),
            is_destroyed: AtomicBool::new(false),
        }
    }

    /// `None` if commands must have events instead.
    #[inline]
    pub fn get_marker(&self) -> Option<Marker<'static>> {
        self.marker.filter(|_| !self.context.has_failed_markers.load(Relaxed))
    }

    /// The id of the last command that has not completed.
    pub fn get_last_pending(&self) -> Option<u64> {
        self.state.lock().pending.back().map(|command| command.id)
    }

    /// Whether the stream can be forgotten, and its marker reused.
    pub fn is_finished(&self) -> bool {
        let state = self.state.lock();
        let has_pending_marker = || {
            let marked_sequence = self.submission.try_lock().map(|submission| submission.marked_sequence);
            self.marker.is_some_and(|marker| Some(marker.read_sequence(state.progress)) != marked_sequence)
        };
        self.is_destroyed.load(Relaxed)
            && state.pending.is_empty()
            && state.awaiting_times.is_empty()
            && !has_pending_marker()
    }

    /// Notes that the command `id` has completed, and so have those before it.
    pub fn mark_complete(&self, id: u64) {
        let state = &mut *self.state.lock();
        let command = state.pending.iter().rfind(|command| command.id == id);
        state.progress = state.progress.max(command.map_or(0, |command| command.sequence));
    }

    /// Completes the first pending command if that is implied by `is_pending` being false for its dependencies.
    pub fn complete_implied_command(&self, is_pending: impl Fn(&u64) -> bool) -> bool {
        let state = &mut *self.state.lock();
        let command = state
            .pending
            .front()
            .filter(|command| command.is_implied && !command.waits_for.iter().any(is_pending));
        command.map(|command| state.progress = state.progress.max(command.sequence)).is_some()
    }

    /// Records the commands that the marker shows to be complete. It makes no driver call.
    pub fn retire_commands(&self, tracker: &Tracker) {
        let state = &mut *self.state.lock();
        if state.pending.is_empty() {
            return;
        }
        state.progress =
            state.progress.max(self.marker.map_or(0, |marker| marker.read_sequence(state.progress)));

        let mut has_checked_launch = false;
        while let Some(command) = state.pending.pop_front_if(|command| command.sequence <= state.progress) {
            let (id, command_state) = (command.id, CommandState::Complete);
            match command.event {
                Some(event) => {
                    tracker.record_entry(CaptureEntry::Status { id, state: command_state });
                    state.awaiting_times.push_back((id, event));
                }
                None => tracker.record_entry(CaptureEntry::Ended { id, state: command_state, times: None }),
            }
            has_checked_launch |= command.can_fault && command.kernel.is_none_or(|kernel| kernel.is_checked);
            if command.parameter_bytes.capacity() > 0 {
                state.spare_buffers.push(command.parameter_bytes);
            }
        }
        if has_checked_launch {
            self.context.launch_log.lock().retire_launches(self.id, state.progress);
        }
    }

    /// As [`Self::retire_commands`], and also queries the events. Only the program's threads call it, as a driver call
    /// can block behind one of theirs.
    pub fn poll_commands(&self, tracker: &Tracker) {
        if self.get_marker().is_none() {
            self.query_events();
        }
        self.retire_commands(tracker);
        self.record_times(tracker, MAX_AWAITING_TIMES);
    }

    fn query_events(&self) {
        let mut first_index = 0;
        loop {
            let state = self.state.lock();
            let mut commands = state.pending.iter().enumerate().skip(first_index);
            let next =
                commands.find_map(|(index, command)| Some((index, command.id, command.event.clone()?)));
            drop(state);
            match next {
                Some((index, id, event))
                    if event.info().is_ok_and(|info| info.status == Status::COMPLETE) =>
                {
                    first_index = index + 1;
                    let state = &mut *self.state.lock();
                    let command = state.pending.get(index).filter(|command| command.id == id);
                    state.progress = state.progress.max(command.map_or(0, |command| command.sequence));
                }
                _ => return,
            }
        }
    }

    /// Records the times that are available, and ends all but `max_awaiting` of the other commands without them.
    pub fn record_times(&self, tracker: &Tracker, max_awaiting: usize) {
        let mut awaiting = std::mem::take(&mut self.state.lock().awaiting_times);
        while let Some((id, event)) = awaiting.front() {
            let times = event.info().map(|info| info.times);
            if matches!(times, Ok(None)) && event.is_timed() && awaiting.len() <= max_awaiting {
                return self.state.lock().awaiting_times.append(&mut awaiting);
            }
            let (id, times) = (*id, times.ok().flatten());
            tracker.record_entry(CaptureEntry::Ended { id, state: CommandState::Complete, times });
            awaiting.pop_front();
        }
    }

    /// Records that the first pending command is running, if none of its dependencies is in `pending_ids`.
    pub fn record_running_command(&self, tracker: &Tracker, is_pending: impl Fn(u64) -> bool) {
        let first = self.state.lock().pending.front().map(|command| (command.id, command.waits_for.clone()));
        if let Some((id, waits_for)) = first
            && !waits_for.into_iter().any(is_pending)
            && std::mem::replace(&mut self.state.lock().last_running_id, id) != id
        {
            tracker.record_entry(CaptureEntry::Status { id, state: CommandState::Running });
        }
    }
}
