//! The instrumentation macros that report errors, on real drivers.

use serde_json::json;

use crate::support::drivers::{Capability, Driver};
use crate::support::interactive::InteractiveRun;
use crate::support::project::{Project, TRANSPORTS};
use crate::support::{
    assert_contains_all, find_marked_line, find_marked_line_in_file, get_column, get_elements,
};

const MACROS_SOURCE: &str = r#"
#include "kernscope.h"
kernel void macros(global int *out, int n) {
    int id = get_global_id(0), calls = 0;
    local int shared[4];
    shared[get_local_id(0)] = id;
    if (id % 4 == 1) KS_RAISE(Odd, id, id + n); // @raise
    if (id == 2) KS_RAISE(Bare);
    if (id < 3) KS_RAISE_CODE(n + id / 2, id);
    if (!KS_CHECK(++calls + id < 7, id)) calls += 10; // @check
    KS_ASSERT(id != 5, n);
    assert(id > 0);
    KS_TRACE(step, id, calls);
    barrier(CLK_LOCAL_MEM_FENCE);
    out[id] = calls + 100 * shared[3 - get_local_id(0)];
}"#;

fn assert_every_macro_reports(project: &Project, options: &str) {
    let run =
        project.run_checked("size=8 group=4 n=40 times=2 @macros print=8", &format!("--item 6 {options}"));
    assert_eq!((run.output.status, &*run.output.stdout), (1, "301 201 101 1 701 601 511 411\n"));
    let expected_counts = json!({"Odd": 4, "Bare": 2, "code 40": 4, "code 41": 2, "++calls + id < 7": 4, "id != 5": 2, "id > 0": 2});
    assert_eq!(run.read_error_counts(), expected_counts);
    assert_eq!(
        get_column(&run.read_report_list("errors"), "/kind"),
        json!(["raise", "raise", "raise", "raise", "check", "assert", "assert"])
    );
    let odd_error = run.find_error("Odd");
    assert_eq!(
        [&odd_error["file"], &odd_error["line"], &odd_error["kernel"]],
        [&json!("k.cl"), &json!(find_marked_line("raise", MACROS_SOURCE)), &json!("macros")]
    );
    let samples = get_elements(&odd_error["samples"]);
    assert_eq!(get_column(samples, "/launch"), json!([1, 1, 2, 2]));
    assert_eq!(get_column(samples, "/work_item/0"), json!([1, 5, 1, 5]));
    assert_eq!(samples[1]["values"], json!({"id": 5, "id + n": 45}));
    assert_eq!(samples[0]["host_site"]["line"], find_marked_line_in_file("steps.c", "launch"));
    assert_eq!(get_column(&run.read_traces(&[]), "/values/calls"), json!([11, 11]));
    assert_eq!(
        (run.read_report_list("leaks"), run.read_report_list("failures"), run.read_report_list("unfinished")),
        (vec![], vec![], vec![])
    );
}

#[test]
fn every_macro_reports_with_either_transport_on_every_driver() {
    for driver in Driver::ALL {
        for transport in TRANSPORTS {
            assert_every_macro_reports(&Project::new(MACROS_SOURCE).with_driver(driver), transport);
        }
    }
}

#[test]
fn every_version_of_the_language_builds_with_warnings_as_errors() {
    let pointer_source = "kernel void k(global int *out, int n) { local int here[1]; int *any = &n; KS_RAISE(A, out, here, &n, any, \"text\"); }";
    let older_versions = Driver::ALL.into_iter().flat_map(|driver| [(driver, "1.1"), (driver, "1.2")]);
    let newer_versions = [(Capability::OpenClC2, "2.0"), (Capability::OpenClC3, "3.0")];
    for (driver, version) in
        older_versions.chain(newer_versions.into_iter().flat_map(|(capability, version)| {
            Driver::iter_supporting(capability).map(move |driver| (driver, version))
        }))
    {
        let project = Project::new(MACROS_SOURCE)
            .with_driver(driver)
            .with_build_options(&format!("-Werror -cl-std=CL{version}"));
        assert_every_macro_reports(&project, "");
        assert_eq!(
            project.with_file("k.cl", pointer_source).run_checked("@k", "").read_error_counts(),
            json!({"A": 1})
        );
    }
}

