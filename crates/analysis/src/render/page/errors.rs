//! The errors section: each error with its samples, a map of the failed work items, and its count per launch.

use kernscope_core::{ErrorCode, ErrorFinding, Sample};
use serde_json::{Value, json};

use super::budget::{self, Budget, JSON_HINT, MAX_NAME_BYTES, format_omission_note, truncate_text};
use super::launch_scan::{LaunchHistory, LaunchScan};
use super::routes::{format_process_id, get_file_id};
use super::shown_errors::{ShownError, ShownErrors};
use super::work_item_map::build_maps;
use crate::render::text::{format_count, format_number, format_work_item};

const MAX_DETAIL_BYTES: usize = 1_500_000;

fn build_launch_chart(error: &ErrorFinding, history: &LaunchHistory, last_launch: u64) -> Value {
    let shown_count = history.bins.values().fold(0, |sum, &count| count.saturating_add(sum));
    let omission_note = (shown_count < error.count && error.kernel.is_some()).then(|| {
        let omitted = format_count(error.count - shown_count, "later occurrence");
        format!("The capture reached its size limit, and has no launch number for {omitted}.")
    });
    // A count above 2^53 is only drawn, and the peak is given exactly.
    let mut section = budget::build_section(Vec::from_iter(&history.bins), [omission_note]);
    section["launchesPerBin"] = json!(1u64 << history.shift);
    section["lastLaunch"] = json!(last_launch);
    section["peak"] = json!(format_number(history.bins.values().copied().max().unwrap_or(0)));
    section["bounds"] = json!(history.bounds.map(|bounds| {
        bounds.map(|(launch, process)| json!({ "process": format_process_id(process), "launch": launch }))
    }));
    section
}

fn build_sample_table(error: &ShownError, max_row_count: usize) -> Value {
    let finding = error.finding;
    let has_code = finding.code == ErrorCode::Other;
    let has_blocks = error.samples.iter().all(|sample| sample.block_and_thread().is_some());
    let id_columns: &[_] = if has_blocks { &["block", "thread"] } else { &["work item"] };
    let fields = finding.described.fields.iter().map(String::as_str);
    let heading = id_columns.iter().copied().chain(has_code.then_some("code")).chain(fields);

    let build_row = |sample: &&Sample| {
        let origin = &sample.origin;
        let mut cells = match sample.block_and_thread().filter(|_| has_blocks) {
            Some([block, thread]) => {
                let block_size = origin.block.map(u64::from);
                let grid_size = std::array::from_fn(|axis| origin.size[axis] / block_size[axis]);
                vec![
                    format_work_item(block, grid_size).to_string(),
                    format_work_item(thread, block_size).to_string(),
                ]
            }
            None => vec![format_work_item(sample.work_item, origin.size).to_string()],
        };
        cells.extend(has_code.then(|| sample.code().to_string()));
        cells.extend(sample.values().map(|value| value.to_string()));
        json!([format_process_id((origin.rank, origin.pid)), origin.launch, cells])
    };
    let rows = Vec::from_iter(error.samples.iter().take(max_row_count).map(build_row));
    let omission_note =
        format_omission_note(rows.len(), finding.samples.len() as u64, "retained sample", JSON_HINT);
    let mut section = budget::build_section(rows, [omission_note]);
    section["heading"] = Value::from_iter(heading.map(|name| truncate_text(name, MAX_NAME_BYTES)));
    section
}

/// Halves the count that `build_part` is given until its result fits in `max_bytes`.
fn shrink_to_fit(count: usize, max_bytes: usize, build_part: impl Fn(usize) -> Value) -> Value {
    let mut max_count = count.min(max_bytes / 8);
    loop {
        let part = build_part(max_count);
        if max_count <= 1 || Budget(max_bytes).try_reserve(&part) {
            return part;
        }
        max_count /= 2;
    }
}

pub fn build_section(errors: &ShownErrors, scan: &LaunchScan) -> Value {
    let max_part_bytes = MAX_DETAIL_BYTES / 3 / errors.entries.len().max(1);
    let build_entry = |(error, history): (&ShownError, &LaunchHistory)| {
        let finding = error.finding;
        json!({
            "lines": error.lines,
            "tone": if finding.is_warning() { "warning" } else { "error" },
            "site": { "file": get_file_id(&finding.site.file), "line": finding.site.line },
            "maps": shrink_to_fit(finding.samples.len(), max_part_bytes, |count| build_maps(finding, scan, count)),
            "samples": shrink_to_fit(error.samples.len(), max_part_bytes, |count| build_sample_table(error, count)),
            "history": shrink_to_fit(history.bins.len(), max_part_bytes, |count| {
                build_launch_chart(finding, &history.merge_bins(count), scan.last_launch)
            }),
        })
    };
    let entries = Vec::from_iter(errors.entries.iter().zip(&scan.histories).map(build_entry));
    let omission_note =
        format_omission_note(entries.len(), errors.total_count as u64, "distinct error", JSON_HINT);
    budget::build_section(entries, [omission_note])
}
