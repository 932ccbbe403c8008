//! Tracks which bytes of a memory object have been written, so that `diff` can ignore the arbitrary rest.

use std::ops::Range;

use kernscope_runtime::opencl::driver::Buffer;
use opencl_sys::*;
use parking_lot::Mutex;
use rangemap::RangeSet;
use rustc_hash::FxHashMap;

/// More ranges than this are replaced by one that covers them all.
const MAX_RANGES: usize = 256;

/// Returns the handle of the object that owns the storage of `memory`, and the offset of `memory` in it.
pub fn find_storage(memory: &Buffer) -> (usize, u64) {
    match memory.get_info::<usize>(CL_MEM_ASSOCIATED_MEMOBJECT) {
        Ok(parent @ 1..) => (parent, memory.get_info::<usize>(CL_MEM_OFFSET).unwrap_or(0) as u64),
        _ => (memory.raw().addr(), 0),
    }
}

/// By handle. An object with no entry counts as entirely initialized.
#[derive(Default)]
pub struct InitializedRanges(Mutex<FxHashMap<usize, RangeSet<u64>>>);

impl InitializedRanges {
    pub fn record_creation(&self, memory: &Buffer, is_shared_with_gl: bool) {
        let flags = memory.get_info::<u64>(CL_MEM_FLAGS).unwrap_or(CL_MEM_USE_HOST_PTR);
        if is_shared_with_gl || flags & (CL_MEM_USE_HOST_PTR | CL_MEM_COPY_HOST_PTR) != 0 {
            self.0.lock().remove(&memory.raw().addr());
        } else {
            self.0.lock().insert(memory.raw().addr(), RangeSet::new());
        }
    }

    /// `span` is the offset and length of the bytes written, or `None` if any may be.
    pub fn record_write(&self, memory: &Buffer, span: Option<(usize, usize)>) {
        let (storage, base_offset) = find_storage(memory);
        let (offset, length) =
            span.unwrap_or_else(|| (0, memory.get_info(CL_MEM_SIZE).unwrap_or(usize::MAX)));
        let start = base_offset.saturating_add(offset as u64);

        let mut objects = self.0.lock();
        let Some(ranges) = objects.get_mut(&storage).filter(|_| length > 0) else { return };
        ranges.insert(start..start.saturating_add(length as u64));
        if let Some((first, last)) = ranges.first().zip(ranges.last()).filter(|_| ranges.len() > MAX_RANGES) {
            ranges.insert(first.start..last.end);
        }
    }

    /// Returns the initialized ranges among the first `byte_count` bytes of `memory`.
    pub fn list_ranges(&self, memory: &Buffer, byte_count: u64) -> Vec<Range<u64>> {
        let (storage, base_offset) = find_storage(memory);
        let to_relative = |offset: u64| offset.saturating_sub(base_offset).min(byte_count);
        match self.0.lock().get(&storage) {
            Some(ranges) => ranges
                .iter()
                .map(|range| to_relative(range.start)..to_relative(range.end))
                .filter(|range| !range.is_empty())
                .collect(),
            None => Vec::from_iter(Some(0..byte_count)),
        }
    }
}
