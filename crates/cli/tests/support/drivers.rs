//! The OpenCL implementations that the tests run on, and their known bugs and missing features.

use std::path::{Path, PathBuf};
use std::process::Command;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Driver {
    Pocl,
    Pocl7,
    Intel,
    Rusticl,
    /// Runs with data race and invalid access detection enabled.
    Oclgrind,
}

/// A capability that a test requires and that some drivers lack.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Capability {
    ComputedStringsInPrintf,
    KernelCrashes,
    Doubles,
    ExactQueryResults,
    EventFailurePropagation,
    FastCompiler,
    LineDirectives,
    Linking,
    LongLoops,
    NullChecks,
    OpenCl3,
    OpenClC2,
    OpenClC3,
    PercentInPrintf,
    NonBlockingFlush,
    QueuedBarriers,
    QuotesInOptions,
    FastExecution,
    StrictValidation,
    StringsInOptions,
    Svm,
    ThreadSafety,
    OutOfOrderQueues,
}

#[rustfmt::skip]
const DRIVER_LIMITATIONS: &[(Driver, Capability, &str)] = &[
    (Driver::Pocl, Capability::StringsInOptions, "drops backslash-escaped quotes"),
    (Driver::Pocl7, Capability::OpenClC2, "rejects -cl-std=CL2.0"),
    (Driver::Pocl7, Capability::StringsInOptions, "drops backslash-escaped quotes"),
    (Driver::Intel, Capability::EventFailurePropagation, "reports CL_COMPLETE for a command whose wait list has a failed event"),
    (Driver::Intel, Capability::QueuedBarriers, "reports CL_SUBMITTED for a barrier while it waits for a user event"),
    (Driver::Intel, Capability::StrictValidation, "accepts a rectangular read past the end of the buffer"),
    (Driver::Rusticl, Capability::ComputedStringsInPrintf, "aborts on a %s argument that is not a literal"),
    (Driver::Rusticl, Capability::KernelCrashes, "does not report a kernel's completion until the host waits for it"),
    (Driver::Rusticl, Capability::Doubles, "has no cl_khr_fp64"),
    (Driver::Rusticl, Capability::ExactQueryResults, "includes Kernscope's reference in the context's reference count"),
    (Driver::Rusticl, Capability::FastCompiler, "takes minutes to compile a kernel with 400 sites"),
    (Driver::Rusticl, Capability::Linking, "compiles units to SPIR-V versions that its linker cannot combine"),
    (Driver::Rusticl, Capability::LongLoops, "terminates any loop after 65,535 iterations"),
    (Driver::Rusticl, Capability::PercentInPrintf, "prints %% as two percent signs"),
    (Driver::Rusticl, Capability::QuotesInOptions, "fails a build with a quote inside an option"),
    (Driver::Rusticl, Capability::StrictValidation, "accepts a work group that exceeds the device limit"),
    (Driver::Rusticl, Capability::StringsInOptions, "fails a build with a backslash in an option"),
    (Driver::Rusticl, Capability::Svm, "has no shared virtual memory"),
    (Driver::Rusticl, Capability::OutOfOrderQueues, "has no out-of-order queues"),
    (Driver::Oclgrind, Capability::KernelCrashes, "reports an invalid access and continues"),
    (Driver::Oclgrind, Capability::ExactQueryResults, "never returns from clCloneKernel"),
    (Driver::Oclgrind, Capability::LineDirectives, "ignores #line in its messages"),
    (Driver::Oclgrind, Capability::NullChecks, "crashes on a null event in a wait list"),
    (Driver::Oclgrind, Capability::OpenCl3, "never returns from clSetContextDestructorCallback"),
    (Driver::Oclgrind, Capability::OpenClC2, "cannot run a cast to the generic address space"),
    (Driver::Oclgrind, Capability::OpenClC3, "fails every build under -cl-std=CL3.0"),
    (Driver::Oclgrind, Capability::NonBlockingFlush, "runs the queue inside clFlush, and so blocks there"),
    (Driver::Oclgrind, Capability::FastExecution, "interprets each instruction"),
    (Driver::Oclgrind, Capability::StrictValidation, "crashes on a null wait list"),
    (Driver::Oclgrind, Capability::StringsInOptions, "drops backslash-escaped quotes"),
    (Driver::Oclgrind, Capability::Svm, "has no shared virtual memory"),
    (Driver::Oclgrind, Capability::ThreadSafety, "is not safe to call from several threads"),
];

