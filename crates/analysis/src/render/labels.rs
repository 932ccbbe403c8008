//! Labels shared by the HTML page and the Perfetto trace.

use kernscope_core::event::Api;

use crate::Event;
use crate::timeline::RaisedError;

pub fn format_process(pid: u32, rank: Option<u32>) -> String {
    rank.map_or_else(|| format!("process {pid}"), |rank| format!("rank {rank}, process {pid}"))
}

pub fn format_queue(event: &Event) -> String {
    let device = event.device.as_ref().map(|device| format!(" on {device}")).unwrap_or_default();
    let noun = if matches!(event.command_type.api, Api::Cuda | Api::Hip) { "stream" } else { "queue" };
    event.queue.map_or_else(|| "user events".to_owned(), |queue| format!("{noun} {queue}{device}"))
}

/// Returns the kernel name, or the command type in lower case, such as `read_buffer`.
pub fn format_command(event: &Event) -> String {
    match event.name.as_deref() {
        Some(name) => name.to_owned(),
        None => event.format_title().trim_start_matches("CL_COMMAND_").to_lowercase(),
    }
}

pub fn format_error(error: &RaisedError) -> String {
    let described = &error.error_type.described;
    format!("{}[{}]", described.severity, described.name)
}
