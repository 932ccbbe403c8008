//! Hooks for all commands that do not launch a kernel.

use std::cell::Cell;
use std::ffi::c_void;

use kernscope_capture::{CaptureEntry, CommandWork};
use kernscope_core::event::CommandType;
use opencl_sys::*;

use super::super::arguments::{borrow_object, borrow_slice, write_output};
use super::super::call::Call;
use super::super::dispatch::get_next_dispatch;
use super::super::explain;
use super::super::layer::Layer;
use super::super::transfer::{Operand, Sizes, Transfer, TransferDetail};
use crate::intercept::common::Handle;

const NO_IMAGE: Handle = std::ptr::null_mut();

impl Layer {
    /// # Safety
    /// The arguments must be the application's, and `enqueue` must forward the call with only the event pointer
    /// replaced.
    #[inline]
    pub(super) unsafe fn enqueue_command(
        &'static self,
        call: Call,
        transfer: Transfer,
        enqueue: impl FnOnce(*mut cl_event) -> i32,
    ) -> i32 {
        transfer.iter_operands().for_each(|operand| drop(self.check_object(call.name, operand.memory)));
        // SAFETY: the caller guarantees that `call` and `enqueue` are valid.
        unsafe {
            let Some(mut prepared) = self.prepare_command(call) else {
                return self.check_status(call.name, enqueue(call.event), |_| None);
            };
            prepared.work = transfer
                .byte_count
                .map_or(CommandWork::None, |byte_count| CommandWork::Bytes(byte_count as u64));
            prepared.is_blocking = transfer.blocking != CL_FALSE;
            let submitted = self.submit_command(prepared, enqueue);
            if self.has_snapshots()
                && submitted.status == CL_SUCCESS
                && let Some((memory, span)) = transfer.find_write()
            {
                self.snapshots.initialized.record_write(&borrow_object(memory), span);
            }
            if let Some(submission) = submitted.get_submission() {
                self.misuse.check_transfer(self, &submission, call.kind, &transfer);
            }
            self.finish_command(submitted, |status| explain::explain_transfer(self, status, &call, &transfer))
        }
    }

    /// Enqueues a command that returns a pointer and has an output pointer for its status.
    ///
    /// # Safety
    /// As for [`Self::enqueue_command`], and `status` must be null or valid for writes.
    unsafe fn enqueue_map_command(
        &'static self,
        call: Call,
        transfer: Transfer,
        flags: u64,
        status: *mut i32,
        map: impl FnOnce(*mut cl_event, *mut i32) -> Handle,
    ) -> Handle {
        let pointer = Cell::new(std::ptr::null_mut());
        let mut call_status = CL_SUCCESS;
        // SAFETY: guaranteed by the caller.
        unsafe {
            self.enqueue_command(
                call,
                transfer.with_detail(TransferDetail::Map { flags, pointer: &pointer }),
                |event| {
                    pointer.set(map(event, &mut call_status));
                    call_status
                },
            );
            write_output(status, call_status);
        }
        pointer.get()
    }
}

/// Commands that take a queue first, and a wait list and an event last. `writes` has a pointer that may be into SVM, and
/// the most bytes that are written there.
macro_rules! commands {
    (|$layer:ident| $($name:ident($($argument:ident: $type:ty),*) is $kind:ident, $transfer:expr $(, writes($pointer:expr, $byte_count:expr))?;)*) => {
        hooks! { |$layer, name, next, forward| $(
            fn $name(queue: Handle, $($argument: $type,)* wait_count: u32, wait_list: *const cl_event, event: *mut cl_event) -> i32 {
                let call = Call { name, kind: CommandType::$kind, queue, wait_count, wait_list, event };
                let transfer: Transfer = $transfer;
                let updates = transfer.find_write().map(|(memory, span)| $layer.record_object_write(queue, memory, span));
                let waits = $layer.extend_wait_list(queue, wait_count, wait_list).append(updates.unwrap_or_default())
                    $(.append($layer.record_pointer_write(queue, $pointer, $byte_count)))?;
                let (wait_count, wait_list) = waits.as_raw();
                $layer.enqueue_command(call, transfer, |event| next(queue, $($argument,)* wait_count, wait_list, event))
            }
        )* }
    };
}

