//! The program's waits, and the ticker that keeps the capture up to date while it is blocked.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use kernscope_capture::link::Message;
use kernscope_capture::{Wait, WaitTarget, Waiter};
use kernscope_core::event::{Api, ApiCommand, CommandKind};
use kernscope_runtime::ResultQueue;
use kernscope_runtime::cuda::KERNEL_FAULTS;

use super::call::{Call, NOT_READY, PER_THREAD_STREAM, SUCCESS};
use super::context::TrackedContext;
use super::stand_in::{RecordedEvent, StandIn};
use super::stream::TrackedStream;

/// Returns the last pending command of each of `streams`.
pub fn list_last_commands(streams: impl IntoIterator<Item = Arc<TrackedStream>>) -> Vec<RecordedEvent> {
    streams
        .into_iter()
        .filter_map(|stream| Some(RecordedEvent { id: stream.get_last_pending()?, stream }))
        .collect()
}

fn to_wait_target(commands: &[RecordedEvent]) -> WaitTarget {
    WaitTarget::Events(commands.iter().map(|command| command.id).collect())
}

extern "C" fn finish_at_exit() {
    if let Some(stand_in) =
        StandIn::get_if_connected().filter(|stand_in| !stand_in.is_exiting.swap(true, Relaxed))
    {
        stand_in.list_contexts().into_iter().for_each(|context| stand_in.poll_context_finally(context));
        stand_in.record_unretried_allocation();
        stand_in.ticker.stop();
    }
}

impl StandIn {
    /// Runs `wait`, which returns once `commands` of `context` are complete.
    pub fn wait_for_commands(
        &'static self,
        call: Call,
        context: Option<&TrackedContext>,
        commands: &[RecordedEvent],
        wait: impl FnOnce() -> i32,
    ) -> i32 {
        let status = self.run_while_reporting(call, commands, wait);
        if status == SUCCESS {
            commands.iter().for_each(|command| command.stream.mark_complete(command.id));
            context.inspect(|context| self.finish_wait(context));
        }
        self.check_context_status(call, context, status, |_| None)
    }

    fn run_while_reporting<T>(&self, call: Call, commands: &[RecordedEvent], wait: impl FnOnce() -> T) -> T {
        match commands {
            [] => wait(),
            _ => self.run_blocking_call(call.name, self.get_host_site(), to_wait_target(commands), wait),
        }
    }

    /// Runs a call that may wait for the current context, as freeing memory and loading a module can.
    pub fn run_implicit_wait<T>(&self, call: Call, run: impl FnOnce() -> T) -> T {
        let streams = self.find_context(self.get_current_handle()).map(TrackedContext::list_streams);
        self.run_while_reporting(call, &list_last_commands(streams.unwrap_or_default()), run)
    }

    /// Handles the `status` of a query for whether `command` is complete.
    pub fn finish_query(&'static self, call: Call, command: Option<RecordedEvent>, status: i32) -> i32 {
        match (&command, status) {
            (Some(RecordedEvent { stream, id }), NOT_READY) => {
                let host_site = self.get_host_site();
                stream.poll_detector.lock().latest_query = Some((call.name, *id, host_site));
            }
            (Some(RecordedEvent { stream, id }), SUCCESS) => {
                stream.mark_complete(*id);
                stream.poll_commands(self);
                self.collect_if_idle(stream.context);
            }
            _ => {}
        }
        self.check_context_status(call, command.map(|command| command.stream.context), status, |_| None)
    }

    /// Must be called after a wait has returned.
    pub fn finish_wait(&self, context: &TrackedContext) {
        context.list_streams().iter().for_each(|stream| stream.poll_commands(self));
        self.collect_if_idle(context);
    }

