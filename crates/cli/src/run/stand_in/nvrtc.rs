//! Has `libkernscope.so` supply the header to any NVRTC that the program loads, and separates the kernel caches.
//!
//! A stand-in for NVRTC would miss a library that is opened by its path, and would make a program believe that one
//! exists. Instead, the preloaded library defines only `__gmon_start__`, the profiling hook that the `_init` function
//! of every module calls where it is defined. It does nothing unless its caller is NVRTC.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::unistd::{AccessFlags, access};

use super::elf::{Dispatcher, StubLibrary};
use crate::embedded::LIBRARY_NAME;

const CUPY_CACHE_VARIABLE: &str = "CUPY_CACHE_DIR";
const CUPY_CACHE_NAME: &str = concat!("kernscope-", env!("KERNSCOPE_LIBRARY_ID"));

// `rax` is at the pointer table. If the path of the calling module contains `libnvrtc`, this calls the resolver with
// an address in that module and the header's path. The code is only copied, and has no relocation.
std::arch::global_asm!(
    ".pushsection .rodata",
    ".globl kernscope_nvrtc_hook_start, kernscope_nvrtc_hook_end",
    "kernscope_nvrtc_hook_start:",
    "push rbx",
    "mov rbx, rax",
    // A `Dl_info`, which starts with the path. The return address is above it and `rbx`.
    "sub rsp, 32",
    "mov rdi, [rsp + 40]",
    "mov rsi, rsp",
    "call [rbx + 16]",
    "test eax, eax",
    "jz 3f",
    "mov rsi, [rsp]",
    "movabs rdx, {name}",
    "xor eax, eax",
    // `rax` holds the last eight characters.
    "2:",
    "shl rax, 8",
    "lodsb",
    "test al, al",
    "jz 3f",
    "cmp rax, rdx",
    "jne 2b",
    "mov rdi, [rbx + 24]",
    "mov esi, {flags}",
    "call [rbx]",
    "test rax, rax",
    "jz 3f",
    "mov rdi, rax",
    "mov rsi, [rbx + 32]",
    "call [rbx + 8]",
    "test rax, rax",
    "jz 3f",
    "mov rdi, [rsp + 40]",
    "mov rsi, [rbx + 40]",
    "call rax",
    "3:",
    "add rsp, 32",
    "pop rbx",
    "ret",
    "kernscope_nvrtc_hook_end:",
    ".popsection",
    name = const u64::from_be_bytes(*b"libnvrtc"),
    flags = const libc::RTLD_LAZY,
);

fn get_hook_code() -> &'static [u8] {
    unsafe extern "C" {
        static kernscope_nvrtc_hook_start: u8;
        static kernscope_nvrtc_hook_end: u8;
    }
    let (start, end) = (&raw const kernscope_nvrtc_hook_start, &raw const kernscope_nvrtc_hook_end);
    // SAFETY: the two labels enclose read-only bytes of one section.
    unsafe { std::slice::from_raw_parts(start, end.addr() - start.addr()) }
}

/// Returns the contents of the library to preload.
pub fn write_hook_image(cache_directory: &Path) -> Vec<u8> {
    let kernscope_path = cache_directory.join(LIBRARY_NAME);
    let header_path = cache_directory.join("include/kernscope.h");
    let library = StubLibrary {
        soname: b"libkernscope-nvrtc-hook.so",
        exports: &[b"__gmon_start__".to_vec()],
        kernscope_path: kernscope_path.as_os_str().as_bytes(),
        resolver: c"kernscope_attach_nvrtc",
        original_path: header_path.as_os_str().as_bytes(),
    };
    library.write_image_with(Dispatcher { imports: &[b"dlopen", b"dlsym", b"dladdr"], code: get_hook_code() })
}

/// A subdirectory of CuPy's cache, which CuPy never searches, so that a user who clears that cache clears this too.
fn find_cupy_cache() -> Option<PathBuf> {
    let directory = std::env::var_os(CUPY_CACHE_VARIABLE)
        .map(PathBuf::from)
        .or_else(|| Some(std::env::home_dir()?.join(".cupy/kernel_cache")))?;
    if directory.file_name() == Some(OsStr::new(CUPY_CACHE_NAME)) {
        return Some(directory);
    }

    // CuPy cannot be imported if it fails to create the directory.
    let absolute_directory = std::path::absolute(&directory).ok()?;
    access(absolute_directory.ancestors().find(|ancestor| ancestor.exists())?, AccessFlags::W_OK).ok()?;
    Some(directory.join(CUPY_CACHE_NAME))
}

/// The caches' keys do not tell whether the header was enabled, so each build of Kernscope has caches of its own.
pub fn separate_kernel_caches(program: &mut Command, cache_directory: &Path) {
    program
        .env(CUPY_CACHE_VARIABLE, find_cupy_cache().unwrap_or_else(|| cache_directory.join("cupy-kernels")))
        .env("PYTORCH_KERNEL_CACHE_PATH", cache_directory.join("pytorch-kernels"));
}
