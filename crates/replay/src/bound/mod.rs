//! A cost that no schedule can beat, if it keeps idle nodes off and starts each job between its
//! submission and its start under `power-down` plus a delay.
//!
//! Whatever the program cannot express is settled in the schedule's favour. `docs/design/bound.md` lists
//! those points.

mod cells;
mod dual;
mod grid;

use std::ops::Range;

use ebbtide_core::{Cluster, Job, NodeGroup, Resources, Slot};
use ebbtide_energy::{Bookkeeper, Duration, Load, Money, Reading, Speed, Tariff, Time, Watts};
use ebbtide_formats::LoggedJob;
use ebbtide_sim::requests::tasks_of;

use crate::Run;
use crate::pools::{Pools, groups_in};
use crate::scenario::{Role, Scenario};
use grid::Grid;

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
    pub(crate) fn bound(&self, power_down: &Run, delay: Duration) -> Bound {
        let cluster = &self.site.cluster;
        let start = self.start();
        let pools = Partitions::of(cluster);
        let all = self
            .workload
            .jobs()
            .iter()
            .zip(&power_down.jobs)
            .enumerate();
        let windows: Vec<Window> = all
            .filter(|(_, (job, _))| self.role_of(job) != Role::Outside)
            .map(|(index, (job, outcome))| {
                let is_background = self.role_of(job) == Role::Background;
                let behind_it = if is_background {
                    start - job.start
                } else {
                    Duration::ZERO
                };
                let mut draw = pools.draw(job, &self.workload.request(index, job));
                draw.can_pause &= !is_background || draw.least_speed < Speed::FULL;
                Window {
                    earliest: job.submit.max(start),
                    under_power_down: outcome.start + behind_it,
                    run: job.run - behind_it,
                    draw,
                    is_fixed: is_background,
                }
            })
            .collect();
        let latest_end = windows
            .iter()
            .map(|own| own.latest(delay) + own.run + own.stretch())
            .max()
            .unwrap_or(start);
        let period_end = self
            .begins_with_the_period()
            .then_some(self.period.span.end);
        let tariff = Tariff {
            rates: &self.site.rates.at_their_lowest(),
            ..self.tariff()
        };
        let mut grid = Grid::new(tariff, start, period_end.unwrap_or(latest_end));
        let mean_price = power_down.sums.mean_price();
        if period_end.is_some() {
            // That is what work costs that is left until after the period.
            grid.extend(
                latest_end,
                self.site.rates.metered(Watts(1.0)) * grid.step * mean_price,
            );
        }

        let program =
            |price: fn(f64) -> f64, watts: fn(&Draw) -> f64, pauses: Duration| dual::Program {
                prices: grid.prices.iter().copied().map(price).collect(),
                resources: 2 * pools.pools.capacities.len(),
                jobs: (windows.iter())
                    .map(|own| {
                        // A slow job draws for longer. Only one that may pause can put work there.
                        let counts_stretch = own.draw.can_pause || pauses > Duration::ZERO;
                        let stretch = own.stretch() * i64::from(counts_stretch);
                        let last = (own.latest(delay) + stretch)
                            .min(grid.end - own.run)
                            .max(own.earliest);
                        let most = if own.draw.can_pause { pauses } else { stretch };
                        let longer = most.min(last - own.earliest);
                        dual::Job {
                            starts: grid.cells(own.earliest)..=grid.cells(last - longer),
                            length: (own.run + longer).as_seconds() / grid.step.as_seconds(),
                            can_pause: own.draw.can_pause,
                            watts: watts(&own.draw),
                            shares: own.draw.shares,
                        }
                    })
                    .collect(),
            };
        let over_all = |watts: fn(&NodeGroup) -> Watts| cluster.watts(watts).0;

        // At a negative price a schedule gains by drawing more, as nodes do while they boot or wait
        // to go off.
        let power = &self.site.power;
        let fixed_timeout = if power.most_cycles.is_none() && self.site.kept_on().is_empty() {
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
        let naps = windows.iter().map(|own| {
            let until = own.latest(delay) + own.run + own.stretch() + timeout;
            own.draw.idle_watts * grid.most_earned(own.earliest, until, nap)
        });
        let naps = naps.sum::<f64>()
            + over_all(|group| group.power.of_waking())
                * grid.most_earned(start, start + timeout, timeout);
        let jobs_bound_the_draw = fixed_timeout.is_some()
            && power_down.interruptions.is_empty()
            && self
                .workload
                .jobs()
                .iter()
                .all(|job| job.executors.is_none());
        let electricity = if jobs_bound_the_draw
            && windows
                .iter()
                .map(|own| &own.draw)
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
        let soonest_end = windows
            .iter()
            .map(|own| own.earliest + own.run)
            .max()
            .unwrap_or(start);
        let off_watts = over_all(|group| group.power.off);
        let rent: f64 = windows
            .iter()
            .map(|own| own.draw.rent_per_hour * own.run.as_hours())
            .sum();
        let Some(period_end) = period_end else {
            let [early, late] =
                [soonest_end, latest_end].map(|end| without_the_cluster(tariff, start..end));
            let cost = Money(electricity + off_watts * grid.least_cost(start, soonest_end) + rent)
                + early.min(late);
            return Bound {
                cost: if windows.is_empty() {
                    Money::ZERO
                } else {
                    cost
                },
                power_down_cost: power_down.total.cost(),
            };
        };
        // The program has all the work, and a run pays only for that of the period.
        let afterwards = windows.iter().map(|own| {
            let after =
                (own.under_power_down + own.run - period_end).clamp(Duration::ZERO, own.run);
            let energy = self.site.rates.metered(Watts(own.draw.least_watts)) * after;
            energy * mean_price + Money(own.draw.rent_per_hour * after.as_hours())
        });
        let asleep = self.site.rates.metered(Watts(off_watts)) * self.period.length() * mean_price;
        let adjustments = power_down.sums.cost() - self.period.sums(&power_down.ledger).cost();
        Bound {
            cost: Money(electricity + rent) + asleep - afterwards.sum()
                + adjustments
                + without_the_cluster(tariff, start..period_end),
            power_down_cost: power_down.sums.cost(),
        }
    }
}

