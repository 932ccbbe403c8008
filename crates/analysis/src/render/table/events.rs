//! The table of events.

use std::fmt::Display;
use std::hash::Hash;
use std::io;
use std::sync::Arc;

use arrow_array::types::UInt64Type;
use arrow_array::{
    ArrayRef, DictionaryArray, Int32Array, ListArray, RecordBatch, StringArray, UInt32Array, UInt64Array,
};
use arrow_schema::SchemaRef;
use indexmap::IndexSet;
use kernscope_capture::{Capture, CommandWork};
use rustc_hash::FxBuildHasher;

use super::background::iterate_in_background;
use super::{TableReader, to_arrow_error};
use crate::{Error, Event, Report, list_events};

const BATCH_ROWS: usize = 1 << 14;

/// Formats each distinct name once.
fn build_name_column<'a, T: Display + Eq + Hash>(
    events: &'a [Event],
    get_name: impl Fn(&'a Event) -> Option<T>,
) -> ArrayRef {
    let mut names = IndexSet::with_hasher(FxBuildHasher);
    let keys =
        Int32Array::from_iter(events.iter().map(|event| Some(names.insert_full(get_name(event)?).0 as i32)));
    Arc::new(DictionaryArray::new(
        keys,
        Arc::new(StringArray::from_iter_values(names.iter().map(T::to_string))),
    ))
}

fn build_list_column<'a, L: IntoIterator<Item = u64>>(
    events: &'a [Event],
    get_list: impl Fn(&'a Event) -> Option<L>,
) -> ArrayRef {
    let lists = events.iter().map(|event| Some(get_list(event)?.into_iter().map(Some)));
    Arc::new(ListArray::from_iter_primitive::<UInt64Type, _, _>(lists))
}

/// Returns the global and the local size, where each is known.
fn get_sizes(event: &Event) -> [Option<[u64; 3]>; 2] {
    match event.work {
        CommandWork::Kernel { global, local, .. } => {
            [global, local.map(u64::from)].map(|size| (size != [0; 3]).then_some(size))
        }
        _ => [None; 2],
    }
}

fn build_batch(events: &[Event]) -> RecordBatch {
    let build_u32_column = |get_value: fn(&Event) -> Option<u32>| {
        Arc::new(UInt32Array::from_iter(events.iter().map(get_value))) as ArrayRef
    };
    let build_u64_column = |get_value: fn(&Event) -> Option<u64>| {
        Arc::new(UInt64Array::from_iter(events.iter().map(get_value))) as ArrayRef
    };
    let get_bytes =
        |event: &Event| if let CommandWork::Bytes(bytes) = event.work { Some(bytes) } else { None };
    let columns = [
        ("pid", build_u32_column(|event| Some(event.pid))),
        ("rank", build_u32_column(|event| event.rank)),
        ("thread", build_u32_column(|event| Some(event.thread))),
        ("id", build_u64_column(|event| Some(event.id))),
        ("context", build_u64_column(|event| Some(event.context))),
        ("queue", build_u64_column(|event| event.queue)),
        ("api", build_name_column(events, |event| Some(event.command_type.api.get_label()))),
        ("kind", build_name_column(events, |event| Some(event.command_type.get_kind().get_label()))),
        ("state", build_name_column(events, |event| Some(event.state.get_label()))),
        ("type", build_name_column(events, |event| Some(event.command_type))),
        ("name", build_name_column(events, |event| event.name.as_ref())),
        ("status", build_name_column(events, |event| Some(event.get_status()))),
        ("references", build_u32_column(|event| Some(event.reference_count))),
        ("waits_for", build_list_column(events, |event| Some(event.waits_for.iter().copied()))),
        ("queued_ns", build_u64_column(|event| Some(event.times?.queued))),
        ("submitted_ns", build_u64_column(|event| Some(event.times?.submitted))),
        ("started_ns", build_u64_column(|event| Some(event.times?.started))),
        ("ended_ns", build_u64_column(|event| Some(event.times?.ended))),
        ("host_function", build_name_column(events, |event| event.host_site.function.as_ref())),
        ("host_file", build_name_column(events, |event| event.host_site.file.as_ref())),
        ("host_line", build_u32_column(|event| event.host_site.line)),
        ("host_module", build_name_column(events, |event| event.host_site.module.as_ref())),
        ("launch", build_u64_column(Event::get_launch_number)),
        ("global_size", build_list_column(events, |event| get_sizes(event)[0])),
        ("local_size", build_list_column(events, |event| get_sizes(event)[1])),
        ("bytes", build_u64_column(get_bytes)),
        ("caused_by", build_u64_column(|event| event.caused_by)),
    ];
    RecordBatch::try_from_iter_with_nullable(columns.map(|(name, column)| (name, column, true)))
        .expect("each column has one row for each event")
}

pub(super) fn build_event_schema() -> SchemaRef {
    build_batch(&[]).schema()
}

/// Calls `on_batch` with the events for which `is_selected` holds, then returns the capture's report.
pub(super) fn list_event_batches(
    capture: &Capture,
    mut is_selected: impl FnMut(&Event) -> bool,
    mut on_batch: impl FnMut(RecordBatch) -> io::Result<()>,
) -> Result<Report, Error> {
    let mut events = Vec::new();
    let report = list_events(capture, |event| {
        events.extend(Some(event).filter(&mut is_selected));
        if events.len() == BATCH_ROWS {
            on_batch(build_batch(&events))?;
            events.clear();
        }
        Ok(())
    })?;
    if !events.is_empty() {
        on_batch(build_batch(&events)).map_err(Error::Output)?;
    }
    Ok(report)
}

/// Returns the events for which `is_selected` holds, in creation order. A thread reads the capture as batches are taken.
pub fn read_event_table(
    capture: Capture,
    is_selected: impl FnMut(&Event) -> bool + Send + 'static,
) -> Result<TableReader, Error> {
    let batches = iterate_in_background(1, move |submit_batch| {
        list_event_batches(&capture, is_selected, submit_batch).map(drop)
    })?;
    Ok(TableReader::new(Box::new(batches.map(|batch| batch.map_err(to_arrow_error))), build_event_schema()))
}
