//! `--snapshot` through the stand-in driver. It has run only on the simulated driver.

use kernscope_tests::{Run, WITHOUT_LIBRARY, make_kernscope_command};
use serde_json::{Value, json};

use crate::cuda::Platform;

/// Runs the program without its defect, and with it.
fn run_pair(globs: &str) -> [Run; 2] {
    [0, 1].map(|defect| {
        let flags = [WITHOUT_LIBRARY, &format!("-DDEFECT={defect}")];
        let name = format!("snapshots_{defect}");
        let program = Platform::Simulator.build_program(&name, &["tests/programs/snapshots.cu"], &flags, &[]);
        let run = Platform::Simulator.run_program(&["--snapshot", globs], program, &[]);
        assert_eq!(run.get_stdout(), "cudaSuccess\n", "{}", run.get_stderr());
        run
    })
}

fn read_diff(runs: &[Run; 2], options: &[&str]) -> (Option<i32>, Value) {
    let mut command = make_kernscope_command();
    command
        .args(["diff", "--format", "json"])
        .args(runs.each_ref().map(|run| run.capture.path()))
        .args(options);
    let output = command.output().unwrap();
    (output.status.code(), serde_json::from_slice(&output.stdout).unwrap())
}

#[test]
fn first_differing_launch_has_its_element_and_values() {
    let runs = run_pair("fill,scale");
    let (status, diff) = read_diff(&runs, &[]);
    let expected = json!({"launch": 2, "kernel": "scale", "argument": "1", "index": 699_898, "left": 8.0,
        "right": 9.0, "differing_elements": 2, "inputs_equal": true});
    assert_eq!((status, &diff["first_buffer"]), (Some(1), &expected));

    let (status, diff) = read_diff(&runs, &["--atol", "1"]);
    assert_eq!((status, &diff["snapshots"]["launches"]), (Some(0), &json!(4)));
}

#[test]
fn pointer_inside_a_struct_is_followed() {
    let (_, diff) = read_diff(&run_pair("mark"), &[]);
    let expected = json!({"launch": 3, "kernel": "mark", "argument": "0+8", "index": 5, "left": 1, "right": 2,
        "differing_elements": 1, "inputs_equal": true});
    assert_eq!(diff["first_buffer"], expected);
}

#[test]
fn launch_in_a_graph_has_a_notice() {
    let [run, _] = run_pair("spin");
    let message = "the snapshots of kernel `spin` are incomplete: launches in a graph are not recorded";
    assert!(run.get_stderr().contains(message), "{}", run.get_stderr());
}
