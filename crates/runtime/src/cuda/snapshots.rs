//! A root's registration with the stand-in driver, which identifies the launches that report to it.

use std::sync::{Arc, Weak};

use kernscope_capture::link::Memory;
use kernscope_core::Launch;
use kernscope_core::layout::{MAX_LAUNCHES, SNAPSHOT_WORDS};

use crate::Error;
use crate::cuda::context::Context;
use crate::cuda::memory::MappedMemory;
use crate::cuda::stand_in::{IdentifiedLaunch, StandInTable};

pub(crate) struct RootRegistration {
    stand_in: &'static StandInTable,
    context: Context,
    root: u64,
    /// Where each launch that reports copies the progress markers.
    snapshots: MappedMemory,
    markers_address: u64,
}

impl RootRegistration {
    /// `None` if there is no stand-in. The context must be current.
    pub fn new(context: Context, root: u64) -> Result<Option<Self>, Error> {
        let Some(stand_in) = context.driver.stand_in else { return Ok(None) };
        let memory = Memory::new_for_device((MAX_LAUNCHES * SNAPSHOT_WORDS) as usize)
            .map_err(|error| Error::Channel(error.to_string()))?;
        let snapshots = MappedMemory::new(context, Arc::new(memory))?;
        // SAFETY: the memory is freed only after `drop` has unregistered it.
        let markers_address =
            unsafe { (stand_in.register_root)(context.handle, root, snapshots.memory.as_atomics().as_ptr()) };
        Ok(Some(Self { stand_in, context, root, snapshots, markers_address }))
    }

    /// The root's `markers` and `snapshots`.
    pub fn get_root_fields(&self) -> [u64; 2] {
        [self.markers_address, self.snapshots.address]
    }

    /// The launches that have been identified since the last call, by key.
    pub fn take_launches(&self) -> impl Iterator<Item = (u64, (Launch, Weak<()>))> {
        std::iter::from_fn(|| {
            let mut launch = IdentifiedLaunch::default();
            (self.stand_in.take_launch)(self.context.handle, self.root, &mut launch).then_some(launch)
        })
        .map(|IdentifiedLaunch { key, number, kernel, host_site }| {
            (key, (Launch { number, kernel, host_site, ..Launch::default() }, Weak::new()))
        })
    }
}

impl Drop for RootRegistration {
    fn drop(&mut self) {
        (self.stand_in.unregister_root)(self.context.handle, self.root);
    }
}
