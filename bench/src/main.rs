//! Times each feature against its baseline in alternating rounds, and prints the tables of `docs/speed.md`.
//!
//! `kernscope-bench [--quick] [opencl] [library] [c-opencl] [wgpu] [host] [cuda] [stand-in] [simulated] [programs]
//! [python] [readers] [checks] [--only WORDS]`

mod checks;
mod choices;
mod comparison;
mod kernels;
mod opencl;
mod programs;
mod python;
mod stand_in;
mod table;
mod wgpu;

use choices::Options;
use kernscope_examples::Result;

fn main() -> Result {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match arguments.first().map(String::as_str) {
        Some("comparison") if arguments[1] == "wgpu" => {
            return wgpu::run_comparison(&comparison::Comparison::from_arguments(&arguments[2..])?);
        }
        Some("comparison") => {
            return opencl::run_comparison(
                &comparison::Comparison::from_arguments(&arguments[2..])?,
                arguments[1] == "library",
            );
        }
        Some("program") => return opencl::run_program(&arguments[1], arguments[2].parse()?),
        Some("kernel") => {
            return opencl::time_kernel(&arguments[1], arguments[2].parse()?, arguments[3].parse()?);
        }
        _ => {}
    }
    let (arguments, filter_arguments) = arguments
        .split_at(arguments.iter().position(|argument| argument == "--only").unwrap_or(arguments.len()));
    let options = Options {
        is_quick: arguments.iter().any(|argument| argument == "--quick"),
        title_filter: filter_arguments.get(1).cloned().unwrap_or_default(),
    };
    let mut suites: Vec<_> =
        arguments.iter().map(String::as_str).filter(|argument| *argument != "--quick").collect();
    if suites.is_empty() {
        suites = vec!["opencl", "programs", "readers", "checks", "library", "c-opencl", "wgpu", "host"];
    }
    for suite in suites {
        match suite {
            "programs" => programs::run_program_benchmarks(&options)?,
            "checks" => checks::run_check_benchmarks(&options)?,
            "python" => python::run_python_benchmarks(&options)?,
            "stand-in" => stand_in::run_gpu_benchmarks(&options)?,
            "simulated" => stand_in::run_simulated_benchmarks(&options)?,
            "readers" => programs::run_reader_benchmarks(&options)?,
            "opencl" | "library" | "c-opencl" | "wgpu" | "host" | "cuda" => {
                kernels::run_kernel_benchmarks(suite, &options)?
            }
            _ => return Err(format!("unknown benchmark suite `{suite}`").into()),
        }
    }
    Ok(())
}
