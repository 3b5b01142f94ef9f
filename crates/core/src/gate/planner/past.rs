//! The jobs of the last weeks, from which the arrivals of a future are drawn.

use std::collections::BTreeMap;

use ebbtide_energy::{Duration, Time};
use rand::seq::SliceRandom;
use rand::{Rng, RngExt};
use serde::{Deserialize, Serialize};

use super::queue_model::Pending;
use super::run_times::SAMPLES;
use super::tracked::DRAIN_HOURS;
use super::{PlannerConfig, Tracked};

const DAYS_REMEMBERED: i64 = 28;
/// How far into a future jobs arrive.
const HOURS_AHEAD: i64 = 16;
/// More would make each future truer, but leave steps for fewer of them.
const JOBS_OF_A_FUTURE: usize = 30;
/// As a share of the mean. It keeps a few small jobs, whose waits count as much as anyone's.
const LEAST_HEFT: f32 = 0.1;
/// An hour that brought twice as many jobs is thinned to this many.
const JOBS_OF_AN_HOUR: usize = 32;

/// A job that may come again. Its times count from the start of some hour.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[serde(from = "[f32; 8]", into = "[f32; 8]")]
pub(super) struct Arrival {
    pub(super) submitted: f32,
    /// It is held for as long as it was then, which stands in for the planner's future decisions.
    pub(super) job: Pending,
}

/// A memory has tens of thousands, so it stores them without the names of their fields.
impl From<Arrival> for [f32; 8] {
    fn from(Arrival { submitted, job }: Arrival) -> [f32; 8] {
        let Pending {
            release,
            width,
            run,
            limit,
            watts,
            due,
            weight,
        } = job;
        [submitted, release, width, run, limit, watts, due, weight]
    }
}

impl From<[f32; 8]> for Arrival {
    fn from([submitted, release, width, run, limit, watts, due, weight]: [f32; 8]) -> Arrival {
        let job = Pending {
            release,
            width,
            run,
            limit,
            watts,
            due,
            weight,
        };
        Arrival { submitted, job }
    }
}

impl Arrival {
    fn later_by(self, hours: f32) -> Arrival {
        let job = Pending {
            release: self.job.release + hours,
            due: self.job.due + hours,
            ..self.job
        };
        Arrival {
            submitted: self.submitted + hours,
            job,
        }
    }
}

/// One pool's finished jobs, by the hour of their submission.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub(super) struct Past(BTreeMap<Time, Vec<Arrival>>);

impl Past {
    pub(super) fn record(&mut self, job: &Tracked, run: Duration, random: &mut impl Rng) {
        let hour = job.submitted.floor(Duration::HOUR);
        self.forget_before(hour);
        let arrivals = self.0.entry(hour).or_default();
        arrivals.push(Arrival {
            submitted: (job.submitted - hour).as_hours() as f32,
            job: job.pending(hour, job.released, run.as_hours()),
        });
        if arrivals.len() >= 2 * JOBS_OF_AN_HOUR {
            thin(arrivals, JOBS_OF_AN_HOUR, random);
        }
    }

    /// Returns whether there were any hours.
    pub(super) fn forget_oldest_quarter(&mut self) -> bool {
        let count = self.0.len().div_ceil(4);
        for _ in 0..count {
            self.0.pop_first();
        }
        count > 0
    }

    fn forget_before(&mut self, hour: Time) {
        let first = hour - Duration::DAY * DAYS_REMEMBERED;
        while self
            .0
            .first_key_value()
            .is_some_and(|(&own, _)| own < first)
        {
            self.0.pop_first();
        }
    }

