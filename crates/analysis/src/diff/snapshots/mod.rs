//! Finds the first launch whose inputs agree in two runs and whose output does not.

mod elements;
mod index;
mod memory_pair;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use index::ProcessSnapshots;
use kernscope_capture::{Capture, NoticeKind, SnapshotLaunch, SnapshotValue};
use kernscope_core::{Scalar, ValueType};
use memory_pair::{GapReason, MemoryPair, OutputDifference};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Tolerance;
use crate::{Error, Report};

const SIDE_NAMES: [&str; 2] = ["left", "right"];

/// The first element in which a launch's output differs.
#[derive(Clone, Debug)]
pub struct BufferDifference {
    pub rank: Option<u32>,
    /// The launch's number in each run.
    pub launches: [u64; 2],
    pub kernel: String,
    /// The parameter's name, or else its index.
    pub argument: String,
    /// `None` if the elements are bytes, because the type is unknown or a struct.
    pub element_type: Option<ValueType>,
    pub element_index: u64,
    /// The lane of a vector, or the channel of a pixel.
    pub lane: Option<usize>,
    pub pixel: Option<[u64; 3]>,
    pub values: [Scalar; 2],
    /// In this argument.
    pub differing_element_count: u64,
    /// The first argument that differs before the launch, or that could not be compared.
    pub differing_input: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct SnapshotDiff {
    /// The launches that both runs have.
    pub matched_launch_count: u64,
    /// By kernel, the launches of each run that the other lacks.
    pub unmatched_launch_counts: BTreeMap<String, [u64; 2]>,
    /// The first launch whose inputs agree and whose output does not, or else the first whose output differs.
    pub first_difference: Option<BufferDifference>,
    /// The launches before that one whose inputs and output both differ.
    pub earlier_difference_count: u64,
    /// What could not be compared.
    pub gaps: BTreeSet<String>,
}

fn get_argument_label(launches: [&SnapshotLaunch; 2], index: usize) -> String {
    let name = launches.iter().find_map(|launch| launch.arguments.get(index)?.name.clone());
    name.unwrap_or_else(|| index.to_string())
}

fn build_difference(
    (rank, launches): (Option<u32>, [&SnapshotLaunch; 2]),
    (index, pair): (usize, &MemoryPair),
    OutputDifference { first, element_count }: OutputDifference,
) -> BufferDifference {
    let to_pixel = |[width, height, _]: [u64; 3]| {
        let row = first.element_index.checked_div(width)?;
        Some([first.element_index % width, row.checked_rem(height)?, row / height])
    };
    BufferDifference {
        rank,
        launches: launches.map(|launch| launch.launch),
        kernel: launches[0].kernel.clone(),
        argument: get_argument_label(launches, index),
        element_type: pair.element_type,
        element_index: first.element_index,
        lane: first.lane,
        pixel: pair.memories[0].image_size.filter(|_| pair.element_type.is_some()).and_then(to_pixel),
        values: first.values,
        differing_element_count: element_count,
        differing_input: None,
    }
}

impl SnapshotDiff {
    /// Returns `None` if neither capture has a snapshot.
    pub(super) fn from_captures(
        captures: [&Capture; 2],
        reports: [&Report; 2],
        tolerance: Tolerance,
    ) -> Result<Option<Self>, Error> {
        match reports.map(|report| report.snapshot_count > 0) {
            [false, false] => return Ok(None),
            [true, true] => {}
            [has_left, _] => {
                let side = SIDE_NAMES[usize::from(has_left)];
                let message =
                    format!("the {side} capture has no snapshots; give both runs the same --snapshot");
                return Err(Error::Incomparable(message));
            }
        }
        let mut diff = Self::default();
        for (side, report) in SIDE_NAMES.iter().zip(reports) {
            use NoticeKind::*;
            let notices = report.notices.iter().filter(|notice| {
                matches!(notice.kind, Snapshot | Damaged | Unsupported | InProgress | LeftRunning | Nested)
            });
            diff.gaps.extend(notices.map(|notice| format!("in the {side} run, {}", notice.message)));
        }

        let [left_files, right_files] =
            captures.map(|capture| capture.files().collect::<Result<Vec<_>, _>>());
        let files = [left_files?, right_files?];
        let mut processes_by_rank = BTreeMap::<_, [Vec<_>; 2]>::new();
        for (side, files) in files.iter().enumerate() {
            for process in ProcessSnapshots::list_processes(files) {
                processes_by_rank.entry(process.rank).or_default()[side].push(process);
            }
        }
        for sides in processes_by_rank.values() {
            for (left, right) in sides[0].iter().zip(&sides[1]) {
                diff.compare_processes([left, right], tolerance);
            }
            for side in 0..2 {
                let unmatched = sides[side].iter().skip(sides[1 - side].len());
                unmatched
                    .flat_map(|process| &process.launches)
                    .for_each(|launch| diff.count_unmatched(side, launch));
            }
        }
        Ok(Some(diff))
    }

