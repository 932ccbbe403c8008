//! Programs built with instrumentation enabled, and their kernels.

use std::ffi::c_void;
#[cfg(feature = "opencl3")]
use std::{mem::ManuallyDrop, ops::Deref};

use kernscope_opencl_c::Source;
use opencl_sys::CL_KERNEL_FUNCTION_NAME;
use parking_lot::Mutex;

use super::handle::{Handle, with_object};
use crate::opencl::build::{BuildError, BuildInputs, BuiltProgram, SelectionTime};
use crate::opencl::driver::{self, kind};
use crate::opencl::extents::{ArgumentExtents, Extent};
use crate::{Error, RegisteredSites, Scope};

/// A program whose kernels can report.
pub struct Program {
    scope: Scope,
    program: driver::Program,
    /// `None` if the source has no instrumentation.
    built: Option<BuiltProgram>,
}

impl Program {
    /// Builds `source` for every device of `context`. `name` identifies the source in reports.
    ///
    /// Fails if any instrumentation macro would be unable to report.
    pub fn build(
        scope: &Scope,
        context: &impl Handle<kind::Context>,
        name: &str,
        source: &str,
        options: &str,
    ) -> Result<Self, Error> {
        let text = source.strip_prefix('\u{feff}').unwrap_or(source);
        let mut build_inputs =
            BuildInputs { sources: vec![Source::new(name, text.as_bytes(), options)], link_options: None };
        let (program, built) = with_object(context, |context| {
            let devices = context.get_devices()?;
            let to_build_error = |error: BuildError| Error::Build(error.to_string());
            match build_inputs
                .build_program(scope, context, &devices, SelectionTime::Launch)
                .map_err(to_build_error)?
            {
                Some(built) if !built.uninstrumented_reasons.is_empty() => {
                    Err(Error::Build(built.uninstrumented_reasons.join("\n")))
                }
                Some(built) => Ok((built.program.retain()?, Some(built))),
                None => {
                    let program = context.create_program(text)?;
                    program
                        .build(&devices, options)
                        .map_err(|error| to_build_error(BuildError::Driver(error)))?;
                    Ok((program, None))
                }
            }
        })?;
        Ok(Self { scope: scope.clone(), program, built })
    }

    /// The `cl_program`. `self` keeps ownership of it.
    pub fn raw(&self) -> *mut c_void {
        self.program.raw()
    }

    /// Creates the kernel called `name`.
    pub fn kernel(&self, name: &str) -> Result<Kernel, Error> {
        self.adopt(&self.program.create_kernel(name)?)
    }

    /// Wraps and retains a `kernel` that was created from this program by another API.
    pub fn adopt(&self, kernel: &impl Handle<kind::Kernel>) -> Result<Kernel, Error> {
        let kernel = with_object(kernel, driver::Kernel::retain)?;
        let name = kernel.get_info_string(CL_KERNEL_FUNCTION_NAME)?;
        if kernel.get_program()?.raw() != self.raw() {
            return Err(Error::Invalid(format!("the kernel `{name}` belongs to another program")));
        }
        let instrumentation = match &self.built {
            // SAFETY: the kernel is of this program, and only its hidden arguments are set.
            Some(built) => unsafe { built.create_extents(&kernel, &name, None) }?
                .map(|extents| (built.sites.clone(), extents)),
            None => None,
        };
        let (sites, extents) = instrumentation.unzip();
        Ok(Kernel {
            scope: self.scope.clone(),
            name_id: self.scope.recorder().intern_kernel_name(&name),
            name,
            sites,
            extents,
            launch_lock: Mutex::new(()),
            #[cfg(feature = "opencl3")]
            view: ManuallyDrop::new(opencl3::kernel::Kernel::new(kernel.raw())),
            kernel,
        })
    }
}

/// Set its arguments as usual, and launch it with [`super::Queue::launch`], which appends the hidden arguments. With
/// the `opencl3` feature it dereferences to that crate's kernel.
pub struct Kernel {
    pub(super) scope: Scope,
    pub(super) kernel: driver::Kernel,
    pub(super) name_id: u32,
    pub(super) name: String,
    /// Set if `sites` is.
    pub(super) extents: Option<ArgumentExtents>,
    pub(super) sites: Option<RegisteredSites>,
    /// Held from setting the hidden arguments until the enqueue returns.
    pub(super) launch_lock: Mutex<()>,
    #[cfg(feature = "opencl3")]
    view: ManuallyDrop<opencl3::kernel::Kernel>,
}

impl Kernel {
    /// The `cl_kernel`. `self` keeps ownership of it.
    pub fn raw(&self) -> *mut c_void {
        self.kernel.raw()
    }

    /// Gives the `bounds` check the size of the buffer or local memory that is argument `index`. Call it whenever that
    /// argument is set. Without automatic checks, or if the parameter is not a pointer, it does nothing.
    pub fn set_argument_size(&self, index: u32, byte_count: usize) -> Result<(), Error> {
        let Some(extents) = &self.extents else { return Ok(()) };
        let extent = Extent { offset: 0, byte_count: byte_count as u64 };
        let _launch_guard = self.launch_lock.lock();
        // SAFETY: `extents` was made for this kernel, and the lock excludes its launches.
        Ok(unsafe { extents.set_extent(&self.kernel, index, Some(extent)) }?)
    }
}

// SAFETY: the view is the same handle. The one call on it that is not thread-safe, `set_arg`, is `unsafe`.
unsafe impl Sync for Kernel {}

#[cfg(feature = "opencl3")]
impl Deref for Kernel {
    type Target = opencl3::kernel::Kernel;

    fn deref(&self) -> &Self::Target {
        &self.view
    }
}
