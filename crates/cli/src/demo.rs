//! `kernscope demo`: finds a bug in a kernel that has no macro, and then one in a small read aligner.

#[path = "../../../examples/align/batch.rs"]
mod batch;

use std::io;

use anyhow::{Context, Result, bail};
use kernscope_analysis::TraceFilter;
use kernscope_analysis::render::text::{self, Escaped};
use kernscope_analysis::render::traces::{self, Format};
use kernscope_capture::Capture;
use kernscope_core::{CatalogEntry, Checks, Stages};
use kernscope_runtime::opencl::driver::{Api, Device};

use crate::config::{ConfigFile, RunConfig, RunOptions};
use crate::output::Output;
use crate::run::RunResult;
use crate::terminal::{detect_color_mode, print};
use crate::{captures, opencl_host, run};

const ALIGNER_SOURCE: &str =
    concat!("#line 1 \"align.h\"\n", include_str!("../../../examples/align/align.h"));
const BIN_COUNT: usize = 16;
const VALUE_COUNT: usize = 1000;

/// Runs the OpenCL program `name`, which is `histogram` or `aligner`.
pub fn run_program(name: &str) -> Result<()> {
    let device = Api::get_system_loader()?.list_devices()?.swap_remove(0);
    if name == "histogram" { run_histogram(device) } else { run_aligner(device) }
}

fn run_histogram(device: Device) -> Result<()> {
    let steps = [("clear", BIN_COUNT), ("histogram", VALUE_COUNT)];
    let bins = opencl_host::run_kernels(device, include_str!("demo.cl"), "", &steps, BIN_COUNT)?;
    print(format_args!("The bins hold {} of {VALUE_COUNT} values\n\n", bins.iter().sum::<u32>()))
}

fn run_aligner(device: Device) -> Result<()> {
    print(format_args!("Aligning {} reads on {}\n", batch::READS, Escaped(device.get_name())))?;
    let result = opencl_host::run_kernels(
        device,
        ALIGNER_SOURCE,
        "-DALIGN_OPENCL",
        &batch::STEPS,
        batch::BATCH_WORDS,
    )?;
    print(format_args!("{}\n\n", batch::format_summary(&result)))
}

/// Runs the program `name` under the supervisor, and prints its report.
fn report_program(name: &str, config: &RunConfig) -> Result<RunResult> {
    let result = run::run_self_quietly(config, &["demo-program", name])?;
    if result.status != 0 {
        bail!("the {name} did not run; run `kernscope doctor` to find what is missing");
    }
    print(text::format_report(&result.report, detect_color_mode(io::stdout())))?;
    Ok(result)
}

fn show_automatic_check() -> Result<()> {
    print(format_args!("First, a histogram with no macro in it, under `kernscope run --check all`.\n\n"))?;
    let directory = tempfile::tempdir()?;
    let options = RunOptions {
        output: Some(directory.path().to_owned()),
        check: Some(Checks::ALL),
        ..RunOptions::default()
    };
    report_program("histogram", &RunConfig::from_options(options, ConfigFile::default())).map(drop)
}

pub fn run_demo() -> Result<u8> {
    show_automatic_check()?;
    print(format_args!(
        "\nNext, a read aligner whose kernels raise errors and trace their work with macros.\n\n"
    ))?;

    // Fall back to a temporary directory if the working directory is not writable.
    let temporary_directory = tempfile::tempdir()?;
    let persistent_directory = captures::create_directory("demo".as_ref(), None).ok();
    let output = Some(persistent_directory.clone().unwrap_or_else(|| temporary_directory.path().to_owned()));
    let mut config = RunConfig::from_options(
        RunOptions { output, trace: Some(Stages::all()), ..RunOptions::default() },
        ConfigFile::default(),
    );
    let help = Some("Raise HIT_CAPACITY, or skip seeds in repeat regions.".to_owned());
    config.settings.catalog.insert("HitOverflow", CatalogEntry { help, ..CatalogEntry::default() })?;
    let result = report_program("aligner", &config)?;

    let first_value = result.report.errors.first().and_then(|error| error.samples.first()?.values().next());
    let read = first_value
        .context("the aligner's error was not captured; run `kernscope doctor` to find the cause")?
        .to_string();
    print(format_args!("\nThe trace of read {read}, as `kernscope trace --item {read}` prints it:\n\n"))?;
    let filter = TraceFilter { stages: None, items: read.parse()? };
    traces::write_records(Output::new()?, &Capture::open(&result.capture_directory)?, &filter, Format::Text)?;
    if let Some(directory) = persistent_directory {
        print(format_args!(
            "\nThe capture is in {}. Try `kernscope events`, or `kernscope report --format html > demo.html`.\n",
            directory.display()
        ))?;
    }
    Ok(0)
}
