//! Finds descendants that load a driver and never connect, such as a child that is started with its own environment.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use kernscope_capture::link::{ADDRESS_VARIABLE, is_driver_library};
use rustc_hash::FxHashMap;

use super::process_tree::{list_all_pids, list_ancestors};
use crate::embedded::LIBRARY_NAME;

/// Loading a driver and building a kernel take several times as long.
const MIN_SCAN_INTERVAL: Duration = Duration::from_millis(4);
/// The interval is at least this many times the duration of a scan.
const SCAN_BACKOFF: u32 = 20;
const MAX_NAMED_PROCESSES: usize = 5;

enum ProcessState {
    Unrelated,
    /// A descendant whose mappings are read again whenever its size changes.
    Unconnected {
        size: String,
    },
    /// A descendant that has connected, or that will when it makes a call.
    Covered,
}

#[derive(Default)]
pub struct EscapeDetector {
    /// The process that every watched one descends from.
    root_pid: u32,
    processes: FxHashMap<u32, ProcessState>,
    /// The program of each descendant that has a driver and no connection.
    escapes: BTreeMap<u32, String>,
    next_scan_time: Option<Instant>,
}

pub fn read_process_file(pid: u32, name: &str) -> String {
    String::from_utf8_lossy(&std::fs::read(format!("/proc/{pid}/{name}")).unwrap_or_default()).into_owned()
}

/// Returns the file name of each mapping of `pid`.
pub fn list_mapped_files(pid: u32) -> Vec<String> {
    read_process_file(pid, "maps")
        .lines()
        .filter_map(|line| Some(line.rsplit_once('/')?.1.to_owned()))
        .collect()
}

/// Whether `pid` can launch kernels that nothing will record.
fn has_escaped(pid: u32) -> bool {
    let names = list_mapped_files(pid);
    // A forked child has its parent's layer, and connects at its first call.
    if names.iter().any(|name| name == LIBRARY_NAME) {
        return false;
    }
    if names.iter().any(|name| name.starts_with(LIBRARY_NAME)) {
        let environment = read_process_file(pid, "environ");
        return !environment.is_empty() && !environment.contains(ADDRESS_VARIABLE);
    }
    names.iter().any(|name| is_driver_library(name))
}

impl EscapeDetector {
    pub fn new(root_pid: u32) -> Self {
        Self { root_pid, ..Self::default() }
    }

    pub fn mark_connected(&mut self, pid: u32) {
        self.processes.insert(pid, ProcessState::Covered);
        self.escapes.remove(&pid);
    }

    /// In milliseconds, until the next scan.
    pub fn get_poll_timeout(&self) -> u16 {
        let is_any_unconnected =
            self.processes.values().any(|state| matches!(state, ProcessState::Unconnected { .. }));
        let delay = self.next_scan_time.filter(|_| is_any_unconnected).map(|time| time - Instant::now());
        delay.and_then(|delay| (delay.as_millis() + 1).try_into().ok()).unwrap_or(u16::MAX)
    }

    fn is_descendant(&self, pid: u32) -> bool {
        let mut ancestors = list_ancestors(pid);
        let classify = |ancestor| match self.processes.get(&ancestor) {
            _ if ancestor == self.root_pid => Some(true),
            state => state.map(|state| !matches!(state, ProcessState::Unrelated)),
        };
        ancestors.find_map(classify).unwrap_or(false)
    }

    pub fn scan_descendants(&mut self) {
        let start_time = Instant::now();
        if self.next_scan_time.is_some_and(|time| start_time < time) {
            return;
        }

        let mut pids = Vec::from_iter(list_all_pids());
        pids.sort_unstable();
        self.processes.retain(|pid, _| pids.binary_search(pid).is_ok());
        for pid in pids {
            if !self.processes.contains_key(&pid) {
                let unconnected = ProcessState::Unconnected { size: String::new() };
                let state = if self.is_descendant(pid) { unconnected } else { ProcessState::Unrelated };
                self.processes.insert(pid, state);
            }
            if let Some(ProcessState::Unconnected { size }) = self.processes.get_mut(&pid) {
                let current_size = read_process_file(pid, "statm").split(' ').take(1).collect();
                if std::mem::replace(size, current_size) != *size && has_escaped(pid) {
                    self.escapes.insert(pid, read_process_file(pid, "comm").trim_end().to_owned());
                }
            }
        }
        self.next_scan_time = Some(start_time + MIN_SCAN_INTERVAL.max(SCAN_BACKOFF * start_time.elapsed()));
    }

    pub fn describe_escapes(&self) -> Option<String> {
        let named = self.escapes.iter().take(MAX_NAMED_PROCESSES);
        let names = Vec::from_iter(named.map(|(pid, program)| format!("{pid} (`{program}`)")));
        (!names.is_empty()).then(|| {
            format!(
                "{} process(es) loaded a driver and never connected, so their kernels ran unchecked: {}. A child that is started with its own environment needs OPENCL_LAYERS, LD_PRELOAD and the KERNSCOPE_* variables in it",
                self.escapes.len(),
                names.join(", ")
            )
        })
    }
}
