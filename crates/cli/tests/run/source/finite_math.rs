//! Sites that test for NaN or infinity under options that let the compiler assume there is none.

use serde_json::json;

use crate::support::assert_contains_all;
use crate::support::drivers::{Capability, Driver};
use crate::support::project::Project;

/// With `n` = 0, `root` is a NaN and `huge` is an infinity.
fn make_project(statements: &str) -> Project {
    let project = Project::new(format!(
        "#include \"kernscope.h\"
        float next(global int *counter) {{ return sqrt(-1.0f - (*counter)++); }}
        kernel void k(global int *out, int n) {{
            float root = sqrt(n - 1.0f), huge = exp(n + 1000.0f), one = n + 1.0f;
            {statements}
        }}"
    ));
    let header = project.run_kernscope("header").expect_success();
    project.with_file("kernscope.h", header).with_build_options("-cl-fast-relaxed-math -I .")
}

#[test]
fn conditions_report_and_leave_the_programs_results_unchanged() {
    let statements = "
        out[0] = KS_CHECK(!isnan(root));
        out[1] = KS_CHECK(root == root && n == n && out == out);
        out[2] = KS_CHECK(!isnan(next(out + 3)));
        KS_CHECK(!isinf(huge));
        KS_CHECK(isnormal(root));
        KS_CHECK(isordered(one, root));
        KS_CHECK(!any(isnan((float3)(one, one, root))));
        KS_CHECK(all((float2)(root) == (float2)(root)));
        KS_ASSERT(isfinite(huge));
        KS_CHECK(isfinite(one) && isnormal(one) && !isunordered(one, one) && !(one != one) && all(isfinite((float8)(one))));
        if (isnan(root)) KS_RAISE(Single, root);
        if ((root) != (root)) { out[4] = 1; KS_RAISE(Block, n); out[5] = 1; } else out[6] = 1;
        if (isfinite(root)) out[7] = 1; else do { KS_RAISE(Else); } while (0);
        if (sizeof(float) == sizeof(float)) { int copy = n; if (copy) KS_RAISE(Never); }
        if (isnan(one)) KS_RAISE(Never);";
    let expected_counts = json!({
        "!isnan(root)": 1, "root == root && n == n && out == out": 1, "!isnan(next(out + 3))": 1, "!isinf(huge)": 1,
        "isnormal(root)": 1, "isordered(one, root)": 1, "!any(isnan((float3)(one, one, root)))": 1,
        "all((float2)(root) == (float2)(root))": 1, "isfinite(huge)": 1, "Single": 1, "Block": 1, "Else": 1,
    });
    for driver in Driver::ALL {
        let project = make_project(statements).with_driver(driver);
        let baseline = project.run_without_kernscope("@k print=8").expect_success();
        let run = project.run_checked("@k print=8", "");
        assert_eq!(
            (&run.output.stdout, &run.read_error_counts()),
            (&baseline, &expected_counts),
            "{driver:?}"
        );
        assert_eq!(run.read_notices("inexact"), "");
    }
}

#[test]
fn doubles_and_halves_are_classified() {
    let statements = "
        double wide = sqrt(n - 1.0);
        KS_CHECK(!isnan(wide));
        KS_CHECK(all(isfinite((double4)(wide))));
        KS_CHECK(isnormal(n + 1e300));
        #ifdef cl_khr_fp16
        #pragma OPENCL EXTENSION cl_khr_fp16 : enable
        half narrow = as_half((ushort)(0x7e00 + n));
        if (isnan(narrow)) KS_RAISE(Half);
        if (any(isinf((half2)(narrow)))) KS_RAISE(Never);
        out[0] = 1;
        #endif";
    // Oclgrind defines cl_khr_fp16, but cannot run `isnan` on a half.
    for driver in Driver::iter_supporting(Capability::Doubles).filter(|driver| *driver != Driver::Oclgrind) {
        let project = make_project(statements).with_driver(driver).with_build_options("-cl-finite-math-only");
        let run = project.run_checked("@k print=1", "");
        let mut expected_counts = json!({"!isnan(wide)": 1, "all(isfinite((double4)(wide)))": 1});
        if run.output.stdout == "1\n" {
            expected_counts["Half"] = json!(1);
        }
        assert_eq!(run.read_error_counts(), expected_counts, "{driver:?}");
    }
}

#[test]
fn test_that_cannot_be_made_exact_gets_a_notice() {
    for statement in [
        "KS_CHECK(n++ == 0 && !isnan(one));",
        "KS_CHECK(one < INFINITY);",
        "if (isnan(one)) { int copy = n; KS_RAISE(Late, copy); }",
    ] {
        let run = make_project(statement).run_steps("@k", "");
        assert_eq!(run.output.status, 1, "{statement}");
        assert_contains_all(run.read_notices("uninstrumented"), &["k.cl:5", "finite math"]);
    }

    let run = make_project("int is_bad = isnan(one); KS_CHECK(!is_bad);").run_checked("@k", "");
    assert_eq!(run.output.status, 0);
    assert_contains_all(run.read_notices("inexact"), &["k.cl:5", "finite math"]);
}