#[test]
fn no_asserts_disables_asserts_but_not_checks() {
    let run = Project::new(MACROS_SOURCE).run_checked("size=8 group=4 @macros", "--no-asserts");
    assert_eq!(
        run.read_error_counts(),
        json!({"Odd": 2, "Bare": 1, "code 0": 2, "code 1": 1, "++calls + id < 7": 2})
    );
}

#[test]
fn report_is_formatted_as_a_compiler_diagnostic() {
    let run = Project::new(MACROS_SOURCE).run_checked("size=4000 group=4 times=3 @macros", "--no-asserts");
    let expected_substrings = [
        "error[Odd]: raised 3,000 times in 3 launches of `macros`",
        "--> k.cl:7",
        "KS_RAISE(Odd, id, id + n)",
        "^^^^",
        "from launch (steps.c:",
        "and 2,996 more",
    ];
    assert_contains_all(run.run_reader("report", &[]), &expected_substrings);
    assert_contains_all(&run.output.stderr, &expected_substrings);
    assert_eq!(
        run.output.stderr.matches("kernscope: error[Odd]").count(),
        1,
        "repeated errors are printed once"
    );
}

#[test]
fn values_keep_their_types() {
    let source = r#"
    constant int table[2] = {1, 2};
    typedef enum { Red, Green = 7 } colour;
    typedef struct { short field; } holder;
    kernel void k(global int *out, int n) {
        bool b = true; char c = -128; uchar uc = 255; short s = -32768; ushort us = 65535; int i = INT_MIN;
        uint u = UINT_MAX; long l = LONG_MIN; ulong ul = ULONG_MAX; float f = 0.1f; double d = 0.1 + 0.2; size_t z = 3;
        KS_RAISE(Scalars, b, c, uc, s, us, i, u, l, ul, f, d, z);
        char2 c2 = (char2)(-1, 2); ushort3 us3 = (ushort3)(1, 2, 65535); float4 f4 = (float4)(NAN, INFINITY, -INFINITY, 1e-3f);
        long8 l8 = (long8)(-5); double16 d16 = (double16)(1.5);
        KS_RAISE(Vectors, c2, us3, f4, l8, d16, us3.zy, (int2)(n, 4));
        KS_RAISE(Widest, d16, d16, d16, d16, d16, d16, d16, d16, d16, d16, d16, d16);
        local int shared[2]; const volatile holder h = {-3}; colour e = Green; global int *none = 0; signed char sc = -2;
        shared[1] = 9;
        KS_RAISE(Expressions, out[0], table[1], shared[1], h.field, e, max(n,  5), sc, 'a', n < 1);
        KS_RAISE(Pointers, none, out, table, shared, &i, &h);
    }"#;
    for driver in Driver::iter_supporting(Capability::Doubles) {
        let run =
            Project::new(source).with_driver(driver).with_build_options("-Werror").run_checked("@k", "");
        let get_values = |name| run.find_error(name)["samples"][0]["values"].clone();
        let scalars = json!({"b": true, "c": -128, "uc": 255, "s": -32768, "us": 65535, "i": i32::MIN, "u": u32::MAX,
            "l": i64::MIN, "ul": u64::MAX, "f": 0.1, "d": 0.1 + 0.2, "z": 3});
        assert_eq!(get_values("Scalars"), scalars);
        let vectors = json!({"c2": [-1, 2], "us3": [1, 2, 65535], "f4": ["NaN", "inf", "-inf", 0.001], "l8": vec![-5; 8],
            "d16": vec![1.5; 16], "us3.zy": [65535, 2], "(int2)(n, 4)": [0, 4]});
        assert_eq!(get_values("Vectors"), vectors);
        assert_eq!(get_values("Widest")["d16 #12"], json!(vec![1.5; 16]));
        let expressions = json!({"out[0]": 0, "table[1]": 2, "shared[1]": 9, "h.field": -3, "e": 7, "max(n, 5)": 5, "sc": -2, "'a'": 97, "n < 1": 1});
        assert_eq!(get_values("Expressions"), expressions);
        assert_eq!(get_values("Pointers")["none"], "0x0");
        assert_ne!(get_values("Pointers")["out"], "0x0");
    }
}

