//! The bars of one track. Adjacent commands share a bar where there are too many to draw, unless they are pinned.

use indexmap::IndexSet;
use serde_json::{Value, json};

/// A bar has the highest severity of its commands. `page/bars.js` has the same order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Complete,
    Warning,
    Unfinished,
    Error,
}

pub const SEVERITY_COUNT: usize = 4;

/// What the page shows of a bar that has one command.
pub struct CommandDetails {
    pub event_id: u64,
    pub name: String,
    pub description: String,
    pub wait_ns: u64,
    pub waits_for: Vec<u64>,
    /// Each error's label, its index if it is shown, and its count.
    pub errors: Vec<(String, Option<usize>, String)>,
}

pub struct Bar {
    /// The start and the end of the commands that have timestamps.
    pub time_range: Option<[u64; 2]>,
    pub launch_range: Option<[u64; 2]>,
    /// The number of commands of each severity.
    pub counts: [u64; SEVERITY_COUNT],
    pub busy_ns: u64,
    pub is_pinned: bool,
    pub details: Option<Box<CommandDetails>>,
}

fn join_ranges(left: Option<[u64; 2]>, right: Option<[u64; 2]>) -> Option<[u64; 2]> {
    left.into_iter().chain(right).reduce(|left, right| [left[0].min(right[0]), left[1].max(right[1])])
}

impl Bar {
    fn count_commands(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// Returns false if either bar is pinned, or if the two have more than `max_command_count` commands.
    fn try_merge(&mut self, other: &Self, max_command_count: u64) -> bool {
        if self.is_pinned
            || other.is_pinned
            || self.count_commands() + other.count_commands() > max_command_count
        {
            return false;
        }
        self.time_range = join_ranges(self.time_range, other.time_range);
        self.launch_range = join_ranges(self.launch_range, other.launch_range);
        self.counts.iter_mut().zip(other.counts).for_each(|(sum, count)| *sum += count);
        self.busy_ns = self.busy_ns.saturating_add(other.busy_ns);
        self.details = None;
        true
    }

    /// Strings become indices into `strings`, as many commands share them.
    pub fn to_json<'a>(&'a self, origin_ns: u64, strings: &mut IndexSet<&'a str>) -> Value {
        let mut intern = |text: &'a str| strings.insert_full(text).0;
        let times = self.time_range.map(|[start, end]| [start.saturating_sub(origin_ns), end - start]);
        let severity = self.counts.iter().rposition(|&count| count > 0);
        let Some(details) = &self.details else {
            return json!([times, self.launch_range, severity, [self.counts, self.busy_ns]]);
        };
        let errors =
            Vec::from_iter(details.errors.iter().map(|(label, index, count)| (intern(label), index, count)));
        let command = (
            details.event_id,
            intern(&details.name),
            intern(&details.description),
            details.wait_ns,
            &details.waits_for,
            errors,
        );
        json!([times, self.launch_range.map(|[launch, _]| [launch]), severity, command])
    }
}

pub struct BarList {
    pub bars: Vec<Bar>,
    pub commands_per_bar: u64,
    pinned_count: usize,
}

impl BarList {
    pub fn new() -> Self {
        Self { bars: Vec::new(), commands_per_bar: 1, pinned_count: 0 }
    }

    /// Returns whether the command got a bar of its own. Only then is `get_details` called.
    pub fn add_command(&mut self, bar: Bar, get_details: impl FnOnce() -> CommandDetails) -> bool {
        if self.bars.last_mut().is_some_and(|last| last.try_merge(&bar, self.commands_per_bar)) {
            return false;
        }
        self.pinned_count += usize::from(bar.is_pinned);
        self.bars.push(Bar { details: Some(Box::new(get_details())), ..bar });
        true
    }

    /// Returns a lower bound on the number of bars that merging can remove.
    pub fn count_mergeable_bars(&self) -> usize {
        self.bars.len().saturating_sub(2 * self.pinned_count + 1)
    }

    pub fn double_commands_per_bar(&mut self) {
        self.commands_per_bar = self.commands_per_bar.saturating_mul(2);
        self.bars.dedup_by(|next, previous| previous.try_merge(next, self.commands_per_bar));
    }

    /// Unpins the later half of the pinned bars, and returns their number.
    pub fn unpin_half(&mut self) -> usize {
        let unpinned_count = self.pinned_count.div_ceil(2);
        self.pinned_count -= unpinned_count;
        self.bars
            .iter_mut()
            .filter(|bar| bar.is_pinned)
            .skip(self.pinned_count)
            .for_each(|bar| bar.is_pinned = false);
        unpinned_count
    }

    /// Counts the commands of each severity that share a bar.
    pub fn count_merged_commands(&self, severity: Severity) -> u64 {
        self.bars.iter().filter(|bar| bar.details.is_none()).map(|bar| bar.counts[severity as usize]).sum()
    }
}
