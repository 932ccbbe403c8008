//! The plain OpenCL and wgpu code that the examples, the tests and the benchmark share.

pub mod opencl;
pub mod wgpu;

pub type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

/// The manual's Rust code runs as this crate's documentation tests.
#[cfg(doctest)]
#[doc = include_str!("../../docs/library.md")]
#[doc = include_str!("../../docs/backends.md")]
struct Manual;
