//! Fills the batches of a trace table from the words of records.
//!
//! Most of the time goes to page faults on new memory. So a column that follows from a record's shape is filled when the
//! batch ends, and batches share it if it is constant.

use std::mem::take;
use std::sync::Arc;

use arrow_array::builder::StringBuilder;
use arrow_array::{
    ArrayRef, DictionaryArray, Int32Array, RecordBatch, UInt32Array, UInt64Array, new_null_array,
};
use arrow_buffer::{BooleanBuffer, NullBuffer, ScalarBuffer};
use arrow_schema::{ArrowError, SchemaRef};
use kernscope_core::TraceRecord;
use kernscope_core::layout::{RECORD_HEADER_WORDS, count_extra_type_words};
use rustc_hash::FxHashMap;

use super::shape_table::ShapeTable;
use super::trace_schema::{TraceSchema, list_value_keys};
use super::value_column;

const MAX_BATCH_ROWS: usize = 1 << 16;
/// A table with many value columns has fewer rows in a batch.
const MAX_BATCH_VALUE_WORDS: usize = 4 << 20;
const MAX_CONSTANT_BUFFERS: usize = 64;

struct ValueSlot {
    column_index: usize,
    word_offset: usize,
    word_count: usize,
}

struct Shape {
    pid: u32,
    rank: Option<u32>,
    line: u32,
    /// The dictionary indices of the kernel, the stage and the file.
    name_indices: [Option<u32>; 3],
    slots: Vec<ValueSlot>,
    is_in_batch: bool,
}

impl Shape {
    /// Returns `None` if `schema` was built without a record of this shape.
    fn new(trace: &TraceRecord, schema: &TraceSchema) -> Option<Self> {
        let mut slots = Vec::new();
        let mut word_offset = RECORD_HEADER_WORDS as usize + count_extra_type_words(trace.site.fields.len());
        for key in list_value_keys(trace) {
            let word_count = key.get_type().words();
            slots.push(ValueSlot {
                column_index: schema.values.get_index_of(&key)?,
                word_offset,
                word_count,
            });
            word_offset += word_count;
        }

        let kernel_index = match &trace.origin.kernel {
            Some(kernel) => Some(schema.kernels.get_index_of(&**kernel)?),
            None => None,
        };
        let stage_index = schema.stages.get_index_of(&trace.site.name)?;
        let file_index = schema.files.get_index_of(&trace.site.file)?;
        Some(Self {
            pid: trace.origin.pid,
            rank: trace.origin.rank,
            line: trace.site.line,
            name_indices: [kernel_index, Some(stage_index), Some(file_index)]
                .map(|index| Some(index? as u32)),
            slots,
            is_in_batch: false,
        })
    }
}

pub(super) struct BatchBuilder {
    pub arrow_schema: SchemaRef,
    schema: TraceSchema,
    dictionaries: [ArrayRef; 3],
    max_row_count: usize,
    shape_table: ShapeTable,
    shapes: Vec<Shape>,
    /// The distinct elements of `row_shapes`.
    batch_shapes: Vec<usize>,
    row_shapes: Vec<usize>,
    launches: Vec<u64>,
    items: Vec<u64>,
    /// Each axis ends at its last nonzero id, so that an unused axis stays empty.
    work_items: [Vec<u64>; 3],
    messages: StringBuilder,
    /// The words of each value column. It is empty until the batch has such a value.
    values: Vec<Vec<u64>>,
    constant_buffers: FxHashMap<u32, ScalarBuffer<u32>>,
    zero_ids: ScalarBuffer<u64>,
    /// An array of nulls for each value type code.
    null_arrays: FxHashMap<u32, ArrayRef>,
}

