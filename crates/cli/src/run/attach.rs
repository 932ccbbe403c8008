//! Supervises a process that is already running, for `kernscope.start` in Python.
//!
//! That process runs this command with its own stderr as stdin. It gets the environment variables to set on stdout, or
//! an error on stderr. The supervisor then detaches, so that the program has no child that it did not start.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::process::Command;

use anyhow::{Context, Result, bail};
use kernscope_analysis::render::text::{self, Escaped};
use kernscope_capture::link::is_driver_library;
use kernscope_capture::{Run, Writer};
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::{self, ForkResult};

use super::escapes::{list_mapped_files, read_process_file};
use super::live_reporter::LiveReporter;
use super::pidfd::PidFd;
use super::process_tree::{self, get_zombie_status};
use super::session::{NO_CAPTURE_VARIABLE, Session, create_writer};
use super::supervisor::Supervisor;
use crate::config::RunConfig;
use crate::terminal;

fn write_environment(program: &Command) -> io::Result<()> {
    let mut out = io::stdout().lock();
    for (name, value) in program.get_envs() {
        out.write_all(&[name.as_bytes(), b"=", value.unwrap_or_default().as_bytes(), b"\0"].concat())?;
    }
    out.flush()
}

/// Returns false in the original process.
fn detach_process() -> Result<bool> {
    // SAFETY: this process has one thread.
    if let ForkResult::Parent { .. } = unsafe { unistd::fork() }? {
        return Ok(false);
    }
    unistd::setsid()?;
    SigSet::from(Signal::SIGXFSZ).thread_block()?;
    process_tree::raise_descriptor_limit();

    let null_device = File::options().read(true).write(true).open("/dev/null")?;
    unistd::dup2_stderr(io::stdin())?;
    unistd::dup2_stdin(&null_device)?;
    unistd::dup2_stdout(&null_device)?;
    Ok(true)
}

pub fn attach_to_process(config: RunConfig, pid: u32) -> Result<u8> {
    if let Some(driver) = list_mapped_files(pid).into_iter().find(|name| is_driver_library(name)) {
        bail!(
            "it is too late to start: the process has already loaded the driver {driver}, so its contexts cannot be seen. Start before the first OpenCL or CUDA call, and before importing a package that loads the driver; or use `kernscope run`"
        );
    }

    let session = Session::open(&config)?;
    let command = read_process_file(pid, "cmdline").split_terminator('\0').map(String::from).collect();
    let run = Run { command, job: None, settings: config.settings.clone() };
    let writer = match &config.output {
        Some(directory) => create_writer(&config, directory, &run)?,
        None => Writer::from_file(File::create("/dev/null")?, run.clone(), u64::MAX)?,
    };
    let mut program = Command::new("");
    session.configure_program(&mut program)?;
    if config.output.is_none() {
        program.env(NO_CAPTURE_VARIABLE, "1");
    }
    let pidfd = PidFd::open(pid);
    write_environment(&program)?;
    if !detach_process().context("cannot detach the supervisor")? {
        // The detached process owns the temporary directories.
        std::mem::forget(session);
        return Ok(0);
    }

    let color_mode = terminal::detect_color_mode(io::stderr());
    let reporter = LiveReporter::new(Some(color_mode), None).with_findings(false);
    let mut supervisor = Supervisor::new(&config, &run, writer, &session, reporter, pid);
    let mut is_running = true;
    while is_running || supervisor.get_first_pid().is_some() {
        supervisor.serve_requests(None);
        let exit_status = get_zombie_status(pid).or_else(|| pidfd.as_ref()?.get_exit_status());
        if is_running && (exit_status.is_some() || process_tree::has_exited(pid)) {
            supervisor.finalize_reaped_processes(exit_status.map(|status| (pid, status)).as_slice());
            is_running = false;
        } else if !is_running {
            supervisor.finalize_zombie_processes();
        }
    }

    let report = supervisor.finish_run().report;
    if report.has_errors()
        || !report.faults.is_empty()
        || !report.hangs.is_empty()
        || report.can_hide_errors()
    {
        terminal::write_stderr_line(text::format_report(&report, color_mode).to_string().trim_end());
        config.output.inspect(|directory| {
            terminal::write_stderr_line(format_args!(
                "kernscope: the capture is in {}",
                Escaped(directory.display())
            ))
        });
    }
    Ok(0)
}
