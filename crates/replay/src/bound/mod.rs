//! A cost that no schedule can beat, if it keeps idle nodes off and starts each job between its
//! submission and its start under `power-down` plus a delay.
//!
//! Whatever the program cannot express is settled in the schedule's favour. `docs/design/bound.md` lists
//! those points.

mod dual;

use ebbtide_core::{Cluster, Job, NodeGroup, NodeSet, Resources, Slot};
use ebbtide_energy::{Duration, Load, Money, Rates, Tariff, Time, Watts};
use ebbtide_formats::LoggedJob;
use ebbtide_sim::requests::tasks_of;

use crate::{Pricing, Run, Scenario};

/// How close the policies come to the best that is possible.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bound {
    /// No schedule costs less.
    pub cost: Money,
    /// What `power-down` costs with the first placement, whose starts give the windows.
    pub power_down_cost: Money,
}

impl Bound {
    /// The most that can be saved on top of `power-down`.
    pub fn saving(&self) -> Money {
        (self.power_down_cost - self.cost).max(Money::ZERO)
    }

    /// That as a share of its cost.
    pub fn saving_share(&self) -> Option<f64> {
        (self.power_down_cost != Money::ZERO)
            .then(|| self.saving().0 / self.power_down_cost.0.abs())
    }
}

impl Scenario {
    pub(crate) fn bound(&self, pricing: &Pricing, power_down: &Run, delay: Duration) -> Bound {
        let jobs = self.workload.jobs();
        let cluster = &self.site.cluster;
        let latest_end = jobs
            .iter()
            .zip(&power_down.jobs)
            .map(|(job, outcome)| outcome.start + delay + job.run)
            .max();
        let grid = Grid::new(
            pricing.tariff(),
            self.workload.start(),
            latest_end.unwrap_or_default(),
        );
        let pools = Pools::of(cluster);
        let draws: Vec<Draw> = jobs
            .iter()
            .enumerate()
            .map(|(index, job)| pools.draw(job, &self.workload.request(index, job)))
            .collect();

        let program =
            |price: fn(f64) -> f64, watts: fn(&Draw) -> f64, pauses: Duration| dual::Program {
                prices: grid.prices.iter().copied().map(price).collect(),
                resources: 2 * pools.capacities.len(),
                jobs: (jobs.iter().zip(&power_down.jobs).zip(&draws))
                    .map(|((job, outcome), draw)| {
                        let last = (outcome.start + delay)
                            .min(grid.end - job.run)
                            .max(job.submit);
                        let longer = if draw.can_pause {
                            pauses.min(last - job.submit)
                        } else {
                            Duration::ZERO
                        };
                        dual::Job {
                            starts: grid.cells(job.submit)..=grid.cells(last - longer),
                            length: (job.run + longer).as_seconds() / grid.step.as_seconds(),
                            can_pause: draw.can_pause,
                            watts: watts(draw),
                            shares: draw.shares,
                        }
                    })
                    .collect(),
            };
        let over_all = |watts: fn(&NodeGroup) -> Watts| cluster.watts(watts).0;

        // At a negative price a schedule gains by drawing more, as nodes do while they boot or wait
        // to go off.
        let start = self.workload.start();
        let power = &self.site.power;
        let fixed_timeout = if power.most_cycles.is_none() {
            power.idle_timeout.timeout()
        } else {
            None
        };
        let timeout = fixed_timeout.unwrap_or_default();
        let nap = timeout
            + cluster
                .groups
                .iter()
                .map(|group| group.boot)
                .max()
                .unwrap_or_default();
        let naps = (jobs.iter().zip(&power_down.jobs).zip(&draws)).map(|((job, outcome), draw)| {
            draw.idle_watts
                * grid.most_earned(job.submit, outcome.start + delay + job.run + timeout, nap)
        });
        let naps = naps.sum::<f64>()
            + over_all(|group| group.power.of_waking())
                * grid.most_earned(start, start + timeout, timeout);
        let jobs_bound_the_draw = fixed_timeout.is_some()
            && power_down.interruptions.is_empty()
            && jobs.iter().all(|job| job.executors.is_none());
        let electricity = if jobs_bound_the_draw
            && draws
                .iter()
                .all(|draw| draw.least_watts == draw.most_watts && !draw.can_pause)
        {
            program(|price| price, |draw| draw.least_watts, Duration::ZERO).lower_bound() + naps
        } else {
            // Neither the jobs nor the whole cluster can earn more than they would at their
            // greatest draw.
            let fullest = over_all(|group| group.power.above_off(group.full_load()));
            let by_cluster = fullest * grid.prices.iter().map(|price| price.min(0.0)).sum::<f64>();
            // A job draws something while it is paused too.
            let by_jobs = jobs_bound_the_draw.then(|| {
                program(
                    |price| price.min(0.0),
                    |draw| draw.most_watts,
                    Duration::FOREVER,
                )
                .without_caps()
                    + naps
            });
            program(
                |price| price.max(0.0),
                |draw| draw.least_watts,
                Duration::ZERO,
            )
            .lower_bound()
                + by_cluster.max(by_jobs.unwrap_or(by_cluster))
        };
        let soonest_end = jobs
            .iter()
            .map(|job| job.submit + job.run)
            .max()
            .unwrap_or(start);
        let asleep = over_all(|group| group.power.off) * grid.least_cost(start, soonest_end);
        let rent: f64 = jobs
            .iter()
            .zip(&draws)
            .map(|(job, draw)| draw.rent_per_hour * job.run.as_hours())
            .sum();
        Bound {
            cost: if jobs.is_empty() {
                Money::ZERO
            } else {
                Money(electricity + asleep + rent)
            },
            power_down_cost: power_down.ledger.total().cost(),
        }
    }
}

