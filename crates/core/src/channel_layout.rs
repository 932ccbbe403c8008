//! The size and offset of each part of a channel.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::layout::*;
use crate::{Settings, SiteTable};

/// A launch's stripe count is reduced to keep its counters within this size.
const MAX_SLOT_WORDS: u32 = 1 << 16;
/// The capacity shared by the launches of one channel, unless a single launch needs more.
const SHARED_SLOT_WORDS: u64 = 1 << 20;
const SHARED_FIRST_SAMPLE_WORDS: u64 = 1 << 19;
const SHARED_SAMPLE_WORDS: u64 = 1 << 22;
const MAX_POOL_WORDS: u64 = 1 << 28;
/// Several times the size of the longest record.
const MIN_SHARD_WORDS: u32 = 1 << 12;
/// Enough for the trace sites of several programs.
pub(crate) const MIN_OVERFLOW_ENTRIES: u32 = 1 << 10;
/// Under a size limit, the overflow table and pool take at most 1 word in this many.
const OVERFLOW_SHARE_DIVISOR: usize = 8;

/// The channel capacity that one launch of a program may need.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ChannelRequirements {
    pub(crate) counter_count: u32,
    pub(crate) code_words: u32,
    /// The size of one record per counter.
    record_words: u64,
    pub(crate) trace_site_count: u32,
}

impl ChannelRequirements {
    /// Computes the worst-case requirements of a launch that can reach every site in `table`.
    pub fn new(table: &SiteTable) -> Self {
        // Value types are known only from the records, so this allows a `double4` for each value.
        let max_record_words = |value_count: usize| {
            u64::from(RECORD_HEADER_WORDS + RECORD_TRAILER_WORDS + 3) + 8 * value_count as u64
        };
        let sites = table.sites();
        Self {
            counter_count: table.counter_count(),
            code_words: if table.has_codes() { MAX_CODES } else { 0 },
            record_words: sites
                .iter()
                .map(|site| u64::from(site.kind.counter_count()) * max_record_words(site.fields.len()))
                .sum(),
            trace_site_count: table.count_trace_sites(),
        }
    }

    /// The requirements of a launch that can reach the sites of `self` or of `other`.
    pub fn max(self, other: Self) -> Self {
        Self {
            counter_count: self.counter_count.max(other.counter_count),
            code_words: self.code_words.max(other.code_words),
            record_words: self.record_words.max(other.record_words),
            trace_site_count: self.trace_site_count.max(other.trace_site_count),
        }
    }

    pub(crate) fn get_stride(&self) -> u32 {
        (2 * self.counter_count).next_multiple_of(LINE_WORDS)
    }

    /// The number of counter stripes for a launch of `work_item_count` work items.
    pub(crate) fn get_stripe_count(&self, work_item_count: u64) -> u32 {
        let max_stripe_count = MAX_SLOT_WORDS / self.get_stride().max(1);
        1 << (work_item_count / 256).min(max_stripe_count.into()).clamp(1, MAX_STRIPES.into()).ilog2()
    }

    pub(crate) fn count_slot_words(&self, stripe_count: u32) -> u32 {
        self.code_words + self.get_stride() * (1 + stripe_count)
    }
}

/// In order: the fixed words, the site registry if any, the selection's lists, the overflow table unless the registry has
/// it, the launches' counters, then the records: first samples, other samples, trace shards and the overflow pool. The
/// first and the last of those keep a frequent site from starving a rare one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChannelLayout {
    pub(crate) has_registry: bool,
    pub(crate) sample_limit: u32,
    pub(crate) launch_count: u32,
    pub(crate) list_capacity: u32,
    pub(crate) slot_capacity: u32,
    pub(crate) first_sample_capacity: u32,
    pub(crate) sample_capacity: u32,
    pub(crate) shard_count: u32,
    pub(crate) shard_capacity: u32,
    /// A power of two, or 0.
    pub(crate) overflow_entry_count: u32,
}

/// Divides `word_count` words into trace shards. Returns the shard count and the capacity of each.
fn split_into_shards(word_count: u32) -> (u32, u32) {
    let shard_count = 1 << (word_count / MIN_SHARD_WORDS).clamp(1, MAX_SHARDS).ilog2();
    (shard_count, word_count / shard_count / LINE_WORDS * LINE_WORDS)
}

