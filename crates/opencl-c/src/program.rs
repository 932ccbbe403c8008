//! The pass's inputs and outputs.

use std::collections::{BTreeMap, BTreeSet};

use kernscope_core::{Checks, Settings, SiteTable};

/// The number of parameters appended to an instrumented kernel: the channel, and a `uint4` counter allocation.
pub const HIDDEN_PARAMETER_COUNT: u32 = 2;

/// The prefix of the pass's output, which prevents a source from being instrumented twice.
pub const INSTRUMENTED_MARKER: &str = "/* Instrumented by Kernscope. */\n";

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct PassError(pub String);

pub struct Config<'a> {
    pub settings: &'a Settings,
    /// The stages known so far, indexed by stage number, if the selection can change between launches. With `None`, the
    /// selection of `settings` is compiled in, and unselected sites compile to nothing.
    pub stages: Option<&'a mut Vec<String>>,
    /// Whether to read shared words only with atomic operations. It is slower, but a race detector cannot distinguish a
    /// relaxed load from a plain load in OpenCL C 1.2.
    pub atomic_reads: bool,
    /// Whether the automatic checks of `settings` are added.
    pub adds_checks: bool,
    /// Whether the driver has compiled every source separately, so that code which cannot run may be left out.
    pub is_validated: bool,
    /// The minimum `CL_DEVICE_MAX_PARAMETER_SIZE` over the devices.
    pub max_parameter_bytes: Option<usize>,
    /// The options of `clLinkProgram`, or nothing if the program is built in one step.
    pub link_options: &'a str,
}

impl<'a> Config<'a> {
    pub fn with_fixed_selection(settings: &'a Settings) -> Self {
        Self {
            settings,
            stages: None,
            atomic_reads: false,
            adds_checks: true,
            is_validated: false,
            max_parameter_bytes: None,
            link_options: "",
        }
    }
}

/// One translation unit. Both fields must go through [`encode_text`](crate::encode_text).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unit {
    pub text: String,
    pub options: String,
}

/// Set in an extent's offset if writes to the argument are not tracked.
pub const EXTENT_IS_UNTRACKED: u64 = 1 << 62;
/// Set in an extent's offset if the object starts at the argument, so that the offset applies only to the shadow.
pub const EXTENT_IS_BUFFER: u64 = 1 << 63;
/// The bytes of a global shadow that precede the one for the allocation's first byte.
pub const SHADOW_HEADER_BYTES: u64 = 64;

/// A kernel's pointer parameter. With automatic checks, each has a hidden `ulong2` extent before the parameters of the
/// channel: the pointer's offset in its allocation, and the size of its object or `u64::MAX`, in bytes. With `uninit`,
/// a pointer to its shadow follows each extent. `device/shadows.h` has the layout.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PointerParameter {
    pub index: u32,
    pub name: String,
    pub is_local: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct InstrumentedProgram {
    /// By kernel name. Empty without automatic checks.
    pub pointer_parameters: BTreeMap<String, Vec<PointerParameter>>,
    /// The automatic checks that were added.
    pub checks: Checks,
    /// Whether a kernel may write global memory through a pointer whose object is not known.
    pub has_unknown_writes: bool,
    /// Why the automatic checks could not be added.
    pub check_failure: Option<String>,
    /// One for each source, or none if no source uses Kernscope.
    pub units: Vec<Unit>,
    pub table: SiteTable,
    /// The functions, including kernels, that have the hidden parameters.
    pub instrumented_functions: BTreeSet<String>,
    pub uses_has_error: bool,
    /// The text of each file that has a site, by name.
    pub files: BTreeMap<String, String>,
    /// Why some instrumentation macros will not report.
    pub uninstrumented_reasons: Vec<String>,
    /// The sites whose condition the compiler may remove under finite math.
    pub unreliable_sites: Vec<String>,
    /// The other tests that it may remove, on which a site might depend.
    pub finite_math_warnings: Vec<String>,
}
