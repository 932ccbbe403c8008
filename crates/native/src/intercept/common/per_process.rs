//! A value that each process creates for itself on first use, a forked child too.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr};

/// It has no mutex, as a forked child must be able to reset it.
pub struct PerProcess<T> {
    value: AtomicPtr<T>,
    has_begun: AtomicBool,
    has_finished: AtomicBool,
}

impl<T: Sync> PerProcess<T> {
    pub const fn new() -> Self {
        Self {
            value: AtomicPtr::new(std::ptr::null_mut()),
            has_begun: AtomicBool::new(false),
            has_finished: AtomicBool::new(false),
        }
    }

    #[inline]
    pub fn get(&'static self) -> Option<&'static T> {
        // SAFETY: the pointer is null or was leaked from a box, and is never freed.
        unsafe { self.value.load(Acquire).as_ref() }
    }

    /// Calls `create` in the first thread, while the others wait for it.
    #[cold]
    pub fn initialize(&'static self, create: impl FnOnce() -> Option<T>) -> Option<&'static T> {
        if !self.has_begun.swap(true, AcqRel) {
            self.value.store(
                create().map_or_else(std::ptr::null_mut, |value| Box::into_raw(Box::new(value))),
                Release,
            );
            self.has_finished.store(true, Release);
        }
        while !self.has_finished.load(Acquire) {
            std::thread::yield_now();
        }
        self.get()
    }

    /// For a fork handler. It only stores to atomics.
    pub fn reset(&self) {
        self.value.store(std::ptr::null_mut(), Release);
        self.has_begun.store(false, Release);
        self.has_finished.store(false, Release);
    }
}
