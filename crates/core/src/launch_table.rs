//! The host's table of the launches in a channel and their counter allocations.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::channel_layout::MIN_OVERFLOW_ENTRIES;
use crate::layout::*;
use crate::{ChannelLayout, ChannelRequirements, Launch, SiteTable};

/// The words in which a launch counts its errors: a code table that ends at `offset`, a row with each counter's number
/// of sample requests, then a row of 64-bit counts per stripe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CounterAllocation {
    /// The index of the launch in its channel's [`LaunchTable`].
    pub slot: u32,
    /// The index of the launch's program among those that trace into the channel.
    pub(crate) program_index: Option<u32>,
    pub(crate) code_words: u32,
    pub(crate) offset: u32,
    pub(crate) stripe_count: u32,
    pub(crate) stride: u32,
}

impl CounterAllocation {
    /// The kernel's hidden argument. `epoch` starts at 1 and increases each time the host clears the errors.
    /// `has_inherited_error` is set if the host has already collected an error of this epoch.
    pub fn to_kernel_argument(
        &self,
        selection_hints: u32,
        epoch: u32,
        has_inherited_error: bool,
    ) -> [u32; 4] {
        let flags = selection_hints | if has_inherited_error { ALLOCATION_INHERITED } else { 0 };
        let program_bits = self.program_index.unwrap_or(0) << ALLOCATION_PROGRAM_SHIFT;
        [
            self.slot | program_bits | (self.stripe_count - 1) << ALLOCATION_STRIPES_SHIFT | flags,
            self.offset,
            epoch,
            self.stride,
        ]
    }

    pub(crate) fn get_range(&self) -> Range<usize> {
        let offset = self.offset as usize;
        offset.saturating_sub(self.code_words as usize)
            ..offset + self.stride as usize * (1 + self.stripe_count as usize)
    }
}

/// An entry of a [`LaunchTable`], with the data needed to decode the launch's counters and records.
#[derive(Clone, Debug)]
pub struct RegisteredLaunch {
    /// The launch's number, ids and dimensions.
    pub launch: Launch,
    /// The location of the launch's error counters in the channel.
    pub allocation: CounterAllocation,
    /// The sites that the launch's records refer to by number.
    pub table: Arc<SiteTable>,
}

/// The launches of one channel since its last readback, by slot. They must run sequentially.
#[derive(Clone, Debug)]
pub struct LaunchTable {
    layout: ChannelLayout,
    launches: Vec<RegisteredLaunch>,
    /// The id and the site table of each program that traces into the channel.
    pub(crate) traced_programs: Vec<(u32, Arc<SiteTable>)>,
    /// The number of trace sites in `traced_programs`.
    trace_site_count: u32,
}

impl LaunchTable {
    /// Creates an empty table for a channel with this `layout`.
    pub fn new(layout: ChannelLayout) -> Self {
        Self { layout, launches: Vec::new(), traced_programs: Vec::new(), trace_site_count: 0 }
    }

    /// The layout of the channel that the launches share.
    pub fn layout(&self) -> &ChannelLayout {
        &self.layout
    }

    /// The registered launches, indexed by slot.
    pub fn launches(&self) -> &[RegisteredLaunch] {
        &self.launches
    }

    /// "launch 3", or "3 launches from 3 to 9", for a message.
    pub fn format_launch_numbers(&self) -> String {
        match &self.launches[..] {
            [] => "no launch".to_owned(),
            [only] => format!("launch {}", only.launch.number),
            [first, .., last] => format!(
                "{} launches from {} to {}",
                self.launches.len(),
                first.launch.number,
                last.launch.number
            ),
        }
    }

    /// The index in `traced_programs` for the site table `table_id`, or `None` if the overflow table has no capacity for
    /// its `trace_site_count` sites.
    fn find_program_index(&self, table_id: u32, trace_site_count: u32) -> Option<u32> {
        let program_count = self.traced_programs.len();
        let entry_count = self.layout.overflow_entry_count;
        // The hash table is kept at most half full, unless a size limit shrank it: a second channel may not fit then.
        let has_capacity = program_count < MAX_TRACED_PROGRAMS as usize
            && (2 * (self.trace_site_count + trace_site_count) <= entry_count
                || entry_count < MIN_OVERFLOW_ENTRIES);
        let known_index = self.traced_programs.iter().position(|(id, _)| *id == table_id);
        known_index
            .or((has_capacity || program_count == 0).then_some(program_count))
            .map(|index| index as u32)
    }

