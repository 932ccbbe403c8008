//! Installs the wheel in a new virtual environment outside the checkout.

use std::process::Command;

use tempfile::TempDir;

use crate::{get_repository_path, run_successfully};

/// Returns a `PYTHONPATH` with these directories of `target/tools`.
fn join_tool_paths(names: &[&str]) -> std::ffi::OsString {
    std::env::join_paths(names.iter().map(|name| get_repository_path("target/tools").join(name))).unwrap()
}

/// Returns a `PYTHONPATH` with the packages that the tests and the benchmark use.
pub fn get_python_path() -> std::ffi::OsString {
    join_tool_paths(&["pyopencl", "dataframes", "validators"])
}

/// Returns the directory of the environment.
pub fn install_wheel() -> TempDir {
    let shell = xshell::Shell::new().unwrap();
    shell.change_dir(get_repository_path("."));
    shell.set_var("PYTHONPATH", join_tool_paths(&["wheel"]));
    let environment = tempfile::tempdir().unwrap();
    let artifacts = xtask::build_programs().unwrap();
    let wheel =
        xtask::wheel::build_wheel(&shell, &artifacts, "/usr/bin/python3", environment.path()).unwrap();

    run_successfully(
        Command::new("/usr/bin/python3").args(["-m", "venv", "--without-pip"]).arg(environment.path()),
    );
    let mut pip = Command::new("/usr/bin/python3");
    pip.args(["-m", "pip", "--python"]).arg(environment.path().join("bin/python"));
    run_successfully(pip.args(["install", "--quiet", "--no-index"]).arg(wheel));
    environment
}
