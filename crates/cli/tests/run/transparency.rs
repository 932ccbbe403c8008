//! Running under Kernscope does not change what a program observes.

use serde_json::json;

use crate::support::drivers::{Capability, Driver};
use crate::support::project::TRANSPORTS;
use crate::support::{
    Run, add_default_timeout, make_command, make_scenario_command, run_command, run_scenario_requiring,
};

#[track_caller]
fn assert_same_lines(supervised: &str, baseline: &str) {
    let differing_lines = Vec::from_iter(
        supervised.lines().zip(baseline.lines()).filter(|(supervised, baseline)| supervised != baseline),
    );
    assert_eq!((differing_lines, supervised.lines().count()), (vec![], baseline.lines().count()));
}

#[test]
fn every_query_returns_the_same_result_as_without_kernscope() {
    let baseline = run_command(
        Driver::from_capability(Capability::ExactQueryResults)
            .configure_command(&mut make_scenario_command("queries.c", "everything")),
    )
    .expect_success();
    for transport in TRANSPORTS {
        let run = run_scenario_requiring(Capability::ExactQueryResults, "queries.c", "everything", transport);
        assert_same_lines(&run.output.stdout, &baseline);
        assert_eq!(run.read_error_counts(), json!({"n < 0": 2, "0": 1}));
    }
}

#[test]
fn objects_are_destroyed_at_the_same_point_as_without_kernscope() {
    let baseline = run_command(
        Driver::from_capability(Capability::OpenCl3)
            .configure_command(&mut make_scenario_command("queries.c", "destructors")),
    )
    .expect_success();
    for transport in TRANSPORTS {
        assert_same_lines(
            &run_scenario_requiring(Capability::OpenCl3, "queries.c", "destructors", transport).output.stdout,
            &baseline,
        );
    }
}

#[test]
fn clinfo_output_is_unchanged() {
    let remove_volatile_lines = |text: &str| {
        Vec::from_iter(text.lines().filter(|line| !line.contains("MEM_") && !line.contains("CLOCK")))
            .join("\n")
    };
    let run = Run::from_command(&make_command("clinfo", &["--raw"]), &add_default_timeout(""));
    assert_same_lines(
        &remove_volatile_lines(&run.output.stdout),
        &remove_volatile_lines(&run_command(&mut make_command("clinfo", &["--raw"])).expect_success()),
    );
    assert_eq!(run.output.status, 0, "{}", run.output.stderr);
}
