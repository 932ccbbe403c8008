//! Tells the user's code from libraries and frameworks by the path of a Python file or a native module.

use std::path::Path;

use kernscope_capture::link::LAYERS_VARIABLE;
use kernscope_core::LibraryKind;

const PACKAGE_DIRECTORIES: [&str; 2] = ["/site-packages/", "/dist-packages/"];
/// Packages that keep device allocations for reuse.
const FRAMEWORK_PACKAGES: &[&str] = &[
    "cuda",
    "cupy",
    "cupy_backends",
    "cupyx",
    "jax",
    "jax_plugins",
    "jaxlib",
    "numba",
    "numba_cuda",
    "nvidia",
    "onnxruntime",
    "pycuda",
    "tensorflow",
    "torch",
    "triton",
];
const FOREIGN_FUNCTION_LIBRARIES: &[&str] = &["_cffi_backend.", "_ctypes.", "libffi", "libpython", "python3"];
/// Wrappers that are generated, or that are often installed outside a package directory.
const WRAPPER_FILES: &[&str] = &[
    "/.triton/",
    "/pyopencl/",
    "/pytools/",
    "/torchinductor_",
    "<decorator-gen",
    "<eval_with_key>",
    "<frozen ",
    "<generated",
    "<pyopencl",
];
const INDUCTOR_KEY_LENGTH: usize = 52;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FileOrigin {
    User,
    Library,
    Framework,
    /// The code of the frame that marks an entry from C in Python 3.12.
    Shim,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ModuleOrigin {
    /// A loader, a layer or a runtime, which only passes a call on to the driver.
    Dispatch,
    /// One of NVIDIA's libraries.
    Vendor,
    Framework,
    /// The interpreter, or a library with which Python code calls C functions.
    ForeignFunction,
    /// Any other installed Python package.
    Package,
    User,
}

fn is_in_package_directory(path: &str) -> bool {
    find_package_directory(path.as_bytes()).is_some()
}

/// Returns the offset of a package directory's name in `path`.
pub fn find_package_directory(path: &[u8]) -> Option<usize> {
    (0..path.len()).find(|&offset| has_package_directory_at(path, offset))
}

#[inline]
pub fn has_package_directory_at(path: &[u8], offset: usize) -> bool {
    let suffix = path.get(offset..).unwrap_or_default();
    PACKAGE_DIRECTORIES.iter().any(|directory| suffix.starts_with(directory.as_bytes()))
}

/// A directory's name alone is not enough, as a user's own can be `/home/nvidia` or `experiments/torch`.
fn is_in_framework_package(path: &str) -> bool {
    PACKAGE_DIRECTORIES
        .iter()
        .filter_map(|directory| path.rsplit_once(directory)?.1.split_once('/'))
        .any(|(package, _)| FRAMEWORK_PACKAGES.contains(&package))
}

fn is_in_standard_library(path: &str) -> bool {
    ["/lib/python3.", "/lib64/python3."].iter().any(|directory| path.contains(directory))
}

/// TorchInductor's cache can be anywhere. It holds `ab/cab….py`, where the name is a hash.
fn is_inductor_module(path: &str) -> bool {
    let mut components = path.rsplit('/');
    let key = components.next().and_then(|name| name.strip_suffix(".py")).unwrap_or_default();
    key.len() == INDUCTOR_KEY_LENGTH && key.starts_with('c') && key.get(1..3) == components.next()
}

pub fn classify_python_file(path: &str) -> FileOrigin {
    if path == "<shim>" {
        FileOrigin::Shim
    } else if is_in_framework_package(path) {
        FileOrigin::Framework
    } else if is_in_package_directory(path)
        || is_in_standard_library(path)
        || is_inductor_module(path)
        || WRAPPER_FILES.iter().any(|pattern| path.contains(pattern))
    {
        FileOrigin::Library
    } else {
        FileOrigin::User
    }
}

fn is_opencl_layer(module: &Path) -> bool {
    std::env::var_os(LAYERS_VARIABLE).is_some_and(|layers| {
        std::env::split_paths(&layers).any(|layer| layer.file_name() == module.file_name())
    })
}

pub fn classify_module(module: &Path) -> ModuleOrigin {
    let path = module.to_string_lossy();
    let name = path.rsplit('/').next().unwrap_or_default();
    let kind = LibraryKind::from_file_name(name);
    if kind == Some(LibraryKind::Dispatch) || is_opencl_layer(module) {
        ModuleOrigin::Dispatch
    } else if kind == Some(LibraryKind::Vendor) {
        ModuleOrigin::Vendor
    } else if kind == Some(LibraryKind::Framework) || is_in_framework_package(&path) {
        ModuleOrigin::Framework
    } else if FOREIGN_FUNCTION_LIBRARIES.iter().any(|prefix| name.starts_with(prefix)) {
        ModuleOrigin::ForeignFunction
    } else if is_in_package_directory(&path) || path.contains("/pyopencl/") {
        ModuleOrigin::Package
    } else {
        ModuleOrigin::User
    }
}
