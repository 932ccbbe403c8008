//! Hooks for the retain and release calls.

use kernscope_capture::ObjectKind;
use opencl_sys::CL_SUCCESS;

use super::super::layer::Layer;
use super::super::queue::TrackedQueue;
use crate::intercept::common::{Handle, ObjectInfo};

impl Layer {
    #[inline]
    fn retain_or_release(
        &self,
        call_name: &str,
        handle: Handle,
        delta: i32,
        forward: impl FnOnce() -> i32,
    ) -> i32 {
        match self.record_reference_change(call_name, handle, delta) {
            // The use after release has been reported, and the driver may not detect it.
            Some(info) if info.is_released => forward(),
            info => {
                if let Some(info) = info.filter(|info| info.reference_count == 0) {
                    self.forget_object(handle, info);
                }
                self.check_status(call_name, forward(), |_| None)
            }
        }
    }

    /// For the application's last release of `handle`, before the driver can reuse it.
    fn forget_object(&self, handle: Handle, info: ObjectInfo) {
        match info.id.kind {
            ObjectKind::Buffer | ObjectKind::Image => self.misuse.release_memory_object(self, handle),
            ObjectKind::Queue => self.misuse.release_queue(info.id.number),
            ObjectKind::Kernel => {
                drop(info.downcast_state().inspect(|kernel| self.unregister_kernel(handle, kernel)))
            }
            _ => {}
        }
    }
}

hooks! { |layer, name, next, forward|
    fn clRetainContext(context: Handle) -> i32 { layer.retain_or_release(name, context, 1, forward) }
    fn clRetainCommandQueue(queue: Handle) -> i32 { layer.retain_or_release(name, queue, 1, forward) }
    fn clRetainMemObject(memory: Handle) -> i32 { layer.retain_or_release(name, memory, 1, forward) }
    fn clRetainSampler(sampler: Handle) -> i32 { layer.retain_or_release(name, sampler, 1, forward) }
    fn clRetainProgram(program: Handle) -> i32 { layer.retain_or_release(name, program, 1, forward) }
    fn clRetainKernel(kernel: Handle) -> i32 { layer.retain_or_release(name, kernel, 1, forward) }
    fn clRetainEvent(event: Handle) -> i32 { layer.retain_or_release(name, event, 1, forward) }
    fn clReleaseSampler(sampler: Handle) -> i32 { layer.retain_or_release(name, sampler, -1, forward) }
    fn clReleaseProgram(program: Handle) -> i32 { layer.retain_or_release(name, program, -1, forward) }
    fn clReleaseKernel(kernel: Handle) -> i32 { layer.retain_or_release(name, kernel, -1, forward) }
    fn clReleaseMemObject(memory: Handle) -> i32 { layer.retain_or_release(name, memory, -1, forward) }

    fn clReleaseContext(context: Handle) -> i32 {
        // The layer's events and channels must not delay the destruction of the context.
        if layer.objects.lock().find_object(context).is_some_and(|info| info.reference_count == 1) {
            layer.watchdog.poll_all_queues(layer);
        }
        layer.retain_or_release(name, context, -1, forward)
    }

    fn clReleaseCommandQueue(queue: Handle) -> i32 {
        let tracked = layer.objects.lock().find_object(queue).and_then(|info| info.downcast_state::<TrackedQueue>());
        if let Some(tracked) = tracked {
            layer.flush_queue(&tracked);
            tracked.poll_completed_commands(layer);
        }
        let status = layer.retain_or_release(name, queue, -1, forward);
        layer.watchdog.remove_unused_queues();
        status
    }

    fn clReleaseEvent(event: Handle) -> i32 {
        match layer.record_reference_change(name, event, -1) {
            // An extra release must not drop the layer's own reference.
            Some(info) if info.is_released => {
                let id = info.id.number;
                if info.downcast_state::<TrackedQueue>().is_some_and(|queue| queue.has_pending_event(id)) { CL_SUCCESS } else { forward() }
            }
            _ => layer.check_status(name, forward(), |_| None),
        }
    }
}
