//! Wraps an application's command queue with a channel.

use std::ffi::c_void;
use std::ops::Deref;
use std::panic::Location;
use std::sync::Arc;

use kernscope_core::event::CommandType;

use super::Kernel;
use super::handle::{Handle, with_object};
use super::pending_launches::{PendingLaunch, PendingLaunches};
use crate::opencl::driver::{self, LayerHandshake, kind};
use crate::opencl::extents::Shadow;
use crate::opencl::queue_channels::{LaunchBinding, QueueChannels, pad_to_three_dimensions};
use crate::{Error, InFlightLaunches, Reports, ResultToken, Scope};

/// Completed launches are collected at this interval, in launches, even if the application never polls.
const COLLECT_INTERVAL: usize = 256;

/// A submitted OpenCL launch. Its records are reserved for it while this handle exists.
pub type Launch = crate::Launch<LaunchEvent>;

/// The event of a launch, for [`super::event`] and for wait lists.
#[derive(Clone)]
pub struct LaunchEvent(Arc<driver::Event>);

// SAFETY: it owns a reference.
unsafe impl Handle<kind::Event> for LaunchEvent {
    fn raw(&self) -> *mut c_void {
        self.0.raw()
    }
}

/// The work items of a launch, and its wait list. An empty slice selects the driver's default.
#[derive(Clone, Copy, Debug, Default)]
pub struct Range<'a> {
    /// The global work size in each dimension.
    pub global: &'a [usize],
    /// The work-group size: empty, or as long as `global`.
    pub local: &'a [usize],
    /// The global work offset: empty, or as long as `global`.
    pub offset: &'a [usize],
    /// The `cl_event`s that must complete before the launch starts.
    pub after: &'a [*mut c_void],
}

impl<'a, const DIMENSIONS: usize> From<&'a [usize; DIMENSIONS]> for Range<'a> {
    fn from(global: &'a [usize; DIMENSIONS]) -> Self {
        Self { global, ..Self::default() }
    }
}

/// Launches kernels on the application's command queue, and holds their results.
#[derive(Clone)]
pub struct Queue {
    reports: Arc<Reports<PendingLaunches>>,
    layer: Option<&'static LayerHandshake>,
    /// The same queue, for commands that the layer must not record.
    internal_queue: Arc<driver::Queue>,
    /// Its queue id in the capture, if no layer records it.
    id: Option<u64>,
}

impl Deref for Queue {
    type Target = Reports;

    fn deref(&self) -> &Reports {
        &*self.reports
    }
}

impl Queue {
    /// Wraps `queue` and retains a reference to it. Launches use the settings of `scope`.
    pub fn new(scope: &Scope, queue: &impl Handle<kind::Queue>) -> Result<Self, Error> {
        Self::from_driver_queue(scope, with_object(queue, driver::Queue::retain)?, None)
    }

    /// Like [`Self::new`], but stores the channel in `buffer` and allocates no other device memory. `buffer` needs at
    /// least 64 KiB, and a larger one keeps more records. Launches enqueued before a wait share it, so they report
    /// together. Nothing else may use `buffer` meanwhile.
    pub fn with_channel(
        scope: &Scope,
        queue: &impl Handle<kind::Queue>,
        buffer: &impl Handle<kind::Buffer>,
    ) -> Result<Self, Error> {
        let buffer = with_object(buffer, driver::Buffer::retain)?;
        Self::from_driver_queue(scope, with_object(queue, driver::Queue::retain)?, Some(buffer))
    }

    fn from_driver_queue(
        scope: &Scope,
        queue: driver::Queue,
        supplied_buffer: Option<driver::Buffer>,
    ) -> Result<Self, Error> {
        let (device, is_in_order, recorder) = (queue.get_device()?, queue.is_in_order()?, scope.recorder());
        let layer = device.find_layer();
        let api = layer.map_or(driver::Api::get_system_loader()?, |layer| (layer.get_next_api)());
        let (internal_queue, has_supplied_channel) =
            (Arc::new(queue.retain_with_api(api)?), supplied_buffer.is_some());
        let supplied_buffer = supplied_buffer.map(|buffer| buffer.retain_with_api(api)).transpose()?;
        let queue_channels = QueueChannels::new(scope, &internal_queue, supplied_buffer)?;
        let id = (layer.is_none() && recorder.is_recording()).then(|| {
            recorder.register_queue(recorder.allocate_context_id(), &device.get_name(), is_in_order)
        });
        let pending_launches = PendingLaunches {
            scope: scope.clone(),
            queue,
            queue_channels,
            is_in_order,
            has_supplied_channel,
            in_flight: InFlightLaunches::new(is_in_order).into(),
        };
        Ok(Self { reports: Arc::new(Reports::new(scope, pending_launches)), layer, internal_queue, id })
    }

