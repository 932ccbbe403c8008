//! The top of the page: the verdict, the coverage, and how each process ended.

use std::collections::BTreeMap;

use kernscope_capture::ExitStatus;
use serde_json::{Value, json};

use super::budget::{self, Budget, JSON_HINT, MAX_NAME_BYTES, format_omission_note, truncate_text};
use super::cards::describe_diff;
use super::launch_scan::LaunchScan;
use crate::diff::Diff;
use crate::render::labels;
use crate::render::text::{describe_end, format_count, format_number, format_totals};
use crate::{ProcessSummary, Report};

const MAX_PROCESS_BYTES: usize = 60_000;
const MAX_ERRORS_PER_PROCESS: usize = 8;

fn get_file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn get_process_tone(process: &ProcessSummary) -> &'static str {
    match process.exit_status {
        _ if process.is_running => "warning",
        _ if !process.finished => "error",
        None | Some(ExitStatus::Exited(0)) => "pass",
        Some(_) => "warning",
    }
}

/// `totals` starts with the verdict of the text report.
fn choose_tone(report: &Report, totals: &str) -> &'static str {
    let has_process = |tone| report.processes.iter().any(|process| get_process_tone(process) == tone);
    let has_warnings =
        [report.errors.len(), report.failures.len(), report.misuse.len(), report.leaks.len()] != [0; 4];
    if report.has_errors() || !report.faults.is_empty() || !report.hangs.is_empty() || has_process("error") {
        "error"
    } else if has_warnings || has_process("warning") || !totals.starts_with("no errors") {
        "warning"
    } else {
        "pass"
    }
}

fn format_coverage(report: &Report, scan: &LaunchScan) -> String {
    let mut parts = vec![format_count(report.coverage.get_site_count(), "site")];
    if let Some(launches) = report.coverage.launches {
        parts.push(format_count(launches.checked, "checked launch"));
        parts.push(format_count(launches.unchecked, "unchecked launch"));
    }
    let silent_count = scan.list_silent_checks().count() as u64;
    let mut text = parts.join(", ");
    text += &match scan.checks.len() as u64 {
        0 => ". No site is a check. To check kernels that have no macro, run with --check all.".to_owned(),
        count => {
            format!(". {} of {} never fired.", format_number(silent_count), format_count(count, "check"))
        }
    };

    let mut automatic_counts = BTreeMap::<&str, u64>::new();
    for site in scan.checks.keys().filter(|site| site.kind.is_automatic()) {
        *automatic_counts.entry(site.kind.label()).or_default() += 1;
    }
    let kinds = Vec::from_iter(
        automatic_counts.iter().map(|(kind, &count)| format!("{} {kind}", format_number(count))),
    );
    text.extend((!kinds.is_empty()).then(|| format!(" Automatic checks: {}.", kinds.join(", "))));
    text
}

/// Processes that ended abnormally or had errors come first.
fn build_process_table(report: &Report, scan: &LaunchScan) -> Value {
    let get_errors = |process: &ProcessSummary| scan.process_errors.get(&(process.rank, process.pid));
    let mut processes = Vec::from_iter(&report.processes);
    processes.sort_by_key(|process| (get_process_tone(process) == "pass", get_errors(process).is_none()));

    let mut budget = Budget(MAX_PROCESS_BYTES);
    let rows = processes.into_iter().map(|process| {
        let errors = get_errors(process).into_iter().flatten();
        json!({
            "label": labels::format_process(process.pid, process.rank),
            "program": truncate_text(get_file_name(&process.program), MAX_NAME_BYTES),
            "end": describe_end(process),
            "tone": get_process_tone(process),
            "errorCount": errors.clone().count(),
            "errors": Vec::from_iter(errors.take(MAX_ERRORS_PER_PROCESS)),
        })
    });
    let rows = Vec::from_iter(rows.take_while(|row| budget.try_reserve(row)));
    let omission_note = format_omission_note(rows.len(), report.processes.len() as u64, "process", JSON_HINT);
    budget::build_section(rows, [omission_note])
}

pub fn build_section(report: &Report, scan: &LaunchScan, diff: Option<&Diff>) -> Value {
    let command = report
        .command
        .split_first()
        .map(|(program, arguments)| format!("{} {}", get_file_name(program), arguments.join(" ")));
    let totals = format_totals(report);
    let (tone, verdict) = match diff.map(describe_diff) {
        Some((tone, verdict)) => {
            (tone, format!("{verdict}. The rest of this page shows the right run: {totals}"))
        }
        None => (choose_tone(report, &totals), totals),
    };
    json!({
        "command": truncate_text(command.unwrap_or_default().trim_end(), MAX_NAME_BYTES),
        "verdict": verdict,
        "tone": tone,
        "coverage": format_coverage(report, scan),
        "processes": build_process_table(report, scan),
    })
}
