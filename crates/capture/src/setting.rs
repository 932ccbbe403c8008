//! A run's settings, as one entry each, so that more can be added.

use kernscope_core::{Catalog, Checks, Selection, Settings, Transport};
use serde::{Deserialize, Serialize};

/// Stored by position: add new ones at the end. One that a capture lacks has its default.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Setting {
    Selection(Selection),
    Asserts(bool),
    Keep(u32),
    Buffer(u64),
    Transport(Transport),
    Printf(bool),
    Catalog(Catalog),
    Checks(Checks),
}

impl Setting {
    pub(crate) fn list_all(settings: Settings) -> [Self; 8] {
        let Settings { selection, asserts, keep, buffer, transport, printf, catalog, checks } = settings;
        [
            Self::Selection(selection),
            Self::Asserts(asserts),
            Self::Keep(keep),
            Self::Buffer(buffer),
            Self::Transport(transport),
            Self::Printf(printf),
            Self::Catalog(catalog),
            Self::Checks(checks),
        ]
    }

    pub(crate) fn apply_to(self, settings: &mut Settings) {
        match self {
            Self::Selection(selection) => settings.selection = selection,
            Self::Asserts(asserts) => settings.asserts = asserts,
            Self::Keep(keep) => settings.keep = keep,
            Self::Buffer(buffer) => settings.buffer = buffer,
            Self::Transport(transport) => settings.transport = transport,
            Self::Printf(printf) => settings.printf = printf,
            Self::Catalog(catalog) => settings.catalog = catalog,
            Self::Checks(checks) => settings.checks = checks,
        }
    }
}
