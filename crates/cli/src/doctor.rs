//! `kernscope doctor`: runs a test kernel on each device and verifies the results.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use kernscope_analysis::Report;
use kernscope_analysis::render::text::Escaped;
use kernscope_capture::NoticeKind;
use kernscope_core::{ErrorFinding, Items, Settings};
use kernscope_runtime::cuda::{Driver, MARKER_KERNEL, Vendor};
use kernscope_runtime::opencl::driver::{Api, Device};
use opencl_sys::{CL_DEVICE_OPENCL_C_VERSION, CL_PLATFORM_NAME};

use crate::config::{ConfigFile, RunConfig, RunOptions};
use crate::run::{self, RunResult};
use crate::{embedded, opencl_host, terminal};

const WORK_ITEM_COUNT: usize = 4096;
const TRACED_ITEM_COUNT: u64 = 100;
const TIMEOUT: Duration = Duration::from_secs(60);

pub fn run_self_test(device: usize) -> Result<()> {
    let device = Api::get_system_loader()?
        .list_devices()?
        .into_iter()
        .nth(device)
        .context("the device is no longer available")?;
    let steps = [("report", WORK_ITEM_COUNT), ("follow", WORK_ITEM_COUNT)];
    let error_flags =
        opencl_host::run_kernels(device, include_str!("self_test.cl"), "", &steps, WORK_ITEM_COUNT)?;
    ensure!(
        error_flags.iter().all(|&flag| flag == 1),
        "KS_HAS_ERROR did not detect the previous launch's error"
    );
    Ok(())
}

/// Every fourth work item raises an error, with its own id negated.
fn is_expected_error(error: &ErrorFinding) -> bool {
    error.count == WORK_ITEM_COUNT as u64 / 4
        && error.samples.len() == Settings::default().keep as usize
        && error.samples.iter().all(|sample| {
            sample
                .values()
                .next()
                .is_some_and(|value| value.to_string() == format!("-{}", sample.work_item[0]))
        })
}

/// Returns `Ok` for each check that passed, and `Err` with a suggested fix for each that failed.
fn evaluate_checks(
    RunResult { report, status, shared_channel_count: shared_channels, .. }: &RunResult,
) -> Vec<Result<String, String>> {
    if report.notices.iter().any(|notice| notice.kind == NoticeKind::NothingSeen) {
        return vec![Err(format!(
            "layer: the OpenCL loader did not load it. {}",
            run::loader::format_advice()
        ))];
    }
    let check = |description: &str, has_passed: bool| {
        if has_passed {
            Ok(description.to_owned())
        } else {
            Err(format!("{description}; try --transport copy, or a newer driver"))
        }
    };
    let has_expected_errors = matches!(&report.errors[..], [error] if is_expected_error(error));
    let transport = match shared_channels {
        0 => "transport: copy, so the records of a launch that never completes are lost",
        _ => "transport: shared, so records survive a hang or a crash",
    };
    let mut results = vec![
        Ok("layer: loaded".to_owned()),
        check("errors: counted exactly, with their values", has_expected_errors),
        check("traces: selected on the device", report.counts.traces_kept == TRACED_ITEM_COUNT),
        check("KS_HAS_ERROR, and the program's own results", *status == 0),
        check(
            "events: with timestamps",
            report.kernel_times.get("report").is_some_and(|timing| timing.nanoseconds.is_some()),
        ),
        Ok(transport.to_owned()),
    ];
    results.extend(list_problems(report));
    results
}

fn list_problems(report: &Report) -> impl Iterator<Item = Result<String, String>> {
    let failures = report.failures.iter();
    let failures = failures
        .map(|failure| format!("{} returned {}: {}", failure.call, failure.status, failure.explanation));
    report.notices.iter().map(|notice| notice.message.clone()).chain(failures).map(Err)
}

fn evaluate_cuda_checks(RunResult { report, status, .. }: &RunResult) -> Vec<Result<String, String>> {
    let check = |description: &str, has_passed| {
        if has_passed { Ok(description.to_owned()) } else { Err(description.to_owned()) }
    };
    let timing = report.kernel_times.get(&*MARKER_KERNEL.to_string_lossy());
    let has_markers = !report.notices.iter().any(|notice| notice.kind == NoticeKind::Transport);
    let checks = [
        check("stand-in driver: loaded", !report.processes.is_empty()),
        check("a launch on each device", *status == 0),
        check(
            "events: with the kernel's name and timestamps",
            timing.is_some_and(|timing| timing.timed_count == timing.count),
        ),
        check("progress markers, which name the launch of a fault", timing.is_some() && has_markers),
    ];
    checks.into_iter().chain(list_problems(report)).collect()
}

/// The exit status must not depend on whether anything reads the output.
fn print(text: impl std::fmt::Display) -> Result<()> {
    terminal::print(text).or_else(|error| if terminal::is_broken_pipe(&error) { Ok(()) } else { Err(error) })
}

/// Runs this executable with `arguments`, prints what `evaluate` makes of the run, and returns whether all passed.
fn run_checks(
    title: impl std::fmt::Display,
    arguments: &[&str],
    evaluate: fn(&RunResult) -> Vec<Result<String, String>>,
    item: Option<Items>,
) -> Result<bool> {
    print(format_args!("\n{}\n", Escaped(title)))?;
    let temporary_directory = tempfile::tempdir()?;
    let options = RunOptions {
        output: Some(temporary_directory.path().to_owned()),
        item,
        timeout: Some(TIMEOUT),
        ..RunOptions::default()
    };
    let results = evaluate(&run::run_self_quietly(
        &RunConfig::from_options(options, ConfigFile::default()),
        arguments,
    )?);
    for result in &results {
        let (Ok(text) | Err(text)) = result;
        print(format_args!(
            "  {:<7}{}\n",
            if result.is_ok() { "ok" } else { "FAILS" },
            terminal::escape_lines(text)
        ))?;
    }
    Ok(results.iter().all(Result::is_ok))
}

fn check_device(index: usize, device: &Device) -> Result<bool> {
    let platform = device.get_platform_string(CL_PLATFORM_NAME)?;
    let version = device.get_info_string(CL_DEVICE_OPENCL_C_VERSION)?;
    let title = format!("{} ({platform}, {})", device.get_name(), version.trim());
    let items = format!("1-{TRACED_ITEM_COUNT}").parse()?;
    run_checks(title, &["self-test", &index.to_string()], evaluate_checks, Some(items))
}

pub fn check_devices() -> Result<u8> {
    print(format_args!(
        "Kernscope {}, with its layer in {}\n",
        env!("CARGO_PKG_VERSION"),
        embedded::extract_files()?.display()
    ))?;
    let has_cuda = Driver::get_or_load(Vendor::Cuda).is_ok();
    let mut status =
        u8::from(has_cuda && !run_checks("CUDA", &["cuda-self-test"], evaluate_cuda_checks, None)?);
    let devices = match Api::get_system_loader().and_then(Api::list_devices) {
        Ok(devices) => devices,
        Err(error) if has_cuda => {
            return print(format_args!("\nOpenCL is not tested: {error}\n")).map(|()| status);
        }
        Err(error) => return print(format_args!("\n  FAILS  {error}\n")).map(|()| 1),
    };
    for (index, device) in devices.iter().enumerate() {
        status |= u8::from(!check_device(index, device)?);
    }
    Ok(status)
}