impl ChannelLayout {
    /// A channel for up to `launch_count` launches with these `requirements`. It has trace capacity only if tracing is
    /// enabled.
    pub fn new(requirements: ChannelRequirements, launch_count: u32, settings: &Settings) -> Self {
        let launch_count = launch_count.clamp(1, MAX_LAUNCHES);
        let get_capacity = |per_launch: u64, shared: u64| {
            ((per_launch * u64::from(launch_count)).min(shared).max(per_launch).min(MAX_POOL_WORDS) as u32)
                .next_multiple_of(LINE_WORDS)
        };
        let overflow_entry_count = match requirements.trace_site_count {
            0 => 0,
            site_count => (2 * site_count).next_power_of_two().max(MIN_OVERFLOW_ENTRIES),
        };
        Self {
            launch_count,
            slot_capacity: get_capacity(
                requirements.count_slot_words(requirements.get_stripe_count(u64::MAX)).into(),
                SHARED_SLOT_WORDS,
            ),
            first_sample_capacity: get_capacity(requirements.record_words, SHARED_FIRST_SAMPLE_WORDS),
            sample_capacity: get_capacity(
                requirements.record_words * u64::from(settings.keep),
                SHARED_SAMPLE_WORDS,
            ),
            ..Self::without_error_pools(settings, overflow_entry_count)
        }
    }

    pub(crate) fn count_list_words(settings: &Settings) -> u32 {
        (4 * settings.selection.items.ranges().len() + settings.catalog.list_warning_codes().count()) as u32
    }

    /// A layout with no capacity for errors, and none for traces if `overflow_entry_count` is 0.
    pub(crate) fn without_error_pools(settings: &Settings, overflow_entry_count: u32) -> Self {
        let is_tracing = overflow_entry_count > 0 && !settings.selection.stages.is_empty();
        let (shard_count, shard_capacity) =
            split_into_shards(if is_tracing { (settings.buffer / 4) as u32 } else { 0 });
        let list_capacity = Self::count_list_words(settings).next_multiple_of(8 * LINE_WORDS);
        Self {
            has_registry: false,
            sample_limit: settings.keep,
            launch_count: 0,
            list_capacity,
            slot_capacity: 0,
            first_sample_capacity: 0,
            sample_capacity: 0,
            shard_count,
            shard_capacity,
            overflow_entry_count: if is_tracing { overflow_entry_count } else { 0 },
        }
    }

    /// Whether an empty channel with this layout meets a launch's `requirements` under `settings`.
    pub fn can_serve(&self, requirements: ChannelRequirements, settings: &Settings) -> bool {
        let required = Self::new(requirements, 1, settings);
        self.sample_limit == required.sample_limit
            && self.list_capacity >= required.list_capacity
            && self.slot_capacity >= required.slot_capacity
            && self.first_sample_capacity >= required.first_sample_capacity
            && self.sample_capacity >= required.sample_capacity
            && (required.shard_capacity == 0 || self.shard_capacity > 0)
            && self.overflow_entry_count
                >= required.overflow_entry_count.min(2 * requirements.trace_site_count)
    }

    /// As [`Self::new`], but limited to `max_words`, with fewer launches and smaller record pools if necessary.
    pub fn with_size_limit(
        max_words: usize,
        requirements: ChannelRequirements,
        launch_count: u32,
        settings: &Settings,
    ) -> Option<Self> {
        let mut launch_counts = std::iter::successors(Some(launch_count), |&launch_count| {
            (launch_count > 1).then_some(launch_count / 2)
        });
        let entry_words = (OVERFLOW_ENTRY_WORDS + OVERFLOW_POOL_WORDS_PER_ENTRY) as usize;
        let max_entry_count = (max_words / OVERFLOW_SHARE_DIVISOR / entry_words).min(1 << 31);
        let max_entry_count = max_entry_count.checked_ilog2().map_or(0, |exponent| 1 << exponent);
        let make_layout = |launch_count| {
            let layout = Self::new(requirements, launch_count, settings);
            Self { overflow_entry_count: layout.overflow_entry_count.min(max_entry_count), ..layout }
        };
        let mut layout = launch_counts
            .find(|&launch_count| make_layout(launch_count).traces_offset() <= max_words / 2)
            .map_or(make_layout(1), make_layout);
        let free_words = max_words.checked_sub(layout.samples_offset() + layout.get_overflow_pool().len())?;
        let clamp_capacity = |word_count: usize, capacity: u32| {
            word_count.min(capacity as usize) as u32 / LINE_WORDS * LINE_WORDS
        };
        let available_trace_words =
            free_words.saturating_sub(layout.sample_capacity as usize).max(free_words / 2);
        let trace_words = clamp_capacity(available_trace_words, layout.shard_count * layout.shard_capacity);
        (layout.shard_count, layout.shard_capacity) = split_into_shards(trace_words);
        layout.sample_capacity = clamp_capacity(free_words - trace_words as usize, layout.sample_capacity);
        // Small launches use less than their share of `slot_capacity`.
        Some(Self { launch_count: launch_count.clamp(1, MAX_LAUNCHES), ..layout })
    }

