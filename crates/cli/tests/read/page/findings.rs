//! The verdict, and each kind of finding.

use kernscope_capture::{CaptureEntry, Command, CommandWork};
use kernscope_core::event::{Api, ApiCommand, CommandState};
use kernscope_core::{ErrorCode, ErrorCount, Launch, LaunchErrors, Value, ValueType, encode_record};

use super::{render_generated_page, render_page, run_browser_steps};
use crate::ci::generate_misuse_capture;
use crate::generated::TempCapture;
use crate::support::drivers::Driver;
use crate::support::project::Project;
use crate::support::{assert_contains_all, run_kernscope};

const SUMMARY_TONE: &str = "value=document.querySelector('#summary').classList[1]";

#[test]
fn checked_unchecked_and_crashed_runs_have_different_verdicts() {
    let checked = Project::new("kernel void k(global int *out, int n) {\n KS_CHECK(n < 9);\n out[0] = n;\n}");
    let unchecked = Project::new("kernel void k(global int *out, int n) {}");
    let cases = [
        (
            checked.run_checked("@k", ""),
            "pass",
            ["No errors", "1 checked launch,", "exited with status 0", "No check fired"],
        ),
        (
            unchecked.run_checked("@k", ""),
            "warning",
            ["No kernel was checked", "1 unchecked launch", "No site is a check", "--check"],
        ),
        (
            checked.run_steps("@k finish signal=9", ""),
            "error",
            ["Incompletely checked", "1 of 1 check never", "did not finish (SIGKILL)", "live:"],
        ),
    ];
    for (run, expected_tone, expected_texts) in cases {
        let [tone, text, marked_lines] = run_browser_steps(
            &render_page(&run),
            &[SUMMARY_TONE, "text=header, #findings", "text=#lines tr:has(.pass)"],
        );
        assert_eq!(tone, expected_tone);
        assert_contains_all(text, &expected_texts);
        assert_eq!(
            marked_lines.split_whitespace().collect::<String>(),
            if expected_tone == "warning" { "" } else { "✓2KS_CHECK(n<9);" }
        );
    }
}

#[test]
fn a_warning_is_neither_coloured_nor_counted_as_an_error() {
    let project = Project::new("kernel void k(global int *out, int n) { KS_RAISE(Slow); }")
        .with_file("kernscope.toml", "[errors.Slow]\nseverity = \"warning\"\n");
    let [verdict, error_count, warning_count, margin] = run_browser_steps(
        &render_page(&project.run_checked("size=3 @k", "")),
        &[
            "text=#verdict",
            "count=#summary.error, .finding.error, .bar.error, #lines .error, #lines .failing",
            "count=#summary.warning, .finding.warning, .bar.warning, #lines .warned",
            "text=#lines .warning",
        ],
    );
    assert_eq!([verdict, error_count, warning_count, margin], ["No errors, 3 warnings", "0", "4", "3"]);
}

#[test]
fn a_fault_and_its_launch_link_to_each_other_and_an_automatic_check_finds_its_line() {
    let project =
        Project::new("kernel void k(global int *out, int n) {\n out[0] = 1;\n out[(long)n << 44] = 1;\n}")
            .with_driver(Driver::Pocl);
    let [findings, command, bar_label, focus] = run_browser_steps(
        &render_page(&project.run_steps("@k n=1 @k finish", "")),
        &[
            "text=#findings",
            "click=#finding-0 .links a",
            "text=#selected-command",
            "svgText=.track text.error",
            "click=#selected-command a",
            "value=document.activeElement.parentElement.id",
        ],
    );
    assert_contains_all(&findings, &["--check bounds"]);
    assert_eq!(findings.matches("fault[SIGSEGV]").count(), 1, "{findings}");
    assert_contains_all(command, &["launch 2: k", "fault[SIGSEGV]"]);
    assert_eq!([bar_label, focus], ["launch 2: k", "finding-0"]);

    let [coverage, finding, failing_line] = run_browser_steps(
        &render_page(&project.run_checked("n=1 @k", "--check bounds")),
        &["text=#coverage", "text=#finding-0", "text=#lines .failing"],
    );
    assert_contains_all(coverage, &["Automatic checks: 2 bounds", "1 of 2 checks never fired"]);
    assert_contains_all(finding, &["error[OutOfBoundsWrite]: wrote outside `out`"]);
    assert_contains_all(failing_line, &["<< 44"]);
}

#[test]
fn misuse_has_a_card_and_keeps_the_verdict_from_passing() {
    let capture = generate_misuse_capture();
    let [tone, findings] =
        run_browser_steps(&render_generated_page(&capture), &[SUMMARY_TONE, "text=#findings"]);
    assert_eq!(tone, "warning");
    assert_contains_all(findings, &["misuse[MissingUnmap]: 2 times", "still mapped"]);
}

