//! The event callbacks that have not returned.

use std::collections::BTreeMap;
use std::sync::Arc;

use kernscope_capture::{Callback, CaptureEntry, NameTable};
use kernscope_core::HostSite;

/// A callback that was never called, or never returned.
#[derive(Clone, Debug, PartialEq)]
pub struct BlockedCallback {
    pub function: Arc<HostSite>,
    /// Where it was registered.
    pub host_site: Arc<HostSite>,
    pub reason: String,
}

pub(crate) struct PendingCallback {
    pub callback: Callback,
    /// The host thread that runs it, once the driver has called it.
    pub thread: Option<u32>,
}

impl PendingCallback {
    pub fn describe_blocked(&self, reason: String, names: &NameTable) -> BlockedCallback {
        let Callback { function, host_site, .. } = self.callback;
        BlockedCallback {
            function: names.get_host_site(function),
            host_site: names.get_host_site(host_site),
            reason,
        }
    }
}

#[derive(Default)]
pub(crate) struct CallbackLog(BTreeMap<u64, PendingCallback>);

impl CallbackLog {
    #[inline]
    pub fn apply_entry(&mut self, entry: &CaptureEntry) {
        match *entry {
            CaptureEntry::CallbackRegistered(callback) => {
                self.0.insert(callback.id, PendingCallback { callback, thread: None });
            }
            CaptureEntry::CallbackStarted { id, thread } => {
                self.0.entry(id).and_modify(|pending| pending.thread = Some(thread));
            }
            CaptureEntry::CallbackEnded { id } => drop(self.0.remove(&id)),
            _ => {}
        }
    }

    /// In order of registration.
    pub fn iter_pending(&self) -> impl Iterator<Item = &PendingCallback> {
        self.0.values()
    }
}
