//! The layer's state in one process.

use std::collections::BTreeSet;
use std::ops::Deref;
use std::sync::Arc;

use kernscope_capture::{CaptureEntry, ObjectKind, WaitTarget};
use kernscope_core::event::Status;
use kernscope_runtime::opencl::driver::Queue;
use opencl_sys::{CL_DEVICE_TYPE, CL_DEVICE_TYPE_CPU};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::call_arguments::describe_current_arguments;
use super::crash::{self, install_crash_handler};
use super::dispatch::get_next_dispatch;
use super::misuse::MisuseChecker;
use super::queue::TrackedQueue;
use super::rules;
use super::shadows::ShadowState;
use super::signatures::SignatureCache;
use super::snapshot::SnapshotState;
use super::watchdog::Watchdog;
use crate::intercept::common::{Handle, PerProcess, Tracker};

static LAYER: PerProcess<Layer> = PerProcess::new();

pub struct Layer {
    tracker: Tracker,
    pub watchdog: Watchdog,
    pub snapshots: SnapshotState,
    pub shadows: ShadowState,
    pub misuse: MisuseChecker,
    pub signatures: SignatureCache,
    /// By kernel name, the arguments that were set on objects which were then released without a launch.
    pub unlaunched_arguments: Mutex<FxHashMap<u32, BTreeSet<u32>>>,
}

impl Deref for Layer {
    type Target = Tracker;

    #[inline]
    fn deref(&self) -> &Tracker {
        &self.tracker
    }
}

extern "C" fn reset_after_fork() {
    LAYER.reset();
}

extern "C" fn handle_crash(signal: std::ffi::c_int) {
    crash::record_and_raise(signal, LAYER.get().map(|layer| (&layer.tracker, &layer.watchdog)));
}

extern "C" fn check_exit() {
    LAYER.get().inspect(|layer| layer.misuse.check_exit(layer));
}

/// Unlike an `atexit` handler, this runs after the destructors of the program's static objects.
#[used]
#[unsafe(link_section = ".fini_array")]
static CHECK_EXIT: extern "C" fn() = check_exit;

pub extern "C" fn stop_watchdog() {
    LAYER.get().inspect(|layer| layer.watchdog.ticker.stop());
}

impl Layer {
    /// Returns this process's layer, or `None` if there is no supervisor and calls are only forwarded.
    #[inline]
    pub fn current() -> Option<&'static Self> {
        LAYER.get().or_else(|| LAYER.initialize(Self::connect))
    }

    #[inline]
    pub fn get_if_connected() -> Option<&'static Self> {
        LAYER.get()
    }

    fn connect() -> Option<Self> {
        // SAFETY: the handler only stores to atomics, which is allowed in a forked child.
        unsafe { libc::pthread_atfork(None, None, Some(reset_after_fork)) };
        let tracker = Tracker::connect(|kind| rules::get_invalid_object_status(kind).into())?;
        // PoCL's compiler installs a handler before there is a queue, and passes signals on to the one before it.
        install_crash_handler(handle_crash);
        Some(Self {
            tracker,
            watchdog: Watchdog::new(stop_watchdog),
            snapshots: SnapshotState::default(),
            shadows: ShadowState::default(),
            misuse: MisuseChecker::default(),
            signatures: SignatureCache::default(),
            unlaunched_arguments: Mutex::default(),
        })
    }

    #[cold]
    pub fn record_failure(&self, call_name: &str, status: Status, explanation: Option<String>) {
        let explanation = explanation.unwrap_or_else(|| {
            let arguments = describe_current_arguments(self).map(|arguments| format!("\n{arguments}"));
            rules::describe_rule(call_name, status).to_owned() + &arguments.unwrap_or_default()
        });
        self.record_failed_call(call_name, status.into(), explanation);
    }

    /// Returns `status` unchanged, and records a failure if it is nonzero.
    #[inline]
    pub fn check_status(
        &self,
        call_name: &str,
        status: i32,
        explain: impl FnOnce(Status) -> Option<String>,
    ) -> i32 {
        if status != 0 {
            self.record_failure(call_name, Status(status), explain(Status(status)));
        }
        status
    }

    /// Records that the application's call flushes `queue`, and returns the commands so far.
    pub(super) fn flush_queue(&self, queue: &TrackedQueue) -> WaitTarget {
        self.misuse.flush_queue(queue.id);
        queue.record_flush(self, 0)
    }

    /// Starts tracking a queue.
    ///
    /// # Safety
    /// `handle` must be null or a live queue.
    pub(super) unsafe fn track_queue(
        &'static self,
        handle: Handle,
        original_properties: Option<Vec<u64>>,
    ) -> Option<Arc<TrackedQueue>> {
        // SAFETY: the caller guarantees that `handle` is null or a live queue.
        let queue = unsafe { Queue::borrow_raw(get_next_dispatch(), handle) };
        let (context, device, in_order) =
            (queue.get_context().ok()?, queue.get_device().ok()?, queue.is_in_order().ok()?);
        let object = self.allocate_id(ObjectKind::Queue);
        let is_cpu = device.get_info::<u64>(CL_DEVICE_TYPE).is_ok_and(|bits| bits & CL_DEVICE_TYPE_CPU != 0);
        if is_cpu {
            self.record_entry(CaptureEntry::CpuQueue { id: object.number });
        }
        let has_crash_handler = is_cpu && install_crash_handler(handle_crash);
        let watched = Arc::new(TrackedQueue::new(
            object.number,
            device.raw().addr(),
            in_order,
            is_cpu,
            has_crash_handler,
            original_properties,
        ));
        let context_id = self.objects.lock().find_object(context.raw()).map_or(0, |info| info.id.number);
        self.record_entry(CaptureEntry::Queue {
            id: object.number,
            context: context_id,
            in_order,
            device: device.get_name(),
        });
        self.register_object(handle, object, 0, &[context.raw()], Some(watched.clone()));
        self.watchdog.add_queue(self, watched.clone());
        Some(watched)
    }
}
