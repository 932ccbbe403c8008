//! Supplies `kernscope.h`, with instrumentation enabled, to the NVRTC that the program loaded.
//!
//! Only NVRTC's own calls of `fopen` and `stat` are redirected. So it does not matter how the program finds NVRTC's
//! functions, and a source that never includes the header is compiled exactly as before.

mod header;
mod imports;

use std::ffi::{CStr, OsStr, c_char};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;

use imports::LoadedModule;

fn is_nvrtc(module: &LoadedModule) -> bool {
    let name = module.path.file_name().unwrap_or_default().as_bytes();
    name.starts_with(b"libnvrtc") && !name.starts_with(b"libnvrtc-builtins")
}

/// The preloaded hook calls this from the `_init` function of a module whose path contains `libnvrtc`.
///
/// # Safety
/// `address` must be in a module that is relocated and not yet in use, and `header_path` must be NUL-terminated.
#[unsafe(no_mangle)]
unsafe extern "C" fn kernscope_attach_nvrtc(address: usize, header_path: *const c_char) {
    // SAFETY: guaranteed by the caller.
    let (module, header_path) = unsafe { (LoadedModule::find(address), CStr::from_ptr(header_path)) };
    let Some(module) = module.filter(is_nvrtc) else { return };
    header::DEFAULT_PATH.get_or_init(|| OsStr::from_bytes(header_path.to_bytes()).into());

    let find_replacement = |name: &CStr| match name.to_bytes() {
        b"fopen" | b"fopen64" => Some(header::open_file as *const ()),
        b"stat" | b"stat64" => Some(header::get_file_status as *const ()),
        b"__xstat" | b"__xstat64" => Some(header::get_versioned_file_status as *const ()),
        _ => None,
    };
    // SAFETY: no thread runs the module's code yet, and each replacement has its function's signature on x86-64.
    if let Err(error) = unsafe { module.redirect_imports(find_replacement) } {
        writeln!(io::stderr(), "kernscope: cannot supply kernscope.h to {}: {error}", module.path.display())
            .ok();
    }
}
