//! Builds a bundle that tests and benchmarks every back end on a machine with an NVIDIA GPU, no Rust and no network.

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

const DIRECTORY: &str = "target/bundle";
const ARCHIVE: &str = "target/kernscope-bundle.tar.xz";
/// Where the tests and the benchmark build the SDK and their C, C++ and CUDA programs.
const TEST_OUTPUT: &str = "target/test-output";
const MAX_BYTES: u64 = 60 << 20;
/// The GPU's drivers may come without their loaders.
const LOADERS: [&str; 2] = ["libOpenCL.so.1", "libvulkan.so.1"];

pub fn build_bundle(shell: &Shell) -> Result<()> {
    let mut executables = xtask::build_programs()?;
    executables.extend(xtask::build_targets(&["--test", "backends"])?);
    executables.retain(|name, _| !["xtask", xtask::EXTENSION_MODULE].contains(&name.as_str()));

    let benchmark = &executables["kernscope-bench"];
    let tests = &executables["backends"];
    // No title contains "nothing", so the benchmark builds its programs and times none.
    cmd!(shell, "{benchmark} c-opencl host cuda stand-in --only nothing").ignore_stdout().run()?;
    // These tests build the C, C++ and CUDA programs as a side effect.
    cmd!(shell, "{tests} --quiet aligner:: c_family:: handled:: nvcc_").ignore_stdout().run()?;

    shell.remove_path(DIRECTORY)?;
    shell.create_dir(DIRECTORY)?;
    cmd!(shell, "cp -r {TEST_OUTPUT}/programs {TEST_OUTPUT}/sdk/lib xtask/run-bundle.sh {DIRECTORY}")
        .run()?;
    for (name, path) in executables {
        cmd!(shell, "strip {path} -o {DIRECTORY}/{name}").quiet().run()?;
    }
    for loader in LOADERS {
        let path = cmd!(shell, "cc -print-file-name={loader}").read()?;
        shell.copy_file(path, format!("{DIRECTORY}/lib/{loader}"))?;
    }

    cmd!(shell, "tar --create --xz --file {ARCHIVE} -C target bundle").env("XZ_OPT", "-1 -T0").run()?;
    let bytes = shell.current_dir().join(ARCHIVE).metadata()?.len();
    ensure!(bytes < MAX_BYTES, "{ARCHIVE} has {bytes} bytes, and the limit is {MAX_BYTES}");
    eprintln!("{ARCHIVE} has {} MiB. Unpack it, and run bundle/run-bundle.sh.", bytes >> 20);
    Ok(())
}
