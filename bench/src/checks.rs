//! Benchmarks of `--check` and `--snapshot`. Each side is a process of its own, as a check applies to every kernel.

use kernscope_examples::Result;

use crate::choices::Options;
use crate::programs::ScriptRunner;
use crate::table::print_heading;

/// The checks, the workload, and log2 of the work item count.
const KERNEL_BENCHMARKS: &[(&str, &str, u32)] = &[
    ("bounds", "streaming", 22),
    ("bounds", "gather", 22),
    ("bounds", "heavy", 18),
    ("bounds", "matrix", 16),
    ("nan", "roots", 18),
    ("nan", "formula", 22),
    ("all", "streaming", 22),
    ("all", "blend", 22),
    ("all", "gather", 22),
    ("all", "heavy", 18),
];

/// The workload, and log2 of a work item count that Oclgrind finishes in about a second.
const OCLGRIND_BENCHMARKS: &[(&str, u32)] = &[
    ("streaming", 18),
    ("blend", 18),
    ("gather", 18),
    ("heavy", 14),
    ("matrix", 10),
    ("roots", 14),
    ("formula", 18),
];

const OCLGRIND_DRIVER: &str = "/usr/lib/oclgrind/liboclgrind-rt-icd.so";
const CLEANUP_SCRIPT: &str = "rm -rf c cold*";

/// Returns a script that prints the least time of `launch_count` launches, and the number of work items in each.
fn format_kernel_script(
    workload: &str,
    log2_item_count: u32,
    launch_count: u32,
    options: &Options,
) -> (String, usize) {
    let item_count = 1 << if options.is_quick { log2_item_count.min(10) } else { log2_item_count };
    (format!("$P kernel {workload} {item_count} {launch_count}"), item_count)
}

fn run_kernel_rows(runner: &ScriptRunner) -> Result {
    for &(checks, workload, log2_item_count) in KERNEL_BENCHMARKS {
        let (script, item_count) = format_kernel_script(workload, log2_item_count, 20, runner.options);
        let title = format!("`--check {checks}`, {workload}, 2^{log2_item_count}");
        let checked_script = format!("$K run -o c --check {checks} -- {script}");
        runner.compare_scripts(
            &title,
            "the plain kernel",
            CLEANUP_SCRIPT,
            [&checked_script, &script],
            item_count,
        )?;
    }

    if !std::path::Path::new(OCLGRIND_DRIVER).exists() {
        println!("| `--check all` against Oclgrind | not installed | | | | |");
        return Ok(());
    }
    for &(workload, log2_item_count) in OCLGRIND_BENCHMARKS {
        let format_script =
            |launch_count| format_kernel_script(workload, log2_item_count, launch_count, runner.options);
        let (script, item_count) = format_script(20);
        let scripts = [
            format!("$K run -o c --check all -- {script}"),
            format!("OCL_ICD_VENDORS={OCLGRIND_DRIVER} {}", format_script(1).0),
        ];
        let title = format!("`--check all` against Oclgrind, {workload}, 2^{log2_item_count}");
        runner.compare_scripts(&title, "Oclgrind", CLEANUP_SCRIPT, [&scripts[0], &scripts[1]], item_count)?;
    }
    Ok(())
}

fn run_build_rows(runner: &ScriptRunner) -> Result {
    for checks in ["bounds", "all"] {
        for state in ["cold", "warm"] {
            let script = "$P program build:none 1";
            let checked_script =
                format!("POCL_CACHE_DIR=$PWD/{state}1 $K run -o c --check {checks} -- {script}");
            let plain_script = format!("POCL_CACHE_DIR=$PWD/{state}2 {script}");
            let title = format!("A {state} build and first launch, `--check {checks}`");
            runner.compare_scripts(
                &title,
                "the plain build",
                CLEANUP_SCRIPT,
                [&checked_script, &plain_script],
                1,
            )?;
        }
    }
    Ok(())
}

fn run_snapshot_rows(runner: &ScriptRunner) -> Result {
    for (workload, log2_item_count, launch_count) in
        [("heavy", 20, 20), ("gather", 22, 50), ("streaming", 22, 50)]
    {
        let script =
            format_kernel_script(workload, log2_item_count, launch_count, runner.options).0 + " 2>log";
        let title =
            format!("`--snapshot`, a whole run of {launch_count} launches, {workload}, 2^{log2_item_count}");
        let snapshot_script = format!("$K run -o c --snapshot '*' -- {script}");
        runner.compare_scripts(&title, "the bare program", CLEANUP_SCRIPT, [&snapshot_script, &script], 1)?;
    }
    Ok(())
}

pub fn run_check_benchmarks(options: &Options) -> Result {
    let temp_directory = tempfile::tempdir()?;
    let runner = ScriptRunner { directory: temp_directory.path(), options };
    print_heading("Automatic checks and snapshots");
    run_kernel_rows(&runner)?;
    run_build_rows(&runner)?;
    run_snapshot_rows(&runner)
}