    pub fn has_difference(&self) -> bool {
        self.first_difference.is_some() || !self.unmatched_launch_counts.is_empty()
    }

    fn count_unmatched(&mut self, side: usize, launch: &SnapshotLaunch) {
        self.unmatched_launch_counts.entry(launch.kernel.clone()).or_default()[side] += 1;
    }

    /// Matches the nth launch of each kernel on the left with its nth on the right.
    fn compare_processes<'a>(&mut self, processes: [&'a ProcessSnapshots<'a>; 2], tolerance: Tolerance) {
        let mut right_launches = FxHashMap::<&str, VecDeque<_>>::default();
        for launch in &processes[1].launches {
            right_launches.entry(&launch.kernel).or_default().push_back(launch);
        }

        let mut diverged_allocations = FxHashSet::default();
        for left in &processes[0].launches {
            let Some(right) = right_launches.get_mut(&*left.kernel).and_then(VecDeque::pop_front) else {
                self.count_unmatched(0, left);
                continue;
            };
            self.matched_launch_count += 1;
            if self.first_difference.as_ref().is_some_and(|first| first.differing_input.is_none()) {
                continue;
            }
            match self.compare_launches(processes, [left, right], &mut diverged_allocations, tolerance) {
                Some(difference) if difference.differing_input.is_none() => {
                    self.first_difference = Some(difference)
                }
                Some(difference) => {
                    self.first_difference.get_or_insert(difference);
                    self.earlier_difference_count += 1;
                }
                None => {}
            }
        }
        right_launches.into_values().flatten().for_each(|launch| self.count_unmatched(1, launch));
    }

    fn record_gap(&mut self, launches: [&SnapshotLaunch; 2], index: usize, reason: GapReason) {
        let argument = get_argument_label(launches, index);
        self.gaps.insert(format!("argument `{argument}` of a launch of `{}` {reason}", launches[0].kernel));
    }

    /// `diverged_allocations` has those of the left run in which an earlier launch's output differed.
    fn compare_launches<'a>(
        &mut self,
        processes: [&'a ProcessSnapshots<'a>; 2],
        launches: [&'a SnapshotLaunch; 2],
        diverged_allocations: &mut FxHashSet<u64>,
        tolerance: Tolerance,
    ) -> Option<BufferDifference> {
        let mut pairs = Vec::new();
        let mut differing_input = None;
        for index in 0..launches[0].arguments.len().max(launches[1].arguments.len()) {
            let pair = match launches
                .map(|launch| launch.arguments.get(index).map(|argument| &argument.value))
            {
                [Some(SnapshotValue::Memory(left)), Some(SnapshotValue::Memory(right))] => MemoryPair::new(
                    processes,
                    launches.map(|launch| (launch.id, index as u32)),
                    [left, right],
                ),
                [Some(SnapshotValue::Memory(_)), _] | [_, Some(SnapshotValue::Memory(_))] => {
                    Err("has recorded memory in only one run")
                }
                [left, right] => {
                    differing_input = differing_input.or((left != right).then_some(index));
                    continue;
                }
            };
            match pair {
                Ok(pair) => pairs.push((index, pair)),
                Err(reason) => {
                    self.record_gap(launches, index, reason);
                    differing_input.get_or_insert(index);
                }
            }
        }

        let mut first_difference = None;
        let mut newly_diverged = Vec::new();
        for &(index, ref pair) in &pairs {
            match pair.compare_outputs(tolerance) {
                Ok(None) => continue,
                Ok(Some(output)) => {
                    let origin = (processes[0].rank, launches);
                    first_difference.get_or_insert_with(|| build_difference(origin, (index, pair), output));
                }
                Err(reason) => self.record_gap(launches, index, reason),
            }
            newly_diverged.push(pair.memories[0].allocation);
        }

        if let Some(difference) = &mut first_difference {
            let mut has_differing_input = |&&(index, ref pair): &&(usize, MemoryPair)| {
                let has_diverged = diverged_allocations.contains(&pair.memories[0].allocation);
                let result = pair.are_inputs_equal(has_diverged, tolerance);
                result.inspect_err(|reason| self.record_gap(launches, index, reason)) != Ok(true)
            };
            let index = differing_input.or_else(|| Some(pairs.iter().find(&mut has_differing_input)?.0));
            difference.differing_input = index.map(|index| get_argument_label(launches, index));
        }
        diverged_allocations.extend(newly_diverged);
        first_difference
    }
}
