//! Two alternating channels with site registries, so that a channel is read only when no thread can be writing to it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::{Arc, Weak};

use kernscope_capture::link::Memory;
use kernscope_core::layout::METADATA_DIRTY;
use kernscope_core::registry::{self, Addresses};
use kernscope_core::{ChannelLayout, Launch, Readback, ReadbackState, Records, SiteTable};
use rustc_hash::FxHashMap;

use crate::registry_decoder::{IdAllocator, RegistryDecoder};
use crate::{ActiveSettings, Channel, Error, Outcome, Recorder, ResultQueue, Scope};

/// The launches that the program has marked, by their device key, each with its result token.
pub type MarkedLaunches = BTreeMap<u64, (Launch, Weak<()>)>;

/// The fields that the host writes to `struct ks_root`.
#[derive(Clone, Copy, Debug)]
pub struct RootSettings {
    /// The minimum and the maximum item that may be selected.
    pub item_bounds: (u64, u64),
    /// The device address of the active channel, or 0 if there is none.
    pub channel: u64,
    /// Whether `KS_ASSERT` is enabled.
    pub asserts: bool,
}

impl RootSettings {
    /// No channel, and an empty item range, so that every item fails the bounds check.
    const CLOSED: Self = Self { item_bounds: (u64::MAX, 0), channel: 0, asserts: false };
}

/// Transfers a channel between the host and a back end's threads.
pub trait ChannelTransport: Send {
    /// A channel's memory on the device.
    type Allocation: Send;
    /// Whether the threads update counters directly in host memory.
    const IS_ZERO_COPY: bool;

    /// Allocates the device side of a channel with host `memory` and `layout`, and returns it with its addresses.
    fn allocate(
        &mut self,
        memory: &Arc<Memory>,
        layout: &ChannelLayout,
    ) -> Result<(Self::Allocation, Addresses), Error>;
    /// Zeroes the device's counters, and copies these `ranges` of `words` to it.
    fn upload(
        &mut self,
        allocation: &Self::Allocation,
        words: &[u32],
        ranges: &[Range<usize>],
    ) -> Result<(), Error>;
    /// Copies the data that exists only in device memory into `words`.
    fn download(
        &mut self,
        allocation: &Self::Allocation,
        layout: &ChannelLayout,
        words: &mut [u32],
    ) -> Result<(), Error>;
    /// Writes `settings` to the root. If `synchronize` is set, waits until no thread can still use the previous
    /// channel.
    fn set_root(&mut self, settings: RootSettings, synchronize: bool) -> Result<(), Error>;
    /// Whether the device is in an unrecoverable state, as after an illegal access.
    fn has_failed(&mut self) -> bool;
    /// Returns at least the marked launches that may have reported. It makes no driver call.
    fn list_marked_launches(&mut self) -> MarkedLaunches;
}

struct ChannelBuffer<A> {
    allocation: A,
    addresses: Addresses,
    channel: Channel,
    /// The version of the scope's settings that was written to this buffer.
    version: u64,
    root_settings: RootSettings,
}

/// A pair of channels: threads write to the active one while the host reads the other.
pub struct DoubleBufferedChannel<T: ChannelTransport> {
    scope: Scope,
    active: Option<ChannelBuffer<T::Allocation>>,
    spare: Option<ChannelBuffer<T::Allocation>>,
    /// Whether the final readback is done.
    is_closed: bool,
    decoder: RegistryDecoder,
    /// The back end's transport.
    pub transport: T,
}

struct ProcessIdAllocator<'a>(&'a Recorder, &'a MarkedLaunches);

impl IdAllocator for ProcessIdAllocator<'_> {
    fn define_table(&mut self, table: &SiteTable, files: BTreeMap<String, String>) -> u32 {
        self.0.register_sites(table.clone(), files).id
    }

    fn allocate_launch_number(&mut self) -> u64 {
        self.0.allocate_launch_number()
    }

    fn find_marked_launch(&mut self, key: u64) -> Option<Launch> {
        self.1.get(&key).map(|(launch, _)| *launch)
    }
}

