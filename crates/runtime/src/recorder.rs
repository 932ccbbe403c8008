//! Allocates capture ids, and writes capture entries to the sink.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::io::Write;
use std::panic::Location;
use std::sync::Arc;

use kernscope_capture::link::{Counter, Counters, Link, Message};
use kernscope_capture::{CaptureEntry, NameTable, NoticeKind};
use kernscope_core::{ChannelRequirements, HostSite, Readback, SiteTable};
use parking_lot::{Mutex, RwLock};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::sink::Sink;

/// A program's site table, with its capture id.
#[derive(Clone, Debug)]
pub struct RegisteredSites {
    /// The table's id in the capture.
    pub id: u32,
    /// The program's sites.
    pub table: Arc<SiteTable>,
    /// The channel capacity that these sites require.
    pub requirements: ChannelRequirements,
}

#[derive(Default)]
struct InternTables {
    kernels: FxHashMap<String, u32>,
    host_sites: FxHashMap<HostSite, u32>,
    callers: FxHashMap<&'static Location<'static>, u32>,
    /// A program that is built repeatedly gets one table id.
    tables: FxHashMap<Arc<SiteTable>, u32>,
    sources: FxHashSet<String>,
    notices: FxHashSet<String>,
}

/// Interns kernel names, host sites and site tables, and writes capture entries.
pub struct Recorder {
    sink: Sink,
    local_counters: Counters,
    interned: Mutex<InternTables>,
    pub(crate) names: RwLock<NameTable>,
}

impl Drop for Recorder {
    fn drop(&mut self) {
        self.finish_capture();
    }
}

impl Recorder {
    pub(crate) fn new(sink: Sink) -> Self {
        let mut names = NameTable::default();
        names.pid = std::process::id();
        Self {
            sink,
            local_counters: Counters::default(),
            interned: Mutex::default(),
            names: RwLock::new(names),
        }
    }

    /// Returns the link to `kernscope run`, if the process runs under it.
    #[inline]
    pub fn link(&self) -> Option<&'static Link> {
        match self.sink {
            Sink::Supervisor(link) => Some(link),
            _ => None,
        }
    }

    /// Whether capture entries are written anywhere.
    pub fn is_recording(&self) -> bool {
        !matches!(self.sink, Sink::Disabled)
    }

    /// Returns the id counters. Under `kernscope run`, they are shared with the supervisor.
    #[inline]
    pub fn counters(&self) -> &Counters {
        self.link().map_or(&self.local_counters, Link::counters)
    }

    /// Writes one entry to the capture.
    #[inline]
    pub fn record_entry(&self, entry: CaptureEntry) {
        self.sink.write_entry(entry);
    }

    /// Records a notice. Repeats of the same `message` are ignored.
    pub fn record_notice(&self, kind: NoticeKind, message: String) {
        if self.interned.lock().notices.insert(message.clone()) {
            self.record_entry(CaptureEntry::Notice(kind.with_message(message)));
        }
    }

    /// As [`Self::record_notice`], for a problem that no outcome reports. With no supervisor, also prints it on stderr.
    pub fn record_warning(&self, kind: NoticeKind, message: String) {
        if self.link().is_none() && !self.interned.lock().notices.contains(&message) {
            writeln!(std::io::stderr(), "kernscope: {message}").ok();
        }
        self.record_notice(kind, message);
    }

    /// Records the contents of a channel, or an error that host code raised if `channel` is 0.
    pub(crate) fn record_readback(&self, channel: u32, readback: Readback) {
        match &self.sink {
            Sink::Disabled => {}
            Sink::Supervisor(link) => {
                _ = link.send(&Message::Readback { channel, readback, shards: Vec::new() })
            }
            Sink::File(capture) => capture.lock().write_readback(readback),
        }
    }

    /// Finalizes an in-process capture. Only a scope that is never dropped needs the call.
    pub fn finish_capture(&self) {
        if let Sink::File(capture) = &self.sink {
            capture.lock().finish(self.local_counters.get_launch_counts());
        }
    }

    /// Allocates an id from `counter`, and records the entry that defines it.
    fn define_id(&self, counter: Counter, create_entry: impl FnOnce(u32) -> CaptureEntry) -> u32 {
        let id = self.counters().allocate_id(counter) as u32;
        let entry = create_entry(id);
        self.names.write().apply_entry(&entry);
        self.record_entry(entry);
        id
    }

    /// Returns the calling thread's number. A small number takes one byte in a capture, and an OS thread id takes
    /// three.
    #[inline]
    pub fn get_thread_number(&self) -> u32 {
        // The number is cached with the recorder's address, because a forked child restarts the numbering.
        thread_local!(static NUMBER: Cell<(usize, u32)> = const { Cell::new((0, 0)) });
        let recorder_address = std::ptr::from_ref(self).addr();
        if NUMBER.get().0 != recorder_address {
            NUMBER.set((recorder_address, self.counters().allocate_id(Counter::Thread) as u32));
        }
        NUMBER.get().1
    }

    /// Returns the capture id of the kernel `name`, and registers the name on first use.
    pub fn intern_kernel_name(&self, name: &str) -> u32 {
        let kernels = &mut self.interned.lock().kernels;
        kernels.get(name).copied().unwrap_or_else(|| {
            let id = self
                .define_id(Counter::KernelName, |id| CaptureEntry::KernelName { id, name: name.to_owned() });
            kernels.insert(name.to_owned(), id);
            id
        })
    }

    /// Returns the name of the kernel with capture id `id`.
    pub fn get_kernel_name(&self, id: u32) -> Option<Arc<str>> {
        self.names.read().get_kernel_name(id)
    }

    /// Returns the capture id of `site`, and registers the site on first use.
    pub fn intern_host_site(&self, site: HostSite) -> u32 {
        let define_id = |site: &HostSite| {
            self.define_id(Counter::HostSite, |id| CaptureEntry::HostSite { id, site: site.clone() })
        };
        *self.interned.lock().host_sites.entry(site).or_insert_with_key(define_id)
    }

    /// Returns the host site id of `location`, the source location of a call to the library.
    pub fn intern_caller(&self, location: &'static Location<'static>) -> u32 {
        let cached_id = self.interned.lock().callers.get(location).copied();
        cached_id.unwrap_or_else(|| {
            let id = self.intern_host_site(HostSite {
                function: None,
                file: Some(location.file().to_owned()),
                line: Some(location.line()),
                module: None,
            });
            self.interned.lock().callers.insert(location, id);
            id
        })
    }

    /// Registers a program's site `table`, and its source `files` (a map from name to text).
    pub fn register_sites(&self, table: SiteTable, files: BTreeMap<String, String>) -> RegisteredSites {
        let mut interned = self.interned.lock();
        for (name, text) in files.into_iter().filter(|(name, _)| interned.sources.insert(name.clone())) {
            self.record_entry(CaptureEntry::Source { name, text });
        }
        let table = Arc::new(table);
        let define_id = |table: &Arc<SiteTable>| {
            self.define_id(Counter::Table, |id| CaptureEntry::Sites { id, table: table.clone() })
        };
        RegisteredSites {
            id: *interned.tables.entry(table.clone()).or_insert_with_key(define_id),
            requirements: ChannelRequirements::new(&table),
            table,
        }
    }
}
