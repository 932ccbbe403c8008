//! Trace records, as Rust values.

use std::sync::Arc;

use kernscope_capture::NameTable;
use kernscope_core::{Launch, Readback, Records, TraceOrigin, TraceRecord};
use rustc_hash::FxHashMap;

/// The records that each site keeps once the unretrieved ones fill the scope's buffer size.
const MAX_OVERFLOW_RECORDS: u32 = 16;

/// The records of one readback.
#[derive(Clone, Debug)]
struct TraceBatch {
    /// Each launch's number and origin, indexed by slot.
    launches: Vec<Option<(u64, TraceOrigin)>>,
    words: Vec<u32>,
    record_count: u64,
}

impl TraceBatch {
    #[inline]
    fn iter(&self) -> impl Iterator<Item = TraceRecord<'_>> {
        Records::new(&self.words).filter_map(|record| {
            let (launch, origin) = self.launches.get(record.slot())?.as_ref()?;
            TraceRecord::new(origin, *launch, record)
        })
    }
}

/// A collection of trace records. Records borrow from it, so reading them allocates nothing.
#[derive(Clone, Debug, Default)]
pub struct Traces {
    batches: Vec<Arc<TraceBatch>>,
    dropped_count: u64,
    word_count: usize,
    /// The limit on a queue's unretrieved records: the scope's buffer size, in words.
    capacity_words: usize,
    /// The records that were kept past `capacity_words`, by the address of the site table and the site's number.
    overflow_counts: FxHashMap<(usize, u32), u32>,
}

impl Traces {
    /// Returns false if the trace shards hold data that is not a valid trace record of these launches.
    pub(crate) fn add_readback(
        &mut self,
        readback: &Readback,
        names: &NameTable,
        capacity_words: usize,
    ) -> bool {
        (self.capacity_words, self.dropped_count) = (capacity_words, readback.dropped_trace_count);
        if readback.shards.is_empty() {
            return true;
        }
        let get_origin = |launch: &Launch| {
            let (table, kernel) =
                (names.get_site_table(launch.table)?.clone(), names.get_kernel_name(launch.kernel));
            Some((launch.number, TraceOrigin { index: 0, pid: names.pid, rank: None, kernel, table }))
        };
        let mut batch = TraceBatch {
            launches: readback.launches.iter().map(get_origin).collect(),
            words: readback.shards.concat(),
            record_count: 0,
        };
        let (mut records, mut is_intact) = (Records::new(&batch.words), true);
        for record in records.by_ref() {
            let launch = batch.launches.get(record.slot()).and_then(Option::as_ref);
            let is_known =
                launch.and_then(|(number, origin)| TraceRecord::new(origin, *number, record)).is_some();
            batch.record_count += u64::from(is_known);
            is_intact &= is_known;
        }
        self.dropped_count += records.unfinished_count;
        is_intact &= records.stray_word_count == 0;
        self.word_count = batch.words.len();
        self.batches.push(Arc::new(batch));
        is_intact
    }

    pub(crate) fn merge(&mut self, later: Self) {
        self.dropped_count += later.dropped_count;
        self.capacity_words = self.capacity_words.max(later.capacity_words);
        for mut batch in later.batches {
            // One readback can exceed the capacity by the channel's overflow pool.
            if self.word_count > 0 && self.word_count + batch.words.len() > self.capacity_words {
                batch = Arc::new(self.select_first_records(&batch));
            }
            if batch.record_count > 0 {
                self.word_count += batch.words.len();
                self.batches.push(batch);
            }
        }
    }

    /// Returns each site's first records in `batch`, and counts the others as dropped.
    fn select_first_records(&mut self, batch: &TraceBatch) -> TraceBatch {
        let mut selected =
            TraceBatch { launches: batch.launches.clone(), words: Vec::new(), record_count: 0 };
        for TraceRecord { origin, record, .. } in batch.iter() {
            let count =
                self.overflow_counts.entry((Arc::as_ptr(&origin.table).addr(), record.site())).or_default();
            if *count < MAX_OVERFLOW_RECORDS {
                *count += 1;
                selected.words.extend(record.words());
                selected.record_count += 1;
            }
        }
        self.dropped_count += batch.record_count - selected.record_count;
        selected
    }

    /// Returns the number of records, excluding dropped ones.
    pub fn len(&self) -> usize {
        self.batches.iter().map(|batch| batch.record_count as usize).sum()
    }

    /// Whether there are no records.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Returns the exact number of records that were dropped because the trace buffer was full.
    pub fn dropped(&self) -> u64 {
        self.dropped_count
    }

    /// Iterates over the records in unspecified order, which is the fastest way to read them.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = TraceRecord<'_>> {
        self.batches.iter().flat_map(|batch| batch.iter())
    }

    /// Returns the records sorted by launch, item, work item, then program order.
    pub fn sorted(&self) -> Vec<TraceRecord<'_>> {
        let mut records: Vec<_> = self.iter().collect();
        records.sort_by_key(TraceRecord::order);
        records
    }

    /// Returns the trace of `item`: its records, in the order of [`Self::sorted`].
    pub fn story(&self, item: u64) -> Vec<TraceRecord<'_>> {
        let mut records: Vec<_> = self.iter().filter(|record| record.item() == item).collect();
        records.sort_by_key(TraceRecord::order);
        records
    }
}
