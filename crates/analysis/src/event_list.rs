//! Lists every event in creation order, in memory that does not grow with the event count.

use std::collections::VecDeque;
use std::io;

use kernscope_capture::{Capture, CaptureEntry, ObjectId, ObjectKind, Stream};
use kernscope_core::LaunchErrors;
use rustc_hash::FxHashMap;

use crate::events::{EventLog, EventState};
use crate::id_map::IdMap;
use crate::process::ProcessState;
use crate::{Error, Event, Report};

/// An event is buffered for its final state until this many later events are created.
const WINDOW_CAPACITY: usize = 1 << 16;

/// The events not yet emitted, in creation order.
#[derive(Default)]
struct EventWindow {
    log: EventLog,
    ordered_ids: VecDeque<u64>,
}

impl EventWindow {
    /// Returns false if `entry` changed no buffered event.
    fn apply_entry(&mut self, entry: &CaptureEntry) -> bool {
        if let CaptureEntry::Command(command) = entry {
            self.ordered_ids.push_back(command.id);
        }
        let rejects_buffered_event =
            matches!(entry, CaptureEntry::Rejected { id } if self.log.events.contains_key(id));
        self.log.apply_entry(entry).is_some() || rejects_buffered_event
    }

    /// Pops the id of the oldest event if its state is final or more than `capacity` events are buffered.
    fn pop_ready_id(&mut self, capacity: usize) -> Option<u64> {
        let is_full = self.ordered_ids.len() > capacity;
        self.ordered_ids
            .pop_front_if(|id| is_full || self.log.events.get(id).is_none_or(EventState::is_final))
    }
}

/// Updates to events that had already left the window, collected in a first pass.
#[derive(Default)]
struct LateUpdates {
    /// Stored separately and compactly, as a program may retain every event until it exits.
    reference_counts: IdMap<u32>,
    entries: FxHashMap<u64, Vec<CaptureEntry>>,
}

impl LateUpdates {
    fn from_stream(stream: &Stream) -> Self {
        let (mut window, mut updates) = (EventWindow::default(), Self::default());
        stream.for_each_entry(|entry| {
            match entry {
                _ if window.apply_entry(&entry) => {}
                CaptureEntry::References { object, count } if object.kind == ObjectKind::Event => {
                    updates.reference_counts.insert(object.number, count)
                }
                CaptureEntry::Status { id, .. }
                | CaptureEntry::Ended { id, .. }
                | CaptureEntry::Rejected { id } => updates.entries.entry(id).or_default().push(entry),
                _ => {}
            }
            while let Some(id) = window.pop_ready_id(WINDOW_CAPACITY) {
                window.log.events.remove(&id);
            }
        });
        updates
    }

    /// Applies the late updates of event `id`, then removes it from `log` and returns it.
    fn finalize_event(&mut self, id: u64, log: &mut EventLog) -> Option<EventState> {
        if let Some(count) = self.reference_counts.remove(id) {
            log.apply_entry(&CaptureEntry::References { object: ObjectId::event(id), count });
        }
        for entry in self.entries.remove(&id).unwrap_or_default() {
            log.apply_entry(&entry);
        }
        log.events.remove(&id)
    }
}

#[expect(clippy::large_enum_variant, reason = "values are passed to a callback and never stored")]
pub(crate) enum ListItem<'a> {
    Event(Event),
    /// Errors may come before or after the event of their launch.
    Errors {
        errors: &'a LaunchErrors,
        launch_count: u64,
    },
}

pub(crate) fn list_process_events(
    stream: &Stream,
    process: &ProcessState,
    mut on_item: impl FnMut(ListItem) -> io::Result<()>,
) -> io::Result<()> {
    let (mut late_updates, causes) = (LateUpdates::from_stream(stream), process.failures.find_root_causes());
    let (mut window, mut result) = (EventWindow::default(), Ok(()));
    let mut handle_entry = |entry: Option<CaptureEntry>| {
        match &entry {
            Some(CaptureEntry::Errors { errors, launch_count: launches }) => {
                on_item(ListItem::Errors { errors, launch_count: *launches })?
            }
            Some(entry) => _ = window.apply_entry(entry),
            None => {}
        }
        while let Some(id) = window.pop_ready_id(if entry.is_some() { WINDOW_CAPACITY } else { 0 }) {
            if let Some(state) = late_updates.finalize_event(id, &mut window.log) {
                on_item(ListItem::Event(Event {
                    caused_by: causes.get(&id).copied(),
                    ..state.to_event(&process.names)
                }))?;
            }
        }
        Ok(())
    };
    stream.for_each_entry(|entry| {
        if result.is_ok() {
            result = handle_entry(Some(entry));
        }
    });
    result.and_then(|()| handle_entry(None))
}

/// Calls `on_event` with every event of `capture`, grouped by process, then returns the report.
pub fn list_events(
    capture: &Capture,
    mut on_event: impl FnMut(Event) -> io::Result<()>,
) -> Result<Report, Error> {
    Report::read_with_visitor(capture, |stream, process| {
        let result = list_process_events(stream, process, |item| match item {
            ListItem::Event(event) => on_event(event),
            ListItem::Errors { .. } => Ok(()),
        });
        result.map_err(Error::Output)
    })
}
