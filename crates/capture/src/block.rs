//! A file is a signature, a version, and blocks. Each block has a sync word and checksums, so it is readable alone.

use kernscope_core::Launch;
use serde::{Deserialize, Serialize};

use crate::item_filter::ItemFilter;

pub const VERSION: u32 = 2;
pub(crate) const SIGNATURE: &[u8; 12] = b"KERNSCOPE\r\n\0";
pub(crate) const EXTENSION: &str = "kscope";
const SYNC: u32 = u32::from_le_bytes(*b"KSB2");
/// The stream of entries about the run itself. Each process has one of its own.
pub(crate) const RUN_STREAM: u32 = 0;

/// The kinds of block. The metadata of one is entries, a [`TraceBlock`] or a [`BlobChunk`].
pub(crate) const ENTRY_BLOCK: u32 = 0;
pub(crate) const TRACE_BLOCK: u32 = 1;
pub(crate) const BLOB_BLOCK: u32 = 2;

/// What precedes a block's metadata, which is padded to whole words, and its payload.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Header {
    pub stream: u32,
    /// Counts the file's blocks from 0, and wraps. Format 1 has none.
    pub sequence: Option<u32>,
    pub kind: u32,
    pub metadata_bytes: u32,
    pub payload_bytes: u32,
    pub metadata_crc: u32,
}

impl Header {
    pub const BYTES: usize = 32;
    pub const FORMAT_1_BYTES: usize = 24;

    pub fn encode(&self) -> [u8; Self::BYTES] {
        let sequence = self.sequence.unwrap_or(0);
        let mut words = [
            SYNC,
            self.stream,
            sequence,
            self.kind,
            self.metadata_bytes,
            self.payload_bytes,
            self.metadata_crc,
            0,
        ];
        words[7] = crc32fast::hash(bytemuck::cast_slice(&words[..7]));
        bytemuck::cast(words)
    }

    /// The header that `bytes` start with.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let bytes = bytes.first_chunk::<{ Self::BYTES }>()?;
        let [sync, stream, sequence, kind, metadata_bytes, payload_bytes, metadata_crc, _]: [u32; 8] =
            bytemuck::cast(*bytes);
        let header =
            Self { stream, sequence: Some(sequence), kind, metadata_bytes, payload_bytes, metadata_crc };
        (sync == SYNC && header.encode() == *bytes).then_some(header)
    }

    pub fn is_format_1(&self) -> bool {
        self.sequence.is_none()
    }

    pub fn get_metadata_offset(&self) -> u64 {
        (if self.is_format_1() { Self::FORMAT_1_BYTES } else { Self::BYTES }) as u64
    }

    pub fn get_payload_offset(&self) -> u64 {
        self.get_metadata_offset() + u64::from(self.metadata_bytes).next_multiple_of(4)
    }

    pub fn get_block_size(&self) -> u64 {
        self.get_payload_offset() + u64::from(self.payload_bytes)
    }
}

/// Describes a payload that is a part of a blob: bytes that are too many for an entry.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct BlobChunk {
    /// The writer's own number for the blob.
    pub id: u64,
    /// Of the chunk in the blob, in bytes.
    pub offset: u64,
    pub(crate) crc: u32,
}

/// Describes a block's trace records, so that a reader can skip those that it does not need.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TraceBlock {
    /// The same for all blocks of one readback.
    pub readback_id: u32,
    /// The launches that the records refer to, starting at slot `first_slot`.
    pub launches: Vec<Launch>,
    pub first_slot: u32,
    /// The records, in order. A reader reads and verifies only the segments that it needs.
    pub(crate) segments: Vec<RecordSegment>,
}

/// A sequence of whole records, with its own checksum.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct RecordSegment {
    pub word_count: u32,
    #[serde(with = "postcard::fixint::le")]
    pub crc: u32,
    pub item_filter: ItemFilter,
}
