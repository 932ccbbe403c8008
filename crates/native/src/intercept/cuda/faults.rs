//! Records failed calls, and the launch behind an error that ends a context.

use std::sync::atomic::Ordering::Relaxed;

use kernscope_capture::link::Counter;
use kernscope_capture::{Candidate, CaptureEntry, Fault, ObjectKind, Observer};
use kernscope_core::event::CommandState;
use kernscope_runtime::cuda::KERNEL_FAULTS;
use rustc_hash::FxHashSet;

use super::arguments::describe_arguments;
use super::call::{Call, NOT_READY, SUCCESS};
use super::context::TrackedContext;
use super::explain::describe_status;
use super::stand_in::{StandIn, to_api_status};
use super::stream::{PendingCommand, TrackedStream};

/// The runtime makes calls after the driver has shut down.
const DEINITIALIZED: i32 = 4;
/// Frameworks try a feature, and do without it on `HOST_MEMORY_ALREADY_REGISTERED`, `NOT_PERMITTED` or `NOT_SUPPORTED`.
const PROBE_STATUSES: [i32; 3] = [712, 800, 801];

pub fn is_context_ended(status: i32) -> bool {
    status == DEINITIALIZED || KERNEL_FAULTS.contains(&status)
}

impl StandIn {
    /// Returns the ids of every context's pending commands, as one may wait for another's event.
    pub fn list_pending_ids(&self) -> FxHashSet<u64> {
        let streams = Vec::from_iter(self.list_contexts().into_iter().flat_map(TrackedContext::list_streams));
        let last_id = self.link.counters().get_count(Counter::Object(ObjectKind::Event));
        loop {
            let mut ids = FxHashSet::default();
            for stream in &streams {
                stream.retire_commands(self);
                ids.extend(stream.state.lock().pending.iter().map(|command| command.id));
            }
            let is_pending = |id: &u64| *id > last_id || ids.contains(id);
            if streams.iter().filter(|stream| stream.complete_implied_command(is_pending)).count() == 0 {
                return ids;
            }
        }
    }

    /// Returns the stream's commands that may have been running: those before its first missing marker.
    fn list_candidates(&self, stream: &TrackedStream, pending_ids: &FxHashSet<u64>) -> Vec<Candidate> {
        let describe_command = |command: &PendingCommand| {
            let arguments = command.kernel.as_ref().map(|kernel| {
                describe_arguments(kernel, &command.parameter_bytes, &self.allocations.lock(), command.id)
            });
            Candidate { id: command.id, arguments: arguments.unwrap_or_default() }
        };
        // An event's record has no marker, and holds nothing back unless a command before it does.
        let is_blocked =
            |command: &PendingCommand| command.waits_for.iter().any(|id| pending_ids.contains(id));

        let mut candidates = Vec::new();
        for command in stream.state.lock().pending.iter().take_while(|command| !is_blocked(command)) {
            candidates.extend(command.can_fault.then(|| describe_command(command)));
            if command.has_marker {
                break;
            }
        }
        candidates
    }

    /// Records the first fault of `context`. `observer` is the call that has returned `code`.
    #[cold]
    pub fn record_fault(&self, context: &TrackedContext, code: i32, observer: Option<Call>) {
        if context.has_ended.swap(true, Relaxed) {
            return;
        }
        let pending_ids = self.list_pending_ids();
        // A fault can end the process's other contexts too, so the cause may be in any that has failed.
        let has_failed = |other: &&TrackedContext| {
            let get_status = || other.resources.check_for_fault().err()?.get_driver_code();
            !other.has_ended.load(Relaxed)
                && get_status().is_some_and(|status| KERNEL_FAULTS.contains(&status))
                && !other.has_ended.swap(true, Relaxed)
        };
        let contexts = self.list_contexts().into_iter().filter(has_failed).chain([context]);
        let streams = Vec::from_iter(contexts.flat_map(TrackedContext::list_streams));
        let mut candidates =
            Vec::from_iter(streams.iter().flat_map(|stream| self.list_candidates(stream, &pending_ids)));
        candidates.sort_by_key(|candidate| candidate.id);
        let observer = observer.map(|call| Observer {
            call: call.name.to_owned(),
            host_site: self.get_host_site(),
            last_launch: self.link.counters().get_count(Counter::Launch),
        });
        let status = to_api_status(code).to_string();
        self.record_entry(CaptureEntry::Fault(Box::new(Fault { status, candidates, observer })));

        for stream in streams {
            stream.record_times(self, 0);
            for PendingCommand { id, .. } in std::mem::take(&mut stream.state.lock().pending) {
                self.record_entry(CaptureEntry::Ended { id, state: CommandState::Failed(code), times: None });
            }
        }
    }

    #[cold]
    fn record_failure(
        &'static self,
        call: Call,
        context: Option<&TrackedContext>,
        status: i32,
        explanation: impl FnOnce(i32) -> Option<String>,
    ) {
        if KERNEL_FAULTS.contains(&status) {
            // Every later call fails in the same way, as a consequence.
            if let Some(context) = context.or_else(|| self.find_context(self.get_current_handle())) {
                return self.record_fault(context, status, Some(call));
            }
        }
        let is_probe = PROBE_STATUSES.contains(&status) && self.is_call_from_framework();
        if !is_probe && ![NOT_READY, DEINITIALIZED].contains(&status) {
            let explanation =
                explanation(status).unwrap_or_else(|| describe_status(self.get_driver(), status));
            self.record_failed_call(call.name, to_api_status(status), explanation);
        }
    }

    /// Returns `status` unchanged, and records it if it is a failure. With no `context`, a fault is the current one's.
    #[inline]
    pub fn check_context_status(
        &'static self,
        call: Call,
        context: Option<&TrackedContext>,
        status: i32,
        explain: impl FnOnce(i32) -> Option<String>,
    ) -> i32 {
        if status != SUCCESS {
            self.record_failure(call, context, status, explain);
        }
        status
    }

    /// As [`Self::check_status`], for a query whose other failures are answers.
    pub fn check_query_status(&'static self, call: Call, status: i32) -> i32 {
        if KERNEL_FAULTS.contains(&status) { self.check_status(call, status, |_| None) } else { status }
    }

    #[inline]
    pub fn check_status(
        &'static self,
        call: Call,
        status: i32,
        explain: impl FnOnce(i32) -> Option<String>,
    ) -> i32 {
        self.check_context_status(call, None, status, explain)
    }
}
