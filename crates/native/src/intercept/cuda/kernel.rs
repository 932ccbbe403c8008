//! What the stand-in learns of a kernel at its first launch: its name, its parameters, and whether it can report.

use std::ffi::{CStr, CString, c_int};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use cpp_demangle::{DemangleOptions, Symbol};
use kernscope_capture::NoticeKind;
use kernscope_core::layout::PROTOCOL_VERSION;
use kernscope_runtime::Error;
use kernscope_runtime::cuda::{Driver, Gpu, Handle, Vendor};

use super::call::Call;
use super::context::TrackedContext;
use super::explain::OUT_OF_MEMORY;
use super::stand_in::StandIn;

/// The grid's size and the block's.
pub type Shape = [u32; 6];

pub struct TrackedKernel {
    pub name: String,
    pub name_id: u32,
    /// Where each parameter is in a launch's packed buffer.
    pub parameters: Box<[Range<usize>]>,
    /// The demangled name with its parameter list, if the kernel has C++ linkage.
    pub signature: Option<String>,
    /// Whether its module has `kernscope.h` and a channel.
    pub is_checked: bool,
    pub is_snapshot_selected: bool,
    pub launch_count: AtomicU64,
}

/// The kernel nodes of an executable graph.
#[derive(Clone, Default)]
pub struct GraphKernels {
    /// The name id and the shape of each node that can report.
    pub checked_nodes: Vec<(u32, Shape)>,
    pub is_checked: bool,
}

/// Returns the name with no parameter list, and the signature.
fn demangle_name(symbol: &str) -> Option<(String, String)> {
    let symbol = symbol.starts_with("_Z").then(|| Symbol::new(symbol).ok())??;
    let options = DemangleOptions::new().no_return_type();
    Some((
        symbol.demangle_with_options(&options.no_params()).ok()?,
        symbol.demangle_with_options(&options).ok()?,
    ))
}

impl TrackedContext {
    fn query_name(&self, function: Handle) -> Option<String> {
        let mut name = std::ptr::null();
        // SAFETY: the driver checks which kind of handle it has, and the name lives as long as the kernel.
        unsafe {
            let result = self.driver.get_function_name(&mut name, function);
            result.or_else(|_| self.driver.get_kernel_name(&mut name, function)).ok()?;
            (!name.is_null()).then(|| CStr::from_ptr(name).to_string_lossy().into_owned())
        }
    }

    fn list_parameters(&self, function: Handle) -> Box<[Range<usize>]> {
        let list = |query: unsafe fn(&Driver, Handle, usize, &mut usize, &mut usize) -> Result<(), Error>| {
            let query_parameter = |index| {
                let [mut offset, mut size] = [0; 2];
                // SAFETY: as in `query_name`. The call fails past the last parameter.
                unsafe { query(self.driver, function, index, &mut offset, &mut size) }.ok()?;
                Some(offset..offset + size)
            };
            Box::from_iter((0..).map_while(query_parameter))
        };
        let parameters = list(Driver::get_function_parameter);
        // SAFETY: as in `query_name`.
        let is_function = || unsafe { self.driver.get_function_module(&mut 0, function) }.is_ok();
        if !parameters.is_empty() || is_function() { parameters } else { list(Driver::get_kernel_parameter) }
    }

    pub fn query_attribute(&self, function: Handle, attribute: c_int) -> Option<u64> {
        let (mut value, device) = (0, self.resources.get_device());
        // SAFETY: as in `query_name`.
        unsafe {
            let result = self.driver.get_function_attribute(&mut value, attribute, function);
            result
                .or_else(|_| self.driver.get_kernel_attribute(&mut value, attribute, function, device))
                .ok()?;
        }
        value.try_into().ok()
    }

    /// Returns the device address of the variable `name` in the module of `function`.
    fn find_global(&self, mut function: Handle, name: &CStr) -> Result<u64, Error> {
        let [mut owner, mut bytes] = [0; 2];
        let mut address = 0;
        let driver = self.driver;
        // SAFETY: as in `query_name`.
        unsafe {
            if driver.get_function_module(&mut owner, function).is_err() {
                if driver.get_kernel_library(&mut owner, function).is_ok() {
                    driver.get_library_global(&mut address, &mut bytes, owner, name.as_ptr())?;
                    return Ok(address);
                }
                // Drivers before CUDA 12.5 cannot return a kernel's library.
                let kernel = function;
                driver.get_kernel_function(&mut function, kernel)?;
                driver.get_function_module(&mut owner, function)?;
            }
            driver.get_module_global(&mut address, &mut bytes, owner, name.as_ptr())?;
        }
        Ok(address)
    }
}

