//! Under resource exhaustion or a faulty kernel, the program's results are unchanged and the report lists what was
//! lost.

use serde_json::json;

use crate::support::drivers::{Capability, Driver};
use crate::support::project::{Project, TRANSPORTS};
use crate::support::{
    ProcessOutput, Run, add_default_timeout, assert_contains_all, compile_program, get_column, get_elements,
    make_command, run_command,
};

const SOURCE: &str = r#"
kernel void k(global int *out, int n) {
    for (int turn = 0; turn < n; turn++) KS_TRACE(turn, get_global_id(0), turn);
    KS_RAISE(Last);
    atomic_inc(out);
}"#;

/// Runs `script`, then `steps`, then `post_script`, in a private mount namespace.
fn run_in_mount_namespace(
    project: &Project,
    script: &str,
    steps: &str,
    options: &str,
    post_script: &str,
) -> ProcessOutput {
    let supervised_command = project.make_run_command(steps, &format!("--timeout 200 {options}"));
    let script = format!("{script} || exit 99; \"$@\"; status=$?; {post_script}; exit $status");
    let mut shell = project.make_command("unshare", "--map-root-user --mount sh -c");
    run_command(
        shell.args([&script, "sh"]).arg(supervised_command.get_program()).args(supervised_command.get_args()),
    )
}

#[test]
fn full_disk_truncates_the_capture_and_is_reported() {
    let project = Project::new(SOURCE);
    let mounts = "mkdir small && mount -t tmpfs -o size=256k none small";
    let steps = "size=100 group=4 n=10 rounds=50 print=1";
    let output = run_in_mount_namespace(
        &project,
        mounts,
        steps,
        "-o small/capture --trace turn",
        "cp -r small/capture .",
    );
    assert_eq!((output.status, output.stdout.lines().last()), (1, Some("5000")), "{}", output.stderr);
    assert_contains_all(output.stderr, &["No space left", "raised 5,000 times"]);
    let report = project.read_report("capture");
    assert_eq!(get_column(get_elements(&report["notices"]), "/kind"), json!(["damaged"]));
    assert!(report["errors"][0]["count"].as_u64() > Some(0));
    assert_contains_all(project.run_kernscope("trace capture --item 99").expect_success(), &["turn"]);
}

#[test]
fn unwritable_output_directory_is_reported_before_the_program_starts() {
    for (flags, cause) in [("ro", "Read-only"), ("size=4k", "No space left")] {
        let mounts = format!(
            "mkdir locked && mount -t tmpfs -o {flags} none locked && (seq 9999 > locked/fill; true) 2> log"
        );
        let output =
            run_in_mount_namespace(&Project::new(SOURCE), &mounts, "@k print=1", "-o locked/capture", ":");
        assert_eq!((output.status, &*output.stdout), (2, ""));
        assert_contains_all(output.stderr, &["locked/capture", cause]);
    }
}

#[test]
fn run_works_with_a_small_dev_shm_and_a_full_cache() {
    let project = Project::new(SOURCE).with_driver(Driver::Pocl);
    let mounts = "mount -t tmpfs -o size=4k none /dev/shm && mkdir cache && mount -t tmpfs -o size=16k none cache \
        && export POCL_CACHE_DIR=$PWD/pocl XDG_CACHE_HOME=$PWD/cache";
    let output = run_in_mount_namespace(
        &project,
        mounts,
        "size=1000 group=10 n=100 @k print=1",
        "-o capture --trace turn",
        ":",
    );
    assert_eq!((output.status, &*output.stdout), (1, "1000\n"), "{}", output.stderr);
    assert_eq!(project.read_report("capture")["traces"]["kept"], 100_000);
}

#[test]
fn a_device_with_little_memory_gets_a_smaller_channel_or_none() {
    let project = Project::new(SOURCE).with_driver(Driver::Oclgrind);
    let sites: String = (0..2000).map(|site| format!("KS_CHECK(n != {site}, n, n, n);")).collect();
    let project = project
        .with_file("large.cl", format!("kernel void k(global int *out, int n) {{ {sites} out[0] = 7; }}"));
    for transport in TRANSPORTS {
        let run_with_small_memory = |steps| {
            let options = format!("--trace turn {transport}");
            Run::from_command(
                project.make_host_command(steps).env("OCLGRIND_GLOBAL_MEM_SIZE", "131072"),
                &add_default_timeout(&options),
            )
        };
        let small_channel_run = run_with_small_memory("size=100 group=4 n=60 @k print=1");
        assert_eq!(
            (&*small_channel_run.output.stdout, small_channel_run.read_error_counts()),
            ("100\n", json!({"Last": 100}))
        );
        let [kept_count, dropped_count] = small_channel_run.read_trace_counts();
        assert_eq!((kept_count + dropped_count, kept_count.min(dropped_count) > 0), (6000, true));
        let no_channel_run = run_with_small_memory("add=large.cl @k print=1");
        assert_eq!((no_channel_run.output.status, &*no_channel_run.output.stdout), (1, "7\n"));
        assert_contains_all(no_channel_run.read_notices("uninstrumented"), &["no channel", "131072"]);
    }
}

