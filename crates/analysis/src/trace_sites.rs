//! The number of trace records that each site kept and dropped.

use std::collections::BTreeMap;

use kernscope_capture::{NameTable, TraceSiteCounts};
use kernscope_core::{SiteId, SiteKind};

/// A trace site, which is the same in every program and process that has its line.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TraceSite {
    pub file: String,
    pub line: u32,
    pub stage: String,
}

/// Adds the `sites` of one process to `totals`. A site that `names` lacks stays in the run's totals only.
pub(crate) fn add_counts(
    totals: &mut BTreeMap<TraceSite, TraceSiteCounts>,
    sites: &[(SiteId, TraceSiteCounts)],
    names: &NameTable,
) {
    for &(id, counts) in sites {
        let site = names.get_site_table(id.table).and_then(|table| table.get(id.site));
        if let Some(site) = site.filter(|site| site.kind == SiteKind::Trace) {
            let key = TraceSite { file: site.file.clone(), line: site.line, stage: site.name.clone() };
            *totals.entry(key).or_default() += counts;
        }
    }
}
