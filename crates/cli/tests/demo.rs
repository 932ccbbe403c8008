//! `kernscope demo` and `kernscope doctor`, which need no user program.

mod support;

use support::{KERNSCOPE, create_temp_directory, make_command, run_command, run_kernscope};

#[test]
fn demo_prints_an_automatic_finding_then_the_error_and_the_item_trace_of_a_failing_read() {
    let text = run_kernscope(&["demo"]).expect_success();
    let first_error = text.lines().find(|line| line.starts_with("error["));
    assert_eq!(
        first_error,
        Some("error[OutOfBoundsWrite]: wrote outside `bins` 9 times in 1 launch of `histogram`")
    );
    assert!(text.contains("error[HitOverflow]: raised 3 times in 1 launch of `locate`"), "{text}");
    for stage in ["select", "locate", "score", "score.bad", "score.info", "reduce", "traceback"] {
        assert!(text.contains(&format!("item 756  {stage} ")), "{stage} is missing from {text}");
    }
}

#[test]
fn executable_works_when_copied_without_other_files() {
    let directory = create_temp_directory();
    let copy = directory.path().join("kernscope");
    run_command(make_command("cp", &[KERNSCOPE]).arg(&copy)).expect_success();
    let text =
        run_command(make_command(copy, &["doctor"]).env("XDG_CACHE_HOME", directory.path())).expect_success();
    assert!(text.contains("transport: shared") && !text.contains("FAILS"), "{text}");
}

#[test]
fn doctor_names_the_package_to_install_without_a_driver() {
    let empty_vendors_directory = create_temp_directory();
    let output = run_command(
        make_command(KERNSCOPE, &["doctor"]).env("OCL_ICD_VENDORS", empty_vendors_directory.path()),
    );
    assert!(output.status == 1 && output.stdout.contains("pocl-opencl-icd"), "{output:?}");
}
