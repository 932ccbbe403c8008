//! `kernscope run`.

mod attach;
mod channels;
mod core_dump;
mod escapes;
mod live_reporter;
pub mod loader;
mod pidfd;
mod process_tree;
mod proxy;
mod session;
mod stalls;
#[cfg(target_arch = "x86_64")]
pub mod stand_in;
mod supervisor;
mod symbols;
mod traced_process;
mod watches;

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
pub use attach::attach_to_process;
use kernscope_analysis::Report;
use kernscope_analysis::render::text::{self, Escaped};
use kernscope_capture::link::{Link, Message};
use kernscope_capture::{CaptureEntry, Job, NoticeKind, Run};
use live_reporter::LiveReporter;
use process_tree::ProcessTree;
use session::{Session, create_writer};
use supervisor::{Supervisor, SupervisorResult};

use crate::config::RunConfig;
use crate::fail_on::FailOn;
use crate::{captures, job, terminal};

pub struct RunResult {
    pub report: Report,
    /// The program's exit status, or the status for a timeout.
    pub status: u8,
    pub capture_directory: PathBuf,
    /// The number of channels that the device wrote directly in host memory.
    pub shared_channel_count: usize,
}

/// Notifies the enclosing `kernscope run`, if any, that it will not receive the program's records.
fn notify_outer_run(capture_directory: &Path) {
    if let Ok(Some(outer)) = Link::connect() {
        let capture_directory =
            std::path::absolute(capture_directory).unwrap_or_else(|_| capture_directory.to_owned());
        let message = format!(
            "a nested `kernscope run` captured the program; its records are only in {}",
            capture_directory.display()
        );
        outer.send(&Message::Entry(CaptureEntry::Notice(NoticeKind::Nested.with_message(message))));
        outer.mark_exiting();
    }
}

/// The inner `Err` is the exit status for a program that could not be started.
fn supervise_program(
    config: &RunConfig,
    command: &[OsString],
    job: Option<Job>,
    reporter: LiveReporter,
    on_start: impl FnOnce(&Path),
) -> Result<Result<RunResult, u8>> {
    let session = Session::open(config)?;
    let mut program = Command::new(&command[0]);
    session.configure_program(program.args(&command[1..]))?;
    let capture_directory = match &config.output {
        Some(capture_directory) => capture_directory.clone(),
        None => captures::create_directory(&command[0], job.as_ref())
            .context("cannot create a directory under kernscope-captures; specify one with -o")?,
    };
    let arguments = command.iter().map(|argument| argument.to_string_lossy().into_owned()).collect();
    let run = Run { command: arguments, job, settings: config.settings.clone() };
    let writer = create_writer(config, &capture_directory, &run)?;
    // A launcher may kill this process at any time, and a reader may ask for the newest capture during the run.
    on_start(&capture_directory);
    let process_tree = match ProcessTree::spawn(program) {
        Ok(process_tree) => process_tree,
        Err(error) => {
            terminal::write_stderr_line(format_args!(
                "kernscope: cannot run {}: {error}",
                Escaped(command[0].display())
            ));
            writer.discard();
            return Ok(Err(if error.kind() == ErrorKind::NotFound { 127 } else { 126 }));
        }
    };
    notify_outer_run(&capture_directory);
    // The supervisor adopts orphans, so every descendant's ancestors lead to it.
    let supervisor = Supervisor::new(config, &run, writer, &session, reporter, std::process::id());
    let (SupervisorResult { report, shared_channel_count }, status) =
        supervisor.run_to_completion(process_tree);
    Ok(Ok(RunResult { report, status, capture_directory, shared_channel_count }))
}

pub fn run_program(config: RunConfig, command: Vec<OsString>) -> Result<u8> {
    let (job, color_mode) = (job::detect_job(), terminal::detect_color_mode(io::stderr()));
    let rank = job.as_ref().map(|job| job.rank);
    let reporter =
        LiveReporter::new(Some(color_mode), rank).with_findings(!config.is_quiet || rank.is_some());
    let record_as_newest = |directory: &Path| drop(captures::record_newest_capture(directory));
    let has_several_ranks = job.as_ref().is_some_and(job::has_several_ranks);
    let result = supervise_program(&config, &command, job, reporter, record_as_newest);
    if result.is_err() && rank.is_some() {
        captures::record_missing_capture().ok();
    }
    let result = match result? {
        Ok(result) => result,
        Err(status) => return Ok(status),
    };
    // By default a rank's findings fail nothing, because the launcher would then abort the other ranks.
    let fail_on =
        config.fail_on.unwrap_or(if has_several_ranks { FailOn::default() } else { FailOn::RUN_DEFAULT });
    let status = if result.status == 0 && fail_on.matches(&result.report) {
        config.error_exit_status
    } else {
        result.status
    };
    if rank.is_some() || config.is_quiet && !result.report.has_findings() {
        return Ok(status);
    }

    let capture_directory = Escaped(result.capture_directory.display());
    let trace_hint = if result.report.counts.traces_kept > 0 {
        format!("; `kernscope trace {capture_directory}` prints its records")
    } else {
        String::new()
    };
    terminal::write_stderr_line(format_args!(
        "\n{}kernscope: the capture is in {capture_directory}{trace_hint}",
        text::format_report(&result.report, color_mode)
    ));
    Ok(status)
}

/// Runs the current executable with `arguments` under the supervisor, with no live output.
pub fn run_self_quietly(config: &RunConfig, arguments: &[&str]) -> Result<RunResult> {
    let command: Vec<_> =
        [std::env::current_exe()?.into()].into_iter().chain(arguments.iter().map(OsString::from)).collect();
    supervise_program(config, &command, None, LiveReporter::new(None, None), |_| ())?
        .ok()
        .context("kernscope cannot run itself")
}
