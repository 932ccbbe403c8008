//! Tests the channel decoder on memory that a kernel has corrupted.

use std::sync::Arc;

use kernscope_core::layout::*;
use kernscope_core::{
    ChannelLayout, ChannelRequirements, Launch, LaunchTable, Records, RegisteredLaunch, ScalarType,
    Selection, Settings, Site, SiteKind, SiteTable, Value, ValueType, encode_record,
};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// A channel in which each launch has raised site 0 once and traced site 2 once, with its value.
fn build_channel(values: &[u32]) -> (LaunchTable, Vec<u32>) {
    let site = |kind| Site { kind, fields: vec!["x".to_owned()], ..Site::default() };
    let table = Arc::new(SiteTable::from(Vec::from(
        [SiteKind::Raise, SiteKind::RaiseCode, SiteKind::Trace].map(site),
    )));
    let settings = Settings { selection: Selection::all(), keep: 1, buffer: 32 << 10, ..Settings::default() };
    let (requirements, kind) =
        (ChannelRequirements::new(&table), ValueType::new(ScalarType::U32, 1).unwrap());
    let layout = ChannelLayout::new(requirements, 4, &settings);
    let (mut launch_table, mut words) = (LaunchTable::new(layout), vec![0; layout.word_count()]);
    layout.write_settings(&mut words, &settings, &[]);
    let (mut errors, mut traces) = (Vec::new(), Vec::new());
    for (slot, value) in (0..).zip(values) {
        let allocation = launch_table.get_next_allocation(0, requirements, 1).unwrap();
        assert!(launch_table.register_launch(RegisteredLaunch {
            launch: Launch::default(),
            allocation,
            table: table.clone()
        }));
        let [_, sample_requests, _, stride] = allocation.to_kernel_argument(0, 1, false);
        for word in [DIRTY, ERROR_FLAGS + slot, sample_requests, sample_requests + stride] {
            words[word as usize] = 1;
        }
        let value = [Value::new(kind, std::slice::from_ref(value)).unwrap()];
        encode_record(&mut errors, 0, slot, 0, [5, 0, 0], &value);
        encode_record(&mut traces, 2, slot, u64::MAX, [5, 6, 7], &value);
    }
    for (cursor, offset, records) in [
        (FIRST_SAMPLES_CURSOR, layout.records_offset(), errors),
        (SHARD_STATES, layout.traces_offset(), traces),
    ] {
        words[cursor as usize] = records.len() as u32;
        words[offset..][..records.len()].copy_from_slice(&records);
    }
    (launch_table, words)
}

fn read_first_values(records: &[u32]) -> Vec<u32> {
    Records::new(records).flat_map(|record| record.values(1)).map(|value| value.words()[0]).collect()
}

fn arbitrary_word() -> impl Strategy<Value = u32> {
    let head = (0..3u32, 0..12u32).prop_map(|(site, length)| HEAD_DONE | length << HEAD_LENGTH_SHIFT | site);
    prop_oneof![any::<u32>(), 0..4u32, Just(u32::MAX), head]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 3000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn an_intact_channel_reads_back_what_was_written(values in vec(any::<u32>(), 1..=4)) {
        let (mut launch_table, mut words) = build_channel(&values);
        let readback = launch_table.read_channel(&words, true);
        prop_assert_eq!((readback.is_corrupt, readback.lost_sample_count, readback.dropped_trace_count), (false, 0, 0));
        prop_assert_eq!(&read_first_values(&readback.shards[0]), &values);
        prop_assert_eq!(Vec::from_iter(readback.errors.iter().flat_map(|errors| read_first_values(&errors.error_counts[0].records))), values);
        launch_table.reset_channel(&mut words);
        prop_assert_eq!(words, build_channel(&[]).1);
    }

    #[test]
    fn a_corrupt_channel_yields_only_complete_records_of_known_sites(
        overwrites in vec((0..8usize, 0..40usize, prop_oneof![1..3usize, 1..3000usize], vec(arbitrary_word(), 1..5)), 1..6),
        is_complete in any::<bool>(),
    ) {
        let (mut launch_table, mut words) = build_channel(&[1, 2, 3]);
        let (layout, original) = (*launch_table.layout(), words.clone());
        let region_offsets = [0, DIRTY as usize, SHARD_STATES as usize, ERROR_FLAGS as usize, launch_table.get_counter_range().start + MAX_CODES as usize,
            layout.records_offset(), layout.samples_offset(), layout.traces_offset()];
        for (region, offset, length, pattern) in overwrites {
            words[region_offsets[region] + offset..].iter_mut().zip(pattern.iter().cycle()).take(length).for_each(|(word, new)| *word = *new);
        }
        let readback = launch_table.read_channel(&words, is_complete);
        let header = ..HEADER_GUARDS as usize;
        prop_assert!(readback.is_corrupt || words[header] == original[header]);
        let error_counts = Vec::from_iter(readback.errors.iter().flat_map(|errors| &errors.error_counts));
        for error_count in &error_counts {
            prop_assert!(error_count.count > 0 && error_count.site < 2);
            prop_assert!(Records::new(&error_count.records).all(|record| record.site() == error_count.site && record.has_value_count(1)));
        }
        let lengths = error_counts.iter().map(|error_count| error_count.records.len()).chain(readback.shards.iter().map(|shard| shard.len()));
        prop_assert!(lengths.sum::<usize>() <= words.len());
        for record in readback.shards.iter().flat_map(|shard| Records::new(shard)) {
            prop_assert!(record.values(12).all(|value| !value.to_string().is_empty()));
        }
        prop_assert!(launch_table.read_snapshot(&words).all(|(errors, _)| errors.error_counts[0].site < 2));
        launch_table.reset_channel(&mut words);
        prop_assert!(words[ChannelLayout::CONTROL].iter().all(|&word| word == 0));
    }
}
