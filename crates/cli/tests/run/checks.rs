//! `--check`, on real drivers.

mod oracle;
mod shadows;

use serde_json::{Value, json};

use crate::support::drivers::{Capability, Driver};
use crate::support::project::Project;
use crate::support::{Run, assert_contains_all, find_marked_line, get_column, get_program_path};

/// The length of the buffer that `steps.c` passes, in `int`s.
const LENGTH: i64 = 16384;

/// Asserts that the findings are exactly `expected`: a name, the marker of a line in `source`, and a count.
#[track_caller]
fn assert_findings(run: &Run, source: &str, expected: &[(&str, &str, u64)]) {
    let format_actual = |error: &Value| json!([error["name"], error["line"], error["count"]]).to_string();
    let format_expected = |&(name, marker, count): &(&str, &str, u64)| {
        json!([name, find_marked_line(marker, source), count]).to_string()
    };
    let mut actual = Vec::from_iter(run.read_report_list("errors").iter().map(format_actual));
    let mut expected = Vec::from_iter(expected.iter().map(format_expected));
    actual.sort();
    expected.sort();
    assert_eq!(actual, expected, "{}", run.output.stderr);
}

#[test]
fn every_check_reports_on_every_driver() {
    let source = "kernel void k(global int *out, int n) {
        local int tile[4];
        int id = get_global_id(0);
        if (id < 3) tile[id] = id;
        barrier(CLK_LOCAL_MEM_FENCE);
        out[8 + id] = tile[3 - id]; // @uninit
        out[id] = 7 + out[n + id] + 12 / id; // @read
        out[id - 1L - n] = 1; // @write
        ((global float *)out)[16 + id] = sqrt(id - 2.0f); // @nan
    }";
    for driver in Driver::ALL {
        let steps = format!("size=4 group=4 n={} @k print=4", LENGTH - 3);
        let run = Project::new(source).with_driver(driver).run_checked(&steps, "--check all");
        assert_eq!((run.output.status, &*run.output.stdout), (1, "7 19 13 11\n"), "{driver:?}");
        let expected = [
            ("UninitializedRead", "uninit", 1),
            ("OutOfBoundsRead", "read", 1),
            ("DivisionByZero", "read", 1),
            ("OutOfBoundsWrite", "write", 4),
            ("NanResult", "nan", 2),
            ("NanStore", "nan", 2),
        ];
        assert_findings(&run, source, &expected);
        let read = run.find_error("OutOfBoundsRead");
        assert_eq!(
            (&read["object"], &read["samples"][0]["values"]),
            (&json!("out"), &json!({"index": LENGTH, "length": LENGTH}))
        );
        assert_contains_all(
            &run.output.stderr,
            &[
                "error[OutOfBoundsRead]: read outside `out` 1 time in 1 launch of `k`",
                "warning[NanResult]: made a NaN 2 times",
            ],
        );
    }
}

#[test]
fn a_pointer_keeps_its_object() {
    let source = "typedef struct { int key; int values[3]; } entry;
    constant int table[] = {1, 2, 3};
    int load(const int *values, int index);
    void store(global entry *entries, int index) { entries[index].values[2] = 1; } // @member
    kernel void k(global int *out, int n) {
        int first[2] = {0}, second[8] = {0}, matrix[2][3] = {{0}};
        local int tile[4];
        int *chosen = n > 0 ? first : second;
        out[0] = load(chosen, 2) + load(second, 2);
        out[1] = matrix[0][n]; // @dimension
        out[2] = (&matrix[0][0])[n];
        out[3] = table[n]; // @constant
        store((global entry *)out, 4096);
        ((global int4 *)out)[4096].y += 1; // @component
        vstore3((int3)(1), 5461, out); // @vstore
        atomic_inc(out - 1); // @atomic
        event_t copy = async_work_group_copy(tile, out, n + 2, 0); // @copy
        wait_group_events(1, &copy);
    }
    int load(const int *values, int index) { return values[index]; } // @helper";
    let run = Project::new(source).run_checked("n=3 @k", "--check bounds");
    let reads = ["helper", "dimension", "constant"].map(|marker| ("OutOfBoundsRead", marker, 1));
    let writes =
        ["member", "component", "vstore", "atomic", "copy"].map(|marker| ("OutOfBoundsWrite", marker, 1));
    assert_findings(&run, source, &[&reads[..], &writes].concat());
}

#[test]
fn valid_code_reports_nothing_and_keeps_its_results() {
    let source = std::fs::read(get_program_path("valid_idioms.cl")).unwrap();
    for driver in [Driver::from_environment(), Driver::Intel] {
        let (project, steps) = (Project::new(&source).with_driver(driver), "size=4 group=4 n=5 @k print=64");
        let run = project.run_checked(steps, "--check all");
        assert_eq!(run.read_report_list("errors"), [] as [Value; 0], "{}", run.output.stderr);
        assert_eq!(run.output.stdout, project.run_without_kernscope(steps).expect_success());
    }
}

