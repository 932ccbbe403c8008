//! Guarantees of all readers: ordering, corrupt and newer captures, bounded memory, and terminal behavior.

use std::collections::HashSet;
use std::fs;

use kernscope_capture::CaptureEntry;
use kernscope_core::event::CommandState;
use serde_json::{Value, json};

use crate::generated::TempCapture;
use crate::support::project::Project;
use crate::support::{assert_contains_all, get_column, get_elements};

const READERS: [&str; 8] = [
    "report",
    "report --format json",
    "report --format html",
    "trace",
    "trace --format jsonl",
    "events",
    "events --format jsonl",
    "events --format perfetto",
];
/// Stricter than a limit on resident memory, as it also counts pages that are allocated and never touched.
const LIMIT_MEMORY_TO_500_MB: &str = "ulimit -d 488000";

fn generate_small_capture() -> TempCapture {
    TempCapture::from_run(1, |run| {
        for launch in 0..4 {
            run.write_failing_launch(1, 10);
            run.write_traced_launch(5000, |item| (item, [launch, item as u32, 7]));
        }
    })
}

/// Runs the shell command `line` on a pseudo-terminal, and returns the output that the terminal received.
fn run_on_terminal(capture: &TempCapture, line: &str) -> String {
    capture
        .run_shell(&format!(
            "unset NO_COLOR; TERM=xterm script -qec 'stty cols 80 rows 24; {line}' /dev/null"
        ))
        .stdout
}

#[test]
fn records_are_sorted_by_launch_item_and_work_item_for_any_write_order() {
    let compute_item =
        |work_item: u64| (work_item.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 50) << (work_item % 2 * 40);
    let capture = TempCapture::from_run(0, |run| {
        (0..2).for_each(|_| run.write_traced_launch(60_000, |x| (compute_item(x), [0; 3])))
    });
    let mut expected =
        Vec::from_iter((1..=2).flat_map(|launch| (0..60_000).map(move |x| [launch, compute_item(x), x])));
    expected.sort();
    for (option, first, last) in
        [("", 0, u64::MAX), ("--item 5000-5100", 5000, 5100), ("--item 9000-9010", 9000, 9010)]
    {
        let text = capture.run_reader(&format!("trace --format jsonl {option}")).expect_success();
        let actual = text.lines().map(|line| {
            let record: Value = serde_json::from_str(line).unwrap();
            ["/launch", "/item", "/work_item/0"].map(|key| record.pointer(key).unwrap().as_u64().unwrap())
        });
        assert!(actual.eq(expected.iter().copied().filter(|[_, item, _]| (first..=last).contains(item))));
    }
}

#[test]
fn text_has_a_heading_per_launch_and_a_line_per_record() {
    let source = "kernel void k(global int *out, int n) {
        KS_TRACE(score.bad, 1UL << 40, n, UINT_MAX, (char)n, 0.1f, (float2)(NAN, 1), a_name_of_more_than_thirty_two_bytes);
    }";
    let project = Project::new(format!("constant long a_name_of_more_than_thirty_two_bytes = -5;\n{source}"));
    let run = project.run_checked("n=-12 @k size=1,1 offset=3,4 @k size=1,1,1 offset=0,0,5 @k", "--trace *");
    let line = "  item 1099511627776  score.bad   n=-12 UINT_MAX=4294967295 (char)n=-12 0.1f=0.1 \
        (float2)(NAN, 1)=(NaN, 1.0) a_name_of_more_than_thirty_two_bytes=-5  at k.cl:3 by";
    let launches = [(1, "0"), (2, "(3, 4)"), (3, "(0, 0, 5)")];
    let expected =
        launches.map(|(launch, work_item)| format!("launch {launch} of `k`\n{line} {work_item}\n"));
    assert_eq!(run.run_reader("trace", &[]), expected.concat());
}

#[test]
fn truncated_capture_yields_more_records_the_longer_it_is() {
    let capture = generate_small_capture();
    let (file, all_records) =
        (&capture.list_files()[0], capture.run_reader("trace --format jsonl").expect_success());
    let (bytes, all_records) = (fs::read(file).unwrap(), HashSet::<&str>::from_iter(all_records.lines()));
    let record_counts = Vec::from_iter((0..=40).map(|step| {
        fs::write(file, &bytes[..(bytes.len() - 4) * step / 40]).unwrap();
        assert_eq!(get_column(get_elements(&capture.read_report()["notices"]), "/kind")[0], "damaged");
        let traces = capture.run_reader("trace --format jsonl");
        assert_contains_all(&traces.stderr, &["notice[damaged]"]);
        assert!(traces.stdout.lines().all(|line| all_records.contains(line)));
        traces.expect_success().lines().count()
    }));
    assert!(
        record_counts.is_sorted_by(|previous, next| previous < next)
            && record_counts[40] == all_records.len(),
        "{record_counts:?}"
    );
}

