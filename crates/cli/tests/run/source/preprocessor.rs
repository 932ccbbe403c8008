//! A source builds under Kernscope exactly when it builds alone, and computes the same values.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use serde_json::json;

use crate::support::drivers::{Capability, Driver};
use crate::support::project::Project;
use crate::support::{Run, add_default_timeout, assert_contains_all, run_command};

const BUILD_FAILURE_STATUS: i32 = 92;

/// Returns a project whose kernel follows `prefix`, raises an error, and writes `values`.
fn make_project(prefix: impl AsRef<[u8]>, values: &str) -> Project {
    let kernel = format!(
        "\n#ifndef KS_RAISE\n#define KS_RAISE(...)\n#endif\n\
         kernel void k(global int *out, int n) {{\n KS_RAISE(Seen);\n int values[] = {{{values}}};\n\
         for (int i = 0; i < sizeof values / sizeof *values; i++) out[i] = values[i];\n}}\n"
    );
    Project::new([prefix.as_ref(), kernel.as_bytes()].concat())
}

/// Compares a run under Kernscope with a run without it, and returns the output, or `None` if both builds fail.
#[track_caller]
fn compare_with_baseline(project: &Project, steps: &str, options: &[u8], label: &str) -> Option<String> {
    let mut command = project.make_host_command(&format!("{steps} @k print=24"));
    command.env("BUILD_OPTIONS", OsStr::from_bytes(options));
    let baseline = run_command(&mut command);
    let run = Run::from_command(&command, &add_default_timeout(""));
    let context = format!("{label}:\n{}{}{}", baseline.stdout, run.output.stdout, run.output.stderr);

    if baseline.status == BUILD_FAILURE_STATUS {
        assert_eq!(run.output.status, BUILD_FAILURE_STATUS, "{context}");
        return None;
    }
    assert_eq!((baseline.status, &run.output.stdout), (0, &baseline.stdout), "{context}");
    assert_eq!(run.read_error_counts(), json!({"Seen": 1}), "{context}");
    Some(baseline.stdout)
}

#[track_caller]
fn assert_same_values(make_project: impl Fn() -> Project, options: &[u8], expected_prefix: &str) {
    for driver in Driver::ALL {
        let output =
            compare_with_baseline(&make_project().with_driver(driver), "", options, &format!("{driver:?}"));
        assert!(
            output.as_ref().is_some_and(|output| output.starts_with(expected_prefix)),
            "{driver:?}: {output:?}"
        );
    }
}

#[test]
fn trigraphs_digraphs_and_splices_keep_their_meaning() {
    let prefix = "#define A 5\n// what??/\n#undef A\n#ifndef A\n#define A 6\n#endif\n\
        ??=define B (1 ??! 2)\r%:define TEXT(x) %:x\n%:define GLUE(a, b) a %:%: b\n\
        constant int table<:2:> = <% 7, 8 %>;\n\
        #define C 1 \\ \t\r\n + 1\n#define D 3 \\\x0c\n\r + 1\n\
        #warning matches /*.cl\n#define E 9 /* */\nconstant char spliced[] = \"?\\\n?=\";";
    let values = r#"A, B, table??(1??), C, D, E, sizeof TEXT(<:), GLUE(1, 2), sizeof "??=", sizeof spliced,
        sizeof TEXT(\n), L'a', __LINE__"#;
    assert_same_values(|| make_project(prefix, values), b"", "5 3 8 2 4 9 3 12 2 4 2 97 ");
}

#[test]
fn conditions_pragmas_and_predefined_macros_keep_their_meaning() {
    let prefix = r#"
        #if (1 << 64) && ~0u != 0xffffffffffffffff
        #define WIDE 1
        #else
        #define WIDE 0
        #endif
        #define A 1
        _Pragma("push_macro(\"A\")")
        #undef A
        #define A 2
        _Pragma("pop_macro(\"A\")")
        #pragma push_macro("FLT_DIG")
        #undef FLT_DIG
        #pragma pop_macro("FLT_DIG")
        #define SECOND(a, b, ...) b
        #define APPLY(macro, arguments) macro arguments
        #define COMMA_TEST(...) APPLY(SECOND, (0, ## __VA_ARGS__ + 4, 5))
        #define TWO 2
        #define UNROLL _Pragma("unroll TWO")
        int sum(void) { int total = 0; UNROLL for (int i = 0; i < 4; i++) total += i; return total; }
        #include "level.h""#;
    let values = "WIDE, A, FLT_DIG, COMMA_TEST(), sum(), level, __COUNTER__, sizeof __FILE__, M_PI * 100";
    let create_project =
        || make_project(prefix, values).with_file("level.h", "constant int level = __INCLUDE_LEVEL__;");
    assert_same_values(create_project, b"-DM_PI=3", "1 1 6 4 6 1 0 ");
}

#[test]
fn headers_are_searched_in_the_drivers_order() {
    let create_project = || {
        make_project(
            "#include \"quoted.h\"\n#include <angled.h>\n#include <outer.h>",
            "QUOTED, SIBLING, ANGLED, NESTED, HAS_LOCAL, sizeof name, sizeof listed_name",
        )
        .with_file("quoted.h", "#define QUOTED 1\nconstant char name[] = __FILE__;")
        .with_file("first/quoted.h", "#define QUOTED 2")
        .with_file("angled.h", "#define ANGLED 1")
        .with_file("first/angled.h", "#define ANGLED 2")
        .with_file("nested.h", "#define NESTED 1")
        .with_file("first/nested.h", "#define NESTED 2")
        .with_file("first/sibling.h", "#define SIBLING 3")
        .with_file("second/sibling.h", "#define SIBLING 4")
        .with_file("local.h", "")
        .with_file(
            "second/outer.h",
            "#include \"nested.h\"\n#include <sibling.h>\nconstant char listed_name[] = __FILE__;\n\
                #if __has_include(<local.h>)\n#define HAS_LOCAL 1\n#else\n#define HAS_LOCAL 0\n#endif",
        )
    };
    assert_same_values(create_project, b"-I first -I second", "1 3 ");
}

