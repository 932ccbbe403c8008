//! Formats the last line of the report: the findings, how each process ended, and what was checked.

use std::collections::BTreeMap;

use kernscope_capture::FindingKind;

use super::formatting::{format_count, format_number};
use crate::{ProcessSummary, Report};

pub(crate) fn format_totals(report: &Report) -> String {
    let count_occurrences = |is_warning: bool| {
        let errors = report.errors.iter().filter(|error| error.is_warning() == is_warning);
        errors.fold(0, |sum, error| error.count.saturating_add(sum))
    };
    let counts = [
        (count_occurrences(false), "error"),
        (report.faults.len() as u64, "fault"),
        (count_occurrences(true), "warning"),
        (report.failures.iter().fold(0, |sum, failure| failure.count.saturating_add(sum)), "failure"),
        (report.misuse.iter().fold(0, |sum, misuse| misuse.count.saturating_add(sum)), "misuse"),
        (report.leaks.iter().map(|leak| leak.count).sum(), "leaked object"),
        (report.hangs.len() as u64, "blocked wait"),
        (report.notices.len() as u64, "notice"),
        (report.handled.iter().fold(0, |sum, error| error.count.saturating_add(sum)), "handled error"),
        (report.suppressed.len() as u64, "suppressed finding"),
        (report.counts.traces_kept, "trace record"),
    ];

    let is_incomplete = report.processes.iter().any(|process| !process.finished)
        || report.can_hide_errors()
        || report.suppressed.iter().any(|finding| finding.can_hide_errors);
    let has_exempt_errors = !report.handled.is_empty()
        || report.suppressed.iter().any(|finding| finding.suppression.finding == FindingKind::Error);
    let verdict = if count_occurrences(false) > 0 || !report.faults.is_empty() {
        None
    } else if report.processes.is_empty() || report.coverage.is_every_launch_unchecked() {
        Some("no kernel was checked")
    } else if is_incomplete {
        Some("incompletely checked")
    } else if has_exempt_errors {
        Some("no failing errors")
    } else {
        Some("no errors")
    };
    let mut parts = Vec::from_iter(verdict.map(String::from));
    parts.extend(
        counts.iter().filter(|(count, _)| *count > 0).map(|(count, noun)| format_count(*count, noun)),
    );
    if report.counts.count_dropped_traces() > 0 {
        parts.push(format!("{} more dropped", format_number(report.counts.count_dropped_traces())));
    }
    parts.join(", ")
}

pub(crate) fn describe_end(process: &ProcessSummary) -> String {
    match (process.exit_status, process.finished) {
        (Some(status), true) => format!("exited with {status}"),
        (Some(signal), false) => format!("did not finish ({signal})"),
        (None, true) => "exited".to_owned(),
        (None, false) if process.is_running => "had yet to exit".to_owned(),
        (None, false) => "did not finish".to_owned(),
    }
}

fn format_processes(processes: &[ProcessSummary]) -> String {
    let mut counts = BTreeMap::<String, u64>::new();
    processes.iter().for_each(|process| *counts.entry(describe_end(process)).or_default() += 1);
    let total = format_count(processes.len() as u64, "process");
    match counts.first_key_value() {
        None => total,
        Some((end, _)) if counts.len() == 1 => format!("{total}, which {end}"),
        Some(_) => {
            let ends = counts.iter().map(|(end, count)| format!("{} {end}", format_number(*count)));
            format!("{total}, of which {}", Vec::from_iter(ends).join(" and "))
        }
    }
}

pub(crate) fn format_summary(report: &Report) -> String {
    let mut coverage = vec![format_count(report.coverage.get_site_count(), "site")];
    if let Some(launches) = report.coverage.launches {
        coverage.push(format_count(launches.checked, "checked launch"));
        coverage
            .extend((launches.unchecked > 0).then(|| format_count(launches.unchecked, "unchecked launch")));
    }
    let scope =
        if report.is_excerpt { "the watched block".to_owned() } else { format_processes(&report.processes) };
    format!("{}, in {scope}; {}", format_totals(report), coverage.join(", "))
}
