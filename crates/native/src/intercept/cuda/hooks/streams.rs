//! Hooks for streams, events and the commands that order them.

use std::sync::atomic::Ordering::Relaxed;

use kernscope_capture::{CommandWork, ObjectKind};
use kernscope_runtime::cuda::Handle;

use super::super::call::{Call, SUCCESS};
use super::super::commands::Completion;
use super::super::stand_in::{RecordedEvent, StandIn};
use super::super::stream::StreamKind;
use super::super::waits::list_last_commands;

impl StandIn {
    /// # Safety
    /// `handle` must be valid for reads if `status` is success.
    unsafe fn finish_creation(
        &'static self,
        call: Call,
        status: i32,
        handle: *const Handle,
        kind: ObjectKind,
    ) -> i32 {
        if status == SUCCESS {
            // SAFETY: guaranteed by the caller.
            self.track_handle(unsafe { *handle }, kind);
        }
        self.check_status(call, status, |_| None)
    }

    fn destroy_stream(&'static self, call: Call, stream: Handle, destroy: impl FnOnce() -> i32) -> i32 {
        // Its last commands cannot be waited for afterwards.
        let tracked = self.streams.read().get(&stream).cloned().filter(|stream| !stream.is_capturing());
        if let Some(tracked) = tracked {
            tracked.enqueue_deferred_marker(self, &mut tracked.submission.lock());
            // A stream is forgotten only once its times have been read.
            let streams = tracked.context.list_streams();
            streams
                .iter()
                .filter(|other| other.is_destroyed.load(Relaxed))
                .for_each(|other| other.poll_commands(self));
        }
        self.forget_stream(stream);
        self.check_status(call, destroy(), |_| None)
    }

    fn destroy_event(&'static self, call: Call, event: Handle, destroy: impl FnOnce() -> i32) -> i32 {
        self.events.lock().remove(&event);
        self.release_handle(event);
        self.check_status(call, destroy(), |_| None)
    }

    fn find_event(&self, event: Handle) -> Option<RecordedEvent> {
        self.events.lock().get(&event).cloned()
    }

    fn record_event(
        &'static self,
        call: Call,
        event: Handle,
        stream: Handle,
        record: impl FnOnce() -> i32,
    ) -> i32 {
        let (status, command) =
            self.enqueue_command(call, stream, (CommandWork::None, None), Completion::WithPrevious, record);
        match command {
            Some(command) => self.events.lock().insert(event, command),
            None if status == SUCCESS => self.events.lock().remove(&event),
            None => None,
        };
        status
    }

    /// Enqueues a command that runs no kernel, and moves none of the program's data.
    fn enqueue_operation(&'static self, call: Call, stream: Handle, enqueue: impl FnOnce() -> i32) -> i32 {
        self.enqueue_command(call, stream, (CommandWork::None, None), Completion::Marker, enqueue).0
    }
}

