//! The map of failed work items, and the chart of counts per launch. A box is left, top, right and bottom, in percent.

use super::{render_edge_error_page, render_generated_page, render_page, run_browser_steps};
use crate::generated::TempCapture;
use crate::support::assert_contains_all;
use crate::support::project::Project;

const EDGES_SOURCE: &str = "kernel void k(global int *out, int n) {
    int x = get_global_id(0) - get_global_offset(0), y = get_global_id(1) - get_global_offset(1);
    if (n == 1 ? x == 0 : y == 0 || y == get_global_size(1) - 1) KS_RAISE(Edge, x, y);
}";

#[test]
fn an_error_has_its_map_its_launches_and_its_line() {
    let [finding, map, history, failing_line, trace_count] = run_browser_steps(
        &render_edge_error_page(),
        &[
            "text=#findings",
            "box=.map .marks",
            "box=.history .marks",
            "text=#lines .failing",
            "text=#line-3 .traces",
        ],
    );
    assert_contains_all(
        &finding,
        &["error[Edge]: raised 16 times in 2 launches", "8 work items of 16 × 8: x = 15, y from 0 to 7"],
    );
    assert!(!finding.contains("shows only"), "{finding}");
    assert_eq!([map, history, trace_count], ["94,0,100,100", "37,5,97,100", "384"]);
    assert!(
        failing_line.starts_with("16") && failing_line.contains("KS_RAISE(Edge, cell, n)"),
        "{failing_line}"
    );
}

#[test]
fn the_left_edge_of_a_launch_with_an_offset_is_a_visible_stripe_on_the_left() {
    let page = render_page(&Project::new(EDGES_SOURCE).run_checked("size=1024,64 offset=5000,7 n=1 @k", ""));
    let [caption, whole, zoomed, cut_side_count] = run_browser_steps(
        &page,
        &["text=.map", "box=.map .marks", "click=.map input", "box=.map .marks", "count=.map .cut"],
    );
    assert_contains_all(caption, &["x = 5000", "6023", "at offset (5000, 7)", "on the left edge"]);
    assert_eq!([whole, zoomed, cut_side_count], ["0,0,2,100", "0,0,6,100", "1"]);
}

#[test]
fn a_map_that_lacks_samples_is_hatched_and_names_the_option_that_completes_it() {
    let project = Project::new(EDGES_SOURCE);
    let [caption, hatched_count] = run_browser_steps(
        &render_page(&project.run_checked("size=512,64 @k", "")),
        &["text=.charts", "count=.grid.unknown"],
    );
    assert_contains_all(
        caption,
        &["256 sampled work items", "256 retained samples of 1,024 occurrences", "--keep 1024"],
    );
    assert_eq!(hatched_count, "1");

    let page = render_page(&project.run_checked("size=512,64 @k", "--keep 1024"));
    let [caption, marks, hatched_count] =
        run_browser_steps(&page, &["text=.charts", "box=.map .marks", "count=.grid.unknown"]);
    assert_contains_all(caption, &["1,024 work items", "on the top and bottom edges"]);
    assert_eq!([marks, hatched_count], ["0,0,100,100", "0"]);
}

/// The second case has more failing launches than a finding's own history holds.
#[test]
fn the_launch_axis_spans_the_run_and_names_the_first_and_last_failure() {
    for (failing_count, launch_count, expected_box) in [(10, 200, "0,5,5,100"), (6144, 12_288, "0,5,50,100")]
    {
        let capture = TempCapture::from_run(1, |run| {
            (0..failing_count).for_each(|_| run.write_failing_launch(1, 1));
            (failing_count..launch_count).for_each(|_| _ = run.write_launch(false));
        });
        let [marks, axis, caption] = run_browser_steps(
            &render_generated_page(&capture),
            &["box=.history .marks", "text=.history .axis", "text=.history"],
        );
        assert_eq!([marks, axis], [expected_box, &format!("launch 1\n{launch_count}")]);
        assert_contains_all(caption, &[&format!("First in launch 1, last in launch {failing_count},")]);
    }
}
