//! Benchmarks of whole programs: `kernscope run` around a program, and the commands that read a capture.

use std::path::Path;
use std::process::{Command, Stdio};

use kernscope_examples::Result;
use kernscope_tests::{find_executable, read_capture_report};

use crate::choices::Options;
use crate::table::{Measurement, measure_command, print_heading, print_row};

/// Runs scripts in `directory`, with `$K` set to `kernscope` and `$P` to an uninstrumented OpenCL program.
pub struct ScriptRunner<'a> {
    pub directory: &'a Path,
    pub options: &'a Options,
}

impl ScriptRunner<'_> {
    fn run_script(&self, script: &str) -> Result<Measurement> {
        let mut shell = Command::new("sh");
        shell
            .args(["-ec", script])
            .env("K", find_executable("kernscope"))
            .env("P", std::env::current_exe()?)
            .env("LC_ALL", "C");
        let mut measurement = measure_command(shell.current_dir(self.directory).stdout(Stdio::null()))?;
        // A `sample` line on stderr, unless the script redirects it, overrides the wall time with the program's own
        // measurement.
        measurement.nanoseconds = measurement
            .stderr
            .lines()
            .find_map(|line| line.strip_prefix("sample ")?.parse().ok())
            .unwrap_or(measurement.nanoseconds);
        Ok(measurement)
    }

    /// Returns the times of each round, and the peak memory of the first script. `setup_script` is not timed.
    fn time_alternately<const SCRIPT_COUNT: usize>(
        &self,
        setup_script: &str,
        scripts: [&str; SCRIPT_COUNT],
    ) -> Result<(Vec<[f64; SCRIPT_COUNT]>, u64)> {
        let (mut round_times, mut peak_bytes) =
            (vec![[0.0; SCRIPT_COUNT]; self.options.get_round_count()], 0);
        for times in &mut round_times {
            self.run_script(setup_script)?;
            for (side, script) in scripts.into_iter().enumerate() {
                let measurement = self.run_script(script)?;
                times[side] = measurement.nanoseconds;
                peak_bytes = if side == 0 { peak_bytes.max(measurement.peak_bytes) } else { peak_bytes };
            }
        }
        Ok((round_times, peak_bytes))
    }

    /// Times `scripts` and prints a row if `title` is selected. Returns whether it was selected.
    pub fn compare_scripts(
        &self,
        title: &str,
        baseline_name: &str,
        setup_script: &str,
        scripts: [&str; 2],
        unit_count: usize,
    ) -> Result<bool> {
        if self.options.is_selected(title) {
            let (pairs, peak_bytes) = self.time_alternately(setup_script, scripts)?;
            print_row(title, baseline_name, &pairs, unit_count, peak_bytes);
        }
        Ok(self.options.is_selected(title))
    }

    fn count_stored_records(&self, capture: &str) -> u64 {
        read_capture_report(&self.directory.join(capture))["traces"]["kept"].as_u64().unwrap_or(0)
    }

    fn measure_directory_bytes(&self, directory: &str) -> Result<u64> {
        std::fs::read_dir(self.directory.join(directory))?.map(|file| Ok(file?.metadata()?.len())).sum()
    }
}