#[test]
fn each_lane_of_a_vector_is_checked() {
    let source = "kernel void k(global int *out, int n) {
        int4 quotient = (int4)(8) / (int4)(2, n, 4, 1); // @div
        vstore4(quotient, 0, out);
        float2 old = (float2)(NAN, 4.0f + n);
        out[4] = isnan(sqrt(old).x);
        out[5] = isnan(sqrt(-old).y); // @nan
        out[6] = 9;
        out[6] %= n; // @remainder
    }";
    let run = Project::new(source).run_checked("n=0 @k print=7", "--check div,nan");
    assert_eq!(run.output.stdout, "4 0 2 8 1 1 0\n");
    assert_findings(
        &run,
        source,
        &[("DivisionByZero", "div", 1), ("NanResult", "nan", 1), ("DivisionByZero", "remainder", 1)],
    );
}

#[test]
fn a_nan_is_found_under_finite_math_and_its_origin_comes_first() {
    let source = "float divide(float dividend, float divisor);
    kernel void k(global float *out, int n) { out[0] = divide(out[1], out[2]); }
    float divide(float dividend, float divisor) { return dividend / divisor; }";
    for driver in [Driver::Pocl, Driver::Intel] {
        let project = Project::new(source).with_driver(driver).with_build_options("-cl-fast-relaxed-math");
        let errors = project.run_checked("@k", "--check nan").read_report_list("errors");
        assert_eq!(get_column(&errors, "/name"), json!(["NanResult", "NanStore"]), "{driver:?}");
    }
}

#[test]
fn an_access_through_a_stored_pointer_is_counted() {
    let source = "typedef struct { global int *data; local int *tile; } view;
    kernel void k(global int *out, int n) {
        local int tile[4];
        view both = {out, tile};
        global int *data = both.data;
        both.tile[get_local_id(0)] = 5; // @write
        barrier(CLK_LOCAL_MEM_FENCE);
        int value = tile[0]; // @read
        data[get_global_id(0)] = value; // @variable
    }";
    let run = Project::new(source).run_checked("size=4 group=4 @k print=4", "--check all");
    assert_eq!((run.output.status, &*run.output.stdout), (0, "5 5 5 5\n"));
    assert_findings(
        &run,
        source,
        &["write", "read", "variable"].map(|marker| ("UncheckedAccess", marker, 4)),
    );
}

#[test]
fn a_write_that_uninit_cannot_see_causes_no_finding() {
    let source = "void fill(local int *tile) { local int **alias = &tile; **alias = 5; }
    kernel void k(global int *out, int n) { local int tile[1]; fill(tile); out[0] = tile[0]; }";
    let run = Project::new(source).run_checked("@k print=1", "--check uninit");
    assert_eq!((run.output.stdout.as_str(), run.read_error_counts()), ("5\n", json!({"UncheckedAccess": 1})));
}

#[test]
fn a_write_through_a_generic_pointer_is_tracked() {
    let source = "void store(int *target) { *target = 5; }
    kernel void k(global int *out, int n) {
        local int tile[2];
        store(n ? (int *)out : tile);
        out[0] = tile[0];
        out[1] = tile[1]; // @read
    }";
    let project = Project::new(source);
    let project = project.with_driver(Driver::Intel).with_build_options("-cl-std=CL2.0");
    assert_findings(&project.run_checked("@k", "--check all"), source, &[("UninitializedRead", "read", 1)]);
}

#[test]
fn an_image_a_pipe_or_an_event_is_counted_as_unchecked() {
    let source = "kernel void k(global int *out, int n) {
        local int tile[1];
        event_t events[2];
        events[n] = async_work_group_copy(tile, out, 1, 0); // @event
        wait_group_events(1, events);
    }";
    let project = Project::new(source).with_driver(Driver::Intel).with_build_options("-cl-std=CL2.0");
    assert_findings(&project.run_checked("@k", "--check bounds"), source, &[("UncheckedAccess", "event", 1)]);

    let mut command =
        crate::support::make_command(crate::support::compile_program("handles.c", &["-lOpenCL"]), &[]);
    let run = Run::from_command(Driver::Intel.configure_command(&mut command), &["--check", "bounds"]);
    let errors = run.read_report_list("errors");
    let columns = ["/name", "/object", "/line", "/count"].map(|pointer| get_column(&errors, pointer));
    let names = ["UncheckedAccess"; 2];
    assert_eq!(
        json!(columns),
        json!([names, ["picture", "values"], [2, 3], [4, 4]]),
        "{}",
        run.output.stderr
    );
}

