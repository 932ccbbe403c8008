//! Sorts the sequences of one item in one launch by content, so that the order does not depend on which work item wrote
//! which. It is an external merge sort, as both the number of sequences and their length are unbounded.

use std::cmp::Ordering;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use kernscope_core::Record;

use super::compare;
use super::record_store::{Boundary, MEMORY_WORDS, Origin, RecordStore};

pub(super) struct LaunchSorter {
    /// The sequences that are not yet in a run.
    batch: RecordStore,
    sequence_offsets: Vec<usize>,
    last_work_item: Option<[u64; 3]>,
    runs: RecordStore,
    run_ranges: Vec<Range<usize>>,
}

fn compare_sequences(store: &RecordStore, left_offset: usize, right_offset: usize) -> Ordering {
    let [left, right] =
        [left_offset, right_offset].map(|offset| store.list_entries_until(offset, Boundary::Sequence));
    compare::compare_sequences_by(left, right, |left, right| {
        compare::compare_records(left.get_record(), right.get_record())
    })
}

/// Appends the sequence at `offset` in `source` to `output`, and returns the offset of the next one. It takes
/// `boundary`, and leaves the boundary for a later sequence of the launch.
#[inline]
fn copy_sequence(
    source: &RecordStore,
    offset: usize,
    boundary: &mut Boundary,
    output: &mut RecordStore,
) -> io::Result<usize> {
    let mut end_offset = offset;
    for entry in source.list_entries_until(offset, Boundary::Sequence) {
        output.push(*boundary, entry.origin.trace.index, entry.get_record().record)?;
        *boundary = Boundary::None;
        end_offset = entry.get_end_offset();
    }
    *boundary = Boundary::Sequence;
    source.take_read_error().map(|()| end_offset)
}

/// Moves the sequences at `offsets` from `batch` to `output`, in sorted order.
#[inline]
fn drain_batch(
    batch: &mut RecordStore,
    offsets: &mut Vec<usize>,
    output: &mut RecordStore,
) -> io::Result<()> {
    let compare = |&left: &usize, &right: &usize| compare_sequences(batch, left, right);
    if !offsets.is_sorted_by(|left, right| compare(left, right).is_le()) {
        offsets.sort_by(compare);
    } else if batch.try_move_to(output)? {
        offsets.clear();
        return Ok(());
    }

    let mut boundary = Boundary::Launch;
    for offset in offsets.drain(..) {
        copy_sequence(batch, offset, &mut boundary, output)?;
    }
    batch.clear();
    Ok(())
}

impl LaunchSorter {
    pub fn new(origins: &Arc<[Origin]>) -> Self {
        Self {
            batch: RecordStore::new(origins.clone()),
            sequence_offsets: Vec::new(),
            last_work_item: None,
            runs: RecordStore::new(origins.clone()),
            run_ranges: Vec::new(),
        }
    }

    /// Adds a record. Those of one work item must be consecutive.
    #[inline]
    pub fn push(&mut self, origin_index: u32, record: Record) -> io::Result<()> {
        if self.last_work_item.replace(record.work_item()) == Some(record.work_item()) {
            return self.batch.push(Boundary::None, origin_index, record);
        }
        // Only a long sequence then makes `batch` spill, and the sequences before it fit in the store's cache.
        if self.batch.get_end_offset() >= MEMORY_WORDS / 4 * 3 {
            self.write_run()?;
        }
        let boundary = if self.sequence_offsets.is_empty() { Boundary::Launch } else { Boundary::Sequence };
        self.sequence_offsets.push(self.batch.get_end_offset());
        self.batch.push(boundary, origin_index, record)
    }

    fn write_run(&mut self) -> io::Result<()> {
        let start_offset = self.runs.get_end_offset();
        drain_batch(&mut self.batch, &mut self.sequence_offsets, &mut self.runs)?;
        self.run_ranges.push(start_offset..self.runs.get_end_offset());
        Ok(())
    }

    /// Moves the launch's records to `output`, and returns whether they had more than one work item.
    #[inline]
    pub fn finish_launch(&mut self, output: &mut RecordStore) -> io::Result<bool> {
        self.last_work_item = None;
        if self.run_ranges.is_empty() {
            let has_several_work_items = self.sequence_offsets.len() > 1;
            return drain_batch(&mut self.batch, &mut self.sequence_offsets, output)
                .map(|()| has_several_work_items);
        }
        self.write_run()?;
        self.merge_runs(output).map(|()| true)
    }

    fn merge_runs(&mut self, output: &mut RecordStore) -> io::Result<()> {
        let Self { runs, run_ranges, .. } = self;
        // In descending order of each run's next sequence.
        run_ranges.sort_by(|left, right| compare_sequences(runs, right.start, left.start));
        let mut boundary = Boundary::Launch;
        while let Some(mut run) = run_ranges.pop() {
            run.start = copy_sequence(runs, run.start, &mut boundary, output)?;
            if run.is_empty() {
                continue;
            }
            // Sequences are often sorted already, so the last index is tried before the binary search.
            let is_later = |other: &Range<usize>| compare_sequences(runs, other.start, run.start).is_ge();
            let index = match run_ranges.last().is_none_or(is_later) {
                true => run_ranges.len(),
                false => run_ranges.partition_point(is_later),
            };
            run_ranges.insert(index, run);
        }
        runs.clear();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use kernscope_core::{ScalarType, Site, TraceOrigin, Value, ValueType, encode_record};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn create_origins() -> Arc<[Origin]> {
        let table = Arc::new(vec![Site { fields: vec!["value".into()], ..Site::default() }].into());
        let trace = TraceOrigin { index: 0, pid: 1, rank: None, kernel: None, table };
        Arc::new([Origin { trace, is_host: false }])
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 50, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn sequences_are_sorted_in_memory_and_in_files(
            mut launches in prop::collection::vec(
                prop::collection::vec(prop_oneof![prop::collection::vec(0..3u32, 1..4), prop::collection::vec(0..2u32, 1..150)], 1..40),
                1..4,
            ),
        ) {
            let origins = create_origins();
            let mut sorter = LaunchSorter::new(&origins);
            let mut output = RecordStore::new(origins);
            for sequences in &launches {
                for (work_item, value) in (0..).zip(sequences).flat_map(|(x, values)| values.iter().map(move |&value| (x, [value]))) {
                    let mut words = Vec::new();
                    let value = Value::new(ValueType::new(ScalarType::U32, 1).unwrap(), &value).unwrap();
                    encode_record(&mut words, 0, 0, 7, [work_item, 0, 0], &[value]);
                    sorter.push(0, Record::parse_prefix(&words).unwrap()).unwrap();
                }
                prop_assert_eq!(sorter.finish_launch(&mut output).unwrap(), sequences.len() > 1);
            }

            let mut actual = Vec::<Vec<Vec<u32>>>::new();
            for entry in output.list_entries(0..usize::MAX) {
                actual.extend((entry.boundary == Boundary::Launch).then(Vec::new));
                let launch = actual.last_mut().unwrap();
                launch.extend((entry.boundary != Boundary::None).then(Vec::new));
                launch.last_mut().unwrap().push(entry.get_record().values().next().unwrap().words()[0]);
            }
            launches.iter_mut().for_each(|sequences| sequences.sort());
            prop_assert_eq!(actual, launches);
        }
    }
}
