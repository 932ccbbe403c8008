//! The host call site is resolved through wrappers, optimized code and interpreters.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::support::drivers::{Capability, Driver, get_tool_directory};
use crate::support::project::Project;
use crate::support::{
    Run, add_default_timeout, assert_contains_all, compile_program, find_marked_line,
    find_marked_line_in_file, get_column, get_elements, get_program_path, make_command, run_command,
};

fn collect_wrapped_host_sites(flags: &[&str]) -> Value {
    let program = compile_program("wrapped.cpp", &[flags, &["-lOpenCL"]].concat());
    let run = Run::from_command(
        Driver::from_capability(Capability::OpenClC2).configure_command(&mut make_command(program, &[])),
        &add_default_timeout(""),
    );
    assert_eq!((run.read_report_list("leaks"), run.read_report_list("failures")), (vec![], vec![]));
    get_column(get_elements(&run.find_error("Raised")["samples"]), "/host_site")
}

#[test]
fn opencl_hpp_frames_are_skipped_at_every_optimization_level() {
    for level in ["-O0", "-O2"] {
        let sites = collect_wrapped_host_sites(&[level]);
        assert_eq!(get_column(get_elements(&sites), "/function"), json!(["app::submit", "main"]), "{level}");
        assert_eq!(
            get_column(get_elements(&sites), "/line"),
            json!(["submit", "functor"].map(|marker| find_marked_line_in_file("wrapped.cpp", marker)))
        );
    }
}

#[test]
fn site_without_debug_symbols_has_its_module_and_an_offset() {
    let get_program = |flag| compile_program("wrapped.cpp", &["-O0", flag, "-lOpenCL"]);
    assert_eq!(
        collect_wrapped_host_sites(&["-O0", "-g0"])[0],
        json!({"function": "app::submit", "file": null, "line": null, "module": get_program("-g0")})
    );

    let site = &collect_wrapped_host_sites(&["-O0", "-s"])[0];
    assert_eq!([&site["function"], &site["file"], &site["line"]], [&Value::Null; 3]);
    let (module, offset) = site["module"].as_str().unwrap().rsplit_once('+').unwrap();
    assert_eq!(Path::new(module), get_program("-s"));
    let unstripped_program = get_program("-g");
    let mut lookup = make_command("addr2line", &["-Cfe", unstripped_program.to_str().unwrap(), offset]);
    assert_contains_all(run_command(&mut lookup).expect_success(), &["enqueueNDRangeKernel"]);
}

#[test]
fn pyopencl_host_sites_are_script_lines_on_every_run() {
    let script = r#"
import numpy, pyopencl, pyopencl.array
from pyopencl.elementwise import ElementwiseKernel
context = pyopencl.create_some_context(interactive=False)
queue = pyopencl.CommandQueue(context)
program = pyopencl.Program(context, """
kernel void k(global int *a) { KS_CHECK(a[get_global_id(0)] < 6); }""").build()
def work(array):
    program.k(queue, (8,), (1,), array.data) # @direct
array = pyopencl.array.to_device(queue, numpy.arange(8, dtype=numpy.int32))
work(array)
ElementwiseKernel(context, "int *a", "a[i] += KS_CHECK(i != 3, i)", "bump")(array) # @template
print(*array.get())
"#;
    let project = Project::new("").with_file("script.py", script);
    // Debian's package, then the wheel, which bundles its own ICD loader. Each runs twice, as they cache binaries.
    for packages in
        [project.get_path(""), get_tool_directory("pyopencl")].iter().flat_map(|packages| [packages; 2])
    {
        let run = Run::from_command(
            project.make_command("/usr/bin/python3", "script.py").env("PYTHONPATH", packages),
            &add_default_timeout(""),
        );
        assert_eq!(run.output.stdout, "1 2 3 3 5 6 7 8\n", "{}", run.output.stderr);
        assert_eq!(run.read_error_counts(), json!({"a[get_global_id(0)] < 6": 2, "i != 3": 1}));
        let errors = run.read_report_list("errors");
        assert_eq!(get_column(&errors, "/samples/0/host_site/function"), json!(["work", "<module>"]));
        assert_eq!(
            get_column(&errors, "/samples/0/host_site/line"),
            json!(["direct", "template"].map(|marker| find_marked_line(marker, script)))
        );
        assert_eq!(errors[0]["line"], 2);
        assert_eq!((run.read_report_list("failures"), run.read_report_list("leaks")), (vec![], vec![]));
    }
}

