//! Hooks for queues. Each queue is created with profiling enabled, which is hidden from the application.

use kernscope_core::event::Status;
use opencl_sys::*;

use super::super::arguments::QueryOutput;
use super::super::explain::explain_queue_properties;
use super::super::layer::Layer;
use super::super::misuse::Completion;
use super::super::queue::TrackedQueue;
use crate::intercept::common::Handle;

/// # Safety
/// `pointer` must be null, or point to a zero-terminated list of name and value pairs.
unsafe fn read_property_list(pointer: *const u64) -> Vec<u64> {
    if pointer.is_null() {
        return Vec::new();
    }
    // SAFETY: the caller guarantees that the list is valid, and it is not read past its terminator.
    unsafe {
        let mut end = 0;
        while *pointer.add(end) != 0 {
            end += 2;
        }
        std::slice::from_raw_parts(pointer, end + 1).to_vec()
    }
}

impl Layer {
    /// Creates a queue with `create_profiled`, or with `create_as_requested` if that returns no queue.
    ///
    /// # Safety
    /// Both closures must return a new queue or null, and `status` must be null or valid for writes.
    unsafe fn create_queue(
        &'static self,
        call_name: &str,
        status: *mut i32,
        requested_properties: Vec<u64>,
        explain: impl FnOnce(Status) -> Option<String>,
        create_profiled: impl FnOnce() -> Option<Handle>,
        create_as_requested: impl FnOnce(*mut i32) -> Handle,
    ) -> Handle {
        let profiled_queue = create_profiled().filter(|queue| !queue.is_null());
        // SAFETY: guaranteed by the caller.
        unsafe {
            let handle = self.create_object(
                call_name,
                status,
                |status| profiled_queue.unwrap_or_else(|| create_as_requested(status)),
                explain,
            );
            if !handle.is_null() {
                self.track_queue(handle, profiled_queue.map(|_| requested_properties));
            }
            handle
        }
    }

    /// # Safety
    /// The arguments must be the application's, and `create` must forward the call with the properties and status
    /// pointer that it receives.
    pub(super) unsafe fn create_queue_with_properties(
        &'static self,
        call_name: &str,
        device: Handle,
        properties: *const u64,
        status: *mut i32,
        create: impl Fn(*const u64, *mut i32) -> Handle,
    ) -> Handle {
        // SAFETY: the caller guarantees that `properties` is null or a valid list.
        let requested_properties = unsafe { read_property_list(properties) };
        let mut pairs: Vec<[u64; 2]> = requested_properties.as_chunks().0.to_vec();
        let index = pairs.iter().position(|[name, _]| *name == u64::from(CL_QUEUE_PROPERTIES));
        let flags = index.map_or(0, |index| pairs.remove(index)[1]);
        let create_profiled = || {
            pairs.extend([[CL_QUEUE_PROPERTIES.into(), flags | CL_QUEUE_PROFILING_ENABLE], [0, 0]]);
            (flags & (CL_QUEUE_PROFILING_ENABLE | CL_QUEUE_ON_DEVICE) == 0)
                .then(|| create(pairs.as_flattened().as_ptr(), std::ptr::null_mut()))
        };
        // SAFETY: the caller guarantees that `create` and `status` are valid.
        unsafe {
            let explain = |status| explain_queue_properties(status, device, flags);
            self.create_queue(
                call_name,
                status,
                requested_properties.clone(),
                explain,
                create_profiled,
                |status| create(properties, status),
            )
        }
    }
}

hooks! { |layer, name, next, forward|
    fn clCreateCommandQueue(context: Handle, device: Handle, flags: u64, status: *mut i32) -> Handle {
        layer.check_object(name, context);
        let profiled_flags = flags | CL_QUEUE_PROFILING_ENABLE;
        let create_profiled = || (flags != profiled_flags).then(|| next(context, device, profiled_flags, std::ptr::null_mut()));
        let explain = |status| explain_queue_properties(status, device, flags);
        layer.create_queue(name, status, Vec::new(), explain, create_profiled, |status| next(context, device, flags, status))
    }

    fn clCreateCommandQueueWithProperties(context: Handle, device: Handle, properties: *const u64, status: *mut i32) -> Handle {
        layer.check_object(name, context);
        layer.create_queue_with_properties(name, device, properties, status, |properties, status| next(context, device, properties, status))
    }

    fn clGetCommandQueueInfo(queue: Handle, param_name: u32, capacity: usize, value: Handle, size: *mut usize) -> i32 {
        let tracked = layer.get_object_state::<TrackedQueue>(name, queue);
        let output = QueryOutput::new(capacity, value, size);
        let status = match (param_name, tracked.as_ref().and_then(|tracked| tracked.original_properties.as_ref())) {
            (CL_QUEUE_PROPERTIES, Some(_)) => output.update_value(forward(), |flags: u64| flags & !CL_QUEUE_PROFILING_ENABLE),
            (CL_QUEUE_PROPERTIES_ARRAY, Some(properties)) => match next(queue, param_name, 0, std::ptr::null_mut(), &mut 0) {
                CL_SUCCESS => output.write_values(properties),
                error_status => error_status,
            },
            (CL_QUEUE_CONTEXT | CL_QUEUE_DEVICE_DEFAULT, _) => output.mark_handle_borrowed(layer, forward()),
            (CL_QUEUE_REFERENCE_COUNT, _) => {
                // Some drivers count each event as a reference to its queue.
                tracked.inspect(|tracked| tracked.release_idle_references(layer));
                forward()
            }
            _ => forward(),
        };
        layer.check_query(name, status, capacity, |size| next(queue, param_name, 0, std::ptr::null_mut(), size))
    }

    fn clFlush(queue: Handle) -> i32 {
        layer.get_or_track_queue(name, queue).inspect(|tracked| drop(layer.flush_queue(tracked)));
        layer.check_status(name, forward(), |_| None)
    }

    fn clFinish(queue: Handle) -> i32 {
        let Some(tracked) = layer.get_or_track_queue(name, queue) else { return layer.check_status(name, forward(), |_| None) };
        let status = layer.run_blocking_call(name, layer.get_host_site(), layer.flush_queue(&tracked), forward);
        layer.misuse.record_completion(layer, Completion::Queue(tracked.id));
        tracked.finish_wait(layer);
        layer.check_status(name, status, |_| None)
    }
}
