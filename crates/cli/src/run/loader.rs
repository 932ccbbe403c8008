//! Advice for an OpenCL ICD loader that does not load layers.

use std::path::{Path, PathBuf};

use crate::embedded::LIBRARY_NAME;

const LAYERS_VARIABLE_NAME: &str = "OPENCL_LAYERS";
const LOADER_NAME: &str = "libOpenCL.so.1";
/// Functions that a program may look up and call without a check, with the versions that added them.
const NEWER_FUNCTIONS: [(&str, &str); 4] = [
    ("clCreateImage", "1.2"),
    ("clCreateCommandQueueWithProperties", "2.0"),
    ("clCreateProgramWithIL", "2.1"),
    ("clCreateBufferWithProperties", "3.0"),
];

fn contains_text(code: &[u8], text: &str) -> bool {
    code.windows(text.len()).any(|window| window == text.as_bytes())
}

/// Returns the path of the system's ICD loader, if it supports layers.
fn find_loader_with_layer_support() -> Option<PathBuf> {
    let multiarch = format!("/usr/lib/{}-linux-gnu", std::env::consts::ARCH);
    let paths =
        [&multiarch, "/usr/lib64", "/usr/lib"].map(|directory| Path::new(directory).join(LOADER_NAME));
    paths
        .into_iter()
        .find(|path| std::fs::read(path).is_ok_and(|code| contains_text(&code, LAYERS_VARIABLE_NAME)))
}

/// Returns the loader that the dynamic linker finds for a program with no search path of its own.
fn find_default_loader() -> Option<PathBuf> {
    let preloads = std::env::var("LD_PRELOAD").unwrap_or_default();
    let preloads =
        preloads.split([':', ' ']).filter(|path| path.contains("/libOpenCL.so")).map(PathBuf::from);
    let directories = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let searched_paths = std::env::split_paths(&directories)
        .filter(|_| !directories.is_empty())
        .map(|directory| directory.join(LOADER_NAME));
    let cache = std::fs::read("/etc/ld.so.cache").unwrap_or_default();
    let cached_paths =
        cache.split(|&byte| byte == 0).filter_map(|path| Some(PathBuf::from(str::from_utf8(path).ok()?)));
    let cached_paths = cached_paths.filter(|path| path.is_absolute() && path.ends_with(LOADER_NAME));
    preloads.chain(searched_paths).chain(cached_paths).find(|path| path.is_file())
}

/// Names the default loader if it does not load layers, and functions that it lacks.
fn describe_old_loader() -> Option<String> {
    let path = find_default_loader()?;
    let code = std::fs::read(&path).ok().filter(|code| !contains_text(code, LAYERS_VARIABLE_NAME))?;
    let missing_functions =
        NEWER_FUNCTIONS.iter().filter(|(name, _)| !contains_text(&code, &format!("{name}\0")));
    let missing_functions =
        Vec::from_iter(missing_functions.map(|(name, version)| format!("{name} (OpenCL {version})")));
    let lack = if missing_functions.is_empty() {
        String::new()
    } else {
        format!(", and lacks functions such as {}", missing_functions.join(", "))
    };
    Some(format!(
        "The library search path leads to {}, which has no support for layers{lack}. ",
        path.display()
    ))
}

pub fn format_advice() -> String {
    let hint = match find_loader_with_layer_support() {
        Some(loader) => format!(
            "If the program finds a libOpenCL.so.1 with no support for layers, such as the CUDA toolkit's, put `LD_PRELOAD={}` before the command.",
            loader.display()
        ),
        None => "Layers need ocl-icd 2.3 or later (Debian's ocl-icd-libopencl1) or the Khronos loader; install one, and add it to LD_PRELOAD.".to_owned(),
    };
    describe_old_loader().unwrap_or_default()
        + &hint
        + " `oclgrind PROGRAM` bypasses the loader, and a program that links libkernscope needs the flags of `kernscope sdk`."
}

/// Returns the user's layers from `OPENCL_LAYERS`. Kernscope's is excluded, because it would belong to an enclosing
/// run.
pub(super) fn get_user_layers() -> Vec<PathBuf> {
    let layers = std::env::var_os("OPENCL_LAYERS").unwrap_or_default();
    std::env::split_paths(&layers)
        .filter(|layer| !layer.as_os_str().is_empty() && !layer.ends_with(LIBRARY_NAME))
        .collect()
}
