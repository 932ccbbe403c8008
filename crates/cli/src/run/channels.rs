//! The supervisor's view of one channel.

use std::sync::atomic::Ordering::{Acquire, Release};

use kernscope_capture::link::Memory;
use kernscope_core::layout::{DIRTY, FIRST_SAMPLES_CURSOR, METADATA_CHANGE, METADATA_DIRTY};
use kernscope_core::{ChannelLayout, LaunchTable};

pub struct SharedChannel {
    pub memory: Memory,
    pub launch_table: LaunchTable,
    /// Whether the device writes directly to `memory`.
    pub is_live: bool,
    /// Incremented each time the channel is reset.
    pub generation: u64,
    /// The last value of the registry's change counter that was handled.
    last_change: u32,
}

/// A copy of the first-sample pool, taken while the kernels run.
pub struct Snapshot {
    pub generation: u64,
    pub words: Vec<u32>,
}

impl SharedChannel {
    pub fn new(memory: Memory, layout: ChannelLayout, is_live: bool) -> Self {
        Self { memory, launch_table: LaunchTable::new(layout), is_live, generation: 0, last_change: 0 }
    }

    pub fn clear_launches(&mut self) {
        self.launch_table.clear();
        self.generation += 1;
    }

    /// Whether it has a registry, in which threads have registered something since it was last reset.
    pub fn has_registrations(&self) -> bool {
        self.launch_table.layout().has_registry()
            && self.memory.as_atomics()[METADATA_DIRTY as usize].load(Acquire) != 0
    }

    /// The process must not be using the channel.
    pub fn mark_collected(&self) {
        if self.has_registrations() {
            self.memory.as_atomics()[METADATA_DIRTY as usize].store(0, Release);
        }
    }

    /// Copies the registry and the first-sample pool, if the change counter has changed.
    pub fn snapshot_registry(&mut self) -> Option<Vec<u32>> {
        let layout = Some(self.launch_table.layout()).filter(|layout| layout.has_registry())?;
        let words = &self.memory.as_atomics()[..layout.samples_offset()];
        let change = words[METADATA_CHANGE as usize].load(Acquire);
        let is_new = std::mem::replace(&mut self.last_change, change) != change && change != 0;
        is_new.then(|| words.iter().map(|word| word.load(Acquire)).collect())
    }

    pub fn take_snapshot(&self) -> Option<Snapshot> {
        let (words, layout) = (self.memory.as_atomics(), self.launch_table.layout());
        let load_word = |index: u32| words[index as usize].load(Acquire) as usize;
        let first_samples = &words[layout.records_offset()..layout.samples_offset()];
        (self.is_live && !layout.has_registry() && load_word(DIRTY) != 0).then(|| Snapshot {
            generation: self.generation,
            // Load in ascending order, so that a record's header is read before the values that it marks as valid.
            words: first_samples
                .iter()
                .take(load_word(FIRST_SAMPLES_CURSOR))
                .map(|word| word.load(Acquire))
                .collect(),
        })
    }
}
