//! Trace records: selection, ordering, and counting of dropped records.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::support::drivers::{Capability, Driver};
use crate::support::project::{Project, TRANSPORTS};
use crate::support::{Run, assert_contains_all, find_marked_line, get_column, get_elements};

const STAGES_SOURCE: &str = r#"
kernel void k(global int *out, int n) {
    ulong item = get_global_id(0) / 2 + ((ulong)n << 32);
    KS_TRACE(locate, item, item * 3); // @locate
    for (int turn = 0; turn < 2; turn++) KS_TRACE(score, item, turn);
    KS_TRACE(score.bad, item);
    out[get_global_id(0)] = KS_SHOW(score.info, item);
}"#;

#[test]
fn records_are_sorted_by_launch_item_work_item_and_sequence_on_every_driver() {
    for (driver, transport) in
        Driver::ALL.into_iter().flat_map(|driver| TRANSPORTS.map(|transport| (driver, transport)))
    {
        let options = format!("--item 1,3 --buffer 1M {transport}");
        let run = Project::new(STAGES_SOURCE)
            .with_driver(driver)
            .run_checked("size=8 group=2 times=2 @k print=8", &options);
        assert_eq!((run.output.status, &*run.output.stdout), (0, "0 0 1 1 0 0 1 1\n"));
        let records = run.read_traces(&[]);
        let work_items = [2, 3, 6, 7].repeat(2).into_iter().flat_map(|work_item| [work_item; 4]);
        assert_eq!(get_column(&records, "/work_item/0"), Value::from_iter(work_items), "{driver:?}");
        assert_eq!(get_column(&records[..4], "/stage"), json!(["locate", "score", "score", "score.bad"]));
        assert_eq!(
            get_column(&records[..4], "/values"),
            json!([{"item * 3": 3}, {"turn": 0}, {"turn": 1}, {}])
        );
        assert_eq!(get_column(&records[15..17], "/launch"), json!([1, 2]));
        assert_eq!(
            [&records[0]["file"], &records[0]["line"]],
            [&json!("k.cl"), &json!(find_marked_line("locate", STAGES_SOURCE))]
        );
        assert_eq!(run.read_report()["traces"]["kept"], 32);
    }
}

#[test]
fn only_the_selection_is_recorded() {
    let cases = [
        ("", 0, 0),
        ("--trace score", 16, 0),
        ("--trace score*", 24, 1),
        ("--trace locate,*.bad --item 0-2", 12, 0),
    ];
    for (options, expected_record_count, expected_show_result) in cases {
        let run = Project::new(STAGES_SOURCE).run_checked("size=8 @k print=1", options);
        assert_eq!(
            (run.read_traces(&[]).len(), run.output.stdout.trim()),
            (expected_record_count, &*expected_show_result.to_string()),
            "{options}"
        );
    }
}

#[test]
fn capture_is_filtered_by_64_bit_items() {
    let base_item = 7u64 << 32;
    let run = Project::new(STAGES_SOURCE)
        .run_checked("size=8 @k n=7 @k", &format!("--item 2,{}-{}", base_item + 1, u64::MAX));
    assert_eq!(
        get_column(&run.read_traces(&["--stage", "*.bad"]), "/item"),
        json!([
            2,
            2,
            base_item + 1,
            base_item + 1,
            base_item + 2,
            base_item + 2,
            base_item + 3,
            base_item + 3
        ])
    );
    let item = (base_item + 2).to_string();
    assert_contains_all(
        run.run_reader("trace", &["--item", &item, "--stage", "locate"]),
        &[&item, &(3 * (base_item + 2)).to_string(), "k.cl:4"],
    );
}

#[test]
fn selection_that_matches_no_stage_gets_a_notice() {
    let run = Project::new(STAGES_SOURCE).run_checked("@k", "--trace locate,scroe");
    assert_contains_all(run.read_notices("unknown-stage"), &["`scroe`", "did you mean `score`"]);
}

const TRACE_FLOOD_SOURCE: &str = r#"
kernel void k(global int *out, int n) {
    for (int turn = 0; turn < n; turn++) KS_TRACE(turn, get_global_id(0), turn, n, n, n);
    KS_RAISE(Last);
}"#;

