//! The values in a record: their types, and their text and JSON formats.

use std::fmt;

use half::f16;
use serde::{Serialize, Serializer};

/// The type of a scalar, or of a vector's lanes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScalarType {
    /// A boolean.
    Bool = 1,
    /// A signed 8-bit integer.
    I8,
    /// An unsigned 8-bit integer.
    U8,
    /// A signed 16-bit integer.
    I16,
    /// An unsigned 16-bit integer.
    U16,
    /// A signed 32-bit integer.
    I32,
    /// An unsigned 32-bit integer.
    U32,
    /// A signed 64-bit integer.
    I64,
    /// An unsigned 64-bit integer.
    U64,
    /// A half-precision float.
    F16,
    /// A single-precision float.
    F32,
    /// A double-precision float.
    F64,
    /// An address, stored in 64 bits.
    Pointer,
}

impl ScalarType {
    /// All scalar types, in the order of their type codes.
    pub const ALL: [Self; 13] = {
        use ScalarType::*;
        [Bool, I8, U8, I16, U16, I32, U32, I64, U64, F16, F32, F64, Pointer]
    };

    /// The size in a record, in 32-bit words: 1, or 2 for a 64-bit type, with the low word first.
    pub const fn words(self) -> usize {
        if matches!(self, Self::I64 | Self::U64 | Self::F64 | Self::Pointer) { 2 } else { 1 }
    }
}

/// A scalar type, or a vector of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ValueType {
    scalar: ScalarType,
    lanes: u8,
}

impl ValueType {
    /// The supported lane counts.
    pub const LANES: [u8; 6] = [1, 2, 3, 4, 8, 16];

    /// `None` if `lanes` is not one of [`Self::LANES`].
    pub fn new(scalar: ScalarType, lanes: u8) -> Option<Self> {
        Self::LANES.contains(&lanes).then_some(Self { scalar, lanes })
    }

    /// The inverse of [`Self::code`]. `None` if `code` is invalid.
    #[inline]
    pub fn from_code(code: u32) -> Option<Self> {
        let scalar = *ScalarType::ALL.get((code as usize & 15).checked_sub(1)?)?;
        Some(Self { scalar, lanes: *Self::LANES.get(code as usize >> 4)? })
    }

    /// The 7-bit code of this type in a record.
    pub fn code(self) -> u32 {
        let width = Self::LANES.iter().take_while(|&&lanes| lanes != self.lanes).count();
        self.scalar as u32 | (width as u32) << 4
    }

    /// The type of each lane.
    pub fn scalar(self) -> ScalarType {
        self.scalar
    }

    /// The lane count, which is 1 for a scalar.
    pub fn lanes(self) -> usize {
        self.lanes.into()
    }

    /// The size in a record, in 32-bit words.
    #[inline]
    pub fn words(self) -> usize {
        self.scalar.words() * self.lanes()
    }
}

/// A decoded scalar, or one lane of a vector.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scalar {
    /// A boolean.
    Bool(bool),
    /// A signed integer of any width.
    Signed(i64),
    /// An unsigned integer of any width.
    Unsigned(u64),
    /// A half-precision float.
    Half(f16),
    /// A single-precision float.
    Float(f32),
    /// A double-precision float.
    Double(f64),
    /// An address.
    Pointer(u64),
}

impl Scalar {
    /// The exact value of an integer or a bool.
    pub fn integer(self) -> Option<i128> {
        match self {
            Self::Bool(value) => Some(value.into()),
            Self::Signed(value) => Some(value.into()),
            Self::Unsigned(value) => Some(value.into()),
            _ => None,
        }
    }

    /// The exact value of a floating-point number.
    pub fn float(self) -> Option<f64> {
        match self {
            Self::Half(value) => Some(value.into()),
            Self::Float(value) => Some(value.into()),
            Self::Double(value) => Some(value),
            _ => None,
        }
    }
}

/// The number with the fewest decimal digits that round-trips to `half`.
fn find_shortest_decimal(half: f16) -> f32 {
    (0..5)
        .filter_map(|digits| format!("{:.digits$e}", f32::from(half)).parse().ok())
        .find(|&candidate| f16::from_f32(candidate) == half)
        .unwrap_or(half.into())
}

