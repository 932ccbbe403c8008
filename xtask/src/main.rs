//! The project's tasks. Each installs what it needs first.

mod bundle;
mod lint;
mod package;
mod setup;

use std::path::Path;

use anyhow::{Result, bail};
use xshell::{Shell, cmd};

const USAGE: &str = "usage: cargo xtask TASK

  demo   build the command, and run its demo
  test   run the linters and every test
  bench [PARTS]  time each feature against its baseline
  bundle  pack the tests and the benchmark for a machine with an NVIDIA GPU
  lint   run the linters
  setup  install what the tests need
  package [--check]  build the tarball and the wheel; or test each installation method on the last commit";

fn main() -> Result<()> {
    let shell = Shell::new()?;
    shell.change_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(".."));
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let Some((task, task_arguments)) = arguments.split_first() else { bail!(USAGE) };
    match task.as_str() {
        "demo" => {
            setup::install_demo_dependencies(&shell)?;
            cmd!(shell, "cargo run --release -- demo").run()?;
        }
        "test" => {
            setup::install_test_dependencies(&shell)?;
            lint::run_linters(&shell)?;
            let artifacts = xtask::build_programs()?;
            cmd!(shell, "cargo test --release --workspace --all-features --no-fail-fast {task_arguments...}")
                .run()?;
            if task_arguments.is_empty() {
                package::build_distribution(&shell, &artifacts)?;
                bundle::build_bundle(&shell)?;
                cmd!(shell, "target/bundle/run-bundle.sh cpu").run()?;
            }
        }
        "bench" => {
            setup::install_benchmark_dependencies(&shell)?;
            let benchmark = &xtask::build_programs()?["kernscope-bench"];
            cmd!(shell, "{benchmark} {task_arguments...}").run()?;
        }
        "bundle" => setup::install_test_dependencies(&shell).and_then(|()| bundle::build_bundle(&shell))?,
        "lint" => setup::install_test_dependencies(&shell).and_then(|()| lint::run_linters(&shell))?,
        "setup" => setup::install_test_dependencies(&shell)?,
        "package" if task_arguments.is_empty() => {
            package::build_distribution(&shell, &xtask::build_products()?)?
        }
        // pip calls this, through build_backend.py.
        "wheel" if let [directory, python] = task_arguments => {
            let wheel =
                xtask::wheel::build_wheel(&shell, &xtask::build_products()?, python, directory.as_ref())?;
            println!("{}", wheel.display());
        }
        "package" if task_arguments == ["--check"] => package::check_installations(&shell)?,
        _ => bail!(USAGE),
    }
    Ok(())
}
