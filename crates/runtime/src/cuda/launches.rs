//! The marked launches of one context, from their call until they can no longer have anything to report.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};
use std::time::Instant;

use kernscope_core::Launch;
use kernscope_core::event::{ApiCommand, ApiStatus, CommandState, cuda};

use crate::cuda::context::KERNEL_FAULTS;
use crate::cuda::driver::{Handle, Owner, Vendor};
use crate::cuda::events::{Clock, EventPool, LaunchEvent, LaunchEvents, Timing};
use crate::cuda::grid_ids::GridIds;
use crate::cuda::marker::Marker;
use crate::cuda::memory::PrivateStream;
use crate::{Error, InFlightLaunches, MarkedLaunches, Scope};

/// `CU_STREAM_PER_THREAD` and `hipStreamPerThread`, which denotes a different stream in each thread.
const PER_THREAD_STREAM: Handle = 2;
/// The number of launches between polls, so that a program that never waits still has its launches polled.
const POLL_INTERVAL: usize = 128;

struct PendingLaunch {
    number: u64,
    host_site: u32,
    /// Its id in the capture, or 0.
    command: u64,
    events: Arc<LaunchEvents>,
}

/// A launch that is about to be made.
pub(crate) struct PreparedLaunch {
    pub launch: Launch,
    pub token: Weak<()>,
    pub stream: Handle,
    /// False if another thread's marked launch may come between this one and its markers.
    pub is_ordered: bool,
    /// Only a sampled launch has it.
    pub timing: Option<Timing>,
}

/// Each call that uses the driver must be made in the context.
pub(crate) struct LaunchTracker {
    scope: Scope,
    stream: Arc<PrivateStream>,
    clock: Clock,
    events: Arc<EventPool>,
    marker: Option<Marker>,
    grid_ids: GridIds<(Launch, Weak<()>)>,
    /// By stream, in the order in which they will complete. No list is empty.
    in_flight: BTreeMap<(Handle, Option<u32>), InFlightLaunches<PendingLaunch>>,
    launches_since_poll: usize,
    /// The number of tracked launches above which those that are no longer needed are pruned.
    prune_threshold: usize,
    has_failed: bool,
    device_name: String,
    context_id: u64,
    queue_ids: BTreeMap<Handle, u64>,
}

impl LaunchTracker {
    pub fn new(scope: &Scope, stream: Arc<PrivateStream>, owner: Owner) -> Result<Self, Error> {
        let context = stream.context;
        Ok(Self {
            scope: scope.clone(),
            stream,
            clock: Clock::new(context)?,
            events: EventPool::new(context, owner),
            marker: None,
            grid_ids: GridIds::new(Instant::now()),
            in_flight: BTreeMap::new(),
            launches_since_poll: 0,
            prune_threshold: 0,
            has_failed: false,
            device_name: context.get_device_name()?,
            context_id: scope.recorder().allocate_context_id(),
            queue_ids: BTreeMap::new(),
        })
    }

    pub fn is_idle(&self) -> bool {
        self.in_flight.is_empty()
    }

    pub fn find_in_flight(&self, number: u64) -> Option<&Arc<LaunchEvents>> {
        self.in_flight
            .values()
            .flat_map(|launches| launches.iter())
            .rfind(|launch| launch.number == number)
            .map(|launch| &launch.events)
    }

    pub fn is_poll_due(&self) -> bool {
        self.launches_since_poll >= POLL_INTERVAL
    }

    pub fn is_prune_due(&self) -> bool {
        self.grid_ids.get_launch_count() > self.prune_threshold
    }

    fn read_markers(&mut self) {
        while let Some(key) = self.marker.as_mut().and_then(Marker::read_next) {
            self.grid_ids.resolve_marker(key);
        }
    }

    fn launch_marker(&mut self) -> Result<(), Error> {
        let marker = match &mut self.marker {
            Some(marker) => marker,
            none => none.insert(Marker::new(self.stream.clone())?),
        };
        if marker.launch()? {
            self.grid_ids.add_marker();
        }
        Ok(())
    }

    /// Launches a marker if some launch has none after it. No other thread may be making a marked launch.
    pub fn close_marker_interval(&mut self) -> Result<(), Error> {
        if self.grid_ids.needs_marker() { self.launch_marker() } else { Ok(()) }
    }

    /// Call this immediately before the launch.
    ///
    /// # Safety
    /// `prepared.stream` must be a valid stream of this context.
    pub unsafe fn begin_launch(&mut self, prepared: &mut PreparedLaunch) -> Result<(), Error> {
        let context = self.stream.context;
        prepared.is_ordered &= context.driver.vendor == Vendor::Cuda;
        self.read_markers();
        if !self.grid_ids.take_token(Instant::now()) {
            return Ok(());
        }

        context.driver.run_relaxed(|| {
            if prepared.is_ordered {
                self.launch_marker()?;
            }
            // SAFETY: the caller guarantees the stream.
            prepared.timing = Some(unsafe { self.clock.start_timing(&self.events, prepared.stream) }?);
            Ok(())
        })
    }