hooks! { |stand_in, call, forward|
    fn cuStreamCreate(stream: *const Handle, flags: u32) { stand_in.finish_creation(call, forward(), stream, ObjectKind::Stream) }
    fn cuStreamCreateWithPriority(stream: *const Handle, flags: u32, priority: i32) {
        stand_in.finish_creation(call, forward(), stream, ObjectKind::Stream)
    }
    fn cuStreamDestroy(stream: Handle) { stand_in.destroy_stream(call, stream, forward) }
    fn cuStreamDestroy_v2(stream: Handle) { stand_in.destroy_stream(call, stream, forward) }

    fn cuStreamSynchronize(handle: Handle) {
        let stream = stand_in.get_stream(call.resolve_stream(handle));
        let commands = list_last_commands(stream.clone());
        match stream {
            // The driver may also wait for the blocking streams, but that is not promised.
            Some(stream) if stream.kind == StreamKind::Legacy && commands.is_empty() => {
                stand_in.wait_for_commands(call, Some(stream.context), &[], || stand_in.run_implicit_wait(call, forward))
            }
            stream => stand_in.wait_for_commands(call, stream.map(|stream| stream.context), &commands, forward),
        }
    }

    fn cuStreamQuery(handle: Handle) {
        let command = list_last_commands(stand_in.get_stream(call.resolve_stream(handle))).pop();
        stand_in.finish_query(call, command, forward())
    }

    fn cuEventCreate(event: *const Handle, flags: u32) { stand_in.finish_creation(call, forward(), event, ObjectKind::StreamEvent) }
    fn cuEventDestroy(event: Handle) { stand_in.destroy_event(call, event, forward) }
    fn cuEventDestroy_v2(event: Handle) { stand_in.destroy_event(call, event, forward) }
    fn cuEventRecord(event: Handle, stream: Handle) { stand_in.record_event(call, event, stream, forward) }
    fn cuEventRecordWithFlags(event: Handle, stream: Handle, flags: u32) { stand_in.record_event(call, event, stream, forward) }

    // A program may end as soon as one of these has returned a fault.
    fn cuEventElapsedTime(milliseconds: usize, start: Handle, end: Handle) { stand_in.check_query_status(call, forward()) }
    fn cuEventElapsedTime_v2(milliseconds: usize, start: Handle, end: Handle) { stand_in.check_query_status(call, forward()) }
    fn cuStreamIsCapturing(stream: Handle, status: usize) { stand_in.check_query_status(call, forward()) }
    fn cuMemGetInfo_v2(free_bytes: usize, total_bytes: usize) { stand_in.check_query_status(call, forward()) }

    fn cuEventQuery(event: Handle) {
        let command = stand_in.find_event(event);
        stand_in.finish_query(call, command, forward())
    }

    fn cuEventSynchronize(event: Handle) {
        let command = stand_in.find_event(event);
        stand_in.wait_for_commands(call, command.as_ref().map(|command| command.stream.context), command.as_slice(), forward)
    }

    fn cuStreamWaitEvent(stream: Handle, event: Handle, flags: u32) {
        let awaited_id = stand_in.find_event(event).map(|command| command.id);
        stand_in.enqueue_command(call, stream, (CommandWork::None, awaited_id), Completion::Marker, forward).0
    }

    fn cuLaunchHostFunc(stream: Handle, function: usize, data: usize) { stand_in.enqueue_operation(call, stream, forward) }
    fn cuLaunchHostFunc_v2(stream: Handle, function: usize, data: usize, mode: u32) { stand_in.enqueue_operation(call, stream, forward) }
    fn cuStreamAddCallback(stream: Handle, function: usize, data: usize, flags: u32) { stand_in.enqueue_operation(call, stream, forward) }
    fn cuStreamWaitValue32_v2(stream: Handle, address: u64, value: u32, flags: u32) { stand_in.enqueue_operation(call, stream, forward) }
    fn cuStreamWaitValue64_v2(stream: Handle, address: u64, value: u64, flags: u32) { stand_in.enqueue_operation(call, stream, forward) }
    fn cuStreamWriteValue32_v2(stream: Handle, address: u64, value: u32, flags: u32) { stand_in.enqueue_operation(call, stream, forward) }
    fn cuStreamWriteValue64_v2(stream: Handle, address: u64, value: u64, flags: u32) { stand_in.enqueue_operation(call, stream, forward) }
    fn cuStreamBatchMemOp_v2(stream: Handle, count: u32, operations: usize, flags: u32) { stand_in.enqueue_operation(call, stream, forward) }
    fn cuWaitExternalSemaphoresAsync(semaphores: usize, parameters: usize, count: u32, stream: Handle) {
        stand_in.enqueue_operation(call, stream, forward)
    }
    fn cuSignalExternalSemaphoresAsync(semaphores: usize, parameters: usize, count: u32, stream: Handle) {
        stand_in.enqueue_operation(call, stream, forward)
    }
}
