//! The state of one process, updated from its capture entries.

use std::collections::BTreeMap;

use kernscope_capture::{CaptureEntry, CommandWork, ExitStatus, LaunchCounts, NameTable, Wait, Waiter};
use kernscope_core::event::ApiCommand;
use kernscope_core::{Catalog, Selection};
use rustc_hash::FxHashMap;

use crate::callbacks::CallbackLog;
use crate::events::EventLog;
use crate::failures::FailedEvents;
use crate::faults::FaultLog;
use crate::leaks::ObjectTracker;
use crate::{FaultFinding, Hang, hangs};

#[derive(Default)]
pub(crate) struct ProcessState {
    pub names: NameTable,
    pub program: String,
    /// `None` until the process ends.
    pub finished: Option<bool>,
    pub exit_status: Option<ExitStatus>,
    pub launch_counts: Option<LaunchCounts>,
    pub catalog: Catalog,
    /// The run's selection, followed by any that the program set itself.
    pub selections: Vec<Selection>,
    pub event_log: EventLog,
    pub objects: ObjectTracker,
    pub failures: FailedEvents,
    pub callbacks: CallbackLog,
    pub stalled_waits: BTreeMap<Waiter, (Wait, f64)>,
    /// By command type and kernel name.
    pub timings: FxHashMap<(ApiCommand, u32), Timing>,
    faults: FaultLog,
    last_flushed_ids: FxHashMap<u64, u64>,
}

impl ProcessState {
    #[inline]
    pub fn apply_entry(&mut self, entry: &CaptureEntry) {
        self.names.apply_entry(entry);
        self.apply_event_entry(entry);
        self.faults.apply_entry(entry);
        self.objects.apply_entry(entry, &self.names);
        self.callbacks.apply_entry(entry);
        match entry {
            CaptureEntry::Process { program, .. } => self.program.clone_from(program),
            CaptureEntry::ProcessEnded { finished } => self.finished = Some(*finished),
            CaptureEntry::ExitStatus(status) => self.exit_status = Some(*status),
            CaptureEntry::LaunchCounts(counts) => self.launch_counts = Some(*counts),
            CaptureEntry::Catalog(catalog) => self.catalog.fill_from(catalog),
            CaptureEntry::Selected(selection) if !self.selections.contains(selection) => {
                self.selections.push(selection.clone())
            }
            CaptureEntry::Flushed { queue, last } => drop(self.last_flushed_ids.insert(*queue, *last)),
            CaptureEntry::Stalled { waiter, wait, seconds } => {
                drop(self.stalled_waits.insert(*waiter, (wait.clone(), *seconds)))
            }
            CaptureEntry::Resumed { waiter } => drop(self.stalled_waits.remove(waiter)),
            _ => {}
        }
    }

    #[inline]
    fn apply_event_entry(&mut self, entry: &CaptureEntry) {
        let Some(event) = self.event_log.apply_entry(entry) else { return };
        if let CaptureEntry::Ended { state, times, .. } = entry {
            let (name, bytes) = match event.command.work {
                CommandWork::Kernel { name, .. } => (Some(name), 0),
                CommandWork::Bytes(bytes) => (Some(0), bytes),
                CommandWork::None | CommandWork::User { .. } => (None, 0),
            };
            if state.is_failure() {
                self.failures.add_event(event, &self.names);
            } else if let Some(name) = name {
                let nanoseconds = times.map(|times| times.ended.saturating_sub(times.started));
                self.timings.entry((event.command.command_type, name)).or_default().accumulate(Timing {
                    count: 1,
                    timed_count: nanoseconds.is_some().into(),
                    nanoseconds,
                    bytes,
                });
            }
        }
        if event.has_ended {
            let id = event.command.id;
            self.event_log.events.remove(&id);
        }
    }

    pub fn build_fault_findings(&self) -> Vec<FaultFinding> {
        let find_event = |id| self.event_log.events.get(&id).or_else(|| self.failures.find_event(id));
        let mut faults = self.faults.build_findings(&self.names, find_event);
        faults.extend(self.exit_status.and_then(|exit_status| {
            self.faults.infer_fault(&self.names, exit_status, &self.event_log.get_pending_events())
        }));
        faults
    }

    pub fn diagnose_wait(&self, wait: &Wait, seconds: f64) -> Option<Hang> {
        let state = hangs::WaitState {
            pending: &self.event_log.get_pending_events(),
            flushed: &self.last_flushed_ids,
            names: &self.names,
            callbacks: &self.callbacks,
            failures: &self.failures,
        };
        state.diagnose_wait(wait, seconds)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Timing {
    pub count: u64,
    /// Only a sample of CUDA launches has timestamps.
    pub timed_count: u64,
    /// The total of the timed commands. `None` if there are none.
    pub nanoseconds: Option<u64>,
    pub bytes: u64,
}

impl Timing {
    /// Scales the time of the timed commands to all of them.
    pub fn estimate_total_time(&self) -> Option<u64> {
        let total =
            u128::from(self.nanoseconds?) * u128::from(self.count) / u128::from(self.timed_count.max(1));
        Some(total.try_into().unwrap_or(u64::MAX))
    }

    pub(crate) fn accumulate(&mut self, other: Self) {
        self.count += other.count;
        self.timed_count += other.timed_count;
        self.nanoseconds = self.nanoseconds.into_iter().chain(other.nanoseconds).reduce(u64::saturating_add);
        self.bytes = self.bytes.saturating_add(other.bytes);
    }
}
