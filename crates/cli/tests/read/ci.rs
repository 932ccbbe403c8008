//! `report --format junit` and `sarif`, validated against their schemas.

use kernscope_capture::{CaptureEntry, Misuse};
use serde_json::{Value, json};

use crate::generated::TempCapture;
use crate::released::get_capture_directory;
use crate::support::drivers::Driver;
use crate::support::project::Project;
use crate::support::{assert_contains_all, get_column, get_elements, run_kernscope};
use crate::viewers::run_validator;

fn validate_report(capture: &str, format: &str, options: &[&str]) -> Value {
    let output = run_kernscope(&[&["report", capture, "--format", format], options].concat());
    run_validator("validate_report.py", ".", &[format, &output.stdout])
}

pub fn generate_misuse_capture() -> TempCapture {
    let misuse = Misuse {
        name: "MissingUnmap".into(),
        explanation: "still mapped".into(),
        host_site: 0,
        related_site: 0,
        count: 2,
    };
    TempCapture::from_run(0, |run| run.write_entry(CaptureEntry::Misuse(misuse)))
}

fn list_failing_classes(cases: &Value) -> Vec<&str> {
    let failing_cases = get_elements(cases).iter().filter(|case| case["fails"] == true);
    let mut classes = Vec::from_iter(failing_cases.map(|case| case["classname"].as_str().unwrap()));
    classes.dedup();
    classes
}

#[test]
fn each_finding_is_a_case_and_a_result_and_fail_on_selects_the_failing_ones() {
    let directory = get_capture_directory(1);
    let capture = directory.to_str().unwrap();
    let report: Value =
        serde_json::from_str(&run_kernscope(&["report", capture, "--format", "json"]).stdout).unwrap();
    let cases = validate_report(capture, "junit", &[]);
    let run = validate_report(capture, "sarif", &[]);
    for category in ["errors", "hangs", "failures", "notices"] {
        let expected_count = get_elements(&report[category]).len();
        let class = format!("kernscope.{category}");
        assert_ne!(expected_count, 0, "{category}");
        assert_eq!(
            get_elements(&cases).iter().filter(|case| case["classname"] == class).count(),
            expected_count
        );
        let results = get_elements(&run["results"])
            .iter()
            .filter(|result| result["properties"]["category"] == category);
        assert_eq!(results.count(), if category == "notices" { 0 } else { expected_count });
    }

    assert_eq!(list_failing_classes(&cases), ["kernscope.errors", "kernscope.hangs", "kernscope.processes"]);
    let cases = validate_report(capture, "junit", &["--fail-on", "failures"]);
    assert_eq!(
        list_failing_classes(&cases),
        ["kernscope.hangs", "kernscope.failures", "kernscope.processes"]
    );
}

#[test]
fn source_text_stays_text_and_a_warning_does_not_fail() {
    let source = "kernel void k(global int *out, int n) {\n#line 7 \"a b#<c>.cl\"\n\
        KS_CHECK(n < 0 && n > 0, n); // ]]></failure> \x01 \u{ffff} {0}\nKS_RAISE(Slow);\n}";
    let project = Project::new(source).with_file("kernscope.toml", "[errors.Slow]\nseverity = \"warning\"\n");
    let run = project.run_checked("size=3 @k", "");
    let cases = validate_report(run.get_capture_directory(), "junit", &[]);
    assert_eq!(get_column(get_elements(&cases), "/fails"), json!([false, true, false]));
    assert_eq!(cases[1]["name"], "n < 0 && n > 0 in k at a b#<c>.cl:7");
    assert_contains_all(cases[1]["text"].as_str().unwrap(), &["3 times", r"]]></failure> \u{1} \u{ffff}"]);

    let results = &validate_report(run.get_capture_directory(), "sarif", &[])["results"];
    assert_eq!(get_column(get_elements(results), "/level"), json!(["error", "warning"]));
    assert_eq!(results[0]["occurrenceCount"], 3);
    assert_eq!(
        results[0]["locations"][0]["physicalLocation"],
        json!({ "artifactLocation": { "uri": "a%20b%23%3Cc%3E.cl" }, "region": { "startLine": 7 } })
    );
}

#[test]
fn a_clean_run_passes_with_its_coverage_and_a_crash_fails() {
    let project =
        Project::new("kernel void k(global int *out, int n) { KS_CHECK(n < 2); out[(long)n << 44] = 1; }");
    let clean_run = project.run_checked("@k", "");
    let cases = validate_report(clean_run.get_capture_directory(), "junit", &[]);
    assert_eq!(get_column(get_elements(&cases), "/fails"), json!([false]));
    assert_contains_all(cases[0]["text"].as_str().unwrap(), &["no errors", "1 checked launch"]);
    let run = validate_report(clean_run.get_capture_directory(), "sarif", &[]);
    assert_eq!((&run["results"], &run["invocations"][0]["executionSuccessful"]), (&json!([]), &json!(true)));

    let crashed_run = project.with_driver(Driver::Pocl).run_steps("n=1 @k finish", "");
    let run = validate_report(crashed_run.get_capture_directory(), "sarif", &[]);
    assert_eq!(run["results"][0]["ruleId"], "SIGSEGV");
    assert_eq!(run["invocations"][0]["executionSuccessful"], false);
}

#[test]
fn misuse_is_listed_and_fails_only_on_request() {
    let capture = generate_misuse_capture();
    let result = &validate_report(capture.get_path(), "sarif", &[])["results"][0];
    assert_eq!(
        json!([result["ruleId"], result["level"], result["occurrenceCount"]]),
        json!(["MissingUnmap", "warning", 2])
    );

    let cases = validate_report(capture.get_path(), "junit", &["--fail-on", "misuse"]);
    assert_eq!(list_failing_classes(&cases), ["kernscope.misuse"]);
    assert_contains_all(cases[1]["text"].as_str().unwrap(), &["still mapped"]);
}
