//! Calls and commands that fail, and programs that crash.

use serde_json::json;

use crate::support::drivers::{Capability, Driver};
use crate::support::project::Project;
use crate::support::{
    assert_contains_all, find_marked_line_in_file, get_column, make_scenario_command, run_command,
    run_kernscope, run_scenario, run_scenario_requiring,
};

const HOST_SOURCE_FILE: &str = "invalid_calls.c";

#[test]
fn failed_call_is_explained_with_its_argument_values() {
    let run =
        run_scenario_requiring(Capability::StrictValidation, HOST_SOURCE_FILE, "calls", "--fail-on failures");
    assert_eq!(
        (run.output.status, &run.output.stdout),
        (
            1,
            &run_command(
                Driver::from_capability(Capability::StrictValidation)
                    .configure_command(&mut make_scenario_command(HOST_SOURCE_FILE, "calls"))
            )
            .expect_success()
        )
    );
    let explanations: [&[&str]; 12] = [
        &["argument 1 of kernel pair", "never set"],
        &["argument 1", "given 4 bytes", "takes 8"],
        &["has 2 argument"],
        &["1048576", "limit"],
        &["262144", "limit"],
        &["10", "multiple", "3"],
        &["requires", "[2, 1, 1]"],
        &["50 bytes from offset 60", "100 bytes"],
        &["offset 90", "100 bytes"],
        &["132", "100 bytes"],
        &["null", "2"],
        &["size is 0"],
    ];
    let failures = run.read_report_list("failures");
    assert_eq!(failures.len(), explanations.len(), "{}", run.output.stderr);
    for (failure, substrings) in failures.iter().zip(explanations) {
        assert_contains_all(failure["explanation"].as_str().unwrap(), substrings);
    }
    assert_eq!(
        [&failures[0]["count"], &failures[0]["host_site"]["line"]],
        [5, find_marked_line_in_file(HOST_SOURCE_FILE, "unset")]
    );
    assert_eq!(run.read_events(&[]).len(), 1, "a rejected command must not be recorded");
    assert_eq!(run.find_error("n == 0")["samples"][0]["launch"], 1);
}

#[test]
fn null_arguments_return_the_drivers_error_codes() {
    let run = run_scenario_requiring(Capability::NullChecks, HOST_SOURCE_FILE, "nulls", "");
    assert_eq!(
        (run.output.status, &run.output.stdout),
        (
            0,
            &run_command(
                Driver::from_capability(Capability::NullChecks)
                    .configure_command(&mut make_scenario_command(HOST_SOURCE_FILE, "nulls"))
            )
            .expect_success()
        )
    );
}

#[test]
fn negative_status_is_traced_to_the_first_failed_command() {
    let run =
        run_scenario_requiring(Capability::EventFailurePropagation, HOST_SOURCE_FILE, "negative_status", "");
    let events = run.read_events(&["--status", "failed"]);
    assert_eq!(
        (get_column(&events, "/caused_by"), &events[0]["status"]),
        (json!([null, 1, 1]), &json!(-777))
    );
    let root_failure =
        run.read_report_list("failures").into_iter().find(|failure| failure["status"] == -777).unwrap();
    assert_eq!(
        [&root_failure["consequences"], &root_failure["host_site"]["line"]],
        [2, find_marked_line_in_file(HOST_SOURCE_FILE, "failing")]
    );
}

#[test]
fn use_after_release_and_double_release_are_reported() {
    let failures = run_scenario(HOST_SOURCE_FILE, "after_release", "").read_report_list("failures");
    assert_eq!(
        get_column(&failures, "/host_site/line"),
        json!(["use", "again"].map(|marker| find_marked_line_in_file(HOST_SOURCE_FILE, marker)))
    );
    assert_contains_all(failures[0]["explanation"].as_str().unwrap(), &["already released", "buffer"]);
}

const CRASHING_SOURCE: &str = r#"
kernel void fine(global int *out, int n) { KS_RAISE(Before); }
kernel void wild(global int *out, int n) { KS_RAISE(LastWords, n); KS_TRACE(last, 1); *(volatile global int *)(size_t)n = 1; }
"#;

#[test]
fn a_kernel_that_crashes_is_named_and_its_records_survive() {
    let run = Project::new(CRASHING_SOURCE)
        .with_capability(Capability::KernelCrashes)
        .run_steps("@fine n=16 @wild @fine finish", "--trace last");
    assert_eq!((run.output.status, run.read_error_counts()), (139, json!({"Before": 1, "LastWords": 1})));
    assert_eq!((run.read_traces(&[]).len(), run.read_report_list("leaks").len()), (1, 0));
    assert_eq!(run.read_report_list("unfinished")[0]["name"], "wild");
    assert_eq!(get_column(&run.read_report_list("processes"), "/finished"), json!([false]));
}

#[test]
fn copy_transport_reports_launches_lost_in_a_crash() {
    let run = Project::new(CRASHING_SOURCE)
        .with_capability(Capability::KernelCrashes)
        .run_steps("@fine finish n=16 @wild finish", "--trace last --transport copy");
    assert_eq!((run.output.status, run.read_error_counts()), (139, json!({"Before": 1})));
    assert_contains_all(run.read_notices("unfetched"), &["launch 2"]);
    assert_eq!(
        run_kernscope(&["report", run.get_capture_directory(), "--fail-on", "uninstrumented"]).status,
        1
    );
}

#[test]
fn report_is_produced_after_any_fatal_signal() {
    for signal in [libc::SIGABRT, libc::SIGKILL, libc::SIGTERM] {
        let run = Project::new(CRASHING_SOURCE)
            .run_steps(&format!("@fine poll gate @fine signal={signal} signal={signal}"), "--trace last");
        assert_eq!((run.output.status, run.read_error_counts()), (128 + signal, json!({"Before": 1})));
        assert_eq!((run.read_report_list("leaks").len(), run.read_report_list("unfinished").len()), (0, 3));
    }
}
