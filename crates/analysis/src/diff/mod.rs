//! Finds where the traces and the snapshots of two runs first diverge.

mod compare;
mod fingerprints;
mod frontier;
mod interleaving;
mod item_reader;
mod item_trace;
mod launch_sorter;
mod record_store;
mod snapshots;
mod tolerance;

use std::collections::BTreeMap;
use std::ops::Range;

pub use compare::ItemRecord;
use fingerprints::Fingerprints;
use item_reader::ItemTraceReader;
pub use item_trace::ItemTrace;
use item_trace::{CONTEXT_RECORDS, Mismatch};
use kernscope_capture::{Capture, NoticeKind};
use kernscope_core::Value;
use record_store::RecordStore;
pub use snapshots::{BufferDifference, SnapshotDiff};
pub use tolerance::Tolerance;

use crate::{Error, Report, TraceFilter};

/// The difference with the lowest position in any item trace.
#[derive(Clone, Debug)]
pub struct Divergence {
    pub rank: Option<u32>,
    pub item: u64,
    /// The record index in both item traces.
    pub position: usize,
    /// The index of the first value that differs, or `None` if one side lacks the record.
    pub value_index: Option<usize>,
    /// The record count of the longer item trace.
    pub length: usize,
    /// The positions around the divergence. `item_traces` contain only these.
    pub context: Range<usize>,
    pub item_traces: [ItemTrace; 2],
    /// Whether several host threads traced the item in one phase, so that the order of their records is unknown.
    pub has_concurrent_threads: bool,
}

impl Divergence {
    pub fn get_records(&self) -> [Option<ItemRecord<'_>>; 2] {
        self.item_traces.each_ref().map(|item_trace| item_trace.get_record(self.position))
    }

    pub fn get_stage(&self) -> &str {
        get_divergent_stage(|side, distance| {
            Some(&self.item_traces[side].get_record(self.position + distance)?.site.name)
        })
    }

    pub fn get_field_name(&self) -> Option<&str> {
        let index = self.value_index?;
        self.get_records()
            .into_iter()
            .flatten()
            .find_map(|record| record.site.fields.get(index))
            .map(String::as_str)
    }

    pub fn get_values(&self) -> [Option<Value<'_>>; 2] {
        self.get_records().map(|record| record?.values().nth(self.value_index?))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Diff {
    pub item_count: u64,
    pub differing_item_count: u64,
    /// The items that agree only because the records of host threads within a phase may interleave.
    pub interleaved_item_count: u64,
    pub first_divergence: Option<Divergence>,
    /// The number of items that diverge at each stage.
    pub divergences_by_stage: BTreeMap<String, u64>,
    /// The errors whose counts differ, by name.
    pub error_counts: BTreeMap<String, [u64; 2]>,
    /// `None` if neither run has a snapshot.
    pub snapshots: Option<SnapshotDiff>,
}

/// Returns the stage of the record that one side lacks, or in which the values differ. `get_stage` takes a side and a
/// distance from the divergence.
fn get_divergent_stage<'a>(get_stage: impl Fn(usize, usize) -> Option<&'a str>) -> &'a str {
    match (get_stage(0, 0), get_stage(1, 0)) {
        // The left stage appears one position later on the right, so the right has an extra record.
        (Some(left), Some(right)) if get_stage(1, 1) == Some(left) && get_stage(0, 1) != Some(right) => right,
        (left, right) => left.or(right).unwrap_or_default(),
    }
}

fn verify_complete(side: &str, report: &Report) -> Result<(), Error> {
    let indicates_missing_records = |notice: &&kernscope_capture::Notice| {
        notice.kind.can_hide_errors() && notice.kind != NoticeKind::NothingSeen
    };
    let reason = match (
        report.counts.count_dropped_traces(),
        report.notices.iter().find(indicates_missing_records),
    ) {
        (dropped_count @ 1.., _) => {
            format!(
                "dropped {dropped_count} trace records; run it again with a larger --buffer or --max-capture"
            )
        }
        (_, Some(notice)) => format!("may lack records: {}", notice.message),
        _ if report.counts.traces_kept == 0 => {
            "has no trace records; run it with --trace or --item, or with --snapshot".to_owned()
        }
        _ => return Ok(()),
    };
    Err(Error::Incomparable(format!("the {side} capture {reason}")))
}

fn check_selections(reports: [&Report; 2]) -> Result<(), Error> {
    let [left, right] = reports.map(|report| {
        let descriptions = report
            .selections
            .iter()
            .map(|selection| format!("stages {} of items {}", selection.stages, selection.items));
        descriptions.collect::<Vec<_>>().join(", then ")
    });
    if left == right {
        return Ok(());
    }
    Err(Error::Incomparable(format!("the selections differ: the left traced {left}, and the right {right}")))
}

