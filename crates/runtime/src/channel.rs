//! The host side of one channel: memory that the device writes directly, or a host copy of the device's buffer.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use kernscope_capture::link::{Counter, Memory, Message};
use kernscope_core::{
    ChannelLayout, CounterAllocation, Launch, LaunchTable, Readback, RegisteredLaunch, layout,
};

use crate::{Error, Outcome, RegisteredSites, ResultQueue, Scope};

/// Above this many words of trace records, the supervisor reads the channel itself, which saves the program two copies.
const HANDOFF_THRESHOLD_WORDS: usize = 1 << 16;

/// The host memory of one channel, and the table of the launches that use it.
pub struct Channel {
    scope: Scope,
    id: u32,
    memory: Arc<Memory>,
    launch_table: LaunchTable,
    /// The layout that was asked for, by which to judge what launches it serves. The device may have given less.
    pub requested_layout: ChannelLayout,
    /// The version of the settings that were last written to `memory`.
    version: u64,
    selection_hints: u32,
    /// The position in the link of the message that handed the channel off to the supervisor.
    handoff_position: u64,
    /// Whether `memory` is shared with the supervisor.
    is_supervised: bool,
    /// Whether the last readback found the channel corrupted. A corrupted channel must not be reused.
    pub is_damaged: bool,
}

impl Channel {
    /// Allocates a channel with `layout`. `is_zero_copy` means that the device will write directly to the host memory.
    pub fn open(scope: &Scope, layout: ChannelLayout, is_zero_copy: bool) -> Result<Self, Error> {
        let id = scope.recorder().counters().allocate_id(Counter::Channel) as u32;
        let shared_memory =
            scope.recorder().link().and_then(|link| link.open_channel(id, layout, is_zero_copy).ok());
        let is_supervised = shared_memory.is_some();
        let memory =
            shared_memory.map_or_else(|| Memory::new_private(layout.word_count()), Ok).map_err(|error| {
                Error::Channel(format!(
                    "cannot map {} bytes of host memory for the channel: {error}",
                    4 * layout.word_count()
                ))
            })?;
        let (scope, memory, launch_table) = (scope.clone(), Arc::new(memory), LaunchTable::new(layout));
        Ok(Self {
            scope,
            id,
            memory,
            launch_table,
            requested_layout: layout,
            version: 0,
            selection_hints: 0,
            handoff_position: 0,
            is_supervised,
            is_damaged: false,
        })
    }

    /// Returns the channel's id in messages to the supervisor.
    pub fn id(&self) -> u32 {
        self.id
    }

    /// Returns the channel's host memory.
    pub fn memory(&self) -> &Arc<Memory> {
        &self.memory
    }

    /// Returns the table of the launches that use the channel.
    pub fn launch_table(&self) -> &LaunchTable {
        &self.launch_table
    }

    /// Returns the channel's memory layout.
    pub fn layout(&self) -> &ChannelLayout {
        self.launch_table.layout()
    }

    fn notify_supervisor(&self, message: &Message) -> u64 {
        self.scope.recorder().link().filter(|_| self.is_supervised).map_or(0, |link| link.send(message))
    }

    /// Returns false while the supervisor is still reading the channel.
    pub fn is_free(&self) -> bool {
        self.scope.recorder().link().is_none_or(|link| link.is_handled(self.handoff_position))
    }

    /// Blocks until the channel is free. Returns false if the supervisor exited before it released the channel.
    pub fn wait_until_free(&self) -> bool {
        for attempt in 1u64.. {
            if self.is_free()
                || attempt % 1000 == 0 && !self.scope.recorder().link().is_some_and(|link| link.is_alive())
            {
                break;
            }
            std::thread::sleep(Duration::from_micros(100));
        }
        self.is_free()
    }

    /// Whether the memory holds the settings of `version`.
    pub fn is_current(&self, version: u64) -> bool {
        self.version == version
    }

    /// Writes the scope's settings if they have changed, and returns the word ranges that were written.
    ///
    /// # Safety
    /// The channel must be free, and no launch may be using its memory.
    pub unsafe fn update_settings(&mut self) -> Option<[Range<usize>; 2]> {
        let active = self.scope.read_settings();
        (std::mem::replace(&mut self.version, active.version) != active.version).then(|| {
            // SAFETY: the caller guarantees that nothing else uses the memory.
            let words = unsafe { self.memory.as_mut_words() };
            let written_ranges =
                self.launch_table.layout().write_settings(words, &active.settings, &active.stages);
            self.selection_hints = layout::get_selection_hints(words);
            written_ranges
        })
    }

