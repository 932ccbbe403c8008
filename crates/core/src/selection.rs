//! Which stages and items are traced.

use std::fmt;
use std::str::FromStr;

use glob::Pattern;
use serde::{Deserialize, Serialize};

/// An invalid list of stage globs or items.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct SelectionError(String);

fn split_list<'a>(list: &'a str, example: &str) -> Result<Vec<&'a str>, SelectionError> {
    let parts: Vec<_> = list.split(',').map(str::trim).filter(|part| !part.is_empty()).collect();
    if parts.is_empty() {
        return Err(SelectionError(format!("the list is empty; write something like `{example}`")));
    }
    Ok(parts)
}

/// Globs over stage names, such as `score*,reduce`. The default matches nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Vec<String>", into = "Vec<String>")]
pub struct Stages(Vec<Pattern>);

impl Stages {
    /// Matches every stage.
    pub fn all() -> Self {
        Self(vec![Pattern::new("*").expect("`*` is a valid glob")])
    }

    /// Whether there are no globs, so that no stage matches.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether any glob matches `stage`.
    pub fn matches(&self, stage: &str) -> bool {
        self.0.iter().any(|pattern| pattern.matches(stage))
    }

    /// The globs that match none of `known`.
    pub fn unmatched<'a>(&'a self, known: &[&str]) -> Vec<&'a str> {
        let unmatched = self.0.iter().filter(|pattern| !known.iter().any(|stage| pattern.matches(stage)));
        unmatched.map(Pattern::as_str).collect()
    }

    /// These stages and `other`'s.
    pub fn union(mut self, other: Self) -> Self {
        self.0.extend(other.0);
        self.0.sort();
        self.0.dedup();
        self
    }
}

impl TryFrom<Vec<String>> for Stages {
    type Error = SelectionError;

    fn try_from(globs: Vec<String>) -> Result<Self, SelectionError> {
        let compile = |glob: &String| {
            if glob.contains(char::is_whitespace) {
                return Err(SelectionError(format!(
                    "`{glob}` contains whitespace; separate stages with commas"
                )));
            }
            Pattern::new(glob)
                .map_err(|error| SelectionError(format!("`{glob}` is not a valid glob: {}", error.msg)))
        };
        Ok(Self::default().union(Self(globs.iter().map(compile).collect::<Result<_, _>>()?)))
    }
}

impl From<Stages> for Vec<String> {
    fn from(stages: Stages) -> Self {
        stages.0.iter().map(Pattern::to_string).collect()
    }
}

impl FromStr for Stages {
    type Err = SelectionError;

    fn from_str(list: &str) -> Result<Self, SelectionError> {
        split_list(list, "score*,reduce")?.into_iter().map(String::from).collect::<Vec<_>>().try_into()
    }
}

impl fmt::Display for Stages {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&Vec::from(self.clone()).join(","))
    }
}

/// A set of items, such as `7,100-199`. The default contains every item.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Items(Vec<(u64, u64)>);

impl Default for Items {
    fn default() -> Self {
        Self(vec![(0, u64::MAX)])
    }
}

impl Items {
    /// The maximum number of items and ranges in a parsed list.
    pub const MAX_RANGES: usize = 65_536;

    /// Whether the set contains every item.
    pub fn is_all(&self) -> bool {
        self.0 == [(0, u64::MAX)]
    }

    /// The inclusive ranges as `(first, last)`, sorted, disjoint and not adjacent.
    pub fn ranges(&self) -> &[(u64, u64)] {
        &self.0
    }

    /// Whether the set contains `item`.
    #[inline]
    pub fn contains(&self, item: u64) -> bool {
        self.overlaps(item, item)
    }

    /// Whether the set contains any item in `first..=last`.
    #[inline]
    pub fn overlaps(&self, first: u64, last: u64) -> bool {
        self.0.get(self.0.partition_point(|range| range.1 < first)).is_some_and(|range| range.0 <= last)
    }
}

fn parse_range(part: &str) -> Result<(u64, u64), SelectionError> {
    let parse_item = |text: &str| {
        let text = text.trim().to_ascii_lowercase();
        text.strip_prefix("0x")
            .map_or_else(|| text.parse(), |digits| u64::from_str_radix(digits, 16))
            .map_err(|_| {
                SelectionError(format!(
                    "`{part}` is neither an item from 0 to 2^64 - 1 nor a range such as 100-199"
                ))
            })
    };
    let (first, last) = part.split_once('-').unwrap_or((part, part));
    let (first, last) = (parse_item(first)?, parse_item(last)?);
    if first > last {
        return Err(SelectionError(format!("the range `{part}` is reversed; write {last}-{first}")));
    }
    Ok((first, last))
}

