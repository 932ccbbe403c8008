//! Copies a launch's parameters, and describes them after a fault.

use kernscope_capture::Argument;

use super::allocations::AllocationTable;
use super::kernel::TrackedKernel;
use crate::intercept::common::{format_scalar, read_first_word};

/// Only this much of a struct is kept, as copying it is part of every launch.
pub const MAX_PARAMETER_BYTES: usize = 256;
/// `CU_LAUNCH_PARAM_END`, `CU_LAUNCH_PARAM_BUFFER_POINTER` and `CU_LAUNCH_PARAM_BUFFER_SIZE`.
const EXTRA_END: usize = 0;
const EXTRA_BUFFER: usize = 1;
const EXTRA_SIZE: usize = 2;

/// A launch has a pointer to each parameter, or one packed buffer in a list of keys and values.
#[derive(Clone, Copy)]
pub struct ParameterSource {
    pub pointers: *const *const u8,
    pub extra: *const usize,
}

impl ParameterSource {
    /// # Safety
    /// As for [`Self::append_values`].
    unsafe fn find_extra(self, key: usize) -> Option<usize> {
        // SAFETY: the list has a value after each key, and ends with `EXTRA_END`.
        let (get_key, get_value) =
            unsafe { (|index| *self.extra.add(index), |index: usize| *self.extra.add(index + 1)) };
        let indices =
            (0..).step_by(2).take_while(|&index| !self.extra.is_null() && get_key(index) != EXTRA_END);
        { indices }.find(|&index| get_key(index) == key).map(get_value).filter(|&value| value != 0)
    }

    /// Appends the start of each parameter's value to `bytes`.
    ///
    /// # Safety
    /// These must be the program's pointers for a launch of `kernel`, with none of its parameters null.
    #[inline]
    pub unsafe fn append_values(self, kernel: &TrackedKernel, bytes: &mut Vec<u8>) {
        // SAFETY: the driver reads the same bytes.
        unsafe {
            if !self.pointers.is_null() {
                for (index, parameter) in kernel.parameters.iter().enumerate() {
                    let length = parameter.len().min(MAX_PARAMETER_BYTES);
                    bytes.extend_from_slice(std::slice::from_raw_parts(*self.pointers.add(index), length));
                }
            } else if let Some((buffer, size)) =
                self.find_extra(EXTRA_BUFFER).zip(self.find_extra(EXTRA_SIZE))
            {
                let buffer = std::slice::from_raw_parts(buffer as *const u8, *(size as *const usize));
                let values = kernel.parameters.iter().map_while(|parameter| buffer.get(parameter.clone()));
                values.for_each(|value| bytes.extend(&value[..value.len().min(MAX_PARAMETER_BYTES)]));
            }
        }
    }
}

/// Returns the type of each parameter in a demangled `signature`.
pub fn list_parameter_types<'a>(name: &str, signature: &'a str) -> Option<Vec<&'a str>> {
    let mut depth = 0;
    let is_separator = move |character: char| {
        depth += i32::from("(<[{".contains(character)) - i32::from(")>]}".contains(character));
        character == ',' && depth == 0
    };
    let list = signature.strip_prefix(name)?.strip_prefix('(')?.strip_suffix(')')?;
    Some(list.split(is_separator).map(str::trim).collect())
}

/// Describes the arguments of the command `id`. A struct is followed by each pointer into an allocation that it has.
pub fn describe_arguments(
    kernel: &TrackedKernel,
    mut bytes: &[u8],
    allocations: &AllocationTable,
    id: u64,
) -> Vec<Argument> {
    let types = kernel.signature.as_ref().and_then(|signature| list_parameter_types(&kernel.name, signature));
    let types = types.filter(|types| types.len() == kernel.parameters.len());
    let mut arguments = Vec::new();
    for (index, parameter) in (0..).zip(&kernel.parameters) {
        let Some(value) = bytes.split_off(..parameter.len().min(MAX_PARAMETER_BYTES)) else { break };
        let bits = read_first_word(value);
        let type_name = types.as_ref().map(|types| types[index as usize]);
        let allocation = (value.len() == 8).then(|| allocations.find_allocation(bits, id)).flatten();
        arguments.push(Argument {
            index,
            name: None,
            value: format_scalar(type_name, parameter.len(), bits),
            allocation,
        });

        let words = value.as_chunks().0.iter().copied().map(u64::from_le_bytes).filter(|_| value.len() > 8);
        arguments.extend((0..).step_by(8).zip(words).filter_map(|(offset, address): (usize, _)| {
            let allocation = Some(allocations.find_allocation(address, id)?);
            Some(Argument {
                index,
                name: Some(format!("+{offset}")),
                value: format!("{address:#x}"),
                allocation,
            })
        }));
    }
    arguments
}
