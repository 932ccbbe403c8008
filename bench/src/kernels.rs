//! Kernel benchmarks for each back end.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::process::Command;

use kernscope_examples::Result;
use kernscope_tests::{Compiler, make_kernscope_command, read_capture_report};

use crate::choices::Options;
use crate::comparison::Comparison;
use crate::table::{measure_command, print_heading, print_row};

/// The title, workload, probes, log2 of the work item count, and supported back ends.
type Benchmark = (&'static str, &'static str, [&'static str; 2], u32, &'static str);

const BENCHMARKS: &[Benchmark] = &[
    ("A kept trace record", "streaming", ["trace", "printf"], 20, "opencl library host"),
    ("A kept trace record", "gather", ["trace", "printf"], 14, "opencl library host"),
    ("A kept trace record", "streaming", ["trace", "none"], 20, "wgpu"),
    ("Every work item fails", "streaming", ["check", "counter"], 22, "opencl library c-opencl wgpu host"),
    ("Every work item fails", "gather", ["check", "counter"], 16, "opencl library c-opencl wgpu host"),
    ("A silent check", "gather", ["check", "none"], 22, "opencl library c-opencl wgpu host"),
    ("A silent check", "gather", ["check", "counter"], 22, "wgpu"),
    ("A silent check", "heavy", ["check", "none"], 20, "opencl library c-opencl wgpu host"),
    ("A silent check", "streaming", ["check", "counter"], 22, "opencl library c-opencl wgpu host"),
    ("A silent check", "blend", ["check", "counter"], 22, "opencl library c-opencl host"),
    ("A stage not selected", "streaming", ["trace", "none"], 22, "opencl library c-opencl wgpu host"),
    ("A clean launch and wait", "tiny", ["check", "none"], 8, "opencl library c-opencl wgpu"),
];

const CUDA_BENCHMARKS: &[Benchmark] = &[
    ("A kept trace record", "streaming", ["trace", "printf"], 20, "cuda"),
    ("A kept trace record", "gather", ["trace", "printf"], 14, "cuda"),
    ("Every thread fails, until the kernel ends", "streaming", ["check", "counter"], 24, "cuda"),
    ("Every thread fails, until the errors are read", "streaming", ["check", "counter"], 24, "cuda"),
    ("Every thread fails, until the kernel ends", "gather", ["check", "counter"], 16, "cuda"),
    ("A silent check", "streaming", ["check", "none"], 26, "cuda"),
    ("A silent check", "gather", ["check", "none"], 24, "cuda"),
    ("A silent check", "matrix", ["check", "none"], 22, "cuda"),
    ("A stage not selected", "streaming", ["trace", "none"], 26, "cuda"),
    ("A stage not selected", "gather", ["trace", "none"], 24, "cuda"),
    ("A stage not selected", "matrix", ["trace", "none"], 22, "cuda"),
    ("A clean launch and wait", "tiny", ["check", "none"], 8, "cuda"),
    ("A clean `KS_LAUNCH` and wait", "tiny", ["check", "none"], 8, "cuda"),
    ("Each of 20,000 `KS_LAUNCH` in a row", "tiny", ["check", "none"], 8, "cuda"),
];

/// Returns how `comparison.cu` launches and waits for the benchmark named `title`.
fn get_launch_mode(title: &str) -> &'static str {
    let modes = [("in a row", "enqueued"), ("KS_LAUNCH", "marked"), ("kernel ends", "synchronized")];
    modes.into_iter().find(|(keyword, _)| title.contains(keyword)).map_or("plain", |(_, mode)| mode)
}

fn build_benchmark_command(backend: &str) -> Result<Command> {
    let (source, no_unused_warnings) = (["bench/kernels/comparison.cu"], "-Wno-unused");
    Ok(match backend {
        "host" => Command::new(Compiler::Cxx.build_program(
            "comparison_host",
            &source,
            &["-O3", no_unused_warnings, "-Wno-unused-parameter"],
        )),
        "c-opencl" => Command::new(Compiler::C.build_program(
            "comparison_opencl",
            &["bench/kernels/comparison_opencl.c"],
            &["-lOpenCL"],
        )),
        "cuda" => Command::new(Compiler::Nvcc.build_program(
            "comparison_cuda",
            &source,
            &["-Xcompiler", &format!("{no_unused_warnings},-Wno-unused-parameter")],
        )),
        _ => {
            let mut command = Command::new(std::env::current_exe()?);
            command.args(["comparison", backend]);
            command
        }
    })
}

