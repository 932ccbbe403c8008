//! Formats a fault: the launch, the call that saw it, and where its arguments point.

use std::fmt::{self, Display, from_fn};
use std::sync::Arc;

use kernscope_capture::{Allocation, Argument, CommandWork, FaultLocation};
use kernscope_core::HostSite;

use super::event::format_work;
use super::formatting::{ColorMode, Escaped, WorkItem, format_count, format_size, write_truncated_list};
use crate::{Event, FaultCandidate, FaultFinding};

fn format_command(event: &Event) -> String {
    let work = format_work(event).unwrap_or_else(|| event.command_type.to_string());
    let prefix = if matches!(event.work, CommandWork::Bytes(_)) {
        format!("{} of ", event.command_type)
    } else {
        String::new()
    };
    format!("{prefix}{work}, from {}", Escaped(&event.host_site))
}

fn format_argument(argument: &Argument<Arc<HostSite>>) -> String {
    let name = argument.name.as_ref().map(|name| format!(" (`{name}`)")).unwrap_or_default();
    let mut text = format!("argument {}{name} is {}", argument.index, argument.value);
    if let Some(Allocation { bytes, offset, allocated_at, freed_at }) = &argument.allocation {
        let position = match offset {
            0 => "the start of".to_owned(),
            offset if offset == bytes => "the end of".to_owned(),
            offset => format!("{} into", format_count(*offset, "byte")),
        };
        text += &format!(", {position} {} allocated at {allocated_at}", format_size(*bytes));
        text.extend(freed_at.iter().map(|site| format!(", and freed at {site}")));
    }
    Escaped(text).to_string()
}

fn write_candidate(out: &mut fmt::Formatter<'_>, candidate: &FaultCandidate) -> fmt::Result {
    let queue = candidate.event.queue.unwrap_or(0);
    writeln!(out, "  on queue {queue}: {}", format_command(&candidate.event))?;
    let pointers = candidate.arguments.iter().filter(|argument| argument.allocation.is_some());
    pointers.into_iter().try_for_each(|argument| writeln!(out, "    {}", format_argument(argument)))
}

fn write_location(out: &mut fmt::Formatter<'_>, location: &FaultLocation) -> fmt::Result {
    if let Some((file, line)) = location.file.as_ref().zip(location.line) {
        writeln!(out, " --> {}:{line}", Escaped(file))?;
    }
    match (location.work_item.map(WorkItem), location.thread_count) {
        (None, _) => Ok(()),
        (Some(item), 0 | 1) => writeln!(out, "  = in work item {item}"),
        (Some(item), count) => {
            writeln!(out, "  = in one of {count} threads of a warp, from work item {item} on")
        }
    }
}

pub fn format_fault(fault: &FaultFinding, color_mode: ColorMode) -> impl Display {
    from_fn(move |out| {
        write!(out, "{}: ", color_mode.style_severity(true, format!("fault[{}]", Escaped(&fault.status))))?;
        fault.rank.map_or(Ok(()), |rank| write!(out, "on rank {rank}, "))?;
        match fault.get_cause() {
            Some(cause) => writeln!(out, "in {}", format_command(&cause.event))?,
            None if fault.candidates.is_empty() => writeln!(out, "in work that was not recorded")?,
            None => {
                let alternative = if fault.may_be_host_code { "in host code, or " } else { "" };
                writeln!(out, "{alternative}in one of these commands, which had not completed")?;
                write_truncated_list(out, fault.candidates.iter(), write_candidate)?;
            }
        }

        fault.location.iter().try_for_each(|location| write_location(out, location))?;
        if let Some(observer) = &fault.observer {
            let launch = fault.get_cause().and_then(|cause| cause.event.get_launch_number());
            let delay = match launch.map_or(0, |launch| observer.last_launch.saturating_sub(launch)) {
                0 => String::new(),
                launch_count => format!(" {} later,", format_count(launch_count, "launch")),
            };
            let (call, host_site) = (Escaped(&observer.call), Escaped(&observer.host_site));
            writeln!(out, "  = the program learned of it{delay} in {call} at {host_site}")?;
        }
        let mut arguments = fault.get_cause().into_iter().flat_map(|cause| &cause.arguments);
        arguments.try_for_each(|argument| writeln!(out, "  = {}", format_argument(argument)))
    })
}
