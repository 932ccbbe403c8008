//! Makes whatever waits for a launch also wait for the reads after it, so that nothing changes or frees the memory
//! while it is read. Those reads depend only on the launch, so this can only delay the application.

use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use kernscope_runtime::opencl::driver::Event;
use opencl_sys::{CL_COMPLETE, CL_SUCCESS, cl_event};

use super::super::arguments::{borrow_object, borrow_slice};
use super::super::dispatch::get_next_dispatch;
use super::super::layer::Layer;
use super::super::queue::TrackedQueue;
use crate::intercept::common::Handle;

type EventCallback = unsafe extern "C" fn(Handle, i32, Handle);

/// The application's wait list, with commands of the layer added to it. It must live until the call returns.
pub struct WaitList {
    original: (u32, *const cl_event),
    /// Empty if nothing was added.
    extended: Vec<cl_event>,
    added_events: Vec<Arc<Event>>,
    queue: Option<Arc<TrackedQueue>>,
}

impl WaitList {
    /// Adds `events`, unless the application's list is invalid: the driver must see that unchanged, to reject it.
    #[inline]
    pub fn append(mut self, events: Vec<Arc<Event>>) -> Self {
        let (count, pointer) = self.original;
        if events.is_empty() || (count == 0) != pointer.is_null() {
            return self;
        }
        self.added_events.extend(events);
        // SAFETY: the caller of `extend_wait_list` guarantees that this is the application's wait list.
        let original = unsafe { borrow_slice(pointer, count) }.iter().copied();
        self.extended = original.chain(self.added_events.iter().map(|event| event.raw())).collect();
        self
    }

    #[inline]
    pub fn as_raw(&self) -> (u32, *const cl_event) {
        if self.extended.is_empty() {
            self.original
        } else {
            (self.extended.len() as u32, self.extended.as_ptr())
        }
    }
}

impl Drop for WaitList {
    #[inline]
    fn drop(&mut self) {
        self.queue.as_ref().map(|queue| queue.staging.dependent_call_counts[1].fetch_add(1, SeqCst));
    }
}

struct DeferredCallback {
    callback: EventCallback,
    launch_event: Event,
    user_data: Handle,
}

unsafe extern "C" fn run_deferred_callback(_: cl_event, read_status: i32, deferred: *mut c_void) {
    // SAFETY: `deferred` came from `Box::into_raw`, the driver calls this once, and the rest is the application's.
    unsafe {
        let DeferredCallback { callback, launch_event, user_data } = *Box::from_raw(deferred.cast());
        let status = launch_event.get_status().ok().filter(|status| status.has_ended());
        callback(launch_event.raw(), status.map_or(read_status, |status| status.0), user_data);
    }
}

impl Layer {
    fn find_queue(&self, queue_or_event: Handle) -> Option<Arc<TrackedQueue>> {
        let info = self.objects.lock().find_object(queue_or_event);
        info?.downcast_state()
    }

    /// Returns the last snapshot read after the launch of `event`, if it has yet to end.
    #[inline]
    pub fn find_final_read(&self, event: cl_event) -> Option<Arc<Event>> {
        self.has_snapshots().then(|| self.find_queue(event)?.staging.find_final_read(event))?
    }

    /// `queue` is null for a wait on the host.
    ///
    /// # Safety
    /// `count` and `events` must be the application's wait list.
    #[inline]
    pub unsafe fn extend_wait_list(&self, queue: Handle, count: u32, events: *const cl_event) -> WaitList {
        let mut list = WaitList {
            original: (count, events),
            extended: Vec::new(),
            added_events: Vec::new(),
            queue: None,
        };
        if count == 0 || !self.has_snapshots() {
            return list;
        }
        list.queue = self.find_queue(queue);
        list.queue.as_ref().map(|queue| queue.staging.dependent_call_counts[0].fetch_add(1, SeqCst));

        // SAFETY: guaranteed by the caller.
        let events = unsafe { borrow_slice(events, count) };
        list.append(events.iter().filter_map(|&event| self.find_final_read(event)).collect())
    }

    /// Has `callback` run once the reads after the launch of `event` have ended. Returns false if there are none.
    ///
    /// # Safety
    /// The arguments must be the application's, for a callback on `CL_COMPLETE`.
    pub unsafe fn defer_callback(&self, event: cl_event, callback: EventCallback, user_data: Handle) -> bool {
        let Some((read, set_callback)) =
            self.find_final_read(event).zip(get_next_dispatch().0.clSetEventCallback)
        else {
            return false;
        };
        // SAFETY: `event` is a tracked event, `read` is alive, and the box has one owner whether or not the call fails.
        unsafe {
            let Ok(launch_event) = borrow_object(event).retain() else { return false };
            let deferred = Box::into_raw(Box::new(DeferredCallback { callback, launch_event, user_data }));
            let status = set_callback(read.raw(), CL_COMPLETE, Some(run_deferred_callback), deferred.cast());
            if status != CL_SUCCESS {
                drop(Box::from_raw(deferred));
            }
            status == CL_SUCCESS
        }
    }
}
