//! Guesses how long a job will run, from the jobs that have finished.

use std::collections::{BTreeMap, VecDeque};

use ebbtide_energy::Duration;
use serde::{Deserialize, Serialize};

use crate::UserId;

pub(super) const SAMPLES: usize = 12;
/// Finished jobs remembered, for each user and for the site.
const REMEMBERED: usize = 60;
/// The guess for a job without a limit, before any job has finished.
const FIRST_GUESS_HOURS: f64 = 1.0;
/// See [`RunTimes::note_running`].
const NOTED_AT_HOURS: [f64; 3] = [8.0, 32.0, 128.0];
/// A past job counts for this much if its size differs, and again if its limit does.
const UNLIKE: f64 = 0.3;
/// A past job that is just like the new one takes this share of the weight from all before it.
const FORGETTING: f64 = 0.25;
/// What the site's jobs count for together, beside 1 for the user's last like job.
const SITE_WEIGHT: f64 = 0.4;
/// What a blind guess counts for among the site's jobs.
const BLIND_WEIGHT: f64 = 0.2;

/// Equally likely run times, in hours, shortest first.
pub(super) type Samples = [f64; SAMPLES];

/// What makes two jobs alike.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub(super) struct Traits {
    pub(super) user: UserId,
    pub(super) limit: Option<Duration>,
    pub(super) share: f64,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
struct Finished {
    traits: Traits,
    hours: f64,
}

impl Finished {
    /// What it says of `job`: a run time, and how near their limits or else their sizes are. A job
    /// with a limit uses as much of it as this one used of its own. One without runs as long as
    /// this one did.
    fn suggests(&self, job: &Traits) -> (f64, f64) {
        match (
            job.limit.map(Duration::as_hours),
            self.traits.limit.map(Duration::as_hours),
        ) {
            (Some(own), Some(theirs)) => (own * (self.hours / theirs).min(1.0), ratio(own, theirs)),
            (Some(own), None) => (self.hours.min(own), UNLIKE),
            (None, _) => (self.hours, ratio(job.share, self.traits.share)),
        }
    }
}

/// From 0 to 1.
fn ratio(one: f64, other: f64) -> f64 {
    if one == other {
        1.0
    } else {
        one.min(other) / one.max(other)
    }
}

/// Newest first.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub(super) struct RunTimes {
    by_user: BTreeMap<UserId, VecDeque<Finished>>,
    site: VecDeque<Finished>,
    /// Most jobs come in batches of like ones, which share an answer until the next job finishes.
    #[serde(skip)]
    last_answer: Option<(Traits, Samples)>,
}

impl RunTimes {
    pub(super) fn remembered(&self) -> RunTimes {
        RunTimes {
            last_answer: None,
            ..self.clone()
        }
    }

    pub(super) fn record(&mut self, traits: Traits, run: Duration) {
        self.last_answer = None;
        for history in [self.by_user.entry(traits.user).or_default(), &mut self.site] {
            history.truncate(REMEMBERED - 1);
            history.push_front(Finished {
                traits,
                hours: run.as_hours(),
            });
        }
    }

    /// Called each hour for each running job. The longest finish last, so for days the history
    /// would show only short ones, and without limits nothing else tells of them. So they are noted
    /// early, as being half done.
    pub(super) fn note_running(&mut self, traits: Traits, hours: f64) {
        if traits.limit.is_none() && NOTED_AT_HOURS.contains(&hours.floor()) {
            self.record(traits, Duration::HOUR.scaled(2.0 * hours));
        }
    }

    pub(super) fn sample(&mut self, job: &Traits) -> Samples {
        let known = self.last_answer.filter(|(asked, _)| asked == job);
        self.last_answer
            .insert(known.unwrap_or_else(|| (*job, slices_of(self.weighted_runs(job)))))
            .1
    }

