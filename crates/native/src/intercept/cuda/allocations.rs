//! The program's live and recently freed memory, so that a fault can show where a pointer points.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use kernscope_capture::{Allocation, ObjectId};
use kernscope_runtime::cuda::Handle;

const MAX_FREED_ALLOCATIONS: usize = 1 << 14;

/// Where and when a call was made.
#[derive(Clone, Copy)]
pub struct CallPoint {
    pub host_site: u32,
    /// The id of the last command before it.
    pub last_command: u64,
}

#[derive(Clone, Copy)]
pub struct TrackedAllocation {
    pub object: ObjectId,
    pub bytes: u64,
    /// The context whose destruction frees it, or 0.
    pub context: Handle,
    pub allocated: CallPoint,
    pub is_on_device: bool,
}

/// Host and device memory share one address space.
#[derive(Default)]
pub struct AllocationTable {
    live: BTreeMap<u64, TrackedAllocation>,
    freed: VecDeque<(u64, TrackedAllocation, CallPoint)>,
}

impl AllocationTable {
    pub fn get_object(&self, address: u64) -> Option<ObjectId> {
        self.live.get(&address).map(|allocation| allocation.object)
    }

    /// Returns the object that had `address`. Another thread has freed it, and has yet to record that.
    pub fn insert(&mut self, address: u64, allocation: TrackedAllocation) -> Option<ObjectId> {
        self.live.insert(address, allocation).map(|replaced| replaced.object)
    }

    /// Marks the allocations that start in `addresses` as freed, and returns them.
    pub fn remove_range(&mut self, addresses: Range<u64>, freed: CallPoint) -> Vec<ObjectId> {
        let removed = Vec::from_iter(self.live.extract_if(addresses, |_, _| true));
        self.freed.extend(removed.iter().map(|&(address, allocation)| (address, allocation, freed)));
        self.freed.drain(..self.freed.len().saturating_sub(MAX_FREED_ALLOCATIONS));
        removed.into_iter().map(|(_, allocation)| allocation.object).collect()
    }

    pub fn remove_context(&mut self, context: Handle) -> Vec<ObjectId> {
        let removed = self.live.extract_if(.., |_, allocation| allocation.context == context);
        removed.map(|(_, allocation)| allocation.object).collect()
    }

    /// Returns the live allocation that contains `address`, and the offset of `address` in it.
    pub fn find_live_allocation(&self, address: u64) -> Option<(TrackedAllocation, u64)> {
        let (&start, &allocation) = self.live.range(..=address).next_back()?;
        (address - start < allocation.bytes).then_some((allocation, address - start))
    }

    /// Returns the allocation that `address` pointed into when the command `id` was enqueued.
    pub fn find_allocation(&self, address: u64, id: u64) -> Option<Allocation> {
        let live =
            self.live.range(..=address).next_back().map(|(&start, &allocation)| (start, allocation, None));
        let freed =
            self.freed.iter().rev().map(|&(start, allocation, freed)| (start, allocation, Some(freed)));
        live.into_iter().chain(freed).find_map(|(start, allocation, freed)| {
            let offset = address.checked_sub(start).filter(|&offset| offset < allocation.bytes)?;
            (allocation.allocated.last_command < id).then(|| Allocation {
                bytes: allocation.bytes,
                offset,
                allocated_at: allocation.allocated.host_site,
                freed_at: freed.filter(|freed| freed.last_command < id).map(|freed| freed.host_site),
            })
        })
    }
}
