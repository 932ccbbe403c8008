//! Explains failures to read, write, copy, fill or map memory.

use kernscope_core::event::Status;
use kernscope_runtime::opencl::driver::{Buffer, Device};
use opencl_sys::*;

use super::super::call::Call;
use super::super::transfer::{Operand, Rectangle, Transfer, TransferDetail};
use super::flags;
use super::images::{explain_image_region, query_format};
use super::objects::{find_memory, find_queue};
use crate::intercept::common::Tracker;

const MAX_PATTERN_SIZE: usize = 128;

/// Explains an access of `size` bytes from `offset` that is not within `buffer`. `role` is empty, or ends with a space.
pub fn explain_buffer_range(buffer: &Buffer, role: &str, offset: usize, size: usize) -> Option<String> {
    if size == 0 {
        return Some("the size is 0".to_owned());
    }
    let length: usize = buffer.get_info(CL_MEM_SIZE).ok()?;
    let end = offset as u128 + size as u128;
    (end > length as u128).then(|| {
        format!("{size} bytes from offset {offset} end at {end}, past the end of the {role}buffer, which has {length} bytes")
    })
}

pub fn explain_alignment(device: &Device, origin: usize) -> Option<String> {
    let alignment = device.get_info::<u32>(CL_DEVICE_MEM_BASE_ADDR_ALIGN).ok()? as usize / 8;
    (!origin.is_multiple_of(alignment))
        .then(|| format!("the sub-buffer's origin is {origin}, but must be a multiple of {alignment} bytes (CL_DEVICE_MEM_BASE_ADDR_ALIGN)"))
}

fn explain_rectangle(
    role: &str,
    Rectangle { size, pitches: [row_pitch, slice_pitch], .. }: Rectangle,
) -> Option<String> {
    let [width, height, _] = size;
    if size.contains(&0) {
        Some(format!("the region is {size:?}, but each of its sizes must be at least 1"))
    } else if row_pitch == 0 {
        None
    } else if row_pitch < width {
        Some(format!(
            "the {role}buffer's row pitch is {row_pitch}, but must be at least region[0], which is {width}"
        ))
    } else {
        let minimum = row_pitch.saturating_mul(height);
        (slice_pitch < minimum || !slice_pitch.is_multiple_of(row_pitch)).then(|| {
            format!("the {role}buffer's slice pitch is {slice_pitch}, but must be at least {minimum} and a multiple of the row pitch {row_pitch}")
        })
    }
}

fn explain_operand(memory: &Buffer, role: &str, operand: Operand) -> Option<String> {
    operand.rectangle.and_then(|rectangle| explain_rectangle(role, rectangle)).or_else(|| {
        match operand.span {
            Some((offset, size)) => explain_buffer_range(memory, role, offset, size),
            None => explain_image_region(memory, role, operand.rectangle?),
        }
    })
}

fn explain_detail(transfer: &Transfer) -> Option<String> {
    match transfer.detail {
        TransferDetail::Fill { pattern_size }
            if !pattern_size.is_power_of_two() || pattern_size > MAX_PATTERN_SIZE =>
        {
            Some(format!(
                "pattern_size is {pattern_size}, but must be a power of two from 1 to {MAX_PATTERN_SIZE}"
            ))
        }
        TransferDetail::Fill { pattern_size } => {
            let offset =
                transfer.destination.and_then(|operand| operand.span).map_or(0, |(offset, _)| offset);
            let mut values = [("offset", offset), ("size", transfer.byte_count?)].into_iter();
            let (name, value) = values.find(|(_, value)| !value.is_multiple_of(pattern_size))?;
            Some(format!(
                "{name} is {value}, but must be a multiple of pattern_size, which is {pattern_size}"
            ))
        }
        TransferDetail::Map { flags, .. } => flags::explain_map_flags(flags),
        _ => None,
    }
}

fn explain_host_access(memory: &Buffer, transfer: &Transfer) -> Option<String> {
    let (is_read, is_write) = match transfer.detail {
        TransferDetail::Map { flags, .. } => (flags & CL_MAP_READ != 0, flags & !CL_MAP_READ != 0),
        _ => (transfer.destination.is_none(), transfer.source.is_none()),
    };
    let flag = flags::find_host_restriction(memory.get_info(CL_MEM_FLAGS).ok()?, is_read, is_write)?;
    Some(format!("the memory object was created with {flag}, which forbids this access by the host"))
}

fn describe_extent(operand: Operand) -> Option<String> {
    match operand.rectangle {
        Some(Rectangle { origin, size, .. }) => Some(format!("{size:?} from {origin:?}")),
        None => operand.span.map(|(offset, size)| format!("{size} bytes from offset {offset}")),
    }
}

pub fn explain_transfer(
    tracker: &Tracker,
    status: Status,
    call: &Call,
    transfer: &Transfer,
) -> Option<String> {
    let is_copy = transfer.source.is_some() && transfer.destination.is_some();
    let roles = if is_copy { ["source ", "destination "] } else { [""; 2] };
    let mut operands = transfer
        .iter_operands()
        .zip(roles)
        .filter_map(|(operand, role)| Some((find_memory(tracker, operand.memory)?, role, operand)));
    match status {
        Status::INVALID_VALUE => operands
            .find_map(|(memory, role, operand)| explain_operand(&memory, role, operand))
            .or_else(|| explain_detail(transfer)),
        Status::INVALID_OPERATION if !is_copy => explain_host_access(&operands.next()?.0, transfer),
        Status::MEM_COPY_OVERLAP => Some(format!(
            "the source ({}) and the destination ({}) overlap in one object, or in sub-buffers of one buffer",
            describe_extent(transfer.source?)?,
            describe_extent(transfer.destination?)?
        )),
        Status::IMAGE_FORMAT_MISMATCH => Some(format!(
            "the source has {}, and the destination has {}, but they must be equal",
            query_format(&operands.next()?.0)?,
            query_format(&operands.next()?.0)?
        )),
        Status::MISALIGNED_SUB_BUFFER_OFFSET => {
            let device = find_queue(tracker, call.queue)?.get_device().ok()?;
            operands.find_map(|(memory, ..)| explain_alignment(&device, memory.get_info(CL_MEM_OFFSET).ok()?))
        }
        _ => None,
    }
}
