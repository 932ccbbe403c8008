//! Deserializes a record into a user-defined type, through `serde`.

use std::fmt::Display;

use kernscope_core::{Scalar, Value};
use serde::de::value::SeqDeserializer;
use serde::de::{self, DeserializeOwned, DeserializeSeed, Deserializer, IntoDeserializer, Visitor};
use serde::forward_to_deserialize_any;

/// The record does not match the target type. The message names the error and the field.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct DecodeError(String);

impl de::Error for DecodeError {
    fn custom<T: Display>(message: T) -> Self {
        Self(message.to_string())
    }
}

type Result<T> = std::result::Result<T, DecodeError>;

pub(crate) fn decode_record<'a, T: DeserializeOwned>(
    name: &str,
    fields: impl Iterator<Item = (&'a str, Value<'a>)>,
) -> Result<T> {
    T::deserialize(RecordDeserializer { name, fields, current: None })
        .map_err(|error| DecodeError(format!("cannot decode `{name}`: {error}")))
}

struct ScalarDeserializer(Scalar);

impl<'de> Deserializer<'de> for ScalarDeserializer {
    type Error = DecodeError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.0 {
            Scalar::Bool(value) => visitor.visit_bool(value),
            Scalar::Signed(value) => visitor.visit_i64(value),
            Scalar::Unsigned(value) | Scalar::Pointer(value) => visitor.visit_u64(value),
            Scalar::Half(value) => visitor.visit_f32(value.into()),
            Scalar::Float(value) => visitor.visit_f32(value),
            Scalar::Double(value) => visitor.visit_f64(value),
        }
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option unit unit_struct
        newtype_struct seq tuple tuple_struct map struct enum identifier ignored_any
    }
}

impl IntoDeserializer<'_, DecodeError> for ScalarDeserializer {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

struct ValueDeserializer<'a>(Value<'a>);

impl<'de> Deserializer<'de> for ValueDeserializer<'_> {
    type Error = DecodeError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.0.scalar() {
            Some(scalar) => ScalarDeserializer(scalar).deserialize_any(visitor),
            None => SeqDeserializer::new(self.0.lanes().map(ScalarDeserializer)).deserialize_any(visitor),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &'static str, visitor: V) -> Result<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit unit_struct seq tuple
        tuple_struct map struct enum identifier ignored_any
    }
}

struct RecordDeserializer<'n, 'a, I> {
    name: &'n str,
    fields: I,
    current: Option<(&'a str, Value<'a>)>,
}

fn deserialize_field<'de, S: DeserializeSeed<'de>>(
    (name, value): (&str, Value),
    seed: S,
) -> Result<S::Value> {
    seed.deserialize(ValueDeserializer(value))
        .map_err(|error| DecodeError(format!("field `{name}`: {error}")))
}

impl<'de, 'a, I: Iterator<Item = (&'a str, Value<'a>)>> de::MapAccess<'de> for RecordDeserializer<'_, 'a, I> {
    type Error = DecodeError;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        self.current = self.fields.next();
        self.current.map(|(name, _)| seed.deserialize(name.into_deserializer())).transpose()
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value> {
        deserialize_field(
            self.current.take().ok_or_else(|| de::Error::custom("the record has too few values"))?,
            seed,
        )
    }
}

impl<'de, 'a, I: Iterator<Item = (&'a str, Value<'a>)>> de::SeqAccess<'de> for RecordDeserializer<'_, 'a, I> {
    type Error = DecodeError;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        self.fields.next().map(|next| deserialize_field(next, seed)).transpose()
    }
}

impl<'de, 'a, I: Iterator<Item = (&'a str, Value<'a>)>> de::EnumAccess<'de>
    for RecordDeserializer<'_, 'a, I>
{
    type Error = DecodeError;
    type Variant = Self;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Self)> {
        seed.deserialize(self.name.into_deserializer()).map(|variant| (variant, self))
    }
}

impl<'de, 'a, I: Iterator<Item = (&'a str, Value<'a>)>> de::VariantAccess<'de>
    for RecordDeserializer<'_, 'a, I>
{
    type Error = DecodeError;

    fn unit_variant(self) -> Result<()> {
        Ok(())
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(mut self, seed: S) -> Result<S::Value> {
        self.current = self.fields.next();
        de::MapAccess::next_value_seed(&mut self, seed)
    }

    fn tuple_variant<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value> {
        visitor.visit_seq(self)
    }

    fn struct_variant<V: Visitor<'de>>(self, _: &'static [&'static str], visitor: V) -> Result<V::Value> {
        visitor.visit_map(self)
    }
}

impl<'de, 'a, I: Iterator<Item = (&'a str, Value<'a>)>> Deserializer<'de> for RecordDeserializer<'_, 'a, I> {
    type Error = DecodeError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_map(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        visitor.visit_enum(self)
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value> {
        visitor.visit_seq(self)
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option unit unit_struct
        newtype_struct seq tuple_struct map struct identifier ignored_any
    }
}
