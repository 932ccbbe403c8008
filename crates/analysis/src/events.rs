//! The state of a process's commands and user events.

use std::sync::Arc;

use kernscope_capture::{CaptureEntry, Command, CommandWork, NameTable, ObjectKind};
use kernscope_core::HostSite;
use kernscope_core::event::{ApiCommand, ApiStatus, CommandKind, CommandState, Times};
use rustc_hash::FxHashMap;

/// A command or user event, with its ids resolved.
#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub pid: u32,
    pub rank: Option<u32>,
    /// The host thread that created the event, numbered from 1 in each process.
    pub thread: u32,
    pub id: u64,
    pub context: u64,
    pub queue: Option<u64>,
    pub device: Option<Arc<str>>,
    pub command_type: ApiCommand,
    /// The kernel's name.
    pub name: Option<Arc<str>>,
    pub work: CommandWork,
    pub state: CommandState,
    /// The number of references that the program still holds.
    pub reference_count: u32,
    pub waits_for: Vec<u64>,
    pub times: Option<Times>,
    pub host_site: Arc<HostSite>,
    /// The id of the root failed event, if this event failed because of it.
    pub caused_by: Option<u64>,
}

#[derive(Clone, Debug)]
pub(crate) struct EventState {
    pub command: Command,
    pub state: CommandState,
    pub reference_count: u32,
    pub times: Option<Times>,
    /// The id of the previous command on the same queue.
    pub previous_id: u64,
    /// Whether the final status has been recorded.
    pub has_ended: bool,
}

impl EventState {
    /// Returns whether the event has ended and has no references, so that its state cannot change.
    pub fn is_final(&self) -> bool {
        self.has_ended && self.reference_count == 0
    }

    pub fn to_event(&self, names: &NameTable) -> Event {
        let Command { id, queue, command_type, work, ref waits_for, host_site, .. } = self.command;
        Event {
            pid: names.pid,
            rank: names.rank,
            thread: self.command.thread,
            id,
            context: names.get_context_id(&self.command),
            queue: (queue != 0).then_some(queue),
            device: names.get_device_name(queue),
            command_type,
            name: match work {
                CommandWork::Kernel { name, .. } => names.get_kernel_name(name),
                _ => None,
            },
            work,
            state: self.state,
            reference_count: self.reference_count,
            waits_for: waits_for.clone(),
            times: self.times,
            host_site: names.get_host_site(host_site),
            caused_by: None,
        }
    }
}

/// Stores each event from its command entry until the caller removes it from `events`.
#[derive(Debug, Default)]
pub(crate) struct EventLog {
    pub events: FxHashMap<u64, EventState>,
    last_on_queue: FxHashMap<u64, u64>,
}

impl EventLog {
    /// Applies `entry`, and returns the event that it changed.
    #[inline]
    pub fn apply_entry(&mut self, entry: &CaptureEntry) -> Option<&EventState> {
        match *entry {
            CaptureEntry::Command(ref command) => {
                let state = EventState {
                    command: command.clone(),
                    state: if command.queue == 0 { CommandState::Submitted } else { CommandState::Queued },
                    reference_count: command.has_user_reference.into(),
                    times: None,
                    previous_id: self.last_on_queue.insert(command.queue, command.id).unwrap_or(0),
                    has_ended: false,
                };
                Some(self.events.entry(command.id).insert_entry(state).into_mut())
            }
            CaptureEntry::Rejected { id } => {
                let rejected = self.events.remove(&id)?;
                let last = self.last_on_queue.get_mut(&rejected.command.queue).filter(|last| **last == id)?;
                *last = rejected.previous_id;
                None
            }
            CaptureEntry::References { object, count } if object.kind == ObjectKind::Event => {
                self.update_event(object.number, |event| event.reference_count = count)
            }
            // Threads may report a state late, and a command never goes back.
            CaptureEntry::Status { id, state } => {
                self.update_event(id, |event| event.state = event.state.max(state))
            }
            CaptureEntry::Ended { id, state, times } => self
                .update_event(id, |event| (event.state, event.times, event.has_ended) = (state, times, true)),
            _ => None,
        }
    }

    fn update_event(&mut self, id: u64, update: impl FnOnce(&mut EventState)) -> Option<&EventState> {
        let event = self.events.get_mut(&id)?;
        update(event);
        Some(event)
    }

    /// Returns the events that have not ended, in creation order.
    pub fn get_pending_events(&self) -> Vec<&EventState> {
        let mut pending: Vec<_> = self.events.values().filter(|event| !event.state.has_ended()).collect();
        pending.sort_unstable_by_key(|event| event.command.id);
        pending
    }
}

impl Event {
    /// Its state, as its API names it.
    pub fn get_status(&self) -> ApiStatus {
        self.command_type.api.get_status(self.state)
    }

    pub fn get_launch_number(&self) -> Option<u64> {
        match self.work {
            CommandWork::Kernel { launch, .. } => Some(launch),
            _ => None,
        }
    }

    pub fn is_user_event(&self) -> bool {
        self.command_type.get_kind() == CommandKind::User
    }

    /// Returns a short description, such as "kernel `bin`", "user event" or "CL_COMMAND_READ_BUFFER".
    pub fn format_title(&self) -> String {
        match &self.name {
            Some(name) => format!("kernel `{name}`"),
            None if self.is_user_event() => "user event".to_owned(),
            None => self.command_type.to_string(),
        }
    }
}
