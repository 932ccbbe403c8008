//! A launch's identity and size.

use serde::{Deserialize, Serialize};

/// A launch's metadata. The ids are the capture's, and 0 means none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Launch {
    /// Starts at 1 in each process. If the kernel is unknown, it only gives the order.
    pub number: u64,
    /// The id of the site table that describes the launch's records.
    pub table: u32,
    /// The id of the kernel name.
    pub kernel: u32,
    /// The id of the call site that made the launch.
    pub host_site: u32,
    /// Work items in each dimension, or zeros.
    pub size: [u64; 3],
    /// Threads in each dimension of a CUDA or HIP block, or zeros.
    pub block: [u32; 3],
}
