//! `events --format perfetto`, as Perfetto's own trace processor reads it.

use serde_json::{Value, json};

use crate::generated::TempCapture;
use crate::support::drivers::{Capability, Driver};
use crate::support::project::Project;
use crate::support::{KERNSCOPE, Run, add_default_timeout, compile_program, make_command};

const SLICES: &str = "slice join track on track.id = slice.track_id";

/// Returns the rows of each of `queries`, and asserts that the trace loads without errors.
fn run_queries<const N: usize>(capture: &str, queries: [(&str, &str); N]) -> [Value; N] {
    let output = make_command(KERNSCOPE, &["events", capture, "--format", "perfetto"]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let error_query = ("name", "stats where severity != 'info' and value > 0");
    let make_statement =
        |&(columns, from_clause): &(&str, &str)| format!("select json_array({columns}) from {from_clause}");
    let statements = Vec::from_iter(queries.iter().chain([&error_query]).map(make_statement));
    let steps = Vec::from_iter(statements.iter().map(String::as_str));
    let mut results = crate::viewers::run_viewer("query.cjs", "run.pftrace", output.stdout, &steps);
    assert_eq!(results.pop(), Some(json!([])));
    results.try_into().unwrap()
}

#[test]
fn queues_and_threads_have_tracks_with_flows_and_error_markers() {
    let mut program = make_command(compile_program("two_queues.c", &["-lOpenCL", "-pthread"]), &[]);
    let run = Run::from_command(
        Driver::from_capability(Capability::NonBlockingFlush).configure_command(&mut program),
        &add_default_timeout(""),
    );
    let [commands, enqueues, flows, error_markers] = run_queries(
        run.get_capture_directory(),
        [
            (
                "substr(track.name, 1, 7), slice.name, ts, dur",
                &format!("{SLICES} where category = 'command' and track.name like 'queue%' order by ts"),
            ),
            ("track.name, slice.name", &format!("{SLICES} where category = 'enqueue' order by ts")),
            (
                "awaited.name, waiter.name",
                "flow join slice awaited on awaited.id = slice_out join slice waiter on waiter.id = slice_in order by waiter.ts",
            ),
            (
                "mark.name, extract_arg(mark.arg_set_id, 'debug.count'), parent.name",
                "slice mark join slice parent on parent.id = mark.parent_id where mark.category = 'error'",
            ),
        ],
    );
    let events = run.read_events(&[]);
    let make_expected_slice = |event: &Value, queue: &str, name: &str| {
        let [started, ended] = ["started_ns", "ended_ns"].map(|key| event[key].as_u64().unwrap());
        json!([queue, name, started, ended - started])
    };
    assert_eq!(
        commands,
        json!([
            make_expected_slice(&events[1], "queue 1", "produce"),
            make_expected_slice(&events[2], "queue 2", "consume"),
            make_expected_slice(&events[3], "queue 2", "read_buffer")
        ])
    );
    assert_eq!(
        enqueues,
        json!([
            ["host thread 1", "enqueue produce"],
            ["host thread 2", "enqueue consume"],
            ["host thread 2", "enqueue read_buffer"]
        ])
    );
    assert_eq!(flows, json!([["user event", "produce"], ["produce", "consume"]]));
    assert_eq!(error_markers, json!([["error[Stale]", 3, "consume"]]));
}

#[test]
fn commands_that_never_ran_are_shown_with_their_status() {
    let run = Project::new("kernel void k(global int *out, int n) {}")
        .with_capability(Capability::QueuedBarriers)
        .run_steps("gate @k signal=9", "");
    let [names] = run_queries(
        run.get_capture_directory(),
        [("name", "slice where category = 'command' order by name")],
    );
    assert_eq!(names, json!([["barrier (CL_QUEUED)"], ["k (CL_QUEUED)"], ["user event (CL_SUBMITTED)"]]));
}

#[test]
fn ranks_with_equal_pids_stay_separate_and_a_truncated_rank_has_a_notice() {
    let write_launches =
        |run: &mut crate::generated::CaptureGenerator| (0..20_000).for_each(|_| _ = run.write_launch(false));
    let job = TempCapture::new().with_run(Some(0), 0, write_launches).with_run(Some(1), 0, write_launches);
    let truncated_file = std::fs::File::options().write(true).open(&job.list_files()[1]).unwrap();
    truncated_file.set_len(truncated_file.metadata().unwrap().len() - 4).unwrap();
    let by_process = format!(
        "{SLICES} join track process on process.id = track.parent_id where category = 'command' group by process.name"
    );
    let [processes, notices] = run_queries(
        job.get_path(),
        [("process.name, count(*), sum(dur)", &by_process), ("name", "slice where category = 'notice'")],
    );
    assert_eq!(
        processes,
        json!([["rank 0, process 71", 20_000, 14_000_000], ["rank 1, process 71", 20_000, 14_000_000]])
    );
    assert_eq!(notices, json!([["notice[damaged]"]]));
}
