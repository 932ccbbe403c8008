//! Records each object's creation and references, and reports its use after release.

use std::sync::Arc;

use kernscope_capture::link::Counter;
use kernscope_capture::{CaptureEntry, ObjectId, ObjectKind};

use super::objects::{Handle, ObjectInfo, ObjectState};
use super::tracker::Tracker;

impl Tracker {
    #[inline]
    pub fn allocate_id(&self, kind: ObjectKind) -> ObjectId {
        ObjectId { kind, number: self.link.counters().allocate_id(Counter::Object(kind)) }
    }

    /// Registers an object that the application has just created. The object keeps its `dependencies` alive.
    pub fn register_object(
        &self,
        handle: Handle,
        object: ObjectId,
        byte_count: u64,
        dependencies: &[Handle],
        state: Option<ObjectState>,
    ) {
        let host_site = self.get_host_site();
        let mut objects = self.objects.lock();
        let dependencies = dependencies
            .iter()
            .filter_map(|&dependency| objects.entries.get(&dependency.addr()))
            .map(|entry| entry.id)
            .collect();
        let replaced = objects.insert(handle, object, (byte_count, host_site), state);
        drop(objects);
        drop(replaced);
        self.record_entry(CaptureEntry::Created {
            object,
            host_site,
            bytes: byte_count,
            retained_objects: dependencies,
        });
    }

    /// Registers an event that is returned to the application. Its command's capture entry has already recorded it.
    #[inline]
    pub fn register_event(&self, handle: Handle, id: u64, queue: Option<ObjectState>) {
        let replaced = self.objects.lock().insert(handle, ObjectId::event(id), (0, 0), queue);
        drop(replaced);
    }

    /// Registers `handle` as an object with no layer state, unless it is null, and returns it.
    pub fn register_handle(
        &self,
        handle: Handle,
        kind: ObjectKind,
        byte_count: usize,
        dependencies: &[Handle],
    ) -> Handle {
        if !handle.is_null() {
            self.register_object(handle, self.allocate_id(kind), byte_count as u64, dependencies, None);
        }
        handle
    }

    /// Reports a kernel argument that is a released buffer or image. A scalar argument can have any value, so a match
    /// with the address of another kind of object is ignored.
    #[inline]
    pub fn check_kernel_argument(&self, call_name: &str, value: Handle) {
        let info = self.objects.lock().find_object(value);
        if let Some(info) = info
            .filter(|info| info.is_released && matches!(info.id.kind, ObjectKind::Buffer | ObjectKind::Image))
        {
            self.report_use_after_release(call_name, info.id);
        }
    }

    #[cold]
    fn report_use_after_release(&self, call_name: &str, ObjectId { kind, number }: ObjectId) {
        self.record_failed_call(
            call_name,
            (self.get_invalid_handle_status)(kind),
            format!("the program had already released its last reference to {kind} {number}"),
        );
    }

    /// Looks up an object that `call_name` is about to use, and reports a use after release.
    #[inline]
    pub fn check_object(&self, call_name: &str, handle: Handle) -> Option<ObjectInfo> {
        let info = self.objects.lock().find_object(handle)?;
        if info.is_released {
            self.report_use_after_release(call_name, info.id);
        }
        Some(info)
    }

    /// Like [`Self::check_object`], but returns the layer's state for the object.
    #[inline]
    pub fn get_object_state<T: Send + Sync + 'static>(
        &self,
        call_name: &str,
        handle: Handle,
    ) -> Option<Arc<T>> {
        self.check_object(call_name, handle)?.downcast_state()
    }

    /// Records a retain or release. Call it before the driver's function, after which `handle` may be reused.
    #[inline]
    pub fn record_reference_change(&self, call_name: &str, handle: Handle, delta: i32) -> Option<ObjectInfo> {
        let mut objects = self.objects.lock();
        let info = objects.adjust_reference_count(handle, delta)?;
        if info.is_released {
            drop(objects);
            self.report_use_after_release(call_name, info.id);
        } else {
            self.record_entry(CaptureEntry::References { object: info.id, count: info.reference_count });
            drop(objects);
            if info.was_retained && info.reference_count > 0 {
                let host_site = self.get_host_site();
                self.record_entry(CaptureEntry::ReferenceChange {
                    object: info.id,
                    host_site,
                    delta: delta.into(),
                });
            }
        }
        Some(info)
    }

    /// Records that the driver has returned `handle` to the application, so it is valid even if it was released.
    pub fn mark_borrowed(&self, handle: Handle) {
        if let Some(entry) =
            self.objects.lock().entries.get_mut(&handle.addr()).filter(|entry| entry.reference_count == 0)
        {
            entry.is_borrowed = true;
        }
    }

    /// Records that the driver will pass `handle` to the application later, possibly after its last release.
    pub fn mark_permanently_borrowed(&self, handle: Handle) {
        self.objects.lock().entries.entry(handle.addr()).and_modify(|entry| entry.is_borrowed = true);
    }
}
