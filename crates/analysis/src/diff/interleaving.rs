//! Searches for one order of an item's records that fits both runs.
//!
//! Such an order keeps the order of the launches and of each host thread's records, on both sides. If the records are
//! distinct, matching any two equal next records finds it. With duplicates the problem is NP-complete, so the search
//! backtracks within a budget. It reports equality only for an order that it has found.

use std::cmp::Reverse;
use std::collections::VecDeque;

use rustc_hash::FxHashSet;

use super::fingerprints::mix_hash;
use super::frontier::{Frontier, Thread};
use super::item_trace::{MatchHistory, Mismatch};
use super::record_store::RecordStore;
use super::{Tolerance, compare};

/// The budget for work that matches no further record: a base, and more for each record. The unit is one thread in one
/// state.
const BASE_BUDGET: usize = 1 << 14;
const BUDGET_PER_RECORD: usize = 1 << 8;
/// The part of the budget that may be spent at one position. It also bounds the set of visited states.
const MAX_STALL_BUDGET: usize = 1 << 20;
/// Bounds the memory of the saved states, counted in threads. The oldest are discarded.
const MAX_SAVED_THREADS: usize = 1 << 15;
/// The number of alternative matches that a state keeps.
const MAX_ALTERNATIVES: usize = 16;
/// Bounds the time of one step.
const MAX_THREAD_PAIRS: usize = 1 << 20;

/// The index of a thread on each side.
type ThreadPair = [usize; 2];

/// Which match to try first.
#[derive(Clone, Copy)]
enum Heuristic {
    /// Suits threads that take blocks of iterations.
    LongestRun,
    /// Suits threads that take iterations in turn.
    FewestMatched,
}

#[derive(Clone)]
struct State<'a> {
    frontiers: [Frontier<'a>; 2],
    history: MatchHistory,
}

impl State<'_> {
    fn count_threads(&self) -> usize {
        self.frontiers.iter().map(|frontier| frontier.threads.len()).sum()
    }

    fn compute_hash(&self) -> u64 {
        let threads = self.frontiers.iter().flat_map(|frontier| &frontier.threads);
        threads
            .map(|thread| thread.offsets.start as u64)
            .fold(self.history.pair_count as u64, |hash, offset| mix_hash(hash.rotate_left(32), offset))
    }

    fn list_pairs(&self) -> impl Iterator<Item = (ThreadPair, [&Thread; 2])> {
        let [left, right] = self.frontiers.each_ref().map(|frontier| frontier.threads.iter().enumerate());
        left.flat_map(move |(left_index, left)| {
            right.clone().map(move |(right_index, right)| ([left_index, right_index], [left, right]))
        })
        .take(MAX_THREAD_PAIRS)
    }

    /// Returns the pairs of threads whose next records are equal, the best last.
    fn list_matches(&self, heuristic: Heuristic, tolerance: Tolerance) -> Vec<ThreadPair> {
        let rank_pair = |(pair, [left, right]): (ThreadPair, [&Thread; 2])| {
            let run_length =
                left.hashes.iter().zip(&right.hashes).take_while(|(left, right)| left == right).count();
            let matched_count = left.matched_count + right.matched_count;
            match heuristic {
                Heuristic::LongestRun => (Reverse(run_length), matched_count, pair),
                Heuristic::FewestMatched => (Reverse(0), matched_count, pair),
            }
        };
        let candidates = self.list_pairs().filter(|(_, [left, right])| left.hashes[0] == right.hashes[0]);
        let mut ranked = Vec::from_iter(candidates.map(rank_pair));
        ranked.sort_unstable();

        let is_match = |pair: &ThreadPair| {
            self.compare_next_records(*pair, |left, right| compare::are_records_equal(left, right, tolerance))
                == Some(true)
        };
        let mut matches =
            Vec::from_iter(ranked.into_iter().map(|(.., pair)| pair).filter(is_match).take(MAX_ALTERNATIVES));
        matches.reverse();
        matches
    }

    fn compare_next_records<T>(
        &self,
        pair: ThreadPair,
        compare: impl Fn(compare::ItemRecord, compare::ItemRecord) -> T,
    ) -> Option<T> {
        let [left, right] = [0, 1].map(|side| {
            let frontier = &self.frontiers[side];
            frontier.store.get_entry(frontier.threads[pair[side]].offsets.start)
        });
        Some(compare(left?.get_record(), right?.get_record()))
    }

    fn apply_match(&mut self, pair: ThreadPair) {
        self.history.push([0, 1].map(|side| self.frontiers[side].advance_thread(pair[side])));
    }

    /// Describes a dead end by its two most similar next records.
    fn build_mismatch(&self, tolerance: Tolerance) -> Mismatch {
        let measure_similarity = |&pair: &ThreadPair| {
            let similarity = self.compare_next_records(pair, |left, right| {
                let equal_values = compare::list_equal_values(left, right, tolerance);
                let equal_count = equal_values.iter().filter(|&&is_equal| is_equal).count();
                (left.site.name == right.site.name).then_some((equal_count, equal_values))
            });
            (similarity.flatten(), Reverse(pair))
        };
        let pair = self.list_pairs().map(|(pair, _)| pair).max_by_key(measure_similarity).unwrap_or_default();
        self.history
            .build_mismatch([0, 1].map(|side| self.frontiers[side].list_remaining_offsets(pair[side])))
    }
}

