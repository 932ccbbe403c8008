//! The timeline section: a track of bars for each queue.

use std::sync::Arc;

use indexmap::IndexSet;
use kernscope_capture::Capture;
use kernscope_core::event::CommandState;
use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use super::bars::{Bar, BarList, CommandDetails, SEVERITY_COUNT, Severity};
use super::budget::{self, Budget, MAX_NAME_BYTES, format_omission_note, truncate_text};
use super::routes::{CommandKey, ProcessKey, format_process_id};
use super::shown_errors::ShownErrors;
use crate::render::labels;
use crate::render::text::{format_count, format_work};
use crate::timeline::{self, RaisedError, TimelineEntry, TimelineEvent};
use crate::{Error, Event};

const MAX_SECTION_BYTES: usize = 2_000_000;
const MAX_SHOWN_TRACKS: usize = 64;
/// More are read than are shown, so that those with a failure can be preferred.
const MAX_READ_TRACKS: usize = 1 << 14;
const MAX_MERGEABLE_BARS: usize = 8192;
/// Commands that a finding links to are pinned past this limit too.
const MAX_PINNED_PER_SEVERITY: usize = 5000;
const MAX_DESCRIPTION_BYTES: usize = 500;
const MAX_LISTED_PER_COMMAND: usize = 8;
const PERFETTO_HINT: &str = "`kernscope events --format perfetto` shows each one.";

struct Track {
    process: ProcessKey,
    label: String,
    /// The process's index and the device. Tracks with equal values share a clock.
    clock: (usize, Option<Arc<str>>),
    /// The commands that ended, and those that did not.
    lists: [BarList; 2],
    severity: Severity,
}

fn is_exempt(error: &RaisedError, event: &Event, shown_errors: &ShownErrors) -> bool {
    shown_errors.is_exempt(&error.error_type.site, error.error_type.code, event.name.as_deref())
}

fn get_severity(TimelineEvent { event, errors, .. }: &TimelineEvent, shown_errors: &ShownErrors) -> Severity {
    let is_error = |error: &RaisedError| {
        error.error_type.described.severity != kernscope_core::Severity::Warning
            && !is_exempt(error, event, shown_errors)
    };
    match event.state {
        state if state.is_failure() || errors.iter().any(is_error) => Severity::Error,
        CommandState::Complete if errors.is_empty() => Severity::Complete,
        CommandState::Complete => Severity::Warning,
        _ => Severity::Unfinished,
    }
}

/// Leaves out the launch number, so that the launches of a kernel share the string.
fn format_description(event: &Event) -> String {
    let mut parts = vec![event.get_status().to_string()];
    let work = format_work(event);
    match event.get_launch_number() {
        Some(launch) => {
            parts.extend(work.and_then(|work| {
                Some(format!("size {}", work.rsplit_once(&format!(", launch {launch}, "))?.1))
            }))
        }
        None => parts.extend(work),
    }
    parts.extend(event.caused_by.map(|cause| format!("because event {cause} failed")));
    parts.push(format!("from {}", event.host_site));
    truncate_text(&parts.join(", "), MAX_DESCRIPTION_BYTES)
}

fn build_details(timeline_event: &TimelineEvent, shown_errors: &ShownErrors) -> CommandDetails {
    let event = &timeline_event.event;
    let errors = timeline_event.errors.iter().take(MAX_LISTED_PER_COMMAND).map(|error| {
        let suffix = if is_exempt(error, event, shown_errors) { ", handled or suppressed" } else { "" };
        let index =
            shown_errors.find_index(&error.error_type.site, error.error_type.code, event.name.as_deref());
        (
            truncate_text(&labels::format_error(error), MAX_NAME_BYTES),
            index,
            format_count(error.count, "time") + suffix,
        )
    });
    let omitted_count = timeline_event.errors.len().saturating_sub(MAX_LISTED_PER_COMMAND) as u64;
    let omitted = (omitted_count > 0)
        .then(|| ("and".to_owned(), None, format_count(omitted_count, "more distinct error")));
    CommandDetails {
        event_id: event.id,
        name: truncate_text(&labels::format_command(event), MAX_NAME_BYTES),
        description: format_description(event),
        wait_ns: timeline_event.started.saturating_sub(timeline_event.queued),
        // One more than is listed tells the page that there are others.
        waits_for: event.waits_for.iter().copied().take(MAX_LISTED_PER_COMMAND + 1).collect(),
        errors: errors.chain(omitted).collect(),
    }
}

