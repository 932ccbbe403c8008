//! Explains failures that an image's size or format caused.

use kernscope_runtime::opencl::driver::{Buffer, Device};
use opencl_sys::*;

use super::super::arguments::{query_bytes, query_image_size};
use super::super::dispatch::get_next_dispatch;
use super::super::transfer::Rectangle;

#[derive(Clone, Copy)]
pub struct ImageShape {
    image_type: u32,
    /// The width, the height, and the depth or the number of layers.
    size: [usize; 3],
    row_pitch: usize,
}

impl ImageShape {
    pub fn new(image_type: u32, size: [usize; 3], row_pitch: usize) -> Self {
        Self { image_type, size, row_pitch }
    }

    pub fn from_descriptor(descriptor: &cl_image_desc) -> Self {
        let depth = if descriptor.image_type == CL_MEM_OBJECT_IMAGE3D {
            descriptor.image_depth
        } else {
            descriptor.image_array_size
        };
        Self::new(
            descriptor.image_type,
            [descriptor.image_width, descriptor.image_height, depth],
            descriptor.image_row_pitch,
        )
    }

    /// Explains a size that no device allows.
    pub(super) fn explain_size(&self, devices: &[Device]) -> Option<String> {
        macro_rules! limits {
            ($($axis:literal $field:ident $limit:ident),*) => { &[$(($axis, stringify!($field), $limit, stringify!($limit))),*] };
        }
        let limits: &[(usize, &str, u32, &str)] = match self.image_type {
            CL_MEM_OBJECT_IMAGE1D => limits![0 image_width CL_DEVICE_IMAGE2D_MAX_WIDTH],
            CL_MEM_OBJECT_IMAGE1D_BUFFER => limits![0 image_width CL_DEVICE_IMAGE_MAX_BUFFER_SIZE],
            CL_MEM_OBJECT_IMAGE1D_ARRAY => {
                limits![0 image_width CL_DEVICE_IMAGE2D_MAX_WIDTH, 2 image_array_size CL_DEVICE_IMAGE_MAX_ARRAY_SIZE]
            }
            CL_MEM_OBJECT_IMAGE2D => {
                limits![0 image_width CL_DEVICE_IMAGE2D_MAX_WIDTH, 1 image_height CL_DEVICE_IMAGE2D_MAX_HEIGHT]
            }
            CL_MEM_OBJECT_IMAGE2D_ARRAY => limits![
                0 image_width CL_DEVICE_IMAGE2D_MAX_WIDTH, 1 image_height CL_DEVICE_IMAGE2D_MAX_HEIGHT, 2 image_array_size CL_DEVICE_IMAGE_MAX_ARRAY_SIZE
            ],
            CL_MEM_OBJECT_IMAGE3D => limits![
                0 image_width CL_DEVICE_IMAGE3D_MAX_WIDTH, 1 image_height CL_DEVICE_IMAGE3D_MAX_HEIGHT, 2 image_depth CL_DEVICE_IMAGE3D_MAX_DEPTH
            ],
            other => {
                return Some(format!("image_type is {other:#x}, which is no CL_MEM_OBJECT_IMAGE* constant"));
            }
        };
        let explain_axis = |&(axis, field, query, query_name): &(usize, &str, u32, &str)| {
            let limit = devices
                .iter()
                .filter_map(|device| device.get_info::<usize>(query).ok())
                .max()
                .filter(|&limit| limit > 0)?;
            let size = self.size[axis];
            (!(1..=limit).contains(&size))
                .then(|| format!("{field} is {size}, but must be from 1 to {limit} ({query_name})"))
        };
        limits.iter().find_map(explain_axis)
    }

    pub(super) fn explain_pitch(&self) -> Option<String> {
        let Self { row_pitch, size: [width, ..], .. } = *self;
        (row_pitch != 0).then(|| {
            format!("image_row_pitch is {row_pitch} bytes; it must be 0 with neither a host_ptr nor a buffer, and otherwise a multiple of the pixel size that holds {width} pixels, and a slice pitch must hold all rows")
        })
    }
}

pub fn describe_format(format: &cl_image_format) -> String {
    format!(
        "channel order {:#x} and data type {:#x}",
        format.image_channel_order, format.image_channel_data_type
    )
}

pub fn query_format(image: &Buffer) -> Option<String> {
    let query = get_next_dispatch().0.clGetImageInfo?;
    // SAFETY: the object is alive, and `query_bytes` passes a buffer of `capacity` bytes.
    let bytes = query_bytes(|capacity, value, size| unsafe {
        query(image.raw(), CL_IMAGE_FORMAT, capacity, value, size)
    })?;
    let [image_channel_order, image_channel_data_type] = bytemuck::try_pod_read_unaligned(&bytes).ok()?;
    Some(describe_format(&cl_image_format { image_channel_order, image_channel_data_type }))
}

/// Explains a `rectangle` that is not within `image`.
pub fn explain_image_region(
    image: &Buffer,
    role: &str,
    Rectangle { origin, size, .. }: Rectangle,
) -> Option<String> {
    let queries = [CL_IMAGE_WIDTH, CL_IMAGE_HEIGHT, CL_IMAGE_DEPTH, CL_IMAGE_ARRAY_SIZE];
    // SAFETY: the object is alive.
    let extents = queries.map(|query| unsafe { query_image_size(image.raw(), query) });
    // A dimension that the image lacks has the size 0, and the layers follow the dimensions that it has.
    let mut extents = Vec::from_iter(
        extents.into_iter().collect::<Option<Vec<_>>>()?.into_iter().filter(|&extent| extent > 0),
    );
    extents.resize(3, 1);
    (0..3).find_map(|axis| {
        let end = origin[axis] as u128 + size[axis] as u128;
        (end > extents[axis] as u128).then(|| {
            format!("origin[{axis}] + region[{axis}] is {} + {} = {end}, but the {role}image has {} in that dimension", origin[axis], size[axis], extents[axis])
        })
    })
}
