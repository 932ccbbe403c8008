//! `kernscope clean`: deletes old captures.

use std::cmp::Reverse;
use std::fs;
use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, Result};
use kernscope_analysis::render::text::Escaped;
use kernscope_capture::Capture;

use crate::{captures, terminal};

/// Returns `None` for a symlink, and for anything else that is not a capture directory.
fn get_capture_time(directory: &Path) -> Option<SystemTime> {
    let metadata = directory.symlink_metadata().ok().filter(fs::Metadata::is_dir)?;
    Capture::open(directory).ok().and(metadata.modified().ok())
}

fn is_being_written(directory: &Path) -> bool {
    Capture::open(directory).is_ok_and(|capture| capture.files().flatten().any(|file| file.is_live))
}

/// Deletes all but the `keep_count` newest captures, and lists the deleted ones on stdout.
pub fn delete_old_captures(keep_count: usize) -> Result<()> {
    let mut captures = Vec::from_iter(
        captures::list_directories()
            .filter_map(|directory| Some(Reverse((get_capture_time(&directory)?, directory)))),
    );
    captures.sort_unstable();

    for Reverse((_, directory)) in captures.iter().skip(keep_count).rev() {
        let name = Escaped(directory.display());
        if is_being_written(directory) {
            terminal::write_stderr_line(format_args!("kernscope: kept {name}, as its run is in progress"));
        } else {
            fs::remove_dir_all(directory).with_context(|| format!("cannot delete {name}"))?;
            terminal::print(format!("{name}\n"))?;
        }
    }
    Ok(())
}
