//! Enqueues a selected launch between two reads of its arguments' memory.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use kernscope_capture::{
    CaptureEntry, ObjectKind, SnapshotArgument, SnapshotLaunch, SnapshotMemory, SnapshotPhase, SnapshotValue,
    SnapshotWindow,
};
use kernscope_core::ValueType;
use kernscope_runtime::opencl::driver::{Buffer, Event, Kernel, Queue};
use opencl_sys::{CL_SUCCESS, cl_event};

use super::super::arguments::{borrow_object, borrow_slice};
use super::super::kernel::TrackedKernel;
use super::super::kernel_arguments::ArgumentValue;
use super::super::layer::Layer;
use super::super::queue::TrackedQueue;
use super::super::staging::StagingRing;
use super::initialized::find_storage;
use super::memory::MemorySource;
use super::parameters::Parameter;
use crate::intercept::common::Handle;

/// A selected launch that is about to be enqueued.
pub struct PreparedSnapshot<'a> {
    layer: &'static Layer,
    queue: &'a Queue,
    tracked_queue: Arc<TrackedQueue>,
    ring: Arc<StagingRing>,
    description: SnapshotLaunch,
    /// With the index of each one's argument.
    sources: Vec<(u32, MemorySource)>,
    /// They are reported only if the driver accepts the launch.
    problems: Vec<String>,
}

fn describe_problem(index: u32, name: Option<&str>, reason: impl std::fmt::Display) -> String {
    let label = name.map_or(index.to_string(), |name| format!("`{name}`"));
    format!("argument {label} could not be read: {reason}")
}

impl Layer {
    /// Returns the kind and the handle of the live object that `value` is, if any.
    fn find_argument_object(&self, value: ArgumentValue) -> Option<(ObjectKind, Handle)> {
        let ArgumentValue::Data { size: 8, bits } = value else { return None };
        let info = self.objects.lock().find_object(bits as Handle);
        info.filter(|info| !info.is_released).map(|info| (info.id.kind, bits as Handle))
    }

    fn resolve_argument(
        &self,
        queue: &Queue,
        parameter: &Parameter,
        value: ArgumentValue,
    ) -> Result<(SnapshotValue, Option<MemorySource>), String> {
        let describe_memory = |source: MemorySource, allocation, object: Option<&Buffer>| {
            let byte_count = source.count_bytes() as u64;
            let list_ranges = |object| self.snapshots.initialized.list_ranges(object, byte_count);
            let memory = SnapshotMemory {
                allocation,
                byte_count,
                element_type: source.pixel_type.or(parameter.element_type).map(ValueType::code),
                image_size: source.get_image_size(),
                initialized_ranges: object.map_or_else(|| Vec::from_iter(Some(0..byte_count)), list_ranges),
            };
            (SnapshotValue::Memory(memory), Some(source))
        };
        match (value, self.find_argument_object(value)) {
            (_, Some((kind @ (ObjectKind::Buffer | ObjectKind::Image), handle))) => {
                // SAFETY: the layer tracks `handle` as a live memory object.
                let object: &Buffer = &*unsafe { borrow_object(handle) };
                let source = match kind {
                    ObjectKind::Image => MemorySource::from_image(object),
                    _ => MemorySource::from_buffer(object, queue),
                };
                let storage = self.objects.lock().get_allocation(find_storage(object).0);
                // Buffers and images are numbered separately, and 0 is for SVM.
                let allocation =
                    storage.map_or(0, |(id, _)| 2 * id.number + u64::from(id.kind == ObjectKind::Image));
                Ok(describe_memory(source.map_err(|error| error.to_string())?, allocation, Some(object)))
            }
            (_, Some((ObjectKind::Pipe, _))) => Err("it is a pipe".to_owned()),
            (ArgumentValue::Null { .. } | ArgumentValue::Pointer(0), _)
            | (_, Some((ObjectKind::Sampler | ObjectKind::Queue, _))) => Ok((SnapshotValue::Omitted, None)),
            (ArgumentValue::Pointer(address), _) => {
                let allocation = self.objects.lock().find_svm_allocation(address);
                let allocation = allocation.ok_or("it does not point into memory from clSVMAlloc")?;
                let source = MemorySource::from_svm(address, (allocation.bytes - allocation.offset) as usize);
                Ok(describe_memory(source, 0, None))
            }
            (ArgumentValue::Data { bits: 1.., .. }, _) if parameter.is_memory() == Some(true) => {
                Err("it was released, or created by an extension".to_owned())
            }
            (ArgumentValue::Data { bits, .. }, _) => Ok((SnapshotValue::Scalar(bits), None)),
        }
    }

