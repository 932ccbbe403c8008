//! The batches of one device that are in flight, and the pool of idle channels.

use std::sync::Weak;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use kernscope_capture::Notice;
use kernscope_core::ChannelRequirements;
use kernscope_core::event::wgpu::BUFFER_ASYNC_ERROR;
use kernscope_core::event::{CommandState, Times};
use kernscope_core::layout::MAX_LAUNCHES;
use parking_lot::Mutex;
use wgpu::PollType;

use crate::channel_pool::ChannelPool;
use crate::wgpu::channel::{ANONYMOUS_LAUNCH_ID, GpuChannel, MapStatus};
use crate::wgpu::device::{GpuDevice, TIMESTAMP_FEATURES};
use crate::{Backend, Error, InFlightLaunches, NoticeKind, Outcome, ResultQueue, Scope};

/// One channel of a batch.
pub(crate) struct PendingLaunch {
    pub channel: GpuChannel,
    /// The batch's launch number, and its result token.
    pub batch: u64,
    pub token: Weak<()>,
    /// Each launch's id in the capture, and whether it has timestamps.
    pub commands: Vec<(u64, bool)>,
    /// The notices of the launches' shaders, for the batch's outcome.
    pub notices: Vec<Notice>,
    /// `Some` once the readback has ended.
    pub map_status: Option<MapStatus>,
}

pub(crate) struct WgpuBackend {
    gpu: GpuDevice,
    may_have_failed: AtomicBool,
    /// The queue's id in the capture, if a capture is being written.
    pub queue_id: Option<u64>,
    /// The maximum over every shader so far, so that they can share a channel.
    requirements: Mutex<ChannelRequirements>,
    pool: ChannelPool<GpuChannel>,
    pub in_flight: Mutex<InFlightLaunches<PendingLaunch>>,
}

impl std::ops::Deref for WgpuBackend {
    type Target = GpuDevice;

    fn deref(&self) -> &GpuDevice {
        &self.gpu
    }
}

fn to_readback_error(error: impl std::fmt::Display) -> Error {
    Error::Channel(format!("the channel could not be read back: {error}"))
}

impl WgpuBackend {
    pub fn new(
        scope: &Scope,
        device: &wgpu::Device,
        queue: &wgpu::Queue,
        failure_buffer: wgpu::Buffer,
    ) -> Self {
        let recorder = scope.recorder();
        let queue_id = recorder.is_recording().then(|| {
            recorder.register_queue(recorder.allocate_context_id(), &device.adapter_info().name, true)
        });
        let (requirements, may_have_failed) = Default::default();
        let has_timestamps = queue_id.is_some() && device.features().contains(TIMESTAMP_FEATURES);
        Self {
            gpu: GpuDevice {
                scope: scope.clone(),
                device: device.clone(),
                queue: queue.clone(),
                failure_buffer,
                has_timestamps,
            },
            may_have_failed,
            queue_id,
            requirements,
            pool: ChannelPool::default(),
            in_flight: InFlightLaunches::new(false).into(),
        }
    }

    pub fn add_requirements(&self, additional: ChannelRequirements) {
        let requirements = &mut *self.requirements.lock();
        *requirements = requirements.max(additional);
    }

    pub fn acquire_channel(&self) -> Result<GpuChannel, Error> {
        let requirements = *self.requirements.lock();
        let free_channel = self.pool.acquire_channel(&self.scope, requirements, false);
        let mut channel =
            free_channel.map_or_else(|| GpuChannel::open(self, requirements, MAX_LAUNCHES), Ok)?;
        channel.reset(self);
        Ok(channel)
    }

    /// Advances every readback. Returns whether that of `batch`, or of any batch if it is `None`, is still in progress.
    pub fn advance_readbacks(&self, batch: Option<u64>) -> bool {
        let (mut in_flight, mut command_buffers) = (self.in_flight.lock(), Vec::new());
        for pending in in_flight.iter_mut().filter(|pending| pending.map_status.is_none()) {
            pending.map_status = pending.channel.advance_readback(self, &mut command_buffers);
        }
        let is_in_progress = in_flight
            .iter()
            .any(|pending| pending.map_status.is_none() && batch.is_none_or(|batch| pending.batch == batch));
        // Release the lock first, because a submission runs the program's callbacks.
        drop(in_flight);
        if !command_buffers.is_empty() {
            self.queue.submit(command_buffers);
        }
        is_in_progress
    }

