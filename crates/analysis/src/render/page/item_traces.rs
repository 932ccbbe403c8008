//! The item traces that fit in the page's budget, and the record count of each site.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use kernscope_capture::{Capture, Notice};
use kernscope_core::{Record, Site, TraceOrigin, TraceRecord};
use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use super::budget::{self, Budget, MAX_NAME_BYTES, format_omission_note, to_script_json, truncate_text};
use super::routes::{format_process_id, get_file_id};
use super::suspects::{Relation, SampleId, Suspects};
use crate::render::text::{WorkItem, format_count};
use crate::{Error, ItemTraceStream, TraceFilter};

const MAX_SECTION_BYTES: usize = 2_600_000;
const MAX_BYTES_PER_ITEM: usize = 100_000;
/// A long trace keeps this many records at each end, and as many of the last that a failing work item wrote.
const MAX_RECORDS_PER_PART: usize = 200;
const MAX_CELL_BYTES: usize = 1000;
const MAX_SAMPLES_PER_ITEM: usize = 16;
/// A work item that loops over many items makes only its first few suspects.
const MAX_TRACED_ITEMS_PER_SAMPLE: usize = 4;

pub struct TraceSection {
    pub section: Value,
    pub site_counts: Vec<(Site, u64)>,
    pub notices: Vec<Notice>,
}

struct StoredRecord {
    /// The index in its item's trace.
    position: u64,
    origin: Rc<TraceOrigin>,
    launch: u64,
    words: Vec<u32>,
    /// Whether a failing work item wrote it, or two runs diverge at it.
    is_marked: bool,
}

impl StoredRecord {
    fn to_json(&self) -> Option<Value> {
        let trace = TraceRecord::new(&self.origin, self.launch, Record::parse_prefix(&self.words)?)?;
        let TraceRecord { site, origin, .. } = trace;
        let fields = site.fields.iter().zip(trace.values());
        let values = fields.map(|(field, value)| [truncate_text(field, MAX_NAME_BYTES), value.to_string()]);
        let location = format!("{}:{}", site.file.rsplit('/').next().unwrap_or_default(), site.line);
        Some(json!([
            self.position,
            truncate_text(trace.stage(), MAX_NAME_BYTES),
            Vec::from_iter(values),
            trace.message().map(|message| truncate_text(message.trim_end_matches('\n'), MAX_CELL_BYTES)),
            format_process_id((origin.rank, origin.pid)),
            trace.launch(),
            truncate_text(origin.kernel.as_deref().unwrap_or_default(), MAX_NAME_BYTES),
            WorkItem(trace.work_item()).to_string(),
            truncate_text(&location, MAX_NAME_BYTES),
            get_file_id(&site.file),
            site.line,
            u8::from(self.is_marked),
        ]))
    }
}

/// Lower ones are kept first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Priority {
    Divergent,
    Suspect { sample_index: usize, relation: Relation },
    Other,
}

#[derive(Default)]
struct ItemTrace {
    rank: Option<u32>,
    item: u64,
    record_count: u64,
    first_records: Vec<Rc<StoredRecord>>,
    last_records: VecDeque<Rc<StoredRecord>>,
    /// The last marked records of the first launch that has any, and the one at which two runs diverge.
    marked_records: VecDeque<Rc<StoredRecord>>,
    samples: BTreeMap<SampleId, Relation>,
    is_divergent: bool,
}

fn push_bounded(records: &mut VecDeque<Rc<StoredRecord>>, record: Rc<StoredRecord>) {
    if records.len() == MAX_RECORDS_PER_PART {
        records.pop_front();
    }
    records.push_back(record);
}

impl ItemTrace {
    fn add_samples(&mut self, samples: impl Iterator<Item = (SampleId, Relation)>) -> usize {
        let add_sample = |&(id, relation): &(SampleId, Relation)| {
            self.samples.entry(id).and_modify(|known| *known = relation.min(*known)).or_insert(relation);
        };
        samples.inspect(add_sample).count()
    }

    fn add_record(&mut self, trace: &TraceRecord, origin: Rc<TraceOrigin>, suspects: &Suspects) {
        let position = self.record_count;
        self.record_count += 1;
        let divergence =
            suspects.divergence.filter(|first| (first.rank, first.item) == (self.rank, self.item));
        self.is_divergent = divergence.is_some();
        let is_divergence = divergence.is_some_and(|first| first.position as u64 == position);
        let is_marked = self.add_samples(suspects.list_writer_samples(trace)) > 0 || is_divergence;

        let words = trace.record.words().to_vec();
        let record = Rc::new(StoredRecord { position, origin, launch: trace.launch, words, is_marked });
        if is_divergence
            || is_marked && self.marked_records.front().is_none_or(|first| first.launch == trace.launch)
        {
            push_bounded(&mut self.marked_records, record.clone());
        }
        if self.first_records.len() < MAX_RECORDS_PER_PART {
            self.first_records.push(record);
        } else {
            push_bounded(&mut self.last_records, record);
        }
    }

