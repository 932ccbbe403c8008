//! Finds the instrumentation macros and the functions in a shader's text.

use std::fmt::Display;
use std::ops::Range;

use kernscope_core::{Site, SiteKind};

use crate::ShaderError;

const MAX_SOURCE_BYTES: usize = 16 << 20;
/// The maximum nesting depth of instrumentation macros in each other's arguments.
const MAX_NESTING: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MacroKind {
    Site(SiteKind),
    HasError { now: bool },
}

pub struct Invocation {
    pub kind: MacroKind,
    pub span: Range<usize>,
    pub arguments: Vec<Range<usize>>,
    /// The index of the enclosing function.
    pub function_index: Option<usize>,
}

pub struct Function {
    pub name: Range<usize>,
    /// The byte offsets just after the `(` of the parameter list and the `{` of the body.
    pub parameters_offset: usize,
    pub body_offset: usize,
}

pub struct Source<'a> {
    pub name: &'a str,
    pub text: &'a str,
    tokens: Vec<Range<usize>>,
    line_starts: Vec<usize>,
    /// Sorted by start offset.
    pub invocations: Vec<Invocation>,
    pub functions: Vec<Function>,
}

/// Returns the byte length of the comment at the start of `text`, if there is one. Block comments nest.
fn get_comment_length(text: &str) -> Option<usize> {
    if text.starts_with("//") {
        return Some(
            text.find(['\n', '\r', '\u{b}', '\u{c}', '\u{85}', '\u{2028}', '\u{2029}']).unwrap_or(text.len()),
        );
    }
    let (bytes, mut offset, mut depth) = (text.strip_prefix("/*").map(|_| text.as_bytes())?, 2, 1);
    while depth > 0 && offset < bytes.len() {
        let depth_delta =
            i32::from(bytes[offset..].starts_with(b"/*")) - i32::from(bytes[offset..].starts_with(b"*/"));
        (offset, depth) = (offset + 1 + usize::from(depth_delta != 0), depth + depth_delta);
    }
    Some(offset)
}

/// Splits `text` into identifiers, numbers and single characters.
fn tokenize(text: &str) -> Vec<Range<usize>> {
    let (mut tokens, mut offset) = (Vec::new(), 0);
    while let Some(first) = text[offset..].chars().next() {
        let (rest, is_word) = (&text[offset..], |c: char| c.is_alphanumeric() || c == '_');
        let skipped = get_comment_length(rest).or(first.is_whitespace().then_some(first.len_utf8()));
        let length =
            skipped.unwrap_or_else(|| rest.find(|c| !is_word(c)).unwrap_or(rest.len()).max(first.len_utf8()));
        tokens.extend(skipped.is_none().then_some(offset..offset + length));
        offset += length;
    }
    tokens
}

/// Formats `name:line:column: message`, then the source line with a caret under `offset`.
pub fn make_error_at(name: &str, text: &str, offset: usize, message: impl Display) -> ShaderError {
    let offset = text.floor_char_boundary(offset);
    let start = text[..offset].rfind('\n').map_or(0, |newline| newline + 1);
    let (line, column) = (1 + text[..start].matches('\n').count(), 1 + text[start..offset].chars().count());
    let skipped_column_count = column.saturating_sub(80);
    let excerpt =
        text[start..].lines().next().unwrap_or_default().chars().skip(skipped_column_count).take(160);
    let excerpt: String = excerpt.map(|c| if c.is_control() { ' ' } else { c }).collect();
    ShaderError(format!(
        "{name}:{line}:{column}: {message}\n  {excerpt}\n  {:>1$}",
        '^',
        column - skipped_column_count
    ))
}

impl<'a> Source<'a> {
    pub fn from_text(name: &'a str, text: &'a str) -> Result<Self, ShaderError> {
        if text.len() > MAX_SOURCE_BYTES {
            return Err(ShaderError(format!(
                "{name} has {} bytes, but the limit is {MAX_SOURCE_BYTES}",
                text.len()
            )));
        }
        let text = text.trim_start_matches('\u{feff}');
        let line_starts =
            std::iter::once(0).chain(text.match_indices('\n').map(|(offset, _)| offset + 1)).collect();
        let mut source = Self {
            name,
            text,
            tokens: tokenize(text),
            line_starts,
            invocations: Vec::new(),
            functions: Vec::new(),
        };
        let mut enclosing_ends = Vec::new();
        for index in 0..source.tokens.len() {
            let (word, offset) = (source.get_token_text(index), source.tokens[index].start);
            let kind = match word {
                "fn" if source.get_token_text(index + 2) == "(" => {
                    let (name, parameters_offset) =
                        (source.tokens[index + 1].clone(), source.tokens[index + 2].end);
                    source.functions.push(Function { name, parameters_offset, body_offset: 0 });
                    continue;
                }
                "{" => {
                    if let Some(function @ Function { body_offset: 0, .. }) = source.functions.last_mut() {
                        function.body_offset = offset + 1;
                    }
                    continue;
                }
                "KS_HAS_ERROR" | "KS_HAS_ERROR_NOW" => MacroKind::HasError { now: word.ends_with("NOW") },
                _ => match SiteKind::from_macro_name(word) {
                    Some(kind) => MacroKind::Site(kind),
                    None => continue,
                },
            };
            let invocation = source
                .parse_invocation(index, kind)
                .map_err(|reason| source.make_error(offset, format_args!("{word} {reason}")))?;
            enclosing_ends.retain(|&end| end > offset);
            enclosing_ends.push(invocation.span.end);
            if enclosing_ends.len() > MAX_NESTING {
                return Err(source.make_error(
                    offset,
                    format_args!("instrumentation macros are nested more than {MAX_NESTING} deep"),
                ));
            }
            source.invocations.push(invocation);
        }
        Ok(source)
    }