#[test]
fn a_full_buffer_counts_exactly_what_it_drops_and_starves_no_error() {
    for (driver, transport) in
        Driver::ALL.into_iter().flat_map(|driver| TRANSPORTS.map(|transport| (driver, transport)))
    {
        let options = format!("--trace turn --buffer 64K {transport}");
        let run = Project::new(TRACE_FLOOD_SOURCE)
            .with_driver(driver)
            .run_checked("size=64 group=4 n=50 @k", &options);
        let [kept_count, dropped_count] = run.read_trace_counts();
        assert_eq!(
            (kept_count + dropped_count, run.read_traces(&[]).len() as u64),
            (3200, kept_count),
            "{driver:?}"
        );
        assert!(
            kept_count > 1700 && dropped_count > 0,
            "{driver:?}: {kept_count} kept, {dropped_count} dropped"
        );
        assert_contains_all(run.read_notices("dropped"), &["--buffer"]);
        assert_eq!(get_elements(&run.find_error("Last")["samples"]).len(), 64);
    }
}

const STARVATION_SOURCE: &str = r#"
kernel void k(global int *out, int n) {
    for (int turn = 0; turn < n; turn++) KS_TRACE(frequent, get_global_id(0), turn);
    if (get_global_id(0) == get_global_size(0) - 1) KS_TRACE(rare, get_global_id(0), n);
}"#;

/// Returns each site's stage, its kept and dropped records together, and whether it dropped any. Asserts that the counts
/// agree with the stored records and with the totals.
#[track_caller]
fn read_site_totals(run: &Run) -> Value {
    let traces = &run.read_report()["traces"];
    let records = run.read_traces(&[]);
    let get_location = |object: &Value| ["file", "line", "stage"].map(|key| object[key].to_string());
    let mut record_counts = BTreeMap::<_, u64>::new();
    records.iter().for_each(|record| *record_counts.entry(get_location(record)).or_default() += 1);

    let mut totals = Vec::new();
    let mut dropped_count = 0;
    for site in get_elements(&traces["sites"]) {
        let [kept, dropped] = ["kept", "dropped"].map(|key| site[key].as_u64().unwrap());
        assert_eq!(record_counts.get(&get_location(site)), Some(&kept), "{site}");
        totals.push(json!([site["stage"], kept + dropped, dropped > 0]));
        dropped_count += dropped;
    }
    assert_eq!([&traces["kept"], &traces["dropped"]], [&json!(records.len()), &json!(dropped_count)]);
    totals.into()
}

#[test]
fn a_frequent_site_starves_no_other_on_every_driver() {
    for driver in Driver::ALL {
        for transport in TRANSPORTS {
            let run = Project::new(STARVATION_SOURCE).with_driver(driver).run_checked(
                "size=32 group=4 n=50 rounds=3 times=2 @k",
                &format!("--trace * --buffer 4K {transport}"),
            );
            let expected = json!([["frequent", 8000, true], ["rare", 5, false]]);
            assert_eq!(read_site_totals(&run), expected, "{driver:?} {transport}");
            assert_contains_all(
                &run.output.stderr,
                &["dropped: trace records of 1 site", "k.cl:3   frequent"],
            );
        }
    }
}

#[test]
fn programs_that_share_a_full_channel_are_counted_separately() {
    let mut project = Project::new(STARVATION_SOURCE);
    let mut steps = "size=8 group=4 n=100 gate @k".to_owned();
    for name in ["second", "third"] {
        project = project.with_file(&format!("{name}.cl"), STARVATION_SOURCE.replace("frequent", name));
        steps += &format!(" add={name}.cl build @k");
    }
    for transport in TRANSPORTS {
        let run =
            project.run_checked(&format!("{steps} open"), &format!("--trace * --buffer 1K {transport}"));
        let totals = read_site_totals(&run);
        for stage in ["frequent", "second", "third"] {
            assert!(get_elements(&totals).contains(&json!([stage, 800, true])), "{totals}");
        }
        assert_eq!(run.read_traces(&["--stage", "rare"]).len(), 3);
    }
}

