//! Assigns each launch on one queue to a channel, and collects the channels when their launches end.
//!
//! Consecutive launches on an in-order queue share a channel. No lock is held across a driver call: a channel is
//! removed from the lists while it is processed.

use std::ops::RangeInclusive;
use std::sync::{Arc, Weak};

use kernscope_capture::NoticeKind;
use kernscope_core::event::Status;
use kernscope_core::layout::{INHERITED_ERROR_EPOCH, LAST_ERROR_EPOCH, MAX_LAUNCHES};
use kernscope_core::{ChannelRequirements, Launch};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use crate::channel_pool::ChannelPool;
use crate::opencl::device_channel::{ChannelAllocator, DeviceChannel};
use crate::opencl::driver::{self, Buffer, Kernel, Queue};
use crate::{Error, RegisteredSites, ResultQueue, Scope};

/// Pads a launch's global or local size to three dimensions. Returns zeros if `sizes` is empty.
#[inline]
pub fn pad_to_three_dimensions(sizes: &[usize]) -> [u64; 3] {
    std::array::from_fn(|dimension| {
        sizes.get(dimension).map_or((!sizes.is_empty()).into(), |&size| size as u64)
    })
}

/// The channel and the hidden arguments of one launch.
pub struct LaunchBinding {
    /// The id to pass to `complete_launch`.
    pub channel_id: u32,
    buffer: Arc<Buffer>,
    argument: [u32; 4],
}

impl LaunchBinding {
    /// Sets the kernel's hidden arguments for the channel, the first of which has `first_index`. `bound_channel_id` is the
    /// channel last bound to it, or 0. If `binding` is `None`, the kernel runs and reports nothing.
    ///
    /// # Safety
    /// The kernel must be instrumented, and no other thread may use it until it is enqueued.
    #[inline]
    pub unsafe fn set_hidden_arguments(
        binding: Option<&Self>,
        kernel: &Kernel,
        first_index: u32,
        bound_channel_id: &mut u32,
    ) -> driver::Result<()> {
        let (channel_id, buffer, argument) = binding.map_or((0, 0, [0; 4]), |binding| {
            (binding.channel_id, binding.buffer.raw().addr(), binding.argument)
        });
        // SAFETY: the buffer is null or kept alive by `binding`, and the caller guarantees exclusive use of the kernel.
        unsafe {
            if channel_id == 0 || channel_id != *bound_channel_id {
                kernel.set_argument(first_index, &[buffer])?;
                *bound_channel_id = channel_id;
            }
            kernel.set_argument(first_index + 1, &argument)
        }
    }
}

/// On an out-of-order queue, this many launches get a channel each, so that their errors do not wait for other launches.
const MAX_PRIVATE_CHANNELS: usize = 3;
/// Each channel is a memory mapping, and Linux allows a process 65,530 by default.
const MAX_BUSY_CHANNELS: usize = 8192;

struct BusyChannel {
    /// Whether launches of an out-of-order queue may join it.
    is_concurrent: bool,
    channel: DeviceChannel,
    running_count: u32,
    has_succeeded: bool,
    /// The epoch and the result token of its last launch.
    epoch: u32,
    result_token: Weak<()>,
}

struct PoolState {
    busy_channels: FxHashMap<u32, BusyChannel>,
    /// The id of the last launch's channel, and whether it accepts more launches.
    last_channel: Option<(u32, bool)>,
    /// The maximum over all programs so far, so that alternating programs can share a channel.
    requirements: ChannelRequirements,
    /// Incremented each time the errors are cleared.
    epoch: u32,
    /// Whether an error of this epoch has been collected.
    has_inherited_error: bool,
}

pub struct QueueChannels {
    allocator: ChannelAllocator,
    is_in_order: bool,
    pool: ChannelPool<DeviceChannel>,
    state: Mutex<PoolState>,
}

impl QueueChannels {
    /// If `supplied_buffer` is given, it is the only channel.
    pub fn new(scope: &Scope, queue: &Queue, supplied_buffer: Option<Buffer>) -> driver::Result<Self> {
        let (busy_channels, requirements) = Default::default();
        let state = Mutex::new(PoolState {
            busy_channels,
            last_channel: None,
            requirements,
            epoch: 1,
            has_inherited_error: false,
        });
        Ok(Self {
            allocator: ChannelAllocator::new(
                scope,
                queue.get_context()?,
                queue.get_device()?,
                supplied_buffer,
            ),
            is_in_order: queue.is_in_order()?,
            pool: ChannelPool::default(),
            state,
        })
    }

