//! After the size limit is reached, entries are aggregated in memory and written when the process ends. Counts stay
//! exact. What is new is still written: in full while a reserve past the limit lasts, and then in its smallest form.

mod definitions;
mod errors;
mod objects;

use std::borrow::Cow;
use std::collections::BTreeMap;

pub(crate) use definitions::{
    DeferredDefinitions, DefinitionId, add_module_references, list_launch_references, list_references,
};
use errors::ErrorOverflow;
use kernscope_core::event::ApiStatus;
use kernscope_core::{Catalog, SiteId};
use objects::ObjectOverflow;
use rustc_hash::FxHashMap;

use crate::{
    CaptureEntry, ErrorKey, Failure, HandledErrors, LaunchCounts, Misuse, NoticeKind, RecordCounts,
    TraceSiteCounts,
};

/// The trace records that each site keeps after the limit, while the reserve lasts.
const MAX_RECORDS_PER_SITE: u32 = 16;
/// Further failures are summed by call and status, with no host site.
const MAX_DISTINCT_FAILURES: usize = 1024;

#[derive(Default)]
pub(crate) struct Overflow {
    pub definitions: DeferredDefinitions,
    errors: ErrorOverflow,
    objects: ObjectOverflow,
    failures: FxHashMap<(String, ApiStatus, u32), Failure>,
    handled_counts: FxHashMap<ErrorKey, u64>,
    unlocated_failure_count: u64,
    /// By name and host sites, of which a process records a bounded number.
    misuse: BTreeMap<(Cow<'static, str>, u32, u32), Misuse>,
    has_dropped_snapshots: bool,
    /// Has each kind of which a notice was written after the limit.
    omitted_notice_counts: FxHashMap<NoticeKind, u64>,
    counts: RecordCounts,
    launch_counts: Option<LaunchCounts>,
    trace_sites: BTreeMap<SiteId, TraceSiteCounts>,
    /// The trace records that were written after the limit.
    admitted_record_counts: FxHashMap<SiteId, u32>,
}

impl Overflow {
    pub fn new(catalog: &Catalog, recent_event_count: Option<u32>) -> Self {
        let mut overflow = Self::default();
        overflow.objects.recent_capacity = recent_event_count.unwrap_or(0) as usize;
        overflow.errors.catalog.clone_from(catalog);
        overflow
    }

    /// Notes that `entry` is written before the limit.
    #[inline]
    pub fn mark_written(&mut self, entry: &CaptureEntry) {
        match entry {
            CaptureEntry::Errors { errors, .. } => self.errors.mark_written(errors),
            CaptureEntry::Command(command) => {
                self.objects.last_written_command = self.objects.last_written_command.max(command.id)
            }
            CaptureEntry::Catalog(catalog) => self.errors.catalog.fill_from(catalog),
            CaptureEntry::Sites { table, .. } => _ = self.definitions.add_stages(table),
            _ => {}
        }
    }

    /// Takes `entry` if it is about an object or a command, whether or not the limit has been reached.
    pub fn try_buffer_object_entry(&mut self, entry: &CaptureEntry) -> bool {
        self.objects.try_buffer_entry(entry)
    }

    pub fn take_summed_errors(&mut self) -> Vec<CaptureEntry> {
        self.errors.take_sums().collect()
    }

    /// Takes an `entry` that comes after the limit, and returns the part of it that must be written now.
    /// `reserve_bytes` remain of the reserve.
    pub fn buffer_entry(&mut self, entry: &CaptureEntry, reserve_bytes: u64) -> Option<CaptureEntry> {
        match entry {
            _ if self.objects.try_buffer_entry(entry) || self.definitions.try_defer_entry(entry) => {}
            CaptureEntry::Errors { errors, .. } => return self.errors.buffer_errors(errors, reserve_bytes),
            CaptureEntry::LaunchOffset { .. } => {}
            CaptureEntry::Counts(counts) => self.counts += *counts,
            CaptureEntry::LaunchCounts(counts) if reserve_bytes == 0 => self.launch_counts = Some(*counts),
            CaptureEntry::TraceSites(sites) => {
                sites.iter().for_each(|&(site, counts)| *self.trace_sites.entry(site).or_default() += counts)
            }
            CaptureEntry::SnapshotLaunch(_) | CaptureEntry::SnapshotHashes { .. } => {
                let message = "later snapshots were not stored, as the capture reached its size limit; raise --max-capture";
                let is_first = !std::mem::replace(&mut self.has_dropped_snapshots, true);
                return is_first.then(|| CaptureEntry::Notice(NoticeKind::Snapshot.with_message(message)));
            }
            CaptureEntry::Handled(handled) => {
                *self.handled_counts.entry(handled.key.clone()).or_default() += handled.count
            }
            CaptureEntry::Failure(failure) => self.add_failure(failure),
            CaptureEntry::Misuse(misuse) => {
                let key = (misuse.name.clone(), misuse.host_site, misuse.related_site);
                self.misuse.entry(key).or_insert_with(|| Misuse { count: 0, ..misuse.clone() }).count +=
                    misuse.count;
            }
            CaptureEntry::Notice(notice) => match self.omitted_notice_counts.get_mut(&notice.kind) {
                Some(count) if notice.message.len() as u64 > reserve_bytes => *count += 1,
                _ => {
                    self.omitted_notice_counts.entry(notice.kind).or_default();
                    return Some(entry.clone());
                }
            },
            _ => {
                self.mark_written(entry);
                return Some(entry.clone());
            }
        }
        None
    }

