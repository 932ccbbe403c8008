//! Aggregates the findings of every process of a run or job.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kernscope_capture::{
    Capture, CaptureEntry, ExitStatus, FindingKind, NameTable, Notice, NoticeKind, ObjectKind, RecordCounts,
    Run, Stream, Suppression, TraceSiteCounts, Wait,
};
use kernscope_core::event::{Api, ApiStatus};
use kernscope_core::{ErrorAggregator, ErrorFinding, HostSite, Items, Selection, Stages};
use rustc_hash::FxHashMap;

use crate::catalog_usage::CatalogUsage;
use crate::exemptions::Exemptions;
use crate::misuse::MisuseIndices;
use crate::notice_limiter::NoticeLimiter;
use crate::process::ProcessState;
use crate::{
    Coverage, Error, Event, FailureFinding, FaultFinding, Hang, Leak, MisuseFinding, SuppressedFinding,
    Suppressible, Timing, TraceSite, notices, trace_sites,
};

/// A report needs no trace records, but verifies their checksums in a capture up to this size, where the cost is
/// negligible.
const MAX_VERIFIED_BYTES: u64 = 16 << 20;
const CUDA_OUT_OF_MEMORY: ApiStatus = ApiStatus { api: Api::Cuda, code: 2 };
const MAX_LISTED_HOLDERS: usize = 5;

#[derive(Clone, Debug, PartialEq)]
pub struct ProcessSummary {
    pub pid: u32,
    pub rank: Option<u32>,
    pub program: String,
    /// False if the process crashed or was killed.
    pub finished: bool,
    /// Whether it had yet to end when a live capture was read.
    pub is_running: bool,
    pub exit_status: Option<ExitStatus>,
}

/// Each list is in order of first occurrence.
#[derive(Clone, Debug, Default)]
pub struct Report {
    pub command: Vec<String>,
    pub processes: Vec<ProcessSummary>,
    pub errors: Vec<ErrorFinding>,
    /// Errors whose every occurrence the program has marked as handled.
    pub handled: Vec<ErrorFinding>,
    pub suppressed: Vec<SuppressedFinding>,
    pub faults: Vec<FaultFinding>,
    pub coverage: Coverage,
    pub counts: RecordCounts,
    pub trace_sites: BTreeMap<TraceSite, TraceSiteCounts>,
    pub failures: Vec<FailureFinding>,
    /// Calls that the driver accepted and the specification forbids.
    pub misuse: Vec<MisuseFinding>,
    pub leaks: Vec<Leak>,
    /// What processes that did not finish still held. They might have released it later.
    pub live_objects: Vec<Leak>,
    /// Waits that never returned.
    pub hangs: Vec<Hang>,
    /// Events with no recorded completion before their process exited.
    pub unfinished: Vec<Event>,
    pub notices: Vec<Notice>,
    pub kernel_times: BTreeMap<Arc<str>, Timing>,
    /// Keyed by command type name.
    pub transfer_times: BTreeMap<String, Timing>,
    /// Kernel sources by name.
    pub sources: BTreeMap<String, String>,
    /// Every stage that a kernel has, selected or not.
    pub stages: BTreeSet<String>,
    /// Every selection that traced something.
    pub selections: Vec<Selection>,
    /// The launches that `--snapshot` recorded.
    pub snapshot_count: u64,
    /// Whether it covers only one block of a program that is still running.
    pub is_excerpt: bool,
}

impl Report {
    pub fn from_capture(capture: &Capture) -> Result<Self, Error> {
        let is_small = capture.count_bytes() <= MAX_VERIFIED_BYTES;
        Self::read_with_visitor(capture, |stream, _| {
            if is_small { stream.for_each_trace_segment(&Items::default(), |_, _| Ok(())) } else { Ok(()) }
        })
    }

    /// As [`Self::from_capture`], without the findings that only a whole run can show.
    pub fn from_excerpt(excerpt: &Capture) -> Result<Self, Error> {
        let mut report = Self::read_with_visitor(excerpt, |_, _| Ok(()))?;
        report.notices.retain(|notice| ![NoticeKind::Unmatched, NoticeKind::Growth].contains(&notice.kind));
        report.suppressed.retain(|finding| finding.suppression.finding != FindingKind::Leak);
        Ok(Self {
            leaks: Vec::new(),
            live_objects: Vec::new(),
            unfinished: Vec::new(),
            is_excerpt: true,
            ..report
        })
    }

    /// Whether there is an error that is not a warning, and is neither handled nor suppressed.
    pub fn has_errors(&self) -> bool {
        self.errors.iter().any(|error| !error.is_warning())
    }

