//! `--snapshot`, and what `diff` finds in two runs that have it.

use serde_json::{Value, json};

use crate::support::drivers::{Capability, Driver};
use crate::support::{
    ProcessOutput, Run, add_default_timeout, assert_contains_all, make_scenario_command, run_kernscope,
};

const LAST_INDEX: u64 = (40 << 20) / 4 - 10;

fn run_on_driver(driver: Driver, scenario: &str, defect: &str, options: &str) -> Run {
    let mut command = make_scenario_command("snapshots.c", scenario);
    let run = Run::from_command(
        driver.configure_command(command.env("DEFECT", defect)),
        &add_default_timeout(options),
    );
    assert_eq!(run.output.status, 0, "{}", run.output.stderr);
    run
}

/// Runs `scenario` without its defect, and with it.
fn run_pair(driver: Driver, scenario: &str, options: &str) -> [Run; 2] {
    ["0", "1"].map(|defect| run_on_driver(driver, scenario, defect, options))
}

fn run_diff([left, right]: [&Run; 2], options: &[&str]) -> ProcessOutput {
    run_kernscope(&[&["diff", left.get_capture_directory(), right.get_capture_directory()], options].concat())
}

#[track_caller]
fn read_diff(runs: [&Run; 2], options: &[&str], expected_status: i32) -> Value {
    let output = run_diff(runs, &[options, &["--format", "json"]].concat());
    assert_eq!(output.status, expected_status, "{}{}", output.stdout, output.stderr);
    serde_json::from_str(&output.stdout).unwrap()
}

/// The difference that the defect in `add` makes, in zeroed memory from the index `first`.
fn describe_add_defect(launch: u64, first: u64) -> Value {
    json!({"launch": launch, "kernel": "add", "argument": "data", "index": first + 7, "left": 1, "right": 2,
        "differing_elements": 3, "inputs_equal": true})
}

#[test]
fn floats_behind_a_typedef_are_compared_under_the_tolerances() {
    let runs = run_pair(Driver::from_environment(), "types", "--snapshot drift");
    let summarize = |options: &[&str]| {
        let first = &read_diff(runs.each_ref(), options, 1)["first_buffer"];
        json!([first["index"], first["left"], first["right"], first["differing_elements"]])
    };
    assert_eq!(summarize(&[]), json!([0, 1e-7, 2e-7, 10]));
    assert_eq!(summarize(&["--atol", "1e-6"]), json!([3, 100.0, 101.0, 1]));
    assert_eq!(summarize(&["--rtol", "0.01"]), json!([0, 1e-7, 2e-7, 9]));

    // The relative tolerance scales with the right value.
    let options = ["--atol", "1e-6", "--rtol", "0.00995"];
    assert_eq!(run_diff(runs.each_ref(), &options).expect_success(), "the outputs of 1 launch agree\n");
    assert_eq!(run_diff([&runs[1], &runs[0]], &options).status, 1);
    assert_contains_all(
        run_diff(runs.each_ref(), &["--atol", "-1"]).stderr,
        &["not a finite number of 0 or more"],
    );
}

#[test]
fn vectors_have_lanes_and_structs_have_bytes() {
    let format_diff =
        |options| run_diff(run_pair(Driver::from_environment(), "types", options).each_ref(), &[]).stdout;
    assert_eq!(
        format_diff("--snapshot vec*"),
        "differ: launch 2, `vectors`, is the first whose inputs agree and whose output does not\n  \
         = element 5, lane 1, of argument `data` is -1 on the left and -2 on the right\n  \
         = `data` differs in 1 element\n"
    );
    assert_contains_all(
        format_diff("--snapshot structs"),
        &["byte 9 of argument `data` is 0", "no tolerance applies"],
    );
}

#[test]
fn each_driver_is_compared_with_pocl_by_pixel() {
    let reference = run_on_driver(Driver::Pocl, "image", "0", "--snapshot *");
    for driver in Driver::ALL {
        let diff = read_diff([&reference, &run_on_driver(driver, "image", "1", "--snapshot *")], &[], 1);
        let expected = json!({"launch": 1, "kernel": "paint", "argument": "image", "index": 301_009, "left": 1.0,
            "right": 0.5, "differing_elements": 3, "inputs_equal": true});
        let details = &diff["snapshots"]["first"];
        assert_eq!((&details["pixel"], &details["lane"]), (&json!([9, 1000, 0]), &json!(2)), "{driver:?}");
        assert_eq!(diff["first_buffer"], expected, "{driver:?}");
    }
}

#[test]
fn svm_and_sub_buffers_without_host_access_are_recorded() {
    for (driver, scenario) in
        [(Driver::from_capability(Capability::Svm), "svm"), (Driver::from_environment(), "sub_buffer")]
    {
        let diff = read_diff(run_pair(driver, scenario, "--snapshot *").each_ref(), &[], 1);
        assert_eq!(diff["first_buffer"], describe_add_defect(1, 20), "{scenario}");
    }
}

