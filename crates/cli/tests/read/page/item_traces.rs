//! The search, and which traces and records the page keeps.

use super::{render_page, run_browser_steps};
use crate::support::assert_contains_all;
use crate::support::project::Project;

#[test]
fn search_matches_whole_names_and_values() {
    let source = "kernel void k(global int *out, int n) {
        int item = get_global_id(0), score = item, subscore = 8;
        float ratio = item / 4.0f;
        KS_TRACE(load, item, subscore, ratio, (1UL << 63) + item);
        if (item < 90) KS_TRACE(score.good, item, score);
        else KS_TRACE(score.bad, item, score, (int2)(item, 1));
    }";
    let cases = [
        ("score=8", "1 item"),
        ("score = 8", "1 item"),
        ("*score=8", "100 items"),
        ("score=8*", "11 items"),
        ("item 56", "1 item"),
        ("10-19", "10 items"),
        ("score.b*", "10 items"),
        ("score*", "100 items"),
        ("score.bad score>=95", "5 items"),
        ("score.bad ratio<23", "2 items, 0 with all terms in one record"),
        ("ratio=2", "1 item"),
        ("*63*=9223372036854775809", "1 item"),
        ("*int2*=(95, 1)", "1 item"),
        ("launch 1 k.cl:6", "10 items"),
        ("launch 2", "No item"),
        ("score.good item 95", "No item"),
        ("[(\\", "No item"),
    ];
    let steps = Vec::from_iter(
        cases.iter().flat_map(|(query, _)| [format!("fill={query}"), "text=#matches".to_owned()]),
    );
    let page = render_page(&Project::new(source).run_checked("size=100 @k", "--trace *"));
    let results: [String; 17] = run_browser_steps(&page, &Vec::from_iter(steps.iter().map(String::as_str)));
    for ((query, expected), actual) in cases.iter().zip(results) {
        assert_eq!(actual.split(" on this page").next(), Some(*expected), "{query}");
    }
}

/// The item's id is neither the work item's nor a value of the error, and its failing launch is in the middle of its trace.
#[test]
fn the_failing_item_is_kept_with_its_failing_launch_and_each_cut_is_marked() {
    let source = "kernel void k(global int *out, int n) {
        int x = get_global_id(0), is_last = x == 39999;
        for (int step = 0; step < (is_last ? 500 : n); step++) KS_TRACE(walk, 7 * x + 3, step, n);
        if (is_last && n) KS_RAISE(Late, -1);
    }";
    let page = render_page(&Project::new(source).run_checked("size=40000 @k n=1 @k n=0 @k", "--trace *"));
    let [notes, gaps, marked] = run_browser_steps(
        &page,
        &[
            "click=#finding-0 .links a:text('item')",
            "waitFor=#item-trace[aria-busy=false]",
            "text=#item-traces p",
            "text=#item-trace .gap",
            "text=#item-trace .marked td:nth-child(2)",
        ],
    );
    assert_contains_all(
        notes,
        &["item 279996: 1,500 records", "600 of 1,500 records", "trace --item 279996", "of 40,000 items"],
    );
    assert_eq!(gaps, "⋯ 600 records omitted ⋯\n⋯ 300 records omitted ⋯");
    assert_eq!(marked.lines().last(), Some("step=499  n=1"));
}
