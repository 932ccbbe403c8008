//! A map keyed by id that uses a few bits per entry when consecutive ids have equal values.

use rustc_hash::FxHashMap;

/// Each page of 64 ids stores its distinct values, each with a bitmask of the ids that map to it.
pub(crate) struct IdMap<V>(FxHashMap<u64, Vec<(V, u64)>>);

impl<V> Default for IdMap<V> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<V: Copy + PartialEq> IdMap<V> {
    pub fn insert(&mut self, id: u64, value: V) {
        self.remove(id);
        let (page, bit) = (self.0.entry(id / 64).or_insert_with(|| Vec::with_capacity(1)), 1 << (id % 64));
        match page.iter_mut().find(|(existing, _)| *existing == value) {
            Some((_, id_mask)) => *id_mask |= bit,
            None => page.push((value, bit)),
        }
    }

    pub fn get(&self, id: u64) -> Option<V> {
        let (page, bit) = (self.0.get(&(id / 64))?, 1 << (id % 64));
        page.iter().find(|(_, id_mask)| id_mask & bit != 0).map(|(value, _)| *value)
    }

    pub fn remove(&mut self, id: u64) -> Option<V> {
        let (page, bit) = (self.0.get_mut(&(id / 64))?, 1 << (id % 64));
        let (value, id_mask) = page.iter_mut().find(|(_, id_mask)| id_mask & bit != 0)?;
        *id_mask &= !bit;
        let value = *value;
        page.retain(|(_, id_mask)| *id_mask != 0);
        if page.is_empty() {
            self.0.remove(&(id / 64));
        }
        Some(value)
    }

    /// Yields every stored value at least once.
    pub fn values(&self) -> impl Iterator<Item = V> {
        self.0.values().flatten().map(|(value, _)| *value)
    }
}
