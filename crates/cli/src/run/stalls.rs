//! Detects stalled waits in a process. A wait makes progress whenever the root event of its dependency chain changes.

use std::time::{Duration, Instant};

use kernscope_analysis::Hang;
use kernscope_capture::{CaptureEntry, Wait, Waiter};
use rustc_hash::FxHashMap;

struct PendingWait {
    wait: Wait,
    /// The time of the last progress. `None` until the wait is first inspected.
    last_progress: Option<Instant>,
    root_event: Option<u64>,
    is_stalled: bool,
}

#[derive(Default)]
pub struct StallDetector(FxHashMap<Waiter, PendingWait>);

impl StallDetector {
    /// A polling loop calls this repeatedly with the same `waiter`, and counts as one wait.
    pub fn begin_wait(&mut self, waiter: Waiter, wait: Wait) {
        match self.0.get_mut(&waiter) {
            Some(pending) => pending.wait = wait,
            None => drop(self.0.insert(
                waiter,
                PendingWait { wait, last_progress: None, root_event: None, is_stalled: false },
            )),
        }
    }

    pub fn end_wait(&mut self, waiter: Waiter) -> Option<CaptureEntry> {
        self.0.remove(&waiter)?.is_stalled.then_some(CaptureEntry::Resumed { waiter })
    }

    /// Returns a capture entry for each wait that has stalled or resumed, with the diagnosis of each stalled one.
    pub fn check_waits(
        &mut self,
        timeout: Duration,
        explain: impl Fn(&Wait, f64) -> Option<Hang>,
    ) -> Vec<(CaptureEntry, Option<Hang>)> {
        let mut entries = Vec::new();
        for (&waiter, pending) in &mut self.0 {
            // Most waits end before the next inspection, and are never analyzed.
            let Some(elapsed) = pending.last_progress.map(|last_progress| last_progress.elapsed()) else {
                pending.last_progress = Some(Instant::now());
                continue;
            };
            let hang = explain(&pending.wait, elapsed.as_secs_f64());
            // A wait with no incomplete root event is about to return.
            let has_progressed = hang.as_ref().map(|hang| hang.get_root_event().id).is_none_or(|root| {
                pending.root_event.replace(root).is_some_and(|previous_root| previous_root != root)
            });
            if has_progressed {
                pending.last_progress = Some(Instant::now());
                entries.extend(
                    std::mem::take(&mut pending.is_stalled)
                        .then_some((CaptureEntry::Resumed { waiter }, None)),
                );
            } else if elapsed >= timeout && !pending.is_stalled {
                pending.is_stalled = true;
                entries.push((pending.to_stalled_entry(waiter), hang));
            }
        }
        entries
    }

    /// Returns the final capture entries for the waits that never returned: the stalled ones, or all if `include_all`
    /// is set.
    pub fn get_pending_entries(&self, include_all: bool) -> Vec<CaptureEntry> {
        self.0
            .iter()
            .filter(|(_, pending)| include_all || pending.is_stalled)
            .map(|(&waiter, pending)| pending.to_stalled_entry(waiter))
            .collect()
    }
}

impl PendingWait {
    fn to_stalled_entry(&self, waiter: Waiter) -> CaptureEntry {
        CaptureEntry::Stalled {
            waiter,
            wait: self.wait.clone(),
            seconds: self.last_progress.map_or(0.0, |last_progress| last_progress.elapsed().as_secs_f64()),
        }
    }
}
