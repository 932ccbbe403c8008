//! Builds programs against the SDK, and runs them under `kernscope run`. The benchmark uses it too.

pub mod python;
pub mod simulator;

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::{Arc, LazyLock, Mutex, Once, OnceLock};

use serde_json::Value;
use tempfile::TempDir;

/// Returns the directory of the running bundle, which contains prebuilt programs.
pub fn get_bundle_directory() -> Option<PathBuf> {
    std::env::var_os("KERNSCOPE_BUNDLE").map(PathBuf::from)
}

/// Returns the path of the executable `name`: `kernscope`, the benchmark or an example.
pub fn find_executable(name: &str) -> PathBuf {
    static EXECUTABLES: LazyLock<xtask::Artifacts> = LazyLock::new(|| xtask::build_programs().unwrap());
    get_bundle_directory().map_or_else(|| EXECUTABLES[name].clone(), |bundle| bundle.join(name))
}

/// Returns the path of the test build output `name`.
pub fn get_output_path(name: &str) -> PathBuf {
    get_bundle_directory().unwrap_or_else(|| get_repository_path("target/test-output")).join(name)
}

/// Returns the path of `name`, relative to the repository root.
pub fn get_repository_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(name)
}

pub fn get_cuda_toolkit_directory() -> PathBuf {
    get_repository_path("target/tools/cuda/nvidia/cu13")
}

pub fn decode_utf8(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

#[track_caller]
pub fn run_successfully(command: &mut Command) -> Output {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(
        output.status.success(),
        "{command:?}: {}\n{}{}",
        output.status,
        decode_utf8(&output.stdout),
        decode_utf8(&output.stderr)
    );
    output
}

pub fn make_kernscope_command() -> Command {
    Command::new(find_executable("kernscope"))
}

pub fn get_sdk_directory() -> &'static Path {
    static SDK: OnceLock<PathBuf> = OnceLock::new();
    SDK.get_or_init(|| {
        run_successfully(make_kernscope_command().arg("sdk").arg(get_output_path("sdk")));
        get_output_path("sdk")
    })
}

/// Returns the output of `pkg-config` for `option`, which is `--cflags` or `--libs`.
pub fn get_sdk_flags(option: &str) -> Vec<String> {
    let flags = run_successfully(
        Command::new("pkg-config")
            .args([option, "kernscope"])
            .env("PKG_CONFIG_PATH", get_sdk_directory().join("lib/pkgconfig")),
    );
    decode_utf8(&flags.stdout).split_whitespace().map(String::from).collect()
}

/// A program that has this among its flags is not linked to the library.
pub const WITHOUT_LIBRARY: &str = "-DWITHOUT_LIBRARY";

fn get_link_flags(flags: &[&str]) -> Vec<String> {
    if flags.contains(&WITHOUT_LIBRARY) { Vec::new() } else { get_sdk_flags("--libs") }
}

#[derive(Clone, Copy, Debug)]
pub enum Compiler {
    C,
    Cxx,
    Nvcc,
    Hipcc,
}

impl Compiler {
    /// Returns a compiler command that treats warnings as errors.
    pub fn make_command(self) -> Command {
        let (program, flags) = match self {
            Self::C => ("cc".into(), "-std=c11 -pthread -Wall -Wextra -Werror -Wpedantic"),
            Self::Cxx => ("c++".into(), "-std=c++17 -fopenmp -Wall -Wextra -Werror -x c++"),
            Self::Nvcc => (
                get_cuda_toolkit_directory().join("bin/nvcc"),
                "-std=c++17 --extended-lambda -Werror all-warnings -Xcompiler -Wall,-Wextra,-Werror",
            ),
            Self::Hipcc => (
                "hipcc".into(),
                "-std=c++17 --offload-arch=gfx90a -Wall -Wextra -Werror -Wno-unused-command-line-argument",
            ),
        };
        let mut command = Command::new(program);
        command.args(flags.split(' ')).arg("-O2").env("HIP_PLATFORM", "amd");
        command
    }

    /// Builds `sources`, relative to the repository root, with the SDK's flags, once. A bundle contains prebuilt
    /// programs.
    pub fn build_program(self, name: &str, sources: &[&str], flags: &[&str]) -> PathBuf {
        build_once(get_output_path("programs").join(name), |program| {
            let mut command = self.make_command();
            if let Self::Nvcc = self {
                command.args([
                    "-gencode=arch=compute_75,code=[sm_75,compute_75]",
                    "-gencode=arch=compute_90,code=sm_90",
                ]);
                command.arg("-L").arg(get_cuda_toolkit_directory().join("lib"));
            }
            command
                .args(get_sdk_flags("--cflags"))
                .args(sources.iter().map(|name| get_repository_path(name)))
                .args(flags);
            run_successfully(command.args(get_link_flags(flags)).arg("-o").arg(program));
        })
    }
}

