//! Tries a job's starts against sampled futures, which show what the estimate cannot: who blocks
//! whom.

use ebbtide_energy::{Duration, Time};
use rand::seq::SliceRandom;
use rand::{Rng, RngExt};

use super::Tracked;
use super::choice::{Choice, Start};
use super::past::{Arrival, sample_by_size};
use super::prices::Bill;
use super::queue_model::{Costs, Future, Pending, Player, Running};
use super::run_times::{SAMPLES, Samples};

/// As in the estimate, but borne by every job that a start delays.
const JOB_WAIT_COST: f64 = 0.006;
/// The same.
const WORK_WAIT_COST: f64 = 0.002;
/// A job may be late once it has waited this share of its delay. One that opts out of any is given
/// a day.
const SAFE_SHARE: f64 = 0.86;
/// The estimate is biased and a few futures are noisy, so a blend beats either.
const ESTIMATE_WEIGHT: f64 = 0.2;
/// A start is tried in this many futures before it can be given up.
const FEWEST_FUTURES: f64 = 4.0;
/// How many starts are tried at random.
const CHANCE_STARTS: usize = 6;
/// Beyond this many, running jobs are merged.
const MOST_RUNNING: usize = 48;
/// What stands for the limit of a job that has none, in hours.
const NO_LIMIT: f32 = 1e6;

impl Tracked {
    /// As the model of the queue sees it, with times from `hour`.
    pub(super) fn pending(&self, hour: Time, release: Time, run: f64) -> Pending {
        let hours = |time: Time| (time - hour).as_hours() as f32;
        Pending {
            release: hours(release),
            width: self.footprint.share.min(1.0) as f32,
            run: run as f32,
            limit: self.limit_hours(),
            watts: self.footprint.watts as f32,
            due: hours(self.submitted + self.max_delay.max(Duration::DAY).scaled(SAFE_SHARE)),
            weight: 1.0,
        }
    }

    fn limit_hours(&self) -> f32 {
        self.traits
            .limit
            .map_or(NO_LIMIT, |limit| limit.as_hours() as f32)
    }
}

/// One pool's jobs in each future.
pub(super) struct Rollouts {
    now: Time,
    hour: Time,
    /// Each with its cost under the plan as it stands.
    futures: Vec<(Future, f32)>,
    costs: Costs,
}

impl Rollouts {
    /// `waiting` are in queue order.
    pub(super) fn new(
        choice: &Choice,
        placed: &[&Tracked],
        waiting: &[&Tracked],
        arrivals: &[Vec<Arrival>; SAMPLES],
        player: &mut Player,
        random: &mut impl Rng,
    ) -> Rollouts {
        let Choice {
            now,
            hour,
            outlook,
            load,
            config,
            ..
        } = *choice;
        let patience = config.patience;
        let present = (now - hour).as_hours() as f32;
        let mean_bill = outlook.level * load.mean_watt_hours();
        // The model has no pauses, so it takes the peaks to be cut as the heftiest job cuts them.
        let pausable = placed
            .iter()
            .chain(waiting)
            .filter(|job| job.pause_cost.is_some());
        let heftiest = pausable.max_by(|one, other| one.heft().total_cmp(&other.heft()));
        let bill = match heftiest.and_then(|job| choice.pausing(job, &[1.0; SAMPLES], 24.0, 0)) {
            Some(pausing) => pausing.bill(outlook.prices.clone(), outlook),
            None => Bill::new(outlook.prices.clone(), outlook),
        };
        let costs = Costs {
            bill,
            job_wait: (patience.price_of_waiting() * JOB_WAIT_COST * mean_bill) as f32,
            work_wait: (patience.price_of_waiting() * WORK_WAIT_COST * outlook.level) as f32,
            lateness: (patience.price_of_lateness() * mean_bill) as f32,
        };
        let shares: Vec<f32> = placed
            .iter()
            .map(|job| job.footprint.share as f32)
            .collect();
        let kept = placed
            .iter()
            .zip(sample_by_size(&shares, MOST_RUNNING, random));
        let running: Vec<(Running, Samples)> = kept
            .filter_map(|(job, weight)| {
                let deadline = present + job.limit_hours() - job.age(now) as f32;
                let running = Running {
                    end: present,
                    deadline,
                    width: weight? * job.footprint.share as f32,
                };
                Some((running, shuffled(job.hours_left(now), random)))
            })
            .collect();
        let runs: Vec<Samples> = waiting
            .iter()
            .map(|job| shuffled(job.samples, random))
            .collect();

        let future = |(index, arrivals): (usize, &Vec<Arrival>)| {
            let running = running.iter().map(|(job, left)| Running {
                end: job.end + left[index] as f32,
                ..*job
            });
            let known = waiting.iter().zip(&runs);
            let known =
                known.map(|(job, runs)| job.pending(hour, job.planned.unwrap_or(now), runs[index]));
            let coming = arrivals
                .iter()
                .filter(|arrival| arrival.submitted > present);
            let future = Future::new(
                present,
                running,
                known.chain(coming.map(|arrival| arrival.job)).collect(),
                &costs,
            );
            let cost = player.play(&future, &costs);
            (future, cost)
        };
        Rollouts {
            now,
            hour,
            futures: arrivals.iter().enumerate().map(future).collect(),
            costs,
        }
    }

