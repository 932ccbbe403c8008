//! A small CUDA program for `kernscope doctor`. It calls the driver as any program does, so the stand-in records it.

use std::ffi::{c_int, c_void};

use anyhow::{Result, ensure};
use kernscope_core::event::{Api, ApiStatus};
use kernscope_runtime::cuda::{MARKER_KERNEL, MARKER_SOURCE};
use libloading::Library;

/// Calls the function `$name` of `$driver`, whose parameters must have the types of the arguments.
macro_rules! call_driver {
    ($driver:ident.$name:ident($($argument:expr),*)) => {{
        let function = $driver.get::<unsafe extern "C" fn($(call_driver!(@infer $argument)),*) -> c_int>(stringify!($name))?;
        let code = function($($argument),*);
        ensure!(code == 0, "{} returned {}", stringify!($name), ApiStatus { api: Api::Cuda, code });
    }};
    (@infer $argument:expr) => { _ };
}

/// Launches one kernel on each device, and waits for it.
pub fn launch_on_each_device() -> Result<()> {
    let [mut context, mut module, mut function, mut address] = [0usize; 4];
    let mut device_count: c_int = 0;
    // SAFETY: each call has the arguments that the driver API documents, and the kernel writes 8 bytes at `address`.
    unsafe {
        let driver = std::mem::ManuallyDrop::new(Library::new("libcuda.so.1")?);
        call_driver!(driver.cuInit(0u32));
        call_driver!(driver.cuDeviceGetCount(&raw mut device_count));
        for device in 0..device_count {
            call_driver!(driver.cuDevicePrimaryCtxRetain(&raw mut context, device));
            call_driver!(driver.cuCtxSetCurrent(context));
            call_driver!(driver.cuModuleLoadData(&raw mut module, MARKER_SOURCE.as_ptr()));
            call_driver!(driver.cuModuleGetFunction(&raw mut function, module, MARKER_KERNEL.as_ptr()));
            call_driver!(driver.cuMemAlloc_v2(&raw mut address, 8usize));

            let parameters = [(&raw mut address).cast::<c_void>()];
            call_driver!(driver.cuLaunchKernel(
                function,
                1u32,
                1u32,
                1u32,
                1u32,
                1u32,
                1u32,
                0u32,
                0usize,
                parameters.as_ptr(),
                0usize
            ));
            call_driver!(driver.cuCtxSynchronize());
            call_driver!(driver.cuMemFree_v2(address));
        }
    }
    Ok(())
}
