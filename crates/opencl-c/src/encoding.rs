//! A lossless mapping between bytes and `str`, because sources, options and paths need not be UTF-8.
//!
//! A byte that is not part of valid UTF-8 is represented by one of the last 128 private-use characters.

use std::borrow::Cow;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

const ESCAPE_BASE: u32 = 0x10_ff00;

/// Returns the byte that `character` represents, if it is an escape.
pub(crate) fn get_escaped_byte(character: char) -> Option<u8> {
    u8::try_from(u32::from(character).checked_sub(ESCAPE_BASE)?).ok().filter(|byte| !byte.is_ascii())
}

fn escape_byte(byte: u8) -> char {
    char::from_u32(ESCAPE_BASE + u32::from(byte)).expect("every escape is a scalar value")
}

/// Converts `bytes` to the pass's representation. [`encode_text`] is the inverse.
pub fn decode_text(bytes: &[u8]) -> String {
    if let Ok(text) = str::from_utf8(bytes)
        && text.is_ascii()
    {
        return text.to_owned();
    }

    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            match get_escaped_byte(character) {
                Some(_) => text.extend(character.encode_utf8(&mut [0; 4]).bytes().map(escape_byte)),
                None => text.push(character),
            }
        }
        text.extend(chunk.invalid().iter().copied().map(escape_byte));
    }
    text
}

/// Converts text from the pass to the bytes that the driver must receive.
pub fn encode_text(text: &str) -> Cow<'_, [u8]> {
    if text.is_ascii() {
        return text.as_bytes().into();
    }

    let mut bytes = Vec::with_capacity(text.len());
    for character in text.chars() {
        match get_escaped_byte(character) {
            Some(byte) => bytes.push(byte),
            None => bytes.extend(character.encode_utf8(&mut [0; 4]).bytes()),
        }
    }
    bytes.into()
}

pub(crate) fn encode_path(text: &str) -> PathBuf {
    OsString::from_vec(encode_text(text).into_owned()).into()
}

/// Returns `text` for a report, with each escaped byte in octal. Both forms take four bytes, so spans stay valid.
pub(crate) fn format_for_display(text: &str) -> String {
    let mut displayed = String::with_capacity(text.len());
    for character in text.chars() {
        match get_escaped_byte(character) {
            Some(byte) => displayed += &format!("\\{byte:o}"),
            None => displayed.push(character),
        }
    }
    displayed
}