/// Fixed charges, and the site's other load less its own power.
fn without_the_cluster(tariff: Tariff, span: Range<Time>) -> Money {
    let mut books = Bookkeeper::new(tariff, None, span.start).needing_only(span.start..span.start);
    books
        .advance(span.end, &Reading::default())
        .expect("nothing is needed");
    books.close().total().cost()
}

/// When a job may run.
struct Window {
    earliest: Time,
    under_power_down: Time,
    run: Duration,
    draw: Draw,
    /// Whether it runs already.
    is_fixed: bool,
}

impl Window {
    /// How much longer it may run by running slowly.
    fn stretch(&self) -> Duration {
        self.run.scaled(1.0 / self.draw.least_speed.share() - 1.0)
    }

    fn latest(&self, delay: Duration) -> Time {
        self.under_power_down + if self.is_fixed { Duration::ZERO } else { delay }
    }
}

fn whole(thousandths: u64) -> f64 {
    thousandths as f64 / Resources::WHOLE as f64
}

/// Each pool has one cap on cores and one on GPUs.
struct Partitions<'a> {
    pools: Pools,
    /// For each partition, the groups that have nodes in it.
    groups: Vec<Vec<&'a NodeGroup>>,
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
    least_speed: Speed,
    shares: [(usize, f64); 2],
}

impl<'a> Partitions<'a> {
    fn of(cluster: &'a Cluster) -> Partitions<'a> {
        let groups = (cluster.partitions.iter()).map(|own| {
            groups_in(cluster, &own.nodes)
                .map(|(_, group, _)| group)
                .collect()
        });
        Partitions {
            pools: Pools::of(cluster),
            groups: groups.collect(),
            cluster,
        }
    }

    fn draw(&self, job: &LoggedJob, request: &Job) -> Draw {
        let partition = request.partition.0 as usize;
        let pool = self.pools.of_partition[partition];
        let groups = &self.groups[partition];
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
        let above_off = |group: &NodeGroup, nodes: f64| match job.measured_watts() {
            Some(own) => {
                let filled =
                    total.dominant_share(&group.capacity.with(Slot::MEMORY, Resources::UNLIMITED));
                (group.power.measured_above_idle(own, filled)
                    + group.power.of_waking() * nodes.max(filled))
                .0
            }
            None => group.power.above_off(Load::filling(nodes, gpus)).0,
        };
        let usual = &self.cluster.partitions[partition];
        let can_pause = request.pause_cost.or(usual.pause_cost).is_some();
        let least_speed = request
            .least_speed
            .or(usual.least_speed)
            .unwrap_or_default();
        // With pauses, the program moves work, which takes the least energy at some speed. Without, it
        // moves a run of the shortest length, which draws least at the lowest speed.
        let watts = |group: &NodeGroup| {
            let full = above_off(group, nodes(group));
            let load = Load::filling(nodes(group), gpus);
            let slowing = group.power.slowing(load);
            let work = full - (group.power.of_waking() * nodes(group)).0;
            let scale = work.max(0.0) / group.power.above_idle(load).0.max(f64::MIN_POSITIVE);
            let at = |speed: Speed| {
                let saved = slowing.saved_at(speed).0;
                let draw = if saved > 0.0 {
                    full - scale * saved
                } else {
                    full
                };
                draw / if can_pause { speed.share() } else { 1.0 }
            };
            slowing
                .curve
                .speeds(least_speed)
                .into_iter()
                .map(at)
                .fold(full, f64::min)
        };
        let least = |of: &dyn Fn(&NodeGroup) -> f64| {
            fitting()
                .map(|group| of(group))
                .reduce(f64::min)
                .unwrap_or(0.0)
        };
        let share =
            |slot: Slot| total[slot] as f64 / self.pools.capacities[pool][slot].max(1) as f64;
        let most =
            |of: &dyn Fn(&NodeGroup) -> f64| fitting().map(|group| of(group)).fold(0.0, f64::max);
        let alone = f64::from(tasks.count);
        Draw {
            least_watts: least(&watts),
            most_watts: most(&|group| above_off(group, alone)),
            idle_watts: most(&|group| alone * group.power.of_waking().0),
            rent_per_hour: least(&|group| nodes(group) * group.price_per_hour),
            can_pause,
            least_speed,
            shares: [
                (2 * pool, share(Slot::CPU)),
                (2 * pool + 1, share(Slot::GPU)),
            ],
        }
    }
}
