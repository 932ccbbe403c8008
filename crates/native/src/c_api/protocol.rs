//! Keeps code that was compiled with another release's `kernscope.h` from using this library.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use kernscope_capture::NoticeKind;
use kernscope_core::layout::PROTOCOL_VERSION;
use kernscope_runtime::{Error, Scope};

/// The version of a translation unit that does not match, if there is one.
static HEADER_VERSION: AtomicU32 = AtomicU32::new(PROTOCOL_VERSION);

#[inline]
pub(super) fn is_compatible() -> bool {
    HEADER_VERSION.load(Relaxed) == PROTOCOL_VERSION
}

#[inline]
pub(super) fn check_protocol() -> Result<(), Error> {
    if is_compatible() {
        return Ok(());
    }
    Err(Error::Invalid(format!(
        "the program was compiled with a kernscope.h of protocol version {}, and its libkernscope.so has version {PROTOCOL_VERSION}, so nothing is checked; rebuild all of it with one `kernscope sdk`",
        HEADER_VERSION.load(Relaxed)
    )))
}

/// For `kernscope.h` alone. After a `version` that is not the library's, every call fails.
#[unsafe(no_mangle)]
pub extern "C" fn kernscope_declare_protocol(version: u32) {
    if version != PROTOCOL_VERSION {
        HEADER_VERSION.store(version, Relaxed);
        if let (Err(error), Ok(scope)) = (check_protocol(), Scope::new()) {
            scope.recorder().record_warning(NoticeKind::Uninstrumented, error.to_string());
        }
    }
}
