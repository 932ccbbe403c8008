//! One process's connection to its supervisor, with the program's objects and host sites.

use kernscope_capture::link::{LAYERS_VARIABLE, Link, Message, Overrides, SessionConfig};
use kernscope_capture::{CaptureEntry, Failure, NoticeKind, ObjectKind};
use kernscope_core::event::ApiStatus;
use kernscope_runtime::Scope;
use parking_lot::Mutex;
use rustc_hash::FxHashSet;

use super::host_site::{self, HostSiteTable};
use super::objects::ObjectTable;

static OVERRIDES: Mutex<Option<Overrides>> = Mutex::new(None);

/// Sets the overrides for later calls of [`Tracker::apply_overrides`], and for trackers that are yet to connect.
pub fn set_overrides(overrides: Overrides) {
    *OVERRIDES.lock() = Some(overrides);
}

pub struct Tracker {
    pub scope: Scope,
    pub link: &'static Link,
    pub objects: Mutex<ObjectTable>,
    host_sites: HostSiteTable,
    pub(super) stored_chunk_hashes: Mutex<FxHashSet<u64>>,
    /// The API's error for a handle of this kind that is not valid.
    pub(super) get_invalid_handle_status: fn(ObjectKind) -> ApiStatus,
}

/// Creates a disconnected link. A process whose supervisor has exited or is unreachable must still build kernels that
/// use instrumentation macros.
fn create_disconnected_link() -> Option<&'static Link> {
    let library_path = std::env::split_paths(&std::env::var_os(LAYERS_VARIABLE)?).next()?;
    let handshake = SessionConfig {
        settings: Default::default(),
        cache_directory: library_path.parent()?.to_owned(),
        core_dump_directory: None,
        snapshot_kernels: None,
    };
    Some(Box::leak(Box::new(Link::new_disconnected(handshake).ok()?)))
}

impl Tracker {
    /// `None` where there is no supervisor.
    pub fn connect(get_invalid_handle_status: fn(ObjectKind) -> ApiStatus) -> Option<Self> {
        let scope = Scope::new().ok()?;
        let link = scope.recorder().link().or_else(create_disconnected_link)?;
        let tracker = Self {
            scope,
            link,
            objects: Mutex::default(),
            host_sites: HostSiteTable::default(),
            stored_chunk_hashes: Mutex::default(),
            get_invalid_handle_status,
        };
        tracker.apply_overrides();
        Some(tracker)
    }

    pub fn apply_overrides(&self) {
        let Some(overrides) = OVERRIDES.lock().clone() else { return };
        let run_settings = &self.link.config.settings;
        let selection = run_settings.selection.clone().union(overrides.selection);
        let checks = run_settings.checks.union(overrides.checks);
        if self.scope.selection() == selection && self.scope.read_settings().settings.checks == checks {
            return;
        }

        self.record_entry(CaptureEntry::Selected(selection.clone()));
        self.scope.update_settings(|active| {
            (active.settings.selection, active.settings.checks) = (selection, checks)
        });
    }

    #[inline]
    pub fn record_entry(&self, entry: CaptureEntry) {
        self.link.send(&Message::Entry(entry));
    }

    pub fn record_notice(&self, kind: NoticeKind, message: impl Into<String>) {
        self.scope.recorder().record_notice(kind, message.into());
    }

    /// Returns the ID of the application's call site.
    #[inline]
    pub fn get_host_site(&self) -> u32 {
        self.host_sites.get_current_site(&self.scope, self.link)
    }

    pub fn get_function_site(&self, address: usize) -> u32 {
        self.host_sites.get_function_site(&self.scope, self.link, address)
    }

    pub fn detect_backward_call(&self) {
        self.host_sites.detect_backward_call(&self.scope, self.link);
    }

    /// Whether the current call comes from a framework or a vendor's library, which keep allocations for reuse.
    pub fn is_call_from_framework(&self) -> bool {
        host_site::is_call_from_framework(self.link)
    }

    pub fn describe_failure(&self, call_name: &str, status: ApiStatus, explanation: String) -> Failure {
        Failure { call: call_name.to_owned(), status, explanation, host_site: self.get_host_site(), count: 1 }
    }

    #[cold]
    pub fn record_failed_call(&self, call_name: &str, status: ApiStatus, explanation: String) {
        self.record_entry(CaptureEntry::Failure(self.describe_failure(call_name, status, explanation)));
    }
}
