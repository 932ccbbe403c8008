//! The native libraries that call a driver on the program's behalf, by how their file names begin.

/// The file name prefixes of frameworks' libraries, which C++ programs link too.
const FRAMEWORK_LIBRARIES: &[&str] = &[
    "__triton_launcher",
    "cuda_utils.",
    "libc10",
    "libonnxruntime",
    "libtensorflow",
    "libtorch",
    "libtriton",
    "libxla",
    "pjrt_",
    "xla_",
];
const VENDOR_LIBRARIES: &[&str] = &[
    "libcublas",
    "libcudnn",
    "libcudss",
    "libcufft",
    "libcufile",
    "libcupti",
    "libcurand",
    "libcusolver",
    "libcusparse",
    "libcustatevec",
    "libcutensor",
    "libnccl",
    "libnpp",
    "libnvblas",
    "libnvcomp",
    "libnvcuvid",
    "libnvidia-",
    "libnvinfer",
    "libnvjpeg",
    "libnvoptix",
    "libnvshmem",
];
const DISPATCH_LIBRARIES: &[&str] = &["libOpenCL", "libcuda.so", "libcudart", "libkernscope"];

/// Why a library's calls are not the program's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LibraryKind {
    /// A loader, a layer or a runtime, which only passes a call on to the driver.
    Dispatch,
    /// One of NVIDIA's libraries.
    Vendor,
    /// A machine learning framework.
    Framework,
}

impl LibraryKind {
    /// Returns `None` for any other library.
    pub fn from_file_name(name: &str) -> Option<Self> {
        let lists = [
            (DISPATCH_LIBRARIES, Self::Dispatch),
            (VENDOR_LIBRARIES, Self::Vendor),
            (FRAMEWORK_LIBRARIES, Self::Framework),
        ];
        lists
            .into_iter()
            .find(|(prefixes, _)| prefixes.iter().any(|prefix| name.starts_with(prefix)))
            .map(|(_, kind)| kind)
    }
}
