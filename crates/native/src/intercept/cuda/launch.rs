//! Launches of kernels and of graphs.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use kernscope_capture::CommandWork;
use kernscope_capture::link::Counter;
use kernscope_core::layout::REPLAY_EPOCH;
use kernscope_runtime::cuda::{Handle, ROOT_EPOCH};

use super::arguments::ParameterSource;
use super::call::{Call, SUCCESS};
use super::commands::{Completion, LaunchParameters};
use super::explain;
use super::kernel::{Shape, TrackedKernel};
use super::launch_log::{LaunchTarget, LoggedLaunch};
use super::snapshot::PreparedSnapshot;
use super::stand_in::StandIn;
use super::stream::TrackedStream;

/// Timing a launch costs several times as much as recording it. So only each kernel's first launches are timed, and
/// then one in each interval.
const INITIAL_TIMED_LAUNCHES: u64 = 16;
const TIMING_INTERVAL: u64 = 256;
/// A chain of overlapping launches gets a marker this often, so that its pending commands stay bounded.
const MAX_UNMARKED_LAUNCHES: u64 = 1024;
/// What a graph launch has for a kernel name.
const GRAPH_NAME: &str = "(graph)";

thread_local! {
    /// The launch number that the library assigned to this thread's next launch, or 0.
    static ANNOUNCED: Cell<u64> = const { Cell::new(0) };
}

pub extern "C" fn announce_launch(number: u64) {
    ANNOUNCED.set(number);
}

/// The arguments of a call that launches a kernel.
pub struct KernelLaunch {
    pub function: Handle,
    pub shape: Shape,
    pub shared_bytes: u32,
    pub stream: Handle,
    pub parameters: ParameterSource,
    /// Whether it may start before the launch before it has ended.
    pub is_programmatic: bool,
}

struct LaunchDescription<'a> {
    name_id: u32,
    shape: Option<Shape>,
    /// Set if it can report.
    target: Option<LaunchTarget>,
    is_timed: bool,
    is_programmatic: bool,
    parameters: Option<LaunchParameters<'a>>,
    snapshot: Option<PreparedSnapshot<'a>>,
}

impl StandIn {
    #[inline]
    fn submit_launch(
        &self,
        call: Call,
        stream: &TrackedStream,
        launch: LaunchDescription,
        enqueue: impl FnOnce() -> i32,
    ) -> i32 {
        let counters = self.link.counters();
        let number = Some(ANNOUNCED.take()).filter(|&number| number != 0);
        let number = number.unwrap_or_else(|| counters.allocate_id(Counter::Launch));
        let shape = launch.shape.unwrap_or_default();
        let work = CommandWork::Kernel {
            name: launch.name_id,
            launch: number,
            global: std::array::from_fn(|axis| u64::from(shape[axis]) * u64::from(shape[axis + 3])),
            local: std::array::from_fn(|axis| shape[axis + 3]),
        };
        let mut prepared = self.prepare_command(call, stream, work, None);

        let mut submission = stream.submission.lock();
        submission.defers_markers |= launch.is_programmatic;
        if !launch.is_programmatic
            || submission.sequence - submission.marked_sequence >= MAX_UNMARKED_LAUNCHES
        {
            stream.enqueue_deferred_marker(self, &mut submission);
        }
        if launch.is_timed && !launch.is_programmatic {
            // SAFETY: the program is using the stream.
            prepared.timing = unsafe { stream.context.resources.start_timing(stream.handle) }.ok();
        }
        let is_checked = launch.target.is_some();
        if let Some(target) = launch.target {
            let marker = stream.get_marker().map(|marker| (marker.index, submission.marked_sequence as u32));
            let (sequence, host_site) = (submission.sequence + 1, prepared.host_site);
            let logged = LoggedLaunch { sequence, marker, target, number, kernel: launch.name_id, host_site };
            stream.context.launch_log.lock().add_launch(stream.id, logged);
        }

        let status = match launch.snapshot {
            Some(snapshot) => snapshot.enqueue_launch(number, enqueue),
            None => enqueue(),
        };
        if status != SUCCESS {
            is_checked.then(|| stream.context.launch_log.lock().remove_last_launch(stream.id));
            self.reject_command(stream, &prepared);
            counters.release_id(Counter::Launch, number);
            return status;
        }

        counters.count_launch(is_checked);
        let completion =
            if submission.defers_markers { Completion::DeferredMarker } else { Completion::Marker };
        let is_poll_due =
            self.finish_command(stream, &mut submission, prepared, completion, launch.parameters);
        drop(submission);
        if is_poll_due {
            stream.poll_commands(self);
        }
        status
    }

