//! The calls through which a channel learns which launches have reported to it.

use std::sync::atomic::AtomicU32;

use kernscope_core::layout::{MAX_LAUNCHES, SNAPSHOT_WORDS};
use kernscope_runtime::cuda::{Handle, IdentifiedLaunch};

use super::launch_log::Root;
use super::stand_in::StandIn;

pub unsafe extern "C" fn register_root(context: Handle, address: u64, snapshots: *const AtomicU32) -> u64 {
    let Some(context) = StandIn::current().and_then(|stand_in| stand_in.get_context(context)) else {
        return 0;
    };
    // SAFETY: the caller keeps the snapshots until it has unregistered the root, which ends their use.
    let snapshots =
        unsafe { std::slice::from_raw_parts(snapshots, (MAX_LAUNCHES * SNAPSHOT_WORDS) as usize) };
    context.launch_log.lock().roots.push(Root { address, snapshots, identified: Vec::new() });
    context.resources.get_markers().map_or(0, |(_, address)| address)
}

pub extern "C" fn unregister_root(context: Handle, address: u64) {
    if let Some(context) = StandIn::get_if_connected().and_then(|stand_in| stand_in.find_context(context)) {
        context.launch_log.lock().roots.retain(|root| root.address != address);
    }
}

pub extern "C" fn take_launch(context: Handle, address: u64, launch: &mut IdentifiedLaunch) -> bool {
    let take = || {
        let log = &mut *StandIn::get_if_connected()?.find_context(context)?.launch_log.lock();
        log.read_snapshots();
        log.roots.iter_mut().find(|root| root.address == address)?.identified.pop()
    };
    take().map(|taken| *launch = taken).is_some()
}
