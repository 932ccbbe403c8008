//! Notices about a run, mainly about data that was not observed or was dropped.

use serde::{Deserialize, Serialize};

/// Serialized by variant index: add new kinds at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum NoticeKind {
    Uninstrumented,
    NothingSeen,
    Unfetched,
    Damaged,
    BinaryProgram,
    UnknownStage,
    Dropped,
    MaxCapture,
    Transport,
    Unordered,
    Growth,
    LeftRunning,
    Timeout,
    Inexact,
    Nested,
    Registers,
    Unsupported,
    InProgress,
    Unchecked,
    Snapshot,
    Unmatched,
}

impl NoticeKind {
    pub fn label(self) -> &'static str {
        match self {
            Self::Uninstrumented => "uninstrumented",
            Self::NothingSeen => "nothing-seen",
            Self::Unfetched => "unfetched",
            Self::Damaged => "damaged",
            Self::BinaryProgram => "binary-program",
            Self::UnknownStage => "unknown-stage",
            Self::Dropped => "dropped",
            Self::MaxCapture => "max-capture",
            Self::Transport => "transport",
            Self::Unordered => "unordered",
            Self::Growth => "growth",
            Self::LeftRunning => "left-running",
            Self::Timeout => "timeout",
            Self::Inexact => "inexact",
            Self::Nested => "nested",
            Self::Registers => "registers",
            Self::Unsupported => "unsupported",
            Self::InProgress => "in-progress",
            Self::Unchecked => "unchecked",
            Self::Snapshot => "snapshot",
            Self::Unmatched => "unmatched",
        }
    }

    /// Whether errors may have gone unreported, so that a clean report proves nothing.
    pub fn can_hide_errors(self) -> bool {
        matches!(
            self,
            Self::Uninstrumented
                | Self::NothingSeen
                | Self::Unfetched
                | Self::Damaged
                | Self::Unsupported
                | Self::Nested
                | Self::LeftRunning
                | Self::InProgress
        )
    }

    pub fn with_message(self, message: impl Into<String>) -> Notice {
        Notice { kind: self, message: message.into() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Notice {
    pub kind: NoticeKind,
    pub message: String,
}