    fn get_lists_offset(&self) -> u32 {
        if self.has_registry { REGISTRY_END } else { FIXED_WORDS }
    }

    fn get_lists_end(&self) -> usize {
        self.get_lists_offset() as usize + self.list_capacity as usize
    }

    pub(crate) fn get_overflow_table(&self) -> Range<usize> {
        let start = if self.has_registry { REGISTRY_OVERFLOW_TABLE as usize } else { self.get_lists_end() };
        start..start + (self.overflow_entry_count * OVERFLOW_ENTRY_WORDS) as usize
    }

    pub(crate) fn get_overflow_pool(&self) -> Range<usize> {
        let start = self.traces_offset() + self.shard_count() * self.shard_capacity();
        start..start + (self.overflow_entry_count * OVERFLOW_POOL_WORDS_PER_ENTRY) as usize
    }

    pub(crate) fn slots_offset(&self) -> usize {
        self.get_lists_end().max(self.get_overflow_table().end).next_multiple_of(LINE_WORDS as usize)
    }

    /// The offset of the first-sample pool. Settings and counters precede it.
    pub fn records_offset(&self) -> usize {
        self.slots_offset() + self.slot_capacity as usize
    }

    /// The offset of the sample pool. It is also the minimum channel size, which fits one sample of each error.
    pub fn samples_offset(&self) -> usize {
        self.records_offset() + self.first_sample_capacity as usize
    }

    /// The offset of the first trace shard, in words. The shards follow the sample pool.
    pub fn traces_offset(&self) -> usize {
        self.samples_offset() + self.sample_capacity as usize
    }

    /// The maximum number of samples per error site, code and launch, from [`Settings::keep`].
    pub fn sample_limit(&self) -> u32 {
        self.sample_limit
    }

    /// The number of trace shards, which is a power of two.
    pub fn shard_count(&self) -> usize {
        self.shard_count as usize
    }

    /// The capacity of each trace shard, in words. It is 0 if tracing is disabled.
    pub fn shard_capacity(&self) -> usize {
        self.shard_capacity as usize
    }

    /// The size of the whole channel, in words.
    pub fn word_count(&self) -> usize {
        self.get_overflow_pool().end
    }

    /// The control words, which record how much of the channel was used.
    pub const CONTROL: Range<usize> = DIRTY as usize..LAST_ERROR_EPOCH as usize;

    pub(crate) fn encode_header(&self) -> [u32; SHARD_MASK as usize + 1] {
        let mut header = [0; _];
        for (word, value) in [
            (SAMPLE_LIMIT, self.sample_limit),
            (FIRST_SAMPLES_OFFSET, self.records_offset() as u32),
            (FIRST_SAMPLES_CAPACITY, self.first_sample_capacity),
            (SAMPLES_OFFSET, self.samples_offset() as u32),
            (SAMPLES_CAPACITY, self.sample_capacity),
            (TRACES_OFFSET, self.traces_offset() as u32),
            (SHARD_CAPACITY, self.shard_capacity),
            (SHARD_MASK, self.shard_count - 1),
        ] {
            header[word as usize] = value;
        }
        header
    }

