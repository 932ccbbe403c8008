//! The stand-in driver, on programs whose host code makes no call to Kernscope. Each scenario runs on the simulated
//! driver, and in the bundle on an NVIDIA GPU.

use std::path::PathBuf;
use std::process::Command;

use kernscope_tests::{Run, WITHOUT_LIBRARY, decode_utf8, run_successfully};
use serde_json::{Value, json};

use crate::cuda::{Platform, test_on_each_platform};

const UNMODIFIED: &str = include_str!("../programs/unmodified.cu");
const HEADER_ONLY: &str = include_str!("../programs/header_only.cu");

impl Platform {
    pub fn build_without_library(
        self,
        name: &str,
        source: &str,
        [simulator_flags, nvcc_flags]: [&[&str]; 2],
    ) -> PathBuf {
        let flags = ["-g", WITHOUT_LIBRARY];
        let source = format!("tests/programs/{source}.cu");
        self.build_program(
            name,
            &[&source],
            &[&flags, simulator_flags].concat(),
            &[&flags, nvcc_flags].concat(),
        )
    }

    pub fn build_unmodified(self) -> PathBuf {
        self.build_without_library("unmodified", "unmodified", [&["-O0"], &[]])
    }

    pub fn build_header_only(self) -> PathBuf {
        self.build_without_library("header_only", "header_only", [&["-O1"], &[]])
    }

    /// It also makes the null stream each thread's own.
    pub fn build_relocatable_header_only(self) -> PathBuf {
        let simulator_flags = ["-O1", "-D__CUDACC_RDC__", "-DSIMULATOR_PER_THREAD_STREAM"];
        let nvcc_flags = ["-rdc=true", "--default-stream=per-thread"];
        self.build_without_library("header_only_rdc", "header_only", [&simulator_flags, &nvcc_flags])
    }

    /// The library's name is one of PyTorch's, whose allocator keeps its memory on purpose.
    pub fn build_framework(self) -> PathBuf {
        self.build_without_library("libtorch_cuda.so", "framework", [&["-shared", "-g0"], &[]])
    }

    fn run_unmodified(self, name: &str, options: &[&str]) -> Run {
        self.run_program(options, self.build_unmodified(), &[name])
    }
}

test_on_each_platform! {
    commands_have_their_stream_dependencies_and_host_line
    threads_devices_resets_and_forks_lose_no_launch
    graph_has_no_added_node_and_each_replay_is_a_launch
    fault_names_its_launch_and_its_arguments
    fault_shows_a_freed_pointer_inside_a_struct
    fault_has_candidates_where_several_launches_were_running
    fault_is_not_blamed_on_earlier_default_stream_commands
    fault_that_only_a_query_returned_is_recorded
    fault_that_no_call_returned_is_found_at_exit
    core_dump_adds_the_thread_and_keeps_the_status
    hang_names_the_kernel_across_streams
    failed_calls_give_the_rule_and_its_numbers
    leaks_are_grouped_by_host_line
    recent_events_survive_the_size_limit
    macros_report_with_no_host_call
    error_has_its_own_launch_or_none
    graph_replays_are_separate_launches
    errors_are_fetched_before_a_reset_and_after_a_wait
    doctor_tests_cuda
}

fn find_line(source: &str, marker: &str) -> usize {
    source.lines().position(|line| line.ends_with(&format!("@{marker}"))).unwrap() + 1
}

/// Returns the values at the JSON `pointers` in each of `items`.
pub fn select_columns<const COUNT: usize>(items: &Value, pointers: [&str; COUNT]) -> Value {
    let select = |item: &Value| Value::from_iter(pointers.map(|pointer| item.pointer(pointer).cloned()));
    items.as_array().unwrap().iter().map(select).collect()
}

#[track_caller]
pub fn assert_no_findings(run: &Run) {
    let report = run.read_report();
    let keys = ["errors", "faults", "failures", "leaks", "hangs", "unfinished", "notices"];
    assert!(
        run.output.status.success() && keys.iter().all(|key| report[key] == json!([])),
        "{}",
        run.get_stderr()
    );
}

