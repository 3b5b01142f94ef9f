//! Picks the cheapest cells of time for a job that can pause.

use std::ops::Range;

use smallvec::SmallVec;

use super::dual::Choice;

/// With more whole cells to take than this, a selection beats finding each in turn.
const FEW: usize = 3;

/// The cells of one job's window. It keeps its buffers from one job to the next.
#[derive(Default)]
pub(super) struct Cells {
    window: Range<f64>,
    costs: Vec<f64>,
    /// For how much of each the job runs.
    taken: Vec<f64>,
    ranked: Vec<i64>,
}

impl Cells {
    /// Returns what each cell costs that the window touches, to be filled in.
    pub(super) fn begin(&mut self, window: Range<f64>) -> &mut [f64] {
        let count = window.end as usize - window.start as usize + 1;
        self.window = window;
        self.costs.clear();
        self.costs.resize(count, 0.0);
        &mut self.costs
    }

    /// The cheapest `length` of the window. Of equal cells it takes the earlier.
    pub(super) fn cheapest(&mut self, length: f64) -> Choice {
        let first = self.window.start as u32;
        let window = self.window.clone();
        let part = |position: usize| {
            let start = f64::from(first + position as u32);
            let end = lesser(window.end, start + 1.0);
            if position == 0 {
                window.start..end
            } else {
                start..end
            }
        };
        let whole = (length as usize).min(self.costs.len() - 1);
        if whole > FEW {
            return self.many(length, whole, part);
        }
        let mut choice = Choice {
            cost: 0.0,
            runs: SmallVec::new(),
        };
        let mut left = length;
        while left > 0.0
            && let Some((position, cost)) = self.take_cheapest()
        {
            let cell = part(position);
            let taken = left.min(cell.end - cell.start);
            left -= taken;
            choice.cost += cost * taken;
            choice.runs.push(cell.start..cell.start + taken);
        }
        choice
    }

    fn many(&mut self, length: f64, whole: usize, part: impl Fn(usize) -> Range<f64>) -> Choice {
        self.ranked.clear();
        self.ranked
            .extend(self.costs.iter().map(|&cost| rank(cost)));
        let dearest = *self.ranked.select_nth_unstable(whole - 1).1;
        let mut equal = self.ranked[..whole]
            .iter()
            .filter(|&&own| own == dearest)
            .count();
        let mut total = 0.0;
        let mut left = length;
        self.taken.clear();
        self.taken.resize(self.costs.len(), 1.0);
        for edge in [0, self.costs.len() - 1] {
            self.taken[edge] = part(edge).end - part(edge).start;
        }
        for (cost, taken) in self.costs.iter_mut().zip(&mut self.taken) {
            let is_equal = (rank(*cost) == dearest) & (equal > 0);
            equal -= usize::from(is_equal);
            if is_equal | (rank(*cost) < dearest) {
                total += *cost * *taken;
                left -= *taken;
                *cost = f64::INFINITY;
            } else {
                *taken = 0.0;
            }
        }
        // The window's first and last cells are short, so a few more may be needed.
        while left > 0.0
            && let Some((position, cost)) = self.take_cheapest()
        {
            let cell = part(position);
            self.taken[position] = left.min(cell.end - cell.start);
            left -= self.taken[position];
            total += cost * self.taken[position];
        }
        let mut runs = SmallVec::<[Range<f64>; 4]>::new();
        for (position, &taken) in self
            .taken
            .iter()
            .enumerate()
            .filter(|(_, taken)| **taken > 0.0)
        {
            let start = part(position).start;
            match runs.last_mut() {
                Some(last) if last.end == start => last.end = start + taken,
                _ => runs.push(start..start + taken),
            }
        }
        Choice { cost: total, runs }
    }

    /// Its position and its cost. It is not offered again.
    fn take_cheapest(&mut self) -> Option<(usize, f64)> {
        // Four at a time, since each comparison would otherwise wait for the last.
        let (fours, rest) = self.costs.as_chunks::<4>();
        let leasts = fours.iter().fold([f64::INFINITY; 4], |leasts, four| {
            std::array::from_fn(|lane| lesser(leasts[lane], four[lane]))
        });
        let least = leasts
            .iter()
            .chain(rest)
            .copied()
            .fold(f64::INFINITY, lesser);
        let position = self
            .costs
            .iter()
            .position(|&cost| cost == least)
            .filter(|_| least.is_finite())?;
        self.costs[position] = f64::INFINITY;
        Some((position, least))
    }
}

/// Unlike `f64::min`, it is one instruction.
fn lesser(one: f64, other: f64) -> f64 {
    if other < one { other } else { one }
}

/// Sorts as the costs do, and whole numbers compare faster.
fn rank(cost: f64) -> i64 {
    let bits = cost.to_bits() as i64;
    if bits < 0 { bits ^ i64::MAX } else { bits }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cheapest(window: Range<f64>, costs: &[f64], length: f64) -> (f64, Vec<(f64, f64)>) {
        let mut cells = Cells::default();
        cells.begin(window).copy_from_slice(costs);
        let choice = cells.cheapest(length);
        (
            choice.cost,
            choice.runs.iter().map(|run| (run.start, run.end)).collect(),
        )
    }

    #[test]
    fn a_short_job_takes_what_the_window_has_of_the_cheapest_cell_and_then_the_next() {
        let choice = cheapest(2.5..5.5, &[-4.0, 9.0, 2.0, 7.0], 1.0);
        assert_eq!(choice, (-1.0, vec![(2.5, 3.0), (4.0, 4.5)]));
    }

    #[test]
    fn a_long_job_leaves_out_the_dearest_cells_and_of_equals_the_later() {
        let costs = [-2.0, 3.0, 9.0, 3.0, -1.0, 3.0, 3.0, 1.0];
        let choice = cheapest(0.5..7.5, &costs, 4.5);
        assert_eq!(choice, (6.0, vec![(0.5, 2.0), (3.0, 5.5), (7.0, 7.5)]));
    }
}
