//! Reads this process's ancestors from `/proc`, for what a launcher's environment variables leave out.

use std::fs;

pub struct Process {
    pid: u32,
    parent_pid: u32,
    start_ticks: u64,
    pub name: String,
    pub has_terminal: bool,
}

impl Process {
    fn read(pid: u32) -> Option<Self> {
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        let (name, fields) = stat.split_once('(')?.1.rsplit_once(')')?;

        // proc_pid_stat(5) numbers the fields from 1, and the first after the name is 3.
        let get_field = |number: usize| fields.split_whitespace().nth(number - 3);
        Some(Self {
            pid,
            parent_pid: get_field(4)?.parse().ok()?,
            start_ticks: get_field(22)?.parse().ok()?,
            name: name.to_owned(),
            has_terminal: get_field(7)? != "0",
        })
    }

    fn read_strings(&self, file_name: &str) -> Option<Vec<String>> {
        let bytes = fs::read(format!("/proc/{}/{file_name}", self.pid)).ok()?;
        Some(String::from_utf8_lossy(&bytes).split_terminator('\0').map(String::from).collect())
    }

    pub fn read_arguments(&self) -> Vec<String> {
        self.read_strings("cmdline").unwrap_or_default()
    }

    /// Returns an id that no other process has, on any host.
    pub fn format_unique_id(&self) -> String {
        let boot_id = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        format!("{}:{}:{}", boot_id.trim(), self.pid, self.start_ticks)
    }
}

/// Returns this process, then its parent, and so on.
pub fn list_lineage() -> impl Iterator<Item = Process> {
    std::iter::successors(Process::read(std::process::id()), |process| Process::read(process.parent_pid))
}

/// Returns the process that set the variables `names`: the nearest ancestor that did not start with their values.
/// `None` if it is outside this process's container.
pub fn find_launcher(names: &[&str]) -> Option<Process> {
    let format_assignment = |name| Some(format!("{name}={}", std::env::var(name).ok()?));
    let assignments = Vec::from_iter(names.iter().filter_map(format_assignment));

    list_lineage().skip(1).find(|process| {
        process
            .read_strings("environ")
            .is_some_and(|environment| !assignments.iter().all(|assignment| environment.contains(assignment)))
    })
}
