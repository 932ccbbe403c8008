//! A launch that ended its context or its process.

use serde::{Deserialize, Serialize};

/// The allocation that a pointer argument points into. `Site` is a host site or its id.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Allocation<Site = u32> {
    pub bytes: u64,
    pub offset: u64,
    pub allocated_at: Site,
    pub freed_at: Option<Site>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Argument<Site = u32> {
    pub index: u32,
    pub name: Option<String>,
    /// A decimal number, or any other text for a pointer, an object or a struct.
    pub value: String,
    pub allocation: Option<Allocation<Site>>,
}

/// A command that may have caused a fault.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Candidate {
    pub id: u64,
    pub arguments: Vec<Argument>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fault {
    /// The API's name for the error, or the signal's.
    pub status: String,
    /// The cause is one of these.
    pub candidates: Vec<Candidate>,
    /// The call that first returned the error.
    pub observer: Option<Observer>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Observer<Site = u32> {
    pub call: String,
    pub host_site: Site,
    /// The number of the last launch before the call.
    pub last_launch: u64,
}

/// What a core dump adds to a process's last fault.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FaultLocation {
    /// Demangled, with no parameter list.
    pub kernel: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
    pub work_item: Option<[u64; 3]>,
    /// Above 1 if the GPU named only a warp, and `work_item` is the first of its active threads.
    pub thread_count: u32,
}
