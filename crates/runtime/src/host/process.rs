//! The per-process channel for host threads: initialization, collection, and the exit and fork handlers.

use std::io::Write;
use std::panic::Location;
use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr};
use std::sync::{Arc, Once, Weak};

use kernscope_core::Launch;
use parking_lot::Mutex;
use rustc_hash::FxHashSet;

use crate::host::root::{HostTransport, ROOT};
use crate::host::threads::ThreadRegistry;
use crate::{Backend, ChannelTransport, DoubleBufferedChannel, Error, Reports, ResultQueue, Scope};

/// Phases are collected long before the launch slots are exhausted.
const PHASES_PER_COLLECTION: usize = 256;

pub(crate) struct Collector {
    channel: Mutex<DoubleBufferedChannel<HostTransport>>,
}

impl Backend for Collector {
    fn wait_for_launches(&self, _: Option<u64>) -> Result<(), Error> {
        Ok(())
    }

    fn collect_results(&self, result_queue: &mut ResultQueue) -> Result<(), Error> {
        self.channel.lock().collect_results(result_queue)
    }

    fn is_pending(&self, _: u64) -> bool {
        false
    }

    fn set_failed(&self, failed: bool) -> Result<(), Error> {
        ROOT.failed.store(failed.into(), SeqCst);
        ROOT.epoch.fetch_add(1, SeqCst);
        ROOT.generation.fetch_add(1, SeqCst);
        Ok(())
    }
}

pub(crate) struct ProcessState {
    /// A copy of the scope's `keep` setting, which never changes, so that reading it takes no lock.
    pub sample_limit: u32,
    pub threads: &'static ThreadRegistry,
    pub reports: Arc<Reports<Collector>>,
    /// The errors that were printed on stderr so far. `None` if the program or `kernscope run` reports errors instead.
    pub printed_errors: Mutex<Option<FxHashSet<(usize, u64)>>>,
}

/// Null until the channel opens, and reset to null in a forked child. A box that is stored here is never freed.
static PROCESS: AtomicPtr<Result<ProcessState, String>> = AtomicPtr::new(std::ptr::null_mut());
/// Not a mutex, as a forked child must be able to reset it.
static IS_OPENING: AtomicBool = AtomicBool::new(false);

#[inline]
fn get_open_result() -> Option<&'static Result<ProcessState, String>> {
    // SAFETY: the pointer is null or was leaked from a box.
    unsafe { PROCESS.load(Acquire).as_ref() }
}

extern "C" fn collect_at_exit() {
    if let Some(Ok(process)) = get_open_result() {
        // Errors that threads report after this are printed immediately, or read by the supervisor.
        if let Err(error) = process.reports.collect_with(ResultQueue::print_unretrieved_errors) {
            writeln!(std::io::stderr(), "kernscope: the errors of host threads cannot be read: {error}").ok();
        }
        process.reports.scope().recorder().finish_capture();
    }
}

extern "C" fn reset_after_fork() {
    PROCESS.store(std::ptr::null_mut(), Release);
    IS_OPENING.store(false, Release);
    ROOT.channel.store(0, SeqCst);
    ROOT.generation.fetch_add(1, SeqCst);
    ROOT.phase.store(0, SeqCst);
}

impl ProcessState {
    fn new(scope: &Scope) -> Result<Self, Error> {
        let (threads, is_unsupervised) =
            (&*Box::leak(Box::new(ThreadRegistry::new())), scope.recorder().link().is_none());
        let channel =
            DoubleBufferedChannel::open(scope, HostTransport { threads, phases: Default::default() })?;
        let reports = Arc::new(Reports::new(scope, Collector { channel: Mutex::new(channel) }));
        reports.set_trace_delivery(false);
        scope.subscribe(reports.clone());
        Ok(Self {
            sample_limit: scope.capacity(),
            threads,
            reports,
            printed_errors: Mutex::new(is_unsupervised.then(Default::default)),
        })
    }

