//! The config file, the catalog, the header, and invalid options.

use serde_json::json;

use crate::support::project::Project;
use crate::support::{assert_contains_all, get_column, make_command, run_command};

const SOURCE: &str = r#"
#include "kernscope.h"
kernel void k(global int *out, int n) {
    KS_RAISE_CODE(KS_ERROR_RowOverflow + n, n + 1, 2 * n);
    KS_ASSERT(n < 0);
    KS_TRACE(score, get_global_id(0));
    KS_TRACE(reduce, get_global_id(0));
}"#;

const CONFIG: &str = r#"trace = "score*"
item = [1, "3-4"]
no-asserts = true
fail-on = "none"

[errors.RowOverflow]
code = 7
fields = ["row", "slot"]
help = "Raise --row-capacity."
"#;

#[test]
fn config_file_sets_options_and_names_codes() {
    let run = Project::new(SOURCE).with_file("kernscope.toml", CONFIG).run_checked("size=6 @k n=1 @k", "");
    assert_eq!((run.output.status, run.read_error_counts()), (0, json!({"RowOverflow": 6, "code 8": 6})));
    let named_error = run.find_error("RowOverflow");
    assert_eq!(
        [&named_error["code"], &named_error["samples"][0]["values"]],
        [&json!(7), &json!({"row": 1, "slot": 0})]
    );
    assert_eq!(get_column(&run.read_traces(&[]), "/item"), json!([1, 3, 4, 1, 3, 4]));
    assert_contains_all(run.run_reader("report", &[]), &["help: Raise --row-capacity."]);
}

#[test]
fn command_line_overrides_a_config_file_with_bom_and_crlf() {
    let windows_config = format!("\u{feff}{}", CONFIG.replace('\n', "\r\n"));
    let run = Project::new(SOURCE)
        .with_file("other.toml", windows_config)
        .run_checked("size=2 @k", "--config other.toml --trace reduce --fail-on errors");
    assert_eq!((run.output.status, get_column(&run.read_traces(&[]), "/stage")), (1, json!(["reduce"])));
}

#[test]
fn header_defines_the_codes_for_device_and_host() {
    let project = Project::new(SOURCE).with_file("kernscope.toml", CONFIG);
    let header = project.run_kernscope("header").expect_success();
    let host_source = "#include \"kernscope.h\"\nint main(void) { KS_RAISE(Off); return KS_CHECK(1) * KS_ERROR_RowOverflow; }";
    let project =
        project.with_file("kernscope.h", header).with_file("host.c", host_source).with_build_options("-I .");
    run_command(&mut project.make_command("cc", "-Wall -Wextra -Werror host.c -o host")).expect_success();
    assert_eq!(run_command(&mut make_command(project.get_path("host"), &[])).status, 7);
    project.run_without_kernscope("@k").expect_success();
    assert_eq!(project.run_checked("@k", "").read_error_counts(), json!({"RowOverflow": 1}));
}

#[track_caller]
fn assert_rejected(project: &Project, options: &str, substrings: &[&str]) {
    let output = project.run_kernscope(&format!("run {options} -- touch started"));
    assert_eq!(output.status, 2, "{options}: {}", output.stderr);
    assert_contains_all(output.stderr, substrings);
    assert!(!project.get_path("started").exists() && !project.get_path("kernscope-captures").exists());
}

#[test]
fn invalid_config_is_rejected_with_its_location_before_the_program_starts() {
    let too_many_items = format!("item = '{}'", "1,".repeat(65_537));
    let cases: [(&str, &[&str]); 9] = [
        ("keep = 1\ntraces = 'a'", &[":2", "unknown key `traces`"]),
        ("\n\nitem = '9-3'", &[":3", "reversed"]),
        ("[errors.A]\ncode = 1\n[errors.B]\ncode = 1", &[":3", "`A` and `B`"]),
        ("[errors.A]\nseverity = 'fatal'", &[":2", "fatal"]),
        ("[errors.A]\n\nhlep = ''", &[":3", "hlep"]),
        ("[errors.A]\ncode = 5000000000", &["32 bits"]),
        ("printf = 'yes'", &[":1", "true or false"]),
        ("trace = score", &[":1"]),
        (&too_many_items, &[":1", "65536"]),
    ];
    for (text, substrings) in cases {
        assert_rejected(
            &Project::new("").with_file("kernscope.toml", text),
            "",
            &[&["kernscope.toml"], substrings].concat(),
        );
    }
}

#[test]
fn invalid_option_is_rejected_before_the_program_starts() {
    let cases = [
        ("--item 9-3", "reversed"),
        ("--item 18446744073709551616", "2^64"),
        ("--trace [a", "glob"),
        ("--buffer 12Q", "12Q"),
        ("--buffer 9G", "8G"),
        ("--keep 16777217", "16777216"),
        ("--timeout 0", "seconds"),
        ("--transport pigeon", "pigeon"),
        ("--fail-on errors,typos", "typos"),
        ("--config missing.toml", "missing.toml"),
    ];
    for (options, cause) in cases {
        assert_rejected(&Project::new(""), options, &[cause]);
    }
}

#[test]
fn item_with_grouped_digits_is_rejected() {
    for items in ["1,000-1,999", "12,050", "1,100-2,000"] {
        let output = Project::new("").run_kernscope(&format!("run --item {items} -- true"));
        assert!(output.status == 2 && output.stderr.contains("a comma separates items"), "{output:?}");
    }
}
