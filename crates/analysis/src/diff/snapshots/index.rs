//! Indexes the snapshots of a capture. Chunks stay on disk until they are compared.

use std::collections::BTreeMap;
use std::rc::Rc;

use kernscope_capture::{
    BlobLocation, CaptureEntry, CaptureFile, SNAPSHOT_CHUNK_BYTES, SnapshotLaunch, SnapshotPhase, Stream,
};
use rustc_hash::{FxHashMap, FxHashSet};

/// A snapshot's id, an argument's index, a phase and an offset.
type WindowKey = (u64, u32, SnapshotPhase, u64);

pub(super) struct Chunk {
    pub offset: u64,
    pub hash: u64,
}

pub(super) struct ProcessSnapshots<'a> {
    pub rank: Option<u32>,
    /// In the order of their numbers.
    pub launches: Vec<SnapshotLaunch>,
    /// Each window's byte count and hashes. Equal lists of hashes are shared.
    windows: BTreeMap<WindowKey, (u64, Rc<[u64]>)>,
    blobs: FxHashMap<u64, BlobLocation>,
    stream: Stream<'a>,
}

impl<'a> ProcessSnapshots<'a> {
    fn from_stream(stream: Stream<'a>, rank: Option<u32>) -> Self {
        let mut launches = Vec::new();
        let mut windows = BTreeMap::new();
        let mut distinct_lists = FxHashSet::<Rc<[u64]>>::default();
        stream.for_each_entry(|entry| match entry {
            CaptureEntry::SnapshotLaunch(launch) => launches.push(*launch),
            CaptureEntry::SnapshotHashes { window, hashes } => {
                let hashes = distinct_lists.get(&hashes[..]).cloned().unwrap_or_else(|| hashes.into());
                distinct_lists.insert(hashes.clone());
                let key = (window.snapshot_id, window.argument_index, window.phase, window.offset);
                windows.insert(key, (window.byte_count, hashes));
            }
            _ => {}
        });
        launches.sort_by_key(|launch| launch.launch);
        Self { rank, launches, windows, blobs: stream.locate_blobs().collect(), stream }
    }

    /// Returns the processes of `files` that have a snapshot.
    pub fn list_processes(files: &'a [CaptureFile]) -> Vec<Self> {
        let processes =
            files.iter().flat_map(|file| file.streams().map(|stream| Self::from_stream(stream, file.rank())));
        processes.filter(|process| !process.launches.is_empty()).collect()
    }

    /// Returns `None` unless the chunks cover all `byte_count` bytes of the argument.
    pub fn list_chunks(
        &self,
        (snapshot_id, argument_index): (u64, u32),
        phase: SnapshotPhase,
        byte_count: u64,
    ) -> Option<Vec<Chunk>> {
        let make_key = |offset| (snapshot_id, argument_index, phase, offset);
        let mut chunks = Vec::new();
        let mut end_offset = 0u64;
        for (&(.., offset), (window_bytes, hashes)) in self.windows.range(make_key(0)..=make_key(u64::MAX)) {
            if offset != end_offset
                || window_bytes.div_ceil(SNAPSHOT_CHUNK_BYTES as u64) != hashes.len() as u64
            {
                return None;
            }
            end_offset = offset.checked_add(*window_bytes)?;
            let offsets = (offset..end_offset).step_by(SNAPSHOT_CHUNK_BYTES);
            chunks.extend(offsets.zip(hashes.iter()).map(|(offset, &hash)| Chunk { offset, hash }));
        }
        (end_offset == byte_count).then_some(chunks)
    }

    /// Returns `None` if the chunk was not stored, or is damaged.
    pub fn read_chunk(&self, chunk: &Chunk) -> Option<Vec<u8>> {
        self.stream.read_blob_chunk(*self.blobs.get(&chunk.hash)?)
    }
}
