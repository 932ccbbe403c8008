//! A directory of kernel sources, which `programs/steps.c` builds and launches.

use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use super::drivers::{Capability, Driver};
use super::{
    KERNSCOPE, ProcessOutput, Run, add_default_timeout, compile_program, create_temp_directory, make_command,
    run_command,
};

pub const TRANSPORTS: [&str; 2] = ["--transport shared", "--transport copy"];

pub struct Project {
    directory: TempDir,
    driver: Driver,
    build_options: String,
}

impl Project {
    /// A project whose `k.cl` is `source`.
    pub fn new(source: impl AsRef<[u8]>) -> Self {
        Self {
            directory: create_temp_directory(),
            driver: Driver::from_environment(),
            build_options: String::new(),
        }
        .with_file("k.cl", source)
    }

    pub fn with_file(self, name: &str, text: impl AsRef<[u8]>) -> Self {
        std::fs::create_dir_all(self.get_path(name).parent().unwrap()).unwrap();
        std::fs::write(self.get_path(name), text).unwrap();
        self
    }

    pub fn with_driver(self, driver: Driver) -> Self {
        Self { driver, ..self }
    }

    pub fn with_capability(self, capability: Capability) -> Self {
        Self { driver: self.driver.fall_back_if_lacking(capability), ..self }
    }

    pub fn with_build_options(self, options: &str) -> Self {
        Self { build_options: options.to_owned(), ..self }
    }

    pub fn get_path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Returns a command that runs `program` in the project's directory and on its driver.
    pub fn make_command(&self, program: impl AsRef<Path>, arguments: &str) -> Command {
        let mut command = make_command(program.as_ref(), &Vec::from_iter(arguments.split_whitespace()));
        command.current_dir(self.directory.path()).env("BUILD_OPTIONS", &self.build_options);
        self.driver.configure_command(&mut command);
        command
    }

    pub fn make_host_command(&self, steps: &str) -> Command {
        self.make_command(compile_program("steps.c", &["-lOpenCL"]), steps)
    }

    /// Runs `steps` without Kernscope.
    pub fn run_without_kernscope(&self, steps: &str) -> ProcessOutput {
        run_command(&mut self.make_host_command(steps))
    }

    /// Runs `steps` under `kernscope run` with `options`.
    #[track_caller]
    pub fn run_steps(&self, steps: &str, options: &str) -> Run {
        let run = Run::from_command(&self.make_host_command(steps), &add_default_timeout(options));
        // Oclgrind names the kernel in each fault that it finds.
        assert!(!run.output.stderr.contains("\tKernel: "), "{}", run.output.stderr);
        run
    }

    /// Like [`Self::run_steps`], but asserts that the host program succeeds and that every site is instrumented.
    #[track_caller]
    pub fn run_checked(&self, steps: &str, options: &str) -> Run {
        let run = self.run_steps(steps, options);
        let is_successful = run.output.status <= 1
            && !["uninstrumented", "nothing-seen", "damaged", "unfetched"]
                .iter()
                .any(|kind| run.output.stderr.contains(&format!("notice[{kind}]")));
        assert!(
            is_successful,
            "{:?}, {}: {}{}",
            self.driver, self.build_options, run.output.stdout, run.output.stderr
        );
        run
    }

    /// Runs `kernscope` with `arguments` in the project's directory.
    pub fn run_kernscope(&self, arguments: &str) -> ProcessOutput {
        run_command(&mut self.make_command(KERNSCOPE, arguments))
    }

    /// Returns the JSON report of `capture`, a path relative to the project's directory.
    #[track_caller]
    pub fn read_report(&self, capture: &str) -> serde_json::Value {
        serde_json::from_str(&self.run_kernscope(&format!("report {capture} --format json")).expect_success())
            .unwrap()
    }

    /// Returns a `kernscope run` command with exactly `options`, for a test that chooses the capture directory itself.
    pub fn make_run_command(&self, steps: &str, options: &str) -> Command {
        let (mut supervised_command, host) =
            (self.make_command(KERNSCOPE, &format!("run {options} --")), self.make_host_command(steps));
        supervised_command.arg(host.get_program()).args(host.get_args());
        supervised_command
    }
}
