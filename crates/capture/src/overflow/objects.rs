//! Objects and commands after the size limit. The inputs of leak and hang analysis are kept: live objects and
//! incomplete commands.

use std::collections::{BTreeMap, VecDeque};

use kernscope_core::event::CommandState;
use rustc_hash::FxHashSet;

use crate::{Callback, CaptureEntry, NoticeKind, ObjectId, ObjectKind};

/// Further live objects of one kind and host site are only counted.
const MAX_OBJECTS_PER_SITE: u64 = 256;

/// The latest entry of each kind for one object.
#[derive(Default)]
struct ObjectState {
    creation: Option<CaptureEntry>,
    references: Option<CaptureEntry>,
    status: Option<CaptureEntry>,
    name: Option<CaptureEntry>,
    /// The sum of the changes at each host site.
    reference_changes: BTreeMap<u32, i64>,
}

impl ObjectState {
    /// Whether the object was created and released after the size limit, and has no failure to report.
    fn can_discard(&self) -> bool {
        let is_released = |has_user_reference: bool| match self.references {
            Some(CaptureEntry::References { count, .. }) => count == 0,
            _ => !has_user_reference,
        };
        match (&self.creation, &self.status) {
            (Some(CaptureEntry::Command(_)), Some(CaptureEntry::Rejected { .. })) => true,
            (
                Some(CaptureEntry::Command(command)),
                Some(CaptureEntry::Ended { state: CommandState::Complete, .. }),
            ) => is_released(command.has_user_reference),
            (Some(CaptureEntry::Created { .. }), _) => is_released(true),
            _ => false,
        }
    }

    /// The host site and the size of a live object that no analysis needs more of.
    fn get_summary(&self) -> Option<(u32, u64)> {
        match (self.creation.as_ref()?, &self.status) {
            (CaptureEntry::Created { host_site, bytes, .. }, _) => Some((*host_site, *bytes)),
            (
                CaptureEntry::Command(command),
                Some(CaptureEntry::Ended { state: CommandState::Complete, .. }),
            ) => Some((command.host_site, 0)),
            _ => None,
        }
    }

    fn list_retained_objects(&self) -> Vec<ObjectId> {
        match &self.creation {
            Some(CaptureEntry::Created { retained_objects, .. }) => retained_objects.clone(),
            Some(CaptureEntry::Command(command)) => {
                vec![ObjectId { kind: ObjectKind::Queue, number: command.queue }]
            }
            _ => Vec::new(),
        }
    }
}

#[derive(Default)]
pub(super) struct ObjectOverflow {
    /// The last command that was written before the limit.
    pub last_written_command: u64,
    objects: BTreeMap<ObjectId, ObjectState>,
    flushes: BTreeMap<u64, u64>,
    /// The entries of each callback that has not ended, or that was registered before the limit.
    callbacks: BTreeMap<u64, Vec<CaptureEntry>>,
    dropped_command_count: u64,
    /// The number of completed commands that `--recent-events` keeps, or 0.
    pub recent_capacity: usize,
    /// By id, in order of completion.
    recent_commands: VecDeque<(ObjectId, ObjectState)>,
    evicted_command_count: u64,
}

impl ObjectOverflow {
    /// Returns false if `entry` is not about an object or a command.
    #[inline]
    pub fn try_buffer_entry(&mut self, entry: &CaptureEntry) -> bool {
        match entry {
            CaptureEntry::Command(command) => {
                self.update_object(ObjectId::event(command.id), entry, |state| &mut state.creation)
            }
            CaptureEntry::Created { object, .. } => {
                self.update_object(*object, entry, |state| &mut state.creation)
            }
            CaptureEntry::References { object, .. } => {
                self.update_object(*object, entry, |state| &mut state.references)
            }
            CaptureEntry::Ended { id, .. } | CaptureEntry::Rejected { id } => {
                self.update_object(ObjectId::event(*id), entry, |state| &mut state.status);
            }
            CaptureEntry::Status { id, .. } => match self.objects.get(&ObjectId::event(*id)) {
                Some(ObjectState { status: Some(CaptureEntry::Ended { .. }), .. }) => {}
                // A late status for a command that was already discarded.
                None if *id > self.last_written_command => {}
                _ => self.update_object(ObjectId::event(*id), entry, |state| &mut state.status),
            },
            CaptureEntry::Flushed { queue, last } => drop(self.flushes.insert(*queue, *last)),
            CaptureEntry::ObjectName { object, .. } => {
                self.update_object(*object, entry, |state| &mut state.name)
            }
            CaptureEntry::ReferenceChange { object, host_site, delta } => {
                *self.objects.entry(*object).or_default().reference_changes.entry(*host_site).or_default() +=
                    delta
            }
            CaptureEntry::CallbackRegistered(Callback { id, .. })
            | CaptureEntry::CallbackStarted { id, .. }
            | CaptureEntry::CallbackEnded { id } => {
                let entries = self.callbacks.entry(*id).or_default();
                entries.push(entry.clone());
                if let [CaptureEntry::CallbackRegistered(_), .., CaptureEntry::CallbackEnded { .. }] =
                    entries[..]
                {
                    self.callbacks.remove(id);
                }
            }
            _ => return false,
        }
        true
    }

