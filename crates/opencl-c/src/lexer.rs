//! Preprocessing tokens, each with its span in the original file.

use std::borrow::Cow;

use bumpalo::Bump;

use crate::splicing::SplicedText;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TokenKind {
    Identifier,
    Number,
    String,
    Character,
    /// A string or character literal with the prefix `L`.
    WideLiteral,
    /// The operand of an `#include`, with its delimiters.
    HeaderName,
    Punctuator,
    /// An unterminated literal or comment, or a character that starts no token.
    Invalid,
    /// A whole line that is passed through to the driver, such as a `#pragma`.
    Directive,
}

/// How a token's `text` relates to what `#` and `##` would see in the driver's preprocessor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Spelling {
    Verbatim,
    /// `text` is the equivalent punctuator.
    Digraph,
    /// `text` has the characters that the identifier's universal character names denote.
    UniversalName,
    /// `__FILE__` in the main source, which the driver names. `text` has the name that reports show.
    MainFileName,
}

/// A byte range of a file. A token from a macro expansion has the span of the macro invocation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Span {
    pub file: u32,
    pub start: u32,
    pub end: u32,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Token<'a> {
    pub text: &'a str,
    pub span: Span,
    /// For the name of an instrumentation macro, the 1-based number of its invocation. Otherwise 0.
    pub invocation_number: u32,
    pub kind: TokenKind,
    pub spelling: Spelling,
    pub has_leading_space: bool,
    pub is_line_start: bool,
    /// Whether the token is permanently excluded from macro expansion.
    pub is_unexpandable: bool,
    /// Whether the token would already have been expanded, were it one of the driver's macros.
    pub is_past_expansion: bool,
}

impl<'a> Token<'a> {
    pub fn new(kind: TokenKind, text: &'a str, span: Span) -> Self {
        Self {
            text,
            span,
            invocation_number: 0,
            kind,
            spelling: Spelling::Verbatim,
            has_leading_space: true,
            is_line_start: false,
            is_unexpandable: false,
            is_past_expansion: false,
        }
    }

    /// Returns `text`, or the digraph that the source has for it.
    pub fn get_source_text(&self) -> &'a str {
        let digraph =
            DIGRAPHS.iter().find(|digraph| self.spelling == Spelling::Digraph && digraph.1 == self.text);
        digraph.map_or(self.text, |digraph| digraph.0)
    }
}

/// Joins `tokens` into text, with one space wherever the source had whitespace.
pub(crate) fn join_tokens(tokens: &[Token]) -> String {
    let mut text = String::new();
    for token in tokens {
        text.extend([if token.has_leading_space && !text.is_empty() { " " } else { "" }, token.text]);
    }
    text
}

/// Splits `tokens` at the commas outside all parentheses, brackets and braces.
pub(crate) fn split_arguments<'t, 'a>(tokens: &'t [Token<'a>]) -> Vec<&'t [Token<'a>]> {
    let mut depth = 0;
    let is_separator = |token: &Token| {
        match token.text {
            "(" | "[" | "{" => depth += 1,
            ")" | "]" | "}" => depth -= 1,
            _ => {}
        }
        depth == 0 && token.text == ","
    };
    if tokens.is_empty() { Vec::new() } else { tokens.split(is_separator).collect() }
}

const MULTI_CHARACTER_PUNCTUATORS: [&str; 24] = [
    "...", "<<=", ">>=", "##", "->", "++", "--", "<<", ">>", "<=", ">=", "==", "!=", "&&", "||", "+=", "-=",
    "*=", "/=", "%=", "&=", "|=", "^=", "::",
];

const DIGRAPHS: [(&str, &str); 6] =
    [("%:%:", "##"), ("%:", "#"), ("<:", "["), (":>", "]"), ("<%", "{"), ("%>", "}")];

fn is_identifier_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '$' || !c.is_ascii() && !is_space(c)
}

fn is_space(c: char) -> bool {
    c.is_whitespace() || c == '\u{180e}' || c == '\0'
}

/// Returns the character and byte length of the universal character name at the start of `text`.
fn parse_universal_name(text: &str) -> Option<(char, usize)> {
    let length = match text.as_bytes() {
        [b'\\', b'u', ..] => 6,
        [b'\\', b'U', ..] => 10,
        _ => return None,
    };
    let digits =
        text.get(2..length).filter(|digits| digits.bytes().all(|digit| digit.is_ascii_hexdigit()))?;
    let character = char::from_u32(u32::from_str_radix(digits, 16).ok()?)?;
    (character == '$' || character >= '\u{a0}').then_some((character, length))
}

/// Returns the identifier or preprocessing number at the start of `text`, and its byte length in `text`.
fn scan_word(text: &str, is_number: bool) -> (Cow<'_, str>, usize) {
    let mut length = 0;
    let mut decoded: Option<String> = None;
    while let Some(first) = text[length..].chars().next() {
        let universal_name = parse_universal_name(&text[length..]);
        let (character, character_length) = universal_name.unwrap_or((first, first.len_utf8()));
        let is_number_part =
            || first == '.' || "+-".contains(first) && text[..length].ends_with(['e', 'E', 'p', 'P']);
        if !(is_identifier_character(character) || is_number && is_number_part()) {
            break;
        }

        if universal_name.is_some() || decoded.is_some() {
            decoded.get_or_insert_with(|| text[..length].to_owned()).push(character);
        }
        length += character_length;
    }
    (decoded.map_or(text[..length].into(), Cow::Owned), length)
}

fn measure_line(text: &str) -> usize {
    text.find(['\r', '\n']).unwrap_or(text.len())
}

