//! The supervisor: exit status, standard streams, the capture directory, and other loaders and layers.

use std::os::unix::fs::PermissionsExt;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::drivers::Driver;
use crate::support::interactive::InteractiveRun;
use crate::support::project::Project;
use crate::support::{
    KERNSCOPE, Run, add_default_timeout, assert_contains_all, compile_program, find_marked_line_in_file,
    get_column, get_elements, make_command, run_command, run_kernscope,
};

const SOURCE: &str = r#"
#ifndef KS_CHECK
#define KS_CHECK(...)
#endif
kernel void k(global int *out, int n) { KS_CHECK(n == 0, n); out[0] = 4 + n; }"#;

#[test]
fn exit_status_is_the_programs_if_nonzero_and_otherwise_follows_fail_on() {
    let project = Project::new(SOURCE);
    let cases = [
        ("@k", "", 0),
        ("n=1 @k", "", 1),
        ("n=1 @k", "--fail-on none", 0),
        ("n=1 @k finish exit=7", "", 7),
        ("@k finish exit=0", "--fail-on leaks", 1),
    ];
    for (steps, options, status) in cases {
        assert_eq!(project.run_steps(steps, options).output.status, status, "{steps} {options}");
    }
    let missing = run_kernscope(&["run", "--", "no-such-program"]);
    assert_eq!(missing.status, 127);
    assert_contains_all(missing.stderr, &["no-such-program"]);
}

#[test]
fn the_program_keeps_its_streams_and_signals() {
    let project = Project::new("")
        .with_file("run.sh", "trap '' HUP; echo typed | \"$@\" sh -c 'cat; grep ^Sig[BI] /proc/self/status'");
    let baseline = run_command(&mut project.make_command("sh", "run.sh env")).expect_success();
    let supervised = run_command(project.make_command("sh", "run.sh").args([KERNSCOPE, "run", "--"]));
    assert_eq!(supervised.stdout, baseline);
    assert_contains_all(baseline, &["typed", "SigIgn"]);
}

#[test]
fn run_without_observed_activity_fails() {
    let run = Run::from_command(&make_command("true", &[]), &[]);
    assert_eq!(
        (run.output.status, get_column(&run.read_report_list("notices"), "/kind")),
        (1, json!(["nothing-seen"]))
    );
}

#[test]
fn a_capture_is_private_never_overwritten_and_read_without_its_sources() {
    let project = Project::new(SOURCE);
    for steps in ["n=1 @k", "n=2 @k"] {
        assert_eq!(run_command(&mut project.make_run_command(steps, "--timeout 100")).status, 1);
    }
    assert_eq!(
        project.read_report("")["errors"][0]["samples"][0]["values"]["n"],
        2,
        "readers take the newest"
    );
    assert_eq!(run_command(&mut project.make_run_command("n=3 @k", "-o kept")).status, 1);
    let rejected = run_command(&mut project.make_run_command("@k print=1", "-o kept"));
    assert_eq!((rejected.status, &*rejected.stdout), (2, ""));
    let get_mode = |name| project.get_path(name).metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!((get_mode("kept"), get_mode("kept/run.kscope")), (0o700, 0o600));
    std::fs::remove_file(project.get_path("k.cl")).unwrap();
    std::fs::rename(project.get_path("kept"), project.get_path("moved")).unwrap();
    assert_contains_all(
        project.run_kernscope("report moved").expect_success(),
        &["KS_CHECK(n == 0, n)", "steps.c"],
    );
}

#[test]
fn paths_may_contain_spaces_and_non_ascii_characters() {
    let directory = "My Kernels (é, 1:2)";
    let project = Project::new("").with_file(&format!("{directory}/größe 1.cl"), SOURCE);
    let mut run = project.make_command(KERNSCOPE, "run -o");
    run.arg("a b/ü").arg("--").arg(project.make_host_command("").get_program()).args([
        "add=größe 1.cl",
        "n=1",
        "@k",
    ]);
    run.current_dir(project.get_path(directory)).env("XDG_CACHE_HOME", project.get_path(directory));
    let output = run_command(&mut run);
    assert_eq!(output.status, 1, "{}", output.stderr);
    assert_contains_all(output.stderr, &["größe 1.cl:5", "a b/ü"]);
}

#[test]
fn loader_without_layer_support_gets_a_working_preload_hint() {
    // Oclgrind's library exports every OpenCL function and does not support layers.
    let project = Project::new(SOURCE).with_driver(Driver::Pocl);
    std::os::unix::fs::symlink("/usr/lib/oclgrind/liboclgrind-rt.so", project.get_path("libOpenCL.so.1"))
        .unwrap();
    let mut host = project.make_host_command("n=1 @k print=1");
    let run = Run::from_command(host.env("LD_LIBRARY_PATH", project.get_path("")), &add_default_timeout(""));
    assert_eq!((run.output.status, &*run.output.stdout), (1, "5\n"));
    let hint = run.read_notices("nothing-seen");
    let loader =
        hint.split("LD_PRELOAD=").nth(1).and_then(|rest| rest.split([' ', '`']).next()).expect(&hint);
    assert_eq!(
        Run::from_command(host.env("LD_PRELOAD", loader), &add_default_timeout("")).read_error_counts(),
        json!({"n == 0": 1})
    );
}

