//! Selects the errors and the samples that the page shows. Other sections refer to them by index.

use std::sync::Arc;

use kernscope_core::{ErrorCode, ErrorFinding, Sample, Site};
use rustc_hash::FxHashMap;

use super::budget::{Budget, split_lines};
use super::routes::CommandKey;
use crate::render::shortlist::Shortlist;
use crate::render::text::{self, ColorMode};

const MAX_ERRORS: usize = 300;
const MAX_TEXT_BYTES: usize = 400_000;
const MAX_SAMPLES_PER_ERROR: usize = 256;
const MAX_TOTAL_SAMPLES: usize = 4096;

pub struct ShownError<'a> {
    pub finding: &'a ErrorFinding,
    pub lines: Vec<String>,
    /// The first samples of each launch.
    pub samples: Vec<&'a Sample>,
}

pub struct ShownErrors<'a> {
    pub entries: Vec<ShownError<'a>>,
    pub total_count: usize,
    /// Has every error. One that is not shown has no index.
    indices: FxHashMap<(&'a Site, ErrorCode, Option<&'a str>), Option<usize>>,
}

impl<'a> ShownErrors<'a> {
    pub fn new(errors: &'a [ErrorFinding]) -> Self {
        let get_key = |error: &'a ErrorFinding| (&error.site, error.code, error.kernel.as_deref());
        let mut indices = FxHashMap::from_iter(errors.iter().map(|error| (get_key(error), None)));
        let shortlist = Shortlist::from_errors(errors, MAX_ERRORS).shown;
        let max_sample_count = (MAX_TOTAL_SAMPLES / shortlist.len().max(1)).min(MAX_SAMPLES_PER_ERROR);

        let mut budget = Budget(MAX_TEXT_BYTES);
        let mut entries = Vec::new();
        for finding in shortlist {
            let lines = split_lines(&text::format_error(finding, ColorMode::PLAIN).to_string());
            if budget.try_reserve(&lines) {
                let get_launch = |sample: &Sample| Arc::as_ptr(&sample.origin);
                let samples = Shortlist::new(&finding.samples, max_sample_count, get_launch, |_| false).shown;
                indices.insert(get_key(finding), Some(entries.len()));
                entries.push(ShownError { finding, lines, samples });
            }
        }
        Self { entries, total_count: errors.len(), indices }
    }

    fn find_entry(&self, site: &Site, code: ErrorCode, kernel: Option<&str>) -> Option<Option<usize>> {
        // A code that has no finding of its own was folded.
        let keys = [code, ErrorCode::Other].map(|code| (site, code, kernel));
        keys.iter().find_map(|key| self.indices.get(key).copied())
    }

    /// Returns the index of the error that counts `code` at `site`, if it is shown.
    pub fn find_index(&self, site: &Site, code: ErrorCode, kernel: Option<&str>) -> Option<usize> {
        self.find_entry(site, code, kernel)?
    }

    /// Whether the report lacks this error, because it is handled or suppressed.
    pub fn is_exempt(&self, site: &Site, code: ErrorCode, kernel: Option<&str>) -> bool {
        self.find_entry(site, code, kernel).is_none()
    }

    pub fn list_sampled_launches(&self) -> impl Iterator<Item = CommandKey> {
        let origins = self.entries.iter().flat_map(|error| &error.samples).map(|sample| &sample.origin);
        origins.filter_map(|origin| Some(CommandKey::Launch((origin.rank, origin.pid), origin.launch?)))
    }
}