#[test]
fn launch_with_differing_inputs_is_reported_only_if_no_other_differs() {
    let runs = run_pair(Driver::from_environment(), "host_data", "--snapshot *");
    assert_eq!(read_diff(runs.each_ref(), &[], 1)["first_buffer"], describe_add_defect(3, 0));
    assert_contains_all(run_diff(runs.each_ref(), &[]).stdout, &["differ in 2 earlier launches"]);

    let copy_runs = run_pair(Driver::from_environment(), "host_data", "--snapshot copy");
    let diff = read_diff(copy_runs.each_ref(), &[], 1);
    let expected = json!({"launch": 1, "kernel": "copy", "argument": "output", "index": 2, "left": 0, "right": 1,
        "differing_elements": 1, "inputs_equal": false});
    assert_eq!(
        (&diff["first_buffer"], &diff["snapshots"]["first"]["differing_input"]),
        (&expected, &json!("input"))
    );

    let diff = read_diff([&runs[0], &copy_runs[0]], &[], 1);
    assert_eq!(diff["snapshots"]["unmatched_launches"], json!({"add": [2, 0]}));
}

#[test]
fn uninitialized_bytes_are_ignored() {
    let runs = run_pair(Driver::from_environment(), "uninitialized", "--snapshot *");
    let first = &read_diff(runs.each_ref(), &[], 1)["first_buffer"];
    assert_eq!(json!([first["launch"], first["index"], first["inputs_equal"]]), json!([2, 7, true]));
}

#[test]
fn launches_behind_a_user_event_do_not_block_others() {
    let driver =
        Driver::from_capability(Capability::OutOfOrderQueues).fall_back_if_lacking(Capability::ThreadSafety);
    let diff = read_diff(run_pair(driver, "user_event", "--snapshot *").each_ref(), &[], 1);
    assert_eq!(diff["first_buffer"], describe_add_defect(1, LAST_INDEX));
    assert_eq!((&diff["snapshots"]["launches"], &diff["snapshots"]["not_compared"]), (&json!(3), &json!([])));
}

#[test]
fn output_excludes_writes_that_follow_the_launch() {
    let runs = run_pair(Driver::from_capability(Capability::ThreadSafety), "overwrite", "--snapshot *");
    assert_eq!(run_diff(runs.each_ref(), &[]).expect_success(), "the outputs of 4 launches agree\n");
}

#[test]
fn memory_and_capture_size_stay_bounded() {
    let driver = Driver::from_environment();
    let run = run_on_driver(driver, "backlog", "0", "--snapshot *");
    let growth_kilobytes: u64 = run.output.stdout.parse().unwrap();
    // Rusticl has no gates, so only the speed of hashing limits its backlog.
    assert!(driver == Driver::Rusticl || growth_kilobytes < 36 << 10, "{growth_kilobytes}");

    let files = std::fs::read_dir(&run.capture_path).unwrap();
    let capture_bytes: u64 = files.map(|file| file.unwrap().metadata().unwrap().len()).sum();
    assert!(capture_bytes < 1 << 20, "{capture_bytes}");
    assert_eq!(run_diff([&run, &run], &[]).expect_success(), "the outputs of 9 launches agree\n");
}

#[test]
fn missing_snapshots_are_reported_and_never_agree() {
    let driver = Driver::from_capability(Capability::NonBlockingFlush);
    let run = run_on_driver(driver, "unfinished", "0", "--snapshot *");
    assert_eq!(run.output.stdout, "-53");
    assert_contains_all(run.read_notices("snapshot"), &["exited without waiting"]);
    let diff = read_diff([&run, &run], &[], 2);
    assert_eq!(diff["snapshots"]["launches"], 2);
    assert_contains_all(diff["snapshots"]["not_compared"].to_string(), &["was not recorded completely"]);

    let unmatched = run_on_driver(driver, "types", "0", "--snapshot absent");
    assert_contains_all(unmatched.read_notices("snapshot"), &["recorded nothing"]);
    assert_contains_all(run_diff([&run, &unmatched], &[]).stderr, &["the right capture has no snapshots"]);

    let runs = run_pair(driver, "image", "--snapshot * --max-capture 32K");
    assert_contains_all(runs[0].read_notices("max-capture"), &["hashes but no contents"]);
    assert_contains_all(read_diff(runs.each_ref(), &[], 2).to_string(), &["were not stored"]);

    let truncated = run_on_driver(driver, "backlog", "0", "--snapshot * --max-capture 32K");
    assert_contains_all(
        read_diff([&truncated, &truncated], &[], 2).to_string(),
        &["later snapshots were not stored"],
    );
}
