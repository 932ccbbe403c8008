//! Checks the memory accesses of one command.

use kernscope_capture::ObjectId;
use kernscope_opencl_c::MemoryUse;

use super::access::{Accessor, Region, has_overlap};
use super::memory::{Allocation, MemoryObject};
use super::order::{CommandOrder, Stamp, Submission};
use super::races::{self, Access, Race};
use super::reporter::{Finding, Reporter};
use crate::intercept::common::Tracker;

/// Each rule is reported at most once for a command.
pub struct CommandCheck<'a> {
    pub tracker: &'a Tracker,
    pub reporter: &'a mut Reporter,
    pub order: &'a CommandOrder,
    pub submission: &'a Submission<'a>,
    pub stamp: &'a Stamp,
    pub race: Option<Race>,
    pub has_mapped_access: bool,
}

impl CommandCheck<'_> {
    /// The specification forbids the access wherever in the object the mapped region is.
    #[inline]
    pub fn check_mappings(&mut self, object: &MemoryObject, allocation: &Allocation, accessor: &Accessor) {
        // Behind a user event, the command may begin after an unmap on another queue.
        if allocation.mapped_objects.is_empty()
            || self.has_mapped_access
            || !self.order.list_unset_gates(&self.stamp.clock).is_empty()
        {
            return;
        }
        let mut mapped_objects = allocation
            .mapped_objects
            .iter()
            .filter(|mapped| !mapped.is_gated && has_overlap(&mapped.bytes, &object.bytes));
        let get_allowed_use = |is_write| if is_write { MemoryUse::Unused } else { MemoryUse::Read };
        let Some(mapped) =
            mapped_objects.find(|mapped| accessor.get_use() > get_allowed_use(mapped.is_write))
        else {
            return;
        };

        self.has_mapped_access = true;
        let finding = Finding {
            name: "AccessWhileMapped",
            host_site: self.submission.host_site,
            related_site: mapped.host_site,
        };
        self.reporter.report(self.tracker, finding, 1, || {
            let ObjectId { kind, number } = object.id;
            let purpose = if mapped.is_write { "writing" } else { "reading" };
            format!(
                "{kind} {number} is still mapped for {purpose}, and {}\nhelp: call clEnqueueUnmapMemObject before this command",
                accessor.describe()
            )
        });
    }

    #[inline]
    pub fn check_order(
        &mut self,
        object: ObjectId,
        allocation: &mut Allocation,
        region: Region,
        accessor: Accessor,
    ) {
        let (&Submission { queue, host_site, .. }, Stamp { point, clock }) = (self.submission, self.stamp);
        let gated_clock = (!clock.gates.is_empty()).then(|| clock.clone());
        let access = Access { point: *point, gated_clock, queue, host_site, region, accessor };
        if let Some(accesses) = races::add_access(&mut allocation.accesses, access, self.stamp, self.order) {
            self.race.get_or_insert(Race { object, accesses });
        }
    }
}
