//! Assembles the Python wheel: the command, the package with its extension module, and the pytest plugin.

use std::env::consts::ARCH;
use std::path::{Path, PathBuf};

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::artifacts::{Artifacts, EXTENSION_MODULE};

pub const LICENCES: [&str; 2] = ["LICENSE-APACHE", "LICENSE-MIT"];
const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "bash-completion/completions/kernscope"),
    ("fish", "fish/vendor_completions.d/kernscope.fish"),
    ("zsh", "zsh/site-functions/_kernscope"),
];

/// Writes the man pages and shell completions under `share`.
pub fn write_share_directory(shell: &Shell, command: &Path, share: &Path) -> Result<()> {
    cmd!(shell, "{command} man {share}/man/man1").quiet().run()?;
    for (kind, file) in COMPLETIONS {
        shell.write_file(share.join(file), cmd!(shell, "{command} completions {kind}").read()? + "\n")?;
    }
    Ok(())
}

fn write_metadata(shell: &Shell, directory: &Path, tag: &str) -> Result<()> {
    let mut metadata = format!(
        "Metadata-Version: 2.4\nName: kernscope\nVersion: {}\nLicense-Expression: {}\nRequires-Python: >=3.10\n\
        Summary: Errors, traces and events from GPU kernels\nDescription-Content-Type: text/markdown\n",
        env!("CARGO_PKG_VERSION"),
        env!("CARGO_PKG_LICENSE")
    );
    for licence in LICENCES {
        shell.copy_file(licence, shell.create_dir(directory.join("licenses"))?)?;
        metadata += &format!("License-File: {licence}\n");
    }
    shell.write_file(directory.join("METADATA"), format!("{metadata}\n{}", shell.read_file("README.md")?))?;
    shell.write_file(
        directory.join("entry_points.txt"),
        "[pytest11]\nkernscope = kernscope.pytest_plugin\n",
    )?;
    let wheel_metadata =
        format!("Wheel-Version: 1.0\nGenerator: xtask\nRoot-Is-Purelib: false\nTag: {tag}\n");
    Ok(shell.write_file(directory.join("WHEEL"), wheel_metadata)?)
}

/// `shell` must be in the checkout, and `python` must be able to import the package `wheel`.
pub fn build_wheel(
    shell: &Shell,
    artifacts: &Artifacts,
    python: &str,
    output_directory: &Path,
) -> Result<PathBuf> {
    // A program runs with the C library that it was linked against, or any later one.
    let glibc = cmd!(shell, "getconf GNU_LIBC_VERSION").read()?.replace("glibc ", "").replace('.', "_");
    let tag = format!("cp310-abi3-manylinux_{glibc}_{ARCH}");
    let name = concat!("kernscope-", env!("CARGO_PKG_VERSION"));
    let staging = shell.create_temp_dir()?;
    let root = staging.path();

    let data = root.join(format!("{name}.data"));
    shell.copy_file(&artifacts["kernscope"], shell.create_dir(data.join("scripts"))?)?;
    write_share_directory(shell, &artifacts["kernscope"], &data.join("data/share"))?;
    let package = shell.create_dir(root.join("kernscope"))?;
    for file in shell.read_dir("crates/python/kernscope")?.into_iter().filter(|path| path.is_file()) {
        shell.copy_file(file, &package)?;
    }
    shell.copy_file(&artifacts[EXTENSION_MODULE], package.join("_native.abi3.so"))?;
    write_metadata(shell, &root.join(format!("{name}.dist-info")), &tag)?;

    let output_directory = shell.create_dir(output_directory)?;
    cmd!(shell, "{python} -m wheel pack {root} --dest-dir {output_directory}")
        .quiet()
        .ignore_stdout()
        .run()?;
    Ok(output_directory.join(format!("{name}-{tag}.whl")))
}
