//! The format strings of OpenCL C's `printf`.

/// One `%[flags][width][.precision][vN][length]specifier`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Conversion<'a> {
    /// The whole conversion as written.
    pub text: &'a str,
    pub flags: &'a str,
    pub width: usize,
    pub precision: Option<usize>,
    /// `hh`, `h`, `hl`, `l` or empty.
    pub length: &'a str,
    pub specifier: char,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FormatSegment<'a> {
    Text(&'a str),
    Conversion(Conversion<'a>),
}

/// The maximum field width and precision.
pub const MAX_WIDTH: usize = 4096;

fn take_while<'a>(rest: &mut &'a str, predicate: impl Fn(char) -> bool) -> &'a str {
    let prefix;
    (prefix, *rest) = rest.split_at(rest.find(|c| !predicate(c)).unwrap_or(rest.len()));
    prefix
}

fn parse_number(rest: &mut &str) -> Option<usize> {
    match take_while(rest, |c| c.is_ascii_digit()) {
        "" => Some(0),
        digits => digits.parse().ok().filter(|&number| number <= MAX_WIDTH),
    }
}

/// Splits a format string into segments. `None` if it has a conversion that OpenCL does not define.
pub fn parse_format(mut rest: &str) -> Option<Vec<FormatSegment<'_>>> {
    let mut segments = Vec::new();
    loop {
        segments.push(FormatSegment::Text(take_while(&mut rest, |c| c != '%')));
        let conversion_start = rest;
        let Some(suffix) = rest.strip_prefix('%') else { return Some(segments) };
        if let Some(suffix) = suffix.strip_prefix('%') {
            segments.push(FormatSegment::Text("%"));
            rest = suffix;
            continue;
        }
        rest = suffix;
        let flags = take_while(&mut rest, |c| "-+ #0".contains(c));
        let width = parse_number(&mut rest)?;
        let mut precision = None;
        if let Some(suffix) = rest.strip_prefix('.') {
            rest = suffix;
            precision = Some(parse_number(&mut rest)?);
        }
        if let Some(suffix) = rest.strip_prefix('v') {
            rest = suffix;
            parse_number(&mut rest)?;
        }
        let length = take_while(&mut rest, |c| c == 'h' || c == 'l');
        let specifier = rest.chars().next().filter(|&letter| "diouxXfFeEgGaAcsp".contains(letter))?;
        rest = &rest[1..];
        let text = &conversion_start[..conversion_start.len() - rest.len()];
        segments.push(FormatSegment::Conversion(Conversion {
            text,
            flags,
            width,
            precision,
            length,
            specifier,
        }));
    }
}

impl Conversion<'_> {
    /// `text` padded to the conversion's width.
    pub fn pad_text(&self, text: &str) -> String {
        let padding = " ".repeat(self.width.saturating_sub(text.len()));
        if self.flags.contains('-') { format!("{text}{padding}") } else { padding + text }
    }
}
