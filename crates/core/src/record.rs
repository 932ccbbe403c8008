//! An error or trace record. The device and the capture use the same encoding.

use crate::layout::*;
use crate::{Value, ValueType};

/// A borrowed record. Its length is validated; its site and types are not.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Record<'a>(&'a [u32]);

impl<'a> Record<'a> {
    /// The record that starts at `words[0]`, finished or not.
    #[inline]
    pub fn parse_prefix(words: &'a [u32]) -> Option<Self> {
        let head = *words.first()?;
        let length = head >> HEAD_LENGTH_SHIFT & HEAD_LENGTH_MASK;
        let min_length = RECORD_HEADER_WORDS + if head & HEAD_WIDE != 0 { RECORD_TRAILER_WORDS } else { 0 };
        words.get(..length as usize).filter(|_| length >= min_length).map(Self)
    }

    /// The encoded record, including its header and any trailer.
    #[inline]
    pub fn words(&self) -> &'a [u32] {
        self.0
    }

    /// The index of the record's site in its launch's site table.
    #[inline]
    pub fn site(&self) -> u32 {
        self.0[0] % MAX_SITES
    }

    /// The index of the record's launch in its channel's launch table.
    #[inline]
    pub fn slot(&self) -> usize {
        (self.0[1] >> SLOT_SHIFT) as usize
    }

    /// The distance from the work group's home shard. A work item's records are ordered by this, then by offset.
    #[inline]
    pub fn probe_distance(&self) -> u32 {
        (self.0[0] >> HEAD_PROBE_DISTANCE_SHIFT) % MAX_SHARDS
    }

    #[inline]
    fn split_trailer(&self) -> (&'a [u32], [u32; RECORD_TRAILER_WORDS as usize]) {
        match self.0.split_last_chunk() {
            Some((body, trailer)) if self.0[0] & HEAD_WIDE != 0 => (body, *trailer),
            _ => (self.0, [0; _]),
        }
    }

    /// A trace's item, or an error's code.
    #[inline]
    pub fn key(&self) -> u64 {
        u64::from(self.0[2]) | u64::from(self.split_trailer().1[0]) << 32
    }

    /// The global id of the work item that wrote the record, as `[x, y, z]`.
    #[inline]
    pub fn work_item(&self) -> [u64; 3] {
        let [_, high, y, z] = self.split_trailer().1.map(u64::from);
        [u64::from(self.0[3]) | high << 32, y, z]
    }

    /// The values, for a site that has `value_count` of them. The iterator ends early if the record is corrupt.
    #[inline]
    pub fn values(&self, value_count: usize) -> impl Iterator<Item = Value<'a>> + use<'a> {
        let body = self.split_trailer().0;
        let mut offset = RECORD_HEADER_WORDS as usize + count_extra_type_words(value_count);
        (0..value_count).map_while(move |index| {
            let (word, shift) = get_type_position(index);
            let kind = ValueType::from_code((body.get(word)? >> shift) % (1 << TYPE_BITS))?;
            let value = Value::new(kind, body.get(offset..)?)?;
            offset += kind.words();
            Some(value)
        })
    }

    /// Whether `other` has the same site, slot, length and types, for a site with `value_count` values.
    #[inline]
    pub fn has_same_shape(&self, other: &Record, value_count: usize) -> bool {
        self.0[..2] == other.0[..2] && self.has_same_types(other, value_count)
    }

    /// Whether `other` has the same types, for sites with `value_count` values.
    #[inline]
    pub fn has_same_types(&self, other: &Record, value_count: usize) -> bool {
        let mut extra_type_words =
            RECORD_HEADER_WORDS as usize..RECORD_HEADER_WORDS as usize + count_extra_type_words(value_count);
        (self.0[1] ^ other.0[1]).is_multiple_of(1 << SLOT_SHIFT)
            && extra_type_words.all(|word| self.0.get(word) == other.0.get(word))
    }

    /// The record without its site and slot: its length, probe distance and first types, then the remaining words.
    #[inline]
    pub fn get_content(&self) -> ([u32; 2], &'a [u32]) {
        ([self.0[0] / MAX_SITES, self.0[1] % (1 << SLOT_SHIFT)], &self.0[2..])
    }

    /// Whether `other` has the same `value_count` values, compared by type and bitwise.
    #[inline]
    pub fn has_same_values(&self, other: &Record, value_count: usize) -> bool {
        let [left, right] =
            [self, other].map(|record| &record.split_trailer().0[RECORD_HEADER_WORDS as usize..]);
        let first_types = (1 << (value_count.min(3) as u32 * TYPE_BITS)) - 1;
        (self.0[1] ^ other.0[1]) & first_types == 0 && left.iter().eq(right)
    }

    /// Whether exactly `value_count` values fill the record.
    #[inline]
    pub fn has_value_count(&self, value_count: usize) -> bool {
        let (decoded_count, word_count) =
            self.values(value_count).fold((0, 0), |sum, value| (sum.0 + 1, sum.1 + value.words().len()));
        decoded_count == value_count
            && RECORD_HEADER_WORDS as usize + count_extra_type_words(value_count) + word_count
                == self.split_trailer().0.len()
    }
}

/// Iterates over the finished records in a slice, and counts what it skips.
#[derive(Clone, Debug)]
pub struct Records<'a> {
    remaining: &'a [u32],
    /// Records that were started but not finished, for example because the kernel was terminated.
    pub unfinished_count: u64,
    /// Words that are part of no record.
    pub stray_word_count: u64,
}

impl<'a> Records<'a> {
    /// Creates an iterator over `words`, which must start at a record boundary.
    pub fn new(words: &'a [u32]) -> Self {
        Self { remaining: words, unfinished_count: 0, stray_word_count: 0 }
    }

    /// The words not yet read.
    pub fn remaining(&self) -> &'a [u32] {
        self.remaining
    }
}

impl<'a> Iterator for Records<'a> {
    type Item = Record<'a>;

    #[inline]
    fn next(&mut self) -> Option<Record<'a>> {
        loop {
            let head = *self.remaining.first()?;
            // A writer stores the head word first, so space that was reserved but never written is all zeros.
            let Some(record) = Record::parse_prefix(self.remaining) else {
                self.stray_word_count += u64::from(head != 0);
                self.remaining = &self.remaining[1..];
                continue;
            };
            self.remaining = &self.remaining[record.0.len()..];
            if head & HEAD_DONE != 0 {
                return Some(record);
            }
            self.unfinished_count += 1;
        }
    }
}

/// Appends a record to `out` in the device's encoding, for code that reports from the host. `values` has at most
/// [`MAX_VALUES`] elements.
pub fn encode_record(
    out: &mut Vec<u32>,
    site: u32,
    slot: u32,
    key: u64,
    work_item: [u64; 3],
    values: &[Value],
) {
    let start = out.len();
    out.extend([0, slot << SLOT_SHIFT, key as u32, work_item[0] as u32]);
    out.resize(out.len() + count_extra_type_words(values.len()), 0);
    for (index, value) in values.iter().enumerate() {
        let (word, shift) = get_type_position(index);
        out[start + word] |= value.kind().code() << shift;
        out.extend(value.words());
    }
    let trailer = [key >> 32, work_item[0] >> 32, work_item[1], work_item[2]].map(|word| word as u32);
    if trailer != [0; 4] {
        out.extend(trailer);
        out[start] = HEAD_WIDE;
    }
    out[start] |= HEAD_DONE | ((out.len() - start) as u32) << HEAD_LENGTH_SHIFT | site;
}
