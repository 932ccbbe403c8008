//! Tracks the application's OpenCL objects and its references to them. Drivers reuse handles, so each object gets a
//! unique ID.

use std::any::Any;
use std::collections::VecDeque;
use std::ffi::c_void;
use std::sync::{Arc, Weak};

use kernscope_capture::{Allocation, ObjectId, ObjectKind};
use rustc_hash::FxHashMap;

pub type Handle = *mut c_void;
/// The layer's state for an object, for the kinds that have any. An event shares the state of its queue.
pub type ObjectState = Arc<dyn Any + Send + Sync>;

/// The number of released objects that are retained to detect a use after release.
const MAX_RELEASED_OBJECTS: usize = 1 << 14;

pub(super) struct ObjectEntry {
    pub id: ObjectId,
    pub reference_count: u32,
    byte_count: u64,
    host_site: u32,
    /// Set while the application holds a reference. After that, other objects may keep the state alive.
    state: Option<ObjectState>,
    weak_state: Option<Weak<dyn Any + Send + Sync>>,
    /// Whether the driver has returned the handle to the application again since its last release.
    pub is_borrowed: bool,
    was_retained: bool,
}

#[derive(Default)]
pub struct ObjectTable {
    pub(super) entries: FxHashMap<usize, ObjectEntry>,
    released: VecDeque<(usize, ObjectId)>,
    /// Set once the application can create objects that the layer does not track, possibly at the address of a released
    /// object.
    pub has_untracked_objects: bool,
}

/// The result of an object lookup.
#[derive(Clone)]
pub struct ObjectInfo {
    pub id: ObjectId,
    pub reference_count: u32,
    pub is_released: bool,
    /// Whether the application has ever retained it.
    pub was_retained: bool,
    state: Option<ObjectState>,
}

impl ObjectInfo {
    pub fn has_state(&self) -> bool {
        self.state.is_some()
    }

    #[inline]
    pub fn downcast_state<T: Send + Sync + 'static>(self) -> Option<Arc<T>> {
        self.state?.downcast().ok()
    }
}

impl ObjectTable {
    /// Returns the state of the previous object with this `handle`. Dropping it may call the driver, so the caller must
    /// unlock the table first.
    #[inline]
    #[must_use]
    pub(super) fn insert(
        &mut self,
        handle: Handle,
        id: ObjectId,
        (byte_count, host_site): (u64, u32),
        state: Option<ObjectState>,
    ) -> Option<ObjectState> {
        self.entries
            .insert(
                handle.addr(),
                ObjectEntry {
                    id,
                    reference_count: 1,
                    byte_count,
                    host_site,
                    state,
                    was_retained: false,
                    weak_state: None,
                    is_borrowed: false,
                },
            )?
            .state
    }

    #[inline]
    pub fn find_object(&self, handle: Handle) -> Option<ObjectInfo> {
        let entry = self
            .entries
            .get(&handle.addr())
            .filter(|entry| entry.reference_count > 0 || !self.has_untracked_objects)?;
        let state = entry.state.clone().or_else(|| entry.weak_state.as_ref()?.upgrade());
        Some(ObjectInfo {
            id: entry.id,
            reference_count: entry.reference_count,
            is_released: entry.reference_count == 0 && !entry.is_borrowed,
            was_retained: entry.was_retained,
            state,
        })
    }

    /// Returns the state of each live object whose state is a `T`.
    pub fn list_states<T: Send + Sync + 'static>(&self) -> Vec<Arc<T>> {
        let states =
            self.entries.values().filter_map(|entry| entry.state.as_ref().filter(|state| state.is::<T>()));
        states.filter_map(|state| state.clone().downcast().ok()).collect()
    }

    /// Returns the id and the memory of the object at `handle`, even if it was released.
    pub fn get_allocation(&self, handle: usize) -> Option<(ObjectId, Allocation)> {
        let ObjectEntry { id, byte_count, host_site, .. } = *self.entries.get(&handle)?;
        Some((id, Allocation { bytes: byte_count, offset: 0, allocated_at: host_site, freed_at: None }))
    }

    /// Returns the live SVM allocation that contains `address`.
    pub fn find_svm_allocation(&self, address: u64) -> Option<Allocation> {
        let is_live_svm = |entry: &ObjectEntry| entry.id.kind == ObjectKind::Svm && entry.reference_count > 0;
        self.entries.iter().filter(|(_, entry)| is_live_svm(entry)).find_map(|(&start, entry)| {
            let offset = address.checked_sub(start as u64).filter(|&offset| offset < entry.byte_count)?;
            Some(Allocation { offset, ..self.get_allocation(start)?.1 })
        })
    }

    /// Adds `delta` to the reference count unless the object is already released, and returns the updated object.
    #[inline]
    pub(super) fn adjust_reference_count(&mut self, handle: Handle, delta: i32) -> Option<ObjectInfo> {
        let info = self.find_object(handle)?;
        let entry = self.entries.get_mut(&handle.addr())?;
        let Some(reference_count) =
            entry.reference_count.checked_add_signed(delta).filter(|_| !info.is_released)
        else {
            return Some(ObjectInfo { is_released: true, ..info });
        };
        entry.reference_count = reference_count;
        entry.was_retained |= delta > 0;
        entry.state = info.state.clone().filter(|_| reference_count > 0);
        if reference_count == 0 {
            entry.weak_state = info.state.as_ref().map(Arc::downgrade);
            self.released.push_back((handle.addr(), info.id));
            if self.released.len() > MAX_RELEASED_OBJECTS
                && let Some((oldest_handle, id)) = self.released.pop_front()
                && self
                    .entries
                    .get(&oldest_handle)
                    .is_some_and(|entry| entry.id == id && entry.reference_count == 0)
            {
                self.entries.remove(&oldest_handle);
            }
        }
        Some(ObjectInfo { reference_count, was_retained: info.was_retained || delta > 0, ..info })
    }
}
