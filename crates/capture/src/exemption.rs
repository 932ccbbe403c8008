//! What keeps a finding from failing a run: a suppression in the config file, or the program's own handling.

use kernscope_core::ErrorFinding;
use serde::{Deserialize, Serialize};

/// Serialized by variant index: add new kinds at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FindingKind {
    Error,
    Failure,
    Leak,
    Misuse,
    Notice,
}

impl FindingKind {
    pub const ALL: [Self; 5] = [Self::Error, Self::Failure, Self::Leak, Self::Misuse, Self::Notice];

    pub fn get_label(self) -> &'static str {
        ["error", "failure", "leak", "misuse", "notice"][self as usize]
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Suppression {
    pub finding: FindingKind,
    pub glob: String,
    pub reason: String,
}

/// Identifies an error in every process of a run.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ErrorKey {
    pub name: String,
    pub file: String,
    pub line: u32,
    pub kernel: Option<String>,
}

impl From<&ErrorFinding> for ErrorKey {
    fn from(error: &ErrorFinding) -> Self {
        Self {
            name: error.described.name.clone(),
            file: error.site.file.clone(),
            line: error.site.line,
            kernel: error.kernel.as_deref().map(String::from),
        }
    }
}

/// Occurrences of an error that the program has handled. No occurrence is counted by two entries.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HandledErrors {
    pub key: ErrorKey,
    pub count: u64,
    /// None of the occurrences is of an earlier launch.
    pub first_launch: u64,
}
