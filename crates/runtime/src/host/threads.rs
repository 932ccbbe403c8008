//! Tracks which threads are inside an instrumentation macro, so that a channel is read only after they have left it.

use std::cell::Cell;
use std::ffi::c_char;
use std::ptr::null;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, compiler_fence, fence};

use parking_lot::Mutex;

#[derive(Default)]
#[repr(align(128))]
struct ThreadSlot {
    /// Odd while the thread is inside an instrumentation macro.
    sequence: AtomicU64,
    is_in_use: AtomicBool,
}

pub struct ThreadRegistry {
    /// Whether the collecting thread can use `membarrier` to fence all threads, so that they need no memory fence.
    has_membarrier: bool,
    slots: Mutex<Vec<&'static ThreadSlot>>,
    thread_count: AtomicU32,
}

/// A thread's registration in the `ThreadRegistry`.
#[derive(Clone, Copy)]
pub struct ThreadHandle {
    /// A forked child has a different `ThreadRegistry`.
    registry: &'static ThreadRegistry,
    slot: &'static ThreadSlot,
    /// Threads are numbered from 0, in the order in which they first report.
    pub number: u32,
}

impl ThreadHandle {
    #[inline(always)]
    pub fn run_critical_section<T>(self, body: impl FnOnce() -> T) -> T {
        // `sequence` is already odd if a signal handler has interrupted an instrumentation macro.
        let sequence = self.slot.sequence.load(Relaxed);
        self.slot.sequence.store(sequence | 1, Relaxed);
        if self.registry.has_membarrier {
            compiler_fence(SeqCst)
        } else {
            fence(SeqCst)
        }
        let result = body();
        self.slot.sequence.store(sequence + 2 * (1 - sequence % 2), Release);
        result
    }
}

struct ThreadExitGuard;

impl Drop for ThreadExitGuard {
    fn drop(&mut self) {
        get_thread_handle_cell().take().inspect(|handle| handle.slot.is_in_use.store(false, Release));
    }
}

thread_local!(static THREAD_EXIT_GUARD: ThreadExitGuard = const { ThreadExitGuard });

fn membarrier(command: libc::c_int) -> bool {
    // SAFETY: the call touches no memory.
    unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) == 0 }
}

impl ThreadRegistry {
    pub fn new() -> Self {
        let has_membarrier = membarrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED);
        Self { has_membarrier, slots: Mutex::default(), thread_count: AtomicU32::new(0) }
    }

    #[cold]
    fn register_thread(&'static self) -> ThreadHandle {
        let mut slots = self.slots.lock();
        let free_slot = slots.iter().find(|slot| !slot.is_in_use.load(Acquire)).copied();
        let slot = free_slot.unwrap_or_else(|| *slots.push_mut(Box::leak(Box::default())));
        slot.is_in_use.store(true, Relaxed);
        let handle = ThreadHandle { registry: self, slot, number: self.thread_count.fetch_add(1, Relaxed) };
        get_thread_handle_cell().set(Some(handle));
        // A thread that is already exiting never releases this slot.
        THREAD_EXIT_GUARD.try_with(|_| ()).ok();
        handle
    }

    /// Returns the calling thread's handle, and registers the thread on first use.
    #[inline(always)]
    pub fn get_or_register_thread(&'static self) -> ThreadHandle {
        get_thread_handle_cell()
            .get()
            .filter(|handle| std::ptr::eq(handle.registry, self))
            .unwrap_or_else(|| self.register_thread())
    }

    pub fn wait_for_critical_sections(&self) {
        membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED);
        // A signal handler that calls `exit` must not wait for the macro that it interrupted.
        let is_other_thread = |slot: &&ThreadSlot| {
            get_thread_handle_cell().get().is_none_or(|handle| !std::ptr::eq(handle.slot, *slot))
        };
        for slot in self.slots.lock().clone().into_iter().filter(is_other_thread) {
            let sequence = slot.sequence.load(SeqCst);
            while sequence % 2 == 1 && slot.sequence.load(Acquire) == sequence {
                std::thread::yield_now();
            }
        }
    }
}

/// A 64-bit count, low word first.
pub(super) type Counter = [AtomicU32; 2];

/// The counter of an error that has reached its sample limit, so that each further occurrence costs one atomic add.
pub(super) struct CachedCounter {
    /// The error's text, shape and code, and the root's generation.
    pub key: Cell<(*const c_char, u32, u64, u32)>,
    pub counter: Cell<*const Counter>,
}

/// One struct, because in a shared library each thread-local variable costs a function call to access.
pub(super) struct ThreadLocalState {
    pub thread: Cell<Option<ThreadHandle>>,
    pub counter_cache: [CachedCounter; 8],
}

thread_local! {
    static LOCAL: ThreadLocalState = const {
        ThreadLocalState {
            thread: Cell::new(None),
            counter_cache: [const { CachedCounter { key: Cell::new((null(), 0, 0, 0)), counter: Cell::new(null()) } }; _],
        }
    };
}

#[inline(always)]
pub(super) fn get_local_state() -> &'static ThreadLocalState {
    // SAFETY: the value has no destructor, so it lives as long as its thread, and `Cell` makes the reference `!Send`.
    LOCAL.with(|state| unsafe { &*std::ptr::from_ref(state) })
}

/// Returns the thread-local cell that holds the calling thread's handle.
fn get_thread_handle_cell() -> &'static Cell<Option<ThreadHandle>> {
    &get_local_state().thread
}

impl ThreadLocalState {
    #[inline(always)]
    pub(super) fn get_cache_entry(&self, text: *const c_char, code: u64) -> &CachedCounter {
        let hash = (text.addr() as u64).wrapping_add(code).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        &self.counter_cache[(hash >> 32) as usize % self.counter_cache.len()]
    }
}
