//! Infers the grid id of each marked launch, which is the only launch identifier that a kernel can read.
//!
//! CUDA numbers a context's grids in launch order, but does not expose the number to the host. A marker kernel samples
//! it. If two markers' ids differ by exactly the number of tracked launches between them, no foreign grid was launched
//! there, and each tracked launch is identified. Otherwise none is, so a name can be missing but never wrong.
//!
//! A marker costs as much as a launch. So launches are *sampled*, with a marker on each side and timed events, only as
//! far as a token bucket allows. The launches between two sampled ones have negligible overhead.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// The number of consecutive launches that are sampled initially, and after any foreign grid.
const INITIAL_BURST: u32 = 256;
/// A sampled launch costs the host several microseconds, which is a few percent of this.
const SAMPLE_INTERVAL: Duration = Duration::from_micros(200);

/// `T` is a launch's metadata. An ordinal counts tracked grids, markers included.
pub(crate) struct GridIds<T> {
    next_ordinal: u64,
    unread_markers: VecDeque<u64>,
    /// The ordinal and the key of the last marker that was read.
    last_marker: Option<(u64, u64)>,
    /// By ordinal, the launches after that marker.
    unidentified: VecDeque<(u64, T)>,
    /// By key.
    pub identified: Vec<(u64, T)>,
    burst: u32,
    token_count: u32,
    last_refill: Instant,
}

impl<T> GridIds<T> {
    pub fn new(now: Instant) -> Self {
        Self {
            next_ordinal: 0,
            unread_markers: VecDeque::new(),
            last_marker: None,
            unidentified: VecDeque::new(),
            identified: Vec::new(),
            burst: INITIAL_BURST,
            token_count: INITIAL_BURST,
            last_refill: now,
        }
    }

    /// Whether to sample the launch that is made `now`.
    pub fn take_token(&mut self, now: Instant) -> bool {
        let new_tokens = (now - self.last_refill).as_micros() / SAMPLE_INTERVAL.as_micros();
        if new_tokens > 0 {
            self.token_count = (u128::from(self.token_count) + new_tokens).min(self.burst.into()) as u32;
            self.last_refill = now;
        }
        let has_token = self.token_count > 0;
        self.token_count -= u32::from(has_token);
        has_token
    }

    pub fn add_marker(&mut self) {
        self.unread_markers.push_back(self.next_ordinal);
        self.next_ordinal += 1;
    }

    pub fn add_launch(&mut self, launch: T) {
        self.unidentified.push_back((self.next_ordinal, launch));
        self.next_ordinal += 1;
    }

    /// Whether some launch has no marker after it.
    pub fn needs_marker(&self) -> bool {
        self.unidentified.back().is_some_and(|(ordinal, _)| Some(ordinal) > self.unread_markers.back())
    }

    pub fn get_launch_count(&self) -> usize {
        self.unidentified.len() + self.identified.len()
    }

    /// Takes the key of the oldest unread marker.
    pub fn resolve_marker(&mut self, key: u64) {
        let Some(ordinal) = self.unread_markers.pop_front() else { return };
        let previous = self.last_marker.replace((ordinal, key));
        let launch_count = self.unidentified.partition_point(|(launch, _)| *launch < ordinal);
        let launches = self.unidentified.drain(..launch_count);
        let Some((previous_ordinal, previous_key)) = previous else { return };

        if key.wrapping_sub(previous_key) == ordinal - previous_ordinal {
            self.identified
                .extend(launches.map(|(launch_ordinal, launch)| (key - (ordinal - launch_ordinal), launch)));
        } else {
            // A program that mixes in other grids keeps refilling the bucket, so all its launches are sampled.
            self.burst = self.burst.saturating_mul(if launch_count > 1 { 4 } else { 1 });
            self.token_count = self.burst;
        }
    }

    /// Removes each launch for which `is_needed` returns false. Its first argument is the launch's key, if that is
    /// known.
    pub fn retain_launches(&mut self, is_needed: impl Fn(Option<u64>, &T) -> bool) {
        self.unidentified.retain(|(_, launch)| is_needed(None, launch));
        self.identified.retain(|(key, launch)| is_needed(Some(*key), launch));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Makes launches 3 µs apart, each of which knows its true key. Gives the numbers of markers and of lost names.
    fn run_launches(count: u32, mut is_foreign_before: impl FnMut(u32) -> bool) -> (u32, usize) {
        let start = Instant::now();
        let mut ids = GridIds::new(start);
        let mut key = 0;
        let mut marker_count = 0;
        let mut run_marker = |ids: &mut GridIds<u64>, key: &mut u64| {
            *key += 1;
            marker_count += 1;
            ids.add_marker();
            ids.resolve_marker(*key);
        };
        for index in 0..count {
            key += u64::from(is_foreign_before(index));
            let is_sampled = ids.take_token(start + Duration::from_micros(3) * index);
            if is_sampled {
                run_marker(&mut ids, &mut key);
            }
            key += 1;
            ids.add_launch(key);
            if is_sampled || index + 1 == count {
                run_marker(&mut ids, &mut key);
            }
        }

        assert!(!ids.needs_marker() && ids.identified.iter().all(|(key, expected)| key == expected));
        (marker_count, count as usize - ids.identified.len())
    }

    #[test]
    fn marked_launches_alone_are_all_identified_with_few_markers() {
        let (marker_count, lost_count) = run_launches(100_000, |_| false);
        assert!(marker_count < 4000 && lost_count == 0, "{marker_count} {lost_count}");
    }

    #[test]
    fn frequent_foreign_grids_lose_no_name() {
        for period in [1, 2, 50, 250] {
            assert_eq!(run_launches(10_000, |index| index % period == 0).1, 0, "{period}");
        }
    }

    #[test]
    fn rare_foreign_grids_lose_a_bounded_number_of_names() {
        for period in [300, 1000, 9999] {
            let (_, lost_count) = run_launches(100_000, |index| index % period == 0);
            assert!((1..300).contains(&lost_count), "{period}: {lost_count}");
        }
    }
}
