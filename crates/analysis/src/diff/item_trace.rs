//! Compares two item traces position by position, and holds the records around a divergence.

use std::collections::VecDeque;
use std::sync::Arc;

use kernscope_core::{Record, SiteTable};

use super::Tolerance;
use super::compare::{self, ItemRecord};
use super::record_store::RecordStore;

/// The number of context records before and after a divergence.
pub(super) const CONTEXT_RECORDS: usize = 8;

/// A window of an item trace. Positions count from the start of the whole trace.
#[derive(Clone, Debug, Default)]
pub struct ItemTrace {
    start_position: usize,
    records: Vec<(Arc<SiteTable>, Vec<u32>)>,
}

impl ItemTrace {
    pub(super) fn from_offsets(store: &RecordStore, start_position: usize, offsets: &[usize]) -> Self {
        let records = offsets
            .iter()
            .map_while(|&offset| store.get_entry(offset))
            .map(|entry| (entry.origin.trace.table.clone(), entry.get_record().record.words().to_vec()));
        Self { start_position, records: records.collect() }
    }

    /// Returns `None` if `position` is outside the window.
    pub fn get_record(&self, position: usize) -> Option<ItemRecord<'_>> {
        let (table, words) = self.records.get(position.checked_sub(self.start_position)?)?;
        let record = Record::parse_prefix(words)?;
        Some(ItemRecord { site: table.get(record.site())?, record })
    }
}

/// Where two item traces stop being equal.
pub(super) struct Mismatch {
    /// The number of equal records before it.
    pub position: usize,
    /// For each side, the offsets of its records from `CONTEXT_RECORDS` before `position` to as many after it.
    pub context: [Vec<usize>; 2],
}

/// The records that have been matched so far.
#[derive(Clone, Default)]
pub(super) struct MatchHistory {
    pub pair_count: usize,
    /// The offsets of the last pairs.
    recent_pairs: VecDeque<[usize; 2]>,
}

impl MatchHistory {
    #[inline]
    pub fn push(&mut self, offsets: [usize; 2]) {
        if self.recent_pairs.len() == CONTEXT_RECORDS {
            self.recent_pairs.pop_front();
        }
        self.recent_pairs.push_back(offsets);
        self.pair_count += 1;
    }

    /// `remaining` has the offsets of each side's unmatched records, in the order in which to show them.
    pub fn build_mismatch(&self, mut remaining: [impl Iterator<Item = usize>; 2]) -> Mismatch {
        let context = [0, 1].map(|side| {
            let matched = self.recent_pairs.iter().map(|offsets| offsets[side]);
            matched.chain(remaining[side].by_ref().take(CONTEXT_RECORDS + 1)).collect()
        });
        Mismatch { position: self.pair_count, context }
    }
}

pub(super) fn find_mismatch(stores: [&RecordStore; 2], tolerance: Tolerance) -> Option<Mismatch> {
    let mut history = MatchHistory::default();
    let mut offsets = [0; 2];
    loop {
        match [0, 1].map(|side| stores[side].get_entry(offsets[side])) {
            [None, None] => return None,
            [Some(left), Some(right)]
                if compare::are_records_equal(left.get_record(), right.get_record(), tolerance) =>
            {
                history.push(offsets);
                offsets = [left.get_end_offset(), right.get_end_offset()];
            }
            _ => break,
        }
    }
    let remaining =
        [0, 1].map(|side| stores[side].list_entries(offsets[side]..usize::MAX).map(|entry| entry.offset));
    Some(history.build_mismatch(remaining))
}
