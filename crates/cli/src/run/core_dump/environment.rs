//! The environment variables that enable the driver's core dumps.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use kernscope_capture::get_core_dump_path;

/// The driver's limit for `CU_COREDUMP_FILE`.
const MAX_PATH_BYTES: usize = 1023;
/// Leaves only the tables, the registers and the relocated cubins.
const GENERATION_FLAGS: &str = "skip_nonrelocated_elf_images,skip_global_memory,skip_shared_memory,\
                                skip_local_memory,skip_constbank_memory,skip_abort";

/// The program may change its working directory, and the driver runs a path that starts with `|` as a command.
fn resolve_directory(directory: &Path) -> PathBuf {
    std::path::absolute(directory).unwrap_or_else(|_| Path::new(".").join(directory))
}

/// Fails if the driver would not write its dumps to `directory`.
pub fn check_core_dump_directory(directory: &Path) -> Result<()> {
    let directory = resolve_directory(directory);
    // The driver expands specifiers in the whole path, and documents no escape.
    ensure!(
        !directory.as_os_str().as_encoded_bytes().contains(&b'%'),
        "the CUDA driver cannot write a core dump to {}, as the path contains `%`",
        directory.display()
    );
    ensure!(
        get_core_dump_path(&directory, i32::MAX).as_os_str().len() <= MAX_PATH_BYTES,
        "the CUDA driver cannot write a core dump to {}, as the path would exceed {MAX_PATH_BYTES} bytes",
        directory.display()
    );
    Ok(())
}

/// Returns the variables that make each faulting process write a small dump to `directory`, and continue.
/// `directory` must pass [`check_core_dump_directory`].
pub fn list_core_dump_variables(directory: &Path) -> Vec<(&'static str, OsString)> {
    vec![
        ("CUDA_ENABLE_COREDUMP_ON_EXCEPTION", "1".into()),
        ("CUDA_COREDUMP_FILE", get_core_dump_path(&resolve_directory(directory), "%p").into()),
        ("CUDA_COREDUMP_GENERATION_FLAGS", GENERATION_FLAGS.into()),
        // The equivalent of `skip_abort` in drivers that predate it.
        ("CUDA_ENABLE_CPU_COREDUMP_ON_EXCEPTION", "0".into()),
        ("CUDA_COREDUMP_SHOW_PROGRESS", "0".into()),
    ]
}
