//! Decodes a channel. A faulty kernel can write anywhere, so nothing in it is trusted.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::layout::*;
use crate::{
    ChannelLayout, ErrorCode, ErrorCount, Launch, LaunchErrors, Readback, ReadbackState, Record, Records,
    SiteId,
};

/// A count with a higher high word is treated as corrupt: one launch would take weeks to reach it.
const HIGH_WORD_LIMIT: u32 = 1 << 16;

/// One counter's errors.
pub(crate) struct CountedError {
    pub slot: u32,
    pub value_count: usize,
    pub error_count: ErrorCount,
}

/// The counters that were used, by a key of the [`CounterIndex`]'s choice.
pub(crate) type Counters = BTreeMap<u64, CountedError>;

/// Where a channel's errors are counted. The host allocates counters to each launch, or the device registers them.
pub(crate) trait CounterIndex {
    /// The errors, with no samples yet.
    fn read_counters(
        &self,
        layout: &ChannelLayout,
        words: &[u32],
        state: ReadbackState,
        is_corrupt: &mut bool,
    ) -> Counters;
    /// The key of the counter that `sample` belongs to.
    fn find_counter(&self, sample: Record, words: &[u32]) -> Option<u64>;
    /// The trace site of the overflow table's entry at `index`, which has `key`. `launches` are by slot.
    fn find_overflow_site(&self, index: usize, key: u32, launches: &[Launch]) -> Option<SiteId>;
}

/// `range` up to its last word that is not zero, for a pool whose cursor is not known.
fn trim_unwritten(words: &[u32], range: Range<usize>) -> Range<usize> {
    let last = words[range.clone()].iter().rposition(|&word| word != 0);
    // A record may end in zeros.
    range.start
        ..last.map_or(range.start, |last| range.end.min(range.start + last + HEAD_LENGTH_MASK as usize))
}

/// The used part of each sample pool, and of each trace shard. `words` may end before them.
fn find_records(layout: &ChannelLayout, words: &[u32], state: ReadbackState) -> [Vec<Range<usize>>; 2] {
    if state != ReadbackState::HostOnly {
        return [layout.list_used_sample_pools(words).into(), layout.list_used_shards(words).collect()];
    }
    let pools = vec![
        layout.records_offset()..layout.samples_offset(),
        layout.samples_offset()..layout.traces_offset(),
    ];
    [pools, layout.list_shards().map(|(_, shard)| shard).collect()].map(|ranges| {
        let present = ranges.into_iter().filter(|range| range.end <= words.len());
        present.map(|range| trim_unwritten(words, range)).collect()
    })
}

/// `None` if the sample lacks the values of the counter's site.
fn add_sample(error: &mut CountedError, sample: Record) -> Option<()> {
    let CountedError { slot, value_count, error_count } = error;
    let words = sample.has_value_count(*value_count).then(|| sample.words())?;
    if let ErrorCode::Number(code) = &mut error_count.code {
        // A counter's key stores 32 bits; only the record has the sign.
        *code = sample.key() as i64;
    }

    // With a registry, a sample names its counter instead of its site and slot.
    error_count
        .records
        .extend([words[0] & !(MAX_SITES - 1) | error_count.site, words[1] | *slot << SLOT_SHIFT]);
    error_count.records.extend(&words[2..]);
    Some(())
}

/// All but the trace records, and the ranges of `words` that those are in. `launches` are by slot.
pub(crate) fn decode_channel(
    index: &impl CounterIndex,
    layout: &ChannelLayout,
    words: &[u32],
    state: ReadbackState,
    launches: Vec<Launch>,
) -> (Readback<'static>, Vec<Range<usize>>) {
    let mut readback = Readback::default();
    readback.dropped_trace_count = count_unattributed_drops(layout, words, &mut readback.is_corrupt);
    for (entry_index, key, count) in read_overflow_table(layout, words, state) {
        match index.find_overflow_site(entry_index, key, &launches).zip(count) {
            Some((site, count)) => {
                readback.dropped_trace_count = readback.dropped_trace_count.saturating_add(count);
                readback.dropped_traces_by_site.push((site, count));
            }
            None => readback.is_corrupt = true,
        }
    }
    let mut counters = index.read_counters(layout, words, state, &mut readback.is_corrupt);

    let [pools, mut shards] = find_records(layout, words, state);
    let mut is_intact = true;
    for pool in pools {
        let mut samples = Records::new(&words[pool]);
        for sample in samples.by_ref() {
            let error = index.find_counter(sample, words).and_then(|key| counters.get_mut(&key));
            is_intact &= error.and_then(|error| add_sample(error, sample)).is_some();
        }
        is_intact &= samples.stray_word_count + samples.unfinished_count == 0;
    }
    readback.is_corrupt |= !is_intact && state == ReadbackState::Complete;

    // One site may have several counters, as a macro in a header has on host threads.
    let mut by_slot = BTreeMap::<u32, BTreeMap<_, ErrorCount>>::new();
    for CountedError { slot, mut error_count, .. } in counters.into_values() {
        let sample_count = Records::new(&error_count.records).count() as u64;
        error_count.count = error_count.count.max(sample_count);
        readback.lost_sample_count +=
            error_count.count.min(layout.sample_limit.into()).saturating_sub(sample_count);
        if error_count.count > 0 {
            let code = if let ErrorCode::Number(code) = error_count.code { Some(code as u32) } else { None };
            let empty = ErrorCount { count: 0, records: Vec::new(), ..error_count };
            let sum = by_slot
                .entry(slot)
                .or_default()
                .entry((error_count.site, code.is_none(), code))
                .or_insert(empty);
            sum.count += error_count.count;
            sum.code.merge_maximum(error_count.code);
            sum.records.append(&mut error_count.records);
        }
    }
    readback.errors = Vec::from_iter(by_slot.into_iter().map(|(slot, error_counts)| LaunchErrors {
        launch: launches[slot as usize],
        error_counts: error_counts.into_values().collect(),
    }));
    readback.errors.sort_by_key(|errors| errors.launch.number);

    shards.retain(|shard| !shard.is_empty());
    if !shards.is_empty() {
        readback.launches = launches;
    }
    (readback, shards)
}

