//! A `kernscope run` process that a test interacts with while it runs.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command, Stdio};

use nix::sys::signal::{SigHandler, Signal, kill, killpg, signal};
use nix::unistd::Pid;

use super::ProcessOutput;
use super::drivers::apply_default_driver;

pub struct InteractiveRun {
    child: Child,
    stdin: ChildStdin,
    stdout: BufReader<ChildStdout>,
    stderr: BufReader<ChildStderr>,
    stderr_text: String,
}

impl InteractiveRun {
    /// Spawns `command` in a new process group, as a shell does.
    pub fn spawn(mut command: Command) -> Self {
        apply_default_driver(&mut command);
        command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        // Tests that run as a script's background job inherit an ignored SIGINT.
        // SAFETY: `signal` may be called between fork and exec, and the default action runs no handler.
        unsafe { command.pre_exec(|| Ok(signal(Signal::SIGINT, SigHandler::SigDfl).map(drop)?)) };
        let mut child = command.spawn().unwrap();
        Self {
            stdin: child.stdin.take().unwrap(),
            stdout: BufReader::new(child.stdout.take().unwrap()),
            stderr: BufReader::new(child.stderr.take().unwrap()),
            stderr_text: String::new(),
            child,
        }
    }

    pub fn get_pid(&self) -> Pid {
        Pid::from_raw(self.child.id() as i32)
    }

    pub fn read_stdout_line(&mut self) -> String {
        let mut line = String::new();
        self.stdout.read_line(&mut line).unwrap();
        line.trim_end().to_owned()
    }

    /// Reads stderr until a line contains `substring`, and returns that line.
    #[track_caller]
    pub fn wait_for_stderr(&mut self, substring: &str) -> String {
        loop {
            if let Some(line) = self.stderr_text.lines().find(|line| line.contains(substring)) {
                return line.to_owned();
            }
            assert_ne!(
                self.stderr.read_line(&mut self.stderr_text).unwrap(),
                0,
                "no `{substring}` in:\n{}",
                self.stderr_text
            );
        }
    }

    /// Resumes a program that is blocked on stdin by writing a newline.
    pub fn resume_program(&mut self) {
        self.stdin.write_all(b"\n").unwrap();
    }

    pub fn send_signal(&self, signal: Signal) {
        kill(self.get_pid(), signal).unwrap();
    }

    pub fn kill_and_wait(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }

    pub fn send_group_signal(&self, signal: Signal) {
        killpg(self.get_pid(), signal).unwrap();
    }

    /// Waits until every process that inherited stdout or stderr has exited.
    pub fn wait_for_exit(mut self) -> ProcessOutput {
        let mut stdout = String::new();
        self.stderr.read_to_string(&mut self.stderr_text).unwrap();
        self.stdout.read_to_string(&mut stdout).unwrap();
        let status = self.child.wait().unwrap().code().unwrap_or(-1);
        ProcessOutput { status, stdout, stderr: std::mem::take(&mut self.stderr_text) }
    }
}

impl Drop for InteractiveRun {
    fn drop(&mut self) {
        if std::thread::panicking() {
            killpg(self.get_pid(), Signal::SIGKILL).ok();
        }
    }
}
