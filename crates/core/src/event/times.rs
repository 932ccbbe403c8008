//! A command's times.

use serde::{Deserialize, Serialize};

/// A command's four profiling times, in nanoseconds of the device's clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "(u64, i64, i64, i64)", into = "(u64, i64, i64, i64)")]
pub struct Times {
    /// When the host enqueued the command.
    pub queued: u64,
    /// When the command was submitted to the device.
    pub submitted: u64,
    /// When the command started executing.
    pub started: u64,
    /// When the command finished executing.
    pub ended: u64,
}

// Serialized as deltas, which take far fewer bytes.
impl From<Times> for (u64, i64, i64, i64) {
    fn from(Times { queued, submitted, started, ended }: Times) -> Self {
        let get_delta = |from: u64, to: u64| to.wrapping_sub(from) as i64;
        (queued, get_delta(queued, submitted), get_delta(submitted, started), get_delta(started, ended))
    }
}

impl From<(u64, i64, i64, i64)> for Times {
    fn from((queued, to_submitted, to_started, to_ended): (u64, i64, i64, i64)) -> Self {
        let submitted = queued.wrapping_add_signed(to_submitted);
        let started = submitted.wrapping_add_signed(to_started);
        Self { queued, submitted, started, ended: started.wrapping_add_signed(to_ended) }
    }
}
