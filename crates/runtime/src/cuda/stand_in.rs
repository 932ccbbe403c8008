//! The interface between this library and the stand-in driver of `kernscope run`, which may be another copy of it.
//!
//! The stand-in records every command, so under it this library records none, and calls the real driver directly.

use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicU32;

use kernscope_capture::link::ADDRESS_VARIABLE;
use kernscope_core::layout::PROTOCOL_VERSION;
use libloading::Library;

use crate::cuda::driver::Handle;

/// What `cuGetExportTable` takes to return a [`StandInTable`]. The stand-in can export nothing that the driver lacks.
pub const STAND_IN_TABLE_ID: [u8; 16] = {
    let mut id = *b"kernscope table\0";
    id[15] = PROTOCOL_VERSION as u8;
    id
};

/// A launch that has reported, with its capture ids.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct IdentifiedLaunch {
    /// What the launch registered itself under.
    pub key: u64,
    /// The launch number.
    pub number: u64,
    /// The id of the kernel name.
    pub kernel: u32,
    /// The id of the call site.
    pub host_site: u32,
}

/// The stand-in's functions. A `root` is the device address of a `struct ks_root`.
#[repr(C)]
pub struct StandInTable {
    /// Returns the `dlopen` handle of the real driver.
    pub get_driver: extern "C" fn() -> *mut c_void,
    /// Gives the thread's next launch this number, or withdraws the announcement if it is 0.
    pub announce_launch: extern "C" fn(number: u64),
    /// Returns the device address of the context's progress markers, or 0. `snapshots` must be the root's, and stay
    /// valid until it is unregistered.
    pub register_root: unsafe extern "C" fn(context: Handle, root: u64, snapshots: *const AtomicU32) -> u64,
    /// Ends all use of the root.
    pub unregister_root: extern "C" fn(context: Handle, root: u64),
    /// Takes one of the launches that have reported to `root`, and returns false if there is none.
    pub take_launch: extern "C" fn(context: Handle, root: u64, launch: &mut IdentifiedLaunch) -> bool,
}

/// Returns the table of `library`, if that is the stand-in.
pub(crate) fn find_stand_in(library: &Library) -> Option<&'static StandInTable> {
    type GetExportTable = unsafe extern "C" fn(&mut Option<&'static StandInTable>, &[u8; 16]) -> c_int;
    std::env::var_os(ADDRESS_VARIABLE)?;
    let mut table = None;
    // SAFETY: the function has this signature. A real driver fails for an unknown id, and the stand-in's table is static.
    let status =
        unsafe { library.get::<GetExportTable>("cuGetExportTable").ok()?(&mut table, &STAND_IN_TABLE_ID) };
    table.filter(|_| status == 0)
}

/// Has the stand-in record the thread's next launch under the library's number, until it is dropped.
pub(crate) struct Announcement(&'static StandInTable);

impl Announcement {
    pub fn new(stand_in: &'static StandInTable, launch_number: u64) -> Self {
        (stand_in.announce_launch)(launch_number);
        Self(stand_in)
    }
}

impl Drop for Announcement {
    fn drop(&mut self) {
        (self.0.announce_launch)(0);
    }
}