    /// Whether a notice says that errors may have gone unreported.
    pub fn can_hide_errors(&self) -> bool {
        self.notices.iter().any(|notice| notice.kind.can_hide_errors())
    }

    pub fn has_findings(&self) -> bool {
        let counts = [
            self.errors.len(),
            self.faults.len(),
            self.failures.len(),
            self.misuse.len(),
            self.leaks.len(),
            self.hangs.len(),
            self.notices.len(),
        ];
        counts.into_iter().any(|count| count > 0) || self.processes.iter().any(|process| !process.finished)
    }

    /// Returns a notice for each of `globs` that matches no stage of any kernel.
    pub fn build_unknown_stage_notices(&self, globs: &Stages) -> Vec<Notice> {
        notices::build_unknown_stage_notices(globs, &self.stages)
    }

    /// Reads `capture`, and calls `visit` with each process's stream after applying all of its entries.
    pub(crate) fn read_with_visitor(
        capture: &Capture,
        mut visit: impl FnMut(&Stream, &ProcessState) -> Result<(), Error>,
    ) -> Result<Self, Error> {
        let mut builder = ReportBuilder::default();
        let mut jobs = Vec::new();
        for file in capture.files() {
            let file = file?;
            jobs.extend(file.run().job.clone().filter(|_| !capture.is_single_rank));
            builder.begin_run(file.run());
            builder.add_suppressions(&file.suppressions);
            builder.is_run_live = file.is_live;
            for stream in file.streams() {
                let process_index = builder.begin_process();
                stream.for_each_entry(|entry| builder.apply_entry(process_index, &entry));
                visit(&stream, &builder.processes[&process_index])?;
                builder.end_process(process_index);
            }
            file.list_notices().into_iter().for_each(|notice| builder.add_notice(notice));
        }
        notices::build_missing_ranks_notice(&jobs).into_iter().for_each(|notice| builder.add_notice(notice));
        Ok(builder.into_report())
    }
}

/// Builds a [`Report`] incrementally from capture entries.
#[derive(Default)]
pub struct ReportBuilder {
    report: Report,
    run: Run,
    is_run_live: bool,
    errors: Option<ErrorAggregator>,
    processes: BTreeMap<usize, ProcessState>,
    selected_stages: Stages,
    exemptions: Exemptions,
    catalog_usage: CatalogUsage,
    /// Whether a kernel has run whose sites are known only once they are reached.
    has_lazy_sites: bool,
    notice_limiter: NoticeLimiter,
    failure_indices: FxHashMap<(String, ApiStatus, Arc<HostSite>), usize>,
    misuse_indices: MisuseIndices,
    leak_indices: FxHashMap<(bool, ObjectKind, Arc<HostSite>), usize>,
}

impl ReportBuilder {
    /// Assigns the processes of subsequent `begin_process` calls to `run`.
    pub fn begin_run(&mut self, run: &Run) {
        self.errors.get_or_insert_with(|| ErrorAggregator::new(run.settings.keep));
        if self.report.command.is_empty() {
            self.report.command.clone_from(&run.command);
        }
        self.selected_stages =
            std::mem::take(&mut self.selected_stages).union(run.settings.selection.stages.clone());
        self.catalog_usage.add_catalog(&run.settings.catalog);
        self.run = run.clone();
    }

    pub fn add_suppressions(&mut self, suppressions: &[Suppression]) {
        suppressions.iter().for_each(|suppression| self.exemptions.add_suppression(suppression));
    }

    pub fn is_suppressed(&self, finding: &impl Suppressible) -> bool {
        self.exemptions.list_matches(finding).next().is_some()
    }

    pub fn begin_process(&mut self) -> usize {
        let rank = self.run.job.as_ref().map(|job| job.rank);
        let mut process = ProcessState::default();
        process.names = NameTable::from_rank(rank);
        process.catalog = self.run.settings.catalog.clone();
        process.selections = vec![self.run.settings.selection.clone()];
        self.processes.insert(self.report.processes.len(), process);
        self.report.processes.push(ProcessSummary {
            pid: 0,
            rank,
            program: String::new(),
            finished: false,
            is_running: false,
            exit_status: None,
        });
        self.report.processes.len() - 1
    }

