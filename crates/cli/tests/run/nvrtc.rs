//! A kernel that the real NVRTC compiles under `kernscope run` needs only `#include "kernscope.h"`.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::drivers::get_tool_directory;
use crate::support::project::Project;
use crate::support::{KERNSCOPE, ProcessOutput, assert_contains_all, compile_program, run_command};

const INCLUDE: &str = "#include \"kernscope.h\"\n";
const KERNEL: &str = "extern \"C\" __global__ void fill(int *data, int size) {
    if (KS_CHECK(threadIdx.x < size, size)) data[threadIdx.x] = 1;
    else KS_RAISE_MAX(Full, threadIdx.x);
}";
const ROOT_SYMBOL: &str = "ks_module_root";
const SONAME: &str = "libnvrtc.so.13";

fn get_toolkit_path(name: &str) -> PathBuf {
    get_tool_directory("cuda").join("nvidia/cu13").join(name)
}

fn build_compiler(flags: &[&str]) -> PathBuf {
    let include_flag = format!("-I{}", get_toolkit_path("include").display());
    let runpath_flag = format!("-Wl,-rpath,{}", get_toolkit_path("lib").display());
    compile_program("nvrtc_compile.c", &[&[include_flag.as_str(), &runpath_flag], flags].concat())
}

fn create_project_with_driver() -> Project {
    let driver = compile_program("empty_cuda_driver.c", &["-shared", "-fPIC", "-Wl,-soname,libcuda.so.1"]);
    Project::new("").with_file("driver/libcuda.so.1", std::fs::read(driver).unwrap())
}

fn make_supervised_command(project: &Project, program: &Path, arguments: &[&str]) -> Command {
    let mut command = project.make_command(KERNSCOPE, "run --timeout 200 --");
    command.arg(program).args(arguments).env("LD_LIBRARY_PATH", project.get_path("driver"));
    command
}

fn compile_supervised(project: &Project, source: &str, options: &[&str]) -> ProcessOutput {
    let arguments = [&[SONAME, source], options].concat();
    run_command(&mut make_supervised_command(project, &build_compiler(&[]), &arguments))
}

fn compile_alone(project: &Project, source: &str, options: &[&str]) -> ProcessOutput {
    run_command(project.make_command(build_compiler(&[]), SONAME).arg(source).args(options))
}

#[track_caller]
fn assert_instrumented(output: &ProcessOutput) {
    assert!(output.stdout.contains(".entry fill") && output.stdout.contains(ROOT_SYMBOL), "{output:?}");
}

#[test]
fn header_is_supplied_however_nvrtc_is_loaded() {
    let project = create_project_with_driver();
    let source = format!("{INCLUDE}{KERNEL}");
    let path = get_toolkit_path("lib").join(SONAME).display().to_string();
    let loading_methods: [(&[&str], &str); 5] = [
        (&[], SONAME),
        (&[], &path),
        // The sanitizer's `dlopen` ignores its caller's search path, with which NVRTC finds its built-ins.
        (&["-fsanitize=address", "-Wl,--disable-new-dtags"], &path),
        (&["-DLINKED", &path], ""),
        (&["-DLINKED", "-Wl,-z,now", &path], ""),
    ];
    for (flags, library) in loading_methods {
        let mut command = make_supervised_command(&project, &build_compiler(flags), &[library, &source]);
        // NVRTC keeps allocations until the process exits.
        assert_instrumented(&run_command(command.env("ASAN_OPTIONS", "detect_leaks=0")));
    }

    assert_contains_all(compile_alone(&project, &source, &[]).stdout, &["kernscope.h", "catastrophic error"]);
}

#[test]
fn header_is_supplied_to_nested_and_repeated_includes() {
    let project =
        create_project_with_driver().with_file("first/checks.h", INCLUDE).with_file("second/empty.h", "");
    for includes in ["#include <checks.h>\n", "#include <kernscope.h>\n", &INCLUDE.repeat(2)] {
        assert_instrumented(&compile_supervised(
            &project,
            &format!("{includes}{KERNEL}"),
            &["-Ifirst", "-Isecond"],
        ));
    }
}

#[test]
fn users_own_header_is_preferred_and_enabled() {
    let header =
        "#ifdef KERNSCOPE\n__device__ int enabled_copy;\n#else\n__device__ int disabled_copy;\n#endif\n";
    let project = create_project_with_driver().with_file("sdk/kernscope.h", header);
    let options = ["-Imissing", "-Idriver", "-Isdk"];

    let ptx = compile_supervised(&project, INCLUDE, &options).stdout;
    assert!(ptx.contains("enabled_copy") && !ptx.contains(ROOT_SYMBOL), "{ptx}");
    assert_contains_all(compile_alone(&project, INCLUDE, &options).stdout, &["disabled_copy"]);
}

#[test]
fn source_without_the_header_compiles_as_it_does_alone() {
    let source = "#include \"value.h\"\n#ifdef KERNSCOPE\n#error\n#endif\n__global__ void store(int *data) { *data = VALUE; }";
    let project = create_project_with_driver().with_file("value.h", "#define VALUE 7\n");
    let expected_ptx = compile_alone(&project, source, &["-lineinfo"]).expect_success();
    assert_eq!(compile_supervised(&project, source, &["-lineinfo"]).stdout, expected_ptx);
}

#[test]
fn program_sees_no_nvrtc_that_it_did_not_load() {
    let project = create_project_with_driver();
    let output = run_command(&mut make_supervised_command(&project, &build_compiler(&[]), &[]));
    assert_eq!(output.stdout, "absent\n", "{}", output.stderr);
}

#[test]
fn kernel_caches_are_separate_and_the_same_in_each_run() {
    let project = create_project_with_driver();
    let variables = ["CUPY_CACHE_DIR", "PYTORCH_KERNEL_CACHE_PATH"];
    let user_cache = project.get_path("cache");
    let read_caches = || {
        let mut command = make_supervised_command(&project, Path::new("printenv"), &variables);
        run_command(command.envs(variables.map(|name| (name, &user_cache)))).stdout
    };

    let caches = read_caches();
    let [cupy_cache, pytorch_cache] = Vec::from_iter(caches.lines().map(Path::new))[..] else {
        panic!("{caches}")
    };
    assert_eq!(cupy_cache.parent(), Some(user_cache.as_path()));
    assert!(!pytorch_cache.starts_with(&user_cache), "{caches}");
    assert_eq!(read_caches(), caches);
}
