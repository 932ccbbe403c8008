//! `kernscope clean`.

use crate::support::project::Project;
use crate::support::{KERNSCOPE, assert_contains_all, run_command};

#[test]
fn only_the_older_captures_are_deleted() {
    let project = Project::new("").with_file("kernscope-captures/notes/todo.txt", "");
    project.run_kernscope("run --fail-on none -o elsewhere -- true").expect_success();
    std::os::unix::fs::symlink("../elsewhere", project.get_path("kernscope-captures/link")).unwrap();
    for _ in 0..7 {
        project.run_kernscope("run --fail-on none -- true").expect_success();
    }

    assert_eq!(
        project.run_kernscope("clean").expect_success(),
        "kernscope-captures/0001-true\nkernscope-captures/0002-true\n"
    );
    assert_eq!(project.run_kernscope("clean").expect_success(), "");
    assert_eq!(project.run_kernscope("clean --keep 1").expect_success().lines().count(), 4);
    assert_eq!(project.run_kernscope("clean --keep 0").expect_success(), "kernscope-captures/0007-true\n");
    assert_eq!(project.get_path("kernscope-captures").read_dir().unwrap().count(), 2);
    assert!(project.get_path("kernscope-captures/link/run.kscope").exists());
}

#[test]
fn a_run_in_progress_keeps_its_capture() {
    let project = Project::new("");
    let output =
        run_command(project.make_command(KERNSCOPE, "run --").args([KERNSCOPE, "clean", "--keep", "0"]));
    assert_contains_all(
        output.stderr,
        &["kept kernscope-captures/0001-kernscope, as its run is in progress"],
    );
    assert!(project.get_path("kernscope-captures/0001-kernscope/run.kscope").exists());
}
