//! What has been written of one allocation.

use std::ops::Range;
use std::sync::Arc;

use kernscope_capture::link::Memory;
use kernscope_opencl_c::SHADOW_HEADER_BYTES;
use kernscope_runtime::opencl::driver::{Buffer, Queue};
use rangemap::RangeSet;

/// A buffer with its sub-buffers, or an SVM allocation. The host records its own writes, and a kernel records its
/// writes in the shadow, which is created at the first launch that needs it.
pub struct Storage {
    byte_count: u64,
    host_writes: RangeSet<u64>,
    shadow: Option<Arc<Buffer>>,
    /// The device of the first launch.
    device: Option<usize>,
    /// Cleared once a write may have been missed.
    is_tracked: bool,
}

impl Storage {
    pub fn new(byte_count: u64) -> Self {
        Self { byte_count, host_writes: RangeSet::new(), shadow: None, device: None, is_tracked: true }
    }

    pub fn is_initialized(&self) -> bool {
        self.host_writes.first().is_some_and(|range| *range == (0..self.byte_count))
    }

    pub fn stop_tracking(&mut self) {
        self.is_tracked = false;
        self.shadow = None;
    }

    /// Records a write of `range`. Returns the shadow and the range in it that must be set, if there is one.
    pub fn record_write(&mut self, range: Range<u64>) -> Option<(Arc<Buffer>, Range<usize>)> {
        let range = Some(range.start..range.end.min(self.byte_count)).filter(|range| !range.is_empty())?;
        self.host_writes.insert(range.clone());

        // Launches that are already enqueued keep the shadow alive, and may still run after this write.
        let shadow = if self.is_initialized() { self.shadow.take() } else { self.shadow.clone() };
        shadow.map(|shadow| (shadow, get_shadow_range(&range)))
    }

    /// Returns the shadow for a launch on `queue`, or `None` if writes are not tracked. `is_shared` says that launches
    /// on other devices may use other parts of the allocation meanwhile, which a shadow does not allow.
    pub fn get_or_create_shadow(
        &mut self,
        queue: &Queue,
        is_shared: bool,
    ) -> Result<Option<Arc<Buffer>>, String> {
        let device = queue.get_device().map_err(|error| error.to_string())?.raw().addr();
        if *self.device.get_or_insert(device) != device && is_shared {
            self.stop_tracking();
        }
        if self.is_tracked && self.shadow.is_none() {
            self.shadow = Some(Arc::new(self.create_shadow(queue).map_err(|error| error.to_string())?));
        }
        Ok(self.shadow.clone())
    }

    fn create_shadow(&self, queue: &Queue) -> Result<Buffer, Box<dyn std::error::Error>> {
        let word_count = get_shadow_range(&(0..self.byte_count)).end.div_ceil(4);
        let memory = Memory::new_private(word_count)?;
        // SAFETY: the new mapping is zeroed, has at least this size, and has no other reference.
        let bytes = unsafe { std::slice::from_raw_parts_mut(memory.as_ptr().cast::<u8>(), 4 * word_count) };
        self.host_writes.iter().for_each(|range| bytes[get_shadow_range(range)].fill(1));
        Ok(queue.get_context()?.create_buffer_from(bytes)?)
    }
}

fn get_shadow_range(range: &Range<u64>) -> Range<usize> {
    (SHADOW_HEADER_BYTES + range.start) as usize..(SHADOW_HEADER_BYTES + range.end) as usize
}
