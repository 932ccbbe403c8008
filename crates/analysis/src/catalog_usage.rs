//! Finds catalog entries that describe no site, as a misspelled name does.

use std::collections::BTreeSet;

use kernscope_capture::{Notice, NoticeKind};
use kernscope_core::{AutomaticError, Catalog, SiteKind, SiteTable};

use crate::notices::find_nearest_name;

#[derive(Default)]
pub(crate) struct CatalogUsage {
    catalog: Catalog,
    site_names: BTreeSet<String>,
    has_code_sites: bool,
}

impl CatalogUsage {
    pub fn add_catalog(&mut self, catalog: &Catalog) {
        self.catalog.fill_from(catalog);
    }

    pub fn add_sites(&mut self, table: &SiteTable) {
        self.has_code_sites |= table.sites().iter().any(|site| site.kind == SiteKind::RaiseCode);
        let error_sites = table.sites().iter().filter(|site| !site.kind.has_stage());
        self.site_names.extend(error_sites.map(|site| site.name.clone()));
    }

    /// Without `are_all_sites_known`, an entry may be for a site that was never reached, so only a near miss is listed.
    pub fn list_notices(&self, are_all_sites_known: bool) -> impl Iterator<Item = Notice> {
        let automatic_names = AutomaticError::ALL.map(|error| error.create_site(None).name);
        self.catalog.entries().filter_map(move |(name, entry)| {
            let known_names = || self.site_names.iter().chain(&automatic_names).map(String::as_str);
            let is_for_code = entry.code.is_some() || name.starts_with("code ");
            if known_names().any(|known| known == name) || is_for_code && self.has_code_sites {
                return None;
            }

            let undescribed_names =
                known_names().filter(|&known| self.catalog.entries().all(|entry| entry.0 != known));
            let nearest = find_nearest_name(name, undescribed_names);
            let suggestion =
                nearest.map(|nearest| format!("; did you mean `{nearest}`?")).unwrap_or_default();
            (are_all_sites_known || nearest.is_some()).then(|| {
                NoticeKind::Unmatched
                    .with_message(format!("the catalog's `{name}` matches no site{suggestion}"))
            })
        })
    }
}
