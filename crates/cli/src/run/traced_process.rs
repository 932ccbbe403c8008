//! One traced process: converts its messages to capture entries.

use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::Duration;

use kernscope_analysis::ReportBuilder;
use kernscope_capture::link::{Counter, Message, RingReader};
use kernscope_capture::{
    CaptureEntry, ExitStatus, FaultLocation, LaunchCounts, NoticeKind, Wait, Writer, get_core_dump_path,
};
use kernscope_core::{ErrorAggregator, Origin, Readback, ReadbackState, RegisteredLaunch};
use kernscope_runtime::RegistryDecoder;
use rustc_hash::FxHashMap;

use super::channels::SharedChannel;
use super::core_dump::{CoreDump, read_core_dump};
use super::live_reporter::LiveReporter;
use super::pidfd::PidFd;
use super::proxy::ProxyIdAllocator;
use super::stalls::StallDetector;
use super::symbols::{Symbolizer, strip_parameters};
use super::watches::WatchList;

/// Writes every capture entry both to the capture file and to the findings.
pub struct Recorder {
    pub writer: Writer,
    pub findings: ReportBuilder,
    pub symbols: Symbolizer,
    pub reporter: LiveReporter,
    pub watches: WatchList,
}

/// A process's stream id in the capture and its index in the findings.
#[derive(Clone, Copy)]
struct ProcessKey {
    stream: u32,
    process_index: usize,
}

impl Recorder {
    #[inline]
    fn record_entry(&mut self, key: ProcessKey, entry: &CaptureEntry) {
        self.watches.record_entry(key.process_index, entry);
        self.record_in_run(key, entry);
    }

    #[inline]
    fn record_in_run(&mut self, key: ProcessKey, entry: &CaptureEntry) {
        self.writer.write_entry(key.stream, entry);
        self.findings.apply_entry(key.process_index, entry);
    }

    fn record_notice(&mut self, key: ProcessKey, kind: NoticeKind, message: String) {
        self.record_entry(key, &CaptureEntry::Notice(kind.with_message(message)));
    }

    fn record_readback(&mut self, key: ProcessKey, readback: Readback) {
        self.watches.record_readback(key.process_index, &readback);
        for entry in self.writer.write_readback(key.stream, readback) {
            self.record_in_run(key, &entry);
        }
    }
}

pub struct TracedProcess {
    pub pid: u32,
    pub image: u128,
    pub ring_descriptor: OwnedFd,
    pub channels: FxHashMap<u32, SharedChannel>,
    /// Known only for the supervisor's own children, once they are reaped.
    pub exit_status: Option<ExitStatus>,
    pidfd: Option<PidFd>,
    ring: RingReader,
    key: ProcessKey,
    stall_detector: StallDetector,
    recorded_launch_counts: Option<LaunchCounts>,
    has_dropped_chunks: bool,
}

impl TracedProcess {
    pub fn new(
        recorder: &mut Recorder,
        pid: u32,
        image: u128,
        program: String,
        (ring, ring_descriptor): (RingReader, OwnedFd),
        ancestors: &[&Self],
    ) -> Self {
        let key = ProcessKey {
            stream: recorder.writer.open_stream(),
            process_index: recorder.findings.begin_process(),
        };
        ancestors.iter().for_each(|ancestor| _ = ancestor.ring.counters().allocate_id(Counter::Descendant));
        let ancestor_indices = ancestors.iter().map(|ancestor| ancestor.key.process_index).collect();
        recorder.watches.add_process(key.process_index, ancestor_indices);
        recorder.record_entry(key, &CaptureEntry::Process { pid, program });
        Self {
            pid,
            image,
            ring_descriptor,
            channels: FxHashMap::default(),
            exit_status: None,
            pidfd: PidFd::open(pid),
            ring,
            key,
            stall_detector: StallDetector::default(),
            recorded_launch_counts: None,
            has_dropped_chunks: false,
        }
    }

