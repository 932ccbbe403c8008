//! Trace records as lines of text or JSON.

use std::io::{self, Write};

use kernscope_capture::Capture;
use kernscope_core::TraceRecord;
use rustc_hash::FxHashMap;
use serde_json::json;

use crate::render::line_writer::{Fragment, LineWriter};
use crate::render::parallel_writer;
pub use crate::render::template::Format;
use crate::render::template::Template;
use crate::render::text::Escaped;
use crate::{Error, Report, TraceChunk, TraceFilter, list_traces};

struct ChunkFormatter {
    format: Format,
    /// Whether headings include the pid. It is omitted if the capture has one process.
    has_multiple_processes: bool,
    /// Keyed by origin index and site index.
    templates: FxHashMap<(u32, u32), Template>,
    scratch: Vec<u8>,
}

fn get_launch_key(trace: &TraceRecord) -> (u32, Option<u64>) {
    (trace.origin.index, trace.launch())
}

/// Formats the prefix shared by all JSON lines of the launch of `trace`.
fn format_json_prefix(trace: &TraceRecord) -> Fragment {
    let origin = trace.origin;
    let (rank, launch, kernel) = (json!(origin.rank), json!(trace.launch()), json!(origin.kernel));
    Fragment::new(format!(r#"{{"pid":{},"rank":{rank},"launch":{launch},"kernel":{kernel},"#, origin.pid))
}

fn format_heading(trace: &TraceRecord, has_multiple_processes: bool) -> String {
    let origin = trace.origin;
    let parts = [
        origin.rank.map(|rank| format!("rank {rank}")),
        (has_multiple_processes || origin.kernel.is_none()).then(|| format!("process {}", origin.pid)),
        trace
            .launch()
            .zip(origin.kernel.as_ref())
            .map(|(launch, kernel)| format!("launch {launch} of `{}`", Escaped(kernel))),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ") + "\n"
}

impl ChunkFormatter {
    /// Overwrites `buffer` with the lines of `chunk`, and returns their length in bytes.
    fn format_chunk(&mut self, buffer: &mut Vec<u8>, chunk: TraceChunk) -> io::Result<usize> {
        let (format, (previous_record, records)) = (self.format, chunk.get_records());
        let (mut end, mut launch) = (0, previous_record.as_ref().map(get_launch_key));
        let mut prefix = previous_record.as_ref().map(format_json_prefix).unwrap_or_default();
        for trace in records {
            if launch.replace(get_launch_key(&trace)) != launch {
                if format == Format::JsonLines {
                    prefix = format_json_prefix(&trace);
                } else {
                    let heading = format_heading(&trace, self.has_multiple_processes);
                    let mut line = LineWriter::from_buffer(buffer, end, heading.len());
                    line.push_bytes(heading.as_bytes());
                    end = line.end;
                }
            }
            let new_template = || Template::new(&trace, format);
            let template =
                self.templates.entry((trace.origin.index, trace.record.site())).or_insert_with(new_template);
            if !template.is_compatible_with(trace.record) {
                *template = new_template();
            }
            end = template.write_record((buffer, end), &prefix, &trace, &mut self.scratch)?;
        }
        Ok(end)
    }
}

/// Writes a line for each record that matches `filter`, and returns the report on the rest of `capture`.
pub fn write_records(
    out: impl Write + Send,
    capture: &Capture,
    filter: &TraceFilter,
    format: Format,
) -> Result<Report, Error> {
    let has_multiple_processes = capture.has_several_processes()?;
    let new_formatter = || {
        let mut formatter = ChunkFormatter {
            format,
            has_multiple_processes,
            templates: FxHashMap::default(),
            scratch: Vec::new(),
        };
        move |buffer: &mut Vec<u8>, chunk| formatter.format_chunk(buffer, chunk)
    };
    parallel_writer::write_in_order(out, new_formatter, |submit_chunk| {
        list_traces(capture, filter, submit_chunk)
    })
}
