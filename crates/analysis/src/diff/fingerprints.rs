//! Finds the items whose traces may differ, without sorting.
//!
//! An item's fingerprint is a 64-bit hash of its records in write order, including every field that determines their
//! order in the item trace. Equal fingerprints imply equal item traces; unequal fingerprints require a full comparison.

use kernscope_capture::Capture;
use kernscope_core::{Items, Record};
use rustc_hash::FxHashMap;

use crate::scan::{RecordShape, RecordSink, scan_traces};
use crate::{Error, Report, TraceFilter};

const PAGE_ITEMS: usize = 64;
/// 96 MiB of pages. If the items need more, every item trace is compared.
const MAX_PAGES: usize = 3 << 16;
/// The fingerprint of an item with no records.
const ABSENT: u64 = 0;

/// The rank, and the item id divided by `PAGE_ITEMS`.
type PageKey = (u32, u64);
type Page = [u64; PAGE_ITEMS];

#[derive(Default)]
pub(super) struct Fingerprints {
    page_indices: FxHashMap<PageKey, usize>,
    pages: Vec<Page>,
    last_page: Option<(PageKey, usize)>,
}

/// Bijective in each argument, so a single changed word always changes the hash.
#[inline]
pub(super) fn mix_hash(hash: u64, word: u64) -> u64 {
    let product = (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    product ^ product >> 29
}

impl RecordSink for Option<Fingerprints> {
    #[inline(always)]
    fn consume_record(&mut self, shape: &RecordShape, record: Record) -> Result<(), Error> {
        self.take_if(|fingerprints| !fingerprints.add_record(shape, record));
        Ok(())
    }
}

impl Fingerprints {
    /// Returns the capture's report, and its fingerprints unless they exceed `MAX_PAGES`.
    pub fn read_capture(capture: &Capture) -> Result<(Report, Option<Self>), Error> {
        let mut fingerprints = Some(Self::default());
        let (report, _) = scan_traces(capture, &TraceFilter::default(), &mut fingerprints)?;
        Ok((report, fingerprints))
    }

    /// Returns false if `record` needs a new page and `MAX_PAGES` are already allocated.
    #[inline(always)]
    fn add_record(
        &mut self,
        RecordShape { source, stage_hash: stage, .. }: &RecordShape,
        record: Record,
    ) -> bool {
        let key = (source.get_rank(), record.key() / PAGE_ITEMS as u64);
        let page_index = match self.last_page {
            Some((last, page_index)) if last == key => page_index,
            _ => *self.page_indices.entry(key).or_insert(self.pages.len()),
        };
        if page_index == self.pages.len() {
            if page_index == MAX_PAGES {
                return false;
            }
            self.pages.push([ABSENT; _]);
        }
        self.last_page = Some((key, page_index));
        let ([head, types], payload) = record.get_content();
        let pack_words = |low: u32, high: u32| u64::from(low) | u64::from(high) << 32;
        let header_hash = mix_hash(
            mix_hash(mix_hash(*stage, source.get_launch_sequence()), source.readback_index.into()),
            pack_words(head, types),
        );
        let (pairs, remainder) = payload.as_chunks();
        let hash = pairs.iter().fold(header_hash, |hash, &[low, high]| mix_hash(hash, pack_words(low, high)));
        let hash = mix_hash(hash, remainder.first().map_or(0, |&word| word.into()));
        let fingerprint = &mut self.pages[page_index][record.key() as usize % PAGE_ITEMS];
        *fingerprint = mix_hash(*fingerprint, hash).max(ABSENT + 1);
        true
    }

    fn get_page(&self, key: &PageKey) -> &Page {
        self.page_indices.get(key).map_or(&[ABSENT; _], |&page_index| &self.pages[page_index])
    }

    /// Returns the number of distinct items in `self` and `other`, and the items whose traces may differ on some rank.
    pub fn find_candidates(&self, other: &Self) -> (u64, Items) {
        let only_in_other = other.page_indices.keys().filter(|key| !self.page_indices.contains_key(key));
        let (mut item_count, mut candidates) = (0, Vec::<(u64, u64)>::new());
        for key in self.page_indices.keys().chain(only_in_other) {
            let pairs = || self.get_page(key).iter().zip(other.get_page(key));
            item_count += pairs().filter(|&pair| pair != (&ABSENT, &ABSENT)).count() as u64;
            // One range per page keeps the range count low, at the cost of comparing some equal items.
            let differs = |(left, right): (&u64, &u64)| left != right;
            if let Some(first) = pairs().position(differs) {
                let (start, last) = (key.1 * PAGE_ITEMS as u64, pairs().rposition(differs).unwrap_or(first));
                candidates.push((start + first as u64, start + last as u64));
            }
        }
        (item_count, candidates.into_iter().collect())
    }
}
