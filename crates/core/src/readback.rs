//! What is read back from a channel.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use crate::{Launch, SiteId};

/// How much of a channel's contents is valid.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadbackState {
    /// Every launch has ended.
    Complete,
    /// Threads may have been stopped in the middle of a macro.
    Interrupted,
    /// Device memory could not be read, so counts are the lower bounds that the device has mirrored to the host.
    HostOnly,
}

/// Distinguishes the errors of one site.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ErrorCode {
    /// The site is not a `KS_RAISE_CODE`.
    None,
    /// The code passed to `KS_RAISE_CODE`.
    Number(i64),
    /// Codes after the first 256 of a launch or of a site, and codes wider than 32 bits.
    Other,
    /// The largest value of a `KS_RAISE_MAX` site in one [`ErrorCount`]. A finding has `None` instead.
    Maximum(u64),
}

impl ErrorCode {
    /// Returns what distinguishes the error, and its maximum.
    pub fn split_maximum(self) -> (Self, Option<u64>) {
        if let Self::Maximum(maximum) = self { (Self::None, Some(maximum)) } else { (self, None) }
    }

    /// Keeps the larger maximum of this and of `other`, a later code of the same error.
    pub fn merge_maximum(&mut self, other: Self) {
        if let (Self::Maximum(maximum), Self::Maximum(other)) = (self, other) {
            *maximum = other.max(*maximum);
        }
    }

    pub(crate) fn is_in_range(code: i64) -> bool {
        (i32::MIN.into()..=u32::MAX.into()).contains(&code)
    }
}

/// One error's exact count in one launch, and its sample records.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ErrorCount {
    /// The index of the error's site in the launch's site table.
    pub site: u32,
    /// The code that was raised, or [`ErrorCode::None`] if the site is not a `KS_RAISE_CODE`.
    pub code: ErrorCode,
    /// The number of occurrences, including those with no sample record.
    pub count: u64,
    /// The encoded sample records, concatenated. [`crate::Records`] iterates over them.
    pub records: Vec<u32>,
}

/// The error counts and sample records of one launch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LaunchErrors {
    /// The launch that raised the errors.
    pub launch: Launch,
    /// One entry for each site and code that occurred.
    pub error_counts: Vec<ErrorCount>,
}

/// The contents of a channel. Trace records are borrowed, as there may be millions.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Readback<'a> {
    /// By slot, if there are trace records.
    pub launches: Vec<Launch>,
    /// One entry for each launch that raised an error or a warning.
    pub errors: Vec<LaunchErrors>,
    /// Samples that were requested, but did not fit in a pool or were never finished.
    pub lost_sample_count: u64,
    /// The encoded trace records, as one slice of words per trace shard.
    pub shards: Vec<Cow<'a, [u32]>>,
    /// The number of trace records that did not fit in the trace shards.
    pub dropped_trace_count: u64,
    /// How many of those each site dropped. A site may be listed more than once.
    pub dropped_traces_by_site: Vec<(SiteId, u64)>,
    /// Whether something other than the instrumentation macros wrote to the channel.
    pub is_corrupt: bool,
}