/// Calls `build` for `path` once per process, or never in a bundle.
fn build_once(path: PathBuf, build: impl FnOnce(&Path)) -> PathBuf {
    static BUILDS: Mutex<BTreeMap<PathBuf, Arc<Once>>> = Mutex::new(BTreeMap::new());
    if get_bundle_directory().is_none() {
        let once =
            BUILDS.lock().unwrap().entry(path.clone()).or_insert_with(|| Arc::new(Once::new())).clone();
        once.call_once(|| {
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            build(&path);
        });
    }
    path
}

/// One `kernscope run`, and its capture.
pub struct Run {
    pub output: Output,
    pub capture: TempDir,
}

impl Run {
    pub fn from_program(options: &[&str], program: impl AsRef<OsStr>, arguments: &[&str]) -> Self {
        Self::from_command(make_kernscope_command(), options, program, arguments)
    }

    /// `run` is the `kernscope` command, with its environment.
    pub fn from_command(
        mut run: Command,
        options: &[&str],
        program: impl AsRef<OsStr>,
        arguments: &[&str],
    ) -> Self {
        let capture = tempfile::tempdir().unwrap();
        let timeout_option = (!options.contains(&"--timeout")).then_some("--timeout=120");
        run.arg("run")
            .args(timeout_option)
            .arg("-o")
            .arg(capture.path())
            .args(options)
            .arg("--")
            .arg(program)
            .args(arguments);
        Self { output: run.output().unwrap(), capture }
    }

    pub fn get_stdout(&self) -> String {
        decode_utf8(&self.output.stdout)
    }

    pub fn get_stderr(&self) -> String {
        decode_utf8(&self.output.stderr)
    }

    pub fn run_reader(&self, arguments: &[&str]) -> String {
        decode_utf8(
            &run_successfully(make_kernscope_command().args(arguments).arg(self.capture.path())).stdout,
        )
    }

    pub fn read_report(&self) -> Value {
        read_capture_report(self.capture.path())
    }

    /// Returns the trace record counts as `[kept, dropped]`.
    pub fn read_trace_counts(&self) -> [u64; 2] {
        let report = self.read_report();
        ["kept", "dropped"].map(|key| report["traces"][key].as_u64().unwrap())
    }

    /// Returns the JSON lines of `reader`, which is `trace` or `events`.
    pub fn read_json_lines(&self, reader: &str) -> Vec<Value> {
        self.run_reader(&[reader, "--format", "jsonl"])
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    /// Returns a JSON object that maps each error name to its total count.
    pub fn read_error_counts(&self) -> Value {
        let mut counts = BTreeMap::<_, u64>::new();
        for error in self.read_report()["errors"].as_array().unwrap() {
            *counts.entry(error["name"].as_str().unwrap().to_owned()).or_default() +=
                error["count"].as_u64().unwrap();
        }
        serde_json::json!(counts)
    }

    /// Returns the findings of the error `name`, one per kernel.
    pub fn find_errors(&self, name: &str) -> Vec<Value> {
        self.read_report()["errors"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|error| error["name"] == name)
            .cloned()
            .collect()
    }

    pub fn read_notice_kinds(&self) -> Vec<Value> {
        self.read_report()["notices"]
            .as_array()
            .unwrap()
            .iter()
            .map(|notice| notice["kind"].clone())
            .collect()
    }

    #[track_caller]
    pub fn assert_same_item_traces(&self, other: &Self) {
        let diff = run_successfully(
            make_kernscope_command()
                .args(["diff", "--format", "json"])
                .args([self.capture.path(), other.capture.path()]),
        );
        let diff: Value = serde_json::from_slice(&diff.stdout).unwrap();
        assert!(diff["items"].as_u64() > Some(0) && diff["differing_items"] == 0, "{diff}");
        assert_eq!(self.read_error_counts(), other.read_error_counts());
    }
}

pub fn read_capture_report(capture: &Path) -> Value {
    serde_json::from_slice(
        &run_successfully(make_kernscope_command().args(["report", "--format", "json"]).arg(capture)).stdout,
    )
    .unwrap()
}
