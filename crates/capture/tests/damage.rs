//! Tests the reader on truncated, corrupted and arbitrary captures.

use std::path::Path;

use kernscope_capture::{Capture, CaptureEntry, Notice, NoticeKind, ReadError, Run, VERSION, Writer};
use kernscope_core::{Items, Launch, Readback, Records, encode_record};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

const BLOCK_COUNT: u32 = 6;

#[derive(Debug, Default, PartialEq)]
struct Content {
    entries: Vec<CaptureEntry>,
    items: Vec<u64>,
    notices: Vec<Notice>,
}

fn build_valid_file() -> Vec<u8> {
    let directory = tempfile::tempdir().unwrap();
    let mut writer = Writer::create(directory.path(), Run::default(), u64::MAX).unwrap();
    let stream = writer.open_stream();
    for id in 0..BLOCK_COUNT {
        writer.write_entry(stream, &CaptureEntry::KernelName { id, name: format!("kernel {id}") });
        let mut words = Vec::new();
        (0..5).for_each(|item| encode_record(&mut words, 0, 0, u64::from(5 * id + item), [0; 3], &[]));
        let readback =
            Readback { launches: vec![Launch::default()], shards: vec![words.into()], ..Readback::default() };
        writer.write_readback(stream, readback).for_each(|entry| writer.write_entry(stream, &entry));
    }
    writer.finish();
    std::fs::read(directory.path().join("run.kscope")).unwrap()
}

fn read_directory(directory: &Path) -> Result<Content, ReadError> {
    let (file, mut content) = (Capture::open(directory)?.files().next().unwrap()?, Content::default());
    for stream in file.streams() {
        stream.for_each_entry(|entry| content.entries.push(entry));
        stream.for_each_trace_segment(&Items::default(), |_, words| {
            content.items.extend(Records::new(words).map(|record| record.key()));
            Ok::<_, ReadError>(())
        })?;
    }
    Ok(Content { notices: file.list_notices(), ..content })
}

fn read_capture(bytes: &[u8]) -> Result<Content, ReadError> {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("run.kscope"), bytes).unwrap();
    read_directory(directory.path())
}

fn has_damage_notice(content: &Content) -> bool {
    content.notices.iter().any(|notice| notice.kind == NoticeKind::Damaged)
}

#[test]
fn a_truncated_file_yields_its_prefix_and_a_notice() {
    let bytes = build_valid_file();
    let intact = read_capture(&bytes).unwrap();
    assert_eq!((&intact.items, intact.notices.len()), (&Vec::from_iter(0..30), 0));
    let mut max_item_count = 0;
    for length in 0..bytes.len() {
        let truncated = read_capture(&bytes[..length]).unwrap();
        assert!(
            truncated == intact || has_damage_notice(&truncated),
            "only truncated padding may produce no notice"
        );
        assert!(intact.entries.starts_with(&truncated.entries) && intact.items.starts_with(&truncated.items));
        assert!(truncated.items.len() >= std::mem::replace(&mut max_item_count, truncated.items.len()));
    }
    assert_eq!(max_item_count, 30);
}

#[test]
fn a_newer_format_is_rejected() {
    let mut bytes = build_valid_file();
    bytes[12..16].copy_from_slice(&(VERSION + 1).to_le_bytes());
    assert!(matches!(read_capture(&bytes), Err(ReadError::UnsupportedVersion { .. })));
}

