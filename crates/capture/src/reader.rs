//! Reads a capture one block at a time. For a corrupt file it returns all readable data and a notice.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use kernscope_core::Items;

use crate::block::{
    BLOB_BLOCK, BlobChunk, ENTRY_BLOCK, EXTENSION, Header, RUN_STREAM, RecordSegment, SIGNATURE, TRACE_BLOCK,
    TraceBlock, VERSION,
};
use crate::item_filter::ItemFilter;
use crate::link::flush_live_file;
use crate::{CaptureEntry, Notice, NoticeKind, RankFileName, Run, Suppression, entry_codec, format1};

const FIRST_BLOCK: u64 = SIGNATURE.len() as u64 + 4;
/// A smaller read fetches this much, so that small blocks do not cost a system call each.
const READ_AHEAD: usize = 2048;

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("cannot read the capture {}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error("{} is not a capture: it contains no file that Kernscope wrote", .0.display())]
    NoCapture(PathBuf),
    #[error("{} has capture format {version}, and this Kernscope reads up to {VERSION}; install a newer one", path.display())]
    UnsupportedVersion { path: PathBuf, version: u32 },
    #[error("the capture has no rank {0}")]
    NoRank(u32),
}

/// Called with the number of bytes read since the previous call.
type ProgressCallback = Arc<dyn Fn(u64) + Send + Sync>;

#[derive(Clone)]
pub struct Capture {
    paths: Vec<PathBuf>,
    /// Keeps a file that has no name open.
    _unnamed_file: Option<Arc<OwnedFd>>,
    /// The length of each file that is still being written, so that every pass over it reads the same blocks.
    live_lengths: BTreeMap<PathBuf, u64>,
    /// Whether it was narrowed to one rank, so that the others are not missing.
    pub is_single_rank: bool,
    progress: ProgressCallback,
}

impl Capture {
    pub fn open(directory: &Path) -> Result<Self, ReadError> {
        let to_read_error = |cause| ReadError::Io { path: directory.to_owned(), cause };
        let mut paths = Vec::new();
        for entry in fs::read_dir(directory).map_err(to_read_error)? {
            paths.push(entry.map_err(to_read_error)?.path());
        }
        paths.retain(|path| path.extension().is_some_and(|extension| extension == EXTENSION));
        paths.sort_by_cached_key(|path| (RankFileName::parse(path), path.clone()));
        if paths.is_empty() {
            return Err(ReadError::NoCapture(directory.to_owned()));
        }
        let live_lengths =
            paths.iter().filter_map(|path| Some((path.clone(), flush_live_file(path)?))).collect();
        Ok(Self {
            paths,
            _unnamed_file: None,
            live_lengths,
            is_single_rank: false,
            progress: Arc::new(|_| ()),
        })
    }

    /// Opens one complete `file` that has no name.
    pub fn from_file(file: OwnedFd) -> Self {
        Self {
            paths: vec![format!("/proc/self/fd/{}", file.as_raw_fd()).into()],
            _unnamed_file: Some(Arc::new(file)),
            live_lengths: BTreeMap::new(),
            is_single_rank: false,
            progress: Arc::new(|_| ()),
        }
    }

    /// Restricts the capture to one `rank` of its job.
    pub fn rank(mut self, rank: u32) -> Result<Self, ReadError> {
        self.is_single_rank = true;
        self.paths.retain(|path| RankFileName::parse(path).is_some_and(|name| name.rank == rank));
        if self.paths.is_empty() { Err(ReadError::NoRank(rank)) } else { Ok(self) }
    }

    pub fn count_bytes(&self) -> u64 {
        self.paths.iter().filter_map(|path| path.metadata().ok()).map(|metadata| metadata.len()).sum()
    }

    pub fn on_progress(self, progress: impl Fn(u64) + Send + Sync + 'static) -> Self {
        Self { progress: Arc::new(progress), ..self }
    }

