//! The library and header embedded in the executable, and their extraction to the cache directory.

use std::fs::{self, DirBuilder};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use kernscope_core::{Catalog, device};
use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd::{AccessFlags, access, geteuid};

pub const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libkernscope.so"));
pub const LIBRARY_NAME: &str = "libkernscope.so";

pub fn generate_header(catalog: &Catalog) -> String {
    device::generate_header(include_str!("../../native/include/interface.h"), catalog)
}

/// Whether `directory` can hold executable code that no other user can modify, and its path is valid in `OPENCL_LAYERS`
/// and in build options. Creates the directory if it is missing.
fn is_usable_cache_directory(directory: &Path) -> bool {
    let is_valid_path = directory
        .to_str()
        .is_some_and(|path| !path.contains([':', '"', '\'', '\\']) && !path.contains(char::is_whitespace));
    is_valid_path
        && directory.is_absolute()
        && DirBuilder::new().recursive(true).mode(0o700).create(directory).is_ok()
        && directory.symlink_metadata().is_ok_and(|metadata| {
            metadata.is_dir() && metadata.uid() == geteuid().as_raw() && metadata.mode() & 0o022 == 0
        })
        && access(directory, AccessFlags::W_OK).is_ok()
        && statvfs(directory).is_ok_and(|file_system| !file_system.flags().contains(FsFlags::ST_NOEXEC))
}

const NO_CACHE_MESSAGE: &str = "no usable cache directory for the OpenCL layer; set XDG_CACHE_HOME to a directory that you own, not mounted noexec, with no space or colon in its path";

fn list_cache_roots() -> impl Iterator<Item = PathBuf> {
    let cache = std::env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(std::env::home_dir()?.join(".cache")));
    let temporary_directories = [std::env::temp_dir(), "/tmp".into()]
        .map(|directory| directory.join(format!("kernscope-{}", geteuid())));
    cache
        .map(|cache| cache.join("kernscope"))
        .into_iter()
        .chain(temporary_directories)
        .filter(|directory| is_usable_cache_directory(directory))
}

pub fn find_cache_root() -> Result<PathBuf> {
    list_cache_roots().next().context(NO_CACHE_MESSAGE)
}

/// Writes `path` by an atomic rename, so that no reader sees a partial file and a process that has loaded the old file
/// keeps it.
pub fn write_atomically(path: &Path, content: &[u8]) -> Result<()> {
    let write = || {
        let directory = path.parent().unwrap_or(path);
        fs::create_dir_all(directory)?;
        let mut file =
            tempfile::Builder::new().permissions(fs::Permissions::from_mode(0o644)).tempfile_in(directory)?;
        file.write_all(content)?;
        file.persist(path).map(drop).map_err(|failure| failure.error)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// Extracts this build's library, and its header under `include`, and returns the directory.
pub fn extract_files() -> Result<PathBuf> {
    // If a root fails, for example on a full disk, try the next.
    list_cache_roots()
        .map(|root| extract_files_into(&root))
        .find(Result::is_ok)
        .unwrap_or_else(|| extract_files_into(&find_cache_root()?))
}

fn extract_files_into(root: &Path) -> Result<PathBuf> {
    let directory = root.join(concat!(env!("CARGO_PKG_VERSION"), "-", env!("KERNSCOPE_LIBRARY_ID")));
    for (name, content) in
        [("include/kernscope.h", generate_header(&Catalog::default()).as_bytes()), (LIBRARY_NAME, LIBRARY)]
    {
        if !directory.join(name).metadata().is_ok_and(|metadata| metadata.len() == content.len() as u64) {
            write_atomically(&directory.join(name), content)?;
        }
    }
    Ok(directory)
}
