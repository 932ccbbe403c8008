//! The launches of one queue that have not been collected.

use std::sync::Arc;

use kernscope_core::event::Status;
use parking_lot::Mutex;

use crate::opencl::driver::{self, ApiError, Event};
use crate::opencl::queue_channels::QueueChannels;
use crate::{Backend, Error, InFlightLaunches, NoticeKind, ResultQueue, Scope};

pub(super) struct PendingLaunch {
    pub number: u64,
    pub event: Arc<Event>,
    /// 0 for a kernel with no site.
    pub channel_id: u32,
    /// Its command id in the capture, if no layer records it.
    pub command_id: Option<u64>,
}

pub(super) struct PendingLaunches {
    pub scope: Scope,
    pub queue: driver::Queue,
    pub queue_channels: QueueChannels,
    pub is_in_order: bool,
    /// Whether all launches share one channel, and so report together.
    pub has_supplied_channel: bool,
    pub in_flight: Mutex<InFlightLaunches<PendingLaunch>>,
}

impl PendingLaunches {
    /// Collects the launches that have ended. Returns an error once for each failed launch.
    pub fn collect_completed(&self, result_queue: &mut ResultQueue) -> Result<(), Error> {
        let mut in_flight = self.in_flight.lock();
        let mut query_error = None;
        let poll = |pending: &mut PendingLaunch, _: Option<&PendingLaunch>| {
            pending
                .event
                .get_status()
                .map_err(|error| query_error = Some(error))
                .ok()
                .filter(|status| status.has_ended())
        };
        for (PendingLaunch { event, channel_id, command_id, .. }, status) in in_flight.drain_completed(poll) {
            command_id.inspect(|&id| {
                self.scope.recorder().record_command_end(id, status.into(), event.get_times().ok())
            });
            // SAFETY: the launch has ended, and has been removed from `in_flight`.
            unsafe { self.queue_channels.complete_launch(channel_id, status, Some(result_queue)) }?;
            if status.is_failure() {
                return Err(ApiError { call: "a launch", status }.into());
            }
        }
        query_error.map_or(Ok(()), |error| Err(error.into()))
    }
}

impl Backend for PendingLaunches {
    fn wait_for_launches(&self, launch: Option<u64>) -> Result<(), Error> {
        let in_flight = self.in_flight.lock();
        let is_awaited = |pending: &&PendingLaunch| {
            self.has_supplied_channel || launch.is_none_or(|number| pending.number == number)
        };
        let awaited =
            in_flight.iter().rev().filter(is_awaited).take(if self.is_in_order { 1 } else { usize::MAX });
        let events: Vec<_> = awaited.map(|pending| pending.event.clone()).collect();
        drop(in_flight);
        // A failed launch is reported through its own status when it is collected.
        let wait_results = events.iter().map(|event| event.wait());
        let errors = wait_results.filter_map(Result::err);
        let mut errors =
            errors.filter(|error| error.status != Status::EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST);
        errors.next().map_or(Ok(()), |error| Err(error.into()))
    }

    fn collect_results(&self, result_queue: &mut ResultQueue) -> Result<(), Error> {
        self.collect_completed(result_queue)?;
        // Without a flush, the launches of an application that only polls might never start.
        if self.in_flight.lock().is_empty() { Ok(()) } else { Ok(self.queue.flush()?) }
    }

    fn is_pending(&self, launch: u64) -> bool {
        self.in_flight.lock().iter().any(|pending| self.has_supplied_channel || pending.number == launch)
    }

    fn set_failed(&self, failed: bool) -> Result<(), Error> {
        if failed {
            self.queue_channels.set_error_state()
        } else {
            self.queue_channels.clear_error_state()
        };
        Ok(())
    }
}

impl Drop for PendingLaunches {
    /// Waiting for them here could deadlock behind a user event.
    fn drop(&mut self) {
        let running_count = self.in_flight.get_mut().iter().filter(|pending| pending.channel_id != 0).count();
        if running_count > 0 && self.scope.recorder().link().is_none() {
            let explanation =
                "were still running when their queue was dropped, so their errors were not read";
            self.scope
                .recorder()
                .record_warning(NoticeKind::Unfetched, format!("{running_count} launch(es) {explanation}"));
        }
    }
}