#[track_caller]
pub fn read_fault(run: &Run) -> Value {
    let report = run.read_report();
    assert!(
        report["faults"].as_array().unwrap().len() == 1 && report["failures"] == json!([]),
        "{}",
        run.get_stderr()
    );
    assert_eq!(run.output.status.code(), Some(1));
    report["faults"][0].clone()
}

fn commands_have_their_stream_dependencies_and_host_line(platform: Platform) {
    let run = platform.run_unmodified("commands", &[]);
    assert_no_findings(&run);
    assert_eq!(run.get_stdout(), "42 cudaSuccess\n");

    let events = Value::from(run.read_json_lines("events"));
    let expected = json!([
        ["fill", null, 1, [], "complete"],
        ["write", null, 1, [], "complete"],
        ["kernel", "fill", 2, [2], "complete"],
        ["marker", null, 2, [], "complete"],
        ["marker", null, 3, [2, 4], "complete"],
        ["kernel", "image::scale<2>", 3, [], "complete"],
        ["kernel", "image::scale<3>", 1, [4, 6], "complete"],
        ["read", null, 1, [], "complete"],
    ]);
    assert_eq!(select_columns(&events, ["/kind", "/name", "/queue", "/waits_for", "/state"]), expected);
    assert_eq!(
        json!([events[1]["bytes"], events[1]["host_site"]["line"], events[2]["host_site"]["line"]]),
        json!([128, find_line(UNMODIFIED, "write"), find_line(UNMODIFIED, "fill")])
    );
    assert_eq!(
        json!([events[2]["global_size"], events[6]["type"]]),
        json!([[64, 1, 1], "cuLaunchCooperativeKernel"])
    );
    assert!(events[2]["ended_ns"].as_u64() > events[2]["started_ns"].as_u64());
    assert!(run.run_reader(&["report", "--format", "html"]).contains("image::scale"));
    assert!(run.run_reader(&["events", "--format", "perfetto"]).contains("image::scale"));
}

fn threads_devices_resets_and_forks_lose_no_launch(platform: Platform) {
    for scenario in ["threads", "devices_and_resets", "fork"] {
        let run = platform.run_unmodified(scenario, &[]);
        assert_no_findings(&run);
        let launches =
            Vec::from_iter(run.read_json_lines("events").into_iter().filter(|event| event["name"] == "fill"));
        let count_distinct = |key: &str| {
            std::collections::BTreeSet::from_iter(launches.iter().map(|launch| launch[key].as_u64())).len()
        };
        let round_count = 2 * run.get_stdout().trim().parse().unwrap_or(0);
        let expected = match scenario {
            "threads" => [2400, 5, 1],
            "fork" => [2, 1, 1],
            _ => [round_count; 3],
        };
        assert_eq!(["launch", "queue", "context"].map(count_distinct), expected, "{scenario}");
    }
}

fn graph_has_no_added_node_and_each_replay_is_a_launch(platform: Platform) {
    let run = platform.run_unmodified("graph", &[]);
    assert_no_findings(&run);
    assert_eq!(run.get_stdout(), "2 cudaSuccess\n");
    assert_eq!(
        select_columns(&run.read_json_lines("events").into(), ["/kind", "/launch"]),
        json!([["fill", null], ["graph", 1], ["graph", 2], ["graph", 3]])
    );
}

fn fault_names_its_launch_and_its_arguments(platform: Platform) {
    let run = platform.run_unmodified("fault", &[]);
    let fault = read_fault(&run);
    assert_eq!(run.get_stdout(), "cudaErrorIllegalAddress\n".repeat(2));
    assert_eq!(
        json!([fault["status"], fault["kernel"], fault["launch"], fault["host_site"]["line"]]),
        json!(["CUDA_ERROR_ILLEGAL_ADDRESS", "write_at", 41, find_line(UNMODIFIED, "fault")])
    );
    assert!(fault["observed_at"]["line"].as_u64() > Some(0));
    assert_eq!(
        select_columns(
            &fault["arguments"],
            ["/allocation/bytes", "/allocation/offset", "/allocation/allocated_at/line"]
        )[0],
        json!([4096, 16, find_line(UNMODIFIED, "data")])
    );
    assert_eq!(
        json!([fault["arguments"][1]["value"], fault["arguments"][2]["value"]]),
        json!([1u64 << 45, 0.5])
    );

    let events = run.read_json_lines("events");
    assert!(events[..41].iter().all(|event| event["state"] == "complete") && events[41]["state"] == "failed");
    assert!(events[42..].iter().all(|event| event["caused_by"] == events[41]["id"]));
}