    /// The arrivals of each future from `hour` on, in order. Each coming day repeats a past one, a
    /// weekday for a weekday and a weekend day for a weekend day.
    pub(super) fn draw(
        &mut self,
        hour: Time,
        config: &PlannerConfig,
        random: &mut impl Rng,
    ) -> [Vec<Arrival>; SAMPLES] {
        self.forget_before(hour);
        let first = self
            .0
            .keys()
            .next()
            .map_or(hour, |&first| first - Duration::HOUR * 12);
        let mut futures = <[Vec<Arrival>; SAMPLES]>::default();
        let mut from = hour;
        let horizon = hour + Duration::HOUR * HOURS_AHEAD;
        while from < horizon {
            let kind = config.kind_of(from);
            let until = horizon.min(from + Duration::HOUR * (24 - kind as i64 % 24));
            let shifts = (1..=DAYS_REMEMBERED).map(|days| Duration::DAY * days);
            let (like, unlike): (Vec<_>, Vec<_>) = shifts
                .filter(|&shift| first <= from - shift && until - shift <= hour)
                .partition(|&shift| config.kind_of(from - shift) / 24 == kind / 24);
            let mut shifts = if like.is_empty() { unlike } else { like };
            shifts.shuffle(random);
            for (future, &shift) in futures.iter_mut().zip(shifts.iter().cycle()) {
                for (&then, arrivals) in self.0.range(from - shift..until - shift) {
                    let ahead = (then + shift - hour).as_hours() as f32;
                    future.extend(arrivals.iter().map(|arrival| arrival.later_by(ahead)));
                }
            }
            from = until;
        }
        for future in &mut futures {
            thin(future, JOBS_OF_A_FUTURE, random);
            future.sort_by(|one, other| one.submitted.total_cmp(&other.submitted));
        }
        futures
    }
}

/// Keeps about `most` jobs, the heftier the likelier. Each then stands for the waits of those left
/// out.
fn thin(arrivals: &mut Vec<Arrival>, most: usize, random: &mut impl Rng) {
    let heft = |job: &Pending| job.width * (job.run + DRAIN_HOURS as f32 * job.width);
    let mean = arrivals
        .iter()
        .map(|arrival| heft(&arrival.job))
        .sum::<f32>()
        / arrivals.len() as f32;
    let floor = LEAST_HEFT * mean + f32::EPSILON;
    let sizes: Vec<f32> = arrivals
        .iter()
        .map(|Arrival { job, .. }| heft(job) + floor * job.weight)
        .collect();
    let mut kept = sample_by_size(&sizes, most, random);
    arrivals.retain_mut(|arrival| {
        kept.next()
            .flatten()
            .map(|weight| arrival.job.weight *= weight)
            .is_some()
    });
}

/// Picks about `most` entries with chances in proportion to their sizes, and says for how many each
/// one stands.
pub(super) fn sample_by_size<'a, R: Rng>(
    sizes: &'a [f32],
    most: usize,
    random: &mut R,
) -> impl Iterator<Item = Option<f32>> + use<'a, R> {
    let mut scale = if sizes.len() <= most {
        f32::INFINITY
    } else {
        most as f32 / sizes.iter().sum::<f32>()
    };
    // No chance is over 1, so what the largest cannot use goes to the rest.
    for _ in 0..4 {
        scale *= most as f32
            / sizes
                .iter()
                .map(|size| (scale * size).min(1.0))
                .sum::<f32>();
    }
    let mut owed: f32 = random.random();
    sizes.iter().map(move |size| {
        let chance = (scale * size).min(1.0);
        owed += chance;
        (owed >= 1.0).then(|| {
            owed -= 1.0;
            1.0 / chance
        })
    })
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;
    use rand::rngs::Xoshiro256PlusPlus;

    use super::*;

    #[test]
    fn a_sample_keeps_the_large_entries_and_stands_for_all() {
        let sizes: Vec<f32> = [1000.0; 3].into_iter().chain([1.0; 500]).collect();
        let weights: Vec<_> =
            sample_by_size(&sizes, 20, &mut Xoshiro256PlusPlus::seed_from_u64(1)).collect();
        let kept = weights.iter().flatten().count();
        let total = weights.iter().flatten().sum::<f32>();
        assert_eq!(weights[..3], [Some(1.0); 3]);
        assert!(
            (15..=21).contains(&kept) && (total - 503.0).abs() < 40.0,
            "{kept} stand for {total}"
        );
    }
}
