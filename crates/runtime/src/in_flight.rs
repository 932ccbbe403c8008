//! The launches of one queue that have not been seen to complete.

use std::collections::VecDeque;
use std::ops::Deref;

/// `T` is what a back end keeps for each launch. It dereferences to the list, oldest first.
pub struct InFlightLaunches<T> {
    launches: VecDeque<T>,
    /// Whether they complete in the order in which they were added.
    is_in_order: bool,
    /// How many the last poll left.
    remaining_count: usize,
}

impl<T> Deref for InFlightLaunches<T> {
    type Target = VecDeque<T>;

    fn deref(&self) -> &VecDeque<T> {
        &self.launches
    }
}

impl<T> InFlightLaunches<T> {
    /// Creates an empty list. `is_in_order` is whether launches complete in submission order.
    pub fn new(is_in_order: bool) -> Self {
        Self { launches: VecDeque::new(), is_in_order, remaining_count: 0 }
    }

    /// Appends `launch` as the newest entry.
    #[inline]
    pub fn push(&mut self, launch: T) {
        self.launches.push_back(launch);
    }

    /// Returns mutable references to the launches, oldest first.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.launches.iter_mut()
    }

    /// Whether `interval` launches were added since the last poll. Out of order, a poll visits every launch, so it
    /// becomes rarer as the list grows.
    #[inline]
    pub fn is_poll_due(&self, interval: usize) -> bool {
        self.launches.len() >= interval + self.remaining_count * if self.is_in_order { 1 } else { 2 }
    }

    /// Removes each launch for which `poll` gives a status. `poll` is also given the newest of the others. In order, it
    /// stops at the first launch that has none.
    #[inline]
    pub fn drain_completed<S>(
        &mut self,
        mut poll: impl FnMut(&mut T, Option<&T>) -> Option<S>,
    ) -> impl Iterator<Item = (T, S)> {
        let mut unvisited = 0..self.launches.len();
        std::iter::from_fn(move || {
            while unvisited.next().is_some() {
                let mut launch = self.launches.pop_front()?;
                match poll(&mut launch, self.launches.back()) {
                    Some(status) => return Some((launch, status)),
                    None if self.is_in_order => {
                        self.launches.push_front(launch);
                        unvisited = 0..0;
                    }
                    None => self.launches.push_back(launch),
                }
            }
            self.remaining_count = self.launches.len();
            None
        })
    }

    /// Takes all launches, so that they can be polled with no lock held.
    pub fn take_all(&mut self) -> Self {
        Self { launches: std::mem::take(&mut self.launches), ..*self }
    }

    /// Puts back what is left of [`Self::take_all`], before the launches that were added meanwhile.
    pub fn restore(&mut self, mut taken: Self) {
        taken.launches.append(&mut self.launches);
        *self = Self { remaining_count: taken.launches.len(), ..taken };
    }
}

#[cfg(test)]
mod tests {
    use super::InFlightLaunches;

    fn create_launches(is_in_order: bool) -> InFlightLaunches<u32> {
        let mut launches = InFlightLaunches::new(is_in_order);
        (1..=6).for_each(|number| launches.push(number));
        launches
    }

    fn drain_all_but_third_and_fifth(launches: &mut InFlightLaunches<u32>) -> Vec<u32> {
        let completed = launches.drain_completed(|number, _| (![3, 5].contains(number)).then_some(()));
        completed.map(|(number, ())| number).collect()
    }

    #[test]
    fn in_order_poll_stops_at_the_first_running_launch() {
        let mut launches = create_launches(true);
        assert_eq!(drain_all_but_third_and_fifth(&mut launches), [1, 2]);
        assert_eq!(*launches, [3, 4, 5, 6]);
    }

    #[test]
    fn out_of_order_poll_keeps_the_order_of_the_rest_and_backs_off() {
        let mut launches = create_launches(false);
        assert_eq!(drain_all_but_third_and_fifth(&mut launches), [1, 2, 4, 6]);
        assert_eq!(*launches, [3, 5]);

        (7..=9).for_each(|number| launches.push(number));
        assert!(launches.is_poll_due(1) && !launches.is_poll_due(2));
    }

    #[test]
    fn launches_added_during_a_poll_stay_behind_the_older_ones() {
        let mut launches = create_launches(true);
        let mut taken = launches.take_all();
        launches.push(7);
        drain_all_but_third_and_fifth(&mut taken);
        launches.restore(taken);
        assert_eq!(*launches, [3, 4, 5, 6, 7]);
    }
}
