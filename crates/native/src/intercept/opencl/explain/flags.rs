//! Explains conflicts among the flags of memory objects and mappings.

use opencl_sys::*;

macro_rules! named {
    ($($flag:ident),*) => { &[$(($flag, stringify!($flag))),*] };
}

type Flags = &'static [(u64, &'static str)];

const KERNEL_ACCESS: Flags = named![CL_MEM_READ_WRITE, CL_MEM_WRITE_ONLY, CL_MEM_READ_ONLY];
const HOST_ACCESS: Flags = named![CL_MEM_HOST_WRITE_ONLY, CL_MEM_HOST_READ_ONLY, CL_MEM_HOST_NO_ACCESS];
const HOST_POINTER: Flags = named![CL_MEM_USE_HOST_PTR, CL_MEM_COPY_HOST_PTR];
const PLACEMENT: Flags = named![CL_MEM_USE_HOST_PTR, CL_MEM_ALLOC_HOST_PTR];

/// Returns the names of those of `group` that are in `flags`.
fn list_names(flags: u64, group: Flags) -> Vec<&'static str> {
    group.iter().filter(|(flag, _)| flags & flag != 0).map(|(_, name)| *name).collect()
}

fn find_conflict(flags: u64, groups: &[Flags]) -> Option<String> {
    let names = groups.iter().map(|group| list_names(flags, group)).find(|names| names.len() > 1)?;
    Some(format!("flags has {}, which exclude each other", names.join(" and ")))
}

pub fn explain_memory_flags(flags: u64) -> Option<String> {
    find_conflict(flags, &[KERNEL_ACCESS, HOST_ACCESS, HOST_POINTER, PLACEMENT])
}

pub fn explain_map_flags(flags: u64) -> Option<String> {
    find_conflict(
        flags,
        &[
            named![CL_MAP_READ, CL_MAP_WRITE_INVALIDATE_REGION],
            named![CL_MAP_WRITE, CL_MAP_WRITE_INVALIDATE_REGION],
        ],
    )
}

pub fn explain_host_pointer(flags: u64, has_host_pointer: bool) -> Option<String> {
    match (list_names(flags, HOST_POINTER).first(), has_host_pointer) {
        (Some(name), false) => Some(format!("host_ptr is null, but flags has {name}")),
        (None, true) => Some(
            "host_ptr is not null, but flags has neither CL_MEM_USE_HOST_PTR nor CL_MEM_COPY_HOST_PTR"
                .to_owned(),
        ),
        _ => None,
    }
}

/// A sub-buffer may only narrow its parent's access.
pub fn explain_sub_buffer_flags(flags: u64, parent_flags: u64) -> Option<String> {
    if let Some(name) = [HOST_POINTER, PLACEMENT].iter().find_map(|group| list_names(flags, group).pop()) {
        return Some(format!("flags has {name}, which a sub-buffer can only inherit"));
    }
    [KERNEL_ACCESS, HOST_ACCESS].iter().find_map(|group| {
        let name = list_names(flags & !CL_MEM_HOST_NO_ACCESS, group).pop()?;
        let parent_name = list_names(parent_flags & !CL_MEM_READ_WRITE, group).pop()?;
        (name != parent_name)
            .then(|| format!("flags has {name}, but the parent was created with {parent_name}"))
    })
}

/// Returns the one of `flags` that forbids the host to read or to write.
pub fn find_host_restriction(flags: u64, is_read: bool, is_write: bool) -> Option<&'static str> {
    let forbidden_flags = CL_MEM_HOST_NO_ACCESS
        | (CL_MEM_HOST_WRITE_ONLY * u64::from(is_read))
        | (CL_MEM_HOST_READ_ONLY * u64::from(is_write));
    list_names(flags & forbidden_flags, HOST_ACCESS).pop()
}

pub fn list_queue_properties(flags: u64) -> Vec<&'static str> {
    list_names(flags, named![CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, CL_QUEUE_PROFILING_ENABLE])
}
