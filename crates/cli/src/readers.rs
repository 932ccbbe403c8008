//! The commands that read a capture.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use kernscope_analysis::diff::{Diff, Tolerance};
use kernscope_analysis::render::page::Page;
use kernscope_analysis::render::perfetto::PerfettoWriter;
use kernscope_analysis::render::traces::{self, Format};
use kernscope_analysis::render::{ci, json, table, text};
use kernscope_analysis::timeline::{self, TimelineEntry};
use kernscope_analysis::{Event, Report, TraceFilter, list_events};
use kernscope_capture::{Capture, NoticeKind};
use kernscope_core::event::{Api, CommandKind};
use kernscope_core::{Items, Stages};

use crate::arguments::{CaptureArguments, DiffFormat, EventFilter, EventFormat, ReportFormat, TraceFormat};
use crate::fail_on::FailOn;
use crate::output::Output;
use crate::{captures, terminal};

/// No difference was found, but not everything could be compared.
const INCOMPARABLE_EXIT_STATUS: u8 = 2;

fn open_capture(CaptureArguments { capture, rank }: &CaptureArguments, out: &Output) -> Result<Capture> {
    let full_capture = Capture::open(&capture.clone().map_or_else(captures::find_newest_capture, Ok)?)?;
    Ok(out.attach_progress(match rank {
        Some(rank) => full_capture.rank(*rank)?,
        None => full_capture,
    }))
}

/// Prints the notices about missing data to stderr, because the listing goes to stdout.
fn warn_of_missing_data(report: &Report, kinds: &[NoticeKind]) {
    for notice in
        report.notices.iter().filter(|notice| notice.kind.can_hide_errors() || kinds.contains(&notice.kind))
    {
        terminal::write_stderr_line(text::format_notice(notice, terminal::detect_color_mode(io::stderr())));
    }
}

pub fn print_report(
    arguments: &CaptureArguments,
    format: ReportFormat,
    fail_on: Option<FailOn>,
    error_exit_status: u8,
) -> Result<u8> {
    let is_failure = |report: &Report| fail_on.unwrap_or(FailOn::RUN_DEFAULT).matches(report);
    let get_exit_status =
        |report: &Report| if fail_on.unwrap_or_default().matches(report) { error_exit_status } else { 0 };
    let mut out = Output::new()?;
    let capture = open_capture(arguments, &out)?;
    let report = Report::from_capture(&capture)?;
    let mut status = get_exit_status(&report);
    let write_result = match format {
        ReportFormat::Text => {
            write!(out, "{}", text::format_report(&report, terminal::detect_color_mode(io::stdout())))
        }
        ReportFormat::Json => json::write_report(&mut out, &report),
        ReportFormat::Junit => ci::write_junit(&mut out, &report, is_failure),
        ReportFormat::Sarif => ci::write_sarif(&mut out, &report, is_failure),
        ReportFormat::Html => {
            write!(
                out,
                "{}",
                Page::from_capture(&capture, report, |full_report| status = get_exit_status(full_report))?
            )
        }
    };
    ignore_broken_pipe(write_result.and_then(|()| out.finish()), status)
}

/// Returns `status` even if `write_result` is a broken pipe error.
fn ignore_broken_pipe(write_result: io::Result<()>, status: u8) -> Result<u8> {
    match write_result {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(status),
    }
}

fn reject_terminal(binary_format: &str, example_file: &str) -> Result<()> {
    ensure!(!io::stdout().is_terminal(), "{binary_format} is binary; add `> {example_file}`");
    Ok(())
}

pub fn print_traces(
    arguments: &CaptureArguments,
    stages: Option<Stages>,
    items: Option<Items>,
    format: TraceFormat,
) -> Result<u8> {
    let filter = TraceFilter { stages, items: items.unwrap_or_default() };
    let mut out = Output::new()?;
    let capture = open_capture(arguments, &out)?;
    let mut report = match format {
        TraceFormat::Text => traces::write_records(&mut out, &capture, &filter, Format::Text)?,
        TraceFormat::Jsonl => traces::write_records(&mut out, &capture, &filter, Format::JsonLines)?,
        TraceFormat::Parquet => {
            reject_terminal("a Parquet file", "traces.parquet")?;
            table::write_trace_parquet(&mut out, capture, filter.clone())?
        }
    };
    out.finish()?;
    report.notices.extend(
        filter
            .stages
            .iter()
            .flat_map(|stages| report.build_unknown_stage_notices(stages))
            .collect::<Vec<_>>(),
    );
    warn_of_missing_data(&report, &[NoticeKind::Dropped, NoticeKind::MaxCapture, NoticeKind::UnknownStage]);
    if report.selections.is_empty() {
        terminal::write_stderr_line(
            "kernscope: this run recorded no traces; rerun it with --trace or --item",
        );
    }
    Ok(0)
}

