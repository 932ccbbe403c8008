//! Explains failures that an event caused.

use kernscope_core::event::{CommandType, Status};
use kernscope_runtime::opencl::driver::Event;
use opencl_sys::*;

use super::super::arguments::borrow_slice;
use super::super::call::Call;
use super::super::call_arguments::describe_object;
use super::objects::{find_event, find_queue};
use crate::intercept::common::{Handle, Tracker};

/// Names the element of the wait list `events` that caused `status`.
pub fn explain_events(tracker: &Tracker, status: Status, events: &[cl_event]) -> Option<String> {
    let first_context = events
        .first()
        .and_then(|&first| find_event(tracker, first)?.get_info::<usize>(CL_EVENT_CONTEXT).ok());
    explain_in_context(tracker, status, events, first_context.zip(events.first().copied()))
}

/// `owner` is the context that each event must have, and the object that determines it.
fn explain_in_context(
    tracker: &Tracker,
    status: Status,
    events: &[cl_event],
    owner: Option<(usize, Handle)>,
) -> Option<String> {
    events.iter().enumerate().find_map(|(index, &handle)| {
        let problem = match (status, find_event(tracker, handle)) {
            (Status::INVALID_EVENT | Status::INVALID_EVENT_WAIT_LIST, None) => {
                ", but must be a live event".to_owned()
            }
            (Status::EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST, Some(event)) => {
                format!(
                    ", which ended with {}",
                    event.get_status().ok().filter(|status| status.is_failure())?
                )
            }
            (Status::INVALID_CONTEXT, Some(event)) => {
                let (_, owner) =
                    owner.filter(|(context, _)| event.get_info(CL_EVENT_CONTEXT) != Ok(*context))?;
                format!(", but must share its context with {}", describe_object(tracker, owner)?)
            }
            _ => return None,
        };
        let unknown = if handle.is_null() { "null" } else { "no known object" };
        let event = describe_object(tracker, handle).unwrap_or_else(|| unknown.to_owned());
        Some(format!("element {index} of the wait list is {event}{problem}"))
    })
}

/// # Safety
/// `call` must contain the application's unmodified arguments.
pub unsafe fn explain_wait_list(tracker: &Tracker, call: &Call, status: Status) -> Option<String> {
    if status == Status::INVALID_EVENT_WAIT_LIST && call.wait_list.is_null() != (call.wait_count == 0) {
        let pointer_description = if call.wait_list.is_null() { "null" } else { "not null" };
        return Some(format!(
            "the wait list is {pointer_description}, and its length is {}",
            call.wait_count
        ));
    }
    let context = find_queue(tracker, call.queue).and_then(|queue| queue.get_info(CL_QUEUE_CONTEXT).ok());
    // SAFETY: guaranteed by the caller.
    let events = unsafe { borrow_slice(call.wait_list, call.wait_count) };
    explain_in_context(tracker, status, events, context.zip(Some(call.queue)))
}

pub fn explain_missing_times(event: &Event) -> Option<String> {
    if event.get_info(CL_EVENT_COMMAND_TYPE).map(CommandType) == Ok(CommandType::USER) {
        return Some("a user event has no profiling information".to_owned());
    }
    let status = event.get_status().ok().filter(|&status| status != Status::COMPLETE)?;
    Some(format!("the command's status is {status}, but must be CL_COMPLETE; wait for it first"))
}
