//! Keeps a panic from unwinding into the program.

use std::panic::{AssertUnwindSafe, catch_unwind};

use kernscope_capture::NoticeKind;

use super::tracker::Tracker;

impl Tracker {
    /// Runs `hook`, and returns `fallback` if it panics.
    #[inline]
    pub fn catch_panic<T>(&self, call_name: &str, fallback: T, hook: impl FnOnce() -> T) -> T {
        catch_unwind(AssertUnwindSafe(hook)).unwrap_or_else(|_| {
            let message =
                format!("an internal error in Kernscope made {call_name} fail; stderr has the details");
            self.record_notice(NoticeKind::Uninstrumented, message);
            fallback
        })
    }
}
