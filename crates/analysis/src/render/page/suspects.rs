//! Finds the traced items that the shown samples refer to. An error has no item id, so this goes by its work item.

use kernscope_core::{Sample, TraceRecord};
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::routes::ProcessKey;
use super::shown_errors::ShownErrors;
use crate::diff::Divergence;

/// How a sample relates to an item, from the strongest evidence to the weakest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Relation {
    /// The failing work item traced the item in that launch, and the sample has the item's id as a value.
    TracedAndNamed,
    Traced,
    /// The item's id is the sample's first value, or the work item's one-dimensional id.
    FirstValue,
    WorkItemId,
}

/// Orders the first samples of all errors before the second.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct SampleId {
    pub sample: usize,
    pub error: usize,
}

/// A work item in a launch.
type WriterKey = (ProcessKey, Option<u64>, [u64; 3]);

/// A rank and an item.
type ItemKey = (Option<u32>, u64);

#[derive(Default)]
pub struct Suspects<'a> {
    by_writer: FxHashMap<WriterKey, Vec<(SampleId, &'a Sample)>>,
    guesses: FxHashMap<ItemKey, Vec<(SampleId, Relation)>>,
    pub divergence: Option<&'a Divergence>,
    pub error_count: usize,
}

fn list_ids(sample: &Sample) -> impl Iterator<Item = Option<u64>> {
    sample.values().map(|value| value.scalar()?.integer()?.try_into().ok())
}

impl<'a> Suspects<'a> {
    pub fn new(errors: &ShownErrors<'a>, divergence: Option<&'a Divergence>) -> Self {
        let mut suspects = Self { divergence, error_count: errors.entries.len(), ..Self::default() };
        for (error_index, error) in errors.entries.iter().enumerate() {
            for (sample_index, &sample) in error.samples.iter().enumerate() {
                let id = SampleId { sample: sample_index, error: error_index };
                let origin = &sample.origin;
                let writer = ((origin.rank, origin.pid), origin.launch, sample.work_item);
                suspects.by_writer.entry(writer).or_default().push((id, sample));

                let first_value = list_ids(sample).next().flatten().map(|item| (item, Relation::FirstValue));
                let [x, y, z] = sample.work_item;
                let work_item = ((y, z) == (0, 0)).then_some((x, Relation::WorkItemId));
                for (item, relation) in first_value.into_iter().chain(work_item) {
                    suspects.guesses.entry((origin.rank, item)).or_default().push((id, relation));
                }
            }
        }
        suspects
    }

    /// Lists the samples of the work item that wrote `trace`.
    pub fn list_writer_samples(&self, trace: &TraceRecord) -> impl Iterator<Item = (SampleId, Relation)> {
        let item = trace.item();
        let samples =
            self.by_writer.get(&((trace.origin.rank, trace.origin.pid), trace.launch(), trace.work_item()));
        samples.into_iter().flatten().map(move |&(id, sample)| {
            let is_named = list_ids(sample).any(|value| value == Some(item));
            (id, if is_named { Relation::TracedAndNamed } else { Relation::Traced })
        })
    }

    pub fn list_guesses(&self, rank: Option<u32>, item: u64) -> impl Iterator<Item = (SampleId, Relation)> {
        self.guesses.get(&(rank, item)).into_iter().flatten().copied()
    }
}
