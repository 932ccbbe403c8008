//! `--snapshot`: copies the memory that a launch's pointers reach, before and after it, on the launch's own stream.
//!
//! Each copy goes to the stream's pinned window, and a host function hashes it there. The stream runs the next copy
//! only after that function, so memory is bounded and the host waits for nothing.

use std::ffi::c_void;

use kernscope_capture::{
    CaptureEntry, SnapshotArgument, SnapshotLaunch, SnapshotMemory, SnapshotPhase, SnapshotValue,
    SnapshotWindow,
};
use kernscope_core::{ScalarType, ValueType};
use kernscope_runtime::Error;

use super::arguments::{MAX_PARAMETER_BYTES, ParameterSource, list_parameter_types};
use super::call::SUCCESS;
use super::context::{WINDOW_BYTES, WINDOW_COUNT};
use super::kernel::TrackedKernel;
use super::stand_in::StandIn;
use super::stream::TrackedStream;
use crate::intercept::common::{Tracker, read_first_word};

/// Returns the type that the C++ type `name` points to, if it is a scalar, or a vector with no padding.
fn parse_element_type(name: &str) -> Option<ValueType> {
    let words = name.split_once('*').filter(|(_, rest)| !rest.contains('*'))?.0.split_whitespace();
    let name = Vec::from_iter(words.filter(|word| !["const", "volatile"].contains(word))).join(" ");
    let (name, lanes) = [('2', 2), ('4', 4)]
        .into_iter()
        .find_map(|(digit, lanes)| Some((name.strip_suffix(digit)?, lanes)))
        .unwrap_or((&name, 1));
    let scalar = match name {
        "char" | "signed char" => ScalarType::I8,
        "unsigned char" | "uchar" | "bool" => ScalarType::U8,
        "short" => ScalarType::I16,
        "unsigned short" | "ushort" => ScalarType::U16,
        "int" => ScalarType::I32,
        "unsigned int" | "uint" => ScalarType::U32,
        "long" | "long long" | "longlong" => ScalarType::I64,
        "unsigned long" | "unsigned long long" | "ulong" | "ulonglong" => ScalarType::U64,
        "__half" => ScalarType::F16,
        "float" => ScalarType::F32,
        "double" => ScalarType::F64,
        _ => return None,
    };
    ValueType::new(scalar, lanes)
}

struct CopiedWindow {
    tracker: &'static Tracker,
    window: SnapshotWindow,
    bytes: *const u8,
}

/// It makes no driver call, which a host function may not.
unsafe extern "C" fn record_copied_window(copied: *mut c_void) {
    // SAFETY: `copied` came from `Box::into_raw`, and the driver calls this at most once. The stream has filled the
    // bytes, and runs nothing more until this returns.
    unsafe {
        let CopiedWindow { tracker, window, bytes } = *Box::from_raw(copied.cast());
        tracker.record_snapshot_window(window, std::slice::from_raw_parts(bytes, window.byte_count as usize));
    }
}

/// A selected launch that is about to be enqueued.
pub struct PreparedSnapshot<'a> {
    stand_in: &'static StandIn,
    stream: &'a TrackedStream,
    staging: *mut u32,
    description: SnapshotLaunch,
    /// The index of an argument, its address, and the bytes from there to the end of its allocation.
    sources: Vec<(u32, u64, u64)>,
    /// They are reported only if the driver accepts the launch.
    problems: Vec<String>,
}

impl StandIn {
    /// Returns `None` if the snapshot has been reported as missing.
    ///
    /// # Safety
    /// `parameters` must be the program's, for a launch of `kernel`.
    pub unsafe fn prepare_snapshot<'a>(
        &'static self,
        stream: &'a TrackedStream,
        kernel: &TrackedKernel,
        parameters: ParameterSource,
    ) -> Option<PreparedSnapshot<'a>> {
        let window_index = stream.marker.map(|marker| marker.index - 1).filter(|&index| index < WINDOW_COUNT);
        let Some((staging, window_index)) = stream.context.resources.get_staging().zip(window_index) else {
            let reason = format!("its stream has no pinned window; a context has up to {WINDOW_COUNT}");
            self.report_missing_snapshot(&kernel.name, reason);
            return None;
        };
        let mut snapshot = PreparedSnapshot {
            stand_in: self,
            stream,
            staging: staging.wrapping_byte_add(window_index * WINDOW_BYTES),
            description: SnapshotLaunch {
                id: self.allocate_snapshot_id(),
                launch: 0,
                kernel: kernel.name.clone(),
                arguments: Vec::new(),
            },
            sources: Vec::new(),
            problems: Vec::new(),
        };

        let mut bytes = Vec::new();
        // SAFETY: the list has a pointer for each parameter. A null one is left for the driver to reject.
        unsafe {
            let pointers = parameters.pointers;
            if pointers.is_null()
                || (0..kernel.parameters.len()).all(|index| !(*pointers.add(index)).is_null())
            {
                parameters.append_values(kernel, &mut bytes);
            }
        }
        let types =
            kernel.signature.as_ref().and_then(|signature| list_parameter_types(&kernel.name, signature));
        let types = types.filter(|types| types.len() == kernel.parameters.len());
        let mut remaining_bytes = &bytes[..];
        for (index, parameter) in kernel.parameters.iter().enumerate() {
            let value =
                remaining_bytes.split_off(..parameter.len().min(MAX_PARAMETER_BYTES)).unwrap_or_default();
            if value.len() < parameter.len() {
                snapshot.problems.push(format!(
                    "only {} bytes of argument {index} are searched for pointers",
                    value.len()
                ));
            }
            snapshot.add_parameter(index, value, types.as_ref().map(|types| types[index]));
        }
        Some(snapshot)
    }
}