fn read_in_parallel<T: Send>(
    [left, right]: [&Capture; 2],
    read: impl Fn(&Capture) -> Result<T, Error> + Sync,
) -> Result<[T; 2], Error> {
    std::thread::scope(|scope| {
        let right = scope.spawn(|| read(right));
        Ok([read(left)?, right.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?])
    })
}

impl Diff {
    /// Compares each item's trace, and each launch's snapshots.
    pub fn from_captures(captures: [&Capture; 2], tolerance: Tolerance) -> Result<Self, Error> {
        let [(left, left_fingerprints), (right, right_fingerprints)] =
            read_in_parallel(captures, Fingerprints::read_capture)?;
        let snapshots = SnapshotDiff::from_captures(captures, [&left, &right], tolerance)?;
        if snapshots.is_none() || !left.selections.is_empty() || !right.selections.is_empty() {
            verify_complete("left", &left)?;
            verify_complete("right", &right)?;
            check_selections([&left, &right])?;
        }

        let mut diff = Self { snapshots, ..Self::default() };
        for (side, report) in [left, right].into_iter().enumerate() {
            for error in report.errors {
                let count = &mut diff.error_counts.entry(error.described.name).or_default()[side];
                *count = count.saturating_add(error.count);
            }
        }
        diff.error_counts.retain(|_, [left, right]| left != right);

        let count_and_candidates =
            left_fingerprints.zip(right_fingerprints).map(|(left, right)| left.find_candidates(&right));
        let (item_count, candidates) = count_and_candidates.unzip();
        let filter = TraceFilter { stages: None, items: candidates.unwrap_or_default() };
        if !filter.items.ranges().is_empty() {
            diff.compare_item_traces(
                read_in_parallel(captures, |capture| ItemTraceReader::from_capture(capture, &filter))?,
                tolerance,
            )?;
        }
        diff.item_count = item_count.unwrap_or(diff.item_count);
        Ok(diff)
    }

    fn compare_item_traces(
        &mut self,
        mut readers: [ItemTraceReader; 2],
        tolerance: Tolerance,
    ) -> Result<(), Error> {
        while let Some(item_key) = readers.iter().filter_map(ItemTraceReader::peek_next_key).min() {
            for reader in &mut readers {
                reader.load_item(item_key).map_err(Error::Sort)?;
            }
            self.item_count += 1;

            let stores = readers.each_ref().map(|reader| &reader.records);
            let mut mismatch = item_trace::find_mismatch(stores, tolerance);
            if let Some(sequential) =
                mismatch.take_if(|_| readers.iter().any(|reader| reader.has_concurrent_threads))
            {
                mismatch = interleaving::find_mismatch(stores, tolerance, sequential);
                self.interleaved_item_count += u64::from(mismatch.is_none());
            }
            if let Some(mismatch) = mismatch {
                self.add_divergence(&readers, item_key.1, &mismatch, tolerance);
            }
            stores.into_iter().try_for_each(RecordStore::take_read_error).map_err(Error::Sort)?;
        }
        Ok(())
    }

    fn add_divergence(
        &mut self,
        readers: &[ItemTraceReader; 2],
        item: u64,
        mismatch: &Mismatch,
        tolerance: Tolerance,
    ) {
        self.differing_item_count += 1;
        let position = mismatch.position;
        let start = position.saturating_sub(CONTEXT_RECORDS);
        let get_entry = |side: usize, distance: usize| {
            readers[side].records.get_entry(*mismatch.context[side].get(position - start + distance)?)
        };
        let stage = get_divergent_stage(|side, distance| Some(&get_entry(side, distance)?.site.name));
        match self.divergences_by_stage.get_mut(stage) {
            Some(count) => *count += 1,
            None => drop(self.divergences_by_stage.insert(stage.to_owned(), 1)),
        }
        if self
            .first_divergence
            .as_ref()
            .is_some_and(|first| (position, item) >= (first.position, first.item))
        {
            return;
        }

        let item_traces = [0, 1]
            .map(|side| ItemTrace::from_offsets(&readers[side].records, start, &mismatch.context[side]));
        let records = item_traces[0].get_record(position).zip(item_traces[1].get_record(position));
        let value_index = records
            .filter(|(left, right)| left.site.name == right.site.name)
            .and_then(|(left, right)| compare::find_differing_value(left, right, tolerance));
        let length = readers[0].record_count.max(readers[1].record_count);
        self.first_divergence = Some(Divergence {
            rank: readers
                .iter()
                .find_map(|reader| reader.records.get_entry(0))
                .and_then(|entry| entry.origin.trace.rank),
            item,
            position,
            value_index,
            length,
            context: start..length.min(position + CONTEXT_RECORDS + 1),
            item_traces,
            has_concurrent_threads: readers.iter().any(|reader| reader.has_concurrent_threads),
        });
    }
}
