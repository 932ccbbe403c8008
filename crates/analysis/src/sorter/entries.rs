//! The sorter's record encoding and sort keys.

use bytemuck::{Pod, Zeroable};
use kernscope_core::Record;
use kernscope_core::layout::HEAD_DONE;

const SEQUENCE_BITS: u32 = 40;
const SOURCE_WORDS: usize = size_of::<RecordSource>() / 4;

/// In both orders, ties are broken by work item, then by write order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SortOrder {
    /// By process, launch, then item.
    Launch,
    /// By rank, item, process, then launch.
    Item,
}

/// The origin, readback, rank and launch of a record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct RecordSource {
    /// An index that the caller defines. Its top bit is clear, which distinguishes a source from a complete record.
    pub origin: u32,
    pub readback_index: u32,
    rank_and_sequence: u64,
}

impl RecordSource {
    /// `launch_sequence` orders the launches of all processes. Returns `None` if `origin`, `rank` or `launch_sequence`
    /// is out of range.
    pub fn new(origin: u32, readback_index: u32, rank: u32, launch_sequence: u64) -> Option<Self> {
        let rank_and_sequence = u64::from(rank).checked_mul(1 << SEQUENCE_BITS)? | launch_sequence;
        (origin & HEAD_DONE == 0 && launch_sequence >> SEQUENCE_BITS == 0).then_some(Self {
            origin,
            readback_index,
            rank_and_sequence,
        })
    }

    #[inline]
    pub fn get_launch_sequence(&self) -> u64 {
        self.rank_and_sequence % (1 << SEQUENCE_BITS)
    }

    #[inline]
    pub fn get_rank(&self) -> u32 {
        (self.rank_and_sequence >> SEQUENCE_BITS) as u32
    }

    /// Returns the prefix of the sort key of `record`, which decides most comparisons.
    #[inline(always)]
    pub(super) fn get_key_prefix(&self, record: Record, order: SortOrder) -> u128 {
        let (item, launch_sequence) = (record.key(), self.get_launch_sequence());
        let (high, low) = match order {
            SortOrder::Launch => (self.rank_and_sequence, item),
            SortOrder::Item => (
                (self.rank_and_sequence - launch_sequence) | item >> (64 - SEQUENCE_BITS),
                item << SEQUENCE_BITS | launch_sequence,
            ),
        };
        u128::from(high) << 64 | u128::from(low)
    }

    /// Returns the remainder of the sort key of `record`. Records with equal keys stay in insertion order.
    #[inline]
    pub(super) fn get_key_suffix(&self, record: Record) -> impl Ord + use<> {
        (record.work_item(), self.readback_index, record.probe_distance())
    }
}

/// Consecutive records, with a [`RecordSource`] before each record whose source differs from the previous one.
#[derive(Default)]
pub(crate) struct EntryBuffer {
    pub words: Vec<u32>,
    /// The source of the last record. Set it to `None` to make the next record start an independently readable segment.
    pub source: Option<RecordSource>,
}

impl EntryBuffer {
    #[inline(always)]
    pub fn push(&mut self, source: RecordSource, record: Record) {
        if self.source != Some(source) {
            self.source = Some(source);
            self.words.extend(bytemuck::cast::<_, [u32; SOURCE_WORDS]>(source));
        }
        // Most records are short, and two overlapping fixed-size copies are faster than one variable-size copy.
        match (record.words().first_chunk::<4>(), record.words().last_chunk::<4>()) {
            (Some(front), Some(back)) if record.words().len() <= 8 => {
                let back_offset = self.words.len() + record.words().len() - 4;
                self.words.extend_from_slice(front);
                self.words.truncate(back_offset);
                self.words.extend_from_slice(back);
            }
            _ => self.words.extend_from_slice(record.words()),
        }
    }
}

/// A position in a segment of an [`EntryBuffer`].
#[derive(Clone, Copy, Default)]
pub(crate) struct Cursor {
    pub offset: usize,
    pub end: usize,
    pub source: RecordSource,
}

impl Cursor {
    pub fn from_range(words: std::ops::Range<usize>) -> Self {
        Self { offset: words.start, end: words.end, source: RecordSource::default() }
    }

    /// Returns the next record if it is complete. Advances past the record's source, but not past the record.
    #[inline(always)]
    pub fn peek<'a>(&mut self, words: &'a [u32]) -> Option<Record<'a>> {
        let mut remaining = &words[self.offset..self.end];
        if remaining.first()? & HEAD_DONE == 0 {
            self.source = bytemuck::cast(*remaining.first_chunk::<SOURCE_WORDS>()?);
            self.offset += SOURCE_WORDS;
            remaining = &remaining[SOURCE_WORDS..];
        }
        Record::parse_prefix(remaining)
    }
}