    /// Stops reading once it has found a second process.
    pub fn has_several_processes(&self) -> Result<bool, ReadError> {
        let mut process_count = 0;
        for file in self.files() {
            process_count += file?.streams().count();
            if process_count > 1 {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// One file per run or rank, each opened only when it is reached.
    pub fn files(&self) -> impl Iterator<Item = Result<CaptureFile, ReadError>> {
        self.paths
            .iter()
            .map(|path| CaptureFile::open(path, self.live_lengths.get(path).copied(), self.progress.clone()))
    }
}

#[derive(Clone, Copy)]
struct Block {
    offset: u64,
    header: Header,
}

impl Block {
    fn get_metadata_position(&self) -> u64 {
        self.offset + self.header.get_metadata_offset()
    }
}

/// Each header shows its format, so a file is read even if its version was overwritten.
fn decode_header(bytes: &[u8]) -> Option<Header> {
    Header::decode(bytes).or_else(|| format1::decode_header(bytes))
}

fn count_segment_bytes(segments: &[RecordSegment]) -> u64 {
    segments.iter().map(|segment| 4 * u64::from(segment.word_count)).sum()
}

pub struct CaptureFile {
    path: PathBuf,
    file: File,
    length: u64,
    /// Whether its run was in progress when it was opened.
    pub is_live: bool,
    /// The byte ranges of each stream's blocks. Adjacent ranges are merged to save memory.
    extents: BTreeMap<u32, Vec<Range<u64>>>,
    /// The offset and data of the last read-ahead.
    read_ahead: RefCell<(u64, Vec<u8>)>,
    run: Run,
    pub suppressions: Vec<Suppression>,
    notices: Vec<Notice>,
    has_end_marker: bool,
    /// The offsets of the blocks that could not be read.
    corrupt_offsets: RefCell<BTreeSet<u64>>,
    has_invalid_records: Cell<bool>,
    /// How often the sequence numbers show that blocks are missing or out of order.
    sequence_gap_count: u64,
    /// Where the blocks start that have something of a newer release.
    unsupported_blocks: RefCell<BTreeSet<u64>>,
    progress: ProgressCallback,
}

impl CaptureFile {
    fn open(path: &Path, live_length: Option<u64>, progress: ProgressCallback) -> Result<Self, ReadError> {
        let to_read_error = |cause| ReadError::Io { path: path.to_owned(), cause };
        let file = File::open(path).map_err(to_read_error)?;
        let mut capture_file = Self {
            path: path.to_owned(),
            length: live_length.unwrap_or(file.metadata().map_err(to_read_error)?.len()),
            is_live: live_length.is_some(),
            file,
            extents: BTreeMap::new(),
            read_ahead: RefCell::default(),
            run: Run::default(),
            suppressions: Vec::new(),
            notices: Vec::new(),
            has_end_marker: false,
            corrupt_offsets: RefCell::default(),
            has_invalid_records: Cell::new(false),
            sequence_gap_count: 0,
            unsupported_blocks: RefCell::default(),
            progress,
        };
        let mut file_header = [0; FIRST_BLOCK as usize];
        let has_signature = capture_file.read_at(0, &mut file_header) && file_header.starts_with(SIGNATURE);
        let version = bytemuck::pod_read_unaligned(&file_header[SIGNATURE.len()..]);
        if has_signature && version > VERSION {
            return Err(ReadError::UnsupportedVersion { path: capture_file.path, version });
        }
        capture_file.build_index();
        if !has_signature {
            // A rank that crashed at startup leaves an empty file, which must not prevent the job's report.
            if capture_file.extents.is_empty() && capture_file.length >= FIRST_BLOCK {
                return Err(ReadError::NoCapture(capture_file.path));
            }
            capture_file.corrupt_offsets.get_mut().insert(0);
        }
        let mut entries = Vec::new();
        capture_file.get_stream(RUN_STREAM).for_each_entry(|entry| entries.push(entry));
        for entry in entries {
            match entry {
                CaptureEntry::Run(run) => capture_file.run = *run,
                CaptureEntry::JobSize(size) => {
                    capture_file.run.job.iter_mut().for_each(|job| job.size = Some(size))
                }
                CaptureEntry::Setting(setting) => setting.apply_to(&mut capture_file.run.settings),
                CaptureEntry::Notice(notice) => capture_file.notices.push(notice),
                CaptureEntry::Suppression(suppression) => capture_file.suppressions.push(suppression),
                CaptureEntry::RunEnded => capture_file.has_end_marker = true,
                _ => {}
            }
        }
        Ok(capture_file)
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> bool {
        let ((start, read_ahead), length) = (&mut *self.read_ahead.borrow_mut(), buffer.len());
        if offset < *start || offset + length as u64 > *start + read_ahead.len() as u64 {
            if length >= READ_AHEAD {
                return self.file.read_exact_at(buffer, offset).is_ok();
            }
            *start = offset;
            read_ahead.resize(self.length.saturating_sub(offset).min(READ_AHEAD as u64) as usize, 0);
            if self.file.read_exact_at(read_ahead, offset).is_err() {
                read_ahead.clear();
            }
        }
        read_ahead[(offset - *start) as usize..]
            .get(..length)
            .map(|bytes| buffer.copy_from_slice(bytes))
            .is_some()
    }

    fn read_block_header(&self, offset: u64) -> Option<Block> {
        let mut bytes = [0; Header::BYTES];
        let bytes = &mut bytes[..self.length.saturating_sub(offset).min(Header::BYTES as u64) as usize];
        let header = self.read_at(offset, bytes).then(|| decode_header(bytes))??;
        Some(Block { offset, header })
    }

    fn mark_corrupt(&self, offset: u64) {
        self.corrupt_offsets.borrow_mut().insert(offset);
    }

    fn build_index(&mut self) {
        let mut offset = FIRST_BLOCK;
        let mut expected_sequence = 0;
        while offset < self.length {
            match self.read_block_header(offset) {
                Some(Block { header, .. }) => {
                    if let Some(sequence) = header.sequence {
                        self.sequence_gap_count += u64::from(sequence != expected_sequence);
                        expected_sequence = sequence.wrapping_add(1);
                    }
                    if header.kind > BLOB_BLOCK {
                        self.unsupported_blocks.get_mut().insert(offset);
                    }
                    let (extents, end) =
                        (self.extents.entry(header.stream).or_default(), offset + header.get_block_size());
                    match extents.last_mut() {
                        Some(extent) if extent.end == offset => extent.end = end,
                        _ => extents.push(offset..end),
                    }
                    offset = end;
                }
                None => {
                    self.corrupt_offsets.get_mut().insert(offset);
                    offset = self.find_next_header(offset + 1);
                }
            }
        }
    }

    fn find_next_header(&self, mut offset: u64) -> u64 {
        let mut window = vec![0; 1 << 16];
        while self.length - offset >= Header::BYTES as u64 {
            window.truncate((self.length - offset) as usize);
            let found = self
                .read_at(offset, &mut window)
                .then(|| (0..window.len()).position(|start| decode_header(&window[start..]).is_some()));
            if let Some(position) = found.flatten() {
                return offset + position as u64;
            }
            offset += (window.len() + 1 - Header::BYTES) as u64;
        }
        self.length
    }

    /// Reads up to `length` bytes at `offset` into `buffer`, and returns the number of bytes read.
    fn read_available(&self, offset: u64, length: u64, buffer: &mut Vec<u32>) -> usize {
        let available_length = self.length.saturating_sub(offset).min(length) as usize;
        buffer.resize(buffer.len().max(available_length.div_ceil(4)), 0);
        (self.progress)(available_length as u64);
        if self.read_at(offset, &mut bytemuck::cast_slice_mut(buffer)[..available_length]) {
            available_length
        } else {
            0
        }
    }

    /// Whether `fetched` is usable: it matches `crc`, or it is shorter than `length` because the file is truncated.
    fn verify_checksum(&self, offset: u64, fetched: &[u8], length: u64, crc: u32) -> bool {
        let is_truncated = (fetched.len() as u64) < length;
        let is_valid = !is_truncated && crc32fast::hash(fetched) == crc;
        if !is_valid {
            self.mark_corrupt(offset);
        }
        is_valid || is_truncated
    }

    fn read_entry_bytes<'b>(&self, block: &Block, buffer: &'b mut Vec<u32>) -> &'b [u8] {
        let (offset, length) = (block.get_metadata_position(), block.header.metadata_bytes.into());
        let available_length = self.read_available(offset, length, buffer);
        let bytes = &bytemuck::cast_slice(buffer)[..available_length];
        if self.verify_checksum(offset, bytes, length, block.header.metadata_crc) { bytes } else { &[] }
    }

    /// The words of each usable segment in `segments`. The first starts at `offset`.
    fn read_segments<'b>(
        &self,
        offset: u64,
        segments: &[RecordSegment],
        buffer: &'b mut Vec<u32>,
    ) -> impl Iterator<Item = &'b [u32]> {
        let (available_length, mut position) =
            (self.read_available(offset, count_segment_bytes(segments), buffer) / 4, 0);
        let buffer = &*buffer;
        segments.iter().filter_map(move |segment| {
            let (start, words) = (
                offset + 4 * position as u64,
                &buffer[position..available_length.min(position + segment.word_count as usize)],
            );
            position += words.len();
            self.verify_checksum(
                start,
                bytemuck::cast_slice(words),
                4 * u64::from(segment.word_count),
                segment.crc,
            )
            .then_some(words)
        })
    }

