//! Renders the report as one self-contained HTML file.
//!
//! The file embeds its data as JSON, whose types are in `page/data.js`. Displayed numbers are serialized as strings,
//! because JavaScript rounds integers above 2^53. Each section has its own byte budget, and the budgets sum to less than
//! 10 MB.

mod bars;
mod budget;
mod cards;
mod errors;
mod header;
mod item_traces;
mod launch_scan;
mod queues;
mod routes;
mod script;
mod shown_errors;
mod sources;
mod suspects;
mod work_item_map;

use std::fmt::{self, Display};

use kernscope_capture::Capture;
use launch_scan::LaunchScan;
use serde_json::{Value, json};
use shown_errors::ShownErrors;
use suspects::Suspects;

use crate::diff::Diff;
use crate::{Error, Report};

const TEMPLATE: &str = include_str!("../../../page/page.html");
const STYLE: &str = include_str!("../../../page/page.css");

pub struct Page(Value);

impl Page {
    /// Combines `report` with the data in `capture` that only the page shows. `inspect_report` receives the report with
    /// all its notices.
    pub fn from_capture(
        capture: &Capture,
        report: Report,
        inspect_report: impl FnOnce(&Report),
    ) -> Result<Self, Error> {
        Self::build_page(capture, report, None, inspect_report)
    }

    /// Returns the page of `right_capture`, with `diff` as its first finding.
    pub fn from_diff(right_capture: &Capture, diff: &Diff) -> Result<Self, Error> {
        Self::build_page(right_capture, Report::from_capture(right_capture)?, Some(diff), |_| ())
    }

    fn build_page(
        capture: &Capture,
        mut report: Report,
        diff: Option<&Diff>,
        inspect_report: impl FnOnce(&Report),
    ) -> Result<Self, Error> {
        let shown_errors = ShownErrors::new(&report.errors);
        let suspects = Suspects::new(&shown_errors, diff.and_then(|diff| diff.first_divergence.as_ref()));
        let linked_commands = cards::list_linked_commands(&report, diff);
        let (queues, traces, scan) = std::thread::scope(|scope| {
            let queues = scope.spawn(|| queues::build_section(capture, &shown_errors, linked_commands));
            let traces = item_traces::build_section(capture, &suspects);
            let scan = LaunchScan::from_capture(capture, &shown_errors);
            (queues.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), traces, scan)
        });
        let (queues, traces, scan) = (queues?, traces?, scan?);
        let errors = errors::build_section(&shown_errors, &scan);

        // Only the pass over the trace records has notices of corruption in them.
        report.notices = traces.notices;
        inspect_report(&report);
        Ok(Self(json!({
            "header": header::build_section(&report, &scan, diff),
            "errors": errors,
            "sources": sources::build_section(&report, &traces.site_counts, &scan),
            "queues": queues,
            "itemTraces": traces.section,
            "cards": cards::build_sections(report, diff),
        })))
    }
}

impl Display for Page {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The data is substituted last, so that nothing in it is mistaken for a placeholder.
        let page = TEMPLATE.replace("/*style*/", STYLE).replace("/*script*/", &script::bundle_modules());
        out.write_str(&page.replace("/*data*/", &budget::to_script_json(&self.0)))
    }
}
