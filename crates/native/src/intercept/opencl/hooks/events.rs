//! Hooks for events: waits, status queries and user events.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use kernscope_capture::{CaptureEntry, Command, CommandWork, ObjectKind, WaitTarget};
use kernscope_core::event::{CommandState, CommandType, Status};
use kernscope_runtime::opencl::driver::{self, Event};
use opencl_sys::*;

use super::super::arguments::{QueryOutput, borrow_object, borrow_slice};
use super::super::callbacks::EventCallback;
use super::super::explain;
use super::super::misuse::Completion;
use super::super::queue::TrackedQueue;
use crate::intercept::common::Handle;

/// Whether the event's device provides timestamps on a queue without profiling, as Rusticl does.
fn probe_implicit_profiling(event: &Event) -> driver::Result<bool> {
    let queue = event.get_queue()?;
    let marker = queue.get_context()?.create_queue(&queue.get_device()?, 0)?.enqueue_marker()?;
    marker.wait().map(|()| marker.get_times().is_ok())
}

hooks! { |layer, name, next, forward|
    fn clCreateUserEvent(context: Handle, status: *mut i32) -> Handle {
        let context_id = layer.check_object(name, context).map_or(0, |info| info.id.number);
        let event = layer.create_object(name, status, |status| next(context, status), |_| None);
        if !event.is_null() {
            let (id, host_site, work) = (layer.allocate_id(ObjectKind::Event).number, layer.get_host_site(), CommandWork::User { context: context_id });
            let (command_type, waits_for, thread) = (CommandType::USER.into(), Vec::new(), layer.scope.recorder().get_thread_number());
            layer.record_entry(CaptureEntry::Command(Command { id, queue: 0, command_type, work, waits_for, host_site, has_user_reference: true, thread }));
            layer.register_event(event, id, None);
            layer.misuse.add_user_event(id);
            layer.watchdog.start_thread(layer);
            layer.snapshots.has_user_events.store(true, SeqCst);
        }
        event
    }

    fn clSetUserEventStatus(event: Handle, status: i32) -> i32 {
        let info = layer.check_object(name, event);
        // Some drivers run the dependent commands inside this call, and may hang or crash there.
        if let Some(info) = info.as_ref().filter(|info| status <= 0 && !info.has_state()) {
            layer.record_entry(CaptureEntry::Status { id: info.id.number, state: CommandState::Complete });
            layer.misuse.set_user_event(layer, info.id.number);
        }
        let result = forward();
        if let Some(info) = info.filter(|_| result == CL_SUCCESS) {
            layer.record_entry(CaptureEntry::Ended { id: info.id.number, state: Status(status).into(), times: None });
        }
        layer.check_status(name, result, |result| match result {
            Status::INVALID_OPERATION => Some("the event's status was already set, and can be set only once".to_owned()),
            Status::INVALID_VALUE => Some(format!("the status is {status}, but must be CL_COMPLETE or negative")),
            _ => None,
        })
    }

    fn clWaitForEvents(count: u32, events: *const Handle) -> i32 {
        let (mut ids, mut queues) = (Vec::new(), Vec::<Arc<TrackedQueue>>::new());
        for info in borrow_slice(events, count).iter().filter_map(|&event| layer.check_object(name, event)) {
            ids.push(info.id.number);
            let queue = info.downcast_state::<TrackedQueue>();
            queues.extend(queue.filter(|queue| queues.iter().all(|other_queue| other_queue.id != queue.id)));
        }
        queues.iter().for_each(|queue| drop(layer.flush_queue(queue)));
        let awaited_events = borrow_slice(events, count);
        let waits = layer.extend_wait_list(std::ptr::null_mut(), count, events);
        let (count, events) = waits.as_raw();
        let status = layer.run_blocking_call(name, layer.get_host_site(), WaitTarget::Events(ids.clone()), || next(count, events));
        drop(waits);
        queues.iter().for_each(|queue| queue.finish_wait(layer));
        if matches!(status, CL_SUCCESS | CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST) {
            layer.misuse.record_completion(layer, if ids.len() == awaited_events.len() { Completion::Events(&ids) } else { Completion::UnknownEvent });
        }
        layer.check_status(name, status, |status| explain::explain_events(layer, status, awaited_events))
    }

    fn clGetEventInfo(event: Handle, param_name: u32, capacity: usize, value: Handle, size: *mut usize) -> i32 {
        let info = layer.check_object(name, event);
        let (id, output) = (info.as_ref().map(|info| info.id.number), QueryOutput::new(capacity, value, size));
        let queue = info.and_then(|info| info.downcast_state::<TrackedQueue>());
        let status = match (param_name, id, queue) {
            (CL_EVENT_COMMAND_EXECUTION_STATUS, Some(id), queue) => {
                // A launch ends with the reads of its snapshot.
                let status = output.update_value(forward(), |execution_status: i32| {
                    if execution_status == CL_COMPLETE && layer.find_final_read(event).is_some() { CL_RUNNING } else { execution_status }
                });
                match (output.read_value(status).map(Status), &queue) {
                    (Some(execution_status), _) if !execution_status.has_ended() => {
                        let latest_query = Some((name, id, layer.get_host_site()));
                        queue.as_ref().map_or(&layer.watchdog.user_event_detector, |queue| &queue.poll_detector).lock().latest_query = latest_query;
                    }
                    (Some(_), Some(queue)) if queue.in_order => queue.poll_completed_commands(layer),
                    _ => {}
                }
                status
            }
            (CL_EVENT_REFERENCE_COUNT, Some(id), Some(queue)) => {
                queue.release_idle_references(layer);
                output.update_value(forward(), |count: u32| count.saturating_sub(queue.has_pending_event(id).into()).max(1))
            }
            (CL_EVENT_COMMAND_QUEUE | CL_EVENT_CONTEXT, ..) => output.mark_handle_borrowed(layer, forward()),
            _ => forward(),
        };
        if param_name == CL_EVENT_COMMAND_EXECUTION_STATUS && output.read_value(status).is_some_and(|status| Status(status).has_ended()) {
            layer.misuse.record_completion(layer, Completion::from_event(&id));
        }
        layer.check_query(name, status, capacity, |size| next(event, param_name, 0, std::ptr::null_mut(), size))
    }

    fn clGetEventProfilingInfo(event: Handle, param_name: u32, capacity: usize, value: Handle, size: *mut usize) -> i32 {
        let info = layer.check_object(name, event);
        let id = info.as_ref().map(|info| info.id.number);
        if let Some(queue) = info.and_then(|info| info.downcast_state::<TrackedQueue>())
            && queue.original_properties.is_some()
            && !*queue.is_always_profiled.get_or_init(|| probe_implicit_profiling(&borrow_object(event)) == Ok(true))
        {
            let explanation = "the event's queue was created without CL_QUEUE_PROFILING_ENABLE";
            return layer.check_status(name, CL_PROFILING_INFO_NOT_AVAILABLE, |_| Some(explanation.to_owned()));
        }
        match forward() {
            CL_SUCCESS => {
                // Only a complete command has timestamps.
                layer.misuse.record_completion(layer, Completion::from_event(&id));
                CL_SUCCESS
            }
            CL_PROFILING_INFO_NOT_AVAILABLE => layer.check_status(name, CL_PROFILING_INFO_NOT_AVAILABLE, |_| explain::explain_missing_times(&borrow_object(event))),
            status => layer.check_query(name, status, capacity, |size| next(event, param_name, 0, std::ptr::null_mut(), size)),
        }
    }

    fn clSetEventCallback(event: Handle, trigger_status: i32, callback: Option<EventCallback>, data: Handle) -> i32 {
        let event_id = layer.check_object(name, event).map(|info| info.id.number);
        // The callback receives the event, and may use it after the application's last release.
        layer.mark_permanently_borrowed(event);
        let register = |callback, data| {
            if trigger_status == CL_COMPLETE && layer.defer_callback(event, callback, data) { CL_SUCCESS } else { next(event, trigger_status, Some(callback), data) }
        };
        let status = callback.map_or_else(forward, |callback| layer.register_callback(event_id, callback, data, register));
        layer.check_status(name, status, |_| None)
    }
}
