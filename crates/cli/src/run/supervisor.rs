//! The event loop that serves the traced processes until all have exited.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use kernscope_analysis::{Report, ReportBuilder};
use kernscope_capture::link::{ClientConnection, Listener, Request, get_live_address};
use kernscope_capture::{CaptureEntry, ExitStatus, NoticeKind, Run, Writer};
use nix::poll::{PollFd, PollFlags, poll};

use super::channels::SharedChannel;
use super::escapes::EscapeDetector;
use super::live_reporter::LiveReporter;
use super::loader;
use super::process_tree::{self, ProcessTree};
use super::session::Session;
use super::symbols::Symbolizer;
use super::traced_process::{Recorder, TracedProcess};
use super::watches::{ExcerptSettings, WatchList};
use crate::config::RunConfig;

/// Ring buffers are polled, so that a write needs no system call. The interval is short while they are active, and
/// longer when idle.
const BUSY_POLL_MILLISECONDS: u16 = 1;
const IDLE_POLL_MILLISECONDS: u16 = 16;
const INSPECTION_INTERVAL: Duration = Duration::from_millis(100);
/// How long after the program exits a remaining descendant may still connect to the supervisor.
const GRACE_PERIOD: Duration = Duration::from_secs(2);
const TIMEOUT_EXIT_STATUS: u8 = 124;

pub struct Supervisor<'a> {
    config: &'a RunConfig,
    session: &'a Session,
    /// Where the readers of a live capture connect.
    reader_listener: Option<Listener>,
    poll_timeout: u16,
    next_inspection_time: Instant,
    recorder: Recorder,
    processes: Vec<TracedProcess>,
    escape_detector: EscapeDetector,
    has_any_connected: bool,
    shared_channel_count: usize,
    timed_out: bool,
}

impl<'a> Supervisor<'a> {
    /// Every process to watch descends from `root_pid`.
    pub fn new(
        config: &'a RunConfig,
        run: &Run,
        writer: Writer,
        session: &'a Session,
        reporter: LiveReporter,
        root_pid: u32,
    ) -> Self {
        let mut findings = ReportBuilder::default();
        findings.begin_run(run);
        findings.add_suppressions(&config.suppressions);
        let reader_listener =
            writer.get_path().and_then(|path| get_live_address(path).and_then(Listener::bind_to).ok());
        let excerpt_settings = ExcerptSettings {
            run: run.clone(),
            suppressions: config.suppressions.clone(),
            limit: config.max_capture,
        };
        let recorder = Recorder {
            writer,
            findings,
            symbols: Symbolizer::new(super::loader::get_user_layers()),
            reporter,
            watches: WatchList::new(excerpt_settings),
        };
        Self {
            config,
            session,
            reader_listener,
            poll_timeout: BUSY_POLL_MILLISECONDS,
            next_inspection_time: Instant::now(),
            recorder,
            processes: Vec::new(),
            escape_detector: EscapeDetector::new(root_pid),
            has_any_connected: false,
            shared_channel_count: 0,
            timed_out: false,
        }
    }

    fn record_notice(&mut self, kind: NoticeKind, message: String) {
        let notice = kind.with_message(message);
        self.recorder.writer.write_run_entry(&CaptureEntry::Notice(notice.clone()));
        self.recorder.findings.add_notice(notice);
    }

