//! Formats events as table rows and as the dependency chain of a hang.

use std::fmt::{Display, from_fn};

use kernscope_capture::CommandWork;

use super::formatting::{ColorMode, Escaped, format_count, format_duration, format_size};
use crate::{BlockedCallback, Event, Hang, HangCause};

/// A longer dependency chain shows only this many commands at each end.
const SHOWN_COMMANDS_PER_END: usize = 4;

/// Formats the table heading for the process of `event`.
pub fn format_event_heading(event: &Event) -> String {
    let rank = event.rank.map(|rank| format!("rank {rank}, ")).unwrap_or_default();
    let columns = "     id  context  queue  type                           status        refs    waited       ran  details";
    format!("{rank}process {}\n{columns}", event.pid)
}

fn format_work_size<T: ToString + PartialEq + From<u8>>(sizes: &[T; 3]) -> String {
    let dimension_count = sizes.iter().rposition(|size| *size != T::from(1)).map_or(1, |last| last + 1);
    sizes[..dimension_count].iter().map(T::to_string).collect::<Vec<_>>().join("×")
}

/// A launch's kernel, number and shape, or a transfer's size.
pub(crate) fn format_work(event: &Event) -> Option<String> {
    match event.work {
        CommandWork::Kernel { launch, global, local, .. } => {
            let mut text = format!("`{}`, launch {launch}", Escaped(event.name.as_deref().unwrap_or("?")));
            if global != [0; 3] {
                text += &format!(", {}", format_work_size(&global));
                text.extend((local != [0; 3]).then(|| format!(" in groups of {}", format_work_size(&local))));
            }
            Some(text)
        }
        CommandWork::Bytes(bytes) => Some(format_size(bytes)),
        CommandWork::None | CommandWork::User { .. } => None,
    }
}

pub fn format_event_row(event: &Event) -> impl Display {
    from_fn(move |out| {
        let Event { id, context, command_type, reference_count: references, .. } = event;
        let status = event.get_status();
        let queue = event.queue.map_or("-".to_owned(), |queue| queue.to_string());
        let [wait_time, run_time] = event.times.map_or(["-".to_owned(), "-".to_owned()], |times| {
            [times.started.saturating_sub(times.queued), times.ended.saturating_sub(times.started)]
                .map(format_duration)
        });
        write!(
            out,
            "{id:>7}  {context:>7}  {queue:>5}  {command_type:<29}  {status:<12}  {references:>4}  {wait_time:>8}  {run_time:>8}  "
        )?;
        format_work(event).map_or(Ok(()), |work| write!(out, "{work}, "))?;
        if !event.waits_for.is_empty() {
            write!(
                out,
                "after {}, ",
                event.waits_for.iter().map(u64::to_string).collect::<Vec<_>>().join(" and ")
            )?;
        }
        if let Some(cause) = event.caused_by {
            write!(out, "failed because event {cause} failed, ")?;
        }
        write!(out, "from {}", Escaped(&event.host_site))
    })
}

/// "kernel `bin`, CL_QUEUED, from main (main.c:88)"
pub(super) fn format_event_summary(event: &Event) -> String {
    Escaped(format_args!("{}, {}, from {}", event.format_title(), event.get_status(), event.host_site))
        .to_string()
}

pub fn format_hang(hang: &Hang, color_mode: ColorMode) -> impl Display {
    from_fn(move |out| {
        let is_hang = hang.cause != HangCause::Running;
        let label = color_mode.style_severity(is_hang, if is_hang { "hang" } else { "running" });
        let seconds = (hang.seconds * 10.0).round() / 10.0;
        writeln!(
            out,
            "{label}: {} has waited {seconds} s, at {}",
            Escaped(&hang.call),
            Escaped(&hang.host_site)
        )?;
        let commands: Vec<_> = hang.chain.iter().filter(|event| !event.is_user_event()).collect();
        let skipped = SHOWN_COMMANDS_PER_END
            ..commands.len().saturating_sub(SHOWN_COMMANDS_PER_END).max(SHOWN_COMMANDS_PER_END);
        for (index, event) in commands.iter().enumerate() {
            if !skipped.contains(&index) {
                let relation = match index.checked_sub(1) {
                    None => "for   ",
                    Some(previous_index) if commands[previous_index].waits_for.contains(&event.id) => {
                        "after "
                    }
                    Some(_) => "behind",
                };
                writeln!(out, "  {relation} {}", format_event_summary(event))?;
            } else if index == skipped.start {
                writeln!(
                    out,
                    "  behind {}",
                    format_count((skipped.len() + hang.omitted_count) as u64, "more command")
                )?;
            }
        }
        let root = hang.get_root_event();
        match hang.cause {
            HangCause::UserEvent => {
                let relation = if commands.is_empty() { "for" } else { "which waits for" };
                writeln!(
                    out,
                    "  {relation} a user event that was never set, created at {}",
                    Escaped(&root.host_site)
                )
            }
            HangCause::Running => writeln!(out, "  which the device is still running"),
            HangCause::Unflushed => {
                writeln!(
                    out,
                    "  which is on queue {}, and that queue was never flushed: call clFlush on it",
                    root.queue.unwrap_or(0)
                )
            }
        }?;
        hang.callbacks.iter().try_for_each(|BlockedCallback { function, host_site, reason }| {
            writeln!(
                out,
                "  = {}",
                Escaped(format_args!("the callback {function}, registered at {host_site}, {reason}"))
            )
        })
    })
}