    /// Handles the pending messages, and returns whether there were any.
    pub fn drain_messages(&mut self, recorder: &mut Recorder) -> bool {
        let Self { ring, channels, stall_detector, key, has_dropped_chunks, .. } = self;
        let key = *key;
        ring.drain(|message| match message {
            Message::Entry(entry) => recorder.record_entry(key, &entry),
            Message::Stack { id, frames } => {
                let site = recorder.symbols.resolve_call_site(&frames);
                let module = site.module.clone().map(|module| CaptureEntry::HostSiteModule { id, module });
                recorder.record_entry(key, &CaptureEntry::HostSite { id, site });
                module.iter().for_each(|entry| recorder.record_entry(key, entry));
            }
            Message::LaunchRegistered { channel, launch, allocation } => {
                recorder.watches.record_launch(key.process_index, &launch);
                let table = recorder
                    .findings
                    .get_names_and_catalog(key.process_index)
                    .and_then(|(names, _)| names.get_site_table(launch.table).cloned());
                if let Some((channel, table)) = channels.get_mut(&channel).zip(table) {
                    channel.launch_table.register_launch(RegisteredLaunch { launch, allocation, table });
                }
            }
            Message::Readback { channel, mut readback, shards } => {
                let channel = channels.get_mut(&channel);
                let words = match &channel {
                    // SAFETY: the process leaves these ranges alone until this message has been handled.
                    Some(channel) if !shards.is_empty() => unsafe { channel.memory.as_mut_words() },
                    _ => &mut [],
                };
                readback
                    .shards
                    .extend(shards.iter().filter_map(|shard| Some(words.get(shard.clone())?.into())));
                recorder.record_readback(key, readback);

                shards.iter().for_each(|shard| words.get_mut(shard.clone()).unwrap_or_default().fill(0));
                // The process may be killed before it resets a registry, which must not be read twice.
                channel.iter().filter(|_| !shards.is_empty()).for_each(|channel| channel.mark_collected());
                channel.into_iter().for_each(SharedChannel::clear_launches);
            }
            Message::SnapshotChunk { hash, bytes } => {
                if !recorder.writer.write_snapshot_chunk(key.stream, hash, &bytes)
                    && !std::mem::replace(has_dropped_chunks, true)
                {
                    let message = "later snapshots have hashes but no contents, as the capture is near its size limit; raise --max-capture";
                    recorder.record_notice(key, NoticeKind::MaxCapture, message.to_owned());
                }
            }
            Message::WatchStarted(request) => recorder.watches.start_watch(key.process_index, *request),
            Message::WatchCancelled { id } => recorder.watches.cancel_watch(key.process_index, id),
            Message::Closed { channel } => drop(channels.remove(&channel)),
            Message::WaitStarted { waiter, wait } => stall_detector.begin_wait(waiter, wait),
            Message::WaitEnded { waiter } => {
                stall_detector.end_wait(waiter).iter().for_each(|entry| recorder.record_entry(key, entry))
            }
        })
    }

    pub fn finish_watch(&self, recorder: &mut Recorder, id: u64) -> std::io::Result<OwnedFd> {
        let launch_counts = self.ring.counters().get_launch_counts();
        recorder.watches.finish_watch(self.key.process_index, id, launch_counts).map(OwnedFd::from)
    }

    pub fn record_launch_counts(&mut self, recorder: &mut Recorder) {
        let counts = self.ring.counters().get_launch_counts();
        if self.recorded_launch_counts.replace(counts) != Some(counts) {
            recorder.record_entry(self.key, &CaptureEntry::LaunchCounts(counts));
        }
    }

    /// Reports what no message announces: errors in launches that the program has not waited for, and stalled waits.
    pub fn inspect_state(&mut self, recorder: &mut Recorder, hang_after: Duration) {
        self.report_early_errors(recorder);
        let explain =
            |wait: &Wait, seconds| recorder.findings.diagnose_wait(self.key.process_index, wait, seconds);
        for (entry, hang) in self.stall_detector.check_waits(hang_after, explain) {
            recorder.record_entry(self.key, &entry);
            hang.inspect(|hang| recorder.reporter.report_hang(hang));
        }
    }

    /// These errors are not recorded, because they arrive again when their channels are read back.
    fn report_early_errors(&mut self, recorder: &mut Recorder) {
        let snapshots: Vec<_> =
            self.channels.iter().filter_map(|(&id, channel)| Some((id, channel.take_snapshot()?))).collect();
        // A launch's message is sent before it runs, so after this drain the launch tables cover every snapshot.
        self.drain_messages(recorder);
        let Some((names, catalog)) = recorder.findings.get_names_and_catalog(self.key.process_index) else {
            return;
        };
        let mut fold = ErrorAggregator::default();
        for (id, snapshot) in snapshots {
            let channel = self.channels.get(&id).filter(|channel| channel.generation == snapshot.generation);
            let Some(channel) = channel else { continue };
            for (errors, table) in channel.launch_table.read_snapshot(&snapshot.words) {
                fold.add_errors(&errors, 1, names.resolve_origin(&errors.launch), table, catalog);
            }
        }
        for channel in self.channels.values_mut() {
            let Some(mut words) = channel.snapshot_registry() else { continue };
            let (mut decoder, mut id_allocator) =
                (RegistryDecoder::default(), ProxyIdAllocator { counters: None, entries: Vec::new() });
            let (readback, _) = decoder.decode_channel(
                channel.launch_table.layout(),
                &mut words,
                ReadbackState::HostOnly,
                &mut id_allocator,
            );
            for errors in readback.errors {
                let origin = Origin { block: errors.launch.block, ..Origin::default() };
                fold.add_errors(&errors, 1, origin, decoder.table(), catalog);
            }
        }
        fold.findings().iter().for_each(|error| recorder.reporter.report_error(error, &recorder.findings));
    }

