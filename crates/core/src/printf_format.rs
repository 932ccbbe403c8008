//! Formats a recorded `printf` call. OpenCL defines each conversion as C99 does, so the C library performs it.

use std::ffi::CString;

use crate::printf::{Conversion, FormatSegment, MAX_WIDTH, parse_format};
use crate::{Scalar, Value};

/// The longest `double` has 309 digits before the decimal point.
const MAX_TEXT_BYTES: usize = MAX_WIDTH + 320;

pub(crate) fn format_message<'a>(format: &str, mut values: impl Iterator<Item = Value<'a>>) -> String {
    let mut text = String::new();
    for piece in parse_format(format).unwrap_or(vec![FormatSegment::Text(format)]) {
        match piece {
            FormatSegment::Text(literal) => text += literal,
            FormatSegment::Conversion(conversion) => {
                let lanes = values.next().into_iter().flat_map(|value| value.lanes());
                text += &lanes.map(|lane| format_scalar(&conversion, lane)).collect::<Vec<_>>().join(",");
            }
        }
    }
    text
}

fn format_scalar(conversion: &Conversion, scalar: Scalar) -> String {
    let Conversion { flags, width, precision, length, specifier: letter, .. } = *conversion;
    let width = if width == 0 { String::new() } else { width.to_string() };
    let precision = precision.map(|precision| format!(".{precision}")).unwrap_or_default();
    let specification =
        |length| CString::new(format!("%{flags}{width}{precision}{length}{letter}")).unwrap_or_default();
    let mut buffer = [0u8; MAX_TEXT_BYTES];
    let (destination, capacity) = (buffer.as_mut_ptr().cast(), buffer.len());
    let written_length = match (letter, scalar.integer(), scalar.float()) {
        ('c', Some(integer), _) => return conversion.pad_text(&String::from_utf8_lossy(&[integer as u8])),
        ('d' | 'i' | 'o' | 'u' | 'x' | 'X', Some(integer), _) => {
            let unused_bits = match length {
                "hh" => 56,
                "h" => 48,
                "" | "hl" => 32,
                _ => 0,
            };
            let left_aligned = (integer as i64) << unused_bits;
            let value = if "di".contains(letter) {
                left_aligned >> unused_bits
            } else {
                (left_aligned as u64 >> unused_bits) as i64
            };
            // SAFETY: the format is one conversion of a `long long`, and `capacity` is the buffer's length.
            unsafe { libc::snprintf(destination, capacity, specification("ll").as_ptr(), value) }
        }
        ('f' | 'F' | 'e' | 'E' | 'g' | 'G' | 'a' | 'A', _, Some(float)) => {
            // SAFETY: the format is one conversion of a `double`, and `capacity` is the buffer's length.
            unsafe { libc::snprintf(destination, capacity, specification("").as_ptr(), float) }
        }
        // A pointer, or a value whose type does not match its conversion, uses its default formatting.
        _ => return conversion.pad_text(&scalar.to_string()),
    };
    String::from_utf8_lossy(&buffer[..usize::try_from(written_length).unwrap_or(0).min(capacity - 1)])
        .into_owned()
}
