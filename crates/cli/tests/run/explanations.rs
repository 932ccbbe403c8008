//! Failures, leaks and hangs are reported with the fact that decides them.

use serde_json::json;

use crate::support::drivers::Driver;
use crate::support::project::Project;
use crate::support::{
    Run, add_default_timeout, assert_contains_all, find_marked_line_in_file, get_column, get_elements,
    get_program_path, run_command, run_scenario, run_scenario_on_driver,
};

const HOST_SOURCE_FILE: &str = "explanations.c";

fn list_explanations(run: &Run) -> Vec<String> {
    run.read_report_list("failures")
        .iter()
        .map(|failure| failure["explanation"].as_str().unwrap().to_owned())
        .collect()
}

#[test]
fn failed_calls_give_the_rule_and_its_values() {
    let source = std::fs::read_to_string(get_program_path(HOST_SOURCE_FILE)).unwrap();
    let expected_texts =
        Vec::from_iter(source.lines().filter_map(|line| line.trim().strip_prefix("// expect: ")));
    let run = run_scenario_on_driver(Driver::Pocl, HOST_SOURCE_FILE, "calls", "");
    let explanations = list_explanations(&run);
    assert_eq!(explanations.len(), expected_texts.len(), "{}", run.output.stderr);
    explanations
        .iter()
        .zip(expected_texts)
        .for_each(|(explanation, text)| assert_contains_all(explanation, &[text]));
}

#[test]
fn arguments_are_named_on_every_driver() {
    for driver in Driver::ALL {
        let run = run_scenario_on_driver(driver, HOST_SOURCE_FILE, "arguments", "");
        let [size, unset, set_elsewhere] = &list_explanations(&run)[..] else {
            panic!("{driver:?}: {}", run.output.stderr)
        };
        assert_contains_all(size, &["(`factor`) was given 8 bytes, but takes 4, as its type is float"]);
        assert_eq!(
            unset,
            "argument 0 of kernel scale (`values`) was never set, nor was argument 1 (`factor`), nor was argument 2 (`n`)"
        );
        assert_contains_all(set_elsewhere, &[unset, "another kernel object"]);
        assert_eq!(get_column(&run.read_report_list("leaks"), "/names"), json!([["scale"]]));
    }
}

#[test]
fn leak_names_the_retain_that_no_release_matches() {
    for options in ["", "--max-capture 1"] {
        let run = run_scenario(HOST_SOURCE_FILE, "retains", options);
        let retains = &run.read_report_list("leaks")[0]["unmatched_retains"];
        let line = find_marked_line_in_file(HOST_SOURCE_FILE, "unmatched");
        assert_eq!(get_column(get_elements(retains), "/host_site/line"), json!([line]));
        assert_contains_all(
            &run.output.stderr,
            &[&format!("retained 1 time at run_retains (explanations.c:{line})")],
        );
    }
}

#[test]
fn hang_names_the_callback_that_cannot_end_it() {
    for (scenario, function, reason) in [
        ("callback_cycle", "open_gate", "waits for that same user event"),
        ("callback_after_failure", "open_gate", "ended with -42"),
        ("blocking_callback", "wait_for_gate", "has not returned"),
    ] {
        let run = run_scenario_on_driver(Driver::Pocl, HOST_SOURCE_FILE, scenario, "--timeout 3");
        let callbacks = &run.read_report_list("hangs")[0]["callbacks"];
        assert_eq!(
            get_column(get_elements(callbacks), "/function/function"),
            json!([function]),
            "{}",
            run.output.stderr
        );
        assert_contains_all(&run.output.stderr, &[&format!("the callback {function}"), reason]);
        if scenario == "callback_after_failure" {
            assert_contains_all(
                &list_explanations(&run)[0],
                &["set to -42", "callback open_gate", "never called"],
            );
        }
    }
}

#[test]
fn loader_with_no_layer_support_is_named() {
    let project = Project::new("").with_file("loader.c", "int clCreateImage(void) { return 0; }");
    run_command(&mut project.make_command("cc", "-shared -fPIC loader.c -o libOpenCL.so.1")).expect_success();
    let run = Run::from_command(
        project.make_command("true", "").env("LD_LIBRARY_PATH", project.get_path("")),
        &add_default_timeout(""),
    );
    let loader = project.get_path("libOpenCL.so.1");
    assert_contains_all(
        run.read_notices("nothing-seen"),
        &[loader.to_str().unwrap(), "such as clCreateCommandQueueWithProperties"],
    );
}

#[test]
fn samples_have_every_coordinate_and_a_range_without_nan() {
    let script = r#"
import pyopencl
context = pyopencl.create_some_context(interactive=False)
queue = pyopencl.CommandQueue(context)
pyopencl.Program(context, """kernel void k() {
    float x = get_global_id(0) ? -(float)get_global_id(0) : NAN;
    KS_CHECK(x > 0 || get_global_id(1), x);
}""").build().k(queue, (8, 2), None).wait()
"#;
    let project = Project::new("").with_file("script.py", script);
    let run =
        Run::from_command(&project.make_command("/usr/bin/python3", "script.py"), &add_default_timeout(""));
    assert_contains_all(&run.output.stderr, &["(3, 0)", "x runs from -7.0 to -1.0 apart from 1 NaN"]);
}