    /// Call this for a launch that has no snapshot, as it may write any of its arguments' memory.
    pub fn mark_arguments_initialized(&self, kernel: &TrackedKernel) {
        let arguments = kernel.arguments.lock().clone();
        for (kind, handle) in arguments.values.iter().filter_map(|&value| self.find_argument_object(value?)) {
            if matches!(kind, ObjectKind::Buffer | ObjectKind::Image) {
                // SAFETY: the layer tracks `handle` as a live memory object.
                self.snapshots.initialized.record_write(&*unsafe { borrow_object(handle) }, None);
            }
        }
    }

    /// Returns `None` if `kernel` is not selected, or its snapshot has been reported as missing.
    pub fn prepare_snapshot<'a>(
        &'static self,
        (queue, tracked_queue): (&'a Queue, &Arc<TrackedQueue>),
        (raw_kernel, kernel): (&Kernel, &TrackedKernel),
        launch: u64,
    ) -> Option<PreparedSnapshot<'a>> {
        let acquire_ring = || {
            let ring = tracked_queue.staging.acquire_ring(queue, tracked_queue.in_order);
            ring.inspect_err(|error| self.report_missing_snapshot(&kernel.name, error)).ok()
        };
        let Some(ring) = self.is_snapshot_selected(&kernel.name).then(acquire_ring).flatten() else {
            self.mark_arguments_initialized(kernel);
            return None;
        };
        let parameters = kernel.snapshot_parameters.get_or_init(|| {
            let list_parameters =
                |device| self.snapshots.parameter_cache.list_parameters(raw_kernel, &kernel.name, &device);
            queue.get_device().map(list_parameters).unwrap_or_default()
        });

        let id = self.allocate_snapshot_id();
        let mut snapshot = PreparedSnapshot {
            layer: self,
            queue,
            tracked_queue: tracked_queue.clone(),
            ring,
            description: SnapshotLaunch { id, launch, kernel: kernel.name.clone(), arguments: Vec::new() },
            sources: Vec::new(),
            problems: Vec::new(),
        };
        let arguments = kernel.arguments.lock().clone();
        for (index, value) in (0..).zip(&arguments.values) {
            let parameter = parameters.get(index as usize).cloned().unwrap_or_default();
            let resolved = value
                .ok_or_else(|| "it was set by an extension".to_owned())
                .and_then(|value| self.resolve_argument(queue, &parameter, value));
            let (value, source) = resolved.unwrap_or_else(|reason| {
                snapshot.problems.push(describe_problem(index, parameter.name.as_deref(), reason));
                (SnapshotValue::Omitted, None)
            });
            snapshot.sources.extend(source.map(|source| (index, source)));
            snapshot.description.arguments.push(SnapshotArgument { name: parameter.name, value });
        }
        Some(snapshot)
    }
}