/// Merges bars in the longest lists until at most `max_count` can still be merged.
fn merge_bars(tracks: &mut [Track], max_count: usize) {
    loop {
        let counts = tracks.iter().flat_map(|track| &track.lists).map(BarList::count_mergeable_bars);
        let (total, largest) =
            counts.fold((0, 0), |(total, largest), count| (total + count, count.max(largest)));
        if total <= max_count {
            return;
        }
        let lists = tracks.iter_mut().flat_map(|track| &mut track.lists);
        lists
            .filter(|list| list.count_mergeable_bars() > largest / 2)
            .for_each(BarList::double_commands_per_bar);
    }
}

struct TrackCollector<'a> {
    shown_errors: &'a ShownErrors<'a>,
    /// Whether each command that a finding links to may have caused a fault.
    linked_commands: FxHashMap<CommandKey, bool>,
    tracks: Vec<Track>,
    /// The track of each queue of the current process, or `None` past `MAX_READ_TRACKS`.
    track_indices: FxHashMap<Option<u64>, Option<usize>>,
    process_count: usize,
    queue_count: u64,
    pinned_counts: [usize; SEVERITY_COUNT],
    new_bar_count: usize,
}

impl TrackCollector<'_> {
    fn get_or_insert_track(&mut self, event: &Event) -> Option<usize> {
        *self.track_indices.entry(event.queue).or_insert_with(|| {
            self.queue_count += 1;
            (self.tracks.len() < MAX_READ_TRACKS).then(|| {
                self.tracks.push(Track {
                    process: (event.rank, event.pid),
                    label: truncate_text(&labels::format_queue(event), MAX_NAME_BYTES),
                    clock: (self.process_count, event.device.clone()),
                    lists: [BarList::new(), BarList::new()],
                    severity: Severity::Complete,
                });
                self.tracks.len() - 1
            })
        })
    }

    fn add_event(&mut self, timeline_event: &TimelineEvent) {
        let TimelineEvent { event, started, ended, .. } = timeline_event;
        let Some(track_index) = self.get_or_insert_track(event) else { return };
        let link = self.linked_commands.get(&CommandKey::from_event(event));
        let severity = if link == Some(&true) {
            Severity::Error
        } else {
            get_severity(timeline_event, self.shown_errors)
        };
        let pinned_count = &mut self.pinned_counts[severity as usize];
        let is_pinned =
            link.is_some() || severity != Severity::Complete && *pinned_count < MAX_PINNED_PER_SEVERITY;
        *pinned_count += usize::from(is_pinned);

        // A user event has no timestamps, and the commands around it show when it was created.
        let is_positioned = event.times.is_some() || event.queue.is_none() && event.state.has_ended();
        let bar = Bar {
            time_range: is_positioned.then_some([*started, *ended]),
            launch_range: event.get_launch_number().map(|launch| [launch; 2]),
            counts: std::array::from_fn(|index| (index == severity as usize).into()),
            busy_ns: ended - started,
            is_pinned,
            details: None,
        };
        let track = &mut self.tracks[track_index];
        track.severity = track.severity.max(severity);
        let list = &mut track.lists[usize::from(!event.state.has_ended())];
        self.new_bar_count +=
            usize::from(list.add_command(bar, || build_details(timeline_event, self.shown_errors)));
        if self.new_bar_count == MAX_MERGEABLE_BARS {
            self.new_bar_count = 0;
            merge_bars(&mut self.tracks, MAX_MERGEABLE_BARS);
        }
    }
}

