//! A channel and its device buffer, for either transport.

use std::sync::{Arc, OnceLock, Weak};

use kernscope_capture::NoticeKind;
use kernscope_core::layout::{DIRTY, LAST_ERROR_EPOCH, is_header_intact};
use kernscope_core::{ChannelLayout, ChannelRequirements, Transport};
use opencl_sys::*;

use crate::opencl::driver::{self, Buffer, Context, Device, Queue};
use crate::opencl::write_through;
use crate::{Channel, Error, ResultQueue, Scope};

/// Allocates channels on one device, and selects their transport.
pub(crate) struct ChannelAllocator {
    pub scope: Scope,
    pub is_shared: bool,
    context: Context,
    device: Device,
    /// The `copy` transport's internal queue, since a wait on the application's queue could deadlock.
    queue: OnceLock<driver::Result<Queue>>,
    /// The only buffer to use, if the application supplied one.
    pub supplied_buffer: Option<Arc<Buffer>>,
}

impl ChannelAllocator {
    pub fn new(scope: &Scope, context: Context, device: Device, supplied_buffer: Option<Buffer>) -> Self {
        let (context, supplied_buffer) = (context.into_internal(), supplied_buffer.map(Arc::new));
        let mut allocator = Self {
            scope: scope.clone(),
            is_shared: false,
            context,
            device,
            queue: OnceLock::new(),
            supplied_buffer,
        };
        let transport = scope.read_settings().settings.transport;
        allocator.is_shared = transport != Transport::Copy
            && allocator.supplied_buffer.is_none()
            && allocator.is_write_through(transport);
        if transport == Transport::Shared && !allocator.is_shared {
            let message = format!(
                "{} does not write through to host memory, so the copy transport is used",
                allocator.device.get_name()
            );
            scope.recorder().record_notice(NoticeKind::Transport, message);
        }
        allocator
    }

    /// A CPU device always does. Any other device is probed, but by default not one with dedicated memory, whose
    /// atomics would cross the bus.
    fn is_write_through(&self, transport: Transport) -> bool {
        let is_cpu =
            self.device.get_info::<u64>(CL_DEVICE_TYPE).is_ok_and(|kind| kind & CL_DEVICE_TYPE_CPU != 0);
        let is_integrated = self.device.get_info::<u32>(CL_DEVICE_HOST_UNIFIED_MEMORY) == Ok(CL_TRUE);
        is_cpu
            || (is_integrated || transport == Transport::Shared)
                && self
                    .get_or_create_queue()
                    .is_ok_and(|queue| write_through::probe_device(&self.context, &self.device, queue))
    }

    fn get_or_create_queue(&self) -> driver::Result<&Queue> {
        self.queue.get_or_init(|| self.context.create_queue(&self.device, 0)).as_ref().map_err(|error| *error)
    }

    /// Allocates a channel for up to `max_launches` launches. `allocated_bytes` is the size of this queue's other
    /// channels.
    pub fn allocate_channel(
        &self,
        requirements: ChannelRequirements,
        max_launches: u32,
        allocated_bytes: usize,
    ) -> Result<DeviceChannel, Error> {
        let mut capacity_bytes = self.device.get_info::<u64>(CL_DEVICE_MAX_MEM_ALLOC_SIZE)? as usize;
        if let Some(buffer) = &self.supplied_buffer {
            capacity_bytes = buffer.get_info(CL_MEM_SIZE)?;
        } else if !self.is_shared && allocated_bytes > 0 {
            // The application needs device memory too, so channels shrink as the queue gets deeper.
            let budget = self.device.get_info::<u64>(CL_DEVICE_GLOBAL_MEM_SIZE)? as usize / 16;
            capacity_bytes = capacity_bytes.min((budget.saturating_sub(allocated_bytes) / 2).max(4 << 20));
        }
        let (requested_layout, mut last_error) =
            (ChannelLayout::new(requirements, max_launches, &self.scope.read_settings().settings), None);
        // A smaller record capacity is better than no checks, and dropped records are counted.
        for capacity_bytes in [capacity_bytes, capacity_bytes.min(8 << 20)] {
            let layout = ChannelLayout::with_size_limit(
                capacity_bytes / 4,
                requirements,
                max_launches,
                &self.scope.read_settings().settings,
            );
            match layout.map(|layout| self.allocate_with_layout(layout)) {
                // If the first channel had to be smaller, no later one will be larger, so it counts as the requested
                // layout.
                Some(Ok(mut channel)) if allocated_bytes == 0 => {
                    channel.host.requested_layout = requested_layout;
                    return Ok(channel);
                }
                Some(Ok(channel)) => return Ok(channel),
                Some(Err(error)) => last_error = Some(error),
                None => {}
            }
        }
        let min_bytes =
            4 * ChannelLayout::new(requirements, 1, &self.scope.read_settings().settings).samples_offset();
        Err(last_error.unwrap_or(Error::Channel(format!(
            "the channel needs at least {min_bytes} bytes, but only {capacity_bytes} are available"
        ))))
    }