    fn handle_request(&mut self, client: &ClientConnection) -> std::io::Result<()> {
        match client.read_request()? {
            Request::Hello { image_id: image, program } => {
                // A different `image` means that the process called `exec`, which ended its previous program.
                self.finalize_processes(|process| process.pid == client.pid && process.image != image);
                let index = match self.processes.iter().position(|process| process.pid == client.pid) {
                    Some(index) => index,
                    None => {
                        let ring = ClientConnection::create_ring()?;
                        // An ancestor may have just started or ended a watch.
                        self.drain_messages();
                        let find_process = |pid| self.processes.iter().find(|process| process.pid == pid);
                        let ancestors =
                            Vec::from_iter(process_tree::list_ancestors(client.pid).filter_map(find_process));
                        let process = TracedProcess::new(
                            &mut self.recorder,
                            client.pid,
                            image,
                            program,
                            ring,
                            &ancestors,
                        );
                        self.processes.push(process);
                        self.processes.len() - 1
                    }
                };
                self.has_any_connected = true;
                self.escape_detector.mark_connected(client.pid);
                client.send_config(&self.session.config, &self.processes[index].ring_descriptor)
            }
            Request::Channel { id, layout, is_shared: is_live } => {
                // A process that gets no response, such as a forked child, falls back to private memory.
                if let Some(process) = self.processes.iter_mut().find(|watched| watched.pid == client.pid) {
                    process.channels.insert(
                        id,
                        SharedChannel::new(client.send_channel_memory(layout.word_count())?, layout, is_live),
                    );
                    self.shared_channel_count += usize::from(is_live);
                }
                Ok(())
            }
            Request::Flush => {
                for process in &mut self.processes {
                    process.drain_messages(&mut self.recorder);
                    process.record_launch_counts(&mut self.recorder);
                }
                self.recorder.writer.flush_summed_errors();
                let length = self
                    .recorder
                    .writer
                    .get_path()
                    .map_or(Ok(0), |path| path.metadata().map(|file| file.len()));
                // The reader may have gone, which loses nothing.
                length.and_then(|length| client.send_file_length(length)).ok();
                Ok(())
            }
            Request::FinishWatch { id } => {
                // A child that has just crashed has records that only this recovers.
                self.finalize_processes(|process| process_tree::has_exited(process.pid));
                self.drain_messages();
                let owner = self.processes.iter().find(|process| process.pid == client.pid);
                let owner = owner.ok_or_else(|| std::io::Error::other("the process is not connected"));
                client.send_excerpt(owner.and_then(|owner| owner.finish_watch(&mut self.recorder, id)))
            }
        }
    }

    /// Returns whether any process had a message.
    fn drain_messages(&mut self) -> bool {
        self.processes
            .iter_mut()
            .fold(false, |is_busy, process| process.drain_messages(&mut self.recorder) | is_busy)
    }

    /// Returns the pid of a connected process that has not ended.
    pub fn get_first_pid(&self) -> Option<u32> {
        self.processes.first().map(|process| process.pid)
    }

    fn finalize_processes(&mut self, has_exited: impl Fn(&TracedProcess) -> bool) {
        for process in self.processes.extract_if(.., |watched| has_exited(watched)) {
            if let Some(directory) = &self.session.config.core_dump_directory {
                process.record_core_dump(&mut self.recorder, directory);
            }
            process.finalize_process(&mut self.recorder, self.timed_out);
        }
    }

    pub fn finalize_reaped_processes(&mut self, exit_statuses: &[(u32, ExitStatus)]) {
        for process in &mut self.processes {
            process.exit_status = exit_statuses
                .iter()
                .find(|(pid, _)| *pid == process.pid)
                .map(|&(_, exit_status)| exit_status);
        }
        self.finalize_processes(|process| process.exit_status.is_some());
    }

    /// The parent of a zombie may never reap it.
    pub fn finalize_zombie_processes(&mut self) {
        self.finalize_processes(|process| process_tree::get_zombie_status(process.pid).is_some());
    }

    fn inspect_processes(&mut self) {
        self.processes
            .iter_mut()
            .for_each(|process| process.inspect_state(&mut self.recorder, self.config.hang_after));
        self.finalize_processes(|process| process_tree::has_exited(process.pid));
        self.recorder.writer.flush();
    }

    /// Waits briefly for a request or for `other_source`, and handles all that has arrived.
    pub fn serve_requests(&mut self, other_source: Option<BorrowedFd>) {
        let listeners = [&self.session.listener].into_iter().chain(&self.reader_listener);
        let sources = listeners.map(Listener::as_fd).chain(other_source);
        poll(
            &mut Vec::from_iter(sources.map(|source| PollFd::new(source, PollFlags::POLLIN))),
            self.poll_timeout.min(self.escape_detector.get_poll_timeout()),
        )
        .ok();
        while let Some(client) =
            self.session.listener.accept().or_else(|| self.reader_listener.as_ref()?.accept())
        {
            match self.handle_request(&client) {
                Ok(()) => self.poll_timeout = 0,
                Err(error) => self.record_notice(
                    NoticeKind::Uninstrumented,
                    format!("cannot handle a request from process {}: {error}", client.pid),
                ),
            }
        }

        self.poll_timeout = if self.drain_messages() {
            BUSY_POLL_MILLISECONDS
        } else {
            IDLE_POLL_MILLISECONDS.min(self.poll_timeout + 1)
        };
        self.escape_detector.scan_descendants();
        let now = Instant::now();
        if now >= self.next_inspection_time {
            self.inspect_processes();
            // Back off, so that analyzing a long dependency chain takes at most about a tenth of the supervisor's time.
            self.next_inspection_time = Instant::now() + INSPECTION_INTERVAL.max(10 * now.elapsed());
        }
        self.recorder.reporter.report_new_findings(&self.recorder.findings);
    }

