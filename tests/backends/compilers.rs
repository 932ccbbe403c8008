//! Checks on the output of the real CUDA and HIP compilers, which need no GPU.

use std::collections::BTreeMap;
use std::process::Command;

use kernscope::Scope;
use kernscope::cuda::Gpu;
use kernscope_tests::{Compiler, decode_utf8, get_repository_path, get_sdk_flags, run_successfully};
use regex::Regex;

use crate::c_family::MACRO_SOURCES;
use crate::cuda::Platform;
use crate::{hip, run_in_subprocess};

/// The maximum register count per thread that allows full occupancy.
const FULL_OCCUPANCY_REGISTERS: u32 = 32;

/// The compiler's output and its messages for `silent.cu`. Instrumentation is disabled unless `flags` enable it.
fn compile_silent_kernels(compiler: Compiler, flags: &[&str]) -> String {
    let mut command = compiler.make_command();
    command
        .arg(&get_sdk_flags("--cflags")[0])
        .args(flags)
        .arg(get_repository_path("tests/programs/silent.cu"));
    let directory = tempfile::tempdir().unwrap();
    let output = run_successfully(command.arg("-o").arg(directory.path().join("code")));
    decode_utf8(&std::fs::read(directory.path().join("code")).unwrap()) + &decode_utf8(&output.stderr)
}

#[test]
fn nvcc_builds_every_program() {
    let builders = [
        Platform::build_macros,
        Platform::build_relocatable_macros,
        Platform::build_scenarios,
        Platform::build_aligner,
        Platform::build_header_only,
        Platform::build_relocatable_header_only,
    ];
    for build in builders {
        assert!(decode_utf8(&std::fs::read(build(Platform::Gpu)).unwrap()).contains("ks_module_root"));
    }
    assert!(Platform::Gpu.build_module().is_file() && Platform::Gpu.build_unmodified().is_file());
}

#[test]
fn hipcc_builds_every_program() {
    Compiler::Hipcc.build_program("macros_hip", &MACRO_SOURCES, &[]);
    Compiler::Hipcc.build_program("hip_scenarios", &hip::SCENARIOS, &[]);
    let aligner = Compiler::Hipcc.build_program("align_hip", &["examples/align/align.cu"], &[]);
    assert!(decode_utf8(&std::fs::read(aligner).unwrap()).contains("HitOverflow, read, hits, capacity"));
}

/// Under code object version 5, a kernel is not given its queue's address.
#[test]
fn hip_launch_key_does_not_use_the_queue_pointer() {
    let ir =
        compile_silent_kernels(Compiler::Hipcc, &["-DKERNSCOPE", "-S", "-emit-llvm", "--cuda-device-only"]);
    assert!(ir.contains("llvm.amdgcn.dispatch.id") && !ir.contains("llvm.amdgcn.queue.ptr"));
}

/// Returns each kernel's register count, rounded up to the allocation granularity of 8. Asserts that no kernel spills.
fn get_register_classes(architecture: &str, define: &str) -> BTreeMap<String, u32> {
    let log = compile_silent_kernels(
        Compiler::Nvcc,
        &[&format!("-arch={architecture}"), define, "-cubin", "-Xptxas=-v"],
    );
    assert!(!Regex::new(r"\b[1-9]\d* bytes spill").unwrap().is_match(&log), "{architecture} {define} spills");
    let kernel_pattern = Regex::new(r"(?s)entry function '(\w+)'.*?Used (\d+) registers").unwrap();
    let get_class = |captures: regex::Captures| {
        (captures[1].to_owned(), captures[2].parse::<u32>().unwrap().next_multiple_of(8))
    };
    kernel_pattern.captures_iter(&log).map(get_class).collect()
}

#[test]
fn silent_checks_need_no_higher_register_class_than_printf() {
    for architecture in ["sm_75", "sm_90", "sm_100"] {
        let printf = get_register_classes(architecture, "-DWITH_PRINTF");
        let instrumented = get_register_classes(architecture, "-DKERNSCOPE");
        assert_eq!(instrumented.len(), 8);
        for (kernel, class) in instrumented {
            // These take one class more than `printf`, which costs them no occupancy.
            let is_exception = kernel == "traced" || (kernel.as_str(), architecture) == ("gather", "sm_90");
            let limit = if is_exception { FULL_OCCUPANCY_REGISTERS } else { printf[&kernel] };
            assert!(
                class <= limit,
                "{kernel} on {architecture}: {class} registers, and the limit is {limit}"
            );
        }
    }
}

#[test]
fn disabled_instrumentation_leaves_the_code_the_same() {
    for (compiler, flags) in
        [(Compiler::Nvcc, ["-ptx", "-arch=sm_90"]), (Compiler::Hipcc, ["-S", "--cuda-device-only"])]
    {
        let [disabled, without] = ["-DDISABLED", "-DWITHOUT"]
            .map(|define| compile_silent_kernels(compiler, &[&flags[..], &[define]].concat()));
        assert!(disabled.contains("sparse_gather") && disabled == without, "{compiler:?}");
    }
}

#[test]
fn nvrtc_builds_a_module_and_reports_the_users_line() {
    run_in_subprocess(|| {
        let scope = Scope::new().unwrap();
        let ptx = Gpu::compile(&scope, "bin.cu", include_str!("../programs/module.cu"), Default::default());
        assert!(ptx.unwrap().to_src().contains("ks_module_root"));

        let invalid = "\n__global__ void k() { KS_RAISE(Bad, unknown); }";
        let error = Gpu::compile(&scope, "bad.cu", invalid, Default::default()).unwrap_err();
        assert!(error.to_string().contains("bad.cu(2)"));
    });
}

#[test]
fn cuda_program_behavior_is_unchanged_without_a_gpu() {
    let output =
        Command::new(Platform::Gpu.build_aligner()).env("CUDA_VISIBLE_DEVICES", "").output().unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert!(decode_utf8(&output.stderr).starts_with("there is no GPU\n"));
}
