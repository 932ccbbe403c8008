//! Counts the trace records of one readback by site.

use kernscope_core::{Launch, Record, SiteId};

use crate::TraceSiteCounts;

/// It is updated for every record, so a lookup takes no hashing.
pub(crate) struct TraceSiteCounter {
    /// The id of each site table, and its counts by site number.
    tables: Vec<(u32, Vec<TraceSiteCounts>)>,
    /// For each launch slot, the index of its table in `tables`.
    table_indices: Vec<usize>,
}

impl TraceSiteCounter {
    /// `launches` are by slot.
    pub fn new(launches: &[Launch]) -> Self {
        let mut counter = Self { tables: Vec::new(), table_indices: Vec::new() };
        counter.table_indices = launches.iter().map(|launch| counter.intern_table(launch.table)).collect();
        counter
    }

    fn intern_table(&mut self, table_id: u32) -> usize {
        self.tables.iter().rposition(|(id, _)| *id == table_id).unwrap_or_else(|| {
            self.tables.push((table_id, Vec::new()));
            self.tables.len() - 1
        })
    }

    #[inline]
    fn get_counts(&mut self, table_index: usize, site: u32) -> &mut TraceSiteCounts {
        let counts = &mut self.tables[table_index].1;
        if site as usize >= counts.len() {
            counts.resize(site as usize + 1, TraceSiteCounts::default());
        }
        &mut counts[site as usize]
    }

    /// The counts of the site that wrote `record`, or `None` if its slot has no launch.
    #[inline]
    pub fn find_record_counts(&mut self, record: Record) -> Option<&mut TraceSiteCounts> {
        Some(self.get_counts(*self.table_indices.get(record.slot())?, record.site()))
    }

    /// The counts of each site that has any, including the records that `device_drops` lists.
    pub fn into_counts(mut self, device_drops: &[(SiteId, u64)]) -> Vec<(SiteId, TraceSiteCounts)> {
        for &(SiteId { table, site }, dropped) in device_drops {
            let table_index = self.intern_table(table);
            *self.get_counts(table_index, site) += TraceSiteCounts { kept: 0, dropped };
        }

        let sites = self.tables.into_iter().flat_map(|(table, counts)| {
            (0..).zip(counts).map(move |(site, counts)| (SiteId { table, site }, counts))
        });
        sites.filter(|(_, counts)| *counts != TraceSiteCounts::default()).collect()
    }
}