pub fn run_kernel_benchmarks(backend: &str, options: &Options) -> Result {
    let title = match backend {
        "opencl" => "OpenCL under `kernscope run`",
        "library" => "OpenCL through the Rust library",
        "c-opencl" => "OpenCL through the C interface",
        "host" => "Host threads in C++",
        "cuda" => "CUDA through the C interface",
        _ => backend,
    };
    let benchmark_command = build_benchmark_command(backend)?;
    let is_gpu = std::env::var_os("BENCH_ON_GPU").is_some();
    print_heading(title);
    for &(row_title, workload, probes, log2_item_count, _) in
        BENCHMARKS.iter().chain(CUDA_BENCHMARKS).filter(|benchmark| {
            benchmark.4.split(' ').any(|name| name == backend) && options.is_selected(benchmark.0)
        })
    {
        let (expects_errors, is_traced) = (row_title.contains("fails"), row_title.contains("kept"));
        // A GPU needs more work items, or launch overhead dominates.
        let log2_item_count = if is_gpu && backend != "cuda" && log2_item_count >= 20 && !is_traced {
            23
        } else {
            log2_item_count
        };
        let item_count = 1 << if options.is_quick { log2_item_count.min(12) } else { log2_item_count };
        let mode = get_launch_mode(row_title);
        let launch_count = match mode {
            _ if options.is_quick || is_traced => 1,
            "enqueued" => 20_000,
            _ => ((1 << 23) / item_count as usize).clamp(2, 500),
        };
        // On a GPU, a million lines of `printf` take seconds.
        let round_count = match (is_traced, mode) {
            (true, _) if is_gpu => options.get_round_count().min(4),
            (true, _) | (_, "enqueued") => options.get_round_count(),
            _ => 3 * options.get_round_count(),
        };
        let comparison = Comparison {
            workload: workload.into(),
            probes: probes.map(String::from),
            item_count,
            limit: if expects_errors { 0 } else { item_count },
            launch_count,
            round_count,
        };

        // Library launches are timed without a supervisor, and verify their counts themselves.
        let (temp_directory, is_unsupervised) =
            (tempfile::tempdir()?, backend == "library" || backend == "wgpu");
        let (capture, stdout_path) =
            (temp_directory.path().join("capture"), temp_directory.path().join("printed"));
        let mut command = if is_unsupervised { Command::new("env") } else { make_kernscope_command() };
        if !is_unsupervised {
            command
                .args(["run", "--fail-on", "uninstrumented", "-o"])
                .arg(&capture)
                .args(is_traced.then_some("--trace=probe"))
                .arg("--");
        }
        command
            .arg(benchmark_command.get_program())
            .args(benchmark_command.get_args())
            .args(comparison.to_arguments());
        command.arg(mode).envs(is_traced.then_some(("BENCH_TRACES", "1"))).envs(
            ["BENCH_INSTRUMENTED_SOURCE", "BENCH_BASELINE_SOURCE"]
                .into_iter()
                .zip(probes.map(crate::opencl::build_workload_source)),
        );
        let measurement = measure_command(command.stdout(File::create(&stdout_path)?))?;

        let total_item_count = u64::from(item_count) * (launch_count * round_count) as u64;
        if !is_unsupervised {
            let report = read_capture_report(&capture);
            let error_count: u64 = report["errors"]
                .as_array()
                .into_iter()
                .flatten()
                .filter_map(|error| error["count"].as_u64())
                .sum();
            assert_eq!(
                (error_count, &report["traces"]["kept"], &report["traces"]["dropped"]),
                (
                    total_item_count * u64::from(expects_errors),
                    &(total_item_count * u64::from(is_traced)).into(),
                    &0.into()
                )
            );
        }
        // Streamed, since a child's peak RSS starts at its parent's.
        let line_count = BufReader::new(File::open(stdout_path)?).split(b'\n').count() as u64;
        let baseline_name = match probes[1] {
            "printf" if line_count < total_item_count => {
                format!("`printf`, which lost {}% of its lines", 100 - 100 * line_count / total_item_count)
            }
            "printf" => "`printf` to a file".to_owned(),
            "counter" if expects_errors => "one shared counter".to_owned(),
            "counter" => "a hand-written check".to_owned(),
            _ if row_title.contains("KS_LAUNCH") => "a plain launch".to_owned(),
            _ => "no macro".to_owned(),
        };
        let samples = Vec::from_iter(
            measurement.stderr.lines().filter_map(|line| line.strip_prefix("sample ")?.parse().ok()),
        );
        let (row_title, unit_count) = match workload {
            "tiny" => (row_title.to_owned(), launch_count),
            _ => (
                format!("{row_title}, {workload}, 2^{}", item_count.ilog2()),
                launch_count * item_count as usize,
            ),
        };
        print_row(&row_title, &baseline_name, samples.as_chunks().0, unit_count, measurement.peak_bytes);
        measurement.stderr.lines().filter(|line| line.starts_with('|')).for_each(|line| println!("{line}"));
    }
    Ok(())
}