#[test]
fn another_layer_receives_only_the_programs_calls() {
    let project = Project::new(SOURCE);
    let mut host = project.make_host_command("n=1 @k print=1");
    host.env("OPENCL_LAYERS", compile_program("counting_layer.c", &["-shared", "-fPIC"]));
    let run = Run::from_command(&host, &add_default_timeout(""));
    assert_eq!(run.output.stdout, "argument 0\nargument 1\nlaunch\n5\n");
    assert_eq!(
        run.find_error("n == 0")["samples"][0]["host_site"]["line"],
        find_marked_line_in_file("steps.c", "launch")
    );
}

#[test]
fn nested_run_records_the_program_and_the_outer_run_names_its_capture() {
    let project = Project::new(SOURCE);
    for n in [0, 1] {
        let outer = Run::from_command(
            &project.make_run_command(&format!("n={n} @k print=1"), &format!("-o inner{n}")),
            &add_default_timeout(""),
        );
        assert_eq!((outer.output.status, outer.output.stdout.trim()), (1, &*(4 + n).to_string()));
        assert_contains_all(outer.read_notices("nested"), &[&format!("inner{n}")]);
        assert_eq!(get_elements(&project.read_report(&format!("inner{n}"))["errors"]).len(), n);
    }
}

#[test]
fn child_forked_without_exec_is_recorded_as_a_separate_process() {
    let mut host = make_command(compile_program("forking.c", &["-lOpenCL"]), &[]);
    let run = Run::from_command(Driver::Pocl.configure_command(&mut host), &add_default_timeout(""));
    assert_eq!(
        get_column(&run.read_report_list("processes"), "/finished"),
        json!([true, true]),
        "{}",
        run.output.stderr
    );
    assert_eq!((run.read_error_counts(), run.read_report_list("leaks")), (json!({"Raised": 6}), vec![]));
}

#[test]
fn doctor_succeeds_on_every_driver() {
    for driver in Driver::ALL {
        let text =
            run_command(driver.configure_command(&mut make_command(KERNSCOPE, &["doctor"]))).expect_success();
        assert_contains_all(text, &["ok     errors", "ok     traces", "transport: shared"]);
    }
}

/// Runs the shell `script`, in which `$0` is the host program.
fn run_script(project: &Project, script: &str) -> Run {
    let mut shell = project.make_command("sh", "-c");
    shell.arg(script).arg(project.make_host_command("").get_program());
    Run::from_command(&shell, &add_default_timeout(""))
}

#[test]
fn child_of_a_killed_program_survives_and_is_checked() {
    let script = "$0 @k; (while [ -d /proc/$$ ]; do sleep 0.01; done; exec $0 n=1 @k) & kill -TERM $$";
    let run = run_script(&Project::new(SOURCE), script);
    assert_eq!((run.output.status, run.read_error_counts()), (143, json!({"n == 0": 1})));
}

#[test]
fn killed_process_has_its_signal_and_its_live_objects() {
    let project = Project::new(SOURCE);
    let mut process = InteractiveRun::spawn(project.make_run_command("n=1 @k finish pause", "-o capture"));
    process.wait_for_stderr("error[check]");
    process.send_signal(Signal::SIGTERM);
    assert_contains_all(
        process.wait_for_exit().stderr,
        &["did not finish (SIGTERM)", "1 buffer (64.0 KiB), created at"],
    );

    let report = project.read_report("capture");
    assert_eq!(json!([report["processes"][0]["signal"], report["leaks"]]), json!(["SIGTERM", []]));
    assert!(get_elements(&report["live_objects"]).iter().any(|live| live["object"] == "queue"));
}

#[test]
fn exit_status_of_the_program_is_recorded() {
    let process = &Project::new(SOURCE).run_steps("@k finish exit=7", "").read_report_list("processes")[0];
    assert_eq!(
        json!([process["exit_status"], process["signal"], process["finished"]]),
        json!([7, null, true])
    );
}

#[test]
fn supervisor_is_not_bound_by_the_programs_descriptor_limit() {
    let project = Project::new(SOURCE).with_driver(Driver::Pocl);
    let mut command = project.make_command("prlimit", "--nofile=24:1024");
    command.args([KERNSCOPE, "run", "-o", "capture", "--timeout", "200", "--", "sh", "-c"]);
    // Each child stays connected until the pipe closes, which is after all have printed.
    let script = "ulimit -n; mkfifo input; for i in $(seq 12); do $0 n=1 @k print=1 pause < input & done | (exec 3> input; head -12 > /dev/null)";
    let output = run_command(command.arg(script).arg(project.make_host_command("").get_program()));
    assert_eq!(output.stdout, "24\n");
    assert_eq!(project.read_report("capture")["errors"][0]["count"], 12, "{}", output.stderr);
}

#[test]
fn doctor_fails_without_a_driver_even_if_its_output_is_closed() {
    let (_, closed_pipe) = std::io::pipe().map(|(reader, writer)| (drop(reader), writer)).unwrap();
    let mut doctor = make_command(KERNSCOPE, &["doctor"]);
    let status = doctor.env("OCL_ICD_VENDORS", "/nonexistent").stdout(closed_pipe).status().unwrap();
    assert_eq!(status.code(), Some(1));
}
