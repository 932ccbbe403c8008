//! Records which launch crashed the process, on a CPU device.
//!
//! The handler replaces only a signal's default action or the handler of the driver's LLVM, and then passes the signal
//! on to that. Where the program has a handler of its own, a callback on every command records how far the queues got.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{OnceLock, mpsc};
use std::time::Duration;

use kernscope_capture::{CaptureEntry, Fault};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, raise, sigaction};

use super::watchdog::Watchdog;
use crate::intercept::common::{Tracker, is_library_loaded, walk_stack};

const SIGNALS: [Signal; 3] = [Signal::SIGSEGV, Signal::SIGBUS, Signal::SIGILL];
/// The driver may be deadlocked behind the thread that crashed.
const REPORT_TIMEOUT: Duration = Duration::from_secs(2);
/// Enough to get past this handler, another one that has raised the signal again, and a function that the kernel calls.
const MAX_FRAMES: usize = 16;

/// LLVM's action for each of [`SIGNALS`], if the handler has replaced it.
static LLVM_ACTIONS: [OnceLock<SigAction>; SIGNALS.len()] = [const { OnceLock::new() }; SIGNALS.len()];
static HAS_VIRTUAL_MACHINE: AtomicBool = AtomicBool::new(false);

/// Returns the path of the module that contains `address`, and the name of the symbol, which may be empty.
fn find_symbol(address: usize) -> Option<[&'static [u8]; 2]> {
    // SAFETY: `dladdr` only writes `info`, whose names are null or C strings of a loaded module.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        let to_bytes =
            |name: *const c_char| if name.is_null() { c"" } else { CStr::from_ptr(name) }.to_bytes();
        (libc::dladdr(address as *const c_void, &mut info) != 0)
            .then(|| [info.dli_fname, info.dli_sname].map(to_bytes))
    }
}

/// Installs `handler` on first use, and returns whether it handles `SIGSEGV`. It must call [`record_and_raise`].
pub fn install_crash_handler(handler: extern "C" fn(c_int)) -> bool {
    static IS_INSTALLED: OnceLock<bool> = OnceLock::new();
    let install = |index: usize| {
        // SAFETY: the first call only writes `current`. The handler returns only once it has restored that action.
        unsafe {
            let mut current: libc::sigaction = std::mem::zeroed();
            libc::sigaction(SIGNALS[index] as c_int, std::ptr::null(), &mut current);
            // A loader that sorts several platforms starts PoCL, and so LLVM, before it loads any layer.
            let is_llvm = find_symbol(current.sa_sigaction).is_some_and(|[path, _]| {
                path.rsplit(|&byte| byte == b'/').next().is_some_and(|name| name.starts_with(b"libLLVM"))
            });
            HAS_VIRTUAL_MACHINE.fetch_or(is_llvm && has_virtual_machine(), AcqRel);
            let flags = if is_llvm { SaFlags::SA_ONSTACK } else { SaFlags::empty() };
            let action = SigAction::new(SigHandler::Handler(handler), flags, SigSet::empty());
            (is_llvm || current.sa_sigaction == libc::SIG_DFL)
                && sigaction(SIGNALS[index], &action)
                    .map(|previous| is_llvm.then(|| LLVM_ACTIONS[index].get_or_init(|| previous)))
                    .is_ok()
        }
    };
    *IS_INSTALLED.get_or_init(|| std::array::from_fn::<_, { SIGNALS.len() }, _>(install)[0])
}

/// Whether a virtual machine is loaded whose own handler may be behind LLVM's, and which raises signals on purpose.
fn has_virtual_machine() -> bool {
    [c"libjvm.so", c"libcoreclr.so", c"libmonosgen-2.0.so.1"].into_iter().any(is_library_loaded)
}

/// PoCL loads each kernel as a library. The other drivers generate code in memory that belongs to no module, as a
/// virtual machine does.
fn is_kernel_code(address: usize) -> bool {
    find_symbol(address)
        .map_or(!HAS_VIRTUAL_MACHINE.load(Acquire), |[_, name]| name.starts_with(b"_pocl_kernel_"))
}

fn is_crash_in_kernel() -> bool {
    let mut frame_count = 0;
    let mut is_in_kernel = false;
    walk_stack(|address, _| {
        frame_count += 1;
        is_in_kernel = address != 0 && is_kernel_code(address);
        !is_in_kernel && frame_count < MAX_FRAMES
    });
    is_in_kernel
}

/// A kernel holds none of the C library's locks, so its thread may allocate and start another.
fn record_kernel_crash(tracker: &'static Tracker, watchdog: &'static Watchdog, signal: Signal) {
    let (sender, receiver) = mpsc::channel();
    let record = move || {
        let candidates = watchdog.list_running_launches(tracker);
        if !candidates.is_empty() {
            let fault = Fault { status: signal.to_string(), candidates, observer: None };
            tracker.record_entry(CaptureEntry::Fault(Box::new(fault)));
        }
        sender.send(()).ok();
    };
    if std::thread::Builder::new().spawn(record).is_ok() {
        receiver.recv_timeout(REPORT_TIMEOUT).ok();
    }
}

pub fn record_and_raise(number: c_int, layer: Option<(&'static Tracker, &'static Watchdog)>) {
    static CRASHED_PID: AtomicU32 = AtomicU32::new(0);
    static IS_RECORDED: AtomicBool = AtomicBool::new(false);
    let Ok(crash_signal) = Signal::try_from(number) else { return };

    // Every worker of a launch may crash, and the first records it.
    if CRASHED_PID.swap(std::process::id(), AcqRel) != std::process::id() {
        match layer {
            Some((tracker, watchdog)) if is_crash_in_kernel() => {
                record_kernel_crash(tracker, watchdog, crash_signal)
            }
            Some((tracker, _)) => tracker.link.mark_crashed_in_host_code(),
            None => {}
        }
        IS_RECORDED.store(true, Release);
    }
    while !IS_RECORDED.load(Acquire) {
        std::thread::sleep(Duration::from_millis(1));
    }

    let default_action = SigAction::new(SigHandler::SigDfl, SaFlags::empty(), SigSet::empty());
    let llvm_action =
        SIGNALS.iter().position(|&signal| signal == crash_signal).and_then(|index| LLVM_ACTIONS[index].get());
    // SAFETY: the action is the one that the handler replaced.
    unsafe { sigaction(crash_signal, llvm_action.unwrap_or(&default_action)) }.ok();
    // The signal is blocked until the handler returns, so a core dump has the state of the crash.
    raise(crash_signal).ok();
}