/// Each work group runs the version of the kernel without checks only if none of its items can fail.
#[test]
fn a_range_that_wraps_or_changes_is_not_assumed() {
    let source = "kernel void narrow(global int *out, int n) { char i = get_global_id(0) + 121; out[i] = 1; } // @narrow
    kernel void wraps(global int *out, int n) { int i = get_global_id(0); out[(int)((uint)(i + 1) * n) >> 20] = 1; } // @wraps
    kernel void changes(global int *out, int n) { for (int i = 0; i < 2; i++) i += n, out[i] = 1; } // @changes
    kernel void after(global int *out, int n) { int i = 0; for (; i < 16384; i++); out[i] = 1; } // @after
    kernel void moves(global int *out, int n) { out += 16383; out[get_global_id(0)] = 1; } // @moves";
    let steps = "size=8 group=4 n=268435456 @narrow @wraps @changes @after @moves";
    let run = Project::new(source).run_checked(steps, "--check bounds");
    let counts = [("narrow", 1), ("wraps", 1), ("changes", 8), ("after", 8), ("moves", 7)];
    assert_findings(&run, source, &counts.map(|(marker, count)| ("OutOfBoundsWrite", marker, count)));
}

#[test]
fn a_function_that_no_kernel_reaches_has_no_site() {
    let source = "int load(global int *data) { return *data; }
    int unused(global int *data) { return load(data) + data[1] + data[2]; }
    kernel void k(global int *out, int n) { load(out); }";
    assert_eq!(
        Project::new(source).run_checked("@k", "--check bounds").read_report()["coverage"]["sites"],
        1
    );
}

#[test]
fn checks_and_macros_work_together_across_linked_units() {
    let kernel = "int load(global int *data, int index);
    kernel void k(global int *out, int n) { KS_CHECK(load(out, n) == 1, out[n]); KS_TRACE(out, 0, n); }";
    let project = Project::new(kernel)
        .with_capability(Capability::Linking)
        .with_file("load.cl", "int load(global int *data, int index) { return data[index]; }");
    let run = project.run_checked("compile add=load.cl compile link n=-1 @k", "--check bounds");
    let errors = run.read_report_list("errors");
    assert_eq!(get_column(&errors, "/object"), json!(["out", "data", null]));
}

#[test]
fn a_source_that_cannot_be_checked_runs_with_its_macros() {
    // The parser rejects the first. The driver rejects the code that is generated for the second.
    for (statement, reason) in [
        ("out[1] = __builtin_astype(n, int);", "is not supported"),
        ("int ks_is_inside; out[1] = n;", "the driver rejects"),
    ] {
        let source =
            format!("kernel void k(global int *out, int n) {{ {statement} out[0] = 3; KS_RAISE(Reached); }}");
        let run = Project::new(source).run_steps("@k print=1", "--check bounds --fail-on uninstrumented");
        assert_eq!((run.output.status, &*run.output.stdout), (1, "3\n"));
        assert_eq!(run.read_error_counts(), json!({"Reached": 1}));
        assert_contains_all(run.read_notices("uninstrumented"), &["runs without automatic checks", reason]);
    }
}

#[test]
fn a_binary_that_was_saved_without_checks_is_not_passed_as_checked() {
    let project =
        Project::new("kernel void k(global int *out, int n) { out[n] = 1; } // saved without checks");
    project.run_checked("build save=k.bin", "");
    let run = project.run_steps("load=k.bin @k", "--check bounds");
    assert_eq!(run.output.status, 1);
    assert_contains_all(run.read_notices("uninstrumented"), &["ran unchecked"]);

    project.run_checked("build save=k.bin", "--check bounds");
    let run = project.run_checked("load=k.bin n=-1 @k", "--check bounds");
    assert_eq!(run.read_error_counts(), json!({"OutOfBoundsWrite": 1}));
}

#[test]
fn the_size_of_each_kind_of_argument_is_known() {
    let project = Project::new("").with_capability(Capability::Svm);
    let program = project.make_command(crate::support::compile_program("extents.c", &["-lOpenCL"]), "");
    let errors = Run::from_command(&program, &["--check", "bounds"]).read_report_list("errors");
    assert_eq!(get_column(&errors, "/object"), json!(["part", "shared", "scratch"]));
    let expected =
        json!([{"index": 16, "length": 16}, {"index": 32, "length": 32}, {"index": 8, "length": 8}]);
    assert_eq!(get_column(&errors, "/samples/0/values"), expected);
}

#[test]
fn a_run_with_nothing_to_check_gets_a_notice() {
    let run = Project::new("kernel void k(global int *out, int n) { out[0] = n; }")
        .run_checked("@k", "--check div");
    assert_eq!(run.output.status, 0);
    assert_contains_all(run.read_notices("unchecked"), &["found nothing to check", "HIP or host code"]);
}

#[test]
fn the_report_suggests_a_check() {
    let project = Project::new("kernel void k(global int *out, int n) { out[(long)n << 40] = 1; }")
        .with_capability(Capability::KernelCrashes);
    assert_contains_all(project.run_steps("@k", "").output.stderr, &["try `kernscope run --check all --"]);
    assert_contains_all(
        project.run_steps("n=1 @k", "").output.stderr,
        &["crashed, try `kernscope run --check bounds --"],
    );
    assert!(!project.run_steps("@k", "--check bounds").output.stderr.contains("help:"));
}
