//! Third-party programs as Debian ships them: without Kernscope, under it, and with a site injected into every
//! function.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::drivers::{Driver, get_tool_directory};
use crate::support::project::Project;
use crate::support::{
    Run, assert_contains_all, compile_program, get_column, get_elements, get_program_path, make_command,
    run_command,
};

const PIGLIT_DIRECTORY: &str = "/usr/lib/x86_64-linux-gnu/piglit";
const TIMEOUT_OPTIONS: &[&str] = &["--timeout", "900"];

/// Runs `program` under Kernscope. These programs' only defect is leaking objects at exit, so any other finding is a
/// false positive.
#[track_caller]
fn run_supervised(program: &mut Command, expected_status: i32) -> Run {
    let run = Run::from_command(Driver::Pocl.configure_command(program), TIMEOUT_OPTIONS);
    assert_eq!(run.output.status, expected_status, "{}{}", run.output.stdout, run.output.stderr);
    let report = run.read_report();
    for list in ["failures", "misuse", "hangs", "unfinished", "notices"] {
        assert_eq!(report[list], json!([]), "{}", run.output.stderr);
    }
    run
}

/// Asserts that stdout is equal without Kernscope, under it, and with injected sites. Returns the last run.
#[track_caller]
fn assert_output_unchanged(program: &mut Command) -> Run {
    let baseline = run_command(Driver::Pocl.configure_command(program)).expect_success();
    assert_eq!(run_supervised(program, 0).output.stdout, baseline);
    let injected_run = run_supervised(
        program.env("OPENCL_LAYERS", compile_program("seeding_layer.c", &["-shared", "-fPIC"])),
        1,
    );
    assert_eq!(injected_run.output.stdout, baseline);
    injected_run
}

#[track_caller]
fn assert_reported_in(run: &Run, kernels: &[&str]) {
    assert_contains_all(get_column(&run.read_report_list("errors"), "/kernel").to_string(), kernels);
}

#[test]
fn clblast_output_is_unchanged() {
    let run = assert_output_unchanged(&mut make_command("clblast_test_xdot", &["-q"]));
    assert_reported_in(&run, &["Xdot", "XdotEpilogue"]);
    assert_eq!(run.read_report()["leaks"], json!([]));
}

#[test]
fn opencv_output_is_unchanged() {
    let mut python = make_command("/usr/bin/python3", &[]);
    let run =
        assert_output_unchanged(python.arg(get_program_path("umat.py")).env("OPENCV_OPENCL_DEVICE", ":CPU:"));
    assert_reported_in(&run, &["RGB2Gray", "resizeLN", "medianFilter5", "calculate_histogram"]);
}

#[test]
fn pyopencl_output_is_unchanged_for_the_debian_package_and_the_wheel() {
    for packages in [get_program_path(""), get_tool_directory("pyopencl")] {
        let mut python = make_command("/usr/bin/python3", &[]);
        let run = assert_output_unchanged(
            python.arg(get_program_path("algorithms.py")).env("PYTHONPATH", packages),
        );
        assert_reported_in(&run, &["scan", "reduce"]);
    }
}

/// Asserts that stdout is equal without Kernscope and under `--check all`, and returns the findings.
#[track_caller]
fn run_with_all_checks(program: &mut Command) -> Vec<Value> {
    // With a cached binary from another test, the kernels would have no source to check.
    program.env("OPENCV_OPENCL_CACHE_ENABLE", "0").env("PYOPENCL_NO_CACHE", "1");
    let baseline = run_command(Driver::Pocl.configure_command(program)).expect_success();
    let run = Run::from_command(program, &[TIMEOUT_OPTIONS, &["--check", "all"]].concat());
    assert_eq!(run.output.stdout, baseline, "{}", run.output.stderr);

    let report = run.read_report();
    assert_eq!(report["notices"], json!([]));
    assert!(report["coverage"]["sites"].as_u64() > Some(10));
    get_elements(&report["errors"]).to_vec()
}