pub fn run_program_benchmarks(options: &Options) -> Result {
    let temp_directory = tempfile::tempdir()?;
    let (runner, cleanup_script) =
        (ScriptRunner { directory: temp_directory.path(), options }, "rm -rf c log text cache* intercepted");
    let (record_count, command_count) = if options.is_quick { (1 << 12, 2000) } else { (4 << 20, 200_000) };
    print_heading("Whole OpenCL programs");

    let kernscope_script = format!(
        "$K run -o c --trace probe -- $P program records:trace {record_count} 2>log; $K trace c >text"
    );
    let printf_script = format!("$P program records:printf {record_count} >text 2>log");
    if runner.compare_scripts(
        "4 million records, from start to sorted text",
        "`printf`, unsorted",
        cleanup_script,
        [&kernscope_script, &printf_script],
        1,
    )? {
        assert_eq!(runner.count_stored_records("c"), record_count);
    }

    let sorted_printf_script = format!("$P program records:printf {record_count} 2>log | sort -n >text");
    runner.compare_scripts(
        "4 million records, from start to sorted text",
        "`printf`, then `sort`",
        cleanup_script,
        [&kernscope_script, &sorted_printf_script],
        1,
    )?;

    let baseline_script = format!("$P program commands:none {command_count}");
    let monitored_script = format!("$K run -o c -- {baseline_script}");
    let title = "Each of 200,000 tiny commands";
    runner.compare_scripts(
        title,
        "the bare program",
        cleanup_script,
        [&monitored_script, &baseline_script],
        command_count,
    )?;
    if options.is_selected(title) && runner.run_script("command -v cliloader").is_ok() {
        let intercept_options =
            "CLI_DevicePerformanceTiming=1 CLI_ChromePerformanceTiming=1 CLI_LeakChecking=1";
        let intercept_script = format!(
            "mkdir intercepted; {intercept_options} cliloader --dump-dir $PWD/intercepted {baseline_script}"
        );
        let (round_times, peak_bytes) = runner
            .time_alternately(cleanup_script, [&monitored_script, &baseline_script, &intercept_script])?;
        let overheads =
            Vec::from_iter(round_times.iter().map(|[kernscope_time, baseline_time, intercept_time]| {
                [kernscope_time - baseline_time, intercept_time - baseline_time]
            }));
        print_row(
            "The time that it adds to each",
            "Intel's Intercept Layer",
            &overheads,
            command_count,
            peak_bytes,
        );
        let [kernscope_bytes, intercept_bytes] =
            [runner.measure_directory_bytes("c")?, runner.measure_directory_bytes("intercepted")?]
                .map(|bytes| bytes / command_count as u64);
        println!(
            "| The bytes that it writes for each | Intel's Intercept Layer | {kernscope_bytes} | {intercept_bytes} | | |"
        );
    }
    let passing_check_script = format!("$K run -o cache -- $P program commands:check {command_count}");
    runner.compare_scripts(
        "Each tiny kernel with a silent site",
        "no site, under the command",
        cleanup_script,
        [&passing_check_script, &monitored_script],
        command_count,
    )?;

    let with_cache = |cache: &str, script: &str| {
        format!("POCL_CACHE_DIR=$PWD/{cache} CUDA_CACHE_PATH=$PWD/{cache} {script}")
    };
    let build_kernscope_script =
        |capture: &str| with_cache("cache", &format!("$K run -o {capture} -- $P program sites:check 50"));
    runner.compare_scripts(
        "Building 50 sites, cold",
        "the same as `printf`",
        cleanup_script,
        [&build_kernscope_script("c"), &with_cache("cache2", "$P program sites:printf_check 50")],
        1,
    )?;
    let first_run_script = with_cache("cache2", "$K run -o cache3 -- $P program sites:check 50");
    runner.compare_scripts(
        "Building them in a second run",
        "the first",
        &format!("{cleanup_script}; {}", build_kernscope_script("cache4")),
        [&build_kernscope_script("c"), &first_run_script],
        1,
    )?;
    if runner.run_script("command -v clinfo").is_ok() {
        let repeat_twenty_times = |script: &str| format!("for turn in $(seq 20); do {script}; done");
        let scripts =
            [repeat_twenty_times("$K run -o cache$turn -- clinfo -l"), repeat_twenty_times("clinfo -l")];
        runner.compare_scripts(
            "Start-up and exit, report included",
            "`clinfo -l` alone",
            cleanup_script,
            [&scripts[0], &scripts[1]],
            20,
        )?;
    }
    Ok(())
}

pub fn run_reader_benchmarks(options: &Options) -> Result {
    let temp_directory = tempfile::tempdir()?;
    let (runner, record_count) = (
        ScriptRunner { directory: temp_directory.path(), options },
        if options.is_quick { 1 << 12 } else { 10 << 20 },
    );
    print_heading("Reading 10 million records");
    for side in ["a", "b"] {
        runner.run_script(&format!(
            "$K run -o {side} --trace probe -- $P program records:trace {record_count}"
        ))?;
        runner.run_script(&format!(
            "$P program records:printf {record_count} >{side}.log; [ $(wc -l <{side}.log) = {record_count} ]"
        ))?;
        assert_eq!(runner.count_stored_records(side), record_count);
    }
    runner.compare_scripts(
        "`report`",
        "`grep` for errors in the log",
        ":",
        ["$K report a", "grep error a.log >found || :"],
        1,
    )?;
    runner.compare_scripts(
        "`trace --item`",
        "`grep` for the item",
        ":",
        ["$K trace a --item 777 >found", "grep '^777 ' a.log >found"],
        1,
    )?;
    runner.compare_scripts(
        "`diff`",
        "`sort`, then `diff`",
        ":",
        ["$K diff a b", "sort a.log >a.sorted; sort b.log >b.sorted; diff a.sorted b.sorted"],
        1,
    )?;
    Ok(())
}
