//! The C interface for OpenCL. Handles are passed as `void *`, so that the header does not depend on the OpenCL
//! headers.

use std::ffi::{c_char, c_int, c_void};

use kernscope_runtime::Error;
use kernscope_runtime::opencl::library::{Handle, Kernel, Program, Queue, Range, Raw, event};

use super::reports::{ChannelBackend, kernscope_channel};
use super::{
    borrow_slice, get_scope, kernscope_event_info, read_c_string, require_argument, return_boxed,
    return_status,
};

/// An instrumented OpenCL program.
pub struct kernscope_program(Program);

/// A kernel of an instrumented OpenCL program.
pub struct kernscope_kernel(Kernel);

/// Opens a channel for `queue`, a `cl_command_queue`. `buffer` is a `cl_mem` to store the channel in, or NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kernscope_opencl_open(
    queue: *mut c_void,
    buffer: *mut c_void,
) -> *mut kernscope_channel {
    // SAFETY: the caller passes live handles.
    let (queue, supplied_buffer) = unsafe { (Raw::new(queue), Raw::new(buffer)) };
    return_boxed(|| {
        let instrumented_queue = if buffer.is_null() {
            Queue::new(get_scope()?, &queue)
        } else {
            Queue::with_channel(get_scope()?, &queue, &supplied_buffer)
        }?;
        instrumented_queue.set_trace_delivery(false);
        Ok(kernscope_channel::new(ChannelBackend::OpenCl(instrumented_queue)))
    })
}

/// Frees a channel from `kernscope_opencl_open`. Errors that were never waited for are printed.
#[unsafe(no_mangle)]
pub extern "C" fn kernscope_opencl_close(channel: Option<Box<kernscope_channel>>) {
    drop(channel);
}

/// Builds `source` with instrumentation in `context`, a `cl_context`. `name` identifies the source in reports.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kernscope_opencl_build(
    context: *mut c_void,
    name: *const c_char,
    source: *const c_char,
    options: *const c_char,
) -> *mut kernscope_program {
    // SAFETY: the caller passes a live handle and C strings.
    let (context, [name, source, options]) =
        unsafe { (Raw::new(context), [name, source, options].map(|text| read_c_string(text))) };
    return_boxed(|| {
        let (name, source) = (require_argument("the name", name)?, require_argument("the source", source)?);
        Program::build(get_scope()?, &context, &name, &source, &options.unwrap_or_default())
            .map(kernscope_program)
    })
}

/// Frees `program`. Its kernels remain valid.
#[unsafe(no_mangle)]
pub extern "C" fn kernscope_opencl_free_program(program: Option<Box<kernscope_program>>) {
    drop(program);
}

/// Creates the kernel `name` of `program`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kernscope_opencl_kernel(
    program: Option<&kernscope_program>,
    name: *const c_char,
) -> *mut kernscope_kernel {
    return_boxed(|| {
        require_argument("the program", program)?
            .0
            // SAFETY: the caller passes null or a C string.
            .kernel(&require_argument("the name", unsafe { read_c_string(name) })?)
            .map(kernscope_kernel)
    })
}

/// Returns the `cl_kernel`, for `clSetKernelArg`. `kernel` retains ownership of it.
#[unsafe(no_mangle)]
pub extern "C" fn kernscope_opencl_handle(kernel: Option<&kernscope_kernel>) -> *mut c_void {
    kernel.map_or(std::ptr::null_mut(), |kernel| kernel.0.raw())
}

/// Gives the `bounds` check the size in bytes of the buffer or local memory that is argument `index` of `kernel`. Call it
/// whenever that argument is set.
#[unsafe(no_mangle)]
pub extern "C" fn kernscope_opencl_set_argument_size(
    kernel: Option<&kernscope_kernel>,
    index: u32,
    size: usize,
) -> c_int {
    return_status(|| require_argument("the kernel", kernel)?.0.set_argument_size(index, size))
}

/// Frees a kernel from `kernscope_opencl_kernel`.
#[unsafe(no_mangle)]
pub extern "C" fn kernscope_opencl_free_kernel(kernel: Option<Box<kernscope_kernel>>) {
    drop(kernel);
}

/// Like `clEnqueueNDRangeKernel`. `wait_list` is an array of `wait_count` `cl_event`s, and `event` is NULL or an output
/// pointer for a `cl_event`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kernscope_opencl_launch(
    channel: Option<&kernscope_channel>,
    kernel: Option<&kernscope_kernel>,
    dimensions: u32,
    offset: *const usize,
    global: *const usize,
    local: *const usize,
    wait_count: u32,
    wait_list: *const c_void,
    event: *mut c_void,
) -> c_int {
    // SAFETY: the caller meets the requirements of `clEnqueueNDRangeKernel`.
    return_status(|| unsafe {
        let ChannelBackend::OpenCl(queue) = &require_argument("the channel", channel)?.backend else {
            return Err(Error::Invalid("the channel is not an OpenCL channel".to_owned()));
        };
        let [offset, global, local] =
            [offset, global, local].map(|sizes| borrow_slice(sizes, dimensions as usize));
        let range =
            Range { global, local, offset, after: borrow_slice(wait_list.cast(), wait_count as usize) };
        let launch = queue.launch_with_host_site(&require_argument("the kernel", kernel)?.0, range, || 0)?;
        if !event.is_null() {
            let api = kernscope_runtime::opencl::driver::Api::get_system_loader()?;
            let retained_event =
                kernscope_runtime::opencl::driver::Event::borrow_raw(api, launch.event().raw()).retain()?;
            event.cast::<*mut c_void>().write(retained_event.into_raw());
        }
        Ok(())
    })
}

/// Writes the state of `event`, which can be any `cl_event`, to `info`. It requires no initialization.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kernscope_opencl_event_info(
    event: *mut c_void,
    info: *mut kernscope_event_info,
) -> c_int {
    // SAFETY: the caller passes a live `event`, and `info` is null or valid for writes.
    return_status(|| unsafe {
        require_argument("the info pointer", std::ptr::NonNull::new(info))?
            .write(event::info(&Raw::new(event))?.into());
        Ok(())
    })
}