    /// Serves requests until the run ends. Returns whether to kill the remaining processes of `process_tree`.
    fn run_event_loop(&mut self, process_tree: &mut ProcessTree) -> bool {
        let start_time = Instant::now();
        let mut program_exit_time = None;
        let mut has_reported_wait = false;
        loop {
            self.serve_requests(Some(process_tree.as_fd()));
            self.finalize_reaped_processes(&process_tree.reap_children());

            let now = Instant::now();
            match process_tree.program_exit_status {
                Some(_) if !process_tree.has_children || process_tree.is_interrupted => return true,
                _ if self.config.timeout.is_some_and(|timeout| now - start_time >= timeout) => {
                    self.timed_out = true;
                    return true;
                }
                Some(_) if now - *program_exit_time.get_or_insert(now) >= GRACE_PERIOD => {
                    match self.processes.first() {
                        Some(process) if !std::mem::replace(&mut has_reported_wait, true) => {
                            self.recorder.reporter.report_message(format_args!(
                                "the program has exited; waiting for its descendant process {}",
                                process.pid
                            ));
                        }
                        Some(_) => {}
                        None => return false,
                    }
                }
                _ => {}
            }
        }
    }

    /// Returns the program's exit status too, or that for a timeout.
    pub fn run_to_completion(mut self, mut process_tree: ProcessTree) -> (SupervisorResult, u8) {
        if self.run_event_loop(&mut process_tree) {
            self.finalize_reaped_processes(&process_tree.kill_all());
        } else {
            let message = "the program left processes running, and their further activity is not captured";
            self.record_notice(NoticeKind::LeftRunning, message.to_owned());
        }
        let exit_status = process_tree.program_exit_status.filter(|_| !self.timed_out);
        (self.finish_run(), exit_status.map_or(TIMEOUT_EXIT_STATUS, ExitStatus::to_exit_code))
    }

    pub fn finish_run(mut self) -> SupervisorResult {
        self.finalize_processes(|_| true);
        if let Some(timeout) = self.config.timeout.filter(|_| self.timed_out) {
            self.record_notice(
                NoticeKind::Timeout,
                format!("the program was killed after {} s by --timeout", timeout.as_secs_f64()),
            );
        }
        self.recorder.reporter.report_new_findings(&self.recorder.findings);
        if self.has_any_connected {
            let message = self.escape_detector.describe_escapes();
            message.into_iter().for_each(|message| self.record_notice(NoticeKind::Uninstrumented, message));
        } else {
            let message = format!(
                "no process connected to Kernscope, so nothing was checked. Either the program did not use OpenCL, CUDA or the library, or it found no driver (see `kernscope doctor`), or the layer was not loaded. {}",
                loader::format_advice()
            );
            self.record_notice(NoticeKind::NothingSeen, message);
        }
        if !self.config.settings.checks.is_empty() && self.recorder.findings.lacks_automatic_sites() {
            let message = "`--check` found nothing to check. It applies to kernels in OpenCL C and WGSL, and not to CUDA, HIP or host code";
            self.record_notice(NoticeKind::Unchecked, message.to_owned());
        }
        if self.config.snapshot_kernels.is_some() && self.recorder.findings.get_snapshot_count() == 0 {
            let message =
                "--snapshot recorded nothing: no OpenCL or CUDA kernel that matches it was launched";
            self.record_notice(NoticeKind::Snapshot, message.to_owned());
        }
        self.recorder.writer.finish();
        if let Some(cause) = self.recorder.writer.error() {
            let message = format!(
                "the capture is truncated, because a write failed: {cause}. This report is complete, except for the trace records counted as dropped"
            );
            self.recorder.reporter.report_message(&message);
            self.recorder.findings.add_notice(NoticeKind::MaxCapture.with_message(message));
        }
        SupervisorResult {
            report: self.recorder.findings.into_report(),
            shared_channel_count: self.shared_channel_count,
        }
    }
}

pub struct SupervisorResult {
    pub report: Report,
    pub shared_channel_count: usize,
}
