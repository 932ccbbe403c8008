//! Finds calls that the driver accepted and the OpenCL specification forbids.
//!
//! The checks run in the layer, as they need each command's arguments, which a capture does not hold. They depend only on
//! the program's calls and never on timing, and make no driver call while they hold their lock.

mod access;
mod command;
mod memory;
mod order;
mod races;
mod reporter;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use access::{Accessor, Region, Shape};
use command::CommandCheck;
use kernscope_capture::ObjectId;
use kernscope_core::event::CommandType;
use memory::{Mapping, MemoryObject, MemoryTable};
use opencl_sys::{CL_FALSE, CL_MAP_WRITE, CL_MAP_WRITE_INVALIDATE_REGION};
use order::{CommandOrder, Stamp, UnflushedWait};
pub use order::{Role, Submission};
use parking_lot::Mutex;
use races::DeferredRaces;
use reporter::{Finding, Reporter};
use rustc_hash::FxHashMap;

use super::call::NdRange;
use super::kernel_arguments::ArgumentValue;
use super::limits::{LaunchLimits, sum_local_bytes};
use super::signatures::KernelSignature;
use super::transfer::{Transfer, TransferDetail};
use crate::intercept::common::{Handle, Tracker};

/// The process may exit from a signal handler that interrupted the lock's holder.
const EXIT_LOCK_TIMEOUT: Duration = Duration::from_millis(100);

struct KernelState {
    signature: Arc<KernelSignature>,
    /// By device. `None` if the driver does not give them.
    limits: Vec<(usize, Option<LaunchLimits>)>,
}

/// A launch that the driver has accepted.
pub struct KernelLaunch<'a> {
    pub kernel: Handle,
    pub device: usize,
    pub arguments: &'a [Option<ArgumentValue>],
    pub range: NdRange<'a>,
}

/// What the program has seen complete.
pub enum Completion<'a> {
    Queue(u64),
    Events(&'a [u64]),
    UnknownEvent,
}

impl<'a> Completion<'a> {
    /// `id` is `None` for an event that the layer does not track.
    pub fn from_event(id: &'a Option<u64>) -> Self {
        id.as_ref().map_or(Self::UnknownEvent, |id| Self::Events(std::slice::from_ref(id)))
    }
}

#[derive(Default)]
struct State {
    order: CommandOrder,
    memory: MemoryTable,
    /// By handle.
    kernels: FxHashMap<usize, KernelState>,
    deferred_races: DeferredRaces,
    reporter: Reporter,
    /// Set once the program can enqueue commands that the layer does not see, and that may order the others.
    has_unknown_commands: bool,
}

impl State {
    /// Adds a command to the order, and has `check` visit its accesses.
    #[inline]
    fn check_command(
        &mut self,
        tracker: &Tracker,
        submission: &Submission,
        check: impl FnOnce(&mut CommandCheck, &mut MemoryTable, &FxHashMap<usize, KernelState>),
    ) -> Stamp {
        let stamp = self.order.add_command(submission);
        let Self { order, memory, kernels, reporter, .. } = self;
        let mut command = CommandCheck {
            tracker,
            reporter,
            order,
            submission,
            stamp: &stamp,
            race: None,
            has_mapped_access: false,
        };
        check(&mut command, memory, kernels);
        if let Some(race) = command.race.filter(|_| !self.has_unknown_commands) {
            self.deferred_races.report_or_defer(race, order, tracker, reporter);
        }
        stamp
    }

    #[inline]
    fn report_unflushed_waits(&mut self, tracker: &Tracker) {
        for UnflushedWait { queue, host_site, awaited_queue, awaited_site, .. } in
            self.order.take_unflushed_waits()
        {
            let finding = Finding { name: "MissingFlush", host_site, related_site: awaited_site };
            self.reporter.report(tracker, finding, 1, || {
                format!(
                    "the program waited for this command of queue {queue}, which waits for a command of queue {awaited_queue} that was never flushed; a driver may hang there\nhelp: call clFlush on queue {awaited_queue} before the wait"
                )
            });
        }
    }