fn serialize_tracks(tracks: &[Track]) -> Value {
    let mut strings = IndexSet::new();
    let entries = Vec::from_iter(tracks.iter().map(|track| {
        // User events have no device, so they use the clock of the commands around them.
        let shares_clock =
            |other: &&Track| other.clock == track.clock || track.clock == (other.clock.0, None);
        let bars = tracks.iter().filter(shares_clock).flat_map(|track| &track.lists[0].bars);
        let origin_ns = bars.filter_map(|bar| Some(bar.time_range?[0])).min().unwrap_or(0);
        let [ended, unfinished] = track
            .lists
            .each_ref()
            .map(|list| Vec::from_iter(list.bars.iter().map(|bar| bar.to_json(origin_ns, &mut strings))));
        let (rank, pid) = track.process;
        json!({
            "process": format_process_id(track.process),
            "processLabel": labels::format_process(pid, rank),
            "label": track.label,
            "ended": ended,
            "unfinished": unfinished,
        })
    }));
    json!({ "entries": entries, "strings": Vec::from_iter(strings) })
}

fn serialize_within_budget(tracks: &mut [Track]) -> Value {
    let mut max_count = MAX_MERGEABLE_BARS;
    loop {
        merge_bars(tracks, max_count);
        let section = serialize_tracks(tracks);
        if Budget(MAX_SECTION_BYTES).try_reserve(&section) {
            return section;
        }
        if max_count > MAX_MERGEABLE_BARS / 8 {
            max_count /= 2;
        } else if tracks.iter_mut().flat_map(|track| &mut track.lists).map(BarList::unpin_half).sum::<usize>()
            == 0
        {
            if max_count == 0 {
                return section;
            }
            max_count /= 2;
        }
    }
}

/// Keeps the `MAX_SHOWN_TRACKS` most severe of `tracks`, in their order.
fn select_tracks(tracks: Vec<Track>) -> Vec<Track> {
    let mut numbered = Vec::from_iter(tracks.into_iter().enumerate());
    numbered.sort_by_key(|(_, track)| std::cmp::Reverse(track.severity));
    numbered.truncate(MAX_SHOWN_TRACKS);
    numbered.sort_by_key(|(index, _)| *index);
    numbered.into_iter().map(|(_, track)| track).collect()
}

fn format_merge_note(tracks: &[Track]) -> Option<String> {
    let lists = || tracks.iter().flat_map(|track| &track.lists);
    let commands_per_bar = lists().map(|list| list.commands_per_bar).max().filter(|&count| count > 1)?;
    let severities = [Severity::Warning, Severity::Unfinished, Severity::Error];
    let exception = match lists()
        .flat_map(|list| severities.map(|severity| list.count_merged_commands(severity)))
        .sum()
    {
        0 => "Each failing or unfinished command has its own".to_owned(),
        count => format!(
            "That includes {} past the page's limit",
            format_count(count, "failing or unfinished command")
        ),
    };
    Some(format!(
        "A bar represents up to {}. {exception}. {PERFETTO_HINT}",
        format_count(commands_per_bar, "command")
    ))
}

/// `linked_commands` are those that findings other than errors link to, each with whether it may have caused a fault.
pub fn build_section(
    capture: &Capture,
    shown_errors: &ShownErrors,
    linked_commands: Vec<(CommandKey, bool)>,
) -> Result<Value, Error> {
    let sampled_launches = shown_errors.list_sampled_launches().map(|launch| (launch, false));
    let mut collector = TrackCollector {
        shown_errors,
        linked_commands: sampled_launches.chain(linked_commands).collect(),
        tracks: Vec::new(),
        track_indices: FxHashMap::default(),
        process_count: 0,
        queue_count: 0,
        pinned_counts: [0; _],
        new_bar_count: 0,
    };
    timeline::visit_entries(capture, |entry| {
        match entry {
            TimelineEntry::Process { .. } => {
                collector.process_count += 1;
                collector.track_indices.clear();
            }
            TimelineEntry::Event(timeline_event) => collector.add_event(timeline_event),
            TimelineEntry::Errors(_) => {}
        }
        Ok(())
    })?;

    let mut tracks = select_tracks(collector.tracks);
    let mut serialized = serialize_within_budget(&mut tracks);
    let hint = format!("Those with a failure are preferred. {PERFETTO_HINT}");
    let omission_notes = [
        format_omission_note(tracks.len(), collector.queue_count, "queue", &hint),
        format_merge_note(&tracks),
    ];
    let mut section = budget::build_section(serialized["entries"].take(), omission_notes);
    section["strings"] = serialized["strings"].take();
    Ok(section)
}
