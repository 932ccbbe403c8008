//! Limits the size of the page, regardless of the size of the capture.

use serde::Serialize;
use serde_json::{Value, json};

use crate::render::text::{Escaped, format_count, format_number};

pub const MAX_NAME_BYTES: usize = 200;
pub const JSON_HINT: &str = "`kernscope report --format json` lists them all.";
const MAX_LINE_BYTES: usize = 1000;
const MAX_PARAGRAPH_LINES: usize = 60;

/// Serializes `value` for a `script` element. `<` is escaped, so the JSON cannot close the element or open a comment.
pub fn to_script_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("all keys in the page data are strings").replace('<', "\\u003c")
}

/// The remaining bytes available to a part of the page.
pub struct Budget(pub usize);

impl Budget {
    /// Subtracts the serialized size of `value`. Returns false, and subtracts nothing, if it exceeds the budget.
    pub fn try_reserve(&mut self, value: &impl Serialize) -> bool {
        self.0
            .checked_sub(to_script_json(value).len() + 1)
            .inspect(|&remaining_bytes| self.0 = remaining_bytes)
            .is_some()
    }
}

/// Escapes one line of `text` and truncates it to about `max_bytes`, appending the number of omitted bytes.
pub fn truncate_text(text: &str, max_bytes: usize) -> String {
    let (prefix, rest) = text.split_at(text.floor_char_boundary(max_bytes));
    match rest.len() {
        0 => Escaped(prefix).to_string(),
        omitted_bytes => {
            format!("{}… ({})", Escaped(prefix), format_count(omitted_bytes as u64, "more byte"))
        }
    }
}

/// Splits one finding into at most `MAX_PARAGRAPH_LINES` lines, plus a line that counts the omitted ones.
pub fn split_lines(paragraph: &str) -> Vec<String> {
    let mut lines = paragraph.lines();
    let mut shown_lines: Vec<_> =
        lines.by_ref().take(MAX_PARAGRAPH_LINES).map(|line| truncate_text(line, MAX_LINE_BYTES)).collect();
    let omitted_count = lines.count() as u64;
    shown_lines
        .extend((omitted_count > 0).then(|| format!("… and {}", format_count(omitted_count, "more line"))));
    shown_lines
}

/// Builds a page section from `entries` and from `omission_notes`, which describe what it omits.
pub fn build_section(
    entries: impl Serialize,
    omission_notes: impl IntoIterator<Item = Option<String>>,
) -> Value {
    json!({ "entries": entries, "leftOut": Vec::from_iter(omission_notes.into_iter().flatten()) })
}

/// Returns the note for a truncated list, or `None` if `shown_count` is not below `total_count`.
pub fn format_omission_note(shown_count: usize, total_count: u64, noun: &str, hint: &str) -> Option<String> {
    ((shown_count as u64) < total_count).then(|| {
        format!(
            "The page shows {} of {}. {hint}",
            format_number(shown_count as u64),
            format_count(total_count, noun)
        )
    })
}
