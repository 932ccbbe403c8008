//! Explains failures to set a kernel's argument or to launch it.

use kernscope_core::event::Status;
use kernscope_runtime::opencl::driver::{Device, Kernel, Queue};
use opencl_sys::*;

use super::super::call::NdRange;
use super::super::kernel::TrackedKernel;
use super::super::kernel_arguments::ArgumentValue;
use super::super::layer::Layer;
use super::super::limits::{LaunchLimits, sum_local_bytes};
use super::super::rules::describe_rule;
use super::super::signatures::KernelSignature;
use super::objects::find_memory;
use super::transfers::explain_alignment;
use crate::intercept::common::Handle;

/// The size in bytes of `double16`, the largest argument type that is not a struct.
const MAX_ARGUMENT_SIZE: usize = 128;

/// A driver need only keep names under `-cl-kernel-arg-info`. Otherwise they come from the source.
fn find_argument_name(signature: &KernelSignature, kernel: &Kernel, index: u32) -> Option<String> {
    let name = kernel.get_argument_string(index, CL_KERNEL_ARG_NAME).ok().filter(|name| !name.is_empty());
    name.or_else(|| Some(signature.find_parameter(index)?.name.clone()))
}

fn describe_argument(signature: &KernelSignature, kernel: &Kernel, index: u32) -> String {
    signature.describe_argument(index, find_argument_name(signature, kernel, index))
}

/// Returns the size of a scalar, a vector or a buffer argument that is declared as `type_name`.
fn find_type_size(type_name: &str) -> Option<usize> {
    if type_name.contains('*') {
        return (!type_name.contains("local ")).then_some(size_of::<cl_mem>());
    }
    let name = type_name.rsplit(' ').next()?.trim_start_matches('u');
    let scalar_name = name.trim_end_matches(|c: char| c.is_ascii_digit());
    let scalar_size = match scalar_name {
        "char" => 1,
        "short" | "half" => 2,
        "int" | "float" if !type_name.contains("long ") && !type_name.contains("short ") => 4,
        "long" | "double" => 8,
        _ => return None,
    };
    Some(scalar_size * name[scalar_name.len()..].parse().map_or(1, usize::next_power_of_two))
}

pub fn explain_argument_index(signature: &KernelSignature, index: u32) -> String {
    format!(
        "kernel {} has {} argument(s), indexed from 0, but the index is {index}",
        signature.name, signature.argument_count
    )
}

/// Explains a failure to set argument `index`. `accepts_size` tests a size on a scratch copy of the kernel.
pub fn explain_set_argument(
    layer: &Layer,
    status: Status,
    kernel: &Kernel,
    index: u32,
    size: usize,
    accepts_size: impl Fn(usize) -> bool,
) -> Option<String> {
    let signature = layer.misuse.find_signature(kernel.raw())?;
    if status == Status::INVALID_ARG_INDEX {
        return Some(explain_argument_index(&signature, index));
    }

    let argument = describe_argument(&signature, kernel, index);
    let declared_type = signature.find_parameter(index).map(|parameter| parameter.type_name.clone());
    let type_name = declared_type.or_else(|| kernel.get_argument_string(index, CL_KERNEL_ARG_TYPE_NAME).ok());
    let type_description =
        type_name.as_ref().map(|type_name| format!(", as its type is {type_name}")).unwrap_or_default();
    // PoCL also accepts 3/4 of the correct size, so powers of two, which are more likely, are tried first.
    let mut sizes = (1..=MAX_ARGUMENT_SIZE).filter(|size| size.is_power_of_two()).chain(1..MAX_ARGUMENT_SIZE);
    Some(match status {
        Status::INVALID_ARG_SIZE => {
            match sizes.find(|&size| accepts_size(size)).or_else(|| find_type_size(type_name.as_ref()?)) {
                Some(expected_size) => {
                    format!("{argument} was given {size} bytes, but takes {expected_size}{type_description}")
                }
                None => format!("{argument} was given {size} bytes, which is not its size{type_description}"),
            }
        }
        _ => format!(
            "{argument} was given an invalid value{type_description}; {}",
            describe_rule("clSetKernelArg", status)
        ),
    })
}