fn whole(thousandths: u64) -> f64 {
    thousandths as f64 / Resources::WHOLE as f64
}

/// Hours, or quarter hours if prices change within the hour.
struct Grid {
    origin: Time,
    step: Duration,
    /// No job can run past the prices.
    end: Time,
    /// What a watt at the nodes costs for a whole cell, at the lowest price in it.
    prices: Vec<f64>,
}

impl Grid {
    fn new(tariff: Tariff, start: Time, until: Time) -> Grid {
        let intervals: Vec<_> = tariff.between(start..until).collect();
        let changes_within_hours = intervals.windows(2).any(|pair| {
            pair[0].value != pair[1].value && pair[1].start.floor(Duration::HOUR) != pair[1].start
        });
        let step = if changes_within_hours {
            Rates::STEP
        } else {
            Duration::HOUR
        };
        let origin = start.floor(step);
        let mut prices = Vec::new();
        for interval in &intervals {
            let [first, last] = [interval.start, interval.end - Duration::MILLISECOND]
                .map(|time| (time - origin).whole(step) as usize);
            prices.resize(last + 1, f64::INFINITY);
            let of_a_watt = tariff.rates.metered(Watts(1.0)) * step * interval.value;
            for price in &mut prices[first..] {
                *price = price.min(of_a_watt.0);
            }
        }
        Grid {
            origin,
            step,
            end: intervals.last().map_or(start, |last| last.end),
            prices,
        }
    }

    fn cells(&self, time: Time) -> f64 {
        (time - self.origin).as_seconds() / self.step.as_seconds()
    }

    /// What a watt costs for `length` at the lowest price between two times, if that is negative.
    fn most_earned(&self, from: Time, until: Time, length: Duration) -> f64 {
        let cells = self
            .prices
            .iter()
            .take(self.cells(until) as usize + 1)
            .skip(self.cells(from) as usize);
        cells.fold(0.0, |least, price| price.min(least)) * length.as_seconds()
            / self.step.as_seconds()
    }

    /// What a watt costs from `start` until the end that suits it best, which is not before
    /// `soonest_end`.
    fn least_cost(&self, start: Time, soonest_end: Time) -> f64 {
        let start = self.cells(start);
        let soonest_end = self.cells(soonest_end);
        let mut cost = 0.0;
        let mut least = f64::INFINITY;
        for (cell, price) in self.prices.iter().enumerate() {
            let from = start.max(cell as f64);
            let to = cell as f64 + 1.0;
            if to >= soonest_end {
                least = least
                    .min(cost + price * (soonest_end.max(from) - from))
                    .min(cost + price * (to - from));
            }
            cost += price * (to - from);
        }
        least.min(cost)
    }
}

