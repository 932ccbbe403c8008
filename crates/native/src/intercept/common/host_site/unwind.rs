//! Walks the stack with the unwinder that C++ exceptions use, which needs no frame pointers.

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::LazyLock;

use kernscope_capture::link::Frame;

/// Enough frames outside this library to get past the loader or the CUDA runtime, and an unoptimized wrapper library.
const MAX_FRAMES: usize = 20;
const UNWIND_CONTINUE: c_int = 0;
const UNWIND_STOP: c_int = 4;

unsafe extern "C" {
    fn _Unwind_Backtrace(
        visit: unsafe extern "C" fn(*mut c_void, *mut c_void) -> c_int,
        data: *mut c_void,
    ) -> c_int;
    fn _Unwind_GetIP(context: *mut c_void) -> usize;
    fn _Unwind_GetCFA(context: *mut c_void) -> usize;
}

pub struct ReturnAddress {
    pub address: usize,
    /// The stack slot that contains `address`, if it is at the standard x86-64 location.
    pub slot: Option<usize>,
}

/// Calls `visit` with the code address and the base of each frame, innermost first, until it returns false. It does not
/// allocate, so a signal handler may call it.
pub fn walk_stack<F: FnMut(usize, usize) -> bool>(mut visit: F) {
    unsafe extern "C" fn visit_frame<F: FnMut(usize, usize) -> bool>(
        context: *mut c_void,
        visit: *mut c_void,
    ) -> c_int {
        // SAFETY: the unwinder passes a live `context`, and the `visit` pointer that it receives below.
        let continues = unsafe { (*visit.cast::<F>())(_Unwind_GetIP(context), _Unwind_GetCFA(context)) };
        if continues { UNWIND_CONTINUE } else { UNWIND_STOP }
    }
    // SAFETY: `visit_frame` casts the pointer back to the type of `visit`, which outlives the call.
    unsafe { _Unwind_Backtrace(visit_frame::<F>, (&raw mut visit).cast()) };
}

/// Returns the return addresses stored above `stack_pointer`, innermost first.
pub fn collect_return_addresses(stack_pointer: usize) -> Vec<ReturnAddress> {
    let mut frames = Vec::with_capacity(MAX_FRAMES);
    let mut own_count = 0;
    walk_stack(|address, frame_address| {
        let slot = frame_address.saturating_sub(size_of::<usize>());
        if slot > stack_pointer && address != 0 {
            // SAFETY: the word below a live frame's base is on the stack.
            let is_in_slot = unsafe { (slot as *const usize).read_volatile() } == address;
            frames.push(ReturnAddress { address, slot: is_in_slot.then_some(slot) });
            own_count += usize::from(OWN_CODE.contains(&address));
        }
        frames.len() - own_count < MAX_FRAMES
    });
    frames
}

static OWN_CODE: LazyLock<Range<usize>> = LazyLock::new(|| {
    let mut ranges = list_modules().into_iter().map(|module| module.code_range);
    ranges.find(|range| range.contains(&(list_modules as *const () as usize))).unwrap_or_default()
});

struct Module {
    path: PathBuf,
    load_bias: usize,
    code_range: Range<usize>,
}

fn list_modules() -> Vec<Module> {
    unsafe extern "C" fn visit_frame(info: *mut libc::dl_phdr_info, _: usize, modules: *mut c_void) -> c_int {
        // SAFETY: the C library passes a valid `dl_phdr_info`, and the `modules` pointer that it receives below.
        let (info, name, headers, modules) = unsafe {
            let info = &*info;
            let headers = std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into());
            (info, CStr::from_ptr(info.dlpi_name), headers, &mut *modules.cast::<Vec<Module>>())
        };
        for header in
            headers.iter().filter(|header| header.p_type == libc::PT_LOAD && header.p_flags & libc::PF_X != 0)
        {
            let (load_bias, path) = (info.dlpi_addr as usize, OsStr::from_bytes(name.to_bytes()).into());
            let start = load_bias.wrapping_add(header.p_vaddr as usize);
            modules.push(Module { path, load_bias, code_range: start..start + header.p_memsz as usize });
        }
        0
    }
    let mut modules = Vec::new();
    // SAFETY: `visit_module` casts the pointer back to the type of `modules`, which outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(visit_frame), (&raw mut modules).cast()) };
    modules
}

/// The executable segments of the modules that were loaded at one moment.
pub struct ModuleList(Vec<Module>);

impl ModuleList {
    pub fn load() -> Self {
        Self(list_modules())
    }

    /// Converts `address` to a module-relative frame. Returns `None` inside this library, and outside any module.
    pub fn resolve_frame(&self, address: usize) -> Option<Frame> {
        let module = self
            .0
            .iter()
            .find(|module| module.code_range.contains(&address) && module.code_range != *OWN_CODE)?;
        let is_executable = module.path.as_os_str().is_empty();
        let path = if is_executable { std::env::current_exe() } else { std::path::absolute(&module.path) };
        Some(Frame { module: path.ok()?, address: (address - module.load_bias) as u64 })
    }
}