    #[inline]
    pub fn apply_entry(&mut self, process_index: usize, entry: &CaptureEntry) {
        let Some(process) = self.processes.get_mut(&process_index) else { return };
        process.apply_entry(entry);
        let names = &process.names;
        match entry {
            CaptureEntry::Notice(notice) => self.add_notice(notice.clone()),
            CaptureEntry::Counts(counts) => self.report.counts += *counts,
            CaptureEntry::Catalog(catalog) => self.catalog_usage.add_catalog(catalog),
            CaptureEntry::Handled(handled) => self.exemptions.add_handled_count(&handled.key, handled.count),
            CaptureEntry::SnapshotLaunch(_) => self.report.snapshot_count += 1,
            CaptureEntry::TraceSites(sites) => {
                trace_sites::add_counts(&mut self.report.trace_sites, sites, names)
            }
            CaptureEntry::OmittedNotices { kind, count } => self.notice_limiter.count_omitted(*kind, *count),
            CaptureEntry::Source { name, text } => {
                self.report.sources.entry(name.clone()).or_insert_with(|| text.clone());
            }
            CaptureEntry::Sites { table, .. } => {
                self.report.coverage.add_sites(table);
                self.catalog_usage.add_sites(table);
                let stage_sites = table.sites().iter().filter(|site| site.kind.has_stage());
                self.report.stages.extend(stage_sites.map(|site| site.name.clone()));
            }
            CaptureEntry::Errors { errors, launch_count: launches } => {
                let aggregator = self.errors.get_or_insert_default();
                let add_errors = |table: &Arc<_>| {
                    aggregator.add_errors(
                        errors,
                        *launches,
                        names.resolve_origin(&errors.launch),
                        table,
                        &process.catalog,
                    )
                };
                if !names.get_site_table(errors.launch.table).is_some_and(add_errors) {
                    self.add_notice(
                        NoticeKind::Damaged
                            .with_message("errors were reported at sites that the capture does not describe"),
                    );
                }
            }
            CaptureEntry::Misuse(misuse) => {
                self.misuse_indices.add_misuse(&mut self.report.misuse, misuse, names)
            }
            CaptureEntry::Failure(failure) => {
                let host_site = names.get_host_site(failure.host_site);
                let mut explanation = failure.explanation.clone();
                let is_first = !self.failure_indices.contains_key(&(
                    failure.call.clone(),
                    failure.status,
                    host_site.clone(),
                ));
                if failure.status == CUDA_OUT_OF_MEMORY && is_first {
                    for leak in process.objects.list_memory_holders().iter().take(MAX_LISTED_HOLDERS) {
                        let Leak { bytes, count, host_site, .. } = leak;
                        explanation +=
                            &format!("\n{bytes} bytes are held in {count} allocation(s) from {host_site}");
                    }
                }
                self.add_failure(FailureFinding {
                    call: failure.call.clone(),
                    status: failure.status,
                    count: failure.count,
                    explanation,
                    host_site,
                    dependent_failure_count: 0,
                });
            }
            _ => {}
        }
    }

    pub fn add_notice(&mut self, notice: Notice) {
        if self.notice_limiter.admit_notice(&notice) {
            self.report.notices.push(notice);
        }
    }

    fn add_failure(&mut self, failure: FailureFinding) {
        let (key, failures) =
            ((failure.call.clone(), failure.status, failure.host_site.clone()), &mut self.report.failures);
        let index = *self.failure_indices.entry(key).or_insert(failures.len());
        match failures.get_mut(index) {
            Some(existing) => {
                existing.count = existing.count.saturating_add(failure.count);
                existing.dependent_failure_count += failure.dependent_failure_count;
            }
            None => failures.push(failure),
        }
    }

    fn add_leak(&mut self, leak: Leak, has_finished: bool) {
        let leaks = if has_finished { &mut self.report.leaks } else { &mut self.report.live_objects };
        let key = (has_finished, leak.object, leak.host_site.clone());
        let index = *self.leak_indices.entry(key).or_insert(leaks.len());
        match leaks.get_mut(index) {
            Some(existing) => existing.merge(leak),
            None => leaks.push(leak),
        }
    }

