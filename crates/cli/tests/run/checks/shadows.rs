//! `--check uninit`, for memory that the host allocates.

use serde_json::{Value, json};

use crate::support::drivers::{Capability, Driver};
use crate::support::{Run, add_default_timeout, assert_contains_all, get_elements, make_scenario_command};

fn run_scenario(driver: Driver, name: &str) -> Run {
    let mut command = make_scenario_command("shadows.c", name);
    Run::from_command(driver.configure_command(&mut command), &add_default_timeout("--check all"))
}

/// Asserts that the only findings are reads of the elements at `expected_indices`.
#[track_caller]
fn assert_unwritten(driver: Driver, scenario: &str, expected_indices: [i64; 3]) {
    let run = run_scenario(driver, scenario);
    let context = format!("{driver:?}, {scenario}: {}", run.output.stderr);
    assert_eq!(run.read_error_counts(), json!({"UninitializedRead": 3}), "{context}");
    assert!(run.read_notices("uninstrumented").is_empty() && !context.contains("\tKernel: "), "{context}");

    let error = run.find_error("UninitializedRead");
    let get_index = |sample: &Value| sample["values"]["index"].as_i64().unwrap();
    let mut indices = Vec::from_iter(get_elements(&error["samples"]).iter().map(get_index));
    indices.sort();
    assert_eq!(indices, expected_indices, "{context}");
}

#[test]
fn each_kind_of_write_initializes_exactly_its_bytes() {
    for driver in Driver::ALL {
        for scenario in ["host_first", "kernel_first", "sub_buffer"] {
            assert_unwritten(driver, scenario, [1021, 1022, 1023]);
        }
    }
    Driver::iter_supporting(Capability::Svm)
        .for_each(|driver| assert_unwritten(driver, "svm", [1021, 1022, 1023]));
}

#[test]
fn a_write_counts_from_when_it_runs() {
    assert_unwritten(Driver::from_capability(Capability::NonBlockingFlush), "late_write", [0, 1, 2]);
    for driver in [Driver::Pocl, Driver::Pocl7, Driver::Intel] {
        assert_unwritten(driver, "other_queue", [1021, 1022, 1023]);
    }
}

#[test]
fn padding_is_no_finding() {
    assert_unwritten(Driver::from_environment(), "padding", [4, 5, 6]);
}

#[test]
fn a_local_argument_has_a_shadow_in_each_group() {
    Driver::ALL.into_iter().for_each(|driver| assert_unwritten(driver, "local_argument", [0, 0, 0]));
}

#[test]
fn a_write_by_an_unchecked_kernel_causes_no_finding() {
    let run = run_scenario(Driver::from_environment(), "unchecked_kernel");
    assert_eq!(run.read_error_counts(), json!({}));
    assert_contains_all(run.read_notices("uninstrumented"), &["runs without automatic checks"]);
}

#[test]
fn svm_that_may_have_been_written_unseen_is_counted_as_unchecked() {
    let run = run_scenario(Driver::Pocl, "unseen_svm_writes");
    assert_eq!((run.output.status, run.read_error_counts()), (0, json!({"UncheckedAccess": 3})));
}