#[test]
fn corruption_loses_only_the_affected_records_and_every_reader_continues() {
    let capture = generate_small_capture();
    let file = &capture.list_files()[0];
    let mut bytes = fs::read(file).unwrap();
    let offset = bytes.len() * 3 / 8;
    bytes[offset..offset + 5000].fill(0x5a);
    fs::write(file, bytes).unwrap();
    let record_count = capture.run_reader("trace --format jsonl").expect_success().lines().count();
    assert!((19_000..20_000).contains(&record_count), "{record_count} records");
    assert_eq!(capture.read_report()["errors"][0]["count"], 40);
    for reader in READERS {
        let output = capture.run_reader(reader);
        let skips_records = reader.starts_with("events");
        assert!(
            output.status == 0 && (skips_records || (output.stdout + &output.stderr).contains("damaged")),
            "{reader}"
        );
    }
    assert_eq!(capture.run_reader("report --fail-on uninstrumented").status, 1);
}

#[test]
fn newer_capture_is_rejected_with_its_format_version() {
    let capture = generate_small_capture();
    let file = &capture.list_files()[0];
    let mut bytes = fs::read(file).unwrap();
    bytes[12..16].copy_from_slice(&77u32.to_le_bytes());
    fs::write(file, bytes).unwrap();
    for reader in READERS.into_iter().chain(["diff CAPTURE"]) {
        let output = capture.run_reader(reader);
        assert_eq!((output.status, output.stdout.as_str()), (2, ""), "{reader}");
        assert_contains_all(output.stderr, &["run.kscope", "format 77", "install a newer one"]);
    }
}

#[test]
fn invalid_capture_is_rejected_with_its_path() {
    let directory = TempCapture::new();
    for (line, cause) in [
        ("kernscope report CAPTURE", "is not a capture"),
        ("kernscope trace CAPTURE/missing", "No such file"),
        ("seq 100 > CAPTURE/other.kscope; kernscope events CAPTURE", "is not a capture"),
    ] {
        let output = directory.run_shell(line);
        assert_eq!(output.status, 2);
        assert_contains_all(output.stderr, &[directory.get_path(), cause]);
    }
}

#[test]
fn ten_million_records_are_read_in_500_mb_with_progress_on_a_terminal() {
    let capture = TempCapture::from_run(0, |run| {
        (0..10).for_each(|_| run.write_traced_launch(1_000_000, |item| (item, [1, 2, 3])))
    });
    let run_reader = |line: &str| {
        let output = capture.run_shell(&format!("{LIMIT_MEMORY_TO_500_MB}; kernscope {line}"));
        assert_eq!(output.stderr, "");
        output.expect_success()
    };
    assert_eq!(run_reader("trace CAPTURE | wc -l"), "10000010\n");
    let other = TempCapture::from_run(0, |run| {
        (0..10).for_each(|_| run.write_traced_launch(1_000_000, |item| (item, [1, 2, 4])))
    });
    let diff = capture.run_shell(&format!(
        "{LIMIT_MEMORY_TO_500_MB}; kernscope diff CAPTURE CAPTURE/../{}",
        other.get_directory_name()
    ));
    assert_contains_all(diff.stdout, &["differ: 1,000,000 of 1,000,000 items"]);
    assert_contains_all(run_reader("report --format html CAPTURE"), &["of 1,000,000 items"]);
    let terminal_output = run_on_terminal(&capture, "kernscope trace CAPTURE | head -n 1");
    assert!(
        terminal_output.contains("s, read ") && terminal_output.ends_with("\x1b[2Klaunch 1 of `k`\r\n"),
        "{terminal_output:?}"
    );
}

#[test]
fn ten_million_records_of_one_item_are_compared_in_500_mb() {
    let [left, right] = [0, 1].map(|last_value| {
        TempCapture::from_run(0, |run| {
            (0..9).for_each(|_| run.write_traced_launch(1_000_000, |x| (7, [x as u32, 0, 0])));
            run.write_traced_launch(1_000_000, |x| (7, [x as u32, last_value, 0]));
        })
    });
    let diff = left.run_shell(&format!(
        "{LIMIT_MEMORY_TO_500_MB}; kernscope diff CAPTURE CAPTURE/../{}",
        right.get_directory_name()
    ));
    assert_contains_all(diff.stdout, &["differ: 1 of 1 item", "… 8,999,992 records", "… 999,991 records"]);
}

#[test]
fn ten_million_commands_with_leaked_events_are_read_in_500_mb() {
    let capture = TempCapture::from_run(0, |run| {
        (0..10_000_000).for_each(|_| _ = run.write_launch(true));
        (1..=4_000_000).for_each(|event| run.release_event(event));
    });
    let run_reader = |line: &str| {
        capture.run_shell(&format!("{LIMIT_MEMORY_TO_500_MB}; kernscope {line}")).expect_success()
    };
    assert_contains_all(run_reader("report CAPTURE"), &["6,000,000 events never released", "10,000,000"]);
    assert_eq!(run_reader("events CAPTURE --status queued"), "");
}

