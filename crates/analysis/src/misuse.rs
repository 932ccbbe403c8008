//! Calls that the driver accepted and the specification forbids, summed by rule and call site.

use std::sync::Arc;

use kernscope_capture::{Misuse, NameTable};
use kernscope_core::HostSite;
use rustc_hash::FxHashMap;

#[derive(Clone, Debug, PartialEq)]
pub struct MisuseFinding {
    /// The rule that was broken, such as `MissingUnmap`.
    pub name: String,
    pub count: u64,
    /// The explanation of the first occurrence.
    pub explanation: String,
    pub host_site: Arc<HostSite>,
    /// The earlier call that the one at `host_site` conflicts with.
    pub related_site: Option<Arc<HostSite>>,
}

/// Maps a name and both host sites to the index of their finding.
#[derive(Default)]
pub(crate) struct MisuseIndices(FxHashMap<(String, Arc<HostSite>, Option<Arc<HostSite>>), usize>);

impl MisuseIndices {
    pub fn add_misuse(&mut self, findings: &mut Vec<MisuseFinding>, misuse: &Misuse, names: &NameTable) {
        let name = misuse.name.to_string();
        let host_site = names.get_host_site(misuse.host_site);
        let related_site = (misuse.related_site != 0).then(|| names.get_host_site(misuse.related_site));

        let index = *self.0.entry((name, host_site, related_site)).or_insert_with_key(|key| {
            let (name, host_site, related_site) = key.clone();
            let explanation = misuse.explanation.clone();
            findings.push(MisuseFinding { name, count: 0, explanation, host_site, related_site });
            findings.len() - 1
        });
        findings[index].count = findings[index].count.saturating_add(misuse.count);
    }
}
