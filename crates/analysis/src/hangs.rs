//! Finds the root cause of a blocked wait by following wait lists, in-order queues and barriers.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::sync::Arc;

use kernscope_capture::{Callback, NameTable, Wait, WaitTarget};
use kernscope_core::HostSite;
use kernscope_core::event::{CommandKind, CommandState};
use rustc_hash::FxHashMap;

use crate::Event;
use crate::callbacks::{BlockedCallback, CallbackLog, PendingCallback};
use crate::events::EventState;
use crate::failures::{FailedEvents, format_status};

/// A longer dependency chain is truncated in the middle.
const MAX_CHAIN_LENGTH: usize = 1000;
/// A hang is compared with this many callbacks, the oldest first.
const MAX_CALLBACKS: usize = 8;

/// The root cause of a hang. Where several apply, the earliest variant is reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum HangCause {
    UserEvent,
    Running,
    Unflushed,
}

impl HangCause {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::UserEvent => "user-event",
            Self::Running => "running",
            Self::Unflushed => "unflushed",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Hang {
    pub call: String,
    pub host_site: Arc<HostSite>,
    pub seconds: f64,
    pub cause: HangCause,
    /// The dependency chain, from the awaited event to the root cause.
    pub chain: Vec<Event>,
    /// The number of events omitted from the middle of `chain`.
    pub omitted_count: usize,
    /// The callbacks that have not returned, and those that may be meant to set the user event at the root but cannot run.
    pub callbacks: Vec<BlockedCallback>,
}

impl Hang {
    /// Returns the last event of `chain`, which is the root cause.
    pub fn get_root_event(&self) -> &Event {
        self.chain.last().expect("`chain` contains at least the root event")
    }
}

/// Returns, for each event in `pending`, the indices in `pending` of the events that it depends on.
fn build_dependency_graph(
    pending: &[&EventState],
    find_index: impl Fn(&u64) -> Option<usize>,
    names: &NameTable,
) -> Vec<Vec<usize>> {
    #[derive(Default)]
    struct QueueDependencies {
        /// The command that blocks every later command on the queue.
        barrier: Option<usize>,
        /// The commands that the next marker or barrier with an empty wait list depends on.
        unsynchronized: Vec<usize>,
    }
    let mut queues: FxHashMap<u64, QueueDependencies> = FxHashMap::default();
    let collect_dependencies = |(index, event): (usize, &&EventState)| {
        let command = &event.command;
        let mut dependency_indices: Vec<usize> = command.waits_for.iter().filter_map(&find_index).collect();
        if command.queue != 0 {
            let queue_dependencies = queues.entry(command.queue).or_default();
            dependency_indices.extend(queue_dependencies.barrier);
            if matches!(command.command_type.get_kind(), CommandKind::Marker | CommandKind::Barrier)
                && command.waits_for.is_empty()
            {
                dependency_indices.append(&mut queue_dependencies.unsynchronized);
            }
            if !names.is_in_order(command.queue) {
                queue_dependencies.unsynchronized.push(index);
            }
            if names.is_in_order(command.queue) || command.command_type.get_kind() == CommandKind::Barrier {
                queue_dependencies.barrier = Some(index);
            }
        }
        dependency_indices
    };
    pending.iter().enumerate().map(collect_dependencies).collect()
}

/// What a process's waits can depend on.
pub(crate) struct WaitState<'a> {
    pub pending: &'a [&'a EventState],
    /// The id of each queue's last command that was flushed to the device.
    pub flushed: &'a FxHashMap<u64, u64>,
    pub names: &'a NameTable,
    pub callbacks: &'a CallbackLog,
    pub failures: &'a FailedEvents,
}

