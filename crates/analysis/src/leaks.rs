//! Counts live objects by creation site.

use std::collections::BTreeSet;
use std::sync::Arc;

use kernscope_capture::{CaptureEntry, Command, NameTable, Notice, NoticeKind, ObjectId, ObjectKind};
use kernscope_core::HostSite;
use rustc_hash::FxHashMap;

use crate::id_map::IdMap;
use crate::retains::{ReferenceChanges, find_unmatched_retains};

/// A site gets a growth notice if its live count reached a new peak this often, and was still doing so in the last tenth
/// of its creations.
const GROWTH_THRESHOLD: u64 = 100;
/// The higher threshold for a setup loop, which creates objects with no command between them.
const IDLE_GROWTH_THRESHOLD: u64 = 1000;

#[derive(Clone, Debug, PartialEq)]
pub struct Leak {
    pub object: ObjectKind,
    pub host_site: Arc<HostSite>,
    pub count: u64,
    pub bytes: u64,
    /// The maximum number of this site's objects that were live at once.
    pub peak_count: u64,
    /// Objects that the program released, but that the leaked objects still retain.
    pub retained_objects: BTreeSet<ObjectId>,
    /// The names of leaked kernels.
    pub names: BTreeSet<Arc<str>>,
    /// The sites of the retain calls that no release matches, each with their number.
    pub unmatched_retains: Vec<(Arc<HostSite>, u64)>,
}

impl Leak {
    fn add_unmatched_retains(&mut self, retains: Vec<(Arc<HostSite>, u64)>) {
        for (site, count) in retains {
            match self.unmatched_retains.iter_mut().find(|(other, _)| *other == site) {
                Some((_, sum)) => *sum = sum.saturating_add(count),
                None => self.unmatched_retains.push((site, count)),
            }
        }
    }

    /// Adds `other`, which has the same kind and host site.
    pub(crate) fn merge(&mut self, other: Self) {
        self.count += other.count;
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.peak_count = self.peak_count.max(other.peak_count);
        self.retained_objects.extend(other.retained_objects);
        self.names.extend(other.names);
        self.add_unmatched_retains(other.unmatched_retains);
    }
}

struct LiveObject {
    site_index: usize,
    bytes: u64,
    retained_objects: Vec<ObjectId>,
    /// The id of its kernel name, or 0.
    name: u32,
}

#[derive(Clone, Copy, PartialEq)]
struct LiveEvent {
    site_index: usize,
    queue: u64,
    context: u64,
}

/// A call site that creates objects of one kind.
struct CreationSite {
    leak: Leak,
    created_count: u64,
    /// `created_count` when the live count last reached a new peak.
    created_count_at_peak: u64,
    /// The number of new peaks with at least one command since the site's previous object.
    peaks_between_commands_count: u64,
    command_count_at_last_creation: u64,
}

#[derive(Default)]
pub(crate) struct ObjectTracker {
    live: FxHashMap<ObjectId, LiveObject>,
    /// Stored separately and compactly, as a program may leak one event per command.
    events: IdMap<LiveEvent>,
    /// For the live objects that were retained.
    reference_changes: FxHashMap<ObjectId, ReferenceChanges>,
    creation_sites: Vec<CreationSite>,
    /// Many call stacks, and so many host site ids, may resolve to one site.
    indices_by_id: FxHashMap<(ObjectKind, u32), usize>,
    indices_by_site: FxHashMap<(ObjectKind, Arc<HostSite>), usize>,
    command_count: u64,
}

impl ObjectTracker {
    #[inline]
    pub fn apply_entry(&mut self, entry: &CaptureEntry, names: &NameTable) {
        match *entry {
            CaptureEntry::Created { object, host_site, bytes, ref retained_objects } => {
                let site_index = self.count_object(object.kind, host_site, bytes, names);
                let retained_objects = retained_objects.clone();
                self.live.insert(object, LiveObject { site_index, bytes, retained_objects, name: 0 });
            }
            CaptureEntry::ObjectName { object, name } => {
                self.live.entry(object).and_modify(|live| live.name = name);
            }
            CaptureEntry::ReferenceChange { object, host_site, delta } => {
                let sum = self.reference_changes.entry(object).or_default().entry(host_site).or_default();
                *sum = sum.saturating_add(delta);
            }
            CaptureEntry::OmittedObjects { kind, host_site, count, bytes } => {
                self.record_omitted_objects(kind, host_site, count, bytes, names)
            }
            CaptureEntry::Command(ref command) => self.record_command(command, names),
            CaptureEntry::References { object, count: 0 } => self.record_release(object),
            CaptureEntry::Rejected { id } => self.record_release(ObjectId::event(id)),
            _ => {}
        }
    }

    /// Counts `command`, and its event if the program requested one.
    fn record_command(&mut self, command: &Command, names: &NameTable) {
        self.command_count += 1;
        if command.has_user_reference {
            let site_index = self.count_object(ObjectKind::Event, command.host_site, 0, names);
            let event =
                LiveEvent { site_index, queue: command.queue, context: names.get_context_id(command) };
            self.events.insert(command.id, event);
        }
    }

    /// Counts `count` objects of `bytes` in total that were never released, and have no entries of their own.
    fn record_omitted_objects(
        &mut self,
        kind: ObjectKind,
        host_site: u32,
        count: u64,
        bytes: u64,
        names: &NameTable,
    ) {
        let site_index = self.count_object(kind, host_site, bytes, names);
        let leak = &mut self.creation_sites[site_index].leak;
        // The bound keeps the sums of a damaged capture from overflowing.
        leak.count += count.clamp(1, 1 << 40) - 1;
        leak.peak_count = leak.peak_count.max(leak.count);
    }

