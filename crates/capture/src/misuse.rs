//! Calls that the driver accepted and the API's specification forbids.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Misuse {
    /// The rule that was broken, such as `MissingUnmap`.
    pub name: Cow<'static, str>,
    /// It may be empty if an earlier entry has the same name and host sites.
    pub explanation: String,
    pub host_site: u32,
    /// The earlier call that this one conflicts with, or 0.
    pub related_site: u32,
    pub count: u64,
}
