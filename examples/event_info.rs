//! Queries any OpenCL event, with no Kernscope setup.

use kernscope::opencl::event;
use kernscope_examples::{Result, opencl as setup};
use opencl3::event::{CL_COMPLETE, Event, create_user_event, set_user_event_status};

fn main() -> Result {
    let (context, command_queue) = setup::first_device()?;
    let user_event = Event::new(create_user_event(context.get()).map_err(opencl3::error_codes::ClError)?);
    // SAFETY: the event in the wait list is valid.
    let marker = unsafe { command_queue.enqueue_marker_with_wait_list(&[user_event.get()]) }?;
    println!("user event: {}", event::info(&user_event)?);
    println!("waiting for it: {} is {}", event::command_type(&marker)?, event::status(&marker)?);

    set_user_event_status(user_event.get(), CL_COMPLETE).map_err(opencl3::error_codes::ClError)?;
    marker.wait()?;
    println!("afterwards: {}", event::info(&marker)?);
    Ok(())
}
