//! Opens Kernscope's output in the viewers that users use.

use std::path::Path;

use serde_json::Value;

use crate::support::drivers::get_tool_directory;
use crate::support::{create_temp_directory, make_command, run_command};

/// Runs `script` from this directory on a file that holds `content`, and returns each line of JSON that it prints.
pub fn run_viewer(script: &str, file_name: &str, content: impl AsRef<[u8]>, steps: &[&str]) -> Vec<Value> {
    let (package_directory, directory) = (Path::new(env!("CARGO_MANIFEST_DIR")), create_temp_directory());
    let file = directory.path().join(file_name);
    std::fs::write(&file, content).unwrap();
    let mut node = make_command("node", &[]);
    node.arg(package_directory.join("tests/read/viewers").join(script)).arg(file).args(steps);
    node.env("NODE_PATH", get_tool_directory("node_modules"))
        .env("PYTHON_TOOLS", get_tool_directory("python"));
    run_command(&mut node).expect_success().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Runs the Python `script` from this directory in `directory`, and returns the JSON that it prints.
pub fn run_validator(script: &str, directory: impl AsRef<Path>, arguments: &[&str]) -> Value {
    let mut python = make_command("/usr/bin/python3", &[]);
    python.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/read/viewers").join(script)).args(arguments);
    python.env("PYTHONPATH", get_tool_directory("validators")).env("SCHEMAS", get_tool_directory("schemas"));
    serde_json::from_str(&run_command(python.current_dir(directory)).expect_success()).unwrap()
}
