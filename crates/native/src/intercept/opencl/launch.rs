//! Gives each launch its number and its channel.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;

use kernscope_capture::link::Counter;
use kernscope_capture::{CaptureEntry, CommandWork, NoticeKind};
use kernscope_core::Launch;
use kernscope_runtime::Error;
use kernscope_runtime::opencl::build::BuiltProgram;
use kernscope_runtime::opencl::driver::{Kernel, Queue};
use kernscope_runtime::opencl::queue_channels::{LaunchBinding, pad_to_three_dimensions};
use opencl_sys::{CL_SUCCESS, cl_event};

use super::call::{Call, NdRange};
use super::dispatch::get_next_dispatch;
use super::enqueue::PreparedCommand;
use super::explain;
use super::kernel::TrackedKernel;
use super::layer::Layer;
use crate::intercept::common::Handle;

thread_local! {
    /// The launch number that the library assigned to this thread's next launch, or 0.
    static ANNOUNCED: Cell<u64> = const { Cell::new(0) };
}

pub extern "C" fn announce_launch(number: u64) -> u32 {
    ANNOUNCED.set(number);
    Layer::current().map_or(0, |layer| layer.get_host_site())
}

impl Layer {
    fn create_launch_binding(
        &self,
        prepared: &PreparedCommand,
        queue: &Queue,
        kernel: &TrackedKernel,
        instrumented: &BuiltProgram,
        launch: Launch,
    ) -> Option<LaunchBinding> {
        if instrumented.uses_has_error && !prepared.queue.in_order {
            let message = "on an out-of-order queue, KS_HAS_ERROR sees only the errors that the host has already collected";
            self.record_notice(NoticeKind::Unordered, message);
        }
        let queue_channels = prepared.queue.get_queue_channels(self, queue).map_err(Error::from);
        let binding = queue_channels.and_then(|queue_channels| {
            queue_channels.prepare_launch(
                queue,
                &instrumented.sites,
                launch,
                Default::default(),
                instrumented.uses_has_error,
            )
        });
        let report_error = |error: &Error| {
            self.record_notice(
                NoticeKind::Uninstrumented,
                format!("kernel `{}` ran unchecked, with no channel: {error}", kernel.name),
            )
        };
        binding.inspect_err(report_error).ok()
    }

    /// # Safety
    /// The arguments must be the application's, and `enqueue` must forward the call with only the wait list and
    /// the event pointer replaced.
    #[inline]
    pub(super) unsafe fn launch_kernel(
        &'static self,
        call: Call,
        handle: Handle,
        range: NdRange,
        enqueue: impl FnOnce(u32, *const cl_event, *mut cl_event) -> i32,
    ) -> i32 {
        let kernel = self.get_object_state::<TrackedKernel>(call.name, handle);
        // SAFETY: the caller guarantees that `call` has the application's arguments.
        let Some(mut prepared) = (unsafe { self.prepare_command(call) }) else {
            return self.check_status(
                call.name,
                enqueue(call.wait_count, call.wait_list, call.event),
                |_| None,
            );
        };
        let announced_number = ANNOUNCED.take();
        let launch_number = match announced_number {
            0 => self.link.counters().allocate_id(Counter::Launch),
            announced => announced,
        };
        let (name_id, size) =
            (kernel.as_ref().map_or(0, |kernel| kernel.name_id), pad_to_three_dimensions(range.global));
        prepared.work = CommandWork::Kernel {
            name: name_id,
            launch: launch_number,
            global: size,
            local: pad_to_three_dimensions(range.local).map(|size| size as u32),
        };
        prepared.arguments = kernel
            .as_ref()
            .filter(|_| prepared.queue.can_crash_host)
            .map(|kernel| kernel.arguments.lock().clone());
        // SAFETY: the application guarantees that its handles are valid during the call.
        let (queue, raw_kernel) = unsafe {
            (
                Queue::borrow_raw(get_next_dispatch(), call.queue),
                Kernel::borrow_raw(get_next_dispatch(), handle),
            )
        };

        let snapshot = kernel.as_deref().filter(|_| self.has_snapshots()).and_then(|kernel| {
            self.prepare_snapshot((&queue, &prepared.queue), (&raw_kernel, kernel), launch_number)
        });

        let bound_channel = kernel.as_deref().and_then(|kernel| {
            let instrumented = kernel.instrumentation.as_ref()?;
            kernel.extents.as_ref()?.report_unchecked_arguments(&self.scope, &kernel.name);
            let launch = Launch {
                number: launch_number,
                table: instrumented.sites.id,
                kernel: name_id,
                host_site: prepared.host_site,
                size,
                block: [0; 3],
            };
            let binding = self.create_launch_binding(&prepared, &queue, kernel, instrumented, launch);
            prepared.channel = binding.as_ref().map_or(0, |binding| binding.channel_id);
            let mut bound_channel = kernel.bound_channel.lock();
            // SAFETY: the kernel is instrumented, and the lock is held until it is enqueued.
            let result = unsafe {
                LaunchBinding::set_hidden_arguments(
                    binding.as_ref(),
                    &raw_kernel,
                    kernel.get_channel_index(),
                    &mut bound_channel,
                )
            };
            if let Err(error) = result {
                self.record_notice(
                    NoticeKind::Uninstrumented,
                    format!("kernel `{}` could not be bound to its channel: {error}", kernel.name),
                );
            }
            Some(bound_channel)
        });
        // SAFETY: `raw_kernel` is `kernel`, and the result is dropped before the lock on its hidden arguments.
        let (shadows, shadow_updates) =
            unsafe { self.prepare_shadows(kernel.as_deref(), &raw_kernel, &queue) };
        let is_checked = prepared.channel != 0;
        // SAFETY: the caller guarantees that the wait list is the application's, and that `enqueue` forwards the call.
        let submitted = unsafe {
            let waits =
                self.extend_wait_list(call.queue, call.wait_count, call.wait_list).append(shadow_updates);
            let (wait_count, wait_list) = waits.as_raw();
            self.submit_command(prepared, |event| match snapshot {
                Some(snapshot) => {
                    snapshot.enqueue_launch(waits.as_raw(), event, |count, list| enqueue(count, list, event))
                }
                None => enqueue(wait_count, wait_list, event),
            })
        };
        drop(shadows);
        drop(bound_channel);
        if is_checked && submitted.status == CL_SUCCESS && range.offset.iter().any(|&offset| offset != 0) {
            let offset =
                std::array::from_fn(|axis| range.offset.get(axis).map_or(0, |&offset| offset as u64));
            self.record_entry(CaptureEntry::LaunchOffset { launch: launch_number, offset });
        }
        // The library counts the launches that it announces.
        if submitted.status == CL_SUCCESS && announced_number == 0 {
            self.link.counters().count_launch(is_checked);
        }
        if submitted.status != CL_SUCCESS {
            self.link.counters().release_id(Counter::Launch, launch_number);
        } else if let Some(kernel) = kernel.as_ref().filter(|kernel| kernel.needs_opaque_notice.load(Relaxed))
        {
            kernel.needs_opaque_notice.store(false, Relaxed);
            let message = "a kernel from a binary or from SPIR-V was launched, and ran unchecked";
            self.record_notice(NoticeKind::Uninstrumented, message);
        }
        self.check_launch(&submitted, kernel.as_deref(), &raw_kernel, range);
        self.finish_command(submitted, |status| {
            explain::explain_launch(self, status, kernel.as_deref()?, &raw_kernel, &queue, range)
        })
    }
}
