//! Multi-rank jobs that write one capture.

use std::process::Command;

use serde_json::{Value, json};

use crate::generated::TempCapture;
use crate::support::project::Project;
use crate::support::{KERNSCOPE, ProcessOutput, assert_contains_all, get_column, get_elements, run_command};

const SOURCE: &str = "kernel void k(global int *out, int n) {
    if (n % 2) KS_RAISE(Odd, n);
    KS_TRACE(rank, get_global_id(0), n);
}";

/// Starts a rank through `launcher`. Its kernel receives the value of the environment variable `rank_variable`.
fn launch_rank(
    project: &Project,
    mut launcher: Command,
    rank_variable: &str,
    options: &str,
) -> ProcessOutput {
    let supervised_command = project.make_run_command("size=2", &format!("--timeout 200 {options}"));
    launcher.args(["sh", "-c", &format!(r#"exec "$@" n=${rank_variable} @k"#), "sh"]);
    run_command(launcher.arg(supervised_command.get_program()).args(supervised_command.get_args()))
}

fn run_with_mpirun(project: &Project, rank_count: u32, options: &str) -> ProcessOutput {
    let mut mpirun = project.make_command("mpirun", &format!("--oversubscribe -n {rank_count}"));
    mpirun.env("OMPI_ALLOW_RUN_AS_ROOT", "1").env("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1");
    launch_rank(project, mpirun, "OMPI_COMM_WORLD_RANK", options)
}

fn read_json_output(project: &Project, arguments: &str) -> Value {
    serde_json::from_str(&project.run_kernscope(arguments).expect_success()).unwrap()
}

#[test]
fn open_mpi_ranks_write_one_capture() {
    let project = Project::new(SOURCE);
    let job = run_with_mpirun(&project, 8, "-o job --trace rank");
    assert!(job.status == 0 && !job.stderr.contains("the capture is in"), "{job:?}");
    assert_contains_all(job.stderr, &["kernscope, rank 3: error[Odd]"]);

    let report = read_json_output(&project, "report job --format json");
    assert_eq!(get_column(get_elements(&report["processes"]), "/rank"), json!([0, 1, 2, 3, 4, 5, 6, 7]));
    assert_eq!(
        (&report["errors"][0]["count"], &report["errors"][0]["ranks"]),
        (&json!(8), &json!([1, 3, 5, 7]))
    );
    assert_contains_all(project.run_kernscope("report job").expect_success(), &["on ranks 1, 3, 5, 7"]);
    let exit_statuses = ["", "--rank 2", "--rank 3", "--rank 8"]
        .map(|rank| project.run_kernscope(&format!("report job --fail-on errors {rank}")).status);
    assert_eq!(exit_statuses, [1, 0, 1, 2]);
    assert_eq!(
        read_json_output(&project, "trace job --rank 6 --item 1 --format jsonl")["values"],
        json!({"n": 6})
    );
    assert_eq!(read_json_output(&project, "events job --rank 4 --format jsonl")["rank"], 4);

    let second_job = run_with_mpirun(&project, 2, "-o job");
    assert!(second_job.status == 2 && second_job.stderr.contains("already contains"), "{second_job:?}");
    assert_eq!(read_json_output(&project, "report job --format json"), report);
}

#[test]
fn ranks_without_an_output_directory_choose_the_same_one() {
    let project = Project::new(SOURCE);
    for rank_count in [3, 2] {
        run_with_mpirun(&project, rank_count, "").expect_success();
        assert_eq!(
            get_elements(&read_json_output(&project, "report --format json")["processes"]).len(),
            rank_count as usize
        );
    }
}

#[test]
fn slurm_variables_identify_a_job_step() {
    let project = Project::new(SOURCE);
    let run_task = |step: u32, rank: u32| {
        let variables = format!("SLURM_JOB_ID=9 SLURM_STEP_ID={step} SLURM_PROCID={rank}");
        launch_rank(&project, project.make_command("env", &variables), "SLURM_PROCID", "-o job").status
    };
    assert_eq!([run_task(0, 1), run_task(0, 0), run_task(1, 2)], [0, 0, 2]);
    assert_contains_all(
        project.run_kernscope("report job").expect_success(),
        &["on rank 1\n", "in 2 processes"],
    );
}

#[test]
fn a_thousand_ranks_are_read_with_few_files_open() {
    let job = (0..1000).fold(TempCapture::new(), |job, rank| {
        job.with_run(Some(rank), 2, |run| {
            run.write_failing_launch(if (500..=502).contains(&rank) { 2 } else { 1 }, 300);
            run.write_traced_launch(10, |item| (item, [rank, 0, 0]));
        })
    });
    let run_reader =
        |reader: &str| job.run_shell(&format!("ulimit -n 32; kernscope {reader} CAPTURE")).expect_success();
    assert_contains_all(
        run_reader("report"),
        &[
            "299,100 times in 997 launches",
            "on ranks 0-499, 503-999",
            "on ranks 500-502",
            "in 1,000 processes",
        ],
    );
    let parse_rank = |line| serde_json::from_str::<Value>(line).unwrap()["values"]["a"].as_u64().unwrap();
    assert!(run_reader("trace --item 7 --format jsonl").lines().map(parse_rank).eq(0..1000));
    assert_eq!(run_reader("events --format jsonl").lines().count(), 2000);
    assert_contains_all(run_reader("diff CAPTURE"), &["10,000 items agree"]);
    assert_contains_all(run_reader("report --format html"), &["64 of 1,000 queues"]);
}

#[test]
fn empty_rank_file_does_not_prevent_the_job_report() {
    let job = (0..3).fold(TempCapture::new(), |job, rank| {
        job.with_run(Some(rank), 1, |run| run.write_failing_launch(1, 1))
    });
    std::fs::write(&job.list_files()[1], "").unwrap();
    assert_contains_all(
        job.run_reader("report").expect_success(),
        &["on ranks 0, 2", "notice[damaged]", "rank-000001"],
    );
}

/// Runs a kernel that fails if `n` is odd, with these environment variables, and returns the exit status.
fn run_with_variables(project: &Project, variables: &str, n: u32, options: &str) -> i32 {
    launch_rank(project, project.make_command("env", &format!("{variables} N={n}")), "N", options).status
}

#[test]
fn only_one_of_several_ranks_withholds_its_exit_status() {
    let cases = [
        ("SLURM_JOB_ID=1 SLURM_PROCID=0 SLURM_NTASKS=4", "", 1),
        ("SLURM_JOB_ID=1 SLURM_PROCID=0 SLURM_NTASKS=4 SLURM_STEP_ID=-5", "", 1),
        ("SLURM_JOB_ID=1 SLURM_PROCID=0 SLURM_NTASKS=4 SLURM_STEP_ID=4294967290", "", 1),
        ("SLURM_JOB_ID=1 SLURM_PROCID=0 SLURM_NTASKS=4 SLURM_STEP_ID=0 PMIX_RANK=0 SLURM_PTY_PORT=1", "", 1),
        ("SLURM_JOB_ID=1 SLURM_PROCID=0 SLURM_NTASKS=4 SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=1", "", 1),
        ("SLURM_JOB_ID=1 SLURM_PROCID=0 SLURM_NTASKS=4 SLURM_STEP_ID=0", "", 0),
        ("SLURM_JOB_ID=1 SLURM_PROCID=0 SLURM_NTASKS=4 SLURM_STEP_ID=0", "--fail-on errors", 1),
        ("SLURM_JOB_ID=1 SLURM_PROCID=0 PMI_RANK=1 PMI_SIZE=2 MPI_LOCALNRANKS=2", "", 0),
        ("RANK=1 WORLD_SIZE=2 TORCHELASTIC_RUN_ID=none", "", 0),
        ("RANK=1 WORLD_SIZE=2", "", 1),
        ("RANK=0 WORLD_SIZE=1 TORCHELASTIC_RUN_ID=none", "", 1),
        ("OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=1 PMIX_NAMESPACE=a", "", 1),
        ("PMI_ID=0 MPI_LOCALNRANKS=2", "", 0),
        ("PMI_ID=0 MPI_LOCALNRANKS=1", "", 1),
        ("PMIX_RANK=0 PMIX_NAMESPACE=b", "", 1),
        ("PMIX_RANK=1 PMIX_NAMESPACE=b", "", 0),
        ("SLURM_JOB_ID=1 SLURM_PROCID=1 SLURM_NTASKS=4 SLURM_STEP_ID=1 SLURM_PTY_PORT=1", "", 0),
    ];
    let project = Project::new(SOURCE);
    for (variables, options, expected) in cases {
        assert_eq!(run_with_variables(&project, variables, 1, options), expected, "{variables} {options}");
    }
}

const HYDRA: &str = "MPI_LOCALNRANKS=2 PMI_SIZE=2 PMI_RANK";
const TORCHRUN: &str = "TORCHELASTIC_RUN_ID=none MASTER_PORT=29500 LOCAL_WORLD_SIZE=2 WORLD_SIZE=2 RANK";
const TORCHRUN_ON_TWO_HOSTS: &str = "TORCHELASTIC_RUN_ID=none LOCAL_WORLD_SIZE=1 WORLD_SIZE=2 RANK";
const SLURM: &str = "SLURM_JOB_ID=1 SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=2 SLURM_PROCID";

/// Runs `script` in a new shell, which stands for a launcher. There `run RANK N` runs a kernel that fails if `N` is odd,
/// with the last of `variables` set to `RANK`.
fn run_launcher(project: &Project, variables: &str, options: &str, script: &str) {
    let supervised_command = project.make_run_command("size=2", &format!("--timeout 200 {options}"));
    let script =
        format!(r#"command=("$@"); run() {{ {variables}=$1 "${{command[@]}}" n=$2 @k; }}; {script}; exit"#);
    let mut bash = project.make_command("bash", "-e -c");
    bash.args([&script, "bash"]).arg(supervised_command.get_program()).args(supervised_command.get_args());
    run_command(&mut bash).expect_success();
}

/// Returns the rank of each process in `capture`, and the statuses of `report` for errors and for missing ranks.
fn summarize_job(project: &Project, capture: &str) -> (Value, [i32; 2]) {
    let get_status = |kind| project.run_kernscope(&format!("report {capture} --fail-on {kind}")).status;
    let ranks = get_column(get_elements(&project.read_report(capture)["processes"]), "/rank");
    (ranks, ["errors", "uninstrumented"].map(get_status))
}

#[test]
fn every_run_of_a_rank_is_kept_in_the_jobs_capture() {
    for variables in [HYDRA, TORCHRUN_ON_TWO_HOSTS, SLURM] {
        for (options, capture) in [("", ""), ("-o job", "job")] {
            let project = Project::new(SOURCE);
            let concurrent_runs = r#"bash -ec '"$@" & "$@"; wait $!' bash "$@" n=0 @k"#;
            let script = format!("run 0 1; run 0 0; {variables}=1 {concurrent_runs}");
            run_launcher(&project, variables, options, &script);
            assert_eq!(
                summarize_job(&project, capture),
                (json!([0, 0, 1, 1]), [1, 0]),
                "{variables} {options}"
            );
            assert_eq!(summarize_job(&project, &format!("{capture} --rank 1")), (json!([1, 1]), [0, 0]));
        }
    }
}

#[test]
fn two_runs_in_each_open_mpi_rank_are_one_capture() {
    let project = Project::new(SOURCE);
    let mut mpirun = project.make_command("mpirun", "--allow-run-as-root --oversubscribe -n 2 sh -c");
    mpirun.args([r#""$@" && "$@""#, "sh"]);
    launch_rank(&project, mpirun, "OMPI_COMM_WORLD_RANK", "").expect_success();
    assert_eq!(summarize_job(&project, ""), (json!([0, 0, 1, 1]), [1, 0]));
}

#[test]
fn jobs_with_the_same_variables_get_separate_captures() {
    for variables in [HYDRA, TORCHRUN, TORCHRUN_ON_TWO_HOSTS] {
        let project = Project::new(SOURCE);
        for (script, error_status) in
            [("run 0 0; run 1 0", 0), ("run 1 1; run 0 0", 1), ("run 0 0; run 1 0", 0)]
        {
            run_launcher(&project, variables, "", script);
            assert_eq!(summarize_job(&project, ""), (json!([0, 1]), [error_status, 0]), "{variables}");
        }
    }
}

#[test]
fn earlier_jobs_file_does_not_stand_in_for_a_missing_rank() {
    for variables in [HYDRA, TORCHRUN] {
        let project = Project::new(SOURCE);
        run_launcher(&project, variables, "", "run 0 0");
        assert_eq!(summarize_job(&project, "--rank 0"), (json!([0]), [0, 0]));
        run_launcher(&project, variables, "", "run 1 0");
        assert_eq!(summarize_job(&project, ""), (json!([1]), [0, 1]));

        run_launcher(&project, variables, "-o job", "run 0 0; run 1 0");
        run_launcher(&project, variables, "-o job", "run 1 1");
        assert_eq!(summarize_job(&project, "job"), (json!([0, 1, 1]), [1, 1]));
    }
}

#[test]
fn restarted_job_runs_again() {
    for (variables, restart) in [(SLURM, "SLURM_RESTART_COUNT=1"), (TORCHRUN, "TORCHELASTIC_RESTART_COUNT=1")]
    {
        let project = Project::new(SOURCE);
        let script = format!("run 0 0; run 1 0; export {restart}; run 0 1");
        run_launcher(&project, variables, "", &script);
        assert_eq!(summarize_job(&project, ""), (json!([0]), [1, 1]));
        run_launcher(&project, variables, "-o job", &script);
        assert_eq!(summarize_job(&project, "job"), (json!([0, 0, 1]), [1, 1]));
    }
}

#[test]
fn default_capture_is_not_an_earlier_jobs_after_a_rank_is_rejected_or_killed() {
    let project = Project::new(SOURCE);
    run_launcher(&project, SLURM, "-o job", "run 0 0; run 1 0");
    assert_eq!(run_with_variables(&project, &format!("{HYDRA}=0"), 1, "-o job"), 2);
    let report = project.run_kernscope("report");
    assert!(report.status == 2 && report.stderr.contains("could not create its capture"), "{report:?}");

    let mut rank = project.make_command("env", &format!("{HYDRA}=0"));
    rank.args([KERNSCOPE, "run", "-o", "killed", "--", "sh", "-c", "kill -KILL $PPID"]);
    assert_eq!(run_command(&mut rank).status, 137);
    assert_eq!(project.run_kernscope("report --fail-on uninstrumented").status, 1);
}

#[test]
fn inherited_slurm_variables_are_checked_against_the_step_daemon() {
    let project = Project::new(SOURCE);
    std::os::unix::fs::symlink("/bin/sh", project.get_path("slurmstepd")).unwrap();
    let run_task = |step_title: &str, variables: &str| {
        let mut daemon = project.make_command("setsid", "--wait ./slurmstepd -c");
        daemon.args([&format!(r#"{variables} {SLURM}=0 N=1 "$@"; exit $?"#), step_title]);
        launch_rank(&project, daemon, "N", "").status
    };
    assert_eq!([run_task("[2.batch]", ""), run_task("[1.0]", "SLURM_PTY_PORT=1")], [1, 0]);
}
