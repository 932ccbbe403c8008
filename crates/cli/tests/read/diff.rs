//! `kernscope diff`.

use serde_json::{Value, json};

use crate::generated::TempCapture;
use crate::support::project::Project;
use crate::support::{ProcessOutput, Run, assert_contains_all, run_kernscope};

fn run_kernel(body: &str, steps: &str, options: &str) -> Run {
    let source = format!("kernel void k(global int *out, int n) {{\n int i = get_global_id(0);\n{body}\n}}");
    Project::new(source).run_checked(steps, options)
}

fn trace_kernel(body: &str, steps: &str) -> Run {
    run_kernel(body, steps, "--trace *")
}

fn run_diff(left: &str, right: &str, options: &str) -> ProcessOutput {
    run_kernscope(&Vec::from_iter(["diff", left, right].into_iter().chain(options.split_whitespace())))
}

/// Returns the JSON diff of `left` and `right`, and asserts that the exit status is consistent with it.
#[track_caller]
fn compare_runs(left: &Run, right: &Run, options: &str) -> Value {
    let output = run_diff(
        left.get_capture_directory(),
        right.get_capture_directory(),
        &format!("--format json {options}"),
    );
    let comparison: Value = serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    assert_eq!(output.status, i32::from(!comparison["first"].is_null()));
    comparison
}

#[test]
fn item_traces_match_regardless_of_shapes_lines_names_and_types() {
    let left = trace_kernel(
        "KS_TRACE(a, i, i * 2, out, NAN); KS_TRACE(b, i, (float2)(i, 0.5f));",
        "size=64 group=8 @k",
    );
    let right = trace_kernel(
        "\n\nlong item = 63 - i; if (n == 0) KS_TRACE(a, item, item + item, out + 1, -NAN); else KS_TRACE(b, item, (float2)(item, 0.5f));",
        "size=32 @k offset=32 @k n=1 @k offset=0 @k",
    );
    assert_eq!(
        compare_runs(&left, &right, ""),
        json!({"items": 64, "differing_items": 0, "interleaved_items": 0, "first": null, "stages": {}, "error_counts": {},
            "first_buffer": null, "snapshots": null})
    );
}

#[test]
fn first_divergence_is_the_earliest_in_any_item_trace() {
    let body = "KS_TRACE(load, i, i); int best = 4 + (n && i % 10 == 7), sum = n && i == 3;
        KS_TRACE(score, i, i, best); KS_TRACE(reduce, i, sum); KS_CHECK(best == 4);";
    let (left, right) = (trace_kernel(body, "size=30 @k"), trace_kernel(body, "size=30 n=1 @k"));
    let comparison = compare_runs(&left, &right, "");
    assert_eq!(
        comparison["first"],
        json!({"item": 7, "rank": null, "stage": "score", "field": "best", "left": 4, "right": 5})
    );
    assert_eq!(
        (&comparison["differing_items"], &comparison["stages"]),
        (&json!(4), &json!({"reduce": 1, "score": 3}))
    );
    assert_eq!(
        run_diff(left.get_capture_directory(), right.get_capture_directory(), "").stdout,
        "differ: 4 of 30 items

item 7 first diverges at stage `score`: best is 4 on the left and 5 on the right
     left               right
     load i=7           load i=7
 >   score i=7 best=4   score i=7 best=5
     reduce sum=0       reduce sum=0

stage    diverging items
reduce                 1
score                  3

error whose count differs   left   right
best == 4                      0       3
"
    );
}

#[test]
fn a_record_or_item_that_one_side_lacks_has_no_field() {
    let body = "if (n == 1 && i == 2) KS_TRACE(retry, i); KS_TRACE(done, i);";
    let baseline = trace_kernel(body, "size=4 @k");
    for (other, item, stage) in
        [(trace_kernel(body, "size=4 n=1 @k"), 2, "retry"), (trace_kernel(body, "size=5 @k"), 4, "done")]
    {
        let expected =
            json!({"item": item, "rank": null, "stage": stage, "field": null, "left": null, "right": null});
        assert_eq!(compare_runs(&baseline, &other, "")["first"], expected);
        assert_eq!(compare_runs(&other, &baseline, "")["first"], expected);
    }
}