/// Returns the byte length of the literal whose opening quote is at `quote_offset`, if it ends on the same line.
fn measure_literal(text: &str, quote_offset: usize) -> Option<usize> {
    let quote = text.as_bytes()[quote_offset];
    let mut is_escaped = false;
    for (offset, byte) in text.bytes().enumerate().skip(quote_offset + 1) {
        match byte {
            b'\r' | b'\n' => break,
            _ if byte == quote && !is_escaped => return Some(offset + 1),
            _ => is_escaped = byte == b'\\' && !is_escaped,
        }
    }
    None
}

/// Returns the first token of `text`, with no span, and its byte length in `text`.
fn scan_token<'a>(arena: &'a Bump, text: &'a str) -> (Token<'a>, usize) {
    let make_token = |kind, length: usize| (Token::new(kind, &text[..length], Span::default()), length);
    let scan_literal = |kind, quote_offset| match measure_literal(text, quote_offset) {
        Some(length) => make_token(kind, length),
        // Consume the rest of the line, as the compiler does: skipped text may contain an unmatched apostrophe.
        None => make_token(TokenKind::Invalid, measure_line(text)),
    };
    let word_kind = match text.as_bytes() {
        [b'"', ..] => return scan_literal(TokenKind::String, 0),
        [b'\'', ..] => return scan_literal(TokenKind::Character, 0),
        [b'L', b'"' | b'\'', ..] => return scan_literal(TokenKind::WideLiteral, 1),
        [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => TokenKind::Number,
        _ => TokenKind::Identifier,
    };

    match scan_word(text, word_kind == TokenKind::Number) {
        (_, 0) => {}
        (Cow::Borrowed(_), length) => return make_token(word_kind, length),
        (Cow::Owned(word), length) => {
            let token = Token::new(word_kind, arena.alloc_str(&word), Span::default());
            return (Token { spelling: Spelling::UniversalName, ..token }, length);
        }
    }

    // C++ for OpenCL reads `<::name` as a template argument, and in C it is invalid.
    let is_template_argument = text.starts_with("<::") && !text[3..].starts_with([':', '>']);
    if let Some((digraph, punctuator)) = DIGRAPHS.iter().find(|digraph| text.starts_with(digraph.0))
        && !is_template_argument
    {
        let token = Token::new(TokenKind::Punctuator, punctuator, Span::default());
        return (Token { spelling: Spelling::Digraph, ..token }, digraph.len());
    }

    match MULTI_CHARACTER_PUNCTUATORS.iter().find(|punctuator| text.starts_with(**punctuator)) {
        Some(punctuator) => make_token(TokenKind::Punctuator, punctuator.len()),
        None if text.starts_with(|c| "[](){}.&*+-~!/%<>^|?:;=,#".contains(c)) => {
            make_token(TokenKind::Punctuator, 1)
        }
        None => make_token(TokenKind::Invalid, text.ceil_char_boundary(1)),
    }
}

/// Returns the token that `text` consists of, if it is exactly one.
pub(crate) fn parse_single_token<'a>(arena: &'a Bump, text: &'a str) -> Option<Token<'a>> {
    let (token, length) = scan_token(arena, text);
    (length == text.len() && token.kind != TokenKind::Invalid).then_some(token)
}

/// Returns the `<name>` at the start of `text`, if `previous_tokens` allow one there. It may contain `//` or a quote.
fn scan_header_name<'a>(text: &'a str, previous_tokens: &[Token]) -> Option<(Token<'a>, usize)> {
    let is_allowed = || {
        matches!(
            previous_tokens,
            [.., Token { text: "#", is_line_start: true, .. }, Token { text: "include", .. }]
                | [.., Token { text: "__has_include", .. }, Token { text: "(", .. }]
        )
    };
    if !text.starts_with('<') || !is_allowed() {
        return None;
    }
    let length = text[..measure_line(text)].find('>')? + 1;
    Some((Token::new(TokenKind::HeaderName, &text[..length], Span::default()), length))
}

/// Tokenizes `original`, which is at `origin.start` in `origin.file`.
pub(crate) fn tokenize<'a>(
    arena: &'a Bump,
    original: &'a str,
    origin: Span,
    has_trigraphs: bool,
) -> Vec<Token<'a>> {
    let spliced = SplicedText::new(original, has_trigraphs);
    let text: &str = match &spliced.text {
        Cow::Borrowed(text) => text,
        Cow::Owned(text) => arena.alloc_str(text),
    };
    let make_span = |offset: usize, length: usize| Span {
        file: origin.file,
        start: origin.start + spliced.get_original_offset(offset) as u32,
        end: origin.start + spliced.get_original_offset(offset + length - 1) as u32 + 1,
    };

    let (mut tokens, mut offset, mut has_leading_space, mut is_line_start) = (Vec::new(), 0, true, true);
    while let Some(first) = text[offset..].chars().next() {
        let rest = &text[offset..];
        if is_space(first) {
            is_line_start |= first == '\n' || first == '\r';
            offset += first.len_utf8();
        } else if rest.starts_with("//") {
            offset += measure_line(rest);
        } else if let Some(comment) = rest.strip_prefix("/*") {
            let Some(end) = comment.find("*/") else {
                tokens.push(Token::new(TokenKind::Invalid, "/*", make_span(offset, 2)));
                break;
            };
            offset += end + 4;
        } else {
            let (token, length) = scan_header_name(rest, &tokens).unwrap_or_else(|| scan_token(arena, rest));
            tokens.push(Token { has_leading_space, is_line_start, span: make_span(offset, length), ..token });
            (offset, has_leading_space, is_line_start) = (offset + length, false, false);
            continue;
        }
        has_leading_space = true;
    }
    tokens
}
