//! Finds the state of a context or a stream from its handle, and ends it when the program destroys it.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use kernscope_capture::{CaptureEntry, NoticeKind};
use kernscope_runtime::cuda::{ContextResources, Handle, KERNEL_FAULTS};

use super::call::{LEGACY_STREAM, PER_THREAD_STREAM};
use super::commands::is_capturing;
use super::context::{MARKER_COUNT, TrackedContext, WINDOW_BYTES, WINDOW_COUNT};
use super::stand_in::{STREAM_GENERATION, StandIn};
use super::stream::{StreamKind, TrackedStream};

/// `CU_STREAM_NON_BLOCKING`.
const NON_BLOCKING: u32 = 1;

#[derive(Default)]
struct ThreadStreams {
    /// The generation, the stream's handle and, for a default stream, the context's.
    last_used: Option<((u64, Handle, Handle), Arc<TrackedStream>)>,
    /// The thread's own default stream in each context.
    per_thread: Vec<Arc<TrackedStream>>,
}

impl Drop for ThreadStreams {
    fn drop(&mut self) {
        self.per_thread.iter().for_each(|stream| stream.is_destroyed.store(true, Relaxed));
    }
}

thread_local!(static THREAD_STREAMS: RefCell<ThreadStreams> = RefCell::default());

