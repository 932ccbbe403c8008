//! The settings that a program's kernels run under.

use std::sync::{Arc, Weak};

use kernscope_capture::CaptureEntry;
use kernscope_core::{Selection, Settings};
use parking_lot::{Mutex, RwLock, RwLockReadGuard};

use crate::Recorder;
use crate::sink::Sink;

/// A back end whose kernels can be launched without the library knowing, so that it needs new settings at once.
pub trait SettingsListener: Send + Sync {
    fn apply_settings(&self);
}

/// Holds the selection and the catalog for any number of queues, and determines where records are written.
///
/// Clones share all state, and may be used from any thread.
#[derive(Clone)]
pub struct Scope(Arc<ScopeState>);

struct ScopeState {
    active_settings: RwLock<ActiveSettings>,
    /// Whether `kernscope run` has set the selection and the asserts, so that the program cannot change them.
    is_selection_fixed: bool,
    is_assert_mode_fixed: bool,
    recorder: Recorder,
    subscribers: Mutex<Vec<Weak<dyn SettingsListener>>>,
}

/// The configuration that is written into a channel.
#[derive(Clone, Debug)]
pub struct ActiveSettings {
    /// The scope's current settings.
    pub settings: Settings,
    /// The name of every stage that has been compiled, indexed by stage number.
    pub stages: Vec<String>,
    /// Incremented on each change.
    pub version: u64,
}

impl ActiveSettings {
    /// Replaces the stage list with `stages`, an extension of its first `expected_count` entries. Returns false, and
    /// changes nothing, if other stages were added in the meantime.
    pub fn try_replace_stages(&mut self, expected_count: usize, stages: Vec<String>) -> bool {
        let is_unchanged = self.stages.len() == expected_count;
        if is_unchanged {
            self.stages = stages;
        }
        is_unchanged
    }
}

impl std::fmt::Debug for Scope {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_tuple("Scope").field(&self.read_settings().settings).finish()
    }
}

/// Returns the `program` settings, with each setting replaced where `overrides` differs from the default.
fn apply_overrides(program: Settings, overrides: &Settings) -> Settings {
    fn select_setting<T: PartialEq>(program: T, overrides: T, default: T) -> T {
        if overrides == default { program } else { overrides }
    }
    let (mut overrides, default) = (overrides.clone(), Settings::default());
    overrides.catalog.fill_from(&program.catalog);
    Settings {
        selection: select_setting(program.selection, overrides.selection, default.selection),
        keep: select_setting(program.keep, overrides.keep, default.keep),
        buffer: select_setting(program.buffer, overrides.buffer, default.buffer),
        transport: select_setting(program.transport, overrides.transport, default.transport),
        checks: select_setting(program.checks, overrides.checks, default.checks),
        ..overrides
    }
}

impl Scope {
    /// Sets the automatic checks of the programs that are built later, unless `kernscope run --check` has set them.
    pub fn set_checks(&self, checks: kernscope_core::Checks) {
        if self.recorder().link().is_none_or(|link| link.config.settings.checks.is_empty()) {
            self.update_settings(|active| active.settings.checks = checks);
        }
    }

    /// Records a notice if automatic checks are enabled. `subject` names code that has none.
    pub(crate) fn report_inapplicable_checks(&self, kind: kernscope_capture::NoticeKind, subject: &str) {
        if !self.read_settings().settings.checks.is_empty() {
            self.recorder().record_notice(kind, format!("`--check` does not apply to {subject}"));
        }
    }

    pub(crate) fn from_settings(mut settings: Settings, sink: Sink) -> Self {
        let (mut is_selection_fixed, mut is_assert_mode_fixed) = (false, false);
        if let Sink::Supervisor(link) = &sink {
            let overrides = &link.config.settings;
            (is_selection_fixed, is_assert_mode_fixed) =
                (!overrides.selection.stages.is_empty(), !overrides.asserts);
            settings = apply_overrides(settings, overrides);
            sink.write_entry(CaptureEntry::Catalog(settings.catalog.clone()));
            sink.write_entry(CaptureEntry::Selected(settings.selection.clone()));
        }
        let active_settings = RwLock::new(ActiveSettings { settings, stages: Vec::new(), version: 1 });
        Self(Arc::new(ScopeState {
            active_settings,
            is_selection_fixed,
            is_assert_mode_fixed,
            recorder: Recorder::new(sink),
            subscribers: Mutex::default(),
        }))
    }

    /// Sets the stages and items that later launches trace, with no rebuild. A selection passed to `kernscope run`
    /// takes precedence.
    pub fn select(&self, selection: Selection) {
        if !self.0.is_selection_fixed && self.read_settings().settings.selection != selection {
            self.recorder().record_entry(CaptureEntry::Selected(selection.clone()));
            self.update_settings(|active| active.settings.selection = selection);
            self.notify_subscribers();
        }
    }

    /// Enables or disables `KS_ASSERT` for later launches. `kernscope run --no-asserts` takes precedence.
    pub fn set_asserts(&self, is_enabled: bool) {
        if !self.0.is_assert_mode_fixed {
            self.update_settings(|active| active.settings.asserts = is_enabled);
            self.notify_subscribers();
        }
    }

    /// Returns the value that `KS_SHOW(stage, item)` has in a kernel that is launched now.
    pub fn shows(&self, stage: &str, item: u64) -> bool {
        self.read_settings().settings.selection.shows(stage, item)
    }

    /// Returns the current selection of stages and items.
    pub fn selection(&self) -> Selection {
        self.read_settings().settings.selection.clone()
    }

    /// Returns the number of sample records that a launch keeps for each error.
    pub fn capacity(&self) -> u32 {
        self.read_settings().settings.keep
    }

    #[doc(hidden)]
    pub fn read_settings(&self) -> RwLockReadGuard<'_, ActiveSettings> {
        self.0.active_settings.read()
    }

    /// Whether `other` is a clone of this scope.
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    #[doc(hidden)]
    pub fn subscribe(&self, reports: Arc<dyn SettingsListener>) {
        let mut subscribers = self.0.subscribers.lock();
        subscribers.retain(|subscriber| subscriber.strong_count() > 0);
        subscribers.push(Arc::downgrade(&reports));
    }

    fn notify_subscribers(&self) {
        let subscribers = self.0.subscribers.lock().clone();
        subscribers.iter().filter_map(Weak::upgrade).for_each(|listener| listener.apply_settings());
    }

    /// Modifies the active settings and increments their version. `update` runs under the write lock, so it must not
    /// call a driver.
    #[doc(hidden)]
    pub fn update_settings<T>(&self, update: impl FnOnce(&mut ActiveSettings) -> T) -> T {
        let mut active = self.0.active_settings.write();
        active.version += 1;
        update(&mut active)
    }

    #[doc(hidden)]
    pub fn recorder(&self) -> &Recorder {
        &self.0.recorder
    }
}
