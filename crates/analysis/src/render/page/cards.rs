//! The findings that the page shows as their paragraphs of the text report, with links to their commands and lines.

use std::mem::take;

use rustc_hash::FxHashSet;
use serde_json::{Value, json};

use super::budget::{
    self, Budget, JSON_HINT, MAX_NAME_BYTES, format_omission_note, split_lines, truncate_text,
};
use super::routes::{CommandKey, format_process_id, get_file_id};
use crate::diff::Diff;
use crate::render::text::{self, ColorMode};
use crate::{Event, FaultFinding, Hang, Report};

const MAX_LIST_BYTES: usize = 80_000;
const MAX_LIST_ENTRIES: usize = 200;
const MAX_LINKED_EVENTS: usize = 8;

fn build_card(paragraph: &str, tone: &str, routes: impl IntoIterator<Item = Value>) -> Value {
    json!({ "lines": split_lines(paragraph), "tone": tone, "routes": Vec::from_iter(routes) })
}

fn build_list(cards: impl ExactSizeIterator<Item = Value>, noun: &str) -> Value {
    let total_count = cards.len() as u64;
    let mut budget = Budget(MAX_LIST_BYTES);
    let shown = Vec::from_iter(cards.filter(|card| budget.try_reserve(card)).take(MAX_LIST_ENTRIES));
    budget::build_section(&shown, [format_omission_note(shown.len(), total_count, noun, JSON_HINT)])
}

fn list_paragraphs(report: &Report) -> Vec<String> {
    let findings = text::format_findings(report, usize::MAX, ColorMode::PLAIN).to_string();
    findings.split_terminator("\n\n").map(String::from).collect()
}

fn list_fault_commands(fault: &FaultFinding) -> impl Iterator<Item = CommandKey> {
    fault.candidates.iter().take(MAX_LINKED_EVENTS).map(|candidate| CommandKey::from_event(&candidate.event))
}

/// The awaited event comes first, and the root cause last.
fn list_hang_commands(hang: &Hang) -> impl Iterator<Item = CommandKey> {
    let root: Option<&Event> = hang.chain.get(MAX_LINKED_EVENTS..).and_then(<[_]>::last);
    hang.chain.iter().take(MAX_LINKED_EVENTS).chain(root).map(CommandKey::from_event)
}

/// A difference names its rank but not its process, so it has a link only if that rank has one process.
fn find_diff_command(report: &Report, diff: &Diff) -> Option<CommandKey> {
    let difference = diff.snapshots.as_ref()?.first_difference.as_ref()?;
    let mut processes = report.processes.iter().filter(|process| process.rank == difference.rank);
    let process = processes.next().filter(|_| processes.next().is_none())?;
    Some(CommandKey::Launch((process.rank, process.pid), difference.launches[1]))
}

/// Returns the commands that the cards link to, each with whether it may have caused a fault.
pub fn list_linked_commands(report: &Report, diff: Option<&Diff>) -> Vec<(CommandKey, bool)> {
    let hang_commands = report.hangs.iter().take(MAX_LIST_ENTRIES).flat_map(list_hang_commands);
    let others = hang_commands.chain(diff.and_then(|diff| find_diff_command(report, diff)));
    let fault_commands = report.faults.iter().take(MAX_LIST_ENTRIES).flat_map(list_fault_commands);
    others.map(|command| (command, false)).chain(fault_commands.map(|command| (command, true))).collect()
}

/// Returns the tone and the verdict.
pub fn describe_diff(diff: &Diff) -> (&'static str, &'static str) {
    match &diff.snapshots {
        _ if diff.first_divergence.is_some() => ("error", "the runs differ"),
        Some(snapshots) if snapshots.has_difference() => ("error", "the runs differ"),
        Some(snapshots) if !snapshots.gaps.is_empty() => {
            ("warning", "the runs agree where they could be compared")
        }
        _ => ("pass", "the runs agree"),
    }
}

