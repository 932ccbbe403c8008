//! Formats the objects that a process still held when it ended.

use std::cmp::Reverse;
use std::fmt;

use super::formatting::{
    ColorMode, Escaped, MAX_SHOWN_ENTRIES, format_count, format_number, format_size, write_truncated_list,
};
use crate::Leak;

/// Joins the first `MAX_SHOWN_ENTRIES` of `entries`, and the number of the others.
fn join_entries(mut entries: impl ExactSizeIterator<Item = String>) -> String {
    let mut shown = Vec::from_iter(entries.by_ref().take(MAX_SHOWN_ENTRIES));
    shown.extend((entries.len() > 0).then(|| format!("{} more", entries.len())));
    shown.join(", ")
}

/// `3 buffers (64 B)`, or "1 kernel (`bin`)"
fn format_objects(leak: &Leak) -> String {
    let objects = format_count(leak.count, &leak.object.to_string());
    if leak.bytes > 0 {
        format!("{objects} ({})", format_size(leak.bytes))
    } else if !leak.names.is_empty() {
        format!("{objects} ({})", join_entries(leak.names.iter().map(|name| format!("`{}`", Escaped(name)))))
    } else {
        objects
    }
}

pub(super) fn write_leak(out: &mut fmt::Formatter<'_>, leak: &Leak, color_mode: ColorMode) -> fmt::Result {
    write!(out, "{}: {} never released, ", color_mode.style_severity(false, "leak"), format_objects(leak))?;
    if !leak.unmatched_retains.is_empty() {
        let format_retain =
            |(site, count): &(_, u64)| format!("{} at {}", format_count(*count, "time"), Escaped(site));
        write!(out, "retained {}\n  = ", join_entries(leak.unmatched_retains.iter().map(format_retain)))?;
    }
    writeln!(out, "created at {}", Escaped(&leak.host_site))?;
    if leak.peak_count > leak.count {
        writeln!(out, "  = peak live count: {}", format_number(leak.peak_count))?;
    }
    if !leak.retained_objects.is_empty() {
        let retained =
            join_entries(leak.retained_objects.iter().map(|id| format!("{} {}", id.kind, id.number)));
        writeln!(out, "  = this keeps alive {retained}, which the program released")?;
    }
    writeln!(out)
}

pub(super) fn write_live_objects(
    out: &mut fmt::Formatter<'_>,
    objects: &[Leak],
    color_mode: ColorMode,
) -> fmt::Result {
    if objects.is_empty() {
        return Ok(());
    }
    let label = color_mode.style_severity(false, "live");
    writeln!(out, "{label}: objects that were still held by a process that did not finish")?;

    let mut objects = Vec::from_iter(objects);
    objects.sort_by_key(|leak| Reverse((leak.bytes, leak.count)));
    write_truncated_list(out, objects.into_iter(), |out, leak| {
        writeln!(out, "  {}, created at {}", format_objects(leak), Escaped(&leak.host_site))
    })?;
    writeln!(out)
}
