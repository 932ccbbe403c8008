//! Failed calls, and commands that ended with a negative status.

use std::collections::BTreeMap;
use std::sync::Arc;

use kernscope_capture::NameTable;
use kernscope_core::HostSite;
use kernscope_core::event::{Api, ApiStatus};
use rustc_hash::FxHashMap;

use crate::callbacks::CallbackLog;
use crate::events::EventState;

#[derive(Clone, Debug, PartialEq)]
pub struct FailureFinding {
    /// The function that failed, or the type of the command that did.
    pub call: String,
    pub status: ApiStatus,
    pub count: u64,
    /// The explanation of the first occurrence.
    pub explanation: String,
    pub host_site: Arc<HostSite>,
    /// The number of other commands that failed because of this failure.
    pub dependent_failure_count: u64,
}

/// A program can give a user event any negative number, which may equal an unrelated error's.
pub(crate) fn format_status(status: ApiStatus) -> String {
    if status.get_name().is_some() { format!("{} ({status})", status.code) } else { status.to_string() }
}

/// The events that failed, by id, each with the events that it waited for.
#[derive(Default)]
pub(crate) struct FailedEvents(BTreeMap<u64, (EventState, Vec<u64>)>);

impl FailedEvents {
    pub fn add_event(&mut self, event: &EventState, names: &NameTable) {
        let previous = names.is_in_order(event.command.queue).then_some(event.previous_id);
        let awaited = event.command.waits_for.iter().copied().chain(previous).collect();
        self.0.insert(event.command.id, (event.clone(), awaited));
    }

    pub fn find_event(&self, id: u64) -> Option<&EventState> {
        self.0.get(&id).map(|(event, _)| event)
    }

    /// Maps the id of each event that failed because of another to the id of the root failed event.
    pub fn find_root_causes(&self) -> FxHashMap<u64, u64> {
        let mut causes = FxHashMap::default();
        for (id, (_, awaited)) in &self.0 {
            if let Some(failed) = awaited.iter().find(|&awaited| awaited < id && self.0.contains_key(awaited))
            {
                causes.insert(*id, *causes.get(failed).unwrap_or(failed));
            }
        }
        causes
    }

    pub fn build_findings(&self, names: &NameTable, callbacks: &CallbackLog) -> Vec<FailureFinding> {
        let causes = self.find_root_causes();
        let mut dependent_failure_counts = FxHashMap::<u64, u64>::default();
        for cause in causes.values() {
            *dependent_failure_counts.entry(*cause).or_default() += 1;
        }
        // A CUDA command fails only as the cause or a consequence of a fault, which is a finding of its own.
        let root_failures = self.0.iter().filter(|(id, (event, _))| {
            !causes.contains_key(id) && event.command.command_type.api != Api::Cuda
        });
        // By the id of the root failed event.
        let mut uncalled_callbacks = FxHashMap::default();
        for pending in callbacks.iter_pending().filter(|pending| pending.thread.is_none()) {
            let event_id = pending.callback.event;
            uncalled_callbacks.entry(*causes.get(&event_id).unwrap_or(&event_id)).or_insert(pending.callback);
        }
        let build_finding = |(id, (state, _)): (&u64, &(EventState, _))| {
            let event = state.to_event(names);
            let verb = if event.is_user_event() { "was set to" } else { "ended with" };
            let status = event.get_status();
            let mut explanation =
                format!("event {id}, a {}, {verb} {}", event.format_title(), format_status(status));
            if let Some(callback) = uncalled_callbacks.get(id) {
                let [function, host_site] =
                    [callback.function, callback.host_site].map(|site| names.get_host_site(site));
                explanation += &format!(
                    "\nthe callback {function}, registered on event {} at {host_site}, was never called; OpenCL requires the call after a failure too, but some drivers skip it",
                    callback.event
                );
            }
            FailureFinding {
                call: event.command_type.to_string(),
                status,
                count: 1,
                explanation,
                host_site: event.host_site,
                dependent_failure_count: dependent_failure_counts.get(id).copied().unwrap_or(0),
            }
        };
        root_failures.map(build_finding).collect()
    }
}
