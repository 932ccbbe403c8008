//! The functions with which the Python module controls the interception, around each block that it watches.

use std::ffi::{CStr, c_int, c_void};

use kernscope_capture::link::{is_cuda_driver, is_driver_library};

use super::common::set_overrides;
use super::{cuda, opencl};

/// Sets what is traced and checked in addition to the run's settings. It makes no driver call. Returns false
/// if `bytes` cannot be decoded.
///
/// # Safety
/// `bytes` must be valid for reading `length` bytes.
#[unsafe(no_mangle)]
unsafe extern "C" fn kernscope_set_overrides(bytes: *const u8, length: usize) -> bool {
    // SAFETY: guaranteed by the caller.
    let Ok(overrides) = postcard::from_bytes(unsafe { std::slice::from_raw_parts(bytes, length) }) else {
        return false;
    };
    set_overrides(overrides);
    opencl::apply_overrides();
    cuda::apply_overrides();
    true
}

/// Waits for the launches and commands after these two, and sends their records to the supervisor.
#[unsafe(no_mangle)]
extern "C" fn kernscope_collect_launches(last_earlier_launch: u64, last_earlier_command: u64) {
    opencl::collect_launches(last_earlier_launch);
    cuda::collect_launches(last_earlier_command);
}

/// Waits for the CUDA launches that can report, sends their records, and gives later launches the current overrides.
#[unsafe(no_mangle)]
extern "C" fn kernscope_refresh_cuda_channels() {
    cuda::collect_channels();
}

/// Returns whether the process has loaded a driver whose calls do not pass through this library.
#[unsafe(no_mangle)]
extern "C" fn kernscope_has_bypassed_driver() -> bool {
    unsafe extern "C" fn check_module(info: *mut libc::dl_phdr_info, _: usize, _: *mut c_void) -> c_int {
        // SAFETY: the C library passes a valid `dl_phdr_info`, whose name is a C string.
        let path = unsafe { CStr::from_ptr((*info).dlpi_name) }.to_bytes();
        let name = path.rsplit(|&byte| byte == b'/').next().and_then(|name| str::from_utf8(name).ok());
        let is_intercepted =
            |name| if is_cuda_driver(name) { cuda::is_driver_loaded() } else { opencl::is_layer_loaded() };
        name.is_some_and(|name| is_driver_library(name) && !is_intercepted(name)).into()
    }
    // SAFETY: `check_module` ignores the pointer.
    unsafe { libc::dl_iterate_phdr(Some(check_module), std::ptr::null_mut()) != 0 }
}
