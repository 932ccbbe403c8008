//! Appends blocks with plain writes, so that a full disk is an error and never a signal.

use std::fs::File;
use std::io::{self, IoSlice, Write};
use std::path::{Path, PathBuf};

use kernscope_core::{Catalog, Launch, Readback, Records, SiteId};

use crate::block::{
    BLOB_BLOCK, BlobChunk, ENTRY_BLOCK, Header, RUN_STREAM, RecordSegment, SIGNATURE, TRACE_BLOCK,
    TraceBlock, VERSION,
};
use crate::entry_codec::encode_entry;
use crate::item_filter::ItemFilter;
use crate::overflow::{Overflow, make_limit_notice};
use crate::trace_site_counter::TraceSiteCounter;
use crate::{CaptureEntry, RecordCounts, Run, Setting, Suppression, directory};

const ENTRY_BLOCK_BYTES: usize = 64 << 10;
/// Small enough to stay in the CPU cache between being scanned and being written.
const TRACE_BLOCK_WORDS: usize = 64 << 10;
/// The granularity at which a reader fetches records.
const SEGMENT_WORDS: usize = 1 << 10;
const BLOB_CHUNK_BYTES: usize = 1 << 20;
/// The bounds of the reserve past the size limit, which is otherwise a quarter of that limit.
const MIN_RESERVE_BYTES: u64 = 64 << 10;
const MAX_RESERVE_BYTES: u64 = 64 << 20;

#[derive(Default)]
struct StreamState {
    unwritten: Vec<u8>,
    overflow: Overflow,
}

/// Accumulates the segments of one trace block.
#[derive(Default)]
struct TraceBlockBuilder<'a> {
    segments: Vec<RecordSegment>,
    contents: Vec<&'a [u8]>,
    word_count: usize,
    /// The minimum and maximum slot of the records.
    slots: Option<(usize, usize)>,
}

impl<'a> TraceBlockBuilder<'a> {
    /// Consumes about `max_words` words of `records`. Returns false if a record's slot has no launch.
    fn add_segment(
        &mut self,
        records: &mut Records<'a>,
        max_words: usize,
        sites: &mut TraceSiteCounter,
    ) -> bool {
        let (words, mut item_filter, mut is_valid) = (records.remaining(), ItemFilter::EMPTY, true);
        let (mut count, mut slots) = (0, self.slots.unwrap_or((usize::MAX, 0)));
        while words.len() - records.remaining().len() < max_words {
            let Some(record) = records.next() else { break };
            let Some(site_counts) = sites.find_record_counts(record) else {
                is_valid = false;
                continue;
            };
            site_counts.kept += 1;
            count += 1;
            item_filter.insert(record.key());
            slots = (slots.0.min(record.slot()), slots.1.max(record.slot()));
        }
        if count > 0 {
            let word_count = words.len() - records.remaining().len();
            let content = bytemuck::cast_slice(&words[..word_count]);
            let item_filter =
                item_filter.finish(Records::new(&words[..word_count]).map(|record| record.key()));
            self.segments.push(RecordSegment {
                word_count: word_count as u32,
                crc: crc32fast::hash(content),
                item_filter,
            });
            self.contents.push(content);
            self.word_count += word_count;
            self.slots = Some(slots);
        }
        is_valid
    }
}

/// The launches of the readback that is being written, by slot, and the counts of its trace records.
struct ReadbackProgress<'a> {
    stream: u32,
    launches: &'a [Launch],
    sites: TraceSiteCounter,
    counts: RecordCounts,
}

pub struct Writer {
    file: File,
    path: Option<PathBuf>,
    streams: Vec<StreamState>,
    byte_count: u64,
    limit: u64,
    /// If it is set, a stream stores only this many of its completed commands: the last ones, when it is closed.
    pub recent_event_count: Option<u32>,
    catalog: Catalog,
    readback_count: u32,
    block_count: u32,
    error: Option<io::Error>,
}

impl Writer {
    pub const DEFAULT_LIMIT: u64 = 4 << 30;

    /// Starts a capture in `directory` that stops growing at about `limit` bytes.
    pub fn create(directory: &Path, run: Run, limit: u64) -> io::Result<Self> {
        let (file, path) = directory::create_capture_file(directory, run.job.as_ref())?;
        let writer = Self::from_file(file, run, limit).inspect_err(|_| drop(std::fs::remove_file(&path)))?;
        Ok(Self { path: Some(path), ..writer })
    }

