//! Aggregates errors into one finding per site, code and kernel.

use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::sync::Arc;

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use crate::{
    Catalog, CodeLimiter, ErrorCode, ErrorDescription, HostSite, LaunchErrors, Record, Records, Severity,
    Site, SiteTable, Value,
};

/// The sample limit per finding, unless the per-launch limit `samples_per_launch` is higher.
const MAX_SAMPLES: usize = 4096;
/// The maximum number of per-launch counts in a finding's `history`.
const MAX_HISTORY_LENGTH: usize = 4096;
/// Once all findings together store this many times their limit, each is limited to `MIN_STORED_COUNT`.
const MAX_FULL_FINDINGS: usize = 128;
const MIN_STORED_COUNT: usize = 16;

/// Counts the samples or history entries of all findings, so that many findings take bounded memory.
#[derive(Clone, Copy, Debug, Default)]
struct StorageBudget {
    stored_count: usize,
}

impl StorageBudget {
    /// Appends as many of `elements` to `list` as fit. `capacity` is the limit of one list.
    fn extend_list<T>(&mut self, list: &mut Vec<T>, capacity: usize, elements: impl IntoIterator<Item = T>) {
        let is_exhausted = self.stored_count >= capacity.saturating_mul(MAX_FULL_FINDINGS);
        let capacity = if is_exhausted { MIN_STORED_COUNT } else { capacity };
        let previous_length = list.len();
        list.extend(elements.into_iter().take(capacity.saturating_sub(previous_length)));
        self.stored_count += list.len() - previous_length;
    }
}

/// The launch that an error came from.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Origin {
    /// The id of the process.
    pub pid: u32,
    /// The rank of the process in an MPI job.
    pub rank: Option<u32>,
    /// The launch number in the process, or `None` for a host thread.
    pub launch: Option<u64>,
    /// The kernel's name, or `None` for a host thread.
    pub kernel: Option<Arc<str>>,
    /// The host call site of the launch.
    pub host_site: Arc<HostSite>,
    /// Work items in each dimension, or zeros.
    pub size: [u64; 3],
    /// Threads in each dimension of a CUDA or HIP block, or zeros.
    pub block: [u32; 3],
}

/// One occurrence of an error, with its values.
#[derive(Clone, Debug, PartialEq)]
pub struct Sample {
    /// The launch in which the error occurred.
    pub origin: Arc<Origin>,
    /// The global id of the work item that raised the error.
    pub work_item: [u64; 3],
    words: Box<[u32]>,
    value_count: usize,
}

impl Sample {
    fn as_record(&self) -> Record<'_> {
        Record::parse_prefix(&self.words).expect("`words` holds a complete record")
    }

    /// Returns the values, in the order of the finding's fields.
    pub fn values(&self) -> impl Iterator<Item = Value<'_>> {
        self.as_record().values(self.value_count)
    }

    /// Returns the block index and the thread index within the block, or `None` outside CUDA and HIP.
    pub fn block_and_thread(&self) -> Option<[[u64; 3]; 2]> {
        let sizes = Some(self.origin.block.map(u64::from)).filter(|sizes| !sizes.contains(&0))?;
        Some(
            [u64::div_euclid, u64::rem_euclid]
                .map(|operation| std::array::from_fn(|axis| operation(self.work_item[axis], sizes[axis]))),
        )
    }

    /// Returns the code that was passed to `KS_RAISE_CODE`.
    pub fn code(&self) -> i64 {
        self.as_record().key() as i64
    }
}

/// All occurrences of one error, identified by site, code and kernel.
#[derive(Clone, Debug, PartialEq)]
pub struct ErrorFinding {
    /// The source site that raised the error.
    pub site: Site,
    /// The error code, which distinguishes the errors of one site.
    pub code: ErrorCode,
    /// The error's name, severity, help text and field names, resolved through the catalog.
    pub described: ErrorDescription,
    /// The kernel's name, or `None` for host threads.
    pub kernel: Option<Arc<str>>,
    /// The exact number of occurrences, regardless of how many samples were stored.
    pub count: u64,
    /// For `KS_RAISE_MAX`, the largest first value of all occurrences, sampled or not.
    pub maximum: Option<u64>,
    /// In a report, how many of the occurrences the program has marked as handled.
    pub handled_count: u64,
    /// The number of launches in which the error occurred.
    pub launches: u64,
    /// The MPI ranks on which the error occurred.
    pub ranks: BTreeSet<u32>,
    /// The stored occurrences, sorted by process, launch, then work item.
    pub samples: Vec<Sample>,
    /// The launch number and occurrence count of each of the first failing launches.
    pub history: Vec<(u64, u64)>,
    /// The process index (in order of arrival) and launch number of the first occurrence.
    first_occurrence: (usize, u64),
    /// The lowest and highest launch numbers of all processes. The second is `u64::MAX` once launches have been summed.
    launch_bounds: (u64, u64),
}