/// A block with valid checksums, for any `entries` and any `declared_record_bytes`.
fn encode_block(stream: u32, kind: u32, entries: &[u8], declared_record_bytes: u32) -> Vec<u8> {
    // It follows the blocks of the run's start and end, of the process's last entries, and two for each readback.
    let sequence = 3 + 2 * BLOCK_COUNT;
    let header = [
        u32::from_le_bytes(*b"KSB2"),
        stream,
        sequence,
        kind,
        entries.len() as u32,
        declared_record_bytes,
        crc32fast::hash(entries),
    ];
    let mut bytes = header.map(u32::to_le_bytes).concat();
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    bytes.extend(entries);
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

#[test]
fn data_of_a_newer_release_is_skipped_with_a_notice() {
    let complete = read_capture(&build_valid_file()).unwrap();
    // An entry with tag 120, then one of tag 1, which has no fields.
    let unknown_entry = encode_block(1, 0, &[3, 120, 7, 7, 1, 1], 0);
    let unknown_kind = encode_block(1, 9, &[1, 1], 0);

    for (appended, known_entry_count) in [(unknown_entry, 1), (unknown_kind, 0)] {
        let extended = read_capture(&[build_valid_file(), appended].concat()).unwrap();
        assert_eq!(extended.entries.len(), complete.entries.len() + known_entry_count);
        assert_eq!(
            Vec::from_iter(extended.notices.iter().map(|notice| notice.kind)),
            [NoticeKind::Unsupported]
        );
    }
}

#[test]
fn missing_block_is_reported() {
    let mut bytes = build_valid_file();
    let starts = Vec::from_iter((0..bytes.len()).filter(|&start| bytes[start..].starts_with(b"KSB2")));
    bytes.drain(starts[2]..starts[3]);

    let content = read_capture(&bytes).unwrap();
    assert_eq!(content.items, Vec::from_iter(5..30));
    assert!(content.notices[0].message.contains("1 gap(s)"), "{:?}", content.notices);
}

#[test]
fn settings_and_blobs_are_read_as_written() {
    let directory = tempfile::tempdir().unwrap();
    let mut run = Run::default();
    (run.settings.keep, run.settings.printf) = (7, true);
    let blob = Vec::from_iter((0..(2 << 20) + 3).map(|index| (index % 251) as u8));

    let mut writer = Writer::create(directory.path(), run.clone(), 3 << 20).unwrap();
    let stream = writer.open_stream();
    assert!(writer.write_blob(stream, 5, &blob));
    assert!(!writer.write_blob(stream, 6, &blob));
    writer.finish();

    let file = Capture::open(directory.path()).unwrap().files().next().unwrap().unwrap();
    let mut joined = Vec::new();
    file.streams().next().unwrap().read_blobs(|chunk, bytes| {
        assert_eq!((chunk.id, chunk.offset), (5, joined.len() as u64));
        joined.extend_from_slice(bytes);
    });
    assert!(joined == blob && file.run() == &run && file.list_notices().is_empty());
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 3000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn corruption_loses_only_the_affected_blocks_and_adds_no_data(index in any::<Index>(), noise in vec(any::<u8>(), 1..20)) {
        let mut bytes = build_valid_file();
        let (intact, offset) = (read_capture(&bytes).unwrap(), 16 + index.index(bytes.len() - 16));
        bytes[offset..].iter_mut().zip(noise).for_each(|(byte, noise)| *byte = noise);
        let damaged = read_capture(&bytes).unwrap();
        prop_assert!(damaged == intact || has_damage_notice(&damaged));
        prop_assert!(damaged.entries.iter().all(|entry| intact.entries.contains(entry)) && damaged.entries.len() + 3 >= intact.entries.len());
        prop_assert!(damaged.items.is_sorted() && damaged.items.len() >= 25 && damaged.items.iter().all(|&item| item < 30));
    }

    #[test]
    fn arbitrary_blocks_leave_the_valid_ones_readable(
        blocks in vec((0..3u32, vec(prop_oneof![0..26u8, 0..2u8, Just(0xff), any::<u8>()], 0..60), prop_oneof![3 => Just(0), 1 => any::<u32>()]), 1..5),
    ) {
        let mut bytes = build_valid_file();
        let intact = read_capture(&bytes).unwrap();
        bytes.extend(blocks.iter().flat_map(|(stream, entries, records)| encode_block(*stream, u32::from(*records > 0), entries, *records)));
        let extended = read_capture(&bytes).unwrap();
        prop_assert!(extended.entries.starts_with(&intact.entries) && extended.items.starts_with(&intact.items));
    }
}
