//! Lets a program mark errors as handled. Copies of an outcome share their counts, so each is marked at most once.

use std::sync::Arc;

use kernscope_capture::{CaptureEntry, ErrorKey, HandledErrors};
use kernscope_core::ErrorFinding;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use crate::Recorder;

/// For each error, its count and its first launch.
type SharedCounts = Arc<Mutex<FxHashMap<ErrorKey, (u64, u64)>>>;

#[derive(Clone, Debug, Default)]
pub(crate) struct UnhandledCounts(Vec<SharedCounts>);

fn add_count(counts: &mut FxHashMap<ErrorKey, (u64, u64)>, key: ErrorKey, (count, first_launch): (u64, u64)) {
    let total = counts.entry(key).or_insert((0, first_launch));
    *total = (total.0.saturating_add(count), total.1.min(first_launch));
}

impl UnhandledCounts {
    pub fn new(errors: &[ErrorFinding], first_launch: u64) -> Self {
        let mut counts = FxHashMap::default();
        errors.iter().for_each(|error| add_count(&mut counts, error.into(), (error.count, first_launch)));
        Self(Vec::from_iter((!counts.is_empty()).then(|| Arc::new(Mutex::new(counts)))))
    }

    pub fn merge(&mut self, later: Self) {
        for mut incoming in later.0 {
            // Counts that have no copy are summed, so that memory stays bounded.
            match self.0.last_mut().and_then(Arc::get_mut).zip(Arc::get_mut(&mut incoming)) {
                Some((counts, incoming)) => incoming
                    .get_mut()
                    .drain()
                    .for_each(|(key, count)| add_count(counts.get_mut(), key, count)),
                None => self.0.push(incoming),
            }
        }
    }

    /// Records the errors called `name` as handled, and returns how many were not handled before.
    pub fn mark_handled(&self, name: &str, recorder: &Recorder) -> u64 {
        let mut total = 0;
        for counts in &self.0 {
            for (key, (count, first_launch)) in counts.lock().extract_if(|key, _| key.name == name) {
                recorder.record_entry(CaptureEntry::Handled(HandledErrors { key, count, first_launch }));
                total += count;
            }
        }
        total
    }
}