    pub fn run(&self) -> &Run {
        &self.run
    }

    pub fn rank(&self) -> Option<u32> {
        self.run.job.as_ref().map(|job| job.rank)
    }

    fn get_stream(&self, number: u32) -> Stream<'_> {
        Stream { file: self, extents: self.extents.get(&number).map_or(&[], Vec::as_slice) }
    }

    /// One stream per process, in the order that they were first seen.
    pub fn streams(&self) -> impl Iterator<Item = Stream<'_>> {
        self.extents.keys().filter(|&&number| number != RUN_STREAM).map(|&number| self.get_stream(number))
    }

    /// The run's notices, and one for any corruption found so far.
    pub fn list_notices(&self) -> Vec<Notice> {
        let name = self.path.file_name().unwrap_or_default().display();
        let corrupt_offsets = self.corrupt_offsets.borrow();
        let mut problems = Vec::new();
        if let Some(first) = corrupt_offsets.first() {
            problems.push(format!(
                "is corrupt at {} offset(s), the first at byte {first}",
                corrupt_offsets.len()
            ));
        }
        if self.sequence_gap_count > 0 {
            problems.push(format!("has {} gap(s) in its sequence of blocks", self.sequence_gap_count));
        }
        if self.has_invalid_records.get() {
            problems.push("contains trace records that match no site".to_owned());
        }
        if !self.has_end_marker && !self.is_live {
            problems.push(
                "has no end marker: it was truncated, or its run was killed, or is in progress on another machine"
                    .to_owned(),
            );
        }
        let message = format!("{name} {}; all that could be read is shown", problems.join(", and "));
        let unsupported = Some(self.unsupported_blocks.borrow().len()).filter(|&count| count > 0).map(|count| {
            format!("{name} has data of a newer Kernscope in {count} block(s), which is skipped; install a newer one to read it")
        });
        self.notices
            .iter()
            .cloned()
            .chain((!problems.is_empty()).then(|| NoticeKind::Damaged.with_message(message)))
            .chain(self.is_live.then(|| {
                NoticeKind::InProgress
                    .with_message("the run is in progress, and this is what it has recorded so far")
            }))
            .chain(unsupported.map(|message| NoticeKind::Unsupported.with_message(message)))
            .collect()
    }
}