    /// Returns the selection hints for the hidden argument of a launch in this channel.
    pub fn selection_hints(&self) -> u32 {
        self.selection_hints
    }

    /// Allocates a slot and counters for `launch`. Returns `None` if the channel is full.
    pub fn register_launch(&mut self, sites: &RegisteredSites, launch: Launch) -> Option<CounterAllocation> {
        let work_item_count = launch.size.into_iter().reduce(u64::saturating_mul).filter(|&count| count > 0);
        let allocation = self.launch_table.get_next_allocation(
            launch.table,
            sites.requirements,
            work_item_count.unwrap_or(u64::MAX),
        )?;
        self.launch_table.register_launch(RegisteredLaunch {
            launch,
            allocation,
            table: sites.table.clone(),
        });
        self.notify_supervisor(&Message::LaunchRegistered { channel: self.id, launch, allocation });
        Some(allocation)
    }

    /// Atomically loads the word at `index`.
    pub fn load_word(&self, index: u32) -> u32 {
        self.memory.as_atomics()[index as usize].load(Relaxed)
    }

    /// Whether a launch has reported. Also true for a corrupted channel, even one that was overwritten with zeros.
    pub fn is_dirty(&self) -> bool {
        self.load_word(layout::DIRTY) != 0
            || self.version != 0
                && self.load_word(0) ^ self.load_word(layout::HEADER_GUARDS) != layout::GUARD_PATTERN
    }

    /// Sends the launches' records to the capture and to `destination`, a result queue and token, then resets the
    /// channel. Returns whether any error was queued. `is_complete` means that every launch ran to completion.
    ///
    /// # Safety
    /// The channel must be free, and no launch may be using its memory.
    pub unsafe fn collect_results(
        &mut self,
        is_complete: bool,
        destination: Option<(&mut ResultQueue, Weak<()>)>,
    ) -> bool {
        if !self.is_dirty() {
            self.clear_launches();
            return false;
        }
        let memory = self.memory.clone();
        // SAFETY: the caller guarantees that nothing else uses the memory.
        let words = unsafe { memory.as_mut_words() };
        let readback = self.launch_table.read_channel(words, is_complete);
        let has_errors = destination.is_some_and(|(result_queue, token)| {
            result_queue.push_outcome(
                token,
                Outcome::from_readback(&readback, &self.scope, result_queue.includes_traces),
            );
            !readback.errors.is_empty()
        });

        if self.record_readback(readback) {
            self.layout().reset_shard_cursors(words);
        }
        self.launch_table.reset_channel(words);
        has_errors
    }

    /// Records what the channel held. True if its trace records were left for the supervisor to read and zero, in which
    /// case the channel is not free until it has.
    #[must_use]
    pub(crate) fn record_readback(&mut self, mut readback: Readback) -> bool {
        self.is_damaged = readback.is_corrupt;
        let is_borrowed = readback.shards.iter().all(|shard| matches!(shard, Cow::Borrowed(_)));
        let word_count = readback.shards.iter().map(|shard| shard.len()).sum::<usize>();
        if !(self.is_supervised && is_borrowed && word_count > HANDOFF_THRESHOLD_WORDS) {
            self.scope.recorder().record_readback(self.id, readback);
            return false;
        }

        let get_start = |shard: &[u32]| (shard.as_ptr().addr() - self.memory.as_ptr().addr()) / 4;
        let shards = readback
            .shards
            .drain(..)
            .map(|shard| get_start(&shard)..get_start(&shard) + shard.len())
            .collect();
        self.handoff_position =
            self.notify_supervisor(&Message::Readback { channel: self.id, readback, shards });
        self.handoff_position != 0
    }

    /// Unregisters the channel from the supervisor, so that the supervisor does not read it again at process exit.
    pub(crate) fn detach_supervisor(&mut self) {
        self.notify_supervisor(&Message::Closed { channel: self.id });
        self.is_supervised = false;
    }

    /// Clears the launch table, for launches that have no records to read.
    pub fn clear_launches(&mut self) {
        self.notify_supervisor(&Message::Readback {
            channel: self.id,
            readback: Readback::default(),
            shards: Vec::new(),
        });
        self.launch_table.clear();
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        // If launches remain, the supervisor keeps the channel, and reports their state at process exit.
        if self.launch_table.launches().is_empty() {
            self.detach_supervisor();
        }
    }
}
