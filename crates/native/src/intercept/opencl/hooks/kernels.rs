//! Hooks for kernels. They conceal the hidden arguments from the application.

use std::ffi::{c_char, c_void};

use kernscope_core::event::Status;
use kernscope_opencl_c::HIDDEN_PARAMETER_COUNT;
use kernscope_runtime::opencl::driver::{Kernel, kind};
use opencl_sys::*;

use super::super::arguments::{QueryOutput, borrow_c_string, borrow_object, borrow_slice, write_output};
use super::super::explain;
use super::super::kernel::{ParentProgram, TrackedKernel};
use super::super::kernel_arguments::ArgumentValue;
use super::super::layer::Layer;
use super::super::program::TrackedProgram;
use crate::intercept::common::Handle;

impl Layer {
    /// Returns the program to create kernels from, and the kernels' parent if that program is a substitute.
    ///
    /// # Safety
    /// `program` must be the application's unmodified argument.
    unsafe fn resolve_kernel_program(
        &self,
        call_name: &str,
        program: Handle,
    ) -> (Handle, Option<ParentProgram>) {
        let find_substitute = || {
            let tracked = self.get_object_state::<TrackedProgram>(call_name, program)?;
            let build = tracked.get_build();
            let substitute = build.get_substitute()?;
            // SAFETY: the layer tracks `program`, so it is a valid program.
            let application_program = unsafe { borrow_object(program) };
            Some((
                substitute,
                Some(ParentProgram::new(&application_program, tracked, build.instrumented.clone())?),
            ))
        };
        find_substitute().unwrap_or((program, None))
    }

    /// # Safety
    /// The arguments must be the application's, and `forward` must forward the call.
    #[inline]
    pub(super) unsafe fn set_argument(
        &self,
        call_name: &str,
        kernel: Handle,
        index: u32,
        size: usize,
        read_value: impl FnOnce() -> ArgumentValue,
        forward: impl FnOnce() -> i32,
    ) -> i32 {
        let Some(tracked) = self.get_object_state::<TrackedKernel>(call_name, kernel) else {
            return self.check_status(call_name, forward(), |_| None);
        };
        let status = if tracked.is_hidden_argument(index) { CL_INVALID_ARG_INDEX } else { forward() };
        if status == CL_SUCCESS {
            let value = read_value();
            tracked.record_argument(index, value);
            // SAFETY: `tracked` is the state of `kernel`, and this is the application's call.
            unsafe { self.update_extent(&tracked, kernel, index, value) };
        }
        self.check_status(call_name, status, |status| {
            // SAFETY: the layer tracks `kernel`, so it is a valid kernel.
            let kernel: &Kernel = &*unsafe { borrow_object(kernel) };
            let scratch = (status == Status::INVALID_ARG_SIZE)
                .then(|| kernel.get_program()?.create_kernel(&tracked.name))
                .and_then(Result::ok);
            let accepts_size = |size| {
                let Some(scratch) = &scratch else { return false };
                // SAFETY: the scratch kernel is not shared, and zero bytes form a null handle.
                unsafe { scratch.set_argument(index, &vec![0u8; size]) }.is_ok()
            };
            explain::explain_set_argument(self, status, kernel, index, size, accepts_size)
        })
    }
}

