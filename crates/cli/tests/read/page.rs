//! `report --format html`, in headless Chromium.

mod charts;
mod findings;
mod item_traces;
mod links;
mod timeline;

use serde_json::Value;

use crate::generated::TempCapture;
use crate::support::project::Project;
use crate::support::{Run, assert_contains_all};

const SOURCE: &str = "kernel void k(global int *out, int n) {
    int x = get_global_id(0), y = get_global_id(1), cell = y * 16 + x;
    KS_TRACE(load, cell, x, y);
    if (x == 15 && n > 0) KS_RAISE(Edge, cell, n);
    KS_TRACE(store, cell, (1UL << 63) + cell);
}";

/// Runs `steps`, which `browse.cjs` defines, on `page`, and returns each step's result as text.
fn run_browser_steps<const N: usize>(page: &str, steps: &[&str]) -> [String; N] {
    let to_text = |result: Value| result.as_str().map_or_else(|| result.to_string(), String::from);
    Vec::from_iter(
        crate::viewers::run_viewer("browse.cjs", "page.html", page, steps).into_iter().map(to_text),
    )
    .try_into()
    .unwrap()
}

fn render_page(run: &Run) -> String {
    run.run_reader("report", &["--format", "html"])
}

fn render_generated_page(capture: &TempCapture) -> String {
    capture.run_reader("report --format html").expect_success()
}

/// Renders a run in which the right edge of a grid fails in the last two of three launches.
fn render_edge_error_page() -> String {
    render_page(&Project::new(SOURCE).run_checked("size=16,8 @k n=1 @k @k", "--trace *"))
}

#[test]
fn page_is_operable_with_only_the_keyboard() {
    let [focus, first, previous, item_trace] = run_browser_steps(
        &render_edge_error_page(),
        &[
            "tabTo=.links a",
            "press=Enter",
            "value=document.activeElement.id",
            "press=n",
            "press=p",
            "text=#selected-command",
            "press=ArrowLeft",
            "text=#selected-command",
            "press=/",
            "type=0x21",
            "text=#item-trace",
        ],
    );
    assert_eq!(focus, "lines");
    assert_contains_all(first, &["launch 2: k", "error[Edge] 8 times"]);
    assert!(previous.starts_with("launch 1: k") && !previous.contains("Edge"), "{previous}");
    assert_eq!(item_trace.matches("x=1  y=2").count(), 3, "{item_trace}");
    assert_contains_all(item_trace, &["=9223372036854775841"]);
}

#[test]
fn theme_follows_the_system_color_scheme_and_can_be_toggled() {
    let is_light = "value=(s => [s.backgroundColor, s.color].map(c => +c.match(/\\d+/)[0] > 128).join())(getComputedStyle(document.body))";
    let results = run_browser_steps(
        &render_edge_error_page(),
        &["scheme=light", is_light, "scheme=dark", is_light, "click=#theme", is_light],
    );
    assert_eq!(results, ["true,false", "false,true", "true,false"]);
}

#[test]
fn markup_in_source_and_names_is_escaped() {
    let markup = "</script><!--<img src=x onerror=alert(1)>&amp;/*data*/";
    let source = format!(
        "#line 1 \"<b>.cl\"\nkernel void k(global int *out, int n) {{ KS_CHECK(n<out[0]>n, n); printf(\"{markup}\"); }} // {markup}"
    );
    let page = render_page(&Project::new(source).run_checked("@k", "--printf"));
    let [element_count, findings, lines, item_trace] = run_browser_steps(
        &page,
        &["count=img, td:last-child b, pre b", "text=#findings", "text=#lines", "text=#item-trace"],
    );
    assert_eq!(element_count, "0");
    assert_contains_all(findings, &["`n<out[0]>n` failed", "<b>.cl:1"]);
    assert_contains_all(lines, &[markup]);
    assert_contains_all(item_trace, &[markup]);
}

#[test]
fn empty_run_shows_empty_state_messages() {
    let [main] = run_browser_steps(&render_generated_page(&TempCapture::from_run(0, |_| ())), &["text=main"]);
    assert_contains_all(
        main,
        &["No site is a check", "contains no commands", "contains no source", "No trace records"],
    );
}

#[test]
fn large_capture_gives_a_small_page_that_lists_its_omissions() {
    let capture = TempCapture::from_run(1000, |run| {
        (0..10_000).for_each(|launch| run.write_failing_launch(launch % 1000 + 1, 1 << 20));
        (0..200_000).for_each(|_| _ = run.write_launch(false));
        run.write_traced_launch(500_000, |item| (item, [u32::MAX; 3]));
        for file in 0..300 {
            let text = format!("{}\n", "<".repeat(200)).repeat(500);
            run.write_entry(kernscope_capture::CaptureEntry::Source { name: format!("{file}.h"), text });
        }
    });
    let page = render_generated_page(&capture);
    assert!(page.len() < 10_000_000, "{} bytes", page.len());
    let [omissions, element_count] = run_browser_steps(&page, &["text=.omitted", "count=*"]);
    assert_contains_all(
        omissions,
        &[
            "of 1,000 distinct errors",
            "retained samples of 10,485,760 occurrences",
            "A bar represents up to",
            "of 301 files",
            "of 500,000 items",
        ],
    );
    // Load time is proportional to the element count, which unlike time is stable on a loaded machine.
    assert!(element_count.parse::<u32>().unwrap() < 30_000, "{element_count} elements");
}
