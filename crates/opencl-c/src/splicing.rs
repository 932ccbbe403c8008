//! Translation phases 1 and 2 of C99: trigraph replacement and line splicing.

use std::borrow::Cow;

const TRIGRAPHS: [(u8, char); 9] = [
    (b'=', '#'),
    (b'(', '['),
    (b'/', '\\'),
    (b')', ']'),
    (b'\'', '^'),
    (b'<', '{'),
    (b'!', '|'),
    (b'>', '}'),
    (b'-', '~'),
];

/// Returns the replacement of the trigraph at the start of `bytes`.
fn parse_trigraph(bytes: &[u8]) -> Option<char> {
    let [b'?', b'?', last, ..] = bytes else { return None };
    TRIGRAPHS.iter().find(|trigraph| trigraph.0 == *last).map(|trigraph| trigraph.1)
}

pub(crate) fn contains_trigraph(text: &str) -> bool {
    text.match_indices('?').any(|(offset, _)| parse_trigraph(&text.as_bytes()[offset..]).is_some())
}

/// Escapes the trigraphs in `literal`, which splicing or `#` formed after phase 1, so that the driver keeps them.
pub(crate) fn escape_trigraphs(literal: &str) -> Cow<'_, str> {
    if !contains_trigraph(literal) {
        return literal.into();
    }

    let mut escaped = String::new();
    for (offset, character) in literal.char_indices() {
        escaped.push(character);
        escaped.extend(parse_trigraph(&literal.as_bytes()[offset..]).map(|_| '\\'));
    }
    escaped.into()
}

/// Returns the length of the line ending at the start of `text`. Clang allows whitespace before it.
fn measure_line_ending(text: &str) -> Option<usize> {
    let rest = text.trim_start_matches([' ', '\t', '\x0b', '\x0c']);
    let next_line = ["\r\n", "\n\r", "\n", "\r"].iter().find_map(|ending| rest.strip_prefix(ending))?;
    Some(text.len() - next_line.len())
}

pub(crate) struct SplicedText<'t> {
    pub text: Cow<'t, str>,
    /// For each removal, its offset in `text` and the total number of bytes removed so far.
    removals: Vec<(usize, usize)>,
}

impl<'t> SplicedText<'t> {
    pub fn new(original: &'t str, has_trigraphs: bool) -> Self {
        let mut text = String::new();
        let mut removals = Vec::new();
        let mut copied_end = 0;
        for (offset, first) in original.match_indices(['\\', '?']) {
            let (character, length) = match parse_trigraph(&original.as_bytes()[offset..]) {
                Some(character) if has_trigraphs => (character, 3),
                _ if first == "\\" => ('\\', 1),
                _ => continue,
            };
            let ending_length =
                measure_line_ending(&original[offset + length..]).filter(|_| character == '\\');
            if ending_length.is_none() && length == 1 {
                continue;
            }

            text += &original[copied_end..offset];
            text.extend(ending_length.is_none().then_some(character));
            copied_end = offset + length + ending_length.unwrap_or(0);
            removals.push((text.len(), copied_end - text.len()));
        }

        let text =
            if removals.is_empty() { original.into() } else { (text + &original[copied_end..]).into() };
        Self { text, removals }
    }

    pub fn get_original_offset(&self, offset: usize) -> usize {
        let removal_count = self.removals.partition_point(|removal| removal.0 <= offset);
        offset + self.removals[..removal_count].last().map_or(0, |removal| removal.1)
    }
}
