//! The ring buffers in host memory that snapshots are read into.
//!
//! A read that would overwrite bytes that are not hashed yet waits for a user event, its gate. A gate depends only on
//! reads that already precede it, so it bounds the memory without blocking the host or reordering the application's
//! commands.

use std::collections::VecDeque;
use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use kernscope_capture::link::Memory;
use kernscope_capture::{NoticeKind, SnapshotWindow};
use kernscope_core::event::Status;
use kernscope_runtime::opencl::driver::{ApiError, Event, Queue, Result};
use nix::sys::signal::{SigSet, SigmaskHow};
use opencl_sys::{CL_COMPLETE, CL_INVALID_OPERATION, CL_PLATFORM_NAME, cl_event};
use parking_lot::{Mutex, ReentrantMutex};
use rustc_hash::FxHashMap;

use super::dispatch::get_next_dispatch;
use crate::intercept::common::Tracker;

const RING_BYTES: u64 = 16 << 20;
/// Rusticl may never report a read as complete, and its gate would then stay closed. So it gets a ring that is too
/// large to need one, of which only the unhashed pages are resident.
const SPARSE_RING_BYTES: u64 = 1 << 40;
const PAGE_ALIGNMENT: u64 = 64 << 10;
const READ_ALIGNMENT: u64 = 128;
const MAX_PROBED_READS: usize = 16;
const MIN_POLL_INTERVAL: Duration = Duration::from_micros(50);
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(2);
/// A poll waits this long for another thread to hash one read, so that no backlog outlasts the application's wait.
const CONSUME_TIMEOUT: Duration = Duration::from_secs(2);
/// The timeout for another thread's hashing, at process exit.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

struct PendingRead {
    event: Arc<Event>,
    window: SnapshotWindow,
    position: u64,
    /// The queue's `accepted_count` just after the read was enqueued.
    accepted_count: u64,
}

/// Positions increase past the capacity, and wrap only when they become addresses.
#[derive(Default)]
struct RingState {
    reads: VecDeque<PendingRead>,
    /// Each gate opens once no pending read starts before its position.
    gates: VecDeque<(u64, Event)>,
    next_position: u64,
}

/// Serves reads that run in the order in which they were enqueued.
pub struct StagingRing {
    memory: Memory,
    capacity: u64,
    state: Mutex<RingState>,
}

fn create_gate(queue: &Queue) -> Result<Event> {
    let context = queue.get_context()?;
    let mut status = CL_INVALID_OPERATION;
    // SAFETY: the context is alive, and this function owns the event that the driver returns.
    unsafe {
        let event = get_next_dispatch().0.clCreateUserEvent.map(|create| create(context.raw(), &mut status));
        let event = event.filter(|event| !event.is_null());
        let event = event.ok_or(ApiError { call: "clCreateUserEvent", status: Status(status) })?;
        Ok(Event::from_raw(get_next_dispatch(), event))
    }
}

fn open_gate(gate: Event) {
    // SAFETY: `gate` is a live user event, whose status is set only here.
    get_next_dispatch()
        .0
        .clSetUserEventStatus
        .map(|set_status| unsafe { set_status(gate.raw(), CL_COMPLETE) });
}

impl StagingRing {
    fn get_address(&self, position: u64) -> *mut u8 {
        self.memory.as_ptr().cast::<u8>().wrapping_add((position % self.capacity) as usize)
    }

    /// Frees the pages that are entirely inside the `byte_count` bytes at `position`, which have been hashed.
    fn free_pages(&self, position: u64, byte_count: u64) {
        let offset = (self.get_address(position).addr() as u64).wrapping_neg() % PAGE_ALIGNMENT;
        let length = byte_count.saturating_sub(offset) / PAGE_ALIGNMENT * PAGE_ALIGNMENT;
        // SAFETY: the pages are in the ring's private mapping, and belong to no other read.
        unsafe {
            libc::madvise(self.get_address(position + offset).cast(), length as usize, libc::MADV_DONTNEED)
        };
    }

    fn take_due_gates(&self) -> Vec<Event> {
        let mut state = self.state.lock();
        let oldest_position = state.reads.front().map_or(u64::MAX, |read| read.position);
        let due_count = state.gates.partition_point(|(position, _)| *position <= oldest_position);
        state.gates.drain(..due_count).map(|(_, gate)| gate).collect()
    }

    /// Whether any of the oldest reads, or the newest, is complete.
    fn has_complete_read(&self) -> bool {
        let state = self.state.lock();
        let reads = state.reads.iter().take(MAX_PROBED_READS).chain(state.reads.back());
        let events = Vec::from_iter(reads.map(|read| read.event.clone()));
        drop(state);
        events.iter().any(|event| event.get_status() == Ok(Status::COMPLETE))
    }