    fn weighted_runs(&self, job: &Traits) -> Vec<(f64, f64)> {
        let blind = job
            .limit
            .map_or(FIRST_GUESS_HOURS, |limit| limit.as_hours() / 2.0);
        let site = self
            .site
            .iter()
            .map(|past| past.suggests(job))
            .map(|(run, near)| (run, near.powi(3)));
        let mut runs = Vec::with_capacity(2 * REMEMBERED + 1);
        runs.extend(site.chain([(blind, BLIND_WEIGHT)]));
        let scale = SITE_WEIGHT / runs.iter().map(|(_, weight)| weight).sum::<f64>();
        runs.iter_mut().for_each(|(_, weight)| *weight *= scale);

        let mut unclaimed = 1.0;
        for past in self.by_user.get(&job.user).into_iter().flatten() {
            let (run, near) = past.suggests(job);
            let unlike = |differs: bool| if differs { UNLIKE } else { 1.0 };
            let likeness = near
                * near
                * unlike(past.traits.limit != job.limit)
                * unlike(past.traits.share != job.share);
            runs.push((run, unclaimed * likeness));
            unclaimed *= 1.0 - FORGETTING * likeness;
        }
        runs
    }
}

/// Cuts weighted values into slices of equal weight. Each sample is the mean of its slice, so the
/// whole keeps its mean.
fn slices_of(mut runs: Vec<(f64, f64)>) -> Samples {
    runs.sort_unstable_by(|one, other| one.0.total_cmp(&other.0));
    let scale = SAMPLES as f64 / runs.iter().map(|(_, weight)| weight).sum::<f64>();
    let mut samples = [0.0; SAMPLES];
    let mut position = 0.0;
    for (run, weight) in runs {
        spread(&mut samples, position, position + weight * scale, run);
        position += weight * scale;
    }
    samples
}

/// Adds `share` from `from` until `until`, which count in entries of `load`.
pub(super) fn spread(load: &mut [f64], from: f64, until: f64, share: f64) {
    let last = (until as usize + 1).min(load.len());
    for (hour, load) in load[..last].iter_mut().enumerate().skip(from as usize) {
        *load += share * (until.min(hour as f64 + 1.0) - from.max(hour as f64));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn traits(user: u32, limit_hours: Option<i64>) -> Traits {
        Traits {
            user: UserId(user),
            limit: limit_hours.map(|hours| Duration::HOUR * hours),
            share: 0.1,
        }
    }

    fn median(samples: Samples) -> f64 {
        (samples[SAMPLES / 2] * 1e6).round() / 1e6
    }

    #[test]
    fn the_users_own_like_jobs_outweigh_newer_ones() {
        let mut history = RunTimes::default();
        history.record(traits(1, Some(8)), Duration::HOUR);
        history.record(traits(1, Some(4)), Duration::HOUR * 3);
        history.record(traits(2, Some(8)), Duration::HOUR * 8);
        assert_eq!(
            [1, 2].map(|user| median(history.sample(&traits(user, Some(8))))),
            [1.0, 8.0]
        );
    }

    #[test]
    fn a_change_of_habit_is_followed_within_three_jobs() {
        let mut history = RunTimes::default();
        for hours in [1; 20].into_iter().chain([6; 3]) {
            history.record(traits(1, Some(8)), Duration::HOUR * hours);
        }
        assert_eq!(median(history.sample(&traits(1, Some(8)))), 6.0);
    }

    #[test]
    fn a_job_without_a_limit_takes_the_run_times_themselves() {
        let mut history = RunTimes::default();
        history.record(traits(1, None), Duration::HOUR * 30);
        history.record(traits(2, Some(8)), Duration::HOUR * 2);
        assert_eq!(median(history.sample(&traits(1, None))), 30.0);
    }

    #[test]
    fn slices_keep_the_mean() {
        let samples = slices_of(vec![(100.0, 1.0), (1.0, 99.0)]);
        assert!((samples.iter().sum::<f64>() / SAMPLES as f64 - 1.99).abs() < 1e-9);
    }
}
