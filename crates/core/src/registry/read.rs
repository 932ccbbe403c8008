//! The sites, launches and counters that have registered themselves, as the decoder finds them.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::Range;

use super::parse_site_description;
use crate::decoder::{
    CountedError, CounterIndex, Counters, decode_channel, read_counter, read_maximum, read_u64_count,
};
use crate::layout::*;
use crate::{
    ChannelLayout, ErrorCode, ErrorCount, Launch, Readback, ReadbackState, Record, Site, SiteId, SiteKind,
    SiteTable,
};

/// The descriptor that a launch wrote when it registered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LaunchDescriptor {
    pub slot: u32,
    pub key: u64,
    pub size: [u64; 3],
    pub block: [u32; 3],
}

/// The launches that have a slot, in the order in which they first reported.
pub fn list_launches(load_word: impl Fn(usize) -> u32) -> Vec<LaunchDescriptor> {
    let load =
        |slot: u32, index: u32| load_word((LAUNCH_DESCRIPTORS + slot * DESCRIPTOR_WORDS + index) as usize);
    // A fault may have stopped a launch between its shape and its position. It is then the last.
    let is_described = |&slot: &u32| load(slot, DESCRIPTOR_POSITION) | load(slot, DESCRIPTOR_SHAPE + 5) != 0;
    let mut slots = Vec::from_iter((0..MAX_LAUNCHES).filter(is_described));
    slots.sort_by_cached_key(|&slot| load(slot, DESCRIPTOR_POSITION).wrapping_sub(1));

    let read_descriptor = |slot| {
        let [grid, block]: [[u32; 3]; 2] = [0, 3]
            .map(|first| std::array::from_fn(|axis| load(slot, DESCRIPTOR_SHAPE + first + axis as u32)));
        LaunchDescriptor {
            slot,
            key: u64::from(load(slot, 0)) | u64::from(load(slot, 1)) << 32,
            size: std::array::from_fn(|axis| u64::from(grid[axis]) * u64::from(block[axis])),
            block,
        }
    };
    slots.into_iter().map(read_descriptor).collect()
}

pub(super) fn list_used_counters(words: &[u32]) -> impl Iterator<Item = u32> {
    let keys = words[COUNTER_KEYS as usize..COUNTERS as usize].as_chunks::<2>().0;
    (0..).zip(keys).filter(|(_, key)| key[1] != 0).map(|(counter, _)| counter)
}

/// Merges the sites of any number of readbacks into one append-only table.
#[derive(Debug, Default)]
pub struct RegistryReader {
    table: SiteTable,
    by_description: HashMap<(u32, Vec<u32>), Option<u32>>,
    by_site: HashMap<Site, u32>,
    /// The table's number for each entry of the registry that was last listed.
    site_numbers: Vec<Option<u32>>,
}

impl RegistryReader {
    pub fn table(&self) -> &SiteTable {
        &self.table
    }

    /// Adds the channel's sites to the table, and returns whether any was new. `complete` fills in each new site.
    pub fn list_sites(&mut self, words: &[u32], mut complete: impl FnMut(Site) -> Site) -> bool {
        let known_count = self.table.sites().len();
        self.site_numbers.clear();
        for (entry, &shape) in words[SITE_SHAPES as usize..SITE_TEXTS as usize].iter().enumerate() {
            if shape == 0 {
                self.site_numbers.push(None);
                continue;
            }
            let text = &words[SITE_TEXTS as usize + entry * TEXT_WORDS as usize..][..TEXT_WORDS as usize];
            let text = text.iter().copied().take_while(|&word| word != 0).collect();
            // The record length may differ between a template's instantiations, so it is not part of the key.
            let key = (shape % (1 << HEAD_LENGTH_SHIFT), text);
            let number = self.by_description.entry(key).or_insert_with_key(|(shape, text)| {
                let bytes: Vec<_> =
                    text.iter().flat_map(|word| word.to_le_bytes()).take_while(|&byte| byte != 0).collect();
                let site = parse_site_description(*shape, &String::from_utf8_lossy(&bytes))?;
                let has_capacity = self.table.sites().len() < MAX_SITES as usize;
                let add = |site: &Site| self.table.push(complete(site.clone()));
                has_capacity.then(|| *self.by_site.entry(site).or_insert_with_key(add))
            });
            self.site_numbers.push(*number);
        }
        self.table.sites().len() > known_count
    }

