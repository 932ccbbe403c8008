//! Keeps sites working under finite math, where the compiler may fold a test for NaN or infinity to a constant.
//!
//! The program still gets the compiler's result, as it does without Kernscope. A second, exact evaluation of the
//! condition decides whether a site reports.

mod classification;
mod condition;
mod guard;
mod purity;

use std::collections::BTreeSet;
use std::ops::Range;

use classification::{Classification, find_classifications};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::InstrumentedProgram;
use crate::functions::{UnitStructure, find_transitive_callers};
use crate::lexer::Token;
use crate::preprocess::PreprocessedUnit;

const MAX_LISTED_LOCATIONS: usize = 5;

/// The classifications of one unit.
pub(crate) struct FiniteMath<'u, 'a> {
    tokens: &'u [Token<'a>],
    structure: &'u UnitStructure<'a>,
    /// Sorted by their first token.
    classifications: Vec<Classification>,
    /// The first token of each classification that has an exact evaluation.
    exact_indices: FxHashSet<usize>,
    /// The first token of each classification that decides whether a site reports, and has no exact evaluation.
    inexact_indices: FxHashSet<usize>,
}

impl<'u, 'a> FiniteMath<'u, 'a> {
    pub fn new(tokens: &'u [Token<'a>], structure: &'u UnitStructure<'a>, is_enabled: bool) -> Self {
        Self {
            tokens,
            structure,
            classifications: if is_enabled { find_classifications(tokens, structure) } else { Vec::new() },
            exact_indices: FxHashSet::default(),
            inexact_indices: FxHashSet::default(),
        }
    }

    /// Whether the generated code needs `classification.h`.
    pub fn has_exact_evaluation(&self) -> bool {
        !self.exact_indices.is_empty()
    }

    fn get_classifications(&self, range: &Range<usize>) -> &[Classification] {
        let find_bound = |index| self.classifications.partition_point(|test| test.tokens.start < index);
        &self.classifications[find_bound(range.start)..find_bound(range.end)]
    }

    /// Adds the notices for the classifications that may be folded and may keep a site from reporting.
    pub fn add_notices(
        &self,
        unit: &PreprocessedUnit,
        parsed_units: &[(&[Token<'a>], &UnitStructure<'a>)],
        instrumented_functions: &BTreeSet<String>,
        program: &mut InstrumentedProgram,
    ) {
        let mut indirect_locations = BTreeSet::new();
        let mut relevance = FxHashMap::default();
        for index in self.classifications.iter().map(|test| test.tokens.start) {
            let span = self.tokens[index].span;
            if self.inexact_indices.contains(&index) {
                let message = "under finite math the compiler may remove this test for NaN or infinity, so the site that depends on it may not report; store the value in a variable and test that in a KS_CHECK of its own";
                program.unreliable_sites.push(unit.files.make_error(span, message).0);
            } else if !self.exact_indices.contains(&index)
                && let Some(function) = self.structure.find_enclosing_function(index)
                && *relevance.entry(function.name).or_insert_with(|| {
                    !find_transitive_callers(parsed_units, vec![function.name])
                        .is_disjoint(instrumented_functions)
                })
            {
                indirect_locations.insert(unit.files.locate_span(span));
            }
        }
        if indirect_locations.is_empty() {
            return;
        }

        let listed = indirect_locations.iter().take(MAX_LISTED_LOCATIONS);
        let mut locations = Vec::from_iter(listed.map(|(file, line)| format!("{file}:{line}"))).join(", ");
        if indirect_locations.len() > MAX_LISTED_LOCATIONS {
            locations += &format!(" and {} more lines", indirect_locations.len() - MAX_LISTED_LOCATIONS);
        }
        program.finite_math_warnings.push(crate::encoding::format_for_display(&format!(
            "under finite math the compiler may remove the test for NaN or infinity at {locations}; if a site depends on its result, put isnan, isinf or isfinite in that site's condition"
        )));
    }
}
