//! Describes a buffer, an image or an SVM allocation, and enqueues reads of its parts.

use std::ffi::c_void;
use std::ptr::{null, null_mut};

use bytemuck::Pod;
use kernscope_core::event::Status;
use kernscope_core::{ScalarType, ValueType};
use kernscope_runtime::opencl::driver::{ApiError, Buffer, Event, Queue, Result};
use opencl_sys::*;

use super::super::dispatch::get_next_dispatch;

/// The most bytes that one command reads.
const WINDOW_BYTES: usize = 4 << 20;

enum Storage {
    /// `scratch` is set if the host may not read `buffer`, which is then copied on the device first.
    Buffer {
        buffer: Buffer,
        scratch: Option<Buffer>,
    },
    Image(Buffer),
    Svm(u64),
}

pub struct MemorySource {
    storage: Storage,
    /// In pixels. Memory that is not an image is one row of 1-byte pixels.
    size: [usize; 3],
    pixel_bytes: usize,
    pub pixel_type: Option<ValueType>,
}

/// A box of pixels that is contiguous when the memory is laid out with no padding.
#[derive(Clone, Copy)]
pub struct Region {
    origin: [usize; 3],
    size: [usize; 3],
    pub offset: usize,
    pub byte_count: usize,
}

/// Calls a function that enqueues a command, and returns its event. It must be used in an `unsafe` block.
macro_rules! enqueue {
    ($name:ident($($argument:expr),*), $wait_list:expr) => {{
        let wait_list: &[cl_event] = $wait_list;
        let wait_pointer = if wait_list.is_empty() { null() } else { wait_list.as_ptr() };
        let mut event = null_mut();
        let status = get_next_dispatch().0.$name.map_or(CL_INVALID_OPERATION, |function| {
            function($($argument,)* wait_list.len() as u32, wait_pointer, &mut event)
        });
        match status {
            CL_SUCCESS => Ok(Event::from_raw(get_next_dispatch(), event)),
            _ => Err(ApiError { call: stringify!($name), status: Status(status) }),
        }
    }};
}

fn get_image_info<T: Pod>(image: &Buffer, name: u32) -> Result<T> {
    let mut value = T::zeroed();
    // SAFETY: the image is alive, the capacity is the size of `value`, and any bit pattern is a valid `T`.
    let status = get_next_dispatch().0.clGetImageInfo.map_or(CL_INVALID_OPERATION, |query| unsafe {
        query(image.raw(), name, size_of::<T>(), (&raw mut value).cast(), null_mut())
    });
    if status == CL_SUCCESS {
        Ok(value)
    } else {
        Err(ApiError { call: "clGetImageInfo", status: Status(status) })
    }
}

/// A normalized or packed channel is compared as the integer that is stored.
fn get_pixel_type(channel_type: u32, pixel_bytes: usize) -> Option<ValueType> {
    let (scalar, scalar_bytes) = match channel_type {
        CL_SNORM_INT8 | CL_SIGNED_INT8 => (ScalarType::I8, 1),
        CL_UNORM_INT8 | CL_UNSIGNED_INT8 => (ScalarType::U8, 1),
        CL_SNORM_INT16 | CL_SIGNED_INT16 => (ScalarType::I16, 2),
        CL_UNORM_INT16 | CL_UNSIGNED_INT16 | CL_UNORM_SHORT_565 | CL_UNORM_SHORT_555 => (ScalarType::U16, 2),
        CL_SIGNED_INT32 => (ScalarType::I32, 4),
        CL_UNSIGNED_INT32 | CL_UNORM_INT_101010 | CL_UNORM_INT_101010_2 => (ScalarType::U32, 4),
        CL_HALF_FLOAT => (ScalarType::F16, 2),
        CL_FLOAT => (ScalarType::F32, 4),
        _ => return None,
    };
    ValueType::new(scalar, (pixel_bytes / scalar_bytes) as u8)
}

impl MemorySource {
    pub fn from_svm(address: u64, byte_count: usize) -> Self {
        Self { storage: Storage::Svm(address), size: [byte_count, 1, 1], pixel_bytes: 1, pixel_type: None }
    }

    pub fn from_buffer(buffer: &Buffer, queue: &Queue) -> Result<Self> {
        let byte_count: usize = buffer.get_info(CL_MEM_SIZE)?;
        let is_readable =
            buffer.get_info::<u64>(CL_MEM_FLAGS)? & (CL_MEM_HOST_NO_ACCESS | CL_MEM_HOST_WRITE_ONLY) == 0;
        let create_scratch = || queue.get_context()?.create_buffer(byte_count.min(WINDOW_BYTES));
        let scratch = (!is_readable).then(create_scratch).transpose()?;
        let storage = Storage::Buffer { buffer: buffer.retain()?, scratch };
        Ok(Self { storage, size: [byte_count, 1, 1], pixel_bytes: 1, pixel_type: None })
    }

