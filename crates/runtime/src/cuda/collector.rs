//! Waits for a context's launches, and collects its channel.

use std::any::Any;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use kernscope_core::ReadbackState;
use parking_lot::{Mutex, MutexGuard, ReentrantMutex, ReentrantMutexGuard};

use crate::cuda::context::Context;
use crate::cuda::driver::{Driver, Owner};
use crate::cuda::transport::GpuTransport;
use crate::{Backend, ChannelTransport, DoubleBufferedChannel, Error, ResultQueue, Scope};

pub(crate) type GpuChannel = DoubleBufferedChannel<GpuTransport>;

pub(crate) struct Collector {
    pub context: Context,
    pub channel: Mutex<GpuChannel>,
    /// Keeps marked launches and markers in the order in which they are counted. It is taken before `channel`.
    launch_order: &'static ReentrantMutex<()>,
    /// Set by a wait, whose launches must be collected even if other threads have made more since.
    is_awaited: AtomicBool,
    /// The address of each module's root pointer, with the owner that keeps the module loaded.
    pub modules: Mutex<Vec<(u64, Box<dyn Any + Send>)>>,
    /// It must be dropped last.
    pub owner: Owner,
}

/// Removes the marked launches that have completed and reported nothing.
pub(crate) fn prune_launches(channel: &mut GpuChannel) {
    let registered_keys = channel.list_registered_launches();
    channel.transport.launches.prune_launches(&registered_keys);
}

impl Collector {
    pub fn new(scope: &Scope, context: Context, owner: Owner) -> Result<Self, Error> {
        let channel =
            context.enter(|_| GpuChannel::open(scope, GpuTransport::new(scope, context, owner.clone())?))?;
        Ok(Self {
            context,
            channel: Mutex::new(channel),
            // A guard crosses the C interface, so it can borrow nothing.
            launch_order: Box::leak(Box::default()),
            is_awaited: AtomicBool::new(false),
            modules: Mutex::default(),
            owner,
        })
    }

    /// A launch can block, so this times out. Continuing without the lock may leave a launch unidentified, but never
    /// deadlocks.
    pub fn lock_launch_order(&self) -> Option<ReentrantMutexGuard<'static, ()>> {
        self.launch_order.try_lock().or_else(|| self.launch_order.try_lock_for(Duration::from_millis(20)))
    }

    /// Lets every marked launch so far be identified once the context is idle.
    fn close_marker_interval(&self) {
        if let Some(_order) = self.lock_launch_order() {
            // A failed context returns the error again at the next call.
            self.context.enter(|_| self.channel.lock().transport.launches.close_marker_interval()).ok();
        }
    }

    /// The context must be current.
    fn collect_if_due(&self, result_queue: &mut ResultQueue) -> Result<(), Error> {
        let mut channel = self.channel.lock();
        let is_awaited = self.is_awaited.swap(false, SeqCst);
        channel.transport.launches.poll_completed_launches();
        let is_idle = channel.transport.launches.is_idle();
        if is_awaited || is_idle {
            prune_launches(&mut channel);
        }
        if !(channel.is_stale() || channel.is_dirty() && (is_awaited || is_idle)) {
            return Ok(());
        }

        // A running kernel may be waiting for a launch that another thread has yet to make, which needs the lock.
        MutexGuard::unlocked(&mut channel, || self.context.driver.synchronize().ok());
        // Earlier launches must complete with the channel and the settings that they started with.
        match self.context.driver.synchronize() {
            Err(error) if !channel.transport.has_failed() => return Err(error),
            _ => channel.transport.launches.poll_completed_launches(),
        }
        channel.collect_results(result_queue)
    }

    /// Reads the channel for the last time.
    pub fn close_channel(&self, result_queue: &mut ResultQueue) {
        let channel = &mut *self.channel.lock();
        // If the context no longer exists, only host memory can be read.
        let closed = self.context.enter(|_| {
            channel.transport.launches.poll_completed_launches();
            channel.close(result_queue, ReadbackState::Interrupted)
        });
        closed.or_else(|_| channel.close(result_queue, ReadbackState::HostOnly)).ok();
    }
}

impl Backend for Collector {
    fn wait_for_launches(&self, launch: Option<u64>) -> Result<(), Error> {
        let events =
            launch.and_then(|number| self.channel.lock().transport.launches.find_in_flight(number).cloned());
        let wait_result = self.context.enter(|driver| {
            events.map_or(Ok(()), |events| events.end.synchronize())?;
            // Only a collection shows which launch has reported, and a collection waits for every stream.
            let needs_context_sync = launch.is_none() || self.channel.lock().is_dirty();
            if needs_context_sync { driver.synchronize() } else { Ok(()) }
        });
        self.is_awaited.store(true, SeqCst);

        wait_result?;
        if self.channel.lock().is_closed() {
            return Err(Error::Channel("the channel was closed when the GPU failed or was reset".to_owned()));
        }
        Ok(())
    }

    fn collect_results(&self, result_queue: &mut ResultQueue) -> Result<(), Error> {
        let needs_identification = {
            let channel = self.channel.lock();
            let needs_identification = channel.is_dirty() || channel.is_stale();
            if !needs_identification && channel.transport.launches.is_idle() {
                self.is_awaited.store(false, SeqCst);
                return Ok(());
            }
            needs_identification
        };
        if needs_identification {
            self.close_marker_interval();
        }

        match self.context.enter(|_| Ok(self.collect_if_due(result_queue))) {
            Ok(collected) => collected,
            Err(reset_error) => {
                self.channel.lock().close(result_queue, ReadbackState::HostOnly).and(Err(reset_error))
            }
        }
    }

    fn is_pending(&self, launch: u64) -> bool {
        let channel = self.channel.lock();
        let launches = &channel.transport.launches;
        launches.find_in_flight(launch).is_some() || channel.is_dirty() && !launches.is_idle()
    }

    fn set_failed(&self, failed: bool) -> Result<(), Error> {
        let channel = self.channel.lock();
        if channel.is_closed() || !(failed || channel.transport.may_have_failed) {
            return Ok(());
        }
        drop(channel);

        // Earlier launches must not observe the change.
        self.context.enter(|driver| {
            driver.synchronize().and_then(|()| self.channel.lock().transport.set_failed(failed))
        })
    }

    fn close(&self, result_queue: &mut ResultQueue) {
        self.close_marker_interval();
        self.wait_for_launches(None).ok();
        self.close_channel(result_queue);
    }
}

impl Drop for Collector {
    /// Kernels that run later find no channel, and report nothing.
    fn drop(&mut self) {
        let stream = self.channel.get_mut().transport.stream.clone();
        // SAFETY: each address is that of a pointer in a module that is still loaded.
        let unbind = |(address, _): &(u64, _)| unsafe { stream.write_at(*address, &[0; 2]) };
        // After the synchronization, no kernel uses the memory that is about to be freed.
        let unbind_all =
            |driver: &Driver| self.modules.get_mut().iter().try_for_each(unbind).and(driver.synchronize());
        self.context.enter(unbind_all).ok();
    }
}
