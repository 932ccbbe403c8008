//! The program and its descendants: signal forwarding, reaping and termination.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use kernscope_capture::ExitStatus;
use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, SigmaskHow, Signal, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;

const FORWARDED_SIGNALS: [Signal; 7] = [
    Signal::SIGHUP,
    Signal::SIGINT,
    Signal::SIGQUIT,
    Signal::SIGTERM,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
    Signal::SIGALRM,
];

pub struct ProcessTree {
    program_pid: Pid,
    signals: SignalFd,
    original_mask: SigSet,
    pub program_exit_status: Option<ExitStatus>,
    /// Whether any child or orphan is still alive.
    pub has_children: bool,
    /// Whether a forwarded signal arrived after the program exited.
    pub is_interrupted: bool,
}

pub fn list_all_pids() -> impl Iterator<Item = u32> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// Returns the fields of `/proc/PID/stat` from the state on, which is number 3 in proc_pid_stat(5).
fn read_status_fields(pid: u32) -> Option<String> {
    let stat = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
    // They follow the command name, which may contain any character.
    Some(String::from_utf8_lossy(&stat).rsplit(')').next()?.to_owned())
}

fn get_parent_pid(pid: u32) -> Option<u32> {
    read_status_fields(pid)?.split_whitespace().nth(1)?.parse().ok()
}

pub fn list_ancestors(pid: u32) -> impl Iterator<Item = u32> {
    std::iter::successors(get_parent_pid(pid), |&pid| get_parent_pid(pid))
}

/// Returns the exit status of a process whose threads have all ended, and that its parent has yet to reap.
pub fn get_zombie_status(pid: u32) -> Option<ExitStatus> {
    let fields = read_status_fields(pid)?;
    let get_field = |number: usize| fields.split_whitespace().nth(number - 3);
    (get_field(3)? == "Z" && get_field(20)? == "1").then_some(())?;
    Some(ExitStatus::from_wait_status(get_field(52)?.parse().ok()?))
}

/// Each traced process takes two descriptors.
pub fn raise_descriptor_limit() {
    getrlimit(Resource::RLIMIT_NOFILE)
        .and_then(|(_, hard)| setrlimit(Resource::RLIMIT_NOFILE, hard, hard))
        .ok();
}

/// Returns the child processes of this process.
fn list_children() -> Vec<Pid> {
    let children = list_all_pids().filter(|&pid| get_parent_pid(pid) == Some(std::process::id()));
    children.map(|pid| Pid::from_raw(pid as i32)).collect()
}

pub fn has_exited(pid: u32) -> bool {
    kill(Pid::from_raw(pid as i32), None) == Err(Errno::ESRCH)
}

impl ProcessTree {
    pub fn spawn(mut command: Command) -> io::Result<Self> {
        // Orphans are reparented to this process, so that it can wait for them or kill them.
        nix::sys::prctl::set_child_subreaper(true).ok();
        // With SIGXFSZ blocked, exceeding the file size limit is a write error, like a full disk.
        let blocked: SigSet =
            FORWARDED_SIGNALS.into_iter().chain([Signal::SIGCHLD, Signal::SIGXFSZ]).collect();
        let signals = SignalFd::with_flags(&blocked, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?;
        let original_mask = blocked.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        // SAFETY: restoring the default action installs no handler. If SIGCHLD were ignored, exit statuses would be
        // discarded.
        let original_sigchld_handler =
            unsafe { nix::sys::signal::signal(Signal::SIGCHLD, nix::sys::signal::SigHandler::SigDfl) }?;
        // SAFETY: both calls are async-signal-safe, and the handler is the inherited one.
        unsafe {
            command.pre_exec(move || {
                nix::sys::signal::signal(Signal::SIGCHLD, original_sigchld_handler)?;
                Ok(original_mask.thread_set_mask()?)
            })
        };
        let program_pid = Pid::from_raw(command.spawn()?.id() as i32);
        // The program has already inherited the original limit.
        raise_descriptor_limit();
        Ok(Self {
            program_pid,
            signals,
            original_mask,
            program_exit_status: None,
            has_children: true,
            is_interrupted: false,
        })
    }

    /// Forwards pending signals, and returns the processes that have exited since the last call.
    pub fn reap_children(&mut self) -> Vec<(u32, ExitStatus)> {
        while let Ok(Some(info)) = self.signals.read_signal() {
            let Some(signal) = FORWARDED_SIGNALS.into_iter().find(|&signal| signal as u32 == info.ssi_signo)
            else {
                continue;
            };
            // The terminal sends its signals to the whole process group, so the program already has them.
            let is_from_terminal =
                info.ssi_code == libc::SI_KERNEL && matches!(signal, Signal::SIGINT | Signal::SIGQUIT);
            match self.program_exit_status {
                None if !is_from_terminal => drop(kill(self.program_pid, signal)),
                None => {}
                Some(_) => self.is_interrupted = true,
            }
        }
        std::iter::from_fn(|| self.reap_child(libc::WNOHANG)).collect()
    }

    fn reap_child(&mut self, flags: i32) -> Option<(u32, ExitStatus)> {
        let mut status = 0;
        // SAFETY: `status` is a valid local. The `nix` wrapper for `waitpid` rejects real-time signals.
        let pid = unsafe { libc::waitpid(-1, &mut status, flags) };
        self.has_children = pid >= 0;
        let exit_status = ExitStatus::from_wait_status(status);
        if pid == self.program_pid.as_raw() {
            self.program_exit_status = Some(exit_status);
        }
        (pid > 0).then_some((pid as u32, exit_status))
    }

    /// Kills every descendant, one level of the tree at a time, and returns their exit statuses.
    pub fn kill_all(&mut self) -> Vec<(u32, ExitStatus)> {
        let mut exit_statuses = Vec::new();
        while self.has_children {
            let program_pid = self.program_exit_status.is_none().then_some(self.program_pid);
            let killed_count = list_children()
                .into_iter()
                .chain(program_pid)
                .filter(|&child| kill(child, Signal::SIGKILL).is_ok())
                .count();
            if killed_count == 0 {
                break;
            }
            exit_statuses.extend(self.reap_child(0));
            exit_statuses.extend(std::iter::from_fn(|| self.reap_child(libc::WNOHANG)));
        }
        exit_statuses
    }
}

impl AsFd for ProcessTree {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.signals.as_fd()
    }
}

impl Drop for ProcessTree {
    fn drop(&mut self) {
        // Discard pending signals: they were meant for the program, and must not kill this process before it prints the
        // report.
        while let Ok(Some(_)) = self.signals.read_signal() {}
        self.original_mask.thread_set_mask().ok();
    }
}
