//! Interprets a chunk's bytes as the elements of a buffer, or the pixels of an image.

use half::f16;
use kernscope_core::{Scalar, ScalarType, ValueType};

use crate::diff::Tolerance;
use crate::diff::compare::are_scalars_equal;

/// One lane in which two chunks differ.
pub(super) struct LaneDifference {
    /// In the chunks.
    pub bytes: std::ops::Range<usize>,
    pub element_index: u64,
    /// `None` for a scalar element.
    pub lane: Option<usize>,
    pub values: [Scalar; 2],
}

#[derive(Clone, Copy)]
pub(super) struct ElementLayout {
    scalar: ScalarType,
    lane_count: usize,
    /// In lanes. A vector of 3 in a buffer is padded to 4.
    stride: usize,
}

impl ElementLayout {
    /// Memory with no `element_type` has bytes for elements.
    pub fn new(element_type: Option<ValueType>, is_image: bool) -> Self {
        let (scalar, lane_count) =
            element_type.map_or((ScalarType::U8, 1), |kind| (kind.scalar(), kind.lanes()));
        Self { scalar, lane_count, stride: if lane_count == 3 && !is_image { 4 } else { lane_count } }
    }

    fn get_lane_bytes(self) -> usize {
        match self.scalar {
            ScalarType::Bool | ScalarType::I8 | ScalarType::U8 => 1,
            ScalarType::I16 | ScalarType::U16 | ScalarType::F16 => 2,
            scalar => 4 * scalar.words(),
        }
    }

    fn decode_lane(self, bytes: &[u8]) -> Scalar {
        let bits = bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
        let unused_bits = 64 - 8 * bytes.len();
        match self.scalar {
            ScalarType::I8 | ScalarType::I16 | ScalarType::I32 | ScalarType::I64 => {
                Scalar::Signed((bits << unused_bits).cast_signed() >> unused_bits)
            }
            ScalarType::F16 => Scalar::Half(f16::from_bits(bits as u16)),
            ScalarType::F32 => Scalar::Float(f32::from_bits(bits as u32)),
            ScalarType::F64 => Scalar::Double(f64::from_bits(bits)),
            _ => Scalar::Unsigned(bits),
        }
    }

    /// Returns the lanes that differ by more than `tolerance` in two chunks that start at `offset`.
    pub fn iter_differences(
        self,
        offset: u64,
        [left, right]: [&[u8]; 2],
        tolerance: Tolerance,
    ) -> impl Iterator<Item = LaneDifference> {
        let lane_bytes = self.get_lane_bytes();
        let pairs = left.chunks_exact(lane_bytes).zip(right.chunks_exact(lane_bytes)).enumerate();
        pairs.filter(|(_, (left, right))| left != right).filter_map(move |(index, (left, right))| {
            let lane_index = offset / lane_bytes as u64 + index as u64;
            let lane = (lane_index % self.stride as u64) as usize;
            let values = [left, right].map(|bytes| self.decode_lane(bytes));
            (lane < self.lane_count && !are_scalars_equal(values[0], values[1], tolerance)).then(|| {
                LaneDifference {
                    bytes: index * lane_bytes..(index + 1) * lane_bytes,
                    element_index: lane_index / self.stride as u64,
                    lane: (self.lane_count > 1).then_some(lane),
                    values,
                }
            })
        })
    }
}
