//! Reads a capture, or the excerpt of one watched block.

use std::path::PathBuf;
use std::sync::OnceLock;

use kernscope_analysis::render::json;
use kernscope_analysis::render::text::{self, ColorMode};
use kernscope_analysis::{Report, TraceFilter};
use kernscope_capture::{Capture, NoticeKind};
use pyo3::prelude::*;

use crate::table::{Rows, Table, parse_argument, to_python_error};

#[pyclass(frozen, module = "kernscope._native")]
pub struct CaptureReader {
    capture: Capture,
    is_excerpt: bool,
    report: OnceLock<Report>,
}

#[pyfunction]
pub fn open_capture(path: PathBuf, rank: Option<u32>) -> PyResult<CaptureReader> {
    let capture = Capture::open(&std::path::absolute(path)?)
        .and_then(|capture| rank.into_iter().try_fold(capture, Capture::rank))
        .map_err(|error| to_python_error(error.into()))?;
    Ok(CaptureReader { capture, is_excerpt: false, report: OnceLock::new() })
}

impl CaptureReader {
    pub fn from_excerpt(capture: Capture) -> Self {
        Self { capture, is_excerpt: true, report: OnceLock::new() }
    }

    pub fn get_report(&self, py: Python) -> PyResult<&Report> {
        if let Some(report) = self.report.get() {
            return Ok(report);
        }
        let read_report = if self.is_excerpt { Report::from_excerpt } else { Report::from_capture };
        let report = py.detach(|| read_report(&self.capture)).map_err(to_python_error)?;
        Ok(self.report.get_or_init(|| report))
    }
}

#[pymethods]
impl CaptureReader {
    fn format_json(&self, py: Python) -> PyResult<Vec<u8>> {
        let mut bytes = Vec::new();
        json::write_report(&mut bytes, self.get_report(py)?)?;
        Ok(bytes)
    }

    fn format_text(&self, py: Python) -> PyResult<String> {
        Ok(text::format_report(self.get_report(py)?, ColorMode::PLAIN).to_string().trim_end().to_owned())
    }

    /// Returns the notices that errors or, with `includes_records`, any records may be missing.
    fn list_loss_notices(&self, py: Python, includes_records: bool) -> PyResult<Vec<String>> {
        let record_kinds = [NoticeKind::Dropped, NoticeKind::MaxCapture, NoticeKind::UnknownStage];
        let notices = self.get_report(py)?.notices.iter();
        let losses = notices.filter(|notice| {
            notice.kind.can_hide_errors() || includes_records && record_kinds.contains(&notice.kind)
        });
        Ok(losses.map(|notice| text::format_notice(notice, ColorMode::PLAIN).to_string()).collect())
    }

    fn open_traces(&self, stage: Option<&str>, item: Option<&str>) -> PyResult<Table> {
        let filter = TraceFilter {
            stages: stage.map(|globs| parse_argument("stage", globs)).transpose()?,
            items: item.map(|items| parse_argument("item", items)).transpose()?.unwrap_or_default(),
        };
        Ok(Table { capture: self.capture.clone(), rows: Rows::Traces(filter) })
    }

    fn open_events(&self) -> Table {
        Table { capture: self.capture.clone(), rows: Rows::Events }
    }
}
