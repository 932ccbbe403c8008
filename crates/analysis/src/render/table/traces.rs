//! The table of trace records. A first pass over the records finds the columns, and a second fills them.

use arrow_array::RecordBatch;
use arrow_schema::{ArrowError, SchemaRef};
use indexmap::IndexMap;
use kernscope_capture::Capture;
use kernscope_core::{Record, TraceRecord};
use rustc_hash::FxBuildHasher;

use super::background::iterate_in_background;
use super::shape_table::{Prototype, ShapeTable};
use super::trace_batch::BatchBuilder;
use super::trace_schema::TraceSchema;
use super::{TableReader, to_arrow_error};
use crate::scan::{RecordShape, RecordSink, scan_traces};
use crate::sorter::RecordSource;
use crate::{Error, Report, TraceFilter, list_traces};

const MAX_QUEUED_CHUNKS: usize = 32;

/// One record of each combination of value types, by origin index and site index.
#[derive(Default)]
struct PrototypeSink {
    prototypes: IndexMap<(u32, u32), Vec<(RecordSource, Prototype)>, FxBuildHasher>,
    /// The last index in `prototypes` of each site index, modulo the length. It saves hashing each record's key.
    recent_indices: [usize; 32],
}

impl RecordSink for PrototypeSink {
    #[inline(always)]
    fn consume_record(&mut self, shape: &RecordShape, record: Record) -> Result<(), Error> {
        let key = (shape.source.origin, record.site());
        let index = &mut self.recent_indices[record.site() as usize % 32];
        if self.prototypes.get_index(*index).is_none_or(|(recent_key, _)| *recent_key != key) {
            *index = self.prototypes.entry(key).index();
            self.prototypes.entry(key).or_default();
        }

        let prototypes = &mut self.prototypes[*index];
        if !prototypes.iter().any(|(_, known)| record.has_same_types(&known.get_record(), shape.value_count))
        {
            prototypes.push((shape.source, Prototype::new(record)));
        }
        Ok(())
    }
}

/// Returns the records that match `filter` in the order of [`list_traces`], and the capture's report, which has notices of
/// any missing records. It reads the capture once before it returns, and again on a thread as batches are taken.
pub fn read_trace_table(capture: Capture, filter: TraceFilter) -> Result<(TableReader, Report), Error> {
    let mut sink = PrototypeSink::default();
    let (report, origins) = scan_traces(&capture, &filter, &mut sink)?;
    let mut schema = TraceSchema::default();
    for (source, prototype) in sink.prototypes.values().flatten() {
        origins.resolve_record(*source, prototype.get_record()).inspect(|trace| schema.add_shape(trace));
    }

    let chunks = iterate_in_background(MAX_QUEUED_CHUNKS, move |submit_chunk| {
        list_traces(&capture, &filter, |chunk| submit_chunk(chunk).map_err(Error::Output)).map(drop)
    })?;
    let mut builder = BatchBuilder::new(schema);
    let arrow_schema = builder.arrow_schema.clone();
    let batches = chunks.map(Some).chain([None]).flat_map(move |chunk| {
        let result = match chunk {
            Some(chunk) => {
                chunk.map_err(to_arrow_error).and_then(|chunk| builder.add_records(chunk.get_records().1))
            }
            None => builder.finish_batch().map(Vec::from_iter),
        };
        result.map_or_else(|error| vec![Err(error)], |batches| batches.into_iter().map(Ok).collect())
    });
    Ok((TableReader::new(Box::new(batches), arrow_schema), report))
}

/// Builds the table of records that are in memory, in their order. `list_records` is called twice.
pub fn build_trace_table<'a, I: Iterator<Item = TraceRecord<'a>>>(
    list_records: impl Fn() -> I,
) -> Result<(SchemaRef, Vec<RecordBatch>), ArrowError> {
    let mut schema = TraceSchema::default();
    let mut shape_table = ShapeTable::new();
    let mut shape_count = 0;
    list_records().for_each(|trace| {
        if shape_table.get_or_insert(&trace) == shape_count {
            shape_count += 1;
            schema.add_shape(&trace);
        }
    });

    let mut builder = BatchBuilder::new(schema);
    let mut batches = builder.add_records(list_records())?;
    batches.extend(builder.finish_batch()?);
    Ok((builder.arrow_schema, batches))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow_array::cast::AsArray;
    use arrow_array::types::{Float32Type, Int32Type, UInt64Type};
    use kernscope_core::{Records, ScalarType, Site, SiteKind, TraceOrigin, Value, ValueType, encode_record};

    use super::*;

    /// One site of a C++ template gives `x` two types. The rows span three batches.
    #[test]
    fn records_in_memory_get_a_column_for_each_type_of_a_field() {
        const ROW_COUNT: u32 = 140_000;
        let site = Site { kind: SiteKind::Trace, fields: vec!["x".into()], ..Site::default() };
        let origin =
            TraceOrigin { index: 0, pid: 1, rank: None, kernel: None, table: Arc::new(vec![site].into()) };
        let is_float = |row: u32| row.is_multiple_of(3) && row < 1000;
        let mut words = Vec::new();
        for row in 0..ROW_COUNT {
            let (scalar, word) = if is_float(row) {
                (ScalarType::F32, (row as f32).to_bits())
            } else {
                (ScalarType::I32, row)
            };
            let value = [word];
            let value = Value::new(ValueType::new(scalar, 1).unwrap(), &value).unwrap();
            encode_record(&mut words, 0, 0, 0, [0, (row == 70_000).into(), 0], &[value]);
        }

        let list_records =
            || Records::new(&words).map(|record| TraceRecord::new(&origin, 0, record).unwrap());
        let (_, batches) = build_trace_table(list_records).unwrap();
        let actual = batches.iter().flat_map(|batch| {
            assert_eq!(batch["launch"].null_count(), batch.num_rows());
            let values = batch["x_i32"]
                .as_primitive::<Int32Type>()
                .iter()
                .zip(batch["x_f32"].as_primitive::<Float32Type>());
            values.zip(batch["work_item_y"].as_primitive::<UInt64Type>())
        });
        let expected = (0..ROW_COUNT).map(|row| {
            let values = if is_float(row) { (None, Some(row as f32)) } else { (Some(row as i32), None) };
            (values, Some(u64::from(row == 70_000)))
        });
        assert!(actual.eq(expected));
        assert_eq!(batches.len(), 3);
    }
}
