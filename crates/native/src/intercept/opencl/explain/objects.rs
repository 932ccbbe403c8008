//! Borrows the arguments of a failed call, which may be any pointer, if they are live objects.

use std::mem::ManuallyDrop;

use kernscope_capture::ObjectKind;
use kernscope_runtime::opencl::driver::{Buffer, Context, Event, Kind, Object, Queue};

use super::super::arguments::borrow_object;
use crate::intercept::common::{Handle, Tracker};

/// Returns the object of `handle` if the application holds a reference to it, and it is of one of `kinds`.
fn find_live_object<K: Kind>(
    tracker: &Tracker,
    handle: Handle,
    kinds: &[ObjectKind],
) -> Option<ManuallyDrop<Object<K>>> {
    let info = tracker.objects.lock().find_object(handle)?;
    // SAFETY: the application's reference keeps the object alive during its call, and `kinds` are those of `K`.
    (info.reference_count > 0 && kinds.contains(&info.id.kind)).then(|| unsafe { borrow_object(handle) })
}

pub fn find_context(tracker: &Tracker, handle: Handle) -> Option<ManuallyDrop<Context>> {
    find_live_object(tracker, handle, &[ObjectKind::Context])
}

pub fn find_queue(tracker: &Tracker, handle: Handle) -> Option<ManuallyDrop<Queue>> {
    find_live_object(tracker, handle, &[ObjectKind::Queue])
}

pub fn find_event(tracker: &Tracker, handle: Handle) -> Option<ManuallyDrop<Event>> {
    find_live_object(tracker, handle, &[ObjectKind::Event])
}

pub fn find_memory(tracker: &Tracker, handle: Handle) -> Option<ManuallyDrop<Buffer>> {
    find_live_object(tracker, handle, &[ObjectKind::Buffer, ObjectKind::Image])
}
