//! Settings for a [`Scope`].

use std::path::PathBuf;

use kernscope_core::{CatalogEntry, Checks, Selection, Settings, Transport};

use crate::sink::Sink;
use crate::{Error, Scope, parse_catalog, read_text_file};

/// Builds a [`Scope`]. Under `kernscope run`, each setting that the command changes from its default overrides the one
/// here.
#[derive(Debug, Default)]
#[must_use]
pub struct ScopeBuilder {
    settings: Settings,
    catalog_entries: Vec<(String, CatalogEntry)>,
    catalog_file: Option<PathBuf>,
    capture_directory: Option<PathBuf>,
}

impl ScopeBuilder {
    /// Sets the number of sample records to keep per error site, code and launch. Counts stay exact. The default is
    /// 256.
    pub fn keep(mut self, record_count: u32) -> Self {
        self.settings.keep = record_count;
        self
    }

    /// Sets the capacity in `bytes`, per queue, for trace records that have not been retrieved. Only used while
    /// tracing.
    pub fn buffer(mut self, bytes: u64) -> Self {
        self.settings.buffer = bytes;
        self
    }

    /// Sets how records are transferred from the device to the host.
    pub fn transport(mut self, transport: Transport) -> Self {
        self.settings.transport = transport;
        self
    }

    /// Sets the initial selection of stages and items to trace.
    pub fn select(mut self, selection: Selection) -> Self {
        self.settings.selection = selection;
        self
    }

    /// Sets the automatic checks that are added to OpenCL programs and WGSL shaders when they are built.
    pub fn checks(mut self, checks: Checks) -> Self {
        self.settings.checks = checks;
        self
    }

    /// Loads the catalog from the `[errors.Name]` tables of the file at `path`, such as `kernscope.toml`.
    pub fn catalog_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.catalog_file = Some(path.into());
        self
    }

    /// Adds `entry` to the catalog, for the error `name`.
    pub fn error(mut self, name: &str, entry: CatalogEntry) -> Self {
        self.catalog_entries.push((name.to_owned(), entry));
        self
    }

    /// Writes a capture to `directory`, which must be new or empty. Under `kernscope run`, the command's capture is
    /// used instead.
    pub fn capture(mut self, directory: impl Into<PathBuf>) -> Self {
        self.capture_directory = Some(directory.into());
        self
    }

    /// Creates the scope. Returns `Err` if a setting or the catalog is invalid, or the capture cannot be created.
    pub fn build(mut self) -> Result<Scope, Error> {
        self.settings.validate().map_err(Error::Invalid)?;
        if let Some(path) = &self.catalog_file {
            self.settings.catalog =
                read_text_file(path).and_then(|text| parse_catalog(path, &text)).map_err(Error::Invalid)?;
        }
        for (name, entry) in self.catalog_entries {
            self.settings.catalog.insert(&name, entry).map_err(|error| Error::Invalid(error.to_string()))?;
        }
        let sink = Sink::open(self.capture_directory, &self.settings)?;
        Ok(Scope::from_settings(self.settings, sink))
    }
}

impl Scope {
    /// Creates a scope with the default settings: errors and asserts enabled, tracing disabled.
    pub fn new() -> Result<Self, Error> {
        Self::builder().build()
    }

    /// Returns a builder with the default settings.
    pub fn builder() -> ScopeBuilder {
        ScopeBuilder::default()
    }
}
