//! Queries on any `cl_event`. They need no setup, and do not retain the event.

use kernscope_core::event::{Api, CommandType, Status, Times};
use opencl_sys::*;

use super::handle::{Handle, with_object};
use crate::opencl::driver::kind::Event;
use crate::{Error, EventInfo};

/// The address of the event's queue. A user event has none.
pub fn queue(event: &impl Handle<Event>) -> Result<Option<usize>, Error> {
    with_object(event, |event| event.get_info(CL_EVENT_COMMAND_QUEUE))
        .map(|queue| (queue != 0).then_some(queue))
}

/// The address of the event's context.
pub fn context(event: &impl Handle<Event>) -> Result<usize, Error> {
    with_object(event, |event| event.get_info(CL_EVENT_CONTEXT))
}

/// The type of the event's command.
pub fn command_type(event: &impl Handle<Event>) -> Result<CommandType, Error> {
    with_object(event, |event| event.get_info(CL_EVENT_COMMAND_TYPE)).map(CommandType)
}

/// The execution status. A failed command gives `Ok` with its negative code; `Err` means that the query failed.
pub fn status(event: &impl Handle<Event>) -> Result<Status, Error> {
    with_object(event, |event| event.get_status())
}

/// The driver's reference count, which may include its internal references.
pub fn references(event: &impl Handle<Event>) -> Result<u32, Error> {
    with_object(event, |event| event.get_info(CL_EVENT_REFERENCE_COUNT))
}

/// The profiling times. `None` for a user event, an incomplete command, or a queue without profiling.
pub fn times(event: &impl Handle<Event>) -> Result<Option<Times>, Error> {
    with_object(event, |event| match event.get_times() {
        Err(error) if error.status == Status::PROFILING_INFO_NOT_AVAILABLE => Ok(None),
        times => times.map(Some),
    })
}

/// The results of all the queries in this module.
pub fn info(event: &impl Handle<Event>) -> Result<EventInfo, Error> {
    let status = status(event)?;
    Ok(EventInfo {
        api: Api::OpenCl,
        queue: queue(event)?,
        context: context(event)?,
        command_type: command_type(event)?,
        status,
        references: Some(references(event)?),
        times: if status == Status::COMPLETE { times(event)? } else { None },
    })
}