type ConstPointer = *const c_void;
type SvmFreeCallback = Option<unsafe extern "C" fn(Handle, u32, *mut Handle, Handle)>;

mod standard_signatures {
    use super::*;

    commands! { |layer|
        clEnqueueReadBuffer(buffer: Handle, blocking: u32, offset: usize, size: usize, destination: Handle) is READ_BUFFER,
            Transfer::from_size(size).with_blocking(blocking).with_source_range(buffer, offset),
            writes(destination, size);
        clEnqueueWriteBuffer(buffer: Handle, blocking: u32, offset: usize, size: usize, source: ConstPointer) is WRITE_BUFFER,
            Transfer::from_size(size).with_blocking(blocking).with_destination_range(buffer, offset);
        clEnqueueCopyBuffer(source: Handle, destination: Handle, source_offset: usize, destination_offset: usize, size: usize) is COPY_BUFFER,
            Transfer::from_size(size).with_source_range(source, source_offset).with_destination_range(destination, destination_offset);
        clEnqueueFillBuffer(buffer: Handle, pattern: ConstPointer, pattern_size: usize, offset: usize, size: usize) is FILL_BUFFER,
            Transfer::from_size(size).with_destination_range(buffer, offset).with_detail(TransferDetail::Fill { pattern_size });
        clEnqueueReadBufferRect(buffer: Handle, blocking: u32, origin: Sizes, host_origin: Sizes, region: Sizes, row_pitch: usize,
            slice_pitch: usize, host_row_pitch: usize, host_slice_pitch: usize, destination: Handle) is READ_BUFFER_RECT,
            Transfer::from_region(region, NO_IMAGE).with_blocking(blocking).with_source(Operand::from_rectangle(buffer, origin, region, row_pitch, slice_pitch)),
            writes(destination, usize::MAX);
        clEnqueueWriteBufferRect(buffer: Handle, blocking: u32, origin: Sizes, host_origin: Sizes, region: Sizes, row_pitch: usize,
            slice_pitch: usize, host_row_pitch: usize, host_slice_pitch: usize, source: ConstPointer) is WRITE_BUFFER_RECT,
            Transfer::from_region(region, NO_IMAGE).with_blocking(blocking).with_destination(Operand::from_rectangle(buffer, origin, region, row_pitch, slice_pitch));
        clEnqueueCopyBufferRect(source: Handle, destination: Handle, source_origin: Sizes, destination_origin: Sizes, region: Sizes,
            source_row_pitch: usize, source_slice_pitch: usize, destination_row_pitch: usize, destination_slice_pitch: usize) is COPY_BUFFER_RECT,
            Transfer::from_region(region, NO_IMAGE).with_source(Operand::from_rectangle(source, source_origin, region, source_row_pitch, source_slice_pitch))
                .with_destination(Operand::from_rectangle(destination, destination_origin, region, destination_row_pitch, destination_slice_pitch));
        clEnqueueReadImage(image: Handle, blocking: u32, origin: Sizes, region: Sizes, row_pitch: usize, slice_pitch: usize, destination: Handle)
            is READ_IMAGE, Transfer::from_region(region, image).with_blocking(blocking).with_source(Operand::from_image(image, origin, region)),
            writes(destination, usize::MAX);
        clEnqueueWriteImage(image: Handle, blocking: u32, origin: Sizes, region: Sizes, row_pitch: usize, slice_pitch: usize, source: ConstPointer)
            is WRITE_IMAGE, Transfer::from_region(region, image).with_blocking(blocking).with_destination(Operand::from_image(image, origin, region));
        clEnqueueCopyImage(source: Handle, destination: Handle, source_origin: Sizes, destination_origin: Sizes, region: Sizes) is COPY_IMAGE,
            Transfer::from_region(region, source).with_source(Operand::from_image(source, source_origin, region))
                .with_destination(Operand::from_image(destination, destination_origin, region));
        clEnqueueCopyImageToBuffer(source: Handle, destination: Handle, origin: Sizes, region: Sizes, offset: usize)
            is COPY_IMAGE_TO_BUFFER, Transfer::from_region(region, source).with_source(Operand::from_image(source, origin, region)).with_destination_range(destination, offset);
        clEnqueueCopyBufferToImage(source: Handle, destination: Handle, offset: usize, origin: Sizes, region: Sizes)
            is COPY_BUFFER_TO_IMAGE, Transfer::from_region(region, destination).with_source_range(source, offset).with_destination(Operand::from_image(destination, origin, region));
        clEnqueueFillImage(image: Handle, fill_color: ConstPointer, origin: Sizes, region: Sizes) is FILL_IMAGE,
            Transfer::from_region(region, image).with_destination(Operand::from_image(image, origin, region));
        clEnqueueUnmapMemObject(memory: Handle, mapped: Handle) is UNMAP_MEM_OBJECT,
            Transfer::default().with_source(Operand::from_object(memory)).with_detail(TransferDetail::Unmap { pointer: mapped });
        clEnqueueMigrateMemObjects(count: u32, objects: *const Handle, flags: u64) is MIGRATE_MEM_OBJECTS, Transfer::default();
        clEnqueueMarkerWithWaitList() is MARKER, Transfer::default();
        clEnqueueBarrierWithWaitList() is BARRIER, Transfer::default();
        clEnqueueNativeKernel(function: Option<unsafe extern "C" fn(Handle)>, arguments: Handle, size: usize, count: u32,
            objects: *const Handle, memory_locations: *mut ConstPointer) is NATIVE_KERNEL, { layer.shadows.record_unseen_write(); Transfer::default() };
        clEnqueueSVMMemcpy(blocking: u32, destination: Handle, source: ConstPointer, size: usize) is SVM_MEMCPY, Transfer::from_size(size).with_blocking(blocking),
            writes(destination, size);
        clEnqueueSVMMemFill(destination: Handle, pattern: ConstPointer, pattern_size: usize, size: usize) is SVM_MEMFILL, Transfer::from_size(size).with_detail(TransferDetail::Fill { pattern_size }),
            writes(destination, size);
        clEnqueueSVMMap(blocking: u32, flags: u64, pointer: Handle, size: usize) is SVM_MAP, Transfer::from_size(size).with_blocking(blocking),
            writes(pointer, if flags == CL_MAP_READ { 0 } else { size });
        clEnqueueSVMUnmap(pointer: Handle) is SVM_UNMAP, Transfer::default();
        clEnqueueSVMMigrateMem(count: u32, pointers: *mut ConstPointer, sizes: Sizes, flags: u64) is SVM_MIGRATE_MEM, Transfer::default();
        clEnqueueAcquireGLObjects(count: u32, objects: *const Handle) is ACQUIRE_GL_OBJECTS, Transfer::default();
        clEnqueueReleaseGLObjects(count: u32, objects: *const Handle) is RELEASE_GL_OBJECTS, Transfer::default();
    }
}

