//! OpenCL C constructs that real projects use, and every way to create a program from source.

mod finite_math;
mod preprocessor;

use serde_json::json;

use crate::support::drivers::{Capability, Driver};
use crate::support::project::Project;
use crate::support::{assert_contains_all, find_marked_line, get_column};

const COMPLEX_SOURCE: &str = r#"
#define KERNEL_FQ __kernel __attribute__((reqd_work_group_size(1, 1, 1)))
#define GLUE_(a, b) a##b
#define GLUE(a, b) GLUE_(a, b)
#define PARAMETERS global int *out, int n
#define REQUIRE(condition, ...) do { if (!KS_CHECK(condition, ##__VA_ARGS__)) return -1; } while (0)
#define SCALER(type) type GLUE(scale_, type)(type x) { KS_RAISE(Scaled, x); return 2 * x; }
#define OVERLOAD __attribute__((overloadable))
#ifndef KS_RAISE
#define KS_RAISE(...) this is not C
#endif
int later(int), silent(int);
static void nothing(void);
SCALER(int) SCALER(float)
OVERLOAD int twin(int x) { KS_RAISE(Twin, x); return 1; }
OVERLOAD int twin(float x) { return 2; }
#if __OPENCL_VERSION__ >= 120 && defined(cl_khr_byte_addressable_store)
int chosen(int a) {
#else
int chosen(int a, int b) {
#endif
    REQUIRE(a < 0, a); // @require
    return 5;
}
inline __attribute__((always_inline)) int inlined(int x) { KS_RAISE(Inlined); return x; }
int inlined(int x);
struct bag { int later, twin; };
kernel void inner(PARAMETERS) { KS_RAISE(Inner); out[0] = __LINE__; } // @inner
KERNEL_FQ void GLUE(outer_, WIDTH)(PARAMETERS) {
    struct bag bag = {later(1), twin(1) + twin(1.0f)};
    global int *elsewhere(global int *);
    inner(out, n);
    #pragma unroll WIDTH
    for (int i = 0; i < WIDTH; i++, KS_TRACE(loop, i)) out[1] += scale_int(i) + scale_float(i);
    out[2] = bag.later + bag.twin, nothing();
    out[3] = n ? 0 : chosen(n) * later(2);
    switch (n) { case 0: KS_ASSERT(n == 1); default: *elsewhere(out) = inlined(sizeof(later(3))); }
    if (n) KS_RAISE(Never); else nothing();
}
int silent(int x) { return x; }
int later(int x) { return KS_CHECK(x > 5,
                                   x) + silent(x); }
static void nothing() { KS_RAISE(Nothing); }
global int *elsewhere(global int *out) { KS_RAISE(Elsewhere); return out + 4; }
"#;

#[test]
fn macros_overloads_prototypes_and_nested_kernels_all_report() {
    for driver in Driver::ALL {
        let run = Project::new(COMPLEX_SOURCE)
            .with_driver(driver)
            .with_build_options("-D WIDTH=4 -Werror")
            .run_checked("@outer_4 print=5 @inner", "--trace loop");
        assert_eq!(run.output.stdout, format!("{} 24 4 -2 4\n", find_marked_line("inner", COMPLEX_SOURCE)));
        let expected_counts = json!({"Scaled": 8, "Twin": 1, "a < 0": 1, "Inner": 2, "n == 1": 1, "x > 5": 2, "Nothing": 2, "Inlined": 1, "Elsewhere": 1});
        assert_eq!(run.read_error_counts(), expected_counts);
        assert_eq!(run.find_error("a < 0")["line"], find_marked_line("require", COMPLEX_SOURCE));
        assert_eq!(run.read_traces(&[]).len(), 4);
    }
}

#[test]
fn build_options_are_parsed_as_the_driver_parses_them() {
    let source = r#"
    #ifndef KS_RAISE
    #define KS_RAISE(...)
    #endif
    #define TEXT_(...) #__VA_ARGS__
    #define TEXT(...) TEXT_(__VA_ARGS__)
    kernel void k(global int *out, int n) {
        KS_RAISE(Seen);
        for (int i = 0; i < sizeof(TEXT(VALUE)); i++) out[i] = TEXT(VALUE)[i];
    }"#;
    let assert_matches_baseline = |driver, options| {
        let project = Project::new(source).with_driver(driver).with_build_options(options);
        let (baseline, run) = (
            project.run_without_kernscope("@k print=12").expect_success(),
            project.run_checked("@k print=12", ""),
        );
        assert_eq!(
            (&run.output.stdout, run.read_error_counts()),
            (&baseline, json!({"Seen": 1})),
            "{driver:?} {options}"
        );
    };
    for driver in Driver::ALL {
        assert_matches_baseline(driver, r#"-D "VALUE=a b" -DOTHER"#);
        assert_matches_baseline(driver, "-DVALUE=F('c') -D F(x)=x -DEMPTY=");
    }
    Driver::iter_supporting(Capability::QuotesInOptions)
        .for_each(|driver| assert_matches_baseline(driver, r#"-DVALUE="1 + 2""#));
    Driver::iter_supporting(Capability::StringsInOptions)
        .for_each(|driver| assert_matches_baseline(driver, r#"-DVALUE=\"word\""#));
}

#[test]
fn included_files_report_under_their_own_names() {
    let project = Project::new("#include <outer.h>\n#include \"outer.h\"\n#include NAME\nkernel void k(global int *out, int n) { outer(); CHECKED(n); }")
        .with_file("lib/outer.h", "#pragma once\n#include \"deep/inner.h\"\nvoid outer(void) { inner(); }")
        .with_file("lib/deep/inner.h", "\u{feff}// Saved on Windows: é\r\n#define TWO \\\r\n 2\r\nvoid inner(void) { KS_RAISE(Deep, TWO); }\r\n")
        .with_file("lib/named.h", b"/* Latin-1: \xe9 */\n#define CHECKED(x) KS_CHECK(x > 0, x)")
        .with_build_options("-I lib -DNAME=<named.h>");
    let errors = project.run_checked("@k", "").read_report_list("errors");
    assert_eq!(get_column(&errors, "/file"), json!(["lib/deep/inner.h", "k.cl"]));
    assert_eq!(get_column(&errors, "/line"), json!([4, 4]));
}

const LIBRARY_SOURCE: &str = "#include \"api.h\"\nint halve(int x) { KS_CHECK(x % 2 == 0, x); return x / 2; }\nstatic int own(void) { return 0; }\n";
const CALLER_SOURCE: &str =
    "#include \"api.h\"\nkernel void k(global int *out, int n) { out[0] = halve(n) + small(n); }\n";
const API_HEADER: &str = "int halve(int);\nstatic inline int small(int x) { return KS_CHECK(x < 3); }\n";

#[test]
fn several_strings_are_one_source() {
    let project = Project::new("")
        .with_file("a", "int one(void) {\n KS_RAI")
        .with_file("b", "SE(Split); return 1; }\n")
        .with_file("c", "kernel void k(global int *out, int n) { KS_CHECK(!one()); }");
    assert_eq!(
        get_column(
            &project.run_checked("add=a add=b add=c build @k", "").read_report_list("errors"),
            "/line"
        ),
        json!([2, 3])
    );
}

#[test]
fn separately_compiled_units_report_after_linking() {
    let project = Project::new(CALLER_SOURCE)
        .with_capability(Capability::Linking)
        .with_file("library.cl", LIBRARY_SOURCE)
        .with_file("embedded", API_HEADER);
    for library in ["", "library"] {
        let steps =
            format!("add=embedded header=api.h add=library.cl compile {library} compile link n=7 @k print=1");
        let run = project.run_checked(&steps, "");
        assert_eq!(
            (&*run.output.stdout, run.read_error_counts()),
            ("3\n", json!({"x % 2 == 0": 1, "x < 3": 1}))
        );
        assert_eq!(
            [&run.find_error("x % 2 == 0")["file"], &run.find_error("x < 3")["file"]],
            ["library.cl", "api.h"]
        );
        assert_eq!((run.read_report_list("leaks"), run.read_report_list("failures")), (vec![], vec![]));
    }
}

#[test]
fn linked_program_still_reports_after_a_rebuild() {
    let project = Project::new(SIMPLE_SOURCE).with_driver(Driver::Pocl);
    for link in ["link", "link=-create-library"] {
        let run = project.run_checked(&format!("compile {link} rebuild @k"), "");
        assert_eq!(run.read_error_counts(), json!({"n > 0": 1}), "{link}");
    }
}

#[test]
fn pass_failure_before_the_first_site_is_reported_for_every_build_method() {
    let source = r#"
    #define A(x) B(x)
    #define B(x) v##x
    constant int A(FLT_DIG) = 1;
    #ifndef KS_RAISE
    #define KS_RAISE(...)
    #endif
    kernel void k(global int *out, int n) { KS_RAISE(Unseen); out[0] = 3; }"#;
    let project = Project::new(source).with_capability(Capability::Linking);
    for steps in ["compile link", "compile library link", "build save=cached", "load=cached"] {
        let run = project.run_steps(&format!("{steps} @k print=1"), "");
        assert_eq!((run.output.status, &*run.output.stdout), (1, "3\n"), "{steps}: {}", run.output.stderr);
        assert_contains_all(run.read_notices("uninstrumented"), &["pastes FLT_DIG"]);
    }
}

#[test]
fn hundreds_of_sites_are_distinguished() {
    let sites: String = (0..400).map(|site| format!("KS_CHECK(n != {site}, n);\n")).collect();
    let run = Project::new(format!("kernel void k(global int *out, int n) {{\n{sites}}}"))
        .with_capability(Capability::FastCompiler)
        .run_checked("n=399 @k n=0 @k n=256 times=2 @k", "");
    assert_eq!(get_column(&run.read_report_list("errors"), "/line"), json!([401, 2, 258]));
    assert_eq!(run.find_error("n != 256")["count"], 2);
}

const SIMPLE_SOURCE: &str = "#include \"kernscope.h\"\nkernel void k(global int *out, int n) { out[0] = 5 + KS_CHECK(n > 0, n); KS_TRACE(seen, 1); }";

#[test]
fn cached_binary_runs_with_and_without_kernscope() {
    let project = Project::new(SIMPLE_SOURCE);
    project.run_checked("build save=cached", "");
    std::fs::remove_file(project.get_path("k.cl")).unwrap();
    assert_eq!(project.run_without_kernscope("load=cached @k print=1").expect_success(), "5\n");
    let run = project.run_checked("load=cached @k print=1", "--trace seen");
    assert_eq!(
        (&*run.output.stdout, run.read_error_counts(), run.read_traces(&[]).len()),
        ("5\n", json!({"n > 0": 1}), 1)
    );
}

#[test]
fn binary_program_gets_a_notice_unless_its_source_is_known_to_have_no_sites() {
    let project = Project::new("kernel void k(global int *out, int n) { out[0] = 7; }");
    project.run_checked("build save=cached", "");
    assert_eq!(project.run_checked("load=cached @k", "").read_notices("binary-program"), "");

    let project = project.with_file("k.cl", "kernel void k(global int *out, int n) { out[0] = 6; }");
    project.run_without_kernscope("build save=cached").expect_success();
    let run = project.run_steps("load=cached @k print=1", "");
    assert_eq!((run.output.status, &*run.output.stdout), (1, "6\n"));
    assert_contains_all(run.read_notices("binary-program"), &["cannot report"]);
    assert_eq!(project.run_steps("load=cached", "").output.status, 0, "no kernel was launched");
}

#[test]
fn header_disables_instrumentation_without_kernscope() {
    let project = Project::new(format!(
        "{SIMPLE_SOURCE}\nvoid f(int n) {{ KS_CHECK(n); KS_RAISE(A); KS_ASSERT(KS_SHOW(a, 1) || KS_HAS_ERROR()); }}"
    ));
    let header = project.run_kernscope("header").expect_success();
    let project = project.with_file("include/kernscope.h", header).with_build_options("-I include -Werror");
    assert_eq!(project.run_without_kernscope("@k print=1").expect_success(), "5\n");
    assert_eq!(project.run_checked("@k", "").read_error_counts(), json!({"n > 0": 1}));
}

#[test]
fn unsupported_source_runs_uninstrumented_and_fails_the_run() {
    let cases = [
        ("KS_RAISE(Many, n, n, n, n, n, n, n, n, n, n, n, n, n);", "at most 12 values"),
        ("struct { int a; } whole = {1}; KS_RAISE(Struct, whole);", "k.cl"),
        (
            "\n#define A(x) B(x)\n#define B(x) v##x\nint A(FLT_DIG); v6 = 1; KS_RAISE(Pasted);",
            "pastes FLT_DIG",
        ),
        (
            "\n#define A(x) B(x)\n#define B(x) #x\nn = sizeof A(__OPENCL_VERSION__); KS_RAISE(Quoted);",
            "only the driver knows",
        ),
        ("\n#define KS_RAISE(...)\nKS_RAISE(Hidden);", "redefined"),
    ];
    for (statement, cause) in cases {
        let project =
            Project::new(format!("kernel void k(global int *out, int n) {{ {statement} out[0] = 3; }}"));
        let run = project.run_steps("@k print=1", "");
        assert_eq!((run.output.status, &*run.output.stdout), (1, "3\n"), "{}", run.output.stderr);
        assert_contains_all(run.read_notices("uninstrumented"), &[cause]);
    }
}

#[test]
fn site_in_an_overload_of_a_built_in_is_reported_as_uninstrumented() {
    let source = r#"
    typedef struct { int value; } boxed;
    int __attribute__((overloadable)) abs(boxed a) { KS_RAISE(Abs); return abs(a.value); }
    kernel void k(global int *out, int n) { out[0] = abs((boxed){n}); }"#;
    let run = Project::new(source).with_driver(Driver::Pocl).run_steps("n=-4 @k print=1", "");
    assert_eq!((run.output.status, &*run.output.stdout), (1, "4\n"));
    assert_contains_all(run.read_notices("uninstrumented"), &["abs"]);
}

#[test]
fn user_defined_assert_is_not_rewritten() {
    for user_definition in [
        "#define assert(x) (out[0] = 1)",
        "#define check assert\nvoid assert(global int *out) { out[0] = 1; }",
    ] {
        let run = Project::new(format!(
            "{user_definition}\nkernel void k(global int *out, int n) {{ assert(out); KS_RAISE(Seen); }}"
        ))
        .run_checked("@k print=1", "");
        assert_eq!((&*run.output.stdout, run.read_error_counts()), ("1\n", json!({"Seen": 1})));
    }
}

#[test]
fn compile_error_shows_the_compilers_message() {
    let run = Project::new("kernel void k(global int *out, int n) {\n KS_CHECK(n);\n out[0] = missing;\n}")
        .with_capability(Capability::LineDirectives)
        .run_steps("build", "");
    assert_eq!(run.output.status, 92);
    assert_contains_all(&run.output.stdout, &[":3:", "missing"]);
    assert_contains_all(run.read_report_list("failures")[0]["explanation"].as_str().unwrap(), &["missing"]);
}

#[test]
fn typo_in_a_macro_argument_is_reported() {
    // Oclgrind's compiler ignores `#line` in its messages.
    for driver in [Driver::from_environment(), Driver::Oclgrind] {
        let project = Project::new("kernel void k(global int *out, int n) {\n\n KS_RAISE(Bad, mistyped);\n}");
        let run = project.with_driver(driver).run_steps("@k", "");
        assert_eq!(run.output.status, 1);
        assert_contains_all(run.read_notices("uninstrumented"), &["k.cl:3", "mistyped"]);
    }
}

/// PoCL's `CL_DEVICE_MAX_PARAMETER_SIZE` is 1,024, and the hidden parameters take 24 bytes.
#[test]
fn kernel_over_the_parameter_size_limit_runs_uninstrumented_with_a_notice() {
    let make_project = |struct_bytes: u32| {
        let source = format!(
            "typedef struct {{ char bytes[{struct_bytes}]; }} blob;
            typedef sampler_t filter;
            kernel void big(blob value __attribute__((unused)), read_only image2d_t image, filter sampler,
                            global int rows[], const float2 pair) {{ KS_RAISE(Big); }}
            kernel void k(global int *out, int n) {{ KS_RAISE(Small); out[0] = 3; }}"
        );
        Project::new(source).with_driver(Driver::Pocl)
    };
    assert_eq!(make_project(968).run_checked("@k", "").read_error_counts(), json!({"Small": 1}));

    let run = make_project(969).run_steps("@k print=1", "");
    assert_eq!((run.output.status, &*run.output.stdout), (1, "3\n"));
    assert_contains_all(
        run.read_notices("uninstrumented"),
        &["`big`", "CL_DEVICE_MAX_PARAMETER_SIZE of 1024"],
    );
}

#[test]
fn preprocessor_conditions_use_the_drivers_macros() {
    let source = r#"
    #ifndef M_PI_F
    #define M_PI_F 0
    #endif
    #if FLT_DIG == 6 && __OPENCL_C_VERSION__ == 110 && __has_builtin(__builtin_expect) && defined CL_VERSION_1_1
    constant int digits_6 = 60;
    #elif NOWHERE
    #error not this one
    #endif
    kernel void k(global int *out, int n) { KS_RAISE(Seen); out[0] = digits_6 + M_PI_F; }"#;
    let run = Project::new(source).with_build_options("-cl-std=CL1.1").run_checked("@k print=1", "");
    assert_eq!((&*run.output.stdout, run.read_error_counts()), ("63\n", json!({"Seen": 1})));
}
