//! The pass's error.

/// An error message that starts with the file, line and column in the user's source.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ShaderError(pub String);
