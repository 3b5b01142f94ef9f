//! The Lagrangian dual of a time-indexed linear program.
//!
//! Each job is a mix of starts within its window, and each cell of time caps the use of each
//! resource. Give every cap a price of at least zero. Then the sum of every job's cheapest start,
//! less the worth of all caps, is a lower bound. So the search for good prices can make the bound
//! loose, but never wrong.

use std::ops::{Range, RangeInclusive};

use rayon::prelude::*;
use smallvec::{SmallVec, smallvec};

const ITERATIONS: usize = 1200;
/// The first and the last step, as shares of the spread of the prices. Those between fall
/// geometrically.
const STEPS: [f64; 2] = [0.3, 0.002];
/// The weight of the latest excess in the running mean that gives the direction. Alone, it would
/// only zigzag.
const DEFLECTION: f64 = 0.3;

/// Times count in cells from the first.
pub(super) struct Program {
    /// For each cell, what a watt costs that a job draws throughout it.
    pub(super) prices: Vec<f64>,
    /// How many capped resources there are. Each has a capacity of 1 in every cell.
    pub(super) resources: usize,
    pub(super) jobs: Vec<Job>,
}

pub(super) struct Job {
    pub(super) starts: RangeInclusive<f64>,
    pub(super) length: f64,
    /// Then it runs at any times between its first start and its last end.
    pub(super) can_pause: bool,
    pub(super) watts: f64,
    /// Its share of two resources, by their numbers.
    pub(super) shares: [(usize, f64); 2],
}

/// When a job runs, and what that costs with the tolls.
struct Choice {
    cost: f64,
    runs: SmallVec<[Range<f64>; 1]>,
}

/// The integral of a value that is constant within each cell.
struct Integral(Vec<(f64, f64)>);

impl Integral {
    fn of(values: &[f64]) -> Integral {
        let mut sum = 0.0;
        Integral(
            values
                .iter()
                .chain([&0.0])
                .map(|&value| {
                    let before = sum;
                    sum += value;
                    (before, value)
                })
                .collect(),
        )
    }

    fn until(&self, time: f64) -> f64 {
        let cell = (time as usize).min(self.0.len() - 1);
        self.0[cell].0 + self.0[cell].1 * (time - cell as f64)
    }
}

impl Job {
    fn cheapest(&self, prices: &Integral, tolls: &[Integral]) -> Choice {
        let [(one, of_one), (other, of_other)] = self.shares;
        let until = |time: f64| {
            let second = if of_other > 0.0 {
                of_other * tolls[other].until(time)
            } else {
                0.0
            };
            self.watts * prices.until(time) + of_one * tolls[one].until(time) + second
        };
        if self.can_pause {
            self.cheapest_cells(until)
        } else {
            self.cheapest_start(until)
        }
    }

    fn cheapest_cells(&self, until: impl Fn(f64) -> f64) -> Choice {
        let first = *self.starts.start();
        let end = self.starts.end() + self.length;
        let cell = |cell: f64| {
            (
                until(cell + 1.0) - until(cell),
                first.max(cell)..end.min(cell + 1.0),
            )
        };
        let mut cells: Vec<_> = (first as usize..=end as usize)
            .map(|index| cell(index as f64))
            .collect();
        // The cheapest are taken whole, so only the order of the rest matters.
        let by_cost = |one: &(f64, _), other: &(f64, _)| one.0.total_cmp(&other.0);
        let surely_taken = (self.length as usize).min(cells.len() - 1);
        cells
            .select_nth_unstable_by(surely_taken, by_cost)
            .2
            .sort_unstable_by(by_cost);
        let mut choice = Choice {
            cost: 0.0,
            runs: SmallVec::new(),
        };
        let mut left = self.length;
        for (price, cell) in cells {
            let taken = left.min(cell.end - cell.start);
            choice.cost += price * taken;
            left -= taken;
            if taken > 0.0 {
                choice.runs.push(cell.start..cell.start + taken);
            }
        }
        choice
    }

