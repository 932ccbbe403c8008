//! An external merge sort: it uses bounded memory, and is fast on nearly sorted input.
//!
//! Records are collected as already sorted segments, as the records of a work group mostly are. A batch with many
//! segments is sorted into one. When memory is full, its segments are merged into a run in a temporary file, and the
//! runs are merged at the end.

mod entries;
mod merge;

use std::fs::File;
use std::io::{self, Seek, Write};
use std::mem::take;
use std::ops::Range;

pub(crate) use entries::{Cursor, EntryBuffer, RecordSource, SortOrder};
use kernscope_core::Record;
pub(crate) use merge::Merge;

const RUN_WORDS: usize = 32 << 20;
/// Small enough to be sorted within the CPU cache.
const BATCH_WORDS: usize = 64 << 10;
/// A batch with more segments than this is sorted.
const MAX_BATCH_SEGMENTS: usize = 8;

pub(crate) struct Sorter {
    order: SortOrder,
    entries: EntryBuffer,
    /// The word offset of each segment.
    segment_offsets: Vec<usize>,
    /// The key prefix and word offset of the last record.
    last_record: (u128, usize),
    /// The index of the current batch's first segment, and the word offset at which the batch ends.
    batch_bounds: (usize, usize),
    batch_words: usize,
    run_words: usize,
    file: Option<File>,
    runs: Vec<Range<u64>>,
}

/// Page faults on small pages would take longer than the sort. The start of `words` keeps small pages, for small
/// captures.
fn request_huge_pages(words: &mut Vec<u32>) {
    const HUGE_PAGE_BYTES: usize = 2 << 20;
    let spare = words.spare_capacity_mut();
    if let Some(aligned) = spare.get_mut(spare.as_ptr().align_offset(HUGE_PAGE_BYTES) + HUGE_PAGE_BYTES / 4..)
    {
        // SAFETY: the range is within the vector's allocation, and `MADV_HUGEPAGE` does not change its contents.
        unsafe { libc::madvise(aligned.as_mut_ptr().cast(), size_of_val(aligned), libc::MADV_HUGEPAGE) };
    }
}

/// Returns the indices of `records` in sorted order.
fn sort_indices(records: &[(RecordSource, Record)], order: SortOrder) -> impl Iterator<Item = usize> + use<> {
    const INDEX_BITS: u32 = 16;
    const { assert!(BATCH_WORDS <= 1 << INDEX_BITS) };
    let get_key_prefix = |(source, record): &(RecordSource, Record)| source.get_key_prefix(*record, order);
    let unpack_index = |key: u64| key as usize % (1 << INDEX_BITS);
    // `u64` keys sort several times faster, so each packs the index below as much of the key prefix as fits.
    let (min_prefix, max_prefix) = records
        .iter()
        .map(get_key_prefix)
        .fold((u128::MAX, 0), |bounds, key_prefix| (bounds.0.min(key_prefix), bounds.1.max(key_prefix)));
    let excess_bits = (64 + INDEX_BITS).saturating_sub(max_prefix.saturating_sub(min_prefix).leading_zeros());
    let pack_key = |(index, record)| {
        (((get_key_prefix(record) - min_prefix) >> excess_bits) as u64) << INDEX_BITS | index
    };
    let mut keys = Vec::from_iter((0..).zip(records).map(pack_key));
    keys.sort_unstable();
    for tied in keys
        .chunk_by_mut(|left, right| left >> INDEX_BITS == right >> INDEX_BITS)
        .filter(|tied| tied.len() > 1)
    {
        tied.sort_by(|&left, &right| {
            let [left, right] = [left, right].map(|key| &records[unpack_index(key)]);
            get_key_prefix(left)
                .cmp(&get_key_prefix(right))
                .then_with(|| left.0.get_key_suffix(left.1).cmp(&right.0.get_key_suffix(right.1)))
        });
    }
    keys.into_iter().map(unpack_index)
}

impl Sorter {
    pub fn new(order: SortOrder) -> Self {
        Self::with_sizes(order, BATCH_WORDS, RUN_WORDS)
    }

    /// Returns a sorter with half the memory, for a caller that uses two at once.
    pub fn with_half_memory(order: SortOrder) -> Self {
        Self::with_sizes(order, BATCH_WORDS, RUN_WORDS / 2)
    }

    fn with_sizes(order: SortOrder, batch_words: usize, run_words: usize) -> Self {
        let (mut entries, segment_offsets, last_record, file, runs): (EntryBuffer, _, _, _, _) =
            Default::default();
        entries.words.reserve(run_words + 2 * batch_words);
        request_huge_pages(&mut entries.words);
        Self {
            order,
            entries,
            segment_offsets,
            last_record,
            batch_bounds: (0, batch_words),
            batch_words,
            run_words,
            file,
            runs,
        }
    }

