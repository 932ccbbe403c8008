//! Errors after the size limit. The first occurrence of each is written with samples, and the others are summed.

use kernscope_core::{Catalog, CodeLimiter, ErrorCode, ErrorCount, Launch, LaunchErrors, Records};
use rustc_hash::FxHashMap;

use crate::CaptureEntry;

/// The samples that a new error keeps once the reserve is exhausted.
const MIN_SAMPLE_COUNT: usize = 4;

/// Table, kernel and site.
type SiteKey = (u32, u32, u32);

fn get_site_key(launch: &Launch, error_count: &ErrorCount) -> SiteKey {
    (launch.table, launch.kernel, error_count.site)
}

#[derive(Default)]
pub(super) struct ErrorOverflow {
    pub catalog: Catalog,
    code_limiter: CodeLimiter<SiteKey>,
    /// Every error that has been written, with the sum of what came after the limit and its launch count.
    sums: FxHashMap<(SiteKey, ErrorCode), Option<(LaunchErrors, u64)>>,
    pub dropped_sample_count: u64,
}

impl ErrorOverflow {
    fn fold_code(&mut self, launch: &Launch, error_count: &ErrorCount) -> ErrorCode {
        let is_in_catalog = |code| self.catalog.has_code(code);
        self.code_limiter.fold_code(|| get_site_key(launch, error_count), error_count.code, is_in_catalog)
    }

    /// Notes that `errors` were written before the limit.
    pub fn mark_written(&mut self, errors: &LaunchErrors) {
        for error_count in &errors.error_counts {
            let code = self.fold_code(&errors.launch, error_count);
            self.sums.entry((get_site_key(&errors.launch, error_count), code.split_maximum().0)).or_default();
        }
    }

    /// The counts of `errors`, with one for all the folded codes of each site.
    fn fold_error_counts(&mut self, errors: &LaunchErrors) -> Vec<ErrorCount> {
        let mut folded = Vec::<ErrorCount>::new();
        let mut other_indices = FxHashMap::default();
        for error_count in &errors.error_counts {
            let code = self.fold_code(&errors.launch, error_count);
            let index = match code {
                ErrorCode::Other => *other_indices.entry(error_count.site).or_insert(folded.len()),
                _ => folded.len(),
            };
            match folded.get_mut(index) {
                Some(sum) => {
                    sum.count = sum.count.saturating_add(error_count.count);
                    sum.records.extend(&error_count.records);
                }
                None => folded.push(ErrorCount { code, ..error_count.clone() }),
            }
        }
        folded
    }

    /// Sums the `errors` that were written before, and returns an entry for the others. Their samples are truncated if
    /// they exceed `reserve_bytes`.
    pub fn buffer_errors(&mut self, errors: &LaunchErrors, mut reserve_bytes: u64) -> Option<CaptureEntry> {
        let launch = errors.launch;
        let mut new_counts = Vec::new();
        for mut error_count in self.fold_error_counts(errors) {
            let key = (get_site_key(&launch, &error_count), error_count.code.split_maximum().0);
            let mut records = Records::new(&error_count.records);
            if let Some(sum) = self.sums.get_mut(&key) {
                let (sum, launch_count) = sum.get_or_insert_with(|| {
                    let error_counts = vec![ErrorCount { count: 0, records: Vec::new(), ..error_count }];
                    (LaunchErrors { launch, error_counts }, 0)
                });
                sum.error_counts[0].count = sum.error_counts[0].count.saturating_add(error_count.count);
                sum.error_counts[0].code.merge_maximum(error_count.code);
                *launch_count += 1;
                self.dropped_sample_count += records.count() as u64;
                continue;
            }

            // A word takes up to 5 bytes in an entry.
            match reserve_bytes.checked_sub(5 * error_count.records.len() as u64) {
                Some(remaining_bytes) => reserve_bytes = remaining_bytes,
                None => {
                    records.nth(MIN_SAMPLE_COUNT - 1);
                    let word_count = error_count.records.len() - records.remaining().len();
                    self.dropped_sample_count += records.count() as u64;
                    error_count.records.truncate(word_count);
                }
            }
            self.sums.insert(key, None);
            new_counts.push(error_count);
        }

        let errors = LaunchErrors { launch, error_counts: new_counts };
        (!errors.error_counts.is_empty()).then_some(CaptureEntry::Errors { errors, launch_count: 1 })
    }

    pub fn take_sums(&mut self) -> impl Iterator<Item = CaptureEntry> {
        let sums = self.sums.values_mut().filter_map(Option::take);
        sums.map(|(errors, launch_count)| CaptureEntry::Errors { errors, launch_count })
    }
}
