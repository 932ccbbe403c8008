//! The memory that a command other than a launch accesses.

use std::cell::Cell;

use opencl_sys::*;

use super::arguments::query_image_size;
use super::layer::Layer;
use crate::intercept::common::Handle;

pub type Sizes = *const usize;

/// A box in an image's pixels, or in the bytes of a buffer that has rows and slices.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rectangle {
    pub origin: [usize; 3],
    pub size: [usize; 3],
    /// Of a row and of a slice. Zeros for an image.
    pub pitches: [usize; 2],
}

impl Rectangle {
    /// # Safety
    /// `origin` and `region` must each be null or point to three sizes.
    unsafe fn read(origin: Sizes, region: Sizes) -> Option<Self> {
        // SAFETY: guaranteed by the caller.
        let [origin, size] =
            [origin, region].map(|sizes| unsafe { sizes.cast::<[usize; 3]>().as_ref().copied() });
        Some(Self { origin: origin?, size: size?, pitches: [0; 2] })
    }

    /// Returns the offset and length of the bytes that it spans in a buffer.
    fn compute_span(&self) -> Option<(usize, usize)> {
        let ([row_pitch, slice_pitch], [width, height, depth]) = (self.pitches, self.size);
        let compute_offset = |[x, y, z]: [usize; 3]| {
            x.checked_add(y.checked_mul(row_pitch)?)?.checked_add(z.checked_mul(slice_pitch)?)
        };
        compute_offset(self.origin).zip(compute_offset([
            width,
            height.checked_sub(1)?,
            depth.checked_sub(1)?,
        ]))
    }
}

#[derive(Clone, Copy)]
pub struct Operand {
    pub memory: Handle,
    /// The offset and length of the accessed bytes of a buffer.
    pub span: Option<(usize, usize)>,
    pub rectangle: Option<Rectangle>,
}

impl Operand {
    pub fn from_object(memory: Handle) -> Self {
        Self { memory, span: None, rectangle: None }
    }

    pub fn from_range(memory: Handle, offset: usize, size: usize) -> Self {
        Self { memory, span: Some((offset, size)), rectangle: None }
    }

    /// # Safety
    /// `origin` and `region` must each be null or point to three sizes.
    pub unsafe fn from_image(memory: Handle, origin: Sizes, region: Sizes) -> Self {
        // SAFETY: guaranteed by the caller.
        Self { memory, span: None, rectangle: unsafe { Rectangle::read(origin, region) } }
    }

    /// A pitch of 0 means that there is no padding.
    ///
    /// # Safety
    /// As for [`Self::from_image`].
    pub unsafe fn from_rectangle(
        memory: Handle,
        origin: Sizes,
        region: Sizes,
        row_pitch: usize,
        slice_pitch: usize,
    ) -> Self {
        // SAFETY: guaranteed by the caller.
        let rectangle = unsafe { Rectangle::read(origin, region) }.map(|rectangle| {
            let row_pitch = if row_pitch == 0 { rectangle.size[0] } else { row_pitch };
            let slice_pitch =
                if slice_pitch == 0 { row_pitch.saturating_mul(rectangle.size[1]) } else { slice_pitch };
            Rectangle { pitches: [row_pitch, slice_pitch], ..rectangle }
        });
        Self { memory, span: rectangle.and_then(|rectangle| rectangle.compute_span()), rectangle }
    }
}

/// The arguments that only some commands have.
#[derive(Clone, Copy, Default)]
pub enum TransferDetail<'a> {
    #[default]
    None,
    Fill {
        pattern_size: usize,
    },
    /// `pointer` is set once the driver has returned it.
    Map {
        flags: u64,
        pointer: &'a Cell<Handle>,
    },
    Unmap {
        pointer: Handle,
    },
}

#[derive(Clone, Copy, Default)]
pub struct Transfer<'a> {
    pub blocking: cl_bool,
    pub byte_count: Option<usize>,
    /// What the command reads, or unmaps.
    pub source: Option<Operand>,
    /// What the command writes, or maps.
    pub destination: Option<Operand>,
    pub detail: TransferDetail<'a>,
}

impl<'a> Transfer<'a> {
    pub fn from_size(byte_count: usize) -> Self {
        Self { byte_count: Some(byte_count), ..Self::default() }
    }

    /// # Safety
    /// `region` must be null or point to three sizes, and `image` must be null or an image.
    pub unsafe fn from_region(region: Sizes, image: Handle) -> Self {
        // A driver may reject a released image in the program's call, and crash on a query of it.
        let is_released =
            |layer: &Layer| layer.objects.lock().find_object(image).is_some_and(|info| info.is_released);
        let can_query = !image.is_null() && !Layer::get_if_connected().is_some_and(is_released);
        // SAFETY: the caller guarantees that `region` and `image` are null or valid.
        let (region, pixel_size) = unsafe {
            let pixel_size = can_query.then(|| query_image_size(image, CL_IMAGE_ELEMENT_SIZE));
            (region.cast::<[usize; 3]>().as_ref(), pixel_size.flatten().unwrap_or(1))
        };
        Self::from_size(
            region
                .into_iter()
                .flatten()
                .fold(pixel_size, |byte_count, &size| byte_count.saturating_mul(size)),
        )
    }

    pub fn with_blocking(self, blocking: cl_bool) -> Self {
        Self { blocking, ..self }
    }

    pub fn with_source(self, source: Operand) -> Self {
        Self { source: Some(source), ..self }
    }

    pub fn with_destination(self, destination: Operand) -> Self {
        Self { destination: Some(destination), ..self }
    }

    pub fn with_detail(self, detail: TransferDetail<'a>) -> Self {
        Self { detail, ..self }
    }

    /// Returns the transfer's bytes of `buffer`, from `offset`.
    fn get_range(&self, buffer: Handle, offset: usize) -> Operand {
        Operand::from_range(buffer, offset, self.byte_count.unwrap_or(0))
    }

    pub fn with_source_range(self, buffer: Handle, offset: usize) -> Self {
        self.with_source(self.get_range(buffer, offset))
    }

    pub fn with_destination_range(self, buffer: Handle, offset: usize) -> Self {
        self.with_destination(self.get_range(buffer, offset))
    }

    /// Returns the memory object that the command may write, with the offset and length of a buffer's bytes.
    pub fn find_write(&self) -> Option<(Handle, Option<(usize, usize)>)> {
        self.destination
            .filter(|operand| !operand.memory.is_null())
            .map(|operand| (operand.memory, operand.span))
    }

    pub fn iter_operands(&self) -> impl Iterator<Item = Operand> {
        self.source.into_iter().chain(self.destination)
    }
}
