//! Records misuse, with an explanation for only the first occurrence at each pair of host sites.

use kernscope_capture::{CaptureEntry, Misuse};
use rustc_hash::FxHashSet;

use crate::intercept::common::Tracker;

/// Further pairs of host sites are counted under their rule alone.
const MAX_DISTINCT_FINDINGS: usize = 1024;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Finding {
    pub name: &'static str,
    pub host_site: u32,
    pub related_site: u32,
}

#[derive(Default)]
pub struct Reporter(FxHashSet<Finding>);

impl Reporter {
    #[cold]
    pub fn report(
        &mut self,
        tracker: &Tracker,
        mut finding: Finding,
        count: u64,
        explain: impl FnOnce() -> String,
    ) {
        if self.0.len() >= MAX_DISTINCT_FINDINGS && !self.0.contains(&finding) {
            (finding.host_site, finding.related_site) = (0, 0);
        }
        let Finding { name, host_site, related_site } = finding;
        let explanation = if self.0.insert(finding) { explain() } else { String::new() };
        tracker.record_entry(CaptureEntry::Misuse(Misuse {
            name: name.into(),
            explanation,
            host_site,
            related_site,
            count,
        }));
    }
}