impl StandIn {
    /// Returns the state of the context `handle`, unless it has none yet.
    pub fn find_context(&self, handle: Handle) -> Option<&'static TrackedContext> {
        self.contexts.read().get(&handle).copied()
    }

    /// Returns the state of the context `handle`, and creates it on first use.
    pub fn get_context(&'static self, handle: Handle) -> Option<&'static TrackedContext> {
        if handle == 0 {
            return None;
        }
        self.find_context(handle).or_else(|| self.create_context(handle))
    }

    #[cold]
    fn create_context(&'static self, handle: Handle) -> Option<&'static TrackedContext> {
        let driver = self.get_driver()?;
        let contexts = self.contexts.upgradable_read();
        if let Some(context) = contexts.get(&handle) {
            return Some(context);
        }

        let staging_bytes = if self.has_snapshots() { WINDOW_COUNT * WINDOW_BYTES } else { 0 };
        // SAFETY: the program is using the context, and its state is ended before it is destroyed.
        let resources = match unsafe { ContextResources::new(driver, handle, MARKER_COUNT, staging_bytes) } {
            Ok(resources) => resources,
            // The program's own call is about to fail in the same way.
            Err(error)
                if error
                    .get_driver_code()
                    .is_some_and(|code| [4, 201, 709].contains(&code) || KERNEL_FAULTS.contains(&code)) =>
            {
                return None;
            }
            Err(error) => {
                self.record_notice(
                    NoticeKind::Uninstrumented,
                    format!("a CUDA context is not recorded: {error}"),
                );
                return None;
            }
        };
        let id = self.scope.recorder().allocate_context_id();
        let context = &*Box::leak(Box::new(TrackedContext::new(id, handle, driver, resources)));
        parking_lot::RwLockUpgradableReadGuard::upgrade(contexts).insert(handle, context);
        if context.resources.get_markers().is_none() {
            self.disable_markers(context, "host memory could not be mapped");
        }
        if !self.scope.read_settings().settings.checks.is_empty() {
            let message = "`--check` does not apply to CUDA kernels; use compute-sanitizer for them";
            self.record_notice(NoticeKind::Uninstrumented, message);
        }
        self.start_ticker();
        Some(context)
    }

    fn create_stream(
        &self,
        context: &'static TrackedContext,
        streams: &mut Vec<Arc<TrackedStream>>,
        handle: Handle,
        kind: StreamKind,
    ) -> Arc<TrackedStream> {
        let id = self.scope.recorder().register_queue(context.id, &context.resources.get_device_name(), true);
        // CUDA submits every command by itself.
        self.record_entry(CaptureEntry::Flushed { queue: id, last: u64::MAX });
        let stream =
            Arc::new(TrackedStream::new(id, handle, kind, context, context.allocate_marker(streams)));
        streams.push(stream.clone());
        stream
    }

    /// Whether the commands of the stream `handle`, which is not null, go into a graph.
    pub fn is_capturing(&self, handle: Handle) -> bool {
        self.get_driver().is_some_and(|driver| is_capturing(driver, handle))
    }

    #[cold]
    fn find_or_create_stream(&'static self, handle: Handle, current: Handle) -> Option<Arc<TrackedStream>> {
        if handle == LEGACY_STREAM {
            let context = self.get_context(current)?;
            let list = &mut *context.streams.write();
            let create = || self.create_stream(context, &mut list.streams, handle, StreamKind::Legacy);
            return Some(list.legacy_stream.get_or_insert_with(create).clone());
        }
        if handle == PER_THREAD_STREAM {
            let context = self.get_context(current)?;
            let find_own = |thread: &RefCell<ThreadStreams>| {
                let own = &mut thread.borrow_mut().per_thread;
                own.iter().find(|stream| std::ptr::eq(stream.context, context)).cloned().unwrap_or_else(
                    || {
                        let streams = &mut context.streams.write().streams;
                        own.push_mut(self.create_stream(context, streams, handle, StreamKind::Blocking))
                            .clone()
                    },
                )
            };
            return THREAD_STREAMS.try_with(find_own).ok();
        }
        if let Some(stream) = self.streams.read().get(&handle) {
            return Some(stream.clone());
        }

        // Some drivers invalidate a capture when its stream is queried.
        let driver = self.get_driver().filter(|_| !self.is_capturing(handle))?;
        let mut context = 0;
        let mut flags = 0;
        // SAFETY: the program is about to pass the same handle to the driver.
        let query = || unsafe {
            driver
                .get_stream_context(handle, &mut context)
                .and_then(|()| driver.get_stream_flags(handle, &mut flags))
        };
        driver.run_relaxed(query).ok()?;
        let context = self.get_context(context)?;
        let kind = if flags & NON_BLOCKING == 0 { StreamKind::Blocking } else { StreamKind::NonBlocking };
        let create = || self.create_stream(context, &mut context.streams.write().streams, handle, kind);
        Some(self.streams.write().entry(handle).or_insert_with(create).clone())
    }

    /// Returns the state of the stream `handle`, which is not null. `None` if it is invalid, if its context has ended,
    /// or if it has only been used for the capture that is in progress.
    #[inline]
    pub fn get_stream(&'static self, handle: Handle) -> Option<Arc<TrackedStream>> {
        let current = if handle <= PER_THREAD_STREAM { self.get_current_handle() } else { 0 };
        let key = (STREAM_GENERATION.load(Acquire), handle, current);
        let find_cached = |thread: &RefCell<ThreadStreams>| {
            thread
                .borrow()
                .last_used
                .as_ref()
                .filter(|(last_key, _)| *last_key == key)
                .map(|last| last.1.clone())
        };
        // Exit handlers run after thread-local storage is destroyed.
        let stream = THREAD_STREAMS.try_with(find_cached).ok().flatten().or_else(|| {
            let stream = self.find_or_create_stream(handle, current)?;
            THREAD_STREAMS
                .try_with(|thread| thread.borrow_mut().last_used = Some((key, stream.clone())))
                .ok();
            Some(stream)
        })?;
        (!stream.context.has_ended.load(Relaxed)).then_some(stream)
    }

    /// Call this before the driver destroys the stream, after which its handle may be reused.
    pub fn forget_stream(&self, handle: Handle) {
        self.streams.write().remove(&handle).inspect(|stream| stream.is_destroyed.store(true, Relaxed));
        STREAM_GENERATION.fetch_add(1, Release);
        self.release_handle(handle);
    }

    /// Runs `destroy`, a call that may destroy or reset the context `handle`. Its counts are fetched first.
    pub fn destroy_context(
        &'static self,
        handle: Handle,
        is_certain: bool,
        destroy: impl FnOnce() -> i32,
    ) -> i32 {
        let context = self.find_context(handle);
        let gpu = context.and_then(|context| context.gpu.lock().clone());
        gpu.as_ref().inspect(|gpu| gpu.prepare_reset());
        context.inspect(|context| self.poll_context_finally(context));

        let status = destroy();
        let has_survived =
            || context.is_none_or(|context| context.resources.run_in_context(|_| Ok(())).is_ok());
        if status != 0 || !is_certain && has_survived() {
            return status;
        }

        if let Some(context) = context {
            context.resources.mark_destroyed();
            context.has_ended.store(true, Relaxed);
            self.contexts.write().remove(&handle);
            self.streams.write().retain(|_, stream| !std::ptr::eq(stream.context, context));
            self.events.lock().retain(|_, event| !std::ptr::eq(event.stream.context, context));
            STREAM_GENERATION.fetch_add(1, Release);
            context.kernels.write().clear();
            self.core_dump.as_ref().inspect(|core_dump| core_dump.forget_fault());
            gpu.inspect(|gpu| gpu.release_after_reset());
            // Dropping the channel would report that it cannot be collected.
            std::mem::forget(context.gpu.lock().take());
            *context.streams.write() = Default::default();
        }
        // At exit, the runtime releases the context of a program that has leaked its objects.
        if !self.is_exiting.load(Relaxed) {
            let owned_handles = &mut *self.owned_handles.lock();
            let handles =
                owned_handles.extract_if(|_, (_, context)| *context == handle).map(|(_, (object, _))| object);
            let allocations = self.allocations.lock().remove_context(handle);
            handles.chain(allocations).for_each(|object| self.record_release(object));
        }
        status
    }
}
