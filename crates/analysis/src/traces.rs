//! Trace records, and a stream of them sorted by item.

use std::sync::Arc;

use kernscope_capture::Capture;
use kernscope_core::{Record, TraceRecord};

use crate::scan::{OriginTable, RecordShape, RecordSink, scan_traces};
use crate::sorter::{Merge, SortOrder, Sorter};
use crate::{Error, Report, TraceFilter};

impl RecordSink for Sorter {
    #[inline(always)]
    fn consume_record(&mut self, shape: &RecordShape, record: Record) -> Result<(), Error> {
        self.push(shape.source, record).map_err(Error::Sort)
    }
}

/// Records sorted by rank, item, process, launch, work item, then write order.
pub struct ItemTraceStream {
    /// The capture's report, which has notices of any missing records.
    pub report: Report,
    origins: Arc<OriginTable>,
    merge: Merge,
}

impl ItemTraceStream {
    pub fn from_capture(capture: &Capture, filter: &TraceFilter) -> Result<Self, Error> {
        let mut sorter = Sorter::new(SortOrder::Item);
        let (report, origins) = scan_traces(capture, filter, &mut sorter)?;
        Ok(Self { report, origins, merge: sorter.finish().map_err(Error::Sort)? })
    }

    #[inline(always)]
    pub fn next_record(&mut self) -> Result<Option<TraceRecord<'_>>, Error> {
        let next = self.merge.next_record().map_err(Error::Sort)?;
        Ok(next.and_then(|(source, record)| self.origins.resolve_record(source, record)))
    }
}
