//! Runs programs with and without Kernscope, using only the `kernscope` executable.
#![allow(dead_code, reason = "each test crate uses a subset")]

pub mod drivers;
pub mod interactive;
pub mod project;

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use drivers::{Capability, Driver};
use serde_json::Value;
use tempfile::TempDir;

pub const KERNSCOPE: &str = env!("CARGO_BIN_EXE_kernscope");

pub fn create_temp_directory() -> TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

/// Returns the path of the file `name` in `tests/programs`.
pub fn get_program_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/programs").join(name)
}

/// Returns the 1-based number of the only line of `source` that ends in `@marker`.
pub fn find_marked_line(marker: &str, source: &str) -> u64 {
    let marked_lines =
        (1..).zip(source.lines()).filter(|(_, line)| line.trim_end().ends_with(&format!("@{marker}")));
    let [(line_number, _)] = marked_lines.collect::<Vec<_>>()[..] else {
        panic!("@{marker} must end exactly one line")
    };
    line_number
}

#[derive(Debug)]
pub struct ProcessOutput {
    /// 128 + N after signal N.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl ProcessOutput {
    #[track_caller]
    pub fn expect_success(self) -> String {
        assert_eq!(self.status, 0, "{}{}", self.stdout, self.stderr);
        self.stdout
    }
}

/// Runs `command` to completion, on the default driver unless it selects one.
pub fn run_command(command: &mut Command) -> ProcessOutput {
    use std::os::unix::process::ExitStatusExt;
    let output = drivers::apply_default_driver(command)
        .output()
        .unwrap_or_else(|error| panic!("cannot run {:?}: {error}", command.get_program()));
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    ProcessOutput {
        status: output.status.code().unwrap_or_else(|| 128 + output.status.signal().unwrap()),
        stdout,
        stderr,
    }
}

pub fn make_command(program: impl AsRef<OsStr>, arguments: &[&str]) -> Command {
    let mut command = Command::new(program);
    command.args(arguments);
    command
}

pub fn run_kernscope(arguments: &[&str]) -> ProcessOutput {
    run_command(make_command(KERNSCOPE, arguments).current_dir(create_temp_directory().path()))
}

/// Compiles the C or C++ file `name` of `tests/programs` with `flags`, once per process, and returns the output path.
pub fn compile_program(name: &str, flags: &[&str]) -> PathBuf {
    static BUILD_CACHE: Mutex<BTreeMap<String, PathBuf>> = Mutex::new(BTreeMap::new());
    let key =
        format!("{}-{name}-{:08x}", env!("CARGO_CRATE_NAME"), crc32fast::hash(flags.concat().as_bytes()));
    let build = |key: &String| {
        let (program, build_directory) =
            (Path::new(env!("CARGO_TARGET_TMPDIR")).join(key), create_temp_directory());
        let mut compiler = make_command(
            if name.ends_with(".c") { "cc" } else { "c++" },
            &["-g", "-Wall", "-Wextra", "-Werror", "-o"],
        );
        run_command(
            compiler.arg(build_directory.path().join("program")).arg(get_program_path(name)).args(flags),
        )
        .expect_success();
        std::fs::rename(build_directory.path().join("program"), &program).unwrap();
        program
    };
    BUILD_CACHE
        .lock()
        .unwrap_or_else(|poisoned| poisoned.into_inner())
        .entry(key)
        .or_insert_with_key(build)
        .clone()
}

/// One `kernscope run`, and its capture.
pub struct Run {
    pub output: ProcessOutput,
    pub capture_path: PathBuf,
    _temp_directory: TempDir,
}

impl Run {
    /// Runs `program`, with its environment and working directory, under `kernscope run` with `options`.
    pub fn from_command(program: &Command, options: &[&str]) -> Self {
        let temp_directory = create_temp_directory();
        let capture_path = temp_directory.path().join("capture");
        let mut run = make_command(KERNSCOPE, &["run", "-o"]);
        run.arg(&capture_path).args(options).arg("--").arg(program.get_program()).args(program.get_args());
        run.envs(program.get_envs().filter_map(|(name, value)| Some((name, value?))));
        Self {
            output: run_command(run.current_dir(program.get_current_dir().unwrap_or(temp_directory.path()))),
            capture_path,
            _temp_directory: temp_directory,
        }
    }

    pub fn get_capture_directory(&self) -> &str {
        self.capture_path.to_str().unwrap()
    }

    #[track_caller]
    pub fn run_reader(&self, reader: &str, options: &[&str]) -> String {
        run_kernscope(&[&[reader, self.get_capture_directory()], options].concat()).expect_success()
    }

