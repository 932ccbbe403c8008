//! Hashes the memory that `--snapshot` has read, and sends the chunks that the capture does not have yet.

use kernscope_capture::link::{Counter, Message};
use kernscope_capture::{CaptureEntry, NoticeKind, SNAPSHOT_CHUNK_BYTES, SnapshotWindow};
use twox_hash::XxHash3_64;

use super::tracker::Tracker;

/// Past this count the hashes are discarded, so a chunk may be stored again.
const MAX_STORED_HASHES: usize = 1 << 20;

impl Tracker {
    #[inline]
    pub fn has_snapshots(&self) -> bool {
        self.link.config.snapshot_kernels.is_some()
    }

    #[inline]
    pub fn is_snapshot_selected(&self, kernel_name: &str) -> bool {
        let globs = self.link.config.snapshot_kernels.as_ref();
        globs.is_some_and(|globs| globs.matches(&String::from_iter(kernel_name.split_whitespace())))
    }

    pub fn allocate_snapshot_id(&self) -> u64 {
        self.link.counters().allocate_id(Counter::Snapshot)
    }

    pub fn report_missing_snapshot(&self, kernel_name: &str, reason: impl std::fmt::Display) {
        let message = format!("the snapshots of kernel `{kernel_name}` are incomplete: {reason}");
        self.record_notice(NoticeKind::Snapshot, message);
    }

    pub fn record_snapshot_window(&self, window: SnapshotWindow, bytes: &[u8]) {
        let store_chunk = |chunk: &[u8]| {
            let hash = XxHash3_64::oneshot(chunk);
            let mut stored_hashes = self.stored_chunk_hashes.lock();
            if stored_hashes.len() >= MAX_STORED_HASHES {
                stored_hashes.clear();
            }
            if stored_hashes.insert(hash) {
                self.link.send(&Message::SnapshotChunk { hash, bytes: chunk.to_vec() });
            }
            hash
        };
        let hashes = bytes.chunks(SNAPSHOT_CHUNK_BYTES).map(store_chunk).collect();
        self.record_entry(CaptureEntry::SnapshotHashes { window, hashes });
    }
}
