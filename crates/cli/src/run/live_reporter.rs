//! Prints findings to stderr as they occur, each distinct error once.

use std::fmt::Display;
use std::sync::Arc;

use kernscope_analysis::render::text::{self, ColorMode};
use kernscope_analysis::{Hang, ReportBuilder};
use kernscope_capture::{Notice, NoticeKind};
use kernscope_core::ErrorFinding;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::terminal;

/// More distinct errors than this would obscure the program's own output.
const MAX_DISTINCT_ERRORS: usize = 50;
/// The same for the errors of one line and the notices of one kind, so that a flood leaves capacity for others.
const MAX_GROUP_SIZE: usize = 10;

/// An error's name and kernel.
type ErrorKey = (String, Option<Arc<str>>);

pub struct LiveReporter {
    /// `None` disables all output.
    color_mode: Option<ColorMode>,
    /// False if only hangs are printed. An error may yet be handled.
    shows_findings: bool,
    prefix: String,
    /// By file and line.
    reported_errors: FxHashMap<(String, u32), FxHashSet<ErrorKey>>,
    reported_error_count: usize,
    notice_counts: FxHashMap<NoticeKind, usize>,
    seen_error_count: usize,
    seen_notice_count: usize,
}

impl LiveReporter {
    pub fn new(color_mode: Option<ColorMode>, rank: Option<u32>) -> Self {
        let prefix = rank.map_or("kernscope".to_owned(), |rank| format!("kernscope, rank {rank}"));
        Self {
            color_mode,
            shows_findings: true,
            prefix,
            reported_errors: FxHashMap::default(),
            reported_error_count: 0,
            notice_counts: FxHashMap::default(),
            seen_error_count: 0,
            seen_notice_count: 0,
        }
    }

    pub fn with_findings(self, shows_findings: bool) -> Self {
        Self { shows_findings, ..self }
    }

    fn print_line<T: Display>(&self, format_line: impl FnOnce(ColorMode) -> T) {
        if let Some(color_mode) = self.color_mode {
            terminal::write_stderr_line(format!("{}: {}", self.prefix, format_line(color_mode)).trim_end());
        }
    }

    pub fn report_message(&self, line: impl Display) {
        if self.shows_findings {
            self.print_line(|_| line);
        }
    }

    pub fn report_hang(&self, hang: &Hang) {
        self.print_line(|color_mode| text::format_hang(hang, color_mode));
    }

    pub fn report_error(&mut self, error: &ErrorFinding, findings: &ReportBuilder) {
        if !self.shows_findings
            || self.reported_error_count > MAX_DISTINCT_ERRORS
            || findings.is_suppressed(error)
        {
            return;
        }
        let (file, line) = (&error.site.file, error.site.line);
        let group = self.reported_errors.entry((file.clone(), line)).or_default();
        if group.len() > MAX_GROUP_SIZE || !group.insert((error.described.name.clone(), error.kernel.clone()))
        {
            return;
        }

        let is_group_full = group.len() > MAX_GROUP_SIZE;
        self.reported_error_count += 1;
        if self.reported_error_count > MAX_DISTINCT_ERRORS {
            self.report_message("further distinct errors are not shown; the report counts them all");
        } else if is_group_full {
            self.report_message(format_args!(
                "further distinct errors at {}:{line} are not shown; the report counts them all",
                text::Escaped(file)
            ));
        } else {
            self.print_line(|color_mode| text::format_error_headline(error, color_mode));
        }
    }

    fn report_notice(&mut self, notice: &Notice) {
        let count = self.notice_counts.entry(notice.kind).or_default();
        *count += 1;
        match count.saturating_sub(MAX_GROUP_SIZE) {
            0 => self.print_line(|color_mode| text::format_notice(notice, color_mode)),
            1 => self.report_message(format_args!(
                "further `{}` notices are not shown; the report counts them all",
                notice.kind.label()
            )),
            _ => {}
        }
    }

    /// Reports the errors and notices added to `findings` since the last call.
    pub fn report_new_findings(&mut self, findings: &ReportBuilder) {
        let (errors, notices) = (findings.get_errors(), findings.get_notices());
        for error in &errors[self.seen_error_count..] {
            self.report_error(error, findings);
        }
        for notice in notices[self.seen_notice_count..].iter() {
            if self.shows_findings && notice.kind.can_hide_errors() && !findings.is_suppressed(notice) {
                self.report_notice(notice);
            }
        }
        (self.seen_error_count, self.seen_notice_count) = (errors.len(), notices.len());
    }
}
