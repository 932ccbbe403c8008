//! Events for a timeline, each with timestamps, errors and both ends of its dependency links.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::sync::Arc;

use kernscope_capture::Capture;
use kernscope_core::{ErrorCode, ErrorCount, ErrorDescription, LaunchErrors, Site};
use rustc_hash::FxHashMap;

use crate::event_list::{ListItem, list_process_events};
use crate::process::ProcessState;
use crate::{Error, Event, Report};

/// An event is buffered until this many later events are created, to collect its dependents and its errors.
pub const LOOKAHEAD_EVENTS: usize = 1 << 16;

/// A kernel can raise any number of codes.
const MAX_CACHED_ERROR_TYPES: usize = 4096;

/// What the occurrences of an error share.
#[derive(Debug)]
pub struct ErrorType {
    pub site: Site,
    pub code: ErrorCode,
    pub described: ErrorDescription,
}

/// One error's count in one launch, or in several that the capture has summed.
#[derive(Clone, Debug)]
pub struct RaisedError {
    pub error_type: Arc<ErrorType>,
    pub launch: Option<u64>,
    pub count: u64,
}

#[derive(Clone, Debug)]
pub struct TimelineEvent {
    pub event: Event,
    /// The event's profiling timestamps or, if it has none, estimates from the neighbouring events.
    pub queued: u64,
    pub started: u64,
    pub ended: u64,
    pub errors: Vec<RaisedError>,
    /// The link id of each dependency within [`LOOKAHEAD_EVENTS`]. The same id is in `outgoing_links` of the awaited
    /// event.
    pub incoming_links: Vec<u64>,
    pub outgoing_links: Vec<u64>,
}