impl WaitState<'_> {
    /// Explains why the driver has not called `callback`, while a wait is blocked by the user event `root_id`.
    fn explain_uncalled_callback(&self, callback: &Callback, root_id: u64) -> Option<String> {
        if let Some(event) = self.failures.find_event(callback.event) {
            let event = event.to_event(self.names);
            return Some(format!(
                "was never called: its event, a {}, ended with {}",
                event.format_title(),
                format_status(event.get_status())
            ));
        }

        let wait = Wait { call: "".into(), host_site: 0, target: WaitTarget::Events(vec![callback.event]) };
        let Some(hang) = self.find_root_cause(&wait, 0.0) else {
            return (callback.event != 0)
                .then(|| "was never called, although its event is complete".to_owned());
        };
        let root = hang.get_root_event();
        let obstacle = match hang.cause {
            HangCause::UserEvent if root.id == root_id => "waits for that same user event".to_owned(),
            HangCause::UserEvent => {
                format!("waits for a user event that was never set, created at {}", root.host_site)
            }
            HangCause::Unflushed => format!("needs a flush of queue {}", root.queue.unwrap_or(0)),
            HangCause::Running if callback.argument_event == root_id => {
                format!("waits for {}, which is still running", root.format_title())
            }
            HangCause::Running => return None,
        };
        Some(format!("cannot run: its event, a {}, {obstacle}", hang.chain[0].format_title()))
    }

    /// A callback that has not returned can block the driver's thread, and so any wait. One that cannot run matters
    /// only if it may be meant to set a user event.
    fn list_blocked_callbacks(&self, hang: &Hang) -> Vec<BlockedCallback> {
        let root_id = hang.get_root_event().id;
        let (running, mut uncalled): (Vec<_>, Vec<_>) =
            self.callbacks.iter_pending().partition(|pending| pending.thread.is_some());
        let receives_root = |pending: &&PendingCallback| pending.callback.argument_event == root_id;
        if hang.cause != HangCause::UserEvent {
            uncalled.clear();
        } else if running.iter().chain(&uncalled).any(receives_root) {
            uncalled.retain(receives_root);
        }

        let describe_callback = |pending: &PendingCallback| {
            let reason = match pending.thread {
                Some(thread) => {
                    format!("was called on thread {thread} and has not returned; a callback must not block")
                }
                None => self.explain_uncalled_callback(&pending.callback, root_id)?,
            };
            Some(pending.describe_blocked(reason, self.names))
        };
        running.into_iter().chain(uncalled).take(MAX_CALLBACKS).filter_map(describe_callback).collect()
    }

    /// Returns the cause of the blocked `wait`, or `None` if all awaited events have completed.
    pub fn diagnose_wait(&self, wait: &Wait, seconds: f64) -> Option<Hang> {
        let hang = self.find_root_cause(wait, seconds)?;
        Some(Hang { callbacks: self.list_blocked_callbacks(&hang), ..hang })
    }

    fn find_root_cause(&self, wait: &Wait, seconds: f64) -> Option<Hang> {
        let Self { pending, flushed, names, .. } = *self;
        let find_index = |id: &u64| pending.binary_search_by_key(id, |event| event.command.id).ok();
        let mut frontier: VecDeque<usize> = match wait.target {
            WaitTarget::Events(ref ids) => ids.iter().filter_map(find_index).collect(),
            WaitTarget::Queue { queue, last } => {
                let is_awaited_on_queue = |&index: &usize| {
                    pending[index].command.queue == queue && pending[index].command.id <= last
                };
                (0..pending.len())
                    .rev()
                    .filter(is_awaited_on_queue)
                    .take(if names.is_in_order(queue) { 1 } else { usize::MAX })
                    .collect()
            }
        };
        let dependencies = build_dependency_graph(pending, find_index, names);
        let mut predecessors: FxHashMap<usize, Option<usize>> =
            frontier.iter().map(|&index| (index, None)).collect();
        let mut roots = Vec::new();
        while let Some(index) = frontier.pop_front() {
            if dependencies[index].is_empty() {
                let EventState { command, state, .. } = pending[index];
                let is_flushed = *state == CommandState::Running
                    || flushed.get(&command.queue).is_some_and(|&last| last >= command.id);
                let cause = match command.queue {
                    0 => HangCause::UserEvent,
                    _ if is_flushed => HangCause::Running,
                    _ => HangCause::Unflushed,
                };
                roots.push((cause, Reverse(*state), index));
            }
            for &next in &dependencies[index] {
                predecessors.entry(next).or_insert_with(|| {
                    frontier.push_back(next);
                    Some(index)
                });
            }
        }
        let (cause, _, root) = roots.into_iter().min()?;
        let mut path: Vec<usize> = std::iter::successors(Some(root), |index| predecessors[index]).collect();
        path.reverse();
        // A loop that polls new markers leaves thousands pending, and only the last is informative.
        let (full_length, awaited) = (path.len(), path[0]);
        let is_bare_marker = |index: usize| {
            let command = &pending[index].command;
            command.command_type.get_kind() == CommandKind::Marker && command.waits_for.is_empty()
        };
        if is_bare_marker(awaited) {
            path.retain(|&index| index == awaited || index == root || !is_bare_marker(index));
        }
        if path.len() > MAX_CHAIN_LENGTH {
            path.drain(MAX_CHAIN_LENGTH / 2..path.len() - MAX_CHAIN_LENGTH / 2);
        }
        Some(Hang {
            call: wait.call.to_string(),
            host_site: names.get_host_site(wait.host_site),
            seconds,
            cause,
            callbacks: Vec::new(),
            omitted_count: full_length - path.len(),
            chain: path.into_iter().map(|index| pending[index].to_event(names)).collect(),
        })
    }
}
