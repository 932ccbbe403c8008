//! Resolves a process's ids to site tables, kernel names, host sites and queues.

use std::sync::Arc;

use kernscope_core::{HostSite, Launch, Origin, SiteTable};
use rustc_hash::FxHashMap;

use crate::{CaptureEntry, Command, CommandWork};

#[derive(Clone, Debug)]
struct Queue {
    context: u64,
    in_order: bool,
    device: Arc<str>,
}

#[derive(Debug, Default)]
pub struct NameTable {
    pub pid: u32,
    pub rank: Option<u32>,
    tables: FxHashMap<u32, Arc<SiteTable>>,
    kernels: FxHashMap<u32, Arc<str>>,
    host_sites: FxHashMap<u32, Arc<HostSite>>,
    unknown_site: Arc<HostSite>,
    queues: FxHashMap<u64, Queue>,
}

impl NameTable {
    pub fn from_rank(rank: Option<u32>) -> Self {
        Self { rank, ..Self::default() }
    }

    #[inline]
    pub fn apply_entry(&mut self, entry: &CaptureEntry) {
        match entry {
            CaptureEntry::Process { pid, .. } => self.pid = *pid,
            CaptureEntry::Sites { id, table } => drop(self.tables.insert(*id, table.clone())),
            CaptureEntry::KernelName { id, name } => drop(self.kernels.insert(*id, name.as_str().into())),
            CaptureEntry::HostSite { id, site } => drop(self.host_sites.insert(*id, Arc::new(site.clone()))),
            CaptureEntry::HostSiteModule { id, module } => {
                self.host_sites
                    .entry(*id)
                    .and_modify(|site| Arc::make_mut(site).module = Some(module.clone()));
            }
            CaptureEntry::Queue { id, context, in_order, device } => {
                let queue = Queue { context: *context, in_order: *in_order, device: device.as_str().into() };
                self.queues.insert(*id, queue);
            }
            _ => {}
        }
    }

    pub fn get_site_table(&self, id: u32) -> Option<&Arc<SiteTable>> {
        self.tables.get(&id)
    }

    pub fn get_kernel_name(&self, id: u32) -> Option<Arc<str>> {
        self.kernels.get(&id).cloned()
    }

    pub fn get_host_site(&self, id: u32) -> Arc<HostSite> {
        self.host_sites.get(&id).unwrap_or(&self.unknown_site).clone()
    }

    pub fn is_in_order(&self, queue: u64) -> bool {
        self.queues.get(&queue).is_some_and(|queue| queue.in_order)
    }

    pub fn get_device_name(&self, queue: u64) -> Option<Arc<str>> {
        self.queues.get(&queue).map(|queue| queue.device.clone())
    }

    pub fn get_context_id(&self, command: &Command) -> u64 {
        match command.work {
            CommandWork::User { context } => context,
            _ => self.queues.get(&command.queue).map_or(0, |queue| queue.context),
        }
    }

    pub fn resolve_origin(&self, launch: &Launch) -> Origin {
        let kernel = self.get_kernel_name(launch.kernel);
        Origin {
            pid: self.pid,
            rank: self.rank,
            launch: kernel.is_some().then_some(launch.number),
            kernel,
            host_site: self.get_host_site(launch.host_site),
            size: launch.size,
            block: launch.block,
        }
    }
}
