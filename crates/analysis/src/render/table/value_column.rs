//! Converts the raw words of a value column to an Arrow array.

use std::sync::Arc;

use arrow_array::types::{
    Float32Type, Float64Type, Int8Type, Int16Type, Int32Type, Int64Type, UInt8Type, UInt16Type, UInt32Type,
    UInt64Type,
};
use arrow_array::{ArrayRef, ArrowPrimitiveType, BooleanArray, FixedSizeListArray, PrimitiveArray};
use arrow_buffer::{BooleanBuffer, Buffer, NullBuffer, ScalarBuffer};
use arrow_schema::{DataType, Field};
use half::f16;
use kernscope_core::{ScalarType, ValueType};

/// Returns a name such as `i32` or `f32x4`.
pub(super) fn format_type(value_type: ValueType) -> String {
    let scalar = format!("{:?}", value_type.scalar()).to_lowercase();
    if value_type.lanes() == 1 { scalar } else { format!("{scalar}x{}", value_type.lanes()) }
}

pub(super) fn get_data_type(value_type: ValueType) -> DataType {
    build_array(value_type, Vec::new(), 0, None).data_type().clone()
}

fn reinterpret_words<T: ArrowPrimitiveType>(
    words: Buffer,
    length: usize,
    nulls: Option<NullBuffer>,
) -> ArrayRef {
    Arc::new(PrimitiveArray::<T>::new(ScalarBuffer::new(words, 0, length), nulls))
}

fn convert_words<T: ArrowPrimitiveType>(
    words: &[u32],
    nulls: Option<NullBuffer>,
    convert: impl Fn(u32) -> T::Native,
) -> ArrayRef {
    Arc::new(PrimitiveArray::<T>::new(words.iter().copied().map(convert).collect(), nulls))
}

fn build_scalar_array(
    scalar: ScalarType,
    buffer: Buffer,
    length: usize,
    nulls: Option<NullBuffer>,
) -> ArrayRef {
    let words = &buffer.typed_data::<u32>()[..length];
    match scalar {
        ScalarType::Bool => {
            Arc::new(BooleanArray::new(BooleanBuffer::collect_bool(length, |index| words[index] != 0), nulls))
        }
        ScalarType::I8 => convert_words::<Int8Type>(words, nulls, |word| word as i8),
        ScalarType::U8 => convert_words::<UInt8Type>(words, nulls, |word| word as u8),
        ScalarType::I16 => convert_words::<Int16Type>(words, nulls, |word| word as i16),
        ScalarType::U16 => convert_words::<UInt16Type>(words, nulls, |word| word as u16),
        // Widening is exact, and not every query engine reads 16-bit floats.
        ScalarType::F16 => {
            convert_words::<Float32Type>(words, nulls, |word| f16::from_bits(word as u16).into())
        }
        ScalarType::I32 => reinterpret_words::<Int32Type>(buffer, length, nulls),
        ScalarType::U32 => reinterpret_words::<UInt32Type>(buffer, length, nulls),
        ScalarType::F32 => reinterpret_words::<Float32Type>(buffer, length, nulls),
        ScalarType::I64 => reinterpret_words::<Int64Type>(buffer, length, nulls),
        ScalarType::U64 | ScalarType::Pointer => reinterpret_words::<UInt64Type>(buffer, length, nulls),
        ScalarType::F64 => reinterpret_words::<Float64Type>(buffer, length, nulls),
    }
}

/// `words` has the 32-bit words of at least `row_count` values. Its element type aligns them for 64-bit values.
pub(super) fn build_array(
    value_type: ValueType,
    words: Vec<u64>,
    row_count: usize,
    nulls: Option<NullBuffer>,
) -> ArrayRef {
    let lane_count = value_type.lanes();
    if lane_count == 1 {
        return build_scalar_array(value_type.scalar(), words.into(), row_count, nulls);
    }
    let lanes = build_scalar_array(value_type.scalar(), words.into(), row_count * lane_count, None);
    let field = Field::new_list_field(lanes.data_type().clone(), true);
    Arc::new(FixedSizeListArray::new(Arc::new(field), lane_count as i32, lanes, nulls))
}
