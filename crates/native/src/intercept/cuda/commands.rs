//! Records a command, and enqueues the progress marker that shows when it is complete.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use kernscope_capture::{CaptureEntry, Command, CommandWork, NoticeKind, ObjectKind};
use kernscope_core::event::{Api, ApiCommand, CommandKind};
use kernscope_runtime::cuda::{Driver, Handle, Timing};

use super::call::{Call, LEGACY_STREAM, SUCCESS};
use super::context::TrackedContext;
use super::faults::is_context_ended;
use super::kernel::TrackedKernel;
use super::stand_in::{RecordedEvent, StandIn};
use super::stream::{PendingCommand, StreamKind, SubmissionState, TrackedStream};

/// The number of commands between polls, on a stream that the program does not wait for.
const COMMANDS_PER_POLL: u64 = 64;

/// How a command's completion becomes known.
#[derive(Clone, Copy, PartialEq)]
pub enum Completion {
    /// From a marker right after it.
    Marker,
    /// From a marker before the next command, or from a wait. One right after it would keep the next launch from
    /// overlapping it.
    DeferredMarker,
    /// It cannot fault or hang, so it is complete when the command before it and its dependencies are.
    WithPrevious,
    /// The call returns when it is complete.
    Return,
}

/// A command that has been recorded, and is about to be enqueued.
pub struct PreparedCommand {
    pub id: u64,
    pub host_site: u32,
    can_fault: bool,
    waits_for: Vec<u64>,
    pub timing: Option<Timing>,
}

/// A launch's kernel, and a function that appends the values of its parameters.
pub type LaunchParameters<'a> = (Arc<TrackedKernel>, &'a dyn Fn(&TrackedKernel, &mut Vec<u8>));

#[inline]
pub fn is_capturing(driver: &Driver, stream: Handle) -> bool {
    let mut status = 0;
    // SAFETY: the program is using the stream.
    stream != LEGACY_STREAM
        && unsafe { driver.get_capture_status(stream, &mut status) }.is_ok()
        && status != 0
}

impl TrackedStream {
    /// Whether the stream's commands go into a graph. They are then left alone.
    #[inline]
    pub fn is_capturing(&self) -> bool {
        is_capturing(self.context.driver, self.handle)
    }

    /// Returns the commands of other streams that the command `id` waits for, by the legacy stream's rules.
    #[inline]
    fn list_implicit_dependencies(&self, id: u64) -> Vec<u64> {
        let context = self.context;
        let (own_last, other_last) = match self.kind {
            StreamKind::NonBlocking => return Vec::new(),
            StreamKind::Blocking => (&context.last_blocking_command, &context.last_legacy_command),
            StreamKind::Legacy => (&context.last_legacy_command, &context.last_blocking_command),
        };
        own_last.store(id, Relaxed);
        let (last, known) = (other_last.load(Relaxed), self.last_implicit_dependency.load(Relaxed));
        if last == known {
            return Vec::new();
        }

        self.last_implicit_dependency.store(last, Relaxed);
        if self.kind == StreamKind::Blocking {
            return vec![last];
        }
        let blocking =
            context.list_streams().into_iter().filter(|stream| stream.kind == StreamKind::Blocking);
        blocking.map(|stream| stream.last_command.load(Relaxed)).filter(|&last| last > known).collect()
    }

    /// Enqueues a marker for the last command, unless it has one, and returns whether it has one then.
    #[inline]
    fn enqueue_marker(&self, stand_in: &StandIn, submission: &mut SubmissionState) -> bool {
        let Some(marker) = self.get_marker() else { return false };
        // SAFETY: the program is using the stream, and the marker stays mapped for as long as the context lives.
        match unsafe {
            self.context.driver.write_value(self.handle, marker.address, submission.sequence as u32, 0)
        } {
            Ok(()) => submission.marked_sequence = submission.sequence,
            // The program's next call reports a fault.
            Err(error) if error.get_driver_code().is_some_and(is_context_ended) => {}
            Err(error) => stand_in.disable_markers(self.context, &error.to_string()),
        }
        submission.marked_sequence == submission.sequence
    }

    /// Enqueues the marker that the last command lacks.
    #[inline]
    pub fn enqueue_deferred_marker(&self, stand_in: &StandIn, submission: &mut SubmissionState) {
        if submission.marked_sequence != submission.sequence && self.enqueue_marker(stand_in, submission) {
            self.state.lock().pending.back_mut().into_iter().for_each(|command| command.has_marker = true);
        }
    }
}

impl StandIn {
    #[cold]
    pub fn disable_markers(&self, context: &TrackedContext, reason: &str) {
        context.has_failed_markers.store(true, Relaxed);
        let message = format!(
            "the CUDA driver cannot write progress markers, so a fault names every launch since the last wait: {reason}"
        );
        self.record_notice(NoticeKind::Transport, message);
    }