    /// The allocation for the next launch, whose site table has the id `table_id`. `None` if the channel is full.
    pub fn get_next_allocation(
        &self,
        table_id: u32,
        requirements: ChannelRequirements,
        work_item_count: u64,
    ) -> Option<CounterAllocation> {
        let stripe_count = requirements.get_stripe_count(work_item_count);
        let is_traced = requirements.trace_site_count > 0 && self.layout.overflow_entry_count > 0;
        let program_index = if is_traced {
            Some(self.find_program_index(table_id, requirements.trace_site_count)?)
        } else {
            None
        };
        let allocation = CounterAllocation {
            slot: self.launches.len() as u32,
            program_index,
            code_words: requirements.code_words,
            offset: self.get_counter_range().end as u32 + requirements.code_words,
            stripe_count,
            stride: requirements.get_stride(),
        };
        self.has_capacity(&allocation).then_some(allocation)
    }

    fn has_capacity(&self, allocation: &CounterAllocation) -> bool {
        allocation.slot < self.layout.launch_count
            && allocation.get_range().end <= self.layout.records_offset()
    }

    /// Registers a launch. Returns false, and changes nothing, if its allocation is not the next one.
    pub fn register_launch(&mut self, registered: RegisteredLaunch) -> bool {
        let allocation = &registered.allocation;
        let is_valid = allocation.slot as usize == self.launches.len()
            && allocation.get_range().start == self.get_counter_range().end
            && u64::from(allocation.stride) >= 2 * u64::from(registered.table.counter_count())
            && self.has_capacity(allocation);
        if is_valid {
            if allocation.program_index == Some(self.traced_programs.len() as u32) {
                self.trace_site_count += registered.table.count_trace_sites();
                self.traced_programs.push((registered.launch.table, registered.table.clone()));
            }
            self.launches.push(registered);
        }
        is_valid
    }

    /// Removes all launches, so the next allocation has slot 0. The channel's words are not modified.
    pub fn clear(&mut self) {
        self.launches.clear();
        self.traced_programs.clear();
        self.trace_site_count = 0;
    }

    /// The counters of all the launches.
    pub fn get_counter_range(&self) -> Range<usize> {
        let start = self.layout.slots_offset();
        start..self.launches.last().map_or(start, |last| last.allocation.get_range().end)
    }

    /// The ranges that a readback needs besides the control words and the trace shards. `words` has the control words.
    pub fn list_error_ranges(&self, words: &[u32]) -> impl Iterator<Item = Range<usize>> + use<> {
        let mut flagged =
            self.list_flagged_launches(words).map(|registered| registered.allocation.get_range());
        let counters =
            flagged.next().map(|first| first.start..flagged.last().map_or(first.end, |last| last.end));
        counters
            .into_iter()
            .chain(self.layout.find_used_overflow_table(words))
            .chain(self.layout.list_used_sample_pools(words))
            .filter(|range| !range.is_empty())
    }

    /// Zeroes everything that the launches wrote to `words`, and clears the table.
    pub fn reset_channel(&mut self, words: &mut [u32]) {
        let used: Vec<_> = self.list_error_ranges(words).chain(self.layout.list_used_shards(words)).collect();
        for range in used.into_iter().chain([ChannelLayout::CONTROL]) {
            words[range].fill(0);
        }
        self.clear();
    }

    pub(crate) fn list_flagged_launches<'a>(
        &'a self,
        words: &'a [u32],
    ) -> impl Iterator<Item = &'a RegisteredLaunch> {
        self.launches
            .iter()
            .zip(&words[ERROR_FLAGS as usize..])
            .filter(|(_, flag)| **flag != 0)
            .map(|(registered, _)| registered)
    }
}
