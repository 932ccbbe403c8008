//! The options of `run`, from the command line and from the config file.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, anyhow};
use clap::{Args, CommandFactory, FromArgMatches, Parser};
use kernscope_capture::{Suppression, Writer};
use kernscope_core::{Catalog, Checks, Items, Selection, Settings, Stages, Transport, parse_size};
use kernscope_runtime::{format_with_location, parse_catalog, read_text_file};
use toml::{Spanned, Value};

use crate::fail_on::FailOn;
use crate::kernel_filter::KernelFilter;
use crate::suppressions::parse_suppressions;

/// The supervisor holds them in memory until their process ends.
const MAX_RECENT_EVENTS: i64 = 10_000_000;
const DEFAULT_FILE: &str = "kernscope.toml";

fn parse_seconds(text: &str) -> Result<Duration, String> {
    let seconds = text
        .trim()
        .trim_end_matches('s')
        .trim()
        .parse()
        .ok()
        .filter(|&seconds| seconds > 0.0 && seconds < 1e9);
    seconds
        .map(Duration::from_secs_f64)
        .ok_or_else(|| format!("`{text}` is not a positive number of seconds"))
}

fn parse_buffer_size(text: &str) -> Result<u64, String> {
    let buffer = parse_size(text)?;
    Settings { buffer, ..Settings::default() }.validate().map(|()| buffer)
}

#[derive(Args, Clone, Default)]
pub struct RunOptions {
    /// The capture directory, new or empty [default: a new one under kernscope-captures]
    #[arg(short, long, value_name = "DIR")]
    pub output: Option<PathBuf>,
    /// Stages to record, such as 'score*,reduce' [default: none; all with --item]
    #[arg(long, value_name = "GLOBS")]
    pub trace: Option<Stages>,
    /// Items to record, such as 7,100-199 [default: all]
    #[arg(long, value_name = "ITEMS")]
    pub item: Option<Items>,
    /// Automatic checks in kernels: bounds, nan, div, uninit; or all [default: none]
    #[arg(long, value_name = "LIST")]
    pub check: Option<Checks>,
    /// Record the buffers and images of these kernels before and after each launch, for `diff`
    #[arg(long, value_name = "GLOBS")]
    pub snapshot: Option<KernelFilter>,
    /// Disable asserts
    #[arg(long)]
    pub no_asserts: bool,
    /// Records to keep per error site and launch; counts stay exact [default: 256]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(..=i64::from(Settings::MAX_KEEP)))]
    pub keep: Option<u32>,
    /// Capture size limit; further records are counted but not stored [default: 4G]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub max_capture: Option<u64>,
    /// Store only the last N completed commands of each process, for a long run [default: all]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=MAX_RECENT_EVENTS))]
    pub recent_events: Option<u32>,
    /// Buffer capacity per queue for trace records that the host has not read back [default: 209M]
    #[arg(long, value_name = "SIZE", value_parser = parse_buffer_size)]
    pub buffer: Option<u64>,
    /// How records are transferred from the device: auto, shared or copy [default: auto]
    #[arg(long)]
    pub transport: Option<Transport>,
    /// Record OpenCL kernels' printf calls instead of printing them
    #[arg(long)]
    pub printf: bool,
    /// Have the CUDA driver dump a faulting kernel, to add its line and thread to the fault
    #[arg(long)]
    pub core_dump: bool,
    /// Diagnose a wait that has made no progress for this long [default: 10]
    #[arg(long, value_name = "SECS", value_parser = parse_seconds)]
    pub hang_after: Option<Duration>,
    /// After this long, report what the program is waiting for, and kill it
    #[arg(long, value_name = "SECS", value_parser = parse_seconds)]
    pub timeout: Option<Duration>,
    /// Exit with 1 for these: errors, faults, failures, leaks, misuse, uninstrumented; or none [default: errors,faults,uninstrumented]
    #[arg(long, value_name = "LIST")]
    pub fail_on: Option<FailOn>,
    /// The exit status for a finding that matches --fail-on [default: 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..))]
    pub error_exitcode: Option<u8>,
    /// Print nothing unless there is a finding
    #[arg(short, long)]
    pub quiet: bool,
}

/// The config file's options go through the command-line parser, so that the two cannot diverge.
#[derive(Parser)]
#[command(no_binary_name = true, disable_help_flag = true, args_override_self = true)]
struct FileOptions {
    #[command(flatten)]
    options: RunOptions,
}

#[derive(Default)]
pub struct ConfigFile {
    options: RunOptions,
    pub catalog: Catalog,
    suppressions: Vec<Suppression>,
}

