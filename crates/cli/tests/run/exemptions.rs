//! Suppressions, unmatched config entries, `--quiet` and `--error-exitcode`.

use serde_json::json;

use crate::support::drivers::Capability;
use crate::support::project::Project;
use crate::support::{assert_contains_all, get_column, run_kernscope};

const SOURCE: &str = r#"
kernel void k(global int *out, int n) { if (n > 0) KS_RAISE(RowOverflow, n); }
kernel void other(global int *out, int n) { KS_CHECK(out[0] > n, n); }"#;

fn create_project(config: &str) -> Project {
    Project::new(SOURCE).with_file("kernscope.toml", config)
}

fn format_suppression(finding: &str, glob: &str) -> String {
    format!("[[suppress]]\nfinding = \"{finding}\"\nmatch = \"{glob}\"\nreason = \"Known.\"\n")
}

#[test]
fn suppressed_error_is_counted_and_fails_nothing() {
    for glob in ["Row*", "k", "k.cl"] {
        let run = create_project(&format_suppression("Errors", glob)).run_checked("n=1 times=3 @k", "");
        let report = run.read_report();
        assert_eq!(
            json!([run.output.status, report["errors"], report["notices"], report["suppressed"]]),
            json!([0, [], [], [{"finding": "error", "name": "RowOverflow", "count": 3, "match": glob, "reason": "Known."}]])
        );
        assert_contains_all(
            &run.output.stderr,
            &["suppressed: error `RowOverflow`, 3 times: Known.", "no failing errors"],
        );
        assert!(!run.output.stderr.contains("error[RowOverflow]"));
        assert_contains_all(
            run_kernscope(&["report", run.get_capture_directory(), "--format", "junit"]).stdout,
            &["Known."],
        );
    }
}

#[test]
fn suppression_leaves_other_findings_and_takes_a_condition_literally() {
    let run = create_project(&format_suppression("error", "out[0] > n")).run_checked("n=1 @k @other", "");
    let names = ["errors", "suppressed"].map(|key| get_column(&run.read_report_list(key), "/name"));
    assert_eq!(json!([run.output.status, names]), json!([1, [["RowOverflow"], ["out[0] > n"]]]));
}

#[test]
fn failures_and_leaks_are_suppressed_by_their_host_site() {
    let config = format_suppression("leak", "steps.c") + &format_suppression("failure", "clEnqueue*");
    let project = create_project(&config).with_capability(Capability::StrictValidation);
    let run = project.run_steps("@k finish group=1000000,1 @k exit=0", "--fail-on failures");
    let kinds = get_column(&run.read_report_list("suppressed"), "/finding");
    assert_eq!(json!([kinds[0], kinds[1], run.read_report_list("failures")]), json!(["failure", "leak", []]));

    let leak_files = get_column(&run.read_report_list("leaks"), "/host_site/file").to_string();
    assert!(leak_files.contains("opencl_host.h") && !leak_files.contains("steps.c"), "{leak_files}");
}

#[test]
fn entries_that_match_nothing_get_a_notice() {
    let config = format_suppression("leak", "*libvendor.so*")
        + "[errors.RowOverflw]\n[errors.Unrelated]\n[errors.NanResult]\n";
    let run = create_project(&config).run_checked("@k", "");
    let expected = json!([
        "the catalog's `RowOverflw` matches no site; did you mean `RowOverflow`?",
        "the catalog's `Unrelated` matches no site",
        "the suppression `*libvendor.so*` matches no leak",
    ]);
    assert_eq!((run.output.status, get_column(&run.read_report_list("notices"), "/message")), (0, expected));

    let run =
        create_project(&(format_suppression("notice", "unmatched") + &config)).run_checked("@k", "--quiet");
    assert_eq!((run.read_report_list("suppressed").len(), &*run.output.stderr), (3, ""));
}

#[test]
fn invalid_suppression_names_its_line_and_cause() {
    for (config, expected) in [
        (
            format_suppression("fault", "*"),
            "kernscope.toml:1: `finding` is `fault`, and must be one of error,",
        ),
        (format_suppression("error", "a[0"), "`a[0` is not a valid glob"),
        ("\n[[suppress]]\nfinding = 'leak'\nmach = 'x'".to_owned(), "kernscope.toml:4: unknown field `mach`"),
        ("[suppress]\nfinding = 'leak'".to_owned(), "write [[suppress]]"),
    ] {
        let output = create_project(&config).run_steps("@k", "").output;
        assert_eq!(output.status, 2);
        assert_contains_all(output.stderr, &[expected]);
    }
}

#[test]
fn quiet_run_prints_only_findings_and_has_its_own_exit_status() {
    let project = create_project("quiet = true\nerror-exitcode = 86");
    let clean_run = project.run_checked("@k", "");
    assert_eq!((clean_run.output.status, &*clean_run.output.stderr), (0, ""));

    let run = project.run_steps("@k n=1 times=3 @k times=1 n=0 @k", "");
    let error = &run.read_report()["errors"][0];
    assert_eq!(json!([run.output.status, error["first_launch"], error["last_launch"]]), json!([86, 2, 4]));
    assert_contains_all(&run.output.stderr, &["error[RowOverflow]"]);
    let arguments = ["report", run.get_capture_directory(), "--fail-on", "errors", "--error-exitcode", "9"];
    assert_eq!(run_kernscope(&arguments).status, 9);
    assert_eq!(project.run_steps("n=1 @k finish exit=3", "").output.status, 3);
}