    /// Computes the findings that require the process to have exited, and frees its state.
    pub fn end_process(&mut self, index: usize) {
        let Some(process) = self.processes.remove(&index) else { return };
        let (names, finished) = (&process.names, process.finished == Some(true));
        let is_running = self.is_run_live && process.finished.is_none();
        let report = &mut self.report;
        report.processes[index] = ProcessSummary {
            pid: names.pid,
            rank: names.rank,
            program: process.program.clone(),
            finished,
            is_running,
            exit_status: process.exit_status,
        };
        process.launch_counts.into_iter().for_each(|counts| report.coverage.add_launches(counts));
        report.faults.extend(process.build_fault_findings());
        report.hangs.extend(
            process
                .stalled_waits
                .values()
                .filter_map(|(wait, seconds)| process.diagnose_wait(wait, *seconds)),
        );
        report
            .unfinished
            .extend(process.event_log.get_pending_events().into_iter().map(|event| event.to_event(names)));
        for (&(kind, name), &timing) in &process.timings {
            self.has_lazy_sites |= ![Api::OpenCl, Api::Wgpu].contains(&kind.api);
            report.coverage.has_opencl_launches |=
                kind.api == kernscope_core::event::Api::OpenCl && names.get_kernel_name(name).is_some();
            match names.get_kernel_name(name) {
                Some(name) => report.kernel_times.entry(name).or_default().accumulate(timing),
                None => report.transfer_times.entry(kind.to_string()).or_default().accumulate(timing),
            }
        }
        for selection in process.selections.iter().filter(|selection| !selection.stages.is_empty()) {
            if !report.selections.contains(selection) {
                report.selections.push(selection.clone());
            }
        }
        process
            .failures
            .build_findings(names, &process.callbacks)
            .into_iter()
            .for_each(|failure| self.add_failure(failure));
        process.objects.build_growth_notices(finished).for_each(|notice| self.add_notice(notice));
        let is_reported = |leak: &Leak| !finished || leak.object != ObjectKind::CachedBuffer;
        process.objects.into_leaks(names).filter(is_reported).for_each(|leak| self.add_leak(leak, finished));
    }

    pub fn into_report(mut self) -> Report {
        while let Some(&index) = self.processes.keys().next() {
            self.end_process(index);
        }
        self.report.errors = self.errors.take().map(ErrorAggregator::into_findings).unwrap_or_default();
        self.report.notices.extend(self.notice_limiter.list_summaries());
        self.report.notices.extend(self.report.counts.list_notices());
        let stages_may_be_missing =
            self.report.notices.iter().any(|notice| notice.kind == NoticeKind::Uninstrumented);
        if !self.report.processes.is_empty() && !stages_may_be_missing {
            self.report.notices.extend(self.report.build_unknown_stage_notices(&self.selected_stages));
        }
        self.apply_exemptions();
        self.report
    }

    fn apply_exemptions(&mut self) {
        let report = &mut self.report;
        let are_all_sites_known =
            !self.has_lazy_sites && !report.kernel_times.is_empty() && !report.can_hide_errors();
        report.notices.extend(self.catalog_usage.list_notices(are_all_sites_known));
        report.handled = self.exemptions.take_handled_errors(&mut report.errors);

        let mut pass = self.exemptions.begin_suppression();
        pass.remove_matches(&mut report.errors);
        pass.remove_matches(&mut report.failures);
        pass.remove_matches(&mut report.leaks);
        pass.remove_matches(&mut report.misuse);
        // A suppression of notices can apply to these too, where a config file serves several programs.
        let unmatched =
            pass.unmatched.extract_if(.., |suppression| suppression.finding != FindingKind::Notice);
        report.notices.extend(unmatched.map(notices::build_unmatched_suppression_notice));
        pass.remove_matches(&mut report.notices);
        report.notices.extend(pass.unmatched.into_iter().map(notices::build_unmatched_suppression_notice));
        report.suppressed = pass.suppressed;
    }

    /// Returns the errors so far, in order of arrival.
    pub fn get_errors(&self) -> &[ErrorFinding] {
        self.errors.as_ref().map_or(&[], ErrorAggregator::findings)
    }

    /// Whether no automatic check has a site, and no notice says why.
    pub fn lacks_automatic_sites(&self) -> bool {
        !self.report.coverage.has_automatic_sites && !self.report.can_hide_errors()
    }

    pub fn get_snapshot_count(&self) -> u64 {
        self.report.snapshot_count
    }

    pub fn get_notices(&self) -> &[Notice] {
        &self.report.notices
    }

    /// Returns the name table and catalog of a process that has not ended.
    pub fn get_names_and_catalog(
        &self,
        process_index: usize,
    ) -> Option<(&NameTable, &kernscope_core::Catalog)> {
        self.processes.get(&process_index).map(|process| (&process.names, &process.catalog))
    }

    /// Returns the cause of the blocked `wait`, based on the entries applied so far.
    pub fn diagnose_wait(&self, process_index: usize, wait: &Wait, seconds: f64) -> Option<Hang> {
        self.processes.get(&process_index)?.diagnose_wait(wait, seconds)
    }
}
