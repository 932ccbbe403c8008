//! Preloads a stand-in for the CUDA driver, which has the driver's soname and exactly its functions.

mod elf;
mod nvrtc;

use std::ffi::{CStr, OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use elf::StubLibrary;
use object::{Object, ObjectSymbol, SymbolKind};

use crate::embedded::{LIBRARY_NAME, write_atomically};

const DRIVER_SONAME: &CStr = c"libcuda.so.1";
/// The name of the development link, which some programs open instead.
const LINK_NAME: &CStr = c"libcuda.so";
/// For a nested run, in which the soname is already the stand-in's.
const DRIVER_VARIABLE: &str = "KERNSCOPE_CUDA_DRIVER";
const FILE_PREFIX: &str = "cuda-stand-in-";

/// Returns the path of the driver that the dynamic loader finds.
pub fn find_driver() -> Option<PathBuf> {
    if let Some(path) = std::env::var_os(DRIVER_VARIABLE) {
        return Some(path.into());
    }
    // SAFETY: the driver's initializers have no preconditions. `dladdr` only writes `info`, whose name stays valid as
    // the library is never closed.
    unsafe {
        let library = std::ptr::NonNull::new(libc::dlopen(DRIVER_SONAME.as_ptr(), libc::RTLD_LAZY))?;
        let mut info: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(libc::dlsym(library.as_ptr(), c"cuInit".as_ptr()), &mut info) != 0).then_some(())?;
        std::path::absolute(OsStr::from_bytes(CStr::from_ptr(info.dli_fname).to_bytes())).ok()
    }
}

fn list_exported_functions(path: &Path) -> Result<Vec<Vec<u8>>> {
    let bytes = object::ReadCache::new(std::fs::File::open(path)?);
    let file = object::File::parse(&bytes)?;
    let functions =
        file.dynamic_symbols().filter(|symbol| symbol.is_definition() && symbol.kind() == SymbolKind::Text);
    functions.map(|symbol| Ok(symbol.name_bytes()?.to_owned())).collect()
}

fn write_stand_in(soname: &CStr, driver_path: &Path, cache_directory: &Path) -> Result<PathBuf> {
    let library = StubLibrary {
        soname: soname.to_bytes(),
        exports: &list_exported_functions(driver_path)
            .with_context(|| format!("cannot read the CUDA driver {}", driver_path.display()))?,
        kernscope_path: &cache_directory.join(LIBRARY_NAME).into_os_string().into_encoded_bytes(),
        resolver: c"kernscope_resolve_cuda",
        original_path: driver_path.as_os_str().as_bytes(),
    };
    store_image(&library.write_image(), cache_directory)
}

fn store_image(image: &[u8], cache_directory: &Path) -> Result<PathBuf> {
    let path = cache_directory.join(format!("{FILE_PREFIX}{:08x}.so", crc32fast::hash(image)));
    if !path.exists() {
        write_atomically(&path, image)?;
    }
    Ok(path)
}

/// Has `program` load the stand-in, if there is a driver to stand in for.
pub fn preload_stand_in(program: &mut Command, cache_directory: &Path) -> Result<()> {
    let Some(driver_path) = find_driver() else { return Ok(()) };
    let mut paths = vec![store_image(&nvrtc::write_hook_image(cache_directory), cache_directory)?];
    for name in [LINK_NAME, DRIVER_SONAME] {
        if name == DRIVER_SONAME || driver_path.with_file_name(OsStr::from_bytes(name.to_bytes())).exists() {
            paths.push(write_stand_in(name, &driver_path, cache_directory)?);
        }
    }
    nvrtc::separate_kernel_caches(program, cache_directory);

    // The stand-in is last, so that the user's libraries wrap it as they would the driver.
    let user_list = std::env::var_os("LD_PRELOAD").unwrap_or_default();
    let user_libraries = user_list.as_bytes().split(|byte| b": ".contains(byte)).map(OsStr::from_bytes);
    let is_stand_in = |path: &&OsStr| {
        Path::new(path).file_name().is_none_or(|name| name.as_bytes().starts_with(FILE_PREFIX.as_bytes()))
    };
    let libraries =
        user_libraries.filter(|path| !is_stand_in(path)).chain(paths.iter().map(|path| path.as_os_str()));

    // AddressSanitizer refuses to start behind any preloaded library. The user's own options come later, and win.
    let mut sanitizer_options = OsString::from("verify_asan_link_order=0:");
    sanitizer_options.push(std::env::var_os("ASAN_OPTIONS").unwrap_or_default());
    program
        .env("LD_PRELOAD", std::env::join_paths(libraries)?)
        .env("ASAN_OPTIONS", sanitizer_options)
        .env(DRIVER_VARIABLE, driver_path);
    Ok(())
}