/// Writes through the hidden argument, to simulate a stray pointer. The source pass rejects that argument's name, so
/// only the driver is told what `STRAY_POINTER` is.
const CHANNEL_OVERWRITE_SOURCE: &str = r#"
void report(int n) { KS_RAISE(Seen); KS_RAISE_CODE(n); KS_TRACE(turn, 3, n); }
int overwrite(global uint *words, int n) {
    for (uint at = 0; at < 5000; at++) words[at] = n == 2 ? at * 2654435761u : n;
    return 1;
}
kernel void wild(global int *out, int n) {
    report(1);
    KS_ASSERT(overwrite(STRAY_POINTER, n));
    report(2);
    out[0]++;
}
kernel void tame(global int *out, int n) { KS_RAISE(After); out[0]++; }"#;

#[test]
fn channel_overwrite_is_detected_and_affects_nothing_else() {
    let project = Project::new(CHANNEL_OVERWRITE_SOURCE)
        .with_driver(Driver::Pocl)
        .with_file("kernscope.toml", "[errors.Mild]\ncode = 2\nseverity = 'warning'");
    for (transport, pattern) in
        TRANSPORTS.into_iter().flat_map(|transport| [0, 1, 2, -1, 0x4242_4242].map(|n| (transport, n)))
    {
        let mut command = project.make_host_command(&format!("n={pattern} @wild finish @tame print=1"));
        command.env("POCL_EXTRA_BUILD_FLAGS", "-DSTRAY_POINTER=ks_channel");
        let run = Run::from_command(&command, &add_default_timeout(&format!("--item 1,3 {transport}")));
        assert_eq!(
            (run.output.status, &*run.output.stdout),
            (1, "2\n"),
            "{pattern} {transport}: {}",
            run.output.stderr
        );
        assert_contains_all(run.read_notices("damaged"), &["overwritten"]);
        assert_eq!(run.find_error("After")["count"], 1, "{pattern} {transport}");
    }
}

#[test]
fn one_work_items_errors_are_counted_past_2_to_the_32() {
    let source = "kernel void k(global int *out, int n) { for (ulong turn = 0; turn < (1ul << 32) + n; turn++) KS_RAISE(Many); }";
    let run = Project::new(source).with_driver(Driver::Pocl).run_checked("n=1000 @k", "--timeout 900");
    assert_eq!(run.read_error_counts(), json!({"Many": (1u64 << 32) + 1000}));
    assert_eq!(
        (get_elements(&run.find_error("Many")["samples"]).len(), run.read_report_list("notices")),
        (256, vec![])
    );
}

#[test]
fn memory_stays_flat_through_a_flood_of_commands_from_eight_threads() {
    let command_count: u64 =
        std::env::var("KERNSCOPE_TEST_FLOOD").map_or(400_000, |count| count.parse().unwrap());
    let mut host =
        make_command(compile_program("flood.c", &["-lOpenCL", "-pthread"]), &[&command_count.to_string()]);
    let run = Run::from_command(
        Driver::from_capability(Capability::FastExecution).configure_command(&mut host),
        &add_default_timeout("--timeout 3000"),
    );
    assert_eq!(run.output.status, 0, "{}", run.output.stderr);
    let memory_kib: Vec<u64> =
        run.output.stdout.split_whitespace().map(|word| word.parse().unwrap()).collect();
    // The supervisor may copy a whole 4 MiB ring buffer. Retaining 40 bytes per command would exceed this tolerance.
    let tolerance_kib = 12 << 10;
    assert!(
        memory_kib[18] < memory_kib[2] + tolerance_kib && memory_kib[19] < memory_kib[3] + tolerance_kib,
        "{}",
        run.output.stdout
    );
    assert_eq!(run.read_report_list("kernels")[0]["count"], command_count / 2);
    assert_eq!(
        (run.read_report_list("leaks"), run.read_report_list("unfinished"), run.read_report_list("notices")),
        (vec![], vec![], vec![])
    );
}