#[test]
fn equal_bits_differ_if_their_types_give_different_values() {
    let comparison = compare_runs(
        &trace_kernel("KS_TRACE(a, i, -1);", "@k"),
        &trace_kernel("KS_TRACE(a, i, UINT_MAX);", "@k"),
        "",
    );
    assert_eq!((&comparison["first"]["left"], &comparison["first"]["right"]), (&json!(-1), &json!(u32::MAX)));
}

#[test]
fn floats_are_compared_with_a_tolerance_in_ulps() {
    let [left, right] =
        ["@k", "n=3 @k"].map(|steps| trace_kernel("KS_TRACE(a, i, as_float(as_int(1.0f) + n));", steps));
    let differing_counts =
        ["", "--ulps 2", "--ulps 3"].map(|ulps| compare_runs(&left, &right, ulps)["differing_items"].clone());
    assert_eq!(differing_counts, [1, 1, 0]);
}

#[test]
fn floats_are_compared_with_absolute_and_relative_tolerances() {
    let body = "KS_TRACE(a, i, i == 0 ? (n ? 2e-8f : -1.2e-7f) : i == 1 ? 100.0f + n : n ? INFINITY : 1.0f);";
    let [left, right] = ["size=3 @k", "size=3 n=1 @k"].map(|steps| trace_kernel(body, steps));
    let differing_counts = ["", "--atol 1e-6", "--rtol 0.01", "--atol 1e-6 --rtol 0.01", "--atol 1e300"]
        .map(|options| compare_runs(&left, &right, options)["differing_items"].clone());
    assert_eq!(differing_counts, [3, 2, 2, 1, 1]);
}

#[test]
fn comparison_ignores_which_work_item_wrote_a_sequence() {
    let body =
        "int part = n == 1 ? 7 - i : i; KS_TRACE(a, 0, part); KS_TRACE(b, 0, n == 2 ? 7 - part : part);";
    let [baseline, reversed, mixed] = [0, 1, 2].map(|n| trace_kernel(body, &format!("size=8 n={n} @k")));
    assert_eq!(compare_runs(&baseline, &reversed, "")["differing_items"], 0);
    assert_eq!(compare_runs(&baseline, &mixed, "")["first"]["stage"], "b");
}

#[test]
fn ranks_are_compared_by_rank() {
    let generate_job = |divergent_rank: u32| {
        (0..3).fold(TempCapture::new(), |job, rank| {
            job.with_run(Some(rank), 0, |run| {
                run.write_traced_launch(5, |item| {
                    (item, [rank, (rank == divergent_rank && item == 4).into(), 0])
                })
            })
        })
    };
    let (left, right) = (generate_job(9), generate_job(2));
    assert_contains_all(
        run_diff(left.get_path(), right.get_path(), "").stdout,
        &["1 of 15 items", "item 4 of rank 2"],
    );
    assert_contains_all(
        run_diff(left.get_path(), right.get_path(), "--rank 1").expect_success(),
        &["5 items agree"],
    );
}

#[test]
fn the_order_of_a_work_items_records_matters() {
    let body = "for (int turn = 0; turn < 2; turn++) KS_TRACE(a, i, turn ^ (n && i == 70));";
    let comparison =
        compare_runs(&trace_kernel(body, "size=200 @k"), &trace_kernel(body, "size=200 n=1 @k"), "");
    assert_eq!(
        [&comparison["items"], &comparison["differing_items"], &comparison["first"]["item"]],
        [200, 1, 70]
    );
}

#[test]
fn sparse_item_ids_are_compared() {
    let generate_sparse_capture = |divergent_index: u64| {
        TempCapture::from_run(0, |run| {
            run.write_traced_launch(300_000, |x| (x << 40, [(x == divergent_index).into(), 0, 0]))
        })
    };
    let output = run_diff(
        generate_sparse_capture(u64::MAX).get_path(),
        generate_sparse_capture(299_999).get_path(),
        "",
    );
    assert_contains_all(
        output.stdout,
        &["1 of 300,000 items", &format!("item {} first diverges", 299_999u64 << 40)],
    );
}

