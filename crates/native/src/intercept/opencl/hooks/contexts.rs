//! Hooks for contexts.

use std::ffi::{c_char, c_void};

use kernscope_capture::ObjectKind;
use kernscope_runtime::opencl::driver::{Context, get_internal_counts};
use opencl_sys::{CL_CONTEXT_REFERENCE_COUNT, CL_DEVICE_NOT_FOUND};

use super::super::arguments::{QueryOutput, borrow_object, write_output};
use crate::intercept::common::Handle;

type NotifyCallback = Option<unsafe extern "C" fn(*const c_char, *const c_void, usize, Handle)>;

/// Returns the number of references to `context` that Kernscope is responsible for.
fn count_internal_references(context: &Context) -> u32 {
    let get_reference_count = || context.get_info::<u32>(CL_CONTEXT_REFERENCE_COUNT).ok();
    let (direct_count, object_count) = get_internal_counts(context.raw());
    // Some drivers count every object in a context as a reference to it.
    let counts_objects = object_count > 0
        && get_reference_count()
            < context.create_buffer(1).ok().and_then(|_probe_buffer| get_reference_count());
    direct_count + if counts_objects { object_count } else { 0 }
}

hooks! { |layer, name, next, forward|
    fn clCreateContext(properties: *const isize, count: u32, devices: *const Handle, notify: NotifyCallback, user_data: Handle, status: *mut i32) -> Handle {
        let handle = layer.create_object(name, status, |status| next(properties, count, devices, notify, user_data, status), |_| None);
        layer.register_handle(handle, ObjectKind::Context, 0, &[])
    }

    fn clCreateContextFromType(properties: *const isize, device_type: u64, notify: NotifyCallback, user_data: Handle, status: *mut i32) -> Handle {
        let mut call_status = 0;
        let handle = next(properties, device_type, notify, user_data, &mut call_status);
        write_output(status, call_status);
        // Applications use this call to probe for a device type, so `CL_DEVICE_NOT_FOUND` is not recorded as a failure.
        if call_status != CL_DEVICE_NOT_FOUND {
            layer.check_status(name, call_status, |_| None);
        }
        layer.register_handle(handle, ObjectKind::Context, 0, &[])
    }

    fn clGetContextInfo(context: Handle, param_name: u32, capacity: usize, value: Handle, size: *mut usize) -> i32 {
        let is_known = layer.check_object(name, context).is_some_and(|info| !info.is_released);
        let mut internal_count = 0;
        if param_name == CL_CONTEXT_REFERENCE_COUNT && is_known {
            layer.watchdog.poll_all_queues(layer);
            internal_count = count_internal_references(&borrow_object(context));
        }
        let status = layer.check_query(name, forward(), capacity, |size| next(context, param_name, 0, std::ptr::null_mut(), size));
        if internal_count == 0 { status } else { QueryOutput::new(capacity, value, size).update_value(status, |count: u32| count.saturating_sub(internal_count).max(1)) }
    }
}
