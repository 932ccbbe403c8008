//! Hooks for buffers, images, pipes, shared virtual memory and samplers.

use std::ffi::c_void;
use std::ops::Range;

use kernscope_capture::ObjectKind;
use kernscope_runtime::opencl::driver::kind;
use opencl_sys::*;

use super::super::arguments::{QueryOutput, borrow_object};
use super::super::explain::{self, ImageShape, MemoryRequest};
use super::super::layer::Layer;
use crate::intercept::common::Handle;

impl Layer {
    /// Runs a call that creates a memory object in `context`, and registers the object.
    ///
    /// # Safety
    /// The arguments must be the application's, and `create` must forward the call with only the status pointer
    /// replaced.
    unsafe fn create_memory_object(
        &self,
        call_name: &str,
        kind: ObjectKind,
        context: Handle,
        request: MemoryRequest,
        status: *mut i32,
        create: impl FnOnce(*mut i32) -> Handle,
    ) -> Handle {
        self.check_object(call_name, context);
        // SAFETY: guaranteed by the caller.
        unsafe {
            let handle = self.create_object(call_name, status, create, |status| {
                explain::explain_creation(self, status, context, &request)
            });
            let byte_count = (!handle.is_null())
                .then(|| borrow_object::<kind::Buffer>(handle).get_info::<usize>(CL_MEM_SIZE).ok())
                .flatten();
            if self.has_snapshots() && !handle.is_null() {
                self.snapshots
                    .initialized
                    .record_creation(&borrow_object(handle), call_name.contains("FromGL"));
            }
            self.register_memory(call_name, handle, kind, byte_count.unwrap_or(0), context);
            self.watch_memory_object(handle, None, 0..byte_count.unwrap_or(0), request.flags)
        }
    }

    /// Checks the commands that use the new object `handle` for misuse, and returns it.
    fn watch_memory_object(
        &self,
        handle: Handle,
        parent: Option<Handle>,
        bytes: Range<usize>,
        flags: u64,
    ) -> Handle {
        let info = self.objects.lock().find_object(handle);
        // Concurrent use is the purpose of a pipe.
        if let Some(info) = info.filter(|info| info.id.kind != ObjectKind::Pipe) {
            self.misuse.add_memory_object(handle, info.id, parent, bytes, flags & CL_MEM_WRITE_ONLY != 0);
        }
        handle
    }
}

type Format = *const cl_image_format;