#[test]
fn hundreds_of_frequent_sites_each_keep_their_first_records_in_order() {
    let sites = String::from_iter((0..300).map(|index| format!("KS_TRACE(step, 0, turn, {index});\n")));
    let source = format!(
        "kernel void k(global int *out, int n) {{ for (int turn = 0; turn < n; turn++) {{\n{sites} }} }}"
    );
    let run =
        Project::new(source).with_driver(Driver::Oclgrind).run_checked("n=30 @k", "--trace * --buffer 1K");
    assert_eq!(read_site_totals(&run), json!(vec![json!(["step", 30, true]); 300]));

    let get_position = |record: &Value| (record["values"]["turn"].as_u64(), record["line"].as_u64());
    assert!(run.read_traces(&[]).iter().map(get_position).is_sorted());
    assert_contains_all(&run.output.stderr, &["trace records of 300 sites", "and 280 more sites"]);
}

#[test]
fn a_site_that_is_first_reached_past_the_capture_limit_keeps_its_records() {
    let late_source = "kernel void late(global int *out, int n) { KS_TRACE(late, get_global_id(0), n); }";
    let run = Project::new(STARVATION_SOURCE).with_file("late.cl", late_source).run_checked(
        "size=8 group=4 n=500 rounds=10 add=late.cl build @late",
        "--trace * --buffer 32K --max-capture 50K",
    );
    let expected = json!([["frequent", 40_000, true], ["rare", 10, false], ["late", 8, false]]);
    assert_eq!(read_site_totals(&run), expected);
    assert_eq!(run.read_traces(&["--stage", "late"])[0]["kernel"], "late");
}

#[test]
fn one_work_item_keeps_its_order_through_the_whole_buffer() {
    let run = Project::new(TRACE_FLOOD_SOURCE)
        .with_capability(Capability::LongLoops)
        .run_checked("n=25000 @k", "--trace turn --buffer 1M");
    assert_eq!(get_column(&run.read_traces(&[]), "/values/turn"), Value::from_iter(0..25_000));
}

#[test]
fn the_default_buffer_holds_four_million_records() {
    for transport in TRANSPORTS {
        let project = Project::new(TRACE_FLOOD_SOURCE).with_capability(Capability::FastExecution);
        let run = project.run_checked("size=4000 group=100 n=1000 @k", &format!("--trace turn {transport}"));
        assert_eq!(run.read_trace_counts(), [4_000_000, 0]);
        assert_eq!(
            get_column(&run.read_traces(&["--item", "3999"]), "/values/turn"),
            Value::from_iter(0..1000)
        );
    }
}

#[test]
fn capture_stops_growing_at_its_limit_and_counting_continues() {
    let project = Project::new(TRACE_FLOOD_SOURCE)
        .with_file("late.cl", "kernel void late(global int *out, int n) { KS_RAISE(Late, n); }");
    let run = project.run_checked(
        "size=100 group=4 n=10 rounds=100 add=late.cl build @late",
        "--trace turn --max-capture 200K",
    );
    assert!(run.capture_path.join("run.kscope").metadata().unwrap().len() < 250 << 10);
    let [kept_count, dropped_count] = run.read_trace_counts();
    assert_eq!((kept_count + dropped_count, run.read_traces(&[]).len() as u64), (100_000, kept_count));
    assert_eq!(run.read_error_counts(), json!({"Last": 10_000, "Late": 100}));
    assert_eq!(run.find_error("Late")["samples"][0]["values"], json!({"n": 10}));
    assert_contains_all(run.read_notices("max-capture"), &["trace records", "error records", "commands"]);
    assert_eq!((run.read_report_list("leaks"), run.read_report_list("unfinished")), (vec![], vec![]));
}

#[test]
fn printf_is_recorded_on_request_and_matches_the_drivers_output() {
    let source = r#"kernel void k(global int *out, int n) {
        printf("%s %5d|%-4x|%.2f|%v2hld|%c%%\n", "item", (int)get_global_id(0) - 1, 255, 1.5f, (int2)(n, 2), 'z');
    }"#;
    let project = Project::new(source).with_capability(Capability::PercentInPrintf);
    let driver_output = project.run_without_kernscope("n=9 @k").expect_success();
    assert_eq!(project.run_checked("n=9 @k", "").output.stdout, driver_output);
    let run = project.run_checked("n=9 size=3 @k", "--printf");
    let records = run.read_traces(&[]);
    assert_eq!((&*run.output.stdout, get_column(&records, "/item")), ("", json!([0, 1, 2])));
    assert_eq!(records[0]["message"].as_str().unwrap().trim_end(), driver_output.trim_end());
}