#[test]
fn automatic_checks_find_nothing_in_opencv_clblast_and_piglit() {
    let script = get_program_path("umat.py");
    let piglit_test = format!("{PIGLIT_DIRECTORY}/tests/cl/program/execute/calls-struct.cl");
    for mut program in [
        make_command("/usr/bin/python3", &[script.to_str().unwrap()]),
        make_command("clblast_test_xdot", &["-q"]),
        make_command(format!("{PIGLIT_DIRECTORY}/bin/cl-program-tester"), &[&piglit_test]),
    ] {
        assert_eq!(run_with_all_checks(program.env("OPENCV_OPENCL_DEVICE", ":CPU:")), [] as [Value; 0]);
    }
}

/// Work items past the end of the input load nothing into the scan's local array, but still read it.
#[test]
fn automatic_checks_find_only_the_discarded_reads_of_pyopencls_scan() {
    let errors =
        run_with_all_checks(make_command("/usr/bin/python3", &[]).arg(get_program_path("algorithms.py")));
    let columns = ["/name", "/object"].map(|pointer| get_column(&errors, pointer));
    assert_eq!(
        json!(columns),
        json!([["UninitializedRead", "UninitializedRead"], ["psc_ldata", "psc_ldata"]])
    );
}

#[test]
fn piglit_results_are_unchanged() {
    for test in ["calls-struct.cl", "kernel_exec.cl", "constant-load.cl"] {
        let run = assert_output_unchanged(&mut make_command(
            format!("{PIGLIT_DIRECTORY}/bin/cl-program-tester"),
            &[&format!("{PIGLIT_DIRECTORY}/tests/cl/program/execute/{test}")],
        ));
        assert_contains_all(run.output.stdout, &[r#"{"result": "pass" }"#]);
    }
    // These tests make invalid API calls on purpose, and check the driver's error code for each.
    for test in [
        "build-program",
        "compile-program",
        "link-program",
        "get-kernel-arg-info",
        "get-event-info",
        "set-kernel-arg",
    ] {
        let mut program = make_command(format!("{PIGLIT_DIRECTORY}/bin/cl-api-{test}"), &[]);
        let (baseline, run) = (
            run_command(Driver::Pocl.configure_command(&mut program)),
            Run::from_command(&program, TIMEOUT_OPTIONS),
        );
        assert_eq!(
            (run.output.status, run.output.stdout.lines().last()),
            (baseline.status, baseline.stdout.lines().last()),
            "{test}"
        );
        assert_ne!(run.read_report()["failures"], json!([]));
    }
}

#[test]
fn clpeak_launches_are_recorded() {
    let run = run_supervised(&mut make_command("clpeak", &["--kernel-latency"]), 0);
    assert_contains_all(&run.output.stdout, &["Kernel launch latency"]);
    assert!(run.read_report_list("kernels")[0]["count"].as_u64() > Some(1000));
}

/// A copy of hashcat loads its kernels from the directory of its executable.
#[test]
fn hashcat_works_with_a_site_in_every_function() {
    let project = Project::new("");
    run_command(&mut project.make_command(
        "cp",
        "-rL /usr/share/hashcat/OpenCL /usr/share/hashcat/hashcat.hcstat2 /usr/bin/hashcat .",
    ))
    .expect_success();
    for shared_directory in ["modules", "tunings"] {
        std::os::unix::fs::symlink(
            format!("/usr/share/hashcat/{shared_directory}"),
            project.get_path(shared_directory),
        )
        .unwrap();
    }
    for file in std::fs::read_dir(project.get_path("OpenCL")).unwrap().map(|entry| entry.unwrap().path()) {
        let text = String::from_utf8_lossy(&std::fs::read(&file).unwrap())
            .replace(")\n{", ")\n{ KS_RAISE(Entered);");
        std::fs::write(file, text).unwrap();
    }
    // The MD5 of "abc".
    let arguments = "-m 0 -a 3 -O -n 1 -u 1 -D 1 --force --quiet --potfile-disable 900150983cd24fb0d6963f7d28e17f72 a?l?l";
    // The second run loads the binaries that the first has cached.
    for _ in 0..2 {
        let run = run_supervised(&mut project.make_command(project.get_path("hashcat"), arguments), 1);
        assert_contains_all(&run.output.stdout, &["900150983cd24fb0d6963f7d28e17f72:abc"]);
        assert_reported_in(&run, &["m00000_s04", "gpu_bzero", "markov"]);
        assert!(
            get_elements(&get_column(&run.read_report_list("errors"), "/file"))
                .iter()
                .any(|file| file.as_str().unwrap().ends_with("inc_common.cl"))
        );
    }
}
