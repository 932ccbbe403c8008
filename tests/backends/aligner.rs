//! The examples, and the aligner's item traces, which must be equal on every back end.

use std::process::Command;

use kernscope_tests::{Compiler, Run, decode_utf8, find_executable, run_successfully};
use serde_json::json;

fn run_example(example: &str) -> String {
    decode_utf8(&run_successfully(&mut Command::new(find_executable(example))).stdout)
}

pub fn run_aligner(program: std::path::PathBuf) -> Run {
    check_run(Run::from_program(&["--trace", "*"], program, &[]))
}

pub fn check_run(run: Run) -> Run {
    assert!(run.get_stdout().starts_with("aligned 1562 of 2048 reads"), "{}", run.get_stderr());
    assert_eq!((run.read_error_counts(), run.read_notice_kinds()), (json!({"HitOverflow": 3}), vec![]));
    assert_eq!(run.read_trace_counts(), [11987, 0]);
    run
}

fn run_host_aligner() -> Run {
    run_aligner(Compiler::Cxx.build_program("align_host", &["examples/align/align.cu"], &[]))
}

#[test]
fn opencl_examples_print_the_expected_output() {
    for (example, expected) in [
        ("first_error", "error[check]: `row < rows` failed 40 times"),
        ("recover", "; trying 32\nall 1000 rows are right\n"),
        ("event_info", "afterwards: CL_COMMAND_MARKER, CL_COMPLETE"),
        ("align_opencl", "error[HitOverflow]: raised 3 times"),
    ] {
        let stdout = run_example(example);
        assert!(stdout.contains(expected), "{example} printed: {stdout}");
    }
}

#[test]
fn opencl_library_under_the_command_records_everything_once() {
    let run = run_aligner(find_executable("align_opencl"));
    let events = run.read_json_lines("events");
    let names = Vec::from_iter(events.iter().map(|event| event["name"].as_str().unwrap_or("a transfer")));
    assert_eq!(names, ["reference", "reads", "locate", "score", "finish", "a transfer"]);
    assert_eq!(
        (&run.find_errors("HitOverflow")[0]["samples"][0]["launch"], &run.read_report()["leaks"]),
        (&json!(3), &json!([]))
    );
    run.assert_same_item_traces(&run_host_aligner());
}

#[test]
fn wgpu_aligner_has_no_automatic_finding_and_the_same_item_traces() {
    let checked =
        check_run(Run::from_program(&["--trace", "*", "--check", "all"], find_executable("align_wgpu"), &[]));
    let unchecked = run_aligner(find_executable("align_wgpu"));
    checked.assert_same_item_traces(&unchecked);

    let count_sites = |run: &Run| run.read_report()["coverage"]["sites"].as_u64().unwrap();
    assert!(count_sites(&checked) > count_sites(&unchecked));
}

#[test]
fn wgpu_item_traces_match_opencl() {
    let run = run_aligner(find_executable("align_wgpu"));
    run.assert_same_item_traces(&run_aligner(find_executable("align_opencl")));
    let locate = &run.read_json_lines("events")[2];
    assert_eq!(
        json!(["name", "api", "type", "state"].map(|key| &locate[key])),
        json!(["locate", "wgpu", "dispatch_workgroups", "complete"])
    );
    assert!(locate["ended_ns"].as_u64() > locate["started_ns"].as_u64(), "{locate}");
    assert!(run.run_reader(&["events"]).contains("2048"));
}
