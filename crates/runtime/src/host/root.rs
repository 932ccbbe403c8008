//! The root structure that all threads share, and the transport that installs a channel in it.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};

use kernscope_capture::link::Memory;
use kernscope_core::ChannelLayout;
use kernscope_core::layout::MAX_LAUNCHES;
use kernscope_core::registry::Addresses;

use crate::host::threads::ThreadRegistry;
use crate::{ChannelTransport, Error, MarkedLaunches, RootSettings};

/// `struct ks_root` of `root.h`.
#[repr(C)]
pub struct Root {
    pub first: AtomicU64,
    pub last: AtomicU64,
    pub channel: AtomicU64,
    pub phase: AtomicU64,
    pub asserts: AtomicU32,
    pub epoch: AtomicU32,
    pub failed: AtomicU32,
    pub generation: AtomicU32,
    latches: [AtomicU64; MAX_LAUNCHES as usize],
}

/// Every item is selected initially, so that the first instrumentation macro of any kind opens the channel.
pub static ROOT: Root = Root {
    first: AtomicU64::new(0),
    last: AtomicU64::new(u64::MAX),
    channel: AtomicU64::new(0),
    phase: AtomicU64::new(0),
    asserts: AtomicU32::new(1),
    epoch: AtomicU32::new(0),
    failed: AtomicU32::new(0),
    generation: AtomicU32::new(0),
    latches: [const { AtomicU64::new(0) }; _],
};

pub struct HostTransport {
    pub threads: &'static ThreadRegistry,
    /// Indexed by launch key, which is the launch number plus 1.
    pub phases: MarkedLaunches,
}

impl ChannelTransport for HostTransport {
    type Allocation = ();
    const IS_ZERO_COPY: bool = true;

    fn allocate(&mut self, memory: &Arc<Memory>, _: &ChannelLayout) -> Result<((), Addresses), Error> {
        let host_address = memory.as_ptr().expose_provenance() as u64;
        Ok(((), Addresses { channel: host_address, records: host_address, host: host_address }))
    }

    fn upload(&mut self, (): &(), _: &[u32], _: &[Range<usize>]) -> Result<(), Error> {
        Ok(())
    }

    fn download(&mut self, (): &(), _: &ChannelLayout, _: &mut [u32]) -> Result<(), Error> {
        Ok(())
    }

    /// Ignores `synchronize` and always waits, because a thread stays in a macro only briefly.
    fn set_root(&mut self, root_settings: RootSettings, _: bool) -> Result<(), Error> {
        ROOT.channel.store(root_settings.channel, SeqCst);
        ROOT.first.store(root_settings.item_bounds.0, Relaxed);
        ROOT.last.store(root_settings.item_bounds.1, Relaxed);
        ROOT.asserts.store(root_settings.asserts.into(), Relaxed);
        ROOT.generation.fetch_add(1, SeqCst);
        self.threads.wait_for_critical_sections();
        Ok(())
    }

    fn has_failed(&mut self) -> bool {
        false
    }

    /// Removes the completed phases, and retains the current one.
    fn list_marked_launches(&mut self) -> MarkedLaunches {
        let current = self.phases.last_key_value().map(|(key, phase)| (*key, phase.clone()));
        std::mem::replace(&mut self.phases, current.into_iter().collect())
    }
}