    /// To be called just after the launch, if the driver accepted it.
    ///
    /// # Safety
    /// As for [`Self::begin_launch`].
    pub unsafe fn end_launch(&mut self, prepared: PreparedLaunch) -> Result<LaunchEvent, Error> {
        let PreparedLaunch { launch, token, stream, is_ordered, timing } = prepared;
        let is_sampled = timing.is_some();
        // SAFETY: the caller guarantees the stream.
        let end = unsafe { self.events.record_event(stream, is_sampled) };
        let end = end.inspect_err(|error| self.record_if_fault(error.get_driver_code(), launch.host_site))?;
        let events = Arc::new(LaunchEvents { stream, timing, end });

        let recorder = self.scope.recorder();
        let mut command = 0;
        if recorder.is_recording() && self.stream.context.driver.stand_in.is_none() {
            let create_queue = || recorder.register_queue(self.context_id, &self.device_name, true);
            command = recorder.record_launch(
                *self.queue_ids.entry(stream).or_insert_with(create_queue),
                ApiCommand { api: self.stream.context.driver.vendor.get_api(), code: cuda::LAUNCH_KERNEL },
                &launch,
                launch.block,
            );
        }
        let thread = (stream == PER_THREAD_STREAM).then(|| recorder.get_thread_number());
        let pending = PendingLaunch {
            number: launch.number,
            host_site: launch.host_site,
            command,
            events: events.clone(),
        };
        self.in_flight.entry((stream, thread)).or_insert_with(|| InFlightLaunches::new(true)).push(pending);
        self.launches_since_poll += 1;

        if is_ordered {
            self.grid_ids.add_launch((launch, token));
            if is_sampled {
                self.launch_marker()?;
            }
        }
        Ok(LaunchEvent(events))
    }

    /// Records a fault that the launch at `host_site` met before it had an event. If other launches are in flight, the
    /// next poll finds the fault, and names the first of them.
    pub fn record_if_fault(&mut self, code: Option<i32>, host_site: u32) {
        if let Some(code) = code.filter(|code| KERNEL_FAULTS.contains(code) && self.is_idle()) {
            self.record_failure(code, "an earlier", host_site);
        }
    }

    /// The driver does not identify the launch that failed. Only the stand-in can, and it records that itself.
    fn record_failure(&mut self, code: i32, alternative: &str, host_site: u32) {
        let driver = self.stream.context.driver;
        if !std::mem::replace(&mut self.has_failed, true) && driver.stand_in.is_none() {
            let explanation = format!("the GPU failed in this launch or {alternative} one");
            let status = ApiStatus { api: driver.vendor.get_api(), code };
            self.scope.recorder().record_launch_failure(status, explanation, host_site);
        }
    }

    /// Records which launches have completed. If the context has failed, removes all launches.
    pub fn poll_completed_launches(&mut self) {
        self.launches_since_poll = 0;
        let recorder = self.scope.recorder();
        let is_reference_pending = self.clock.is_reference_pending();
        let mut first_failure = None;
        self.in_flight.retain(|_, launches| {
            let mut failure = None;
            let mut is_complete = |launch: &PendingLaunch| {
                launch.events.end.is_complete().map_err(|error| failure = Some(error)) == Ok(true)
            };
            let mut completed_count = match launches.back().is_some_and(&mut is_complete) {
                true => launches.len(),
                false => launches.partition_point(is_complete),
            };
            if is_reference_pending {
                let completed = launches.iter().take(completed_count);
                completed_count =
                    completed.take_while(|launch| !launch.events.is_reference_pending()).count();
            }
            let mut completed = 0..completed_count;
            for (launch, _) in
                launches.drain_completed(|_, _| completed.next()).filter(|(launch, _)| launch.command != 0)
            {
                recorder.record_command_end(
                    launch.command,
                    CommandState::Complete,
                    launch.events.get_times(),
                );
            }

            let code = failure.as_ref().and_then(Error::get_driver_code);
            first_failure = first_failure.or(code.zip(launches.front().map(|first| first.host_site)));
            failure.is_none() && !launches.is_empty()
        });
        if let Some((code, host_site)) = first_failure {
            self.record_failure(code, "a later", host_site);
        }
    }

    /// Removes the completed launches, except those in `registered_keys`, which have reported.
    pub fn prune_launches(&mut self, registered_keys: &BTreeSet<u64>) {
        self.read_markers();
        let in_flight = BTreeSet::from_iter(
            self.in_flight.values().flat_map(|launches| launches.iter()).map(|launch| launch.number),
        );
        self.grid_ids.retain_launches(|key, (launch, _)| {
            in_flight.contains(&launch.number)
                || key.map_or(!registered_keys.is_empty(), |key| registered_keys.contains(&key))
        });
        self.prune_threshold = 2 * self.grid_ids.get_launch_count() + 32 * POLL_INTERVAL;
    }

    pub fn list_identified_launches(&mut self) -> MarkedLaunches {
        self.read_markers();
        self.grid_ids.identified.iter().cloned().collect()
    }
}
