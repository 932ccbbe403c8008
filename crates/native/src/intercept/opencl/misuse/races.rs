//! Finds two commands that access one allocation in no defined order.

use std::sync::Arc;

use kernscope_capture::ObjectId;

use super::access::{Accessor, Region, is_conflict};
use super::order::{ANY_GATE, Clock, CommandOrder, Point, Stamp};
use super::reporter::{Finding, Reporter};
use crate::intercept::common::Tracker;

/// An allocation remembers this many accesses that the program has not waited for.
const MAX_ACCESSES: usize = 16;
const MAX_DEFERRED_RACES: usize = 1024;

#[derive(Clone)]
pub struct Access {
    pub point: Point,
    /// Set if a user event held the command back when it was enqueued.
    pub gated_clock: Option<Arc<Clock>>,
    pub queue: u64,
    pub host_site: u32,
    pub region: Region,
    pub accessor: Accessor,
}

impl Access {
    /// Whether a command that conflicts with `earlier` also conflicts with this.
    #[inline]
    fn supersedes(&self, earlier: &Self) -> bool {
        self.region == earlier.region
            && match (&self.accessor, &earlier.accessor) {
                (Accessor::Transfer { is_write, .. }, Accessor::Transfer { is_write: was_write, .. }) => {
                    is_write >= was_write
                }
                (
                    Accessor::Kernel { signature, index, .. },
                    Accessor::Kernel { signature: other, index: other_index, .. },
                ) => Arc::ptr_eq(signature, other) && index == other_index,
                _ => false,
            }
    }
}

/// The earlier access and the later one.
pub struct Race {
    pub object: ObjectId,
    pub accesses: [Access; 2],
}

/// Adds `access`, of the command `stamp`, to `accesses`. Returns the latest earlier one that it races with.
#[inline]
pub fn add_access(
    accesses: &mut Vec<Access>,
    access: Access,
    stamp: &Stamp,
    order: &CommandOrder,
) -> Option<[Access; 2]> {
    let mut race = None;
    accesses.retain(|earlier| {
        if order.is_complete(earlier.point) {
            return false;
        }
        if stamp.follows(earlier.point) {
            return !access.supersedes(earlier);
        }
        if access.region.overlaps(&earlier.region)
            && is_conflict(access.accessor.get_use(), earlier.accessor.get_use())
        {
            race = Some([earlier.clone(), access.clone()]);
        }
        true
    });

    if accesses.len() == MAX_ACCESSES {
        accesses.remove(0);
    }
    accesses.push(access);
    race
}

impl Race {
    fn report(&self, tracker: &Tracker, reporter: &mut Reporter) {
        let Self { object: ObjectId { kind, number }, accesses: [earlier, later] } = self;
        let finding =
            Finding { name: "UnorderedAccess", host_site: later.host_site, related_site: earlier.host_site };
        reporter.report(tracker, finding, 1, || {
            let queues = match (earlier.queue, later.queue) {
                (earlier, later) if earlier == later => format!("both are on out-of-order queue {later}"),
                (earlier, later) => format!("they are on queues {later} and {earlier}"),
            };
            format!(
                "two commands use {kind} {number} with no order between them; {queues}\nhere, {}\nearlier, {}\nhelp: put the earlier command's event in this one's wait list, or wait for it first",
                later.accessor.describe(),
                earlier.accessor.describe()
            )
        });
    }
}

/// The program can order a command that waits for a user event, by setting that event after the other has completed. So
/// such a race is kept, with the user events of each access, until all of them are set.
#[derive(Default)]
pub struct DeferredRaces(Vec<(Race, [Vec<u64>; 2])>);

impl DeferredRaces {
    #[cold]
    pub fn report_or_defer(
        &mut self,
        race: Race,
        order: &CommandOrder,
        tracker: &Tracker,
        reporter: &mut Reporter,
    ) {
        let list_gates =
            |access: &Access| access.gated_clock.as_ref().map(|clock| order.list_unset_gates(clock));
        let gates = race.accesses.each_ref().map(|access| list_gates(access).unwrap_or_default());
        if gates.iter().all(Vec::is_empty) {
            race.report(tracker, reporter);
        } else if self.0.len() < MAX_DEFERRED_RACES && !gates.iter().any(|gates| gates.contains(&ANY_GATE)) {
            self.0.push((race, gates));
        }
    }

    pub fn set_user_event(
        &mut self,
        id: u64,
        order: &CommandOrder,
        tracker: &Tracker,
        reporter: &mut Reporter,
    ) {
        self.0.retain_mut(|(race, gates)| {
            if (0..2)
                .any(|side| gates[side].contains(&id) && order.is_complete(race.accesses[1 - side].point))
            {
                return false;
            }
            gates.iter_mut().for_each(|gates| gates.retain(|&gate| gate != id));
            let is_decided = gates.iter().all(Vec::is_empty);
            if is_decided {
                race.report(tracker, reporter);
            }
            !is_decided
        });
    }
}
