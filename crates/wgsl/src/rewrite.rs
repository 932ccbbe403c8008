//! Writes a shader with its instrumentation macros replaced, and keeps a source map to the user's text.

use std::fmt::Display;
use std::ops::Range;

use kernscope_core::SiteKind;

use crate::ShaderError;
use crate::scanner::{MacroKind, Source, make_error_at};

/// A disabled check may be used as a statement, which a bare condition cannot, so it calls this function.
pub const DISABLED_CHECK_FUNCTION: &str = "\nfn ks_holds(condition: bool) -> bool { return condition; }\n";

/// Writes the replacement for the invocation with the given index.
pub type Replace<'a> = &'a dyn Fn(&mut Writer, usize);

/// WGSL with its instrumentation macros replaced, and a source map to the original text.
pub struct RewrittenShader {
    /// The rewritten WGSL, ready to compile.
    pub text: String,
    name: String,
    original: String,
    /// For each segment: its offset in `text`, its offset in `original`, and its length in `original`.
    source_map: Vec<(usize, usize, usize)>,
}

pub struct Writer<'a> {
    pub source: &'a Source<'a>,
    output: RewrittenShader,
}

impl RewrittenShader {
    /// `insertions` are sorted by offset, and are outside all invocations.
    pub(crate) fn from_source(source: &Source, insertions: &[(usize, String)], replace: Replace) -> Self {
        let output = Self {
            text: String::new(),
            name: source.name.to_owned(),
            original: source.text.to_owned(),
            source_map: Vec::new(),
        };
        let (mut writer, mut copy_start) = (Writer { source, output }, 0);
        for (offset, text) in insertions {
            writer.copy_source(copy_start..*offset, replace);
            writer.write_generated(*offset, text);
            copy_start = *offset;
        }
        writer.copy_source(copy_start..source.text.len(), replace);
        writer.output
    }

    pub(crate) fn append_text(&mut self, text: &str) {
        self.source_map.push((self.text.len(), self.original.len(), 0));
        self.text += text;
    }

    /// Returns the offset in the user's source of `offset` in the rewritten text.
    fn map_offset(&self, offset: usize) -> Option<usize> {
        let (rewritten_start, original_start, length) =
            self.source_map[..self.source_map.partition_point(|segment| segment.0 <= offset)].last()?;
        Some(original_start + (offset - rewritten_start).min(*length))
    }

    /// Returns the range in the user's source of `range` in the rewritten text.
    pub(crate) fn map_range(&self, range: Range<usize>) -> Range<usize> {
        let start = self.map_offset(range.start).unwrap_or_default();
        // The exclusive end may be in the next segment.
        let last = self.map_offset(range.end.saturating_sub(1)).unwrap_or_default();
        start..self.original.ceil_char_boundary((last.max(start) + 1).min(self.original.len()))
    }

    /// Returns an error for `offset` in the rewritten text, located at the user's line and column.
    pub fn make_error(&self, offset: Option<usize>, message: impl Display) -> ShaderError {
        match offset.and_then(|offset| self.map_offset(offset)) {
            Some(offset) => make_error_at(&self.name, &self.original, offset, message),
            None => ShaderError(format!("{}: {message}", self.name)),
        }
    }
}

impl Writer<'_> {
    pub fn get_offset(&self) -> usize {
        self.output.text.len()
    }

    /// Writes generated `text`, mapped to `offset` in the user's source.
    pub fn write_generated(&mut self, offset: usize, text: &str) {
        self.output.source_map.push((self.output.text.len(), offset, 0));
        self.output.text += text;
    }

    /// Copies `span` of the user's source, replacing the instrumentation macros in it.
    pub fn copy_source(&mut self, mut span: Range<usize>, replace: Replace) {
        loop {
            let index =
                self.source.invocations.partition_point(|invocation| invocation.span.start < span.start);
            let invocation =
                self.source.invocations.get(index).filter(|invocation| invocation.span.start < span.end);
            let plain = span.start..invocation.map_or(span.end, |invocation| invocation.span.start);
            self.output.source_map.push((self.output.text.len(), plain.start, plain.len()));
            self.output.text += &self.source.text[plain];
            let Some(invocation) = invocation else { return };
            replace(self, index);
            span.start = invocation.span.end.min(span.end);
        }
    }
}

/// Writes invocation `index` with instrumentation disabled, preserving its line count.
pub fn write_disabled_macro(writer: &mut Writer, index: usize) {
    let (invocation, start_offset) = (&writer.source.invocations[index], writer.get_offset());
    match invocation.kind {
        MacroKind::Site(SiteKind::Check) => {
            writer.write_generated(invocation.span.start, "ks_holds(");
            writer.copy_source(invocation.arguments[0].clone(), &write_disabled_macro);
            writer.write_generated(invocation.span.start, ")");
        }
        MacroKind::Site(SiteKind::Show) | MacroKind::HasError { .. } => {
            writer.write_generated(invocation.span.start, "false")
        }
        MacroKind::Site(_) => {}
    }
    let count_newlines = |text: &str| text.matches('\n').count();
    let missing_line_count = count_newlines(&writer.source.text[invocation.span.clone()])
        - count_newlines(&writer.output.text[start_offset..]);
    writer.write_generated(invocation.span.start, &"\n".repeat(missing_line_count));
}
