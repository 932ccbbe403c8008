//! Collects a context before the process exits or resets it, without hanging behind a kernel that never ends.

use std::sync::{Arc, Weak, mpsc};
use std::time::{Duration, Instant};

use kernscope_core::ReadbackState;
use parking_lot::Mutex;

use crate::cuda::collector::Collector;
use crate::cuda::events::EventPool;
use crate::{Backend, Error, NoticeKind, Reports, ResultQueue};

const KERNEL_TIMEOUT: Duration = Duration::from_secs(5);
/// A child that was forked while another thread held a lock must still be able to exit.
const LOCK_TIMEOUT: Duration = Duration::from_secs(1);

/// The contexts that are yet to be collected, each with the id of its process.
static CONTEXTS: Mutex<Vec<(u32, Weak<Reports<Collector>>)>> = Mutex::new(Vec::new());

/// Exit handlers run in reverse, so this one runs before those that the context's creation registered.
pub(crate) fn register_context(reports: &Arc<Reports<Collector>>) {
    let mut contexts = CONTEXTS.lock();
    contexts.retain(|(_, reports)| reports.strong_count() > 0);
    contexts.push((std::process::id(), Arc::downgrade(reports)));
    // SAFETY: the handler is a plain function.
    unsafe { libc::atexit(collect_at_exit) };
}

extern "C" fn collect_at_exit() {
    let contexts = CONTEXTS.try_lock_for(LOCK_TIMEOUT).map(|mut contexts| std::mem::take(&mut *contexts));
    // A forked child cannot use its parent's contexts.
    let process_contexts = contexts.into_iter().flatten().filter(|(pid, _)| *pid == std::process::id());
    for reports in process_contexts.filter_map(|(_, reports)| reports.upgrade()) {
        if collect_with_timeout(&reports, "the program exited") {
            reports.try_with_result_queue(LOCK_TIMEOUT, ResultQueue::print_unretrieved_errors);
        }
        // Freeing its memory would wait for the kernels.
        std::mem::forget(reports);
    }
}

/// Returns false if the context's kernels are known to be still running at `deadline`. It polls where the driver
/// supports that, so that no thread is blocked in the driver during its shutdown.
fn poll_until_idle(collector: &Collector, deadline: Instant) -> bool {
    let context = collector.context;
    let poll = |driver: &crate::cuda::Driver| -> Result<bool, Error> {
        let event = EventPool::new(context, collector.owner.clone()).acquire_event(false)?;
        // SAFETY: the context and the event live.
        unsafe { driver.record_context_event(context.handle, event.handle) }?;
        while !event.is_complete()? {
            if Instant::now() >= deadline {
                return Ok(false);
            }
            std::thread::sleep(Duration::from_micros(200));
        }
        Ok(true)
    };
    context.enter(poll).unwrap_or(true)
}

/// Waits for the kernels for a bounded time, and collects what they reported. False if a thread is blocked in the driver
/// with the channel locked; `kernscope run` then reads the channel after the process has ended.
pub(crate) fn collect_with_timeout(reports: &Arc<Reports<Collector>>, trigger: &str) -> bool {
    let deadline = Instant::now() + KERNEL_TIMEOUT;
    // The thread sends once when the kernels have ended, and again when it has collected.
    let (sender, receiver) = mpsc::channel();
    let thread_reports = reports.clone();
    // HIP and CUDA before 12.5 can only wait with no timeout, so a thread does it.
    let collect = move || {
        if poll_until_idle(&thread_reports.backend, deadline) {
            let wait_result = thread_reports.backend.wait_for_launches(None);
            if sender.send(()).is_ok() {
                if wait_result.and(thread_reports.collect_with(|_| ())).is_err() {
                    thread_reports
                        .with_result_queue(|result_queue| thread_reports.backend.close_channel(result_queue));
                }
                sender.send(()).ok();
            }
        }
    };
    std::thread::Builder::new().spawn(collect).ok();

    // Writing out a full trace buffer may take longer than the wait for the kernels.
    let timeout = deadline.saturating_duration_since(Instant::now()) + LOCK_TIMEOUT;
    if receiver.recv_timeout(timeout).and_then(|()| receiver.recv_timeout(12 * KERNEL_TIMEOUT)).is_ok() {
        return true;
    }
    drop(receiver);

    let message = format!(
        "a kernel was still running {} s after {trigger}, so what it and later launches would have reported is not known",
        KERNEL_TIMEOUT.as_secs()
    );
    reports.scope().recorder().record_warning(NoticeKind::Uninstrumented, message);
    let close = |result_queue: &mut ResultQueue| {
        let mut channel = reports.backend.channel.try_lock_for(LOCK_TIMEOUT)?;
        channel.close(result_queue, ReadbackState::HostOnly).ok()
    };
    reports.try_with_result_queue(LOCK_TIMEOUT, close).flatten().is_some()
}