#[test]
fn long_item_traces_are_shown_around_the_divergence() {
    // Item 1 has 50,000 records, in launches of any size, which work items write in any order.
    let generate_capture = |records_per_launch: u32, divergent_index: u32| {
        TempCapture::from_run(0, |run| {
            for first in (0..50_000).step_by(records_per_launch as usize) {
                run.write_traced_launch(records_per_launch.into(), |x| {
                    let number = first + records_per_launch - 1 - x as u32;
                    (1, [number, (number == divergent_index).into(), 0])
                });
            }
            run.write_traced_launch(3, |item| (2 * item, [0; 3]));
        })
    };
    let left = generate_capture(10, u32::MAX);
    assert_contains_all(
        run_diff(left.get_path(), generate_capture(25_000, u32::MAX).get_path(), "").expect_success(),
        &["4 items agree"],
    );
    for (records_per_launch, divergent_index) in [(1, 16_383), (1, 32_768), (50_000, 32_768), (1000, 40_000)]
    {
        let diff_text =
            run_diff(left.get_path(), generate_capture(records_per_launch, divergent_index).get_path(), "")
                .stdout
                .replace(',', "");
        let records =
            (divergent_index - 8..=divergent_index + 8).map(|number| format!("score a={number} b="));
        assert!(records.into_iter().all(|record| diff_text.matches(&record).count() == 2), "{diff_text}");
        let gaps =
            [divergent_index - 8, 50_000 - divergent_index - 9].map(|records| format!("… {records} records"));
        assert_contains_all(
            diff_text,
            &["1 of 4 items", &format!(">   score a={divergent_index} b=0"), &gaps[0], &gaps[1]],
        );
    }
}

#[test]
fn incomplete_or_incomparable_captures_are_rejected() {
    let run_with_options = |options| run_kernel("KS_TRACE(a, i, i);", "size=1000 @k", options);
    let (complete, truncated) = (run_with_options("--trace *"), run_with_options("--trace *"));
    let file = std::fs::File::options().write(true).open(truncated.capture_path.join("run.kscope")).unwrap();
    file.set_len(file.metadata().unwrap().len() - 4).unwrap();
    for (other, reason) in [
        (run_with_options(""), "right capture has no trace records"),
        (run_with_options("--trace * --buffer 4K"), "right capture dropped"),
        (run_with_options("--item 5"), "the selections differ"),
        (truncated, "right capture may lack records"),
    ] {
        let output = run_diff(complete.get_capture_directory(), other.get_capture_directory(), "");
        assert_eq!((output.status, output.stdout.as_str()), (2, ""));
        assert_contains_all(output.stderr, &[reason]);
    }
}

/// Returns a capture with a launch for each element of `launches`, and a thread or work item for each of its elements.
fn generate_threads(is_on_device: bool, launches: &[&[&[u32]]]) -> TempCapture {
    TempCapture::from_run(0, |run| {
        for threads in launches {
            let sequences =
                threads.iter().map(|values| values.iter().map(|value| [value % 100, value / 100, 0]));
            run.write_sequences(is_on_device, sequences);
        }
    })
}

fn diff_host_threads(left: &[&[&[u32]]], right: &[&[&[u32]]]) -> ProcessOutput {
    let [left, right] = [left, right].map(|launches| generate_threads(false, launches));
    let output = run_diff(left.get_path(), right.get_path(), "");
    assert_eq!(run_diff(right.get_path(), left.get_path(), "").status, output.status);
    output
}

