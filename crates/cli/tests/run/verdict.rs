//! A run says what was checked, and never passes as clean when it crashed or when something escaped it.

use serde_json::{Value, json};

use crate::support::drivers::{Capability, Driver, get_tool_directory};
use crate::support::interactive::InteractiveRun;
use crate::support::project::Project;
use crate::support::{
    Run, assert_contains_all, find_marked_line_in_file, get_column, get_elements, run_kernscope,
};

const SOURCE: &str = r#"
kernel void k(global int *out, int n) { if (KS_CHECK(n >= 0, n)) out[0]++; }
kernel void plain(global int *out, int n) { out[1]++; }
kernel void wild(global int *out, int n) { out[(long)n << 40] = 1; }
kernel void wild_fill(global int *out, int n) { for (int i = 0; i < n << 12; i++) out[((long)n << 40) + i] = 0; }
kernel void spin(volatile global int *out, int n) { while (out[2] == 0); }"#;

#[test]
fn coverage_counts_sites_and_launches() {
    let project = Project::new(SOURCE);
    let run = project.run_checked("times=3 @k build @k times=2 @plain", "");
    assert_eq!(
        run.read_report()["coverage"],
        json!({"sites": 1, "checked_launches": 4, "unchecked_launches": 2})
    );
    assert_contains_all(
        &run.output.stderr,
        &[
            "no errors, in 1 process, which exited with status 0; 1 site, 4 checked launches, 2 unchecked launches",
        ],
    );

    let unchecked_run = project.run_checked("@plain", "");
    assert_eq!(unchecked_run.output.status, 0);
    assert_contains_all(unchecked_run.output.stderr, &["kernscope: no kernel was checked"]);
}

#[test]
fn crash_in_a_kernel_is_a_fault_of_its_launch() {
    for driver in Driver::iter_supporting(Capability::KernelCrashes) {
        let project = Project::new(SOURCE).with_driver(driver).with_build_options("-cl-kernel-arg-info");
        for kernel in ["wild", "wild_fill"] {
            let run =
                project.run_steps(&format!("gate times=1000 @plain n=16 @{kernel} n=1 times=9 @k open"), "");
            let report = run.read_report();
            let [fault] = get_elements(&report["faults"]) else {
                panic!("{driver:?}: {}", run.output.stderr)
            };
            assert_eq!(
                json!([fault["status"], fault["kernel"], fault["launch"], fault["host_site"]["line"]]),
                json!(["SIGSEGV", kernel, 1001, find_marked_line_in_file("steps.c", "launch")]),
                "{driver:?}"
            );
            assert_eq!(fault["arguments"][0]["allocation"]["bytes"], 1 << 16);
            assert_eq!(
                fault["arguments"][1],
                json!({"index": 1, "name": "n", "value": 16, "allocation": null})
            );
            assert_eq!(
                (run.output.status, &report["kernels"][0]["count"]),
                (139, &json!(1000)),
                "{driver:?}"
            );
            assert_eq!(
                run_kernscope(&["report", run.get_capture_directory(), "--fail-on", "faults"]).status,
                1
            );
            assert!(!run.output.stderr.contains("no errors"));
        }
    }
}

/// With several drivers installed, the loader starts PoCL before the layer.
#[test]
fn crash_is_attributed_when_llvm_has_installed_its_handler_first() {
    let project = Project::new(SOURCE).with_driver(Driver::Pocl);
    for (steps, expected) in
        [("gate @plain n=16 @wild @k open", json!(["wild"])), ("@spin flush crash", json!([]))]
    {
        let mut command = project.make_host_command(steps);
        let run =
            Run::from_command(command.env("OCL_ICD_VENDORS", "/etc/OpenCL/vendors"), &["--timeout", "60"]);
        assert_eq!(
            (run.output.status, get_column(&run.read_report_list("faults"), "/kernel")),
            (139, expected)
        );
    }
}

#[test]
fn crash_on_another_driver_is_attributed_when_pocl_is_installed_too() {
    let project = Project::new(SOURCE).with_driver(Driver::Intel);
    let vendors = tempfile::tempdir().unwrap();
    std::fs::copy("/etc/OpenCL/vendors/pocl.icd", vendors.path().join("pocl.icd")).unwrap();
    for icd in get_tool_directory("intel").join("etc/OpenCL/vendors").read_dir().unwrap() {
        std::fs::copy(icd.unwrap().path(), vendors.path().join("intel.icd")).unwrap();
    }

    let mut command = project.make_host_command("gate @plain n=16 @wild @k open");
    let command = command.env("OCL_ICD_VENDORS", vendors.path()).env("PLATFORM_NAME", "Intel");
    let run = Run::from_command(command, &["--timeout", "60"]);
    assert_eq!(get_column(&run.read_report_list("faults"), "/kernel"), json!(["wild"]));
}

#[test]
fn crash_in_host_code_is_no_fault_of_a_running_launch() {
    let project = Project::new(SOURCE).with_capability(Capability::KernelCrashes);
    let run = project.run_steps("@k @spin flush crash", "--timeout 60");
    assert_eq!((run.output.status, run.read_report_list("faults")), (139, vec![]));
    assert_contains_all(run.output.stderr, &["incompletely checked", "did not finish (SIGSEGV)"]);
}

#[test]
fn crash_under_the_programs_own_handler_has_candidates() {
    let project = Project::new(SOURCE).with_driver(Driver::Pocl);
    let run = project.run_steps("handler gate times=1000 @plain n=16 @wild open", "");
    let [fault] = &run.read_report_list("faults")[..] else { panic!("{}", run.output.stderr) };
    assert_eq!((run.output.status, &*run.output.stdout, &fault["launch"]), (139, "handled\n", &Value::Null));
    // A launch can start before the callback of the one before it has run.
    let launches = get_column(get_elements(&fault["candidates"]), "/launch");
    assert!(launches == json!([1001]) || launches == json!([1000, 1001]), "{launches}");
}

#[test]
fn child_with_its_own_environment_fails_the_run() {
    let project = Project::new(SOURCE).with_file("plain.cl", "kernel void k(global int *out, int n) {}");
    let project = project.with_driver(Driver::Pocl);
    // The child stays alive until the supervisor has had many chances to see it.
    let script =
        r#""$0" @k; sleep 2 | env -i PATH="$PATH" OCL_ICD_VENDORS=pocl.icd "$0" add=plain.cl @k pause"#;
    let mut shell = project.make_command("sh", "-c");
    let run = Run::from_command(shell.arg(script).arg(project.make_host_command("").get_program()), &[]);
    assert_eq!(run.output.status, 1, "{}", run.output.stderr);
    assert_contains_all(
        run.read_notices("uninstrumented"),
        &["1 process(es) loaded a driver and never connected"],
    );
}

#[test]
fn live_capture_has_the_errors_of_every_wait_that_has_returned() {
    let project = Project::new(SOURCE);
    let steps = format!("n=-1 {}", "rounds=1 pause ".repeat(5));
    let mut run = InteractiveRun::spawn(project.make_run_command(&steps, "-o capture --timeout 200"));
    for expected_count in 1..=5 {
        run.read_stdout_line();
        let report = project.read_report("");
        assert_eq!(
            json!([report["errors"][0]["count"], report["coverage"]["checked_launches"]]),
            json!([expected_count, expected_count])
        );
        assert_eq!(get_column(get_elements(&report["notices"]), "/kind"), json!(["in-progress"]));
        run.resume_program();
    }
    assert_eq!(run.wait_for_exit().status, 1);
}
