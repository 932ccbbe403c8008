//! The library and the C interface. Tests that need an NVIDIA GPU are ignored here, and run by the bundle.

mod aligner;
mod c_family;
mod compilers;
mod compilers_disabled;
mod cuda;
mod cuda_interception;
mod cuda_snapshots;
mod cuda_stand_in;
mod handled;
mod hip;
mod host;
mod manual;
mod opencl;
mod python;
mod trace_sites;
mod wgpu;
mod wgpu_checks;

/// Runs `test` in a child process, to isolate process-wide state. Returns the child's output in the parent, and `None`
/// in the child.
fn run_in_subprocess(test: impl FnOnce()) -> Option<std::process::Output> {
    run_in_subprocess_with_environment(&[], test)
}

fn run_in_subprocess_with_environment(
    environment: &[(&str, std::path::PathBuf)],
    test: impl FnOnce(),
) -> Option<std::process::Output> {
    let name = std::thread::current().name().unwrap().to_owned();
    if std::env::var("KERNSCOPE_TEST").is_ok_and(|selected_test| selected_test == name) {
        test();
        return None;
    }
    let mut command = std::process::Command::new(std::env::current_exe().unwrap());
    let (toolkit, inherited_library_path) =
        (kernscope_tests::get_cuda_toolkit_directory(), std::env::var("LD_LIBRARY_PATH").unwrap_or_default());
    let library_path = format!("{}/lib:{inherited_library_path}", toolkit.display());
    command
        .args(["--exact", &name, "--include-ignored"])
        .envs(environment.iter().cloned())
        .env("KERNSCOPE_TEST", &name)
        .env("LD_LIBRARY_PATH", library_path);
    let output = kernscope_tests::run_successfully(&mut command);
    assert!(kernscope_tests::decode_utf8(&output.stdout).contains("1 passed"));
    Some(output)
}
