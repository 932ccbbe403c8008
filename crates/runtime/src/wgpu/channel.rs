//! A channel and its GPU buffers.
//!
//! Readback has two steps, neither of which blocks. The batch's submission copies the control words. Only if they show
//! that something was reported, a second submission copies the records and zeroes the counters.

use std::ops::Range;
use std::sync::{Arc, OnceLock, Weak};

use kernscope_capture::Notice;
use kernscope_core::layout::{DIRTY, HEADER_GUARDS, LAST_ERROR_EPOCH};
use kernscope_core::{ChannelLayout, ChannelRequirements, CounterAllocation};
use wgpu::{BindGroup, BindGroupLayout, Buffer, BufferUsages, CommandEncoder, MapMode};

use crate::wgpu::device::{GpuDevice, create_buffer, run_in_error_scope};
use crate::{Channel, Error, RegisteredSites, Scope};

const CONTROL_WORDS: usize = LAST_ERROR_EPOCH as usize;
/// The size of a `KsLaunch`, in words.
const LAUNCH_WORDS: usize = 4 + HEADER_GUARDS as usize;

/// The launch id of the host, and of every dispatch that does not use `KS_HAS_ERROR`.
pub(crate) const ANONYMOUS_LAUNCH_ID: u32 = u32::MAX;