#[test]
fn values_are_reported_correctly_with_many_sites() {
    let values = "id, (char)-3, 0.5f, -5000000000L * id, id > 1, out - out";
    let format_sites =
        |site| format!("KS_RAISE(Scalars{site}, {values}); KS_TRACE(step{site}, id, {values});\n");
    let source = format!(
        "void helper(int id) {{ #pragma unroll\nfor (int turn = 0; turn < 2; turn++) KS_RAISE(Vector, (int2)(id, turn)); }}
        kernel void k(global int *out, int n) {{ #pragma OPENCL EXTENSION cl_khr_byte_addressable_store : enable
        #pragma OPENCL FP_CONTRACT OFF

        local int shared[4]; int id = get_global_id(0); shared[id] = id; barrier(CLK_LOCAL_MEM_FENCE);
        {} helper(shared[3 - id]); }}",
        String::from_iter((0..9).map(format_sites))
    );
    for driver in Driver::ALL {
        let project = Project::new(source.replace("#pragma", "\n#pragma"))
            .with_driver(driver)
            .with_build_options("-Werror");
        let run = project.run_checked("size=4 group=4 @k", "--item 2");
        let expected = json!({"id": 2, "(char)-3": -3, "0.5f": 0.5, "-5000000000L * id": -10_000_000_000i64, "id > 1": 1, "out - out": 0});
        let sample = &run.find_error("Scalars8")["samples"][2];
        assert_eq!((&sample["work_item"], &sample["values"]), (&json!([2, 0, 0]), &expected), "{driver:?}");
        assert_eq!(get_column(&run.read_traces(&[]), "/values"), json!(vec![expected; 9]), "{driver:?}");
        assert_eq!(run.find_error("Vector")["samples"][1]["values"], json!({"(int2)(id, turn)": [3, 1]}));
    }
}

#[test]
fn address_of_a_local_array_can_be_recorded() {
    let sites = "KS_RAISE(Many, here); KS_TRACE(many, 0, &here[2]);".repeat(9);
    let source = format!(
        "kernel void k(global int *out, int n) {{ local int here[4]; KS_RAISE_CODE(1, here); {sites} }}"
    );
    for driver in Driver::ALL {
        let run = Project::new(&source).with_driver(driver).run_checked("size=1 @k", "--item 0");
        assert_eq!(
            (&run.find_error("code 1")["count"], run.read_traces(&[]).len()),
            (&json!(1), 9),
            "{driver:?}"
        );
    }
}

#[test]
fn half_values_keep_their_type() {
    let source = "#pragma OPENCL EXTENSION cl_khr_fp16 : enable
    kernel void k(global int *out, int n) { half h = as_half((ushort)(0x3e00 + n)); KS_RAISE(Half, h, (half2)(h, h)); }";
    let run = Project::new(source).with_driver(Driver::Oclgrind).run_checked("@k", "");
    assert_eq!(
        run.find_error("Half")["samples"][0]["values"],
        json!({"h": 1.5, "(half2)(h, h)": [1.5, 1.5]})
    );
}

const ERROR_FLOOD_SOURCE: &str = r#"
kernel void flood(global int *out, int n) {
    KS_RAISE(Flood, n);
    if (get_global_id(0) == get_global_size(0) - 1) KS_RAISE(Rare, n);
}
kernel void codes(global int *out, int n) { KS_RAISE_CODE((int)get_global_id(0) % n - 5); }
kernel void corner(global int *out, int n) { KS_CHECK(get_global_id(0) + get_global_id(1) + get_global_id(2) < n); }
"#;

#[test]
fn error_flood_is_counted_exactly_and_starves_no_other_site() {
    for transport in TRANSPORTS {
        let run = Project::new(ERROR_FLOOD_SOURCE)
            .with_capability(Capability::FastExecution)
            .run_checked("size=1000000 group=100 times=3 @flood", &format!("--keep 10 {transport}"));
        assert_eq!(run.read_error_counts(), json!({"Flood": 3_000_000, "Rare": 3}));
        assert_eq!(get_elements(&run.find_error("Flood")["samples"]).len(), 30);
        assert_eq!(
            get_column(get_elements(&run.find_error("Rare")["samples"]), "/work_item/0"),
            json!(vec![999_999; 3])
        );
    }
    let run = Project::new(ERROR_FLOOD_SOURCE)
        .with_driver(Driver::Oclgrind)
        .run_checked("size=1024 group=16 @flood n=300 @codes", "--keep 2");
    assert_eq!(run.find_error("Flood")["count"], 1024);
}

