//! Trace records sorted by launch, in chunks that are emitted before the whole capture has been read.

use std::sync::Arc;

use kernscope_capture::Capture;
use kernscope_core::{Record, TraceRecord};

use crate::scan::{OriginTable, RecordShape, RecordSink, scan_traces};
use crate::sorter::{Cursor, EntryBuffer, RecordSource, SortOrder, Sorter};
use crate::{Error, Report, TraceFilter};

/// A chunk of this size still fits in one core's cache when formatted as text.
const CHUNK_WORDS: usize = 1 << 15;

/// Sorted records that any thread can read.
pub struct TraceChunk {
    origins: Arc<OriginTable>,
    /// The last record of the previous chunk, unless `is_first`, followed by this chunk's records.
    words: Vec<u32>,
    is_first: bool,
}

impl TraceChunk {
    /// Returns the last record of the previous chunk, and this chunk's records.
    #[inline]
    pub fn get_records(&self) -> (Option<TraceRecord<'_>>, impl Iterator<Item = TraceRecord<'_>>) {
        let mut cursor = Cursor::from_range(0..self.words.len());
        let mut records = std::iter::from_fn(
            #[inline(always)]
            move || {
                let record = cursor.peek(&self.words)?;
                cursor.offset += record.words().len();
                self.origins.resolve_record(cursor.source, record)
            },
        );
        (if self.is_first { None } else { records.next() }, records)
    }
}

/// Accumulates records into the next [`TraceChunk`].
struct ChunkBuilder<F> {
    entries: EntryBuffer,
    is_first: bool,
    on_chunk: F,
}

impl<F: FnMut(TraceChunk) -> Result<(), Error>> ChunkBuilder<F> {
    #[inline(always)]
    fn add_record(
        &mut self,
        source: RecordSource,
        record: Record,
        origins: &Arc<OriginTable>,
    ) -> Result<(), Error> {
        self.entries.push(source, record);
        if self.entries.words.len() >= CHUNK_WORDS {
            self.emit_chunk(origins)?;
            self.entries.words.reserve(CHUNK_WORDS + CHUNK_WORDS / 8);
            self.entries.push(source, record);
        }
        Ok(())
    }

    fn emit_chunk(&mut self, origins: &Arc<OriginTable>) -> Result<(), Error> {
        let (words, is_first) = (std::mem::take(&mut self.entries).words, std::mem::take(&mut self.is_first));
        (self.on_chunk)(TraceChunk { origins: origins.clone(), words, is_first })
    }
}

struct ChunkSink<F> {
    sorter: Sorter,
    builder: ChunkBuilder<F>,
}

impl<F: FnMut(TraceChunk) -> Result<(), Error>> ChunkSink<F> {
    fn drain_sorter(&mut self, origins: &Arc<OriginTable>) -> Result<(), Error> {
        let mut merge = self.sorter.finish().map_err(Error::Sort)?;
        while let Some((source, record)) = merge.next_record().map_err(Error::Sort)? {
            self.builder.add_record(source, record, origins)?;
        }
        self.sorter.reuse_buffer(merge);
        Ok(())
    }
}

impl<F: FnMut(TraceChunk) -> Result<(), Error>> RecordSink for ChunkSink<F> {
    const NEEDS_LAUNCH_BOUNDARIES: bool = true;

    #[inline(always)]
    fn consume_record(&mut self, shape: &RecordShape, record: Record) -> Result<(), Error> {
        self.sorter.push(shape.source, record).map_err(Error::Sort)
    }

    fn on_launch_boundary(&mut self, origins: &Arc<OriginTable>) -> Result<(), Error> {
        if self.sorter.has_at_least(CHUNK_WORDS) { self.drain_sorter(origins) } else { Ok(()) }
    }
}

/// Calls `on_chunk` with the records that match `filter`, sorted by process, launch, item, work item, then write order.
/// Returns the capture's report, which has notices of any missing records.
pub fn list_traces(
    capture: &Capture,
    filter: &TraceFilter,
    on_chunk: impl FnMut(TraceChunk) -> Result<(), Error>,
) -> Result<Report, Error> {
    let builder = ChunkBuilder { entries: EntryBuffer::default(), is_first: true, on_chunk };
    let mut sink = ChunkSink { sorter: Sorter::new(SortOrder::Launch), builder };
    let (report, origins) = scan_traces(capture, filter, &mut sink)?;
    sink.drain_sorter(&origins)?;
    sink.builder.emit_chunk(&origins)?;
    Ok(report)
}
