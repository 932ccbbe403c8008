//! CUDA's scenarios. Each runs on the simulated driver, and in the bundle on an NVIDIA GPU.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::Command;

use cudarc::driver::{CudaContext, LaunchConfig, PushKernelArg};
use kernscope::cuda::Gpu;
use kernscope::{Scope, Selection, Status};
use kernscope_tests::simulator::{self, Runtime};
use kernscope_tests::{Compiler, Run, decode_utf8, run_successfully};
use serde_json::{Value, json};

use crate::aligner;
use crate::c_family::{MACRO_OPTIONS, MACRO_SOURCES, check_macro_run};

#[derive(Clone, Copy, PartialEq)]
pub enum Platform {
    Simulator,
    Gpu,
}

impl Platform {
    pub fn build_program(
        self,
        name: &str,
        sources: &[&str],
        simulator_flags: &[&str],
        nvcc_flags: &[&str],
    ) -> PathBuf {
        match self {
            Self::Simulator => simulator::build_program(Runtime::Cuda, name, sources, simulator_flags),
            Self::Gpu => Compiler::Nvcc.build_program(name, sources, nvcc_flags),
        }
    }

    pub fn build_macros(self) -> PathBuf {
        self.build_program("macros_cuda", &MACRO_SOURCES, &[], &[])
    }

    pub fn build_relocatable_macros(self) -> PathBuf {
        self.build_program("macros_cuda_rdc", &MACRO_SOURCES, &["-D__CUDACC_RDC__"], &["-rdc=true"])
    }

    pub fn build_scenarios(self) -> PathBuf {
        self.build_program("scenarios", &["tests/programs/scenarios.cu"], &[], &[])
    }

    pub fn build_aligner(self) -> PathBuf {
        self.build_program("align_cuda", &["examples/align/align.cu"], &[], &[])
    }

    pub fn build_module(self) -> PathBuf {
        let define = "-DKERNSCOPE_MODULE";
        self.build_program(
            "module",
            &["tests/programs/module.cu"],
            &[define, "-shared"],
            &[define, "-fatbin"],
        )
    }

    /// Returns the command, in an environment where it finds the platform's driver.
    pub fn make_kernscope_command(self) -> Command {
        let mut command = kernscope_tests::make_kernscope_command();
        if self == Self::Simulator {
            command.env("LD_LIBRARY_PATH", simulator::build_cuda_driver().parent().unwrap());
        }
        command
    }

    pub fn run_program(self, options: &[&str], program: impl AsRef<OsStr>, arguments: &[&str]) -> Run {
        Run::from_command(self.make_kernscope_command(), options, program, arguments)
    }

    fn run_scenario(self, name: &str, options: &[&str]) -> Run {
        self.run_program(options, self.build_scenarios(), &[name])
    }
}