hooks! { |layer, name, next, forward|
    fn clCreateKernel(program: Handle, kernel_name: *const c_char, status: *mut i32) -> Handle {
        let (source_program, parent) = layer.resolve_kernel_program(name, program);
        let explain = |status| {
            let names = (status == Status::INVALID_KERNEL_NAME).then(|| borrow_object::<kind::Program>(source_program).get_info_string(CL_PROGRAM_KERNEL_NAMES).ok())??;
            Some(format!("the program has no kernel `{}`; it has {}", String::from_utf8_lossy(borrow_c_string(kernel_name)), names.replace(';', ", ")))
        };
        let handle = layer.create_object(name, status, |status| next(source_program, kernel_name, status), explain);
        if !handle.is_null() {
            layer.track_kernel(handle, parent, None);
            layer.register_kernel(handle, layer.get_program_signatures(program));
        }
        handle
    }

    fn clCreateKernelsInProgram(program: Handle, capacity: u32, kernels: *mut Handle, count: *mut u32) -> i32 {
        let ((source_program, parent), mut created_count) = (layer.resolve_kernel_program(name, program), 0);
        let status = next(source_program, capacity, kernels, &mut created_count);
        if status == CL_SUCCESS {
            write_output(count, created_count);
            for &kernel in borrow_slice(kernels, created_count.min(capacity)) {
                layer.track_kernel(kernel, parent.as_ref().and_then(|parent| parent.try_clone()), None);
                layer.register_kernel(kernel, layer.get_program_signatures(program));
            }
        }
        layer.check_status(name, status, |status| {
            (status == Status::INVALID_VALUE && next(source_program, 0, std::ptr::null_mut(), &mut created_count) == CL_SUCCESS)
                .then(|| format!("num_kernels is {capacity}, but the program has {created_count} kernel(s)"))
        })
    }

    fn clCloneKernel(kernel: Handle, status: *mut i32) -> Handle {
        let original = layer.get_object_state::<TrackedKernel>(name, kernel);
        let handle = layer.create_object(name, status, |status| next(kernel, status), |_| None);
        if !handle.is_null() {
            layer.track_kernel(handle, original.as_ref().and_then(|original| original.parent.as_ref()?.try_clone()), original.as_deref());
            layer.register_kernel(handle, layer.misuse.find_signature(kernel).and_then(|signature| signature.program.clone()));
        }
        handle
    }

    fn clSetKernelArg(kernel: Handle, index: u32, size: usize, value: *const c_void) -> i32 {
        if size == size_of::<Handle>() && !value.is_null() {
            layer.check_kernel_argument(name, value.cast::<Handle>().read_unaligned());
        }
        layer.set_argument(name, kernel, index, size, || ArgumentValue::read(value.cast(), size), forward)
    }

    fn clSetKernelArgSVMPointer(kernel: Handle, index: u32, value: *const c_void) -> i32 {
        layer.set_argument(name, kernel, index, size_of::<Handle>(), || ArgumentValue::Pointer(value.addr() as u64), forward)
    }

    fn clGetKernelInfo(kernel: Handle, param_name: u32, capacity: usize, value: Handle, size: *mut usize) -> i32 {
        let tracked = layer.get_object_state::<TrackedKernel>(name, kernel);
        if param_name == CL_KERNEL_REFERENCE_COUNT {
            layer.watchdog.poll_all_queues(layer);
        }
        let (status, output) = (layer.check_query(name, forward(), capacity, |size| next(kernel, param_name, 0, std::ptr::null_mut(), size)), QueryOutput::new(capacity, value, size));
        match (param_name, &tracked) {
            (CL_KERNEL_NUM_ARGS, Some(tracked)) => output.update_value(status, |_: u32| tracked.get_argument_count()),
            (CL_KERNEL_PROGRAM, Some(tracked)) => {
                if let Some(parent) = &tracked.parent {
                    output.update_value(status, |_: usize| parent.program.raw().addr());
                }
                output.mark_handle_borrowed(layer, status)
            }
            (CL_KERNEL_PROGRAM | CL_KERNEL_CONTEXT, _) => output.mark_handle_borrowed(layer, status),
            _ => status,
        }
    }

    fn clGetKernelArgInfo(kernel: Handle, index: u32, param_name: u32, capacity: usize, value: Handle, size: *mut usize) -> i32 {
        let tracked = layer.get_object_state::<TrackedKernel>(name, kernel);
        // Drivers return different errors for an out-of-range index, so the index is moved past the hidden arguments
        // and forwarded.
        let hidden_count = tracked.filter(|tracked| tracked.is_hidden_argument(index))
            .map_or(0, |tracked| tracked.get_channel_index() - tracked.get_argument_count() + HIDDEN_PARAMETER_COUNT);
        match next(kernel, index.saturating_add(hidden_count), param_name, capacity, value, size) {
            // This status is a valid result, not an application error.
            CL_KERNEL_ARG_INFO_NOT_AVAILABLE => CL_KERNEL_ARG_INFO_NOT_AVAILABLE,
            CL_INVALID_ARG_INDEX => layer.check_status(name, CL_INVALID_ARG_INDEX, |_| Some(explain::explain_argument_index(&*layer.misuse.find_signature(kernel)?, index))),
            status => layer.check_query(name, status, capacity, |size| next(kernel, index.saturating_add(hidden_count), param_name, 0, std::ptr::null_mut(), size)),
        }
    }
}
