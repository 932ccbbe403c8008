//! Creates capture directories and finds the newest one.

use std::ffi::OsStr;
use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use kernscope_capture::{Job, RankFileName};

use crate::embedded;

const CAPTURES_DIRECTORY: &str = "kernscope-captures";
/// The target of the newest capture's symlink after a rank has failed to start. Any real target is absolute.
const MISSING_CAPTURE_TARGET: &str = "missing";

pub fn list_directories() -> impl Iterator<Item = PathBuf> {
    fs::read_dir(CAPTURES_DIRECTORY).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn list_rank_files(directory: &Path) -> impl Iterator<Item = RankFileName> + use<> {
    fs::read_dir(directory)
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| RankFileName::parse(&entry.path()))
}

/// Returns the directory that every run of every rank of `job` chooses.
fn choose_job_directory(job: &Job) -> PathBuf {
    let prefix = format!("job-{:08x}-", crc32fast::hash(job.id.as_bytes()));
    let format_path = |number: u64| Path::new(CAPTURES_DIRECTORY).join(format!("{prefix}{number}"));
    if job.launcher_id.is_none() {
        return format_path(1);
    }

    // Earlier jobs may have had the same id, so the last directory is this job's unless another launcher has filled
    // this rank in it.
    let parse_number =
        |directory: PathBuf| directory.file_name()?.to_str()?.strip_prefix(&prefix)?.parse::<u32>().ok();
    let mut numbers = Vec::from_iter(list_directories().filter_map(parse_number).map(u64::from));
    numbers.sort_unstable();
    let last_number = numbers.last().copied().unwrap_or(1);
    let is_taken = list_rank_files(&format_path(last_number)).any(|file| file.rank == job.rank);

    let has_own_file =
        |number: &u64| list_rank_files(&format_path(*number)).any(|file| file.launcher_id == job.launcher_id);
    format_path(numbers.into_iter().rfind(has_own_file).unwrap_or(last_number + u64::from(is_taken)))
}

/// Creates a directory such as `kernscope-captures/0007-align`, or returns the path that all ranks of `job` share.
pub fn create_directory(program: &OsStr, job: Option<&Job>) -> io::Result<PathBuf> {
    if let Some(job) = job {
        return Ok(choose_job_directory(job));
    }
    let name = Path::new(program).file_name().unwrap_or_default().to_string_lossy();
    let name: String = name.chars().filter(|&c| c.is_alphanumeric() || "._-".contains(c)).take(40).collect();
    let parse_sequence_number =
        |directory: PathBuf| directory.file_name()?.to_str()?.split('-').next()?.parse::<u32>().ok();
    let mut number = u64::from(list_directories().filter_map(parse_sequence_number).max().unwrap_or(0));
    fs::create_dir_all(CAPTURES_DIRECTORY)?;
    loop {
        number += 1;
        let directory = Path::new(CAPTURES_DIRECTORY).join(format!("{number:04}-{name}"));
        match DirBuilder::new().mode(0o700).create(&directory) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            result => return result.map(|()| directory),
        }
    }
}

/// Returns the path of the symlink to the newest capture created from the working directory. It is in the cache, so
/// that `-o` leaves no extra files.
fn get_symlink_path() -> Result<PathBuf> {
    let working_directory_hash = crc32fast::hash(std::env::current_dir()?.as_os_str().as_encoded_bytes());
    Ok(embedded::find_cache_root()?.join("newest").join(format!("{working_directory_hash:08x}")))
}

fn replace_symlink(target: &Path) -> Result<()> {
    let symlink_path = get_symlink_path()?;
    fs::create_dir_all(symlink_path.parent().unwrap_or(&symlink_path))?;
    fs::remove_file(&symlink_path).ok();
    Ok(std::os::unix::fs::symlink(target, symlink_path)?)
}

pub fn record_newest_capture(directory: &Path) -> Result<()> {
    replace_symlink(&std::path::absolute(directory)?)
}

/// Records that a rank could not start, so that readers do not take an earlier job's capture for its job's.
pub fn record_missing_capture() -> Result<()> {
    replace_symlink(MISSING_CAPTURE_TARGET.as_ref())
}

pub fn find_newest_capture() -> Result<PathBuf> {
    let read_symlink = |link: PathBuf| Some((link.symlink_metadata().ok()?, fs::read_link(link).ok()?));
    let recorded = get_symlink_path().ok().and_then(read_symlink);
    let candidates = list_directories()
        .filter_map(|directory| Some((directory.metadata().ok()?, directory)))
        .chain(recorded)
        .filter(|(_, directory)| directory.is_dir() || directory == MISSING_CAPTURE_TARGET);

    let (_, newest) = candidates.max_by_key(|(metadata, _)| metadata.modified().ok()).context(
        "no capture has been created from this directory; pass a capture path, or use `kernscope run`",
    )?;
    ensure!(
        newest != *MISSING_CAPTURE_TARGET,
        "a rank of the newest job could not create its capture; pass a capture path to read an earlier one"
    );
    Ok(newest)
}
