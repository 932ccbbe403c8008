//! One context with its channel, as the library and the C interface use it.

use std::any::Any;
use std::ops::Deref;
use std::sync::Arc;

use kernscope_core::ReadbackState;
use parking_lot::ReentrantMutexGuard;

use crate::cuda::collector::{Collector, prune_launches};
use crate::cuda::context::Context;
use crate::cuda::driver::{Driver, Handle, Owner, Vendor};
use crate::cuda::events::LaunchEvent;
use crate::cuda::exit;
use crate::cuda::launches::PreparedLaunch;
use crate::cuda::stand_in::Announcement;
use crate::{Error, NoticeKind, Reports, ResultToken, Scope};

/// `CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES` and `cudaErrorLaunchOutOfResources`.
const LAUNCH_OUT_OF_RESOURCES: i32 = 701;

/// A submitted CUDA or HIP launch. Its records are reserved for it while this handle exists.
pub type Launch = crate::Launch<LaunchEvent>;

/// The grid and block dimensions of a launch.
#[derive(Clone, Copy, Debug)]
pub struct LaunchDimensions {
    /// The number of blocks in the grid, per axis.
    pub grid: [u32; 3],
    /// The number of threads in a block, per axis.
    pub block: [u32; 3],
}

/// The recorder's ids for a launch's kernel name and call site.
#[derive(Clone, Copy, Debug)]
pub struct LaunchSite {
    /// The id of the kernel name.
    pub kernel: u32,
    /// The id of the call site.
    pub host_site: u32,
}

/// The errors and traces of one context's kernels, on all of its streams. It dereferences to [`Reports`].
///
/// [`Reports::wait`] synchronizes the whole context. [`Reports::poll`] returns an empty outcome while a marked launch
/// is running, and waits for unmarked launches only if there are records to collect.
#[derive(Clone)]
pub struct Gpu(pub(crate) Arc<Reports<Collector>>);

impl Deref for Gpu {
    type Target = Reports;

    fn deref(&self) -> &Reports {
        &*self.0
    }
}

#[doc(hidden)]
impl Gpu {
    /// Attaches to the context `handle`, which may come from any language binding.
    ///
    /// # Safety
    /// The context must stay valid for as long as `owner` lives.
    pub unsafe fn from_raw_context(
        scope: &Scope,
        vendor: Vendor,
        handle: Handle,
        owner: Owner,
    ) -> Result<Self, Error> {
        // SAFETY: the caller guarantees the context.
        let context = unsafe { Context::new(Driver::get_or_load(vendor)?, handle) }?;
        let reports = Arc::new(Reports::new(scope, Collector::new(scope, context, owner)?));
        scope.subscribe(reports.clone());
        exit::register_context(&reports);
        let subject = match vendor {
            Vendor::Hip => "HIP kernels",
            Vendor::Cuda => "CUDA kernels; use compute-sanitizer for them",
        };
        scope.report_inapplicable_checks(kernscope_capture::NoticeKind::Uninstrumented, subject);
        Ok(Self(reports))
    }

    /// Binds a module to the channel. If `owner` is `None`, the module must not run after this is dropped.
    ///
    /// # Safety
    /// `address` must be that of `ks_module_root` in a module that stays loaded while `owner` lives.
    pub unsafe fn bind_module_root(
        &self,
        address: u64,
        owner: Option<Box<dyn Any + Send>>,
    ) -> Result<(), Error> {
        let collector = &self.0.backend;
        collector.modules.lock().extend(owner.map(|owner| (address, owner)));
        collector.context.enter(|_| {
            let transport = &collector.channel.lock().transport;
            // SAFETY: the caller guarantees that `address` is valid for writing a pointer.
            unsafe { transport.stream.write_at(address, bytemuck::cast_slice(&[transport.root.address])) }
        })
    }

    /// Runs `calls` so that they cannot invalidate a graph that is being captured. `Err` if the context was reset.
    pub fn run_in_context<T>(&self, calls: impl FnOnce() -> T) -> Result<T, Error> {
        self.0.backend.context.enter(|_| Ok(calls()))
    }

    /// `Err` if the context, which must be current, was reset.
    pub fn check_context(&self) -> Result<(), Error> {
        self.0.backend.context.check_identity()
    }

    /// Whether this context was reset, and the device has a new primary context.
    pub fn is_replaced(&self) -> bool {
        self.run_in_context(|| ()).is_err() && self.0.backend.context.is_device_active()
    }

    /// Whether a kernel has reported since the last collection. It makes no driver call.
    pub fn has_uncollected_records(&self) -> bool {
        self.0.backend.channel.try_lock().is_some_and(|channel| channel.is_dirty())
    }

    /// Waits a bounded time for the kernels, and collects what they reported.
    pub fn prepare_reset(&self) {
        exit::collect_with_timeout(&self.0, "the program reset the device");
    }

