//! Chooses the columns of a trace table. A site does not declare its value types, so they come from the records.

use std::sync::Arc;

use arrow_array::{ArrayRef, StringArray};
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use indexmap::IndexSet;
use kernscope_core::{TraceRecord, ValueType};
use rustc_hash::{FxHashMap, FxHashSet};

use super::value_column;

/// Identifies the column of a value.
#[derive(Hash, PartialEq, Eq)]
pub(super) struct ValueKey {
    field: String,
    type_code: u32,
}

impl ValueKey {
    pub fn get_type(&self) -> ValueType {
        ValueType::from_code(self.type_code).expect("`type_code` is the code of a type")
    }
}

pub(super) fn list_value_keys(trace: &TraceRecord) -> impl Iterator<Item = ValueKey> {
    trace
        .site
        .fields
        .iter()
        .zip(trace.values())
        .map(|(field, value)| ValueKey { field: field.clone(), type_code: value.kind().code() })
}

/// The value columns and the dictionaries, each in order of first occurrence. All batches share them.
#[derive(Default)]
pub(super) struct TraceSchema {
    pub values: IndexSet<ValueKey>,
    pub kernels: IndexSet<String>,
    pub stages: IndexSet<String>,
    pub files: IndexSet<String>,
    pub has_messages: bool,
}

impl TraceSchema {
    /// Adds the columns and the dictionary entries that records with the shape of `trace` need.
    pub fn add_shape(&mut self, trace: &TraceRecord) {
        self.values.extend(list_value_keys(trace));
        self.kernels.extend(trace.origin.kernel.as_deref().map(String::from));
        self.stages.insert(trace.site.name.clone());
        self.files.insert(trace.site.file.clone());
        self.has_messages |= trace.site.format.is_some();
    }

    /// Returns the dictionaries of `kernel`, `stage` and `file`.
    pub fn build_dictionaries(&self) -> [ArrayRef; 3] {
        [&self.kernels, &self.stages, &self.files]
            .map(|names| Arc::new(StringArray::from_iter_values(names)) as ArrayRef)
    }

    pub fn to_arrow(&self) -> SchemaRef {
        let dictionary = DataType::Dictionary(Box::new(DataType::Int32), Box::new(DataType::Utf8));
        let mut fields = vec![
            Field::new("pid", DataType::UInt32, false),
            Field::new("rank", DataType::UInt32, true),
            Field::new("launch", DataType::UInt64, true),
            Field::new("kernel", dictionary.clone(), true),
            Field::new("stage", dictionary.clone(), false),
            Field::new("item", DataType::UInt64, false),
            Field::new("work_item_x", DataType::UInt64, false),
            Field::new("work_item_y", DataType::UInt64, false),
            Field::new("work_item_z", DataType::UInt64, false),
            Field::new("file", dictionary, false),
            Field::new("line", DataType::UInt32, false),
        ];
        fields.extend(self.has_messages.then(|| Field::new("message", DataType::Utf8, true)));

        let names = self.choose_value_names(fields.iter().map(|field| field.name().clone()).collect());
        for (name, key) in names.into_iter().zip(&self.values) {
            fields.push(Field::new(name, value_column::get_data_type(key.get_type()), true));
        }
        Arc::new(Schema::new(fields))
    }

    /// The names are unique without regard to case, as SQL engines require.
    fn choose_value_names(&self, fixed_names: FxHashSet<String>) -> Vec<String> {
        let mut type_counts = FxHashMap::<&str, usize>::default();
        self.values.iter().for_each(|key| *type_counts.entry(&key.field).or_default() += 1);

        let mut taken_names = fixed_names.clone();
        let choose_name = |key: &ValueKey| {
            let prefix = if fixed_names.contains(&key.field.to_lowercase()) { "value_" } else { "" };
            let mut stem = format!("{prefix}{}", key.field);
            if type_counts[&*key.field] > 1 {
                stem = format!("{stem}_{}", value_column::format_type(key.get_type()));
            }
            let numbered_names = (2u64..).map(|number| format!("{stem}_{number}"));
            let mut candidates = std::iter::once(stem.clone()).chain(numbered_names);
            candidates.find(|name| taken_names.insert(name.to_lowercase())).expect("`candidates` is endless")
        };
        self.values.iter().map(choose_name).collect()
    }
}
