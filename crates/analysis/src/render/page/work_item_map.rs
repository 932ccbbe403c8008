//! The maps of an error's failed work items.

use std::collections::{BTreeMap, BTreeSet};

use kernscope_core::ErrorFinding;
use serde_json::{Value, json};

use super::budget;
use super::launch_scan::LaunchScan;
use crate::render::text::{format_count, format_number, format_work_item};

const MAX_MAPS: usize = 4;

/// Launches with the same range share a map.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct LaunchRange {
    offset: [u64; 3],
    size: [u64; 3],
}

impl LaunchRange {
    fn contains(&self, id: &[u64; 3]) -> bool {
        (0..3)
            .all(|axis| id[axis].checked_sub(self.offset[axis]).is_some_and(|index| index < self.size[axis]))
    }

    /// Names the edges of a two-dimensional launch, if every point is on one. A corner alone names none.
    fn format_edges(&self, points: &BTreeSet<[u64; 3]>) -> Option<String> {
        let [width @ (3..), height @ (3..), 1] = self.size else { return None };
        let edges = [("left", 0, 0), ("right", 0, width - 1), ("top", 1, 0), ("bottom", 1, height - 1)];
        let is_on_edge = |point: &[u64; 3], &(_, axis, index): &(&str, usize, u64)| {
            point[axis] - self.offset[axis] == index
        };
        let is_corner = |point| edges.iter().filter(|edge| is_on_edge(point, edge)).count() > 1;
        let has_point = |edge: &&_| points.iter().any(|point| is_on_edge(point, edge) && !is_corner(point));
        let failing_edges = Vec::from_iter(edges.iter().filter(has_point));

        let covers_all = points.iter().all(|point| failing_edges.iter().any(|edge| is_on_edge(point, edge)));
        let names = Vec::from_iter(failing_edges.iter().map(|edge| edge.0));
        (covers_all && points.len() > 1).then(|| match names.split_last() {
            Some((last, others @ [_, ..])) => {
                format!(" These are on the {} and {last} edges.", others.join(", "))
            }
            _ => format!(" These are on the {} edge.", names.concat()),
        })
    }
}

fn gcd(left: u64, right: u64) -> u64 {
    if right == 0 { left } else { gcd(right, left % right) }
}

/// Formats "x from 3 to 99 in steps of 4", which reveals a boundary or a stride below the map's resolution.
fn format_coordinate_ranges(points: &BTreeSet<[u64; 3]>, size: [u64; 3]) -> String {
    let format_axis = |(axis, name): (usize, &str)| {
        let ids = || points.iter().map(move |point| point[axis]);
        let (min, max) = (ids().min()?, ids().max()?);
        (axis == 0 || size[axis] > 1 || max > 0).then(|| match ids().map(|id| id - min).fold(0, gcd) {
            0 => format!("{name} = {min}"),
            step if step == 1 || step == max - min => format!("{name} from {min} to {max}"),
            step => format!("{name} from {min} to {max} in steps of {step}"),
        })
    };
    ["x", "y", "z"].into_iter().enumerate().filter_map(format_axis).collect::<Vec<_>>().join(", ")
}

/// With more than `max_point_count` points, they are thinned evenly.
fn build_map(
    range: LaunchRange,
    points: &BTreeSet<[u64; 3]>,
    max_point_count: usize,
    is_partial: bool,
) -> Value {
    let LaunchRange { offset, size } = range;
    let mut caption =
        format_count(points.len() as u64, if is_partial { "sampled work item" } else { "work item" });
    if size != [0; 3] {
        let dimension_count = size.iter().rposition(|&length| length > 1).unwrap_or(0) + 1;
        caption += &format!(" of {}", size.map(format_number)[..dimension_count].join(" × "));
    }
    caption.extend((offset != [0; 3]).then(|| format!(" at offset {}", format_work_item(offset, size))));
    caption += &format!(": {}.", format_coordinate_ranges(points, size));

    // Host threads have no range, and a launch's offset may be missing from the capture.
    let has_range = points.iter().all(|point| range.contains(point));
    caption.extend(match has_range {
        true => range.format_edges(points),
        false => Some(" The range of ids is not known, so the map has no edges.".to_owned()),
    });
    let stride = points.len().div_ceil(max_point_count.max(1));
    caption.extend((stride > 1).then(|| format!(" The map draws 1 in {stride} of them.")));
    let points = Vec::from_iter(points.iter().step_by(stride));
    json!({ "range": has_range.then_some([offset, size]), "points": points, "caption": caption })
}

pub fn build_maps(error: &ErrorFinding, scan: &LaunchScan, max_point_count: usize) -> Value {
    let mut maps = BTreeMap::<LaunchRange, BTreeSet<[u64; 3]>>::new();
    let mut shown_count = 0;
    for sample in &error.samples {
        let origin = &sample.origin;
        let offset = origin.launch.and_then(|launch| scan.offsets.get(&((origin.rank, origin.pid), launch)));
        let range = LaunchRange { offset: offset.copied().unwrap_or_default(), size: origin.size };
        if maps.len() < MAX_MAPS || maps.contains_key(&range) {
            maps.entry(range).or_default().insert(sample.work_item);
            shown_count += 1;
        }
    }

    let omission_note = (shown_count < error.count).then(|| {
        let mean_count = error.count.div_ceil(error.launches.max(1));
        let first_launch = error.samples.first().map(|sample| &sample.origin);
        let first_launch_sample_count =
            error.samples.iter().take_while(|sample| Some(&sample.origin) == first_launch).count();
        let hint = if shown_count < error.samples.len() as u64 {
            format!(" Only {MAX_MAPS} ranges of ids have a map.")
        } else if (first_launch_sample_count as u64) < mean_count {
            let capacity = error.history.iter().map(|&(_, count)| count).fold(mean_count, u64::max);
            format!(" A launch keeps the first that fail: run with --keep {capacity} for all of one launch.")
        } else {
            String::new()
        };
        format!(
            "The map shows only {} of {}, so hatched work items may have failed too.{hint}",
            format_count(shown_count, "retained sample"),
            format_count(error.count, "occurrence")
        )
    });
    let entries = Vec::from_iter(
        maps.iter()
            .map(|(range, points)| build_map(*range, points, max_point_count, omission_note.is_some())),
    );
    budget::build_section(entries, [omission_note])
}
