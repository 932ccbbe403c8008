//! Generated text that refers to the user's tokens by index, so that they keep their lines and are never lexed again.

use std::fmt::Write;
use std::ops::Range;

use bumpalo::Bump;

use crate::lexer::{Span, Token, TokenKind};

/// Ends a token of generated text.
pub(super) const SEPARATOR: char = '\u{1}';
const REFERENCE_PREFIX: char = '\u{2}';

/// Returns code that stands for the user's tokens in `range`.
pub(super) fn quote_tokens(range: Range<usize>) -> String {
    let mut code = String::new();
    if !range.is_empty() {
        write!(code, "{SEPARATOR}{REFERENCE_PREFIX}{}:{}{SEPARATOR}", range.start, range.end)
            .expect("writing to a String cannot fail");
    }
    code
}

/// Each run of generated text becomes one token, whose brackets and commas the rest of the pass does not see.
pub(super) fn convert_to_tokens<'a>(arena: &'a Bump, code: &str, source: &[Token<'a>]) -> Vec<Token<'a>> {
    let parse_reference = |piece: &str| {
        let (start, end) = piece.strip_prefix(REFERENCE_PREFIX)?.split_once(':')?;
        Some(start.parse::<usize>().ok()?..end.parse().ok()?)
    };
    let mut tokens: Vec<Token> = Vec::new();
    for piece in code.split(SEPARATOR).filter(|piece| !piece.is_empty()) {
        if let Some(range) = parse_reference(piece) {
            tokens.extend(&source[range]);
            continue;
        }
        let is_identifier = piece.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        let kind = if is_identifier { TokenKind::Identifier } else { TokenKind::Punctuator };
        let span = tokens.last().map_or_else(Span::default, |token| token.span);
        tokens.push(Token::new(kind, arena.alloc_str(piece), span));
    }
    tokens
}
