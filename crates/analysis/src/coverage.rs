//! How much of a run was checked.

use std::hash::BuildHasher;

use kernscope_capture::LaunchCounts;
use kernscope_core::SiteTable;
use rustc_hash::{FxBuildHasher, FxHashSet};

#[derive(Clone, Debug, Default)]
pub struct Coverage {
    /// Every rank and every rebuild of a program has the same sites, which count once.
    site_hashes: FxHashSet<u64>,
    /// `None` for a capture of format 1.
    pub launches: Option<LaunchCounts>,
    pub(crate) has_automatic_sites: bool,
    pub(crate) has_opencl_launches: bool,
}

impl Coverage {
    pub(crate) fn add_sites(&mut self, table: &SiteTable) {
        self.has_automatic_sites |= table.sites().iter().any(|site| site.kind.is_automatic());
        self.site_hashes.extend(table.sites().iter().map(|site| FxBuildHasher.hash_one(site)));
    }

    pub(crate) fn add_launches(&mut self, counts: LaunchCounts) {
        let total = self.launches.get_or_insert_default();
        total.checked = total.checked.saturating_add(counts.checked);
        total.unchecked = total.unchecked.saturating_add(counts.unchecked);
    }

    pub fn get_site_count(&self) -> u64 {
        self.site_hashes.len() as u64
    }

    /// Whether kernels ran, and none of them could have reported an error.
    pub fn is_every_launch_unchecked(&self) -> bool {
        self.launches.is_some_and(|launches| launches.checked == 0 && launches.unchecked > 0)
    }
}