    /// Writes `settings` into an idle channel, and returns the ranges written. `stages` is indexed by stage number.
    pub fn write_settings(
        &self,
        words: &mut [u32],
        settings: &Settings,
        stages: &[String],
    ) -> [Range<usize>; 2] {
        let ranges = settings.selection.items.ranges();
        let lists_offset = self.get_lists_offset();
        let warnings_offset = lists_offset + 4 * ranges.len() as u32;
        let header = self.encode_header();
        words[..DIRTY as usize].fill(0);
        words[..header.len()].copy_from_slice(&header);
        words[ASSERTS_ENABLED as usize] = settings.asserts.into();
        words[RANGES_OFFSET as usize] = lists_offset;
        words[RANGE_COUNT as usize] = ranges.len() as u32;
        words[WARNINGS_OFFSET as usize] = warnings_offset;
        words[WARNING_COUNT as usize] = settings.catalog.list_warning_codes().count() as u32;
        words[OVERFLOW_POOL_OFFSET as usize] = self.get_overflow_pool().start as u32;
        words[OVERFLOW_POOL_CAPACITY as usize] = self.get_overflow_pool().len() as u32;
        words[OVERFLOW_TABLE_OFFSET as usize] = self.get_overflow_table().start as u32;
        for index in 0..HEADER_GUARDS as usize {
            words[HEADER_GUARDS as usize + index] = words[index] ^ GUARD_PATTERN;
        }
        for (number, stage) in stages.iter().enumerate().take(MAX_STAGES as usize) {
            let is_selected = settings.selection.stages.matches(stage);
            words[STAGE_BITS as usize + number / 32] |= u32::from(is_selected) << (number % 32);
        }
        let bounds = ranges.iter().flat_map(|&(first, last)| [first, first >> 32, last, last >> 32]);
        let lists = bounds.map(|word| word as u32).chain(settings.catalog.list_warning_codes());
        let list_range = lists_offset as usize..self.get_lists_end();
        words[list_range.clone()].iter_mut().zip(lists).for_each(|(word, value)| *word = value);
        [0..DIRTY as usize, list_range]
    }

    /// The used range of each of the two sample pools. `words` has the channel's control words.
    pub fn list_used_sample_pools(&self, words: &[u32]) -> [Range<usize>; 2] {
        [
            (self.records_offset(), FIRST_SAMPLES_CURSOR, self.first_sample_capacity),
            (self.samples_offset(), SAMPLES_CURSOR, self.sample_capacity),
        ]
        .map(|(offset, cursor, capacity)| offset..offset + words[cursor as usize].min(capacity) as usize)
    }

    /// The offset of the cursor and the whole range of each trace shard. The overflow pool is the last shard.
    pub(crate) fn list_shards(&self) -> impl Iterator<Item = (usize, Range<usize>)> + use<> {
        let traces_offset = self.traces_offset();
        let capacity = self.shard_capacity();
        let shards = (0..self.shard_count()).map(move |shard| {
            let start = traces_offset + shard * capacity;
            (SHARD_STATES as usize + shard * LINE_WORDS as usize, start..start + capacity)
        });
        shards.chain([(OVERFLOW_POOL_CURSOR as usize, self.get_overflow_pool())])
    }

    /// The used range of each trace shard, then of the overflow pool. `words` has the channel's control words.
    pub fn list_used_shards<'a>(&self, words: &'a [u32]) -> impl Iterator<Item = Range<usize>> + use<'a> {
        self.list_shards()
            .map(|(cursor, shard)| shard.start..shard.start + shard.len().min(words[cursor] as usize))
    }

    /// The range of the overflow table, if a trace record found every shard full. `words` has the channel's control
    /// words.
    pub fn find_used_overflow_table(&self, words: &[u32]) -> Option<Range<usize>> {
        let hints = words[(SHARD_STATES + SHARD_HINT) as usize..].iter().step_by(LINE_WORDS as usize);
        let has_overflowed = hints.take(self.shard_count()).any(|&hint| hint >= self.shard_count);
        Some(self.get_overflow_table()).filter(|table| has_overflowed && !table.is_empty())
    }

    /// Marks the trace shards as empty, for when the supervisor is to zero their records.
    pub fn reset_shard_cursors(&self, words: &mut [u32]) {
        self.list_shards().for_each(|(cursor, _)| words[cursor] = 0);
    }
}
