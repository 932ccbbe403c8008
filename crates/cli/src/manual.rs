//! Shell completions and man pages, generated from the clap definition.

use std::path::Path;

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::Shell;

use crate::arguments::Command;
use crate::terminal;

pub fn print_completions(shell: Shell) -> Result<()> {
    // Remove the hidden subcommands, which `clap_complete` would otherwise offer.
    let full_command = Command::command();
    let visible_subcommands =
        full_command.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
    let (mut command, mut script) =
        (clap::Command::new("kernscope").subcommands(visible_subcommands), Vec::new());
    clap_complete::generate(shell, &mut command, "kernscope", &mut script);
    terminal::print(String::from_utf8(script)?)
}

pub fn write_man_pages(output_directory: &Path) -> Result<()> {
    std::fs::create_dir_all(output_directory)
        .and_then(|()| clap_mangen::generate_to(Command::command(), output_directory))
        .with_context(|| format!("cannot write to {}", output_directory.display()))
}