fn create_staging_buffer(device: &wgpu::Device, word_count: usize) -> Buffer {
    create_buffer(device, 4 * word_count, BufferUsages::MAP_READ | BufferUsages::COPY_DST)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum MapStatus {
    Mapped,
    Failed,
    /// The command buffer was dropped without being submitted.
    Abandoned,
}

struct MapCallbackGuard(Arc<OnceLock<MapStatus>>);

impl Drop for MapCallbackGuard {
    fn drop(&mut self) {
        self.0.set(MapStatus::Abandoned).ok();
    }
}

pub(crate) struct GpuChannel {
    pub host: Channel,
    storage: Buffer,
    launch_buffer: Buffer,
    /// Each slot's `KsLaunch`, padded to the device's alignment.
    launch_words: Vec<u32>,
    /// The contents of `launch_buffer`. Consecutive frames are usually identical, and then need no upload.
    uploaded_words: Vec<u32>,
    launch_stride: usize,
    /// The cached bind groups of each kernel, indexed by slot.
    bind_groups: Vec<(Weak<KernelBinding>, Vec<Option<BindGroup>>)>,
    /// Two timestamps for each slot, and the buffer that they are resolved into.
    timestamp_queries: Option<(wgpu::QuerySet, Buffer)>,
    timestamp_count: u32,
    control_staging: Buffer,
    record_staging: Option<Buffer>,
    /// The word ranges that the second readback step is copying.
    pending_ranges: Option<Vec<Range<usize>>>,
    map_status: Arc<OnceLock<MapStatus>>,
    pub timestamp_ticks: Vec<u64>,
}

impl AsRef<Channel> for GpuChannel {
    fn as_ref(&self) -> &Channel {
        &self.host
    }
}

impl GpuChannel {
    pub fn open(
        gpu: &GpuDevice,
        requirements: ChannelRequirements,
        launch_count: u32,
    ) -> Result<Self, Error> {
        let (device, limits, settings) =
            (&gpu.device, gpu.device.limits(), gpu.scope.read_settings().settings.clone());
        let max_bytes = limits.max_storage_buffer_binding_size.min(limits.max_buffer_size) as usize;
        let capacity_error = || {
            Error::Channel(format!(
                "the channel does not fit in {max_bytes} bytes; raise the device's max_storage_buffer_binding_size"
            ))
        };
        let layout = ChannelLayout::with_size_limit(max_bytes / 4, requirements, launch_count, &settings)
            .ok_or_else(capacity_error)?;
        let mut host = Channel::open(&gpu.scope, layout, false)?;
        host.requested_layout = ChannelLayout::new(requirements, launch_count, &settings);
        let slot_count = launch_count as usize;
        let launch_stride =
            LAUNCH_WORDS.next_multiple_of(limits.min_uniform_buffer_offset_alignment as usize / 4);
        let create_timestamp_queries = || {
            let queries = wgpu::QuerySetDescriptor {
                label: Some("kernscope"),
                ty: wgpu::QueryType::Timestamp,
                count: 2 * launch_count,
            };
            (
                device.create_query_set(&queries),
                create_buffer(device, 16 * slot_count, BufferUsages::QUERY_RESOLVE | BufferUsages::COPY_SRC),
            )
        };
        let (channel, wgpu_error) = run_in_error_scope(device, || Self {
            host,
            storage: create_buffer(
                device,
                4 * layout.word_count(),
                BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST,
            ),
            launch_buffer: create_buffer(
                device,
                4 * launch_stride * slot_count,
                BufferUsages::UNIFORM | BufferUsages::COPY_DST,
            ),
            launch_words: Vec::new(),
            uploaded_words: Vec::new(),
            launch_stride,
            bind_groups: Vec::new(),
            timestamp_queries: gpu.has_timestamps.then(create_timestamp_queries),
            timestamp_count: 0,
            control_staging: create_staging_buffer(device, CONTROL_WORDS + 4 * slot_count),
            record_staging: None,
            pending_ranges: None,
            map_status: Arc::default(),
            timestamp_ticks: Vec::new(),
        });
        wgpu_error.map_or(Ok(channel), |error| {
            Err(Error::Channel(format!("cannot allocate a channel on the device: {error}")))
        })
    }

    fn get_host_words(&mut self) -> &mut [u32] {
        // SAFETY: the memory is only a host copy, which the supervisor reads only between `collect_results` and
        // `is_free`. A batch acquires a channel only when it is free.
        unsafe { self.host.memory().as_mut_words() }
    }

    /// Prepares a free channel for a batch.
    pub fn reset(&mut self, gpu: &GpuDevice) {
        // SAFETY: the channel is free, and the device uses a separate buffer.
        for range in unsafe { self.host.update_settings() }.into_iter().flatten() {
            let storage = self.storage.clone();
            gpu.queue.write_buffer(
                &storage,
                4 * range.start as u64,
                bytemuck::cast_slice(&self.get_host_words()[range]),
            );
        }
        self.bind_groups.retain(|(kernel, _)| kernel.strong_count() > 0);
        self.launch_words.clear();
        self.timestamp_count = 0;
    }

    /// Returns the bind group of the launch that was just registered with `allocation`.
    pub fn get_or_create_bind_group(
        &mut self,
        gpu: &GpuDevice,
        kernel: &Arc<KernelBinding>,
        allocation: CounterAllocation,
        number: u64,
    ) -> Result<&BindGroup, Error> {
        let slot = allocation.slot as usize;
        let id = if kernel.uses_has_error {
            1 + (number % u64::from(ANONYMOUS_LAUNCH_ID - 1)) as u32
        } else {
            ANONYMOUS_LAUNCH_ID
        };
        self.launch_words.resize(slot * self.launch_stride, 0);
        self.launch_words.extend(allocation.to_kernel_argument(self.host.selection_hints(), id, false));
        self.launch_words.extend((0..HEADER_GUARDS).map(|word| self.host.load_word(word)));
        let cached_index = self
            .bind_groups
            .iter()
            .position(|(cached_kernel, _)| std::ptr::eq(cached_kernel.as_ptr(), Arc::as_ptr(kernel)));
        let bind_groups = match cached_index {
            Some(index) => &mut self.bind_groups[index].1,
            None => &mut self.bind_groups.push_mut((Arc::downgrade(kernel), Vec::new())).1,
        };
        bind_groups.resize(bind_groups.len().max(slot + 1), None);
        if bind_groups[slot].is_none() {
            let launch_binding = wgpu::BufferBinding {
                buffer: &self.launch_buffer,
                offset: 4 * (slot * self.launch_stride) as u64,
                size: wgpu::BufferSize::new(4 * LAUNCH_WORDS as u64),
            };
            let resources = [
                self.storage.as_entire_binding(),
                gpu.failure_buffer.as_entire_binding(),
                wgpu::BindingResource::Buffer(launch_binding),
            ];
            let entries = Vec::from_iter(
                (0..).zip(resources).map(|(binding, resource)| wgpu::BindGroupEntry { binding, resource }),
            );
            let descriptor = wgpu::BindGroupDescriptor {
                label: Some("kernscope"),
                layout: &kernel.layout,
                entries: &entries,
            };
            let (group, wgpu_error) =
                run_in_error_scope(&gpu.device, || gpu.device.create_bind_group(&descriptor));
            bind_groups[slot] = wgpu_error.map_or(Ok(Some(group)), |error| {
                Err(Error::Invalid(format!(
                    "the pipeline's layout must have `Reporter::layout` as the channel's group: {error}"
                )))
            })?;
        }
        Ok(bind_groups[slot].as_ref().expect("the bind group was just created"))
    }

    /// Returns the query set and the index of the next timestamp, if timestamps are enabled.
    pub fn allocate_timestamp(&mut self) -> Option<(&wgpu::QuerySet, u32)> {
        let (queries, _) = self.timestamp_queries.as_ref()?;
        self.timestamp_count += 1;
        Some((queries, self.timestamp_count - 1))
    }

    fn map_on_submit(&mut self, encoder: &CommandEncoder, staging: &Buffer, word_count: usize) {
        self.map_status = Arc::default();
        let guard = MapCallbackGuard(self.map_status.clone());
        encoder.map_buffer_on_submit(staging, MapMode::Read, ..4 * word_count as u64, move |result| {
            let guard = guard;
            guard.0.set(if result.is_ok() { MapStatus::Mapped } else { MapStatus::Failed }).ok();
        });
    }

    fn get_control_word_count(&self) -> usize {
        CONTROL_WORDS + 2 * self.timestamp_count as usize
    }

    /// Appends the first readback step to `encoder`.
    pub fn encode_control_readback(&mut self, gpu: &GpuDevice, encoder: &mut CommandEncoder) {
        if !self.uploaded_words.starts_with(&self.launch_words) {
            gpu.queue.write_buffer(&self.launch_buffer, 0, bytemuck::cast_slice(&self.launch_words));
            self.uploaded_words.clone_from(&self.launch_words);
        }
        encoder.copy_buffer_to_buffer(&self.storage, 0, &self.control_staging, 0, 4 * CONTROL_WORDS as u64);
        if let Some((queries, resolved)) =
            self.timestamp_queries.as_ref().filter(|_| self.timestamp_count > 0)
        {
            encoder.resolve_query_set(queries, 0..self.timestamp_count, resolved, 0);
            encoder.copy_buffer_to_buffer(
                resolved,
                0,
                &self.control_staging,
                4 * CONTROL_WORDS as u64,
                8 * u64::from(self.timestamp_count),
            );
        }
        self.map_on_submit(encoder, &self.control_staging.clone(), self.get_control_word_count());
    }

    /// Starts the next readback step if the previous one has completed. `Mapped` means that the host copy has all
    /// records.
    pub fn advance_readback(
        &mut self,
        gpu: &GpuDevice,
        command_buffers: &mut Vec<wgpu::CommandBuffer>,
    ) -> Option<MapStatus> {
        let map_status = *self.map_status.get()?;
        if map_status != MapStatus::Mapped {
            return Some(map_status);
        }
        let (staging, ranges, word_count) = match (self.pending_ranges.take(), self.record_staging.clone()) {
            (Some(ranges), Some(records)) => {
                (records, Some(ranges.clone()), ranges.iter().map(Range::len).sum())
            }
            _ => (self.control_staging.clone(), None, self.get_control_word_count()),
        };
        let Ok(view) = staging.get_mapped_range(..4 * word_count as u64) else {
            return Some(MapStatus::Failed);
        };
        let mut fetched: &[u32] = bytemuck::cast_slice(&view);
        let is_first_step = ranges.is_none();
        let is_clean = is_first_step && fetched[DIRTY as usize] == 0;
        if is_first_step {
            self.timestamp_ticks = fetched[CONTROL_WORDS..]
                .chunks(2)
                .map(|pair| u64::from(pair[0]) | u64::from(pair[1]) << 32)
                .collect();
        }
        for range in ranges.unwrap_or_else(|| Vec::from_iter((!is_clean).then_some(0..CONTROL_WORDS))) {
            self.get_host_words()[range.clone()]
                .copy_from_slice(fetched.split_off(..range.len()).unwrap_or_default());
        }
        drop(view);
        staging.unmap();
        if is_clean || !is_first_step {
            return Some(MapStatus::Mapped);
        }
        command_buffers.push(self.encode_record_readback(gpu));
        None
    }

    fn encode_record_readback(&mut self, gpu: &GpuDevice) -> wgpu::CommandBuffer {
        let (launch_table, storage) = (self.host.launch_table().clone(), self.storage.clone());
        let used_ranges = launch_table
            .list_error_ranges(self.get_host_words())
            .chain(launch_table.layout().list_used_shards(self.get_host_words()));
        // The list is never empty, so that there is always a mapping to wait for.
        let used_ranges: Vec<_> =
            used_ranges.filter(|range| !range.is_empty()).chain([ChannelLayout::CONTROL]).collect();
        let word_count: usize = used_ranges.iter().map(Range::len).sum();
        let is_large_enough = |records: &Buffer| records.size() >= 4 * word_count as u64;
        let records = self.record_staging.take().filter(is_large_enough).unwrap_or_else(|| {
            create_staging_buffer(&gpu.device, (2 * word_count).min(launch_table.layout().word_count()))
        });
        let (mut encoder, mut destination_offset) =
            (gpu.device.create_command_encoder(&Default::default()), 0);
        for range in &used_ranges {
            let (source_offset, bytes) = (4 * range.start as u64, 4 * range.len() as u64);
            encoder.copy_buffer_to_buffer(&storage, source_offset, &records, destination_offset, bytes);
            // Records need no zeroing, because only the words below a cursor are read.
            if range.start < launch_table.layout().records_offset() {
                encoder.clear_buffer(&storage, source_offset, Some(bytes));
            }
            destination_offset += bytes;
        }
        self.map_on_submit(&encoder, &records, word_count);
        (self.record_staging, self.pending_ranges) = (Some(records), Some(used_ranges));
        encoder.finish()
    }
}

pub(crate) struct KernelBinding {
    pub scope: Scope,
    pub sites: RegisteredSites,
    pub layout: BindGroupLayout,
    pub workgroup_size: [u32; 3],
    pub uses_has_error: bool,
    /// What the automatic checks do not cover in the shader.
    pub notices: Vec<Notice>,
}
