//! Totals of what was kept and lost.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use crate::{Notice, NoticeKind};

/// The number of records that were kept, and of those that were lost, by cause.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RecordCounts {
    pub traces_kept: u64,
    pub traces_over_buffer_limit: u64,
    pub traces_over_capture_limit: u64,
    pub traces_unfinished: u64,
    pub samples_lost: u64,
    pub samples_over_capture_limit: u64,
    pub commands_over_capture_limit: u64,
    pub corrupt_channels: u64,
}

impl RecordCounts {
    pub fn count_dropped_traces(&self) -> u64 {
        self.traces_over_buffer_limit
            .saturating_add(self.traces_over_capture_limit)
            .saturating_add(self.traces_unfinished)
    }

    /// Returns a notice for each nonzero loss counter in `counts`.
    pub fn list_notices(&self) -> impl Iterator<Item = Notice> + use<> {
        let capture_limit_reason =
            "were counted but not stored, as the capture reached its size limit; raise --max-capture";
        [
            (self.traces_over_buffer_limit, NoticeKind::Dropped, "trace records", "did not fit in the device buffer; raise --buffer, or narrow --trace or --item"),
            (self.traces_unfinished, NoticeKind::Dropped, "trace records", "were still being written when their kernel stopped"),
            (self.samples_lost, NoticeKind::Dropped, "error records", "were counted but not stored, as the number of failing launches between two waits exceeded the channel's capacity, or a kernel stopped while writing them"),
            (self.traces_over_capture_limit, NoticeKind::MaxCapture, "trace records", capture_limit_reason),
            (self.samples_over_capture_limit, NoticeKind::MaxCapture, "error records", capture_limit_reason),
            (self.commands_over_capture_limit, NoticeKind::MaxCapture, "commands", capture_limit_reason),
            (self.corrupt_channels, NoticeKind::Damaged, "read(s) of the channel", "found it overwritten, so errors and traces may be missing or wrong; a kernel probably writes out of bounds"),
        ]
        .into_iter()
        .filter(|(count, ..)| *count > 0)
        .map(|(count, kind, subject, reason)| kind.with_message(format!("{count} {subject} {reason}")))
    }
}

impl AddAssign for RecordCounts {
    fn add_assign(&mut self, other: Self) {
        for (sum, increment) in [
            (&mut self.traces_kept, other.traces_kept),
            (&mut self.traces_over_buffer_limit, other.traces_over_buffer_limit),
            (&mut self.traces_over_capture_limit, other.traces_over_capture_limit),
            (&mut self.traces_unfinished, other.traces_unfinished),
            (&mut self.samples_lost, other.samples_lost),
            (&mut self.samples_over_capture_limit, other.samples_over_capture_limit),
            (&mut self.commands_over_capture_limit, other.commands_over_capture_limit),
            (&mut self.corrupt_channels, other.corrupt_channels),
        ] {
            *sum = sum.saturating_add(increment);
        }
    }
}

/// The number of trace records that one site kept, and that it dropped for any cause.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TraceSiteCounts {
    pub kept: u64,
    pub dropped: u64,
}

impl AddAssign for TraceSiteCounts {
    fn add_assign(&mut self, other: Self) {
        self.kept = self.kept.saturating_add(other.kept);
        self.dropped = self.dropped.saturating_add(other.dropped);
    }
}