/// Returns the directory `target/tools/<name>`, which `cargo xtask setup` installs.
pub fn get_tool_directory(name: &str) -> PathBuf {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/tools").join(name);
    directory.canonicalize().unwrap_or_else(|_| panic!("{name} is not installed; run `cargo xtask setup`"))
}

impl Driver {
    pub const ALL: [Self; 5] = [Self::Pocl, Self::Pocl7, Self::Intel, Self::Rusticl, Self::Oclgrind];

    pub fn from_environment() -> Self {
        let name = std::env::var("KERNSCOPE_TEST_DRIVER").unwrap_or("pocl".to_owned());
        let selected_driver =
            Self::ALL.into_iter().find(|driver| format!("{driver:?}").eq_ignore_ascii_case(&name));
        selected_driver.unwrap_or_else(|| panic!("KERNSCOPE_TEST_DRIVER must be one of {:?}", Self::ALL))
    }

    fn find_limitation(self, capability: Capability) -> Option<&'static str> {
        DRIVER_LIMITATIONS
            .iter()
            .find(|limitation| (limitation.0, limitation.1) == (self, capability))
            .map(|limitation| limitation.2)
    }

    pub fn iter_supporting(capability: Capability) -> impl Iterator<Item = Self> {
        Self::ALL.into_iter().filter(move |driver| driver.find_limitation(capability).is_none())
    }

    /// Returns this driver if it has `capability`, and otherwise the first driver that has it.
    pub fn fall_back_if_lacking(self, capability: Capability) -> Self {
        let Some(reason) = self.find_limitation(capability) else { return self };
        let fallback = Self::iter_supporting(capability)
            .next()
            .expect("every capability is supported by at least one driver");
        println!("runs on {fallback:?}, as {self:?} {reason}");
        fallback
    }

    pub fn from_capability(capability: Capability) -> Self {
        Self::from_environment().fall_back_if_lacking(capability)
    }

    /// Sets the environment of `command` so that it loads only this driver.
    pub fn configure_command(self, command: &mut Command) -> &mut Command {
        let vendors = match self {
            Self::Pocl => "pocl.icd".into(),
            Self::Pocl7 => get_tool_directory("pocl7").join("etc/OpenCL/vendors"),
            Self::Intel => get_tool_directory("intel").join("etc/OpenCL/vendors"),
            Self::Rusticl => "rusticl.icd".into(),
            Self::Oclgrind => "/usr/lib/oclgrind/liboclgrind-rt-icd.so".into(),
        };
        match self {
            // The Intel runtime needs a newer libstdc++ than the one that a C++ or Python program has already loaded.
            Self::Intel => command.env("LD_PRELOAD", get_tool_directory("intel").join("lib/libstdc++.so.6")),
            Self::Rusticl => command.env("RUSTICL_ENABLE", "llvmpipe"),
            // Race detection is too slow for the whole suite, so only tests that select Oclgrind explicitly enable it.
            Self::Oclgrind if self != Self::from_environment() => command.env("OCLGRIND_DATA_RACES", "1"),
            _ => command,
        }
        .env("OCL_ICD_VENDORS", vendors)
    }
}

/// Configures `command` for the `KERNSCOPE_TEST_DRIVER` driver, unless it already sets `OCL_ICD_VENDORS`.
pub fn apply_default_driver(command: &mut Command) -> &mut Command {
    let has_driver = command.get_envs().any(|(name, _)| name == "OCL_ICD_VENDORS");
    if has_driver { command } else { Driver::from_environment().configure_command(command) }
}