fn fault_shows_a_freed_pointer_inside_a_struct(platform: Platform) {
    let fault = read_fault(&platform.run_unmodified("use_after_free", &[]));
    let pointers =
        ["/name", "/allocation/offset", "/allocation/allocated_at/line", "/allocation/freed_at/line"];
    assert_eq!(
        select_columns(&fault["arguments"], pointers)[1],
        json!(["+8", 8, find_line(UNMODIFIED, "allocate"), find_line(UNMODIFIED, "free")])
    );
    assert_eq!(fault["observed_at"]["line"], find_line(UNMODIFIED, "synchronize"));
}

fn fault_has_candidates_where_several_launches_were_running(platform: Platform) {
    for (scenario, expected) in [
        ("fault_among_streams", json!([["spin", 1], ["write_at", 3]])),
        ("overlapping_fault", json!([["fill", 2], ["write_at", 3]])),
    ] {
        let fault = read_fault(&platform.run_unmodified(scenario, &[]));
        assert_eq!(select_columns(&fault["candidates"], ["/name", "/launch"]), expected);
        assert!(fault["kernel"].is_null() && fault["launch"].is_null());
    }
}

fn fault_is_not_blamed_on_earlier_default_stream_commands(platform: Platform) {
    let fault = read_fault(&platform.run_unmodified("fault_after_default_stream_commands", &[]));
    assert_eq!(json!([fault["kernel"], fault["launch"]]), json!(["write_at", 3]));
}

fn fault_that_only_a_query_returned_is_recorded(platform: Platform) {
    assert_eq!(read_fault(&platform.run_unmodified("fault_seen_by_query", &[]))["kernel"], "trap");
}

fn fault_that_no_call_returned_is_found_at_exit(platform: Platform) {
    let fault = read_fault(&platform.run_unmodified("unobserved_fault", &[]));
    assert_eq!(json!([fault["kernel"], fault["observed_at"]]), json!(["trap", null]));
}

fn core_dump_adds_the_thread_and_keeps_the_status(platform: Platform) {
    let run = platform.run_unmodified("use_after_free", &["--core-dump"]);
    let fault = read_fault(&run);
    assert_eq!(run.get_stdout(), "cudaErrorIllegalAddress\n");
    assert_eq!(
        json!([fault["status"], fault["kernel"]]),
        json!(["CUDA_ERROR_ILLEGAL_ADDRESS", "write_view"])
    );
    // After a bad store on a GPU, the warp has exited.
    assert!(fault["work_item"] == json!([0, 0, 0]) || platform == Platform::Gpu, "{fault}");
}

fn hang_names_the_kernel_across_streams(platform: Platform) {
    std::thread::scope(|scope| {
        let calls = [
            ("wait", "cuStreamSynchronize"),
            ("poll", "cuStreamQuery"),
            ("copy", "cuMemcpyDtoH"),
            ("free", "cuMemFree"),
        ];
        for (scenario, call) in calls {
            scope.spawn(move || {
                let run = platform.run_unmodified(&format!("hang_in_{scenario}"), &["--timeout", "8"]);
                let hang = &run.read_report()["hangs"][0];
                let root = hang["chain"].as_array().and_then(|chain| chain.last()).unwrap_or(&Value::Null);
                assert_eq!(
                    json!([hang["call"], hang["cause"], root["name"], root["host_site"]["line"]]),
                    json!([call, "running", "spin", find_line(UNMODIFIED, "spin")]),
                    "{}",
                    run.get_stderr()
                );
            });
        }
    });
}

