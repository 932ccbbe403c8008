//! The limits on a launch, which explain one that was rejected and find one that should have been.

use kernscope_runtime::opencl::driver::{Device, Kernel};
use opencl_sys::*;

use super::call::NdRange;
use super::kernel_arguments::ArgumentValue;

/// Those of one kernel on one device.
pub struct LaunchLimits {
    /// Zeros if the kernel has no `reqd_work_group_size`.
    required_size: [usize; 3],
    item_sizes: Vec<usize>,
    group_size: usize,
    /// The local memory that the kernel uses without that of its arguments.
    static_local_bytes: u64,
    local_bytes: u64,
    pub constant_buffer_bytes: u64,
    address_bits: u32,
}

/// Omits an argument of 8 bytes, which may be a null buffer.
#[inline]
pub fn sum_local_bytes(arguments: &[Option<ArgumentValue>]) -> u64 {
    arguments.iter().fold(0, |sum: u64, value| match *value {
        Some(ArgumentValue::Null { size }) if size != size_of::<cl_mem>() => sum.saturating_add(size as u64),
        _ => sum,
    })
}

impl LaunchLimits {
    /// `argument_local_bytes` is the local memory of the kernel's current arguments.
    pub fn query(kernel: &Kernel, device: &Device, argument_local_bytes: u64) -> Option<Self> {
        let used_local_bytes: u64 = kernel.get_work_group_info(device, CL_KERNEL_LOCAL_MEM_SIZE).ok()?;
        Some(Self {
            required_size: kernel.get_work_group_info(device, CL_KERNEL_COMPILE_WORK_GROUP_SIZE).ok()?,
            item_sizes: device.get_info_list(CL_DEVICE_MAX_WORK_ITEM_SIZES).ok()?,
            group_size: kernel.get_work_group_info(device, CL_KERNEL_WORK_GROUP_SIZE).ok()?,
            static_local_bytes: used_local_bytes.saturating_sub(argument_local_bytes),
            local_bytes: device.get_info(CL_DEVICE_LOCAL_MEM_SIZE).ok()?,
            constant_buffer_bytes: device.get_info(CL_DEVICE_MAX_CONSTANT_BUFFER_SIZE).ok()?,
            address_bits: device.get_info(CL_DEVICE_ADDRESS_BITS).ok()?,
        })
    }

    /// Explains the first limit that the work-group size `local` exceeds. It is empty if the driver chooses.
    #[inline]
    pub fn check_work_group(&self, kernel_name: &str, local: &[usize]) -> Option<String> {
        let Self { required_size, group_size, .. } = *self;
        let get_size = |dimension| local.get(dimension).copied().unwrap_or(1);
        if !local.is_empty() && required_size != [0; 3] && std::array::from_fn(get_size) != required_size {
            return Some(format!(
                "kernel {kernel_name} requires work groups of {required_size:?}, but local_work_size is {local:?}"
            ));
        }
        let mut sizes = local.iter().zip(&self.item_sizes).enumerate();
        if let Some((dimension, (size, limit))) = sizes.find(|(_, (size, limit))| size > limit) {
            return Some(format!(
                "the work group has {size} items in dimension {dimension}, but the device's limit is {limit} (CL_DEVICE_MAX_WORK_ITEM_SIZES)"
            ));
        }
        let item_count = local.iter().fold(1, |item_count, &size| size.saturating_mul(item_count));
        (item_count > group_size).then(|| {
            format!("the work group has {item_count} items, but the limit for kernel {kernel_name} on this device is {group_size} (CL_KERNEL_WORK_GROUP_SIZE)")
        })
    }

    /// Some drivers do not choose the required size themselves.
    pub fn check_missing_size(&self, kernel_name: &str, local: &[usize]) -> Option<String> {
        (local.is_empty() && self.required_size != [0; 3]).then(|| {
            format!(
                "kernel {kernel_name} requires work groups of {:?}, but local_work_size is null",
                self.required_size
            )
        })
    }

    #[inline]
    pub fn check_local_memory(&self, kernel_name: &str, argument_local_bytes: u64) -> Option<String> {
        let (byte_count, limit) =
            (self.static_local_bytes.saturating_add(argument_local_bytes), self.local_bytes);
        (byte_count > limit).then(|| {
            format!("kernel {kernel_name} needs {byte_count} bytes of local memory, {argument_local_bytes} of them for its arguments, but the device has {limit} (CL_DEVICE_LOCAL_MEM_SIZE)")
        })
    }

    /// Explains a global size or offset that the device's `size_t` cannot hold.
    #[inline]
    pub fn check_global_range(&self, range: NdRange) -> Option<String> {
        let limit = (1u128 << self.address_bits.clamp(32, 64)) - 1;
        range.global.iter().enumerate().find_map(|(dimension, &size)| {
            let offset = range.offset.get(dimension).copied().unwrap_or(0);
            (offset as u128 + size as u128 > limit).then(|| {
                format!("in dimension {dimension}, the global size {size} plus the global offset {offset} exceeds {limit}, the largest size_t of the device")
            })
        })
    }
}