#[test]
fn the_failing_rank_of_a_large_job_is_listed_first_and_has_a_track() {
    let capture = (0..70).fold(TempCapture::new(), |capture, rank| {
        capture.with_run(Some(rank), 1, |run| {
            if rank == 69 { run.write_failing_launch(1, 2) } else { _ = run.write_launch(false) }
        })
    });
    let [first_process, samples, track, omissions] = run_browser_steps(
        &render_generated_page(&capture),
        &[
            "text=#processes tr:nth-child(2)",
            "click=.samples summary",
            "waitFor=.samples table",
            "text=.samples",
            "text=.track-name:has(+ .track .error)",
            "text=#timeline .omitted",
        ],
    );
    assert_contains_all(first_process, &["rank 69", "error[Bad1]"]);
    assert_contains_all(samples, &["rank 69"]);
    assert_contains_all(track, &["rank 69"]);
    assert_contains_all(omissions, &["64 of 70 queues"]);
}

#[test]
fn cuda_has_streams_blocks_and_threads_and_untimed_launches_stay_apart() {
    let capture = TempCapture::from_run(1, |run| {
        run.write_entry(CaptureEntry::Queue { id: 2, context: 1, in_order: true, device: "device".into() });
        for id in 1..=4 {
            run.write_entry(CaptureEntry::Command(Command {
                id,
                queue: 1 + id % 2,
                command_type: ApiCommand { api: Api::Cuda, code: 0 },
                work: CommandWork::Kernel { name: 1, launch: id, global: [256, 1, 1], local: [64, 1, 1] },
                waits_for: Vec::new(),
                host_site: 0,
                has_user_reference: false,
                thread: 1,
            }));
            run.write_entry(CaptureEntry::Ended { id, state: CommandState::Complete, times: None });
        }
        let mut records = Vec::new();
        let value = Value::new(ValueType::from_code(7).unwrap(), &[9]).unwrap();
        encode_record(&mut records, 1, 0, 0, [130, 0, 0], &[value; 3]);
        let launch =
            Launch { number: 4, table: 1, kernel: 1, host_site: 0, size: [256, 1, 1], block: [64, 1, 1] };
        let error_counts = vec![ErrorCount { site: 1, code: ErrorCode::None, count: 1, records }];
        run.write_entry(CaptureEntry::Errors {
            errors: LaunchErrors { launch, error_counts },
            launch_count: 1,
        });
    });
    let [tracks, labels, samples] = run_browser_steps(
        &render_generated_page(&capture),
        &[
            "text=.track-name div:first-child",
            "svgText=.track text",
            "click=#selected-command a:text('samples')",
            "text=.samples tr",
        ],
    );
    assert_eq!(tracks, "stream 2 on device\nstream 1 on device");
    assert_eq!(labels, "launch 1: k\nlaunch 3: k\nlaunch 2: k\nlaunch 4: k");
    assert_eq!(samples, "launch\tblock\tthread\ta\tb\tc\n4\t2\t2\t9\t9\t9");
}

#[test]
fn the_page_of_a_diff_links_the_buffer_to_its_launch_and_the_divergence_to_its_item() {
    let project = Project::new(
        "kernel void k(global int *out, int n) {
            int item = get_global_id(0), value = item == 5 ? n * out[9] : 0;
            KS_TRACE(store, item, value);
            out[item] = value;
        }
        kernel void seed(global int *out, int n) { out[9] = 1; }",
    );
    let [left, right] =
        [1, 2].map(|n| project.run_checked(&format!("@seed size=8 n={n} @k"), "--snapshot k --trace *"));
    let output = run_kernscope(&[
        "diff",
        left.get_capture_directory(),
        right.get_capture_directory(),
        "--format",
        "html",
    ]);
    assert_eq!(output.status, 1, "{}", output.stderr);

    let [verdict, finding, command, record] = run_browser_steps(
        &output.stdout,
        &[
            "text=#verdict",
            "text=#finding-0",
            "click=#finding-0 a:text('launch 2')",
            "text=#selected-command",
            "click=#finding-0 a:text('item 5')",
            "text=#item-trace .marked",
        ],
    );
    assert_contains_all(verdict, &["The runs differ"]);
    assert_contains_all(finding, &["element 5 of argument", "is 1 on the left and 2 on the right"]);
    assert_contains_all(command, &["launch 2: k", "diff"]);
    assert_contains_all(record, &["value=2"]);
}

#[test]
fn a_suppressed_error_is_listed_and_is_neither_red_nor_a_check_that_never_fired() {
    let project = Project::new("kernel void k(global int *out, int n) { KS_RAISE(Known); }").with_file(
        "kernscope.toml",
        "[[suppress]]\nfinding = \"error\"\nmatch = \"Known\"\nreason = \"Harmless.\"\n",
    );
    let [text, wrong_mark_count] = run_browser_steps(
        &render_page(&project.run_checked("@k", "")),
        &["text=main", "count=#summary.error, .bar.error, #lines .pass"],
    );
    assert_contains_all(text, &["0 of 1 check never fired", "Harmless.", "1 time, handled or suppressed"]);
    assert_eq!(wrong_mark_count, "0");
}
