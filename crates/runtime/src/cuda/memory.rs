//! Device memory, mapped host memory, and the private stream that copies between them.

use std::ffi::c_uint;
use std::ops::Range;
use std::sync::Arc;

use kernscope_capture::link::Memory;

use crate::Error;
use crate::cuda::context::Context;
use crate::cuda::driver::Handle;

pub(crate) struct DeviceMemory {
    context: Context,
    pub address: u64,
    word_count: usize,
}

impl DeviceMemory {
    pub fn new(context: Context, word_count: usize) -> Result<Self, Error> {
        let mut address = 0;
        // SAFETY: the call only writes the address.
        unsafe { context.driver.allocate_memory(&mut address, 4 * word_count) }?;
        Ok(Self { context, address, word_count })
    }

    fn get_address(&self, range: &Range<usize>) -> u64 {
        assert!(range.end <= self.word_count, "{range:?} is outside the device allocation");
        self.address + 4 * range.start as u64
    }
}

impl Drop for DeviceMemory {
    fn drop(&mut self) {
        // SAFETY: `self` owns the memory, and the driver waits for kernels that may use it.
        self.context.enter(|driver| unsafe { driver.free_memory(self.address) }).ok();
    }
}

/// Host memory that the device can write. It stays readable after the device has failed.
pub(crate) struct MappedMemory {
    context: Context,
    pub memory: Arc<Memory>,
    pub address: u64,
}

impl MappedMemory {
    pub fn new(context: Context, memory: Arc<Memory>) -> Result<Self, Error> {
        /// `CU_MEMHOSTREGISTER_DEVICEMAP` and `hipHostRegisterMapped`.
        const DEVICE_MAP: c_uint = 2;
        // SAFETY: the memory has this many bytes, and is kept until it is unregistered.
        unsafe {
            context.driver.register_memory(memory.as_ptr(), memory.byte_count(), DEVICE_MAP)?;
            let mut mapped = Self { context, memory, address: 0 };
            context.driver.get_mapped_address(&mut mapped.address, mapped.memory.as_ptr(), 0).map(|()| mapped)
        }
    }
}

impl Drop for MappedMemory {
    fn drop(&mut self) {
        // SAFETY: the memory was registered by `new`.
        self.context.enter(|driver| unsafe { driver.unregister_memory(self.memory.as_ptr()) }).ok();
    }
}

/// A non-blocking stream with priority over the program's streams.
pub(crate) struct PrivateStream {
    pub context: Context,
    pub handle: Handle,
}

impl PrivateStream {
    pub fn new(context: Context) -> Result<Self, Error> {
        /// `CU_STREAM_NON_BLOCKING` and `hipStreamNonBlocking`.
        const NON_BLOCKING: c_uint = 1;
        let mut handle = 0;
        // SAFETY: the call only writes the handle. A priority out of range is clamped.
        unsafe { context.driver.create_stream(&mut handle, NON_BLOCKING, -100) }?;
        Ok(Self { context, handle })
    }

    pub fn synchronize(&self) -> Result<(), Error> {
        // SAFETY: the stream lives.
        unsafe { self.context.driver.synchronize_stream(self.handle) }
    }

    /// # Safety
    /// `address` must be device memory with capacity for the words.
    pub unsafe fn write_at(&self, address: u64, words: &[u32]) -> Result<(), Error> {
        // SAFETY: the words stay borrowed until the stream has finished. The caller guarantees the rest.
        unsafe {
            self.context.driver.copy_to_device(address, words.as_ptr(), size_of_val(words), self.handle)
        }
        .and(self.synchronize())
    }

    pub fn write_words(&self, memory: &DeviceMemory, offset: usize, words: &[u32]) -> Result<(), Error> {
        // SAFETY: `get_address` checks the range.
        unsafe { self.write_at(memory.get_address(&(offset..offset + words.len())), words) }
    }

    /// It does not wait.
    pub fn zero_range(&self, memory: &DeviceMemory, range: Range<usize>) -> Result<(), Error> {
        // SAFETY: `get_address` checks the range.
        unsafe { self.context.driver.fill_memory(memory.get_address(&range), 0, range.len(), self.handle) }
    }

    /// Copies each range of `memory` to the same range of `words`.
    pub fn read_ranges(
        &self,
        memory: &DeviceMemory,
        words: &mut [u32],
        ranges: Vec<Range<usize>>,
    ) -> Result<(), Error> {
        let enqueued = ranges.into_iter().filter(|range| !range.is_empty()).try_for_each(|range| {
            let source = memory.get_address(&range);
            let target = &mut words[range];
            // SAFETY: both ranges were checked, and the words stay borrowed until the stream has finished.
            unsafe {
                self.context.driver.copy_to_host(
                    target.as_mut_ptr(),
                    source,
                    size_of_val(target),
                    self.handle,
                )
            }
        });
        enqueued.and(self.synchronize())
    }
}

impl Drop for PrivateStream {
    fn drop(&mut self) {
        // SAFETY: `self` owns the stream.
        self.context.enter(|driver| unsafe { driver.destroy_stream(self.handle) }).ok();
    }
}
