//! `--check uninit` for global memory: finds the storage behind each memory object, and records the host's writes.
//!
//! A write is recorded before its command is enqueued, and the command waits for the update of the shadow. So a byte is
//! never marked later than it is written. The update depends on nothing, and so adds no wait.

mod launch;
mod storage;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Weak};

use kernscope_capture::{NoticeKind, ObjectKind};
use kernscope_runtime::opencl::driver::{Buffer, Event, Queue};
use opencl_sys::*;
use parking_lot::Mutex;
use storage::Storage;

use super::arguments::borrow_object;
use super::layer::Layer;
use super::queue::TrackedQueue;
use crate::intercept::common::Handle;

/// The commands that update shadows, which the application's command must wait for.
pub type ShadowUpdates = Vec<Arc<Event>>;

/// The layer's state for a buffer, a sub-buffer or an SVM allocation.
struct TrackedMemory {
    storage: Arc<Mutex<Storage>>,
    /// Its bytes in `storage`.
    range: Range<u64>,
    kind: MemoryKind,
    /// The result of [`ShadowState::count_unseen_writes`] when `storage` was created.
    unseen_write_count: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum MemoryKind {
    Buffer,
    SubBuffer,
    Svm,
}

#[derive(Default)]
pub struct ShadowState {
    /// Set once memory has been created under `uninit`, which a running program may enable.
    is_active: AtomicBool,
    /// By start address.
    svm_allocations: Mutex<BTreeMap<usize, Weak<TrackedMemory>>>,
    /// The number of commands that may have written any memory, and of those that may have written any SVM.
    unseen_write_count: AtomicU64,
    unseen_svm_write_count: AtomicU64,
}

impl ShadowState {
    /// Call this for a command that may write any memory object. Reads of them are then counted as unchecked.
    pub fn record_unseen_write(&self) {
        self.unseen_write_count.fetch_add(1, SeqCst);
    }

    fn count_unseen_writes(&self, kind: MemoryKind) -> u64 {
        let svm_count = if kind == MemoryKind::Svm { self.unseen_svm_write_count.load(SeqCst) } else { 0 };
        self.unseen_write_count.load(SeqCst) + svm_count
    }

    fn create_memory(&self, kind: MemoryKind, byte_count: u64) -> TrackedMemory {
        let storage = Arc::new(Mutex::new(Storage::new(byte_count)));
        TrackedMemory {
            storage,
            range: 0..byte_count,
            kind,
            unseen_write_count: self.count_unseen_writes(kind),
        }
    }

    /// Returns the SVM allocation that contains `address`, and the offset in it.
    fn find_svm(&self, address: usize) -> Option<(Arc<TrackedMemory>, usize)> {
        let allocations = self.svm_allocations.lock();
        let (start, memory) = allocations.range(..=address).next_back()?;
        let offset = address - start;
        memory
            .upgrade()
            .filter(|memory| memory.range.contains(&(offset as u64)))
            .map(|memory| (memory, offset))
    }
}

impl Layer {
    #[inline]
    fn has_shadows(&self) -> bool {
        self.shadows.is_active.load(SeqCst)
    }

    /// Returns whether memory that is created now is tracked.
    fn activate_shadows(&self) -> bool {
        let is_enabled = self.scope.read_settings().settings.checks.uninit;
        self.shadows.is_active.fetch_or(is_enabled, SeqCst) || is_enabled
    }

    fn find_memory(&self, handle: Handle) -> Option<Arc<TrackedMemory>> {
        let info = self.objects.lock().find_object(handle);
        info?.downcast_state()
    }

    /// Returns the state for a new buffer. A new image has none, but may be a second view of tracked memory.
    fn create_buffer_state(&self, object: &Buffer, is_external: bool) -> Option<TrackedMemory> {
        let get_size = |name| object.get_info::<usize>(name).ok();
        let parent = match get_size(CL_MEM_ASSOCIATED_MEMOBJECT)? {
            0 => None,
            handle => Some(self.find_memory(handle as Handle)?),
        };
        let is_buffer = object.get_info::<u32>(CL_MEM_TYPE).ok()? == CL_MEM_OBJECT_BUFFER;
        if let Some(parent) = parent.as_ref().filter(|_| is_buffer) {
            let start = get_size(CL_MEM_OFFSET)? as u64;
            let range = start..start + get_size(CL_MEM_SIZE)? as u64;
            return Some(TrackedMemory {
                storage: parent.storage.clone(),
                range,
                kind: MemoryKind::SubBuffer,
                ..**parent
            });
        }

        let svm = get_size(CL_MEM_HOST_PTR).and_then(|address| self.shadows.find_svm(address));
        if let Some(viewed) = parent.or(svm.map(|(memory, _)| memory)) {
            viewed.storage.lock().stop_tracking();
        }
        if !is_buffer {
            return None;
        }

        let memory = self.shadows.create_memory(MemoryKind::Buffer, get_size(CL_MEM_SIZE)? as u64);
        if object.get_info::<u64>(CL_MEM_FLAGS).ok()? & (CL_MEM_COPY_HOST_PTR | CL_MEM_USE_HOST_PTR) != 0 {
            memory.storage.lock().record_write(memory.range.clone());
        } else if is_external {
            memory.storage.lock().stop_tracking();
        }
        Some(memory)
    }

