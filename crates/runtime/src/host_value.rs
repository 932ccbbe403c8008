//! Converts Rust values to their representation in a record.

use half::f16;
use kernscope_core::{ScalarType, Value, ValueType};

const MAX_WORDS: usize = 32;

/// A scalar or a vector that host code reports. Create one with [`ToValue::to_value`].
#[derive(Clone, Copy, Debug)]
pub struct HostValue {
    value_type: ValueType,
    words: [u32; MAX_WORDS],
}

impl HostValue {
    #[inline]
    fn from_lanes<T: Lane>(lanes: &[T]) -> Self {
        let value_type =
            ValueType::new(T::TYPE, lanes.len() as u8).expect("the lane count is a valid vector length");
        let mut words = [0; MAX_WORDS];
        for (lane_words, lane) in words.chunks_mut(T::TYPE.words()).zip(lanes) {
            lane_words.copy_from_slice(&[lane.bits() as u32, (lane.bits() >> 32) as u32][..T::TYPE.words()]);
        }
        Self { value_type, words }
    }

    /// Borrows the value as a [`Value`].
    #[inline]
    pub fn as_value(&self) -> Value<'_> {
        Value::new(self.value_type, &self.words).expect("MAX_WORDS holds the widest vector")
    }
}

/// A type that can be reported: `bool`, integers, floats, raw pointers, and arrays of 2, 3, 4, 8 or 16 numbers.
pub trait ToValue {
    /// Converts `self` to its representation in a record.
    fn to_value(&self) -> HostValue;
}

trait Lane: Copy {
    const TYPE: ScalarType;
    fn bits(self) -> u64;
}

macro_rules! impl_lanes {
    ($($rust:ty => $scalar:ident, $bits:expr;)*) => {$(
        impl Lane for $rust {
            const TYPE: ScalarType = ScalarType::$scalar;
            #[inline]
            fn bits(self) -> u64 {
                $bits(self) as u64
            }
        }
        impl ToValue for $rust {
            #[inline]
            fn to_value(&self) -> HostValue {
                HostValue::from_lanes(&[*self])
            }
        }
        impl_lanes!(arrays of $rust: 2 3 4 8 16);
    )*};
    (arrays of $rust:ty: $($length:literal)*) => {$(
        impl ToValue for [$rust; $length] {
            #[inline]
            fn to_value(&self) -> HostValue {
                HostValue::from_lanes(self)
            }
        }
    )*};
}

impl_lanes! {
    bool => Bool, u8::from;
    i8 => I8, i64::from;
    u8 => U8, u32::from;
    i16 => I16, i64::from;
    u16 => U16, u32::from;
    i32 => I32, i64::from;
    u32 => U32, u64::from;
    i64 => I64, i64::from;
    u64 => U64, u64::from;
    isize => I64, isize::from;
    usize => U64, usize::from;
    f16 => F16, f16::to_bits;
    f32 => F32, f32::to_bits;
    f64 => F64, f64::to_bits;
}

#[derive(Clone, Copy)]
struct Address(usize);

impl Lane for Address {
    const TYPE: ScalarType = ScalarType::Pointer;
    fn bits(self) -> u64 {
        self.0 as u64
    }
}

impl<T> ToValue for *const T {
    fn to_value(&self) -> HostValue {
        HostValue::from_lanes(&[Address(self.addr())])
    }
}

impl<T> ToValue for *mut T {
    fn to_value(&self) -> HostValue {
        self.cast_const().to_value()
    }
}

impl<T: ToValue> ToValue for &T {
    #[inline]
    fn to_value(&self) -> HostValue {
        T::to_value(self)
    }
}