/// Converts `key` and `value` to a command-line argument. Returns `None` for a flag that is false.
fn to_argument(key: &str, value: &Value) -> Result<Option<String>, String> {
    let (name, parser) = (key.to_lowercase().replace('_', "-"), FileOptions::command());
    let Some(option) = parser.get_arguments().find(|option| option.get_long() == Some(&name)) else {
        let keys: Vec<_> = parser.get_arguments().filter_map(|option| option.get_long()).collect();
        return Err(format!("unknown key `{key}`; the keys are {}, errors and suppress", keys.join(", ")));
    };
    let format_value = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
    let argument = match (option.get_action().takes_values(), value) {
        (false, Value::Boolean(is_enabled)) => return Ok(is_enabled.then(|| format!("--{name}"))),
        (false, _) => return Err(format!("`{key}` must be true or false")),
        (true, Value::Boolean(_) | Value::Table(_)) => {
            return Err(format!("`{key}` cannot be a {}", value.type_str()));
        }
        (true, Value::Array(values)) => {
            format!("--{name}={}", values.iter().map(format_value).collect::<Vec<_>>().join(","))
        }
        (true, value) => format!("--{name}={}", format_value(value)),
    };
    let format_cause = |error: clap::Error| {
        std::error::Error::source(&error).map_or_else(|| error.kind().to_string(), ToString::to_string)
    };
    parser.try_get_matches_from([&argument]).map_err(|error| format!("`{key}`: {}", format_cause(error)))?;
    Ok(Some(argument))
}

fn parse_file(path: &Path, text: &str) -> Result<ConfigFile, String> {
    let catalog = parse_catalog(path, text)?;
    let keys: BTreeMap<Spanned<String>, Value> = toml::from_str(text)
        .map_err(|error| format_with_location(path, text, error.span(), error.message()))?;
    let mut arguments = Vec::new();
    for (key, value) in
        keys.iter().filter(|(key, _)| !["errors", "suppress"].contains(&key.get_ref().as_str()))
    {
        arguments.extend(
            to_argument(key.get_ref(), value)
                .map_err(|error| format_with_location(path, text, Some(key.span()), error))?,
        );
    }
    let options = RunOptions::from_arg_matches(&FileOptions::command().get_matches_from(arguments));
    Ok(ConfigFile {
        options: options.map_err(|error| format_with_location(path, text, None, error))?,
        catalog,
        suppressions: parse_suppressions(path, text)?,
    })
}

/// Reads `explicit_path`, or else `kernscope.toml` if it exists.
pub fn read_file(explicit_path: Option<PathBuf>) -> Result<ConfigFile> {
    let Some(path) = explicit_path.or_else(|| Path::new(DEFAULT_FILE).exists().then(|| DEFAULT_FILE.into()))
    else {
        return Ok(ConfigFile::default());
    };
    read_text_file(&path).and_then(|text| parse_file(&path, &text)).map_err(|error| anyhow!(error))
}

#[derive(Clone)]
pub struct RunConfig {
    pub settings: Settings,
    pub output: Option<PathBuf>,
    pub max_capture: u64,
    pub recent_events: Option<u32>,
    pub core_dump: bool,
    pub snapshot_kernels: Option<Stages>,
    pub hang_after: Duration,
    pub timeout: Option<Duration>,
    /// `None` for the default.
    pub fail_on: Option<FailOn>,
    pub error_exit_status: u8,
    pub is_quiet: bool,
    pub suppressions: Vec<Suppression>,
}

impl RunConfig {
    pub fn resolve(command_line: RunOptions, file: Option<PathBuf>) -> Result<Self> {
        Ok(Self::from_options(command_line, read_file(file)?))
    }

    pub fn from_options(
        command_line: RunOptions,
        ConfigFile { options: file, catalog, suppressions }: ConfigFile,
    ) -> Self {
        let (defaults, items, printf) =
            (Settings::default(), command_line.item.or(file.item), command_line.printf || file.printf);
        let mut stages = command_line
            .trace
            .or(file.trace)
            .or_else(|| items.as_ref().map(|_| Stages::all()))
            .unwrap_or_default();
        if printf && !stages.matches("printf") {
            stages = stages.union("printf".parse().expect("`printf` is a valid glob"));
        }
        Self {
            settings: Settings {
                selection: Selection { stages, items: items.unwrap_or_default() },
                asserts: !(command_line.no_asserts || file.no_asserts),
                keep: command_line.keep.or(file.keep).unwrap_or(defaults.keep),
                buffer: command_line.buffer.or(file.buffer).unwrap_or(defaults.buffer),
                transport: command_line.transport.or(file.transport).unwrap_or_default(),
                printf,
                checks: command_line.check.or(file.check).unwrap_or_default(),
                catalog,
            },
            output: command_line.output.or(file.output),
            max_capture: command_line.max_capture.or(file.max_capture).unwrap_or(Writer::DEFAULT_LIMIT),
            recent_events: command_line.recent_events.or(file.recent_events),
            core_dump: command_line.core_dump || file.core_dump,
            snapshot_kernels: command_line.snapshot.or(file.snapshot).map(KernelFilter::into_globs),
            hang_after: command_line.hang_after.or(file.hang_after).unwrap_or(Duration::from_secs(10)),
            timeout: command_line.timeout.or(file.timeout),
            fail_on: command_line.fail_on.or(file.fail_on),
            error_exit_status: command_line.error_exitcode.or(file.error_exitcode).unwrap_or(1),
            is_quiet: command_line.quiet || file.quiet,
            suppressions,
        }
    }
}
