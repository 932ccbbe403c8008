//! Formats the full report.

use std::cmp::Reverse;
use std::fmt::{self, Display, from_fn};

use kernscope_capture::Notice;

use super::formatting::{
    ColorMode, Escaped, MAX_SHOWN_ENTRIES, format_count, format_duration, format_number, format_size,
    write_table, write_truncated_list,
};
use super::leak::{write_leak, write_live_objects};
use super::limits::{MAX_SHOWN_FINDINGS, write_errors, write_findings};
use super::{checks, event, format_fault, format_hang, format_misuse, format_summary, ranks, trace_sites};
use crate::{FailureFinding, Report, Timing};

/// Escapes multi-line `text`, such as a build log, and indents each line after the first.
fn indent_lines(text: &str) -> String {
    text.trim_end().lines().map(|line| Escaped(line).to_string()).collect::<Vec<_>>().join("\n    ")
}

pub fn format_notice(notice: &Notice, color_mode: ColorMode) -> impl Display {
    let label =
        color_mode.style_severity(notice.kind.can_hide_errors(), format!("notice[{}]", notice.kind.label()));
    format!("{label}: {}", indent_lines(&notice.message))
}

fn write_failure(
    out: &mut fmt::Formatter<'_>,
    failure: &FailureFinding,
    color_mode: ColorMode,
) -> fmt::Result {
    let FailureFinding { call, status, host_site, .. } = failure;
    let label = color_mode.style_severity(true, format!("failure[{status}]"));
    writeln!(
        out,
        "{label}: {} failed {}, at {}",
        Escaped(call),
        format_count(failure.count, "time"),
        Escaped(host_site)
    )?;
    writeln!(out, "  = {}", indent_lines(&failure.explanation))?;
    if failure.dependent_failure_count > 0 {
        writeln!(
            out,
            "  = {} failed as a consequence",
            format_count(failure.dependent_failure_count, "command")
        )?;
    }
    writeln!(out)
}

fn format_total_time(timing: &Timing) -> String {
    match timing.estimate_total_time().map(format_duration) {
        None => "-".to_owned(),
        Some(time) if timing.timed_count == timing.count => time,
        Some(time) => format!("about {time}, from {} timed", format_number(timing.timed_count)),
    }
}

fn write_timings<'a>(
    out: &mut fmt::Formatter<'_>,
    heading: &str,
    timings: impl Iterator<Item = (&'a str, &'a Timing)>,
) -> fmt::Result {
    let mut timings: Vec<_> = timings.collect();
    if timings.is_empty() {
        return Ok(());
    }
    timings.sort_by_key(|(_, timing)| Reverse(timing.estimate_total_time()));
    let has_bytes = timings.iter().any(|(_, timing)| timing.bytes > 0);
    let mut rows = vec![
        [heading, "count", "time"]
            .into_iter()
            .chain(has_bytes.then_some("bytes"))
            .map(String::from)
            .collect(),
    ];
    for (name, timing) in timings.iter().take(MAX_SHOWN_ENTRIES) {
        let cells = [name.to_string(), format_number(timing.count), format_total_time(timing)];
        rows.push(cells.into_iter().chain(has_bytes.then(|| format_size(timing.bytes))).collect());
    }
    rows.extend(
        (timings.len() > MAX_SHOWN_ENTRIES)
            .then(|| vec![format!("… and {} more", timings.len() - MAX_SHOWN_ENTRIES)]),
    );
    write_table(out, 0, 1, &rows)?;
    writeln!(out)
}

pub fn format_report(report: &Report, color_mode: ColorMode) -> impl Display {
    from_fn(move |out| {
        writeln!(
            out,
            "{}kernscope: {}",
            format_findings(report, MAX_SHOWN_FINDINGS, color_mode),
            format_summary(report)
        )
    })
}

/// Formats each finding or table as a paragraph followed by a blank line, up to `max_count` of each list.
pub(crate) fn format_findings(report: &Report, max_count: usize, color_mode: ColorMode) -> impl Display {
    from_fn(move |out| {
        write_timings(out, "kernel", report.kernel_times.iter().map(|(name, timing)| (&**name, timing)))?;
        write_timings(out, "transfer", report.transfer_times.iter().map(|(name, timing)| (&**name, timing)))?;
        write_findings(
            out,
            (&report.leaks, "leak"),
            max_count,
            |leak| leak.object,
            |out, leak| write_leak(out, leak, color_mode),
        )?;
        super::exemptions::write_exemptions(out, report)?;
        write_live_objects(out, &report.live_objects, color_mode)?;
        write_findings(
            out,
            (&report.failures, "failure"),
            max_count,
            |failure| (&failure.call, failure.status),
            |out, failure| write_failure(out, failure, color_mode),
        )?;
        write_findings(
            out,
            (&report.misuse, "misuse"),
            max_count,
            |misuse| &misuse.name,
            |out, misuse| writeln!(out, "{}", format_misuse(misuse, color_mode)),
        )?;
        write_errors(out, &report.errors, max_count, color_mode)?;
        report.hangs.iter().try_for_each(|hang| writeln!(out, "{}", format_hang(hang, color_mode)))?;
        ranks::write_rank_table(out, report)?;
        if !report.unfinished.is_empty() {
            let events = format_count(report.unfinished.len() as u64, "event");
            writeln!(
                out,
                "{}: {events} had no recorded completion when the program ended",
                color_mode.style_severity(false, "unfinished")
            )?;
            write_truncated_list(out, report.unfinished.iter(), |out, unfinished_event| {
                writeln!(out, "  {}", event::format_event_summary(unfinished_event))
            })?;
            writeln!(out)?;
        }
        report.faults.iter().try_for_each(|fault| writeln!(out, "{}", format_fault(fault, color_mode)))?;
        trace_sites::write_dropped_traces(out, report, color_mode)?;
        write_findings(
            out,
            (&report.notices, "notice"),
            max_count,
            |notice| notice.kind,
            |out, notice| writeln!(out, "{}\n", format_notice(notice, color_mode)),
        )?;
        checks::write_suggestion(out, report)
    })
}