impl FromStr for Items {
    type Err = SelectionError;

    fn from_str(list: &str) -> Result<Self, SelectionError> {
        let parts = split_list(list, "7,100-199")?;
        if parts.len() > Self::MAX_RANGES {
            let (count, limit) = (parts.len(), Self::MAX_RANGES);
            return Err(SelectionError(format!(
                "{count} items and ranges are listed, and the limit is {limit}"
            )));
        }
        // In `1,000`, the second part is a group of digits and not item 0.
        let is_digit_group = |part: &&&str| {
            part.split('-').next().is_some_and(|digits| {
                digits.len() == 3 && digits.starts_with('0') && digits.parse::<u8>().is_ok()
            })
        };
        if let Some(part) = parts[1..].iter().find(is_digit_group) {
            return Err(SelectionError(format!(
                "`,{part}` looks like a group of digits, but a comma separates items; write numbers such as 1000 without one"
            )));
        }
        parts.into_iter().map(parse_range).collect()
    }
}

/// From inclusive `(first, last)` ranges, in any order.
impl FromIterator<(u64, u64)> for Items {
    fn from_iter<I: IntoIterator<Item = (u64, u64)>>(ranges: I) -> Self {
        let mut ranges = Vec::from_iter(ranges);
        ranges.sort_unstable();
        ranges.dedup_by(|next, previous| {
            let is_mergeable = next.0 <= previous.1.saturating_add(1);
            if is_mergeable {
                previous.1 = previous.1.max(next.1);
            }
            is_mergeable
        });
        Self(ranges)
    }
}

impl fmt::Display for Items {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_all() {
            return out.write_str("all");
        }
        let format_range = |&(first, last): &(u64, u64)| {
            if first == last { first.to_string() } else { format!("{first}-{last}") }
        };
        out.write_str(&self.0.iter().map(format_range).collect::<Vec<_>>().join(","))
    }
}

/// The stages and items to trace. The default traces nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Selection {
    /// The stages to trace.
    pub stages: Stages,
    /// The items to trace in those stages.
    pub items: Items,
}

impl Selection {
    /// Returns a selection that includes this one and `other`.
    pub fn union(self, other: Self) -> Self {
        match (self.stages.is_empty(), other.stages.is_empty()) {
            (_, true) => self,
            (true, false) => other,
            (false, false) => Self {
                stages: self.stages.union(other.stages),
                items: self.items.0.into_iter().chain(other.items.0).collect(),
            },
        }
    }

    /// Every item in every stage.
    pub fn all() -> Self {
        Self { stages: Stages::all(), items: Items::default() }
    }

    /// Every item in the stages that match `globs`.
    pub fn stages(globs: &str) -> Result<Self, SelectionError> {
        Ok(Self { stages: globs.parse()?, items: Items::default() })
    }

    /// The same stages, for the items in `list` only.
    pub fn items(self, list: &str) -> Result<Self, SelectionError> {
        Ok(Self { items: list.parse()?, ..self })
    }

    /// The value of `KS_SHOW(stage, item)` on the device.
    pub fn shows(&self, stage: &str, item: u64) -> bool {
        self.items.contains(item) && self.stages.matches(stage)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_are_sorted_and_merged() {
        let items: Items = " 9, 3 - 5,0x6,4 ,18446744073709551615,".parse().unwrap();
        assert_eq!(items.ranges(), [(3, 6), (9, 9), (u64::MAX, u64::MAX)]);
        assert_eq!((0..11).filter(|&item| items.contains(item)).collect::<Vec<_>>(), [3, 4, 5, 6, 9]);
    }

    #[test]
    fn parse_errors_describe_the_invalid_input() {
        assert!("9-3".parse::<Items>().unwrap_err().0.contains("write 3-9"));
        assert!("-3".parse::<Items>().unwrap_err().0.contains("`-3`"));
        assert!("score reduce".parse::<Stages>().unwrap_err().0.contains("commas"));
    }
}
