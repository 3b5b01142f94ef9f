//! The Lagrangian dual of a time-indexed linear program.
//!
//! Each job is a mix of starts within its window, and each cell of time caps the use of each
//! resource. Give every cap a price of at least zero. Then the sum of every job's cheapest start,
//! less the worth of all caps, is a lower bound. So the search for good prices can make the bound
//! loose, but never wrong.

use std::ops::{Range, RangeInclusive};

use rayon::prelude::*;
use smallvec::{SmallVec, smallvec};

use super::cells::Cells;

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
pub(super) struct Choice {
    pub(super) cost: f64,
    pub(super) runs: SmallVec<[Range<f64>; 4]>,
}

/// A value that is constant within each cell, and zero after the last.
struct Integral {
    values: Vec<f64>,
    /// Up to the start of each cell.
    sums: Vec<f64>,
}

impl Integral {
    fn of(values: &[f64]) -> Integral {
        let values = [values, &[0.0]].concat();
        let sums = values
            .iter()
            .scan(0.0, |sum, value| Some(std::mem::replace(sum, *sum + value)));
        Integral {
            sums: sums.collect(),
            values,
        }
    }

    fn until(&self, time: f64) -> f64 {
        let cell = (time as u32).min(self.values.len() as u32 - 1);
        self.sums[cell as usize] + self.values[cell as usize] * (time - f64::from(cell))
    }

    /// Adds `weight` times its values from the cell `first` on.
    fn add_to(&self, costs: &mut [f64], first: usize, weight: f64) {
        let values = self.values.get(first..).unwrap_or_default();
        for (cost, value) in costs.iter_mut().zip(values) {
            *cost += weight * value;
        }
    }
}

impl Job {
    fn used_shares(&self) -> impl Iterator<Item = (usize, f64)> {
        self.shares.into_iter().filter(|&(_, share)| share > 0.0)
    }

    fn cheapest(&self, prices: &Integral, tolls: &[Integral], cells: &mut Cells) -> Choice {
        let [(one, of_one), (other, of_other)] = self.shares;
        if self.can_pause {
            let window = *self.starts.start()..self.starts.end() + self.length;
            let first = window.start as usize;
            let costs = cells.begin(window);
            prices.add_to(costs, first, self.watts);
            for (resource, share) in self.used_shares() {
                tolls[resource].add_to(costs, first, share);
            }
            return cells.cheapest(self.length);
        }
        self.cheapest_start(|time| {
            let second = if of_other > 0.0 {
                of_other * tolls[other].until(time)
            } else {
                0.0
            };
            self.watts * prices.until(time) + of_one * tolls[one].until(time) + second
        })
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
                .map_init(Cells::default, |cells, job| {
                    job.cheapest(&prices, &integrals, cells)
                })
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
        let mut cells = Cells::default();
        self.jobs
            .iter()
            .map(|job| job.cheapest(&prices, &tolls, &mut cells).cost)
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
            for (resource, share) in job.used_shares() {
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
            for (time, sign) in [(run.start, 1.0), (run.end, -1.0)] {
                // `fract` would call the C library.
                let fraction = time - f64::from(time as u32);
                let cell = (time as u32 as usize).min(self.prices.len());
                for (resource, share) in job.used_shares() {
                    changes[resource][cell] += sign * share * (1.0 - fraction);
                    changes[resource][cell + 1] += sign * share * fraction;
                }
            }
        }
        for changes in &mut changes {
            (1..changes.len()).for_each(|cell| changes[cell] += changes[cell - 1]);
        }
        changes
    }
}
