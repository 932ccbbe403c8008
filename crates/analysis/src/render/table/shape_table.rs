//! Numbers the shapes of trace records. Records have one shape if their origin, site and value types are equal.

use std::sync::Arc;

use kernscope_core::{Record, TraceOrigin, TraceRecord};
use rustc_hash::FxHashMap;

/// The addresses of the site and of the kernel's name, the pid and the rank.
type ShapeKey = (usize, usize, u32, Option<u32>);

const CACHE_SIZE: usize = 64;

/// The value types of a record.
pub(super) struct Prototype(Vec<u32>);

impl Prototype {
    pub fn new(record: Record) -> Self {
        Self(record.words().to_vec())
    }

    #[inline(always)]
    pub fn get_record(&self) -> Record<'_> {
        Record::parse_prefix(&self.0).expect("the words were copied from a record")
    }
}

pub(super) struct ShapeTable {
    /// Each origin keeps the addresses in its key from being reused.
    shapes: Vec<(ShapeKey, Prototype, TraceOrigin)>,
    indices: FxHashMap<ShapeKey, Vec<usize>>,
    /// The last shape index of each site index, modulo `CACHE_SIZE`.
    recent_indices: [usize; CACHE_SIZE],
}

impl ShapeTable {
    pub fn new() -> Self {
        Self { shapes: Vec::new(), indices: FxHashMap::default(), recent_indices: [0; _] }
    }

    /// Returns the index of the shape of `trace`. Indices count from 0 in order of first occurrence.
    #[inline(always)]
    pub fn get_or_insert(&mut self, trace: &TraceRecord) -> usize {
        let origin = trace.origin;
        let kernel_address = origin.kernel.as_ref().map_or(0, |kernel| Arc::as_ptr(kernel).addr());
        let key = (std::ptr::from_ref(trace.site).addr(), kernel_address, origin.pid, origin.rank);
        let slot = trace.record.site() as usize % CACHE_SIZE;
        if !self.has_shape(self.recent_indices[slot], key, trace) {
            self.recent_indices[slot] = self.search_or_insert(key, trace);
        }
        self.recent_indices[slot]
    }

    #[inline(always)]
    fn has_shape(&self, index: usize, key: ShapeKey, trace: &TraceRecord) -> bool {
        let Some((shape_key, prototype, _)) = self.shapes.get(index) else { return false };
        *shape_key == key && trace.record.has_same_types(&prototype.get_record(), trace.site.fields.len())
    }

    #[inline(never)]
    fn search_or_insert(&mut self, key: ShapeKey, trace: &TraceRecord) -> usize {
        let mut candidates = self.indices.get(&key).into_iter().flatten().copied();
        candidates.find(|&index| self.has_shape(index, key, trace)).unwrap_or_else(|| {
            self.indices.entry(key).or_default().push(self.shapes.len());
            self.shapes.push((key, Prototype::new(trace.record), trace.origin.clone()));
            self.shapes.len() - 1
        })
    }
}
