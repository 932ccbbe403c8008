//! The hooks that replace the driver's functions in the dispatch table.
#![allow(non_snake_case, reason = "the names are OpenCL's")]

use kernscope_core::event::Status;
use kernscope_runtime::opencl::driver::Api;
use opencl_sys::{CL_OUT_OF_HOST_MEMORY, CL_SUCCESS};

use super::arguments::write_output;
use super::layer::Layer;
use crate::intercept::common::Handle;

/// Runs a hook's body, with its panics caught and its arguments available to the explanation of a failure.
macro_rules! run_hook {
    ($layer:ident, $call:ident, ($($argument:ident),*), $body:block) => {{
        use $crate::intercept::opencl::call_arguments::{ToValue, with_arguments};
        let list_arguments = || vec![$((stringify!($argument), ToValue::to_value($argument))),*];
        with_arguments(&list_arguments, || $layer.catch_panic($call, $crate::intercept::opencl::hooks::Fallback::VALUE, || $body))
    }};
}

/// Defines hooks, and an `install_hooks` function that writes them to a dispatch table. The four leading identifiers
/// bind, in each body: the layer, the call's name, the driver's function, and a closure that forwards the call
/// unchanged.
///
/// Each body is one `unsafe` block. It is sound whenever the application's call is valid, because it accesses the
/// application's pointers only as the OpenCL specification requires the driver to.
macro_rules! hooks {
    (|$layer:ident, $call:ident, $next:ident, $forward:ident| $(fn $name:ident($($argument:ident: $type:ty),* $(,)?) -> $result:ty $body:block)*) => {
        pub fn install_hooks(table: &mut opencl_sys::cl_icd::cl_icd_dispatch) {
            $(table.$name = table.$name.and(Some($name));)*
        }
        $(
            #[allow(unused_variables, reason = "each hook uses some of the four names")]
            unsafe extern "C" fn $name($($argument: $type),*) -> $result {
                // SAFETY: a hook is installed only over a non-null entry. For the body, see the macro's documentation.
                unsafe {
                    let ($call, $next) = (stringify!($name), $crate::intercept::opencl::dispatch::get_next_dispatch().0.$name.unwrap_unchecked());
                    let $forward = || $next($($argument),*);
                    let Some($layer) = $crate::intercept::opencl::layer::Layer::current() else { return $forward() };
                    run_hook!($layer, $call, ($($argument),*), $body)
                }
            }
        )*
    };
}

mod commands;
mod contexts;
mod events;
mod extensions;
mod kernels;
mod launches;
mod memory;
mod programs;
mod queues;
mod references;

pub fn install_all_hooks(mut api: Api) -> Api {
    let installers = [
        commands::install_hooks,
        contexts::install_hooks,
        events::install_hooks,
        extensions::install_hooks,
        kernels::install_hooks,
        launches::install_hooks,
        memory::install_hooks,
        programs::install_hooks,
        queues::install_hooks,
        references::install_hooks,
    ];
    installers.into_iter().for_each(|install| install(&mut api.0));
    api
}

/// The value that a hook returns if the layer panics.
trait Fallback {
    const VALUE: Self;
}

impl Fallback for i32 {
    const VALUE: Self = CL_OUT_OF_HOST_MEMORY;
}

impl Fallback for Handle {
    const VALUE: Self = std::ptr::null_mut();
}

impl Fallback for () {
    const VALUE: Self = ();
}

impl Layer {
    /// Runs a call that creates an object and has an optional output pointer for its status.
    ///
    /// # Safety
    /// `status` must be null or valid for writes.
    unsafe fn create_object(
        &self,
        call_name: &str,
        status: *mut i32,
        create: impl FnOnce(*mut i32) -> Handle,
        explain: impl FnOnce(Status) -> Option<String>,
    ) -> Handle {
        let mut call_status = CL_SUCCESS;
        let handle = create(&mut call_status);
        // SAFETY: the caller guarantees that `status` is null or valid for writes.
        unsafe { write_output(status, call_status) };
        self.check_status(call_name, call_status, explain);
        handle
    }

    /// Returns the `status` of a `clGet*Info` call. `query_size` repeats the call with only an output for the size.
    #[inline]
    fn check_query(
        &self,
        call_name: &str,
        status: i32,
        capacity: usize,
        query_size: impl FnOnce(*mut usize) -> i32,
    ) -> i32 {
        self.check_status(call_name, status, |status| {
            let mut size = 0;
            (status == Status::INVALID_VALUE && query_size(&mut size) == CL_SUCCESS && size > capacity)
                .then(|| format!("param_value_size is {capacity} bytes, but the result has {size}"))
        })
    }
}
