//! Each language's formatter and linter.

use anyhow::Result;
use xshell::{Shell, cmd};

fn list_tracked_files(shell: &Shell, globs: &[&str]) -> Result<Vec<String>> {
    Ok(cmd!(shell, "git ls-files {globs...}").read()?.lines().map(String::from).collect())
}

pub fn run_linters(shell: &Shell) -> Result<()> {
    cmd!(shell, "cargo fmt --all --check").run()?;
    cmd!(shell, "cargo clippy --release --workspace --all-features --all-targets -- -D warnings").run()?;
    let c_family = list_tracked_files(shell, &["*.c", "*.cpp", "*.cu", "*.h"])?;
    cmd!(shell, "clang-format --dry-run --Werror {c_family...}").run()?;
    let scripts = list_tracked_files(shell, &[".ci/run", "*.sh"])?;
    cmd!(shell, "shellcheck {scripts...}").run()?;
    cmd!(shell, "target/tools/python/bin/ruff check --no-cache .").run()?;
    cmd!(shell, "/usr/bin/python3 -m mypy --strict --cache-dir target/mypy xtask crates/python/kernscope")
        .env("PYTHONPATH", "target/tools/python:target/tools/rattler:target/tools/dataframes")
        .run()?;
    let (javascript, modules) = (list_tracked_files(shell, &["*.js", "*.cjs"])?, "target/tools/node_modules");
    cmd!(shell, "{modules}/.bin/eslint {javascript...}").env("NODE_PATH", modules).run()?;
    cmd!(shell, "{modules}/.bin/tsc").run()?;
    Ok(())
}
