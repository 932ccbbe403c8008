//! Installs what is missing: Debian's packages on the system, and the rest under `target/tools`.

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

const DEMO_PACKAGES: &[&str] = &["gcc", "ocl-icd-libopencl1", "pocl-opencl-icd"];
const TEST_PACKAGES: &[&str] = &[
    "chromium",
    "clang-format",
    "clblast-tests",
    "clinfo",
    "clpeak",
    "cmake",
    "g++",
    "hashcat",
    "hipcc",
    "libvulkan1",
    "make",
    "mesa-opencl-icd",
    "mesa-vulkan-drivers",
    "mount",
    "ocl-icd-opencl-dev",
    "oclgrind",
    "opencl-clhpp-headers",
    "openmpi-bin",
    "piglit",
    "pkg-config",
    "python3-opencv",
    "python3-pip",
    "python3-pyopencl",
    "shellcheck",
    "util-linux",
];
/// NVIDIA's compilers, which need no GPU.
const CUDA_WHEELS: &[&str] = &["cuda-toolkit[nvcc,nvrtc,cudart,crt,nvvm,cccl]==13.5.1"];
const PYTHON_WHEELS: &[&str] = &["mypy==2.5.0", "ruff==0.17.9", "viztracer==1.1.1"];
const NODE_VERSION: u32 = 26;
const NODE_PACKAGES: &[&str] = &[
    "@eslint/js@10.0.1",
    "@types/node@26.6.13",
    "eslint@10.17.0",
    "globals@17.16.0",
    "playwright-core@1.66.1",
    "typescript@7.1.2",
];
/// They read the Parquet, SARIF and JUnit output in tests.
const VALIDATOR_WHEELS: &[&str] = &["duckdb==2.0.0", "jsonschema==4.26.0", "xmlschema==4.3.2"];
/// Tests take the SARIF and JUnit schemas from these, and run none of their code.
const SCHEMA_PACKAGES: &[&str] = &["@microsoft/sarif-multitool-linux@5.11.0", "mocha-junit-reporter@2.2.1"];
/// For the tests of the Python package.
const DATAFRAME_WHEELS: &[&str] =
    &["pandas==3.1.2", "polars==2.2.0", "pyarrow==27.0.0", "pytest==9.2.0", "pytest-xdist==3.9.0"];
/// This wheel brings an OpenCL loader of its own.
const PYOPENCL_WHEELS: &[&str] = &["pyopencl==2026.1.5", "mako==1.4.5"];

pub fn install_demo_dependencies(shell: &Shell) -> Result<()> {
    install_debian_packages(shell, DEMO_PACKAGES)
}

pub fn install_test_dependencies(shell: &Shell) -> Result<()> {
    install_debian_packages(shell, &[DEMO_PACKAGES, TEST_PACKAGES].concat())?;
    install_node_modules(shell)?;
    install_wheels(shell, "validators", VALIDATOR_WHEELS)?;
    install_wheels(shell, "dataframes", DATAFRAME_WHEELS)?;
    install_packaging_dependencies(shell)?;
    install_wheels(shell, "cuda", CUDA_WHEELS)?;
    install_wheels(shell, "pyopencl", PYOPENCL_WHEELS)?;
    install_conda_package(shell, "pocl7", "pocl-cpu=7.1")?;
    install_conda_package(shell, "intel", "intel-opencl-rt=2026.2.0")?;
    // Its frames are laid out differently from those of Debian's Python.
    install_conda_package(shell, "cpython", "python=3.15")?;
    install_wheels(shell, "python", PYTHON_WHEELS)
}

/// Debian 12's lavapipe executes both sides of every branch, so this also installs a newer one for the benchmark.
pub fn install_benchmark_dependencies(shell: &Shell) -> Result<()> {
    install_test_dependencies(shell).and_then(|()| install_conda_package(shell, "mesa", "mesa-lavapipe=26.2"))
}

