//! The entry points through which the OpenCL loader initializes the layer.
#![allow(non_snake_case, reason = "the names are OpenCL's")]

use std::ffi::c_void;
use std::sync::OnceLock;

use kernscope_capture::NoticeKind;
use kernscope_capture::link::LAYERS_VARIABLE;
use kernscope_runtime::opencl::driver::Api;
use opencl_sys::cl_icd::cl_icd_dispatch;
use opencl_sys::cl_layer::{CL_LAYER_API_VERSION, CL_LAYER_API_VERSION_100, CL_LAYER_NAME};
use opencl_sys::{CL_INVALID_VALUE, CL_SUCCESS};

use super::arguments::QueryOutput;
use super::dispatch::NEXT_DISPATCH;
use super::hooks;
use super::layer::Layer;

const DISPATCH_ENTRY_COUNT: usize = size_of::<cl_icd_dispatch>() / size_of::<usize>();

#[unsafe(no_mangle)]
unsafe extern "C" fn clGetLayerInfo(
    param_name: u32,
    capacity: usize,
    value: *mut c_void,
    size: *mut usize,
) -> i32 {
    // SAFETY: the loader passes valid output pointers, as for any OpenCL query.
    let output = unsafe { QueryOutput::new(capacity, value, size) };
    match param_name {
        CL_LAYER_API_VERSION => output.write_values(&[CL_LAYER_API_VERSION_100]),
        CL_LAYER_NAME => output.write_values(b"kernscope\0"),
        _ => CL_INVALID_VALUE,
    }
}

/// Restores `OPENCL_LAYERS`. ocl-icd truncates it in place at the first colon, and child processes would inherit the
/// truncated value.
fn restore_layer_list() {
    if let Some(full_list) = std::env::var_os(LAYERS_VARIABLE)
        && let Some(truncated_list) = std::env::var_os("OPENCL_LAYERS")
        && full_list
            .as_encoded_bytes()
            .strip_prefix(truncated_list.as_encoded_bytes())
            .is_some_and(|suffix| suffix.starts_with(b":"))
    {
        // SAFETY: the variable exists, so the C library only replaces one pointer, and frees and moves nothing.
        unsafe { std::env::set_var("OPENCL_LAYERS", full_list) };
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn clInitLayer(
    entry_count: u32,
    target_table: *const cl_icd_dispatch,
    layer_entry_count: *mut u32,
    layer_table: *mut *const cl_icd_dispatch,
) -> i32 {
    static TABLE: OnceLock<Api> = OnceLock::new();
    if target_table.is_null() || layer_entry_count.is_null() || layer_table.is_null() {
        return CL_INVALID_VALUE;
    }
    let entry_count = DISPATCH_ENTRY_COUNT.min(entry_count as usize);
    let copy_table = || {
        let mut api = Api::empty();
        // SAFETY: both tables are arrays of at least `entry_count` pointers.
        unsafe {
            (&raw mut api.0).cast::<usize>().copy_from_nonoverlapping(target_table.cast(), entry_count)
        };
        api
    };
    if NEXT_DISPATCH.set(copy_table()).is_err() {
        // Each loaded copy of the layer forwards to one dispatch table, so it cannot serve a second loader.
        let message = "the process has two OpenCL loaders, and calls through the second are not recorded";
        Layer::current().inspect(|layer| layer.record_notice(NoticeKind::Uninstrumented, message));
        return CL_INVALID_VALUE;
    }
    restore_layer_list();
    Layer::current();
    let table = TABLE.get_or_init(|| hooks::install_all_hooks(copy_table()));
    // SAFETY: both output pointers are valid, and `table` is static.
    unsafe { (*layer_entry_count, *layer_table) = (entry_count as u32, &table.0) };
    CL_SUCCESS
}

#[unsafe(no_mangle)]
unsafe extern "C" fn clInitLayerWithProperties(
    entry_count: u32,
    target_table: *const cl_icd_dispatch,
    layer_entry_count: *mut u32,
    layer_table: *mut *const cl_icd_dispatch,
    _properties: *const u64,
) -> i32 {
    // SAFETY: the arguments have the same meaning.
    unsafe { clInitLayer(entry_count, target_table, layer_entry_count, layer_table) }
}

#[unsafe(no_mangle)]
extern "C" fn clDeinitLayer() -> i32 {
    super::layer::stop_watchdog();
    CL_SUCCESS
}
