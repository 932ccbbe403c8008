//! HIP on the simulated driver.

use kernscope_tests::simulator::{Runtime, build_program};
use kernscope_tests::{Run, find_executable};
use serde_json::json;

use crate::aligner::run_aligner;
use crate::c_family::{MACRO_SOURCES, assert_macros_report};

pub const SCENARIOS: [&str; 1] = ["tests/programs/hip_scenarios.cu"];

/// Runs the scenario `name`, and asserts that the program's last HIP error is 0.
#[track_caller]
fn run_scenario(name: &str, options: &[&str]) -> Run {
    let run =
        Run::from_program(options, build_program(Runtime::Hip, "hip_scenarios", &SCENARIOS, &[]), &[name]);
    assert_eq!(
        (run.get_stdout().as_str(), run.output.status.code()),
        ("0\n", Some(1)),
        "{}",
        run.get_stderr()
    );
    run
}

#[test]
fn simulated_aligner_has_the_counts_and_traces_of_opencl() {
    let run = run_aligner(build_program(Runtime::Hip, "align_hip", &["examples/align/align.cu"], &[]));
    run.assert_same_item_traces(&run_aligner(find_executable("align_opencl")));
}

#[test]
fn simulated_wavefronts_have_every_macro() {
    assert_macros_report(&build_program(Runtime::Hip, "macros_hip", &MACRO_SOURCES, &[]), &[]);
}

#[test]
fn simulated_launches_with_equal_dispatch_ids_are_distinguished() {
    let error = &run_scenario("streams", &["--keep", "1"]).find_errors("Tagged")[0];
    assert_eq!((&error["count"], error["samples"].as_array().unwrap().len()), (&json!(300), 3));
}

#[test]
fn automatic_checks_are_reported_as_missing() {
    let stderr = run_scenario("every_device", &["--check", "bounds"]).get_stderr();
    assert!(stderr.contains("notice[uninstrumented]: `--check` does not apply to HIP kernels"), "{stderr}");
}

#[test]
fn simulated_devices_that_are_not_current_are_collected_at_exit() {
    let run = run_scenario("every_device", &[]);
    assert_eq!((run.read_error_counts(), run.read_notice_kinds()), (json!({"Tagged": 200}), vec![]));
}

#[test]
fn simulated_reset_leaves_no_dangling_root_and_no_sticky_error() {
    for scenario in ["reset_without_restart", "hidden_reset"] {
        let run = run_scenario(scenario, &[]);
        assert_eq!((run.read_error_counts(), run.read_notice_kinds()), (json!({"Tagged": 200}), vec![]));
    }
}
