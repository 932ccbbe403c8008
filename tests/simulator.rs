//! Builds the simulated CUDA and HIP drivers in `simulator/`, and programs that run on them.
//!
//! A program's kernels and the real `kernscope.h` are compiled as host C++. Only two things in them are not C++, and
//! are rewritten after preprocessing: the launch syntax, and inline PTX.

use std::path::{Path, PathBuf};
use std::process::Command;

use regex::{Captures, Regex};

use crate::{
    build_once, decode_utf8, get_cuda_toolkit_directory, get_link_flags, get_output_path,
    get_repository_path, get_sdk_flags, run_successfully,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Runtime {
    Cuda,
    Hip,
}

fn make_compiler_command() -> Command {
    let mut command = Command::new("c++");
    command.args(["-std=c++17", "-O2", "-pthread", "-fPIC", "-fno-strict-aliasing"]);
    // The fortified `longjmp` aborts on a switch between fiber stacks.
    command.args(["-U_FORTIFY_SOURCE", "-I"]).arg(get_repository_path("tests/simulator/include"));
    command.arg("-isystem").arg(get_cuda_toolkit_directory().join("include"));
    command
}

fn build_library(soname: &str, sources: &[&str], linker_arguments: &[PathBuf]) -> PathBuf {
    build_once(get_output_path("simulator").join(soname), |library| {
        let mut command = make_compiler_command();
        command.args(["-Wall", "-Wextra", "-Werror", "-shared", "-Wl,-rpath,$ORIGIN"]);
        command.arg(format!("-Wl,-soname,{soname}"));
        command
            .args(sources.iter().map(|name| get_repository_path("tests/simulator").join(name)))
            .args(linker_arguments);
        run_successfully(command.arg("-o").arg(library));
    })
}

/// The devices that both simulated drivers run kernels on.
fn build_devices() -> PathBuf {
    build_library("libsimulator.so", &["context.cpp", "core_dump.cpp", "warp.cpp"], &[])
}

/// The simulated `libcuda.so.1`. As NVIDIA's does, it exports only the API, and calls its own functions directly.
pub fn build_cuda_driver() -> PathBuf {
    let exports = get_repository_path("tests/simulator/cuda_exports.map");
    let flags = format!("-Wl,-Bsymbolic-functions,--version-script,{}", exports.display());
    build_library(
        "libcuda.so.1",
        &["cuda_driver.cpp", "cuda_kernels.cpp", "cuda_rare_calls.cpp"],
        &[build_devices(), flags.into()],
    )
}

/// Returns code that lets the driver find Kernscope's variables in the unit `preprocessed` by name.
fn register_globals(preprocessed: &str) -> String {
    let Some(protocol) = Regex::new(r"\bks_protocol_\d+u\b").unwrap().find(preprocessed) else {
        return String::new();
    };
    format!(
        r#"static const auto &simulator_globals = simulator::get_module().globals = {{
            {{"ks_module_root", [] {{ return (const void *)&ks_module_root; }}}}, {{"{}", nullptr}}}};"#,
        protocol.as_str()
    )
}

fn rewrite_as_host_code(preprocessed: &str) -> String {
    let launch_pattern = Regex::new(r"(?s)<<<(.*?)>>>").unwrap();
    let asm_pattern = Regex::new(r#"asm volatile\(("[^"]*")([^;]*)\);"#).unwrap();
    let operand_pattern = Regex::new(r#""=?[lr]"\(([^()]*)\)"#).unwrap();
    let call_simulator = |statement: &Captures| {
        let operands =
            Vec::from_iter(operand_pattern.captures_iter(&statement[2]).map(|operand| operand[1].to_owned()));
        format!("simulator::run_ptx({}, {});", &statement[1], operands.join(", "))
    };
    asm_pattern
        .replace_all(&launch_pattern.replace_all(preprocessed, " * simulator::Launch($1)"), call_simulator)
        .into_owned()
        + &register_globals(preprocessed)
}

/// Builds the project's `sources` for a simulated driver, once. `flags` go to the preprocessor and to the linker.
pub fn build_program(runtime: Runtime, name: &str, sources: &[&str], flags: &[&str]) -> PathBuf {
    let mut libraries = vec![build_devices(), build_cuda_driver()];
    let mut header = "cuda_runtime.h";
    if runtime == Runtime::Hip {
        libraries.push(build_library("libamdhip64.so.7", &["hip_runtime.cpp"], &libraries));
        header = "hip/hip_runtime.h";
    }

    build_once(get_output_path("simulator").join(name), |program: &Path| {
        let mut link = make_compiler_command();
        for (index, name) in sources.iter().enumerate() {
            let mut preprocess = make_compiler_command();
            preprocess
                .args(["-E", "-x", "c++", "-include", header])
                .args(get_sdk_flags("--cflags"))
                .args(flags);
            let unit = program.with_extension(format!("{index}.ii"));
            let preprocessed =
                decode_utf8(&run_successfully(preprocess.arg(get_repository_path(name))).stdout);
            std::fs::write(&unit, rewrite_as_host_code(&preprocessed)).unwrap();
            link.arg(unit);
        }
        link.args(flags)
            .args(get_link_flags(flags))
            .args(&libraries)
            .args(["-rdynamic", "-Wl,-rpath,$ORIGIN"]);
        run_successfully(link.arg("-o").arg(program));
    })
}
