//! Selects the findings that a view of bounded size shows, so that a large group does not displace a small one.

use std::hash::Hash;

use kernscope_core::ErrorFinding;
use rustc_hash::FxHashMap;

/// A list of findings in two parts, each in the list's order.
pub(crate) struct Shortlist<'a, T> {
    pub shown: Vec<&'a T>,
    pub omitted: Vec<&'a T>,
}

impl<'a, T> Shortlist<'a, T> {
    /// Shows `max_count` of `findings`: the first of each group, then the second of each, and so on. In each round,
    /// those for which `is_minor` holds come last.
    pub fn new<K: Eq + Hash>(
        findings: &'a [T],
        max_count: usize,
        get_group: impl Fn(&'a T) -> K,
        is_minor: impl Fn(&T) -> bool,
    ) -> Self {
        let mut group_sizes = FxHashMap::<K, usize>::default();
        let priorities = Vec::from_iter(findings.iter().enumerate().map(|(index, finding)| {
            let group_size = group_sizes.entry(get_group(finding)).or_default();
            *group_size += 1;
            (*group_size, is_minor(finding), index)
        }));
        let mut sorted = priorities.clone();
        sorted.sort_unstable();
        let first_omitted = sorted.get(max_count);

        let mut shortlist = Self { shown: Vec::new(), omitted: Vec::new() };
        for (finding, priority) in findings.iter().zip(&priorities) {
            let is_shown = first_omitted.is_none_or(|first_omitted| priority < first_omitted);
            (if is_shown { &mut shortlist.shown } else { &mut shortlist.omitted }).push(finding);
        }
        shortlist
    }
}

impl<'a> Shortlist<'a, ErrorFinding> {
    /// Groups `errors` by site and severity.
    pub fn from_errors(errors: &'a [ErrorFinding], max_count: usize) -> Self {
        Self::new(errors, max_count, |error| (&error.site, error.is_warning()), ErrorFinding::is_warning)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_group_is_shown_before_any_is_shown_twice() {
        let findings = ["a1", "a2", "a3", "minor", "b1", "b2", "c1"];
        let select = |max_count| {
            let shortlist = Shortlist::new(&findings, max_count, |name| &name[..1], |name| *name == "minor");
            assert_eq!(shortlist.shown.len() + shortlist.omitted.len(), findings.len());
            Vec::from_iter(shortlist.shown.into_iter().copied())
        };
        assert_eq!(select(3), ["a1", "b1", "c1"]);
        assert_eq!(select(5), ["a1", "a2", "minor", "b1", "c1"]);
        assert_eq!(select(7), findings);
    }
}
