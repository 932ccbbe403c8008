//! C and C++ on host threads, and the C interface.

use std::path::PathBuf;
use std::process::Command;

use kernscope_tests::{Compiler, Run, decode_utf8, get_repository_path, get_sdk_directory, run_successfully};
use serde_json::{Value, json};

pub const MACRO_SOURCES: [&str; 2] = ["tests/programs/macros.cu", "tests/programs/other_unit.cu"];

fn build_threads_program() -> PathBuf {
    Compiler::C.build_program("threads", &["tests/programs/threads.c"], &[])
}

fn get_first_sample_values(run: &Run, name: &str) -> Vec<Value> {
    run.find_errors(name)[0]["samples"][0]["values"].as_object().unwrap().values().cloned().collect()
}

/// Runs `program`, a build of `macros.cu`, and asserts the results that every back end must report.
pub const MACRO_OPTIONS: [&str; 4] = ["--trace", "sc?re*", "--item", "5,1099511627779"];

pub fn assert_macros_report(program: &PathBuf, options: &[&str]) -> Run {
    check_macro_run(Run::from_program(&[options, &MACRO_OPTIONS].concat(), program, &[]))
}

pub fn check_macro_run(run: Run) -> Run {
    assert_eq!((run.get_stdout().as_str(), run.read_notice_kinds()), ("0\n", vec![]), "{}", run.get_stderr());
    let counts = run.read_error_counts().as_object().unwrap().clone();
    let (code_counts, name_counts): (Vec<_>, Vec<_>) =
        counts.into_iter().partition(|(name, _)| name.contains("code"));
    let expected = json!({"Bare": 1, "Far": 32768, "InTemplate": 2, "Large": 65536, "Negative": 65536, "Others": 1, "Scalars": 1, "id != 7": 1, "id < LIMIT": 64536});
    assert_eq!(Value::Object(name_counts.into_iter().collect()), expected);
    assert_eq!(
        (code_counts.len(), code_counts.iter().map(|(_, count)| count.as_u64().unwrap()).sum::<u64>()),
        (257, 65536)
    );

    assert_eq!(
        ["Large", "Negative"].map(|name| run.find_errors(name)[0]["maximum"].clone()),
        [(5u64 << 32) - 1, 0]
    );

    let scalars =
        json!([true, -8, 200, -300, 60000, -70000, 4000000000u32, -5000000000i64, u64::MAX, 0.1, 0.1, 1]);
    assert_eq!(json!(get_first_sample_values(&run, "Scalars")), scalars);
    let others = json!({"ray": [0.5, -1.0, 2.0], "tile": [-3, 4], "nothing": "0x0", "scaled<int, 2>(4)": 8});
    assert_eq!(run.find_errors("Others")[0]["samples"][0]["values"], others);
    assert_eq!(run.find_errors("Far")[0]["samples"].as_array().unwrap().len(), 256);
    let traces = Vec::from_iter(
        run.read_json_lines("trace").iter().map(|line| json!([line["stage"], line["item"], line["values"]])),
    );
    let score = json!(["score", (1u64 << 40) + 3, {"scaled<int, 2>(id)": 6, "scaled<double, 3>(id)": 9.0}]);
    assert_eq!(traces, [json!(["score.bad", 5, {}]), score]);
    run
}

#[test]
fn host_threads_support_every_macro() {
    let program = Compiler::Cxx.build_program("forms_host", &MACRO_SOURCES, &[]);
    let run = assert_macros_report(&program, &[]);
    assert!(run.get_stderr().contains("raised 32,768 times in `raise_if_odd`"), "{}", run.get_stderr());
    assert_eq!(run.find_errors("Far")[0]["kernel"], Value::Null);
    assert_eq!(Run::from_program(&["--no-asserts"], &program, &[]).find_errors("id != 7").len(), 0);
    assert_eq!(Run::from_program(&["--trace", "scor"], &program, &[]).read_notice_kinds(), ["unknown-stage"]);
    let trace_counts = Run::from_program(&["--trace", "score", "--buffer", "64K"], &program, &[])
        .read_report()["traces"]
        .clone();
    assert!(
        trace_counts["dropped"] != 0
            && trace_counts["kept"].as_u64().unwrap() + trace_counts["dropped"].as_u64().unwrap() == 65536,
        "{trace_counts}"
    );
}