fn failed_calls_give_the_rule_and_its_numbers(platform: Platform) {
    let report = platform.run_unmodified("failed_calls", &[]).read_report();
    let holder = format!(
        "33554432 bytes are held in 1 allocation(s) from run_failed_calls (unmodified.cu:{})",
        find_line(UNMODIFIED, "held")
    );
    let expected = [
        "kernel `fill` was launched with 2048 threads in a block, and the device allows 1024",
        "a grid size of 70000 in y, and the device allows 1 to 65535",
        "100000 bytes of dynamic shared memory, and it allows 49152",
        &holder,
        "is 4 bytes into an allocation of 33554432",
    ];
    let failures = report["failures"].as_array().unwrap();
    assert_eq!(failures.len(), expected.len(), "{failures:?}");
    for (failure, text) in failures.iter().zip(expected) {
        assert!(failure["explanation"].as_str().unwrap().contains(text), "{failure}");
    }
    assert_eq!(failures[0]["host_site"]["line"], find_line(UNMODIFIED, "large_block"));
}

fn leaks_are_grouped_by_host_line(platform: Platform) {
    let report = platform.run_unmodified("leaks", &[]).read_report();
    let leaks = select_columns(&report["leaks"], ["/object", "/count", "/bytes", "/host_site/line"]);
    let [stream, leak, pool_leak] =
        ["stream", "leak", "pool_leak"].map(|marker| find_line(UNMODIFIED, marker));
    assert_eq!(
        leaks,
        json!([["stream", 1, 0, stream], ["buffer", 100, 102_400, leak], ["buffer", 1, 64, pool_leak]])
    );
}

fn recent_events_survive_the_size_limit(platform: Platform) {
    let run = platform.run_unmodified("long_loop", &["--recent-events", "100", "--max-capture", "64K"]);
    assert_eq!(read_fault(&run)["launch"], 20001);
    let launches = select_columns(&run.read_json_lines("events").into(), ["/launch"]);
    assert_eq!(launches, Value::from_iter((19901..=20001).map(|launch| json!([launch]))));
    assert!(run.capture.path().join("run.kscope").metadata().unwrap().len() < 32 << 10);
}

fn macros_report_with_no_host_call(platform: Platform) {
    for program in [platform.build_header_only(), platform.build_relocatable_header_only()] {
        let run = platform.run_program(&[], &program, &["launches"]);
        let pointers = ["/count", "/kernel", "/samples/0/launch", "/samples/0/host_site/line"];
        assert_eq!(
            select_columns(&run.read_report()["errors"], pointers),
            json!([[3, "bin_rows", 2, find_line(HEADER_ONLY, "overflow")]]),
            "{}",
            run.get_stderr()
        );
        assert_eq!((run.output.status.code(), run.read_notice_kinds()), (Some(1), vec![]));
        assert_eq!(run.read_report()["coverage"]["checked_launches"], 2);

        let alone = run_successfully(Command::new(&program).arg("launches"));
        assert_eq!([alone.stdout, alone.stderr].map(|bytes| decode_utf8(&bytes)), ["0\n", ""]);
    }
}

fn error_has_its_own_launch_or_none(platform: Platform) {
    let run = platform.run_program(&[], platform.build_header_only(), &["streams"]);
    assert_eq!(run.read_error_counts(), json!({"tag < 0": 250}));
    let errors = run.find_errors("tag < 0");
    let samples = Vec::from_iter(errors.iter().flat_map(|error| error["samples"].as_array().unwrap()));
    let is_named = |sample: &&&Value| !sample["launch"].is_null();
    assert!(samples.iter().filter(is_named).all(|sample| sample["launch"] == sample["values"]["tag"]));
    // No launch of the other stream has the shape of these.
    let is_unambiguous = |sample: &&&Value| sample["values"]["tag"].as_u64().unwrap().is_multiple_of(4);
    assert_eq!(samples.iter().filter(is_unambiguous).filter(is_named).count(), 100);
}