    fn read_json_lines(&self, reader: &str, options: &[&str]) -> Vec<Value> {
        let text = self.run_reader(reader, &[&["--format", "jsonl"], options].concat());
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    pub fn read_report(&self) -> Value {
        serde_json::from_str(&self.run_reader("report", &["--format", "json"])).unwrap()
    }

    /// Returns the array under `key` in the JSON report.
    pub fn read_report_list(&self, key: &str) -> Vec<Value> {
        self.read_report()[key].as_array().unwrap().clone()
    }

    pub fn read_traces(&self, options: &[&str]) -> Vec<Value> {
        self.read_json_lines("trace", options)
    }

    /// Returns the trace record counts as `[kept, dropped]`.
    pub fn read_trace_counts(&self) -> [u64; 2] {
        let report = self.read_report();
        ["kept", "dropped"].map(|key| report["traces"][key].as_u64().unwrap())
    }

    pub fn read_events(&self, options: &[&str]) -> Vec<Value> {
        self.read_json_lines("events", options)
    }

    /// Returns a JSON object that maps each error name to its total count.
    pub fn read_error_counts(&self) -> Value {
        let mut counts = BTreeMap::<String, u64>::new();
        for error in self.read_report_list("errors") {
            *counts.entry(error["name"].as_str().unwrap().to_owned()).or_default() +=
                error["count"].as_u64().unwrap();
        }
        serde_json::json!(counts)
    }

    #[track_caller]
    pub fn find_error(&self, name: &str) -> Value {
        let matching_error = self.read_report_list("errors").into_iter().find(|error| error["name"] == name);
        matching_error.unwrap_or_else(|| panic!("no error `{name}`: {}", self.output.stderr))
    }

    /// Returns the messages of the notices of `kind`, one per line.
    pub fn read_notices(&self, kind: &str) -> String {
        let matching_notices =
            self.read_report_list("notices").into_iter().filter(|notice| notice["kind"] == kind);
        matching_notices.map(|notice| format!("{}\n", notice["message"].as_str().unwrap())).collect()
    }
}

/// Returns an array of the values at the JSON pointer `pointer` in each of `items`.
#[track_caller]
pub fn get_column<'a>(items: impl IntoIterator<Item = &'a Value>, pointer: &str) -> Value {
    let get_value =
        |item: &Value| item.pointer(pointer).unwrap_or_else(|| panic!("no {pointer} in {item}")).clone();
    items.into_iter().map(get_value).collect()
}

/// Returns the elements of the JSON array `array`.
#[track_caller]
pub fn get_elements(array: &Value) -> &[Value] {
    array.as_array().unwrap()
}

#[track_caller]
pub fn assert_contains_all(text: impl AsRef<str>, substrings: &[&str]) {
    let text = text.as_ref();
    for substring in substrings {
        assert!(text.contains(substring), "`{substring}` is not in:\n{text}");
    }
}

/// Returns a command that runs the OpenCL scenario `name` of the C program `file` in `tests/programs`.
pub fn make_scenario_command(file: &str, name: &str) -> Command {
    make_command(compile_program(file, &["-lOpenCL", "-pthread"]), &[name])
}

/// Runs a scenario under `kernscope run`, with a timeout.
pub fn run_scenario(file: &str, name: &str, options: &str) -> Run {
    Run::from_command(&make_scenario_command(file, name), &add_default_timeout(options))
}

/// Like [`run_scenario`], but falls back to another driver if the default one lacks `capability`.
pub fn run_scenario_requiring(capability: Capability, file: &str, name: &str, options: &str) -> Run {
    run_scenario_on_driver(Driver::from_capability(capability), file, name, options)
}

pub fn run_scenario_on_driver(driver: Driver, file: &str, name: &str, options: &str) -> Run {
    Run::from_command(
        driver.configure_command(&mut make_scenario_command(file, name)),
        &add_default_timeout(options),
    )
}

/// Splits `options` into arguments and adds `--timeout` if it is missing, so that a failure leaves no process running.
pub fn add_default_timeout(options: &str) -> Vec<&str> {
    let timeout = if options.contains("--timeout") { "" } else { "--timeout 200" };
    options.split_whitespace().chain(timeout.split_whitespace()).collect()
}

/// Returns the number of the line that ends in `@marker` in `file` of `tests/programs`.
pub fn find_marked_line_in_file(file: &str, marker: &str) -> u64 {
    find_marked_line(marker, &std::fs::read_to_string(get_program_path(file)).unwrap())
}
