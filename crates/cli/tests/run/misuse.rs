//! Calls that a driver accepts and the specification forbids.

use serde_json::{Value, json};

use crate::support::drivers::{Capability, Driver};
use crate::support::{
    Run, assert_contains_all, find_marked_line_in_file, run_scenario, run_scenario_on_driver,
    run_scenario_requiring,
};

const HOST_SOURCE_FILE: &str = "misuse.c";

/// Asserts each finding's name, count, and the markers of its two host sites. Returns the explanations.
#[track_caller]
fn assert_misuse(run: &Run, expected: &[(&str, u64, &str, Option<&str>)]) -> Vec<String> {
    let findings = run.read_report_list("misuse");
    let find_line = |marker| find_marked_line_in_file(HOST_SOURCE_FILE, marker);
    let summarize = |finding: &Value| {
        json!([
            finding["name"],
            finding["count"],
            finding["host_site"]["line"],
            finding["related_site"]["line"]
        ])
    };
    assert_eq!(
        Vec::from_iter(findings.iter().map(summarize)),
        Vec::from_iter(expected.iter().map(|&(name, count, site, related)| json!([
            name,
            count,
            find_line(site),
            related.map(find_line)
        ]))),
        "{}",
        run.output.stderr
    );
    findings.iter().map(|finding| finding["explanation"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn use_while_mapped_and_missing_unmap_name_the_map_call() {
    // The last options put every entry past the capture's size limit.
    for (options, expected_status) in
        [("", 0), ("--fail-on misuse", 1), ("--fail-on misuse --max-capture 1", 1)]
    {
        let run = run_scenario(HOST_SOURCE_FILE, "mappings", options);
        assert_eq!(run.output.status, expected_status, "{}", run.output.stderr);
        let mut expected = [
            ("AccessWhileMapped", 4, "written", Some("read-map")),
            ("MissingUnmap", 5, "read-map", None),
            ("AccessWhileMapped", 1, "used", Some("write-map")),
            ("MissingUnmap", 1, "write-map", None),
        ];
        if options.contains("--max-capture") {
            expected.swap(1, 2);
        }
        assert_contains_all(
            assert_misuse(&run, &expected).concat(),
            &[
                "mapped for reading",
                "writes it as argument 0 of kernel produce (`output`)",
                "mapped for writing",
                "released",
                "exited",
            ],
        );
        assert_contains_all(&run.output.stderr, &["misuse[MissingUnmap]: 5 times", "11 misuses"]);
    }
}

#[test]
fn wait_behind_an_unflushed_queue_is_reported_where_the_driver_completes_it() {
    let explanations = assert_misuse(
        &run_scenario_on_driver(Driver::Pocl, HOST_SOURCE_FILE, "flushes", ""),
        &[("MissingFlush", 1, "dependent", Some("unflushed"))],
    );
    assert_contains_all(&explanations[0], &["clFlush on queue 2"]);
}

#[test]
fn unordered_accesses_name_both_commands() {
    let run = run_scenario_requiring(Capability::OutOfOrderQueues, HOST_SOURCE_FILE, "races", "");
    let markers = Vec::from_iter((0..5).map(|index| [format!("second-{index}"), format!("first-{index}")]));
    let expected = Vec::from_iter(
        markers.iter().map(|[second, first]| ("UnorderedAccess", 1, &**second, Some(&**first))),
    );
    let explanations = assert_misuse(&run, &expected);
    assert_contains_all(
        &explanations[0],
        &["queues 1 and 2", "CL_COMMAND_READ_BUFFER reads", "kernel produce (`output`)"],
    );
    assert_contains_all(&explanations[1], &["out-of-order queue 3", "kernel consume (`input`)"]);
}

#[test]
fn valid_programs_have_no_misuse() {
    for scenario in ["valid_mappings", "valid_orders", "valid_sharing"] {
        let run = run_scenario_requiring(
            Capability::OutOfOrderQueues,
            HOST_SOURCE_FILE,
            scenario,
            "--fail-on misuse,failures",
        );
        assert_eq!(run.output.status, 0, "{scenario}: {}", run.output.stderr);
    }
}

#[test]
fn launch_past_a_limit_is_a_failure_or_misuse_with_that_limit() {
    let rules =
        ["CL_KERNEL_WORK_GROUP_SIZE", "CL_DEVICE_LOCAL_MEM_SIZE", "CL_DEVICE_MAX_CONSTANT_BUFFER_SIZE"];
    let mut is_accepted = [false; 3];
    for driver in [Driver::Pocl, Driver::Intel, Driver::Rusticl] {
        let run = run_scenario_on_driver(driver, HOST_SOURCE_FILE, "limits", "");
        assert_eq!(run.output.stdout.lines().count(), rules.len(), "{driver:?}: {}", run.output.stderr);
        for (index, line) in run.output.stdout.lines().enumerate() {
            let (limit, status) = line.split_once(' ').unwrap();
            is_accepted[index] |= status == "0";
            let findings = &run.read_report()[if status == "0" { "misuse" } else { "failures" }];
            assert_contains_all(
                format!("{driver:?}: {findings}"),
                &[&format!(" {limit} ({})", rules[index])],
            );
        }
    }
    assert_eq!(is_accepted, [true; 3]);
}