/// Partitions that share nodes are one pool, with one cap on cores and one on GPUs.
struct Pools<'a> {
    /// For each partition, its pool and the groups that have nodes in it.
    partitions: Vec<(usize, Vec<&'a NodeGroup>)>,
    capacities: Vec<Resources>,
    cluster: &'a Cluster,
}

/// What a job adds to a cluster whose nodes are off.
struct Draw {
    least_watts: f64,
    /// With each task alone on the node that draws most.
    most_watts: f64,
    /// What those nodes draw without it.
    idle_watts: f64,
    rent_per_hour: f64,
    can_pause: bool,
    shares: [(usize, f64); 2],
}

impl<'a> Pools<'a> {
    fn of(cluster: &'a Cluster) -> Pools<'a> {
        let mut pools: Vec<NodeSet> = Vec::new();
        let meet = |one: &NodeSet, other: &NodeSet| {
            one.ranges()
                .iter()
                .chain(other.ranges())
                .copied()
                .collect::<NodeSet>()
                .count()
                < one.count() + other.count()
        };
        for partition in &cluster.partitions {
            let joined: Vec<NodeSet> = pools
                .extract_if(.., |pool| meet(pool, &partition.nodes))
                .collect();
            pools.push(
                joined
                    .iter()
                    .chain([&partition.nodes])
                    .flat_map(NodeSet::ranges)
                    .copied()
                    .collect(),
            );
        }
        let groups_in = |nodes: &NodeSet| -> Vec<(&'a NodeGroup, u32)> {
            let within = |members: ebbtide_core::NodeRange| {
                nodes
                    .ranges()
                    .iter()
                    .map(|range| {
                        range
                            .end
                            .min(members.end)
                            .saturating_sub(range.start.max(members.start))
                    })
                    .sum()
            };
            cluster
                .group_ranges()
                .map(|(group, members)| (group, within(members)))
                .filter(|&(_, count)| count > 0)
                .collect()
        };
        let partitions = cluster.partitions.iter().map(|partition| {
            let pool = pools
                .iter()
                .position(|pool| meet(pool, &partition.nodes))
                .unwrap_or(0);
            (
                pool,
                groups_in(&partition.nodes)
                    .into_iter()
                    .map(|(group, _)| group)
                    .collect(),
            )
        });
        let capacities = pools.iter().map(|pool| {
            groups_in(pool)
                .into_iter()
                .map(|(group, count)| group.capacity.times(count))
                .sum()
        });
        Pools {
            partitions: partitions.collect(),
            capacities: capacities.collect(),
            cluster,
        }
    }

    fn draw(&self, job: &LoggedJob, request: &Job) -> Draw {
        let partition = request.partition.0 as usize;
        let (pool, groups) = &self.partitions[partition];
        let tasks = tasks_of(job);
        let total = tasks.request.times(tasks.count);
        let fitting = || {
            groups.iter().filter(|group| {
                [Slot::CPU, Slot::GPU]
                    .iter()
                    .all(|&slot| group.capacity[slot] >= tasks.request[slot])
            })
        };
        let nodes = |group: &NodeGroup| total[Slot::CPU] as f64 / group.capacity[Slot::CPU] as f64;
        let gpus = whole(total[Slot::GPU]);
        let watts = |group: &NodeGroup| group.power.above_off(Load::filling(nodes(group), gpus)).0;
        let least = |of: &dyn Fn(&NodeGroup) -> f64| {
            fitting()
                .map(|group| of(group))
                .reduce(f64::min)
                .unwrap_or(0.0)
        };
        let share = |slot: Slot| total[slot] as f64 / self.capacities[*pool][slot].max(1) as f64;
        let most =
            |of: &dyn Fn(&NodeGroup) -> f64| fitting().map(|group| of(group)).fold(0.0, f64::max);
        let alone = f64::from(tasks.count);
        Draw {
            least_watts: least(&watts),
            most_watts: most(&|group| group.power.above_off(Load::filling(alone, gpus)).0),
            idle_watts: most(&|group| alone * group.power.of_waking().0),
            rent_per_hour: least(&|group| nodes(group) * group.price_per_hour),
            can_pause: request
                .pause_cost
                .or(self.cluster.partitions[partition].pause_cost)
                .is_some(),
            shares: [
                (2 * pool, share(Slot::CPU)),
                (2 * pool + 1, share(Slot::GPU)),
            ],
        }
    }
}
