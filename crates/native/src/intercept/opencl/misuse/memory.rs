//! The program's buffers and images, with their mappings and recent accesses.

use std::collections::BTreeMap;
use std::ops::Range;

use kernscope_capture::ObjectId;
use rustc_hash::FxHashMap;

use super::super::transfer::Operand;
use super::access::{Region, Shape};
use super::races::Access;

#[derive(Clone, PartialEq)]
pub struct Mapping {
    pub host_site: u32,
    pub is_write: bool,
    /// Whether a user event held the map command back when it was enqueued.
    pub is_gated: bool,
    pub region: Region,
}

pub struct MemoryObject {
    pub id: ObjectId,
    /// Its own id, or that of a sub-buffer's parent.
    pub allocation: ObjectId,
    /// Within the allocation.
    pub bytes: Range<usize>,
    pub is_write_only: bool,
    /// By pointer. Each has the number of equal map calls.
    mappings: BTreeMap<usize, Vec<(Mapping, u64)>>,
}

impl MemoryObject {
    pub fn get_region(&self, operand: Operand) -> Region {
        let bytes = operand.span.map_or(self.bytes.clone(), |(offset, size)| {
            let start = self.bytes.start.saturating_add(offset);
            start..start.saturating_add(size)
        });
        Region { bytes, shape: operand.rectangle.map_or(Shape::Contiguous, Shape::Rectangle) }
    }

    pub fn iter_mappings(&self) -> impl Iterator<Item = &(Mapping, u64)> {
        self.mappings.values().flatten()
    }
}

/// An object's mappings for reading, or those for writing.
pub struct MappedObject {
    id: ObjectId,
    pub bytes: Range<usize>,
    pub is_write: bool,
    /// Of the latest map call.
    pub host_site: u32,
    /// Whether all its map commands were held back.
    pub is_gated: bool,
    mapping_count: u64,
}

/// The memory that a buffer shares with its sub-buffers, or an image's.
#[derive(Default)]
pub struct Allocation {
    object_count: usize,
    pub accesses: Vec<Access>,
    pub mapped_objects: Vec<MappedObject>,
}

#[derive(Default)]
pub struct MemoryTable {
    /// By handle.
    objects: FxHashMap<usize, MemoryObject>,
    allocations: FxHashMap<ObjectId, Allocation>,
}

impl MemoryTable {
    /// `parent` is the handle of a sub-buffer's parent, within which `bytes` are.
    pub fn insert_object(
        &mut self,
        handle: usize,
        id: ObjectId,
        parent: Option<usize>,
        bytes: Range<usize>,
        is_write_only: bool,
    ) {
        self.remove_object(handle);
        let allocation =
            parent.and_then(|parent| self.objects.get(&parent)).map_or(id, |parent| parent.allocation);
        self.allocations.entry(allocation).or_default().object_count += 1;
        self.objects
            .insert(handle, MemoryObject { id, allocation, bytes, is_write_only, mappings: BTreeMap::new() });
    }

    pub fn remove_object(&mut self, handle: usize) -> Option<MemoryObject> {
        let object = self.objects.remove(&handle)?;
        let allocation = self.allocations.get_mut(&object.allocation)?;
        allocation.object_count -= 1;
        allocation.mapped_objects.retain(|mapped| mapped.id != object.id);
        if allocation.object_count == 0 {
            self.allocations.remove(&object.allocation);
        }
        Some(object)
    }

    /// Removes every object, and returns them in order of creation.
    pub fn take_objects(&mut self) -> Vec<MemoryObject> {
        let mut objects = Vec::from_iter(std::mem::take(self).objects.into_values());
        objects.sort_unstable_by_key(|object| object.id);
        objects
    }

    #[inline]
    pub fn find_object(&mut self, handle: usize) -> Option<(&mut MemoryObject, &mut Allocation)> {
        let object = self.objects.get_mut(&handle)?;
        let allocation = self.allocations.get_mut(&object.allocation)?;
        Some((object, allocation))
    }

    pub fn add_mapping(&mut self, handle: usize, pointer: usize, mapping: Mapping) {
        let Some((object, allocation)) = self.find_object(handle) else { return };
        let Mapping { host_site, is_write, is_gated, .. } = mapping;
        match allocation
            .mapped_objects
            .iter_mut()
            .find(|mapped| (mapped.id, mapped.is_write) == (object.id, is_write))
        {
            Some(mapped) => {
                mapped.host_site = host_site;
                mapped.is_gated &= is_gated;
                mapped.mapping_count += 1;
            }
            None => {
                let bytes = object.bytes.clone();
                allocation.mapped_objects.push(MappedObject {
                    id: object.id,
                    bytes,
                    is_write,
                    host_site,
                    is_gated,
                    mapping_count: 1,
                });
            }
        }

        let mappings = object.mappings.entry(pointer).or_default();
        let count =
            mappings.extract_if(.., |(other, _)| *other == mapping).next().map_or(0, |(_, count)| count);
        mappings.push((mapping, count + 1));
    }

    /// Removes the latest mapping of `pointer`.
    pub fn remove_mapping(&mut self, handle: usize, pointer: usize) -> Option<Mapping> {
        let (object, allocation) = self.find_object(handle)?;
        let mappings = object.mappings.get_mut(&pointer)?;
        let (mapping, count) = mappings.pop()?;
        mappings.extend((count > 1).then(|| (mapping.clone(), count - 1)));
        if mappings.is_empty() {
            object.mappings.remove(&pointer);
        }

        allocation.mapped_objects.retain_mut(|mapped| {
            mapped.mapping_count -= u64::from((mapped.id, mapped.is_write) == (object.id, mapping.is_write));
            mapped.mapping_count > 0
        });
        Some(mapping)
    }
}
