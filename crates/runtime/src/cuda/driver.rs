//! The calls that Kernscope makes, in CUDA's driver API and in HIP.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::sync::OnceLock;

use kernscope_core::event::{Api, ApiStatus, CommandType, Status};
use libloading::Library;

use crate::cuda::stand_in::{StandInTable, find_stand_in};
use crate::{Error, EventInfo};

/// A context, stream, event, module or function.
pub type Handle = usize;

/// A reference that keeps a context alive.
pub type Owner = std::sync::Arc<dyn std::any::Any + Send + Sync>;

/// `CUDA_ERROR_NOT_READY` and `hipErrorNotReady`.
const NOT_READY: c_int = 600;

/// A GPU vendor's API.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vendor {
    /// NVIDIA's CUDA driver API.
    Cuda,
    /// AMD's HIP runtime.
    Hip,
}

/// As [`OnceLock::get_or_init`], but holds no lock during `load`. Loading a library takes the dynamic loader's lock,
/// whose holder may be a constructor that calls the driver.
#[inline]
pub fn load_once<T>(cell: &OnceLock<T>, load: impl FnOnce() -> T) -> &T {
    cell.get().unwrap_or_else(|| {
        let value = load();
        cell.get_or_init(|| value)
    })
}

macro_rules! define_driver_calls {
    ($($name:ident = $cuda:literal $hip:literal ($($argument:ident: $type:ty),*);)*) => {
        /// The entry points of a dynamically loaded CUDA driver or HIP runtime.
        pub struct Driver {
            /// The API that the library implements.
            pub vendor: Vendor,
            /// Set if `kernscope run` intercepts the program's calls. These entry points bypass it.
            pub stand_in: Option<&'static StandInTable>,
            _library: Library,
            $($name: Option<unsafe extern "C" fn($($type),*) -> c_int>,)*
        }

        impl Driver {
            fn bind(vendor: Vendor, library: Library) -> Self {
                let pick = |cuda, hip| if vendor == Vendor::Cuda { cuda } else { hip };
                let stand_in = (vendor == Vendor::Cuda).then(|| find_stand_in(&library)).flatten();
                // SAFETY: each symbol has the type that its vendor documents, and the library is kept with it. The
                // stand-in's handle is never closed, as a `Driver` is never dropped.
                unsafe {
                    let open_real_driver =
                        |stand_in: &StandInTable| libloading::os::unix::Library::from_raw((stand_in.get_driver)()).into();
                    let library: Library = stand_in.map_or(library, open_real_driver);
                    Self {
                        $($name: library.get(pick($cuda, $hip)).ok().map(|symbol| *symbol),)*
                        vendor,
                        stand_in,
                        _library: library,
                    }
                }
            }

            $(
                /// # Safety
                /// The arguments must meet the requirements in the vendor's documentation.
                #[allow(clippy::too_many_arguments, reason = "they are the driver's")]
                #[inline]
                pub unsafe fn $name(&self, $($argument: $type),*) -> Result<(), Error> {
                    let call = if self.vendor == Vendor::Cuda { $cuda } else { $hip };
                    let function = self.$name.ok_or_else(|| Error::NoDriver(format!("the driver has no {call}; install a newer one")))?;
                    // SAFETY: the caller guarantees that the arguments are valid.
                    self.check_status(call, unsafe { function($($argument),*) })
                }
            )*
        }
    };
}