    fn get_token_text(&self, index: usize) -> &'a str {
        self.tokens.get(index).map_or("", |span| &self.text[span.clone()])
    }

    pub fn make_error(&self, offset: usize, message: impl Display) -> ShaderError {
        make_error_at(self.name, self.text, offset, message)
    }

    fn parse_invocation(&self, index: usize, kind: MacroKind) -> Result<Invocation, String> {
        if self.get_token_text(index + 1) != "(" {
            return Err("needs its arguments in parentheses".to_owned());
        }
        let (mut arguments, mut first, mut open_brackets) = (Vec::new(), index + 2, Vec::new());
        let mut last = first;
        loop {
            match (self.get_token_text(last), open_brackets.last()) {
                ("" | ";" | "{" | "}", _) => return Err("has no closing parenthesis".to_owned()),
                (end @ ("," | ")"), None) => {
                    if last > first {
                        arguments.push(self.tokens[first].start..self.tokens[last - 1].end);
                    } else if end == "," {
                        return Err("has an empty argument".to_owned());
                    }
                    if end == ")" {
                        break;
                    }
                    first = last + 1;
                }
                ("(" | "[", _) => open_brackets.push(')'),
                // Of the templates that an expression can hold, only an array's has a comma.
                ("<", Some('>')) => open_brackets.push('>'),
                ("<", _) if self.get_token_text(last - 1) == "array" => open_brackets.push('>'),
                (")" | "]", _) | (">", Some('>')) => drop(open_brackets.pop()),
                _ => {}
            }
            last += 1;
        }
        let span = self.tokens[index].start..self.tokens[last].end;
        let invocation =
            Invocation { kind, span, arguments, function_index: self.functions.len().checked_sub(1) };
        match kind {
            MacroKind::HasError { .. } if !invocation.arguments.is_empty() => {
                Err("takes no argument".to_owned())
            }
            MacroKind::HasError { .. } => Ok(invocation),
            MacroKind::Site(kind) => {
                kind.check_arguments(invocation.arguments.len())?;
                let name = self.get_normalized_text(&invocation.arguments[0]);
                match kind {
                    _ if kind.has_error_name()
                        && (!Site::is_valid_stage_name(&name) || name.contains('.')) =>
                    {
                        Err(format!("needs an identifier for its name, but got `{name}`"))
                    }
                    _ if kind.has_stage() && !Site::is_valid_stage_name(&name) => {
                        Err(format!("needs dot-separated identifiers for its stage, but got `{name}`"))
                    }
                    _ => Ok(invocation),
                }
            }
        }
    }

    /// Returns the text of `span`, with each run of whitespace and comments replaced by one space.
    pub fn get_normalized_text(&self, span: &Range<usize>) -> String {
        let first = self.tokens.partition_point(|token| token.start < span.start);
        let (mut text, mut end) = (String::new(), span.start);
        for token in self.tokens[first..].iter().take_while(|token| token.end <= span.end) {
            text.extend((std::mem::replace(&mut end, token.end) < token.start).then_some(' '));
            text += &self.text[token.clone()];
        }
        text
    }

    pub fn create_site(&self, invocation: &Invocation, kind: SiteKind) -> Site {
        let site = Site {
            kind,
            name: self.get_normalized_text(&invocation.arguments[0]),
            fields: invocation.arguments[1 + usize::from(kind.has_stage())..]
                .iter()
                .map(|value| self.get_normalized_text(value))
                .collect(),
            function: invocation
                .function_index
                .map(|function| self.text[self.functions[function].name.clone()].to_owned()),
            ..Site::default()
        };
        self.locate_site(site, invocation.span.clone())
    }

    pub fn get_line_number(&self, offset: usize) -> usize {
        self.line_starts.partition_point(|&start| start <= offset)
    }

    /// Returns `site` with the file, line and source text of `span`.
    pub fn locate_site(&self, site: Site, span: Range<usize>) -> Site {
        let line = self.get_line_number(span.start);
        let start = self.line_starts[line - 1];
        let end = self.line_starts.get(line).map_or(self.text.len(), |&next| next);
        Site { file: self.name.to_owned(), line: line as u32, ..site }.with_source_line(
            self.text[start..end].trim_end(),
            ((span.start - start) as u32, (span.end - start) as u32),
        )
    }

    /// Extends `span` over the argument list that follows it, if there is one.
    pub fn include_arguments(&self, mut span: Range<usize>) -> Range<usize> {
        let mut depth = 0;
        for index in self.tokens.partition_point(|token| token.start < span.end)..self.tokens.len() {
            match self.get_token_text(index) {
                "(" => depth += 1,
                _ if depth == 0 => break,
                ")" => depth -= 1,
                _ => {}
            }
            span.end = self.tokens[index].end;
        }
        span
    }

    pub fn has_function(&self, name: &str) -> bool {
        self.functions.iter().any(|function| self.text[function.name.clone()] == *name)
    }

    /// Returns the byte offset of the first declaration, which follows all directives.
    pub fn find_first_declaration(&self) -> usize {
        let mut index = 0;
        while matches!(self.get_token_text(index), "enable" | "requires" | "diagnostic") {
            while !matches!(self.get_token_text(index), ";" | "") {
                index += 1;
            }
            index += 1;
        }
        self.tokens.get(index).map_or(self.text.len(), |token| token.start)
    }
}

impl Invocation {
    /// Returns the arguments whose types must be inferred: the error code or item, if any, then the values.
    pub fn get_typed_arguments(&self) -> &[Range<usize>] {
        match self.kind {
            MacroKind::HasError { .. } | MacroKind::Site(SiteKind::RaiseCode) => &self.arguments,
            MacroKind::Site(_) => &self.arguments[1..],
        }
    }
}