impl PreparedSnapshot<'_> {
    /// A struct becomes an argument for each 8 bytes, any of which may be a pointer.
    fn add_parameter(&mut self, index: usize, value: &[u8], type_name: Option<&str>) {
        if value.len() > 8 {
            for (offset, &word) in (0..).step_by(8).zip(value.as_chunks().0) {
                self.add_argument(
                    format!("{index}+{offset}"),
                    u64::from_le_bytes(word),
                    None,
                    SnapshotValue::Omitted,
                );
            }
            return;
        }

        let bits = read_first_word(value);
        let address = if value.len() == 8 { bits } else { 0 };
        let is_pointer = address != 0
            && type_name.is_some_and(|name| name.rsplit('>').take(1).any(|suffix| suffix.contains('*')));
        let fallback = if is_pointer { SnapshotValue::Omitted } else { SnapshotValue::Scalar(bits) };
        if !self.add_argument(index.to_string(), address, type_name.and_then(parse_element_type), fallback)
            && is_pointer
        {
            self.problems.push(format!("argument {index} points into no live allocation"));
        }
    }

    /// Returns false, and uses `fallback`, if `address` is in no live allocation.
    fn add_argument(
        &mut self,
        name: String,
        address: u64,
        element_type: Option<ValueType>,
        fallback: SnapshotValue,
    ) -> bool {
        let found = self.stand_in.allocations.lock().find_live_allocation(address);
        let value = match found {
            None => fallback,
            // A copy between two parts of host memory blocks the calling thread.
            Some((allocation, _)) if !allocation.is_on_device => {
                self.problems
                    .push(format!("argument {name} points into host memory, or memory that a graph owns"));
                SnapshotValue::Omitted
            }
            Some((allocation, offset)) => {
                let byte_count = allocation.bytes - offset;
                self.sources.push((self.description.arguments.len() as u32, address, byte_count));
                SnapshotValue::Memory(SnapshotMemory {
                    allocation: address - offset,
                    byte_count,
                    element_type: element_type.map(ValueType::code),
                    image_size: None,
                    initialized_ranges: Vec::from_iter(Some(0..byte_count)),
                })
            }
        };
        self.description.arguments.push(SnapshotArgument { name: Some(name), value });
        found.is_some()
    }

    fn enqueue_copies(&self, phase: SnapshotPhase) -> Result<(), Error> {
        let driver = self.stream.context.driver;
        for &(argument_index, address, total_bytes) in &self.sources {
            for offset in (0..total_bytes).step_by(WINDOW_BYTES) {
                let byte_count = (total_bytes - offset).min(WINDOW_BYTES as u64);
                let window = SnapshotWindow {
                    snapshot_id: self.description.id,
                    argument_index,
                    phase,
                    offset,
                    byte_count,
                };
                let copied = CopiedWindow { tracker: self.stand_in, window, bytes: self.staging.cast() };
                // SAFETY: the program is using the stream, the source is inside a live allocation, and the window is
                // never freed. The box has one owner, whether or not the second call fails.
                unsafe {
                    driver.copy_to_host(
                        self.staging,
                        address + offset,
                        byte_count as usize,
                        self.stream.handle,
                    )?;
                    let copied = Box::into_raw(Box::new(copied));
                    driver
                        .launch_host_function(self.stream.handle, record_copied_window, copied.cast())
                        .inspect_err(|_| drop(Box::from_raw(copied)))?;
                }
            }
        }
        Ok(())
    }

    /// Returns the status of `enqueue`. The caller must hold the stream's `submission` lock.
    pub fn enqueue_launch(mut self, launch_number: u64, enqueue: impl FnOnce() -> i32) -> i32 {
        let input_result = self.enqueue_copies(SnapshotPhase::BeforeLaunch);
        let status = enqueue();
        if status != SUCCESS {
            return status;
        }
        if let Err(error) = input_result.and_then(|()| self.enqueue_copies(SnapshotPhase::AfterLaunch)) {
            self.problems.push(format!("a copy failed: {error}"));
        }
        for problem in &self.problems {
            self.stand_in.report_missing_snapshot(&self.description.kernel, problem);
        }
        self.description.launch = launch_number;
        self.stand_in.record_entry(CaptureEntry::SnapshotLaunch(Box::new(self.description)));
        status
    }
}
