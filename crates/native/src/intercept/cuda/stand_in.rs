//! The stand-in's state in one process.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use kernscope_capture::{CaptureEntry, Failure, ObjectId, ObjectKind};
use kernscope_core::event::{Api, ApiStatus};
use kernscope_runtime::cuda::{Driver, Handle, Vendor};
use parking_lot::{Mutex, RwLock};
use rustc_hash::FxHashMap;

use super::allocations::AllocationTable;
use super::context::TrackedContext;
use super::core_dump::CoreDump;
use super::kernel::GraphKernels;
use super::stream::TrackedStream;
use crate::intercept::common::{PerProcess, Ticker, Tracker};

const INVALID_HANDLE: i32 = 400;

static STAND_IN: PerProcess<StandIn> = PerProcess::new();
/// It changes whenever a handle may come to mean another stream, and so invalidates every thread's cache.
pub static STREAM_GENERATION: AtomicU64 = AtomicU64::new(0);

/// The command that last recorded an event.
#[derive(Clone)]
pub struct RecordedEvent {
    pub stream: Arc<TrackedStream>,
    pub id: u64,
}

pub struct StandIn {
    tracker: Tracker,
    /// A context is never freed, so that its streams and its threads' caches can refer to it.
    pub contexts: RwLock<FxHashMap<Handle, &'static TrackedContext>>,
    /// The streams that the program has created and used.
    pub streams: RwLock<FxHashMap<Handle, Arc<TrackedStream>>>,
    pub events: Mutex<FxHashMap<Handle, RecordedEvent>>,
    /// The streams and events that the program must destroy, each with its context.
    pub owned_handles: Mutex<FxHashMap<Handle, (ObjectId, Handle)>>,
    pub graphs: Mutex<FxHashMap<Handle, Arc<GraphKernels>>>,
    pub allocations: Mutex<AllocationTable>,
    /// By device, the program's references to its primary context, and that context.
    pub primary_contexts: Mutex<FxHashMap<i32, (u32, Handle)>>,
    /// The number of stream captures in progress. A reader keeps one from beginning.
    pub capture_count: RwLock<u32>,
    /// A framework's last failed allocation and its size, while the framework may yet retry it.
    pub failed_allocation: Mutex<Option<(u64, Failure)>>,
    /// By context, the number of `cuCtxAttach` calls that no `cuCtxDetach` has undone.
    pub attach_counts: Mutex<FxHashMap<Handle, u32>>,
    /// By function, what `cuFuncSetBlockShape` has set.
    pub block_sizes: Mutex<FxHashMap<Handle, [u32; 3]>>,
    pub is_exiting: AtomicBool,
    pub ticker: Ticker,
    pub core_dump: Option<CoreDump>,
}

impl Deref for StandIn {
    type Target = Tracker;

    #[inline]
    fn deref(&self) -> &Tracker {
        &self.tracker
    }
}

pub fn to_api_status(code: i32) -> ApiStatus {
    ApiStatus { api: Api::Cuda, code }
}

extern "C" fn reset_after_fork() {
    STAND_IN.reset();
    STREAM_GENERATION.fetch_add(1, Relaxed);
}

impl StandIn {
    /// Returns this process's stand-in, or `None` if there is no supervisor and calls are only forwarded.
    #[inline]
    pub fn current() -> Option<&'static Self> {
        STAND_IN.get().or_else(|| STAND_IN.initialize(Self::connect))
    }

    pub fn get_if_connected() -> Option<&'static Self> {
        STAND_IN.get()
    }

    fn connect() -> Option<Self> {
        // SAFETY: the handler only stores to atomics, which is allowed in a forked child.
        unsafe { libc::pthread_atfork(None, None, Some(reset_after_fork)) };
        let tracker = Tracker::connect(|_| to_api_status(INVALID_HANDLE))?;
        Some(Self {
            core_dump: tracker.link.config.core_dump_directory.as_deref().map(CoreDump::new),
            tracker,
            contexts: RwLock::default(),
            streams: RwLock::default(),
            events: Mutex::default(),
            owned_handles: Mutex::default(),
            graphs: Mutex::default(),
            allocations: Mutex::default(),
            primary_contexts: Mutex::default(),
            capture_count: RwLock::default(),
            failed_allocation: Mutex::default(),
            attach_counts: Mutex::default(),
            block_sizes: Mutex::default(),
            is_exiting: AtomicBool::new(false),
            ticker: Ticker::default(),
        })
    }

    /// The real driver. Loading it calls [`Self::current`], so it cannot be part of `connect`.
    #[inline]
    pub fn get_driver(&self) -> Option<&'static Driver> {
        Driver::find(Vendor::Cuda)
    }

    pub fn get_current_handle(&self) -> Handle {
        self.get_driver().map_or(0, Driver::get_current_context)
    }

    pub fn list_contexts(&self) -> Vec<&'static TrackedContext> {
        self.contexts.read().values().copied().collect()
    }

    pub fn record_creation(&self, kind: ObjectKind, bytes: u64, host_site: u32) -> ObjectId {
        let object = self.allocate_id(kind);
        self.record_entry(CaptureEntry::Created { object, host_site, bytes, retained_objects: Vec::new() });
        object
    }

    pub fn record_release(&self, object: ObjectId) {
        self.record_entry(CaptureEntry::References { object, count: 0 });
    }

    /// Tracks a new stream or event, unless a framework has created it for a pool of its own.
    pub fn track_handle(&self, handle: Handle, kind: ObjectKind) {
        if !self.is_call_from_framework() {
            let object = self.record_creation(kind, 0, self.get_host_site());
            self.owned_handles.lock().insert(handle, (object, self.get_current_handle()));
        }
    }

    pub fn release_handle(&self, handle: Handle) {
        self.owned_handles.lock().remove(&handle).inspect(|(object, _)| self.record_release(*object));
    }
}
