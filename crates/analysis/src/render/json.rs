//! The JSON output formats that scripts depend on. `docs/formats.md` lists the keys.
//!
//! They are serialized directly from the findings, because `serde_json::Value` would widen every `f32` to `f64`.
#![allow(non_camel_case_types, reason = "`object!` names its type parameters after its keys")]

use std::io::{self, Write};

use kernscope_capture::{CommandWork, ExitStatus};
use kernscope_core::event::ApiStatus;
use kernscope_core::{ErrorFinding, Sample, SiteKind};
use serde::{Serialize, Serializer};
use serde_json::Value;

use crate::diff::Diff;
use crate::{Event, FaultFinding, Leak, Report, Timing};

const VERSION: u32 = 1;

/// A value that serializes as an object with these keys, in this order.
macro_rules! object {
    ($($key:ident: $value:expr),* $(,)?) => {{
        #[derive(serde::Serialize)]
        struct Object<$($key),*> {
            $($key: $key),*
        }
        Object { $($key: $value),* }
    }};
}

fn map_to_vec<'a, T, U>(items: &'a [T], convert: impl Fn(&'a T) -> U) -> Vec<U> {
    items.iter().map(convert).collect()
}

struct SampleValues<'a>(&'a [String], &'a Sample);

impl Serialize for SampleValues<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_map(self.0.iter().zip(self.1.values()))
    }
}

