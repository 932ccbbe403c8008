//! Waits for launches and collects their records, when the program asks for that through the Python module.

use std::sync::atomic::Ordering::Relaxed;

use kernscope_capture::{CaptureEntry, NoticeKind};
use kernscope_runtime::cuda::Driver;

use super::call::{Call, SUCCESS};
use super::context::TrackedContext;
use super::stand_in::StandIn;
use super::waits::list_last_commands;

const WATCH_CALL: Call =
    Call { name: "kernscope.watch", code: u32::MAX, is_wait: true, is_per_thread: false };

impl StandIn {
    /// Calls `collect` with each context that is usable. Returns false if a graph is being captured, which a wait for
    /// a context would invalidate.
    fn visit_contexts(&self, collect: impl Fn(&'static TrackedContext)) -> bool {
        let capture_count = self.capture_count.read();
        let contexts = self.list_contexts().into_iter().filter(|context| !context.has_ended.load(Relaxed));
        (*capture_count == 0).then(|| contexts.for_each(collect)).is_some()
    }
}

/// The capture has the records, and a failure returns again from the program's next call.
fn collect_channel(context: &TrackedContext) {
    let gpu = context.gpu.lock().clone();
    gpu.inspect(|gpu| drop(gpu.wait()));
}

pub fn collect_channels() {
    StandIn::get_if_connected().map(|stand_in| stand_in.visit_contexts(collect_channel));
}

pub fn apply_overrides() {
    StandIn::get_if_connected().inspect(|stand_in| stand_in.apply_overrides());
}

pub fn collect_launches(last_earlier_command: u64) {
    let Some(stand_in) = StandIn::get_if_connected() else { return };
    let has_later_command = |context: &TrackedContext| {
        context.list_streams().iter().any(|stream| stream.last_command.load(Relaxed) > last_earlier_command)
    };
    let collect = |context: &'static TrackedContext| {
        if !has_later_command(context) {
            return;
        }
        let synchronize = || {
            let error = context.resources.run_in_context(Driver::synchronize).err();
            let status = error.and_then(|error| error.get_driver_code()).unwrap_or(SUCCESS);
            stand_in
                .core_dump
                .as_ref()
                .map_or(status, |core_dump| core_dump.restore_status(WATCH_CALL, status))
        };
        stand_in.wait_for_commands(
            WATCH_CALL,
            Some(context),
            &list_last_commands(context.list_streams()),
            synchronize,
        );
        collect_channel(context);
    };

    if !stand_in.visit_contexts(collect) && stand_in.list_contexts().into_iter().any(has_later_command) {
        let message = "a watched block ended during a graph capture, so its launches could not be waited for";
        stand_in.record_entry(CaptureEntry::Notice(NoticeKind::Unfetched.with_message(message)));
    }
}