    #[cold]
    fn open(scope: Option<&Scope>) -> &'static Result<Self, String> {
        static HANDLERS: Once = Once::new();
        while IS_OPENING.swap(true, Acquire) {
            std::thread::yield_now();
        }
        let process = get_open_result().unwrap_or_else(|| {
            let process = scope.cloned().map_or_else(Scope::new, Ok).and_then(|scope| Self::new(&scope));
            if let Err(error) = &process {
                writeln!(std::io::stderr(), "kernscope: host threads will not report: {error}").ok();
            }
            // SAFETY: the handlers are plain functions, and the one for the child only stores to atomics.
            HANDLERS.call_once(|| unsafe {
                libc::atexit(collect_at_exit);
                libc::pthread_atfork(None, None, Some(reset_after_fork));
            });
            let process = Box::leak(Box::new(process.map_err(|error| error.to_string())));
            PROCESS.store(process, Release);
            process
        });
        IS_OPENING.store(false, Release);
        process
    }

    /// Opens the channel on first use.
    #[inline]
    pub fn get_or_open() -> Result<&'static Self, &'static String> {
        get_open_result().unwrap_or_else(|| Self::open(None)).as_ref()
    }

    pub fn get() -> Result<&'static Self, Error> {
        Self::get_or_open().map_err(|error| Error::Channel(error.clone()))
    }
}

/// Makes host threads report under `scope` instead of a default scope. Call it before the first instrumentation macro
/// runs.
pub fn start(scope: &Scope) -> Result<&'static Reports, Error> {
    ProcessState::open(Some(scope));
    if !ProcessState::get()?.reports.scope().is(scope) {
        return Err(Error::Invalid("host threads already report under another scope".to_owned()));
    }
    reports()
}

/// Returns the errors and traces of all host threads. After the first call, errors are no longer printed as they occur.
pub fn reports() -> Result<&'static Reports, Error> {
    get_error_reports().inspect(|reports| reports.set_trace_delivery(true))
}

/// As [`reports`], for a caller that does not need trace records.
pub fn get_error_reports() -> Result<&'static Reports, Error> {
    let process = ProcessState::get()?;
    process.printed_errors.lock().take();
    Ok(&*process.reports)
}

/// Returns the scope that host threads report under. Opens the channel on first use.
pub fn get_scope() -> Result<&'static Scope, Error> {
    Ok(ProcessState::get()?.reports.scope())
}

/// Opens the channel, and returns the address of the root structure that `kernscope.h` reads.
pub fn get_root_address() -> *const std::ffi::c_void {
    ProcessState::get().ok();
    (&raw const ROOT).cast()
}

/// Begins a phase, the host equivalent of a kernel launch, and returns its launch number. Until the next phase, the
/// records of all threads are attributed to `name` and that number. Phases order an item's trace across threads.
#[track_caller]
pub fn phase(name: &str) -> Result<u64, Error> {
    begin_phase_at(name, get_scope()?.recorder().intern_caller(Location::caller()))
}

/// As [`phase`], with the caller's location given as the id `host_site`.
pub fn begin_phase_at(name: &str, host_site: u32) -> Result<u64, Error> {
    let reports = &ProcessState::get()?.reports;
    let recorder = reports.scope().recorder();
    if reports.backend.channel.lock().transport.phases.len() >= PHASES_PER_COLLECTION {
        reports.collect_with(|_| ())?;
        reports.backend.channel.lock().transport.list_marked_launches();
    }
    let mut channel = reports.backend.channel.lock();
    let launch = Launch {
        number: recorder.allocate_launch_number(),
        kernel: recorder.intern_kernel_name(name),
        host_site,
        ..Launch::default()
    };
    channel.transport.phases.insert(launch.number + 1, (launch, Weak::new()));
    ROOT.phase.store(launch.number, SeqCst);
    ROOT.generation.fetch_add(1, SeqCst);
    Ok(launch.number)
}