#[test]
fn openmp_traces_agree_for_any_thread_count_and_schedule() {
    let program = Compiler::Cxx.build_program("schedule", &["tests/programs/schedule.cpp"], &[]);
    let run_program = |thread_count: u32, schedule: &str, arguments: &[&str]| {
        let variables = [format!("OMP_NUM_THREADS={thread_count}"), format!("OMP_SCHEDULE={schedule}")];
        let command = [&[&variables[0], &variables[1], program.to_str().unwrap()], arguments].concat();
        Run::from_program(&["--trace", "*"], "env", &command)
    };
    let runs = [(1, "static"), (2, "static,1"), (5, "static"), (8, "dynamic")]
        .map(|(thread_count, schedule)| run_program(thread_count, schedule, &[]));
    let swapped = run_program(3, "static", &["swapped"]);

    for (index, run) in runs.iter().enumerate() {
        runs[..index].iter().for_each(|other| run.assert_same_item_traces(other));
        let mut diff = kernscope_tests::make_kernscope_command();
        let output = diff.arg("diff").args([run.capture.path(), swapped.capture.path()]).output().unwrap();
        assert!(decode_utf8(&output.stdout).contains("differ: 3 of 3 items"), "{output:?}");
    }
}

#[test]
fn host_c_values_keep_their_types() {
    let values =
        json!([true, -8, 60000, -70000, 4000000000u32, -5000000000i64, u64::MAX, 0.1, 0.1, "0x0", 5, 0.25]);
    assert_eq!(
        json!(get_first_sample_values(&Run::from_program(&[], build_threads_program(), &["types"]), "Types")),
        values
    );
}

#[test]
fn host_program_without_errors_passes() {
    let run = Run::from_program(&[], build_threads_program(), &[]);
    assert!(run.output.status.success() && run.read_notice_kinds().is_empty(), "{}", run.get_stderr());
    assert_eq!(decode_utf8(&run_successfully(&mut Command::new(build_threads_program())).stderr), "");
}

#[test]
fn host_counts_are_exact_when_collected_while_threads_write() {
    let run = Run::from_program(&["--trace", "flood"], build_threads_program(), &["collected"]);
    assert_eq!(
        (run.get_stdout().as_str(), run.read_error_counts()),
        ("800000\n", json!({"turn < 0": 800_000}))
    );
    assert_eq!((run.read_trace_counts(), run.read_notice_kinds()), ([800_000, 0], vec![]));
}

#[test]
fn host_counts_are_exact_past_32_bits() {
    let run = Run::from_program(&[], build_threads_program(), &["wraps"]);
    assert_eq!(
        (run.read_error_counts(), run.read_notice_kinds()),
        (json!({"Flood": u64::from(u32::MAX) + 2000}), vec![])
    );
}

#[test]
fn host_records_outlive_the_process() {
    let run = Run::from_program(&["--item", "7"], build_threads_program(), &["killed"]);
    assert_eq!(
        (run.output.status.code(), run.read_error_counts()),
        (Some(137), json!({"turn < 0": 200_000}))
    );
    assert_eq!(run.read_json_lines("trace")[0]["values"], json!({"turn": 7}));
    let standalone_output = Command::new(build_threads_program()).arg("killed").output().unwrap();
    assert!(decode_utf8(&standalone_output.stderr).contains("`turn < 0` failed at"));
}

#[test]
fn host_child_process_reports_only_its_own_errors() {
    let run = Run::from_program(&[], build_threads_program(), &["fork"]);
    assert_eq!(run.read_error_counts(), json!({"Before": 1, "InChild": 1}));
    assert_ne!(
        run.find_errors("Before")[0]["samples"][0]["pid"],
        run.find_errors("InChild")[0]["samples"][0]["pid"]
    );
    let standalone_output =
        decode_utf8(&run_successfully(Command::new(build_threads_program()).arg("fork")).stderr);
    assert_eq!(
        ["Before", "InChild"]
            .map(|name| standalone_output.matches(&format!("[{name}]: raised 1 time")).count()),
        [1, 1]
    );
}

#[test]
fn host_errors_are_readable_through_the_c_interface() {
    let output = run_successfully(Command::new(build_threads_program()).arg("interface"));
    let expected = "shows 1 1 0\n-1 the range `9-5` is reversed; write 5-9\nthis phase 0 1\nnext phase 1\n\
        any 1, count 300, records 256 of 256\nRowOverflow in bin 1: row = 3, row * 0.5 = 1.5\npast the end -1\n\
        cleared 0 0\nraised 1 1\n";
    assert_eq!(decode_utf8(&output.stdout), expected);
    assert_eq!(decode_utf8(&output.stderr).matches("error[RowOverflow]: raised 300 times").count(), 1);
}

