//! The order that the program has established between its commands, as vector clocks.
//!
//! Commands are assigned to chains, in each of which one follows another, and a clock has a position for each chain. Only
//! what the program has waited for counts as complete. Every limit here adds order, and so causes no false finding.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

/// Past this many commands that can run at once, a new one is taken to follow the oldest.
const MAX_CHAINS: usize = 64;
/// Past this many events that the program has not waited for, the older half is taken to be complete.
const MAX_EVENTS: usize = 1 << 16;
/// Further ones are not counted until these have ended.
const MAX_UNFLUSHED_WAITS: usize = 1024;
const MAX_GATES: usize = 16;
/// Stands for every user event, in a clock that has more than `MAX_GATES`.
pub const ANY_GATE: u64 = 0;

/// A command. Positions increase in the order of the enqueue calls.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Point {
    chain: usize,
    pub position: u64,
}

/// A set of commands, with all that precede them.
#[derive(Clone, Default)]
pub struct Clock {
    positions: Vec<u64>,
    /// The user events that they wait for, and that were not set when they were enqueued.
    pub gates: Vec<u64>,
}

impl Clock {
    #[inline]
    pub fn contains(&self, point: Point) -> bool {
        self.positions.get(point.chain).is_some_and(|&position| position >= point.position)
    }

    #[inline]
    fn insert(&mut self, Point { chain, position }: Point) {
        if self.positions.len() <= chain {
            self.positions.resize(chain + 1, 0);
        }
        self.positions[chain] = self.positions[chain].max(position);
    }

    fn merge_positions(&mut self, positions: &[u64]) {
        positions
            .iter()
            .enumerate()
            .rev()
            .for_each(|(chain, &position)| self.insert(Point { chain, position }));
    }

    fn add_gate(&mut self, gate: u64) {
        if !self.gates.contains(&gate) {
            self.gates.push(gate);
        }
    }

    fn merge(&mut self, other: &Self) {
        self.merge_positions(&other.positions);
        other.gates.iter().for_each(|&gate| self.add_gate(gate));
    }

    fn prune_gates(&mut self, user_events: &FxHashSet<u64>) {
        self.gates.retain(|gate| user_events.contains(gate) || *gate == ANY_GATE && !user_events.is_empty());
        if self.gates.len() > MAX_GATES {
            self.gates = vec![ANY_GATE];
        }
    }
}

/// A command, and those that it waits for.
#[derive(Clone, Default)]
pub struct Stamp {
    pub point: Point,
    pub clock: Arc<Clock>,
}

impl Stamp {
    #[inline]
    pub fn follows(&self, point: Point) -> bool {
        point.chain == self.point.chain && point.position <= self.point.position || self.clock.contains(point)
    }

    fn merge_into(&self, clock: &mut Clock) {
        clock.merge(&self.clock);
        clock.insert(self.point);
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Work,
    Marker,
    Barrier,
}

/// A command that the driver has accepted.
#[derive(Clone, Copy)]
pub struct Submission<'a> {
    pub id: u64,
    pub queue: u64,
    pub is_in_order: bool,
    pub role: Role,
    pub host_site: u32,
    pub waits_for: &'a [u64],
    /// Whether its wait list also has events that the layer does not track.
    pub has_unknown_waits: bool,
    pub has_event: bool,
}

/// A command that waits for one of another queue, which has not been flushed since.
pub struct UnflushedWait {
    waiter: Point,
    pub queue: u64,
    pub host_site: u32,
    pub awaited_queue: u64,
    pub awaited_site: u32,
}

struct EventNode {
    stamp: Stamp,
    queue: u64,
    host_site: u32,
}

#[derive(Default)]
struct QueueOrder {
    /// What each new command follows: the last command, or on an out-of-order queue the last barrier.
    base: Stamp,
    /// The commands of an out-of-order queue.
    commands: Clock,
    flushed_position: u64,
}

#[derive(Default)]
pub struct CommandOrder {
    position: u64,
    /// The position of the last command of each chain.
    tails: Vec<u64>,
    /// The commands that the program knows to be complete.
    completed: Clock,
    queues: FxHashMap<u64, QueueOrder>,
    /// An event that is missing is complete.
    events: FxHashMap<u64, EventNode>,
    event_count_after_pruning: usize,
    /// Those that have not been set.
    user_events: FxHashSet<u64>,
    unflushed_waits: Vec<UnflushedWait>,
}

impl CommandOrder {
    #[inline]
    pub fn is_complete(&self, point: Point) -> bool {
        self.completed.contains(point)
    }

    /// Returns the user events that still hold back the commands of `clock`.
    pub fn list_unset_gates(&self, clock: &Clock) -> Vec<u64> {
        let mut clock = Clock { positions: Vec::new(), gates: clock.gates.clone() };
        clock.prune_gates(&self.user_events);
        clock.gates
    }

