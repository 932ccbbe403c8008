//! The C interface for host threads.

use std::ffi::{c_char, c_int, c_void};
use std::sync::OnceLock;

use kernscope_capture::NoticeKind;

use super::protocol::is_compatible;
use super::reports::{ChannelBackend, kernscope_channel};
use super::{catch_errors, get_scope, kernscope_place, read_c_string, require_argument, return_status};

/// Returns the channel shared by all host threads. After the first call, their errors are no longer printed as they
/// occur.
#[unsafe(no_mangle)]
pub extern "C" fn kernscope_host() -> Option<&'static kernscope_channel> {
    static CHANNEL: OnceLock<kernscope_channel> = OnceLock::new();
    catch_errors(|| {
        kernscope_runtime::host::get_error_reports()
            .map(|_| CHANNEL.get_or_init(|| kernscope_channel::new(ChannelBackend::Host)))
    })
}

/// Begins a phase, the host equivalent of a kernel launch. Until the next phase, reports from all threads are recorded
/// under `name`. Phases order an item's trace across the threads that process the item.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kernscope_host_phase(name: *const c_char, location: kernscope_place) -> c_int {
    return_status(|| {
        // SAFETY: the caller passes C strings.
        unsafe {
            kernscope_runtime::host::begin_phase_at(
                &require_argument("the name", read_c_string(name))?,
                location.register_host_site(get_scope()?),
            )
        }
        .map(drop)
    })
}

/// Internal to the instrumentation macros.
#[unsafe(no_mangle)]
pub extern "C" fn kernscope_host_root() -> *const c_void {
    catch_errors(|| Ok(kernscope_runtime::host::get_root_address())).unwrap_or_default()
}

/// Internal to the instrumentation macros.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kernscope_host_report(
    text: *const c_char,
    function: *const c_char,
    shape: u32,
    key: u64,
    payload: *const u32,
) -> c_int {
    if !is_compatible() {
        return 0;
    }
    // SAFETY: the instrumentation macros pass string literals and the payload that they packed.
    std::panic::catch_unwind(|| unsafe {
        kernscope_runtime::host::report_record(text, function, shape, key, payload)
    })
    .unwrap_or(false)
    .into()
}

/// Internal to the instrumentation macros.
#[unsafe(no_mangle)]
pub extern "C" fn kernscope_host_has_error(include_current_phase: c_int) -> c_int {
    kernscope_runtime::host::has_error(include_current_phase != 0).into()
}

/// Internal to the instrumentation macros. The site at `file` and `line` tests for NaN or infinity, which the compiler has assumed away.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kernscope_declare_removed_test(file: *const c_char, line: u32) {
    // SAFETY: the header passes `__FILE__`.
    let file = unsafe { read_c_string(file) }.unwrap_or_default();
    let message = format!(
        "the site at {file}:{line} tests for NaN or infinity, and -ffast-math lets the compiler remove that; add -fno-finite-math-only for this file"
    );
    get_scope().inspect(|scope| scope.recorder().record_warning(NoticeKind::Uninstrumented, message)).ok();
}