    fn add_failure(&mut self, failure: &Failure) {
        let mut key = (failure.call.clone(), failure.status, failure.host_site);
        if self.failures.len() >= MAX_DISTINCT_FAILURES && !self.failures.contains_key(&key) {
            key.2 = 0;
            self.unlocated_failure_count += failure.count;
        }
        let host_site = key.2;
        self.failures
            .entry(key)
            .or_insert_with(|| Failure { count: 0, host_site, ..failure.clone() })
            .count += failure.count;
    }

    /// Whether to write a trace record of `site` that comes after the limit. Without `has_reserve`, a site keeps one
    /// record, unless that would add its site table to the capture.
    pub fn admit_trace_record(&mut self, site: SiteId, has_reserve: bool) -> bool {
        if !has_reserve && self.definitions.has_table(site.table) {
            return false;
        }
        let count = self.admitted_record_counts.entry(site).or_default();
        let is_admitted = *count < if has_reserve { MAX_RECORDS_PER_SITE } else { 1 };
        *count += u32::from(is_admitted);
        is_admitted
    }

    /// Removes the buffered entries, and returns them with the counts of what was dropped. `definitions` stay.
    pub fn take_entries(&mut self) -> (Vec<CaptureEntry>, RecordCounts) {
        let mut overflow = std::mem::take(self);
        self.definitions = overflow.definitions;
        let (mut entries, dropped_command_count) = overflow.objects.into_entries();
        let dropped_counts = RecordCounts {
            samples_over_capture_limit: overflow.errors.dropped_sample_count,
            commands_over_capture_limit: dropped_command_count,
            ..RecordCounts::default()
        };

        entries.extend(overflow.launch_counts.map(CaptureEntry::LaunchCounts));
        entries.extend(overflow.errors.take_sums());
        entries.extend(overflow.failures.into_values().map(CaptureEntry::Failure));
        entries.extend(overflow.misuse.into_values().map(CaptureEntry::Misuse));
        let to_entry = |(key, count)| CaptureEntry::Handled(HandledErrors { key, count, first_launch: 0 });
        entries.extend(overflow.handled_counts.into_iter().map(to_entry));
        let omitted_notices = overflow.omitted_notice_counts.into_iter().filter(|(_, count)| *count > 0);
        entries.extend(omitted_notices.map(|(kind, count)| CaptureEntry::OmittedNotices { kind, count }));
        if let count @ 1.. = overflow.unlocated_failure_count {
            entries
                .push(make_limit_notice(format!("{count} failures were counted without their host sites")));
        }

        let mut trace_sites = Vec::from_iter(overflow.trace_sites);
        trace_sites.retain(|(site, _)| !self.definitions.has_table(site.table));
        entries.extend((!trace_sites.is_empty()).then_some(CaptureEntry::TraceSites(trace_sites)));
        entries.extend(
            (overflow.counts != RecordCounts::default()).then_some(CaptureEntry::Counts(overflow.counts)),
        );
        (entries, dropped_counts)
    }
}

/// A notice that the size limit caused `loss`.
pub(crate) fn make_limit_notice(loss: String) -> CaptureEntry {
    let message = format!("{loss}, as the capture reached its size limit; raise --max-capture");
    CaptureEntry::Notice(NoticeKind::MaxCapture.with_message(message))
}
