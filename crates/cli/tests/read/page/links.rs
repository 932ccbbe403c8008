//! The links between a finding, a sample, a launch, an item trace and a source line.

use super::{SOURCE, render_page, run_browser_steps};
use crate::support::assert_contains_all;
use crate::support::project::Project;

/// A read comes first, so that each launch's number differs from its event's id.
fn render_linked_page() -> String {
    render_page(&Project::new(SOURCE).run_checked("print=1 size=16,8 @k n=1 @k @k", "--trace *"))
}

#[test]
fn each_view_links_to_the_others_with_the_same_launch_number() {
    let [last_launch, sample, item, sample_from_item, launch_from_item, search, line, line_search, finding] =
        run_browser_steps(
            &render_linked_page(),
            &[
                "click=.history a:text('launch 3')",
                "text=#selected-command",
                "click=#selected-command a:text('samples')",
                "text=.samples .selected",
                "click=.samples .selected a:text('item')",
                "text=#item-trace p",
                "click=#item-trace p a",
                "text=.samples .selected",
                "click=#item-trace a:text('1 k')",
                "text=#selected-command",
                "click=#selected-command a:text('items traced')",
                "value=document.querySelector('#search').value",
                "click=#item-trace a:text('k.cl:5')",
                "text=#lines .selected",
                "click=#selected-line a",
                "text=#item-trace .selected td:first-child",
                "click=#line-4 a",
                "value=document.activeElement.parentElement.id",
            ],
        );
    assert_contains_all(last_launch, &["launch 3: k", "event 4", "error[Edge] 8 times", "k.cl:4"]);
    assert_eq!([sample, sample_from_item], ["3\t(15, 0)\t15\t1\titem 15", "2\t(15, 0)\t15\t1\titem 15"]);
    assert_eq!(item, "item 15: 6 records · sample of error[Edge]");
    assert_contains_all(launch_from_item, &["launch 1: k"]);
    assert_contains_all(line, &["KS_TRACE(store"]);
    assert_eq!([search, line_search, finding], ["launch 1", "store\nstore\nstore", "finding-0"]);
}

#[test]
fn back_retraces_the_links_and_a_reload_keeps_the_view() {
    let is_finding_visible = "value=document.querySelector('#finding-0').getBoundingClientRect().top >= 0";
    let [reloaded, previous, was_finding_visible, focus, is_finding_visible] = run_browser_steps(
        &render_linked_page(),
        &[
            "click=.history a:text('launch 3')",
            "reload=",
            "text=#selected-command",
            "click=#selected-command a:text('items traced')",
            "click=#item-trace a:text('1 k')",
            "back=",
            "back=",
            "back=",
            "text=#selected-command",
            is_finding_visible,
            "back=",
            "value=document.activeElement.parentElement.id",
            is_finding_visible,
        ],
    );
    assert!(reloaded.starts_with("launch 3") && previous == reloaded, "{reloaded}\n{previous}");
    assert_eq!([was_finding_visible, focus, is_finding_visible], ["false", "finding-0", "true"]);
}
