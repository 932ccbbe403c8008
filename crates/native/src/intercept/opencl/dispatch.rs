//! The dispatch table of what is beneath the layer.

use std::sync::OnceLock;

use kernscope_runtime::opencl::driver::Api;

pub static NEXT_DISPATCH: OnceLock<Api> = OnceLock::new();

/// Returns the dispatch table of the next layer or driver, to which calls are forwarded.
#[inline]
pub extern "C" fn get_next_dispatch() -> &'static Api {
    NEXT_DISPATCH.get().expect("the loader calls clInitLayer before any hook")
}
