//! Generates the two evaluations of a condition.

use std::ops::Range;

use super::FiniteMath;
use super::classification::ClassificationKind;
use super::purity::is_pure;
use crate::instrumentation_macros::Fragment;

/// Operators after which a subexpression may be skipped, or may depend on an earlier one.
const SEQUENCING_TOKENS: [&str; 6] = ["&&", "||", "?", ",", "{", "sizeof"];

pub(crate) struct ExactCondition {
    /// Statements that evaluate once the operands that may have side effects.
    pub declarations: Vec<Fragment>,
    /// The condition as the program evaluates it.
    pub original: Vec<Fragment>,
    pub exact: Vec<Fragment>,
}

/// A token range, and what replaces it.
type Edit = (Range<usize>, Vec<Fragment>);

/// Returns `range` with `edits` applied. An edit inside an earlier one is ignored.
fn apply_edits(range: &Range<usize>, mut edits: Vec<Edit>) -> Vec<Fragment> {
    edits.sort_by_key(|edit| edit.0.start);
    let mut fragments = Vec::new();
    let mut next_index = range.start;
    for (replaced, replacement) in edits {
        if replaced.start >= next_index {
            fragments.push(Fragment::Tokens(next_index..replaced.start));
            fragments.extend(replacement);
            next_index = replaced.end;
        }
    }
    fragments.push(Fragment::Tokens(next_index..range.end));
    fragments
}

impl FiniteMath<'_, '_> {
    /// Returns the first token of each classification in `range`, except those in nested instrumentation macros.
    pub(super) fn list_own_classifications(&self, range: &Range<usize>) -> Vec<usize> {
        let mut indices =
            Vec::from_iter(self.get_classifications(range).iter().map(|test| test.tokens.start));
        if !indices.is_empty() {
            for name_index in range.clone().filter(|&index| self.tokens[index].invocation_number != 0) {
                let arguments = name_index + 1..self.structure.find_closing_bracket(name_index + 1);
                indices.retain(|index| !arguments.contains(index));
            }
        }
        indices
    }

    fn list_exact_edits(&mut self, indices: &[usize], range: &Range<usize>) -> Vec<Edit> {
        let mut edits = Vec::new();
        let mut inexact_indices = Vec::new();
        for test in self.get_classifications(range).iter().filter(|test| indices.contains(&test.tokens.start))
        {
            let replacement = match &test.kind {
                ClassificationKind::Call(name) => vec![Fragment::Text(format!("ks_exact_{name}"))],
                ClassificationKind::SelfComparison { operand, is_equality }
                    if is_pure(self.tokens, self.structure, operand.clone()) =>
                {
                    vec![
                        Fragment::Text(format!("({}ks_exact_isnan((", if *is_equality { "!" } else { "" })),
                        Fragment::Tokens(operand.clone()),
                        Fragment::Text(")))".to_owned()),
                    ]
                }
                _ => {
                    inexact_indices.push(test.tokens.start);
                    continue;
                }
            };
            edits.push((test.tokens.clone(), replacement));
        }
        self.exact_indices.extend(edits.iter().map(|edit| edit.0.start));
        self.inexact_indices.extend(inexact_indices);
        edits
    }

    /// Returns the exact form of a condition whose value the program does not use.
    pub fn make_exact_only(&mut self, range: &Range<usize>) -> Vec<Fragment> {
        let indices = self.list_own_classifications(range);
        apply_edits(range, self.list_exact_edits(&indices, range))
    }

    /// Returns the operand of the first classification in `range`, if it needs a variable: it is always evaluated,
    /// and may have a side effect.
    fn find_impure_operand(&self, range: &Range<usize>) -> Option<Range<usize>> {
        let test = self.get_classifications(range).first()?;
        let operand = test.tokens.end + 1..self.structure.find_closing_bracket(test.tokens.end);
        let is_unary =
            matches!(test.kind, ClassificationKind::Call("isnan" | "isinf" | "isfinite" | "isnormal"));
        let preceding_tokens = &self.tokens[range.start..test.tokens.start];
        (is_unary
            && operand.end < range.end
            && !preceding_tokens.iter().any(|token| SEQUENCING_TOKENS.contains(&token.text))
            && !is_pure(self.tokens, self.structure, operand.clone()))
        .then_some(operand)
    }

    /// Returns `None` if `range` has no classification, or cannot be evaluated twice.
    pub fn make_exact_condition(&mut self, range: &Range<usize>) -> Option<ExactCondition> {
        let mut indices = self.list_own_classifications(range);
        if indices.is_empty() {
            return None;
        }

        let operand = self.find_impure_operand(range);
        let excluded = operand.clone().unwrap_or(range.end..range.end);
        if ![range.start..excluded.start, excluded.end..range.end]
            .into_iter()
            .all(|part| is_pure(self.tokens, self.structure, part))
        {
            self.inexact_indices.extend(indices);
            return None;
        }

        indices.retain(|index| !excluded.contains(index));
        let make_operand_edit =
            || operand.clone().map(|operand| (operand, vec![Fragment::Text("ks_operand".to_owned())]));
        let mut exact_edits = self.list_exact_edits(&indices, range);
        exact_edits.extend(make_operand_edit());
        let declare_operand = |operand| {
            vec![
                Fragment::Text("__auto_type ks_operand = ((void)0, (".to_owned()),
                Fragment::Tokens(operand),
                Fragment::Text("));".to_owned()),
            ]
        };
        Some(ExactCondition {
            declarations: operand.clone().map(declare_operand).unwrap_or_default(),
            original: apply_edits(range, Vec::from_iter(make_operand_edit())),
            exact: apply_edits(range, exact_edits),
        })
    }
}
