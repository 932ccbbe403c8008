//! The counters that the host has allocated to each launch, as the decoder finds them.

use crate::decoder::{CountedError, CounterIndex, Counters, decode_channel, read_counter, read_maximum};
use crate::layout::*;
use crate::{
    ChannelLayout, ErrorCode, ErrorCount, Launch, LaunchErrors, LaunchTable, Readback, ReadbackState, Record,
    Records, RegisteredLaunch, SiteId, SiteKind, SiteTable,
};

fn make_key(slot: u32, counter_index: u32) -> u64 {
    u64::from(slot) << 32 | u64::from(counter_index)
}

impl CounterIndex for LaunchTable {
    fn read_counters(
        &self,
        layout: &ChannelLayout,
        words: &[u32],
        state: ReadbackState,
        is_damaged: &mut bool,
    ) -> Counters {
        *is_damaged |= !is_header_intact(words) || words[DIRTY as usize] > 1;

        let mut errors = Counters::new();
        for registered @ RegisteredLaunch { allocation, table, .. } in self.list_flagged_launches(words) {
            let slot = allocation.slot;
            *is_damaged |= words[(ERROR_FLAGS + slot) as usize] != 1;
            let rows = &words[allocation.offset as usize..allocation.get_range().end];
            for (number, site) in (0..).zip(table.sites()) {
                for index in 0..site.kind.counter_count() - u32::from(site.kind == SiteKind::RaiseMax) {
                    let counter_index = table.get_first_counter_index(number) + index;
                    let count = read_counter(
                        rows,
                        allocation.stride,
                        counter_index,
                        layout.sample_limit,
                        state == ReadbackState::Complete,
                    );
                    *is_damaged |= count.is_none();
                    let Some(count @ 1..) = count else { continue };

                    let code = match site.kind {
                        SiteKind::RaiseCode => get_code(get_code_table(registered, words), index),
                        SiteKind::RaiseMax => read_maximum(
                            &rows[allocation.stride as usize..],
                            allocation.stride,
                            counter_index + 1,
                        ),
                        _ => ErrorCode::None,
                    };
                    let error_count = ErrorCount { site: number, code, count, records: Vec::new() };
                    errors.insert(
                        make_key(slot, counter_index),
                        CountedError { slot, value_count: site.fields.len(), error_count },
                    );
                }
            }
        }
        errors
    }

    fn find_counter(&self, sample: Record, words: &[u32]) -> Option<u64> {
        let registered = self.launches().get(sample.slot())?;
        let index = match registered.table.get(sample.site())?.kind {
            SiteKind::RaiseCode => find_code_index(get_code_table(registered, words), sample.key() as i64),
            SiteKind::Trace | SiteKind::Show => return None,
            _ => 0,
        };
        Some(make_key(
            registered.allocation.slot,
            registered.table.get_first_counter_index(sample.site()) + index,
        ))
    }

    fn find_overflow_site(&self, _: usize, key: u32, _: &[Launch]) -> Option<SiteId> {
        let key = key.checked_sub(1)?;
        let (table_id, table) = self.traced_programs.get((key / MAX_SITES) as usize)?;
        let site = key % MAX_SITES;
        (table.get(site)?.kind == SiteKind::Trace).then_some(SiteId { table: *table_id, site })
    }
}

impl LaunchTable {
    /// Reads the channel's `words`. `is_complete` is true if every launch ran to completion.
    pub fn read_channel<'a>(&self, words: &'a [u32], is_complete: bool) -> Readback<'a> {
        let state = if is_complete { ReadbackState::Complete } else { ReadbackState::Interrupted };
        let launches = self.launches().iter().map(|registered| registered.launch).collect();
        let (readback, shards) = decode_channel(self, self.layout(), words, state, launches);
        Readback { shards: shards.into_iter().map(|shard| words[shard].into()).collect(), ..readback }
    }

    /// The errors in `pool`, a snapshot taken while kernels were running. Each record is returned with a count of 1.
    pub fn read_snapshot<'a>(
        &'a self,
        pool: &'a [u32],
    ) -> impl Iterator<Item = (LaunchErrors, &'a SiteTable)> {
        Records::new(pool).filter_map(|record| {
            let registered = self.launches().get(record.slot())?;
            let site = registered
                .table
                .get(record.site())
                .filter(|site| site.kind.counter_count() > 0 && record.has_value_count(site.fields.len()))?;
            let code = if site.kind == SiteKind::RaiseCode {
                ErrorCode::Number(record.key() as i64)
            } else {
                ErrorCode::None
            };
            let error_count =
                ErrorCount { site: record.site(), code, count: 1, records: record.words().to_vec() };
            Some((
                LaunchErrors { launch: registered.launch, error_counts: vec![error_count] },
                &*registered.table,
            ))
        })
    }
}

fn get_code_table<'a>(registered: &RegisteredLaunch, words: &'a [u32]) -> &'a [u32] {
    &words[registered.allocation.get_range().start..registered.allocation.offset as usize]
}

fn get_code(table: &[u32], index: u32) -> ErrorCode {
    match table.get(index as usize) {
        Some(key) => ErrorCode::Number((key ^ CODE_SALT).into()),
        None if index == CODE_SALT_COUNTER => ErrorCode::Number(CODE_SALT.into()),
        None => ErrorCode::Other,
    }
}

fn find_code_index(table: &[u32], code: i64) -> u32 {
    match code as u32 ^ CODE_SALT {
        _ if !ErrorCode::is_in_range(code) => CODE_OTHER_COUNTER,
        0 => CODE_SALT_COUNTER,
        key => table.iter().position(|&entry| entry == key).map_or(CODE_OTHER_COUNTER, |index| index as u32),
    }
}
