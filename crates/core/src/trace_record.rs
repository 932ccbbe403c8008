//! A trace record with its names.

use std::sync::Arc;

use crate::{Record, Site, SiteKind, SiteTable, Value, printf_format};

/// Metadata shared by the records of one kernel in one process.
#[derive(Clone, Debug)]
pub struct TraceOrigin {
    /// A unique index among the origins of one capture, starting at 0.
    pub index: u32,
    /// The id of the process.
    pub pid: u32,
    /// The rank of the process in an MPI job.
    pub rank: Option<u32>,
    /// The kernel's name, or `None` for host threads.
    pub kernel: Option<Arc<str>>,
    /// The site table that the records' site indices refer to.
    pub table: Arc<SiteTable>,
}

/// One trace record, borrowed.
#[derive(Clone, Copy, Debug)]
pub struct TraceRecord<'a> {
    /// The process and kernel that wrote the record.
    pub origin: &'a TraceOrigin,
    /// The trace site that wrote the record.
    pub site: &'a Site,
    /// Where the kernel is not known, it only gives the order.
    #[doc(hidden)]
    pub launch: u64,
    /// The encoded record.
    pub record: Record<'a>,
}

impl<'a> TraceRecord<'a> {
    /// Returns `None` unless `record` belongs to one of the trace sites of `origin`.
    #[inline]
    pub fn new(origin: &'a TraceOrigin, launch: u64, record: Record<'a>) -> Option<Self> {
        let site = origin.table.get(record.site()).filter(|site| site.kind == SiteKind::Trace)?;
        Some(Self { origin, site, launch, record })
    }

    /// Returns the launch number, or `None` for a record from a host thread.
    #[inline]
    pub fn launch(&self) -> Option<u64> {
        self.origin.kernel.is_some().then_some(self.launch)
    }

    /// Returns a key that sorts the records of one process by launch, item and work item. A stable sort preserves write
    /// order among equal keys.
    pub fn order(&self) -> impl Ord + use<> {
        (self.launch, self.item(), self.work_item(), self.record.probe_distance())
    }

    /// Returns the name of the stage.
    pub fn stage(&self) -> &'a str {
        &self.site.name
    }

    /// Returns the id of the traced item.
    #[inline]
    pub fn item(&self) -> u64 {
        self.record.key()
    }

    /// Returns the global id of the work item that wrote the record.
    #[inline]
    pub fn work_item(&self) -> [u64; 3] {
        self.record.work_item()
    }

    /// Returns the values, in the order of the site's fields.
    #[inline]
    pub fn values(&self) -> impl Iterator<Item = Value<'a>> + use<'a> {
        self.record.values(self.site.fields.len())
    }

    /// Returns the value of the field named `field`.
    pub fn get(&self, field: &str) -> Option<Value<'a>> {
        self.values().nth(self.site.fields.iter().position(|name| name == field)?)
    }

    /// Returns the text that a recorded `printf` call would have printed, or `None` for any other record.
    #[inline]
    pub fn message(&self) -> Option<String> {
        self.site.format.as_ref().map(|format| printf_format::format_message(format, self.values()))
    }
}
