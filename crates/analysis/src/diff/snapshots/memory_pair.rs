//! Compares the memory of one argument in two runs, one chunk at a time.

use std::ops::Range;

use kernscope_capture::{SnapshotMemory, SnapshotPhase};
use kernscope_core::ValueType;

use super::elements::{ElementLayout, LaneDifference};
use super::index::{Chunk, ProcessSnapshots};
use crate::diff::Tolerance;

/// Why an argument could not be compared. It completes a sentence about the argument.
pub(super) type GapReason = &'static str;

const NOT_STORED: GapReason =
    "differs in a part whose contents are damaged or were not stored (see --max-capture)";

/// Each array has the left run, then the right.
pub(super) struct MemoryPair<'a> {
    pub memories: [&'a SnapshotMemory; 2],
    pub element_type: Option<ValueType>,
    processes: [&'a ProcessSnapshots<'a>; 2],
    inputs: [Vec<Chunk>; 2],
    outputs: [Vec<Chunk>; 2],
}

pub(super) struct OutputDifference {
    pub first: LaneDifference,
    pub element_count: u64,
}

impl<'a> MemoryPair<'a> {
    /// `keys` have the snapshot's id and the argument's index.
    pub fn new(
        processes: [&'a ProcessSnapshots<'a>; 2],
        keys: [(u64, u32); 2],
        memories: [&'a SnapshotMemory; 2],
    ) -> Result<Self, GapReason> {
        let [left, right] = memories;
        if (left.byte_count, left.image_size) != (right.byte_count, right.image_size) {
            return Err("has different sizes in the two runs");
        }
        if left.element_type.zip(right.element_type).is_some_and(|(left, right)| left != right) {
            return Err("has different element types in the two runs");
        }
        let list_chunks = |phase| {
            let list_side = |side: usize| processes[side].list_chunks(keys[side], phase, left.byte_count);
            list_side(0).zip(list_side(1)).map(<[_; 2]>::from).ok_or("was not recorded completely")
        };
        let inputs = list_chunks(SnapshotPhase::BeforeLaunch)?;
        let outputs = list_chunks(SnapshotPhase::AfterLaunch)?;
        let get_offset = |chunk: &Chunk| chunk.offset;
        if !inputs
            .iter()
            .chain(&outputs)
            .all(|chunks| chunks.iter().map(get_offset).eq(inputs[0].iter().map(get_offset)))
        {
            return Err("has different layouts in the two runs");
        }
        let element_type = left.element_type.or(right.element_type).and_then(ValueType::from_code);
        Ok(Self { memories, element_type, processes, inputs, outputs })
    }

    fn get_layout(&self) -> ElementLayout {
        ElementLayout::new(self.element_type, self.memories[0].image_size.is_some())
    }

    fn read_chunks(&self, chunks: &[Vec<Chunk>; 2], index: usize) -> Result<[Vec<u8>; 2], GapReason> {
        let read_side = |side: usize| self.processes[side].read_chunk(&chunks[side][index]).ok_or(NOT_STORED);
        Ok([read_side(0)?, read_side(1)?])
    }

    /// Finds the elements that differ after the launch, among those that it changed in either run.
    pub fn compare_outputs(&self, tolerance: Tolerance) -> Result<Option<OutputDifference>, GapReason> {
        let mut result: Option<OutputDifference> = None;
        let mut last_element_index = None;
        for (index, (left, right)) in self.outputs[0].iter().zip(&self.outputs[1]).enumerate() {
            let is_unchanged =
                [left.hash, right.hash] == self.inputs.each_ref().map(|chunks| chunks[index].hash);
            if left.hash == right.hash || is_unchanged {
                continue;
            }
            let outputs = self.read_chunks(&self.outputs, index)?;
            let inputs = self.read_chunks(&self.inputs, index)?;
            let is_changed = |LaneDifference { bytes, .. }: &LaneDifference| {
                (0..2).any(|side| inputs[side].get(bytes.clone()) != outputs[side].get(bytes.clone()))
            };
            let differences =
                self.get_layout().iter_differences(left.offset, [&outputs[0], &outputs[1]], tolerance);
            for difference in differences.filter(is_changed) {
                if last_element_index.replace(difference.element_index) != Some(difference.element_index) {
                    result
                        .get_or_insert(OutputDifference { first: difference, element_count: 0 })
                        .element_count += 1;
                }
            }
        }
        Ok(result)
    }

    /// Whether the memory agrees before the launch. Unless `compares_all_bytes` is set, only the initialized ranges
    /// count: any other byte is arbitrary, or is the output of an earlier launch, which has been compared.
    pub fn are_inputs_equal(
        &self,
        compares_all_bytes: bool,
        tolerance: Tolerance,
    ) -> Result<bool, GapReason> {
        let is_compared = |bytes: Range<u64>| {
            compares_all_bytes
                || self.memories.iter().any(|SnapshotMemory { initialized_ranges: ranges, .. }| {
                    let index = ranges.partition_point(|range| range.end <= bytes.start);
                    ranges.get(index).is_some_and(|range| range.start < bytes.end)
                })
        };
        for (index, (left, right)) in self.inputs[0].iter().zip(&self.inputs[1]).enumerate() {
            let end_offset = self.inputs[0].get(index + 1).map_or(u64::MAX, |next| next.offset);
            if left.hash == right.hash || !is_compared(left.offset..end_offset) {
                continue;
            }
            let inputs = self.read_chunks(&self.inputs, index)?;
            let mut differences =
                self.get_layout().iter_differences(left.offset, [&inputs[0], &inputs[1]], tolerance);
            let to_offset = |position: usize| left.offset + position as u64;
            if differences
                .any(|LaneDifference { bytes, .. }| is_compared(to_offset(bytes.start)..to_offset(bytes.end)))
            {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