/// Returns the directory that contains the Python package `wheel`.
pub fn install_packaging_dependencies(shell: &Shell) -> Result<std::path::PathBuf> {
    install_debian_packages(shell, &["python3-pip"])?;
    install_wheels(shell, "wheel", &["wheel==0.48.0"])?;
    Ok(shell.current_dir().join("target/tools/wheel"))
}

fn install_node_modules(shell: &Shell) -> Result<()> {
    let version = cmd!(shell, "node --version").read().unwrap_or_default();
    let major_version =
        version.trim_start_matches('v').split('.').next().and_then(|major| major.parse().ok());
    if major_version < Some(NODE_VERSION) {
        install_conda_package(shell, "node", &format!("nodejs={NODE_VERSION}"))?;
        let directory = shell.current_dir().join("target/tools/node/bin");
        shell.set_var("PATH", format!("{}:{}", directory.display(), shell.var("PATH")?));
    }
    install_if_outdated(shell, "node_modules", NODE_PACKAGES, |_| {
        Ok(cmd!(shell, "npm install --no-fund --no-audit --no-save --prefix target/tools {NODE_PACKAGES...}")
            .run()?)
    })?;
    install_if_outdated(shell, "schemas", SCHEMA_PACKAGES, |directory| {
        let options = ["--no-fund", "--no-audit", "--no-save", "--ignore-scripts", "--legacy-peer-deps"];
        Ok(cmd!(shell, "npm install {options...} --prefix {directory} {SCHEMA_PACKAGES...}").run()?)
    })
}

fn install_debian_packages(shell: &Shell, packages: &[&str]) -> Result<()> {
    let format = "${Package} ${db:Status-Status}\n";
    let package_statuses =
        cmd!(shell, "dpkg-query --show --showformat {format}").read().with_context(|| {
            format!("this system is not Debian; install the equivalents of {}", packages.join(", "))
        })?;
    let is_missing =
        |package: &&&str| !package_statuses.lines().any(|line| line == format!("{package} installed"));
    let missing: Vec<_> = packages.iter().filter(is_missing).copied().collect();
    if !missing.is_empty() {
        eprintln!("Installing Debian's {}", missing.join(", "));
        let as_root = if cmd!(shell, "id -u").read()? == "0" { "env" } else { "sudo" };
        cmd!(shell, "{as_root} apt-get update -qq").run()?;
        cmd!(shell, "{as_root} DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes {missing...}")
            .run()?;
    }
    Ok(())
}

/// Runs `install` on `target/tools/<name>`, unless its stamp file already lists exactly `packages`.
fn install_if_outdated(
    shell: &Shell,
    name: &str,
    packages: &[&str],
    install: impl FnOnce(&str) -> Result<()>,
) -> Result<()> {
    let directory = format!("target/tools/{name}");
    let (stamp_path, expected_stamp) = (format!("{directory}/.installed"), packages.join(", "));
    if shell.read_file(&stamp_path).ok().as_ref() != Some(&expected_stamp) {
        eprintln!("Installing {expected_stamp} in {directory}");
        shell.remove_path(&directory)?;
        install(&directory)?;
        shell.write_file(stamp_path, expected_stamp)?;
    }
    Ok(())
}

fn install_wheels(shell: &Shell, name: &str, packages: &[&str]) -> Result<()> {
    install_if_outdated(shell, name, packages, |directory| {
        Ok(cmd!(
            shell,
            "/usr/bin/python3 -m pip install --quiet --upgrade --target {directory} {packages...}"
        )
        .run()?)
    })
}

fn install_conda_package(shell: &Shell, name: &str, package: &str) -> Result<()> {
    install_wheels(shell, "rattler", &["py-rattler==0.30.2"])?;
    install_if_outdated(shell, name, &[package], |directory| {
        let prefix = shell.current_dir().join(directory);
        cmd!(shell, "/usr/bin/python3 xtask/install_conda_package.py {package} {prefix}")
            .env("PYTHONPATH", "target/tools/rattler")
            .run()
            .with_context(|| format!("cannot install {package} from conda-forge"))
    })
}