impl PreparedSnapshot<'_> {
    /// Enqueues a chain of reads that starts after `wait_list`, and returns the last one.
    ///
    /// # Safety
    /// The events of `wait_list` must be alive, or be the application's for the driver to reject.
    unsafe fn enqueue_reads(&mut self, phase: SnapshotPhase, wait_list: &[cl_event]) -> Option<Arc<Event>> {
        let mut last_read: Option<Arc<Event>> = None;
        for &(argument_index, ref source) in &self.sources {
            let result = source.list_regions().into_iter().try_for_each(|region| {
                let window = SnapshotWindow {
                    snapshot_id: self.description.id,
                    argument_index,
                    phase,
                    offset: region.offset as u64,
                    byte_count: region.byte_count as u64,
                };
                let mut dependencies =
                    last_read.as_ref().map_or_else(|| wait_list.to_vec(), |read| vec![read.raw()]);
                let enqueue = |destination, gate| {
                    dependencies.extend(gate);
                    // SAFETY: the ring reserves `destination` until the read has ended, and the events are alive.
                    unsafe { source.enqueue_read(self.queue, region, destination, &dependencies) }
                };
                let TrackedQueue { staging, accepted_count, .. } = &*self.tracked_queue;
                let read =
                    staging.stage_read(self.layer, (self.queue, &self.ring), accepted_count, window, enqueue);
                read.map(|read| last_read = Some(read))
            });
            if let Err(error) = result {
                let name = self.description.arguments[argument_index as usize].name.as_deref();
                self.problems.push(describe_problem(argument_index, name, error));
            }
        }
        last_read
    }

    /// Calls `enqueue` with the launch's wait list, and returns its status.
    ///
    /// # Safety
    /// `wait_count` and `wait_pointer` must be the launch's wait list. `enqueue` must write the launch's event to
    /// `event` if it succeeds.
    pub unsafe fn enqueue_launch(
        mut self,
        (wait_count, wait_pointer): (u32, *const cl_event),
        event: *mut cl_event,
        enqueue: impl FnOnce(u32, *const cl_event) -> i32,
    ) -> i32 {
        // The driver must see an invalid list unchanged, to reject it.
        if (wait_count == 0) != wait_pointer.is_null() {
            return enqueue(wait_count, wait_pointer);
        }
        let tracked_queue = self.tracked_queue.clone();
        let staging = &tracked_queue.staging;
        let _enqueuing = staging.enqueuing.lock();
        // SAFETY: guaranteed by the caller.
        let wait_list = unsafe { borrow_slice(wait_pointer, wait_count) };
        // SAFETY: the list is the application's.
        let last_read = unsafe { self.enqueue_reads(SnapshotPhase::BeforeLaunch, wait_list) };

        let returned_call_count = staging.dependent_call_counts[1].load(SeqCst);
        let status = match last_read {
            Some(read) => {
                let extended = [wait_list, &[read.raw()]].concat();
                enqueue(extended.len() as u32, extended.as_ptr())
            }
            None => enqueue(wait_count, wait_pointer),
        };
        if status != CL_SUCCESS {
            return status;
        }
        // SAFETY: `enqueue` has succeeded, so it has written a live event.
        let (launch_event, final_read) =
            unsafe { (*event, self.enqueue_reads(SnapshotPhase::AfterLaunch, &[*event])) };

        // Another thread may have put a command that waits for a user event between the launch and its reads. Waiting
        // for the reads in place of the launch could then deadlock.
        let concurrent_call_count = staging.dependent_call_counts[0].load(SeqCst) - returned_call_count;
        if tracked_queue.in_order
            && concurrent_call_count > u64::from(wait_count > 0)
            && self.layer.snapshots.has_user_events.load(SeqCst)
        {
            self.problems.push(
                "another thread used the queue during a launch, so the output may include later writes"
                    .to_owned(),
            );
        } else if let Some(read) = final_read {
            staging.set_final_read(launch_event, read);
        }
        for problem in &self.problems {
            self.layer.report_missing_snapshot(&self.description.kernel, problem);
        }
        self.layer.record_entry(CaptureEntry::SnapshotLaunch(Box::new(self.description)));
        status
    }
}
