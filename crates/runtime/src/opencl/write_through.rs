//! Detects whether the host sees a running kernel's writes to a buffer backed by host memory.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use kernscope_capture::link::Memory;
use kernscope_core::event::Status;
use parking_lot::Mutex;

use crate::opencl::driver::{Context, Device, Queue};

/// The kernel writes a response to the host's word, then spins for a bounded time until the host acknowledges it. A
/// driver that copies the buffer at the kernel's start and end fails this test.
const PROBE_SOURCE: &str = "kernel void ks_probe(volatile global uint *words) {
    words[1] = words[0] + 1;
    uint acknowledgement = 0;
    for (uint turn = 0; turn < 1u << 22 && !acknowledgement; turn++) acknowledgement = words[2];
    words[3] = acknowledgement;
}";

const TIMEOUT: Duration = Duration::from_secs(1);

/// `None` if the probe could not be run.
fn run_probe(context: &Context, device: &Device, queue: &Queue) -> Option<bool> {
    let program =
        context.create_program([kernscope_opencl_c::INSTRUMENTED_MARKER, PROBE_SOURCE].concat()).ok()?;
    program.build(std::slice::from_ref(device), "").ok()?;
    let kernel = program.create_kernel("ks_probe").ok()?;
    let memory = Arc::new(Memory::new_private(4).ok()?);
    let buffer = context.create_host_backed_buffer(&memory).ok()?;
    let words = memory.as_atomics();
    let deadline = Instant::now() + TIMEOUT;

    // A busy host may acknowledge too late, so the launch is retried if the kernel's response was visible.
    loop {
        words.iter().zip([1, 0, 0, 0]).for_each(|(word, value)| word.store(value, SeqCst));
        // SAFETY: no other thread has the kernel, and it accesses only the four words of its one argument, a live
        // buffer.
        let event = unsafe {
            kernel.set_argument(0, &[buffer.raw().addr()]).ok()?;
            queue.enqueue_kernel(&kernel, [&[], &[1], &[]], &[]).ok()?
        };
        queue.flush().ok()?;
        let has_response = || words[1].load(SeqCst) == 2;
        // Some drivers report a kernel as complete only after a wait on it.
        while !has_response() && event.get_status().ok()?.0 > Status::COMPLETE.0 && Instant::now() < deadline
        {
            std::thread::sleep(Duration::from_micros(50));
        }
        words[2].store(has_response().into(), SeqCst);
        queue.finish().ok()?;

        let is_acknowledged = words[3].load(SeqCst) == 1;
        if is_acknowledged || !has_response() || Instant::now() >= deadline {
            return Some(is_acknowledged);
        }
    }
}

/// `queue` must be an internal queue. The result is cached, because the probe builds a program.
pub(crate) fn probe_device(context: &Context, device: &Device, queue: &Queue) -> bool {
    static CACHED_RESULTS: Mutex<BTreeMap<usize, bool>> = Mutex::new(BTreeMap::new());
    let key = device.raw().addr();
    let cached = CACHED_RESULTS.lock().get(&key).copied();
    cached.unwrap_or_else(|| {
        let is_write_through = run_probe(context, device, queue) == Some(true);
        CACHED_RESULTS.lock().insert(key, is_write_through);
        is_write_through
    })
}