    /// Delivers the records that remain in host memory, and frees that memory. The context must have been reset.
    pub fn release_after_reset(&self) {
        self.0.with_result_queue(|result_queue| {
            let channel = &mut *self.0.backend.channel.lock();
            channel.close(result_queue, ReadbackState::HostOnly).ok();
            channel.free_buffers();
        });
    }

    /// Begins to mark the thread's next launch. Returns `None` if `stream` is capturing a graph.
    ///
    /// # Safety
    /// The context must be current, and not reset. `stream` must belong to it, and outlive the result.
    pub unsafe fn begin_launch(
        &self,
        site: LaunchSite,
        stream: Handle,
        dimensions: LaunchDimensions,
    ) -> Result<Option<LaunchGuard>, Error> {
        let collector = &self.0.backend;
        let driver = collector.context.driver;
        let mut capture_status = 0;
        // SAFETY: the caller guarantees the stream.
        if let Err(error) = unsafe { driver.get_capture_status(stream, &mut capture_status) } {
            collector
                .channel
                .lock()
                .transport
                .launches
                .record_if_fault(error.get_driver_code(), site.host_site);
            return Ok(None);
        }
        if capture_status != 0 {
            return Ok(None);
        }

        let order = collector.lock_launch_order();
        let token = ResultToken::default();
        let launch = kernscope_core::Launch {
            number: self.scope().recorder().allocate_launch_number(),
            kernel: site.kernel,
            host_site: site.host_site,
            size: std::array::from_fn(|axis| {
                u64::from(dimensions.grid[axis]) * u64::from(dimensions.block[axis])
            }),
            block: dimensions.block,
            table: 0,
        };
        let mut prepared = PreparedLaunch {
            launch,
            token: token.downgrade(),
            stream,
            is_ordered: order.is_some(),
            timing: None,
        };

        let channel = &mut *collector.channel.lock();
        if channel.transport.launches.is_poll_due() {
            driver.run_relaxed(|| channel.transport.launches.poll_completed_launches());
            if channel.transport.launches.is_prune_due() {
                prune_launches(channel);
            }
        }
        // SAFETY: the caller guarantees the stream.
        unsafe { channel.transport.launches.begin_launch(&mut prepared) }?;
        let announcement = driver.stand_in.map(|stand_in| Announcement::new(stand_in, launch.number));
        Ok(Some(LaunchGuard {
            gpu: self.clone(),
            prepared,
            token,
            _order: order,
            _announcement: announcement,
        }))
    }
}

/// A marked launch that is being made.
pub struct LaunchGuard {
    gpu: Gpu,
    prepared: PreparedLaunch,
    token: ResultToken,
    _order: Option<ReentrantMutexGuard<'static, ()>>,
    _announcement: Option<Announcement>,
}

impl LaunchGuard {
    /// Call this if the driver may have rejected the launch. It is then not counted, so its name cannot be attributed
    /// to another grid.
    pub fn mark_unconfirmed(&mut self) {
        self.prepared.is_ordered = false;
    }

    /// Call this if the driver accepted the launch.
    pub fn finish(self) -> Result<Launch, Error> {
        let number = self.prepared.launch.number;
        // SAFETY: the caller of `begin_launch` guarantees that the stream outlives the guard.
        let event =
            unsafe { self.gpu.0.backend.channel.lock().transport.launches.end_launch(self.prepared) }?;
        Ok(Launch::new(self.gpu.0, self.token, number, event))
    }

    /// Call this if the driver rejected the launch with `status`. It makes no HIP call, which would overwrite the
    /// program's last error.
    pub fn report_launch_error(self, status: i32) {
        let host_site = self.prepared.launch.host_site;
        self.gpu.0.backend.channel.lock().transport.launches.record_if_fault(Some(status), host_site);

        if status == LAUNCH_OUT_OF_RESOURCES
            && let Ok(register_count) = self.gpu.0.backend.context.get_registers_per_block()
        {
            let recorder = self.gpu.scope().recorder();
            let kernel = recorder.get_kernel_name(self.prepared.launch.kernel).unwrap_or_default();
            let thread_count =
                self.prepared.launch.block.into_iter().map(u64::from).fold(1, u64::saturating_mul);
            // Registers are allocated in steps of 8 for each thread, and warps in steps of 4.
            let limit = register_count / thread_count.clamp(1, 1024).next_multiple_of(128) / 8 * 8;
            let message = format!(
                "the driver refused a launch of `{}` with {thread_count} threads in a block, which allows {limit} registers for each. Kernscope's macros add registers to a kernel, so the launch may succeed without them; declare it with __launch_bounds__({thread_count})",
                kernel.escape_debug()
            );
            recorder.record_warning(NoticeKind::Registers, message);
        }
    }
}
