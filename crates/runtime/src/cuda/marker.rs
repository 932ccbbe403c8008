//! A one-thread kernel that reports its own grid id.

use std::ffi::CStr;
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use kernscope_capture::link::Memory;

use crate::Error;
use crate::cuda::driver::Handle;
use crate::cuda::memory::{MappedMemory, PrivateStream};

/// Writes the key that `ks_get_grid_key` would give, which is never 0.
pub const MARKER_SOURCE: &CStr = c".version 6.0
.target sm_50
.address_size 64
.visible .entry kernscope_marker(.param .u64 result) {
    .reg .b64 %r<2>;
    ld.param.u64 %r0, [result];
    mov.u64 %r1, %gridid;
    add.u64 %r1, %r1, 1;
    st.volatile.u64 [%r0], %r1;
    ret;
}";
/// The kernel's name.
pub const MARKER_KERNEL: &CStr = c"kernscope_marker";
/// How many markers may be unread. With more, a launch could block behind a kernel that fills the GPU.
const RING_CAPACITY: usize = 512;

/// Each of its calls but [`Self::read_next`] must be made in the context.
pub(crate) struct Marker {
    stream: Arc<PrivateStream>,
    module: Handle,
    function: Handle,
    results: MappedMemory,
    launch_count: usize,
    read_count: usize,
}

impl Marker {
    pub fn new(stream: Arc<PrivateStream>) -> Result<Self, Error> {
        let memory =
            Memory::new_for_device(2 * RING_CAPACITY).map_err(|error| Error::Channel(error.to_string()))?;
        let results = MappedMemory::new(stream.context, Arc::new(memory))?;
        let mut module = 0;
        let mut function = 0;
        // SAFETY: both texts are C strings.
        unsafe {
            stream.context.driver.load_module(&mut module, MARKER_SOURCE.as_ptr())?;
            stream.context.driver.get_function(&mut function, module, MARKER_KERNEL.as_ptr())?;
        }
        Ok(Self { stream, module, function, results, launch_count: 0, read_count: 0 })
    }

    /// False, with nothing launched, if too many markers are unread.
    pub fn launch(&mut self) -> Result<bool, Error> {
        if self.launch_count - self.read_count == RING_CAPACITY {
            return Ok(false);
        }
        let mut address = self.results.address + 8 * (self.launch_count % RING_CAPACITY) as u64;
        let parameters = &mut (&raw mut address).cast();
        let PrivateStream { context, handle } = &*self.stream;
        // SAFETY: the kernel has one parameter, which the driver copies, and writes eight bytes inside the mapping.
        unsafe {
            context.driver.launch_kernel(self.function, 1, 1, 1, 1, 1, 1, 0, *handle, parameters, null_mut())
        }?;
        self.launch_count += 1;
        Ok(true)
    }

    /// The key of the oldest unread marker, if that has run.
    pub fn read_next(&mut self) -> Option<u64> {
        let results = self.results.memory.as_ptr().cast::<u64>();
        // SAFETY: the mapping is aligned to a page and has `RING_CAPACITY` results, which only the device also uses.
        let result = unsafe { AtomicU64::from_ptr(results.add(self.read_count % RING_CAPACITY)) };
        let key = Some(result.load(Acquire)).filter(|&key| key != 0)?;
        result.store(0, Relaxed);
        self.read_count += 1;
        Some(key)
    }
}

impl Drop for Marker {
    fn drop(&mut self) {
        let unload = |driver: &crate::cuda::Driver| {
            self.stream.synchronize()?;
            // SAFETY: `self` owns the module, and no marker runs once the stream has finished.
            unsafe { driver.unload_module(self.module) }
        };
        self.stream.context.enter(unload).ok();
    }
}
