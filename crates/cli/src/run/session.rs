//! What a supervisor sets up before a program can connect to it.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use kernscope_capture::link::{ADDRESS_VARIABLE, LAYERS_VARIABLE, Listener, SessionConfig};
use kernscope_capture::{Run, Writer};
use tempfile::TempDir;

use super::{core_dump, loader};
use crate::config::RunConfig;
use crate::embedded::{self, LIBRARY_NAME};

/// Tells the pytest plugin that the supervisor only prints the unhandled errors at exit.
pub const NO_CAPTURE_VARIABLE: &str = "KERNSCOPE_NO_CAPTURE";

pub struct Session {
    pub listener: Listener,
    pub config: SessionConfig,
    _dump_directory: Option<TempDir>,
}

impl Session {
    pub fn open(config: &RunConfig) -> Result<Self> {
        let cache_directory = embedded::extract_files()?;
        let listener = Listener::bind().context("cannot create the socket that the program connects to")?;
        let dump_directory = config
            .core_dump
            .then(tempfile::tempdir)
            .transpose()
            .context("cannot create a directory for core dumps")?;
        let config = SessionConfig {
            settings: config.settings.clone(),
            cache_directory,
            core_dump_directory: dump_directory.as_ref().map(|directory| directory.path().to_owned()),
            snapshot_kernels: config.snapshot_kernels.clone(),
        };
        Ok(Self { listener, config, _dump_directory: dump_directory })
    }

    /// Sets the environment variables with which `program` loads Kernscope and connects.
    pub fn configure_program(&self, program: &mut Command) -> Result<()> {
        let cache_directory = &self.config.cache_directory;
        // The first layer is the nearest to the driver, so the user's layers see only the program's own calls.
        let layers = std::env::join_paths(
            [cache_directory.join(LIBRARY_NAME)].into_iter().chain(loader::get_user_layers()),
        )?;
        program
            .env(ADDRESS_VARIABLE, &self.listener.address)
            .env_remove(NO_CAPTURE_VARIABLE)
            .env("OPENCL_LAYERS", &layers)
            .env(LAYERS_VARIABLE, &layers);
        // A cached binary has no sites.
        program.env("PYOPENCL_NO_CACHE", "1").env("OPENCV_OPENCL_CACHE_ENABLE", "false");
        #[cfg(target_arch = "x86_64")]
        super::stand_in::preload_stand_in(program, cache_directory)?;
        if let Some(directory) = &self.config.core_dump_directory {
            core_dump::check_core_dump_directory(directory)?;
            program.envs(core_dump::list_core_dump_variables(directory));
        }
        Ok(())
    }
}

pub fn create_writer(config: &RunConfig, directory: &Path, run: &Run) -> Result<Writer> {
    let mut writer = Writer::create(directory, run.clone(), config.max_capture)
        .with_context(|| format!("cannot write the capture {}", directory.display()))?;
    writer.recent_event_count = config.recent_events;
    writer.write_suppressions(&config.suppressions);
    Ok(writer)
}
