//! Rate-limits the error log of a long run.

use std::time::{Duration, Instant};

use kernscope_analysis::render::text::{self, ColorMode, Escaped};
use kernscope_core::{Catalog, CodeLimiter, ErrorCode, ErrorFinding, Site};
use rustc_hash::FxHashMap;

use crate::Errors;

struct ThrottleEntry {
    /// The error's severity, name and source location.
    title: String,
    report_count: u32,
    total_count: u64,
    suppressed_count: u64,
    last_report_time: Instant,
}

impl ThrottleEntry {
    fn take_summary(&mut self) -> String {
        let (suppressed_count, total_count) = (
            text::format_number(std::mem::take(&mut self.suppressed_count)),
            text::format_number(self.total_count),
        );
        self.last_report_time = Instant::now();
        format!("{}: {suppressed_count} more, {total_count} in all", self.title)
    }
}

/// A rate limiter that logs the first reports of each error in full, and then only periodic totals.
pub struct Throttle {
    full_report_limit: u32,
    period: Duration,
    entry_indices: FxHashMap<(Site, ErrorCode), usize>,
    entries: Vec<ThrottleEntry>,
    code_limiter: CodeLimiter<Site>,
}

impl Throttle {
    /// Creates a throttle that logs each error in full `full_report_limit` times, then its total at most once per
    /// `period`.
    pub fn new(full_report_limit: u32, period: Duration) -> Self {
        Self {
            full_report_limit,
            period,
            entry_indices: FxHashMap::default(),
            entries: Vec::new(),
            code_limiter: CodeLimiter::default(),
        }
    }

    /// Counts `errors`, and returns the messages to log now, which may be none.
    pub fn pass(&mut self, errors: &Errors) -> Vec<String> {
        let mut messages: Vec<_> = errors.kinds().iter().filter_map(|kind| self.count_error(kind)).collect();
        let due = self
            .entries
            .iter_mut()
            .filter(|entry| entry.suppressed_count > 0 && entry.last_report_time.elapsed() >= self.period);
        messages.extend(due.map(ThrottleEntry::take_summary));
        messages.extend(errors.notices());
        messages
    }

    /// Returns the totals that have not been logged yet. Call it at the end of a run.
    pub fn finish(&mut self) -> Vec<String> {
        self.entries
            .iter_mut()
            .filter(|entry| entry.suppressed_count > 0)
            .map(ThrottleEntry::take_summary)
            .collect()
    }

    fn count_error(&mut self, kind: &ErrorFinding) -> Option<String> {
        let site = &kind.site;
        let code = self.code_limiter.fold_code(|| site.clone(), kind.code, |_| kind.described.is_in_catalog);
        let index = *self.entry_indices.entry((site.clone(), code)).or_insert_with(|| {
            let described =
                if code == kind.code { &kind.described } else { &Catalog::default().describe(site, code) };
            let title = Escaped(format_args!(
                "{}[{}] at {}:{}",
                described.severity, described.name, site.file, site.line
            ))
            .to_string();
            self.entries.push(ThrottleEntry {
                title,
                report_count: 0,
                total_count: 0,
                suppressed_count: 0,
                last_report_time: Instant::now(),
            });
            self.entries.len() - 1
        });
        let entry = &mut self.entries[index];
        entry.total_count += kind.count;
        if entry.report_count == self.full_report_limit {
            entry.suppressed_count += kind.count;
            return None;
        }
        (entry.report_count, entry.last_report_time) = (entry.report_count + 1, Instant::now());
        Some(text::format_error(kind, ColorMode::PLAIN).to_string())
    }
}
