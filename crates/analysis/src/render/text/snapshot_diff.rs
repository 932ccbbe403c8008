//! Formats the comparison of two runs' snapshots.

use std::fmt;

use super::formatting::{ColorMode, Escaped, MAX_SHOWN_ENTRIES, format_count, format_number, write_table};
use crate::diff::{BufferDifference, SnapshotDiff};

fn write_difference(out: &mut fmt::Formatter<'_>, difference: &BufferDifference) -> fmt::Result {
    let BufferDifference { launches: [launch, right_launch], values: [left, right], element_index, .. } =
        difference;
    let argument = Escaped(&difference.argument);
    write!(out, "launch {launch}")?;
    if launch != right_launch {
        write!(out, " ({right_launch} on the right)")?;
    }
    if let Some(rank) = difference.rank {
        write!(out, " of rank {rank}")?;
    }
    write!(out, ", `{}`, ", Escaped(&difference.kernel))?;
    match &difference.differing_input {
        None => writeln!(out, "is the first whose inputs agree and whose output does not")?,
        Some(input) => writeln!(
            out,
            "is the first whose output differs, but its input `{}` does not agree either",
            Escaped(input)
        )?,
    }

    let (noun, lane_noun) = match (difference.pixel, difference.element_type) {
        (Some(_), _) => ("pixel", "channel"),
        (None, Some(_)) => ("element", "lane"),
        (None, None) => ("byte", "lane"),
    };
    let position = difference.pixel.map_or(element_index.to_string(), |[x, y, z]| format!("({x}, {y}, {z})"));
    let lane = difference.lane.map(|lane| format!(", {lane_noun} {lane},")).unwrap_or_default();
    writeln!(
        out,
        "  = {noun} {position}{lane} of argument `{argument}` is {left} on the left and {right} on the right"
    )?;
    writeln!(out, "  = `{argument}` differs in {}", format_count(difference.differing_element_count, noun))?;
    if difference.element_type.is_none() {
        writeln!(out, "  = its elements are not of a known scalar or vector type, so no tolerance applies")?;
    }
    if difference.differing_input.is_some() {
        writeln!(
            out,
            "  = help: the difference comes from the host, or from a kernel that --snapshot did not select"
        )?;
    }
    Ok(())
}

pub(super) fn write_snapshot_diff(
    out: &mut fmt::Formatter<'_>,
    diff: &SnapshotDiff,
    color_mode: ColorMode,
) -> fmt::Result {
    let heading = color_mode.style_severity(true, "differ");
    let launches = format_count(diff.matched_launch_count, "launch");
    match &diff.first_difference {
        Some(difference) => {
            write!(out, "{heading}: ")?;
            write_difference(out, difference)?;
            if difference.differing_input.is_none() && diff.earlier_difference_count > 0 {
                let earlier = format_count(diff.earlier_difference_count, "earlier launch");
                writeln!(out, "  = both the inputs and the output differ in {earlier}")?;
            }
        }
        None if diff.gaps.is_empty() => writeln!(out, "the outputs of {launches} agree")?,
        None => writeln!(out, "the outputs of {launches} agree where they could be compared")?,
    }

    if !diff.unmatched_launch_counts.is_empty() {
        writeln!(out, "\n{heading}: these launches are in only one run")?;
        let mut rows = vec![["kernel", "left", "right"].map(String::from).to_vec()];
        let format_row = |(kernel, [left, right]): (&String, &[u64; 2])| {
            vec![kernel.clone(), format_number(*left), format_number(*right)]
        };
        rows.extend(diff.unmatched_launch_counts.iter().map(format_row));
        write_table(out, 0, 1, &rows)?;
    }

    for gap in diff.gaps.iter().take(MAX_SHOWN_ENTRIES) {
        writeln!(out, "not compared: {}", Escaped(gap))?;
    }
    if let count @ 1.. = diff.gaps.len().saturating_sub(MAX_SHOWN_ENTRIES) {
        writeln!(out, "not compared: {count} more, which --format json lists")?;
    }
    Ok(())
}
