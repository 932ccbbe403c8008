//! Runs the Python package's own tests on the installed wheel.

use std::process::Command;

use kernscope_tests::python::{get_python_path, install_wheel};
use kernscope_tests::{decode_utf8, get_repository_path, run_successfully};

use crate::cuda::Platform;
use crate::manual::check_first_bug_tutorial;

#[test]
fn installed_wheel_passes_the_python_tests_and_the_tutorial() {
    let environment = install_wheel();
    let python = environment.path().join("bin/python");
    let python_path = get_python_path();
    let kernels = Platform::Simulator.build_without_library(
        "libkernels.so",
        "python_kernels",
        [&["-shared", "-g0", "-O1"], &[]],
    );

    let mut pytest = Command::new(&python);
    pytest
        .args(["-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider"])
        .arg(get_repository_path("crates/python/tests"));
    pytest
        .env("PYTHONPATH", &python_path)
        .env("SIMULATED_KERNELS", kernels)
        .env("OCL_ICD_VENDORS", "pocl.icd");
    pytest.env("NEWEST_PYTHON", get_repository_path("target/tools/cpython/bin/python3"));
    println!("{}", decode_utf8(&run_successfully(pytest.current_dir(environment.path())).stdout));

    let prefix =
        format!("export PYTHONPATH={python_path:?} PATH={:?}:$PATH; ", environment.path().join("bin"));
    check_first_bug_tutorial(|script| prefix.clone() + &script.replace("/usr/bin/python3", "python"));
}
