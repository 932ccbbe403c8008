//! Adds the sites of the checks, and generates their reports.

use kernscope_core::layout::{RECORD_HEADER_WORDS, get_type_position};
use kernscope_core::{AutomaticError, ErrorCode, Severity, Site};

use super::{Rewriter, declare_value};
use crate::checks::syntax::Node;
use crate::instrumentation_macros::add_site;
use crate::lexer::{Span, join_tokens};
use crate::record::{RecordKind, RecordWriter};

/// A longer operand is abbreviated in the name of its field.
const MAX_FIELD_BYTES: usize = 40;

impl<'a> Rewriter<'_, 'a> {
    pub(super) fn get_source_text(&self, node: &Node) -> String {
        let text = join_tokens(&self.unit.tokens[node.tokens.clone()]);
        match text.len() {
            ..=MAX_FIELD_BYTES => text,
            _ => format!("{}...", &text[..text.floor_char_boundary(MAX_FIELD_BYTES)]),
        }
    }

    /// Returns the number of the site at `node`, and the arguments that its record writer takes for an error.
    fn find_or_add_site(
        &mut self,
        error: AutomaticError,
        node: &Node,
        object: Option<&'a str>,
        fields: Vec<String>,
    ) -> Option<(u32, String)> {
        let record_writer = RecordWriter { record_kind: RecordKind::Error, value_count: fields.len() };
        let site = Site { fields, ..error.create_site(object.map(str::to_owned)) };
        let is_warning = self.settings.catalog.describe(&site, ErrorCode::None).severity == Severity::Warning;

        let key = (error, node.tokens.clone(), object);
        if !self.sites.contains_key(&key) {
            let [first, last] =
                [node.tokens.start, node.tokens.end - 1].map(|index| self.unit.tokens[index].span);
            let span =
                if first.file == last.file { Span { end: last.end.max(first.end), ..first } } else { first };
            let number = add_site(site, &self.unit.files, span, self.function_name, &mut self.output.program);
            self.sites.insert(key.clone(), number.map_err(|error| _ = self.error.get_or_insert(error)).ok()?);
            self.output.requirements.record_writers.push(record_writer);
            self.output.requirements.site_functions.push(self.function_name);
        }

        let counter_index = self.output.program.table.get_first_counter_index(self.sites[&key]);
        Some((self.sites[&key], format!("{counter_index}u, {}u", u8::from(is_warning))))
    }

    /// Returns a block that reports `error` at `node`. `operands` has the name and the code of each value.
    pub(super) fn generate_operand_report(
        &mut self,
        error: AutomaticError,
        node: &Node,
        operands: &[(String, String)],
    ) -> String {
        let fields = operands.iter().map(|(name, _)| name.clone()).collect();
        let Some((site, arguments)) = self.find_or_add_site(error, node, None, fields) else {
            return String::new();
        };
        let record_writer = RecordWriter { record_kind: RecordKind::Error, value_count: operands.len() };
        let values =
            operands.iter().enumerate().map(|(index, (_, code))| declare_value(&format!("ks_{index}"), code));
        format!("{{ {}{} }}", String::from_iter(values), record_writer.generate_call(site, &arguments))
    }

    /// Returns a statement that reports `error` at `node`. `values` has the code of none, the first or both of `index`
    /// and `length`. Their types are known, so this compiles several times faster than a report of operands.
    pub(super) fn generate_access_report(
        &mut self,
        error: AutomaticError,
        node: &Node,
        object: Option<&'a str>,
        values: &[String],
    ) -> String {
        let fields = ["index", "length"][..values.len()].iter().map(|&name| name.to_owned()).collect();
        let Some((site, arguments)) = self.find_or_add_site(error, node, object, fields) else {
            return String::new();
        };
        let types =
            (0..values.len()).map(|index| format!(" | KS_TYPE_I64 << {}", get_type_position(index).1));
        format!(
            "ks_send_error_{}(ks_channel, ks_launch, {site} | {} << KS_HEAD_LENGTH_SHIFT, 0{}, {arguments}, {}KS_WORK_ITEM_IDS);",
            values.len(),
            RECORD_HEADER_WORDS as usize + 2 * values.len(),
            String::from_iter(types),
            String::from_iter(values.iter().map(|code| format!("{code}, "))),
        )
    }

    pub(super) fn generate_unchecked_report(&mut self, node: &Node, object: Option<&'a str>) -> String {
        self.generate_access_report(AutomaticError::UncheckedAccess, node, object, &[])
    }
}