    fn report_mappings(&mut self, tracker: &Tracker, object: &MemoryObject, circumstance: &str) {
        let ObjectId { kind, number } = object.id;
        for (mapping, count) in object.iter_mappings() {
            let finding = Finding { name: "MissingUnmap", host_site: mapping.host_site, related_site: 0 };
            self.reporter.report(tracker, finding, *count, || {
                format!("{kind} {number} was still mapped when {circumstance}\nhelp: call clEnqueueUnmapMemObject once for each map")
            });
        }
    }
}

fn check_transfer(
    command: &mut CommandCheck,
    memory: &mut MemoryTable,
    command_type: CommandType,
    transfer: &Transfer,
) {
    if let TransferDetail::Unmap { pointer } = transfer.detail {
        let handle = transfer.source.map_or(0, |operand| operand.memory.addr());
        if let Some(Mapping { is_write, region, .. }) = memory.remove_mapping(handle, pointer.addr())
            && let Some((object, allocation)) = memory.find_object(handle)
        {
            command.check_order(object.id, allocation, region, Accessor::Transfer { command_type, is_write });
        }
        return;
    }

    for (operand, is_destination) in [(transfer.source, false), (transfer.destination, true)] {
        let Some(operand) = operand else { continue };
        let Some((object, allocation)) = memory.find_object(operand.memory.addr()) else { continue };
        let region = object.get_region(operand);
        if let TransferDetail::Map { flags, pointer } = transfer.detail {
            let is_write = flags & (CL_MAP_WRITE | CL_MAP_WRITE_INVALIDATE_REGION) != 0;
            command.check_order(
                object.id,
                allocation,
                region.clone(),
                Accessor::Transfer { command_type, is_write },
            );
            // Behind a user event, the map may run after commands that are enqueued later.
            let is_gated = !command.order.list_unset_gates(&command.stamp.clock).is_empty();
            let mapping = Mapping { host_site: command.submission.host_site, is_write, is_gated, region };
            memory.add_mapping(operand.memory.addr(), pointer.get().addr(), mapping);
        } else {
            let accessor = Accessor::Transfer { command_type, is_write: is_destination };
            command.check_mappings(object, allocation, &accessor);
            command.check_order(object.id, allocation, region, accessor);
        }
    }
}

#[inline]
fn check_launch(
    command: &mut CommandCheck,
    memory: &mut MemoryTable,
    kernel: &KernelState,
    launch: &KernelLaunch,
) {
    let (signature, range) = (&kernel.signature, launch.range);
    let limits = kernel
        .limits
        .iter()
        .find(|(device, _)| *device == launch.device)
        .and_then(|(_, limits)| limits.as_ref());
    let mut violation = limits.and_then(|limits| {
        limits
            .check_work_group(&signature.name, range.local)
            .or_else(|| limits.check_local_memory(&signature.name, sum_local_bytes(launch.arguments)))
            .or_else(|| limits.check_global_range(range))
    });

    let shape = Shape::Kernel {
        global_offset: std::array::from_fn(|axis| range.offset.get(axis).copied().unwrap_or(0)),
    };
    for (index, value) in (0..).zip(launch.arguments) {
        let Some(ArgumentValue::Data { size: 8, bits }) = *value else { continue };
        let Some((object, allocation)) = memory.find_object(bits as usize) else { continue };
        let byte_count = object.bytes.len() as u64;
        if let Some(limit) =
            limits.map(|limits| limits.constant_buffer_bytes).filter(|&limit| byte_count > limit)
            && violation.is_none()
            && signature.is_constant(index)
        {
            let argument = signature.describe_argument(index, None);
            violation = Some(format!(
                "{argument} is a constant buffer of {byte_count} bytes, but the device's limit is {limit} (CL_DEVICE_MAX_CONSTANT_BUFFER_SIZE)"
            ));
        }

        let accessor =
            Accessor::Kernel { signature: signature.clone(), index, is_write_only: object.is_write_only };
        command.check_mappings(object, allocation, &accessor);
        command.check_order(object.id, allocation, Region { bytes: object.bytes.clone(), shape }, accessor);
    }

    if let Some(explanation) = violation {
        let finding =
            Finding { name: "DeviceLimit", host_site: command.submission.host_site, related_site: 0 };
        command.reporter.report(command.tracker, finding, 1, || explanation);
    }
}

#[derive(Default)]
pub struct MisuseChecker(Mutex<State>);