    /// Whether the device writes directly to host memory.
    pub fn is_shared(&self) -> bool {
        self.allocator.is_shared
    }

    /// Assigns a channel to a launch that is about to be enqueued on `queue`. While `result_token` is alive, no later
    /// launch shares the channel.
    #[inline]
    pub fn prepare_launch(
        &self,
        queue: &Queue,
        sites: &RegisteredSites,
        launch: Launch,
        result_token: Weak<()>,
        uses_has_error: bool,
    ) -> Result<LaunchBinding, Error> {
        let mut guard = self.state.lock();
        let state = &mut *guard;
        // A concurrent launch's error would change `KS_HAS_ERROR` in the middle of a launch, and delay a token's result.
        let can_be_concurrent = !self.is_in_order && !uses_has_error && result_token.strong_count() == 0;
        let is_concurrent = can_be_concurrent && state.busy_channels.len() >= MAX_PRIVATE_CHANNELS;
        let (epoch, has_inherited_error, is_supplied) =
            (state.epoch, state.has_inherited_error, self.allocator.supplied_buffer.is_some());
        let requirements = state.requirements.max(sites.requirements);
        let are_requirements_unchanged =
            std::mem::replace(&mut state.requirements, requirements) == requirements;
        let add_launch = |busy: &mut BusyChannel, result_token| {
            let allocation = busy.channel.host.register_launch(sites, launch)?;
            (busy.running_count, busy.epoch, busy.result_token) =
                (busy.running_count + 1, epoch, result_token);
            let (channel_id, buffer) = (busy.channel.host.id(), busy.channel.buffer.clone());
            Some(LaunchBinding {
                channel_id,
                buffer,
                argument: allocation.to_kernel_argument(
                    busy.channel.host.selection_hints(),
                    epoch,
                    has_inherited_error,
                ),
            })
        };

        let mut previous_buffer = None;
        if let Some((last_id, is_open)) = state.last_channel
            && let Some(busy) = state.busy_channels.get_mut(&last_id)
        {
            let can_share = self.is_in_order
                && (is_supplied || is_open && busy.result_token.strong_count() == 0)
                || can_be_concurrent && busy.is_concurrent && is_open;
            let active_settings = self.allocator.scope.read_settings();
            let is_compatible = busy.channel.host.is_current(active_settings.version)
                && (are_requirements_unchanged
                    || busy.channel.host.requested_layout.can_serve(requirements, &active_settings.settings));
            if let Some(binding) =
                (can_share && is_compatible).then(|| add_launch(busy, result_token.clone())).flatten()
            {
                return Ok(binding);
            }
            if is_supplied {
                return Err(Error::Channel(
                    "the supplied channel can take no more launches; wait for its pending launches first"
                        .to_owned(),
                ));
            }
            previous_buffer = (self.is_in_order && busy.epoch == epoch).then(|| busy.channel.buffer.clone());
        }
        if state.busy_channels.len() >= MAX_BUSY_CHANNELS {
            return Err(Error::Channel(format!(
                "{MAX_BUSY_CHANNELS} pending launches of the queue each have a channel of their own; wait for some first"
            )));
        }
        // A launch with a live result token is usually followed by more of them, each of which needs its own channel.
        let max_launches = if is_concurrent
            || self.is_in_order && (result_token.strong_count() == 0 || state.busy_channels.is_empty())
        {
            MAX_LAUNCHES
        } else {
            1
        };
        drop(guard);

        let channel = self.acquire_channel(requirements, max_launches)?;
        if let Some(previous_buffer) = previous_buffer {
            // `KS_HAS_ERROR` must see the errors of launches that the host has not read back yet.
            [LAST_ERROR_EPOCH, INHERITED_ERROR_EPOCH].into_iter().try_for_each(|word| {
                queue.copy_word((&previous_buffer, LAST_ERROR_EPOCH), (&channel.buffer, word))
            })?;
        }
        let mut busy = BusyChannel {
            is_concurrent,
            channel,
            running_count: 0,
            has_succeeded: true,
            epoch,
            result_token: Weak::new(),
        };
        let binding = add_launch(&mut busy, result_token)
            .ok_or_else(|| Error::Channel("the launch's counters do not fit the channel".to_owned()))?;
        let mut state = self.state.lock();
        state.busy_channels.insert(binding.channel_id, busy);
        state.last_channel = Some((binding.channel_id, true));
        Ok(binding)
    }

