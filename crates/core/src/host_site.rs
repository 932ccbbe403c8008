//! Where the program made a call.

use std::fmt;

use serde::{Deserialize, Serialize, Serializer};

/// A call site in the program. A field is `None` if the symbols do not provide it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct HostSite {
    /// The name of the calling function.
    pub function: Option<String>,
    /// The path of the source file. `Display` prints only its last component.
    pub file: Option<String>,
    /// The line number of the call in `file`.
    pub line: Option<u32>,
    /// The path of the executable or library. Where it has no symbols, the call's offset follows, as in `+0x1a2b`.
    #[serde(skip_deserializing, serialize_with = "serialize_module")]
    pub module: Option<String>,
}

/// A capture stores the module in an entry of its own, as the encoding of a site is frozen. A unit takes no bytes there.
fn serialize_module<S: Serializer>(module: &Option<String>, out: S) -> Result<S::Ok, S::Error> {
    if out.is_human_readable() { module.serialize(out) } else { out.serialize_unit() }
}

impl fmt::Display for HostSite {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let file = self
            .file
            .as_deref()
            .or(self.module.as_deref())
            .map(|path| path.rsplit('/').next().unwrap_or(path));
        let line = self.line.map(|line| format!(":{line}")).unwrap_or_default();
        match (&self.function, file) {
            (Some(function), Some(file)) => write!(out, "{function} ({file}{line})"),
            (Some(function), None) => out.write_str(function),
            (None, Some(file)) => write!(out, "{file}{line}"),
            (None, None) => out.write_str("unknown location (no symbols)"),
        }
    }
}
