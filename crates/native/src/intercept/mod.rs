//! Watches a program's calls to a driver. It records what happened and draws no conclusions, and the program must not be
//! able to detect it.

mod common;
mod control;
mod cuda;
#[cfg(target_arch = "x86_64")]
mod nvrtc;
mod opencl;
