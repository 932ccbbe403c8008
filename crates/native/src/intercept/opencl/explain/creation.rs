//! Explains failures to create a memory object or a queue.

use kernscope_core::event::Status;
use kernscope_runtime::opencl::driver::{Device, kind};
use opencl_sys::*;

use super::super::arguments::borrow_object;
use super::flags;
use super::images::{ImageShape, describe_format};
use super::objects::{find_context, find_memory};
use super::transfers::{explain_alignment, explain_buffer_range};
use crate::intercept::common::{Handle, Tracker};

/// The arguments of a call that creates a memory object.
#[derive(Default)]
pub struct MemoryRequest {
    pub flags: u64,
    /// `None` if the call has no such parameter.
    has_host_pointer: Option<bool>,
    byte_count: Option<usize>,
    format: Option<cl_image_format>,
    shape: Option<ImageShape>,
}

impl MemoryRequest {
    pub fn from_flags(flags: u64) -> Self {
        Self { flags, ..Self::default() }
    }

    pub fn from_buffer(flags: u64, byte_count: usize, host_pointer: Handle) -> Self {
        Self {
            flags,
            has_host_pointer: Some(!host_pointer.is_null()),
            byte_count: Some(byte_count),
            ..Self::default()
        }
    }

    /// # Safety
    /// `format` must be null or valid for reads.
    pub unsafe fn from_image(
        flags: u64,
        format: *const cl_image_format,
        shape: Option<ImageShape>,
        host_pointer: Handle,
    ) -> Self {
        // SAFETY: guaranteed by the caller.
        let format = unsafe { format.as_ref() }.copied();
        Self { flags, has_host_pointer: Some(!host_pointer.is_null()), byte_count: None, format, shape }
    }
}

fn query_maximum(devices: &[Device], param_name: u32) -> Option<u64> {
    devices.iter().filter_map(|device| device.get_info(param_name).ok()).max()
}

pub fn explain_creation(
    tracker: &Tracker,
    status: Status,
    context: Handle,
    request: &MemoryRequest,
) -> Option<String> {
    let devices = find_context(tracker, context)?.get_devices().ok()?;
    let explain_shape = || request.shape?.explain_size(&devices);
    match status {
        Status::INVALID_BUFFER_SIZE => Some(format!(
            "the size is {} bytes, but must be from 1 to the device's limit of {} (CL_DEVICE_MAX_MEM_ALLOC_SIZE)",
            request.byte_count?,
            query_maximum(&devices, CL_DEVICE_MAX_MEM_ALLOC_SIZE)?
        )),
        Status::MEM_OBJECT_ALLOCATION_FAILURE | Status::OUT_OF_RESOURCES => Some(format!(
            "{} bytes could not be allocated; the device has {} in all (CL_DEVICE_GLOBAL_MEM_SIZE)",
            request.byte_count?,
            query_maximum(&devices, CL_DEVICE_GLOBAL_MEM_SIZE)?
        )),
        Status::INVALID_HOST_PTR => flags::explain_host_pointer(request.flags, request.has_host_pointer?),
        Status::INVALID_VALUE => flags::explain_memory_flags(request.flags).or_else(explain_shape),
        Status::INVALID_IMAGE_SIZE | Status::INVALID_IMAGE_DESCRIPTOR => {
            explain_shape().or_else(|| request.shape?.explain_pitch())
        }
        // PoCL returns this for an image that is too large.
        Status::INVALID_OPERATION => explain_shape(),
        Status::IMAGE_FORMAT_NOT_SUPPORTED => Some(format!(
            "image_format has {}, which clGetSupportedImageFormats does not list for flags {:#x}",
            describe_format(&request.format?),
            request.flags
        )),
        Status::INVALID_IMAGE_FORMAT_DESCRIPTOR => Some(format!(
            "image_format has {}, which is not a valid combination",
            describe_format(&request.format?)
        )),
        _ => None,
    }
}

pub fn explain_sub_buffer(
    tracker: &Tracker,
    status: Status,
    parent: Handle,
    flags: u64,
    [origin, size]: [usize; 2],
) -> Option<String> {
    let parent = find_memory(tracker, parent)?;
    match status {
        Status::INVALID_MEM_OBJECT => (parent.get_info::<usize>(CL_MEM_ASSOCIATED_MEMOBJECT).ok()? != 0)
            .then(|| {
                "the parent is itself a sub-buffer; create this one from the original buffer".to_owned()
            }),
        Status::INVALID_VALUE | Status::INVALID_BUFFER_SIZE => {
            explain_buffer_range(&parent, "parent ", origin, size)
                .or_else(|| flags::explain_memory_flags(flags))
                .or_else(|| flags::explain_sub_buffer_flags(flags, parent.get_info(CL_MEM_FLAGS).ok()?))
        }
        Status::MISALIGNED_SUB_BUFFER_OFFSET => {
            let context = find_context(tracker, parent.get_info::<usize>(CL_MEM_CONTEXT).ok()? as Handle)?;
            context.get_devices().ok()?.iter().find_map(|device| explain_alignment(device, origin))
        }
        _ => None,
    }
}

/// # Safety
/// `device` and `status` must be the argument and the result of one call.
pub unsafe fn explain_queue_properties(status: Status, device: Handle, flags: u64) -> Option<String> {
    if status != Status::INVALID_QUEUE_PROPERTIES || device.is_null() || flags & CL_QUEUE_ON_DEVICE != 0 {
        return None;
    }
    // SAFETY: the driver has compared the properties with those of `device`, so it is valid.
    let supported_flags: u64 =
        unsafe { borrow_object::<kind::Device>(device) }.get_info(CL_DEVICE_QUEUE_ON_HOST_PROPERTIES).ok()?;
    let names = flags::list_queue_properties(flags & !supported_flags);
    (!names.is_empty()).then(|| format!("the properties have {}, but the device supports only {supported_flags:#x} (CL_DEVICE_QUEUE_PROPERTIES)", names.join(" and ")))
}