/// Where a chunk of a blob is in its file.
#[derive(Clone, Copy)]
pub struct BlobLocation {
    position: u64,
    byte_count: u32,
    crc: u32,
}

/// One process's blocks in a file.
#[derive(Clone, Copy)]
pub struct Stream<'a> {
    file: &'a CaptureFile,
    extents: &'a [Range<u64>],
}

impl Stream<'_> {
    fn blocks(&self) -> impl Iterator<Item = Block> {
        self.extents.iter().cloned().flat_map(move |mut rest| {
            std::iter::from_fn(move || {
                let block = (!rest.is_empty()).then(|| self.file.read_block_header(rest.start))?;
                match block {
                    Some(block) => rest.start += block.header.get_block_size(),
                    None => self.file.mark_corrupt(rest.start),
                }
                block
            })
        })
    }

    pub fn for_each_entry(&self, mut callback: impl FnMut(CaptureEntry)) {
        let mut buffer = Vec::new();
        for block in self.blocks().filter(|block| block.header.kind == ENTRY_BLOCK) {
            let mut bytes = self.file.read_entry_bytes(&block, &mut buffer);
            while !bytes.is_empty() {
                let decoded = match block.header.is_format_1() {
                    true => format1::decode_entry(&mut bytes).map(Some),
                    false => entry_codec::decode_entry(&mut bytes),
                };
                match decoded {
                    Some(Some(entry)) => callback(entry),
                    Some(None) => drop(self.file.unsupported_blocks.borrow_mut().insert(block.offset)),
                    None => {
                        self.file.mark_corrupt(block.get_metadata_position());
                        break;
                    }
                }
            }
        }
    }

    /// Calls `on_chunk` with each intact chunk of each blob, in the order written.
    pub fn read_blobs(&self, mut on_chunk: impl FnMut(BlobChunk, &[u8])) {
        let mut buffer = Vec::new();
        for block in self.blocks().filter(|block| block.header.kind == BLOB_BLOCK) {
            let position = block.offset + block.header.get_payload_offset();
            let chunk =
                postcard::from_bytes::<BlobChunk>(self.file.read_entry_bytes(&block, &mut buffer)).ok();
            let length = self.file.read_available(position, block.header.payload_bytes.into(), &mut buffer);
            let payload = &bytemuck::cast_slice(&buffer)[..length];
            match chunk.filter(|chunk| chunk.crc == crc32fast::hash(payload)) {
                Some(chunk) => on_chunk(chunk, payload),
                None => self.file.mark_corrupt(position),
            }
        }
    }

    /// Returns the id and the location of the first chunk of each blob. No payload is read.
    pub fn locate_blobs(&self) -> impl Iterator<Item = (u64, BlobLocation)> {
        let mut buffer = Vec::new();
        self.blocks().filter(|block| block.header.kind == BLOB_BLOCK).filter_map(move |block| {
            let chunk: BlobChunk =
                postcard::from_bytes(self.file.read_entry_bytes(&block, &mut buffer)).ok()?;
            let position = block.offset + block.header.get_payload_offset();
            let location = BlobLocation { position, byte_count: block.header.payload_bytes, crc: chunk.crc };
            (chunk.offset == 0).then_some((chunk.id, location))
        })
    }

    /// Returns `None` if the chunk is damaged.
    pub fn read_blob_chunk(
        &self,
        BlobLocation { position, byte_count, crc }: BlobLocation,
    ) -> Option<Vec<u8>> {
        let mut bytes = vec![0; self.file.length.saturating_sub(position).min(byte_count.into()) as usize];
        (self.file.read_at(position, &mut bytes) && crc32fast::hash(&bytes) == crc).then_some(bytes)
    }

    /// Each readable trace block, with the file offset of its records.
    fn read_trace_descriptors(&self) -> impl Iterator<Item = (TraceBlock, u64)> {
        let mut buffer = Vec::new();
        self.blocks().filter(|block| block.header.kind == TRACE_BLOCK).filter_map(move |block| {
            let decoded =
                postcard::from_bytes::<TraceBlock>(self.file.read_entry_bytes(&block, &mut buffer)).ok();
            let validated = decoded
                .filter(|traces| count_segment_bytes(&traces.segments) == block.header.payload_bytes.into());
            if validated.is_none() {
                self.file.mark_corrupt(block.get_metadata_position());
            }
            Some((validated?, block.offset + block.header.get_payload_offset()))
        })
    }

    /// The descriptors of the trace blocks. No records are read.
    pub fn trace_blocks(&self) -> impl Iterator<Item = TraceBlock> {
        self.read_trace_descriptors().map(|(traces, _)| traces)
    }

    /// Calls `callback` with each segment that may contain records of `items`, in the order written.
    pub fn for_each_trace_segment<E>(
        &self,
        items: &Items,
        mut callback: impl FnMut(&TraceBlock, &[u32]) -> Result<(), E>,
    ) -> Result<(), E> {
        let (mut buffer, is_match) = (Vec::new(), ItemFilter::make_predicate(items));
        for (traces, mut offset) in self.read_trace_descriptors() {
            for segments in traces
                .segments
                .chunk_by(|previous, next| is_match(&previous.item_filter) == is_match(&next.item_filter))
            {
                if is_match(&segments[0].item_filter) {
                    self.file
                        .read_segments(offset, segments, &mut buffer)
                        .try_for_each(|words| callback(&traces, words))?;
                }
                offset += count_segment_bytes(segments);
            }
        }
        Ok(())
    }

    /// Marks the file as having a record that refers to an unknown launch or site.
    pub fn mark_invalid_record(&self) {
        self.file.has_invalid_records.set(true);
    }
}
