//! One command's access to a memory object, and whether two of them conflict.

use std::ops::Range;
use std::sync::Arc;

use kernscope_core::event::CommandType;
use kernscope_opencl_c::MemoryUse;

use super::super::signatures::KernelSignature;
use super::super::transfer::Rectangle;

/// The part of an allocation that a command may access.
#[derive(Clone, Debug, PartialEq)]
pub struct Region {
    pub bytes: Range<usize>,
    pub shape: Shape,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    /// Every byte.
    Contiguous,
    Rectangle(Rectangle),
    /// Whatever a kernel chooses.
    Kernel {
        global_offset: [usize; 3],
    },
}

pub fn has_overlap(left: &Range<usize>, right: &Range<usize>) -> bool {
    left.start < right.end && right.start < left.end
}

impl Region {
    fn contains_span(&self, other: &Self) -> bool {
        self.bytes.start <= other.bytes.start && other.bytes.end <= self.bytes.end
    }

    /// A program that splits a buffer among its commands gives them different offsets. So a kernel is taken to access
    /// only the start of its argument, and with a global offset some unknown part of it.
    pub fn overlaps(&self, other: &Self) -> bool {
        has_overlap(&self.bytes, &other.bytes)
            && match (self.shape, other.shape) {
                (Shape::Contiguous, Shape::Contiguous) => true,
                (Shape::Contiguous, Shape::Kernel { global_offset }) => {
                    self.contains_span(other)
                        || global_offset == [0; 3] && self.bytes.contains(&other.bytes.start)
                }
                (Shape::Contiguous, Shape::Rectangle(_)) => self.bytes.contains(&other.bytes.start),
                (Shape::Rectangle(left), Shape::Rectangle(right)) => {
                    let get_extent = |rectangle: Rectangle, axis: usize| {
                        rectangle.origin[axis]..rectangle.origin[axis].saturating_add(rectangle.size[axis])
                    };
                    left.pitches == right.pitches
                        && (0..3).all(|axis| has_overlap(&get_extent(left, axis), &get_extent(right, axis)))
                }
                (Shape::Rectangle(rectangle), Shape::Kernel { global_offset }) => {
                    rectangle.origin == global_offset
                }
                (Shape::Kernel { global_offset: left }, Shape::Kernel { global_offset: right }) => {
                    left == right
                }
                _ => other.overlaps(self),
            }
    }
}

#[derive(Clone)]
pub enum Accessor {
    Transfer { command_type: CommandType, is_write: bool },
    Kernel { signature: Arc<KernelSignature>, index: u32, is_write_only: bool },
}

impl Accessor {
    /// The first call for a kernel analyzes its program's source.
    pub fn get_use(&self) -> MemoryUse {
        match self {
            Self::Transfer { is_write: true, .. } => MemoryUse::Write,
            Self::Transfer { .. } => MemoryUse::Read,
            Self::Kernel { signature, index, is_write_only } => {
                match signature
                    .find_parameter(*index)
                    .map_or(MemoryUse::Read, |parameter| parameter.memory_use)
                {
                    MemoryUse::Read if *is_write_only => MemoryUse::Write,
                    memory_use => memory_use,
                }
            }
        }
    }

    pub fn describe(&self) -> String {
        let verb = if self.get_use() > MemoryUse::Read { "writes" } else { "uses" };
        match self {
            Self::Transfer { command_type, is_write: false } => format!("{command_type} reads it"),
            Self::Transfer { command_type, .. } => format!("{command_type} writes it"),
            Self::Kernel { signature, index, .. } => {
                format!("a launch {verb} it as {}", signature.describe_argument(*index, None))
            }
        }
    }
}

/// Two kernels may update one object with atomics.
pub fn is_conflict(left: MemoryUse, right: MemoryUse) -> bool {
    match (left.min(right), left.max(right)) {
        (MemoryUse::Unused, _) | (MemoryUse::Atomic, MemoryUse::Atomic) => false,
        (_, stronger) => stronger > MemoryUse::Read,
    }
}
