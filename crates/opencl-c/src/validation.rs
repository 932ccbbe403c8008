//! Decides whether the driver must also build the original text.
//!
//! The driver sees only the pass's output, so it cannot diagnose directives, comments, options or macro definitions.
//! The pass does not imitate those diagnostics. It recognizes the forms that every driver accepts, and requests
//! validation for all others.

use crate::encoding::get_escaped_byte;
use crate::lexer::{Token, TokenKind};

/// Whether `text` has a character that a driver may reject, even in a comment or in skipped text.
pub(crate) fn has_unusual_character(text: &str) -> bool {
    text.contains(|character: char| {
        character.is_control() && !"\t\n\r".contains(character)
            || !character.is_ascii() && (character.is_whitespace() || character == '\u{feff}')
            || get_escaped_byte(character).is_some()
    })
}

/// Whether `token` is malformed, or is an identifier whose characters depend on the language version.
pub(crate) fn is_unusual_token(token: &Token) -> bool {
    match token.kind {
        TokenKind::Invalid => true,
        TokenKind::Identifier | TokenKind::Number => !token.text.is_ascii() || token.text.contains('$'),
        TokenKind::Character => token.text == "''",
        _ => false,
    }
}

fn needs_half_extension(token: &Token) -> bool {
    match token.kind {
        TokenKind::Number => token.text.ends_with(['h', 'H']),
        TokenKind::Identifier => {
            let name = token.text.trim_end_matches(|character: char| character.is_ascii_digit());
            name == "half" || name.contains("_half") || name.ends_with("_H") || name.starts_with("HALF_")
        }
        _ => false,
    }
}

/// Whether the preprocessed `tokens` may be valid only in the pass's output, where a `#` can start a line, and where
/// the prelude has enabled `cl_khr_fp16` and declared its own names.
pub(crate) fn may_depend_on_output_context(tokens: &[Token]) -> bool {
    let mut is_half_enabled = false;
    tokens.iter().any(|token| {
        if token.kind == TokenKind::Directive && token.text.contains("EXTENSION") {
            if token.text.ends_with("disable") {
                is_half_enabled = false;
            } else if token.text.contains("cl_khr_fp16") {
                is_half_enabled = true;
            }
        }
        token.text == "#"
            || !is_half_enabled && needs_half_extension(token)
            || token.invocation_number == 0
                && ["ks_", "KS_"].iter().any(|prefix| token.text.starts_with(prefix))
    })
}
