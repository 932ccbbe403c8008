//! The stand-in on the simulated driver, with less common calls and ways of loading the driver.

use std::process::Command;

use kernscope_tests::{Compiler, Run, get_repository_path, run_successfully};
use serde_json::{Value, json};

use crate::cuda::Platform;
use crate::cuda_stand_in::{assert_no_findings, read_fault, select_columns};

fn run_driver_calls(scenario: &str) -> Run {
    let flags = ["-O1", "-Wno-deprecated-declarations", "-DCUDA_ENABLE_DEPRECATED"];
    let program = Platform::Simulator.build_without_library("driver_calls", "driver_calls", [&flags, &[]]);
    Platform::Simulator.run_program(&[], program, &[scenario])
}

/// Returns the launch of each sample, of which every thread has one.
fn list_reporting_launches(run: &Run) -> Value {
    let report = run.read_report();
    assert_eq!(json!([report["notices"], report["failures"]]), json!([[], []]));
    select_columns(&report["errors"][0]["samples"], ["/launch"])
}

#[test]
fn simulated_context_is_collected_before_it_is_destroyed_or_detached() {
    let run = run_driver_calls("own_contexts");
    assert_eq!(list_reporting_launches(&run), json!([[1], [2], [2], [3], [3], [3]]));
    assert_eq!(run.read_report()["leaks"], json!([]));
}

#[test]
fn simulated_deprecated_launches_and_prefetches_are_events() {
    let run = run_driver_calls("deprecated_launches");
    assert_eq!(
        list_reporting_launches(&run).as_array().unwrap()[..4],
        [1, 2, 2, 3].map(|launch| json!([launch]))
    );
    assert_eq!(
        select_columns(
            &run.read_json_lines("events").into(),
            ["/type", "/launch", "/global_size/0", "/bytes"]
        ),
        json!([
            ["cuLaunchCooperativeKernelMultiDevice", 1, 1, null],
            ["cuLaunchCooperativeKernelMultiDevice", 2, 2, null],
            ["cuLaunchGrid", 3, 6, null],
            ["cuMemPrefetchAsync", null, null, 4096],
        ])
    );
}

#[test]
fn simulated_kernels_that_replace_an_executables_nodes_report() {
    assert_eq!(list_reporting_launches(&run_driver_calls("replaced_nodes")), json!([[1], [2], [2]]));
}

#[test]
fn simulated_program_keeps_the_users_preloaded_wrapper() {
    let directory = tempfile::tempdir().unwrap();
    let wrapper = directory.path().join("wrapper.so");
    let source = get_repository_path("tests/programs/wait_wrapper.cpp");
    run_successfully(
        Compiler::Cxx.make_command().args(["-shared", "-fPIC"]).arg(source).arg("-o").arg(&wrapper),
    );

    let mut command = Platform::Simulator.make_kernscope_command();
    command.env("LD_PRELOAD", wrapper);
    let run = Run::from_command(command, &[], Platform::Simulator.build_unmodified(), &["fault"]);
    assert_eq!(run.get_stdout(), "wrapped\ncudaErrorIllegalAddress\n".repeat(2));
    assert_eq!(read_fault(&run)["launch"], 41);
}

#[test]
fn simulated_stand_in_lets_a_program_with_address_sanitizer_start() {
    let directory = tempfile::tempdir().unwrap();
    let [source, program] = ["main.c", "main"].map(|name| directory.path().join(name));
    std::fs::write(&source, "int main(void) { return 7; }").unwrap();
    run_successfully(Command::new("cc").arg("-fsanitize=address").arg(source).arg("-o").arg(&program));
    assert_eq!(Platform::Simulator.run_program(&[], program, &[]).output.status.code(), Some(7));
}

#[test]
fn simulated_driver_that_is_opened_by_its_link_name_is_intercepted() {
    let link = kernscope_tests::simulator::build_cuda_driver().with_file_name("libcuda.so");
    std::os::unix::fs::symlink("libcuda.so.1", &link).ok();
    let script = "import ctypes
driver, handle = ctypes.CDLL('libcuda.so'), ctypes.c_void_p()
driver.cuDevicePrimaryCtxRetain(ctypes.byref(handle), 0)
driver.cuCtxSetCurrent(handle)
driver.cuMemAlloc_v2(ctypes.byref(handle), 64)";
    let run = Platform::Simulator.run_program(&[], "/usr/bin/python3", &["-c", script]);
    assert_eq!(select_columns(&run.read_report()["leaks"], ["/bytes", "/host_site/line"]), json!([[64, 5]]));
}

/// The package imitates how PyTorch calls its engine.
#[test]
fn simulated_kernels_of_a_backward_pass_have_the_callers_line() {
    let library = Platform::Simulator.build_framework();
    let directory = tempfile::tempdir().unwrap();
    let package = directory.path().join("site-packages/torch/autograd");
    std::fs::create_dir_all(&package).unwrap();
    std::fs::write(package.join("graph.py"), "def _engine_run_backward(library): library.run_backward()")
        .unwrap();
    let script = format!(
        "import ctypes, sys; sys.path.append({package:?}); import graph; library = ctypes.CDLL({library:?})
graph._engine_run_backward(library)
graph._engine_run_backward(library)
library.run_step(0)
library.run_backward()"
    );

    let run = Platform::Simulator.run_program(&[], "/usr/bin/python3", &["-c", &script]);
    assert_no_findings(&run);
    let lines = select_columns(&run.read_json_lines("events").into(), ["/host_site/line"]);
    assert_eq!(lines, json!([[2], [3], [4], [null]]));
}