#[test]
fn supplied_header_is_shadowed_only_where_the_driver_shadows_it() {
    for driver in Driver::iter_supporting(Capability::Linking) {
        let project = make_project("#include \"value.h\"", "VALUE")
            .with_file("supplied", "#define VALUE 1")
            .with_file("value.h", "#define VALUE 2")
            .with_driver(driver);
        let steps = "add=supplied header=value.h compile link";
        assert!(compare_with_baseline(&project, steps, b"", &format!("{driver:?}")).is_some());
    }
}

#[test]
fn bytes_that_are_not_utf8_are_preserved() {
    let prefix = b"#include <latin.h>\n#include \"caf\xe9.h\"\n// \xff\n#define TEXT(x) #x\n\
        constant char text[] = \"\xe9\" TEXT(\"\xe9\");";
    // Rusticl aborts on options that are not UTF-8.
    for driver in Driver::ALL.into_iter().filter(|driver| *driver != Driver::Rusticl) {
        let project =
            make_project(prefix, "FIRST, SECOND, sizeof text, text[0], text[2]").with_driver(driver);
        let get_path = |name: &[u8]| project.get_path("").join(OsStr::from_bytes(name));
        std::fs::create_dir(get_path(b"\xe9")).unwrap();
        std::fs::write(get_path(b"\xe9/latin.h"), "#define FIRST 1").unwrap();
        std::fs::write(get_path(b"caf\xe9.h"), "#define SECOND 2").unwrap();

        for steps in ["build save=cached", "compile link"] {
            let output = compare_with_baseline(&project, steps, b"-I \xe9", &format!("{driver:?} {steps}"));
            assert!(output.unwrap().starts_with("1 2 5 -23 -23 "), "{driver:?}");
        }
    }
}

#[test]
fn text_after_a_nul_is_compiled_only_if_the_driver_compiles_it() {
    for driver in Driver::ALL {
        let project = make_project("", "1").with_driver(driver);
        let source = std::fs::read_to_string(project.get_path("k.cl")).unwrap();
        let project = project.with_file("k.cl", format!("{source}\0\n#error after the NUL\n"));
        let output = compare_with_baseline(&project, "sized", b"", &format!("{driver:?}"));
        assert_eq!(output.is_none(), driver == Driver::Oclgrind, "{driver:?}");
    }
}

#[test]
fn ambiguous_options_are_parsed_as_the_driver_parses_them() {
    let mut built_count = 0;
    // Rusticl aborts on a backslash in an option.
    for driver in Driver::ALL.into_iter().filter(|driver| *driver != Driver::Rusticl) {
        let project = make_project("#ifndef B\n#define B 0\n#endif", "sizeof(A), B").with_driver(driver);
        for options in [r#"-DA=\"word\""#, "-DA=1 -DC=2\t-DB=3", "-DA=1 -DB=2 -UB", r#"-DA=1 -DUNUSED=\"a\""#]
        {
            let output =
                compare_with_baseline(&project, "", options.as_bytes(), &format!("{driver:?} {options}"));
            built_count += usize::from(output.is_some());
        }
    }
    assert!(built_count >= 4, "only {built_count} builds succeeded");
}

#[test]
fn sources_that_the_driver_rejects_are_rejected() {
    let cases = [
        ("#if 0\n#else\n#else\n#endif", ""),
        ("#define F(x, x) x", ""),
        ("#define F(x) #y", ""),
        ("#define defined", ""),
        ("#if 1lul\n#endif", ""),
        ("#if UNDEFINED(1)\n#endif", ""),
        ("#define HASH #\nHASH define A", ""),
        ("#pragma GCC poison A\n#define A", ""),
        ("#define A 1\n#define A 2", "-Werror"),
        ("#if 1\n#endif A", "-Werror"),
        ("/* /* */", "-Werror -Wcomment"),
        ("void f(int a) { a == 1; }", "-Werror"),
    ];
    for (prefix, options) in cases {
        assert_eq!(compare_with_baseline(&make_project(prefix, "1"), "", options.as_bytes(), prefix), None);
    }
}

#[test]
fn driver_specific_forms_build_exactly_where_they_build_alone() {
    for driver in Driver::ALL {
        for prefix in ["\u{feff}", "void f(global half *p) { half h = *p; }", "#include <local.h>"] {
            let project = make_project(prefix, "1").with_file("local.h", "").with_driver(driver);
            compare_with_baseline(&project, "", b"", &format!("{driver:?} {prefix}"));
        }
    }
}

#[test]
fn name_that_conflicts_with_generated_code_gets_a_notice() {
    let cases =
        [("constant int ks_holds = 3;", "", "ks_holds"), ("#define KS_SHOW(...) 3", "-Werror", "redefined")];
    for (prefix, options, cause) in cases {
        let value = if options.is_empty() { "ks_holds" } else { "KS_SHOW()" };
        let run = make_project(prefix, value).with_build_options(options).run_steps("@k print=1", "");
        assert_eq!((run.output.status, &*run.output.stdout), (1, "3\n"), "{}", run.output.stderr);
        assert_contains_all(run.read_notices("uninstrumented"), &[cause]);
    }
}