impl ErrorFinding {
    /// Returns the lowest number of a launch that had the error. `None` if no launch is known.
    pub fn get_first_launch(&self) -> Option<u64> {
        self.kernel.as_ref().map(|_| self.launch_bounds.0)
    }

    /// Returns the highest number of a launch that had the error. `None` also past a capture's size limit.
    pub fn get_last_launch(&self) -> Option<u64> {
        self.kernel.as_ref().map(|_| self.launch_bounds.1).filter(|&number| number != u64::MAX)
    }

    fn extend_launch_bounds(&mut self, (first, last): (u64, u64)) {
        self.launch_bounds = (self.launch_bounds.0.min(first), self.launch_bounds.1.max(last));
    }

    fn add_occurrences(&mut self, occurrence: (usize, u64), count: u64, launch_count: u64) {
        self.first_occurrence = self.first_occurrence.min(occurrence);
        self.count = self.count.saturating_add(count);
        self.launches = self.launches.saturating_add(launch_count);
    }

    /// Returns whether the error's severity is [`Severity::Warning`].
    pub fn is_warning(&self) -> bool {
        self.described.severity == Severity::Warning
    }
}

/// Merges the errors of many launches into one [`ErrorFinding`] per site, code and kernel. Codes past the limits
/// of [`CodeLimiter`] share one finding per site and kernel.
#[derive(Clone, Debug, Default)]
pub struct ErrorAggregator {
    findings: Vec<ErrorFinding>,
    indices_by_hash: FxHashMap<u64, Vec<usize>>,
    process_order: FxHashMap<(Option<u32>, u32), usize>,
    samples_per_launch: usize,
    /// By the hash of the site and the kernel.
    code_limiter: CodeLimiter<u64>,
    sample_budget: StorageBudget,
    history_budget: StorageBudget,
}

impl ErrorAggregator {
    /// Creates an aggregator for launches that store up to `samples_per_launch` records of each error.
    pub fn new(samples_per_launch: u32) -> Self {
        Self { samples_per_launch: samples_per_launch as usize, ..Self::default() }
    }

    /// Merges `later`, which aggregates later launches of the same process.
    pub fn merge(&mut self, later: Self) {
        let sample_capacity = MAX_SAMPLES.max(self.samples_per_launch);
        self.process_order.extend(later.process_order);
        let mut folded_launches = FxHashSet::default();
        for incoming in later.findings {
            let ErrorFinding { site, kernel, described, .. } = &incoming;
            let code = self.fold_code(site, incoming.code, kernel, |_| described.is_in_catalog);
            let index = self.get_or_insert_finding(site, code, kernel, || {
                if code == incoming.code {
                    described.clone()
                } else {
                    Catalog::default().describe(site, code)
                }
            });

            // A launch that raised several folded codes counts once.
            let history = incoming.history.iter().filter(|_| code == ErrorCode::Other);
            let repeat_count =
                history.filter(|(launch, _)| !folded_launches.insert((index, *launch))).count();
            let launch_count = incoming.launches.saturating_sub(repeat_count as u64);

            let finding = &mut self.findings[index];
            finding.maximum = finding.maximum.max(incoming.maximum);
            finding.extend_launch_bounds(incoming.launch_bounds);
            finding.add_occurrences(incoming.first_occurrence, incoming.count, launch_count);
            self.history_budget.extend_list(&mut finding.history, MAX_HISTORY_LENGTH, incoming.history);
            self.sample_budget.extend_list(&mut finding.samples, sample_capacity, incoming.samples);
        }
    }

    /// Returns the findings in order of arrival.
    pub fn findings(&self) -> &[ErrorFinding] {
        &self.findings
    }

