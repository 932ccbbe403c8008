//! Launches that ended their context or their process.

use std::sync::Arc;

use kernscope_capture::{
    Allocation, Argument, CaptureEntry, ExitStatus, Fault, FaultLocation, NameTable, Observer,
};
use kernscope_core::HostSite;
use kernscope_core::event::CommandKind;
use rustc_hash::FxHashSet;

use crate::Event;
use crate::events::EventState;

/// The signals with which a kernel on a CPU device ends its process.
const CRASH_SIGNALS: [&str; 4] = ["SIGSEGV", "SIGBUS", "SIGILL", "SIGFPE"];

#[derive(Clone, Debug, PartialEq)]
pub struct FaultCandidate {
    pub event: Event,
    pub arguments: Vec<Argument<Arc<HostSite>>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct FaultFinding {
    pub pid: u32,
    pub rank: Option<u32>,
    /// The API's name for the error, or the signal's.
    pub status: String,
    pub candidates: Vec<FaultCandidate>,
    /// Whether the program's own host code may be the cause too.
    pub may_be_host_code: bool,
    pub observer: Option<Observer<Arc<HostSite>>>,
    pub location: Option<FaultLocation>,
}

impl FaultFinding {
    /// Also drops the candidates that are launches of another kernel.
    fn set_location(&mut self, location: FaultLocation) {
        // The dump's name has the return type of a template.
        let is_dumped_kernel = |candidate: &FaultCandidate| {
            let name = location.kernel.as_deref().map(|name| name.trim_start_matches("void "));
            name.is_some() && name == candidate.event.name.as_deref()
        };
        if self.candidates.iter().any(is_dumped_kernel) {
            let is_graph =
                |candidate: &FaultCandidate| candidate.event.command_type.get_kind() == CommandKind::Graph;
            self.candidates.retain(|candidate| is_dumped_kernel(candidate) || is_graph(candidate));
        }
        self.location = Some(location);
    }

    /// The command that caused the fault, if no other can have.
    pub fn get_cause(&self) -> Option<&FaultCandidate> {
        match &self.candidates[..] {
            [cause] if !self.may_be_host_code => Some(cause),
            _ => None,
        }
    }
}

#[derive(Default)]
pub(crate) struct FaultLog {
    faults: Vec<Fault>,
    location: Option<FaultLocation>,
    cpu_queues: FxHashSet<u64>,
    has_crashed_in_host_code: bool,
}

fn resolve_argument(argument: &Argument, names: &NameTable) -> Argument<Arc<HostSite>> {
    let Argument { index, name, value, allocation } = argument.clone();
    let allocation = allocation.map(|Allocation { bytes, offset, allocated_at, freed_at }| Allocation {
        bytes,
        offset,
        allocated_at: names.get_host_site(allocated_at),
        freed_at: freed_at.map(|site| names.get_host_site(site)),
    });
    Argument { index, name, value, allocation }
}

impl FaultLog {
    #[inline]
    pub fn apply_entry(&mut self, entry: &CaptureEntry) {
        match entry {
            CaptureEntry::Fault(fault) => self.faults.push(Fault::clone(fault)),
            CaptureEntry::FaultLocation(location) => self.location = Some(FaultLocation::clone(location)),
            CaptureEntry::CpuQueue { id } => drop(self.cpu_queues.insert(*id)),
            CaptureEntry::CrashedInHostCode => self.has_crashed_in_host_code = true,
            _ => {}
        }
    }

    /// The faults that the process recorded. `find_event` returns a command that did not complete.
    pub fn build_findings<'a>(
        &self,
        names: &NameTable,
        find_event: impl Fn(u64) -> Option<&'a EventState>,
    ) -> Vec<FaultFinding> {
        let build_finding = |fault: &Fault| FaultFinding {
            pid: names.pid,
            rank: names.rank,
            status: fault.status.clone(),
            candidates: Vec::from_iter(fault.candidates.iter().filter_map(|candidate| {
                let arguments = candidate.arguments.iter().map(|argument| resolve_argument(argument, names));
                let event = find_event(candidate.id)?.to_event(names);
                Some(FaultCandidate { event, arguments: arguments.collect() })
            })),
            may_be_host_code: false,
            location: None,
            observer: fault.observer.clone().map(|Observer { call, host_site, last_launch }| Observer {
                call,
                host_site: names.get_host_site(host_site),
                last_launch,
            }),
        };
        let mut findings = Vec::from_iter(self.faults.iter().map(build_finding));
        findings
            .last_mut()
            .zip(self.location.clone())
            .into_iter()
            .for_each(|(last, location)| last.set_location(location));
        findings
    }

    /// The fault of a process that crashed with launches in flight on a CPU device, and could not record where.
    pub fn infer_fault(
        &self,
        names: &NameTable,
        exit_status: ExitStatus,
        pending: &[&EventState],
    ) -> Option<FaultFinding> {
        let status = exit_status.to_string();
        if self.has_crashed_in_host_code || !self.faults.is_empty() || !CRASH_SIGNALS.contains(&&*status) {
            return None;
        }

        let launches = pending.iter().filter(|EventState { command, .. }| {
            command.command_type.get_kind() == CommandKind::Kernel && self.cpu_queues.contains(&command.queue)
        });
        let candidates = Vec::from_iter(
            launches.map(|launch| FaultCandidate { event: launch.to_event(names), arguments: Vec::new() }),
        );
        (!candidates.is_empty()).then_some(FaultFinding {
            pid: names.pid,
            rank: names.rank,
            status,
            candidates,
            may_be_host_code: true,
            observer: None,
            location: None,
        })
    }
}