    /// # Safety
    /// `launch` must have the program's arguments, and `enqueue` must forward the call.
    #[inline]
    pub unsafe fn launch_kernel(
        &'static self,
        call: Call,
        launch: KernelLaunch,
        enqueue: impl FnOnce() -> i32,
    ) -> i32 {
        let stream = self.get_stream(call.resolve_stream(launch.stream));
        // A captured kernel is bound now, as the body of a conditional node cannot be listed later.
        let context = stream.as_ref().map(|stream| stream.context);
        let context = context.or_else(|| self.get_context(self.get_current_handle()));
        let kernel = context.and_then(|context| self.get_kernel(call, context, launch.function));
        let Some((stream, kernel)) = stream.zip(kernel) else {
            return self.check_status(call, enqueue(), |_| None);
        };

        let status = if stream.is_capturing() {
            self.report_graph_launch(&kernel);
            enqueue()
        } else {
            // A lost update only shifts the sample.
            let launch_count = kernel.launch_count.load(Relaxed);
            kernel.launch_count.store(launch_count + 1, Relaxed);
            // SAFETY: it is called only once the driver has accepted the parameters.
            let append_parameters = |kernel: &TrackedKernel, bytes: &mut _| unsafe {
                launch.parameters.append_values(kernel, bytes)
            };
            // SAFETY: the caller guarantees that the parameters are the program's.
            let prepare_snapshot = || unsafe { self.prepare_snapshot(&stream, &kernel, launch.parameters) };
            let snapshot = kernel.is_snapshot_selected.then(prepare_snapshot).flatten();
            let description = LaunchDescription {
                name_id: kernel.name_id,
                shape: Some(launch.shape),
                target: kernel.is_checked.then_some(LaunchTarget::Kernel(launch.shape)),
                // The time would include the snapshot's copies.
                is_timed: snapshot.is_none()
                    && (launch_count < INITIAL_TIMED_LAUNCHES
                        || launch_count.is_multiple_of(TIMING_INTERVAL)),
                is_programmatic: launch.is_programmatic,
                parameters: Some((kernel, &append_parameters)),
                snapshot,
            };
            self.submit_launch(call, &stream, description, enqueue)
        };
        self.check_context_status(call, Some(stream.context), status, |status| {
            let kernel = self.get_kernel(call, stream.context, launch.function)?;
            let request = explain::LaunchRequest {
                name: &kernel.name,
                function: launch.function,
                shape: launch.shape,
                shared_bytes: launch.shared_bytes,
            };
            explain::explain_launch(stream.context, &request, status)
        })
    }

    pub fn launch_graph(
        &'static self,
        call: Call,
        graph: Handle,
        handle: Handle,
        enqueue: impl FnOnce() -> i32,
    ) -> i32 {
        let stream = self.get_stream(call.resolve_stream(handle)).filter(|stream| !stream.is_capturing());
        let Some(stream) = stream else { return self.check_status(call, enqueue(), |_| None) };
        let kernels = self.graphs.lock().get(&graph).filter(|kernels| kernels.is_checked).map(Arc::clone);

        // The nodes keep their grid ids, so only the root's epoch tells one replay from the next.
        let roots = kernels.as_ref().map(|_| stream.context.launch_log.lock().begin_replay());
        let write_epoch = |is_replay: bool| {
            for (root, replay_count) in roots.iter().flatten() {
                let epoch = if is_replay { REPLAY_EPOCH + replay_count % REPLAY_EPOCH } else { 0 };
                // SAFETY: the program is using the stream, and a root is freed only once the context is idle.
                unsafe {
                    stream.context.driver.write_value(stream.handle, root + 4 * ROOT_EPOCH as u64, epoch, 0)
                }
                .ok();
            }
        };
        let description = LaunchDescription {
            name_id: self.scope.recorder().intern_kernel_name(GRAPH_NAME),
            shape: None,
            target: kernels.map(LaunchTarget::Graph),
            is_timed: false,
            is_programmatic: false,
            parameters: None,
            snapshot: None,
        };
        let status = self.submit_launch(call, &stream, description, || {
            write_epoch(true);
            let status = enqueue();
            write_epoch(false);
            status
        });
        self.check_context_status(call, Some(stream.context), status, |_| None)
    }
}