    /// As [`Self::create`], for an empty `file` that has no name.
    pub fn from_file(mut file: File, run: Run, limit: u64) -> io::Result<Self> {
        let error = file.write_all(&[&SIGNATURE[..], &VERSION.to_le_bytes()].concat()).err();
        let streams = vec![StreamState::default()];
        let catalog = run.settings.catalog.clone();
        let mut writer = Self {
            file,
            path: None,
            streams,
            byte_count: 0,
            limit,
            recent_event_count: None,
            catalog,
            readback_count: 0,
            block_count: 0,
            error,
        };
        let settings = Setting::list_all(run.settings.clone());
        let job_size = run.job.as_ref().and_then(|job| job.size);
        writer.write_run_entry(&CaptureEntry::Run(Box::new(run)));
        settings.into_iter().for_each(|setting| writer.write_run_entry(&CaptureEntry::Setting(setting)));
        job_size.inspect(|&size| writer.write_run_entry(&CaptureEntry::JobSize(size)));
        writer.flush();
        writer.error.take().map_or(Ok(writer), Err)
    }

    pub fn write_suppressions(&mut self, suppressions: &[Suppression]) {
        suppressions
            .iter()
            .for_each(|suppression| self.write_run_entry(&CaptureEntry::Suppression(suppression.clone())));
        self.flush();
    }

    /// Removes the file of a run that never started, so that its directory can be reused.
    pub fn discard(self) {
        self.path.map(std::fs::remove_file);
    }

    pub fn get_path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    /// Opens a stream for a new process, and returns its number.
    pub fn open_stream(&mut self) -> u32 {
        self.streams.push(StreamState {
            unwritten: Vec::new(),
            overflow: Overflow::new(&self.catalog, self.recent_event_count),
        });
        self.streams.len() as u32 - 1
    }

    /// Why writing stopped, if it did.
    pub fn error(&self) -> Option<&io::Error> {
        self.error.as_ref()
    }

    pub fn write_run_entry(&mut self, entry: &CaptureEntry) {
        self.append_entry(RUN_STREAM, entry);
    }

    /// What remains of the reserve past the size limit, for the first records of sites and errors that are new.
    fn get_reserve_bytes(&self) -> u64 {
        let reserve = (self.limit / 4).clamp(MIN_RESERVE_BYTES, MAX_RESERVE_BYTES);
        self.limit.saturating_add(reserve).saturating_sub(self.byte_count)
    }

    pub fn write_entry(&mut self, stream: u32, entry: &CaptureEntry) {
        if self.recent_event_count.is_some()
            && self.streams[stream as usize].overflow.try_buffer_object_entry(entry)
        {
            return;
        }
        if self.byte_count < self.limit {
            self.streams[stream as usize].overflow.mark_written(entry);
            return self.append_entry(stream, entry);
        }
        let reserve_bytes = self.get_reserve_bytes();
        if let Some(entry) = self.streams[stream as usize].overflow.buffer_entry(entry, reserve_bytes) {
            self.append_with_definitions(stream, &entry);
        }
    }

    fn append_with_definitions(&mut self, stream: u32, entry: &CaptureEntry) {
        let definitions = self.streams[stream as usize].overflow.definitions.take_for_entry(entry);
        definitions.iter().chain([entry]).for_each(|entry| self.append_entry(stream, entry));
    }

    /// Writes the trace records of `readback`, and returns the entries for its errors and counts.
    pub fn write_readback(
        &mut self,
        stream: u32,
        readback: Readback,
    ) -> impl Iterator<Item = CaptureEntry> + use<> {
        let counts = RecordCounts {
            traces_over_buffer_limit: readback.dropped_trace_count,
            samples_lost: readback.lost_sample_count,
            corrupt_channels: readback.is_corrupt.into(),
            ..RecordCounts::default()
        };
        let launches = &readback.launches;
        let mut progress =
            ReadbackProgress { stream, launches, sites: TraceSiteCounter::new(launches), counts };
        if !readback.shards.is_empty() {
            self.readback_count += 1;
            let mut shards = Vec::from_iter(readback.shards.iter().map(|shard| Records::new(shard)));
            self.write_trace_records(&mut progress, &mut shards, self.limit);
            let first_records = self.select_first_records(&mut progress, &mut shards);
            self.write_trace_records(&mut progress, &mut [Records::new(&first_records)], u64::MAX);
            for records in shards {
                progress.counts.traces_unfinished += records.unfinished_count;
                progress.counts.corrupt_channels |= u64::from(records.stray_word_count > 0);
            }
        }

        let sites = progress.sites.into_counts(&readback.dropped_traces_by_site);
        let counts = RecordCounts {
            traces_kept: sites.iter().map(|(_, counts)| counts.kept).sum(),
            ..progress.counts
        };
        let errors =
            readback.errors.into_iter().map(|errors| CaptureEntry::Errors { errors, launch_count: 1 });
        errors
            .chain((counts != RecordCounts::default()).then_some(CaptureEntry::Counts(counts)))
            .chain((!sites.is_empty()).then_some(CaptureEntry::TraceSites(sites)))
    }

