//! The timeline's bars, axis, keys and gestures.

use super::{render_generated_page, render_page, run_browser_steps};
use crate::generated::TempCapture;
use crate::support::assert_contains_all;
use crate::support::project::Project;

/// Renders 40,000 launches of 1 µs each, of which three fail.
fn render_long_page() -> String {
    render_generated_page(&TempCapture::from_run(1, |run| {
        for launch in 1..=40_000 {
            if [12_345, 12_346, 39_000].contains(&launch) {
                run.write_failing_launch(1, 1)
            } else {
                _ = run.write_launch(false)
            }
        }
    }))
}

#[test]
fn failing_launches_of_a_long_run_have_their_own_bars_and_a_key() {
    let text = "text=#selected-command p:first-child";
    let [first, second, neighbour, third, position, wrapped] = run_browser_steps(
        &render_long_page(),
        &[
            "click=.track",
            "press=Home",
            "press=n",
            text,
            "press=n",
            text,
            "press=ArrowRight",
            text,
            "press=n",
            text,
            "text=#failure-position",
            "press=n",
            "press=p",
            text,
        ],
    );
    assert_contains_all(first, &["launch 12345: k"]);
    assert_contains_all(second, &["launch 12346: k"]);
    assert_contains_all(neighbour, &["commands, between launches 12347 and"]);
    assert_contains_all(&third, &["launch 39000: k"]);
    assert_eq!([position, wrapped], ["3 of 3", &third]);
}

#[test]
fn keys_work_after_a_click_on_zoom_and_a_drag_pans_with_short_labels() {
    let labels = "svgText=.time-axis text";
    let [whole, selected, zoomed, before_drag, after_drag, selected_after_drag, legend] = run_browser_steps(
        &render_long_page(),
        &[
            labels,
            "click=#zoom-in",
            "press=ArrowRight",
            "text=#selected-command",
            "type=+++++++",
            labels,
            "box=.selection",
            "dragTrack=-220",
            "box=.selection",
            "text=#selected-command",
            "text=#legend",
        ],
    );
    assert!(whole.starts_with("0 ms\n5 ms\n10 ms\n"), "{whole}");
    assert!(zoomed.starts_with("12 ms 343 µs\n+1 µs\n+2 µs"), "{zoomed}");
    assert!(selected.starts_with("launch 12346") && selected_after_drag == selected, "{selected}");
    let [left_before, left_after] =
        [before_drag, after_drag].map(|shape| shape.split(',').next().unwrap().parse::<i32>().unwrap());
    assert!((19..=21).contains(&(left_before - left_after)), "{left_before}% to {left_after}%");
    assert_contains_all(legend, &["completed", "warning", "error", "never finished"]);
}

#[test]
fn hung_commands_and_the_wait_follow_the_commands_that_finished() {
    let project = Project::new("kernel void k(global int *out, int n) { out[0] = n; }");
    let run = project.run_steps("@k @k finish gate @k finish", "--timeout 8 --hang-after 1");
    let [finished, unfinished, labels, root] = run_browser_steps(
        &render_page(&run),
        &[
            "box=.bar.complete",
            "box=.bar.unfinished",
            "svgText=.track text.unfinished",
            "click=#finding-0 .links a:last-child",
            "text=#selected-command",
        ],
    );
    let get_edge = |shape: &str, index| shape.split(',').nth(index).unwrap().parse::<u32>().unwrap();
    assert!(get_edge(&finished, 2) < get_edge(&unfinished, 0), "{finished} and {unfinished}");
    assert_contains_all(labels, &["barrier\nlaunch 3: k\nuser event\nclFinish waited"]);
    assert_contains_all(root, &["user event", "hang"]);
}
