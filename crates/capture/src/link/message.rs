//! The messages between a process and its supervisor. Both sides must be of the same version.

use std::path::PathBuf;

use kernscope_core::{
    ChannelLayout, Checks, CounterAllocation, Launch, Readback, Selection, Settings, Stages,
};
use serde::{Deserialize, Serialize};

use crate::{CaptureEntry, LaunchCounts, Wait, Waiter};

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// The response is a [`SessionConfig`] and the process's ring. `image_id` changes with each `exec`, so the layer
    /// and the library in one process share one ring.
    Hello { image_id: u128, program: String },
    /// The response is the channel's memory. `is_shared` is true if the device writes directly to it.
    Channel { id: u32, layout: ChannelLayout, is_shared: bool },
    /// From a reader of the capture. The response is the file's length, once all messages so far are in it.
    Flush,
    /// The response is the file of the block's excerpt, or why there is none.
    FinishWatch { id: u64 },
}

/// Starts an excerpt of what a process and its descendants record.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WatchRequest {
    pub id: u64,
    pub selection: Selection,
    pub last_earlier_launch: u64,
    pub earlier_launch_counts: LaunchCounts,
}

/// What the Python module adds to the run's settings.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Overrides {
    pub selection: Selection,
    pub checks: Checks,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SessionConfig {
    pub settings: Settings,
    /// A per-user directory, with `kernscope.h` under `include` and data cached between runs.
    pub cache_directory: PathBuf,
    /// Where the CUDA driver dumps a faulting kernel, under `--core-dump`.
    pub core_dump_directory: Option<PathBuf>,
    /// The globs of `--snapshot`, which match kernel names that have their spaces removed.
    pub snapshot_kernels: Option<Stages>,
}

/// A return address, relative to its module.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Frame {
    pub module: PathBuf,
    pub address: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Message<'a> {
    Entry(CaptureEntry),
    /// A host site for the supervisor to resolve, innermost frame first.
    Stack {
        id: u32,
        frames: Vec<Frame>,
    },
    /// A launch is about to use the channel.
    LaunchRegistered {
        channel: u32,
        launch: Launch,
        allocation: CounterAllocation,
    },
    /// The channel's launches have ended, and this is what they reported. More trace records are in the ranges `shards`
    /// of the channel, which the supervisor zeroes. The channel is free again once this has been handled.
    Readback {
        channel: u32,
        readback: Readback<'a>,
        shards: Vec<std::ops::Range<usize>>,
    },
    Closed {
        channel: u32,
    },
    WaitStarted {
        waiter: Waiter,
        wait: Wait,
    },
    WaitEnded {
        waiter: Waiter,
    },
    SnapshotChunk {
        hash: u64,
        #[serde(with = "serde_bytes")]
        bytes: Vec<u8>,
    },
    WatchStarted(Box<WatchRequest>),
    WatchCancelled {
        id: u64,
    },
}
