//! Writes events as a Perfetto trace: a track per queue and host thread, flows for dependencies, instant events for
//! errors.

mod wire;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io::{self, Write};
use std::rc::Rc;
use std::sync::Arc;

use kernscope_capture::{CommandWork, Notice};
use kernscope_core::event::{ApiCommand, CommandState};
use rustc_hash::FxHashMap;
use wire::{Message, PacketWriter, Phase};

use crate::Event;
use crate::render::labels;
use crate::render::text::{format_count, format_number};
use crate::timeline::{LOOKAHEAD_EVENTS, RaisedError, TimelineEntry, TimelineEvent};

/// Slices on one track must nest, so overlapping commands need separate tracks. Each entry is the time at which a track
/// becomes free, and its id.
type TrackPool = BinaryHeap<Reverse<(u64, u64)>>;

#[derive(Default)]
struct ProcessTracks {
    parent: Option<u64>,
    queues: FxHashMap<u64, TrackPool>,
    threads: FxHashMap<u32, u64>,
    errors: Option<u64>,
    /// By command type, kernel name id and the address of the host site.
    labels: FxHashMap<(ApiCommand, u32, usize), Rc<CommandLabels>>,
}

/// The strings that many commands share. Formatting them for each would take longer than encoding it.
struct CommandLabels {
    name: String,
    enqueue_name: String,
    host_site: String,
}

impl ProcessTracks {
    fn get_labels(&mut self, event: &Event) -> Rc<CommandLabels> {
        let name_id = if let CommandWork::Kernel { name, .. } = event.work { name } else { 0 };
        // The name table keeps each host site alive until the process's last event.
        let key = (event.command_type, name_id, Arc::as_ptr(&event.host_site).addr());
        let labels = self.labels.entry(key).or_insert_with(|| {
            let name = labels::format_command(event);
            Rc::new(CommandLabels {
                enqueue_name: format!("enqueue {name}"),
                name,
                host_site: event.host_site.to_string(),
            })
        });
        labels.clone()
    }
}

pub struct PerfettoWriter<W> {
    packets: PacketWriter<W>,
    tracks: ProcessTracks,
    /// The timestamp for entries that have none.
    last_time: u64,
    missing_flow_count: u64,
}

fn write_event_fields(message: &mut Message, labels: &CommandLabels, timeline_event: &TimelineEvent) {
    let name = &labels.name;
    let event = &timeline_event.event;
    match event.state {
        CommandState::Complete => message.write_category_and_name("command", name),
        _ => message.write_category_and_name("command", &format!("{name} ({})", event.get_status())),
    }
    message.write_integer_argument("event", event.id);
    message.write_string_argument("from", &labels.host_site);
    match event.work {
        CommandWork::Kernel { launch, .. } => message.write_integer_argument("launch", launch),
        CommandWork::Bytes(bytes) => message.write_integer_argument("bytes", bytes),
        CommandWork::None | CommandWork::User { .. } => {}
    }
    if !event.waits_for.is_empty() {
        message.write_string_argument("waits_for", &format!("{:?}", event.waits_for));
    }
    if let Some(cause) = event.caused_by {
        message.write_integer_argument("caused_by", cause);
    }
    if event.times.is_none() {
        message.write_string_argument("time", "unknown; positioned by creation order");
    }
    message.write_flows(&timeline_event.incoming_links, &timeline_event.outgoing_links);
}

impl<W: Write> PerfettoWriter<W> {
    pub fn new(out: W) -> Self {
        Self {
            packets: PacketWriter::new(out),
            tracks: ProcessTracks::default(),
            last_time: 0,
            missing_flow_count: 0,
        }
    }

    pub fn write_step(&mut self, step: &TimelineEntry) -> io::Result<()> {
        match *step {
            TimelineEntry::Process { pid, rank } => {
                // Not one of Perfetto's own processes, as ranks on two machines may have one pid.
                let parent = Some(self.packets.create_track(None, &labels::format_process(pid, rank))?);
                self.tracks = ProcessTracks { parent, ..ProcessTracks::default() };
                Ok(())
            }
            TimelineEntry::Event(timeline_event) => self.write_event(timeline_event),
            TimelineEntry::Errors(errors) => {
                let track = match self.tracks.errors {
                    Some(track) => track,
                    None => self.packets.create_track(self.tracks.parent, "errors with no timestamp")?,
                };
                self.tracks.errors = Some(track);
                self.write_errors(track, self.last_time, errors)
            }
        }
    }