impl BatchBuilder {
    pub fn new(schema: TraceSchema) -> Self {
        let row_words: usize = schema.values.iter().map(|key| key.get_type().words()).sum();
        let max_row_count = (MAX_BATCH_VALUE_WORDS / row_words.max(1)).clamp(1, MAX_BATCH_ROWS);
        Self {
            arrow_schema: schema.to_arrow(),
            dictionaries: schema.build_dictionaries(),
            values: vec![Vec::new(); schema.values.len()],
            schema,
            max_row_count,
            shape_table: ShapeTable::new(),
            shapes: Vec::new(),
            batch_shapes: Vec::new(),
            row_shapes: Vec::new(),
            launches: Vec::new(),
            items: Vec::new(),
            work_items: Default::default(),
            messages: StringBuilder::new(),
            constant_buffers: FxHashMap::default(),
            zero_ids: vec![0; max_row_count].into(),
            null_arrays: FxHashMap::default(),
        }
    }

    /// Appends a row for each of `records`, and returns the batches that became full.
    pub fn add_records<'a>(
        &mut self,
        records: impl Iterator<Item = TraceRecord<'a>>,
    ) -> Result<Vec<RecordBatch>, ArrowError> {
        let mut batches = Vec::new();
        for trace in records {
            let shape_index = self.shape_table.get_or_insert(&trace);
            if !self.shapes.get(shape_index).is_some_and(|shape| shape.is_in_batch) {
                self.add_shape_to_batch(shape_index, &trace)?;
            }
            self.add_row(shape_index, &trace);
            if self.row_shapes.len() == self.max_row_count {
                batches.extend(self.finish_batch()?);
            }
        }
        Ok(batches)
    }

    #[cold]
    fn add_shape_to_batch(&mut self, shape_index: usize, trace: &TraceRecord) -> Result<(), ArrowError> {
        if shape_index == self.shapes.len() {
            let error = || ArrowError::SchemaError("the records changed while they were read".to_owned());
            self.shapes.push(Shape::new(trace, &self.schema).ok_or_else(error)?);
        }
        if self.batch_shapes.is_empty() {
            for column in [&mut self.launches, &mut self.items, &mut self.work_items[0]] {
                column.reserve_exact(self.max_row_count);
            }
        }

        self.batch_shapes.push(shape_index);
        let shape = &mut self.shapes[shape_index];
        shape.is_in_batch = true;
        for slot in &shape.slots {
            if self.values[slot.column_index].is_empty() {
                self.values[slot.column_index] = vec![0; (self.max_row_count * slot.word_count).div_ceil(2)];
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn add_row(&mut self, shape_index: usize, trace: &TraceRecord) {
        let row_index = self.row_shapes.len();
        self.row_shapes.push(shape_index);
        self.launches.push(trace.launch);
        self.items.push(trace.item());
        for (column, id) in self.work_items.iter_mut().zip(trace.work_item()) {
            if id != 0 {
                if column.len() < row_index {
                    column.resize(row_index, 0);
                }
                column.push(id);
            }
        }
        if self.schema.has_messages {
            self.messages.append_option(trace.message());
        }

        let words = trace.record.words();
        for &ValueSlot { column_index, word_offset, word_count } in &self.shapes[shape_index].slots {
            let column: &mut [u32] = bytemuck::cast_slice_mut(&mut self.values[column_index]);
            match word_count {
                1 => column[row_index] = words[word_offset],
                _ => column[row_index * word_count..][..word_count]
                    .copy_from_slice(&words[word_offset..][..word_count]),
            }
        }
    }

    /// Returns `None` if no row is null.
    fn build_nulls(&self, has_value: impl Fn(&Shape) -> bool) -> Option<NullBuffer> {
        let row_count = self.row_shapes.len();
        match self.batch_shapes.iter().filter(|&&index| has_value(&self.shapes[index])).count() {
            0 => Some(NullBuffer::new_null(row_count)),
            shape_count if shape_count == self.batch_shapes.len() => None,
            _ => Some(
                BooleanBuffer::collect_bool(row_count, |row| has_value(&self.shapes[self.row_shapes[row]]))
                    .into(),
            ),
        }
    }

    fn build_shape_column(&mut self, get_value: impl Fn(&Shape) -> Option<u32>) -> UInt32Array {
        let nulls = self.build_nulls(|shape| get_value(shape).is_some());
        let get_word = |index: &usize| get_value(&self.shapes[*index]).unwrap_or(0);
        let first_word = get_word(&self.batch_shapes[0]);
        if self.batch_shapes.iter().any(|index| get_word(index) != first_word) {
            return UInt32Array::new(self.row_shapes.iter().map(get_word).collect(), nulls);
        }

        if self.constant_buffers.len() >= MAX_CONSTANT_BUFFERS {
            self.constant_buffers.clear();
        }
        let row_count = self.row_shapes.len();
        // Only the last batch is shorter than those before it.
        let buffer =
            self.constant_buffers.entry(first_word).or_insert_with(|| vec![first_word; row_count].into());
        UInt32Array::new(buffer.slice(0, row_count), nulls)
    }

    fn build_name_column(&mut self, index: usize) -> Result<ArrayRef, ArrowError> {
        let (_, keys, nulls) = self.build_shape_column(|shape| shape.name_indices[index]).into_parts();
        let keys = Int32Array::new(keys.into_inner().into(), nulls);
        Ok(Arc::new(DictionaryArray::try_new(keys, self.dictionaries[index].clone())?))
    }

    fn build_work_item_column(&mut self, axis: usize) -> ArrayRef {
        let row_count = self.row_shapes.len();
        let mut ids = take(&mut self.work_items[axis]);
        if ids.is_empty() {
            return Arc::new(UInt64Array::new(self.zero_ids.slice(0, row_count), None));
        }
        ids.resize(row_count, 0);
        Arc::new(UInt64Array::from(ids))
    }

    fn build_value_column(&mut self, index: usize) -> ArrayRef {
        let row_count = self.row_shapes.len();
        let value_type = self.schema.values[index].get_type();
        let words = take(&mut self.values[index]);
        if words.is_empty() {
            let build_null_array = || new_null_array(&value_column::get_data_type(value_type), row_count);
            return self
                .null_arrays
                .entry(value_type.code())
                .or_insert_with(build_null_array)
                .slice(0, row_count);
        }
        let nulls = self.build_nulls(|shape| shape.slots.iter().any(|slot| slot.column_index == index));
        value_column::build_array(value_type, words, row_count, nulls)
    }

    /// Returns the rows since the last batch, if there are any. No record may follow a batch that is not full.
    pub fn finish_batch(&mut self) -> Result<Option<RecordBatch>, ArrowError> {
        if self.row_shapes.is_empty() {
            return Ok(None);
        }
        let launch_nulls = self.build_nulls(|shape| shape.name_indices[0].is_some());
        let mut columns: Vec<ArrayRef> = vec![
            Arc::new(self.build_shape_column(|shape| Some(shape.pid))),
            Arc::new(self.build_shape_column(|shape| shape.rank)),
            Arc::new(UInt64Array::new(take(&mut self.launches).into(), launch_nulls)),
            self.build_name_column(0)?,
            self.build_name_column(1)?,
            Arc::new(UInt64Array::from(take(&mut self.items))),
            self.build_work_item_column(0),
            self.build_work_item_column(1),
            self.build_work_item_column(2),
            self.build_name_column(2)?,
            Arc::new(self.build_shape_column(|shape| Some(shape.line))),
        ];
        if self.schema.has_messages {
            columns.push(Arc::new(self.messages.finish()));
        }
        columns.extend((0..self.values.len()).map(|index| self.build_value_column(index)));

        self.row_shapes.clear();
        self.batch_shapes.drain(..).for_each(|index| self.shapes[index].is_in_batch = false);
        RecordBatch::try_new(self.arrow_schema.clone(), columns).map(Some)
    }
}