fn build_diff_card(report: &Report, diff: &Diff) -> Value {
    let (tone, verdict) = describe_diff(diff);
    let paragraph = format!("diff: {verdict}\n{}", text::format_diff(diff, ColorMode::PLAIN));
    let item_route = diff
        .first_divergence
        .as_ref()
        .map(|first| json!({ "item": first.item.to_string(), "rank": first.rank }));
    build_card(
        &paragraph,
        tone,
        find_diff_command(report, diff).map(CommandKey::to_route).into_iter().chain(item_route),
    )
}

fn build_fault_card(fault: &FaultFinding, paragraph: &str) -> Value {
    let line_route = fault.location.as_ref().and_then(|location| {
        Some(json!({ "file": get_file_id(location.file.as_ref()?), "line": location.line? }))
    });
    build_card(paragraph, "error", list_fault_commands(fault).map(CommandKey::to_route).chain(line_route))
}

fn build_hang_card(hang: &Hang, paragraph: &str) -> Value {
    let root = hang.get_root_event();
    let mut card = build_card(paragraph, "error", list_hang_commands(hang).map(CommandKey::to_route));
    card["wait"] = json!({
        "process": format_process_id((root.rank, root.pid)),
        "label": format!("{} waited {:.1} s", truncate_text(&hang.call, MAX_NAME_BYTES), hang.seconds),
    });
    card
}

fn build_plain_card(paragraph: &String) -> Value {
    match paragraph.split([' ', ':', '[']).next() {
        Some("ranks" | "processes") => {
            build_card(&format!("positions: where each process is\n{paragraph}"), "info", [])
        }
        Some("help" | "handled" | "suppressed") => build_card(paragraph, "info", []),
        Some("failure") => build_card(paragraph, "error", []),
        _ => build_card(paragraph, "warning", []),
    }
}

/// Returns the lists that precede the errors, those that follow them, and the timing tables.
pub fn build_sections(mut report: Report, diff: Option<&Diff>) -> Value {
    report.errors.clear();
    let timings = Report {
        kernel_times: take(&mut report.kernel_times),
        transfer_times: take(&mut report.transfer_times),
        ..Report::default()
    };
    let faults = Vec::from_iter(
        report.faults.iter().map(|fault| text::format_fault(fault, ColorMode::PLAIN).to_string()),
    );
    let hangs =
        Vec::from_iter(report.hangs.iter().map(|hang| text::format_hang(hang, ColorMode::PLAIN).to_string()));
    let misuse = list_paragraphs(&Report { misuse: take(&mut report.misuse), ..Report::default() });
    let notices = list_paragraphs(&Report { notices: report.notices.clone(), ..Report::default() });

    // The faults, hangs and notices stay in `report`, as its table of ranks and its suggestion depend on them.
    let listed = FxHashSet::from_iter(
        faults.iter().chain(&hangs).chain(&notices).map(|paragraph| paragraph.trim_end()),
    );
    let mut others = list_paragraphs(&report);
    others.retain(|paragraph| !listed.contains(paragraph.trim_end()));
    others.sort_by_key(|paragraph| paragraph.starts_with("leak"));

    json!({
        "beforeErrors": [
            build_list(diff.into_iter().map(|diff| build_diff_card(&report, diff)), "difference"),
            build_list(report.faults.iter().zip(&faults).map(|(fault, text)| build_fault_card(fault, text)), "fault"),
            build_list(report.hangs.iter().zip(&hangs).map(|(hang, text)| build_hang_card(hang, text)), "blocked wait"),
        ],
        "afterErrors": [
            build_list(misuse.iter().map(build_plain_card), "misuse"),
            build_list(notices.iter().map(build_plain_card), "notice"),
            build_list(others.iter().map(build_plain_card), "other finding"),
        ],
        "timings": build_list(list_paragraphs(&timings).iter().map(build_plain_card), "table"),
    })
}