fn graph_replays_are_separate_launches(platform: Platform) {
    let run = platform.run_program(&["--keep", "2"], platform.build_header_only(), &["graph"]);
    assert_eq!(run.get_stdout(), "2\n");
    let pointers = ["/count", "/kernel", "/launches", "/samples/0/launch", "/samples/0/host_site/line"];
    assert_eq!(
        select_columns(&run.read_report()["errors"], pointers),
        json!([[900, "bin_rows", 3, 1, find_line(HEADER_ONLY, "replay")]])
    );
}

fn errors_are_fetched_before_a_reset_and_after_a_wait(platform: Platform) {
    let run = platform.run_program(&[], platform.build_header_only(), &["reset"]);
    assert_eq!(
        (run.read_error_counts(), run.read_notice_kinds()),
        (json!({"RowOverflow": 65536 + 32}), vec![])
    );

    let directory = tempfile::tempdir().unwrap();
    let read_report =
        format!("{} report --format json", kernscope_tests::find_executable("kernscope").display());
    let mut command = platform.make_kernscope_command();
    command
        .current_dir(&directory)
        .args(["run", "--"])
        .arg(platform.build_header_only())
        .args(["pause", &read_report]);
    let report: Value = serde_json::from_slice(&command.output().unwrap().stdout).unwrap();
    assert_eq!(report["errors"][0]["count"], 32);
}

fn doctor_tests_cuda(platform: Platform) {
    let output =
        platform.make_kernscope_command().arg("doctor").env("OCL_ICD_VENDORS", "/dev/null").output().unwrap();
    let text = decode_utf8(&output.stdout);
    assert!(output.status.success() && text.contains("ok     progress markers"), "{text}");
}

#[test]
fn simulated_program_gets_one_marker_for_each_command_and_no_added_wait() {
    let program = Platform::Simulator.build_unmodified();
    let arguments = ["SIMULATOR_STATISTICS=1", program.to_str().unwrap(), "threads"];
    let statistics: Value =
        serde_json::from_str(&Platform::Simulator.run_program(&[], "env", &arguments).get_stdout()).unwrap();
    assert_eq!(json!([statistics["stream_writes"], statistics["context_waits"]]), json!([2400 + 1, 0]));
}

#[test]
fn simulated_driver_without_stream_writes_falls_back_to_events() {
    let program = Platform::Simulator.build_unmodified();
    let run_scenario = |name| {
        Platform::Simulator.run_program(
            &[],
            "env",
            &["SIMULATOR_NO_STREAM_WRITES=1", program.to_str().unwrap(), name],
        )
    };
    let run = run_scenario("threads");
    assert!(run.read_json_lines("events").iter().all(|event| event["state"] == "complete"));
    assert_eq!(run.read_notice_kinds(), ["transport"]);

    let candidates = select_columns(&read_fault(&run_scenario("fault"))["candidates"], ["/launch"]);
    assert!(candidates.as_array().unwrap().contains(&json!([41])), "{candidates}");
}

#[test]
fn simulated_program_under_automatic_checks_fails_as_uninstrumented() {
    let run = Platform::Simulator.run_unmodified("fork", &["--check", "bounds"]);
    assert_eq!((run.output.status.code(), run.read_notice_kinds()), (Some(1), vec![json!("uninstrumented")]));
}

#[test]
fn simulated_register_limit_is_explained() {
    let program = Platform::Simulator.build_scenarios();
    let run = Platform::Simulator.run_program(
        &[],
        "env",
        &["SIMULATOR_REGISTERS=88", program.to_str().unwrap(), "too_many_registers"],
    );
    let explanation = run.read_report()["failures"][0]["explanation"].to_string();
    assert!(
        explanation.contains("it allows 640") && explanation.contains("88 of a block's 65536 registers"),
        "{explanation}"
    );
}

