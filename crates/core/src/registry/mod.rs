//! Channels whose sites and launches register themselves, for back ends with no source pass.
//!
//! `device/registry.h` is the device's side. Counters are in device memory, where atomics are fast. The metadata, the
//! records and a mirror of the counters are in host memory, so that they can be read after the device has failed.

mod description;
mod globs;
mod read;

use std::ops::Range;

pub use description::parse_site_description;
pub use read::{LaunchDescriptor, RegistryReader, list_launches};
use read::{get_counter_group, make_range};

use crate::layout::*;
use crate::{ChannelLayout, Settings};

const FIRST_SAMPLE_POOL_WORDS: u32 = 1 << 18;
const SAMPLE_POOL_WORDS: u32 = 1 << 21;
/// With more counter groups than this, one copy of all groups is faster than one copy per group.
const MAX_COUNTER_COPIES: usize = 16;

/// What the device zeroes after a readback. The sites stay registered.
pub const RESET_RANGES: [Range<usize>; 2] = [ChannelLayout::CONTROL, LAUNCH_KEYS as usize..METADATA as usize];

/// The device addresses of the parts of a channel.
#[derive(Clone, Copy, Debug)]
pub struct Addresses {
    /// The start of the memory that has the settings and counters.
    pub channel: u64,
    /// The start of the memory that has the records.
    pub records: u64,
    /// The start of the host's memory.
    pub host: u64,
}

/// The selected stages, then the names of warnings.
fn compile_glob_lists(settings: &Settings) -> [Vec<u32>; 2] {
    let names = settings.catalog.entries().map(|(name, _)| name);
    let warnings = names.filter(|name| settings.catalog.is_warning(name)).map(glob::Pattern::escape);
    [globs::compile_globs(Vec::from(settings.selection.stages.clone())), globs::compile_globs(warnings)]
}

/// The ranges that have every counter in use, given the host's copy of the channel.
pub fn list_counter_ranges(words: &[u32]) -> Vec<Range<usize>> {
    let mut groups = Vec::from_iter(read::list_used_counters(words).map(get_counter_group));
    groups.dedup();
    if groups.len() > MAX_COUNTER_COPIES {
        groups = Vec::from_iter(std::iter::once(COUNTERS as usize..CODE_TABLES as usize));
    }
    groups
}

/// Whether the device writes records straight to host memory, given the host's copy of the channel.
pub fn has_host_records(words: &[u32]) -> bool {
    words[make_range(RECORDS_ADDRESS, 2)] == words[make_range(HOST_ADDRESS, 2)]
}

impl ChannelLayout {
    pub fn with_registry(settings: &Settings) -> Self {
        let glob_words = compile_glob_lists(settings).iter().map(Vec::len).sum::<usize>() as u32;
        Self {
            has_registry: true,
            launch_count: MAX_LAUNCHES,
            list_capacity: (Self::count_list_words(settings) + glob_words).next_multiple_of(8 * LINE_WORDS),
            first_sample_capacity: FIRST_SAMPLE_POOL_WORDS,
            sample_capacity: SAMPLE_POOL_WORDS.max(settings.keep.saturating_mul(64).min(1 << 28)),
            ..Self::without_error_pools(settings, REGISTRY_SITES)
        }
    }

    pub fn has_registry(&self) -> bool {
        self.has_registry
    }

    /// As [`Self::write_settings`]. It also zeroes what the device has derived from the previous settings.
    pub fn write_registry_settings(
        &self,
        words: &mut [u32],
        settings: &Settings,
        addresses: Addresses,
    ) -> [Range<usize>; 3] {
        let [header, lists] = self.write_settings(words, settings, &[]);
        let mut offset = lists.start + Self::count_list_words(settings) as usize;
        for (word, list) in
            [STAGE_GLOBS_OFFSET, WARNING_GLOBS_OFFSET].into_iter().zip(compile_glob_lists(settings))
        {
            words[word as usize] = offset as u32;
            words[offset..][..list.len()].copy_from_slice(&list);
            offset += list.len();
        }
        for (word, address) in [(RECORDS_ADDRESS, addresses.records), (HOST_ADDRESS, addresses.host)] {
            words[make_range(word, 2)].copy_from_slice(&[address as u32, (address >> 32) as u32]);
        }

        let site_states = make_range(SITE_STATES, REGISTRY_SITES);
        words[site_states.clone()].fill(0);
        words[LOOKUP_CACHE as usize..COUNTER_KEYS as usize].fill(0);
        [header, lists, site_states]
    }

    /// Zeroes everything that launches wrote to the host's copy of the channel, except the sites.
    pub fn reset_registry(&self, words: &mut [u32]) {
        let slots = list_launches(|offset| words[offset]).into_iter().map(|launch| launch.slot).chain([0]);
        let code_tables = slots.map(|slot| make_range(CODE_TABLES + slot * MAX_CODES, MAX_CODES));
        // The dirty flag is cleared first, so that results are not read twice if the process is killed during the
        // reset.
        let tables =
            [METADATA as usize..SITE_SHAPES as usize, Self::CONTROL, LAUNCH_KEYS as usize..COUNTERS as usize];
        let records = self.list_used_shards(words).chain(self.list_used_sample_pools(words));
        let counters = list_counter_ranges(words).into_iter().chain(self.find_used_overflow_table(words));
        let used = Vec::from_iter(tables.into_iter().chain(records).chain(counters).chain(code_tables));
        used.into_iter().for_each(|range| words[range].fill(0));
    }
}
