//! Many distinct entries of each kind give a capture and a text report of bounded size, with exact counts.

use std::sync::Arc;

use kernscope_analysis::Report;
use kernscope_analysis::render::text::{ColorMode, format_report};
use kernscope_capture::{Capture, CaptureEntry, Failure, NoticeKind, ObjectId, ObjectKind, Run, Writer};
use kernscope_core::event::Status;
use kernscope_core::{
    ErrorCode, ErrorCount, HostSite, Launch, LaunchErrors, Readback, Site, SiteKind, SiteTable, encode_record,
};

const ENTRY_COUNT: u32 = 20_000;
const SIZE_LIMIT: u64 = 10_000;
/// The limit, the reserve past it, and the sums that are written last.
const MAX_CAPTURE_BYTES: u64 = 150_000;

/// Calls `write` with each id from 1 to `ENTRY_COUNT`, and returns the capture's report.
fn write_capture(limit: u64, write: impl Fn(&mut Writer, u32, u32)) -> Report {
    let directory = tempfile::tempdir().unwrap();
    let mut writer = Writer::create(directory.path(), Run::default(), limit).unwrap();
    let stream = writer.open_stream();
    (1..=ENTRY_COUNT).for_each(|id| write(&mut writer, stream, id));
    writer.write_entry(stream, &CaptureEntry::ProcessEnded { finished: true });
    writer.finish();

    let capture = Capture::open(directory.path()).unwrap();
    assert!(
        limit != SIZE_LIMIT || capture.count_bytes() < MAX_CAPTURE_BYTES,
        "{} bytes",
        capture.count_bytes()
    );
    let report = Report::from_capture(&capture).unwrap();
    assert!(format_report(&report, ColorMode::PLAIN).to_string().lines().count() < 2000);
    assert!(report.notices.iter().all(|notice| notice.kind != NoticeKind::Damaged));
    report
}

fn make_host_site(id: u32) -> CaptureEntry {
    CaptureEntry::HostSite { id, site: HostSite { line: Some(id), ..HostSite::default() } }
}

fn make_site_table(id: u32, kind: SiteKind) -> CaptureEntry {
    let site = Site { kind, name: "step".to_owned(), file: format!("{id}.cl"), ..Site::default() };
    CaptureEntry::Sites { id, table: Arc::new(SiteTable::from(vec![site])) }
}

fn has_notice(report: &Report, text: &str) -> bool {
    report.notices.iter().any(|notice| notice.message.contains(text))
}

#[test]
fn definitions_are_stored_only_if_an_entry_refers_to_them() {
    let report = write_capture(SIZE_LIMIT, |writer, stream, id| {
        let entries = [
            CaptureEntry::Source { name: format!("{id}.cl"), text: "kernel void k() {}".to_owned() },
            make_site_table(id, SiteKind::Raise),
            CaptureEntry::KernelName { id, name: format!("kernel_{id}") },
            make_host_site(id),
            CaptureEntry::Queue { id: id.into(), context: 1, in_order: true, device: "device".to_owned() },
        ];
        entries.iter().for_each(|entry| writer.write_entry(stream, entry));
        if id == ENTRY_COUNT {
            let launch = Launch { table: id, kernel: id, host_site: id, ..Launch::default() };
            let error_counts =
                vec![ErrorCount { site: 0, code: ErrorCode::None, count: 3, records: Vec::new() }];
            let errors = LaunchErrors { launch, error_counts };
            writer.write_entry(stream, &CaptureEntry::Errors { errors, launch_count: 1 });
        }
    });

    let error = &report.errors[0];
    assert_eq!(
        (error.count, &*error.site.file, error.kernel.as_deref()),
        (3, "20000.cl", Some("kernel_20000"))
    );
    assert!(has_notice(&report, "host sites or queues were not stored"));
}

#[test]
fn trace_records_of_many_programs_are_counted() {
    let report = write_capture(SIZE_LIMIT, |writer, stream, id| {
        writer.write_entry(stream, &make_site_table(id, SiteKind::Trace));
        let mut words = Vec::new();
        encode_record(&mut words, 0, 0, 0, [0; 3], &[]);
        let launches = vec![Launch { table: id, ..Launch::default() }];
        let readback = Readback { launches, shards: vec![words.into()], ..Readback::default() };
        writer.write_readback(stream, readback).for_each(|entry| writer.write_entry(stream, &entry));
    });

    assert_eq!(report.counts.traces_kept + report.counts.count_dropped_traces(), u64::from(ENTRY_COUNT));
    assert_eq!(report.trace_sites.len() as u64, report.counts.traces_kept);
}

#[test]
fn failures_at_many_host_sites_are_counted() {
    for limit in [SIZE_LIMIT, u64::MAX] {
        let report = write_capture(limit, |writer, stream, id| {
            let status = Status(-30).into();
            let failure = Failure {
                call: "clFinish".to_owned(),
                status,
                explanation: String::new(),
                host_site: id,
                count: 2,
            };
            writer.write_entry(stream, &make_host_site(id));
            writer.write_entry(stream, &CaptureEntry::Failure(failure));
        });

        assert_eq!(
            report.failures.iter().map(|failure| failure.count).sum::<u64>(),
            u64::from(2 * ENTRY_COUNT)
        );
        assert_eq!(has_notice(&report, "without their host sites"), limit == SIZE_LIMIT);
    }
}

#[test]
fn many_notices_are_counted_and_hide_no_other_kind() {
    for limit in [SIZE_LIMIT, u64::MAX] {
        let report = write_capture(limit, |writer, stream, id| {
            let kind = if id == ENTRY_COUNT { NoticeKind::Uninstrumented } else { NoticeKind::Growth };
            let message = format!(
                "this is the message of the notice with the id {id}, which is long enough to fill the reserve"
            );
            writer.write_entry(stream, &CaptureEntry::Notice(kind.with_message(message)));
        });

        let omitted_count = ENTRY_COUNT as usize - (report.notices.len() - 1);
        assert!(
            report.notices.len() <= 1002 && has_notice(&report, &format!("{omitted_count} more notices"))
        );
        assert!(format_report(&report, ColorMode::PLAIN).to_string().contains("notice[uninstrumented]"));
    }
}

#[test]
fn many_leaked_objects_are_counted() {
    let report = write_capture(SIZE_LIMIT, |writer, stream, id| {
        let object = ObjectId { kind: ObjectKind::Buffer, number: id.into() };
        let entry = CaptureEntry::Created { object, host_site: 1, bytes: 8, retained_objects: Vec::new() };
        writer.write_entry(stream, &entry);
    });

    let leaks = Vec::from_iter(report.leaks.iter().map(|leak| [leak.count, leak.peak_count, leak.bytes]));
    assert_eq!(leaks, [[20_000, 20_000, 160_000]]);
}
