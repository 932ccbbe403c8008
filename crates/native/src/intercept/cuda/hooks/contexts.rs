//! Hooks for contexts and modules.

use std::sync::atomic::Ordering::Relaxed;

use kernscope_runtime::cuda::Handle;

use super::super::call::{Call, PER_THREAD_STREAM, SUCCESS};
use super::super::explain::explain_missing_code;
use super::super::stand_in::{RecordedEvent, StandIn};
use super::super::waits::list_last_commands;

/// Programs ask for symbols that a module may lack.
const NOT_FOUND: i32 = 500;

impl StandIn {
    fn release_primary_context(&'static self, device: i32, release: impl FnOnce() -> i32) -> i32 {
        let remaining = self.primary_contexts.lock().get_mut(&device).map(|(reference_count, handle)| {
            *reference_count = reference_count.saturating_sub(1);
            (*reference_count, *handle)
        });
        match remaining {
            Some((0, handle)) => self.destroy_context(handle, false, release),
            _ => release(),
        }
    }

    fn reset_primary_context(&'static self, device: i32, reset: impl FnOnce() -> i32) -> i32 {
        let handle = self.primary_contexts.lock().get(&device).map(|(_, handle)| *handle);
        // The runtime may have retained the context through a call that is not public.
        let find_on_device = || {
            let contexts = self.list_contexts().into_iter();
            { contexts }
                .find(|context| context.resources.get_device() == device)
                .map(|context| context.handle)
        };
        self.destroy_context(handle.or_else(find_on_device).unwrap_or(0), handle.is_some(), reset)
    }

    fn wait_for_context(&'static self, call: Call, handle: Handle, wait: impl FnOnce() -> i32) -> i32 {
        let context = self.find_context(if handle == 0 { self.get_current_handle() } else { handle });
        let commands = list_last_commands(context.iter().flat_map(|context| context.list_streams()));
        // A launch that has ended with no marker would look like the cause of a hang.
        let is_current = context.is_some_and(|context| context.handle == self.get_current_handle());
        for RecordedEvent { stream, .. } in
            commands.iter().filter(|_| is_current && *self.capture_count.read() == 0)
        {
            if let Some(mut submission) =
                stream.submission.try_lock().filter(|submission| submission.defers_markers)
                && stream.handle != PER_THREAD_STREAM
                && !stream.is_destroyed.load(Relaxed)
            {
                stream.enqueue_deferred_marker(self, &mut submission);
            }
        }
        self.wait_for_commands(call, context, &commands, wait)
    }

    fn load_code(&'static self, call: Call, load: impl FnOnce() -> i32) -> i32 {
        match self.run_implicit_wait(call, load) {
            NOT_FOUND => NOT_FOUND,
            status => {
                self.check_status(call, status, |status| explain_missing_code(self.get_driver()?, status))
            }
        }
    }

    fn unload_code(&self, call: Call, unload: impl FnOnce() -> i32) -> i32 {
        // Another thread may load a kernel at the same handle as soon as the driver has freed it.
        self.forget_kernels();
        let status = self.run_implicit_wait(call, unload);
        self.forget_kernels();
        status
    }
}

hooks! { |stand_in, call, forward|
    fn cuInit(flags: u32) { forward() }

    fn cuDevicePrimaryCtxRetain(context: *mut Handle, device: i32) {
        let status = forward();
        if status == SUCCESS {
            let contexts = &mut *stand_in.primary_contexts.lock();
            let entry = contexts.entry(device).or_default();
            *entry = (entry.0 + 1, *context);
        }
        stand_in.check_status(call, status, |_| None)
    }

    // PyTorch calls it at the start of each backward pass, on the caller's thread.
    fn cuDevicePrimaryCtxGetState(device: i32, flags: usize, is_active: usize) {
        stand_in.detect_backward_call();
        forward()
    }

    fn cuDevicePrimaryCtxRelease(device: i32) { stand_in.release_primary_context(device, forward) }
    fn cuDevicePrimaryCtxRelease_v2(device: i32) { stand_in.release_primary_context(device, forward) }
    fn cuDevicePrimaryCtxReset(device: i32) { stand_in.reset_primary_context(device, forward) }
    fn cuDevicePrimaryCtxReset_v2(device: i32) { stand_in.reset_primary_context(device, forward) }
    fn cuCtxDestroy(context: Handle) { stand_in.destroy_context(context, true, forward) }
    fn cuCtxDestroy_v2(context: Handle) { stand_in.destroy_context(context, true, forward) }
    fn cuGreenCtxDestroy(green_context: Handle) {
        let mut context = 0;
        stand_in.get_driver().map(|driver| driver.convert_green_context(&mut context, green_context));
        stand_in.destroy_context(context, true, forward)
    }

    fn cuCtxAttach(context: *const Handle, flags: u32) {
        let status = forward();
        if status == SUCCESS {
            *stand_in.attach_counts.lock().entry(*context).or_default() += 1;
        }
        status
    }

    fn cuCtxDetach(context: Handle) {
        let remaining = stand_in.attach_counts.lock().get_mut(&context).and_then(|count| count.checked_sub(1).map(|rest| *count = rest));
        if remaining.is_some() { forward() } else { stand_in.destroy_context(context, true, forward) }
    }

    fn cuCtxSynchronize() { stand_in.wait_for_context(call, 0, forward) }
    fn cuCtxSynchronize_v2(context: Handle) { stand_in.wait_for_context(call, context, forward) }

    fn cuModuleLoad(module: usize, path: usize) { stand_in.load_code(call, forward) }
    fn cuModuleLoadData(module: usize, image: usize) { stand_in.load_code(call, forward) }
    fn cuModuleLoadDataEx(module: usize, image: usize, count: u32, options: usize, values: usize) { stand_in.load_code(call, forward) }
    fn cuModuleLoadFatBinary(module: usize, image: usize) { stand_in.load_code(call, forward) }
    fn cuModuleGetFunction(function: usize, module: Handle, name: usize) { stand_in.load_code(call, forward) }
    fn cuLibraryGetModule(module: usize, library: Handle) { stand_in.load_code(call, forward) }
    fn cuLibraryGetKernel(kernel: usize, library: Handle, name: usize) { stand_in.load_code(call, forward) }
    fn cuFuncLoad(function: Handle) { stand_in.load_code(call, forward) }
    fn cuModuleUnload(module: Handle) { stand_in.unload_code(call, forward) }
    fn cuLibraryUnload(library: Handle) { stand_in.unload_code(call, forward) }

    fn cuKernelGetFunction(function: usize, kernel: Handle) {
        stand_in.check_status(call, forward(), |status| explain_missing_code(stand_in.get_driver()?, status))
    }
}
