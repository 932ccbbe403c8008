//! Formats the trace sites that dropped records.

use std::cmp::Reverse;
use std::fmt::{self, Formatter};

use super::formatting::{ColorMode, format_count, format_number, write_table};
use crate::Report;

const MAX_SHOWN_SITES: usize = 20;

/// Writes nothing if no record was dropped.
pub(super) fn write_dropped_traces(
    out: &mut Formatter<'_>,
    report: &Report,
    color_mode: ColorMode,
) -> fmt::Result {
    let mut sites = Vec::from_iter(report.trace_sites.iter().filter(|(_, counts)| counts.dropped > 0));
    if sites.is_empty() {
        return Ok(());
    }
    sites.sort_by_key(|(_, counts)| Reverse(counts.dropped));
    let label = color_mode.style_severity(false, "dropped");
    writeln!(out, "{label}: trace records of {}", format_count(sites.len() as u64, "site"))?;

    let mut rows = vec![["site", "stage", "kept", "dropped"].map(String::from).to_vec()];
    rows.extend(sites.iter().take(MAX_SHOWN_SITES).map(|(site, counts)| {
        let location = format!("{}:{}", site.file, site.line);
        vec![location, site.stage.clone(), format_number(counts.kept), format_number(counts.dropped)]
    }));
    write_table(out, 2, 2, &rows)?;

    if let omitted_count @ 1.. = sites.len().saturating_sub(MAX_SHOWN_SITES) {
        let omitted = format_count(omitted_count as u64, "more site");
        writeln!(out, "  … and {omitted}; `kernscope report --format json` lists them all")?;
    }
    let unattributed_count = sites
        .iter()
        .fold(report.counts.count_dropped_traces(), |rest, (_, counts)| rest.saturating_sub(counts.dropped));
    if unattributed_count > 0 {
        writeln!(
            out,
            "  = {} more were dropped at sites that are not known",
            format_number(unattributed_count)
        )?;
    }
    writeln!(out)
}
