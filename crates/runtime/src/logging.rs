//! Errors and traces as `tracing` events, emitted when they are collected.

use kernscope_core::Value;
use tracing::Level;

use crate::{Errors, Traces};

/// `tracing` needs field names at compile time, so a site's fields are formatted as one string.
fn format_fields<'a>(fields: &[String], values: impl Iterator<Item = Value<'a>>) -> String {
    fields.iter().zip(values).map(|(field, value)| format!("{field}={value}")).collect::<Vec<_>>().join(" ")
}

pub(crate) fn emit_events(errors: &Errors, traces: &Traces) {
    for kind in errors.kinds() {
        let first_sample = kind.samples.first();
        macro_rules! emit_at {
            ($level:expr) => {
                tracing::event!(
                    target: "kernscope::error",
                    $level,
                    error = kind.described.name,
                    code = kind.described.code,
                    count = kind.count,
                    kernel = kind.kernel.as_deref(),
                    file = kind.site.file,
                    line = kind.site.line,
                    launch = first_sample.and_then(|sample| sample.origin.launch),
                    work_item = first_sample.map(|sample| tracing::field::debug(sample.work_item)),
                    values = first_sample.map(|sample| format_fields(&kind.described.fields, sample.values())),
                    help = kind.described.help,
                )
            };
        }
        if kind.is_warning() { emit_at!(Level::WARN) } else { emit_at!(Level::ERROR) }
    }
    for notice in errors.notices() {
        tracing::warn!(target: "kernscope::error", "{notice}");
    }
    if tracing::enabled!(target: "kernscope::trace", Level::DEBUG) {
        for trace in traces.sorted() {
            tracing::debug!(
                target: "kernscope::trace",
                stage = trace.stage(),
                item = trace.item(),
                kernel = trace.origin.kernel.as_deref(),
                launch = trace.launch(),
                work_item = ?trace.work_item(),
                values = format_fields(&trace.site.fields, trace.values()),
            );
        }
    }
    if traces.dropped() > 0 {
        tracing::warn!(target: "kernscope::trace", dropped = traces.dropped(), "the trace buffer was full");
    }
}