#[test]
fn event_is_listed_in_id_order_with_its_much_later_updates() {
    let capture = TempCapture::from_run(0, |run| {
        let [released, _leaked] = [true, true].map(|is_retained| run.write_launch(is_retained));
        let user_event = run.create_user_event();
        (0..100_000).for_each(|_| _ = run.write_launch(false));
        run.release_event(released);
        run.write_entry(CaptureEntry::Ended {
            id: user_event,
            state: CommandState::Failed(-99),
            times: None,
        });
    });
    let lines = capture.run_reader("events --format jsonl").expect_success();
    let events = Vec::from_iter(lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
    assert!(events.iter().map(|event| event["id"].as_u64().unwrap()).eq(1..=100_003));
    assert_eq!(get_column(&events[..3], "/references"), json!([0, 1, 1]));
    assert_eq!(get_column(&events[..3], "/status"), json!(["CL_COMPLETE", "CL_COMPLETE", -99]));
}

#[test]
fn color_is_used_only_on_a_terminal_without_no_color() {
    let capture = generate_small_capture();
    let plain = capture.run_reader("report").expect_success();
    assert!(
        !plain.contains('\x1b')
            && run_on_terminal(&capture, "kernscope report CAPTURE").contains("\x1b[31merror[Bad1]")
    );
    assert_eq!(run_on_terminal(&capture, "NO_COLOR=1 kernscope report CAPTURE").replace("\r\n", "\n"), plain);
    assert_contains_all(
        run_on_terminal(&capture, "kernscope events --format perfetto CAPTURE"),
        &["binary; add `> "],
    );
}

#[test]
fn reader_exits_silently_on_a_broken_pipe_and_fails_on_a_full_disk() {
    let capture = TempCapture::from_run(500, |run| {
        (0..20_000).for_each(|launch| run.write_failing_launch(launch % 500 + 1, 4));
        run.write_traced_launch(200_000, |item| (item, [0; 3]));
    });
    for reader in READERS {
        let output = capture.run_shell(&format!("kernscope {reader} CAPTURE | head -c 5 | wc -c"));
        assert_eq!((output.status, &*output.stdout, &*output.stderr), (0, "5\n", ""), "{reader}");
        let output = capture.run_shell(&format!("kernscope {reader} CAPTURE > /dev/full"));
        assert!(output.status == 2 && output.stderr.contains("No space left"), "{reader}: {output:?}");
    }
    assert_eq!(capture.run_shell("kernscope report --fail-on errors CAPTURE | head -c 5").status, 1);
}

#[test]
fn control_characters_from_the_program_are_escaped() {
    let source = "#line 1 \"\x1b[2J.cl\"\nkernel void k(global int *out, int n) { printf(\"\\033[2J%c%d\", 7, n); KS_CHECK(n); } // \x1b]0;title\x07";
    let project = Project::new(source);
    let [left, right] = ["@k", "n=1 @k"].map(|steps| project.run_checked(steps, "--printf"));
    let diff =
        crate::support::run_kernscope(&["diff", left.get_capture_directory(), right.get_capture_directory()])
            .stdout;
    for text in [left.run_reader("report", &[]), left.run_reader("trace", &[]), left.output.stderr.clone()] {
        assert!(text.contains("\\u{1b}[2J") && !text.contains(['\x1b', '\x07']), "{text:?}");
    }
    assert!(diff.contains("first diverges") && !diff.contains(['\x1b', '\x07']), "{diff:?}");
    assert_eq!(left.read_traces(&[])[0]["message"], "\x1b[2J\x070");
}

#[test]
fn traces_are_in_launch_order_for_any_readback_order() {
    let sizes = [30_000, 7, 20_000, 1, 9_000, 40_000];
    let capture = TempCapture::from_run(0, |run| {
        let launches = sizes.map(|size| run.create_launch(size));
        for index in [0, 2, 4, 1, 3, 5] {
            run.write_readback(launches[index], |work_item| {
                (sizes[index] - work_item, [index as u32, 0, u32::MAX])
            });
        }
    });
    let mut expected = String::new();
    for (index, size) in sizes.into_iter().enumerate() {
        expected += &format!("launch {} of `k`\n", index + 1);
        for item in 1..=size {
            expected += &format!(
                "  item {item}  score       a={index} b=0 c=4294967295  at k.cl:1 by {}\n",
                size - item
            );
        }
    }
    assert!(capture.run_reader("trace").expect_success() == expected);
    let launches =
        capture.run_shell("kernscope trace CAPTURE --format jsonl | cut -d , -f 3 | uniq -c | tr -s ' '");
    let expected_counts = (1..).zip(sizes).map(|(launch, size)| format!(" {size} \"launch\":{launch}\n"));
    assert_eq!(launches.expect_success(), String::from_iter(expected_counts));
}