macro_rules! test_on_each_platform {
    ($($name:ident)*) => {
        mod simulated {
            $(#[test] fn $name() { super::$name(super::Platform::Simulator) })*
        }
        mod gpu {
            $(#[test] #[ignore = "needs an NVIDIA GPU"] fn $name() { super::$name(super::Platform::Gpu) })*
        }
    };
}
pub(crate) use test_on_each_platform;

test_on_each_platform! {
    aligner_has_the_counts_and_traces_of_opencl
    every_macro_works_with_and_without_rdc_under_both_transports
    error_names_its_block_and_thread_and_launch_has_an_event
    error_is_never_attributed_to_the_wrong_launch
    launches_of_a_launch_bound_loop_are_named
    counts_are_exact_past_the_slots_and_in_graphs
    error_flood_is_counted_exactly_and_traced_completely
    trace_records_of_every_shape_keep_their_values
    records_outlive_an_illegal_access_and_a_hang
    counts_after_a_fault_are_close_lower_bounds
    counts_outlive_a_reset
    kernels_report_with_no_call_to_start
    exit_waits_for_a_running_kernel
    exit_does_not_hang_behind_a_kernel_that_fills_the_gpu
    launches_after_a_rejected_launch_are_named
    launch_rejected_for_its_register_count_is_explained
    every_device_reports
    has_error_is_the_same_for_a_whole_launch
    library_separates_results_by_launch
}

fn aligner_has_the_counts_and_traces_of_opencl(platform: Platform) {
    let run = aligner::check_run(platform.run_program(&["--trace", "*"], platform.build_aligner(), &[]));
    run.assert_same_item_traces(&aligner::run_aligner(kernscope_tests::find_executable("align_opencl")));
    assert_eq!(run.find_errors("HitOverflow")[0]["kernel"], "run_stage<locate_read>");
    let describe = |event: &Value| json!(["api", "kind", "state", "type", "status"].map(|key| &event[key]));
    let expected = json!(["cuda", "kernel", "complete", "cuLaunchKernel", "CUDA_SUCCESS"]);
    let launches = run.read_json_lines("events").into_iter().filter(|event| !event["launch"].is_null());
    assert_eq!(Vec::from_iter(launches.map(|event| describe(&event))), vec![expected; 5]);
}

fn every_macro_works_with_and_without_rdc_under_both_transports(platform: Platform) {
    let check_program = |program: &PathBuf, options: &[&str]| {
        check_macro_run(platform.run_program(&[options, &MACRO_OPTIONS].concat(), program, &[]))
    };
    let relocatable = check_program(&platform.build_relocatable_macros(), &["--transport", "copy"]);
    assert_eq!(relocatable.find_errors("Far")[0]["kernel"], "all");

    let program = platform.build_macros();
    let run = check_program(&program, &[]);
    assert_eq!(
        (&run.find_errors("Bare")[0]["kernel"], &run.find_errors("Far")[0]["kernel"]),
        (&json!("all"), &json!("other"))
    );
    assert_eq!(
        platform.run_program(&["--trace", "half"], &program, &[]).read_json_lines("trace")[0]["values"],
        json!({"__float2half(0.1f)": 0.1})
    );
    assert!(
        decode_utf8(&run_successfully(&mut Command::new(program)).stderr)
            .contains("raised 32,768 times in `raise_if_odd`")
    );
}

fn error_names_its_block_and_thread_and_launch_has_an_event(platform: Platform) {
    let run = platform.run_scenario("wide", &[]);
    assert_eq!(run.get_stdout(), "CUDA_SUCCESS 1\n");
    let sample = &run.find_errors("Wide")[0]["samples"][0];
    assert_eq!(
        json!([sample["block"], sample["thread"], sample["launch"]]),
        json!([[1, 2, 0], [3, 0, 1], 1])
    );
    assert_eq!(sample["host_site"]["function"], "run_wide");
}

fn error_is_never_attributed_to_the_wrong_launch(platform: Platform) {
    let run = platform.run_scenario("streams", &["--keep", "1"]);
    assert_eq!(
        (run.read_error_counts(), run.read_notice_kinds()),
        (json!({"Tagged": 3 * 200 * 512}), vec![])
    );
    let errors = run.find_errors("Tagged");
    for (tag, name) in ["zero", "one"].into_iter().enumerate() {
        let kernel_error = errors.iter().find(|error| error["kernel"] == name).unwrap();
        assert!(
            kernel_error["samples"].as_array().unwrap().iter().all(|sample| sample["values"]["tag"] == tag)
        );
    }
}

fn launches_of_a_launch_bound_loop_are_named(platform: Platform) {
    let run = platform.run_scenario("launch_bound_loop", &[]);
    let error = &run.find_errors("tag >= 0")[0];
    let samples = error["samples"].as_array().unwrap().iter();
    let launches = Vec::from_iter(samples.map(|sample| json!([sample["launch"], sample["values"]["tag"]])));
    let expected = Vec::from_iter((1..=5).map(|step| json!([4000 * step, -4000 * step])));
    assert_eq!((&error["kernel"], launches), (&json!("check_tag"), expected));

    let events = run.read_json_lines("events");
    assert!(events.len() == 20000 && events.iter().all(|event| event["state"] == "complete"));
    assert!(events[..16].iter().all(|event| event["started_ns"].is_u64()));
}

fn counts_are_exact_past_the_slots_and_in_graphs(platform: Platform) {
    assert_eq!(
        platform.run_scenario("many", &["--keep", "4"]).read_error_counts(),
        json!({"Tagged": 5000 * 32})
    );
    let run = platform.run_scenario("graph", &[]);
    assert_eq!(
        (run.get_stdout().as_str(), run.read_error_counts()),
        ("cudaSuccess\n", json!({"Tagged": 96})),
        "{}",
        run.get_stderr()
    );
}

fn error_flood_is_counted_exactly_and_traced_completely(platform: Platform) {
    let run = platform.run_scenario("flood", &["--trace", "flood"]);
    assert_eq!((run.read_error_counts(), run.read_notice_kinds()), (json!({"Flood": 1 << 18}), vec![]));
    assert_eq!(run.find_errors("Flood")[0]["samples"].as_array().unwrap().len(), 256);
    assert_eq!(run.read_trace_counts(), [1 << 18, 0]);

    // A record takes 32 bytes, and the unused tail of a shard is smaller than one warp's records. The overflow pool
    // adds one warp's.
    let traces =
        &platform.run_scenario("flood", &["--trace", "flood", "--buffer", "1M"]).read_report()["traces"];
    let [kept_count, dropped_count] = ["kept", "dropped"].map(|key| traces[key].as_u64().unwrap());
    assert!(
        kept_count + dropped_count == 1 << 18 && (30 << 10..=(32 << 10) + 32).contains(&kept_count),
        "{traces}"
    );
}

fn trace_records_of_every_shape_keep_their_values(platform: Platform) {
    let run = platform.run_scenario("trace_shapes", &["--trace", "*"]);
    let describe_record = |record: &Value| {
        let values = Vec::from_iter(record["values"].as_object().unwrap().values());
        json!([record["item"], record["stage"], record["work_item"], values])
    };

    let mut expected = Vec::new();
    for (first_item, width, count) in [(0, 300, 300), (1000, 32, 256), ((1u64 << 32) - 48, 128, 128)] {
        for index in 0..count {
            let stages = [("none", 0), ("one", 1), ("divergent", 2), ("twelve", 12)];
            for (stage, value_count) in
                stages.into_iter().filter(|stage| stage.0 != "divergent" || index % 3 == 0)
            {
                let values = Vec::from_iter(index..index + value_count);
                expected.push(json!([first_item + index, stage, [index % width, index / width, 0], values]));
            }
        }
    }
    assert_eq!(
        (Vec::from_iter(run.read_json_lines("trace").iter().map(describe_record)), run.read_notice_kinds()),
        (expected, vec![])
    );
}

fn records_outlive_an_illegal_access_and_a_hang(platform: Platform) {
    for (scenario, timeout, stdout) in [("illegal", "60", "cudaErrorIllegalAddress\n"), ("hang", "8", "")] {
        let run = platform.run_scenario(scenario, &["--trace", "before", "--timeout", timeout]);
        assert_eq!(
            (run.get_stdout().as_str(), run.read_error_counts()),
            (stdout, json!({"LastWords": 64})),
            "{}",
            run.get_stderr()
        );
        assert!(
            run.read_json_lines("trace").len() == 64 && run.read_notice_kinds().contains(&json!("inexact"))
        );
        if scenario == "illegal" {
            assert_eq!(run.read_report()["faults"][0]["status"], "CUDA_ERROR_ILLEGAL_ADDRESS");
        }
    }
    let report = platform.run_scenario("launch_after_fault", &[]).read_report();
    assert_eq!(report["faults"][0]["status"], "CUDA_ERROR_ILLEGAL_ADDRESS");
}

fn counts_after_a_fault_are_close_lower_bounds(platform: Platform) {
    let run = platform.run_scenario("fault_after_flood", &["--trace", "flood", "--buffer", "1M"]);
    let traces = &run.read_report()["traces"];
    let trace_count = traces["kept"].as_u64().unwrap() + traces["dropped"].as_u64().unwrap();
    for count in [run.read_error_counts()["Flood"].as_u64().unwrap(), trace_count] {
        assert!((1 << 17..=1 << 18).contains(&count), "{count}");
    }
    assert!(run.read_notice_kinds().contains(&json!("inexact")));

    let copy_transport_run = platform.run_scenario("fault_after_flood", &["--transport", "copy"]);
    assert!(
        copy_transport_run.read_error_counts()["Flood"].as_u64() >= Some(1 << 17)
            && copy_transport_run.read_notice_kinds().contains(&json!("unfetched"))
    );
}

fn counts_outlive_a_reset(platform: Platform) {
    let run = platform.run_scenario("reset", &[]);
    assert_eq!(
        (run.read_error_counts(), run.read_notice_kinds()),
        (json!({"Tagged": 65536 + 32}), vec![]),
        "{}",
        run.get_stderr()
    );
    let run = platform.run_scenario("repeated_resets", &[]);
    assert_eq!(
        (run.get_stdout().as_str(), run.read_error_counts(), run.read_notice_kinds()),
        ("0\n", json!({"Tagged": 128}), vec![])
    );
    let run = platform.run_scenario("hidden_reset", &[]);
    assert_eq!(
        (run.read_error_counts(), run.read_notice_kinds()),
        (json!({"Tagged": 1000}), vec![json!("inexact")])
    );
}

fn kernels_report_with_no_call_to_start(platform: Platform) {
    for (scenario, count) in [("unbound", 64), ("reset_without_restart", 32)] {
        let run = platform.run_scenario(scenario, &[]);
        assert_eq!(
            (run.get_stdout().as_str(), run.read_error_counts(), run.read_notice_kinds()),
            ("cudaSuccess\n", json!({"Tagged": count}), vec![])
        );
    }
}

/// The simulated driver is then found only by the program, as where there is no stand-in for the processor.
#[test]
fn simulated_library_reports_without_the_stand_in() {
    let run_scenario = |name| Run::from_program(&[], Platform::Simulator.build_scenarios(), &[name]);
    for scenario in ["unbound", "reset_without_restart"] {
        let run = run_scenario(scenario);
        assert_eq!(
            (run.get_stdout().as_str(), run.read_notice_kinds()),
            ("cudaSuccess\n", vec![json!("uninstrumented")])
        );
    }
    for scenario in ["illegal", "launch_after_fault"] {
        assert_eq!(
            run_scenario(scenario).read_report()["failures"][0]["status"],
            "CUDA_ERROR_ILLEGAL_ADDRESS"
        );
    }

    let errors = run_scenario("refusal_with_pending_error").find_errors("Tagged");
    assert!(errors.len() == 1 && errors[0]["kernel"].is_null(), "{errors:?}");
    let events = run_scenario("launch_bound_loop").read_json_lines("events");
    assert!(events.len() == 20000 && events[..256].iter().all(|event| event["started_ns"].is_u64()));
}

fn exit_waits_for_a_running_kernel(platform: Platform) {
    let run = platform.run_scenario("exit_without_wait", &[]);
    assert_eq!(
        (run.output.status.code(), run.read_error_counts(), run.read_notice_kinds()),
        (Some(1), json!({"Late": 1}), vec![])
    );
    let standalone_output =
        run_successfully(Command::new(platform.build_scenarios()).arg("exit_without_wait"));
    assert!(decode_utf8(&standalone_output.stderr).contains("error[Late]: raised 1 time"));
}

fn exit_does_not_hang_behind_a_kernel_that_fills_the_gpu(platform: Platform) {
    let run = platform.run_scenario("exit_during_hang", &["--trace", "before", "--timeout", "60"]);
    assert_eq!(
        (run.output.status.code(), run.read_error_counts()),
        (Some(1), json!({"LastWords": 64})),
        "{}",
        run.get_stderr()
    );
    assert!(
        run.read_json_lines("trace").len() == 64
            && run.read_notice_kinds().contains(&json!("uninstrumented"))
    );
}

fn launches_after_a_rejected_launch_are_named(platform: Platform) {
    let run = platform.run_scenario("refused_launches", &[]);
    assert_eq!(
        (&run.find_errors("Tagged")[0]["kernel"], run.read_json_lines("events").len()),
        (&json!("tagged"), 1)
    );
    let errors = platform.run_scenario("refusal_with_pending_error", &[]).find_errors("Tagged");
    assert!(errors.len() == 1 && errors[0]["kernel"] == "tagged", "{errors:?}");
}

fn launch_rejected_for_its_register_count_is_explained(platform: Platform) {
    let program = platform.build_scenarios();
    let run = platform.run_program(
        &[],
        "env",
        &["SIMULATOR_REGISTERS=88", program.to_str().unwrap(), "too_many_registers"],
    );
    assert_eq!(
        (run.get_stdout().as_str(), run.read_notice_kinds()),
        ("cudaErrorLaunchOutOfResources\n", vec![json!("registers")])
    );
    let message = run.read_report()["notices"][0]["message"].to_string();
    assert!(
        ["`use_registers`", "64 registers", "__launch_bounds__(1024)"]
            .iter()
            .all(|part| message.contains(part))
    );
}

fn every_device_reports(platform: Platform) {
    let run = platform.run_scenario("every_device", &[]);
    let device_count: u64 = run.get_stdout().trim().parse().unwrap();
    assert_eq!(
        (run.read_error_counts(), run.read_notice_kinds()),
        (json!({"Tagged": 32 * device_count}), vec![])
    );
}

fn has_error_is_the_same_for_a_whole_launch(platform: Platform) {
    assert_eq!(platform.run_scenario("has_error", &[]).get_stdout(), "0 262144 0\n");
}

fn library_separates_results_by_launch(platform: Platform) {
    // In the subprocess, `KERNSCOPE_TEST_MODULE` is set to the module that the parent has already built.
    let module =
        std::env::var_os("KERNSCOPE_TEST_MODULE").map_or_else(|| platform.build_module(), PathBuf::from);
    let mut environment = vec![("KERNSCOPE_TEST_MODULE", module.clone())];
    environment.extend(
        (platform == Platform::Simulator).then(|| ("LD_PRELOAD", module.with_file_name("libcuda.so.1"))),
    );
    crate::run_in_subprocess_with_environment(&environment, || launch_through_the_library(module).unwrap());
}

fn launch_through_the_library(module: PathBuf) -> kernscope_examples::Result {
    let context = CudaContext::new(0)?;
    let scope = Scope::new()?;
    let gpu = Gpu::new(&scope, &context)?;
    let stream = context.new_stream()?;
    let bin = gpu.load(cudarc::nvrtc::Ptx::from_file(module))?.load_function("bin")?;
    let config = LaunchConfig::for_num_elems(4096);
    // SAFETY: the kernel takes one scalar argument, and accesses no memory.
    let launch = |capacity: u32| unsafe {
        gpu.launch("bin", &stream, stream.launch_builder(&bin).arg(&capacity), config)
    };

    let failing = launch(4000)?;
    assert!(!launch(4096)?.wait()?.errors.any());
    let error = failing.wait()?.check().unwrap_err();
    let first = error.errors().records().next().unwrap();
    assert_eq!(
        (error.errors().count(), first.launch(), first.decode::<(u32, u32)>()?),
        (96, Some(1), (4000, 4000))
    );
    let info = failing.event().info()?;
    assert_eq!((info.status, info.queue), (Status::COMPLETE, Some(stream.cu_stream().addr())));
    assert_eq!(kernscope::cuda::event_info(&stream.record_event(None)?)?.context, context.cu_ctx().addr());

    scope.select(Selection::stages("bin")?.items("10-19")?);
    // SAFETY: as above.
    unsafe { stream.launch_builder(&bin).arg(&4095u32).launch(config) }?;
    let outcome = gpu.wait()?;
    assert_eq!((outcome.errors.count(), outcome.traces.len()), (1, 10));
    assert!(pollster::block_on(launch(4096)?.outcome())?.check().is_ok());
    Ok(())
}

/// Returns the simulated driver's counters for `scenario`.
fn get_statistics(scenario: &str, options: &[&str]) -> Value {
    let program = Platform::Simulator.build_scenarios();
    let run =
        Run::from_program(options, "env", &["SIMULATOR_STATISTICS=1", program.to_str().unwrap(), scenario]);
    serde_json::from_str(&run.get_stdout()).unwrap()
}

/// The simulator makes one warp in 16 diverge, and each divergent group then issues its own atomic. Only the first
/// 1,024 errors of each shard have a fence, which is one warp in 8 here.
#[test]
fn simulated_hot_path_has_one_atomic_for_each_warp_and_few_fences() {
    let warp_count = (1 << 18) / 32;
    let error_statistics = get_statistics("flood", &[]);
    let traced_statistics = get_statistics("flood", &["--trace", "flood"]);
    let get_counter = |statistics: &Value, key: &str| statistics[key].as_i64().unwrap();

    assert!(
        get_counter(&error_statistics, "atomics") < warp_count * 5 / 4
            && get_counter(&error_statistics, "fences") < warp_count / 4,
        "{error_statistics}"
    );
    assert!(
        get_counter(&traced_statistics, "atomics") < warp_count * 11 / 4
            && get_counter(&traced_statistics, "fences") < warp_count / 4,
        "{traced_statistics}"
    );
    assert_eq!(
        get_counter(&traced_statistics, "vector_stores") - get_counter(&error_statistics, "vector_stores"),
        2 << 18
    );
}

/// The driver gives an interval as a 32-bit float, so a long one is imprecise.
#[test]
fn simulated_start_times_count_from_a_recent_event() {
    let statistics = get_statistics("spaced_launches", &[]);
    assert!(statistics["max_elapsed_ms"].as_u64() < Some(2500), "{statistics}");
    let events = Platform::Simulator.run_scenario("spaced_launches", &[]).read_json_lines("events");
    let [first, second] = [0, 1].map(|index| events[index]["started_ns"].as_u64().unwrap());
    assert!(second - first > 2_500_000_000, "{first} {second}");
}
