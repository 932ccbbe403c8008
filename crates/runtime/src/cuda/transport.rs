//! A channel's memory on the device, and the root that points to it.

use std::ops::Range;
use std::sync::Arc;

use kernscope_capture::link::Memory;
use kernscope_core::layout::{LAST_ERROR_EPOCH, MAX_LAUNCHES, METADATA, REPLAY_EPOCH};
use kernscope_core::registry::{self, Addresses};
use kernscope_core::{ChannelLayout, Transport};

use crate::cuda::context::Context;
use crate::cuda::driver::Owner;
use crate::cuda::launches::LaunchTracker;
use crate::cuda::memory::{DeviceMemory, MappedMemory, PrivateStream};
use crate::cuda::snapshots::RootRegistration;
use crate::{ChannelTransport, Error, MarkedLaunches, RootSettings, Scope};

/// Words of `struct ks_root`.
pub const ROOT_EPOCH: usize = 9;
const ROOT_MARKERS: usize = 12 + 2 * MAX_LAUNCHES as usize;
const ROOT_WORDS: usize = ROOT_MARKERS + 4;

pub(crate) struct ChannelAllocation {
    device_memory: DeviceMemory,
    _host_memory: MappedMemory,
    has_device_records: bool,
}

/// Each of its calls must be made in the context.
pub(crate) struct GpuTransport {
    scope: Scope,
    pub launches: LaunchTracker,
    pub stream: Arc<PrivateStream>,
    /// It must be dropped before `root`.
    registration: Option<RootRegistration>,
    pub root: DeviceMemory,
    epoch: u32,
    /// Whether the root's `failed` was set by the host, or may have been by a launch that was collected.
    pub may_have_failed: bool,
}

impl GpuTransport {
    pub fn new(scope: &Scope, context: Context, owner: Owner) -> Result<Self, Error> {
        let stream = Arc::new(PrivateStream::new(context)?);
        let root = DeviceMemory::new(context, ROOT_WORDS)?;
        stream.zero_range(&root, 0..ROOT_WORDS)?;
        let registration = RootRegistration::new(context, root.address)?;
        if let Some(registration) = &registration {
            stream.write_words(&root, ROOT_MARKERS, bytemuck::cast_slice(&registration.get_root_fields()))?;
        }
        let launches = LaunchTracker::new(scope, stream.clone(), owner)?;
        Ok(Self {
            scope: scope.clone(),
            launches,
            stream,
            registration,
            root,
            epoch: 0,
            may_have_failed: false,
        })
    }

    pub fn set_failed(&mut self, failed: bool) -> Result<(), Error> {
        self.may_have_failed = failed;
        self.epoch = (self.epoch + u32::from(!failed)) % REPLAY_EPOCH;
        self.stream.write_words(&self.root, ROOT_EPOCH, &[self.epoch, failed.into()])
    }
}

impl ChannelTransport for GpuTransport {
    type Allocation = ChannelAllocation;
    const IS_ZERO_COPY: bool = false;

    fn allocate(
        &mut self,
        memory: &Arc<Memory>,
        layout: &ChannelLayout,
    ) -> Result<(ChannelAllocation, Addresses), Error> {
        let has_device_records = self.scope.read_settings().settings.transport == Transport::Copy;
        let word_count = if has_device_records { layout.word_count() } else { layout.records_offset() };
        let device_memory = DeviceMemory::new(self.stream.context, word_count)?;
        let host_memory = MappedMemory::new(self.stream.context, memory.clone())?;
        self.stream.zero_range(&device_memory, 0..METADATA as usize)?;

        let records = if has_device_records { device_memory.address } else { host_memory.address };
        let addresses = Addresses { channel: device_memory.address, records, host: host_memory.address };
        Ok((ChannelAllocation { device_memory, _host_memory: host_memory, has_device_records }, addresses))
    }

    fn upload(
        &mut self,
        allocation: &ChannelAllocation,
        words: &[u32],
        ranges: &[Range<usize>],
    ) -> Result<(), Error> {
        let memory = &allocation.device_memory;
        registry::RESET_RANGES.into_iter().try_for_each(|range| self.stream.zero_range(memory, range))?;
        ranges
            .iter()
            .try_for_each(|range| self.stream.write_words(memory, range.start, &words[range.clone()]))
    }

    fn download(
        &mut self,
        allocation: &ChannelAllocation,
        layout: &ChannelLayout,
        words: &mut [u32],
    ) -> Result<(), Error> {
        self.stream.context.check_identity()?;
        self.may_have_failed = true;
        let mut ranges = registry::list_counter_ranges(words);
        ranges.push(0..LAST_ERROR_EPOCH as usize);
        self.stream.read_ranges(&allocation.device_memory, words, ranges)?;
        if let Some(table) = layout.find_used_overflow_table(words) {
            self.stream.read_ranges(&allocation.device_memory, words, vec![table])?;
        }

        if allocation.has_device_records {
            let records =
                layout.list_used_shards(words).chain(layout.list_used_sample_pools(words)).collect();
            self.stream.read_ranges(&allocation.device_memory, words, records)?;
        }
        Ok(())
    }

    fn set_root(&mut self, settings: RootSettings, synchronize: bool) -> Result<(), Error> {
        self.stream.context.check_identity()?;
        let fields =
            [settings.item_bounds.0, settings.item_bounds.1, settings.channel, 0, settings.asserts.into()];
        self.stream.write_words(&self.root, 0, &bytemuck::cast_slice(&fields)[..ROOT_EPOCH])?;
        if synchronize { self.stream.context.driver.synchronize() } else { Ok(()) }
    }

    fn has_failed(&mut self) -> bool {
        self.stream.synchronize().is_err()
    }

    fn list_marked_launches(&mut self) -> MarkedLaunches {
        let intercepted = self.registration.iter().flat_map(RootRegistration::take_launches);
        // A marked launch comes last, as only it has its result token.
        let mut launches = MarkedLaunches::from_iter(intercepted);
        launches.extend(self.launches.list_identified_launches());
        launches
    }
}
