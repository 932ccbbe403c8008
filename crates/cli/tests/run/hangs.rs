//! Hang detection and its reported causes.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::drivers::{Capability, Driver};
use crate::support::interactive::InteractiveRun;
use crate::support::project::Project;
use crate::support::{
    KERNSCOPE, assert_contains_all, find_marked_line_in_file, get_column, get_elements,
    make_scenario_command, run_scenario,
};

const HOST_SOURCE_FILE: &str = "hangs.c";

fn spawn_scenario(project: &Project, name: &str, options: &str) -> InteractiveRun {
    let mut run = project
        .make_command(KERNSCOPE, &format!("run -o capture --hang-after 0.3 --timeout 100 {options} --"));
    run.arg(make_scenario_command(HOST_SOURCE_FILE, name).get_program()).arg(name);
    InteractiveRun::spawn(run)
}

/// Runs the scenario `name` until stderr contains `cause`, terminates it, and returns the report.
fn run_until_hang_reported(driver: Driver, name: &str, cause: &str) -> Value {
    let project = Project::new("").with_driver(driver);
    let mut process = spawn_scenario(&project, name, "");
    process.wait_for_stderr(cause);
    process.send_signal(Signal::SIGTERM);
    assert_eq!(process.wait_for_exit().status, 143);
    let report = project.read_report("capture");
    assert_eq!(
        (get_elements(&report["hangs"]).len(), get_elements(&report["leaks"]).len()),
        (1, 0),
        "{report}"
    );
    report
}

#[test]
fn deadlock_is_traced_through_queues_barriers_and_wait_lists() {
    let report = run_until_hang_reported(
        Driver::from_capability(Capability::OutOfOrderQueues)
            .fall_back_if_lacking(Capability::NonBlockingFlush),
        "across_queues",
        "a user event that was never set",
    );
    let hang = &report["hangs"][0];
    assert_eq!([&hang["call"], &hang["cause"]], ["clFinish", "user-event"]);
    assert_eq!(hang["host_site"]["line"], find_marked_line_in_file(HOST_SOURCE_FILE, "finish"));
    assert_eq!(get_column(get_elements(&hang["chain"]), "/id"), json!([6, 5, 4, 3, 2, 1]));
    assert_eq!(hang["chain"][5]["host_site"]["line"], find_marked_line_in_file(HOST_SOURCE_FILE, "gate"));
    assert_eq!(get_elements(&report["unfinished"]).len(), 6);
}

#[test]
fn every_blocking_call_can_hang() {
    for (name, call, chain_length) in
        [("blocking_read", "clEnqueueReadBuffer", 2), ("own_gate", "clWaitForEvents", 1)]
    {
        let hang = &run_until_hang_reported(Driver::from_environment(), name, "never set")["hangs"][0];
        assert_eq!((hang["call"].as_str(), get_elements(&hang["chain"]).len()), (Some(call), chain_length));
    }
}

#[test]
fn loop_that_polls_new_markers_is_one_hang() {
    let hang = &run_until_hang_reported(
        Driver::from_capability(Capability::NonBlockingFlush),
        "fresh_markers",
        "never set",
    )["hangs"][0];
    assert_eq!([&hang["call"], &hang["cause"]], ["clGetEventInfo", "user-event"]);
    assert_eq!(
        get_column(get_elements(&hang["chain"]), "/type"),
        json!(["CL_COMMAND_MARKER", "CL_COMMAND_NDRANGE_KERNEL", "CL_COMMAND_USER"])
    );
}

#[test]
fn unflushed_queue_is_reported_as_the_cause() {
    // PoCL starts commands without a flush.
    let project = Project::new("").with_driver(Driver::Rusticl);
    let mut process = spawn_scenario(&project, "unflushed", "");
    process.wait_for_stderr("never flushed");
    process.send_signal(Signal::SIGTERM);
    process.wait_for_exit();
    assert_eq!(
        get_column(get_elements(&project.read_report("capture")["hangs"]), "/cause"),
        json!(["unflushed"])
    );
}

#[test]
fn infinite_kernel_is_reported_as_running_and_its_records_are_collected() {
    let project = Project::new("").with_capability(Capability::LongLoops);
    let mut process = spawn_scenario(&project, "running", "--trace begun");
    process.wait_for_stderr("error[Stuck]");
    process.wait_for_stderr("running: clFinish");
    process.send_signal(Signal::SIGTERM);
    assert_contains_all(process.wait_for_exit().stderr, &["kernel `endless`"]);
    let report = project.read_report("capture");
    assert_eq!([&report["hangs"][0]["cause"], &report["unfinished"][0]["name"]], ["running", "endless"]);
    assert_eq!([&report["errors"][0]["count"], &report["traces"]["kept"]], [1, 1]);
}

#[test]
fn completed_wait_produces_no_finding() {
    let project = Project::new("");
    let mut process = spawn_scenario(&project, "late", "");
    process.wait_for_stderr("hang: clFinish");
    process.resume_program();
    assert_eq!((process.wait_for_exit().status, &project.read_report("capture")["hangs"]), (0, &json!([])));
}

#[test]
fn a_timeout_explains_the_wait_and_leaves_no_process() {
    // The child inherits the output pipes, so `run_scenario` returns only after the child has exited too.
    let run = run_scenario(HOST_SOURCE_FILE, "with_child", "--timeout 5");
    assert_eq!(
        (run.output.status, get_column(&run.read_report_list("hangs"), "/cause")),
        (124, json!(["user-event"]))
    );
    assert_eq!(get_column(&run.read_report_list("processes"), "/finished"), json!([false]));
}

#[test]
fn sigint_prints_the_report() {
    let project = Project::new("");
    let mut process = spawn_scenario(&project, "own_gate", "");
    process.wait_for_stderr("never set");
    process.send_group_signal(Signal::SIGINT);
    let output = process.wait_for_exit();
    assert_eq!(output.status, 130);
    assert_contains_all(output.stderr, &["1 blocked wait", "did not finish (SIGINT)"]);
}