    /// Recovers the records left in the channels of CUDA, HIP and host threads. The process must have exited.
    fn recover_registry_channels(&self, recorder: &mut Recorder) {
        let key = self.key;
        for channel in self.channels.values().filter(|channel| channel.has_registrations()) {
            let state = if channel.is_live { ReadbackState::Interrupted } else { ReadbackState::HostOnly };
            let mut id_allocator =
                ProxyIdAllocator { counters: Some(self.ring.counters()), entries: Vec::new() };
            // SAFETY: the process that wrote to the channel has exited.
            let words = unsafe { channel.memory.as_mut_words() };
            let (readback, notices) = RegistryDecoder::default().decode_channel(
                channel.launch_table.layout(),
                words,
                state,
                &mut id_allocator,
            );
            id_allocator
                .entries
                .into_iter()
                .chain(notices.into_iter().map(CaptureEntry::Notice))
                .for_each(|entry| recorder.record_entry(key, &entry));
            recorder.record_readback(key, readback);
        }
    }

    /// Recovers the records of the launches in each channel's launch table. The process must have exited.
    fn recover_launches(&self, recorder: &mut Recorder) {
        let (key, pid) = (self.key, self.pid);
        let mut channels = Vec::from_iter(
            self.channels.values().filter(|channel| !channel.launch_table.launches().is_empty()),
        );
        channels.sort_by_key(|channel| channel.launch_table.launches()[0].launch.number);
        for channel in channels {
            if channel.is_live {
                // SAFETY: the process that wrote to the channel has exited.
                recorder.record_readback(
                    key,
                    channel.launch_table.read_channel(unsafe { channel.memory.as_mut_words() }, false),
                );
            } else {
                let launches = channel.launch_table.format_launch_numbers();
                let message = format!(
                    "the records of {launches} could not be fetched: they were still in device memory when process {pid} ended"
                );
                recorder.record_notice(key, NoticeKind::Unfetched, message);
            }
        }
    }

    /// Records where the process's kernel faulted, if the driver has written a dump to `directory`.
    pub fn record_core_dump(&self, recorder: &mut Recorder, directory: &Path) {
        let path = get_core_dump_path(directory, self.pid);
        match path.exists().then(|| read_core_dump(&path)) {
            Some(Ok(CoreDump {
                kernel,
                file,
                line,
                work_item,
                candidate_thread_count: thread_count,
                ..
            })) => {
                let kernel =
                    kernel.map(|name| strip_parameters(&addr2line::demangle_auto(name.into(), None)));
                let location = FaultLocation { kernel, file, line, work_item, thread_count };
                recorder.record_entry(self.key, &CaptureEntry::FaultLocation(Box::new(location)));
            }
            Some(Err(error)) => recorder.record_notice(
                self.key,
                NoticeKind::Inexact,
                format!("cannot read the core dump: {error:#}"),
            ),
            None => {}
        }
    }

    /// Recovers the remaining records of an exited process, and closes its stream.
    pub fn finalize_process(mut self, recorder: &mut Recorder, timed_out: bool) {
        self.drain_messages(recorder);
        self.recover_registry_channels(recorder);
        self.recover_launches(recorder);
        self.record_launch_counts(recorder);
        let (key, pid) = (self.key, self.pid);
        if self.ring.has_crashed_in_host_code() {
            recorder.record_entry(key, &CaptureEntry::CrashedInHostCode);
        }
        if self.ring.is_corrupt {
            recorder.record_notice(
                key,
                NoticeKind::Damaged,
                format!("process {pid} corrupted its message buffer, so some messages to Kernscope are lost"),
            );
        }
        self.stall_detector
            .get_pending_entries(timed_out)
            .iter()
            .for_each(|entry| recorder.record_entry(key, entry));
        let dropped_counts = recorder.writer.close_stream(key.stream);
        recorder.findings.apply_entry(key.process_index, &CaptureEntry::Counts(dropped_counts));
        let exit_status = self.exit_status.or_else(|| self.pidfd?.get_exit_status());
        exit_status.inspect(|&status| recorder.record_entry(key, &CaptureEntry::ExitStatus(status)));
        let finished =
            exit_status.map_or(self.ring.is_exiting(), |status| matches!(status, ExitStatus::Exited(_)));
        recorder.record_entry(key, &CaptureEntry::ProcessEnded { finished });
        recorder.findings.end_process(key.process_index);
        recorder.watches.remove_process(key.process_index);
    }
}
