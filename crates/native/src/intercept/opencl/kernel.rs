//! One of the program's kernels.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use kernscope_capture::{NoticeKind, ObjectKind};
use kernscope_runtime::opencl::build::BuiltProgram;
use kernscope_runtime::opencl::driver::{Kernel, Program};
use kernscope_runtime::opencl::extents::ArgumentExtents;
use kernscope_runtime::opencl::queue_channels::LaunchBinding;
use opencl_sys::{CL_KERNEL_FUNCTION_NAME, CL_KERNEL_NUM_ARGS};
use parking_lot::Mutex;

use super::dispatch::get_next_dispatch;
use super::kernel_arguments::{ArgumentValue, KernelArguments};
use super::layer::Layer;
use super::program::{Origin, TrackedProgram};
use super::snapshot::Parameter;
use crate::intercept::common::Handle;

/// The application-visible program of a kernel that was created from a substitute program.
pub struct ParentProgram {
    /// Keeps the application's program object alive, as the driver would.
    pub program: Program,
    tracked: Arc<TrackedProgram>,
    /// Counts this kernel in the program's `kernel_token`.
    _kernel_token: Arc<()>,
    /// Set if the substitute program is instrumented.
    pub instrumented: Option<Arc<BuiltProgram>>,
}

impl ParentProgram {
    pub fn new(
        program: &Program,
        tracked: Arc<TrackedProgram>,
        instrumented: Option<Arc<BuiltProgram>>,
    ) -> Option<Self> {
        Some(Self {
            program: program.retain().ok()?,
            _kernel_token: tracked.kernel_token.clone(),
            tracked,
            instrumented,
        })
    }

    /// Clones this for another kernel of the same program.
    pub fn try_clone(&self) -> Option<Self> {
        Self::new(&self.program, self.tracked.clone(), self.instrumented.clone())
    }
}

pub struct TrackedKernel {
    pub name: String,
    pub name_id: u32,
    argument_count: u32,
    /// The user-declared arguments. Launches share them, so a change copies them.
    pub arguments: Mutex<Arc<KernelArguments>>,
    pub parent: Option<ParentProgram>,
    /// Set until the first launch, if its program is [`Origin::Opaque`].
    pub needs_opaque_notice: AtomicBool,
    /// Set if the kernel has the hidden arguments.
    pub instrumentation: Option<Arc<BuiltProgram>>,
    /// Set if the kernel has the hidden arguments.
    pub extents: Option<ArgumentExtents>,
    /// The channel that the kernel was last bound to. Threads may share a kernel, so the lock is held from setting the
    /// hidden arguments until the enqueue returns.
    pub bound_channel: Mutex<u32>,
    /// Set at the first launch that `--snapshot` selects.
    pub snapshot_parameters: OnceLock<Vec<Parameter>>,
}

impl TrackedKernel {
    pub fn get_argument_count(&self) -> u32 {
        self.argument_count
    }

    /// The index of the first hidden argument of the channel.
    pub fn get_channel_index(&self) -> u32 {
        self.extents.as_ref().map_or(self.argument_count, ArgumentExtents::get_channel_index)
    }

    #[inline]
    pub fn record_argument(&self, index: u32, value: ArgumentValue) {
        let arguments = &mut *self.arguments.lock();
        if arguments.values.get(index as usize).is_some_and(|previous| *previous != Some(value)) {
            Arc::make_mut(arguments).values[index as usize] = Some(value);
        }
    }

    /// Whether `index` is past the user-declared arguments of an instrumented kernel.
    #[inline]
    pub fn is_hidden_argument(&self, index: u32) -> bool {
        self.instrumentation.is_some() && index >= self.get_argument_count()
    }

    /// Runs `record` while the kernel is bound to no channel, so that the recorded launch can run at any later time.
    ///
    /// # Safety
    /// `handle` must be this kernel.
    pub unsafe fn run_unbound<T>(&self, handle: Handle, record: impl FnOnce() -> T) -> T {
        let mut bound_channel = self.bound_channel.lock();
        if self.instrumentation.is_some() {
            // SAFETY: the kernel is instrumented, and the lock excludes other launches.
            unsafe {
                LaunchBinding::set_hidden_arguments(
                    None,
                    &Kernel::borrow_raw(get_next_dispatch(), handle),
                    self.get_channel_index(),
                    &mut bound_channel,
                )
            }
            .ok();
        }
        record()
    }
}

impl Layer {
    /// Starts tracking a kernel. A clone inherits the argument state of `original`.
    ///
    /// # Safety
    /// `handle` must be a kernel that the driver has just created.
    pub(super) unsafe fn track_kernel(
        &self,
        handle: Handle,
        parent: Option<ParentProgram>,
        original: Option<&TrackedKernel>,
    ) {
        // SAFETY: the caller guarantees that `handle` is a live kernel.
        let kernel = unsafe { Kernel::borrow_raw(get_next_dispatch(), handle) };
        let name = kernel.get_info_string(CL_KERNEL_FUNCTION_NAME).unwrap_or_default();
        let instrumentation = parent
            .as_ref()
            .and_then(|parent| parent.instrumented.clone())
            .filter(|instrumented| instrumented.instrumented_functions.contains(&name));
        let extents = instrumentation.as_ref().and_then(|instrumented| {
            // SAFETY: the kernel is of this program, and no other thread has its handle yet.
            let extents = unsafe {
                instrumented.create_extents(
                    &kernel,
                    &name,
                    original.and_then(|original| original.extents.as_ref()),
                )
            };
            let report_error = |error: &_| {
                let message = format!("the hidden arguments of kernel `{name}` could not be set: {error}");
                self.record_notice(NoticeKind::Uninstrumented, message)
            };
            extents.inspect_err(report_error).ok()?
        });
        let argument_count = extents.as_ref().map_or_else(
            || kernel.get_info(CL_KERNEL_NUM_ARGS).unwrap_or(0),
            ArgumentExtents::get_user_argument_count,
        );
        let arguments = original.map_or_else(
            || Arc::new(KernelArguments::new(&kernel, argument_count)),
            |original| original.arguments.lock().clone(),
        );
        let program = parent.as_ref().map_or_else(|| kernel.get_program(), |parent| parent.program.retain());
        let dependencies =
            program.and_then(|program| Ok([program.raw(), program.get_context()?.raw()])).unwrap_or_default();
        let tracked_program = self.objects.lock().find_object(dependencies[0]);
        let tracked_program = tracked_program.and_then(|program| program.downcast_state::<TrackedProgram>());
        let tracked = TrackedKernel {
            needs_opaque_notice: tracked_program
                .is_some_and(|program| matches!(program.origin, Origin::Opaque))
                .into(),
            name_id: self.scope.recorder().intern_kernel_name(&name),
            name,
            argument_count,
            arguments: Mutex::new(arguments),
            parent,
            instrumentation: instrumentation.filter(|_| extents.is_some()),
            extents,
            bound_channel: Mutex::new(0),
            snapshot_parameters: OnceLock::new(),
        };
        // SAFETY: `handle` is this kernel. With no channel bound, it is safe to launch through an API that the layer
        // does not intercept.
        unsafe { tracked.run_unbound(handle, || ()) };
        self.register_object(
            handle,
            self.allocate_id(ObjectKind::Kernel),
            0,
            &dependencies,
            Some(Arc::new(tracked)),
        );
    }
}