#[test]
fn keep_option_limits_the_sample_count() {
    for (keep, expected_sample_count) in [(0, 0), (5000, 5000), (9000, 6000)] {
        let run = Project::new(ERROR_FLOOD_SOURCE)
            .run_checked("size=6000 group=100 @flood", &format!("--keep {keep}"));
        assert_eq!(
            (
                run.find_error("Flood")["count"].as_u64(),
                get_elements(&run.find_error("Flood")["samples"]).len()
            ),
            (Some(6000), expected_sample_count)
        );
    }
}

#[test]
fn many_failing_launches_between_waits_are_all_counted() {
    for transport in TRANSPORTS {
        let run = Project::new(ERROR_FLOOD_SOURCE)
            .with_capability(Capability::FastExecution)
            .run_checked("size=300 group=100 gate times=2500 @flood open", transport);
        assert_eq!(run.read_error_counts(), json!({"Flood": 750_000, "Rare": 2500}));
        assert_eq!(get_elements(&run.find_error("Rare")["samples"]).len(), 2500);
    }
}

#[test]
fn codes_past_the_256th_are_counted_together() {
    let run = Project::new(ERROR_FLOOD_SOURCE).run_checked("size=3000 group=1 n=300 @codes", "");
    let errors = run.read_report_list("errors");
    assert_eq!((errors.len(), run.find_error("other codes")["count"].as_u64()), (257, Some(440)));
    assert!(errors.iter().filter(|error| !error["code"].is_null()).all(|error| error["count"] == 10));
    assert_eq!(run.find_error("code -5")["code"], -5);
}

#[test]
fn a_new_code_in_every_launch_gives_a_bounded_report_with_exact_counts() {
    let source = "kernel void k(global int *out, int n) { KS_RAISE_CODE(2 * n + (int)get_global_id(0), n); }
    kernel void late(global int *out, int n) { KS_RAISE(Late); }";
    let catalog = "[errors.Mild]\ncode = 3000\nseverity = 'warning'";
    let project =
        Project::new(source).with_file("kernscope.toml", catalog).with_capability(Capability::FastExecution);
    let launches = String::from_iter((0..2000).map(|index| format!("n={index} @k finish ")));
    for options in ["", "--max-capture 4K", "--max-capture 60K"] {
        let run = project.run_checked(&format!("size=2 {launches} @late"), options);
        assert_eq!(run.read_report_list("errors").len(), 259, "{options}");
        let other = run.find_error("other codes");
        assert_eq!([&other["count"], &other["launches"]], [3743, 1872], "{options}");
        assert_eq!(other["samples"][0]["code"], 256);
        assert_eq!(run.find_error("Mild")["severity"], "warning");

        let stderr = &run.output.stderr;
        assert_contains_all(stderr, &["limit of 256", "kernscope: error[Late]", "4,001 errors, 1 warning"]);
        assert_eq!(stderr.matches("kernscope: error[code").count(), 10);
        let byte_count = run.capture_path.join("run.kscope").metadata().unwrap().len();
        assert!(options.is_empty() || byte_count < 70 << 10, "{options}: {byte_count} bytes");
    }
}

#[test]
fn text_report_and_page_show_every_site_among_many_codes() {
    let sites = "KS_RAISE_CODE((int)get_global_id(0));\n".repeat(3);
    let source = format!("kernel void k(global int *out, int n) {{\n{sites}KS_RAISE(Rare); }}");
    let run = Project::new(source).run_checked("size=200 @k", "");
    assert_eq!(run.read_report_list("errors").len(), 601);
    let omission = "and 301 more distinct errors with 301 occurrences, past the limit of 300";
    assert_contains_all(run.run_reader("report", &[]), &["error[Rare]", omission]);
    assert_contains_all(run.run_reader("report", &["--format", "html"]), &["error[Rare]", "300 of 601"]);
}

#[test]
fn work_items_have_three_dimensions_and_offsets() {
    let run = Project::new(ERROR_FLOOD_SOURCE)
        .run_checked("size=4,3 n=5 @corner size=2,2,2 offset=5000000000,20,30 n=0 @corner", "");
    let work_items = get_column(get_elements(&run.read_report_list("errors")[0]["samples"]), "/work_item");
    assert_eq!(
        get_elements(&work_items)[..3],
        [json!([3, 2, 0]), json!([5_000_000_000u64, 20, 30]), json!([5_000_000_000u64, 20, 31])]
    );
    assert_eq!(get_elements(&work_items).len(), 9);
}

