//! The sources section: each file with its errors, checks and trace records per line.

use std::collections::{BTreeMap, BTreeSet};

use kernscope_core::Site;
use serde_json::{Value, json};

use super::budget::{self, Budget, format_omission_note, truncate_text};
use super::launch_scan::LaunchScan;
use super::routes::get_file_id;
use crate::Report;
use crate::render::text::format_number;

const MAX_SECTION_BYTES: usize = 1_200_000;
const MAX_FILES: usize = 200;
const MAX_FILE_LINES: usize = 3000;
const MAX_LINE_BYTES: usize = 500;
const MAX_NAME_BYTES: usize = 500;

#[derive(Default)]
struct LineAnnotation<'a> {
    error_count: u64,
    warning_count: u64,
    trace_count: u64,
    /// The checks on the line that never fired.
    silent_check_count: u64,
    has_fault: bool,
    /// The line as stored in its site, used if the capture does not contain the file.
    text: &'a str,
}

impl LineAnnotation<'_> {
    fn has_finding(&self) -> bool {
        self.error_count > 0 || self.warning_count > 0 || self.has_fault
    }
}

type LineAnnotations<'a> = BTreeMap<u32, LineAnnotation<'a>>;

fn get_or_insert_annotation<'m, 'a>(
    files: &'m mut BTreeMap<&'a str, LineAnnotations<'a>>,
    site: &'a Site,
) -> &'m mut LineAnnotation<'a> {
    files
        .entry(&site.file)
        .or_default()
        .entry(site.line)
        .or_insert(LineAnnotation { text: &site.text, ..LineAnnotation::default() })
}

/// Builds the entry for a file. A long file keeps only the context around its annotated lines. Returns `None` if even
/// those lines exceed `max_bytes`.
fn build_file_entry(
    name: &str,
    text: Option<&String>,
    annotations: &LineAnnotations,
    max_bytes: usize,
) -> Option<Value> {
    let mut lines: BTreeMap<u32, &str> = (1..).zip(text.into_iter().flat_map(|text| text.lines())).collect();
    for (&number, annotation) in annotations {
        lines.entry(number).or_insert(annotation.text);
    }
    let format_row = |(&number, text): (&u32, &&str)| {
        let text = truncate_text(text, MAX_LINE_BYTES);
        let Some(annotation) = annotations.get(&number) else { return json!([number, text]) };
        let [errors, warnings, traces] =
            [annotation.error_count, annotation.warning_count, annotation.trace_count]
                .map(|count| if count == 0 { String::new() } else { format_number(count) });
        json!([number, text, [errors, warnings, traces, annotation.silent_check_count, annotation.has_fault]])
    };
    // Automatic checks annotate most lines, so the lines of findings and traces take precedence over theirs.
    let is_active = |annotation: &LineAnnotation| annotation.has_finding() || annotation.trace_count > 0;
    let has_active_line = annotations.values().any(is_active);
    let anchors = annotations.iter().filter(|(_, annotation)| is_active(annotation) || !has_active_line);
    let anchors = BTreeSet::from_iter(anchors.map(|(&number, _)| number));
    [u32::MAX, 100, 10, 0].into_iter().find_map(|context| {
        let is_near = |number: u32| {
            let context_range = number.saturating_sub(context)..=number.saturating_add(context);
            anchors.is_empty() || anchors.range(context_range).next().is_some()
        };
        let context_lines = lines.iter().filter(|(number, _)| is_near(**number));
        let rows: Vec<_> = context_lines.take(MAX_FILE_LINES + 1).map(format_row).collect();
        let omission_notes = [
            format_omission_note(rows.len(), lines.len() as u64, "line", "These are the lines nearest to an error or a trace site."),
            text.is_none().then(|| "The capture has only these lines of the file.".to_owned()),
        ];
        let file = json!({ "id": get_file_id(name), "name": truncate_text(name, MAX_NAME_BYTES), "lines": budget::build_section(&rows, omission_notes) });
        ((rows.len() <= MAX_FILE_LINES || context == 0) && Budget(max_bytes).try_reserve(&file)).then_some(file)
    })
}

pub fn build_section(report: &Report, trace_counts: &[(Site, u64)], scan: &LaunchScan) -> Value {
    let mut files: BTreeMap<_, _> =
        report.sources.keys().map(|name| (name.as_str(), LineAnnotations::new())).collect();
    for error in &report.errors {
        let annotation = get_or_insert_annotation(&mut files, &error.site);
        let count =
            if error.is_warning() { &mut annotation.warning_count } else { &mut annotation.error_count };
        *count = count.saturating_add(error.count);
    }
    for site in scan.list_silent_checks() {
        get_or_insert_annotation(&mut files, site).silent_check_count += 1;
    }
    for location in report.faults.iter().filter_map(|fault| fault.location.as_ref()) {
        // A fault has no line of source to show in place of a missing file.
        if let Some((annotations, line)) =
            location.file.as_deref().and_then(|file| files.get_mut(file)).zip(location.line)
        {
            annotations.entry(line).or_default().has_fault = true;
        }
    }
    for (site, count) in trace_counts {
        get_or_insert_annotation(&mut files, site).trace_count += count;
    }
    let mut files = Vec::from_iter(files);
    files.sort_by_key(|(_, annotations)| {
        (!annotations.values().any(LineAnnotation::has_finding), annotations.is_empty())
    });
    let mut budget = Budget(MAX_SECTION_BYTES);
    let within_budget = files.iter().take(MAX_FILES).filter_map(|(name, annotations)| {
        build_file_entry(name, report.sources.get(*name), annotations, budget.0 / 2)
            .filter(|file| budget.try_reserve(file))
    });
    let shown: Vec<_> = within_budget.collect();
    budget::build_section(
        &shown,
        [format_omission_note(shown.len(), files.len() as u64, "file", "Those with errors come first.")],
    )
}
