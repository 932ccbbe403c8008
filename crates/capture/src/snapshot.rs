//! The entries of `--snapshot`: the memory of a launch's arguments, before and after it, as hashes of chunks.
//!
//! Each distinct chunk is stored once in its process's stream, as the blob whose id is the chunk's hash.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// The size of every chunk but the last of a [`SnapshotWindow`].
pub const SNAPSHOT_CHUNK_BYTES: usize = 64 << 10;

/// A selected launch that the driver has accepted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SnapshotLaunch {
    /// What its windows refer to. A launch number cannot serve, as that of a rejected launch is reused.
    pub id: u64,
    pub launch: u64,
    pub kernel: String,
    pub arguments: Vec<SnapshotArgument>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SnapshotArgument {
    pub name: Option<String>,
    pub value: SnapshotValue,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum SnapshotValue {
    /// Local memory, a sampler, a null pointer, or memory that a notice reports as unreadable.
    Omitted,
    /// The first 8 bytes of an argument that is passed by value.
    Scalar(u64),
    Memory(SnapshotMemory),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SnapshotMemory {
    /// Equal for arguments that are parts of one allocation.
    pub allocation: u64,
    pub byte_count: u64,
    /// The [`kernscope_core::ValueType::code`] of an element or a pixel, if it is known.
    pub element_type: Option<u32>,
    /// An image's size in pixels. The layers of an array are its last dimension.
    pub image_size: Option<[u64; 3]>,
    /// The bytes that anything but a selected launch may have written, in ascending order.
    pub initialized_ranges: Vec<Range<u64>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum SnapshotPhase {
    BeforeLaunch,
    AfterLaunch,
}

/// Identifies the contiguous part of an argument's memory that one transfer reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SnapshotWindow {
    pub snapshot_id: u64,
    pub argument_index: u32,
    pub phase: SnapshotPhase,
    pub offset: u64,
    pub byte_count: u64,
}