    pub fn add_user_event(&mut self, id: u64) {
        self.user_events.insert(id);
    }

    pub fn set_user_event(&mut self, id: u64) {
        self.user_events.remove(&id);
    }

    /// Returns the clock of a command that follows `base` and its wait list.
    fn build_clock(&self, submission: &Submission, queue: &QueueOrder) -> Clock {
        let mut clock = Clock::default();
        queue.base.merge_into(&mut clock);
        if submission.has_unknown_waits {
            clock.merge_positions(&self.tails);
            clock.add_gate(ANY_GATE);
        } else if submission.role != Role::Work && submission.waits_for.is_empty() {
            clock.merge(&queue.commands);
        }
        for id in submission.waits_for {
            match self.events.get(id) {
                Some(event) => event.stamp.merge_into(&mut clock),
                None if self.user_events.contains(id) => clock.add_gate(*id),
                None => {}
            }
            if clock.gates.len() > MAX_GATES {
                clock.prune_gates(&self.user_events);
            }
        }
        clock.prune_gates(&self.user_events);
        clock
    }

    /// Returns a chain whose last command `stamp` follows, or else a new one, or else the least recently used.
    fn select_chain(&mut self, stamp: &Stamp) -> usize {
        let iter_tails = || self.tails.iter().enumerate().map(|(chain, &position)| Point { chain, position });
        if let Some(tail) = iter_tails().find(|&tail| stamp.follows(tail) || self.is_complete(tail)) {
            return tail.chain;
        }
        if self.tails.len() == MAX_CHAINS {
            return iter_tails().min_by_key(|tail| tail.position).map_or(0, |tail| tail.chain);
        }
        self.tails.push(0);
        self.tails.len() - 1
    }

    #[inline]
    pub fn add_command(&mut self, submission: &Submission) -> Stamp {
        self.position += 1;
        let queue = self.queues.entry(submission.queue).or_default();
        let Point { chain, position } = queue.base.point;
        let has_waits = !submission.waits_for.is_empty() || submission.has_unknown_waits;
        let stamp = if submission.is_in_order && !has_waits && self.tails.get(chain) == Some(&position) {
            self.tails[chain] = self.position;
            queue.base.point.position = self.position;
            queue.base.clone()
        } else {
            self.add_command_with_clock(submission)
        };

        if submission.has_event {
            let event =
                EventNode { stamp: stamp.clone(), queue: submission.queue, host_site: submission.host_site };
            self.events.insert(submission.id, event);
            if self.events.len() > 2 * self.event_count_after_pruning + MAX_CHAINS {
                self.prune_events();
            }
        }
        stamp
    }

    fn add_command_with_clock(&mut self, submission: &Submission) -> Stamp {
        let clock = Arc::new(self.build_clock(submission, &self.queues[&submission.queue]));
        let mut stamp = Stamp { point: Point::default(), clock };
        stamp.point = Point { chain: self.select_chain(&stamp), position: self.position };
        self.tails[stamp.point.chain] = self.position;

        let queue = self.queues.entry(submission.queue).or_default();
        if !submission.is_in_order {
            stamp.merge_into(&mut queue.commands);
            queue.commands.prune_gates(&self.user_events);
        }
        if submission.is_in_order || submission.role == Role::Barrier {
            queue.base = stamp.clone();
        }

        let is_unflushed = |event: &&EventNode| {
            let point = event.stamp.point;
            event.queue != submission.queue
                && !self.is_complete(point)
                && self.queues.get(&event.queue).is_some_and(|queue| queue.flushed_position < point.position)
        };
        let unflushed_events =
            submission.waits_for.iter().filter_map(|id| self.events.get(id)).filter(is_unflushed);
        let unflushed_waits = Vec::from_iter(unflushed_events.map(|event| UnflushedWait {
            waiter: stamp.point,
            queue: submission.queue,
            host_site: submission.host_site,
            awaited_queue: event.queue,
            awaited_site: event.host_site,
        }));
        self.unflushed_waits
            .extend(unflushed_waits.into_iter().take(MAX_UNFLUSHED_WAITS - self.unflushed_waits.len()));
        stamp
    }

    #[cold]
    fn prune_events(&mut self) {
        if self.events.len() >= MAX_EVENTS {
            let mut positions = Vec::from_iter(self.events.values().map(|event| event.stamp.point.position));
            let (_, &mut median, _) = positions.select_nth_unstable(MAX_EVENTS / 2);
            self.completed.merge_positions(&vec![median; self.tails.len()]);
            self.unflushed_waits.retain(|wait| wait.waiter.position > median);
        }
        self.events.retain(|_, event| !self.completed.contains(event.stamp.point));
        // The time to prune depends on the capacity.
        self.events.shrink_to(4 * (self.events.len() + MAX_CHAINS));
        self.event_count_after_pruning = self.events.len().min(MAX_EVENTS / 2);
    }