impl fmt::Display for Scalar {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Bool(value) => write!(out, "{value}"),
            Self::Signed(value) => out.write_str(itoa::Buffer::new().format(value)),
            Self::Unsigned(value) => out.write_str(itoa::Buffer::new().format(value)),
            Self::Half(value) => write!(out, "{:?}", find_shortest_decimal(value)),
            Self::Float(value) => write!(out, "{value:?}"),
            Self::Double(value) => write!(out, "{value:?}"),
            Self::Pointer(value) => write!(out, "{value:#x}"),
        }
    }
}

impl Serialize for Scalar {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match *self {
            Self::Bool(value) => out.serialize_bool(value),
            Self::Signed(value) => out.serialize_i64(value),
            Self::Unsigned(value) => out.serialize_u64(value),
            Self::Half(value) if value.is_finite() => out.serialize_f32(find_shortest_decimal(value)),
            Self::Float(value) if value.is_finite() => out.serialize_f32(value),
            Self::Double(value) if value.is_finite() => out.serialize_f64(value),
            _ => out.collect_str(self),
        }
    }
}

/// A scalar or a vector, borrowed from its record.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Value<'a> {
    kind: ValueType,
    words: &'a [u32],
}

impl<'a> Value<'a> {
    /// The value at the start of `words`, or `None` if `words` is too short for `kind`.
    #[inline]
    pub fn new(kind: ValueType, words: &'a [u32]) -> Option<Self> {
        Some(Self { kind, words: words.get(..kind.words())? })
    }

    /// The value's type.
    pub fn kind(&self) -> ValueType {
        self.kind
    }

    /// The value's raw 32-bit words.
    pub fn words(&self) -> &'a [u32] {
        self.words
    }

    /// The decoded scalar, or `None` for a vector.
    #[inline]
    pub fn scalar(&self) -> Option<Scalar> {
        (self.kind.lanes == 1).then(|| self.get_lane(0))
    }

    /// The decoded lanes. A scalar has one.
    pub fn lanes(&self) -> impl ExactSizeIterator<Item = Scalar> + use<'a> {
        let value = *self;
        (0..self.kind.lanes()).map(move |index| value.get_lane(index))
    }

    #[inline]
    fn get_lane(&self, index: usize) -> Scalar {
        let word = self.words[index];
        let read_u64 = || u64::from(self.words[2 * index]) | u64::from(self.words[2 * index + 1]) << 32;
        match self.kind.scalar {
            ScalarType::Bool => Scalar::Bool(word != 0),
            ScalarType::I8 => Scalar::Signed((word as i8).into()),
            ScalarType::U8 => Scalar::Unsigned((word as u8).into()),
            ScalarType::I16 => Scalar::Signed((word as i16).into()),
            ScalarType::U16 => Scalar::Unsigned((word as u16).into()),
            ScalarType::I32 => Scalar::Signed((word as i32).into()),
            ScalarType::U32 => Scalar::Unsigned(word.into()),
            ScalarType::I64 => Scalar::Signed(read_u64() as i64),
            ScalarType::U64 => Scalar::Unsigned(read_u64()),
            ScalarType::F16 => Scalar::Half(f16::from_bits(word as u16)),
            ScalarType::F32 => Scalar::Float(f32::from_bits(word)),
            ScalarType::F64 => Scalar::Double(f64::from_bits(read_u64())),
            ScalarType::Pointer => Scalar::Pointer(read_u64()),
        }
    }
}

impl fmt::Display for Value<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(scalar) = self.scalar() {
            return scalar.fmt(out);
        }
        for (index, lane) in self.lanes().enumerate() {
            write!(out, "{}{lane}", if index == 0 { "(" } else { ", " })?;
        }
        out.write_str(")")
    }
}

impl Serialize for Value<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self.scalar() {
            Some(scalar) => scalar.serialize(out),
            None => out.collect_seq(self.lanes()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_half_round_trips_through_text() {
        for half in (0..=u16::MAX).map(f16::from_bits).filter(|half| half.is_finite()) {
            assert_eq!(f16::from_f32(Scalar::Half(half).to_string().parse().unwrap()), half);
        }
        assert_eq!(Scalar::Half(f16::from_f32(0.1)).to_string(), "0.1");
    }

    #[test]
    fn non_finite_floats_serialize_as_json_strings() {
        let words = [0.1, f32::NAN, f32::INFINITY, f32::NEG_INFINITY].map(f32::to_bits);
        let value = Value::new(ValueType::new(ScalarType::F32, 4).unwrap(), &words).unwrap();
        assert_eq!(serde_json::to_string(&value).unwrap(), r#"[0.1,"NaN","inf","-inf"]"#);
    }
}
