//! The records of an item trace that may come next, given that host threads have no order within a phase.

use std::ops::Range;

use super::record_store::{Boundary, RecordStore};
use super::{Tolerance, compare};

/// The number of records by which a thread is told from another whose next record is equal.
const LOOKAHEAD_RECORDS: usize = 8;
/// Bounds a frontier's memory. Any further threads of a phase are treated as one.
const MAX_THREADS: usize = 1 << 16;

/// The unmatched records of one host thread in one phase, or of one whole launch on a device.
#[derive(Clone)]
pub(super) struct Thread {
    pub offsets: Range<usize>,
    /// The hashes of the first records, then zeros.
    pub hashes: [u64; LOOKAHEAD_RECORDS],
    /// The offset of the first record that is not in `hashes`.
    lookahead_offset: usize,
    pub matched_count: usize,
}

#[derive(Clone)]
pub(super) struct Frontier<'a> {
    pub store: &'a RecordStore,
    tolerance: Tolerance,
    /// The threads of the current launch that have unmatched records. Empty at the end of the item trace.
    pub threads: Vec<Thread>,
    pub launch_end_offset: usize,
}

impl Thread {
    fn new(offsets: Range<usize>, store: &RecordStore, tolerance: Tolerance) -> Self {
        let mut thread = Self { lookahead_offset: offsets.start, offsets, hashes: [0; _], matched_count: 0 };
        (0..LOOKAHEAD_RECORDS).for_each(|_| thread.shift_lookahead(store, tolerance));
        thread
    }

    fn shift_lookahead(&mut self, store: &RecordStore, tolerance: Tolerance) {
        self.hashes.copy_within(1.., 0);
        self.hashes[LOOKAHEAD_RECORDS - 1] = 0;
        if let Some(entry) = store.list_entries(self.lookahead_offset..self.offsets.end).next() {
            self.hashes[LOOKAHEAD_RECORDS - 1] = compare::compute_record_hash(entry.get_record(), tolerance);
            self.lookahead_offset = entry.get_end_offset();
        }
    }
}

impl<'a> Frontier<'a> {
    pub fn new(store: &'a RecordStore, tolerance: Tolerance) -> Self {
        let mut frontier = Self { store, tolerance, threads: Vec::new(), launch_end_offset: 0 };
        frontier.load_next_launch();
        frontier
    }

    fn load_next_launch(&mut self) {
        let mut ranges = Vec::<Range<usize>>::new();
        for entry in self.store.list_entries_until(self.launch_end_offset, Boundary::Launch) {
            let starts_thread =
                entry.origin.is_host && entry.boundary != Boundary::None && ranges.len() < MAX_THREADS;
            self.launch_end_offset = entry.get_end_offset();
            match ranges.last_mut() {
                Some(range) if !starts_thread => range.end = self.launch_end_offset,
                _ => ranges.push(entry.offset..self.launch_end_offset),
            }
        }
        self.threads
            .extend(ranges.into_iter().map(|offsets| Thread::new(offsets, self.store, self.tolerance)));
    }

    /// Consumes the next record of the thread at `thread_index`, and returns its offset.
    pub fn advance_thread(&mut self, thread_index: usize) -> usize {
        let thread = &mut self.threads[thread_index];
        let offset = thread.offsets.start;
        thread.offsets.start =
            self.store.get_entry(offset).map_or(thread.offsets.end, |entry| entry.get_end_offset());
        thread.matched_count += 1;
        thread.shift_lookahead(self.store, self.tolerance);

        if thread.offsets.is_empty() {
            self.threads.remove(thread_index);
        }
        if self.threads.is_empty() {
            self.load_next_launch();
        }
        offset
    }

    /// Returns the offsets of all unmatched records, starting with those of the thread at `thread_index`.
    pub fn list_remaining_offsets(&self, thread_index: usize) -> impl Iterator<Item = usize> {
        let (earlier, later) = self.threads.split_at(thread_index);
        let ranges = later.iter().chain(earlier).map(|thread| thread.offsets.clone());
        ranges
            .chain(std::iter::once(self.launch_end_offset..usize::MAX))
            .flat_map(|offsets| self.store.list_entries(offsets))
            .map(|entry| entry.offset)
    }
}
