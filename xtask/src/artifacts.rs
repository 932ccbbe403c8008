//! Builds Cargo targets and returns their paths, for the tasks, the tests and the benchmark.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use cargo_metadata::Message;

/// The caller's own profile, so that `cargo test` without `--release` builds nothing twice.
const PROFILE: &str = if cfg!(debug_assertions) { "dev" } else { "release" };

/// The path of each executable and of the extension module, by the name of its target.
pub type Artifacts = BTreeMap<String, PathBuf>;

pub const EXTENSION_MODULE: &str = "kernscope_python";

fn run_cargo_build(arguments: &[&str]) -> Result<Artifacts> {
    let output = Command::new(env!("CARGO"))
        .args(["build", "--profile", PROFILE])
        .arg("--message-format=json-render-diagnostics")
        .args(arguments)
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .stderr(Stdio::inherit())
        .output()?;
    ensure!(output.status.success(), "cargo build {} failed", arguments.join(" "));

    let mut artifacts = Artifacts::new();
    for message in Message::parse_stream(&output.stdout[..]) {
        if let Message::CompilerArtifact(artifact) = message? {
            let module = artifact.filenames.into_iter().find(|_| artifact.target.name == EXTENSION_MODULE);
            artifacts.extend(artifact.executable.or(module).map(|path| (artifact.target.name, path.into())));
        }
    }
    Ok(artifacts)
}

/// Builds the `targets` of the workspace, such as `--bins`, if they are out of date.
pub fn build_targets(targets: &[&str]) -> Result<Artifacts> {
    run_cargo_build(&[&["--workspace", "--all-features"], targets].concat())
}

/// Builds the command, the extension module, the benchmark and the examples.
pub fn build_programs() -> Result<Artifacts> {
    build_targets(&["--lib", "--bins", "--examples"])
}

/// Builds only the command and the extension module.
pub fn build_products() -> Result<Artifacts> {
    run_cargo_build(&["--locked", "--package=kernscope-cli", "--package=kernscope-python"])
}
