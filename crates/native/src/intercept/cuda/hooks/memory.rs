//! Hooks that allocate and free memory.

use std::ops::Range;

use kernscope_capture::link::Counter;
use kernscope_capture::{CaptureEntry, ObjectKind};
use kernscope_runtime::cuda::Handle;

use super::super::allocations::{CallPoint, TrackedAllocation};
use super::super::call::{Call, SUCCESS};
use super::super::explain::{INVALID_VALUE, OUT_OF_MEMORY, explain_allocation};
use super::super::stand_in::{StandIn, to_api_status};

#[derive(Clone, Copy, PartialEq)]
enum MemoryKind {
    Device,
    Host,
    /// From a pool, or mapped into a reserved range. It outlives its context.
    Pooled,
    /// Host memory that the program has registered, or what a graph allocates when it runs.
    Borrowed,
}

impl StandIn {
    fn get_call_point(&self) -> CallPoint {
        let last_command = self.link.counters().get_count(Counter::Object(ObjectKind::Event));
        CallPoint { host_site: self.get_host_site(), last_command }
    }

    /// Tracks the result of a call that allocates `bytes`. `get_address` is called only if it has succeeded.
    fn finish_allocation(
        &'static self,
        call: Call,
        status: i32,
        kind: MemoryKind,
        bytes: u64,
        get_address: impl FnOnce() -> u64,
    ) -> i32 {
        let is_on_device = matches!(kind, MemoryKind::Device | MemoryKind::Pooled);
        if status == SUCCESS && bytes > 0 {
            let is_owned = kind != MemoryKind::Borrowed && !self.is_call_from_framework();
            let allocated = self.get_call_point();
            let object_kind = if is_owned { ObjectKind::Buffer } else { ObjectKind::CachedBuffer };
            let object = self.record_creation(object_kind, bytes, allocated.host_site);
            let context = if kind == MemoryKind::Pooled { 0 } else { self.get_current_handle() };
            let allocation = TrackedAllocation { object, bytes, context, allocated, is_on_device };
            self.allocations
                .lock()
                .insert(get_address(), allocation)
                .inspect(|&replaced| self.record_release(replaced));
        }
        let explain = |status| explain_allocation(self.get_driver()?, bytes, is_on_device, status);
        // A framework frees its cache and tries again, so only a repeated or a final failure is a finding.
        let previous_bytes = self.failed_allocation.lock().take().map(|(bytes, _)| bytes);
        if status == OUT_OF_MEMORY && previous_bytes != Some(bytes) && self.is_call_from_framework() {
            let failure =
                self.describe_failure(call.name, to_api_status(status), explain(status).unwrap_or_default());
            *self.failed_allocation.lock() = Some((bytes, failure));
            self.start_ticker();
            return status;
        }
        self.check_status(call, status, explain)
    }

    pub fn record_unretried_allocation(&self) {
        if let Some((_, failure)) = self.failed_allocation.lock().take() {
            self.record_entry(CaptureEntry::Failure(failure));
        }
    }

    fn get_stream_memory_kind(&'static self, call: Call, stream: Handle) -> MemoryKind {
        if self.is_capturing(call.resolve_stream(stream)) { MemoryKind::Borrowed } else { MemoryKind::Pooled }
    }

    /// Runs `free`, which frees the allocations that start in `addresses`.
    fn free_range(&'static self, call: Call, addresses: Range<u64>, free: impl FnOnce() -> i32) -> i32 {
        let address = addresses.start;
        let object = self.allocations.lock().get_object(address);
        let status = free();
        if status == SUCCESS && object.is_some() {
            let freed = self.get_call_point();
            let allocations = &mut *self.allocations.lock();
            // Another thread may already have been given the address.
            if allocations.get_object(address) == object {
                allocations
                    .remove_range(addresses, freed)
                    .into_iter()
                    .for_each(|object| self.record_release(object));
            }
        }
        self.check_status(call, status, |status| {
            (status == INVALID_VALUE).then(|| {
                match self.allocations.lock().find_allocation(address, u64::MAX) {
                    Some(allocation) if allocation.freed_at.is_some() => {
                        format!("{address:#x} was already freed")
                    }
                    Some(allocation) if allocation.offset > 0 => {
                        format!(
                            "{address:#x} is {} bytes into an allocation of {}, and not its start",
                            allocation.offset, allocation.bytes
                        )
                    }
                    Some(_) => format!("{address:#x} is a kind of memory that another call frees"),
                    None => format!("{address:#x} is in no allocation"),
                }
            })
        })
    }

    fn free_memory(&'static self, call: Call, address: u64, free: impl FnOnce() -> i32) -> i32 {
        self.free_range(call, address..address.saturating_add(1), || self.run_implicit_wait(call, free))
    }
}

hooks! { |stand_in, call, forward|
    fn cuMemAlloc_v2(address: *const u64, bytes: u64) {
        stand_in.finish_allocation(call, forward(), MemoryKind::Device, bytes, || *address)
    }
    fn cuMemAllocManaged(address: *const u64, bytes: u64, flags: u32) {
        stand_in.finish_allocation(call, forward(), MemoryKind::Device, bytes, || *address)
    }
    fn cuMemAllocPitch_v2(address: *const u64, pitch: *const u64, width: u64, height: u64, element_bytes: u32) {
        let status = forward();
        let bytes = height.saturating_mul(if status == SUCCESS { *pitch } else { width });
        stand_in.finish_allocation(call, status, MemoryKind::Device, bytes, || *address)
    }
    fn cuMemAllocHost_v2(address: *const u64, bytes: u64) {
        stand_in.finish_allocation(call, forward(), MemoryKind::Host, bytes, || *address)
    }
    fn cuMemHostAlloc(address: *const u64, bytes: u64, flags: u32) {
        stand_in.finish_allocation(call, forward(), MemoryKind::Host, bytes, || *address)
    }
    fn cuMemHostRegister_v2(address: u64, bytes: u64, flags: u32) {
        stand_in.finish_allocation(call, forward(), MemoryKind::Borrowed, bytes, || address)
    }
    fn cuMemAllocAsync(address: *const u64, bytes: u64, stream: Handle) {
        stand_in.finish_allocation(call, forward(), stand_in.get_stream_memory_kind(call, stream), bytes, || *address)
    }
    fn cuMemAllocFromPoolAsync(address: *const u64, bytes: u64, pool: Handle, stream: Handle) {
        stand_in.finish_allocation(call, forward(), stand_in.get_stream_memory_kind(call, stream), bytes, || *address)
    }
    fn cuMemMap(address: u64, bytes: u64, offset: u64, memory: u64, flags: u64) {
        stand_in.finish_allocation(call, forward(), MemoryKind::Pooled, bytes, || address)
    }
    fn cuMemCreate(memory: usize, bytes: u64, properties: usize, flags: u64) {
        stand_in.check_status(call, forward(), |status| explain_allocation(stand_in.get_driver()?, bytes, true, status))
    }

    fn cuMemFree_v2(address: u64) { stand_in.free_memory(call, address, forward) }
    fn cuMemFreeHost(address: u64) { stand_in.free_memory(call, address, forward) }
    fn cuMemHostUnregister(address: u64) { stand_in.free_memory(call, address, forward) }
    fn cuMemFreeAsync(address: u64, stream: Handle) { stand_in.free_range(call, address..address.saturating_add(1), forward) }
    fn cuMemUnmap(address: u64, bytes: u64) { stand_in.free_range(call, address..address.saturating_add(bytes), forward) }
}