    /// Hashes the oldest read if it has ended, and returns its event. Only one thread may call this at a time.
    fn consume_oldest_read(&self, tracker: &Tracker, completed_count: u64) -> Option<Arc<Event>> {
        let state = self.state.lock();
        let &PendingRead { ref event, window, position, accepted_count } = state.reads.front()?;
        let event = event.clone();
        drop(state);

        // Rusticl may leave a command submitted forever, although a later one on its queue is complete.
        let status = event.get_status();
        let has_complete_successor =
            accepted_count < completed_count || status == Ok(Status::SUBMITTED) && self.has_complete_read();
        match status {
            Ok(status) if status.is_failure() => {
                let message = format!("a snapshot is incomplete: its read ended with status {status}");
                tracker.record_notice(NoticeKind::Snapshot, message);
            }
            status if has_complete_successor || status == Ok(Status::COMPLETE) => {
                // SAFETY: the read has filled these bytes of the ring, and a gate keeps later reads from them until
                // it is removed below.
                let bytes = unsafe {
                    std::slice::from_raw_parts(self.get_address(position), window.byte_count as usize)
                };
                tracker.record_snapshot_window(window, bytes);
                if self.capacity == SPARSE_RING_BYTES {
                    self.free_pages(position, window.byte_count);
                }
            }
            _ => return None,
        }
        self.state.lock().reads.pop_front();
        Some(event)
    }
}

/// The snapshot reads of one queue.
#[derive(Default)]
pub struct QueueStaging {
    /// One for an in-order queue, and otherwise one for each launch.
    rings: Mutex<Vec<Arc<StagingRing>>>,
    /// By a launch's event, its last read, until that has been hashed.
    final_reads: Mutex<FxHashMap<usize, Arc<Event>>>,
    /// Held while a launch and its reads are enqueued, so that a ring has its reads in queue order.
    pub enqueuing: ReentrantMutex<()>,
    /// The number of enqueue calls with a wait list that have begun, and that have returned.
    pub dependent_call_counts: [AtomicU64; 2],
    /// For an in-order queue, the highest `accepted_count` before a command that is now complete.
    pub completed_count: AtomicU64,
    consuming: Mutex<()>,
    has_consumer_thread: AtomicBool,
    is_closed: AtomicBool,
}

impl QueueStaging {
    pub fn acquire_ring(&self, queue: &Queue, in_order: bool) -> std::io::Result<Arc<StagingRing>> {
        if self.is_closed.load(SeqCst) {
            return Err(std::io::Error::other("the process is exiting"));
        }
        let mut rings = self.rings.lock();
        if let Some(ring) = rings.first().filter(|_| in_order) {
            return Ok(ring.clone());
        }
        let platform = queue.get_device().and_then(|device| device.get_platform_string(CL_PLATFORM_NAME));
        let capacity =
            if platform.is_ok_and(|name| name == "rusticl") { SPARSE_RING_BYTES } else { RING_BYTES };
        let memory = Memory::new_private(capacity as usize / 4)?;
        Ok(rings.push_mut(Arc::new(StagingRing { memory, capacity, state: Mutex::default() })).clone())
    }

    /// Calls `enqueue` with the address to read `window` to, and with a gate for the read to wait for, if it needs
    /// one. The caller must hold `enqueuing`.
    pub fn stage_read(
        self: &Arc<Self>,
        tracker: &'static Tracker,
        (queue, ring): (&Queue, &StagingRing),
        accepted_count: &AtomicU64,
        window: SnapshotWindow,
        enqueue: impl FnOnce(*mut c_void, Option<cl_event>) -> Result<Event>,
    ) -> Result<Arc<Event>> {
        let state = ring.state.lock();
        let oldest_position = state.reads.front().map(|read| read.position);
        let mut position = state.next_position;
        drop(state);
        // An empty ring restarts, so that small snapshots touch few pages.
        if oldest_position.is_none() {
            position = 0;
        } else if position % ring.capacity + window.byte_count > ring.capacity {
            position = position.next_multiple_of(ring.capacity);
        }
        let end_position = (position + window.byte_count).next_multiple_of(READ_ALIGNMENT);

        let pending_bytes = end_position - oldest_position.unwrap_or(position);
        let mut gate = (pending_bytes > ring.capacity).then(|| create_gate(queue)).transpose()?;
        let result = enqueue(ring.get_address(position).cast(), gate.as_ref().map(Event::raw)).map(Arc::new);

        gate.take_if(|_| result.is_err()).into_iter().for_each(open_gate);

        let accepted_count = accepted_count.load(SeqCst);
        let mut state = ring.state.lock();
        state.gates.extend(gate.map(|gate| (end_position - ring.capacity, gate)));
        state.reads.extend(result.iter().map(|event| PendingRead {
            event: event.clone(),
            window,
            position,
            accepted_count,
        }));
        state.next_position = end_position;
        drop(state);
        if pending_bytes > RING_BYTES || self.rings.lock().len() > 1 {
            self.start_consumer_thread(tracker);
        }
        result
    }

