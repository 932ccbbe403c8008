//! The stand-in's state for a context: its streams, its kernels and its channel.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use kernscope_core::layout::{SNAPSHOT_MARKERS, SNAPSHOT_WORDS};
use kernscope_runtime::cuda::{ContextResources, Driver, Gpu, Handle};
use parking_lot::{Mutex, RecursiveRwLock, RwLock};
use rustc_hash::FxHashMap;

use super::kernel::TrackedKernel;
use super::launch_log::LaunchLog;
use super::stream::TrackedStream;

/// Streams in use beyond this count have events instead of markers.
pub const MARKER_COUNT: usize = 1024;
/// A stream copies snapshots to the pinned window that has its marker's index. The windows are pinned with the
/// context's other resources, as pinning later could serialize the program's streams.
pub const WINDOW_COUNT: usize = 32;
pub const WINDOW_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct StreamList {
    /// Destroyed streams stay until their commands have completed.
    pub streams: Vec<Arc<TrackedStream>>,
    pub legacy_stream: Option<Arc<TrackedStream>>,
}

pub struct TrackedContext {
    pub id: u64,
    pub handle: Handle,
    pub driver: &'static Driver,
    pub resources: ContextResources,
    pub streams: RecursiveRwLock<StreamList>,
    /// The last command of the legacy default stream, and the last of any stream that synchronizes with it.
    pub last_legacy_command: AtomicU64,
    pub last_blocking_command: AtomicU64,
    /// By `CUfunction` or `CUkernel`.
    pub kernels: RwLock<FxHashMap<Handle, Arc<TrackedKernel>>>,
    /// The channel for modules that the program has not bound itself. It is opened for the first of them.
    pub gpu: Mutex<Option<Gpu>>,
    pub launch_log: Mutex<LaunchLog>,
    /// Set once it has had a fault, or has been destroyed. Its commands are then no longer recorded.
    pub has_ended: AtomicBool,
    pub has_failed_markers: AtomicBool,
}

impl TrackedContext {
    pub fn new(id: u64, handle: Handle, driver: &'static Driver, resources: ContextResources) -> Self {
        Self {
            id,
            handle,
            driver,
            resources,
            streams: RecursiveRwLock::default(),
            last_legacy_command: AtomicU64::new(0),
            last_blocking_command: AtomicU64::new(0),
            kernels: RwLock::default(),
            gpu: Mutex::default(),
            launch_log: Mutex::default(),
            has_ended: AtomicBool::new(false),
            has_failed_markers: AtomicBool::new(false),
        }
    }

    pub fn list_streams(&self) -> Vec<Arc<TrackedStream>> {
        self.streams.read().streams.clone()
    }

    /// Returns the lowest index that none of `streams` has, with its marker and that marker's device address.
    pub fn allocate_marker(&self, streams: &[Arc<TrackedStream>]) -> Option<Marker<'_>> {
        let (markers, address) = self.resources.get_markers()?;
        let mut is_used = [false; MARKER_COUNT];
        streams.iter().filter_map(|stream| stream.marker).for_each(|marker| is_used[marker.index] = true);
        let index = (1..MARKER_COUNT).find(|&index| !is_used[index])?;

        // The first word tells a kernel how many to copy.
        markers[0].fetch_max((index as u32 + 1).min(SNAPSHOT_WORDS - SNAPSHOT_MARKERS), Relaxed);
        markers[index].store(0, Release);
        Some(Marker { index, word: &markers[index], address: address + 4 * index as u64 })
    }
}

/// A word of host memory to which a stream writes the sequence number of its last completed command.
#[derive(Clone, Copy)]
pub struct Marker<'a> {
    pub index: usize,
    word: &'a AtomicU32,
    pub address: u64,
}

impl Marker<'_> {
    /// Returns the full sequence number, which is within 2^31 of `estimate`.
    #[inline]
    pub fn read_sequence(&self, estimate: u64) -> u64 {
        estimate.wrapping_add_signed((self.word.load(Acquire).wrapping_sub(estimate as u32) as i32).into())
    }
}