#[test]
fn host_threads_may_divide_records_differently() {
    let outputs = [
        diff_host_threads(&[&[&[0, 1, 2, 3]]], &[&[&[0, 2], &[1, 3]]]),
        diff_host_threads(&[&[&[0, 1, 2], &[3, 4, 5]]], &[&[&[0, 3], &[1, 4], &[2, 5]]]),
        diff_host_threads(&[&[&[9, 0, 9, 1, 9, 2]]], &[&[&[9, 0, 9, 2], &[9, 1]]]),
        diff_host_threads(&[&[&[3, 2]], &[&[1, 0]]], &[&[&[2], &[3]], &[&[0], &[1]]]),
    ];
    for output in outputs {
        assert_contains_all(output.expect_success(), &["1 item agree", "for 1 agreeing item, host threads"]);
    }
}

#[test]
fn host_threads_do_not_hide_a_reordering_or_a_missing_record() {
    let outputs = [
        diff_host_threads(&[&[&[0, 1, 2, 3]]], &[&[&[2, 0], &[1, 3]]]),
        diff_host_threads(&[&[&[0, 1], &[2, 3]]], &[&[&[1, 2], &[3, 0]]]),
        diff_host_threads(&[&[&[0], &[1]], &[&[2]]], &[&[&[0], &[2]], &[&[1]]]),
        diff_host_threads(&[&[&[0, 1, 1, 2]]], &[&[&[0, 2], &[1]]]),
        diff_host_threads(&[&[&[0, 1]]], &[&[&[0], &[1], &[1]]]),
    ];
    for output in outputs {
        assert_eq!(output.status, 1);
        assert_contains_all(output.stdout, &["differ: 1 of 1 item", "kernscope_host_phase"]);
    }
}

#[test]
fn differing_value_of_a_host_thread_is_shown_beside_its_counterpart() {
    let output = diff_host_threads(&[&[&[0, 1, 2, 3, 4, 5]]], &[&[&[0, 2, 4], &[1, 103, 5]]]);
    assert_contains_all(output.stdout, &["b is 0 on the left and 1 on the right", ">   score a=3 b=0"]);
}

#[test]
fn work_items_on_a_device_are_not_interleaved() {
    let left = generate_threads(true, &[&[&[0, 1, 2, 3]]]);
    let right = generate_threads(true, &[&[&[0, 2], &[1, 3]]]);
    let output = run_diff(left.get_path(), right.get_path(), "");
    assert!(output.status == 1 && !output.stdout.contains("phase"), "{output:?}");
}

#[test]
fn host_threads_with_few_distinct_values_agree() {
    let generate_capture = |thread_count: u32, block_size: u32| {
        let list_records = |thread| {
            let indices = (0..3000u32).filter(move |index| index / block_size % thread_count == thread);
            indices.map(|index| [crc32fast::hash(index.to_string().as_bytes()) % 5, 0, 0])
        };
        TempCapture::from_run(0, |run| run.write_sequences(false, (0..thread_count).map(list_records)))
    };
    let serial = generate_capture(1, 1);
    for (thread_count, block_size) in [(2, 1), (4, 1), (4, 750), (3, 16)] {
        run_diff(serial.get_path(), generate_capture(thread_count, block_size).get_path(), "")
            .expect_success();
    }
}

#[test]
fn ten_million_records_of_one_item_in_one_launch_are_compared_in_300_mb() {
    const RECORD_COUNT: u32 = 10_000_000;
    for (is_on_device, work_item_count) in [(true, 1), (true, RECORD_COUNT), (false, 4)] {
        let [left, right] = [u32::MAX, RECORD_COUNT - 1].map(|divergent_index| {
            let list_records = |work_item| {
                let indices = (work_item..RECORD_COUNT).step_by(work_item_count as usize);
                indices.map(move |index| [index, (index == divergent_index).into(), 0])
            };
            TempCapture::from_run(0, |run| {
                run.write_sequences(is_on_device, (0..work_item_count).rev().map(list_records))
            })
        });
        let command =
            format!("ulimit -d 290000; kernscope diff CAPTURE CAPTURE/../{}", right.get_directory_name());
        assert_contains_all(
            left.run_shell(&command).stdout,
            &[">   score a=9999999 b=0", "… 9,999,991 records"],
        );
    }
}
