//! Classifies the native code that called a driver.

use std::fs::File;
use std::path::Path;

use object::Object;

use super::origin::{ModuleOrigin, classify_module};
use super::unwind::{self, ReturnAddress};

#[derive(Clone, Copy, Default)]
pub struct Caller {
    /// The call came from a framework or a vendor's library.
    pub is_framework: bool,
    /// Python code made the call itself, as with `ctypes`.
    pub is_foreign_function: bool,
    /// The call came from the user's own module, whose source line is more precise than a Python line.
    pub has_native_line: bool,
}

fn has_line_information(module: &Path) -> bool {
    File::open(module).is_ok_and(|file| {
        object::File::parse(&object::ReadCache::new(file))
            .is_ok_and(|elf| elf.section_by_name(".debug_line").is_some())
    })
}

/// Also returns the number of `frames` that determine the result, so that the rest need not be compared.
pub fn classify_caller(frames: &[ReturnAddress]) -> (Caller, usize) {
    let modules = unwind::ModuleList::load();
    let mut caller = Caller::default();
    for (index, frame) in frames.iter().enumerate() {
        let Some(module) = modules.resolve_frame(frame.address).map(|frame| frame.module) else { continue };
        match classify_module(&module) {
            ModuleOrigin::Dispatch => continue,
            ModuleOrigin::Vendor => {
                caller.is_framework = true;
                continue;
            }
            ModuleOrigin::Framework => caller.is_framework = true,
            ModuleOrigin::ForeignFunction => caller.is_foreign_function = true,
            ModuleOrigin::Package => {}
            ModuleOrigin::User => caller.has_native_line = has_line_information(&module),
        }
        return (caller, index + 1);
    }
    (caller, frames.len())
}
