//! Moves the findings that are handled or suppressed to lists of their own, where they fail nothing.

use glob::Pattern;
use kernscope_capture::{ErrorKey, FindingKind, Notice, Suppression};
use kernscope_core::{ErrorFinding, HostSite};
use rustc_hash::FxHashMap;

use crate::{FailureFinding, Leak, MisuseFinding};

#[derive(Clone, Debug, PartialEq)]
pub struct SuppressedFinding {
    pub suppression: Suppression,
    pub name: String,
    pub count: u64,
    /// Whether it is a notice that errors may have gone unreported.
    pub can_hide_errors: bool,
}

/// A finding that a [`Suppression`] can match.
pub trait Suppressible {
    const KIND: FindingKind;

    fn get_name_and_count(&self) -> (String, u64);
    /// Returns what a glob may match besides the name.
    fn list_subjects(&self) -> Vec<&str>;
    fn can_hide_errors(&self) -> bool {
        false
    }
}

/// Returns `path`, and its last component.
fn list_path_forms(path: &str) -> impl Iterator<Item = &str> {
    [path].into_iter().chain(path.rsplit('/').next())
}

fn list_module_subjects(site: &HostSite) -> impl Iterator<Item = &str> {
    let paths =
        site.module.iter().map(|module| module.rsplit_once("+0x").map_or(&**module, |(path, _)| path));
    paths.chain(site.module.as_deref()).flat_map(list_path_forms)
}

fn list_site_subjects(site: &HostSite) -> impl Iterator<Item = &str> {
    let files = site.file.as_deref().into_iter().flat_map(list_path_forms);
    files.chain(site.function.as_deref()).chain(list_module_subjects(site))
}

impl Suppressible for ErrorFinding {
    const KIND: FindingKind = FindingKind::Error;

    fn get_name_and_count(&self) -> (String, u64) {
        (self.described.name.clone(), self.count)
    }

    fn list_subjects(&self) -> Vec<&str> {
        let mut subjects = Vec::from_iter(list_path_forms(&self.site.file));
        subjects.extend(self.kernel.as_deref().into_iter().chain(self.site.function.as_deref()));

        let host_sites = || self.samples.iter().map(|sample| &*sample.origin.host_site);
        let is_in_all =
            |module: &&str| host_sites().all(|site| list_module_subjects(site).any(|other| other == *module));
        subjects.extend(host_sites().take(1).flat_map(list_module_subjects).filter(is_in_all));
        subjects
    }
}

impl Suppressible for FailureFinding {
    const KIND: FindingKind = FindingKind::Failure;

    fn get_name_and_count(&self) -> (String, u64) {
        (self.status.to_string(), self.count)
    }

    fn list_subjects(&self) -> Vec<&str> {
        list_site_subjects(&self.host_site).chain([&*self.call]).collect()
    }
}

impl Suppressible for Leak {
    const KIND: FindingKind = FindingKind::Leak;

    fn get_name_and_count(&self) -> (String, u64) {
        (self.object.to_string(), self.count)
    }

    fn list_subjects(&self) -> Vec<&str> {
        let only_kernel = self.names.first().filter(|_| self.names.len() == 1);
        list_site_subjects(&self.host_site).chain(only_kernel.map(|name| &**name)).collect()
    }
}

impl Suppressible for MisuseFinding {
    const KIND: FindingKind = FindingKind::Misuse;

    fn get_name_and_count(&self) -> (String, u64) {
        (self.name.clone(), self.count)
    }

    fn list_subjects(&self) -> Vec<&str> {
        list_site_subjects(&self.host_site).collect()
    }
}

impl Suppressible for Notice {
    const KIND: FindingKind = FindingKind::Notice;

    fn get_name_and_count(&self) -> (String, u64) {
        (self.kind.label().to_owned(), 1)
    }

    fn list_subjects(&self) -> Vec<&str> {
        vec![&self.message]
    }

    fn can_hide_errors(&self) -> bool {
        self.kind.can_hide_errors()
    }
}

#[derive(Default)]
pub(crate) struct Exemptions {
    suppressions: Vec<(Suppression, Option<Pattern>)>,
    handled_counts: FxHashMap<ErrorKey, u64>,
}

impl Exemptions {
    pub fn add_suppression(&mut self, suppression: &Suppression) {
        // Every rank of a job has the same list.
        if self.suppressions.iter().all(|(known, _)| known != suppression) {
            self.suppressions.push((suppression.clone(), Pattern::new(&suppression.glob).ok()));
        }
    }

    pub fn add_handled_count(&mut self, key: &ErrorKey, count: u64) {
        let total = self.handled_counts.entry(key.clone()).or_default();
        *total = total.saturating_add(count);
    }

    pub fn list_matches<T: Suppressible>(&self, finding: &T) -> impl Iterator<Item = &Suppression> {
        let candidates = self.suppressions.iter().filter(|(suppression, _)| suppression.finding == T::KIND);
        let is_match = |(suppression, pattern): &&(Suppression, Option<Pattern>)| {
            // A check's name is its condition, whose brackets a glob would take for a set of characters.
            let matches = |text: &str| {
                text == suppression.glob || pattern.as_ref().is_some_and(|pattern| pattern.matches(text))
            };
            matches(&finding.get_name_and_count().0) || finding.list_subjects().into_iter().any(matches)
        };
        candidates.filter(is_match).map(|(suppression, _)| suppression)
    }

    /// Sets each error's `handled_count`, and removes those that are handled in full.
    pub fn take_handled_errors(&mut self, errors: &mut Vec<ErrorFinding>) -> Vec<ErrorFinding> {
        let mark_handled = |error: &mut ErrorFinding| {
            let Some(remaining) = self.handled_counts.get_mut(&ErrorKey::from(&*error)) else { return false };
            error.handled_count = error.count.min(*remaining);
            *remaining -= error.handled_count;
            error.handled_count == error.count
        };
        errors.extract_if(.., mark_handled).collect()
    }

    pub fn begin_suppression(&self) -> SuppressionPass<'_> {
        let unmatched = self.suppressions.iter().map(|(suppression, _)| suppression).collect();
        SuppressionPass { exemptions: self, unmatched, suppressed: Vec::new() }
    }
}

pub(crate) struct SuppressionPass<'a> {
    exemptions: &'a Exemptions,
    pub unmatched: Vec<&'a Suppression>,
    pub suppressed: Vec<SuppressedFinding>,
}

impl SuppressionPass<'_> {
    pub fn remove_matches<T: Suppressible>(&mut self, findings: &mut Vec<T>) {
        findings.retain(|finding| {
            let matches = Vec::from_iter(self.exemptions.list_matches(finding));
            let Some(&suppression) = matches.first() else { return true };
            self.unmatched.retain(|other| !matches.contains(other));

            let (name, count) = finding.get_name_and_count();
            let can_hide_errors = finding.can_hide_errors();
            self.suppressed.push(SuppressedFinding {
                suppression: suppression.clone(),
                name,
                count,
                can_hide_errors,
            });
            false
        });
    }
}