    /// Consumes and writes the records of `shards`, until the capture has `limit` bytes.
    fn write_trace_records(&mut self, progress: &mut ReadbackProgress, shards: &mut [Records], limit: u64) {
        let mut block = TraceBlockBuilder::default();
        for records in shards {
            while !records.remaining().is_empty() && self.byte_count < limit {
                // Shrink the block, so that a small `limit` is not exceeded by a whole block.
                let capacity = (limit - self.byte_count).div_ceil(4).min(TRACE_BLOCK_WORDS as u64) as usize;
                let max_words = SEGMENT_WORDS.min(capacity - block.word_count);
                progress.counts.corrupt_channels |=
                    u64::from(!block.add_segment(records, max_words, &mut progress.sites));
                if block.word_count >= capacity {
                    self.write_trace_block(progress, std::mem::take(&mut block));
                }
            }
        }
        self.write_trace_block(progress, block);
    }

    /// Consumes the records of `shards` that the size limit left, and returns each site's first ones. It counts the
    /// others as dropped.
    fn select_first_records(&mut self, progress: &mut ReadbackProgress, shards: &mut [Records]) -> Vec<u32> {
        let mut first_records = Vec::<u32>::new();
        for record in shards.iter_mut().flatten() {
            let Some(site_counts) = progress.sites.find_record_counts(record) else {
                progress.counts.corrupt_channels |= 1;
                continue;
            };
            // After a site's first drop, its records need no lookup.
            if site_counts.dropped == 0 {
                let launch = &progress.launches[record.slot()];
                let has_reserve = self.get_reserve_bytes() > size_of_val(&first_records[..]) as u64;
                let overflow = &mut self.streams[progress.stream as usize].overflow;
                if overflow
                    .admit_trace_record(SiteId { table: launch.table, site: record.site() }, has_reserve)
                {
                    let definitions = overflow.definitions.take_for_launch(launch);
                    definitions.iter().for_each(|entry| self.append_entry(progress.stream, entry));
                    first_records.extend(record.words());
                    continue;
                }
            }
            site_counts.dropped += 1;
            progress.counts.traces_over_capture_limit += 1;
        }
        first_records
    }

    fn write_trace_block(&mut self, progress: &mut ReadbackProgress, block: TraceBlockBuilder) {
        let TraceBlockBuilder { segments, contents, word_count, slots } = block;
        let Some((first, last)) = slots else { return };
        // The sites must be on disk before the records that refer to them.
        self.flush_stream(progress.stream);

        let launches = progress.launches[first..=last].to_vec();
        let block =
            TraceBlock { readback_id: self.readback_count, launches, first_slot: first as u32, segments };
        let description = postcard::to_vec(&block).expect("a trace block descriptor is always serializable");
        self.byte_count += (description.len() + 4 * word_count) as u64;
        self.write_block(progress.stream, TRACE_BLOCK, &description, &contents);
        if self.error.is_none() {
            return;
        }

        for record in contents.iter().flat_map(|content| Records::new(bytemuck::cast_slice(content))) {
            if let Some(site_counts) = progress.sites.find_record_counts(record) {
                site_counts.kept -= 1;
                site_counts.dropped += 1;
                progress.counts.traces_over_capture_limit += 1;
            }
        }
    }

    /// Writes `bytes` as the blob `id`. False if they were not all written, as past the size limit.
    #[must_use]
    pub fn write_blob(&mut self, stream: u32, id: u64, bytes: &[u8]) -> bool {
        if self.byte_count.saturating_add(bytes.len() as u64) > self.limit {
            return false;
        }
        for (offset, payload) in (0..).step_by(BLOB_CHUNK_BYTES).zip(bytes.chunks(BLOB_CHUNK_BYTES)) {
            let chunk = BlobChunk { id, offset, crc: crc32fast::hash(payload) };
            let metadata = postcard::to_vec(&chunk).expect("a chunk's metadata is plain data");
            self.byte_count += (metadata.len() + payload.len()) as u64;
            self.write_block(stream, BLOB_BLOCK, &metadata, &[payload]);
        }
        self.error.is_none()
    }

