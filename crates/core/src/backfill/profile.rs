//! What will be free over time, on one node or in a whole pool.

use std::ops::{Add, Sub};

use crate::{Duration, Time};

/// A step function that starts now and never ends.
#[derive(Clone, Debug)]
pub(super) struct Profile<T> {
    /// Each value holds from its time until the next one's. Times rise strictly.
    steps: Vec<(Time, T)>,
}

impl<T: Copy + Add<Output = T> + Sub<Output = T>> Profile<T> {
    pub(super) fn new(now: Time, free: T) -> Profile<T> {
        Profile { steps: vec![(now, free)] }
    }

    /// Frees `amount` for good. Calls come in order of time, and before any to `take`.
    pub(super) fn give_back(&mut self, time: Time, amount: T) {
        let last = self.steps.len() - 1;
        let (since, free) = self.steps[last];
        if time > since {
            self.steps.push((time, free + amount));
        } else {
            self.steps[last].1 = free + amount;
        }
    }

    pub(super) fn take(&mut self, from: Time, until: Time, amount: T) {
        let (first, last) = (self.split_at(from), self.split_at(until));
        self.steps[first..last].iter_mut().for_each(|(_, free)| *free = *free - amount);
    }

    /// The values from `from` up to, but not at, `until`.
    pub(super) fn between(&self, from: Time, until: Time) -> impl Iterator<Item = T> {
        let first = self.steps.partition_point(|&(time, _)| time <= from) - 1;
        let later = self.steps[first + 1..].iter().take_while(move |&&(time, _)| time < until);
        [&self.steps[first]].into_iter().chain(later).map(|&(_, free)| free)
    }

    pub(super) fn times(&self) -> impl Iterator<Item = Time> {
        self.steps.iter().map(|&(time, _)| time)
    }

    /// The earliest time from which `enough` holds for `length`. It must hold in the last step.
    pub(super) fn earliest(&self, length: Duration, enough: impl Fn(T) -> bool) -> Time {
        let mut start = self.steps[0].0;
        for pair in self.steps.windows(2) {
            let ((_, free), (end, _)) = (pair[0], pair[1]);
            if !enough(free) {
                start = end;
            } else if start + length <= end {
                break;
            }
        }
        start
    }

    /// The position of the step that begins at `time`, made if there is none.
    fn split_at(&mut self, time: Time) -> usize {
        self.steps.binary_search_by_key(&time, |&(time, _)| time).unwrap_or_else(|index| {
            self.steps.insert(index, (time, self.steps[index - 1].1));
            index
        })
    }
}
