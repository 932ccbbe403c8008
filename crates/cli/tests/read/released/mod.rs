//! Captures written by released versions, with those versions' reader output. `program.c` describes how they were made.
//! Never regenerate them: a failure here means that users' captures no longer open.

use std::path::{Path, PathBuf};

use kernscope_capture::VERSION;
use serde_json::Value;

use crate::support::run_kernscope;

pub fn get_capture_directory(version: u32) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/read/released/format-{version}"))
}

fn parse_json_lines(text: &str) -> Value {
    text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()).collect()
}

/// Asserts that `actual` equals `released`, except that `actual` may have additional object keys.
fn assert_backward_compatible(actual: &Value, released: &Value, json_path: &str) {
    match (actual, released) {
        (Value::Object(actual), Value::Object(released)) => {
            for (key, released) in released {
                let actual = actual.get(key).unwrap_or_else(|| panic!("{json_path}/{key} is missing"));
                assert_backward_compatible(actual, released, &format!("{json_path}/{key}"));
            }
        }
        (Value::Array(actual), Value::Array(released)) if actual.len() == released.len() => {
            for (index, (actual, released)) in actual.iter().zip(released).enumerate() {
                assert_backward_compatible(actual, released, &format!("{json_path}/{index}"));
            }
        }
        _ => assert_eq!(actual, released, "at {json_path}"),
    }
}

#[test]
fn capture_of_each_released_format_gives_the_released_output() {
    for directory in (1..=VERSION).map(get_capture_directory) {
        for (reader, format) in [("report", "json"), ("trace", "jsonl"), ("events", "jsonl")] {
            let expected_path = directory.join(format!("{reader}.{format}"));
            let actual =
                run_kernscope(&[reader, directory.to_str().unwrap(), "--format", format]).expect_success();
            let released = std::fs::read_to_string(&expected_path).unwrap();
            assert_backward_compatible(
                &parse_json_lines(&actual),
                &parse_json_lines(&released),
                expected_path.to_str().unwrap(),
            );
        }
    }
}

#[test]
fn every_reader_opens_each_released_format_without_damage() {
    for directory in (1..=VERSION).map(get_capture_directory) {
        let readers = [
            ("report", "text"),
            ("report", "html"),
            ("trace", "text"),
            ("events", "text"),
            ("events", "perfetto"),
        ];
        for (reader, format) in readers {
            let output = run_kernscope(&[reader, directory.to_str().unwrap(), "--format", format]);
            assert!(!output.stderr.contains("damaged") && !output.stdout.contains("notice[damaged]"));
            assert!(output.expect_success().contains("bin"), "{reader} --format {format}");
        }
    }
}

#[test]
fn diff_compares_across_formats() {
    let [first, latest] = [1, VERSION].map(get_capture_directory);
    let output =
        run_kernscope(&["diff", first.to_str().unwrap(), latest.to_str().unwrap(), "--format", "json"]);
    let diff: Value = serde_json::from_str(&output.expect_success()).unwrap();
    assert!(diff["items"].as_u64() > Some(0) && diff["differing_items"] == 0, "{diff}");
}