    #[inline(always)]
    pub fn push(&mut self, source: RecordSource, record: Record) -> io::Result<()> {
        let key_prefix = source.get_key_prefix(record, self.order);
        let continues_segment = |last_source: RecordSource| {
            let get_last_suffix = || {
                Record::parse_prefix(&self.entries.words[self.last_record.1..])
                    .map(|record| last_source.get_key_suffix(record))
            };
            key_prefix > self.last_record.0
                || key_prefix == self.last_record.0
                    && Some(source.get_key_suffix(record)) >= get_last_suffix()
        };
        if !self.entries.source.is_some_and(continues_segment) {
            self.segment_offsets.push(self.entries.words.len());
            self.entries.source = None;
        }
        self.entries.push(source, record);
        self.last_record = (key_prefix, self.entries.words.len() - record.words().len());
        if self.entries.words.len() < self.batch_bounds.1 {
            return Ok(());
        }
        self.end_batch();
        if self.entries.words.len() >= self.run_words { self.spill() } else { Ok(()) }
    }

    fn end_batch(&mut self) {
        if self.segment_offsets.len() - self.batch_bounds.0 > MAX_BATCH_SEGMENTS {
            let words = self.entries.words.split_off(self.segment_offsets[self.batch_bounds.0]);
            let (mut cursor, mut records) =
                (Cursor::from_range(0..words.len()), Vec::with_capacity(words.len() / 4));
            while let Some(record) = cursor.peek(&words) {
                records.push((cursor.source, record));
                cursor.offset += record.words().len();
            }
            self.segment_offsets.truncate(self.batch_bounds.0 + 1);
            self.entries.source = None;
            sort_indices(&records, self.order)
                .for_each(|index| self.entries.push(records[index].0, records[index].1));
            self.entries.source = None;
        }
        self.batch_bounds = (self.segment_offsets.len(), self.entries.words.len() + self.batch_words);
    }

    fn spill(&mut self) -> io::Result<()> {
        let mut merge =
            Merge::from_memory(take(&mut self.entries).words, &take(&mut self.segment_offsets), self.order)?;
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile()?),
        };
        let (start, mut output) = (file.stream_position()?, EntryBuffer::default());
        while let Some((source, record)) = merge.next_record()? {
            output.push(source, record);
            if output.words.len() >= BATCH_WORDS {
                file.write_all(bytemuck::cast_slice(&output.words))?;
                output.words.clear();
            }
        }
        file.write_all(bytemuck::cast_slice(&output.words))?;
        self.runs.push(start..file.stream_position()?);
        self.reuse_buffer(merge);
        Ok(())
    }

    /// Returns whether at least `word_count` words were pushed since the last `finish`.
    pub fn has_at_least(&self, word_count: usize) -> bool {
        self.entries.words.len() >= word_count || self.file.is_some()
    }

    /// Returns a merge of all pushed records, and leaves the sorter empty.
    pub fn finish(&mut self) -> io::Result<Merge> {
        self.end_batch();
        if self.file.is_some() {
            self.spill()?;
        }
        let (words, segment_offsets) = (take(&mut self.entries).words, take(&mut self.segment_offsets));
        match self.file.take() {
            Some(file) => Merge::from_file(file, take(&mut self.runs), self.order),
            None => Merge::from_memory(words, &segment_offsets, self.order),
        }
    }

    /// Prepares the sorter for more records after `finish`, reusing the already mapped memory of `merge`.
    pub fn reuse_buffer(&mut self, merge: Merge) {
        self.entries.words = merge.words;
        self.entries.words.clear();
        self.batch_bounds = (0, self.batch_words);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn sort_is_stable_for_any_batch_and_run_size(
            mut keys in prop::collection::vec((0..2u32, 0..3u64, select(vec![0, 1, 2, 1 << 30, u64::MAX]), 0..3u64, 0..2u32), 0..5000),
            segment_length in 1..500usize,
            order in select(vec![SortOrder::Launch, SortOrder::Item]),
            batch_words in 1..3000usize,
            run_words in 100..60_000usize,
        ) {
            let get_sort_key = |&(rank, launch_sequence, item, y, readback_index): &(u32, u64, u64, u64, u32)| match order {
                SortOrder::Launch => (rank, launch_sequence, item, y, readback_index),
                SortOrder::Item => (rank, item, launch_sequence, y, readback_index),
            };
            keys.chunks_mut(segment_length).for_each(|segment| segment.sort_by_key(get_sort_key));
            let mut sorter = Sorter::with_sizes(order, batch_words, run_words);
            for (insertion_index, &(rank, launch_sequence, item, y, readback_index)) in (0..).zip(&keys) {
                let mut words = Vec::new();
                kernscope_core::encode_record(&mut words, insertion_index, 0, item, [0, y, 0], &[]);
                sorter.push(RecordSource::new(rank, readback_index, rank, launch_sequence).unwrap(), Record::parse_prefix(&words).unwrap()).unwrap();
            }
            let (mut merge, mut sorted) = (sorter.finish().unwrap(), Vec::new());
            while let Some((source, record)) = merge.next_record().unwrap() {
                let key = keys[record.site() as usize];
                prop_assert_eq!((source.origin, source.get_launch_sequence(), record.key()), (key.0, key.1, key.2));
                sorted.push(record.site() as usize);
            }
            let mut expected = Vec::from_iter(0..keys.len());
            expected.sort_by_key(|&insertion_index| get_sort_key(&keys[insertion_index]));
            prop_assert_eq!(sorted, expected);
        }
    }
}
