//! Recognizes a driver among a process's libraries, to find one that is used and not intercepted.

/// How the file names of the OpenCL drivers begin. A program that only links a loader maps none of them.
const OPENCL_PREFIXES: [&str; 9] = [
    "libpocl.",
    "libintelocl.",
    "libigdrcl.",
    "libRusticlOpenCL.",
    "libMesaOpenCL.",
    "libnvidia-opencl.",
    "libamdocl64.",
    "liboclgrind",
    "libmali.",
];

pub fn is_cuda_driver(file_name: &str) -> bool {
    file_name.starts_with("libcuda.so")
}

pub fn is_driver_library(file_name: &str) -> bool {
    is_cuda_driver(file_name) || OPENCL_PREFIXES.iter().any(|prefix| file_name.starts_with(prefix))
}