    /// Collects the batches whose readback has ended. It calls none of the program's callbacks.
    pub fn collect_completed_batches(&self, result_queue: &mut ResultQueue) -> Result<(), Error> {
        let mut in_flight = self.in_flight.lock();
        let completed = in_flight.drain_completed(|pending, _| pending.map_status);
        completed.map(|(pending, _)| self.complete_launch(pending, result_queue)).fold(Ok(()), Result::and)
    }

    fn complete_launch(
        &self,
        PendingLaunch { mut channel, token, commands, notices, map_status, .. }: PendingLaunch,
        result_queue: &mut ResultQueue,
    ) -> Result<(), Error> {
        let (recorder, period) = (self.scope.recorder(), f64::from(self.queue.get_timestamp_period()));
        let mut ticks = channel.timestamp_ticks.iter().map(|&tick| (tick as f64 * period) as u64);
        for (command_id, is_timed) in commands {
            let times = is_timed.then(|| ticks.next().zip(ticks.next())).flatten();
            let times =
                times.map(|(started, ended)| Times { queued: started, submitted: started, started, ended });
            match map_status {
                Some(MapStatus::Mapped) => {
                    recorder.record_command_end(command_id, CommandState::Complete, times)
                }
                Some(MapStatus::Failed) => {
                    recorder.record_command_end(command_id, CommandState::Failed(BUFFER_ASYNC_ERROR), None)
                }
                _ => recorder.record_unsubmitted_command(command_id),
            }
        }
        if map_status == Some(MapStatus::Failed) {
            let error = to_readback_error(format_args!(
                "the submission of {} failed",
                channel.host.launch_table().format_launch_numbers()
            ));
            recorder.record_notice(NoticeKind::Unfetched, error.to_string());
            channel.host.clear_launches();
            return Err(error);
        }
        if !notices.is_empty() && map_status == Some(MapStatus::Mapped) {
            let mut outcome = Outcome::default();
            outcome.errors.channel_notices = notices;
            result_queue.push_outcome(token.clone(), outcome);
        }
        // SAFETY: the channel was free when its batch acquired it, and the device uses a separate buffer.
        let has_errors = unsafe { channel.host.collect_results(true, Some((result_queue, token))) };
        self.may_have_failed.fetch_or(has_errors, Relaxed);
        self.pool.release_channel(channel);
        Ok(())
    }
}

impl Backend for WgpuBackend {
    fn wait_for_launches(&self, batch: Option<u64>) -> Result<(), Error> {
        // Each readback step needs one wait, and another thread may still be running a map callback.
        for attempt in 0..1000 {
            if !self.advance_readbacks(batch) {
                return Ok(());
            }
            self.device.poll(PollType::wait_indefinitely()).map_err(to_readback_error)?;
            if attempt > 2 {
                std::thread::sleep(std::time::Duration::from_millis(1));
            }
        }
        Err(Error::Invalid("a batch was finished, but its encoder has not been submitted".to_owned()))
    }

    fn poll_device(&self) -> Result<(), Error> {
        if self.advance_readbacks(None) {
            self.device.poll(PollType::Poll).map_err(to_readback_error)?;
            self.advance_readbacks(None);
        }
        Ok(())
    }

    fn collect_results(&self, result_queue: &mut ResultQueue) -> Result<(), Error> {
        self.collect_completed_batches(result_queue)
    }

    fn is_pending(&self, batch: u64) -> bool {
        self.in_flight.lock().iter().any(|pending| pending.batch == batch)
    }

    fn set_failed(&self, failed: bool) -> Result<(), Error> {
        if self.may_have_failed.swap(failed, Relaxed) || failed {
            self.queue.write_buffer(
                &self.failure_buffer,
                0,
                bytemuck::bytes_of(&if failed { ANONYMOUS_LAUNCH_ID } else { 0 }),
            );
        }
        Ok(())
    }

    /// Waiting here adds no stall, because dropping the device would also wait.
    fn close(&self, result_queue: &mut ResultQueue) {
        self.wait_for_launches(None).ok();
        self.collect_completed_batches(result_queue).ok();
    }
}