    /// Reads the channel that was last listed. `launches` are by slot. Its trace records get the table's site
    /// numbers, so it can be read only once.
    pub fn read_channel<'a>(
        &self,
        layout: &ChannelLayout,
        words: &'a mut [u32],
        state: ReadbackState,
        launches: Vec<Launch>,
    ) -> Readback<'a> {
        let (mut readback, shards): (Readback<'a>, _) = decode_channel(self, layout, words, state, launches);
        if state == ReadbackState::HostOnly {
            // A kernel may still be writing, so the records are renumbered in a copy.
            for shard in shards {
                self.renumber_sites(readback.shards.push_mut(Cow::Owned(words[shard].to_vec())).to_mut());
            }
            return readback;
        }

        for shard in &shards {
            readback.is_corrupt |=
                !self.renumber_sites(&mut words[shard.clone()]) && state == ReadbackState::Complete;
        }
        let words = &*words;
        Readback { shards: shards.into_iter().map(|shard| words[shard].into()).collect(), ..readback }
    }

    /// False if a record names no site. It is then marked as unfinished.
    fn renumber_sites(&self, mut words: &mut [u32]) -> bool {
        let mut is_intact = true;
        while !words.is_empty() {
            let length = Record::parse_prefix(words).map(|record| record.words().len());
            if length.is_some() {
                let number = self.site_numbers.get((words[0] % MAX_SITES) as usize).copied().flatten();
                is_intact &= number.is_some();
                words[0] =
                    number.map_or(words[0] & !HEAD_DONE, |number| words[0] & !(MAX_SITES - 1) | number);
            }
            words = &mut words[length.unwrap_or(1)..];
        }
        is_intact
    }
}

impl CounterIndex for RegistryReader {
    fn read_counters(
        &self,
        layout: &ChannelLayout,
        words: &[u32],
        state: ReadbackState,
        is_corrupt: &mut bool,
    ) -> Counters {
        *is_corrupt |= state != ReadbackState::HostOnly && !words.starts_with(&layout.encode_header());

        let mut errors = Counters::new();
        for counter in list_used_counters(words) {
            let key = &words[(COUNTER_KEYS + 2 * counter) as usize..];
            let slot_and_site = key[1] >> (COUNTER_SITE_SHIFT - 32);
            let site = self.site_numbers[(slot_and_site % REGISTRY_SITES) as usize];
            let site = site.map(|number| (number, &self.table.sites()[number as usize]));
            let has_maximum = site.is_some_and(|(_, site)| site.kind == SiteKind::RaiseMax);
            let shard_count = if has_maximum { MAXIMUM_SHARDS } else { COUNTER_SHARDS };
            let (group, maximum_shards) =
                words[get_counter_group(counter)].split_at(((1 + shard_count) * LINE_WORDS) as usize);
            let column = counter % GROUP_COUNTERS;
            let count = if state == ReadbackState::HostOnly {
                let shards = group.chunks(LINE_WORDS as usize).skip(1);
                shards.map(|shard| read_u64_count(&shard[2 * column as usize..])).sum()
            } else {
                read_counter(group, LINE_WORDS, column, layout.sample_limit, state == ReadbackState::Complete)
            };
            let Some(((number, site), count)) = site.filter(|(_, site)| !site.kind.has_stage()).zip(count)
            else {
                *is_corrupt = true;
                continue;
            };

            let code = match site.kind {
                SiteKind::RaiseCode if key[1] & 1 == 1 => ErrorCode::Number(key[0].into()),
                SiteKind::RaiseCode => ErrorCode::Other,
                SiteKind::RaiseMax => read_maximum(maximum_shards, LINE_WORDS, column),
                _ => ErrorCode::None,
            };
            let error_count = ErrorCount { site: number, code, count, records: Vec::new() };
            let slot = slot_and_site / REGISTRY_SITES % MAX_LAUNCHES;
            errors.insert(counter.into(), CountedError { slot, value_count: site.fields.len(), error_count });
        }
        errors
    }

    fn find_counter(&self, sample: Record, _: &[u32]) -> Option<u64> {
        Some(sample.site().into())
    }

    fn find_overflow_site(&self, index: usize, _: u32, launches: &[Launch]) -> Option<SiteId> {
        let site = (*self.site_numbers.get(index)?)?;
        (self.table.get(site)?.kind == SiteKind::Trace)
            .then_some(SiteId { table: launches.first()?.table, site })
    }
}

pub(super) fn make_range(start: u32, length: u32) -> Range<usize> {
    start as usize..(start + length) as usize
}

pub(super) fn get_counter_group(counter: u32) -> Range<usize> {
    make_range(COUNTERS + counter / GROUP_COUNTERS * GROUP_WORDS, GROUP_WORDS)
}