    pub fn from_image(image: &Buffer) -> Result<Self> {
        let [height_query, depth_query] = match image.get_info::<u32>(CL_MEM_TYPE)? {
            CL_MEM_OBJECT_IMAGE1D_ARRAY => [Some(CL_IMAGE_ARRAY_SIZE), None],
            CL_MEM_OBJECT_IMAGE2D => [Some(CL_IMAGE_HEIGHT), None],
            CL_MEM_OBJECT_IMAGE2D_ARRAY => [Some(CL_IMAGE_HEIGHT), Some(CL_IMAGE_ARRAY_SIZE)],
            CL_MEM_OBJECT_IMAGE3D => [Some(CL_IMAGE_HEIGHT), Some(CL_IMAGE_DEPTH)],
            _ => [None, None],
        };
        let [width, height, depth, pixel_bytes] =
            [Some(CL_IMAGE_WIDTH), height_query, depth_query, Some(CL_IMAGE_ELEMENT_SIZE)]
                .map(|query| query.map_or(Ok(1), |name| get_image_info::<usize>(image, name)));
        let pixel_bytes = pixel_bytes?.max(1);
        let [_, channel_type]: [u32; 2] = get_image_info(image, CL_IMAGE_FORMAT)?;
        Ok(Self {
            storage: Storage::Image(image.retain()?),
            size: [width?, height?, depth?],
            pixel_bytes,
            pixel_type: get_pixel_type(channel_type, pixel_bytes),
        })
    }

    pub fn count_bytes(&self) -> usize {
        self.size.iter().product::<usize>() * self.pixel_bytes
    }

    pub fn get_image_size(&self) -> Option<[u64; 3]> {
        matches!(self.storage, Storage::Image(_)).then(|| self.size.map(|size| size as u64))
    }

    /// Splits the memory into regions of at most `WINDOW_BYTES`, in the order of their offsets.
    pub fn list_regions(&self) -> Vec<Region> {
        let [width, height, depth] = self.size;
        let strides = [1, width, width * height].map(|pixel_count| (pixel_count * self.pixel_bytes).max(1));
        let steps = strides.map(|stride| (WINDOW_BYTES / stride).max(1));
        let mut regions = Vec::new();
        for z in (0..depth).step_by(steps[2]) {
            for y in (0..height).step_by(steps[1]) {
                for x in (0..width).step_by(steps[0]) {
                    let origin = [x, y, z];
                    let size = std::array::from_fn(|axis| steps[axis].min(self.size[axis] - origin[axis]));
                    let offset = (0..3).map(|axis| origin[axis] * strides[axis]).sum();
                    let byte_count = size.iter().product::<usize>() * self.pixel_bytes;
                    regions.push(Region { origin, size, offset, byte_count });
                }
            }
        }
        regions
    }

    /// Enqueues a non-blocking read of `region`. The reads of one source must be ordered by their wait lists or queue.
    ///
    /// # Safety
    /// `destination` must be valid for `region.byte_count` bytes until the read has ended, and the events of
    /// `wait_list` must be alive.
    pub unsafe fn enqueue_read(
        &self,
        queue: &Queue,
        Region { origin, size, offset, byte_count }: Region,
        destination: *mut c_void,
        wait_list: &[cl_event],
    ) -> Result<Event> {
        let queue = queue.raw();
        // SAFETY: the objects are alive, `list_regions` keeps a region inside its memory, and the caller guarantees
        // the rest.
        unsafe {
            match &self.storage {
                Storage::Buffer { buffer, scratch: None } => enqueue!(
                    clEnqueueReadBuffer(queue, buffer.raw(), CL_FALSE, offset, byte_count, destination),
                    wait_list
                ),
                Storage::Buffer { buffer, scratch: Some(scratch) } => {
                    let copy = enqueue!(
                        clEnqueueCopyBuffer(queue, buffer.raw(), scratch.raw(), offset, 0, byte_count),
                        wait_list
                    )?;
                    enqueue!(
                        clEnqueueReadBuffer(queue, scratch.raw(), CL_FALSE, 0, byte_count, destination),
                        &[copy.raw()]
                    )
                }
                Storage::Image(image) => enqueue!(
                    clEnqueueReadImage(
                        queue,
                        image.raw(),
                        CL_FALSE,
                        origin.as_ptr(),
                        size.as_ptr(),
                        0,
                        0,
                        destination
                    ),
                    wait_list
                ),
                Storage::Svm(address) => {
                    let source = (*address as usize + offset) as *const c_void;
                    enqueue!(clEnqueueSVMMemcpy(queue, CL_FALSE, destination, source, byte_count), wait_list)
                }
            }
        }
    }
}
