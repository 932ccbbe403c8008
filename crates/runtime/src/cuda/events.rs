//! The events that provide a marked launch's status and timestamps.

use std::sync::Arc;
use std::time::{Duration, Instant};

use kernscope_core::event::{CommandType, Status, Times};
use parking_lot::Mutex;

use crate::cuda::context::Context;
use crate::cuda::driver::{Handle, Owner};
use crate::cuda::memory::PrivateStream;
use crate::{Error, EventInfo};

/// The driver returns the time between two events as a 32-bit float, so the reference event must be this recent for
/// precision.
const MAX_REFERENCE_AGE: Duration = Duration::from_secs(1);
/// `CU_EVENT_DISABLE_TIMING` and `hipEventDisableTiming`.
const DISABLE_TIMING: u32 = 2;

/// Idle events, for reuse.
pub(crate) struct EventPool {
    context: Context,
    /// Untimed, then timed.
    idle: [Mutex<Vec<Handle>>; 2],
    _owner: Owner,
}

impl EventPool {
    pub fn new(context: Context, owner: Owner) -> Arc<Self> {
        Arc::new(Self { context, idle: Default::default(), _owner: owner })
    }

    /// The context must be current.
    pub fn acquire_event(self: &Arc<Self>, is_timed: bool) -> Result<Event, Error> {
        let mut handle = self.idle[usize::from(is_timed)].lock().pop().unwrap_or(0);
        if handle == 0 {
            // SAFETY: the call only writes the handle.
            unsafe {
                self.context.driver.create_event(&mut handle, if is_timed { 0 } else { DISABLE_TIMING })
            }?;
        }
        Ok(Event { pool: self.clone(), handle, is_timed })
    }

    /// # Safety
    /// `stream` must be a valid stream of the pool's context.
    pub unsafe fn record_event(self: &Arc<Self>, stream: Handle, is_timed: bool) -> Result<Event, Error> {
        let event = self.acquire_event(is_timed)?;
        // SAFETY: the event lives, and the caller guarantees the stream.
        unsafe { self.context.driver.record_event(event.handle, stream) }.map(|()| event)
    }
}

impl Drop for EventPool {
    fn drop(&mut self) {
        let mut events = self.idle.iter_mut().flat_map(|events| events.get_mut().drain(..));
        // SAFETY: the pool owns the events.
        self.context.enter(|driver| events.try_for_each(|event| unsafe { driver.destroy_event(event) })).ok();
    }
}

pub(crate) struct Event {
    pool: Arc<EventPool>,
    pub handle: Handle,
    is_timed: bool,
}

impl Event {
    /// `Err` if the context has failed.
    pub fn is_complete(&self) -> Result<bool, Error> {
        // SAFETY: the event lives.
        unsafe { self.pool.context.driver.is_event_complete(self.handle) }
    }

    pub fn synchronize(&self) -> Result<(), Error> {
        // SAFETY: the event lives.
        unsafe { self.pool.context.driver.synchronize_event(self.handle) }
    }

    /// It is negative if `later` completed first.
    fn get_nanoseconds_until(&self, later: &Self) -> Option<i64> {
        let mut milliseconds = 0.0;
        // SAFETY: both events live.
        unsafe { self.pool.context.driver.get_elapsed_time(&mut milliseconds, self.handle, later.handle) }
            .ok()?;
        Some((f64::from(milliseconds) * 1e6) as i64)
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        self.pool.idle[usize::from(self.is_timed)].lock().push(self.handle);
    }
}

/// An event whose time on the host's clock is known.
struct ReferenceEvent {
    event: Event,
    time: Duration,
}

impl ReferenceEvent {
    fn is_pending(&self) -> bool {
        matches!(self.event.is_complete(), Ok(false))
    }
}

/// The start of a launch that is timed.
pub struct Timing {
    reference: Arc<ReferenceEvent>,
    queued: Duration,
    start: Event,
}

pub(crate) struct Clock {
    origin: Instant,
    /// It has no other work, so an event on it completes soon after it is recorded.
    stream: PrivateStream,
    reference: Option<Arc<ReferenceEvent>>,
}

impl Clock {
    pub fn new(context: Context) -> Result<Self, Error> {
        Ok(Self { origin: Instant::now(), stream: PrivateStream::new(context)?, reference: None })
    }

    /// Whether the newest reference event has yet to complete. The older ones precede it on the same stream.
    pub fn is_reference_pending(&self) -> bool {
        self.reference.as_deref().is_some_and(ReferenceEvent::is_pending)
    }

    /// # Safety
    /// `stream` must be a valid stream of the pool's context.
    pub unsafe fn start_timing(&mut self, pool: &Arc<EventPool>, stream: Handle) -> Result<Timing, Error> {
        let queued = self.origin.elapsed();
        let reference = match self.reference.take().filter(|old| queued - old.time < MAX_REFERENCE_AGE) {
            Some(reference) => reference,
            None => {
                // SAFETY: the clock owns the stream.
                let event = unsafe { pool.record_event(self.stream.handle, true) }?;
                Arc::new(ReferenceEvent { event, time: self.origin.elapsed() })
            }
        };
        self.reference = Some(reference.clone());
        // SAFETY: the caller guarantees the stream.
        Ok(Timing { reference, queued, start: unsafe { pool.record_event(stream, true) }? })
    }
}

pub(crate) struct LaunchEvents {
    pub stream: Handle,
    pub timing: Option<Timing>,
    /// Recorded on the stream after the launch.
    pub end: Event,
}

impl LaunchEvents {
    /// Whether the launch's times are not yet available. Its reference event is on another stream, so it can complete
    /// after the launch does.
    pub fn is_reference_pending(&self) -> bool {
        self.timing.as_ref().is_some_and(|timing| timing.reference.is_pending())
    }

    /// `None` unless the launch is timed. It must be complete.
    pub fn get_times(&self) -> Option<Times> {
        let Timing { reference, queued, start } = self.timing.as_ref()?;
        let queued = queued.as_nanos() as u64;
        let offset = reference.event.get_nanoseconds_until(start)?;
        let started = (reference.time.as_nanos() as u64).saturating_add_signed(offset).max(queued);
        let ended = started.saturating_add_signed(start.get_nanoseconds_until(&self.end)?);
        Some(Times { queued, submitted: queued, started, ended })
    }
}

/// The event of a marked launch.
#[derive(Clone)]
pub struct LaunchEvent(pub(crate) Arc<LaunchEvents>);

impl LaunchEvent {
    /// Whether the launch will have timestamps.
    #[doc(hidden)]
    pub fn is_timed(&self) -> bool {
        self.0.timing.is_some()
    }

    /// Returns the launch's stream and status, and its timestamps if it was timed. `Err` if the context has failed.
    pub fn info(&self) -> Result<EventInfo, Error> {
        let LaunchEvents { stream, timing, end } = &*self.0;
        let context = end.pool.context;
        context.enter(|_| {
            let status = match timing {
                _ if end.is_complete()? => Status::COMPLETE,
                Some(timing) if timing.start.is_complete()? => Status::RUNNING,
                _ => Status::SUBMITTED,
            };
            Ok(EventInfo {
                api: context.driver.vendor.get_api(),
                queue: Some(*stream),
                context: context.handle,
                command_type: CommandType::NDRANGE_KERNEL,
                status,
                references: None,
                times: (status == Status::COMPLETE).then(|| self.0.get_times()).flatten(),
            })
        })
    }
}
