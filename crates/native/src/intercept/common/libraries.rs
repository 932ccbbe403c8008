//! Asks the dynamic loader what the process has loaded.

use std::ffi::CStr;

pub fn is_library_loaded(soname: &CStr) -> bool {
    // SAFETY: `RTLD_NOLOAD` loads nothing, and `dlerror` clears an error that the program must not see.
    unsafe {
        let library = libc::dlopen(soname.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        libc::dlerror();
        !library.is_null()
    }
}