/// Splits `readback` into one part for each of `launches`, and a last part for all other launches.
fn split_by_launch<'a>(readback: &Readback<'a>, launches: &[Launch], with_traces: bool) -> Vec<Readback<'a>> {
    let indices =
        FxHashMap::from_iter(launches.iter().enumerate().map(|(index, launch)| (launch.number, index)));
    let find_part = |launch: &Launch| {
        indices.get(&launch.number).filter(|_| launch.kernel != 0).copied().unwrap_or(launches.len())
    };
    // A loss cannot be attributed to one launch. Each launch gets the corruption flag, and the last part gets the
    // counts.
    let mut parts = vec![Readback { is_corrupt: readback.is_corrupt, ..Readback::default() }; launches.len()];
    parts.push(Readback {
        lost_sample_count: readback.lost_sample_count,
        dropped_trace_count: readback.dropped_trace_count,
        ..Readback::default()
    });
    for errors in &readback.errors {
        parts[find_part(&errors.launch)].errors.push(errors.clone());
    }

    let part_by_slot = Vec::from_iter(readback.launches.iter().map(find_part));
    let mut records = vec![Vec::new(); parts.len()];
    for record in readback.shards.iter().filter(|_| with_traces).flat_map(|shard| Records::new(shard)) {
        part_by_slot.get(record.slot()).inspect(|&&part| records[part].extend_from_slice(record.words()));
    }
    for (part, records) in parts.iter_mut().zip(records).filter(|(_, records)| !records.is_empty()) {
        part.launches = readback.launches.clone();
        part.shards = vec![records.into()];
    }
    parts
}

impl<T: ChannelTransport> DoubleBufferedChannel<T> {
    /// Allocates the first channel, and points the root at it.
    pub fn open(scope: &Scope, transport: T) -> Result<Self, Error> {
        let decoder = RegistryDecoder::default();
        let mut this =
            Self { scope: scope.clone(), active: None, spare: None, is_closed: false, decoder, transport };
        let buffer = this.prepare_buffer()?;
        let root_settings = this.active.insert(buffer).root_settings;
        this.transport.set_root(root_settings, false).map(|()| this)
    }

    /// Whether the final readback is done.
    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    /// Returns the keys of the launches that have reported since the last collection.
    pub fn list_registered_launches(&self) -> BTreeSet<u64> {
        let buffers = self.active.iter().filter(|_| self.is_dirty());
        let launches = buffers
            .flat_map(|buffer| registry::list_launches(|offset| buffer.channel.load_word(offset as u32)));
        launches.map(|launch| launch.key).collect()
    }

    /// Whether a thread has registered a site or a launch since the last collection.
    pub fn is_dirty(&self) -> bool {
        !self.is_closed
            && self.active.as_ref().is_some_and(|buffer| buffer.channel.load_word(METADATA_DIRTY) != 0)
    }

    /// Whether the scope's settings have changed since they were written to the active channel.
    pub fn is_stale(&self) -> bool {
        !self.is_closed
            && self.active.as_ref().is_some_and(|buffer| buffer.version != self.scope.read_settings().version)
    }

    /// Returns an empty channel with the current settings.
    fn prepare_buffer(&mut self) -> Result<ChannelBuffer<T::Allocation>, Error> {
        self.spare.take_if(|buffer| !buffer.channel.wait_until_free());
        let version = self.scope.read_settings().version;
        if let Some(buffer) = self.spare.take_if(|buffer| buffer.version == version) {
            return self.transport.upload(&buffer.allocation, &[], &[]).map(|()| buffer);
        }

        let ActiveSettings { settings, version, .. } = self.scope.read_settings().clone();
        let layout = ChannelLayout::with_registry(&settings);
        let (channel, allocation, addresses) =
            match self.spare.take().filter(|buffer| *buffer.channel.layout() == layout) {
                Some(buffer) => (buffer.channel, buffer.allocation, buffer.addresses),
                None => {
                    let channel = Channel::open(&self.scope, layout, T::IS_ZERO_COPY)?;
                    let (allocation, addresses) = self.transport.allocate(channel.memory(), &layout)?;
                    (channel, allocation, addresses)
                }
            };
        let ranges = settings.selection.items.ranges();
        let bounds = ranges.first().zip(ranges.last()).filter(|_| !settings.selection.stages.is_empty());
        let item_bounds = bounds.map_or(RootSettings::CLOSED.item_bounds, |(first, last)| (first.0, last.1));
        let root_settings =
            RootSettings { item_bounds, channel: addresses.channel, asserts: settings.asserts };
        let buffer = ChannelBuffer { allocation, addresses, channel, version, root_settings };

        // SAFETY: the channel is new or spare, so no thread and no supervisor uses it.
        let words = unsafe { buffer.channel.memory().as_mut_words() };
        let written_ranges = layout.write_registry_settings(words, &settings, addresses);
        self.transport.upload(&buffer.allocation, words, &written_ranges).map(|()| buffer)
    }