#[test]
fn automatic_checks_work_through_the_c_interface() {
    let program =
        Compiler::C.build_program("opencl_checks", &["tests/programs/opencl_checks.c"], &["-lOpenCL"]);
    assert_eq!(decode_utf8(&run_successfully(&mut Command::new(&program)).stdout), "3\n");
    let output = run_successfully(Command::new(&program).arg("no-size"));
    assert!(decode_utf8(&output.stderr).contains("`bounds` does not check argument `data` of kernel `k`"));
}

#[test]
fn opencl_through_the_c_interface_and_the_layer_is_one_capture() {
    let program = Compiler::C.build_program(
        "opencl_interface",
        &["tests/programs/opencl_interface.c"],
        &["-lOpenCL", "-g"],
    );
    let expected =
        "bad.cl:2\n10 times row < rows at bin.cl:3, row 90\nCL_COMMAND_NDRANGE_KERNEL CL_COMPLETE 1 1\n";
    assert_eq!(decode_utf8(&run_successfully(&mut Command::new(&program)).stdout), expected);
    let run = Run::from_program(&["--item", "3"], program, &[]);
    assert_eq!(
        (run.get_stdout().as_str(), run.read_error_counts()),
        (expected, json!({"OnHost": 1, "row < rows": 10}))
    );
    assert_eq!(
        [
            run.read_json_lines("trace").len(),
            run.read_json_lines("events").len(),
            run.read_report()["processes"].as_array().unwrap().len()
        ],
        [1; 3]
    );
    assert_eq!(run.find_errors("row < rows")[0]["samples"][0]["host_site"]["function"], "main");
    assert_eq!(run.read_report()["leaks"], json!([]));
}

#[test]
fn header_of_another_protocol_version_is_refused_and_the_program_runs() {
    let directory = tempfile::tempdir().unwrap();
    let header = std::fs::read_to_string(get_sdk_directory().join("include/kernscope.h")).unwrap();
    let header = header.replace("#define KS_PROTOCOL_VERSION ", "#define KS_PROTOCOL_VERSION 1000 + ");
    std::fs::write(directory.path().join("kernscope.h"), header).unwrap();
    let program = directory.path().join("threads");
    let mut compiler = Compiler::C.make_command();
    compiler
        .arg("-DKERNSCOPE")
        .arg("-I")
        .arg(directory.path())
        .arg(get_repository_path("tests/programs/threads.c"));
    run_successfully(compiler.args(kernscope_tests::get_sdk_flags("--libs")).arg("-o").arg(&program));

    let run = Run::from_program(&[], &program, &["types"]);
    assert_eq!((run.output.status.code(), run.read_notice_kinds()), (Some(1), vec![json!("uninstrumented")]));
    let standalone_output = run_successfully(Command::new(program).arg("types"));
    assert!(decode_utf8(&standalone_output.stderr).contains("kernscope.h of protocol version 10"));
}

#[test]
fn cmake_finds_the_package() {
    let directory = tempfile::tempdir().unwrap();
    let cmake_lists = "cmake_minimum_required(VERSION 3.16)\nproject(app C)\nfind_package(kernscope REQUIRED)\n\
        add_executable(app threads.c)\ntarget_link_libraries(app PRIVATE kernscope::kernscope pthread)\n";
    std::fs::write(directory.path().join("CMakeLists.txt"), cmake_lists).unwrap();
    std::fs::copy(get_repository_path("tests/programs/threads.c"), directory.path().join("threads.c"))
        .unwrap();
    run_successfully(
        Command::new("cmake").arg(".").env("CMAKE_PREFIX_PATH", get_sdk_directory()).current_dir(&directory),
    );
    run_successfully(Command::new("cmake").args(["--build", "."]).current_dir(&directory));
    assert_eq!(
        Run::from_program(&[], directory.path().join("app"), &["types"]).read_error_counts(),
        json!({"Bare": 1, "Types": 1})
    );
}

#[test]
fn test_for_nan_that_fast_math_removes_fails_the_run() {
    for (name, flags, expected) in
        [("nan", &[][..], json!([1, []])), ("nan_fast", &["-ffast-math"], json!([0, ["uninstrumented"]]))]
    {
        let run = Run::from_program(
            &[],
            Compiler::C.build_program(name, &["tests/programs/nan.c"], flags),
            &["nan"],
        );
        assert_eq!(json!([run.find_errors("!isnan(value)").len(), run.read_notice_kinds()]), expected);
        assert_eq!(run.output.status.code(), Some(1));
    }
}
