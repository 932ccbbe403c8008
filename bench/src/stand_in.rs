//! Benchmarks of the stand-in CUDA driver: an unmodified program with and without `kernscope run`.

use kernscope_examples::Result;
use kernscope_tests::Compiler;
use kernscope_tests::simulator::{self, Runtime};

use crate::choices::Options;
use crate::programs::ScriptRunner;
use crate::table::print_heading;

const SOURCES: [&str; 1] = ["bench/kernels/launches.cu"];

fn compare_with_bare_program(
    runner: &ScriptRunner,
    title: &str,
    [prefix, options, command]: [&str; 3],
    unit_count: usize,
) -> Result {
    let scripts = [format!("{prefix} $K run -o c {options} -- {command}"), format!("{prefix} {command}")];
    runner
        .compare_scripts(title, "the bare program", "rm -rf c", [&scripts[0], &scripts[1]], unit_count)
        .map(drop)
}

pub fn run_gpu_benchmarks(options: &Options) -> Result {
    let program = Compiler::Nvcc.build_program("launches", &SOURCES, &[]);
    let directory = tempfile::tempdir()?;
    let runner = ScriptRunner { directory: directory.path(), options };
    print_heading("Unmodified CUDA programs");
    let command = format!("{} 100000", program.display());
    compare_with_bare_program(&runner, "Each of 100,000 empty launches", ["", "", &command], 100_000)?;

    std::fs::write(directory.path().join("train_step.py"), include_str!("../kernels/train_step.py"))?;
    for (title, sizes) in [("A launch-bound PyTorch step", "64 8"), ("A GPU-bound PyTorch step", "4096 2048")]
    {
        compare_with_bare_program(&runner, title, ["", "", &format!("python3 train_step.py {sizes}")], 1)?;
    }
    Ok(())
}

/// The simulated driver discards each launch, so the difference is Kernscope's own processor time.
pub fn run_simulated_benchmarks(options: &Options) -> Result {
    let program = simulator::build_program(Runtime::Cuda, "launches", &SOURCES, &["-g"]);
    let prefix = format!("SIMULATOR_DISCARD=1 LD_LIBRARY_PATH={}", program.with_file_name("").display());
    let directory = tempfile::tempdir()?;
    let runner = ScriptRunner { directory: directory.path(), options };
    print_heading("Unmodified CUDA programs, on the simulated driver");
    for (title, run_options, launch_count) in [
        ("Each of 20,000 launches", "", 20_000),
        ("Each of 2 million launches", "", 2_000_000),
        ("Each of 2 million launches, with `--recent-events 100000`", "--recent-events 100000", 2_000_000),
    ] {
        let command = format!("{} {launch_count}", program.display());
        compare_with_bare_program(&runner, title, [&prefix, run_options, &command], launch_count)?;
    }
    Ok(())
}
