//! Writing to stdout and stderr.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

use anyhow::Result;
use kernscope_analysis::render::text::{ColorMode, Escaped};

pub fn detect_color_mode(stream: impl IsTerminal) -> ColorMode {
    ColorMode(stream.is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()))
}

pub fn print(text: impl Display) -> Result<()> {
    Ok(io::stdout().write_all(text.to_string().as_bytes())?)
}

/// Writes `line` to stderr in a single write, because the traced program may be writing there too.
pub fn write_stderr_line(line: impl Display) {
    io::stderr().write_all(format!("{line}\n").as_bytes()).ok();
}

pub fn escape_lines(text: &str) -> String {
    text.lines().map(|line| Escaped(line).to_string()).collect::<Vec<_>>().join("\n")
}

/// Whether `error` is a broken pipe, as when stdout is piped to `head`.
pub fn is_broken_pipe(error: &anyhow::Error) -> bool {
    let cause = match error.downcast_ref() {
        Some(kernscope_analysis::Error::Output(cause)) => Some(cause),
        _ => error.downcast_ref::<io::Error>(),
    };
    cause.is_some_and(|cause| cause.kind() == io::ErrorKind::BrokenPipe)
}
