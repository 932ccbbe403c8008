//! Formats one table of where each rank of a hung job is.

use std::collections::BTreeMap;
use std::fmt::{self, Formatter};

use super::formatting::{format_ranks, write_table};
use crate::{ProcessSummary, Report};

/// Where a process is blocked, and on what.
fn describe_position(report: &Report, process: &ProcessSummary) -> [String; 2] {
    let mut hangs = report.hangs.iter().map(|hang| (hang, hang.get_root_event()));
    match hangs.find(|(_, root)| (root.pid, root.rank) == (process.pid, process.rank)) {
        Some((hang, root)) => {
            let launch =
                root.get_launch_number().map(|launch| format!(", launch {launch}")).unwrap_or_default();
            let cause = format!("{}{launch}, from {}", root.format_title(), root.host_site);
            [format!("{} at {}", hang.call, hang.host_site), cause]
        }
        None if process.finished => ["has exited".to_owned(), String::new()],
        None => ["not in a wait".to_owned(), String::new()],
    }
}

/// Writes nothing unless one of several processes hangs. Processes in the same position share a row, and the rarest
/// position comes first.
pub(super) fn write_rank_table(out: &mut Formatter<'_>, report: &Report) -> fmt::Result {
    if report.hangs.is_empty() || report.processes.len() < 2 {
        return Ok(());
    }
    let has_ranks = report.processes.iter().all(|process| process.rank.is_some());
    let mut groups = BTreeMap::<_, Vec<u32>>::new();
    for process in &report.processes {
        let number = process.rank.filter(|_| has_ranks).unwrap_or(process.pid);
        groups.entry(describe_position(report, process)).or_default().push(number);
    }
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_key(|(_, numbers)| numbers.len());

    let largest_count = groups.last().map_or(0, |(_, numbers)| numbers.len());
    let heading = [if has_ranks { "ranks" } else { "processes" }, "position", "waiting for", ""];
    let mut rows = vec![heading.map(String::from).to_vec()];
    for ([position, cause], mut numbers) in groups {
        let note = if numbers.len() < largest_count { "<- differs" } else { "" };
        numbers.sort_unstable();
        numbers.dedup();
        rows.push(vec![format_ranks(numbers), position, cause, note.to_owned()]);
    }
    write_table(out, 0, heading.len(), &rows)?;
    writeln!(out)
}
