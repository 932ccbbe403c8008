//! The dispatch table: that of the system's ICD loader, or of the next layer.

use std::ffi::CStr;
use std::sync::OnceLock;

use libloading::Library;
use opencl_sys::cl_icd::cl_icd_dispatch;
use opencl_sys::cl_platform_id;

use crate::Error;

pub(super) const INSTALL_HINT: &str =
    "install a loader and a driver, such as Debian's ocl-icd-libopencl1 and pocl-opencl-icd";

/// Looking up an extension function with this name returns the layer's [`LayerHandshake`], if the layer is loaded.
pub const LAYER_HANDSHAKE: &CStr = c"clKernscopeLayer1";

/// The layer's interface to the library, which prevents commands from being recorded twice.
#[repr(C)]
pub struct LayerHandshake {
    /// Returns the dispatch table below the layer, for the library's internal commands.
    pub get_next_api: extern "C" fn() -> &'static Api,
    /// Makes the layer use `number` for this thread's next launch, and returns that launch's host site.
    pub announce_launch: extern "C" fn(number: u64) -> u32,
}

#[repr(transparent)]
pub struct Api(pub cl_icd_dispatch);

// SAFETY: the table holds only function pointers, and OpenCL functions may be called from any thread.
unsafe impl Sync for Api {}
// SAFETY: as above.
unsafe impl Send for Api {}

impl Api {
    /// Returns a table in which every function is `None`.
    pub fn empty() -> Self {
        // SAFETY: every field is a raw pointer or an optional function, for which zero is null or `None`.
        Self(unsafe { std::mem::zeroed() })
    }

    /// Returns the table of the system's ICD loader, which is loaded on first use and never unloaded.
    pub fn get_system_loader() -> std::result::Result<&'static Self, Error> {
        static LOADED: OnceLock<std::result::Result<(Api, Library), String>> = OnceLock::new();
        let loaded = LOADED.get_or_init(|| Self::load_library("libOpenCL.so.1"));
        loaded.as_ref().map(|(api, _)| api).map_err(|error| Error::NoDriver(error.clone()))
    }

    fn load_library(name: &str) -> std::result::Result<(Self, Library), String> {
        // SAFETY: an OpenCL loader's initializers have no preconditions.
        let library =
            unsafe { Library::new(name) }.map_err(|_| format!("cannot load {name}; {INSTALL_HINT}"))?;
        let mut api = Self::empty();
        macro_rules! look_up {
            ($($name:ident)*) => {$(
                // SAFETY: the symbol has the type of its table field, and the library lives as long as the table.
                api.0.$name = unsafe { library.get(stringify!($name)) }.ok().map(|symbol| *symbol);
            )*};
        }
        look_up! {
            clGetPlatformIDs clGetPlatformInfo clGetDeviceIDs clGetDeviceInfo clRetainDevice clReleaseDevice
            clCreateContext clRetainContext clReleaseContext clGetContextInfo clCreateCommandQueue clRetainCommandQueue
            clReleaseCommandQueue clGetCommandQueueInfo clFlush clFinish clCreateBuffer clRetainMemObject
            clReleaseMemObject clGetMemObjectInfo clSetMemObjectDestructorCallback clCreateProgramWithSource
            clBuildProgram clCompileProgram clLinkProgram clRetainProgram clReleaseProgram clGetProgramInfo
            clGetProgramBuildInfo clCreateKernel clRetainKernel clReleaseKernel clGetKernelInfo clSetKernelArg
            clGetKernelWorkGroupInfo clEnqueueNDRangeKernel clEnqueueReadBuffer clEnqueueWriteBuffer clEnqueueCopyBuffer
            clWaitForEvents clRetainEvent clReleaseEvent clGetEventInfo clGetEventProfilingInfo
            clGetExtensionFunctionAddressForPlatform clEnqueueMarkerWithWaitList
        }
        Ok((api, library))
    }

    /// Returns the layer's handshake, if the layer is loaded between this table and `platform`.
    pub(super) fn find_layer(&self, platform: cl_platform_id) -> Option<&'static LayerHandshake> {
        let get_function_address = self.0.clGetExtensionFunctionAddressForPlatform?;
        // SAFETY: only the layer implements this name, and it returns a static of this type.
        unsafe { get_function_address(platform, LAYER_HANDSHAKE.as_ptr()).cast::<LayerHandshake>().as_ref() }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn missing_loader_error_names_the_package() {
        let error = super::Api::load_library("libOpenCL-that-is-not-there.so.1").err().unwrap();
        assert!(error.contains("ocl-icd-libopencl1"), "{error}");
    }
}