    /// Returns the findings in order of first occurrence.
    pub fn into_findings(mut self) -> Vec<ErrorFinding> {
        // Within a launch, the operation that made a NaN precedes the stores that it spread to.
        let is_nan_store = |site: &Site| site.kind == crate::SiteKind::Nan && !site.is_warning_by_default();
        self.findings.sort_by_key(|finding| (finding.first_occurrence, is_nan_store(&finding.site)));
        for finding in &mut self.findings {
            let get_process_index = |origin: &Origin| self.process_order[&(origin.rank, origin.pid)];
            finding.samples.sort_by_key(|sample| (get_process_index(&sample.origin), sample.origin.launch));
        }
        self.findings
    }

    /// Adds `errors`, summed over `launch_count` launches. Returns false if any of their sites is missing from `table`.
    pub fn add_errors(
        &mut self,
        errors: &LaunchErrors,
        launch_count: u64,
        origin: Origin,
        table: &SiteTable,
        catalog: &Catalog,
    ) -> bool {
        let next_process_index = self.process_order.len();
        let process_index =
            *self.process_order.entry((origin.rank, origin.pid)).or_insert(next_process_index);
        let (origin, occurrence) = (Arc::new(origin), (process_index, errors.launch.number));
        let sample_capacity = MAX_SAMPLES.max(self.samples_per_launch);
        let mut all_sites_known = true;
        let mut folded_indices = FxHashSet::default();
        for error_count in &errors.error_counts {
            let Some(site) = table.get(error_count.site) else {
                all_sites_known = false;
                continue;
            };
            let (code, maximum) = error_count.code.split_maximum();
            let code = self.fold_code(site, code, &origin.kernel, |code| catalog.has_code(code));
            let index =
                self.get_or_insert_finding(site, code, &origin.kernel, || catalog.describe(site, code));
            // A launch that raised several folded codes counts once.
            let is_repeat = code == ErrorCode::Other && !folded_indices.insert(index);

            let finding = &mut self.findings[index];
            finding.add_occurrences(occurrence, error_count.count, if is_repeat { 0 } else { launch_count });
            finding
                .extend_launch_bounds((occurrence.1, if launch_count > 1 { u64::MAX } else { occurrence.1 }));
            finding.maximum = finding.maximum.max(maximum);
            finding.ranks.extend(origin.rank);
            match finding.history.last_mut() {
                Some((launch, count)) if is_repeat && *launch == errors.launch.number => {
                    *count = count.saturating_add(error_count.count)
                }
                _ if launch_count == 1 => {
                    let entry = (errors.launch.number, error_count.count);
                    self.history_budget.extend_list(&mut finding.history, MAX_HISTORY_LENGTH, [entry]);
                }
                _ => {}
            }
            if finding.samples.len() < sample_capacity {
                let mut records: Vec<_> = Records::new(&error_count.records).collect();
                records.sort_by_key(Record::work_item);
                let samples = records.into_iter().map(|record| Sample {
                    origin: origin.clone(),
                    work_item: record.work_item(),
                    words: record.words().into(),
                    value_count: site.fields.len(),
                });
                self.sample_budget.extend_list(&mut finding.samples, sample_capacity, samples);
            }
        }
        all_sites_known
    }

    fn fold_code(
        &mut self,
        site: &Site,
        code: ErrorCode,
        kernel: &Option<Arc<str>>,
        is_in_catalog: impl FnOnce(i64) -> bool,
    ) -> ErrorCode {
        self.code_limiter.fold_code(|| FxBuildHasher.hash_one((site, kernel)), code, is_in_catalog)
    }

    /// Returns the finding's index in `findings`.
    fn get_or_insert_finding(
        &mut self,
        site: &Site,
        code: ErrorCode,
        kernel: &Option<Arc<str>>,
        describe: impl FnOnce() -> ErrorDescription,
    ) -> usize {
        let candidates =
            self.indices_by_hash.entry(FxBuildHasher.hash_one((site, code, kernel))).or_default();
        let is_match =
            |finding: &ErrorFinding| (&finding.site, finding.code, &finding.kernel) == (site, code, kernel);
        candidates.iter().copied().find(|&index| is_match(&self.findings[index])).unwrap_or_else(|| {
            candidates.push(self.findings.len());
            self.findings.push(ErrorFinding {
                site: site.clone(),
                code,
                described: describe(),
                kernel: kernel.clone(),
                count: 0,
                maximum: None,
                handled_count: 0,
                launches: 0,
                ranks: BTreeSet::new(),
                samples: Vec::new(),
                history: Vec::new(),
                first_occurrence: (usize::MAX, u64::MAX),
                launch_bounds: (u64::MAX, 0),
            });
            self.findings.len() - 1
        })
    }
}
