//! The ids by which one section of the page links to another. `page/routes.js` turns a route into a URL fragment.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;
use serde_json::{Value, json};

use crate::Event;

/// A process's rank and pid. Ranks on two machines may have one pid.
pub type ProcessKey = (Option<u32>, u32);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum CommandKey {
    Launch(ProcessKey, u64),
    /// The id of an event that is not a launch.
    Event(ProcessKey, u64),
}

impl CommandKey {
    pub fn from_event(event: &Event) -> Self {
        let process = (event.rank, event.pid);
        event
            .get_launch_number()
            .map_or(Self::Event(process, event.id), |launch| Self::Launch(process, launch))
    }

    pub fn to_route(self) -> Value {
        match self {
            Self::Launch(process, launch) => {
                json!({ "process": format_process_id(process), "launch": launch })
            }
            Self::Event(process, id) => json!({ "process": format_process_id(process), "event": id }),
        }
    }
}

pub fn format_process_id((rank, pid): ProcessKey) -> String {
    rank.map_or_else(|| pid.to_string(), |rank| format!("{rank}.{pid}"))
}

/// Returns a short id for a source file's `name`, which sections can compute independently.
pub fn get_file_id(name: &str) -> u32 {
    FxBuildHasher.hash_one(name) as u32
}
