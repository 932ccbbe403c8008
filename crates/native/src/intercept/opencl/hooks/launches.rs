//! Hooks for the commands that launch a kernel.

use kernscope_core::event::CommandType;
use opencl_sys::cl_event;

use super::super::arguments::borrow_slice;
use super::super::call::{Call, NdRange};
use crate::intercept::common::Handle;

hooks! { |layer, name, next, forward|
    fn clEnqueueNDRangeKernel(queue: Handle, kernel: Handle, dimensions: u32, offset: *const usize, global: *const usize,
        local: *const usize, wait_count: u32, wait_list: *const cl_event, event: *mut cl_event) -> i32 {
        let call = Call { name, kind: CommandType::NDRANGE_KERNEL, queue, wait_count, wait_list, event };
        // The driver rejects more than three dimensions without reading the sizes.
        let sizes = |sizes| borrow_slice(sizes, if dimensions <= 3 { dimensions } else { 0 });
        let range = NdRange { dimension_count: dimensions, offset: sizes(offset), global: sizes(global), local: sizes(local) };
        layer.launch_kernel(call, kernel, range, |wait_count, wait_list, event| next(queue, kernel, dimensions, offset, global, local, wait_count, wait_list, event))
    }

    fn clEnqueueTask(queue: Handle, kernel: Handle, wait_count: u32, wait_list: *const cl_event, event: *mut cl_event) -> i32 {
        let call = Call { name, kind: CommandType::TASK, queue, wait_count, wait_list, event };
        let range = NdRange { dimension_count: 1, offset: &[], global: &[1], local: &[1] };
        layer.launch_kernel(call, kernel, range, |wait_count, wait_list, event| next(queue, kernel, wait_count, wait_list, event))
    }
}
