//! Scans a capture's trace records in write order, and validates each against its site.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::sync::Arc;

use kernscope_capture::{Capture, NameTable, Stream, TraceBlock};
use kernscope_core::{Items, Launch, Record, Records, Site, Stages, TraceOrigin, TraceRecord};
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::sorter::RecordSource;
use crate::{Error, Report};

pub(crate) trait RecordSink {
    /// Whether to call `on_launch_boundary`. Finding the boundaries requires a pass over all trace blocks.
    const NEEDS_LAUNCH_BOUNDARIES: bool = false;

    fn consume_record(&mut self, shape: &RecordShape, record: Record) -> Result<(), Error>;

    /// Called when every remaining record belongs to a later launch than all previous records.
    fn on_launch_boundary(&mut self, _: &Arc<OriginTable>) -> Result<(), Error> {
        Ok(())
    }
}

#[derive(Clone, Default)]
pub(crate) struct OriginTable {
    pub entries: Vec<TraceOrigin>,
    /// For each origin, the launch sequence number of its process's launch 0. Each process's launches follow those of
    /// the previous process.
    base_sequences: Vec<u64>,
}

impl OriginTable {
    /// Resolves a scanned record's origin, launch and site.
    #[inline(always)]
    pub fn resolve_record<'a>(&'a self, source: RecordSource, record: Record<'a>) -> Option<TraceRecord<'a>> {
        let origin = source.origin as usize;
        TraceRecord::new(
            &self.entries[origin],
            source.get_launch_sequence() - self.base_sequences[origin],
            record,
        )
    }
}

struct Scanner<'a> {
    filter: &'a TraceFilter,
    origins: Arc<OriginTable>,
    /// For each origin and site, whether the site's stage matches `filter`.
    selected_sites: Vec<Vec<bool>>,
    /// The origin indices of the current process, by site table id and kernel id.
    origin_indices: FxHashMap<(u32, u32), u32>,
    base_sequence: u64,
    next_sequence: u64,
}

/// Maps each readback index to the lowest launch number with records in that readback or a later one.
fn find_earliest_launches(stream: &Stream) -> BTreeMap<u32, u64> {
    let mut earliest = BTreeMap::<u32, u64>::new();
    for block in stream.trace_blocks() {
        let earliest_launch = earliest.entry(block.readback_id).or_insert(u64::MAX);
        *earliest_launch = block.launches.iter().map(|launch| launch.number).fold(*earliest_launch, u64::min);
    }
    earliest.values_mut().rev().fold(u64::MAX, |later, earliest_launch| {
        *earliest_launch = later.min(*earliest_launch);
        *earliest_launch
    });
    earliest
}

/// Metadata shared by all records with the same launch, site and value types.
#[derive(Clone, Copy)]
pub(crate) struct RecordShape {
    pub source: RecordSource,
    /// A hash of the stage's name and value count.
    pub stage_hash: u64,
    /// False for host threads, and for a launch whose size only the device knows.
    pub has_grid: bool,
    pub value_count: usize,
    is_selected: bool,
}

impl Scanner<'_> {
    fn get_or_insert_origin(&mut self, launch: &Launch, names: &NameTable) -> Option<u32> {
        let table = names.get_site_table(launch.table)?;
        Some(*self.origin_indices.entry((launch.table, launch.kernel)).or_insert_with(|| {
            let (index, kernel) = (self.origins.entries.len() as u32, names.get_kernel_name(launch.kernel));
            let matches_filter =
                |site: &Site| self.filter.stages.as_ref().is_none_or(|stages| stages.matches(&site.name));
            self.selected_sites.push(table.sites().iter().map(matches_filter).collect());
            let origins = Arc::make_mut(&mut self.origins);
            origins.base_sequences.push(self.base_sequence);
            origins.entries.push(TraceOrigin {
                index,
                pid: names.pid,
                rank: names.rank,
                kernel,
                table: table.clone(),
            });
            index
        }))
    }

    /// Returns `None` unless `record` is valid for a trace site of one of the launches of `block`.
    fn validate_record(
        &mut self,
        record: Record,
        block: &TraceBlock,
        names: &NameTable,
    ) -> Option<RecordShape> {
        let launch = block.launches.get(record.slot().checked_sub(block.first_slot as usize)?)?;
        let (origin, launch_sequence) =
            (self.get_or_insert_origin(launch, names)?, self.base_sequence.checked_add(launch.number)?);
        let source = RecordSource::new(origin, block.readback_id, names.rank.unwrap_or(0), launch_sequence)?;
        self.next_sequence = self.next_sequence.max(launch_sequence + 1);
        let site = TraceRecord::new(&self.origins.entries[origin as usize], 0, record)?.site;
        let value_count = site.fields.len();
        let stage_hash = FxBuildHasher.hash_one((&site.name, value_count));
        let is_selected = self.selected_sites[origin as usize][record.site() as usize];
        record.has_value_count(value_count).then_some(RecordShape {
            source,
            stage_hash,
            has_grid: launch.size != [0; 3],
            value_count,
            is_selected,
        })
    }

    fn scan_process<R: RecordSink>(
        &mut self,
        stream: &Stream,
        names: &NameTable,
        sink: &mut R,
    ) -> Result<(), Error> {
        self.origin_indices.clear();
        self.base_sequence = self.next_sequence;
        let (items, selects_all_items) = (&self.filter.items, self.filter.items.is_all());
        // A scan filtered by item reads few blocks, so the lookahead pass would slow it down.
        let mut earliest = if R::NEEDS_LAUNCH_BOUNDARIES && selects_all_items {
            find_earliest_launches(stream)
        } else {
            BTreeMap::new()
        };
        stream.for_each_trace_segment(items, |block, words| {
            let is_new_launch = |launch: u64| launch >= self.next_sequence - self.base_sequence;
            if earliest.remove(&block.readback_id).is_some_and(is_new_launch) {
                sink.on_launch_boundary(&self.origins)?;
            }
            // Validating a record costs more than sorting it, and nearly all records have the shape of a recent one.
            let mut shape_cache = [None::<(Record, RecordShape)>; 16];
            for record in
                Records::new(words).filter(|record| selects_all_items || items.contains(record.key()))
            {
                let cached = &mut shape_cache[record.site() as usize % 16];
                if !cached.as_ref().is_some_and(|(cached_record, shape)| {
                    record.has_same_shape(cached_record, shape.value_count)
                }) {
                    *cached = self.validate_record(record, block, names).map(|shape| (record, shape));
                }
                match cached {
                    Some((_, shape)) if shape.is_selected => sink.consume_record(shape, record)?,
                    Some(_) => {}
                    None => stream.mark_invalid_record(),
                }
            }
            Ok(())
        })
    }
}

/// Passes each record that matches `filter` to `sink`.
pub(crate) fn scan_traces(
    capture: &Capture,
    filter: &TraceFilter,
    sink: &mut impl RecordSink,
) -> Result<(Report, Arc<OriginTable>), Error> {
    let (origins, selected_sites, origin_indices) = Default::default();
    let mut scanner =
        Scanner { filter, origins, selected_sites, origin_indices, base_sequence: 0, next_sequence: 0 };
    let report = Report::read_with_visitor(capture, |stream, process| {
        scanner.scan_process(stream, &process.names, sink)
    })?;
    Ok((report, scanner.origins))
}

#[derive(Clone, Debug, Default)]
pub struct TraceFilter {
    /// `None` for all.
    pub stages: Option<Stages>,
    pub items: Items,
}