    /// Takes records in turn from the marked ones, the start and the end, until `max_bytes` are used.
    fn select_rows(&self, max_bytes: usize) -> BTreeMap<u64, Value> {
        let mut marked = self.marked_records.iter().rev();
        let mut from_start = self.first_records.iter();
        let mut from_end = self.last_records.iter().rev();
        let candidates =
            (0..MAX_RECORDS_PER_PART).flat_map(|_| [marked.next(), from_start.next(), from_end.next()]);

        let mut budget = Budget(max_bytes);
        let mut rows = BTreeMap::new();
        for record in candidates.flatten() {
            if rows.contains_key(&record.position) {
                continue;
            }
            match record.to_json().filter(|row| budget.try_reserve(row) || rows.is_empty()) {
                Some(row) => rows.insert(record.position, row),
                None => break,
            };
        }
        rows
    }

    fn to_json(&self, max_bytes: usize) -> Value {
        let rows = Vec::from_iter(self.select_rows(max_bytes).into_values());
        let rank_option = self.rank.map(|rank| format!(" --rank {rank}")).unwrap_or_default();
        let hint = format!("`kernscope trace --item {}{rank_option}` prints them all.", self.item);
        let omission_note = format_omission_note(rows.len(), self.record_count, "record", &hint);
        let samples = self
            .samples
            .iter()
            .take(MAX_SAMPLES_PER_ITEM)
            .map(|(id, relation)| (id.error, id.sample, relation));
        let mut section = budget::build_section(rows, [omission_note]);
        section["item"] = json!(self.item.to_string());
        section["rank"] = json!(self.rank);
        section["recordCount"] = json!(self.record_count);
        section["samples"] = json!(Vec::from_iter(samples));
        section
    }
}

/// Keeps the traces of the best priority that fit in `MAX_SECTION_BYTES`.
#[derive(Default)]
struct ItemTraceCollector {
    /// Each trace and its size, by priority and then by order of arrival.
    entries: BTreeMap<(Priority, u64), (Value, usize)>,
    byte_count: usize,
    /// The best priority of any trace that did not fit.
    cutoff: Option<Priority>,
    item_count: u64,
    traced_item_counts: FxHashMap<(usize, usize), usize>,
}

impl ItemTraceCollector {
    fn add_item(&mut self, mut trace: ItemTrace, suspects: &Suspects) {
        self.item_count += 1;
        trace.samples.retain(|id, relation| {
            let count = self.traced_item_counts.entry((id.error, id.sample)).or_default();
            *count += 1;
            *relation == Relation::TracedAndNamed || *count <= MAX_TRACED_ITEMS_PER_SAMPLE
        });
        trace.add_samples(suspects.list_guesses(trace.rank, trace.item));
        let priorities = trace
            .samples
            .iter()
            .map(|(id, &relation)| Priority::Suspect { sample_index: id.sample, relation });
        let priority = priorities
            .chain(trace.is_divergent.then_some(Priority::Divergent))
            .min()
            .unwrap_or(Priority::Other);
        if self.cutoff.is_some_and(|cutoff| cutoff <= priority) {
            return;
        }

        // This leaves room for the first suspect of every error.
        let entry =
            trace.to_json(MAX_BYTES_PER_ITEM.min(MAX_SECTION_BYTES / 2 / suspects.error_count.max(1)));
        let byte_count = to_script_json(&entry).len() + 1;
        self.byte_count += byte_count;
        self.entries.insert((priority, self.item_count), (entry, byte_count));
        while self.byte_count > MAX_SECTION_BYTES
            && let Some(((priority, _), (_, byte_count))) = self.entries.pop_last()
        {
            self.byte_count -= byte_count;
            self.cutoff = Some(priority);
        }
    }
}

pub fn build_section(capture: &Capture, suspects: &Suspects) -> Result<TraceSection, Error> {
    let mut reader = ItemTraceStream::from_capture(capture, &TraceFilter::default())?;
    let mut collector = ItemTraceCollector::default();
    let mut current = None::<ItemTrace>;
    let mut sites = FxHashMap::default();
    while let Some(trace) = reader.next_record()? {
        let (_, count, origin) = sites
            .entry((trace.origin.index, trace.record.site()))
            .or_insert_with(|| (trace.site.clone(), 0, Rc::new(trace.origin.clone())));
        *count += 1;

        let (rank, item) = (trace.origin.rank, trace.item());
        if let Some(finished) = current.take_if(|current| (current.rank, current.item) != (rank, item)) {
            collector.add_item(finished, suspects);
        }
        let item_trace = current.get_or_insert_with(|| ItemTrace { rank, item, ..ItemTrace::default() });
        item_trace.add_record(&trace, origin.clone(), suspects);
    }
    current.into_iter().for_each(|finished| collector.add_item(finished, suspects));

    let hint = "These are the items that errors refer to, then the lowest. `kernscope trace --item N` prints any other.";
    let dropped_count = reader.report.counts.count_dropped_traces();
    let omission_notes = [
        format_omission_note(collector.entries.len(), collector.item_count, "item", hint),
        (dropped_count > 0).then(|| {
            format!(
                "The run dropped {}, so an item trace may have gaps.",
                format_count(dropped_count, "record")
            )
        }),
    ];
    let entries = Vec::from_iter(collector.entries.into_values().map(|(entry, _)| entry));
    Ok(TraceSection {
        section: budget::build_section(entries, omission_notes),
        site_counts: sites.into_values().map(|(site, count, _)| (site, count)).collect(),
        notices: reader.report.notices,
    })
}
