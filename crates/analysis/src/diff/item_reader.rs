//! Reads a capture's item traces in order, one at a time.

use std::io;
use std::sync::Arc;

use kernscope_capture::Capture;
use kernscope_core::{Record, TraceOrigin};

use super::launch_sorter::LaunchSorter;
use super::record_store::{Origin, RecordStore};
use crate::scan::{RecordShape, RecordSink, scan_traces};
use crate::sorter::{Merge, RecordSource, SortOrder, Sorter};
use crate::{Error, TraceFilter};

/// The rank and item id of an item trace. A run outside a job counts as rank 0.
pub(super) type ItemKey = (u32, u64);

struct SortingSink {
    sorter: Sorter,
    /// By origin index. It may be shorter than the origin table.
    has_grid: Vec<bool>,
}

impl RecordSink for SortingSink {
    #[inline(always)]
    fn consume_record(&mut self, shape: &RecordShape, record: Record) -> Result<(), Error> {
        if shape.has_grid {
            let origin_index = shape.source.origin as usize;
            self.has_grid.resize(self.has_grid.len().max(origin_index + 1), false);
            self.has_grid[origin_index] = true;
        }
        self.sorter.consume_record(shape, record)
    }
}

pub(super) struct ItemTraceReader {
    merge: Merge,
    /// The key and the source of the first record of the next item trace.
    next: Option<(ItemKey, RecordSource)>,
    /// Between two calls of `load_item`, it holds that record.
    launch_sorter: LaunchSorter,
    /// The loaded item trace, in an order that does not depend on which work item wrote which sequence.
    pub records: RecordStore,
    pub record_count: usize,
    /// Whether several host threads traced the loaded item in one phase.
    pub has_concurrent_threads: bool,
}

impl ItemTraceReader {
    pub fn from_capture(capture: &Capture, filter: &TraceFilter) -> Result<Self, Error> {
        let sorter = Sorter::with_half_memory(SortOrder::Item);
        let mut sink = SortingSink { sorter, has_grid: Vec::new() };
        let (report, origin_table) = scan_traces(capture, filter, &mut sink)?;

        // An indirect dispatch and a draw have no grid either, but unlike a phase they are commands.
        let classify_origin = |trace: &TraceOrigin| Origin {
            is_host: sink.has_grid.get(trace.index as usize) != Some(&true)
                && trace.kernel.as_ref().is_none_or(|name| !report.kernel_times.contains_key(name)),
            trace: trace.clone(),
        };
        let origins = Arc::from_iter(origin_table.entries.iter().map(classify_origin));

        let mut merge = sink.sorter.finish().map_err(Error::Sort)?;
        let mut launch_sorter = LaunchSorter::new(&origins);
        let mut next = None;
        if let Some((source, record)) = merge.next_record().map_err(Error::Sort)? {
            next = Some(((source.get_rank(), record.key()), source));
            launch_sorter.push(source.origin, record).map_err(Error::Sort)?;
        }
        let records = RecordStore::new(origins);
        Ok(Self { merge, next, launch_sorter, records, record_count: 0, has_concurrent_threads: false })
    }

    pub fn peek_next_key(&self) -> Option<ItemKey> {
        self.next.map(|(item_key, _)| item_key)
    }

    /// Loads the next item trace if its key is `item_key`, and otherwise an empty one.
    pub fn load_item(&mut self, item_key: ItemKey) -> io::Result<()> {
        self.records.clear();
        self.record_count = 0;
        self.has_concurrent_threads = false;

        while let Some((_, source)) = self.next.filter(|&(next_key, _)| next_key == item_key) {
            self.record_count += 1;
            let next = self.merge.next_record()?;
            self.next = next.map(|(source, record)| ((source.get_rank(), record.key()), source));

            let is_same_launch = self.next.is_some_and(|(next_key, next_source)| {
                (next_key, next_source.get_launch_sequence()) == (item_key, source.get_launch_sequence())
            });
            if !is_same_launch && self.launch_sorter.finish_launch(&mut self.records)? {
                self.has_concurrent_threads |= self.records.origins[source.origin as usize].is_host;
            }
            if let Some((source, record)) = next {
                self.launch_sorter.push(source.origin, record)?;
            }
        }
        Ok(())
    }
}
