//! A context that the program owns, and the detection of its reset.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_int};

use parking_lot::RwLock;

use crate::Error;
use crate::cuda::driver::{Driver, Handle, Vendor};

/// `CU_POINTER_ATTRIBUTE_BUFFER_ID` and `HIP_POINTER_ATTRIBUTE_BUFFER_ID`.
const BUFFER_ID: c_int = 7;
/// `CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK`.
const MAX_REGISTERS_PER_BLOCK: c_int = 12;
/// The sticky errors that a kernel fault leaves in its context: `CUDA_ERROR_CONTAINED`, and those from
/// `CUDA_ERROR_ILLEGAL_ADDRESS` to `CUDA_ERROR_TENSOR_MEMORY_LEAK`. Any later call may return them.
pub const KERNEL_FAULTS: [c_int; 11] = [226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721];

/// For each handle, how often its context has been destroyed. A handle is reused.
static DESTRUCTION_COUNTS: RwLock<BTreeMap<Handle, u64>> = RwLock::new(BTreeMap::new());

fn get_destruction_count(handle: Handle) -> u64 {
    DESTRUCTION_COUNTS.read().get(&handle).copied().unwrap_or(0)
}

#[derive(Clone, Copy)]
pub(crate) struct Context {
    pub driver: &'static Driver,
    pub handle: Handle,
    pub device: c_int,
    identity: Identity,
    destruction_count: u64,
}

/// Distinguishes a context from the one that reuses its handle after a reset.
#[derive(Clone, Copy)]
enum Identity {
    ContextId(u64),
    /// HIP and CUDA before 12 have no context id. A reset frees this allocation, and no later one has its id.
    Allocation {
        address: u64,
        id: u64,
    },
    Unknown,
}

/// It is 0 for an address that the driver does not know. The query succeeds even then, so it leaves HIP's last error
/// as it is.
fn get_buffer_id(driver: &Driver, address: u64) -> Result<u64, Error> {
    let mut id = 0;
    // SAFETY: each list has one element. CUDA writes 64 bits to it, and HIP 32.
    unsafe { driver.get_pointer_attributes(1, &BUFFER_ID, &&mut id, address) }?;
    Ok(id)
}

impl Context {
    /// In HIP, `handle` must be the calling thread's.
    ///
    /// # Safety
    /// The context must not be destroyed, though it may be reset, while the result is in use.
    pub unsafe fn new(driver: &'static Driver, handle: Handle) -> Result<Self, Error> {
        let context = Self {
            driver,
            handle,
            device: 0,
            identity: Identity::Unknown,
            destruction_count: get_destruction_count(handle),
        };
        context.enter(|_| {
            let device = driver.get_current_device()?;
            let mut value = 0;
            // SAFETY: the caller guarantees the handle, and each call only writes `value`.
            let identity = unsafe {
                match driver.get_context_id(handle, &mut value) {
                    Ok(()) => Identity::ContextId(value),
                    Err(_) => {
                        driver.allocate_memory(&mut value, 1)?;
                        Identity::Allocation { address: value, id: get_buffer_id(driver, value)? }
                    }
                }
            };
            Ok(Self { device, identity, ..context })
        })
    }

    /// `Err` after a reset, when a call with one of its old streams or events could crash. It must be current.
    pub fn check_identity(&self) -> Result<(), Error> {
        let is_same = match self.identity {
            Identity::ContextId(expected) => {
                let mut id = 0;
                // SAFETY: the caller of `new` guarantees the handle.
                match unsafe { self.driver.get_context_id(self.handle, &mut id) } {
                    Ok(()) => id == expected,
                    Err(error) => {
                        matches!(error, Error::Driver { code, .. } if KERNEL_FAULTS.contains(&code))
                    }
                }
            }
            Identity::Allocation { address, id } => get_buffer_id(self.driver, address).ok() == Some(id),
            Identity::Unknown => true,
        };
        is_same
            .then_some(())
            .ok_or_else(|| Error::Channel("the GPU's context was reset, or has failed".to_owned()))
    }

    /// Keeps every copy of `self` from passing the handle to the driver again.
    pub fn mark_destroyed(&self) {
        *DESTRUCTION_COUNTS.write().entry(self.handle).or_default() += 1;
    }

    /// Runs `calls` in the context, in relaxed capture mode. Only a wait for the context then invalidates a capture.
    pub fn enter<T>(&self, calls: impl FnOnce(&Driver) -> Result<T, Error>) -> Result<T, Error> {
        if get_destruction_count(self.handle) != self.destruction_count {
            return Err(Error::Channel("the GPU's context was destroyed".to_owned()));
        }
        let driver = self.driver;
        let run = || driver.run_relaxed(|| self.check_identity().and_then(|()| calls(driver)));
        let previous = driver.get_current_context();
        if previous == self.handle {
            return run();
        }

        // SAFETY: the caller of `new` guarantees that the context lives, and the change is undone.
        unsafe {
            // `hipCtxSetCurrent` uses a thread-local container, which is already freed in an exit handler.
            if driver.vendor == Vendor::Hip {
                let previous_device = driver.get_current_device()?;
                let result = driver.set_device(self.device).and_then(|()| run());
                driver.set_device(previous_device).ok();
                result
            } else {
                let result = driver.set_context(self.handle).and_then(|()| run());
                driver.set_context(previous).ok();
                result
            }
        }
    }

    /// Whether the device's primary context exists. CUDA recreates it on first use after a reset. Always false in HIP.
    pub fn is_device_active(&self) -> bool {
        let mut is_active = 0;
        // SAFETY: the call only writes its two results.
        unsafe { self.driver.get_primary_context_state(self.device, &mut 0, &mut is_active) }.is_ok()
            && is_active != 0
    }

    pub fn get_device_name(&self) -> Result<String, Error> {
        let mut name = [0; 256];
        // SAFETY: the buffer is at least as large as the capacity argument.
        unsafe { self.driver.get_device_name(name.as_mut_ptr(), 255, self.device) }?;
        Ok(CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned())
    }

    /// `Err` in HIP.
    pub fn get_registers_per_block(&self) -> Result<u64, Error> {
        let mut count = 0;
        // SAFETY: the call only writes the count.
        unsafe { self.driver.get_device_attribute(&mut count, MAX_REGISTERS_PER_BLOCK, self.device) }?;
        Ok(count as u64)
    }
}
