//! What will be free over time, on one node or in a whole pool.

use ebbtide_energy::{Duration, Time};

/// A step function that starts now and never ends.
#[derive(Clone, Debug)]
pub(super) struct Profile<T> {
    /// Each value holds from its time until the next one's. Times rise strictly.
    steps: Vec<(Time, T)>,
}

impl<T: Clone> Profile<T> {
    pub(super) fn new(now: Time, free: T) -> Profile<T> {
        Profile {
            steps: vec![(now, free)],
        }
    }

    /// Becomes what `of` says of each value of `other`, with a step only where that changes.
    pub(super) fn describe<U>(&mut self, other: &Profile<U>, of: impl Fn(&U) -> T)
    where
        T: PartialEq,
    {
        self.steps.clear();
        self.steps
            .extend(other.steps.iter().map(|(time, value)| (*time, of(value))));
        self.steps
            .dedup_by(|(_, later), (_, earlier)| later == earlier);
    }

    /// Changes every value from `from` up to, but not at, `until`.
    pub(super) fn change(&mut self, from: Time, until: Time, change: impl FnMut(&mut T)) {
        let first = self.split_at(from);
        let last = if until == Time::NEVER {
            self.steps.len()
        } else {
            self.split_at(until)
        };
        self.steps[first..last]
            .iter_mut()
            .map(|(_, free)| free)
            .for_each(change);
    }

    /// The values from `from` up to, but not at, `until`.
    pub(super) fn between(&self, from: Time, until: Time) -> impl Iterator<Item = &T> {
        let first = self.steps.partition_point(|&(time, _)| time <= from) - 1;
        let later = self.steps[first + 1..]
            .iter()
            .take_while(move |&&(time, _)| time < until);
        [&self.steps[first]]
            .into_iter()
            .chain(later)
            .map(|(_, free)| free)
    }

    pub(super) fn times(&self) -> impl Iterator<Item = Time> {
        self.steps.iter().map(|&(time, _)| time)
    }

    /// The earliest time from which `enough` holds for `length`. If there is none, the last step's.
    pub(super) fn earliest(&self, length: Duration, enough: impl Fn(&T) -> bool) -> Time {
        let mut start = self.steps[0].0;
        for pair in self.steps.windows(2) {
            let free = &pair[0].1;
            let end = pair[1].0;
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
        self.steps
            .binary_search_by_key(&time, |&(time, _)| time)
            .unwrap_or_else(|index| {
                self.steps
                    .insert(index, (time, self.steps[index - 1].1.clone()));
                index
            })
    }
}