    /// The cost is linear between the starts at which the job begins or ends on the edge of a cell.
    fn cheapest_start(&self, until: impl Fn(f64) -> f64) -> Choice {
        let first = *self.starts.start();
        let last = *self.starts.end();
        let edges = |shift: f64| {
            ((first + shift).ceil() as i64..=(last + shift) as i64)
                .map(move |edge| edge as f64 - shift)
        };
        let starts = [first, last]
            .into_iter()
            .chain(edges(0.0))
            .chain(edges(self.length));
        let (cost, start) = starts.fold((f64::INFINITY, first), |best, start| {
            let cost = until(start + self.length) - until(start);
            if cost < best.0 { (cost, start) } else { best }
        });
        Choice {
            cost,
            runs: smallvec![start..start + self.length],
        }
    }
}

impl Program {
    /// The best of the bounds that it meets. The result does not depend on the number of threads.
    pub(super) fn lower_bound(&self) -> f64 {
        let cells = self.prices.len();
        let prices = Integral::of(&self.prices);
        let scales = self.scales();
        let mut tolls = vec![vec![0.0; cells]; self.resources];
        let mut directions = vec![vec![0.0; cells]; self.resources];
        let mut best = f64::NEG_INFINITY;
        for iteration in 0..ITERATIONS {
            let integrals: Vec<Integral> = tolls.iter().map(|tolls| Integral::of(tolls)).collect();
            let choices: Vec<Choice> = self
                .jobs
                .par_iter()
                .with_min_len(256)
                .map(|job| job.cheapest(&prices, &integrals))
                .collect();
            let worth: f64 = tolls.iter().flatten().sum();
            best = best.max(choices.iter().map(|choice| choice.cost).sum::<f64>() - worth);

            let step = STEPS[0] * (STEPS[1] / STEPS[0]).powf(iteration as f64 / ITERATIONS as f64);
            for (resource, loads) in self.loads(&choices).iter().enumerate() {
                for ((toll, direction), load) in tolls[resource]
                    .iter_mut()
                    .zip(&mut directions[resource])
                    .zip(loads)
                {
                    *direction += DEFLECTION * (load - 1.0 - *direction);
                    // All jobs of a day may pick one hour, and an excess that large would
                    // overshoot.
                    *toll = (*toll + step * scales[resource] * direction.min(4.0)).max(0.0);
                }
            }
            if iteration == 0 && tolls.iter().flatten().all(|&toll| toll == 0.0) {
                break;
            }
        }
        best
    }

    /// The cost if every job could have its cheapest start.
    pub(super) fn without_caps(&self) -> f64 {
        let prices = Integral::of(&self.prices);
        let tolls = Vec::from_iter((0..self.resources).map(|_| Integral::of(&[])));
        self.jobs
            .iter()
            .map(|job| job.cheapest(&prices, &tolls).cost)
            .sum()
    }

    /// For each resource, what the spread of the prices is worth to jobs that fill it for a cell.
    fn scales(&self) -> Vec<f64> {
        let mean = self.prices.iter().sum::<f64>() / self.prices.len() as f64;
        let spread = self
            .prices
            .iter()
            .map(|price| (price - mean).abs())
            .sum::<f64>()
            / self.prices.len() as f64;
        let mut sums = vec![(0.0, f64::MIN_POSITIVE); self.resources];
        for job in &self.jobs {
            for (resource, share) in job.shares.into_iter().filter(|&(_, share)| share > 0.0) {
                sums[resource] = (
                    sums[resource].0 + job.watts * job.length,
                    sums[resource].1 + share * job.length,
                );
            }
        }
        sums.into_iter()
            .map(|(watts, shares)| spread * watts / shares)
            .collect()
    }

    /// For each resource and cell.
    fn loads(&self, choices: &[Choice]) -> Vec<Vec<f64>> {
        let mut changes = vec![vec![0.0; self.prices.len() + 2]; self.resources];
        let runs = self
            .jobs
            .iter()
            .zip(choices)
            .flat_map(|(job, choice)| choice.runs.iter().map(move |run| (job, run)));
        for (job, run) in runs {
            for (resource, share) in job.shares {
                for (time, change) in [(run.start, share), (run.end, -share)] {
                    let cell = (time as usize).min(self.prices.len());
                    let changes = &mut changes[resource];
                    changes[cell] += change * (1.0 - time.fract());
                    changes[cell + 1] += change * time.fract();
                }
            }
        }
        for changes in &mut changes {
            (1..changes.len()).for_each(|cell| changes[cell] += changes[cell - 1]);
        }
        changes
    }
}