    fn acquire_channel(
        &self,
        requirements: ChannelRequirements,
        max_launches: u32,
    ) -> Result<DeviceChannel, Error> {
        let open_channel = || {
            let state = self.state.lock();
            let sampled_bytes = state
                .busy_channels
                .values()
                .take(64)
                .map(|busy| busy.channel.host.memory().byte_count())
                .sum::<usize>();
            let used_bytes = sampled_bytes * state.busy_channels.len().div_ceil(64);
            drop(state);
            self.allocator.allocate_channel(requirements, max_launches, used_bytes)
        };
        let mut channel = self
            .pool
            .acquire_channel(&self.allocator.scope, requirements, true)
            .map_or_else(open_channel, Ok)?;
        // SAFETY: the channel is new, or idle and free, so nothing uses it.
        unsafe { channel.refresh_settings(&self.allocator) }?;
        Ok(channel)
    }

    /// Records that a launch has ended or was rejected. If it was the last in its channel, collects the channel.
    ///
    /// # Safety
    /// It must be called once for each `LaunchBinding`, and not while that launch may still run.
    #[inline]
    pub unsafe fn complete_launch(
        &self,
        channel_id: u32,
        status: Status,
        result_queue: Option<&mut ResultQueue>,
    ) -> Result<(), Error> {
        let mut state = self.state.lock();
        let Some(busy) = state.busy_channels.get_mut(&channel_id) else { return Ok(()) };
        busy.running_count -= 1;
        busy.has_succeeded &= !status.is_failure();
        if busy.running_count > 0 {
            // A queue that is never idle must still be read back, so the channel is closed to new launches.
            if (!self.allocator.is_shared || busy.channel.host.is_dirty())
                && state.last_channel == Some((channel_id, true))
            {
                state.last_channel = Some((channel_id, false));
            }
            return Ok(());
        }
        let Some(BusyChannel { mut channel, has_succeeded, epoch, result_token, .. }) =
            state.busy_channels.remove(&channel_id)
        else {
            return Ok(());
        };
        if self.allocator.is_shared && !channel.host.is_dirty() {
            channel.host.clear_launches();
        } else {
            drop(state);
            // Launches in a supplied channel report together.
            let destination = result_queue.map(|result_queue| {
                (
                    result_queue,
                    if self.allocator.supplied_buffer.is_some() { Weak::new() } else { result_token },
                )
            });
            // SAFETY: the caller guarantees that each of the channel's launches has ended, and no new launch can use
            // it.
            let collected = unsafe { channel.collect_results(&self.allocator, has_succeeded, destination) };
            if let Err(error) = collected {
                let launches = channel.host.launch_table().format_launch_numbers();
                self.allocator.scope.recorder().record_notice(
                    NoticeKind::Unfetched,
                    format!("the records of {launches} could not be fetched: {error}"),
                );
                channel.host.clear_launches();
                return Err(error.into());
            }
            state = self.state.lock();
            state.has_inherited_error |=
                state.epoch == epoch && channel.host.load_word(LAST_ERROR_EPOCH) == epoch;
        }
        drop(state);
        self.pool.release_channel(channel);
        Ok(())
    }

    /// Returns the sorted ids of the uncollected channels that have a launch in `numbers`. No later launch joins them.
    pub fn close_channels(&self, numbers: &RangeInclusive<u64>) -> Vec<u32> {
        let state = &mut *self.state.lock();
        let has_launch = |busy: &BusyChannel| {
            busy.channel
                .host
                .launch_table()
                .launches()
                .iter()
                .any(|registered| numbers.contains(&registered.launch.number))
        };
        let mut ids = Vec::from_iter(
            state.busy_channels.iter().filter(|(_, busy)| has_launch(busy)).map(|(&id, _)| id),
        );
        ids.sort_unstable();
        if let Some((last_id, is_open)) = &mut state.last_channel {
            *is_open &= !ids.contains(last_id);
        }
        ids
    }

    /// Frees the idle channels. A driver may keep a buffer's last event alive, and with it that event's queue.
    pub fn free_idle_channels(&self) {
        self.pool.clear();
    }

    /// Makes `KS_HAS_ERROR` false for later launches, until there is a new error.
    #[inline]
    pub fn clear_error_state(&self) {
        let mut state = self.state.lock();
        (state.epoch, state.has_inherited_error) = (state.epoch.checked_add(1).unwrap_or(1), false);
    }

    /// Makes `KS_HAS_ERROR` true for later launches, because the host has raised an error.
    pub fn set_error_state(&self) {
        self.state.lock().has_inherited_error = true;
    }
}