fn explain_unset_arguments(layer: &Layer, tracked: &TrackedKernel, kernel: &Kernel) -> Option<String> {
    let signature = layer.misuse.find_signature(kernel.raw())?;
    let arguments = tracked.arguments.lock().clone();
    let unset_indices = Vec::from_iter(
        (0..).zip(&arguments.values).filter(|(_, value)| value.is_none()).map(|(index, _)| index),
    );
    let (&first_index, other_indices) = unset_indices.split_first()?;

    let mut explanation = format!("{} was never set", describe_argument(&signature, kernel, first_index));
    for &index in other_indices {
        explanation += &format!(", nor was argument {index}");
        explanation.extend(find_argument_name(&signature, kernel, index).map(|name| format!(" (`{name}`)")));
    }
    if layer.is_any_set_on_other_kernel(tracked, &unset_indices) {
        explanation += "\nit was set on another kernel object of the same name, and each object has its own arguments; in pyopencl, each `program.name` creates a new one";
    }
    Some(explanation)
}

fn explain_uneven_groups(range: NdRange) -> Option<String> {
    let mut sizes = range.global.iter().zip(range.local).enumerate();
    let (dimension, (global, local)) =
        sizes.find(|(_, (global, local))| global.checked_rem(**local) != Some(0))?;
    Some(format!(
        "in dimension {dimension}, the global size {global} is not a multiple of the work-group size {local}"
    ))
}

fn explain_misaligned_argument(
    layer: &Layer,
    values: &[Option<ArgumentValue>],
    kernel: &Kernel,
    device: &Device,
) -> Option<String> {
    (0..).zip(values).find_map(|(index, value)| {
        let Some(ArgumentValue::Data { bits, .. }) = *value else { return None };
        let explanation =
            explain_alignment(device, find_memory(layer, bits as Handle)?.get_info(CL_MEM_OFFSET).ok()?)?;
        Some(format!(
            "{}: {explanation}",
            describe_argument(&*layer.misuse.find_signature(kernel.raw())?, kernel, index)
        ))
    })
}

pub fn explain_launch(
    layer: &Layer,
    status: Status,
    tracked: &TrackedKernel,
    kernel: &Kernel,
    queue: &Queue,
    range: NdRange,
) -> Option<String> {
    let device = queue.get_device().ok()?;
    let name = &tracked.name;
    let arguments = tracked.arguments.lock().clone();
    let local_bytes = sum_local_bytes(&arguments.values);
    let query_limits = || LaunchLimits::query(kernel, &device, local_bytes);
    match status {
        Status::INVALID_KERNEL_ARGS => explain_unset_arguments(layer, tracked, kernel),
        Status::INVALID_PROGRAM_EXECUTABLE => Some(format!(
            "the program of kernel {name} was not built for the queue's device, {}",
            device.get_name()
        )),
        Status::INVALID_WORK_DIMENSION => {
            let max_dimensions: u32 = device.get_info(CL_DEVICE_MAX_WORK_ITEM_DIMENSIONS).ok()?;
            Some(format!(
                "the launch has {} dimensions, but must have from 1 to {max_dimensions}",
                range.dimension_count
            ))
        }
        Status::INVALID_GLOBAL_WORK_SIZE | Status::INVALID_GLOBAL_OFFSET => {
            query_limits()?.check_global_range(range).or_else(|| {
                range.global.contains(&0).then(|| {
                    format!("the global size is {:?}, but before OpenCL 2.1 no size may be 0", range.global)
                })
            })
        }
        Status::INVALID_WORK_GROUP_SIZE | Status::INVALID_WORK_ITEM_SIZE => {
            let limits = query_limits()?;
            limits
                .check_work_group(name, range.local)
                .or_else(|| explain_uneven_groups(range))
                .or_else(|| limits.check_missing_size(name, range.local))
        }
        Status::OUT_OF_RESOURCES => {
            let limits = query_limits()?;
            limits
                .check_local_memory(name, local_bytes)
                .or_else(|| limits.check_work_group(name, range.local))
        }
        Status::MISALIGNED_SUB_BUFFER_OFFSET => {
            explain_misaligned_argument(layer, &arguments.values, kernel, &device)
        }
        _ => None,
    }
}
