//! An append-only list of records that spills to a temporary file, as one item may have millions.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use kernscope_core::layout::HEAD_LENGTH_MASK;
use kernscope_core::{Record, Site, TraceOrigin};

use super::compare::ItemRecord;

/// The word count at which a store spills. Tests use a small one, to spill with few records.
pub(super) const MEMORY_WORDS: usize = if cfg!(test) { 1 << 8 } else { 1 << 20 };
const PAGE_WORDS: usize = 2 << 10;
const CACHE_PAGES: usize = 1 << 9;
const MAX_ENTRY_WORDS: usize = 1 + HEAD_LENGTH_MASK as usize;
const BOUNDARY_SHIFT: u32 = 30;

pub(super) struct Origin {
    pub trace: TraceOrigin,
    pub is_host: bool,
}

/// What a record is the first of. A sequence is the records of one work item in one launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Boundary {
    None,
    Sequence,
    Launch,
}

/// A stored record.
pub(super) struct Entry<'a> {
    pub offset: usize,
    pub boundary: Boundary,
    pub origin: &'a Origin,
    pub site: &'a Site,
    words: Cow<'a, [u32]>,
}

impl Entry<'_> {
    #[inline]
    pub fn get_record(&self) -> ItemRecord<'_> {
        let record = Record::parse_prefix(&self.words).expect("`words` were parsed as a record before");
        ItemRecord { site: self.site, record }
    }

    /// Returns the offset of the next entry.
    #[inline]
    pub fn get_end_offset(&self) -> usize {
        self.offset + 1 + self.words.len()
    }
}

/// A cached range of the file. It extends into the next page, so that no entry is split.
#[derive(Clone, Default)]
struct Page {
    offset: usize,
    words: Vec<u32>,
}

/// Each entry is one word with the boundary and the origin index, then the record. Offsets are in words.
pub(super) struct RecordStore {
    pub origins: Arc<[Origin]>,
    file: Option<File>,
    /// The number of words in `file`. They precede `tail`.
    spilled_words: usize,
    tail: Vec<u32>,
    /// Direct-mapped.
    cache: RefCell<Vec<Page>>,
    /// Deferred, because comparison functions cannot return an error.
    read_error: Cell<Option<io::Error>>,
}

impl RecordStore {
    pub fn new(origins: Arc<[Origin]>) -> Self {
        Self {
            origins,
            file: None,
            spilled_words: 0,
            tail: Vec::new(),
            cache: RefCell::default(),
            read_error: Cell::new(None),
        }
    }

    #[inline]
    pub fn get_end_offset(&self) -> usize {
        self.spilled_words + self.tail.len()
    }

    #[inline]
    pub fn clear(&mut self) {
        self.file = None;
        self.spilled_words = 0;
        self.tail.clear();
        self.cache.get_mut().clear();
    }

    /// Returns the first error of any read, after which entries appeared to be absent.
    #[inline]
    pub fn take_read_error(&self) -> io::Result<()> {
        self.read_error.take().map_or(Ok(()), Err)
    }

    #[inline]
    pub fn push(&mut self, boundary: Boundary, origin_index: u32, record: Record) -> io::Result<()> {
        self.tail.push((boundary as u32) << BOUNDARY_SHIFT | origin_index);
        self.tail.extend_from_slice(record.words());
        if self.tail.len() < MEMORY_WORDS { Ok(()) } else { self.spill() }
    }

    /// Moves all entries to `output` unchanged, if none has been spilled. Returns whether it did.
    #[inline]
    pub fn try_move_to(&mut self, output: &mut Self) -> io::Result<bool> {
        if self.spilled_words > 0 {
            return Ok(false);
        }
        output.tail.append(&mut self.tail);
        if output.tail.len() < MEMORY_WORDS { Ok(true) } else { output.spill().map(|()| true) }
    }

    #[cold]
    fn spill(&mut self) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile()?),
        };
        file.write_all_at(bytemuck::cast_slice(&self.tail), 4 * self.spilled_words as u64)?;
        self.spilled_words += self.tail.len();
        self.tail.clear();
        // The last page may have been cached while it was shorter.
        self.cache.get_mut().clear();
        Ok(())
    }

    /// Returns the first word and the record of the spilled entry at `offset`.
    fn read_spilled(&self, offset: usize) -> Option<(u32, Vec<u32>)> {
        let mut cache = self.cache.borrow_mut();
        cache.resize_with(CACHE_PAGES, Page::default);
        let page = &mut cache[offset / PAGE_WORDS % CACHE_PAGES];
        let page_offset = offset - offset % PAGE_WORDS;

        if page.words.is_empty() || page.offset != page_offset {
            page.offset = page_offset;
            page.words.resize((PAGE_WORDS + MAX_ENTRY_WORDS).min(self.spilled_words - page_offset), 0);
            let bytes = bytemuck::cast_slice_mut(&mut page.words);
            if let Err(error) = self.file.as_ref()?.read_exact_at(bytes, 4 * page_offset as u64) {
                page.words.clear();
                self.read_error.set(Some(error));
                return None;
            }
        }
        let (&header, words) = page.words[offset - page_offset..].split_first()?;
        Some((header, Record::parse_prefix(words)?.words().to_vec()))
    }

    /// Returns `None` at the end of the store.
    #[inline]
    pub fn get_entry(&self, offset: usize) -> Option<Entry<'_>> {
        let (header, words) = match offset.checked_sub(self.spilled_words) {
            Some(index) => {
                let (&header, words) = self.tail.get(index..)?.split_first()?;
                (header, Cow::Borrowed(Record::parse_prefix(words)?.words()))
            }
            None => self.read_spilled(offset).map(|(header, words)| (header, Cow::Owned(words)))?,
        };
        let boundary =
            [Boundary::None, Boundary::Sequence, Boundary::Launch][(header >> BOUNDARY_SHIFT) as usize];
        let origin = &self.origins[header as usize % (1 << BOUNDARY_SHIFT)];
        let site = origin.trace.table.get(Record::parse_prefix(&words)?.site())?;
        Some(Entry { offset, boundary, origin, site, words })
    }

    #[inline]
    pub fn list_entries(&self, mut offsets: Range<usize>) -> impl Iterator<Item = Entry<'_>> {
        std::iter::from_fn(move || {
            let entry = (!offsets.is_empty()).then(|| self.get_entry(offsets.start))??;
            offsets.start = entry.get_end_offset();
            Some(entry)
        })
    }

    /// Returns the entry at `offset`, and those after it up to the next `boundary` or a greater one.
    #[inline]
    pub fn list_entries_until(&self, offset: usize, boundary: Boundary) -> impl Iterator<Item = Entry<'_>> {
        self.list_entries(offset..usize::MAX)
            .take_while(move |entry| entry.offset == offset || entry.boundary < boundary)
    }
}