// An empty name is a call that is not made on that driver.
define_driver_calls! {
    get_context = "cuCtxGetCurrent" "hipCtxGetCurrent" (context: &mut Handle);
    set_context = "cuCtxSetCurrent" "" (context: Handle);
    get_context_id = "cuCtxGetId" "" (context: Handle, id: &mut u64);
    record_context_event = "cuCtxRecordEvent" "" (context: Handle, event: Handle);
    get_primary_context_state = "cuDevicePrimaryCtxGetState" "" (device: c_int, flags: &mut c_uint, is_active: &mut c_int);
    synchronize_context = "cuCtxSynchronize" "hipDeviceSynchronize" ();
    get_device = "cuCtxGetDevice" "hipGetDevice" (device: &mut c_int);
    set_device = "" "hipSetDevice" (device: c_int);
    get_device_attribute = "cuDeviceGetAttribute" "" (value: &mut c_int, attribute: c_int, device: c_int);
    get_device_name = "cuDeviceGetName" "hipDeviceGetName" (name: *mut u8, capacity: c_int, device: c_int);
    allocate_memory = "cuMemAlloc_v2" "hipMalloc" (address: &mut u64, bytes: usize);
    free_memory = "cuMemFree_v2" "hipFree" (address: u64);
    get_pointer_attributes = "cuPointerGetAttributes" "hipDrvPointerGetAttributes" (count: c_uint, attributes: &c_int,
        values: &&mut u64, address: u64);
    register_memory = "cuMemHostRegister_v2" "hipHostRegister" (memory: *mut u32, bytes: usize, flags: c_uint);
    unregister_memory = "cuMemHostUnregister" "hipHostUnregister" (memory: *mut u32);
    get_mapped_address = "cuMemHostGetDevicePointer_v2" "hipHostGetDevicePointer" (address: &mut u64, memory: *mut u32,
        flags: c_uint);
    copy_to_device = "cuMemcpyHtoDAsync_v2" "hipMemcpyHtoDAsync" (to: u64, from: *const u32, bytes: usize, stream: Handle);
    copy_to_host = "cuMemcpyDtoHAsync_v2" "hipMemcpyDtoHAsync" (to: *mut u32, from: u64, bytes: usize, stream: Handle);
    fill_memory = "cuMemsetD32Async" "hipMemsetD32Async" (to: u64, value: c_uint, words: usize, stream: Handle);
    create_stream = "cuStreamCreateWithPriority" "hipStreamCreateWithPriority" (stream: &mut Handle, flags: c_uint,
        priority: c_int);
    destroy_stream = "cuStreamDestroy_v2" "hipStreamDestroy" (stream: Handle);
    synchronize_stream = "cuStreamSynchronize" "hipStreamSynchronize" (stream: Handle);
    get_capture_status = "cuStreamIsCapturing" "hipStreamIsCapturing" (stream: Handle, status: &mut c_int);
    exchange_capture_mode = "cuThreadExchangeStreamCaptureMode" "hipThreadExchangeStreamCaptureMode" (mode: &mut c_int);
    create_event = "cuEventCreate" "hipEventCreateWithFlags" (event: &mut Handle, flags: c_uint);
    destroy_event = "cuEventDestroy_v2" "hipEventDestroy" (event: Handle);
    record_event = "cuEventRecord" "hipEventRecord" (event: Handle, stream: Handle);
    query_event = "cuEventQuery" "hipEventQuery" (event: Handle);
    synchronize_event = "cuEventSynchronize" "hipEventSynchronize" (event: Handle);
    get_elapsed_time = "cuEventElapsedTime" "hipEventElapsedTime" (milliseconds: &mut f32, start: Handle, end: Handle);
    load_module = "cuModuleLoadData" "" (module: &mut Handle, image: *const c_char);
    unload_module = "cuModuleUnload" "" (module: Handle);
    get_function = "cuModuleGetFunction" "" (function: &mut Handle, module: Handle, name: *const c_char);
    launch_kernel = "cuLaunchKernel" "" (function: Handle, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint,
        block_x: c_uint, block_y: c_uint, block_z: c_uint, shared: c_uint, stream: Handle,
        parameters: *mut *mut c_void, extra: *mut *mut c_void);

    // Only the stand-in makes these. A launch takes a `CUfunction` or a `CUkernel`, and each has its own queries.
    get_error_string = "cuGetErrorString" "" (status: c_int, text: &mut *const c_char);
    query_stream = "cuStreamQuery" "" (stream: Handle);
    get_stream_context = "cuStreamGetCtx" "" (stream: Handle, context: &mut Handle);
    get_stream_flags = "cuStreamGetFlags" "" (stream: Handle, flags: &mut c_uint);
    write_value = "cuStreamWriteValue32_v2" "" (stream: Handle, address: u64, value: u32, flags: c_uint);
    launch_host_function = "cuLaunchHostFunc" "" (stream: Handle, function: unsafe extern "C" fn(*mut c_void),
        user_data: *mut c_void);
    get_memory_info = "cuMemGetInfo_v2" "" (free_bytes: &mut usize, total_bytes: &mut usize);
    get_function_name = "cuFuncGetName" "" (name: &mut *const c_char, function: Handle);
    get_kernel_name = "cuKernelGetName" "" (name: &mut *const c_char, kernel: Handle);
    get_function_parameter = "cuFuncGetParamInfo" "" (function: Handle, index: usize, offset: &mut usize, size: &mut usize);
    get_kernel_parameter = "cuKernelGetParamInfo" "" (kernel: Handle, index: usize, offset: &mut usize, size: &mut usize);
    get_function_attribute = "cuFuncGetAttribute" "" (value: &mut c_int, attribute: c_int, function: Handle);
    get_kernel_attribute = "cuKernelGetAttribute" "" (value: &mut c_int, attribute: c_int, kernel: Handle, device: c_int);
    get_function_module = "cuFuncGetModule" "" (module: &mut Handle, function: Handle);
    get_kernel_library = "cuKernelGetLibrary" "" (library: &mut Handle, kernel: Handle);
    get_kernel_function = "cuKernelGetFunction" "" (function: &mut Handle, kernel: Handle);
    convert_green_context = "cuCtxFromGreenCtx" "" (context: &mut Handle, green_context: Handle);
    get_module_global = "cuModuleGetGlobal_v2" "" (address: &mut u64, bytes: &mut usize, module: Handle, name: *const c_char);
    get_library_global = "cuLibraryGetGlobal" "" (address: &mut u64, bytes: &mut usize, library: Handle, name: *const c_char);
    get_graph_nodes = "cuGraphGetNodes" "" (graph: Handle, nodes: *mut Handle, count: &mut usize);
    get_node_type = "cuGraphNodeGetType" "" (node: Handle, node_type: &mut c_int);
    get_child_graph = "cuGraphChildGraphNodeGetGraph" "" (node: Handle, graph: &mut Handle);
    get_kernel_node = "cuGraphKernelNodeGetParams_v2" "" (node: Handle, parameters: *mut c_void);
}