#[test]
fn simulated_job_has_a_table_that_shows_the_rank_that_differs() {
    let (program, capture) = (Platform::Simulator.build_unmodified(), tempfile::tempdir().unwrap());
    let start_rank = |rank: u32| {
        let mut command = Platform::Simulator.make_kernscope_command();
        command.args(["run", "--timeout", "8", "-o"]).arg(capture.path()).arg("--").arg(&program);
        command.envs([("TORCHELASTIC_RUN_ID", "job"), ("WORLD_SIZE", "4"), ("RANK", &rank.to_string())]);
        command
            .arg(if rank == 2 { "hang_in_copy" } else { "hang_in_wait" })
            .stderr(std::process::Stdio::null())
            .spawn()
            .unwrap()
    };
    for mut rank in [0, 1, 2, 3].map(start_rank) {
        assert_eq!(rank.wait().unwrap().code(), Some(124));
    }

    let report = decode_utf8(
        &run_successfully(kernscope_tests::make_kernscope_command().arg("report").arg(capture.path())).stdout,
    );
    let rows = Vec::from_iter(report.lines().skip_while(|line| !line.starts_with("ranks")).skip(1).take(2));
    assert!(
        rows[0].starts_with("2 ") && rows[0].contains("cuMemcpyDtoH") && rows[0].ends_with("<- differs"),
        "{report}"
    );
    assert!(rows[1].starts_with("0-1, 3 ") && rows[1].contains("kernel `spin`, launch 1"), "{report}");
}

/// The stand-in is preloaded into every process, so one that never uses CUDA must not notice it.
#[test]
fn simulated_stand_in_has_the_drivers_exports_and_loads_nothing_until_called() {
    let run_shell = |script| Platform::Simulator.run_program(&[], "sh", &["-c", script]).get_stdout();
    let maps = run_shell("cat /proc/self/maps");
    assert!(
        maps.contains("cuda-stand-in") && !maps.contains("libkernscope") && !maps.contains("libcuda"),
        "{maps}"
    );
    assert!(maps.lines().any(|line| line.ends_with("[stack]") && line.contains("rw-p")));

    let list_exports =
        |path| run_shell(path).lines().map(String::from).collect::<std::collections::BTreeSet<_>>();
    let stand_in =
        list_exports("readelf -DWs ${LD_PRELOAD##*:} | awk '$4 == \"FUNC\" && $7 != \"UND\" { print $8 }'");
    assert_eq!(stand_in, list_exports("nm -D --defined-only --format=just-symbols $KERNSCOPE_CUDA_DRIVER"));
    assert!(stand_in.contains("cuLaunchKernel"));
}

#[test]
fn simulated_program_that_bypasses_the_stand_in_fails_the_run() {
    let program = Platform::Simulator.build_unmodified();
    let script = r#""$0" fork; LD_PRELOAD= "$0" unobserved_fault"#;
    let run = Platform::Simulator.run_program(&[], "sh", &["-c", script, program.to_str().unwrap()]);
    assert_eq!((run.output.status.code(), run.read_notice_kinds()), (Some(1), vec![json!("uninstrumented")]));
}

#[test]
fn simulated_framework_under_python_has_the_users_line_and_no_leak() {
    let library = Platform::Simulator.build_framework();
    let script = format!(
        "import ctypes\nlibrary = ctypes.CDLL({library:?})\nlibrary.run_step(0)\nlibrary.run_step(int(__import__('sys').argv[1]))\n\
         if __import__('sys').argv[1] == '1': library.allocate_too_much()\n"
    );
    let directory = tempfile::tempdir().unwrap();
    let script_path = directory.path().join("train.py");
    std::fs::write(&script_path, script).unwrap();
    let run_script = |shift| {
        Platform::Simulator.run_program(&[], "/usr/bin/python3", &[script_path.to_str().unwrap(), shift])
    };

    assert_no_findings(&run_script("0"));
    let failures = select_columns(&run_script("1").read_report()["failures"], ["/count", "/host_site/line"]);
    assert_eq!(failures, json!([[1, 5]]));
    let fault = read_fault(&run_script("45"));
    assert_eq!(
        json!([fault["launch"], fault["host_site"]["file"], fault["host_site"]["line"]]),
        json!([2, script_path, 4])
    );
}