/// The count at `counter_index` in a launch's rows of `counters`. `None` if the rows are inconsistent.
pub(crate) fn read_counter(
    counters: &[u32],
    stride: u32,
    counter_index: u32,
    sample_limit: u32,
    is_complete: bool,
) -> Option<u64> {
    let (sample_requests, stripes) = counters.split_at(stride as usize);
    let mut counts = stripes
        .chunks(sample_requests.len())
        .map(|stripe| read_u64_count(&stripe[2 * counter_index as usize..]));
    // Each stripe requests a sample for its first `sample_limit` errors, and again whenever its low word wraps, until
    // there are `sample_limit` requests in total.
    let (count, max_requests) = counts.try_fold((0, 0), |(count, due), stripe| {
        let (stripe, sample_limit) = (stripe?, u64::from(sample_limit));
        Some((count + stripe, due + (stripe >> 32) * sample_limit + (stripe % (1 << 32)).min(sample_limit)))
    })?;
    ((max_requests.min(sample_limit.into())..=max_requests)
        .contains(&sample_requests[counter_index as usize].into())
        || !is_complete && count > 0)
        .then_some(count)
}

/// The largest of the 64-bit values at `counter_index` in the rows of `stripes`.
pub(crate) fn read_maximum(stripes: &[u32], stride: u32, counter_index: u32) -> ErrorCode {
    let values =
        stripes.chunks(stride as usize).map(|stripe| stripe.as_chunks::<2>().0[counter_index as usize]);
    ErrorCode::Maximum(values.map(|[low, high]| u64::from(low) | u64::from(high) << 32).max().unwrap_or(0))
}

/// The index, key and count of each entry of the overflow table that has dropped records. A corrupt count is `None`.
fn read_overflow_table(
    layout: &ChannelLayout,
    words: &[u32],
    state: ReadbackState,
) -> Vec<(usize, u32, Option<u64>)> {
    let range = match state {
        // The control words are not mirrored.
        ReadbackState::HostOnly => layout.get_overflow_table(),
        _ => layout.find_used_overflow_table(words).unwrap_or_default(),
    };
    let table = words.get(range).unwrap_or_default();
    let entry_count = table.len() / OVERFLOW_ENTRY_WORDS as usize;

    let has_requested = |&index: &usize| state == ReadbackState::HostOnly || table[entry_count + index] != 0;
    let read_entry = |index: usize| {
        let stripes = table.chunks(2 * entry_count).skip(1);
        (index, table[index], stripes.map(|stripe| read_u64_count(&stripe[2 * index..])).sum())
    };
    (0..entry_count).filter(has_requested).map(read_entry).filter(|(.., count)| *count != Some(0)).collect()
}

fn count_unattributed_drops(layout: &ChannelLayout, words: &[u32], is_corrupt: &mut bool) -> u64 {
    let shards = words[SHARD_STATES as usize..].chunks(LINE_WORDS as usize).take(layout.shard_count());
    let counts = shards.map(|shard| read_u64_count(&shard[SHARD_DROPPED as usize..]));
    counts.inspect(|count| *is_corrupt |= count.is_none()).flatten().sum()
}

pub(crate) fn read_u64_count(words: &[u32]) -> Option<u64> {
    (words[1] < HIGH_WORD_LIMIT).then(|| u64::from(words[0]) | u64::from(words[1]) << 32)
}