    pub fn flush_queue(&mut self, queue: u64) {
        self.queues.entry(queue).and_modify(|queue| queue.flushed_position = self.position);
        self.unflushed_waits.retain(|wait| wait.awaited_queue != queue);
    }

    pub fn remove_queue(&mut self, queue: u64) {
        self.queues.remove(&queue);
    }

    pub fn complete_command(&mut self, stamp: &Stamp) {
        self.completed.merge_positions(&stamp.clock.positions);
        self.completed.insert(stamp.point);
    }

    pub fn complete_event(&mut self, id: u64) {
        if let Some(event) = self.events.remove(&id) {
            self.complete_command(&event.stamp);
        }
    }

    pub fn complete_queue(&mut self, queue: u64) {
        if let Some(queue) = self.queues.get(&queue) {
            self.completed.merge_positions(&queue.commands.positions);
            self.complete_command(&queue.base.clone());
        }
    }

    /// The program has waited for an event that the layer does not track, which may follow any command.
    pub fn complete_all(&mut self) {
        self.completed.merge_positions(&self.tails);
        self.unflushed_waits.clear();
    }

    /// Removes the waits that the program has seen end, although their queues were never flushed.
    #[inline]
    pub fn take_unflushed_waits(&mut self) -> Vec<UnflushedWait> {
        self.unflushed_waits.extract_if(.., |wait| self.completed.contains(wait.waiter)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Compares with the transitive closure, for seeded programs on two in-order and two out-of-order queues.
    #[test]
    fn order_is_exact_below_the_chain_limit_and_a_superset_above_it() {
        for seed in 0..60u64 {
            let mut state = seed;
            let mut draw = |bound: usize| {
                state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
                (state >> 33) as usize % bound
            };
            let command_count = if seed % 20 == 0 { 400 } else { MAX_CHAINS };
            let mut order = CommandOrder::default();
            let mut commands = Vec::<(u64, Role, Stamp, FxHashSet<usize>)>::new();
            let mut completed = FxHashSet::default();
            for index in 0..command_count {
                let queue = draw(4) as u64;
                let role =
                    [Role::Marker, Role::Barrier].get(draw(command_count / 4)).copied().unwrap_or(Role::Work);
                let waits_for = Vec::from_iter((0..draw(3).min(index)).map(|_| draw(index) as u64));
                let is_in_order = queue < 2;
                let id = index as u64;
                let submission = Submission {
                    id,
                    queue,
                    is_in_order,
                    role,
                    host_site: 0,
                    waits_for: &waits_for,
                    has_unknown_waits: false,
                    has_event: true,
                };
                let stamp = order.add_command(&submission);

                let mut predecessors = FxHashSet::from_iter([index]);
                for (other, (other_queue, other_role, _, other_predecessors)) in
                    commands.iter().enumerate().rev()
                {
                    if predecessors.contains(&other) {
                        continue;
                    }
                    let is_implied = is_in_order
                        || *other_role == Role::Barrier
                        || role != Role::Work && waits_for.is_empty();
                    if waits_for.contains(&(other as u64)) || *other_queue == queue && is_implied {
                        predecessors.extend(other_predecessors);
                    }
                }
                for (other, (_, _, Stamp { point, .. }, _)) in commands.iter().enumerate() {
                    let expected = predecessors.contains(&other) || completed.contains(&other);
                    let actual = stamp.follows(*point) || order.is_complete(*point);
                    assert!(
                        actual == expected || actual && command_count > MAX_CHAINS,
                        "seed {seed}: {other} before {index}"
                    );
                }
                commands.push((queue, role, stamp, predecessors));

                if draw(command_count / 4) == 0 {
                    let awaited = draw(index + 1);
                    order.complete_event(awaited as u64);
                    completed.extend(commands[awaited].3.iter().copied());
                }
            }
        }
    }

    #[test]
    fn events_that_are_never_awaited_take_bounded_memory() {
        let mut order = CommandOrder::default();
        for id in 1..3 * MAX_EVENTS as u64 {
            order.add_command(&Submission {
                id,
                queue: id % 2,
                is_in_order: true,
                role: Role::Work,
                host_site: 0,
                waits_for: &[id - 1],
                has_unknown_waits: false,
                has_event: true,
            });
            assert!(
                order.events.len() <= MAX_EVENTS + MAX_CHAINS
                    && order.unflushed_waits.len() <= MAX_UNFLUSHED_WAITS
            );
        }
    }
}
