//! Guesses how long a job will run, from the jobs that have finished.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use crate::{Duration, UserId};

pub(super) const SAMPLES: usize = 6;
/// Finished jobs remembered, for each user and for the site.
const REMEMBERED: usize = 60;
/// The guess for a job without a limit, before any job has finished.
const FIRST_GUESS_HOURS: f64 = 1.0;

/// Equally likely run times, in hours.
pub(super) type Samples = [f64; SAMPLES];

/// What makes two jobs alike.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Traits {
    pub(super) user: UserId,
    pub(super) limit: Option<Duration>,
    pub(super) share: f64,
}

#[derive(Clone, Copy, Debug)]
struct Finished {
    traits: Traits,
    hours: f64,
}

/// Newest first.
#[derive(Debug, Default)]
pub(super) struct RunTimes {
    by_user: FxHashMap<UserId, VecDeque<Finished>>,
    site: VecDeque<Finished>,
}

impl RunTimes {
    pub(super) fn record(&mut self, traits: Traits, run: Duration) {
        for history in [self.by_user.entry(traits.user).or_default(), &mut self.site] {
            history.truncate(REMEMBERED - 1);
            history.push_front(Finished { traits, hours: run.as_hours() });
        }
    }

    /// Takes the user's jobs of the same limit and size first, then theirs with a similar limit,
    /// then anyone's. A job with a limit uses as much of it as they used of theirs. One without
    /// runs as long as they did.
    pub(super) fn sample(&self, job: &Traits) -> Samples {
        let own = self.by_user.get(&job.user).into_iter().flatten();
        let similar = |past: &&Finished| match (job.limit, past.traits.limit) {
            (Some(limit), Some(other)) => other * 2 >= limit && other <= limit * 2,
            (Some(_), None) => false,
            (None, _) => true,
        };
        let same = own.clone().filter(|past| past.traits == *job);
        let own_similar = own.filter(|past| past.traits != *job).filter(similar);
        let mut found = same.chain(own_similar).chain(self.site.iter().filter(similar));
        std::array::from_fn(|_| match (found.next(), job.limit) {
            (Some(Finished { traits: Traits { limit: Some(theirs), .. }, hours }), Some(limit)) => {
                limit.as_hours() * (hours / theirs.as_hours()).min(1.0)
            }
            (Some(past), _) => past.hours,
            (None, Some(limit)) => limit.as_hours() / 2.0,
            (None, None) => FIRST_GUESS_HOURS,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn traits(user: u32, limit_hours: Option<i64>) -> Traits {
        Traits { user: UserId(user), limit: limit_hours.map(|hours| Duration::HOUR * hours), share: 0.1 }
    }

    #[test]
    fn the_users_own_like_jobs_come_before_newer_ones() {
        let mut history = RunTimes::default();
        history.record(traits(1, Some(8)), Duration::HOUR);
        history.record(traits(1, Some(4)), Duration::HOUR * 3);
        history.record(traits(1, Some(100)), Duration::HOUR);
        history.record(traits(2, Some(8)), Duration::HOUR * 8);
        assert_eq!(history.sample(&traits(1, Some(8))), [1.0, 6.0, 8.0, 6.0, 1.0, 4.0]);
    }

    #[test]
    fn a_job_without_a_limit_takes_the_run_times_themselves() {
        let mut history = RunTimes::default();
        history.record(traits(1, None), Duration::HOUR * 30);
        history.record(traits(2, Some(8)), Duration::HOUR * 2);
        assert_eq!(history.sample(&traits(1, None))[..3], [30.0, 2.0, 30.0]);
    }
}