    /// Swaps in an empty channel, and delivers the previous channel's records to the capture and to `result_queue`.
    pub fn collect_results(&mut self, result_queue: &mut ResultQueue) -> Result<(), Error> {
        if !self.is_dirty() && !self.is_stale() {
            return Ok(());
        }
        let next = match self.prepare_buffer() {
            Err(error) if self.transport.has_failed() => return self.close_with_error(result_queue, error),
            prepared => prepared?,
        };
        if let Err(error) = self.transport.set_root(next.root_settings, true) {
            // Threads may be using either channel now, so neither may be freed.
            self.spare = Some(next);
            return self.close_with_error(result_queue, error);
        }

        let Some(mut previous) = self.active.replace(next) else { return Ok(()) };
        let result = self.read_buffer(&mut previous, ReadbackState::Complete, result_queue);
        self.spare = (result.is_ok() && !previous.channel.is_damaged).then_some(previous);
        result
    }

    fn close_with_error(&mut self, result_queue: &mut ResultQueue, error: Error) -> Result<(), Error> {
        self.close(result_queue, ReadbackState::Interrupted).ok();
        Err(error)
    }

    /// Delivers the records that are still readable, without waiting for kernels. With `HostOnly` it makes no driver
    /// call.
    pub fn close(&mut self, result_queue: &mut ResultQueue, state: ReadbackState) -> Result<(), Error> {
        if std::mem::replace(&mut self.is_closed, true) {
            return Ok(());
        }
        if state != ReadbackState::HostOnly {
            self.transport.set_root(RootSettings::CLOSED, false).ok();
        }

        let Some(mut buffer) = self.active.take() else { return Ok(()) };
        let result = self.read_buffer(&mut buffer, state, result_queue);
        self.active = Some(buffer);
        result
    }

    /// Frees both channels. Call it only after `close`, when no thread can use them.
    pub fn free_buffers(&mut self) {
        (self.active, self.spare) = (None, None);
    }

    fn read_buffer(
        &mut self,
        buffer: &mut ChannelBuffer<T::Allocation>,
        state: ReadbackState,
        result_queue: &mut ResultQueue,
    ) -> Result<(), Error> {
        let marked = self.transport.list_marked_launches();
        if buffer.channel.load_word(METADATA_DIRTY) == 0 {
            return Ok(());
        }
        let memory = buffer.channel.memory().clone();
        let layout = *buffer.channel.layout();
        // SAFETY: no thread of this process uses the channel. A kernel that outlives a close may still write to it,
        // but every offset that is read from it is checked.
        let words = unsafe { memory.as_mut_words() };
        let downloaded = match state {
            ReadbackState::HostOnly => Ok(()),
            _ => self.transport.download(&buffer.allocation, &layout, words),
        };
        let state = if downloaded.is_ok() { state } else { ReadbackState::HostOnly };

        let recorder = self.scope.recorder();
        let (readback, notices) =
            self.decoder.decode_channel(&layout, words, state, &mut ProcessIdAllocator(recorder, &marked));
        notices.iter().for_each(|notice| recorder.record_notice(notice.kind, notice.message.clone()));

        let reserved = marked.into_values().filter(|(_, token)| token.strong_count() > 0);
        let (launches, tokens): (Vec<_>, Vec<_>) = reserved.unzip();
        let with_traces = result_queue.includes_traces;
        let parts =
            if launches.is_empty() { Vec::new() } else { split_by_launch(&readback, &launches, with_traces) };
        let parts = if parts.is_empty() { std::slice::from_ref(&readback) } else { &parts };
        for (part, token) in parts.iter().zip(tokens.into_iter().chain([Weak::new()])) {
            let mut outcome = Outcome::from_readback(part, &self.scope, with_traces);
            outcome.errors.channel_notices.clone_from(&notices);
            result_queue.push_outcome(token, outcome);
        }

        if buffer.channel.record_readback(readback) {
            layout.reset_shard_cursors(words);
        }
        match state {
            ReadbackState::Complete => layout.reset_registry(words),
            _ => buffer.channel.detach_supervisor(),
        }
        downloaded
    }
}
