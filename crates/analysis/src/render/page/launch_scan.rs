//! One pass over the capture for what the report lacks: every check, and each error's counts over the whole run.

use std::collections::{BTreeMap, BTreeSet};

use kernscope_capture::{Capture, CaptureEntry, CommandWork, NameTable};
use kernscope_core::{LaunchErrors, Site};
use rustc_hash::{FxHashMap, FxHashSet};

use super::routes::ProcessKey;
use super::shown_errors::ShownErrors;
use crate::Error;

const MAX_BINS: u64 = 256;

/// An error's counts in bins of consecutive launches, summed over the processes.
#[derive(Clone, Default)]
pub struct LaunchHistory {
    /// A bin has `1 << shift` launches, and the first starts at launch 1.
    pub shift: u32,
    pub bins: BTreeMap<u64, u64>,
    /// The lowest and the highest launch number that had the error, each with its process.
    pub bounds: Option<[(u64, ProcessKey); 2]>,
}

impl LaunchHistory {
    /// Merges bins until `launch` is in one of the first `MAX_BINS`.
    fn extend_range(&mut self, launch: u64) {
        while launch.saturating_sub(1) >> self.shift >= MAX_BINS {
            self.merge_bin_pairs();
        }
    }

    fn merge_bin_pairs(&mut self) {
        self.shift += 1;
        std::mem::take(&mut self.bins).into_iter().for_each(|(bin, count)| self.add_to_bin(bin / 2, count));
    }

    /// Returns a copy with at most `max_count` bins, but no fewer than two.
    pub fn merge_bins(&self, max_count: usize) -> Self {
        let mut history = self.clone();
        while history.bins.len() > max_count.max(2) {
            history.merge_bin_pairs();
        }
        history
    }

    fn add_to_bin(&mut self, bin: u64, count: u64) {
        let sum = self.bins.entry(bin).or_default();
        *sum = sum.saturating_add(count);
    }

    fn add_launch(&mut self, launch: u64, process: ProcessKey, count: u64) {
        self.extend_range(launch);
        self.add_to_bin(launch.saturating_sub(1) >> self.shift, count);
        let [first, last] = self.bounds.get_or_insert([(launch, process); 2]);
        *first = (launch, process).min(*first);
        *last = (launch, process).max(*last);
    }
}

#[derive(Default)]
pub struct LaunchScan {
    /// Every site that can report an error, and whether it did. That includes handled and suppressed errors.
    pub checks: FxHashMap<Site, bool>,
    /// The highest launch number of any process.
    pub last_launch: u64,
    /// One for each shown error.
    pub histories: Vec<LaunchHistory>,
    /// The nonzero global offsets of the launches that have samples.
    pub offsets: FxHashMap<(ProcessKey, u64), [u64; 3]>,
    /// The indices of the shown errors of each process.
    pub process_errors: FxHashMap<ProcessKey, BTreeSet<usize>>,
}

impl LaunchScan {
    pub fn from_capture(capture: &Capture, errors: &ShownErrors) -> Result<Self, Error> {
        let origins =
            errors.entries.iter().flat_map(|error| &error.finding.samples).map(|sample| &sample.origin);
        let sampled_launches =
            FxHashSet::from_iter(origins.map(|origin| (origin.rank, origin.pid, origin.launch)));
        let mut scan =
            Self { histories: vec![LaunchHistory::default(); errors.entries.len()], ..Self::default() };
        for file in capture.files() {
            let file = file?;
            for stream in file.streams() {
                let mut names = NameTable::from_rank(file.rank());
                stream.for_each_entry(|entry| {
                    names.apply_entry(&entry);
                    match entry {
                        CaptureEntry::LaunchOffset { launch, offset }
                            if sampled_launches.contains(&(names.rank, names.pid, Some(launch))) =>
                        {
                            scan.offsets.insert(((names.rank, names.pid), launch), offset);
                        }
                        entry => scan.apply_entry(&entry, &names, errors),
                    }
                });
            }
        }
        scan.histories.iter_mut().for_each(|history| history.extend_range(scan.last_launch));
        Ok(scan)
    }

    pub fn list_silent_checks(&self) -> impl Iterator<Item = &Site> {
        self.checks.iter().filter(|(_, has_fired)| !**has_fired).map(|(site, _)| site)
    }

    fn apply_entry(&mut self, entry: &CaptureEntry, names: &NameTable, shown_errors: &ShownErrors) {
        match entry {
            CaptureEntry::Sites { table, .. } => {
                let is_check = |site: &&Site| {
                    !(site.kind.has_stage() || site.kind.is_automatic() && site.name == "UncheckedAccess")
                };
                for site in table.sites().iter().filter(is_check) {
                    self.checks.entry(site.clone()).or_default();
                }
            }
            CaptureEntry::Command(command) => {
                if let CommandWork::Kernel { launch, .. } = command.work {
                    self.last_launch = self.last_launch.max(launch);
                }
            }
            // It also counts the launches whose commands were not stored.
            CaptureEntry::LaunchCounts(counts) => {
                self.last_launch = self.last_launch.max(counts.checked.saturating_add(counts.unchecked))
            }
            CaptureEntry::Errors { errors, launch_count } => {
                self.add_errors(errors, *launch_count, names, shown_errors)
            }
            _ => {}
        }
    }

    fn add_errors(
        &mut self,
        errors: &LaunchErrors,
        launch_count: u64,
        names: &NameTable,
        shown_errors: &ShownErrors,
    ) {
        let process = (names.rank, names.pid);
        let kernel = names.get_kernel_name(errors.launch.kernel);
        let table = names.get_site_table(errors.launch.table);
        for error_count in &errors.error_counts {
            let site = table.and_then(|table| table.get(error_count.site));
            if let Some(has_fired) = site.and_then(|site| self.checks.get_mut(site)) {
                *has_fired = true;
            }
            let index =
                site.and_then(|site| shown_errors.find_index(site, error_count.code, kernel.as_deref()));
            let Some(index) = index else { continue };
            self.process_errors.entry(process).or_default().insert(index);
            if kernel.is_some() && launch_count == 1 {
                self.histories[index].add_launch(errors.launch.number, process, error_count.count);
                self.last_launch = self.last_launch.max(errors.launch.number);
            }
        }
    }
}