    /// As [`Self::write_blob`], but leaves a quarter of the size limit for hashes and all other entries.
    #[must_use]
    pub fn write_snapshot_chunk(&mut self, stream: u32, hash: u64, bytes: &[u8]) -> bool {
        self.byte_count + bytes.len() as u64 <= self.limit / 4 * 3 && self.write_blob(stream, hash, bytes)
    }

    /// Writes the entries buffered after the size limit, and returns the counts of what was dropped.
    pub fn close_stream(&mut self, stream: u32) -> RecordCounts {
        let (entries, counts) = self.streams[stream as usize].overflow.take_entries();
        for entry in entries {
            self.append_with_definitions(stream, &entry);
        }
        if counts != RecordCounts::default() {
            self.append_entry(stream, &CaptureEntry::Counts(counts));
        }
        self.append_unreferenced_definitions(stream);
        self.flush_stream(stream);
        self.streams[stream as usize] = StreamState::default();
        counts
    }

    /// Writes the deferred definitions that fit in the reserve, and a notice that counts the others.
    fn append_unreferenced_definitions(&mut self, stream: u32) {
        let mut omitted_count = 0;
        for entry in std::mem::take(&mut self.streams[stream as usize].overflow.definitions).into_entries() {
            let mut bytes = Vec::new();
            encode_entry(&entry, &mut bytes);
            if bytes.len() as u64 <= self.get_reserve_bytes() {
                self.append_entry(stream, &entry);
            } else {
                omitted_count += 1;
            }
        }
        if omitted_count > 0 {
            let loss = format!(
                "{omitted_count} descriptions of sources, programs, kernels, host sites or queues were not stored"
            );
            self.append_entry(stream, &make_limit_notice(loss));
        }
    }

    /// Marks the capture as complete.
    pub fn finish(&mut self) {
        for stream in 1..self.streams.len() as u32 {
            self.close_stream(stream);
        }
        self.write_run_entry(&CaptureEntry::RunEnded);
        self.flush();
    }

    /// As [`Self::flush`], and also writes the errors that have been summed since the size limit.
    pub fn flush_summed_errors(&mut self) {
        for stream in 0..self.streams.len() as u32 {
            for entry in self.streams[stream as usize].overflow.take_summed_errors() {
                self.append_with_definitions(stream, &entry);
            }
        }
        self.flush();
    }

    pub fn flush(&mut self) {
        for stream in 0..self.streams.len() as u32 {
            self.flush_stream(stream);
        }
    }

    fn append_entry(&mut self, stream: u32, entry: &CaptureEntry) {
        let unwritten = &mut self.streams[stream as usize].unwritten;
        let previous_length = unwritten.len();
        encode_entry(entry, unwritten);
        self.byte_count += (unwritten.len() - previous_length) as u64;
        if unwritten.len() >= ENTRY_BLOCK_BYTES {
            self.flush_stream(stream);
        }
    }

    fn flush_stream(&mut self, stream: u32) {
        let mut entries = std::mem::take(&mut self.streams[stream as usize].unwritten);
        if !entries.is_empty() {
            self.write_block(stream, ENTRY_BLOCK, &entries, &[]);
        }
        entries.clear();
        self.streams[stream as usize].unwritten = entries;
    }

    fn write_block(&mut self, stream: u32, kind: u32, metadata: &[u8], payload: &[&[u8]]) {
        if self.error.is_some() {
            return;
        }
        let header = Header {
            stream,
            sequence: Some(self.block_count),
            kind,
            metadata_bytes: metadata.len() as u32,
            payload_bytes: payload.iter().map(|segment| segment.len() as u32).sum(),
            metadata_crc: crc32fast::hash(metadata),
        };
        self.block_count = self.block_count.wrapping_add(1);
        self.byte_count += Header::BYTES as u64;

        let mut prefix = [&header.encode(), metadata].concat();
        prefix.resize(header.get_payload_offset() as usize, 0);
        let mut slices = Vec::from_iter([&prefix[..]].iter().chain(payload).map(|bytes| IoSlice::new(bytes)));
        self.error = write_slices(&mut self.file, &mut slices).err();
    }
}

fn write_slices(file: &mut File, mut slices: &mut [IoSlice]) -> io::Result<()> {
    while !slices.is_empty() {
        match file.write_vectored(slices) {
            Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
            Ok(written) => IoSlice::advance_slices(&mut slices, written),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
