//! What the stand-in driver creates in each of the program's contexts.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use kernscope_capture::link::Memory;
use parking_lot::Mutex;

use crate::Error;
use crate::cuda::context::Context;
use crate::cuda::driver::{Driver, Handle};
use crate::cuda::events::{Clock, EventPool, LaunchEvent, LaunchEvents, Timing};
use crate::cuda::memory::{MappedMemory, PrivateStream};

/// Progress markers, events for timing, and a private stream. No call on it can invalidate a graph capture.
pub struct ContextResources {
    context: Context,
    clock: Mutex<Clock>,
    events: Arc<EventPool>,
    stream: PrivateStream,
    markers: Option<MappedMemory>,
    staging: Option<MappedMemory>,
}

impl ContextResources {
    /// # Safety
    /// The context must not be destroyed, though it may be reset, while the result makes calls.
    pub unsafe fn new(
        driver: &'static Driver,
        handle: Handle,
        marker_count: usize,
        staging_bytes: usize,
    ) -> Result<Self, Error> {
        // SAFETY: the caller guarantees the context.
        let context = unsafe { Context::new(driver, handle) }?;
        context.enter(|_| {
            let map_words = |word_count| {
                MappedMemory::new(context, Arc::new(Memory::new_for_device(word_count).ok()?)).ok()
            };
            Ok(Self {
                context,
                clock: Mutex::new(Clock::new(context)?),
                events: EventPool::new(context, Arc::new(())),
                stream: PrivateStream::new(context)?,
                markers: map_words(marker_count),
                staging: Some(staging_bytes / 4).filter(|&word_count| word_count > 0).and_then(map_words),
            })
        })
    }

    /// Call this once the context is destroyed. Nothing that was created in it calls the driver afterwards.
    pub fn mark_destroyed(&self) {
        self.context.mark_destroyed();
    }

    /// Returns the ordinal of the context's device.
    pub fn get_device(&self) -> i32 {
        self.context.device
    }

    /// Returns the name of the context's device.
    pub fn get_device_name(&self) -> String {
        self.context.get_device_name().unwrap_or_default()
    }

    /// Runs `calls` in the context, in relaxed capture mode. `Err` if the context was reset.
    pub fn run_in_context<T>(&self, calls: impl FnOnce(&Driver) -> Result<T, Error>) -> Result<T, Error> {
        self.context.enter(calls)
    }

    /// Returns host memory that the device can write, and its device address. `None` if it could not be mapped.
    #[inline]
    pub fn get_markers(&self) -> Option<(&[AtomicU32], u64)> {
        self.markers.as_ref().map(|markers| (markers.memory.as_atomics(), markers.address))
    }

    /// Returns `staging_bytes` of pinned host memory. `None` if that is 0, or it could not be pinned.
    pub fn get_staging(&self) -> Option<*mut u32> {
        self.staging.as_ref().map(|staging| staging.memory.as_ptr())
    }

    /// Call this just before a command that is to be timed.
    ///
    /// # Safety
    /// `stream` must be a valid stream of the context.
    pub unsafe fn start_timing(&self, stream: Handle) -> Result<Timing, Error> {
        // SAFETY: the caller guarantees the stream.
        self.context.enter(|_| unsafe { self.clock.lock().start_timing(&self.events, stream) })
    }

    /// Returns an event for the command that was just enqueued.
    ///
    /// # Safety
    /// `stream` must be a valid stream of the context.
    pub unsafe fn record_end(&self, stream: Handle, timing: Option<Timing>) -> Result<LaunchEvent, Error> {
        // SAFETY: the caller guarantees the stream.
        let end = self.context.enter(|_| unsafe { self.events.record_event(stream, timing.is_some()) })?;
        Ok(LaunchEvent(Arc::new(LaunchEvents { stream, timing, end })))
    }

    /// Returns the driver's error if the context has failed. It does not wait.
    pub fn check_for_fault(&self) -> Result<(), Error> {
        // SAFETY: `self` owns the stream.
        self.context.enter(|driver| unsafe { driver.is_stream_idle(self.stream.handle) }).map(drop)
    }

    /// Whether the pointer at the device address `address` is null. It waits for no stream of the program.
    ///
    /// # Safety
    /// `address` must be that of a pointer in the context's memory.
    pub unsafe fn is_null_pointer(&self, address: u64) -> Result<bool, Error> {
        let mut words = [0; 2];
        self.context.enter(|driver| {
            // SAFETY: the words stay borrowed until the stream has finished. The caller guarantees the rest.
            unsafe { driver.copy_to_host(words.as_mut_ptr(), address, 8, self.stream.handle) }
                .and(self.stream.synchronize())
        })?;
        Ok(words == [0; 2])
    }
}
