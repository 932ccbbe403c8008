//! A compact filter that rules out items that a segment of records does not contain.

use kernscope_core::Items;
use serde::{Deserialize, Serialize};

/// Adjacent items share a bucket, as a work group mostly traces adjacent items.
const BUCKET_SHIFT: u32 = 6;
/// A range of this many buckets sets nearly every bit.
const SATURATING_BUCKET_COUNT: u64 = 256;
/// Items are scattered if their buckets set more bits than this.
const SCATTERED_BITS: u32 = 32;
/// A query for more items than this would match nearly every Bloom filter.
const MAX_QUERY_ITEMS: usize = 32;

/// A Bloom filter in which an item's bits lie in one word.
type BloomFilter = [Bits; 16];

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Bits(#[serde(with = "postcard::fixint::le")] u64);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ItemFilter {
    min_item: u64,
    max_item: u64,
    /// A bit for the hash of each item's bucket.
    buckets: Bits,
    /// Present only if the items are too scattered for `buckets` to be selective.
    bloom_filter: Option<Box<BloomFilter>>,
}

#[inline]
fn hash_u64(number: u64) -> u64 {
    number.wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

#[inline]
fn get_bucket_bit(bucket: u64) -> u64 {
    1 << (hash_u64(bucket) >> 58)
}

/// The word index and bit mask of `item` in a Bloom filter.
#[inline]
fn get_bloom_position(item: u64) -> (usize, u64) {
    let mixed = hash_u64(hash_u64(item) >> 32 ^ item);
    ((mixed >> 60) as usize, [54, 48, 42].iter().fold(0, |bits, shift| bits | 1 << ((mixed >> shift) % 64)))
}

impl ItemFilter {
    pub const EMPTY: Self = Self { min_item: u64::MAX, max_item: 0, buckets: Bits(0), bloom_filter: None };

    #[inline]
    pub fn insert(&mut self, item: u64) {
        self.min_item = self.min_item.min(item);
        self.max_item = self.max_item.max(item);
        self.buckets.0 |= get_bucket_bit(item >> BUCKET_SHIFT);
    }

    /// Completes the filter. `items` must be the items that were inserted.
    pub fn finish(mut self, items: impl Iterator<Item = u64>) -> Self {
        if self.buckets.0.count_ones() > SCATTERED_BITS {
            let bloom_filter = self.bloom_filter.insert(Box::default());
            items.map(get_bloom_position).for_each(|(word, bits)| bloom_filter[word].0 |= bits);
        }
        self
    }

    /// A predicate that is true for every filter that may contain one of `items`.
    pub fn make_predicate(items: &Items) -> impl Fn(&Self) -> bool {
        let get_range_bits =
            |&(first, last): &(u64, u64)| match [first, last].map(|item| item >> BUCKET_SHIFT) {
                [first, last] if last - first >= SATURATING_BUCKET_COUNT => u64::MAX,
                [first, last] => (first..=last).fold(0, |bits, bucket| bits | get_bucket_bit(bucket)),
            };
        let query_buckets = items.ranges().iter().fold(0, |bits, range| bits | get_range_bits(range));
        let query_items = items.ranges().iter().flat_map(|&(first, last)| first..=last);
        let positions = Vec::from_iter(query_items.take(MAX_QUERY_ITEMS + 1).map(get_bloom_position));
        let matches_bloom_filter = move |bloom_filter: &BloomFilter| {
            positions.len() > MAX_QUERY_ITEMS
                || positions.iter().any(|&(word, bits)| bloom_filter[word].0 & bits == bits)
        };
        move |filter| {
            filter.buckets.0 & query_buckets != 0
                && items.overlaps(filter.min_item, filter.max_item)
                && filter.bloom_filter.as_deref().is_none_or(&matches_bloom_filter)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn queries_have_no_false_negatives_and_few_false_positives() {
        let in_groups = |run: u64, index: u64| run * 64 + index / 64 * 4096 * 64 + index % 64;
        let scattered = |run: u64, index: u64| (run * 150 + index) * 7919 % 1_000_003;
        for get_item in [in_groups, scattered] {
            let build_filter = |run| {
                let (items, mut filter) =
                    (move || (0..150).map(move |index| get_item(run, index)), ItemFilter::EMPTY);
                items().for_each(|item| filter.insert(item));
                filter.finish(items())
            };
            let (filters, mut match_count) = (Vec::from_iter((0..200).map(build_filter)), 0);
            for run in 0..200 {
                let items = Items::from_iter([(get_item(run, run % 150), get_item(run, run % 150))]);
                let is_match = ItemFilter::make_predicate(&items);
                assert!(is_match(&filters[run as usize]));
                match_count += filters.iter().filter(|filter| is_match(filter)).count();
            }
            assert!(match_count < 200 * 200 / 10, "{match_count}");
        }
    }
}