    /// Counts one new object at `host_site`, and returns the site's index in `creation_sites`.
    fn count_object(&mut self, kind: ObjectKind, host_site: u32, bytes: u64, names: &NameTable) -> usize {
        let index = *self.indices_by_id.entry((kind, host_site)).or_insert_with(|| {
            let host_site = names.get_host_site(host_site);
            *self.indices_by_site.entry((kind, host_site.clone())).or_insert_with(|| {
                let leak = Leak {
                    object: kind,
                    host_site,
                    count: 0,
                    bytes: 0,
                    peak_count: 0,
                    retained_objects: BTreeSet::new(),
                    names: BTreeSet::new(),
                    unmatched_retains: Vec::new(),
                };
                self.creation_sites.push(CreationSite {
                    leak,
                    created_count: 0,
                    created_count_at_peak: 0,
                    peaks_between_commands_count: 0,
                    command_count_at_last_creation: 0,
                });
                self.creation_sites.len() - 1
            })
        });
        let creation_site = &mut self.creation_sites[index];
        creation_site.created_count += 1;
        creation_site.leak.count += 1;
        creation_site.leak.bytes = creation_site.leak.bytes.wrapping_add(bytes);
        if creation_site.leak.count > creation_site.leak.peak_count {
            creation_site.leak.peak_count = creation_site.leak.count;
            creation_site.created_count_at_peak = creation_site.created_count;
            creation_site.peaks_between_commands_count +=
                u64::from(creation_site.command_count_at_last_creation != self.command_count);
        }
        creation_site.command_count_at_last_creation = self.command_count;
        index
    }

    fn record_release(&mut self, object: ObjectId) {
        self.reference_changes.remove(&object);
        let released = match object.kind {
            ObjectKind::Event => self.events.remove(object.number).map(|event| (event.site_index, 0)),
            _ => self.live.remove(&object).map(|live| (live.site_index, live.bytes)),
        };
        if let Some((site_index, bytes)) = released {
            let leak = &mut self.creation_sites[site_index].leak;
            leak.count -= 1;
            leak.bytes = leak.bytes.wrapping_sub(bytes);
        }
    }

    /// Returns a notice for each site whose live object count kept growing. If `reports_leaks` is true, a site that ends
    /// at its peak is reported as a leak instead.
    pub fn build_growth_notices(&self, reports_leaks: bool) -> impl Iterator<Item = Notice> {
        let is_growing = move |creation_site: &&CreationSite| {
            creation_site.leak.object != ObjectKind::CachedBuffer
                && creation_site.created_count - creation_site.created_count_at_peak
                    <= creation_site.created_count / 10
                && (creation_site.peaks_between_commands_count >= GROWTH_THRESHOLD
                    || creation_site.leak.peak_count >= IDLE_GROWTH_THRESHOLD)
                && !(reports_leaks && creation_site.leak.count == creation_site.leak.peak_count)
        };
        self.creation_sites.iter().filter(is_growing).map(|CreationSite { leak, .. }| {
            let Leak { object, host_site, peak_count: peak, .. } = leak;
            NoticeKind::Growth.with_message(format!(
                "the {object} objects created at {host_site} kept growing in number, to {peak}; a longer run would hold more"
            ))
        })
    }

    /// Returns the sites that hold memory now, the largest first.
    pub fn list_memory_holders(&self) -> Vec<&Leak> {
        let holders = self.creation_sites.iter().map(|creation_site| &creation_site.leak);
        let mut holders = Vec::from_iter(holders.filter(|leak| leak.bytes > 0));
        holders.sort_by_key(|leak| std::cmp::Reverse(leak.bytes));
        holders
    }

    pub fn into_leaks(mut self, names: &NameTable) -> impl Iterator<Item = Leak> + use<> {
        for live in self.live.values() {
            self.creation_sites[live.site_index].leak.names.extend(names.get_kernel_name(live.name));
        }
        let mut reference_changes = Vec::from_iter(&self.reference_changes);
        reference_changes.sort_unstable_by_key(|(object, _)| *object);
        for (object, changes) in reference_changes {
            let site_index = match object.kind {
                ObjectKind::Event => self.events.get(object.number).map(|event| event.site_index),
                _ => self.live.get(object).map(|live| live.site_index),
            };
            if let Some(site_index) = site_index {
                let leak = &mut self.creation_sites[site_index].leak;
                leak.add_unmatched_retains(find_unmatched_retains(&leak.host_site, changes, names));
            }
        }

        let retained_by_objects = self
            .live
            .values()
            .flat_map(|live| live.retained_objects.iter().map(|&retained| (live.site_index, retained)));
        let retained_by_events = self.events.values().flat_map(|event| {
            [(ObjectKind::Queue, event.queue), (ObjectKind::Context, event.context)]
                .map(|(kind, number)| (event.site_index, ObjectId { kind, number }))
        });
        for (site_index, retained) in retained_by_objects.chain(retained_by_events) {
            if retained.number != 0 && !self.live.contains_key(&retained) {
                self.creation_sites[site_index].leak.retained_objects.insert(retained);
            }
        }
        self.creation_sites.into_iter().map(|creation_site| creation_site.leak).filter(|leak| leak.count > 0)
    }
}