impl EventFilter {
    fn matches(&self, event: &Event) -> bool {
        let matches = |globs: &Option<Stages>, name: &dyn Display, prefix: &str, label: &str| {
            globs.as_ref().is_none_or(|globs| {
                let name = name.to_string().to_uppercase();
                [&name, name.trim_start_matches(prefix), &label.to_uppercase()]
                    .iter()
                    .any(|name| globs.matches(name))
            })
        };
        // `queued` is also one of OpenCL's own names, and there it excludes `submitted`.
        let is_opencl = event.command_type.api == Api::OpenCl;
        let state = if is_opencl && !event.state.is_failure() { "" } else { event.state.get_label() };
        let kind = Some(event.command_type.get_kind()).filter(|&kind| kind != CommandKind::Barrier);

        self.kernel.as_ref().is_none_or(|globs| event.name.as_ref().is_some_and(|name| globs.matches(name)))
            && matches(
                &self.kind,
                &event.command_type,
                "CL_COMMAND_",
                kind.map_or("", CommandKind::get_label),
            )
            && matches(&self.status, &event.get_status(), "CL_", state)
    }
}

fn write_event_table(
    capture: &Capture,
    out: &mut impl Write,
    mut is_selected: impl FnMut(&Event) -> bool,
) -> Result<Report> {
    let mut process = None;
    Ok(list_events(capture, |event| {
        if !is_selected(&event) {
            return Ok(());
        }
        if process.replace((event.rank, event.pid)) != Some((event.rank, event.pid)) {
            writeln!(out, "{}", text::format_event_heading(&event))?;
        }
        writeln!(out, "{}", text::format_event_row(&event))
    })?)
}

fn write_perfetto(
    capture: &Capture,
    out: &mut impl Write,
    mut is_selected: impl FnMut(&Event) -> bool,
) -> Result<Report> {
    reject_terminal("a Perfetto trace", "run.pftrace")?;
    let mut writer = PerfettoWriter::new(&mut *out);
    let report = timeline::visit_entries(capture, |step| match &step {
        TimelineEntry::Event(timeline_event) if !is_selected(&timeline_event.event) => Ok(()),
        _ => writer.write_step(&step),
    })?;
    if let Some(warning) = writer.finish(&report.notices)? {
        out.flush()?;
        terminal::write_stderr_line(format_args!("kernscope: {warning}"));
    }
    Ok(report)
}

pub fn print_events(arguments: &CaptureArguments, filter: &EventFilter, format: EventFormat) -> Result<u8> {
    let mut out = Output::new()?;
    let (capture, mut event_count, mut has_match) = (open_capture(arguments, &out)?, 0, false);
    let mut is_selected = |event: &Event| {
        let is_match = filter.matches(event);
        event_count += 1;
        has_match |= is_match;
        is_match
    };
    let report = match format {
        EventFormat::Text => write_event_table(&capture, &mut out, is_selected)?,
        EventFormat::Jsonl => list_events(&capture, |event| {
            if is_selected(&event) { json::write_event(&mut out, &event) } else { Ok(()) }
        })?,
        EventFormat::Parquet => {
            reject_terminal("a Parquet file", "events.parquet")?;
            table::write_event_parquet(&mut out, &capture, is_selected)?
        }
        EventFormat::Perfetto => write_perfetto(&capture, &mut out, is_selected)?,
    };
    out.finish()?;
    if !has_match && event_count > 0 {
        terminal::write_stderr_line(format_args!(
            "kernscope: none of the {} matches the filter",
            text::format_count(event_count, "event")
        ));
    }
    warn_of_missing_data(&report, &[NoticeKind::MaxCapture]);
    Ok(0)
}

pub fn print_diff(
    directories: [PathBuf; 2],
    tolerance: Tolerance,
    rank: Option<u32>,
    format: DiffFormat,
) -> Result<u8> {
    let mut out = Output::new()?;
    let [left, right] =
        directories.map(|directory| open_capture(&CaptureArguments { capture: Some(directory), rank }, &out));
    let (left, right) = (left?, right?);
    let diff = Diff::from_captures([&left, &right], tolerance)?;
    let write_result = match format {
        DiffFormat::Text => {
            write!(out, "{}", text::format_diff(&diff, terminal::detect_color_mode(io::stdout())))
        }
        DiffFormat::Json => json::write_diff(&mut out, &diff),
        DiffFormat::Html => write!(out, "{}", Page::from_diff(&right, &diff)?),
    };
    let status = match &diff.snapshots {
        _ if diff.first_divergence.is_some() => 1,
        Some(snapshots) if snapshots.has_difference() => 1,
        Some(snapshots) if !snapshots.gaps.is_empty() => INCOMPARABLE_EXIT_STATUS,
        _ => 0,
    };
    ignore_broken_pipe(write_result.and_then(|()| out.finish()), status)
}
