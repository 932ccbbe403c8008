//! The call that a hook is handling.

use std::ffi::c_int;

use kernscope_runtime::cuda::Handle;

pub const SUCCESS: c_int = 0;
pub const NOT_READY: c_int = 600;
/// `CU_STREAM_LEGACY` and `CU_STREAM_PER_THREAD`.
pub const LEGACY_STREAM: Handle = 1;
pub const PER_THREAD_STREAM: Handle = 2;

#[derive(Clone, Copy)]
pub struct Call {
    /// It has no version suffix.
    pub name: &'static str,
    /// The command type, for a call that enqueues a command.
    pub code: u32,
    /// Whether its success can mean that earlier commands are complete.
    pub is_wait: bool,
    /// Whether it is the variant for which the null stream is the thread's own.
    pub is_per_thread: bool,
}

impl Call {
    /// Replaces the null stream by the handle that it stands for.
    #[inline]
    pub fn resolve_stream(self, stream: Handle) -> Handle {
        match stream {
            0 if self.is_per_thread => PER_THREAD_STREAM,
            0 => LEGACY_STREAM,
            stream => stream,
        }
    }
}