    fn allocate_with_layout(&self, layout: ChannelLayout) -> Result<DeviceChannel, Error> {
        let host = Channel::open(&self.scope, layout, self.is_shared)?;
        let buffer = match &self.supplied_buffer {
            Some(buffer) => buffer.clone(),
            None if self.is_shared => Arc::new(self.context.create_host_backed_buffer(host.memory())?),
            None => Arc::new(self.context.create_buffer(4 * layout.word_count())?),
        };
        if !self.is_shared {
            self.zero_ranges(&buffer, std::iter::once(0..layout.records_offset()))?;
        }
        Ok(DeviceChannel { host, buffer })
    }

    /// Records need no zeroing on the device: only the words below a cursor are read back.
    fn zero_ranges(
        &self,
        buffer: &Buffer,
        ranges: impl IntoIterator<Item = std::ops::Range<usize>>,
    ) -> driver::Result<()> {
        let queue = self.get_or_create_queue()?;
        ranges
            .into_iter()
            .try_for_each(|range| queue.write_buffer(buffer, range.start, &vec![0; range.len()]))?;
        queue.finish()
    }
}

pub(crate) struct DeviceChannel {
    pub host: Channel,
    pub buffer: Arc<Buffer>,
}

impl AsRef<Channel> for DeviceChannel {
    fn as_ref(&self) -> &Channel {
        &self.host
    }
}

impl DeviceChannel {
    /// Updates the device's copy of the settings.
    ///
    /// # Safety
    /// The channel must be free, and no launch may be using it.
    pub unsafe fn refresh_settings(&mut self, allocator: &ChannelAllocator) -> driver::Result<()> {
        // SAFETY: the caller guarantees that the channel is free and unused.
        let Some(written) = unsafe { self.host.update_settings() }.filter(|_| !allocator.is_shared) else {
            return Ok(());
        };
        // SAFETY: as above.
        let (words, queue) = (unsafe { self.host.memory().as_mut_words() }, allocator.get_or_create_queue()?);
        written
            .into_iter()
            .try_for_each(|range| queue.write_buffer(&self.buffer, range.start, &words[range]))?;
        queue.finish()
    }

    /// Reads back and delivers the results of the channel's launches. After an error the channel must not be reused.
    ///
    /// # Safety
    /// The channel must be free, and its launches must have ended.
    pub unsafe fn collect_results(
        &mut self,
        allocator: &ChannelAllocator,
        has_succeeded: bool,
        destination: Option<(&mut ResultQueue, Weak<()>)>,
    ) -> driver::Result<()> {
        // SAFETY: the caller guarantees exclusive access, and `read_back_words` releases its slice before the channel
        // takes one.
        unsafe {
            if !allocator.is_shared {
                self.read_back_words(allocator, self.host.memory().as_mut_words())?;
            }
            self.host.collect_results(has_succeeded, destination);
        }
        Ok(())
    }

    /// Copies the used ranges into the host copy `words`, and resets the device buffer for more launches.
    fn read_back_words(&self, allocator: &ChannelAllocator, words: &mut [u32]) -> driver::Result<()> {
        let (queue, launch_table, dirty_index) =
            (allocator.get_or_create_queue()?, self.host.launch_table(), DIRTY as usize);
        queue.read_buffer(&self.buffer, words, std::iter::once(0..dirty_index + 1))?;
        if words[dirty_index] == 0 && is_header_intact(words) {
            return Ok(());
        }
        queue.read_buffer(&self.buffer, words, std::iter::once(0..LAST_ERROR_EPOCH as usize + 1))?;
        let used_ranges: Vec<_> = launch_table
            .list_error_ranges(words)
            .chain(launch_table.layout().list_used_shards(words))
            .collect();
        let counters =
            used_ranges.iter().filter(|range| range.start < launch_table.layout().records_offset());
        queue.read_buffer(&self.buffer, words, used_ranges.iter().cloned())?;
        allocator.zero_ranges(&self.buffer, counters.cloned().chain([ChannelLayout::CONTROL]))
    }
}
