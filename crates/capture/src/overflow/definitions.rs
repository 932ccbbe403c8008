//! After the size limit, an entry that defines an id is deferred until a written entry refers to it.

use std::collections::BTreeMap;

use kernscope_core::{Launch, SiteTable};
use rustc_hash::FxHashSet;

use crate::{CaptureEntry, CommandWork, WaitTarget};

/// In the order in which definitions that nothing refers to are written, while they fit.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum DefinitionId {
    Table(u32),
    Source(String),
    Kernel(u32),
    HostSite(u32),
    HostSiteModule(u32),
    Queue(u64),
    CpuQueue(u64),
}

impl DefinitionId {
    /// Returns the id that `entry` defines.
    #[inline]
    pub fn from_entry(entry: &CaptureEntry) -> Option<Self> {
        Some(match entry {
            CaptureEntry::Sites { id, .. } => Self::Table(*id),
            CaptureEntry::Source { name, .. } => Self::Source(name.clone()),
            CaptureEntry::KernelName { id, .. } => Self::Kernel(*id),
            CaptureEntry::HostSite { id, .. } => Self::HostSite(*id),
            CaptureEntry::HostSiteModule { id, .. } => Self::HostSiteModule(*id),
            CaptureEntry::Queue { id, .. } => Self::Queue(*id),
            CaptureEntry::CpuQueue { id } => Self::CpuQueue(*id),
            _ => return None,
        })
    }
}

/// Returns `ids`, with the module of each host site after it.
pub(crate) fn add_module_references(ids: Vec<DefinitionId>) -> impl Iterator<Item = DefinitionId> {
    let add_module = |id| match id {
        DefinitionId::HostSite(site) => [Some(id), Some(DefinitionId::HostSiteModule(site))],
        _ => [Some(id), None],
    };
    ids.into_iter().flat_map(add_module).flatten()
}

pub(crate) fn list_launch_references(launch: &Launch) -> Vec<DefinitionId> {
    use DefinitionId::*;
    vec![Table(launch.table), Kernel(launch.kernel), HostSite(launch.host_site)]
}

pub(crate) fn list_references(entry: &CaptureEntry) -> Vec<DefinitionId> {
    use DefinitionId::*;
    match entry {
        CaptureEntry::Errors { errors, .. } => list_launch_references(&errors.launch),
        CaptureEntry::Command(command) => {
            let mut references =
                vec![Queue(command.queue), CpuQueue(command.queue), HostSite(command.host_site)];
            if let CommandWork::Kernel { name, .. } = command.work {
                references.push(Kernel(name));
            }
            references
        }
        CaptureEntry::Created { host_site, .. }
        | CaptureEntry::OmittedObjects { host_site, .. }
        | CaptureEntry::ReferenceChange { host_site, .. } => vec![HostSite(*host_site)],
        CaptureEntry::ObjectName { name, .. } => vec![Kernel(*name)],
        CaptureEntry::Misuse(misuse) => vec![HostSite(misuse.host_site), HostSite(misuse.related_site)],
        CaptureEntry::CallbackRegistered(callback) => {
            vec![HostSite(callback.function), HostSite(callback.host_site)]
        }
        CaptureEntry::Failure(failure) => vec![HostSite(failure.host_site)],
        CaptureEntry::Fault(fault) => {
            let arguments = fault.candidates.iter().flat_map(|candidate| &candidate.arguments);
            let allocations = arguments.filter_map(|argument| argument.allocation.as_ref());
            let host_sites =
                allocations.flat_map(|allocation| [Some(allocation.allocated_at), allocation.freed_at]);
            let observer_site = fault.observer.as_ref().map(|observer| observer.host_site);
            host_sites.chain([observer_site]).flatten().map(HostSite).collect()
        }
        CaptureEntry::Stalled { wait, .. } => match wait.target {
            WaitTarget::Queue { queue, .. } => vec![HostSite(wait.host_site), Queue(queue)],
            WaitTarget::Events(_) => vec![HostSite(wait.host_site)],
        },
        _ => Vec::new(),
    }
}

#[derive(Default)]
pub(crate) struct DeferredDefinitions {
    entries: BTreeMap<DefinitionId, CaptureEntry>,
    known_stages: FxHashSet<String>,
}

impl DeferredDefinitions {
    /// Notes the stages of `table`, and returns whether any is new.
    pub(super) fn add_stages(&mut self, table: &SiteTable) -> bool {
        let known_count = self.known_stages.len();
        let stage_sites = table.sites().iter().filter(|site| site.kind.has_stage());
        self.known_stages.extend(stage_sites.map(|site| site.name.clone()));
        self.known_stages.len() > known_count
    }

    /// Returns false if `entry` must be written now.
    pub(super) fn try_defer_entry(&mut self, entry: &CaptureEntry) -> bool {
        // Without a table that has a new stage, a reader would report that the selection matches none.
        let has_new_stage = matches!(entry, CaptureEntry::Sites { table, .. } if self.add_stages(table));
        let id = DefinitionId::from_entry(entry).filter(|_| !has_new_stage);
        id.map(|id| self.entries.insert(id, entry.clone())).is_some()
    }

    pub(super) fn has_table(&self, table_id: u32) -> bool {
        self.entries.contains_key(&DefinitionId::Table(table_id))
    }

    fn take_definitions(&mut self, ids: Vec<DefinitionId>) -> Vec<CaptureEntry> {
        add_module_references(ids).filter_map(|id| self.entries.remove(&id)).collect()
    }

    /// Removes the definitions that must be written before `entry`.
    pub fn take_for_entry(&mut self, entry: &CaptureEntry) -> Vec<CaptureEntry> {
        self.take_definitions(list_references(entry))
    }

    /// Removes the definitions that must be written before a trace record of `launch`.
    pub fn take_for_launch(&mut self, launch: &Launch) -> Vec<CaptureEntry> {
        self.take_definitions(list_launch_references(launch))
    }

    /// The definitions that no written entry refers to.
    pub fn into_entries(self) -> impl Iterator<Item = CaptureEntry> {
        self.entries.into_values()
    }
}
