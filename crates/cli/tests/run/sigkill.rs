//! Sends SIGKILL at random times. The same invariants must hold for every timing.

use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

use crate::support::drivers::Driver;
use crate::support::interactive::InteractiveRun;
use crate::support::project::Project;
use crate::support::{ProcessOutput, get_column, get_elements, run_command};

const SOURCE: &str =
    "kernel void k(global int *out, int n) { KS_RAISE(Each); KS_TRACE(each, 1); atomic_inc(out); }";
const STEPS: &str = "size=4 rounds=300 print=1";
const ITERATION_COUNT: u32 = 100;

/// Starts `ITERATION_COUNT` runs. Calls `kill` on each after a random fraction of a full run's duration, then `check`
/// on its result.
fn kill_at_random_times(
    seed: u64,
    kill: impl Fn(&InteractiveRun),
    check: impl Fn(&Project, &str, ProcessOutput),
) {
    let project = Project::new(SOURCE).with_driver(Driver::Pocl);
    let make_supervised_command =
        |capture: &str| project.make_run_command(STEPS, &format!("-o {capture} --trace each --timeout 100"));
    // The first run may have to compile.
    let [_, run_duration] = ["cold", "warm"].map(|capture| {
        let started = Instant::now();
        assert_eq!(run_command(&mut make_supervised_command(capture)).status, 1);
        started.elapsed().min(Duration::from_secs(2))
    });
    let mut random = fastrand::Rng::with_seed(seed);
    for iteration in 0..ITERATION_COUNT {
        let capture = format!("capture{iteration}");
        let process = InteractiveRun::spawn(make_supervised_command(&capture));
        std::thread::sleep(run_duration.mul_f64(random.f64()));
        kill(&process);
        check(&project, &capture, process.wait_for_exit());
    }
}

fn count_errors(report: &Value) -> u64 {
    get_elements(&report["errors"]).iter().map(|error| error["count"].as_u64().unwrap()).sum()
}

#[test]
fn a_killed_program_loses_nothing_that_its_kernels_wrote() {
    let kill_program = |process: &InteractiveRun| {
        let children =
            std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", process.get_pid())).unwrap();
        for child in children.split_whitespace() {
            kill(Pid::from_raw(child.parse().unwrap()), Signal::SIGKILL).ok();
        }
    };
    kill_at_random_times(1, kill_program, |project, capture, output| {
        assert!([1, 137].contains(&output.status), "{output:?}");
        let (report, round_count) =
            (project.read_report(capture), output.stdout.lines().count().min(300) as u64);
        for count in [count_errors(&report), report["traces"]["kept"].as_u64().unwrap()] {
            assert!(
                (4 * round_count..=4 * round_count + 4).contains(&count),
                "{count} after {round_count} rounds: {}",
                output.stderr
            );
        }
        assert!(
            !output.stderr.contains("damaged") && get_elements(&report["leaks"]).is_empty(),
            "{}",
            output.stderr
        );
    });
}

#[test]
fn killed_supervisor_leaves_the_program_running_and_the_capture_readable() {
    kill_at_random_times(
        2,
        |process| process.send_signal(Signal::SIGKILL),
        |project, capture, output| {
            if !project.get_path(capture).join("run.kscope").exists() {
                return assert_eq!(output.stdout, "", "the program starts after its capture");
            }
            let report = project.read_report(capture);
            let never_started = output.stdout.is_empty()
                && !output.stderr.contains("kernscope")
                && get_elements(&report["processes"]).is_empty();
            assert!(never_started || output.stdout.ends_with("\n300\n1200\n"), "{output:?}");
            let has_damage_notice = get_elements(&get_column(get_elements(&report["notices"]), "/kind"))
                .contains(&"damaged".into());
            assert!(has_damage_notice || count_errors(&report) == 1200, "{report}");
            project.run_kernscope(&format!("trace {capture}")).expect_success();
        },
    );
}

#[test]
fn program_started_after_its_supervisor_exited_still_builds_its_kernels() {
    let project = Project::new(format!("#include \"kernscope.h\"\n{SOURCE}"));
    let mut run = project.make_command(crate::support::KERNSCOPE, "run -- sh -c");
    run.arg("echo started; read go; \"$0\" size=4 @k print=1")
        .arg(project.make_host_command("").get_program());
    let mut process = InteractiveRun::spawn(run);
    assert_eq!(process.read_stdout_line(), "started");
    process.kill_and_wait();
    process.resume_program();
    let output = process.wait_for_exit();
    assert_eq!(output.stdout, "4\n", "{}", output.stderr);
    assert!(output.stderr.contains("not recorded"), "{}", output.stderr);
}
