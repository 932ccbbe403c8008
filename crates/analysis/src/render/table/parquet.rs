//! Writes the tables as Parquet files.

use std::io::{self, Write};

use arrow_array::{RecordBatch, RecordBatchReader};
use arrow_schema::SchemaRef;
use kernscope_capture::Capture;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::Compression;
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;

use super::events::{build_event_schema, list_event_batches};
use super::traces::read_trace_table;
use crate::{Error, Event, Report, TraceFilter};

/// The writer holds a row group in memory.
const MAX_ROW_GROUP_BYTES: usize = 64 << 20;

/// Keeps the kind of an I/O error, by which callers recognize a closed pipe.
fn to_io_error(error: ParquetError) -> io::Error {
    match error {
        ParquetError::External(cause) => cause.downcast().map_or_else(io::Error::other, |cause| *cause),
        error => io::Error::other(error),
    }
}

struct ParquetWriter<W: Write + Send>(ArrowWriter<W>);

impl<W: Write + Send> ParquetWriter<W> {
    fn new(out: W, schema: SchemaRef) -> Result<Self, Error> {
        let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
        // Without Arrow's schema, every reader sees the same plain strings and lists.
        let options = ArrowWriterOptions::new().with_properties(properties).with_skip_arrow_metadata(true);
        ArrowWriter::try_new_with_options(out, schema, options)
            .map(Self)
            .map_err(to_io_error)
            .map_err(Error::Output)
    }

    fn write_batch(&mut self, batch: &RecordBatch) -> io::Result<()> {
        self.0.write(batch).map_err(to_io_error)?;
        if self.0.memory_size() >= MAX_ROW_GROUP_BYTES { self.0.flush().map_err(to_io_error) } else { Ok(()) }
    }

    fn finish(self) -> Result<(), Error> {
        self.0.close().map(drop).map_err(to_io_error).map_err(Error::Output)
    }
}

/// Writes the records that match `filter`, and returns the capture's report.
pub fn write_trace_parquet(
    out: impl Write + Send,
    capture: Capture,
    filter: TraceFilter,
) -> Result<Report, Error> {
    let (batches, report) = read_trace_table(capture, filter)?;
    let mut writer = ParquetWriter::new(out, batches.schema())?;
    for batch in batches {
        batch
            .map_err(io::Error::other)
            .and_then(|batch| writer.write_batch(&batch))
            .map_err(Error::Output)?;
    }
    writer.finish().map(|()| report)
}

/// Writes the events for which `is_selected` holds, and returns the capture's report.
pub fn write_event_parquet(
    out: impl Write + Send,
    capture: &Capture,
    is_selected: impl FnMut(&Event) -> bool,
) -> Result<Report, Error> {
    let mut writer = ParquetWriter::new(out, build_event_schema())?;
    let report = list_event_batches(capture, is_selected, |batch| writer.write_batch(&batch))?;
    writer.finish().map(|()| report)
}
