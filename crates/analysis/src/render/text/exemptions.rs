//! Lists the findings that are handled or suppressed, one on each line.

use std::fmt;

use super::formatting::{Escaped, format_count, write_truncated_list};
use crate::Report;

pub(super) fn write_exemptions(out: &mut fmt::Formatter<'_>, report: &Report) -> fmt::Result {
    write_truncated_list(out, report.handled.iter(), |out, error| {
        let (name, file) = (Escaped(&error.described.name), Escaped(&error.site.file));
        writeln!(
            out,
            "handled: `{name}`, {}, at {file}:{}",
            format_count(error.count, "time"),
            error.site.line
        )
    })?;
    write_truncated_list(out, report.suppressed.iter(), |out, finding| {
        let (kind, reason) = (finding.suppression.finding.get_label(), finding.suppression.reason.trim());
        let separator = if reason.is_empty() { "" } else { ": " };
        let count = format_count(finding.count, "time");
        writeln!(
            out,
            "suppressed: {kind} `{}`, {count}{separator}{}",
            Escaped(&finding.name),
            Escaped(reason)
        )
    })?;
    if report.handled.is_empty() && report.suppressed.is_empty() { Ok(()) } else { writeln!(out) }
}
