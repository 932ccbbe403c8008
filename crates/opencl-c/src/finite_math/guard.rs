//! Handles `if (isnan(x)) KS_RAISE(…)`. If the program takes the other branch than the exact condition does, the
//! sites of the skipped branch report from inside the condition, and its other statements stay skipped.

use std::ops::Range;

use super::FiniteMath;
use super::purity::is_pure;
use crate::instrumentation_macros::Expansion;
use crate::lexer::TokenKind;

const CONTROL_KEYWORDS: [&str; 11] =
    ["if", "else", "for", "while", "do", "switch", "case", "return", "break", "continue", "goto"];

/// The macros that have no value, and so can run elsewhere.
const MOVABLE_MACROS: [&str; 6] =
    ["KS_RAISE", "KS_RAISE_CODE", "KS_RAISE_MAX", "KS_TRACE", "KS_ASSERT", "assert"];

impl FiniteMath<'_, '_> {
    fn get_text(&self, index: usize) -> &str {
        self.tokens.get(index).map_or("", |token| token.text)
    }

    /// Returns the index after the next `;` outside all brackets.
    fn skip_past_semicolon(&self, mut index: usize) -> usize {
        loop {
            index = match self.get_text(index) {
                ";" => return index + 1,
                "" | "}" => return index,
                "(" | "[" | "{" => self.structure.find_closing_bracket(index) + 1,
                _ => index + 1,
            };
        }
    }

    /// Returns the statement at `start`. Of a nested `if` or loop, it returns only the first part.
    fn find_statement(&self, start: usize) -> Range<usize> {
        let mut index = start;
        while ["if", "for", "while", "switch"].contains(&self.get_text(index)) {
            index = self.structure.find_closing_bracket(index + 1) + 1;
        }
        let end = match self.get_text(index) {
            "{" => self.structure.find_closing_bracket(index) + 1,
            _ => self.skip_past_semicolon(index),
        };
        start.min(self.tokens.len())..end.min(self.tokens.len())
    }

    /// Whether the statement at `index` is certainly an expression, and not a declaration, a label or a jump.
    fn is_expression_statement(&self, index: usize) -> bool {
        let is_identifier =
            |index: usize| self.tokens.get(index).is_some_and(|token| token.kind == TokenKind::Identifier);
        ["*", "++", "--", ";"].contains(&self.get_text(index))
            || is_identifier(index)
                && !CONTROL_KEYWORDS.contains(&self.get_text(index))
                && !self.get_text(index).starts_with("__")
                && !is_identifier(index + 1)
                && !["*", ":", "{"].contains(&self.get_text(index + 1))
    }

    /// Returns the invocations that `branch` always runs, and that are safe to run without its other statements.
    fn list_movable_sites(&self, branch: Range<usize>) -> Vec<Range<usize>> {
        let mut sites = Vec::new();
        let mut follows_statement = false;
        let mut index = branch.start;
        while index < branch.end {
            if ["{", "do"].contains(&self.get_text(index)) {
                index += 1;
                continue;
            }
            if !self.is_expression_statement(index) {
                break;
            }

            let end = self.skip_past_semicolon(index);
            let name = &self.tokens[index];
            let is_site = name.invocation_number != 0
                && MOVABLE_MACROS.contains(&name.text)
                && !self.structure.has_function(name.text)
                && self.structure.find_closing_bracket(index + 1) + 2 == end;
            // A skipped statement may be what makes a memory access or a division valid.
            let may_fault = || {
                let has_operator = |index| ["[", "*", "->", "/", "%"].contains(&self.get_text(index));
                (index..end).any(|index| has_operator(index) || self.get_text(index).starts_with("vload"))
                    || !is_pure(self.tokens, self.structure, index + 1..end)
            };
            if is_site && !(follows_statement && may_fault()) {
                sites.push(index..end - 1);
            }
            follows_statement |= !is_site;
            index = end;
        }
        sites
    }

    /// Returns what replaces `if (condition)`, which starts at `index`, if the condition has a classification.
    pub fn expand_guard(&mut self, index: usize) -> Option<Expansion> {
        if (self.get_text(index), self.get_text(index + 1)) != ("if", "(") {
            return None;
        }
        let condition = index + 2..self.structure.find_closing_bracket(index + 1);
        let classification_indices = self.list_own_classifications(&condition);
        if classification_indices.is_empty() {
            return None;
        }

        let then_branch = self.find_statement(condition.end + 1);
        // After a nested statement, an `else` may belong to that statement.
        let has_else = self.get_text(then_branch.end) == "else"
            && !["if", "for", "while", "switch"].contains(&self.get_text(then_branch.start));
        let else_branch = if has_else { self.find_statement(then_branch.end + 1) } else { 0..0 };
        let [then_sites, else_sites] =
            [&then_branch, &else_branch].map(|branch| self.list_movable_sites(branch.clone()));

        // An unconditional raise that cannot be moved may be the one that reports the NaN.
        let is_unmoved_raise = |index: usize| {
            self.get_text(index).starts_with("KS_RAISE") && !then_sites.iter().any(|site| site.start == index)
        };
        let is_unconditional =
            |index: &usize| !["if", "for", "while", "switch"].contains(&self.get_text(*index));
        if then_branch.clone().take_while(is_unconditional).any(is_unmoved_raise) {
            self.inexact_indices.extend(classification_indices);
        }
        if then_sites.is_empty() && else_sites.is_empty() {
            return None;
        }

        let exact_condition = self.make_exact_condition(&condition)?;
        let append_sites = |code: Expansion, sites: &[Range<usize>]| {
            sites.iter().fold(code, |code, site| code.append_tokens(site).append_text(";"))
        };
        let code = Expansion::default()
            .append_text("if (({")
            .append_fragments(exact_condition.declarations)
            .append_text("int ks_is_taken = !!(")
            .append_fragments(exact_condition.original)
            .append_text("); if (ks_is_taken == !(")
            .append_fragments(exact_condition.exact)
            .append_text(")) { if (ks_is_taken) {");
        let code = append_sites(code, &else_sites).append_text("} else {");
        Some(append_sites(code, &then_sites).append_text("} } ks_is_taken; }))"))
    }
}
