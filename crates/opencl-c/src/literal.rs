//! String and character literals.

use crate::encoding::encode_text;
use crate::lexer::{Token, TokenKind};

/// Consumes up to `max_digits` digits from the start of `rest`, and returns their value.
fn take_number(rest: &mut &[u8], radix: u32, max_digits: usize) -> u32 {
    let digits = rest.iter().take(max_digits).map_while(|&byte| char::from(byte).to_digit(radix));
    let (count, value) = digits
        .fold((0, 0u32), |(count, value), digit| (count + 1, value.wrapping_mul(radix).wrapping_add(digit)));
    *rest = &rest[count..];
    value
}

/// Consumes the escape sequence after a backslash from `rest`, and appends its value to `bytes`.
fn take_escape(rest: &mut &[u8], bytes: &mut Vec<u8>) {
    if let [b'0'..=b'7', ..] = rest {
        return bytes.push(take_number(rest, 8, 3) as u8);
    }
    let Some(&letter) = rest.split_off_first() else { return };
    let byte = match letter {
        b'u' | b'U' => {
            let code = take_number(rest, 16, if letter == b'u' { 4 } else { 8 });
            let character = char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER);
            return bytes.extend(character.encode_utf8(&mut [0; 4]).bytes());
        }
        b'x' => take_number(rest, 16, usize::MAX) as u8,
        b'a' => 0x07,
        b'b' => 0x08,
        b'e' => 0x1b,
        b'f' => 0x0c,
        b'n' => b'\n',
        b'r' => b'\r',
        b't' => b'\t',
        b'v' => 0x0b,
        other => other,
    };
    bytes.push(byte);
}

/// Returns the bytes that `literal`, which includes its quotes, represents.
pub(crate) fn parse_bytes(literal: &str) -> Vec<u8> {
    let contents = encode_text(&literal[1..literal.len() - 1]);
    let (mut rest, mut bytes) = (&contents[..], Vec::new());
    while let Some(&byte) = rest.split_off_first() {
        match byte {
            b'\\' => take_escape(&mut rest, &mut bytes),
            _ => bytes.push(byte),
        }
    }
    bytes
}

/// The text of adjacent string literals, or `None` if the tokens are anything else.
pub(crate) fn parse_string(tokens: &[Token]) -> Option<String> {
    if tokens.is_empty() || tokens.iter().any(|token| token.kind != TokenKind::String) {
        return None;
    }
    let joined: Vec<u8> =
        tokens.iter().flat_map(|token| parse_bytes(token.text)).take_while(|&byte| byte != 0).collect();
    Some(String::from_utf8_lossy(&joined).into_owned())
}

/// Returns `text` as a C string literal.
pub(crate) fn quote_string(text: &str) -> String {
    let mut literal = String::from('"');
    for c in text.chars() {
        match c {
            '"' | '\\' | '?' => literal.extend(['\\', c]),
            _ if c.is_ascii_control() => literal += &format!("\\{:03o}", c as u8),
            _ => literal.push(c),
        }
    }
    literal + "\""
}

/// Escapes the quotes and backslashes of `text`, as `#` does inside a literal.
pub(crate) fn escape_quotes(text: &str) -> String {
    text.replace('\\', "\\\\").replace('"', "\\\"")
}

/// Returns the text that `literal` denotes as the operand of `_Pragma`, or `None` if it is not a string literal.
pub(crate) fn destringize(literal: &str) -> Option<String> {
    let contents = literal.trim_start_matches('L').strip_prefix('"')?.strip_suffix('"')?;
    Some(Vec::from_iter(contents.split("\\\\").map(|piece| piece.replace("\\\"", "\""))).join("\\"))
}
