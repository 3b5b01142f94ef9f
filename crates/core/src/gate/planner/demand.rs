//! What a start would add to the month's charge on peak demand.

use std::collections::VecDeque;
use std::ops::Range;

use ebbtide_energy::{Duration, Rates, Time};
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use super::run_times::spread;

/// A month is expected to reach this share of the last one's peak anyway, so staying below that
/// gains nothing.
const PEAK_RECURS: f64 = 0.5;
const STEPS_PER_HOUR: f64 = 4.0;

/// Watts are those that jobs add to the site's draw, as means over a quarter hour.
#[derive(Debug)]
pub(super) struct Demand {
    /// The charge for a watt, in the units of a price times watt-hours.
    charge: f64,
    zone: TimeZone,
    /// With every node busy. Jobs that are planned beyond it only queue.
    ceiling: f64,
    /// For each quarter hour from the start of the present hour.
    planned: Vec<f64>,
    /// What the month will be charged for in any case.
    peak: f64,
    month: Range<Time>,
    highest_this_month: f64,
    running: f64,
    measured_until: Time,
    /// The mean of the present quarter hour, as far as it has gone.
    measured: f64,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub(super) struct DemandMemory {
    peak: f64,
    highest_this_month: f64,
    measured: f64,
    measured_ago: Duration,
}

impl Demand {
    pub(super) fn new(
        rates: &Rates,
        zone: &TimeZone,
        ceiling: f64,
        hours: usize,
        now: Time,
    ) -> Demand {
        Demand {
            charge: rates.demand_charge * 1000.0,
            zone: zone.clone(),
            ceiling,
            planned: vec![0.0; hours * STEPS_PER_HOUR as usize],
            peak: 0.0,
            month: Rates::month_of(now, zone),
            highest_this_month: 0.0,
            running: 0.0,
            measured_until: now,
            measured: 0.0,
        }
    }

    pub(super) fn memory(&self, now: Time) -> DemandMemory {
        DemandMemory {
            peak: self.peak,
            highest_this_month: self.highest_this_month,
            measured: self.measured,
            measured_ago: now - self.measured_until,
        }
    }

    pub(super) fn recall(&mut self, memory: &DemandMemory, then: Time) {
        self.peak = memory.peak;
        self.highest_this_month = memory.highest_this_month;
        self.measured = memory.measured;
        self.measured_until = then - memory.measured_ago;
        self.month = Rates::month_of(self.measured_until, &self.zone);
    }

    /// A job has started or stopped, as of the time last measured.
    pub(super) fn change(&mut self, watts: f64) {
        self.running += watts;
    }

    pub(super) fn measure_until(&mut self, now: Time) {
        while self.measured_until < now {
            let step_end = self.measured_until.floor(Rates::STEP) + Rates::STEP;
            let end = step_end.min(now);
            self.measured += self.running * (end - self.measured_until).as_hours() * STEPS_PER_HOUR;
            self.measured_until = end;
            self.highest_this_month = self.highest_this_month.max(self.measured);
            self.peak = self.peak.max(self.measured);
            if end == step_end {
                self.measured = 0.0;
            }
            if end >= self.month.end {
                self.peak = PEAK_RECURS * std::mem::take(&mut self.highest_this_month);
                self.month = Rates::month_of(end, &self.zone);
            }
        }
    }

    pub(super) fn forget_plans(&mut self) {
        self.planned.fill(0.0);
    }

    /// Adds a job that starts `start` hours into the plan.
    pub(super) fn book(&mut self, start: f64, hours: f64, watts: f64) {
        spread(
            &mut self.planned,
            start * STEPS_PER_HOUR,
            (start + hours) * STEPS_PER_HOUR,
            watts,
        );
    }

    /// What a job of this draw and length would add to the charge, by when it starts, in hours into
    /// the plan.
    pub(super) fn cost_by_start(&self, watts: f64, hours: f64) -> impl Fn(f64) -> f64 {
        let steps = hours * STEPS_PER_HOUR;
        let charged = self
            .planned
            .iter()
            .fold(self.peak, |peak, &planned| peak.max(planned));
        let highest = highest_ahead(&self.planned, steps.ceil().max(1.0) as usize);
        move |start| {
            let others = highest
                .get((start * STEPS_PER_HOUR) as usize)
                .copied()
                .unwrap_or(0.0);
            self.charge * ((others + watts * steps.min(1.0)).min(self.ceiling) - charged).max(0.0)
        }
    }
}

/// For each value, the highest among it and the `window - 1` after it.
fn highest_ahead(values: &[f64], window: usize) -> Vec<f64> {
    let mut highest = vec![0.0; values.len()];
    let mut candidates = VecDeque::<usize>::new();
    for (index, &value) in values.iter().enumerate().rev() {
        while candidates
            .back()
            .is_some_and(|&later| values[later] <= value)
        {
            candidates.pop_back();
        }
        candidates.push_back(index);
        if candidates[0] - index >= window {
            candidates.pop_front();
        }
        highest[index] = values[candidates[0]];
    }
    highest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_start_meets_the_highest_value_within_its_length() {
        assert_eq!(
            highest_ahead(&[1.0, 0.0, 0.0, 5.0, 2.0, 3.0], 2),
            [1.0, 0.0, 5.0, 5.0, 3.0, 3.0]
        );
    }
}
