//! The settings of a run, from options, the config file or code.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Catalog, Checks, Selection};

/// How records leave the device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Transport {
    /// `Shared` where the device writes through to host memory, else `Copy`.
    #[default]
    Auto,
    /// The device writes host memory, so records survive a hang or a crash.
    Shared,
    /// The device writes its own memory, which is read back after the launch.
    Copy,
}

impl FromStr for Transport {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().to_lowercase().as_str() {
            "auto" => Ok(Self::Auto),
            "shared" => Ok(Self::Shared),
            "copy" => Ok(Self::Copy),
            _ => Err(format!("the transport `{text}` is not one of auto, shared and copy")),
        }
    }
}

/// The options that control what instrumented kernels record and how the host reads it back.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    /// The stages and items to trace.
    pub selection: Selection,
    /// Whether `KS_ASSERT` is enabled. `KS_CHECK` is not affected.
    pub asserts: bool,
    /// The maximum number of samples per error site, code and launch.
    pub keep: u32,
    /// The capacity in bytes for trace records that the host has not collected.
    pub buffer: u64,
    /// How records are transferred from the device to the host.
    pub transport: Transport,
    /// Whether kernels' `printf` calls are recorded instead of printed.
    pub printf: bool,
    /// The codes, severities, field names and help text of the errors.
    pub catalog: Catalog,
    /// The automatic checks that are added to kernels when they are built.
    pub checks: Checks,
}

impl Settings {
    /// The largest `keep` that [`Self::validate`] accepts.
    pub const MAX_KEEP: u32 = 1 << 24;
    /// The smallest `buffer` that [`Self::validate`] accepts: 1 KiB.
    pub const MIN_BUFFER: u64 = 1 << 10;
    /// The largest `buffer` that [`Self::validate`] accepts: 8 GiB.
    pub const MAX_BUFFER: u64 = 8 << 30;
    /// Fits 2^22 records of four 32-bit values, even in the wide encoding.
    pub const DEFAULT_BUFFER: u64 = 209 << 20;

    /// Returns an error message if `keep` or `buffer` is out of range.
    pub fn validate(&self) -> Result<(), String> {
        if self.keep > Self::MAX_KEEP {
            return Err(format!("keep is {}, and the limit is {}", self.keep, Self::MAX_KEEP));
        }
        if !(Self::MIN_BUFFER..=Self::MAX_BUFFER).contains(&self.buffer) {
            return Err(format!("buffer is {} bytes, and must be from 1K to 8G", self.buffer));
        }
        Ok(())
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            selection: Selection::default(),
            asserts: true,
            keep: 256,
            buffer: Self::DEFAULT_BUFFER,
            transport: Transport::Auto,
            printf: false,
            catalog: Catalog::default(),
            checks: Checks::default(),
        }
    }
}

/// Parses a size such as `4096`, `64K`, `1.5 GiB` or `2mb`. Every unit is a power of 1024.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let lower = text.trim().to_ascii_lowercase();
    let (number, unit) = lower.split_at(lower.find(char::is_alphabetic).unwrap_or(lower.len()));
    let power = ["", "k", "m", "g", "t"]
        .iter()
        .position(|prefix| unit.strip_prefix(prefix).is_some_and(|rest| matches!(rest, "" | "b" | "ib")));
    match (number.trim().parse::<f64>(), power) {
        (Ok(number), Some(power)) if number >= 0.0 => Ok((number * (1u64 << (10 * power)) as f64) as u64),
        _ => Err(format!("`{text}` is not a size such as 4096, 64K or 1G")),
    }
}

#[cfg(test)]
mod tests {
    use super::parse_size;

    #[test]
    fn sizes_accept_common_unit_spellings() {
        for text in ["65536", "64K", "64k", " 64 KiB", "64kB", "0.0625M"] {
            assert_eq!(parse_size(text), Ok(65536), "{text}");
        }
        for text in ["", "K", "-1", "64X", "1,5G", "nan"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
    }
}