    fn get_or_create_thread_track(&mut self, thread: u32) -> io::Result<u64> {
        if let Some(&track) = self.tracks.threads.get(&thread) {
            return Ok(track);
        }
        let track = self.packets.create_track(self.tracks.parent, &format!("host thread {thread}"))?;
        self.tracks.threads.insert(thread, track);
        Ok(track)
    }

    fn allocate_queue_track(&mut self, queue: u64, timeline_event: &TimelineEvent) -> io::Result<u64> {
        let pool = self.tracks.queues.entry(queue).or_default();
        let track = match pool.peek() {
            // An event with no timestamps is an instant event, which may lie inside a slice.
            Some(&Reverse((_, track))) if timeline_event.event.times.is_none() => return Ok(track),
            Some(&Reverse((free_time, track))) if free_time <= timeline_event.started => {
                pool.pop();
                track
            }
            _ => {
                self.packets.create_track(self.tracks.parent, &labels::format_queue(&timeline_event.event))?
            }
        };
        pool.push(Reverse((timeline_event.event.times.map_or(0, |_| timeline_event.ended), track)));
        Ok(track)
    }

    fn write_event(&mut self, timeline_event: &TimelineEvent) -> io::Result<()> {
        let event = &timeline_event.event;
        let labels = self.tracks.get_labels(event);
        let thread = self.get_or_create_thread_track(event.thread)?;
        self.last_time = timeline_event.ended;
        self.missing_flow_count += (event.waits_for.len() - timeline_event.incoming_links.len()) as u64;
        let mut track = thread;
        if let Some(queue) = event.queue {
            track = self.allocate_queue_track(queue, timeline_event)?;
            self.packets.write_event(thread, timeline_event.queued, Phase::Instant, |message| {
                message.write_category_and_name("enqueue", &labels.enqueue_name);
                message.write_integer_argument("event", event.id);
            })?;
        }
        let phase = if event.times.is_some() { Phase::Begin } else { Phase::Instant };
        self.packets.write_event(track, timeline_event.started, phase, |message| {
            write_event_fields(message, &labels, timeline_event)
        })?;
        self.write_errors(track, timeline_event.started, &timeline_event.errors)?;
        event
            .times
            .map_or(Ok(()), |_| self.packets.write_event(track, timeline_event.ended, Phase::End, |_| ()))
    }

    fn write_errors(&mut self, track: u64, timestamp: u64, errors: &[RaisedError]) -> io::Result<()> {
        errors.iter().try_for_each(|error| {
            let site = &error.error_type.site;
            self.packets.write_event(track, timestamp, Phase::Instant, |message| {
                message.write_category_and_name("error", &labels::format_error(error));
                message.write_integer_argument("count", error.count);
                message.write_string_argument("at", &format!("{}:{}", site.file, site.line));
                if let Some(launch) = error.launch {
                    message.write_integer_argument("launch", launch);
                }
            })
        })
    }

    /// Ends the trace with a track of `notices`. Returns a warning if any flows were omitted.
    pub fn finish(mut self, notices: &[Notice]) -> io::Result<Option<String>> {
        let warning = (self.missing_flow_count > 0).then(|| {
            format!(
                "omitted {}, because the awaited event is not in the capture or is more than {} events earlier; `waits_for` names it",
                format_count(self.missing_flow_count, "dependency arrow"),
                format_number(LOOKAHEAD_EVENTS as u64)
            )
        });
        let notes = notices.iter().map(|notice| (notice.kind.label(), &notice.message));
        let notes: Vec<_> = notes.chain(warning.iter().map(|warning| ("arrows", warning))).collect();
        if !notes.is_empty() {
            let track = self.packets.create_track(None, "notices")?;
            for (kind, text) in notes {
                self.packets.write_event(track, self.last_time, Phase::Instant, |message| {
                    message.write_category_and_name("notice", &format!("notice[{kind}]"));
                    message.write_string_argument("message", text);
                })?;
            }
        }
        Ok(warning)
    }
}