    fn update_object(
        &mut self,
        object: ObjectId,
        entry: &CaptureEntry,
        select_field: fn(&mut ObjectState) -> &mut Option<CaptureEntry>,
    ) {
        let state = self.objects.entry(object).or_default();
        *select_field(state) = Some(entry.clone());
        if !state.can_discard() {
            return;
        }

        let state = self.objects.remove(&object).unwrap_or_default();
        let was_enqueued =
            object.kind == ObjectKind::Event && !matches!(entry, CaptureEntry::Rejected { .. });
        if was_enqueued && self.recent_capacity > 0 {
            if self.recent_commands.len() == self.recent_capacity {
                self.recent_commands.pop_front();
                self.evicted_command_count += 1;
            }
            self.recent_commands.push_back((object, state));
        } else {
            self.dropped_command_count += u64::from(was_enqueued);
        }
    }

    /// The buffered entries, and the number of commands that were dropped.
    pub fn into_entries(mut self) -> (Vec<CaptureEntry>, u64) {
        // Leak analysis takes a retained object that has no entry for one that the program released.
        let retained =
            FxHashSet::from_iter(self.objects.values().flat_map(ObjectState::list_retained_objects));
        let mut entries = Vec::new();
        let mut totals = BTreeMap::<(ObjectKind, u32), (u64, u64)>::new();
        self.objects.extend(self.recent_commands);
        for (object, state) in self.objects {
            let can_omit =
                object.kind != ObjectKind::Context && !retained.contains(&object) && !state.can_discard();
            if let Some((host_site, bytes)) = state.get_summary().filter(|_| can_omit) {
                let (count, omitted_bytes) = totals.entry((object.kind, host_site)).or_default();
                *count += 1;
                if *count > MAX_OBJECTS_PER_SITE {
                    *omitted_bytes = omitted_bytes.saturating_add(bytes);
                    self.dropped_command_count += u64::from(object.kind == ObjectKind::Event);
                    continue;
                }
            }
            entries.extend([state.creation, state.name].into_iter().flatten());
            let changes = state.reference_changes.into_iter();
            entries.extend(changes.map(|(host_site, delta)| CaptureEntry::ReferenceChange {
                object,
                host_site,
                delta,
            }));
            entries.extend([state.references, state.status].into_iter().flatten());
        }
        entries.extend(self.callbacks.into_values().flatten());

        for ((kind, host_site), (count, bytes)) in totals {
            if let count @ 1.. = count.saturating_sub(MAX_OBJECTS_PER_SITE) {
                entries.push(CaptureEntry::OmittedObjects { kind, host_site, count, bytes });
            }
        }
        entries.extend(self.flushes.into_iter().map(|(queue, last)| CaptureEntry::Flushed { queue, last }));
        if let count @ 1.. = self.evicted_command_count {
            let message = format!(
                "{count} earlier commands were not stored, by --recent-events, and are in no table of times"
            );
            entries.push(CaptureEntry::Notice(NoticeKind::Dropped.with_message(message)));
        }
        (entries, self.dropped_command_count)
    }
}

#[cfg(test)]
mod tests {
    use kernscope_core::event::CommandType;

    use super::*;
    use crate::{Command, CommandWork};

    #[test]
    fn a_command_from_before_the_limit_keeps_its_latest_status() {
        let command = |id| {
            let (command_type, work, waits_for) = (CommandType::MARKER.into(), CommandWork::None, Vec::new());
            CaptureEntry::Command(Command {
                id,
                queue: 1,
                command_type,
                work,
                waits_for,
                host_site: 0,
                has_user_reference: false,
                thread: 1,
            })
        };
        let [running, late] = [1, 2].map(|id| CaptureEntry::Status { id, state: CommandState::Running });
        let mut overflow = ObjectOverflow { last_written_command: 1, ..ObjectOverflow::default() };
        for entry in [
            &running,
            &command(2),
            &CaptureEntry::Ended { id: 2, state: CommandState::Complete, times: None },
            &late,
        ] {
            assert!(overflow.try_buffer_entry(entry));
        }
        assert_eq!(overflow.into_entries().0, [running]);
    }
}