const HAS_ERROR_SOURCE: &str = r#"
kernel void fail(global int *out, int n) { KS_RAISE(Broken); out[n] = KS_HAS_ERROR() + 2 * KS_HAS_ERROR_NOW(); }
kernel void warn(global int *out, int n) { KS_RAISE(Mild); KS_RAISE_CODE(7); }
kernel void ask(global int *out, int n) { out[n] += KS_HAS_ERROR(); }
"#;

#[test]
fn has_error_persists_across_launches_until_a_wait() {
    for transport in TRANSPORTS {
        let project = Project::new(HAS_ERROR_SOURCE);
        let get_stdout = |steps| project.run_checked(steps, transport).output.stdout;
        assert_eq!(get_stdout("@ask n=1 @fail n=2 times=3000 @ask print=3"), "0 2 3000\n");
        assert_eq!(
            get_stdout("gate times=1023 @ask n=1 @fail n=2 times=2100 @ask open print=3"),
            "0 2 2100\n"
        );
        assert_eq!(
            get_stdout(
                "@fail poll n=1 @ask finish n=2 @ask n=3 @fail wait n=4 @ask n=5 @fail print=1 n=6 @ask print=7"
            ),
            "2\n2 1 0 2 0 2 0\n"
        );
    }
    let run = Project::new(HAS_ERROR_SOURCE)
        .with_driver(Driver::Oclgrind)
        .run_checked("@fail n=1 @ask finish n=2 @ask print=3", "");
    assert_eq!(run.output.stdout, "2 1 0\n");
}

#[test]
fn has_error_is_shared_between_programs() {
    let project = Project::new(HAS_ERROR_SOURCE).with_file("flood.cl", ERROR_FLOOD_SOURCE);
    let run = project.run_checked("gate @ask add=flood.cl build @flood build n=1 @ask open print=2", "");
    assert_eq!(run.output.stdout, "0 1\n");
}

#[test]
fn a_warning_fails_neither_the_run_nor_later_kernels() {
    let catalog = "[errors.Mild]\nseverity = 'warning'\n[errors.Seven]\ncode = 7\nseverity = 'warning'\nhelp = 'Ignore it.'";
    let run = Project::new(HAS_ERROR_SOURCE)
        .with_file("kernscope.toml", catalog)
        .run_checked("@warn @ask print=1", "");
    assert_eq!((run.output.status, &*run.output.stdout), (0, "0\n"));
    assert_contains_all(&run.output.stderr, &["warning[Mild]", "warning[Seven]", "help: Ignore it."]);
}

#[test]
fn error_is_reported_while_the_program_runs() {
    for transport in TRANSPORTS {
        let project = Project::new(ERROR_FLOOD_SOURCE);
        let mut process = InteractiveRun::spawn(
            project.make_run_command("n=77 @flood flush pause", &format!("--timeout 100 {transport}")),
        );
        assert_contains_all(process.wait_for_stderr("error[Flood]"), &["k.cl:3", "n = 77"]);
        process.resume_program();
        assert_eq!(process.wait_for_exit().status, 1);
    }
}

#[test]
fn counts_are_exact_on_an_out_of_order_queue() {
    for transport in TRANSPORTS {
        let run = Project::new(ERROR_FLOOD_SOURCE)
            .with_capability(Capability::OutOfOrderQueues)
            .run_checked("unordered size=1000 group=100 gate times=200 @flood open", transport);
        assert_eq!(run.read_error_counts(), json!({"Flood": 200_000, "Rare": 200}));
    }
}

#[test]
fn errors_are_recorded_if_the_program_never_waits() {
    for transport in TRANSPORTS {
        assert_eq!(
            Project::new(ERROR_FLOOD_SOURCE).run_checked("@flood poll exit=0", transport).read_error_counts(),
            json!({"Flood": 1, "Rare": 1})
        );
    }
}

#[test]
fn thousands_of_pending_launches_on_an_out_of_order_queue_are_all_checked() {
    let project = Project::new(ERROR_FLOOD_SOURCE).with_driver(Driver::Pocl);
    for transport in TRANSPORTS {
        let run =
            project.run_checked("unordered gate times=10000 @flood open", &format!("--keep 1 {transport}"));
        assert_eq!(run.read_error_counts(), json!({"Flood": 10_000, "Rare": 10_000}));
    }
}
