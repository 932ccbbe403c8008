//! PyTorch launches the kernels of `backward()` from worker threads, which have none of the caller's frames.

use std::path::Path;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use nix::unistd::{Pid, gettid};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::python::Frames;

pub fn is_worker_thread() -> bool {
    // nix's `get_name` passes an immutable buffer, so an optimized build reads the name as empty.
    let mut name = [0u8; 16];
    // SAFETY: `PR_GET_NAME` writes at most 16 bytes.
    unsafe { libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr()) };
    name.starts_with(b"pt_autograd_")
}

/// Whether the innermost of `frames` is PyTorch's call of its engine.
pub fn is_in_engine_call(mut frames: Frames) -> bool {
    frames.next().is_some_and(|frame| {
        frame.get_file_name().decode().contains("/torch/autograd/")
            && ["_engine_run_backward", "backward", "grad"].contains(&&*frame.get_function_name().decode())
    })
}

/// The sites of the `backward()` calls that may be in progress.
#[derive(Default)]
pub struct BackwardSites {
    by_thread: Mutex<FxHashMap<Pid, u32>>,
    /// 0 unless all have the same site.
    common_site: AtomicU32,
}

impl BackwardSites {
    /// Sets the calling thread's site, or removes it once its call has returned.
    pub fn set_thread_site(&self, site: Option<u32>) {
        let sites = &mut *self.by_thread.lock();
        sites.remove(&gettid());
        sites.retain(|thread, _| Path::new(&format!("/proc/self/task/{thread}")).exists());
        sites.extend(site.map(|site| (gettid(), site)));

        let common_site = sites.values().copied().reduce(|left, right| if left == right { left } else { 0 });
        self.common_site.store(common_site.unwrap_or(0), Relaxed);
    }

    pub fn get_common_site(&self) -> Option<u32> {
        Some(self.common_site.load(Relaxed)).filter(|&site| site != 0)
    }
}
