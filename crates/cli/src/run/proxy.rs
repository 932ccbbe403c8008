//! Allocates ids on behalf of a process, so that the supervisor can decode its CUDA, HIP and host-thread channels.

use std::collections::BTreeMap;

use kernscope_capture::CaptureEntry;
use kernscope_capture::link::{Counter, Counters};
use kernscope_core::{Launch, SiteTable};
use kernscope_runtime::IdAllocator;

/// Allocates ids from the process's counters. Marked launches are known only to the process itself.
pub struct ProxyIdAllocator<'a> {
    /// `None` for a snapshot, which must not advance the counters.
    pub counters: Option<&'a Counters>,
    pub entries: Vec<CaptureEntry>,
}

impl IdAllocator for ProxyIdAllocator<'_> {
    fn define_table(&mut self, table: &SiteTable, files: BTreeMap<String, String>) -> u32 {
        let id = self.counters.map_or(0, |counters| counters.allocate_id(Counter::Table)) as u32;
        self.entries.extend(files.into_iter().map(|(name, text)| CaptureEntry::Source { name, text }));
        self.entries.push(CaptureEntry::Sites { id, table: table.clone().into() });
        id
    }

    fn allocate_launch_number(&mut self) -> u64 {
        self.counters.map_or(0, |counters| counters.allocate_id(Counter::Launch))
    }

    fn find_marked_launch(&mut self, _: u64) -> Option<Launch> {
        None
    }
}