mod custom_signatures {
    use std::ptr::{null, null_mut};

    use super::*;

    hooks! { |layer, name, next, forward|
        fn clEnqueueMapBuffer(queue: Handle, buffer: Handle, blocking: u32, flags: u64, offset: usize, size: usize,
            wait_count: u32, wait_list: *const cl_event, event: *mut cl_event, status: *mut i32) -> Handle {
            let call = Call { name, kind: CommandType::MAP_BUFFER, queue, wait_count, wait_list, event };
            let updates = layer.record_object_write(queue, buffer, Some((offset, if flags == CL_MAP_READ { 0 } else { size })));
            let waits = layer.extend_wait_list(queue, wait_count, wait_list).append(updates);
            let (wait_count, wait_list) = waits.as_raw();
            let transfer = Transfer::from_size(size).with_blocking(blocking).with_destination_range(buffer, offset);
            layer.enqueue_map_command(call, transfer, flags, status, |event, status| next(queue, buffer, blocking, flags, offset, size, wait_count, wait_list, event, status))
        }

        fn clEnqueueMapImage(queue: Handle, image: Handle, blocking: u32, flags: u64, origin: Sizes, region: Sizes, row_pitch: *mut usize,
            slice_pitch: *mut usize, wait_count: u32, wait_list: *const cl_event, event: *mut cl_event, status: *mut i32) -> Handle {
            let call = Call { name, kind: CommandType::MAP_IMAGE, queue, wait_count, wait_list, event };
            let waits = layer.extend_wait_list(queue, wait_count, wait_list);
            let (wait_count, wait_list) = waits.as_raw();
            let transfer = Transfer::from_region(region, image).with_blocking(blocking).with_destination(Operand::from_image(image, origin, region));
            layer.enqueue_map_command(call, transfer, flags, status, |event, status| {
                next(queue, image, blocking, flags, origin, region, row_pitch, slice_pitch, wait_count, wait_list, event, status)
            })
        }

        fn clEnqueueSVMFree(queue: Handle, count: u32, pointers: *mut Handle, free: SvmFreeCallback, data: Handle, wait_count: u32,
            wait_list: *const cl_event, event: *mut cl_event) -> i32 {
            // If the application supplies a callback, the callback frees the pointers.
            let freed = borrow_slice(pointers, count).iter().filter(|_| free.is_none());
            let freed = Vec::from_iter(freed.filter_map(|&pointer| Some((pointer, layer.objects.lock().find_object(pointer)?.id))));
            let call = Call { name, kind: CommandType::SVM_FREE, queue, wait_count, wait_list, event };
            let waits = layer.extend_wait_list(queue, wait_count, wait_list);
            let (wait_count, wait_list) = waits.as_raw();
            let status = layer.enqueue_command(call, Transfer::default(), |event| next(queue, count, pointers, free, data, wait_count, wait_list, event));

            for (pointer, object) in freed.into_iter().filter(|_| status == CL_SUCCESS) {
                // Another thread may already have been given the same address.
                if layer.objects.lock().find_object(pointer).is_some_and(|current| current.id == object) {
                    layer.record_reference_change(name, pointer, -1);
                } else {
                    layer.record_entry(CaptureEntry::References { object, count: 0 });
                }
            }
            status
        }

        fn clEnqueueMarker(queue: Handle, event: *mut cl_event) -> i32 {
            if event.is_null() {
                return layer.check_status(name, forward(), |_| None);
            }
            let call = Call { name, kind: CommandType::MARKER, queue, wait_count: 0, wait_list: null(), event };
            layer.enqueue_command(call, Transfer::default(), |event| next(queue, event))
        }

        // These two return no event, so the layer calls their OpenCL 1.2 replacement, `clEnqueueBarrierWithWaitList`.
        fn clEnqueueBarrier(queue: Handle) -> i32 {
            enqueue_barrier(layer, Call { name, kind: CommandType::BARRIER, queue, wait_count: 0, wait_list: null(), event: null_mut() }, forward)
        }

        fn clEnqueueWaitForEvents(queue: Handle, wait_count: u32, wait_list: *const cl_event) -> i32 {
            if wait_count == 0 || wait_list.is_null() {
                return layer.check_status(name, forward(), |_| None);
            }
            enqueue_barrier(layer, Call { name, kind: CommandType::BARRIER, queue, wait_count, wait_list, event: null_mut() }, forward)
        }
    }

    /// # Safety
    /// `call` must contain the application's unmodified arguments.
    unsafe fn enqueue_barrier(layer: &'static Layer, call: Call, forward: impl FnOnce() -> i32) -> i32 {
        match get_next_dispatch().0.clEnqueueBarrierWithWaitList {
            // SAFETY: the caller guarantees that `call` is valid, and the barrier takes the same queue and wait list.
            Some(next) => unsafe {
                let waits = layer.extend_wait_list(call.queue, call.wait_count, call.wait_list);
                let (wait_count, wait_list) = waits.as_raw();
                layer.enqueue_command(call, Transfer::default(), |event| {
                    next(call.queue, wait_count, wait_list, event)
                })
            },
            None => layer.check_status(call.name, forward(), |_| None),
        }
    }
}

pub fn install_hooks(table: &mut cl_icd::cl_icd_dispatch) {
    standard_signatures::install_hooks(table);
    custom_signatures::install_hooks(table);
}
