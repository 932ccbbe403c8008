//! Per-site trace counts on the back ends with a site registry.

use std::path::PathBuf;

use kernscope_tests::simulator::{self, Runtime};
use kernscope_tests::{Compiler, Run};
use serde_json::json;

const SOURCES: [&str; 1] = ["tests/programs/trace_sites.cu"];

fn assert_no_site_starves(program: PathBuf) {
    let limits: [&[&str]; 3] =
        [&["--buffer", "16K"], &["--buffer", "16K", "--transport", "copy"], &["--max-capture", "16K"]];
    for limit in limits {
        let run = Run::from_program(&[&["--trace", "*"], limit].concat(), &program, &[]);
        let traces = &run.read_report()["traces"];
        let records = run.read_json_lines("trace");

        let mut totals = Vec::new();
        let mut dropped_count = 0;
        for site in traces["sites"].as_array().unwrap() {
            let [kept, dropped] = ["kept", "dropped"].map(|key| site[key].as_u64().unwrap());
            assert_eq!(records.iter().filter(|record| record["stage"] == site["stage"]).count() as u64, kept);
            totals.push(json!([site["stage"], site["line"], kept + dropped, dropped > 0]));
            dropped_count += dropped;
        }
        let expected =
            json!([["frequent", 9, 24_576, true], ["odd", 10, 12_288, true], ["rare", 12, 3, false]]);
        assert_eq!(json!(totals), expected, "{limit:?}: {}", run.get_stderr());
        assert_eq!(traces["dropped"], dropped_count);
        assert!(run.get_stderr().contains("trace_sites.cu:9 "), "{}", run.get_stderr());
    }
}

#[test]
fn no_site_starves_on_host_threads() {
    assert_no_site_starves(Compiler::Cxx.build_program("trace_sites_host", &SOURCES, &[]));
}

#[test]
fn no_site_starves_on_simulated_cuda() {
    assert_no_site_starves(simulator::build_program(Runtime::Cuda, "trace_sites_cuda", &SOURCES, &[]));
}

#[test]
fn no_site_starves_on_simulated_hip() {
    assert_no_site_starves(simulator::build_program(Runtime::Hip, "trace_sites_hip", &SOURCES, &[]));
}