pub enum TimelineEntry<'a> {
    /// The entries that follow belong to this process.
    Process {
        pid: u32,
        rank: Option<u32>,
    },
    Event(&'a TimelineEvent),
    /// Errors that belong to no single buffered event, such as those of host threads.
    Errors(&'a [RaisedError]),
}

/// Maps the keys of the buffered events to their indices. Keys nearly always ascend, and a queue of those is several times
/// faster than a hash map.
#[derive(Default)]
struct WindowIndex {
    ascending: VecDeque<(u64, usize)>,
    out_of_order: FxHashMap<u64, usize>,
}

impl WindowIndex {
    fn insert(&mut self, key: u64, index: usize) {
        if self.ascending.back().is_none_or(|&(last_key, _)| last_key < key) {
            self.ascending.push_back((key, index));
        } else {
            self.out_of_order.insert(key, index);
        }
    }

    fn get(&self, key: u64) -> Option<usize> {
        self.out_of_order.get(&key).copied().or_else(|| {
            let position = self.ascending.binary_search_by_key(&key, |&(key, _)| key).ok()?;
            Some(self.ascending[position].1)
        })
    }

    /// `index` must be the lowest that is present.
    fn remove(&mut self, key: u64, index: usize) {
        if self.ascending.pop_front_if(|entry| *entry == (key, index)).is_none() {
            self.out_of_order.remove(&key);
        }
    }
}

#[derive(Default)]
struct EventWindow {
    events: VecDeque<TimelineEvent>,
    /// The number of events already emitted. The indices in `indices_by_id` and `indices_by_launch` include them.
    emitted_count: usize,
    indices_by_id: WindowIndex,
    indices_by_launch: WindowIndex,
    /// Errors by launch number, for launches that are not buffered and may arrive later.
    unmatched_errors: BTreeMap<u64, Vec<RaisedError>>,
    first_queued: Option<u64>,
    last_queued: u64,
    /// The latest end of any command of each queue.
    queue_ends: FxHashMap<u64, u64>,
}

/// A cache by site table id, site index and code.
#[derive(Default)]
struct ErrorTypes(FxHashMap<(u32, u32, ErrorCode), Arc<ErrorType>>);

impl ErrorTypes {
    fn resolve_errors(
        &mut self,
        errors: &LaunchErrors,
        launch: Option<u64>,
        process: &ProcessState,
    ) -> Vec<RaisedError> {
        if self.0.len() > MAX_CACHED_ERROR_TYPES {
            self.0.clear();
        }
        let table_id = errors.launch.table;
        let resolve_error = |&ErrorCount { site: site_index, code, count, .. }: &ErrorCount| {
            // The report has a notice for any unknown site.
            let site = process.names.get_site_table(table_id)?.get(site_index)?;
            let error_type = self.0.entry((table_id, site_index, code)).or_insert_with(|| {
                Arc::new(ErrorType {
                    site: site.clone(),
                    code,
                    described: process.catalog.describe(site, code),
                })
            });
            Some(RaisedError { error_type: error_type.clone(), launch, count })
        };
        errors.error_counts.iter().filter_map(resolve_error).collect()
    }
}

impl EventWindow {
    fn push_event(&mut self, event: Event, link_count: &mut u64) {
        let (mut incoming_links, mut ready_time) = (Vec::new(), self.last_queued);
        for index in event.waits_for.iter().filter_map(|id| self.indices_by_id.get(*id)) {
            let awaited = &mut self.events[index - self.emitted_count];
            *link_count += 1;
            awaited.outgoing_links.push(*link_count);
            incoming_links.push(*link_count);
            ready_time = ready_time.max(awaited.ended);
        }
        let queue_end = event.queue.map(|queue| self.queue_ends.entry(queue).or_default());
        ready_time = ready_time.max(queue_end.as_deref().copied().unwrap_or(0));
        let [queued, started, ended] = match event.times {
            Some(times) => [times.queued, times.started, times.ended.max(times.started)],
            None => [self.last_queued, ready_time, ready_time],
        };
        if let Some(queue_end) = queue_end {
            *queue_end = ended.max(*queue_end);
        }
        self.last_queued = queued;
        self.first_queued = self.first_queued.or(event.times.map(|times| times.queued));
        let (index, launch) = (self.emitted_count + self.events.len(), event.get_launch_number());
        self.indices_by_id.insert(event.id, index);
        launch.inspect(|&launch| self.indices_by_launch.insert(launch, index));
        let errors = launch.and_then(|launch| self.unmatched_errors.remove(&launch)).unwrap_or_default();
        self.events.push_back(TimelineEvent {
            event,
            queued,
            started,
            ended,
            errors,
            incoming_links,
            outgoing_links: Vec::new(),
        });
    }

    fn attach_errors(&mut self, launch: u64, errors: Vec<RaisedError>) {
        match self.indices_by_launch.get(launch) {
            Some(index) => self.events[index - self.emitted_count].errors.extend(errors),
            None => self.unmatched_errors.entry(launch).or_default().extend(errors),
        }
    }

    /// Emits all but the newest `retained_count` events, and likewise the unmatched errors.
    fn emit_entries(
        &mut self,
        retained_count: usize,
        on_entry: &mut impl FnMut(TimelineEntry) -> io::Result<()>,
    ) -> io::Result<()> {
        while self.events.len() > retained_count
            && let Some(timeline_event) = self.events.front_mut()
        {
            self.indices_by_id.remove(timeline_event.event.id, self.emitted_count);
            if let Some(launch) = timeline_event.event.get_launch_number() {
                self.indices_by_launch.remove(launch, self.emitted_count);
            }
            // An event created before any event with timestamps would otherwise be at time 0, far from the others.
            if let (None, 0, Some(first)) =
                (timeline_event.event.times, timeline_event.queued, self.first_queued)
            {
                (timeline_event.queued, timeline_event.started, timeline_event.ended) = (first, first, first);
            }
            on_entry(TimelineEntry::Event(timeline_event))?;
            self.events.pop_front();
            self.emitted_count += 1;
        }
        while self.unmatched_errors.len() > retained_count
            && let Some((_, errors)) = self.unmatched_errors.pop_first()
        {
            on_entry(TimelineEntry::Errors(&errors))?;
        }
        Ok(())
    }
}

/// Calls `on_entry` with each process followed by its events in creation order, then returns the report.
pub fn visit_entries(
    capture: &Capture,
    mut on_entry: impl FnMut(TimelineEntry) -> io::Result<()>,
) -> Result<Report, Error> {
    let mut link_count = 0;
    Report::read_with_visitor(capture, |stream, process| {
        let (names, mut window) = (&process.names, EventWindow::default());
        let mut error_types = ErrorTypes::default();
        on_entry(TimelineEntry::Process { pid: names.pid, rank: names.rank }).map_err(Error::Output)?;
        let result = list_process_events(stream, process, |item| {
            match item {
                ListItem::Event(event) => window.push_event(event, &mut link_count),
                ListItem::Errors { errors, launch_count: launches } => {
                    let launch = names.resolve_origin(&errors.launch).launch.filter(|_| launches == 1);
                    let errors = error_types.resolve_errors(errors, launch, process);
                    match launch {
                        Some(launch) => window.attach_errors(launch, errors),
                        None => on_entry(TimelineEntry::Errors(&errors))?,
                    }
                }
            }
            window.emit_entries(LOOKAHEAD_EVENTS, &mut on_entry)
        });
        result.and_then(|()| window.emit_entries(0, &mut on_entry)).map_err(Error::Output)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn window_index_finds_keys_in_any_order_until_they_are_removed() {
        let keys = [5, 9, 7, 10, 2, 11];
        let mut window = WindowIndex::default();
        keys.iter().enumerate().for_each(|(index, &key)| window.insert(key, index));
        for removed_count in 0..keys.len() {
            let expected = std::array::from_fn(|index| Some(index).filter(|&index| index >= removed_count));
            assert_eq!(keys.map(|key| window.get(key)), expected);
            window.remove(keys[removed_count], removed_count);
        }
    }
}
