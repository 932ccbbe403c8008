//! Finds the fault in the tables of a GPU core dump that NVIDIA's driver wrote.
//!
//! The entries follow `cudacoredump.h`, and the exception codes `cudadebugger.h`.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use bytemuck::{Pod, Zeroable};

use crate::core_dump_file::{
    BACKTRACE_TABLE, BLOCK_TABLE, CONTEXT_TABLE, CoreDumpError, CoreDumpFile, EntryId, GRID_TABLE,
    LANE_TABLE, MODULE_TABLE, RELOCATED_IMAGE, SM_TABLE, TableEntry, WARP_TABLE,
};

const NO_EXCEPTION: u32 = 0;
const ASSERT_EXCEPTION: u32 = 12;

/// Returns the path of the core dump of process `pid`.
pub fn get_core_dump_path(directory: &Path, pid: impl Display) -> PathBuf {
    directory.join(format!("core-{pid}.nvcudmp"))
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct GridEntry {
    grid_id: u64,
    _context_and_function: [u64; 2],
    kernel_address: u64,
    _module_to_grid_size: [u32; 13],
    block_size: [u32; 3],
}

impl TableEntry for GridEntry {
    const SECTION_TYPE: u32 = GRID_TABLE;
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct SmEntry {
    _id: [u32; 2],
    exception: u32,
    has_error_pc: u32,
    error_pc: u64,
}

impl TableEntry for SmEntry {
    const SECTION_TYPE: u32 = SM_TABLE;
    // Drivers before r555 write only the id.
    const MIN_BYTES: usize = 4;
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct BlockEntry {
    grid_id: u64,
    block_index: [u32; 3],
    _padding: u32,
}

impl TableEntry for BlockEntry {
    const SECTION_TYPE: u32 = BLOCK_TABLE;
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct WarpEntry {
    error_pc: u64,
    _id: u32,
    valid_lanes: u32,
    active_lanes: u32,
    is_at_breakpoint: u32,
    has_error_pc: u32,
    _padding: u32,
}

impl TableEntry for WarpEntry {
    const SECTION_TYPE: u32 = WARP_TABLE;
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct LaneEntry {
    pc: u64,
    _function_offset: u64,
    lane_index: u32,
    thread_index: [u32; 3],
    exception: u32,
    _call_depth: u32,
}

impl TableEntry for LaneEntry {
    const SECTION_TYPE: u32 = LANE_TABLE;
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct BacktraceEntry {
    _function_offset: u64,
    return_address: u64,
    level: u32,
    _padding: u32,
}

impl TableEntry for BacktraceEntry {
    const SECTION_TYPE: u32 = BACKTRACE_TABLE;
}

/// Returns the `CUresult` of a `CUDBGException_t`. NVIDIA publishes no such table, so this has only the exceptions
/// whose description matches one status.
fn get_exception_status(exception: u32) -> Option<i32> {
    Some(match exception {
        // An illegal address in a lane, the device or a warp; an out-of-range address; an MMU fault.
        1 | 10 | 14 | 5 | 30 => 700,
        ASSERT_EXCEPTION => 710,
        // An overflow of the hardware stack or the API stack.
        3 | 9 | 33 => 714,
        // An illegal instruction, encoding, parameter or register.
        4 | 25..=28 => 715,
        // A misaligned address in a warp or a lane.
        6 | 11 => 716,
        // An invalid address space.
        7 => 717,
        // An invalid, misaligned or overflowed PC.
        8 | 23 | 24 => 718,
        // A leak of tensor memory.
        21 => 721,
        _ => return None,
    })
}

/// A trap has no exception code: its warp is at a breakpoint.
const TRAP_STATUS: i32 = 719;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultAddress {
    /// The address of the faulting instruction.
    Instruction(u64),
    /// The PC of a thread that a trap or an assert stopped, which may be one instruction further.
    Stopped(u64),
}

/// What a core dump's tables record of a fault. All is empty if they record none.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DumpedFault {
    /// The `CUresult` that the program gets when core dumps are disabled.
    pub status: Option<i32>,
    pub grid_id: Option<u64>,
    pub kernel_address: Option<u64>,
    pub address: Option<FaultAddress>,
    /// The innermost is first.
    pub return_addresses: Vec<u64>,
    /// `blockIdx * blockDim + threadIdx` of the first candidate thread.
    pub work_item: Option<[u64; 3]>,
    /// The hardware reports most exceptions for a whole warp, so any of this many threads may be the cause.
    pub candidate_thread_count: u32,
}

/// Orders the records of a fault. The last is the most informative.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum RecordKind {
    Trap,
    SmException,
    SmExceptionWithAddress,
    WarpException,
    WarpExceptionWithAddress,
}

struct FaultRecord {
    kind: RecordKind,
    fault: DumpedFault,
    /// The block and the first candidate lane, unless the warp has exited.
    thread: Option<(BlockEntry, EntryId, LaneEntry)>,
}

fn make_sm_record(sm: &SmEntry) -> Option<FaultRecord> {
    let address = (sm.has_error_pc != 0).then_some(FaultAddress::Instruction(sm.error_pc));
    (sm.exception != NO_EXCEPTION).then(|| FaultRecord {
        kind: if address.is_some() { RecordKind::SmExceptionWithAddress } else { RecordKind::SmException },
        fault: DumpedFault { status: get_exception_status(sm.exception), address, ..DumpedFault::default() },
        thread: None,
    })
}

fn make_warp_record(
    sm: &SmEntry,
    block: BlockEntry,
    warp: &WarpEntry,
    mut lanes: Vec<(EntryId, LaneEntry)>,
) -> Option<FaultRecord> {
    let is_in_mask = |lane: &LaneEntry, mask: u32| mask.unbounded_shr(lane.lane_index) & 1 != 0;
    lanes.retain(|(_, lane)| is_in_mask(lane, warp.valid_lanes));

    let lane_exception = lanes.iter().map(|(_, lane)| lane.exception).find(|&code| code != NO_EXCEPTION);
    lanes.retain(|(_, lane)| match lane_exception {
        Some(exception) => lane.exception == exception,
        None => is_in_mask(lane, warp.active_lanes),
    });
    let &(lane_id, lane) = lanes.first()?;

    let error_address = (warp.has_error_pc != 0).then_some(FaultAddress::Instruction(warp.error_pc));
    let stop_address = error_address.or(Some(FaultAddress::Stopped(lane.pc)));
    let (kind, address) = match lane_exception.or(error_address.map(|_| sm.exception)) {
        None | Some(NO_EXCEPTION) if warp.is_at_breakpoint == 0 => return None,
        None | Some(NO_EXCEPTION) => (RecordKind::Trap, stop_address),
        Some(ASSERT_EXCEPTION) => (RecordKind::WarpExceptionWithAddress, stop_address),
        Some(_) if error_address.is_some() => (RecordKind::WarpExceptionWithAddress, error_address),
        // A thread runs on after any other exception, so its own PC would give a wrong line.
        Some(exception) => {
            let sm_record = make_sm_record(sm).filter(|_| sm.exception == exception);
            (RecordKind::WarpException, sm_record.and_then(|record| record.fault.address))
        }
    };
    let status = match kind {
        RecordKind::Trap => Some(TRAP_STATUS),
        _ => get_exception_status(lane_exception.unwrap_or(sm.exception)),
    };

    let candidate_thread_count = lanes.len() as u32;
    let fault = DumpedFault { status, address, candidate_thread_count, ..DumpedFault::default() };
    Some(FaultRecord { kind, fault, thread: Some((block, lane_id, lane)) })
}

/// Returns the first of the most informative records, and its device.
fn find_fault_record(file: &CoreDumpFile) -> Result<Option<(FaultRecord, EntryId)>, CoreDumpError> {
    let mut best: Option<(FaultRecord, EntryId)> = None;
    for (section, device) in file.list_sections(SM_TABLE) {
        let mut update_best = |record: Option<FaultRecord>| {
            if let Some(record) = record
                && best.as_ref().is_none_or(|(best, _)| record.kind > best.kind)
            {
                best = Some((record, device));
            }
        };
        for (sm_id, sm) in file.read_table::<SmEntry>(&section)? {
            update_best(make_sm_record(&sm));
            for (block_id, block) in file.read_children::<BlockEntry>(sm_id)? {
                for (warp_id, warp) in file.read_children::<WarpEntry>(block_id)? {
                    update_best(make_warp_record(&sm, block, &warp, file.read_children(warp_id)?));
                }
            }
        }
    }
    Ok(best)
}

/// An open GPU core dump.
pub struct CoreDumpTables {
    pub fault: DumpedFault,
    file: CoreDumpFile,
    faulting_device: Option<EntryId>,
}

impl CoreDumpTables {
    pub fn open(path: &Path) -> Result<Self, CoreDumpError> {
        let file = CoreDumpFile::open(path)?;
        let Some((FaultRecord { mut fault, thread, .. }, device)) = find_fault_record(&file)? else {
            return Ok(Self { fault: DumpedFault::default(), file, faulting_device: None });
        };

        if let Some((block, lane_id, lane)) = thread {
            fault.grid_id = Some(block.grid_id);
            let grids = file.read_children::<GridEntry>(device)?;
            if let Some((_, grid)) = grids.iter().find(|(_, grid)| grid.grid_id == block.grid_id) {
                fault.kernel_address = Some(grid.kernel_address);
                fault.work_item = Some(std::array::from_fn(|axis| {
                    u64::from(block.block_index[axis]) * u64::from(grid.block_size[axis])
                        + u64::from(lane.thread_index[axis])
                }));
            }

            let mut frames = file.read_children::<BacktraceEntry>(lane_id)?;
            frames.sort_by_key(|(_, frame)| frame.level);
            fault.return_addresses = frames.iter().map(|(_, frame)| frame.return_address).collect();
        }
        Ok(Self { fault, file, faulting_device: Some(device) })
    }

    /// Reads the faulting device's cubins one at a time. They are relocated to the addresses in [`Self::fault`].
    pub fn read_cubins(&self) -> impl Iterator<Item = Result<Vec<u8>, CoreDumpError>> {
        let find_parent = |section_type, entry: EntryId| {
            let mut sections = self.file.list_sections(section_type);
            sections.find(|(section, _)| section.index == entry.section_index).map(|(_, parent)| parent)
        };
        self.file
            .list_sections(RELOCATED_IMAGE)
            .filter(move |&(_, module)| {
                find_parent(MODULE_TABLE, module)
                    .and_then(|context| find_parent(CONTEXT_TABLE, context))
                    .is_some_and(|device| Some(device) == self.faulting_device)
            })
            .map(|(section, _)| self.file.read_section(&section))
    }
}