hooks! { |layer, name, next, forward|
    fn clCreateBuffer(context: Handle, flags: u64, size: usize, host_pointer: Handle, status: *mut i32) -> Handle {
        let request = MemoryRequest::from_buffer(flags, size, host_pointer);
        layer.create_memory_object(name, ObjectKind::Buffer, context, request, status, |status| next(context, flags, size, host_pointer, status))
    }

    fn clCreateBufferWithProperties(context: Handle, properties: *const u64, flags: u64, size: usize, host_pointer: Handle, status: *mut i32) -> Handle {
        let request = MemoryRequest::from_buffer(flags, size, host_pointer);
        layer.create_memory_object(name, ObjectKind::Buffer, context, request, status, |status| next(context, properties, flags, size, host_pointer, status))
    }

    fn clCreateSubBuffer(parent: Handle, flags: u64, kind: u32, region: *const c_void, status: *mut i32) -> Handle {
        layer.check_object(name, parent);
        let read_region = || region.cast::<[usize; 2]>().as_ref().filter(|_| kind == CL_BUFFER_CREATE_TYPE_REGION).copied();
        let explain = |status| explain::explain_sub_buffer(layer, status, parent, flags, read_region()?);
        let handle = layer.create_object(name, status, |status| next(parent, flags, kind, region, status), explain);
        // A sub-buffer shares its parent's memory, so its size is not counted again.
        layer.register_memory(name, handle, ObjectKind::Buffer, 0, parent);
        let [origin, size] = read_region().unwrap_or_default();
        layer.watch_memory_object(handle, Some(parent), origin..origin.saturating_add(size), flags)
    }

    fn clCreateImage(context: Handle, flags: u64, format: Format, descriptor: *const cl_image_desc, host_pointer: Handle, status: *mut i32) -> Handle {
        let request = MemoryRequest::from_image(flags, format, descriptor.as_ref().map(ImageShape::from_descriptor), host_pointer);
        layer.create_memory_object(name, ObjectKind::Image, context, request, status, |status| next(context, flags, format, descriptor, host_pointer, status))
    }

    fn clCreateImageWithProperties(context: Handle, properties: *const u64, flags: u64, format: Format, descriptor: *const cl_image_desc,
        host_pointer: Handle, status: *mut i32) -> Handle {
        let request = MemoryRequest::from_image(flags, format, descriptor.as_ref().map(ImageShape::from_descriptor), host_pointer);
        layer.create_memory_object(name, ObjectKind::Image, context, request, status, |status| next(context, properties, flags, format, descriptor, host_pointer, status))
    }

    fn clCreateImage2D(context: Handle, flags: u64, format: Format, width: usize, height: usize, row_pitch: usize, host_pointer: Handle, status: *mut i32) -> Handle {
        let request = MemoryRequest::from_image(flags, format, Some(ImageShape::new(CL_MEM_OBJECT_IMAGE2D, [width, height, 1], row_pitch)), host_pointer);
        layer.create_memory_object(name, ObjectKind::Image, context, request, status, |status| next(context, flags, format, width, height, row_pitch, host_pointer, status))
    }

    fn clCreateImage3D(context: Handle, flags: u64, format: Format, width: usize, height: usize, depth: usize, row_pitch: usize, slice_pitch: usize,
        host_pointer: Handle, status: *mut i32) -> Handle {
        let request = MemoryRequest::from_image(flags, format, Some(ImageShape::new(CL_MEM_OBJECT_IMAGE3D, [width, height, depth], row_pitch)), host_pointer);
        layer.create_memory_object(name, ObjectKind::Image, context, request, status, |status| next(context, flags, format, width, height, depth, row_pitch, slice_pitch, host_pointer, status))
    }

    fn clCreatePipe(context: Handle, flags: u64, packet_size: u32, packet_count: u32, properties: *const isize, status: *mut i32) -> Handle {
        layer.create_memory_object(name, ObjectKind::Pipe, context, MemoryRequest::from_flags(flags), status, |status| next(context, flags, packet_size, packet_count, properties, status))
    }

    fn clCreateFromGLBuffer(context: Handle, flags: u64, buffer: u32, status: *mut i32) -> Handle {
        layer.create_memory_object(name, ObjectKind::Buffer, context, MemoryRequest::from_flags(flags), status, |status| next(context, flags, buffer, status))
    }

    fn clCreateFromGLTexture(context: Handle, flags: u64, target: u32, level: i32, texture: u32, status: *mut i32) -> Handle {
        layer.create_memory_object(name, ObjectKind::Image, context, MemoryRequest::from_flags(flags), status, |status| next(context, flags, target, level, texture, status))
    }

    fn clCreateFromGLTexture2D(context: Handle, flags: u64, target: u32, level: i32, texture: u32, status: *mut i32) -> Handle {
        layer.create_memory_object(name, ObjectKind::Image, context, MemoryRequest::from_flags(flags), status, |status| next(context, flags, target, level, texture, status))
    }

    fn clCreateFromGLTexture3D(context: Handle, flags: u64, target: u32, level: i32, texture: u32, status: *mut i32) -> Handle {
        layer.create_memory_object(name, ObjectKind::Image, context, MemoryRequest::from_flags(flags), status, |status| next(context, flags, target, level, texture, status))
    }

    fn clCreateFromGLRenderbuffer(context: Handle, flags: u64, buffer: u32, status: *mut i32) -> Handle {
        layer.create_memory_object(name, ObjectKind::Image, context, MemoryRequest::from_flags(flags), status, |status| next(context, flags, buffer, status))
    }

    fn clGetMemObjectInfo(memory: Handle, param_name: u32, capacity: usize, value: Handle, size: *mut usize) -> i32 {
        layer.check_object(name, memory);
        if param_name == CL_MEM_REFERENCE_COUNT {
            // An event that the layer holds may count as a reference to the command's buffers.
            layer.watchdog.poll_all_queues(layer);
        }
        let status = layer.check_query(name, forward(), capacity, |size| next(memory, param_name, 0, std::ptr::null_mut(), size));
        if matches!(param_name, CL_MEM_CONTEXT | CL_MEM_ASSOCIATED_MEMOBJECT) { QueryOutput::new(capacity, value, size).mark_handle_borrowed(layer, status) } else { status }
    }

    fn clSVMAlloc(context: Handle, flags: u64, size: usize, alignment: u32) -> Handle {
        layer.check_object(name, context);
        layer.register_svm(forward(), flags, size)
    }

    fn clSVMFree(context: Handle, pointer: Handle) -> () {
        layer.record_reference_change(name, pointer, -1);
        forward()
    }

    fn clCreateSampler(context: Handle, normalized: u32, addressing: u32, filter: u32, status: *mut i32) -> Handle {
        let handle = layer.create_object(name, status, |status| next(context, normalized, addressing, filter, status), |_| None);
        layer.register_handle(handle, ObjectKind::Sampler, 0, &[context])
    }

    fn clCreateSamplerWithProperties(context: Handle, properties: *const u64, status: *mut i32) -> Handle {
        let handle = layer.create_object(name, status, |status| next(context, properties, status), |_| None);
        layer.register_handle(handle, ObjectKind::Sampler, 0, &[context])
    }
}