    /// Collects what the kernels have reported. That waits for the context, so it is done only when nothing runs, and
    /// when no graph is being captured, which the wait would invalidate.
    fn collect_if_idle(&self, context: &TrackedContext) {
        let gpu =
            context.gpu.try_lock().and_then(|gpu| gpu.clone().filter(|gpu| gpu.has_uncollected_records()));
        let Some(gpu) = gpu else { return };
        let list = context.streams.read();
        let submissions: Option<Vec<_>> =
            list.streams.iter().map(|stream| stream.submission.try_lock()).collect();
        let is_idle = |stream: &Arc<TrackedStream>| {
            stream.unlocked_call_count.load(Relaxed) == 0 && stream.get_last_pending().is_none()
        };
        let capture_count = self.capture_count.try_read();
        if submissions.is_some() && list.streams.iter().all(is_idle) && capture_count.as_deref() == Some(&0) {
            // The capture has the records. A failure returns again from the program's next call.
            gpu.collect_with(ResultQueue::take_all).ok();
        }
    }

    /// Records what is known of `context` without waiting, as it is about to end.
    pub fn poll_context_finally(&self, context: &TrackedContext) {
        if context.has_ended.load(Relaxed) {
            return;
        }
        let fault = context.resources.check_for_fault().err().and_then(|error| error.get_driver_code());
        if let Some(code) = fault.filter(|code| KERNEL_FAULTS.contains(code)) {
            let restored_code =
                self.core_dump.as_ref().map_or(code, |core_dump| core_dump.get_fault_status(code));
            return self.record_fault(context, restored_code, None);
        }
        for RecordedEvent { stream, id } in list_last_commands(context.list_streams()) {
            let is_valid = stream.handle != PER_THREAD_STREAM && !stream.is_destroyed.load(Relaxed);
            // SAFETY: the stream has not been destroyed, and is not another thread's.
            let query =
                |driver: &kernscope_runtime::cuda::Driver| unsafe { driver.is_stream_idle(stream.handle) };
            if is_valid && !stream.is_capturing() && context.resources.run_in_context(query).unwrap_or(false)
            {
                stream.mark_complete(id);
            }
        }
        for stream in context.list_streams() {
            stream.poll_commands(self);
            stream.record_times(self, 0);
        }
    }

    pub fn start_ticker(&'static self) {
        self.ticker.start(finish_at_exit, |_| self.process_tick());
    }

    /// Reports a call that has been enqueuing one command for a whole tick. A copy can wait for its stream, and a
    /// launch for the whole context, when the driver loads its kernel or has no room for it.
    fn report_blocked_call(&self, stream: &TrackedStream) {
        let id = stream.active_call.id.load(Relaxed);
        let waiter = Waiter::Enqueuer { queue: stream.id };
        let (previous_id, is_reported) = &mut *stream.blocked_call.lock();
        if std::mem::replace(previous_id, id) != id {
            std::mem::take(is_reported).then(|| self.link.send(&Message::WaitEnded { waiter }));
        } else if id != 0 && !std::mem::replace(is_reported, true) {
            let command_type = ApiCommand { api: Api::Cuda, code: stream.active_call.code.load(Relaxed) };
            let target = match command_type.get_kind() {
                CommandKind::Kernel => to_wait_target(&list_last_commands(stream.context.list_streams())),
                _ => WaitTarget::Events(vec![id]),
            };
            let host_site = stream.active_call.host_site.load(Relaxed);
            let wait = Wait { call: command_type.to_string().into(), host_site, target };
            self.link.send(&Message::WaitStarted { waiter, wait });
        }
    }

    /// It makes no driver call, as one could block behind the call that hangs.
    fn process_tick(&self) {
        let pending_ids = self.list_pending_ids();
        for context in self.list_contexts() {
            for stream in context.list_streams() {
                stream.record_running_command(self, |id| pending_ids.contains(&id));
                self.report_blocked_call(&stream);
                stream.poll_detector.lock().process_tick(self, stream.id);
            }
            // A thread may hold the list for as long as its call into the driver takes.
            let Some(mut list) = context.streams.try_write() else { continue };
            for stream in list.streams.extract_if(.., |stream| stream.is_finished()) {
                context.launch_log.lock().remove_stream(stream.id);
            }
        }
    }
}
