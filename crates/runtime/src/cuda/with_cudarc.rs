//! The back end for programs that use `cudarc`.

use std::panic::Location;
use std::sync::Arc;

use cudarc::driver::{
    CudaContext, CudaEvent, CudaModule, CudaStream, DevicePtr, DriverError, LaunchArgs, LaunchConfig,
};
use cudarc::nvrtc::{CompileError, CompileOptions, Ptx, compile_ptx_with_opts};

use crate::cuda::{Driver, Gpu, Launch, LaunchDimensions, LaunchSite, Vendor};
use crate::{Error, EventInfo, Scope};

fn map_driver_error(call: &'static str) -> impl Fn(DriverError) -> Error {
    move |error| Error::Driver { call, code: error.0 as i32, name: format!("{:?}", error.0) }
}

/// Returns `Err`, with what to install, if NVIDIA's driver is missing. Call it before `cudarc`, which would panic.
pub fn is_present() -> Result<(), Error> {
    Driver::get_or_load(Vendor::Cuda).map(drop)
}

/// Returns the status of any `event`. The driver exposes no stream and no reference count for an event.
pub fn event_info(event: &CudaEvent) -> Result<EventInfo, Error> {
    // SAFETY: the event lives while it is borrowed.
    let info = unsafe { Driver::get_or_load(Vendor::Cuda)?.get_event_info(event.cu_event().addr()) }?;
    Ok(EventInfo { context: event.context().cu_ctx().addr(), ..info })
}

impl Gpu {
    /// Creates the channel for the kernels of `context`, with the settings of `scope`.
    pub fn new(scope: &Scope, context: &Arc<CudaContext>) -> Result<Self, Error> {
        // SAFETY: the clone keeps the context alive.
        unsafe { Self::from_raw_context(scope, Vendor::Cuda, context.cu_ctx().addr(), context.clone()) }
    }

    /// Compiles `source` with NVRTC and instrumentation enabled. It needs no GPU. `name` is the file name of `source`
    /// in reports.
    pub fn compile(scope: &Scope, name: &str, source: &str, options: CompileOptions) -> Result<Ptx, Error> {
        // SAFETY: NVRTC's initializers have no preconditions.
        if !unsafe { cudarc::nvrtc::sys::is_culib_present() } {
            return Err(Error::NoDriver(
                "cannot load libnvrtc.so; install NVRTC from the CUDA toolkit".to_owned(),
            ));
        }
        if name.contains('\0') || source.contains('\0') {
            return Err(Error::Invalid(format!("{name:?} or its source contains a NUL byte")));
        }
        let is_header = |line: &str| {
            line.trim_start().starts_with('#') && line.contains("include") && line.contains("kernscope.h")
        };
        let lines =
            source.trim_start_matches('\u{feff}').lines().map(|line| if is_header(line) { "" } else { line });
        let header = kernscope_core::device::generate_header("", &scope.read_settings().settings.catalog);
        let escaped_name = name.replace('\\', "\\\\").replace('"', "\\\"").replace(['\n', '\r'], " ");
        let text = format!(
            "#define KERNSCOPE_MODULE\n{header}#line 1 \"{escaped_name}\"\n{}\n",
            Vec::from_iter(lines).join("\n")
        );
        compile_ptx_with_opts(text, options).map_err(|error| match error {
            CompileError::CompileError { log, .. } => Error::Build(log.to_string_lossy().into_owned()),
            other => Error::Build(other.to_string()),
        })
    }

    /// Loads a module from [`Self::compile`], or from nvcc with `-DKERNSCOPE_MODULE`, and binds it to the channel. The
    /// module stays loaded for as long as this `Gpu` lives.
    pub fn load(&self, ptx: Ptx) -> Result<Arc<CudaModule>, Error> {
        let context = self.get_cudarc_context()?;
        let (module, stream) = (
            context.load_module(ptx).map_err(map_driver_error("cuModuleLoadData"))?,
            context.default_stream(),
        );
        let missing_root_error =
            || Error::Invalid("the module was not built with kernscope.h and -DKERNSCOPE_MODULE".to_owned());
        let root = module
            .get_global("ks_module_root", &stream)
            .ok()
            .filter(|root| root.len() == 8)
            .ok_or_else(missing_root_error)?;
        let address = root.device_ptr(&stream).0;
        // SAFETY: this is the module's root, and the clone keeps the module loaded.
        unsafe { self.bind_module_root(address, Some(Box::new(module.clone()))) }.map(|()| module)
    }

    fn get_cudarc_context(&self) -> Result<Arc<CudaContext>, Error> {
        self.0
            .backend
            .owner
            .clone()
            .downcast()
            .map_err(|_| Error::Invalid("the context was not created by cudarc".to_owned()))
    }

    /// Launches and marks a kernel, so that its errors carry `name` and it has an event. Kernels that are launched in
    /// any other way also report, with no launch overhead.
    ///
    /// # Safety
    /// As for `LaunchArgs::launch`. `arguments` must have been built on `stream`.
    #[track_caller]
    pub unsafe fn launch(
        &self,
        name: &str,
        stream: &CudaStream,
        arguments: &mut LaunchArgs,
        config: LaunchConfig,
    ) -> Result<Launch, Error> {
        if stream.context().cu_ctx() != self.get_cudarc_context()?.cu_ctx() {
            return Err(Error::Invalid("the stream belongs to a different context".to_owned()));
        }
        let dimensions = LaunchDimensions { grid: config.grid_dim.into(), block: config.block_dim.into() };
        let recorder = self.scope().recorder();
        let site = LaunchSite {
            kernel: recorder.intern_kernel_name(name),
            host_site: recorder.intern_caller(Location::caller()),
        };
        let graph_capture_error =
            || Error::Invalid("a launch that is captured into a graph cannot be marked".to_owned());
        stream.context().bind_to_thread().map_err(map_driver_error("cuCtxSetCurrent"))?;
        self.check_context()?;
        // SAFETY: the context is current, the stream is borrowed past the guard's end, and the caller guarantees
        // that the launch is sound.
        unsafe {
            let guard = self
                .begin_launch(site, stream.cu_stream().addr(), dimensions)?
                .ok_or_else(graph_capture_error)?;
            match arguments.launch(config) {
                Ok(_) => guard.finish(),
                Err(error) => {
                    guard.report_launch_error(error.0 as i32);
                    Err(map_driver_error("cuLaunchKernel")(error))
                }
            }
        }
    }
}