/// Serializes `status` as its name, or as its number if it has no name.
fn serialize_status(status: ApiStatus) -> impl Serialize {
    #[derive(Serialize)]
    #[serde(untagged)]
    enum StatusRepr {
        Name(&'static str),
        Number(i32),
    }
    status
        .get_name()
        .and_then(|name| name.to_str().ok())
        .map_or(StatusRepr::Number(status.code), StatusRepr::Name)
}

fn serialize_error(error: &ErrorFinding) -> impl Serialize {
    let ErrorFinding { site, described, .. } = error;
    object! {
        kind: site.kind.label(),
        name: &described.name,
        object: site.get_object(),
        code: described.code,
        severity: described.severity,
        help: &described.help,
        file: &site.file,
        line: site.line,
        function: &site.function,
        kernel: &error.kernel,
        count: error.count,
        handled: error.handled_count,
        maximum: error.maximum,
        launches: error.kernel.as_ref().map(|_| error.launches),
        first_launch: error.get_first_launch(),
        last_launch: error.get_last_launch(),
        ranks: &error.ranks,
        samples: map_to_vec(&error.samples, |sample| object! {
            pid: sample.origin.pid,
            rank: sample.origin.rank,
            launch: sample.origin.launch,
            work_item: sample.work_item,
            code: (site.kind == SiteKind::RaiseCode).then(|| sample.code()),
            block: sample.block_and_thread().map(|ids| ids[0]),
            thread: sample.block_and_thread().map(|ids| ids[1]),
            host_site: &sample.origin.host_site,
            values: SampleValues(&described.fields, sample),
        }),
    }
}

fn serialize_event(event: &Event) -> impl Serialize {
    let (launch, global, local, bytes) = match event.work {
        CommandWork::Kernel { launch, global, local, .. } => {
            (Some(launch), (global != [0; 3]).then_some(global), (local != [0; 3]).then_some(local), None)
        }
        CommandWork::Bytes(bytes) => (None, None, None, Some(bytes)),
        CommandWork::None | CommandWork::User { .. } => (None, None, None, None),
    };
    object! {
        pid: event.pid,
        rank: event.rank,
        thread: event.thread,
        id: event.id,
        context: event.context,
        queue: event.queue,
        api: event.command_type.api.get_label(),
        kind: event.command_type.get_kind().get_label(),
        state: event.state.get_label(),
        r#type: event.command_type.to_string(),
        name: &event.name,
        status: serialize_status(event.get_status()),
        references: event.reference_count,
        waits_for: &event.waits_for,
        queued_ns: event.times.map(|times| times.queued),
        submitted_ns: event.times.map(|times| times.submitted),
        started_ns: event.times.map(|times| times.started),
        ended_ns: event.times.map(|times| times.ended),
        host_site: &event.host_site,
        launch: launch,
        global_size: global,
        local_size: local,
        bytes: bytes,
        caused_by: event.caused_by,
    }
}

fn serialize_fault(fault: &FaultFinding) -> impl Serialize {
    let cause = fault.get_cause();
    let location = fault.location.as_ref();
    let arguments = cause.map_or(&[][..], |cause| &cause.arguments);
    object! {
        status: &fault.status,
        pid: fault.pid,
        rank: fault.rank,
        kernel: cause.map(|cause| &cause.event.name),
        launch: cause.map(|cause| cause.event.get_launch_number()),
        host_site: cause.map(|cause| &cause.event.host_site),
        file: location.map(|location| &location.file),
        line: location.map(|location| location.line),
        work_item: location.filter(|location| location.thread_count <= 1).map(|location| location.work_item),
        observed_at: fault.observer.as_ref().map(|observer| &observer.host_site),
        observed_in: fault.observer.as_ref().map(|observer| &observer.call),
        candidates: map_to_vec(&fault.candidates, |candidate| serialize_event(&candidate.event)),
        arguments: map_to_vec(arguments, |argument| object! {
            index: argument.index,
            name: &argument.name,
            value: argument.value.parse().map_or_else(|_| Value::from(&*argument.value), Value::Number),
            allocation: &argument.allocation,
        }),
    }
}

fn serialize_leak(leak: &Leak) -> impl Serialize {
    object! {
        object: leak.object.to_string(),
        count: leak.count,
        bytes: leak.bytes,
        host_site: &leak.host_site,
        peak: leak.peak_count,
        names: &leak.names,
        unmatched_retains: map_to_vec(&leak.unmatched_retains, |(host_site, count)| object! { host_site: host_site, count: count }),
        keeps_alive: Vec::from_iter(leak.retained_objects.iter().map(|id| object! { object: id.kind.to_string(), id: id.number })),
    }
}

fn serialize_timing((name, timing): (&impl AsRef<str>, &Timing)) -> impl Serialize {
    object! { name: name.as_ref(), count: timing.count, timed: timing.timed_count, total_ns: timing.nanoseconds, bytes: timing.bytes }
}

fn write_line(mut out: impl Write, value: impl Serialize) -> io::Result<()> {
    serde_json::to_writer(&mut out, &value)?;
    out.write_all(b"\n")
}

pub fn write_event(out: impl Write, event: &Event) -> io::Result<()> {
    write_line(out, serialize_event(event))
}

pub fn write_report(out: impl Write, report: &Report) -> io::Result<()> {
    let document = object! {
        version: VERSION,
        command: &report.command,
        processes: map_to_vec(&report.processes, |process| object! {
            pid: process.pid, rank: process.rank, finished: process.finished, program: &process.program,
            exit_status: match process.exit_status { Some(ExitStatus::Exited(status)) => Some(status), _ => None },
            signal: process.exit_status.filter(|status| matches!(status, ExitStatus::Killed(_))).map(|signal| signal.to_string()),
        }),
        coverage: object! {
            sites: report.coverage.get_site_count(),
            checked_launches: report.coverage.launches.map(|launches| launches.checked),
            unchecked_launches: report.coverage.launches.map(|launches| launches.unchecked),
        },
        errors: map_to_vec(&report.errors, serialize_error),
        handled: map_to_vec(&report.handled, serialize_error),
        suppressed: map_to_vec(&report.suppressed, |finding| object! {
            finding: finding.suppression.finding.get_label(),
            name: &finding.name,
            count: finding.count,
            r#match: &finding.suppression.glob,
            reason: &finding.suppression.reason,
        }),
        faults: map_to_vec(&report.faults, serialize_fault),
        traces: object! {
            kept: report.counts.traces_kept,
            dropped: report.counts.count_dropped_traces(),
            sites: Vec::from_iter(report.trace_sites.iter().map(|(site, counts)| object! {
                file: &site.file, line: site.line, stage: &site.stage, kept: counts.kept, dropped: counts.dropped,
            })),
        },
        failures: map_to_vec(&report.failures, |failure| object! {
            call: &failure.call,
            status: serialize_status(failure.status),
            count: failure.count,
            explanation: &failure.explanation,
            host_site: &failure.host_site,
            consequences: failure.dependent_failure_count,
        }),
        misuse: map_to_vec(&report.misuse, |misuse| object! {
            name: &misuse.name,
            count: misuse.count,
            explanation: &misuse.explanation,
            host_site: &misuse.host_site,
            related_site: &misuse.related_site,
        }),
        leaks: map_to_vec(&report.leaks, serialize_leak),
        live_objects: map_to_vec(&report.live_objects, serialize_leak),
        hangs: map_to_vec(&report.hangs, |hang| object! {
            call: &hang.call,
            host_site: &hang.host_site,
            cause: hang.cause.as_str(),
            seconds: hang.seconds,
            chain: map_to_vec(&hang.chain, serialize_event),
            omitted: hang.omitted_count,
            callbacks: map_to_vec(&hang.callbacks, |callback| object! {
                function: &callback.function, host_site: &callback.host_site, reason: &callback.reason,
            }),
        }),
        unfinished: map_to_vec(&report.unfinished, serialize_event),
        notices: map_to_vec(&report.notices, |notice| object! { kind: notice.kind.label(), message: &notice.message }),
        kernels: Vec::from_iter(report.kernel_times.iter().map(serialize_timing)),
        transfers: Vec::from_iter(report.transfer_times.iter().map(serialize_timing)),
    };
    write_line(out, document)
}

pub fn write_diff(out: impl Write, diff: &Diff) -> io::Result<()> {
    let first = diff.first_divergence.as_ref().map(|first| {
        let [left, right] = first.get_values();
        object! { item: first.item, rank: first.rank, stage: first.get_stage(), field: first.get_field_name(), left: left, right: right }
    });
    let difference = diff.snapshots.as_ref().and_then(|snapshots| snapshots.first_difference.as_ref());
    let first_buffer = difference.map(|first| {
        object! {
            launch: first.launches[0],
            kernel: &first.kernel,
            argument: &first.argument,
            index: first.element_index,
            left: first.values[0],
            right: first.values[1],
            differing_elements: first.differing_element_count,
            inputs_equal: first.differing_input.is_none(),
        }
    });
    let details = difference.map(|first| {
        object! {
            rank: first.rank,
            right_launch: first.launches[1],
            lane: first.lane,
            pixel: first.pixel,
            compared_as_bytes: first.element_type.is_none(),
            differing_input: &first.differing_input,
        }
    });
    let snapshots = diff.snapshots.as_ref().map(|snapshots| {
        object! {
            launches: snapshots.matched_launch_count,
            unmatched_launches: &snapshots.unmatched_launch_counts,
            not_compared: &snapshots.gaps,
            first: details,
        }
    });
    let document = object! {
        items: diff.item_count,
        differing_items: diff.differing_item_count,
        interleaved_items: diff.interleaved_item_count,
        first: first,
        stages: &diff.divergences_by_stage,
        error_counts: &diff.error_counts,
        first_buffer: first_buffer,
        snapshots: snapshots,
    };
    write_line(out, document)
}
