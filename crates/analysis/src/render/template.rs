//! Formats one trace record as a line. There may be millions, so the constant text is built once per site.

use std::io::{self, Write};

use kernscope_core::layout::{RECORD_HEADER_WORDS, count_extra_type_words};
use kernscope_core::{Record, Scalar, ScalarType, TraceRecord, Value, ValueType};
use serde_json::json;

use crate::render::line_writer::{Fragment, LineWriter, MAX_INTEGER_BYTES};
use crate::render::text::Escaped;

/// An upper bound on the length of a formatted scalar plus the separator between vector lanes.
const LANE_BYTES: usize = 32;
/// An upper bound on the length of the item and the work item, with their punctuation and the line ending.
const ID_BYTES: usize = 4 * MAX_INTEGER_BYTES + 32;

struct Field {
    /// The text that precedes the value.
    name: Fragment,
    kind: ValueType,
    /// The index of the value's first word in the record.
    word_offset: usize,
}

/// The constant text that precedes each variable part of a line.
pub struct Template {
    format: Format,
    /// The record that the template was built from.
    prototype: Vec<u32>,
    before_item: Fragment,
    after_item: Fragment,
    before_values: Fragment,
    fields: Vec<Field>,
    after_values: Fragment,
    /// The maximum length of a line, excluding a `printf` message.
    max_line_bytes: usize,
}

/// Formats a value of any type into `text`. This is the slow path, for types with no specialized formatter.
#[inline(never)]
fn format_value<'a>(
    kind: ValueType,
    words: &[u32],
    format: Format,
    text: &'a mut Vec<u8>,
) -> io::Result<&'a [u8]> {
    let value = Value::new(kind, words).ok_or(io::ErrorKind::InvalidData)?;
    text.clear();
    match (value.scalar(), format) {
        // The text format uses the same digits as JSON, and `serde_json` formats them faster.
        (Some(Scalar::Float(float)), _) if float.is_finite() => serde_json::to_writer(&mut *text, &float)?,
        (Some(Scalar::Signed(_) | Scalar::Unsigned(_)), _) | (_, Format::JsonLines) => {
            serde_json::to_writer(&mut *text, &value)?
        }
        (_, Format::Text) => write!(text, "{value}")?,
    }
    Ok(text)
}

impl Template {
    pub fn new(trace: &TraceRecord, format: Format) -> Self {
        let site = trace.site;
        let [before_item, after_item, before_values, after_values] = match format {
            Format::Text => [
                "  item ".to_owned(),
                format!("  {:<11}", Escaped(&site.name)),
                String::new(),
                format!("  at {}:{} by ", Escaped(&site.file), site.line),
            ],
            Format::JsonLines => [
                format!(r#""stage":{},"item":"#, json!(site.name)),
                r#","work_item":["#.to_owned(),
                format!(r#"],"file":{},"line":{},"values":{{"#, json!(site.file), site.line),
                "}".to_owned(),
            ],
        }
        .map(Fragment::new);
        let (mut fields, mut word_offset) =
            (Vec::new(), RECORD_HEADER_WORDS as usize + count_extra_type_words(site.fields.len()));
        for (name, value) in site.fields.iter().zip(trace.values()) {
            let name = match format {
                Format::Text => format!(" {}=", Escaped(name)),
                Format::JsonLines => format!("{}{}:", if fields.is_empty() { "" } else { "," }, json!(name)),
            };
            fields.push(Field { name: Fragment::new(name), kind: value.kind(), word_offset });
            word_offset += value.words().len();
        }
        let constant_lengths = [&before_item, &after_item, &before_values, &after_values].map(Fragment::len);
        let field_lengths = fields.iter().map(|field| field.name.len() + LANE_BYTES * field.kind.lanes());
        let max_line_bytes = field_lengths.chain(constant_lengths).sum::<usize>() + ID_BYTES;
        let prototype = trace.record.words().to_vec();
        Self {
            format,
            prototype,
            before_item,
            after_item,
            before_values,
            fields,
            after_values,
            max_line_bytes,
        }
    }

    /// Whether `record`, from the same site, has the same value types. In a C++ template they may differ.
    #[inline(always)]
    pub fn is_compatible_with(&self, record: Record) -> bool {
        Record::parse_prefix(&self.prototype)
            .is_some_and(|prototype| record.has_same_types(&prototype, self.fields.len()))
    }

    /// Writes the line for `trace` at offset `end` of `buffer`, and returns the new end. A JSON line starts with
    /// `prefix`.
    #[inline(always)]
    pub fn write_record(
        &self,
        (buffer, end): (&mut Vec<u8>, usize),
        prefix: &Fragment,
        trace: &TraceRecord,
        scratch: &mut Vec<u8>,
    ) -> io::Result<usize> {
        let (is_json, work_item, words) =
            (self.format == Format::JsonLines, trace.work_item(), trace.record.words());
        let message = trace.message().map(|message| match is_json {
            true => format!(r#","message":{}"#, json!(message)),
            false => format!(" {}", Escaped(message.trim_end_matches('\n'))),
        });
        let mut line = LineWriter::from_buffer(
            buffer,
            end,
            prefix.len() + self.max_line_bytes + message.as_ref().map_or(0, String::len),
        );
        if is_json {
            line.push_fragment(prefix);
        }
        line.push_fragment(&self.before_item);
        line.push_unsigned(trace.item());
        line.push_fragment(&self.after_item);
        if is_json {
            for id in work_item {
                line.push_unsigned(id);
                line.push_bytes(b",");
            }
            line.end -= 1;
            line.push_fragment(&self.before_values);
        }
        match &message {
            Some(message) if !is_json => line.push_bytes(message.as_bytes()),
            _ => {
                for Field { name, kind, word_offset } in &self.fields {
                    line.push_fragment(name);
                    match (kind.scalar(), kind.lanes()) {
                        (ScalarType::U32, 1) => line.push_unsigned(words[*word_offset].into()),
                        (ScalarType::I32, 1) => line.push_signed((words[*word_offset] as i32).into()),
                        _ => line.push_bytes(format_value(
                            *kind,
                            &words[*word_offset..],
                            self.format,
                            scratch,
                        )?),
                    }
                }
            }
        }
        line.push_fragment(&self.after_values);
        match work_item {
            _ if is_json => {
                message.inspect(|message| line.push_bytes(message.as_bytes()));
                line.push_bytes(b"}");
            }
            [x, 0, 0] => line.push_unsigned(x),
            [x, y, z] => {
                line.push_bytes(b"(");
                for &id in &[x, y, z][..2 + usize::from(z > 0)] {
                    line.push_unsigned(id);
                    line.push_bytes(b", ");
                }
                line.end -= 2;
                line.push_bytes(b")");
            }
        }
        line.push_bytes(b"\n");
        Ok(line.end)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Text,
    JsonLines,
}
