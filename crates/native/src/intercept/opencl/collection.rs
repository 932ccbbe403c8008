//! Waits for launches and collects their records, when the program asks for that through the Python module.

use std::ops::RangeInclusive;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use kernscope_capture::link::Counter;
use kernscope_capture::{CaptureEntry, NoticeKind, WaitTarget};
use kernscope_runtime::opencl::build::SelectionTime;

use super::dispatch::NEXT_DISPATCH;
use super::layer::Layer;
use super::misuse::Completion;
use super::queue::TrackedQueue;
use crate::intercept::common::is_library_loaded;

/// A launch whose status cannot be queried never leaves its channel.
const MAX_ATTEMPTS: u32 = 10_000;

static HAS_FIXED_SELECTIONS: AtomicBool = AtomicBool::new(false);

/// A selection that is compiled in costs nothing where it selects nothing, but the Python module could not change it.
pub fn choose_selection_time() -> SelectionTime {
    if is_library_loaded(c"libkernscope-python.so") {
        return SelectionTime::Launch;
    }
    HAS_FIXED_SELECTIONS.store(true, Relaxed);
    SelectionTime::Build
}

pub fn is_layer_loaded() -> bool {
    NEXT_DISPATCH.get().is_some()
}

pub fn apply_overrides() {
    Layer::get_if_connected().inspect(|layer| layer.apply_overrides());
}

impl Layer {
    /// Waits for the pending launches of `queue` in the sorted `channels`. Returns false if there are none.
    fn wait_for_launches(&self, queue: &TrackedQueue, channels: &[u32]) -> bool {
        let launches = queue.list_launches(|channel| channels.binary_search(&channel).is_ok());
        if launches.is_empty() {
            return false;
        }

        self.flush_queue(queue);
        let ids = launches.iter().map(|&(id, _)| id).collect();
        // A launch that has failed is recorded by the poll. The last one is first, so that most waits return at once.
        let wait = || launches.iter().rev().for_each(|(_, event)| _ = event.wait());
        self.run_blocking_call("kernscope.watch", self.get_host_site(), WaitTarget::Events(ids), wait);
        // Most of these launches have no event of the program's, so the whole queue is taken to be complete.
        self.misuse.record_completion(self, Completion::Queue(queue.id));
        queue.wait_for_other_polls();
        queue.finish_wait(self);
        true
    }

    /// A channel is read when its last launch ends, which may be one that another thread is still enqueuing.
    fn collect_queue(&self, queue: &TrackedQueue, numbers: &RangeInclusive<u64>) {
        for _ in 0..MAX_ATTEMPTS {
            let channels = queue.close_channels(numbers);
            if channels.is_empty() {
                return queue.wait_for_other_polls();
            }
            if !self.wait_for_launches(queue, &channels) {
                std::thread::sleep(Duration::from_millis(1));
            }
        }
        let message = "a watched block ended before the records of its launches could be read";
        self.record_entry(CaptureEntry::Notice(NoticeKind::Unfetched.with_message(message)));
    }
}

pub fn collect_launches(last_earlier_launch: u64) {
    let Some(layer) = Layer::get_if_connected() else { return };
    if HAS_FIXED_SELECTIONS.load(Relaxed) && layer.scope.selection() != layer.link.config.settings.selection {
        let message = "a program that was built before `import kernscope` traces only what the run selects";
        layer.record_entry(CaptureEntry::Notice(NoticeKind::Dropped.with_message(message)));
    }
    let numbers = last_earlier_launch + 1..=layer.link.counters().get_count(Counter::Launch);
    layer.watchdog.get_queues().iter().for_each(|queue| layer.collect_queue(queue, &numbers));
}
