//! `--core-dump`: has NVIDIA's driver dump a faulting kernel, and reads the fault's line and thread from the dump.

mod cubin;
mod environment;
mod line_table;
#[cfg(test)]
mod tests;

use std::path::Path;

use anyhow::{Context, Result};
use cubin::Cubin;
pub use environment::{check_core_dump_directory, list_core_dump_variables};
use kernscope_capture::{CoreDumpTables, FaultAddress};
use line_table::SourceLine;

/// The fault in a GPU core dump. A field is `None` where the dump does not determine it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CoreDump {
    /// The `CUresult` that the program gets when core dumps are disabled.
    pub status: Option<i32>,
    pub grid_id: Option<u64>,
    /// The mangled name.
    pub kernel: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
    /// `blockIdx * blockDim + threadIdx` of the first candidate thread.
    pub work_item: Option<[u64; 3]>,
    /// The hardware reports most exceptions for a whole warp, so any of this many threads may be the cause.
    pub candidate_thread_count: u32,
}

/// Returns whether `file` is a header of the CUDA toolkit or of the system.
fn is_toolkit_header(file: &str) -> bool {
    let components = Vec::from_iter(file.split('/').filter(|component| !component.is_empty()));
    (1..components.len()).any(|end| match components[..end] {
        // nvcc names its own headers relative to its executable.
        [.., "bin", "..", "include"] | [.., "targets", _, "include"] | [.., "nvidia", _, "include"] => true,
        ["usr", "include"] | [.., "include", "c++" | "cccl"] | [.., "triton", "language"] => true,
        [.., "local" | "opt", toolkit, "include"] => toolkit.starts_with("cuda"),
        _ => false,
    })
}

/// Chooses the outermost user line of the innermost frame that has one. Each of `frames` has an instruction's line,
/// followed by the call sites that it is inlined into.
fn select_line(frames: &[Vec<SourceLine>]) -> Option<&SourceLine> {
    let mut lines = frames.iter().flat_map(|frame| frame.iter().rev());
    lines.clone().find(|line| !is_toolkit_header(&line.file)).or_else(|| lines.next())
}

/// Returns the kernel's name, and the lines of each frame of the faulting thread.
fn resolve_fault(tables: &CoreDumpTables) -> Result<(Option<String>, Vec<Vec<SourceLine>>)> {
    let fault = &tables.fault;
    let fault_pc = fault.address.map(|(FaultAddress::Instruction(pc) | FaultAddress::Stopped(pc))| pc);
    let mut kernel = None;
    let mut frames = vec![Vec::new(); 1 + fault.return_addresses.len()];
    let mut cubin_error = None;

    for data in tables.read_cubins() {
        let data = data?;
        let cubin = match Cubin::parse(&data) {
            Ok(cubin) => cubin,
            Err(error) => {
                cubin_error = Some(error);
                continue;
            }
        };
        kernel = kernel.or_else(|| cubin.find_kernel(fault.kernel_address.or(fault_pc)?));

        let innermost = match fault.address {
            Some(FaultAddress::Instruction(pc)) => pc,
            Some(FaultAddress::Stopped(pc)) if cubin.is_trap_instruction(pc) => pc,
            Some(FaultAddress::Stopped(pc)) => pc.saturating_sub(1),
            None => continue,
        };
        // A return address points just after its call instruction.
        let calls = fault.return_addresses.iter().map(|address| address.saturating_sub(1));
        for (frame, address) in frames.iter_mut().zip(std::iter::once(innermost).chain(calls)) {
            if frame.is_empty() {
                *frame = cubin.find_lines(address).context("a cubin's line table is invalid")?;
            }
        }
    }

    // An invalid cubin matters only if it may be the kernel's.
    match cubin_error {
        Some(error) if kernel.is_none() => Err(error).context("a cubin is invalid"),
        _ => Ok((kernel, frames)),
    }
}

pub fn read_core_dump(path: &Path) -> Result<CoreDump> {
    let describe_failure = || format!("cannot read the GPU core dump {}", path.display());
    let tables = CoreDumpTables::open(path).with_context(describe_failure)?;
    let (kernel, frames) = resolve_fault(&tables).with_context(describe_failure)?;
    let source_line = select_line(&frames);
    Ok(CoreDump {
        status: tables.fault.status,
        grid_id: tables.fault.grid_id,
        kernel,
        file: source_line.map(|source_line| source_line.file.clone()),
        line: source_line.map(|source_line| source_line.line),
        work_item: tables.fault.work_item,
        candidate_thread_count: tables.fault.candidate_thread_count,
    })
}
