//! Command recording and leak detection.

use serde_json::{Value, json};

use crate::support::drivers::{Capability, Driver};
use crate::support::project::TRANSPORTS;
use crate::support::{
    Run, add_default_timeout, assert_contains_all, find_marked_line_in_file, get_column, get_elements,
    make_scenario_command, run_scenario, run_scenario_requiring,
};

const HOST_SOURCE_FILE: &str = "commands.c";

#[track_caller]
fn assert_no_host_findings(run: &Run) {
    for list in ["leaks", "failures", "hangs", "unfinished", "notices"] {
        assert_eq!(run.read_report_list(list), [] as [Value; 0], "{list}: {}", run.output.stderr);
    }
    assert!(run.output.status <= 1, "{}", run.output.stderr);
}

#[test]
fn every_command_is_recorded_with_its_details() {
    let run = run_scenario_requiring(Capability::Svm, HOST_SOURCE_FILE, "every_type", "");
    let events = run.read_events(&[]);
    let types = "USER WRITE_BUFFER NDRANGE_KERNEL COPY_BUFFER FILL_BUFFER READ_BUFFER_RECT WRITE_IMAGE COPY_IMAGE_TO_BUFFER \
        MAP_IMAGE UNMAP_MEM_OBJECT MIGRATE_MEM_OBJECTS MARKER BARRIER SVM_MEMCPY SVM_FREE";
    assert_eq!(
        get_column(&events, "/type"),
        Value::from_iter(types.split(' ').map(|kind| format!("CL_COMMAND_{kind}")))
    );
    assert_eq!(get_column(&events, "/id"), Value::from_iter(1..=15), "{}", run.output.stderr);
    assert_eq!(get_column(&events, "/status"), json!(vec!["CL_COMPLETE"; 15]));
    assert_eq!(get_column(&events[..9], "/bytes"), json!([null, 48, null, 32, 16, 8, 32, 32, 32]));
    assert_eq!(get_column(&events[..3], "/references"), json!([0, 2, 0]));
    assert_eq!(get_column(&events[..3], "/waits_for"), json!([[], [1], [2]]));
    assert_eq!(get_column(&events[..2], "/queue"), json!([null, 1]));
    assert_eq!([&events[2]["name"], &events[2]["global_size"]], [&json!("raising"), &json!([4, 2, 1])]);
    assert_eq!(events[1]["host_site"]["line"], find_marked_line_in_file(HOST_SOURCE_FILE, "write"));
    assert!(
        ["queued_ns", "submitted_ns", "started_ns", "ended_ns"]
            .map(|time| events[2][time].as_u64().unwrap())
            .is_sorted()
    );
    assert_eq!(get_column(&run.read_report_list("leaks"), "/object"), json!(["event"]));

    assert_eq!(get_column(&run.read_events(&["--kernel", "bin<int, 2>, rais*"]), "/id"), json!([3]));
    assert_eq!(get_column(&run.read_events(&["--type", "user,CL_COMMAND_SVM_*"]), "/id"), json!([1, 14, 15]));
    assert_eq!(run.read_events(&["--status", "queued,failed"]).len(), 0);
    assert_contains_all(
        run.run_reader("events", &[]),
        &["CL_COMMAND_FILL_BUFFER", "4×2", "every_type (commands.c:"],
    );
    assert_eq!(get_column(&run.read_report_list("kernels"), "/name"), json!(["raising"]));
    assert_contains_all(&run.output.stderr, &["transfer", "CL_COMMAND_WRITE_BUFFER"]);
}

#[test]
fn leaks_of_every_kind_are_grouped_by_site() {
    let run = run_scenario_requiring(Capability::Svm, HOST_SOURCE_FILE, "leaks", "");
    assert_eq!(run.output.status, 0, "leaks fail a run only on request");
    let leaks = run.read_report_list("leaks");
    let find_leak = |kind: &str| {
        leaks.iter().find(|leak| leak["object"] == kind).unwrap_or_else(|| panic!("no {kind} in {leaks:?}"))
    };
    let kinds = ["event", "buffer", "image", "svm", "kernel", "program", "queue", "context"];
    assert_eq!(get_column(kinds.map(find_leak), "/count"), json!([30, 20, 1, 1, 1, 1, 1, 1]));
    assert_eq!(get_column(["buffer", "image", "svm"].map(find_leak), "/bytes"), json!([20_000, 64, 4096]));
    assert_eq!(
        get_column(["event", "buffer"].map(find_leak), "/host_site/line"),
        json!([
            find_marked_line_in_file(HOST_SOURCE_FILE, "events"),
            find_marked_line_in_file(HOST_SOURCE_FILE, "buffers")
        ])
    );
    assert_eq!(
        get_column(get_elements(&find_leak("kernel")["keeps_alive"]), "/object"),
        json!(["program", "context"])
    );
    assert_eq!((leaks.len(), find_leak("buffer")["peak"].as_u64()), (8, Some(20)));
    assert_eq!(
        crate::support::run_kernscope(&["report", run.get_capture_directory(), "--fail-on", "leaks"]).status,
        1
    );
}

