//! Builds the tarball and the Python wheel, and tests each installation method.

use std::env::consts::ARCH;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};
use xtask::Artifacts;
use xtask::wheel::{LICENCES, build_wheel, write_share_directory};

use crate::setup;

const OUTPUT_DIRECTORY: &str = "target/dist";

const CONSUMER_SOURCE: &str = r#"fn main() -> Result<(), kernscope::Error> {
    let (reports, row) = (kernscope::host::reports()?, 9);
    kernscope::ks_raise!(Overflow, row);
    println!("{}", reports.wait()?.check().unwrap_err());
    Ok(())
}
"#;

fn build_tarball(shell: &Shell, command: &Path, version: &str, output_directory: &Path) -> Result<PathBuf> {
    let (name, staging) = (format!("kernscope-{version}-{ARCH}-linux"), shell.create_temp_dir()?);
    let (parent, root) = (staging.path(), staging.path().join(&name));
    shell.copy_file(command, shell.create_dir(root.join("bin"))?)?;
    write_share_directory(shell, command, &root.join("share"))?;
    let manual = shell.create_dir(root.join("share/doc/kernscope"))?;
    cmd!(shell, "cp -r README.md CHANGELOG.md docs {LICENCES...} {manual}").quiet().run()?;
    let file = output_directory.join(format!("{name}.tar.gz"));
    cmd!(shell, "tar --create --gzip --sort=name --owner=0 --group=0 --file {file} -C {parent} {name}")
        .run()?;
    Ok(file)
}

pub fn build_distribution(shell: &Shell, artifacts: &Artifacts) -> Result<()> {
    let _environment_guard = shell.push_env("PYTHONPATH", setup::install_packaging_dependencies(shell)?);
    let output_directory = shell.create_dir(OUTPUT_DIRECTORY)?;
    let tarball =
        build_tarball(shell, &artifacts["kernscope"], env!("CARGO_PKG_VERSION"), &output_directory)?;
    let wheel = build_wheel(shell, artifacts, "/usr/bin/python3", &output_directory)?;
    println!("{}\n{}", tarball.display(), wheel.display());
    Ok(())
}

/// Packages each crate that the library depends on, and verifies that it builds from its package.
fn package_library(shell: &Shell) -> Result<()> {
    let tree =
        cmd!(shell, "cargo tree --package kernscope --all-features --edges no-dev --prefix none").read()?;
    let names =
        tree.lines().filter_map(|line| line.split(' ').next().filter(|name| name.starts_with("kernscope")));
    let package_flags = std::collections::BTreeSet::from_iter(names.map(|name| format!("--package={name}")));
    Ok(cmd!(shell, "cargo package --locked {package_flags...}").run()?)
}

fn check_library_consumer(shell: &Shell, url: &str) -> Result<()> {
    cmd!(shell, "cargo new --quiet --vcs none user").run()?;
    let _directory_guard = shell.push_dir("user");
    cmd!(shell, "cargo add --quiet kernscope --git {url}").run()?;
    shell.write_file("src/main.rs", CONSUMER_SOURCE)?;
    let stdout = cmd!(shell, "cargo run --release").read()?;
    ensure!(stdout.contains("Overflow"), "a crate that uses the library printed: {stdout}");
    Ok(())
}

/// Creates a `CARGO_HOME` that shares the user's download cache and configuration. Unpacked sources are not shared,
/// since cargo would reuse a crate of the same version from an earlier check.
fn create_private_cargo_home(shell: &Shell, directory: &Path) -> Result<PathBuf> {
    let default_home =
        shell.var_os("CARGO_HOME").map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(".cargo")));
    let (default_home, private_home) = (
        default_home.context("cannot find cargo's home directory; set CARGO_HOME")?,
        shell.create_dir(directory)?,
    );
    shell.create_dir(private_home.join("registry"))?;
    let shared = ["registry/cache", "registry/index", "config.toml"];
    for name in shared.into_iter().filter(|name| default_home.join(name).exists()) {
        std::os::unix::fs::symlink(default_home.join(name), private_home.join(name))?;
    }
    Ok(private_home)
}

/// Installs the last commit from a clone by every method, removes the clone, and runs each installation's demo.
pub fn check_installations(shell: &Shell) -> Result<()> {
    setup::install_demo_dependencies(shell)?;
    let checkout = shell.current_dir();
    let temp_directory = shell.create_temp_dir()?;
    let _directory_guard = shell.push_dir(temp_directory.path());
    let (clone, home) =
        (temp_directory.path().join("clone"), create_private_cargo_home(shell, "cargo-home".as_ref())?);
    let (url, _environment_guard) =
        (format!("file://{}", clone.display()), shell.push_env("CARGO_HOME", &home));
    cmd!(shell, "git clone --quiet {checkout} {clone}").run()?;

    let clone_directory_guard = shell.push_dir(&clone);
    let paths = cmd!(shell, "cargo xtask package").read()?;
    let [wheel, tarball] =
        [0, 1].map(|index| paths.lines().rev().nth(index).map(PathBuf::from).unwrap_or_default());
    cmd!(shell, "cp {tarball} {wheel} ..").run()?;
    let [wheel, tarball] =
        [wheel, tarball].map(|path| temp_directory.path().join(path.file_name().unwrap_or_default()));
    package_library(shell)?;
    drop(clone_directory_guard);
    check_library_consumer(shell, &url)?;
    cmd!(shell, "cargo install --locked --git {url} kernscope-cli --root from-git").run()?;
    cmd!(shell, "python3 -m pip install --quiet --target from-pip-git git+{url}").run()?;
    [clone, home].iter().try_for_each(|directory| shell.remove_path(directory))?;

    cmd!(shell, "tar --extract --file {tarball} --one-top-level=from-tarball --strip-components=1").run()?;
    cmd!(shell, "python3 -m pip install --quiet --no-index --target from-wheel {wheel}").run()?;
    for directory in ["from-pip-git", "from-wheel"] {
        cmd!(shell, "python3 -c 'import kernscope; kernscope.start()'").env("PYTHONPATH", directory).run()?;
    }
    for installed in ["from-git", "from-pip-git", "from-tarball", "from-wheel"]
        .map(|name| temp_directory.path().join(name))
    {
        let demo = cmd!(shell, "{installed}/bin/kernscope demo")
            .env("XDG_CACHE_HOME", installed.join("cache"))
            .read()?;
        ensure!(demo.contains("error["), "the demo of {} printed: {demo}", installed.display());
    }
    println!("Each installation ran the demo after its source was removed.");
    Ok(())
}
