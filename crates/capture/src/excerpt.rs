//! A capture of part of a run. It has only the definitions that its own entries refer to, so its size and its cost do
//! not depend on what came before.

use std::collections::{BTreeMap, BTreeSet};

use kernscope_core::{Launch, Readback};

use crate::overflow::{DefinitionId, add_module_references, list_launch_references, list_references};
use crate::{CaptureEntry, Writer};

/// What an excerpt may need of a process's earlier entries.
#[derive(Default)]
pub struct ProcessDefinitions {
    /// The `Process` entry, and each distinct catalog.
    preamble: Vec<CaptureEntry>,
    by_id: BTreeMap<DefinitionId, CaptureEntry>,
    /// A process sends each of these once, and they hold for every later launch of the same program.
    pub uninstrumented_notices: Vec<CaptureEntry>,
}

impl ProcessDefinitions {
    /// Keeps `entry` if it is a definition.
    #[inline]
    pub fn apply_entry(&mut self, entry: &CaptureEntry) {
        match entry {
            CaptureEntry::Source { .. } => {}
            CaptureEntry::Notice(notice) if notice.kind == crate::NoticeKind::Uninstrumented => {
                self.uninstrumented_notices.push(entry.clone())
            }
            CaptureEntry::Process { .. } | CaptureEntry::Catalog(_) if !self.preamble.contains(entry) => {
                self.preamble.push(entry.clone())
            }
            _ => self.by_id.extend(DefinitionId::from_entry(entry).map(|id| (id, entry.clone()))),
        }
    }
}

/// One process's stream in an excerpt.
pub struct ExcerptStream {
    stream: u32,
    written_ids: BTreeSet<DefinitionId>,
}

impl ExcerptStream {
    pub fn open(writer: &mut Writer, definitions: &ProcessDefinitions) -> Self {
        let stream = writer.open_stream();
        definitions.preamble.iter().for_each(|entry| writer.write_entry(stream, entry));
        Self { stream, written_ids: BTreeSet::new() }
    }

    fn write_definitions(
        &mut self,
        writer: &mut Writer,
        definitions: &ProcessDefinitions,
        ids: Vec<DefinitionId>,
    ) {
        for id in add_module_references(ids) {
            if let Some(entry) = definitions.by_id.get(&id).filter(|_| self.written_ids.insert(id.clone())) {
                writer.write_entry(self.stream, entry);
            }
        }
    }

    pub fn define_launch(&mut self, writer: &mut Writer, definitions: &ProcessDefinitions, launch: &Launch) {
        self.write_definitions(writer, definitions, list_launch_references(launch));
    }

    pub fn write_entry(
        &mut self,
        writer: &mut Writer,
        definitions: &ProcessDefinitions,
        entry: &CaptureEntry,
    ) {
        self.write_definitions(writer, definitions, list_references(entry));
        self.written_ids.extend(DefinitionId::from_entry(entry));
        writer.write_entry(self.stream, entry);
    }

    pub fn write_readback(
        &mut self,
        writer: &mut Writer,
        definitions: &ProcessDefinitions,
        readback: Readback,
    ) {
        readback.launches.iter().for_each(|launch| self.define_launch(writer, definitions, launch));
        for entry in writer.write_readback(self.stream, readback) {
            self.write_entry(writer, definitions, &entry);
        }
    }
}
