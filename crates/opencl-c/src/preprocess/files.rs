//! Maps spans to the file names and line numbers that the user sees.

use std::fmt::Display;

use crate::PassError;
use crate::encoding::format_for_display;
use crate::lexer::Span;

struct File<'a> {
    text: &'a str,
    line_starts: Vec<u32>,
    /// Entries of (0-based first row, its line number, file name). Each `#line` adds one.
    numbering: Vec<(usize, u32, &'a str)>,
    first_renamed_offset: Option<u32>,
}

/// Each inclusion is a separate file here.
#[derive(Default)]
pub(crate) struct Files<'a> {
    files: Vec<File<'a>>,
    pub total_bytes: usize,
}

impl<'a> Files<'a> {
    pub fn add_file(&mut self, name: &'a str, text: &'a str) -> u32 {
        let is_line_end = |&(offset, end): &(usize, &str)| end == "\n" || !text[offset..].starts_with("\r\n");
        let later_starts =
            text.match_indices(['\r', '\n']).filter(is_line_end).map(|(offset, _)| offset as u32 + 1);
        self.files.push(File {
            text,
            line_starts: [0].into_iter().chain(later_starts).collect(),
            numbering: vec![(0, 1, name)],
            first_renamed_offset: None,
        });
        self.total_bytes += text.len();
        self.files.len() as u32 - 1
    }

    fn find_row(&self, file: u32, offset: u32) -> (&File<'a>, usize) {
        let file = &self.files[file as usize];
        (file, file.line_starts.partition_point(|&start| start <= offset) - 1)
    }

    /// Numbers the line after `directive` as `line`.
    pub fn set_line_number(&mut self, directive: Span, line: u32, name: Option<&'a str>) {
        if name.is_some() {
            self.files[directive.file as usize].first_renamed_offset.get_or_insert(directive.start);
        }
        let (name, next) = (
            name.unwrap_or(self.locate_span(directive).0),
            self.find_row(directive.file, directive.start).1 + 1,
        );
        self.files[directive.file as usize].numbering.push((next, line, name));
    }

    pub fn locate_span(&self, span: Span) -> (&'a str, u32) {
        let (file, row) = self.find_row(span.file, span.start);
        let (first_row, line, name) =
            file.numbering[file.numbering.partition_point(|numbering| numbering.0 <= row) - 1];
        (name, line.wrapping_add((row - first_row) as u32))
    }

    /// Whether a `#line` before `span` has given its file a name.
    pub fn is_renamed(&self, span: Span) -> bool {
        let file = &self.files[span.file as usize];
        file.first_renamed_offset.is_some_and(|offset| offset < span.start)
    }

    /// Returns the line on which `span` starts, and the byte range of that line that `span` covers.
    pub fn get_line_text(&self, span: Span) -> (&'a str, (u32, u32)) {
        let (file, row) = self.find_row(span.file, span.start);
        let start = file.line_starts[row];
        let end = file.line_starts.get(row + 1).map_or(file.text.len(), |&next| next as usize);
        let text = file.text[start as usize..end].trim_end();
        (text, (span.start - start, span.end.saturating_sub(start).min(text.len() as u32)))
    }

    /// Returns the name and text of the file that contains `span`, unless `#line` shows that only part of it is
    /// present.
    pub fn get_file_text(&self, span: Span) -> Option<(&'a str, &'a str)> {
        let (file, row) = self.find_row(span.file, span.start);
        let next = file.numbering.partition_point(|numbering| numbering.0 <= row);
        let get_row_start =
            |row: usize| file.line_starts.get(row).map_or(file.text.len(), |&start| start as usize);
        let (first_row, line, name) = file.numbering[next - 1];
        let end =
            file.numbering.get(next).map_or(file.text.len(), |numbering| get_row_start(numbering.0 - 1));
        (line == 1).then(|| (name, &file.text[get_row_start(first_row)..end]))
    }

    pub fn make_error(&self, span: Span, message: impl Display) -> PassError {
        let (name, line) = self.locate_span(span);
        PassError(format_for_display(&format!("{name}:{line}: {message}")))
    }
}
