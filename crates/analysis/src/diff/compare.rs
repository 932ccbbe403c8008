//! Compares values, including values from different back ends.

use std::cmp::Ordering;
use std::hash::BuildHasher;

use half::f16;
use kernscope_core::{Record, Scalar, Site, Value};
use rustc_hash::FxBuildHasher;

use super::Tolerance;
use super::fingerprints::mix_hash;

/// Returns the distance between `floats` in ULPs of the narrower of the types of `left` and `right`.
fn compute_ulp_distance(left: Scalar, right: Scalar, floats: [f64; 2]) -> u128 {
    let either_matches = |predicate: fn(&Scalar) -> bool| predicate(&left) || predicate(&right);
    let [left, right] = floats.map(|float| {
        let magnitude = if either_matches(|scalar| matches!(scalar, Scalar::Half(_))) {
            f16::from_f64(float.abs()).to_bits().into()
        } else if either_matches(|scalar| matches!(scalar, Scalar::Float(_))) {
            (float.abs() as f32).to_bits().into()
        } else {
            i128::from(float.abs().to_bits())
        };
        if float < 0.0 { -magnitude } else { magnitude }
    });
    left.abs_diff(right)
}

/// Integers are compared by value, and pointers by whether they are null. Two NaNs are equal.
pub(super) fn are_scalars_equal(left: Scalar, right: Scalar, tolerance: Tolerance) -> bool {
    match (left.float(), right.float()) {
        (Some(left_float), Some(right_float))
            if left_float.is_finite() && right_float.is_finite() && !tolerance.is_exact() =>
        {
            tolerance.covers_difference(left_float, right_float)
                || tolerance.max_ulps > 0
                    && compute_ulp_distance(left, right, [left_float, right_float])
                        <= tolerance.max_ulps.into()
        }
        _ => compare_scalars(left, right).is_eq(),
    }
}

/// An integral float sorts with the integer that it equals, and an integer with the nearest float.
fn get_sort_key(scalar: Scalar) -> (u8, f64, i128) {
    match (scalar, scalar.float()) {
        (Scalar::Pointer(address), _) => (2, 0.0, (address != 0).into()),
        (_, Some(float)) if float.is_nan() => (1, 0.0, 0),
        (_, Some(float)) => (0, float, float as i128),
        _ => scalar.integer().map_or((0, 0.0, 0), |integer| (0, integer as f64, integer)),
    }
}

fn compare_scalars(left: Scalar, right: Scalar) -> Ordering {
    if let (Some(left), Some(right)) = (left.integer(), right.integer()) {
        return left.cmp(&right);
    }
    get_sort_key(left).partial_cmp(&get_sort_key(right)).unwrap_or(Ordering::Equal)
}

#[inline]
fn are_values_equal(left: Value, right: Value, tolerance: Tolerance) -> bool {
    left == right
        || left.lanes().len() == right.lanes().len()
            && left.lanes().zip(right.lanes()).all(|(left, right)| are_scalars_equal(left, right, tolerance))
}

/// Returns the index of the first value that differs, or that only one record has.
#[inline]
pub(super) fn find_differing_value(
    left: ItemRecord,
    right: ItemRecord,
    tolerance: Tolerance,
) -> Option<usize> {
    let value_counts = [left, right].map(|record| record.site.fields.len());
    if value_counts[0] == value_counts[1] && left.record.has_same_values(&right.record, value_counts[0]) {
        return None;
    }
    let pairs = left.values().zip(right.values());
    let equal_count = pairs.take_while(|&(left, right)| are_values_equal(left, right, tolerance)).count();
    (equal_count < value_counts[0].max(value_counts[1])).then_some(equal_count)
}

pub(super) fn compare_sequences_by<T>(
    mut left: impl Iterator<Item = T>,
    mut right: impl Iterator<Item = T>,
    compare: impl Fn(T, T) -> Ordering,
) -> Ordering {
    loop {
        let ordering = match (left.next(), right.next()) {
            (Some(left), Some(right)) => compare(left, right),
            (left, right) => return left.is_some().cmp(&right.is_some()),
        };
        if ordering.is_ne() {
            return ordering;
        }
    }
}

/// Orders two records by stage names and values only.
pub(super) fn compare_records<'a>(left: ItemRecord<'a>, right: ItemRecord<'a>) -> Ordering {
    let compare_values = |left: Value, right: Value| match left == right {
        true => Ordering::Equal,
        false => compare_sequences_by(left.lanes(), right.lanes(), compare_scalars),
    };
    left.site
        .name
        .cmp(&right.site.name)
        .then_with(|| compare_sequences_by(left.values(), right.values(), compare_values))
}

/// Returns whether two records have the same stage and equal values.
#[inline]
pub(super) fn are_records_equal(left: ItemRecord, right: ItemRecord, tolerance: Tolerance) -> bool {
    left.site.name == right.site.name && find_differing_value(left, right, tolerance).is_none()
}

/// Returns a hash that two records share if they are equal with `tolerance`. Unless that is exact it omits floats, so an
/// integer and a float of the same value are an exception.
pub(super) fn compute_record_hash(record: ItemRecord, tolerance: Tolerance) -> u64 {
    let stage_hash = FxBuildHasher.hash_one(&record.site.name);
    let exact_scalars = record
        .values()
        .flat_map(|value| value.lanes())
        .filter(|scalar| tolerance.is_exact() || scalar.float().is_none());
    exact_scalars.map(get_sort_key).fold(stage_hash, |hash, (class, float, integer)| {
        // Adding zero turns -0.0 into 0.0.
        [class.into(), (float + 0.0).to_bits(), integer as u64].into_iter().fold(hash, mix_hash)
    })
}

/// Returns, for each value that both records have, whether it is equal.
pub(super) fn list_equal_values(left: ItemRecord, right: ItemRecord, tolerance: Tolerance) -> Vec<bool> {
    left.values().zip(right.values()).map(|(left, right)| are_values_equal(left, right, tolerance)).collect()
}

/// One record of an item trace.
#[derive(Clone, Copy, Debug)]
pub struct ItemRecord<'a> {
    pub site: &'a Site,
    pub(super) record: Record<'a>,
}

impl<'a> ItemRecord<'a> {
    pub fn values(&self) -> impl Iterator<Item = Value<'a>> + use<'a> {
        self.record.values(self.site.fields.len())
    }
}