    /// The best of `starts` that it finds for the waiting job at `position`. The futures take that
    /// start over.
    pub(super) fn improve(
        &mut self,
        position: usize,
        planned: Option<Time>,
        starts: &[Start],
        player: &mut Player,
        random: &mut impl Rng,
    ) -> Option<Time> {
        let current = starts
            .iter()
            .position(|start| start.time >= planned)
            .unwrap_or(starts.len() - 1);
        let position = position as u32;
        for (future, _) in &mut self.futures {
            future.withdraw(position);
        }
        let mut best = planned;
        let mut least = 0.0;
        let mut best_costs = None;
        for start in candidates(starts, current, random) {
            let unseen = ESTIMATE_WEIGHT * (start.estimate - starts[current].estimate)
                + (start.surcharge - starts[current].surcharge);
            let most = (least - unseen) / (1.0 - ESTIMATE_WEIGHT);
            if let Some((change, costs)) = self.race(position, self.hours(start.time), most, player)
            {
                best = start.time;
                least = (1.0 - ESTIMATE_WEIGHT) * change + unseen;
                best_costs = Some(costs);
            }
        }
        let release = self.hours(best);
        for (index, (future, cost)) in self.futures.iter_mut().enumerate() {
            future.release_at(position, release, &self.costs);
            *cost = best_costs.map_or(*cost, |costs| costs[index]);
        }
        best
    }

    /// The mean change in cost with this release and each future's cost, if the change is below
    /// `most`. It gives up as soon as that looks unlikely.
    fn race(
        &mut self,
        position: u32,
        release: f32,
        most: f64,
        player: &mut Player,
    ) -> Option<(f64, [f32; SAMPLES])> {
        let mut costs = [0.0; SAMPLES];
        let mut sum = 0.0;
        let mut squares = 0.0;
        for (index, (future, before)) in self.futures.iter_mut().enumerate() {
            costs[index] = player.try_release(future, position, release, &self.costs);
            let change = f64::from(costs[index] - *before);
            let count = index as f64 + 1.0;
            sum += change;
            squares += change * change;
            let standard_error = (squares - sum * sum / count).max(0.0).sqrt() / count;
            if count >= FEWEST_FUTURES && sum / count - standard_error >= most {
                return None;
            }
        }
        Some((sum / SAMPLES as f64, costs)).filter(|&(change, _)| change < most)
    }

    fn hours(&self, start: Option<Time>) -> f32 {
        (start.unwrap_or(self.now) - self.hour).as_hours() as f32
    }
}

/// In order: now, the best by the estimate, the neighbours of the present plan, and a few by chance. A job is
/// looked at again each hour, so over its wait it gets to try most starts.
fn candidates(starts: &[Start], current: usize, random: &mut impl Rng) -> Vec<Start> {
    let best = (1..starts.len())
        .min_by(|&one, &other| starts[one].cost().total_cmp(&starts[other].cost()));
    let mut chosen = vec![0, current.saturating_sub(1), current + 1];
    chosen.extend(
        best.into_iter()
            .chain((0..CHANCE_STARTS).map(|_| random.random_range(1..starts.len()))),
    );
    chosen.sort_unstable();
    chosen.dedup();
    chosen
        .into_iter()
        .filter(|&index| index != current)
        .filter_map(|index| starts.get(index).copied())
        .collect()
}

/// Each future gets one of the samples, so that between them they cover all.
fn shuffled(mut samples: Samples, random: &mut impl Rng) -> Samples {
    samples.shuffle(random);
    samples
}