    /// Records a command before the call that enqueues it, which may block.
    #[inline]
    pub fn prepare_command(
        &self,
        call: Call,
        stream: &TrackedStream,
        work: CommandWork,
        awaited_id: Option<u64>,
    ) -> PreparedCommand {
        let (id, host_site) = (self.allocate_id(ObjectKind::Event).number, self.get_host_site());
        let mut waits_for = stream.list_implicit_dependencies(id);
        waits_for.extend(awaited_id);
        let command_type = ApiCommand { api: Api::Cuda, code: call.code };
        self.record_entry(CaptureEntry::Command(Command {
            id,
            queue: stream.id,
            command_type,
            work,
            waits_for: waits_for.clone(),
            host_site,
            has_user_reference: false,
            thread: self.scope.recorder().get_thread_number(),
        }));

        stream.active_call.code.store(call.code, Relaxed);
        stream.active_call.host_site.store(host_site, Relaxed);
        stream.active_call.id.store(id, Relaxed);
        let can_fault = work != CommandWork::None || command_type.get_kind() == CommandKind::Copy;
        PreparedCommand { id, host_site, can_fault, waits_for, timing: None }
    }

    pub fn reject_command(&self, stream: &TrackedStream, prepared: &PreparedCommand) {
        stream.active_call.id.store(0, Relaxed);
        self.record_entry(CaptureEntry::Rejected { id: prepared.id });
    }

    /// Adds a command that the driver has accepted to its stream, and returns whether a poll is due.
    #[inline]
    pub fn finish_command(
        &self,
        stream: &TrackedStream,
        submission: &mut SubmissionState,
        prepared: PreparedCommand,
        completion: Completion,
        launch: Option<LaunchParameters>,
    ) -> bool {
        let PreparedCommand { id, can_fault, waits_for, timing, .. } = prepared;
        let shares_sequence = completion == Completion::WithPrevious && waits_for.is_empty();
        submission.sequence += u64::from(!shares_sequence);
        let needs_event =
            timing.is_some() || stream.get_marker().is_none() && completion == Completion::Marker;
        // SAFETY: the program is using the stream.
        let event =
            needs_event.then(|| unsafe { stream.context.resources.record_end(stream.handle, timing) }.ok());
        // Another thread's copy may have entered the stream before this command, and gets its sequence number later.
        let has_marker = completion == Completion::Marker
            && stream.enqueue_marker(self, submission)
            && stream.unlocked_call_count.load(Relaxed) == 0;

        let state = &mut *stream.state.lock();
        let mut parameter_bytes = Vec::new();
        let kernel = launch.map(|(kernel, append_parameters)| {
            parameter_bytes = state.spare_buffers.pop().unwrap_or_default();
            parameter_bytes.clear();
            append_parameters(&kernel, &mut parameter_bytes);
            kernel
        });
        let (sequence, event) = (submission.sequence, event.flatten());
        state.pending.push_back(PendingCommand {
            id,
            sequence,
            has_marker,
            is_implied: completion == Completion::WithPrevious,
            can_fault: can_fault && completion != Completion::WithPrevious,
            waits_for,
            kernel,
            parameter_bytes,
            event,
        });
        if completion == Completion::Return {
            state.progress = sequence;
        }
        stream.last_command.store(id, Relaxed);
        stream.active_call.id.store(0, Relaxed);
        sequence.is_multiple_of(COMMANDS_PER_POLL)
    }

    /// Runs `enqueue`, which is any command but a launch. It may block, so other threads can use the stream meanwhile.
    /// Returns the driver's status, and the command if it was recorded.
    pub fn enqueue_command(
        &'static self,
        call: Call,
        handle: Handle,
        (work, awaited_id): (CommandWork, Option<u64>),
        mut completion: Completion,
        enqueue: impl FnOnce() -> i32,
    ) -> (i32, Option<RecordedEvent>) {
        let stream = self.get_stream(call.resolve_stream(handle)).filter(|stream| !stream.is_capturing());
        let Some(stream) = stream else { return (self.check_status(call, enqueue(), |_| None), None) };
        let prepared = self.prepare_command(call, &stream, work, awaited_id);
        let mut submission = stream.submission.lock();
        stream.enqueue_deferred_marker(self, &mut submission);
        let previous_sequence = submission.sequence;
        stream.unlocked_call_count.fetch_add(1, Relaxed);
        drop(submission);

        let status = enqueue();
        // Waiting for a captured event makes a stream join the capture.
        let is_accepted = status == SUCCESS && (work != CommandWork::None || !stream.is_capturing());
        let mut submission = stream.submission.lock();
        stream.unlocked_call_count.fetch_sub(1, Relaxed);
        if !is_accepted {
            drop(submission);
            self.reject_command(&stream, &prepared);
            return (self.check_context_status(call, Some(stream.context), status, |_| None), None);
        }

        let (id, is_wait) = (prepared.id, completion == Completion::Return);
        // What other threads have enqueued during the call may still be running.
        if is_wait && submission.sequence != previous_sequence {
            let state = &mut *stream.state.lock();
            state.progress = state.progress.max(previous_sequence);
            completion = Completion::WithPrevious;
        }
        let is_poll_due = self.finish_command(&stream, &mut submission, prepared, completion, None);
        drop(submission);
        if is_wait {
            self.finish_wait(stream.context);
        } else if is_poll_due {
            stream.poll_commands(self);
        }
        (status, Some(RecordedEvent { stream, id }))
    }
}