/// The states that have untried matches, the newest last.
#[derive(Default)]
struct ChoiceStack<'a> {
    choices: VecDeque<(State<'a>, Vec<ThreadPair>)>,
    thread_count: usize,
}

impl<'a> ChoiceStack<'a> {
    fn push(&mut self, state: State<'a>, matches: Vec<ThreadPair>) {
        self.thread_count += state.count_threads();
        self.choices.push_back((state, matches));
        while self.thread_count > MAX_SAVED_THREADS
            && let Some((oldest, _)) = self.choices.pop_front()
        {
            self.thread_count -= oldest.count_threads();
        }
    }

    fn pop(&mut self) -> Option<(State<'a>, Vec<ThreadPair>)> {
        self.choices.pop_back().inspect(|(state, _)| self.thread_count -= state.count_threads())
    }
}

/// Searches depth first. Returns the furthest dead end, unless every record was matched.
fn search(mut state: State, heuristic: Heuristic, tolerance: Tolerance, mut budget: usize) -> Option<State> {
    let mut stack = ChoiceStack::default();
    let mut visited = FxHashSet::default();
    let mut furthest = None::<State>;
    let mut stall_budget = 0;

    while state.count_threads() > 0 {
        let is_furthest =
            furthest.as_ref().is_none_or(|furthest| state.history.pair_count > furthest.history.pair_count);
        if is_furthest {
            stall_budget = MAX_STALL_BUDGET;
        } else if budget.min(stall_budget) < state.count_threads() {
            return furthest;
        } else {
            budget -= state.count_threads();
            stall_budget -= state.count_threads();
        }

        if visited.len() >= MAX_STALL_BUDGET / 4 {
            visited.clear();
        }
        let is_new = is_furthest || visited.insert(state.compute_hash());
        let mut matches = if is_new { state.list_matches(heuristic, tolerance) } else { Vec::new() };
        if matches.is_empty() {
            if is_furthest {
                furthest = Some(state);
            }
            let Some(choice) = stack.pop() else { return furthest };
            (state, matches) = choice;
        }

        let pair = matches.pop().expect("only a state with a match is saved");
        if !matches.is_empty() && budget > 0 {
            stack.push(state.clone(), matches);
        }
        state.apply_match(pair);
    }
    None
}

/// Returns the record count, and a hash of the records that does not depend on their order.
fn summarize_records(store: &RecordStore, tolerance: Tolerance) -> (usize, u64) {
    store.list_entries(0..usize::MAX).fold((0, 0), |(count, sum), entry| {
        (count + 1, sum.wrapping_add(compare::compute_record_hash(entry.get_record(), tolerance)))
    })
}

/// Returns `None` if an order fits both item traces. Otherwise returns the latest mismatch of any order that was tried,
/// including `sequential`, that of the stored order.
pub(super) fn find_mismatch(
    stores: [&RecordStore; 2],
    tolerance: Tolerance,
    sequential: Mismatch,
) -> Option<Mismatch> {
    let [left, right] = stores.map(|store| summarize_records(store, tolerance));
    // If the records themselves differ, the search only locates the difference.
    let budget = if left == right { BASE_BUDGET + BUDGET_PER_RECORD * left.0 } else { 0 };
    let start = State {
        frontiers: stores.map(|store| Frontier::new(store, tolerance)),
        history: MatchHistory::default(),
    };

    let mut latest = sequential;
    for heuristic in [Heuristic::LongestRun, Heuristic::FewestMatched] {
        let dead_end = search(start.clone(), heuristic, tolerance, budget)?;
        if dead_end.history.pair_count >= latest.position {
            latest = dead_end.build_mismatch(tolerance);
        }
    }
    Some(latest)
}