impl StandIn {
    /// Binds the module's root at `address` to the context's channel, unless the program has bound it to its own.
    fn bind_module(&self, context: &TrackedContext, function: Handle, address: u64) -> Result<(), Error> {
        let gpu = &mut *context.gpu.lock();
        let version_symbol = CString::new(format!("ks_protocol_{PROTOCOL_VERSION}u")).expect("it has no NUL");
        context.find_global(function, &version_symbol).map_err(|_| {
            Error::Invalid("it was built with the kernscope.h of another release; rebuild it".to_owned())
        })?;
        // SAFETY: `address` is that of the module's `ks_module_root`.
        if !unsafe { context.resources.is_null_pointer(address) }? {
            return Ok(());
        }

        let gpu = match gpu {
            Some(gpu) => gpu,
            none => {
                // SAFETY: the channel is closed before the context is destroyed, and is not used afterwards.
                let gpu = unsafe {
                    Gpu::from_raw_context(&self.scope, Vendor::Cuda, context.handle, Arc::new(()))
                }?;
                gpu.set_trace_delivery(false);
                none.insert(gpu)
            }
        };
        // SAFETY: the channel lives as long as the context.
        unsafe { gpu.bind_module_root(address, None) }
    }

    /// `root` is the address of its module's `ks_module_root`.
    fn inspect_kernel(&self, context: &TrackedContext, function: Handle, root: Option<u64>) -> TrackedKernel {
        let symbol = context.query_name(function).unwrap_or_else(|| format!("kernel at {function:#x}"));
        let (name, signature) = demangle_name(&symbol).unzip();
        let name = name.unwrap_or(symbol);
        let report_error = |error: &Error| {
            self.record_notice(NoticeKind::Uninstrumented, format!("kernel `{name}` ran unchecked: {error}"))
        };
        TrackedKernel {
            is_checked: root.is_some_and(|root| {
                self.bind_module(context, function, root).inspect_err(report_error).is_ok()
            }),
            is_snapshot_selected: self.is_snapshot_selected(&name),
            name_id: self.scope.recorder().intern_kernel_name(&name),
            name,
            parameters: context.list_parameters(function),
            signature,
            launch_count: AtomicU64::new(0),
        }
    }

    #[cold]
    fn add_kernel(
        &self,
        call: Call,
        context: &TrackedContext,
        function: Handle,
    ) -> Option<Arc<TrackedKernel>> {
        let inspect = |_: &_| {
            let root = context.find_global(function, c"ks_module_root");
            // The program may free memory and launch again, and the module is then loaded.
            let is_final = root.as_ref().err().and_then(Error::get_driver_code) != Some(OUT_OF_MEMORY);
            Ok((Arc::new(self.inspect_kernel(context, function, root.ok())), is_final))
        };
        // The queries load the module, which can wait for the running kernels.
        let (kernel, is_final) =
            self.run_implicit_wait(call, || context.resources.run_in_context(inspect)).ok()?;
        Some(if is_final {
            context.kernels.write().entry(function).or_insert(kernel).clone()
        } else {
            kernel
        })
    }

    /// Returns the state of `function`, and binds its module on first use. `None` if `call` is about to fail.
    #[inline]
    pub fn get_kernel(
        &self,
        call: Call,
        context: &TrackedContext,
        function: Handle,
    ) -> Option<Arc<TrackedKernel>> {
        let known = context.kernels.read().get(&function).cloned();
        known.or_else(|| (function != 0).then(|| self.add_kernel(call, context, function))?)
    }

    pub fn report_graph_launch(&self, kernel: &TrackedKernel) {
        if kernel.is_snapshot_selected {
            self.report_missing_snapshot(&kernel.name, "launches in a graph are not recorded");
        }
    }

    /// Call this when a module is unloaded, as its kernels' handles may be reused.
    pub fn forget_kernels(&self) {
        self.contexts.read().values().for_each(|context| context.kernels.write().clear());
    }
}