impl MisuseChecker {
    /// `parent` is set for a sub-buffer, whose `bytes` are within it.
    pub fn add_memory_object(
        &self,
        handle: Handle,
        id: ObjectId,
        parent: Option<Handle>,
        bytes: Range<usize>,
        is_write_only: bool,
    ) {
        self.0.lock().memory.insert_object(handle.addr(), id, parent.map(Handle::addr), bytes, is_write_only);
    }

    pub fn release_memory_object(&self, tracker: &Tracker, handle: Handle) {
        let mut state = self.0.lock();
        if let Some(object) = state.memory.remove_object(handle.addr()) {
            state.report_mappings(tracker, &object, "it was released");
        }
    }

    pub fn check_exit(&self, tracker: &Tracker) {
        let Some(mut state) = self.0.try_lock_for(EXIT_LOCK_TIMEOUT) else { return };
        for object in state.memory.take_objects() {
            state.report_mappings(tracker, &object, "the process exited");
        }
    }

    pub fn add_kernel(&self, handle: Handle, signature: Arc<KernelSignature>) {
        self.0.lock().kernels.insert(handle.addr(), KernelState { signature, limits: Vec::new() });
    }

    /// Returns whether the kernel was ever launched.
    pub fn release_kernel(&self, handle: Handle) -> bool {
        self.0.lock().kernels.remove(&handle.addr()).is_some_and(|kernel| !kernel.limits.is_empty())
    }

    pub fn find_signature(&self, kernel: Handle) -> Option<Arc<KernelSignature>> {
        Some(self.0.lock().kernels.get(&kernel.addr())?.signature.clone())
    }

    pub fn add_user_event(&self, id: u64) {
        self.0.lock().order.add_user_event(id);
    }

    pub fn set_user_event(&self, tracker: &Tracker, id: u64) {
        let State { order, deferred_races, reporter, .. } = &mut *self.0.lock();
        order.set_user_event(id);
        deferred_races.set_user_event(id, order, tracker, reporter);
    }

    pub fn allow_unknown_commands(&self) {
        self.0.lock().has_unknown_commands = true;
    }

    pub fn flush_queue(&self, queue: u64) {
        self.0.lock().order.flush_queue(queue);
    }

    pub fn release_queue(&self, queue: u64) {
        self.0.lock().order.remove_queue(queue);
    }

    pub fn record_completion(&self, tracker: &Tracker, completion: Completion) {
        let mut state = self.0.lock();
        match completion {
            Completion::Queue(queue) => state.order.complete_queue(queue),
            Completion::Events(ids) => ids.iter().for_each(|&id| state.order.complete_event(id)),
            Completion::UnknownEvent => state.order.complete_all(),
        }
        state.report_unflushed_waits(tracker);
    }

    #[inline]
    pub fn check_transfer(
        &self,
        tracker: &Tracker,
        submission: &Submission,
        command_type: CommandType,
        transfer: &Transfer,
    ) {
        let mut state = self.0.lock();
        let stamp = state.check_command(tracker, submission, |command, memory, _| {
            check_transfer(command, memory, command_type, transfer)
        });
        if transfer.blocking != CL_FALSE {
            state.order.flush_queue(submission.queue);
            state.order.complete_command(&stamp);
            state.report_unflushed_waits(tracker);
        }
    }

    /// Calls `query_limits` at the kernel's first launch on the device.
    #[inline]
    pub fn check_launch(
        &self,
        tracker: &Tracker,
        submission: &Submission,
        launch: &KernelLaunch,
        query_limits: impl FnOnce() -> Option<LaunchLimits>,
    ) {
        let (mut state, handle) = (self.0.lock(), launch.kernel.addr());
        let lacks_limits =
            |kernel: &KernelState| kernel.limits.iter().all(|(device, _)| *device != launch.device);
        if state.kernels.get(&handle).is_some_and(lacks_limits) {
            let limits = parking_lot::MutexGuard::unlocked(&mut state, query_limits);
            state.kernels.entry(handle).and_modify(|kernel| kernel.limits.push((launch.device, limits)));
        }
        state.check_command(tracker, submission, |command, memory, kernels| {
            kernels.get(&handle).inspect(|kernel| check_launch(command, memory, kernel, launch));
        });
    }
}
