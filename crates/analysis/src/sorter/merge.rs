//! K-way merge of sorted segments in memory or sorted runs in a file.

use std::cmp::Ordering;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use kernscope_core::Record;

use super::entries::{Cursor, RecordSource, SortOrder};

/// The total size of the read buffers of all runs in a file.
const BUFFER_WORDS: usize = 4 << 20;

/// Sorted runs in a file. Each has a read buffer of `buffer_words` words within `Merge::words`.
struct SpilledRuns {
    file: File,
    unread_ranges: Vec<Range<u64>>,
    buffer_words: usize,
}

impl SpilledRuns {
    /// Moves the unread words at `cursor` to the start of the run's buffer, and fills the remainder from the file.
    #[cold]
    fn refill_buffer(&mut self, run_index: usize, cursor: &mut Cursor, words: &mut [u32]) -> io::Result<()> {
        let (start, unread, remaining_words) =
            (run_index * self.buffer_words, &mut self.unread_ranges[run_index], cursor.end - cursor.offset);
        words.copy_within(cursor.offset..cursor.end, start);
        let read_words = (self.buffer_words - remaining_words).min((unread.end - unread.start) as usize / 4);
        self.file.read_exact_at(
            bytemuck::cast_slice_mut(&mut words[start + remaining_words..][..read_words]),
            unread.start,
        )?;
        unread.start += 4 * read_words as u64;
        (cursor.offset, cursor.end) = (start, start + remaining_words + read_words);
        Ok(())
    }
}

/// A segment's index and the key prefix of its next record.
#[derive(Clone, Copy)]
struct SegmentHead {
    key_prefix: u128,
    segment_index: usize,
}

pub(crate) struct Merge {
    pub(super) words: Vec<u32>,
    order: SortOrder,
    /// One cursor per segment, in insertion order.
    cursors: Vec<Cursor>,
    /// A binary min-heap of all segments but the current one.
    heap: Vec<SegmentHead>,
    current_segment: usize,
    /// The current segment is read without consulting `heap` while its key prefixes are below this bound.
    prefix_bound: u128,
    spilled: Option<SpilledRuns>,
}

impl Merge {
    pub(super) fn from_memory(words: Vec<u32>, starts: &[usize], order: SortOrder) -> io::Result<Self> {
        let ends = starts.iter().skip(1).copied().chain([words.len()]);
        let cursors = starts.iter().zip(ends).map(|(&start, end)| Cursor::from_range(start..end)).collect();
        Self::from_cursors(words, cursors, None, order)
    }

    pub(super) fn from_file(file: File, runs: Vec<Range<u64>>, order: SortOrder) -> io::Result<Self> {
        let buffer_words = (BUFFER_WORDS / runs.len()).clamp(1 << 10, 1 << 15);
        let (words, cursors) = (vec![0; buffer_words * runs.len()], vec![Cursor::default(); runs.len()]);
        Self::from_cursors(
            words,
            cursors,
            Some(SpilledRuns { file, unread_ranges: runs, buffer_words }),
            order,
        )
    }

    fn from_cursors(
        words: Vec<u32>,
        mut cursors: Vec<Cursor>,
        spilled: Option<SpilledRuns>,
        order: SortOrder,
    ) -> io::Result<Self> {
        if cursors.is_empty() {
            cursors.push(Cursor::default());
        }
        let mut merge =
            Self { words, order, cursors, heap: Vec::new(), current_segment: 0, prefix_bound: 0, spilled };
        let mut heap = Vec::new();
        for segment_index in 1..merge.cursors.len() {
            heap.extend(merge.read_head(segment_index)?);
        }
        heap.sort_by(|left, right| merge.compare_heads(left, right));
        Ok(Self { heap, ..merge })
    }

    #[inline(always)]
    fn read_head(&mut self, segment_index: usize) -> io::Result<Option<SegmentHead>> {
        let cursor = &mut self.cursors[segment_index];
        let mut record = cursor.peek(&self.words);
        if let (None, Some(spilled)) = (record, &mut self.spilled) {
            spilled.refill_buffer(segment_index, cursor, &mut self.words)?;
            record = cursor.peek(&self.words);
        }
        Ok(record.map(|record| SegmentHead {
            key_prefix: cursor.source.get_key_prefix(record, self.order),
            segment_index,
        }))
    }

    #[inline(always)]
    fn compare_heads(&self, left: &SegmentHead, right: &SegmentHead) -> Ordering {
        left.key_prefix
            .cmp(&right.key_prefix)
            .then_with(|| self.break_tie([left.segment_index, right.segment_index]))
    }

    #[inline(never)]
    fn break_tie(&self, segment_indices: [usize; 2]) -> Ordering {
        let [left, right] = segment_indices.map(|segment_index| {
            let mut cursor = self.cursors[segment_index];
            (cursor.peek(&self.words).map(|record| cursor.source.get_key_suffix(record)), segment_index)
        });
        left.cmp(&right)
    }

    /// Makes the segment with the smallest head current, given `current_head`. Returns false if all segments are
    /// exhausted.
    fn select_segment(&mut self, current_head: Option<SegmentHead>) -> bool {
        let (selected, displaced) = match (current_head, self.heap.first().copied()) {
            (None, None) => return false,
            (Some(current_head), Some(top)) if self.compare_heads(&top, &current_head).is_lt() => {
                (top, Some(current_head))
            }
            (Some(current_head), _) => (current_head, None),
            (None, Some(top)) => (top, self.heap.pop().filter(|_| !self.heap.is_empty())),
        };
        if let Some(displaced) = displaced {
            let mut index = 0;
            while 2 * index + 1 < self.heap.len() {
                let mut child = 2 * index + 1;
                if let Some(sibling) = self.heap.get(child + 1) {
                    child += usize::from(self.compare_heads(sibling, &self.heap[child]).is_lt());
                }
                if self.compare_heads(&displaced, &self.heap[child]).is_lt() {
                    break;
                }
                self.heap[index] = self.heap[child];
                index = child;
            }
            self.heap[index] = displaced;
        }
        self.current_segment = selected.segment_index;
        self.prefix_bound = self.heap.first().map_or(u128::MAX, |top| top.key_prefix);
        true
    }

    #[inline(always)]
    pub fn next_record(&mut self) -> io::Result<Option<(RecordSource, Record<'_>)>> {
        let current_head = self.read_head(self.current_segment)?;
        if current_head.is_none_or(|current_head| current_head.key_prefix >= self.prefix_bound)
            && !self.select_segment(current_head)
        {
            return Ok(None);
        }
        let cursor = &mut self.cursors[self.current_segment];
        Ok(Record::parse_prefix(&self.words[cursor.offset..]).map(|record| {
            cursor.offset += record.words().len();
            (cursor.source, record)
        }))
    }
}
