//! The C interface with instrumentation disabled: a program builds from the header alone.

use std::process::Command;

use kernscope_tests::{
    Compiler, decode_utf8, get_cuda_toolkit_directory, get_repository_path, get_sdk_directory,
    run_successfully,
};

/// Builds `source` without `KERNSCOPE` or the library, and returns the program's stdout.
fn build_and_run(mut compiler: Command, source: &str, libraries: &[&str]) -> String {
    let directory = tempfile::tempdir().unwrap();
    let program = directory.path().join("program");
    compiler.arg("-I").arg(get_sdk_directory().join("include")).arg(get_repository_path(source));
    run_successfully(compiler.args(libraries).arg("-o").arg(&program));
    decode_utf8(&run_successfully(&mut Command::new(program)).stdout)
}

#[test]
fn interface_builds_and_runs_without_the_library() {
    let expected = "channels 1 1\nstatus 0\nerrors 0 0 0\nselection 0 0\nfailures -1 -1 -1\n\
        instrumentation is disabled\nopencl 0 -1\n";
    let cuda_libraries = format!("-L{}", get_cuda_toolkit_directory().join("lib").display());
    let builds: [(_, &[&str]); _] = [
        (Compiler::C, &[]),
        (Compiler::C, &["-O0"]),
        (Compiler::Cxx, &[]),
        (Compiler::Nvcc, &["-x", "cu", &cuda_libraries]),
        (Compiler::Hipcc, &["-x", "hip"]),
    ];
    for (compiler, flags) in builds {
        let mut command = compiler.make_command();
        command.args(flags);
        assert_eq!(build_and_run(command, "tests/programs/disabled.c", &[]), expected, "{compiler:?}");
    }
}

#[test]
fn opencl_calls_compute_the_same_without_the_library() {
    let source = "tests/programs/disabled_opencl.c";
    let instrumented = Compiler::C.build_program("disabled_opencl", &[source], &["-lOpenCL"]);
    let expected = "50 51 54 0\n";
    assert_eq!(decode_utf8(&run_successfully(&mut Command::new(instrumented)).stdout), expected);

    for compiler in [Compiler::C, Compiler::Cxx] {
        assert_eq!(build_and_run(compiler.make_command(), source, &["-lOpenCL"]), expected, "{compiler:?}");
    }
}