    /// Enqueues the kernel, as `clEnqueueNDRangeKernel` does.
    ///
    /// # Safety
    /// The kernel's user arguments must be set and valid, it must have no undefined behavior over `range`, and the
    /// events in `range.after` must be alive. Other threads may use its handle only through this `Kernel`.
    #[track_caller]
    pub unsafe fn launch<'a>(&self, kernel: &Kernel, range: impl Into<Range<'a>>) -> Result<Launch, Error> {
        let location = Location::caller();
        // SAFETY: the caller guarantees the same conditions.
        unsafe {
            self.launch_with_host_site(kernel, range.into(), || {
                self.scope().recorder().intern_caller(location)
            })
        }
    }

    /// # Safety
    /// As for [`Self::launch`].
    #[doc(hidden)]
    pub unsafe fn launch_with_host_site(
        &self,
        kernel: &Kernel,
        Range { global, local, offset, after }: Range,
        host_site: impl FnOnce() -> u32,
    ) -> Result<Launch, Error> {
        let (pending_launches, recorder) = (&self.reports.backend, self.scope().recorder());
        if !self.scope().is(&kernel.scope) {
            return Err(Error::Invalid(
                "the kernel and the queue were made with different scopes".to_owned(),
            ));
        }
        if [local, offset].iter().any(|list| !list.is_empty() && list.len() != global.len()) {
            return Err(Error::Invalid(format!(
                "{local:?} and {offset:?} must be empty or as long as {global:?}"
            )));
        }
        if pending_launches.in_flight.lock().is_poll_due(COLLECT_INTERVAL) {
            self.reports
                .with_result_queue(|result_queue| pending_launches.collect_completed(result_queue))?;
        }
        if let Some(extents) = &kernel.extents {
            extents.report_unchecked_arguments(self.scope(), &kernel.name);
        }
        let (number, result_token) = (recorder.allocate_launch_number(), ResultToken::default());
        let layer_host_site = self.layer.map_or(0, |layer| (layer.announce_launch)(number));
        let launch = kernscope_core::Launch {
            number,
            table: kernel.sites.as_ref().map_or(0, |sites| sites.id),
            kernel: kernel.name_id,
            host_site: if layer_host_site == 0 { host_site() } else { layer_host_site },
            size: pad_to_three_dimensions(global),
            ..Default::default()
        };
        // Held until the enqueue returns, so that launches run in the order in which they were added to a channel.
        let mut in_flight = pending_launches.in_flight.lock();
        let prepare = |sites| {
            pending_launches.queue_channels.prepare_launch(
                &self.internal_queue,
                sites,
                launch,
                result_token.downgrade(),
                false,
            )
        };
        let binding = kernel.sites.as_ref().map(prepare).transpose()?;
        let (channel_id, launch_guard) =
            (binding.as_ref().map_or(0, |binding| binding.channel_id), kernel.launch_lock.lock());
        // SAFETY: a kernel with sites is instrumented, and its lock is held. The caller guarantees the other
        // conditions.
        let enqueued = unsafe {
            let bind = |binding| {
                LaunchBinding::set_hidden_arguments(
                    Some(binding),
                    &kernel.kernel,
                    kernel.extents.as_ref().map_or(0, |extents| extents.get_channel_index()),
                    &mut 0,
                )
            };
            let launch = |()| {
                // The library does not see the commands that write a buffer.
                let extents = kernel.extents.as_ref();
                let _shadows = extents
                    .map(|extents| {
                        extents.bind_shadows(&kernel.kernel, &self.internal_queue, |_| Shadow::Untracked)
                    })
                    .transpose()?;
                pending_launches.queue.enqueue_kernel(&kernel.kernel, [offset, global, local], after)
            };
            binding.as_ref().map_or(Ok(()), bind).and_then(launch)
        };
        drop(launch_guard);
        let event = match enqueued {
            Ok(event) => Arc::new(event),
            Err(error) => {
                drop(in_flight);
                // SAFETY: the driver rejected the launch, so it never runs.
                self.reports.with_result_queue(|result_queue| unsafe {
                    pending_launches.queue_channels.complete_launch(
                        channel_id,
                        error.status,
                        Some(result_queue),
                    )
                })?;
                return Err(error.into());
            }
        };
        let local = pad_to_three_dimensions(local).map(|size| size as u32);
        let command_id = self
            .id
            .map(|queue| recorder.record_launch(queue, CommandType::NDRANGE_KERNEL.into(), &launch, local));
        if self.layer.is_some() {
            recorder.counters().count_launch(kernel.sites.is_some());
        }
        in_flight.push(PendingLaunch { number, event: event.clone(), channel_id, command_id });
        Ok(Launch::new(self.reports.clone(), result_token, number, LaunchEvent(event)))
    }
}
