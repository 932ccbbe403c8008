//! Names and creates the files of a capture directory. The ranks of a job share the directory without locking.
//!
//! A rank's file is `job-HASH[-launcher-ID][-run-NUMBER]-rank-RANK.kscope`, so that one directory listing identifies
//! the other ranks' files.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use crate::Job;
use crate::block::EXTENSION;

/// Separates the part of a job's id that all of its attempts share from the rest.
const ATTEMPT_SEPARATOR: char = '#';

impl Job {
    /// Returns the id of one `attempt` at the job `name`. All attempts at a job may share a directory.
    pub fn format_id(name: &str, attempt: &str) -> String {
        format!("{name}{ATTEMPT_SEPARATOR}{}", attempt.replace(ATTEMPT_SEPARATOR, "."))
    }

    fn compute_name_hash(&self) -> u32 {
        let name = self.id.rsplit_once(ATTEMPT_SEPARATOR).map_or(self.id.as_str(), |(name, _)| name);
        crc32fast::hash(name.as_bytes())
    }
}

/// The fields of the name of a rank's file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RankFileName {
    pub rank: u32,
    /// Counts the rank's runs from 1.
    run_number: u32,
    pub launcher_id: Option<u32>,
    job_hash: u32,
}

impl RankFileName {
    /// `None` if `path` is not the file of a rank.
    pub fn parse(path: &Path) -> Option<Self> {
        let stem = path.file_name()?.to_str()?.strip_suffix(EXTENSION)?.strip_suffix('.')?;
        let parse_field = |key, radix| {
            u32::from_str_radix(stem.split('-').skip_while(|&word| word != key).nth(1)?, radix).ok()
        };
        Some(Self {
            rank: parse_field("rank", 10)?,
            run_number: parse_field("run", 10).unwrap_or(1),
            launcher_id: parse_field("launcher", 16),
            job_hash: parse_field("job", 16)?,
        })
    }

    fn format(&self) -> String {
        let launcher = self.launcher_id.map(|id| format!("-launcher-{id:08x}")).unwrap_or_default();
        let run = if self.run_number > 1 { format!("-run-{}", self.run_number) } else { String::new() };
        format!("job-{:08x}{launcher}{run}-rank-{:06}.{EXTENSION}", self.job_hash, self.rank)
    }
}

fn create_new_file(path: PathBuf) -> io::Result<(File, PathBuf)> {
    Ok((File::options().write(true).create_new(true).mode(0o600).open(&path)?, path))
}

pub(crate) fn create_capture_file(directory: &Path, job: Option<&Job>) -> io::Result<(File, PathBuf)> {
    DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
    let mut name = job.map(|job| RankFileName {
        rank: job.rank,
        run_number: 1,
        launcher_id: job.launcher_id,
        job_hash: job.compute_name_hash(),
    });

    for entry in fs::read_dir(directory)? {
        let file_name = entry?.file_name();
        match (&mut name, RankFileName::parse(file_name.as_ref())) {
            (Some(name), Some(existing)) if existing.job_hash == name.job_hash => {
                if existing.rank == name.rank {
                    name.run_number = name.run_number.max(existing.run_number.saturating_add(1));
                }
            }
            _ => {
                let message =
                    format!("it already contains {}; specify a new or empty directory", file_name.display());
                return Err(io::Error::new(ErrorKind::AlreadyExists, message));
            }
        }
    }

    let Some(mut name) = name else { return create_new_file(directory.join(format!("run.{EXTENSION}"))) };
    loop {
        match create_new_file(directory.join(name.format())) {
            // A concurrent run of the same rank took the number.
            Err(error) if error.kind() == ErrorKind::AlreadyExists && name.run_number < u32::MAX => {
                name.run_number += 1;
            }
            result => return result,
        }
    }
}