#[test]
fn growing_allocation_site_gets_a_notice_even_if_all_is_released() {
    let run = run_scenario(HOST_SOURCE_FILE, "growth", "");
    assert_eq!((run.read_report_list("leaks").len(), run.read_report_list("notices").len()), (0, 1));
    assert_contains_all(
        run.read_notices("growth"),
        &[&format!("commands.c:{}", find_marked_line_in_file(HOST_SOURCE_FILE, "growing")), "300"],
    );
}

#[test]
fn release_in_an_exit_handler_is_not_a_leak() {
    assert_no_host_findings(&run_scenario(HOST_SOURCE_FILE, "exit_handler", ""));
}

#[test]
fn threads_may_share_a_kernel_and_a_queue() {
    for transport in TRANSPORTS {
        let run = run_scenario_requiring(Capability::ThreadSafety, HOST_SOURCE_FILE, "threads", transport);
        assert_no_host_findings(&run);
        assert_eq!(run.read_error_counts(), json!({"Raised": 6003}));
        let mut launches =
            Vec::from_iter(run.read_events(&[]).iter().map(|event| event["launch"].as_u64().unwrap()));
        launches.sort_unstable();
        assert_eq!(launches, Vec::from_iter(1..=2001));
    }
}

#[test]
fn contexts_and_devices_are_distinguished() {
    let run = run_scenario(HOST_SOURCE_FILE, "contexts", "");
    assert_no_host_findings(&run);
    assert_eq!(
        (
            get_column(&run.read_events(&[]), "/context"),
            get_column(&run.read_report_list("errors"), "/count")
        ),
        (json!([2, 3, 4]), json!([9]))
    );

    let mut two_devices = make_scenario_command(HOST_SOURCE_FILE, "devices");
    let run = Run::from_command(
        Driver::Pocl.configure_command(&mut two_devices).env("POCL_DEVICES", "pthread basic"),
        &add_default_timeout(""),
    );
    assert_no_host_findings(&run);
    assert_eq!(
        (get_column(&run.read_events(&[]), "/queue"), run.read_error_counts()),
        (json!([2, 3]), json!({"Raised": 6}))
    );
}

#[test]
fn child_processes_are_recorded_and_inherit_no_findings() {
    let run = run_scenario(HOST_SOURCE_FILE, "forks", "");
    assert_no_host_findings(&run);
    assert_eq!(get_column(&run.read_report_list("processes"), "/finished"), json!([true, true]));
    assert_eq!(get_column(&run.read_events(&[]), "/launch"), json!([1, 2, 1]));
    assert_eq!(get_column(&run.read_report_list("errors"), "/count"), json!([9]));
}

#[test]
fn a_shells_background_job_is_awaited() {
    let host = make_scenario_command(HOST_SOURCE_FILE, "once");
    let mut shell = crate::support::make_command("sh", &["-c", "\"$0\" once; \"$0\" once &"]);
    let run = Run::from_command(shell.arg(host.get_program()), &add_default_timeout(""));
    assert_no_host_findings(&run);
    assert_eq!(run.read_error_counts(), json!({"Raised": 6}));
}

#[test]
fn command_buffer_is_recorded_and_reported_as_uninstrumented() {
    let run = Run::from_command(
        Driver::Pocl.configure_command(&mut make_scenario_command(HOST_SOURCE_FILE, "command_buffer")),
        &add_default_timeout(""),
    );
    assert_eq!(
        (run.output.status, get_column(&run.read_events(&[]), "/type")),
        (1, json!(["CL_COMMAND_COMMAND_BUFFER_KHR"]))
    );
    assert_contains_all(run.read_notices("uninstrumented"), &["`raising`", "command buffer"]);
}

#[test]
fn rejected_svm_free_frees_nothing() {
    let run = run_scenario_requiring(Capability::OpenCl3, HOST_SOURCE_FILE, "rejected_svm_free", "");
    assert_eq!(run.read_report()["leaks"][0]["object"], "svm");
}

#[test]
fn growth_is_reported_despite_releases_unless_it_stops() {
    assert_contains_all(
        run_scenario(HOST_SOURCE_FILE, "partial_growth", "").read_notices("growth"),
        &["300"],
    );
    assert_no_host_findings(&run_scenario(HOST_SOURCE_FILE, "bounded_pool", ""));
}