/// Runs `python_sites.py` with a copy of its library at `library_name`. Returns the actual and the expected sites.
fn collect_python_host_sites(
    python: &Path,
    library_name: &str,
    debug_flag: &str,
) -> (Vec<Value>, Vec<Value>) {
    let library = compile_program("python_binding.c", &["-shared", "-fPIC", debug_flag, "-lOpenCL"]);
    let project = Project::new("").with_file(library_name, std::fs::read(library).unwrap());
    let mut command = project.make_command(python, "");
    command.arg(get_program_path("python_sites.py")).arg(project.get_path(library_name));

    let run = Run::from_command(&command, &add_default_timeout(""));
    let expected_sites = serde_json::from_str(&run.output.stdout).expect(&run.output.stderr);
    (run.read_events(&[]).iter().map(|event| event["host_site"].clone()).collect(), expected_sites)
}

#[test]
fn python_host_sites_equal_the_interpreters_own_frames() {
    for python in [PathBuf::from("/usr/bin/python3"), get_tool_directory("cpython").join("bin/python3")] {
        // An installed package is never the user's code, and a library with no debug information has no line.
        for (library_name, debug_flag) in [("site-packages/binding.so", "-g"), ("binding.so", "-g0")] {
            let (sites, expected_sites) = collect_python_host_sites(&python, library_name, debug_flag);
            assert_eq!(sites.len(), expected_sites.len());
            for (site, expected_site) in sites.iter().zip(&expected_sites) {
                for key in ["function", "file", "line"] {
                    assert_eq!(site[key], expected_site[key], "{python:?}, {library_name}: {expected_site}");
                }
            }
        }
    }
}

#[test]
fn users_library_called_from_python_keeps_its_native_line() {
    let (sites, _) = collect_python_host_sites(Path::new("/usr/bin/python3"), "binding.so", "-g");
    assert_eq!(sites[0]["function"], "enqueue_marker");
    assert_eq!(sites[0]["line"], find_marked_line_in_file("python_binding.c", "native"));
}

#[test]
fn unknown_python_version_gives_native_sites_and_a_notice() {
    let flags = ["-DPYTHON_VERSION=\"3.99.0 (main)\"", "-rdynamic", "-lOpenCL"];
    let run = Run::from_command(
        &make_command(compile_program("python_binding.c", &flags), &[]),
        &add_default_timeout(""),
    );
    assert_eq!(run.read_events(&[])[0]["host_site"]["function"], "enqueue_marker");
    assert_contains_all(run.read_notices("inexact"), &["Python 3.99.0"]);
}

#[inline(never)]
fn leak_through_opencl3() {
    let device = opencl3::device::get_all_devices(opencl3::device::CL_DEVICE_TYPE_ALL).unwrap()[0];
    std::mem::forget(opencl3::context::Context::from_device(&device.into()).unwrap());
}

/// The test runs a second instance of itself under `kernscope run`.
#[test]
fn opencl3_frames_are_skipped() {
    if std::env::var_os("KERNSCOPE_TEST_SUPERVISED").is_some() {
        return leak_through_opencl3();
    }
    let mut this_test = make_command(std::env::current_exe().unwrap(), &["opencl3_frames_are_skipped"]);
    let run = Run::from_command(this_test.env("KERNSCOPE_TEST_SUPERVISED", "1"), &add_default_timeout(""));
    assert_contains_all(
        run.read_report_list("leaks")[0]["host_site"]["function"].as_str().unwrap(),
        &["leak_through_opencl3"],
    );
}
