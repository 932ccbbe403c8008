//! The arguments that calls of one kind share.

use kernscope_core::event::CommandType;
use opencl_sys::cl_event;

use crate::intercept::common::Handle;

/// The arguments common to all enqueue calls.
#[derive(Clone, Copy)]
pub struct Call {
    pub name: &'static str,
    pub kind: CommandType,
    pub queue: Handle,
    pub wait_count: u32,
    pub wait_list: *const cl_event,
    /// The application's output pointer for the event, or null.
    pub event: *mut cl_event,
}

/// A launch's NDRange, as the application passed it.
#[derive(Clone, Copy)]
pub struct NdRange<'a> {
    pub dimension_count: u32,
    pub offset: &'a [usize],
    pub global: &'a [usize],
    pub local: &'a [usize],
}
