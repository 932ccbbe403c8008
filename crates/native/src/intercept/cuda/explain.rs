//! Explains failed CUDA calls: the rule that was violated and the values involved.

use std::ffi::{CStr, c_int};

use kernscope_runtime::cuda::{Driver, Handle};

use super::context::TrackedContext;
use super::kernel::Shape;

pub const INVALID_VALUE: i32 = 1;
pub const OUT_OF_MEMORY: i32 = 2;
const NO_BINARY_FOR_GPU: i32 = 209;
const COOPERATIVE_LAUNCH_TOO_LARGE: i32 = 720;

/// Values of `CUdevice_attribute`. Each limit of a size is followed by those of the other two axes.
const MAX_THREADS_PER_BLOCK: c_int = 1;
const MAX_BLOCK_SIZE: c_int = 2;
const MAX_GRID_SIZE: c_int = 5;
const MAX_REGISTERS_PER_BLOCK: c_int = 12;
const MULTIPROCESSOR_COUNT: c_int = 16;
const COMPUTE_CAPABILITY: [c_int; 2] = [75, 76];
const MAX_SHARED_BYTES_WITH_OPT_IN: c_int = 97;
/// Values of `CUfunction_attribute`.
const KERNEL_MAX_THREADS: c_int = 0;
const KERNEL_STATIC_SHARED_BYTES: c_int = 1;
const KERNEL_REGISTERS: c_int = 4;
const KERNEL_MAX_DYNAMIC_SHARED_BYTES: c_int = 8;

pub struct LaunchRequest<'a> {
    pub name: &'a str,
    pub function: Handle,
    pub shape: Shape,
    pub shared_bytes: u32,
}

/// The driver's own description of `status`.
pub fn describe_status(driver: Option<&Driver>, status: i32) -> String {
    let mut text = std::ptr::null();
    // SAFETY: the driver returns a static string.
    unsafe {
        match driver.map(|driver| driver.get_error_string(status, &mut text)) {
            Some(Ok(())) if !text.is_null() => CStr::from_ptr(text).to_string_lossy().into_owned(),
            _ => "the driver gives no description of this status".to_owned(),
        }
    }
}

fn query_device(driver: &Driver, device: i32, attribute: c_int) -> Option<u64> {
    let mut value = 0;
    // SAFETY: the call only writes the value.
    unsafe { driver.get_device_attribute(&mut value, attribute, device) }.ok()?;
    value.try_into().ok()
}

/// Explains a module or a kernel that has no code for the current device.
pub fn explain_missing_code(driver: &Driver, status: i32) -> Option<String> {
    let device = driver.get_current_device().ok().filter(|_| status == NO_BINARY_FOR_GPU)?;
    let [major, minor] = COMPUTE_CAPABILITY.map(|attribute| query_device(driver, device, attribute));
    let (major, minor) = major.zip(minor)?;
    Some(format!(
        "there is no kernel image for this GPU, which has compute capability {major}.{minor}; build with -arch=sm_{major}{minor}, or include PTX for an architecture up to that"
    ))
}

pub fn explain_allocation(driver: &Driver, bytes: u64, is_on_device: bool, status: i32) -> Option<String> {
    let [mut free_bytes, mut total_bytes] = [0; 2];
    match status {
        INVALID_VALUE if bytes == 0 => Some("an allocation must have at least 1 byte".to_owned()),
        OUT_OF_MEMORY if !is_on_device => {
            Some(format!("{bytes} bytes of page-locked host memory were requested"))
        }
        OUT_OF_MEMORY => {
            // SAFETY: the call only writes the two sizes.
            let query = || unsafe { driver.get_memory_info(&mut free_bytes, &mut total_bytes) };
            driver.run_relaxed(query).ok()?;
            Some(format!(
                "{bytes} bytes were requested, and {free_bytes} of the device's {total_bytes} are free"
            ))
        }
        _ => None,
    }
}

fn explain_shape(query: impl Fn(c_int) -> Option<u64>, shape: Shape) -> Option<String> {
    let thread_count = shape[3..].iter().map(|&size| u128::from(size)).product::<u128>();
    let max_threads = query(MAX_THREADS_PER_BLOCK)?;
    if thread_count > max_threads.into() {
        return Some(format!("{thread_count} threads in a block, and the device allows {max_threads}"));
    }
    (0..6).find_map(|index| {
        let (noun, first_attribute) =
            if index < 3 { ("grid", MAX_GRID_SIZE) } else { ("block", MAX_BLOCK_SIZE) };
        let (size, axis) = (u64::from(shape[index]), ["x", "y", "z"][index % 3]);
        let limit = query(first_attribute + index as c_int % 3)?;
        (!(1..=limit).contains(&size))
            .then(|| format!("a {noun} size of {size} in {axis}, and the device allows 1 to {limit}"))
    })
}

pub fn explain_launch(context: &TrackedContext, request: &LaunchRequest, status: i32) -> Option<String> {
    let LaunchRequest { name, function, shape, shared_bytes } = *request;
    let query = |attribute| query_device(context.driver, context.resources.get_device(), attribute);
    let query_kernel = |attribute| context.query_attribute(function, attribute);
    let [block_count, thread_count] = [&shape[..3], &shape[3..]]
        .map(|sizes| sizes.iter().map(|&size| u64::from(size)).fold(1, u64::saturating_mul));

    let explain_shared_memory = || {
        let limit =
            query_kernel(KERNEL_MAX_DYNAMIC_SHARED_BYTES).filter(|&limit| u64::from(shared_bytes) > limit)?;
        let maximum =
            query(MAX_SHARED_BYTES_WITH_OPT_IN)?.saturating_sub(query_kernel(KERNEL_STATIC_SHARED_BYTES)?);
        Some(format!(
            "{shared_bytes} bytes of dynamic shared memory, and it allows {limit}; cudaFuncAttributeMaxDynamicSharedMemorySize can raise that to {maximum}"
        ))
    };
    let explain_registers = || {
        let limit = query_kernel(KERNEL_MAX_THREADS).filter(|&limit| thread_count > limit)?;
        Some(format!(
            "{thread_count} threads in a block, and it allows {limit}, by its __launch_bounds__ or because each thread takes {} of a block's {} registers",
            query_kernel(KERNEL_REGISTERS)?,
            query(MAX_REGISTERS_PER_BLOCK)?
        ))
    };
    let explain_residency = || {
        let multiprocessor_count =
            query(MULTIPROCESSOR_COUNT).filter(|_| status == COOPERATIVE_LAUNCH_TOO_LARGE)?;
        Some(format!(
            "{block_count} blocks, which do not all fit on the {multiprocessor_count} multiprocessors at once"
        ))
    };
    let violation = explain_shape(query, shape)
        .or_else(explain_shared_memory)
        .or_else(explain_registers)
        .or_else(explain_residency);
    Some(match violation {
        Some(violation) => format!("kernel `{name}` was launched with {violation}"),
        None => {
            let cause = explain_missing_code(context.driver, status);
            format!(
                "kernel `{name}`: {}",
                cause.unwrap_or_else(|| describe_status(Some(context.driver), status))
            )
        }
    })
}