    pub fn set_final_read(&self, launch_event: cl_event, read: Arc<Event>) {
        let replaced = self.final_reads.lock().insert(launch_event.addr(), read);
        drop(replaced);
    }

    /// Returns the last read after the launch of `launch_event`, unless all of its reads have ended.
    pub fn find_final_read(&self, launch_event: cl_event) -> Option<Arc<Event>> {
        let read = self.final_reads.lock().get(&launch_event.addr()).cloned()?;
        read.get_status().is_ok_and(|status| !status.has_ended()).then_some(read)
    }

    pub fn is_idle(&self) -> bool {
        self.rings.lock().iter().all(|ring| {
            let state = ring.state.lock();
            state.reads.is_empty() && state.gates.is_empty()
        })
    }

    /// Hashes the reads that have ended. Returns whether there were any.
    pub fn consume_completed_reads(&self, tracker: &Tracker) -> bool {
        let rings = self.rings.lock().clone();
        let mut has_progress = false;
        for ring in rings {
            loop {
                let Some(consuming) = self.consuming.try_lock_for(CONSUME_TIMEOUT) else {
                    return has_progress;
                };
                let consumed_event = ring.consume_oldest_read(tracker, self.completed_count.load(SeqCst));
                // A driver may run commands and their callbacks inside the call that opens a gate.
                drop(consuming);
                ring.take_due_gates().into_iter().for_each(open_gate);
                if consumed_event.is_none() {
                    break;
                }
                has_progress = true;
            }
        }

        // A ring has a reference to each read until it is consumed.
        let is_consumed = |_: &usize, read: &mut Arc<Event>| Arc::strong_count(read) == 1;
        let consumed_reads = Vec::from_iter(self.final_reads.lock().extract_if(is_consumed));
        drop(consumed_reads);
        let mut rings = self.rings.lock();
        if rings.len() > 1 {
            rings.retain(|ring| Arc::strong_count(ring) > 1 || !ring.state.lock().reads.is_empty());
        }
        has_progress
    }

    /// Gates must open while the application is blocked in the driver, and sooner than at the watchdog's next tick.
    fn start_consumer_thread(self: &Arc<Self>, tracker: &'static Tracker) {
        if self.has_consumer_thread.swap(true, SeqCst) {
            return;
        }
        let staging = self.clone();
        // The thread inherits the mask, so it receives none of the program's signals.
        let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK);
        let builder = std::thread::Builder::new().name("kernscope-snapshot".to_owned());
        let spawn_result = builder.spawn(move || staging.run_consumer(tracker));
        mask.and_then(|mask| mask.thread_set_mask()).ok();
        if spawn_result.is_err() {
            // The watchdog opens the gates instead.
            self.has_consumer_thread.store(false, SeqCst);
        }
    }

    fn run_consumer(&self, tracker: &Tracker) {
        let mut interval = MIN_POLL_INTERVAL;
        while !self.is_closed.load(SeqCst) {
            let has_progress = self.consume_completed_reads(tracker);
            if self.is_idle() {
                self.has_consumer_thread.store(false, SeqCst);
                // A read that was staged before the store has started no thread.
                if self.is_idle() || self.has_consumer_thread.swap(true, SeqCst) {
                    return;
                }
            }
            interval = if has_progress { MIN_POLL_INTERVAL } else { MAX_POLL_INTERVAL.min(2 * interval) };
            std::thread::sleep(interval);
        }
        self.has_consumer_thread.store(false, SeqCst);
    }

    /// Hashes what has been read and reports the rest, at process exit. No gate stays closed.
    pub fn close(&self, tracker: &Tracker) {
        self.is_closed.store(true, SeqCst);
        let start_time = std::time::Instant::now();
        while self.has_consumer_thread.load(Relaxed) && start_time.elapsed() < CLOSE_TIMEOUT {
            std::thread::sleep(MIN_POLL_INTERVAL);
        }
        drop(self.consuming.try_lock_for(CLOSE_TIMEOUT));
        self.consume_completed_reads(tracker);

        let rings = std::mem::take(&mut *self.rings.lock());
        for ring in rings {
            let state = std::mem::take(&mut *ring.state.lock());
            if !state.reads.is_empty() {
                let message = "a snapshot is incomplete: the process exited without waiting for its launch";
                tracker.record_notice(NoticeKind::Snapshot, message);
                // The driver may still write to it.
                std::mem::forget(ring);
            }
            state.gates.into_iter().for_each(|(_, gate)| open_gate(gate));
        }
    }
}
