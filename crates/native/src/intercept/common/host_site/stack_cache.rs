//! Recognizes a native stack without unwinding it: by the stack pointer, and by its return addresses still being
//! where they were.

use rustc_hash::FxHashMap;

use super::unwind::ReturnAddress;

const MAX_CACHED_STACKS: usize = 1 << 12;

struct CachedStack<T> {
    /// The stack address and value of each return address.
    slots: Box<[(usize, usize)]>,
    value: T,
}

/// A value for each stack of one thread.
#[derive(Default)]
pub struct StackCache<T> {
    stack_count: usize,
    by_stack_pointer: FxHashMap<usize, Vec<CachedStack<T>>>,
}

impl<T: Copy + Default> StackCache<T> {
    /// `stack_pointer` must be in a live frame of the thread that filled the cache.
    #[inline]
    pub fn find_value(&self, stack_pointer: usize) -> Option<T> {
        // SAFETY: each slot is above the stack pointer, and is read only if the frames below it are unchanged.
        let is_intact =
            |&(slot, address): &(usize, usize)| unsafe { (slot as *const usize).read_volatile() } == address;
        let candidates = self.by_stack_pointer.get(&stack_pointer)?;
        candidates.iter().find(|cached| cached.slots.iter().all(is_intact)).map(|cached| cached.value)
    }

    /// Stores `value` for every stack that has these innermost `frames`.
    pub fn insert_value(&mut self, stack_pointer: usize, frames: &[ReturnAddress], value: T) {
        let slots: Option<Box<_>> = frames.iter().map(|frame| Some((frame.slot?, frame.address))).collect();
        let Some(slots) = slots.filter(|slots| !slots.is_empty()) else { return };

        if self.stack_count >= MAX_CACHED_STACKS {
            *self = Self::default();
        }
        self.stack_count += 1;
        self.by_stack_pointer.entry(stack_pointer).or_default().push(CachedStack { slots, value });
    }
}
