//! The values of a kernel's arguments, which a launch keeps until it completes so that a fault can show them.

use std::sync::Arc;

use kernscope_capture::{Argument, ObjectKind};
use kernscope_runtime::opencl::driver::Kernel;
use opencl_sys::{CL_KERNEL_ARG_NAME, CL_KERNEL_ARG_TYPE_NAME};

use crate::intercept::common::{Tracker, format_scalar, read_first_word};

#[derive(Clone, Copy, PartialEq)]
pub enum ArgumentValue {
    /// A value of `size` bytes, of which `bits` has the first 8.
    Data {
        size: usize,
        bits: u64,
    },
    /// A null buffer, or `size` bytes of local memory.
    Null {
        size: usize,
    },
    Pointer(u64),
}

/// A driver may withhold both.
struct Parameter {
    name: Option<String>,
    type_name: Option<String>,
}

#[derive(Clone)]
pub struct KernelArguments {
    parameters: Arc<[Parameter]>,
    /// `None` for an argument that has not been set.
    pub values: Box<[Option<ArgumentValue>]>,
}

impl ArgumentValue {
    /// # Safety
    /// `value` must be null, or point to `size` bytes.
    #[inline]
    pub unsafe fn read(value: *const u8, size: usize) -> Self {
        if value.is_null() {
            return Self::Null { size };
        }
        // SAFETY: the caller guarantees `size` bytes.
        Self::Data { size, bits: read_first_word(unsafe { std::slice::from_raw_parts(value, size) }) }
    }
}

impl KernelArguments {
    pub fn new(kernel: &Kernel, argument_count: u32) -> Self {
        let query_parameter = |index| {
            let name = kernel.get_argument_string(index, CL_KERNEL_ARG_NAME).ok();
            let type_name = kernel.get_argument_string(index, CL_KERNEL_ARG_TYPE_NAME).ok();
            Parameter { name, type_name }
        };
        Self {
            parameters: (0..argument_count).map(query_parameter).collect(),
            values: vec![None; argument_count as usize].into(),
        }
    }

    pub fn describe_values(&self, tracker: &Tracker) -> Vec<Argument> {
        let objects = tracker.objects.lock();
        let describe_value = |value, type_name: Option<&str>| match value {
            ArgumentValue::Pointer(address) => {
                (format!("{address:#x}"), objects.find_svm_allocation(address))
            }
            ArgumentValue::Null { size: 8 } => ("null, or 8 bytes of local memory".to_owned(), None),
            ArgumentValue::Null { size } => (format!("{size} bytes of local memory"), None),
            ArgumentValue::Data { size, bits } => match objects.get_allocation(bits as usize) {
                Some((id, allocation)) if size == 8 && id.kind != ObjectKind::Svm => {
                    (format!("{} {}", id.kind, id.number), (allocation.bytes > 0).then_some(allocation))
                }
                _ => (format_scalar(type_name, size, bits), None),
            },
        };
        let describe_argument = |(index, (parameter, value)): (u32, (&Parameter, &Option<ArgumentValue>))| {
            let (value, allocation) = describe_value((*value)?, parameter.type_name.as_deref());
            Some(Argument { index, name: parameter.name.clone(), value, allocation })
        };
        (0..).zip(self.parameters.iter().zip(&self.values)).filter_map(describe_argument).collect()
    }
}
