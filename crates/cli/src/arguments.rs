//! The command-line arguments.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, Parser, ValueEnum};
use kernscope_core::{Items, Stages};

use crate::config::RunOptions;
use crate::fail_on::FailOn;
use crate::kernel_filter::KernelFilter;

/// Errors, traces and events from GPU kernels.
#[derive(Parser)]
#[command(name = "kernscope", version)]
pub enum Command {
    /// Run a program, write a capture, and report on stderr
    Run {
        #[command(flatten)]
        options: RunOptions,
        /// Config file with these options by their long names, and the catalog [default: kernscope.toml, if it exists]
        #[arg(long, value_name = "FILE")]
        config: Option<PathBuf>,
        /// The program and its arguments
        #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
        command: Vec<OsString>,
    },
    /// Print a capture's findings
    Report {
        #[command(flatten)]
        capture: CaptureArguments,
        /// Output format
        #[arg(long, value_enum, ignore_case = true, default_value = "text")]
        format: ReportFormat,
        /// Exit with 1 for these findings: errors, faults, failures, leaks, misuse, uninstrumented
        #[arg(long, value_name = "LIST")]
        fail_on: Option<FailOn>,
        /// The exit status for a finding that matches --fail-on
        #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..))]
        error_exitcode: u8,
    },
    /// Print a capture's trace records, by process, launch, item and work item
    Trace {
        #[command(flatten)]
        capture: CaptureArguments,
        /// Only these stages, such as 'score*,reduce'
        #[arg(long, value_name = "GLOBS")]
        stage: Option<Stages>,
        /// Only these items, such as 7,100-199
        #[arg(long, value_name = "ITEMS")]
        item: Option<Items>,
        /// Output format
        #[arg(long, value_enum, ignore_case = true, default_value = "text")]
        format: TraceFormat,
    },
    /// Print a capture's commands and user events, in creation order
    Events {
        #[command(flatten)]
        capture: CaptureArguments,
        #[command(flatten)]
        filter: EventFilter,
        /// Output format
        #[arg(long, value_enum, ignore_case = true, default_value = "text")]
        format: EventFormat,
    },
    /// Find where two runs' traces or snapshots first diverge; exits with 1 if they do
    Diff {
        /// The first run's capture directory
        left: PathBuf,
        /// The second run's capture directory
        right: PathBuf,
        /// Tolerance for floats, in units in the last place (ULPs)
        #[arg(long, value_name = "N", default_value_t = 0)]
        ulps: u64,
        /// Absolute tolerance: floats also agree if |left - right| <= X + Y * |right|
        #[arg(long, value_name = "X", default_value_t = 0.0, value_parser = parse_tolerance, allow_hyphen_values = true)]
        atol: f64,
        /// Relative tolerance, the Y of --atol
        #[arg(long, value_name = "Y", default_value_t = 0.0, value_parser = parse_tolerance, allow_hyphen_values = true)]
        rtol: f64,
        /// Compare only this rank of the two jobs
        #[arg(long, value_name = "N")]
        rank: Option<u32>,
        /// Output format
        #[arg(long, value_enum, ignore_case = true, default_value = "text")]
        format: DiffFormat,
    },
    /// Delete all but the newest captures in kernscope-captures, and list the deleted ones
    Clean {
        /// The number of captures to keep
        #[arg(long, value_name = "N", default_value_t = 5)]
        keep: usize,
    },
    /// Print kernscope.h, with the catalog's codes as constants
    Header {
        /// Config file with the catalog [default: kernscope.toml, if it exists]
        #[arg(long, value_name = "FILE")]
        config: Option<PathBuf>,
    },
    /// Write the header, the library, and files for pkg-config and CMake, for C, C++, CUDA and HIP
    Sdk {
        /// Output directory for include/ and lib/
        #[arg(value_name = "DIR")]
        directory: PathBuf,
        /// Config file with the catalog [default: kernscope.toml, if it exists]
        #[arg(long, value_name = "FILE")]
        config: Option<PathBuf>,
    },
    /// Run a faulty read aligner on an OpenCL device, and show what Kernscope finds
    Demo,
    /// Test each OpenCL and CUDA device, and suggest a fix for each failure
    Doctor,
    /// Print completions for a shell
    Completions {
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
    /// Write a man page for each command
    Man {
        /// Output directory, such as ~/.local/share/man/man1
        #[arg(value_name = "DIR")]
        directory: PathBuf,
    },
    /// Supervise a running process, for the Python module
    #[command(hide = true)]
    Attach {
        #[command(flatten)]
        options: RunOptions,
        #[arg(long)]
        config: Option<PathBuf>,
        pid: u32,
    },
    /// The program that `demo` runs
    #[command(hide = true)]
    DemoProgram { name: String },
    /// The program that `doctor` runs
    #[command(hide = true)]
    SelfTest { device: usize },
    #[command(hide = true)]
    CudaSelfTest,
}

#[derive(Args)]
pub struct CaptureArguments {
    /// The capture directory [default: the newest created from the working directory]
    pub capture: Option<PathBuf>,
    /// Only this rank of a job
    #[arg(long, value_name = "N")]
    pub rank: Option<u32>,
}

#[derive(Args)]
pub struct EventFilter {
    /// Only launches of these kernels, such as 'reduce*' or 'bin<int, 2>'
    #[arg(long, value_name = "GLOBS")]
    pub kernel: Option<KernelFilter>,
    /// Only these kinds or types, such as kernel,read_buffer or 'CL_COMMAND_*_IMAGE'
    #[arg(long = "type", value_name = "GLOBS", value_parser = parse_uppercase_globs)]
    pub kind: Option<Stages>,
    /// Only these states or statuses, such as queued,running or failed
    #[arg(long, value_name = "GLOBS", value_parser = parse_uppercase_globs, allow_hyphen_values = true)]
    pub status: Option<Stages>,
}

fn parse_tolerance(text: &str) -> Result<f64, String> {
    let tolerance = text.trim().parse().ok().filter(|tolerance| (0.0..f64::INFINITY).contains(tolerance));
    tolerance.ok_or_else(|| format!("`{text}` is not a finite number of 0 or more, such as 1e-6"))
}

fn parse_uppercase_globs(globs: &str) -> Result<Stages, kernscope_core::SelectionError> {
    globs.to_uppercase().parse()
}

#[derive(Clone, Copy, ValueEnum)]
pub enum ReportFormat {
    Text,
    Json,
    Html,
    Junit,
    Sarif,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum TraceFormat {
    Text,
    Jsonl,
    Parquet,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum EventFormat {
    Text,
    Jsonl,
    Parquet,
    Perfetto,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum DiffFormat {
    Text,
    Json,
    Html,
}
