//! End-to-end tests of `kernscope run` on real OpenCL drivers. `KERNSCOPE_TEST_DRIVER` selects one of `pocl` (the
//! default), `pocl7`, `intel`, `rusticl` and `oclgrind` for the tests that do not specify a driver.

#[path = "../support/mod.rs"]
mod support;

mod checks;
mod config;
mod corruption;
mod errors;
mod events;
mod exemptions;
mod explanations;
mod failures;
mod faults;
mod hangs;
mod host_sites;
mod maximum;
mod misuse;
#[cfg(target_arch = "x86_64")]
mod nvrtc;
mod real_programs;
mod sigkill;
mod snapshots;
mod source;
mod supervisor;
mod traces;
mod transparency;
mod verdict;