    /// Registers a memory object unless `handle` is null, and returns `handle`. `call_name` has created it, and
    /// `dependency` is its context or its parent.
    ///
    /// # Safety
    /// `handle` must be null or a live memory object.
    pub(super) unsafe fn register_memory(
        &self,
        call_name: &str,
        handle: Handle,
        kind: ObjectKind,
        byte_count: usize,
        dependency: Handle,
    ) -> Handle {
        if handle.is_null() || !self.activate_shadows() {
            return self.register_handle(handle, kind, byte_count, &[dependency]);
        }
        // SAFETY: guaranteed by the caller.
        let object: &Buffer = &*unsafe { borrow_object(handle) };
        // Properties are how a buffer imports the memory of another API.
        let is_external = call_name.contains("FromGL")
            || call_name.ends_with("WithProperties")
                && object.get_info_list::<u64>(CL_MEM_PROPERTIES).is_ok_and(|list| list.len() > 1);
        let state = self.create_buffer_state(object, is_external).map(|memory| Arc::new(memory) as _);
        self.register_object(handle, self.allocate_id(kind), byte_count as u64, &[dependency], state);
        handle
    }

    /// Registers an SVM allocation unless `pointer` is null, and returns `pointer`.
    pub(super) fn register_svm(&self, pointer: Handle, flags: u64, byte_count: usize) -> Handle {
        if pointer.is_null() || !self.activate_shadows() {
            return self.register_handle(pointer, ObjectKind::Svm, byte_count, &[]);
        }
        let memory = Arc::new(self.shadows.create_memory(MemoryKind::Svm, byte_count as u64));
        // The host writes it with no call.
        if flags & CL_MEM_SVM_FINE_GRAIN_BUFFER != 0 {
            memory.storage.lock().stop_tracking();
        }

        let mut allocations = self.shadows.svm_allocations.lock();
        allocations.extract_if(pointer.addr()..pointer.addr() + byte_count, |_, _| true).for_each(drop);
        allocations.insert(pointer.addr(), Arc::downgrade(&memory));
        drop(allocations);
        self.register_object(
            pointer,
            self.allocate_id(ObjectKind::Svm),
            byte_count as u64,
            &[],
            Some(memory),
        );
        pointer
    }

    /// Records that a command on `queue` writes `span`, an offset and a length in `memory`, or all of it.
    fn record_write(
        &self,
        queue: Handle,
        memory: &TrackedMemory,
        span: Option<(usize, usize)>,
    ) -> Option<Arc<Event>> {
        let (offset, length) = span.unwrap_or((0, usize::MAX));
        let start = memory.range.start.saturating_add(offset as u64);
        let end = start.saturating_add(length as u64).min(memory.range.end);
        let (shadow, range) = memory.storage.lock().record_write(start..end)?;

        let info = self.objects.lock().find_object(queue).filter(|info| !info.is_released);
        let fill = info.and_then(|info| info.downcast_state::<TrackedQueue>()).and_then(|_| {
            // SAFETY: the layer tracks `queue` as a live queue.
            let queue: &Queue = &*unsafe { borrow_object(queue) };
            let report_error = |error: &_| {
                let message =
                    format!("`uninit` could not record a write, and stops checking that memory: {error}");
                self.record_notice(NoticeKind::Unchecked, message);
            };
            queue.enqueue_fill(&shadow, range, 1).inspect_err(report_error).ok()
        });
        if fill.is_none() {
            memory.storage.lock().stop_tracking();
        }
        fill.map(Arc::new)
    }

    /// Records that a command on `queue` writes `span` of the memory object `handle`, or all of it.
    #[inline]
    pub(super) fn record_object_write(
        &self,
        queue: Handle,
        handle: Handle,
        span: Option<(usize, usize)>,
    ) -> ShadowUpdates {
        let memory = self.has_shadows().then(|| self.find_memory(handle)).flatten();
        Vec::from_iter(memory.and_then(|memory| self.record_write(queue, &memory, span)))
    }

    /// Records that a command on `queue` writes `byte_count` bytes at `pointer`, which may be in an SVM allocation.
    #[inline]
    pub(super) fn record_pointer_write(
        &self,
        queue: Handle,
        pointer: Handle,
        byte_count: usize,
    ) -> ShadowUpdates {
        let svm = self.has_shadows().then(|| self.shadows.find_svm(pointer.addr())).flatten();
        Vec::from_iter(
            svm.and_then(|(memory, offset)| self.record_write(queue, &memory, Some((offset, byte_count)))),
        )
    }
}