fn is_ready(query_result: Result<(), Error>) -> Result<bool, Error> {
    match query_result {
        Err(Error::Driver { code: NOT_READY, .. }) => Ok(false),
        result => result.map(|()| true),
    }
}

impl Vendor {
    /// Returns the [`Api`] that names this vendor's commands and statuses in a capture.
    pub fn get_api(self) -> Api {
        if self == Self::Cuda { Api::Cuda } else { Api::Hip }
    }

    /// Returns the possible file names of the driver's library.
    pub fn get_library_names(self) -> &'static [&'static str] {
        match self {
            Self::Cuda => &["libcuda.so.1"],
            Self::Hip => &["libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5"],
        }
    }

    /// Returns the driver's library, if the program has already loaded it.
    pub fn find_loaded_library(self) -> Option<Library> {
        const RTLD_NOLOAD: c_int = 4;
        let flags = libloading::os::unix::RTLD_LAZY | RTLD_NOLOAD;
        // SAFETY: with this flag nothing is loaded, so nothing runs.
        let open = |name: &&str| unsafe { libloading::os::unix::Library::open(Some(*name), flags) }.ok();
        self.get_library_names().iter().find_map(open).map(Library::from)
    }
}

impl Driver {
    /// Returns the driver of `vendor`. It is loaded on first use, and never unloaded.
    #[inline]
    pub fn get_or_load(vendor: Vendor) -> Result<&'static Self, Error> {
        let remedy = if vendor == Vendor::Cuda { "NVIDIA's driver" } else { "ROCm's HIP runtime" };
        Self::find(vendor).ok_or_else(|| {
            Error::NoDriver(format!("cannot load {}; install {remedy}", vendor.get_library_names()[0]))
        })
    }

    /// As [`Self::get_or_load`], with `None` for a missing driver.
    #[inline]
    pub fn find(vendor: Vendor) -> Option<&'static Self> {
        static LOADED: [OnceLock<Option<&Driver>>; 2] = [OnceLock::new(), OnceLock::new()];
        // SAFETY: the driver's initializers have no preconditions.
        let load = || vendor.get_library_names().iter().find_map(|name| unsafe { Library::new(*name) }.ok());
        *load_once(&LOADED[vendor as usize], || {
            let library = vendor.find_loaded_library().or_else(load)?;
            Some(Box::leak(Box::new(Self::bind(vendor, library))))
        })
    }

    #[inline]
    pub(crate) fn check_status(&self, call: &'static str, code: c_int) -> Result<(), Error> {
        if code == 0 {
            return Ok(());
        }
        let name = ApiStatus { api: self.vendor.get_api(), code }.to_string();
        Err(Error::Driver { call, code, name })
    }

    /// The calling thread's context, or 0.
    pub fn get_current_context(&self) -> Handle {
        let mut context = 0;
        // SAFETY: the call only writes the handle.
        unsafe { self.get_context(&mut context) }.map_or(0, |()| context)
    }

    /// Runs `calls` in relaxed capture mode, so that they cannot invalidate a graph that a stream is capturing.
    pub fn run_relaxed<T>(&self, calls: impl FnOnce() -> T) -> T {
        // `CU_STREAM_CAPTURE_MODE_RELAXED` and `hipStreamCaptureModeRelaxed`.
        let mut mode = 2;
        // SAFETY: the call only exchanges the mode.
        let mut exchange = || unsafe { self.exchange_capture_mode(&mut mode) };
        let (exchanged, result) = (exchange(), calls());
        exchanged.and_then(|()| exchange()).ok();
        result
    }

    /// Waits for every stream of the current context.
    pub fn synchronize(&self) -> Result<(), Error> {
        // SAFETY: the call has no arguments.
        unsafe { self.synchronize_context() }
    }

    /// Returns the ordinal of the current context's device.
    pub fn get_current_device(&self) -> Result<c_int, Error> {
        let mut device = 0;
        // SAFETY: the call only writes the ordinal.
        unsafe { self.get_device(&mut device) }.map(|()| device)
    }

    /// Whether all work before `event` has completed. `Err` if the context has failed.
    ///
    /// # Safety
    /// `event` must be a valid handle.
    pub(crate) unsafe fn is_event_complete(&self, event: Handle) -> Result<bool, Error> {
        // SAFETY: the caller guarantees that `event` is valid.
        is_ready(unsafe { self.query_event(event) })
    }

    /// Whether all work on `stream` has completed. `Err` if the context has failed.
    ///
    /// # Safety
    /// `stream` must be a valid handle.
    pub unsafe fn is_stream_idle(&self, stream: Handle) -> Result<bool, Error> {
        // SAFETY: the caller guarantees that `stream` is valid.
        is_ready(unsafe { self.query_stream(stream) })
    }

    /// The driver exposes neither the stream nor the context of an event, so the result has the calling thread's
    /// context.
    ///
    /// # Safety
    /// `event` must be a valid handle.
    pub unsafe fn get_event_info(&self, event: Handle) -> Result<EventInfo, Error> {
        Ok(EventInfo {
            api: self.vendor.get_api(),
            queue: None,
            context: self.get_current_context(),
            command_type: CommandType::MARKER,
            // SAFETY: the caller guarantees that `event` is valid.
            status: if unsafe { self.is_event_complete(event) }? {
                Status::COMPLETE
            } else {
                Status::SUBMITTED
            },
            references: None,
            times: None,
        })
    }
}
