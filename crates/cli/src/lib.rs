//! The `kernscope` command.

mod arguments;
mod captures;
mod clean;
mod config;
mod cuda_host;
mod demo;
mod doctor;
mod embedded;
mod fail_on;
mod job;
mod kernel_filter;
mod manual;
mod opencl_host;
mod output;
mod readers;
mod run;
mod sdk;
mod suppressions;
mod terminal;

use std::process::ExitCode;

use anyhow::Result;
use arguments::Command;
use clap::Parser;
use kernscope_analysis::diff::Tolerance;

/// The exit status for invalid arguments, an invalid config file or an unreadable capture.
const USAGE_EXIT_STATUS: u8 = 2;

fn execute_command(command: Command) -> Result<u8> {
    match command {
        Command::Run { options, config, command } => {
            run::run_program(config::RunConfig::resolve(options, config)?, command)
        }
        Command::Report { capture, format, fail_on, error_exitcode } => {
            readers::print_report(&capture, format, fail_on, error_exitcode)
        }
        Command::Trace { capture, stage, item, format } => {
            readers::print_traces(&capture, stage, item, format)
        }
        Command::Events { capture, filter, format } => readers::print_events(&capture, &filter, format),
        Command::Diff { left, right, ulps, atol, rtol, rank, format } => {
            let tolerance = Tolerance { max_ulps: ulps, absolute: atol, relative: rtol };
            readers::print_diff([left, right], tolerance, rank, format)
        }
        Command::Clean { keep } => clean::delete_old_captures(keep).map(|()| 0),
        Command::Header { config } => {
            terminal::print(embedded::generate_header(&config::read_file(config)?.catalog)).map(|()| 0)
        }
        Command::Sdk { directory, config } => {
            sdk::write_files(&directory, &config::read_file(config)?.catalog).map(|()| 0)
        }
        Command::Demo => demo::run_demo(),
        Command::Doctor => doctor::check_devices(),
        Command::Completions { shell } => manual::print_completions(shell).map(|()| 0),
        Command::Man { directory } => manual::write_man_pages(&directory).map(|()| 0),
        Command::DemoProgram { name } => demo::run_program(&name).map(|()| 0),
        Command::Attach { options, config, pid } => {
            run::attach_to_process(config::RunConfig::resolve(options, config)?, pid)
        }
        Command::CudaSelfTest => cuda_host::launch_on_each_device().map(|()| 0),
        Command::SelfTest { device } => doctor::run_self_test(device).map(|()| 0),
    }
}

/// Runs the subcommand that the process's arguments name.
pub fn run_from_arguments() -> ExitCode {
    ExitCode::from(execute_command(Command::parse()).unwrap_or_else(|error| {
        if terminal::is_broken_pipe(&error) {
            return 0;
        }
        terminal::write_stderr_line(format_args!(
            "kernscope: {}",
            terminal::escape_lines(&format!("{error:#}"))
        ));
        USAGE_EXIT_STATUS
    }))
}
