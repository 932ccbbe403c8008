//! Bounds the lists of the text report, and counts what each omits.

use std::fmt::{self, Formatter};
use std::hash::Hash;

use kernscope_core::ErrorFinding;

use super::format_error;
use super::formatting::{ColorMode, format_count, format_number};
use crate::render::shortlist::Shortlist;

/// The number of findings that the text report shows in each list.
pub(crate) const MAX_SHOWN_FINDINGS: usize = 300;

fn write_omission(out: &mut Formatter<'_>, shown_count: usize, omitted: &str) -> fmt::Result {
    let limit = format_number(shown_count as u64);
    writeln!(
        out,
        "… and {omitted}, past the limit of {limit}; `kernscope report --format json` lists them all\n"
    )
}

/// Writes `max_count` of `findings`, with some of each group. `noun` names one finding.
pub(super) fn write_findings<'a, T, K: Eq + Hash>(
    out: &mut Formatter<'_>,
    (findings, noun): (&'a [T], &str),
    max_count: usize,
    get_group: impl Fn(&'a T) -> K,
    write_finding: impl Fn(&mut Formatter<'_>, &T) -> fmt::Result,
) -> fmt::Result {
    let Shortlist { shown, omitted } = Shortlist::new(findings, max_count, get_group, |_| false);
    shown.iter().try_for_each(|finding| write_finding(out, finding))?;
    if omitted.is_empty() {
        return Ok(());
    }
    write_omission(out, max_count, &format_count(omitted.len() as u64, &format!("more {noun}")))
}

/// Writes `max_count` of `errors`, with some of each site.
pub(super) fn write_errors(
    out: &mut Formatter<'_>,
    errors: &[ErrorFinding],
    max_count: usize,
    color_mode: ColorMode,
) -> fmt::Result {
    let Shortlist { shown, omitted } = Shortlist::from_errors(errors, max_count);
    shown.iter().try_for_each(|error| writeln!(out, "{}", format_error(error, color_mode)))?;
    if omitted.is_empty() {
        return Ok(());
    }
    let findings = format_count(omitted.len() as u64, "more distinct error");
    let occurrence_count = omitted.iter().fold(0, |sum, error| error.count.saturating_add(sum));
    write_omission(
        out,
        max_count,
        &format!("{findings} with {}", format_count(occurrence_count, "occurrence")),
    )
}
