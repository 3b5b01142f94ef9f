//! Weighs starting a job now against each later start.

use super::Tracked;
use super::demand::Demand;
use super::load::Load;
use super::prices::Outlook;
use super::run_times::SAMPLES;
use crate::{Duration, Time};

/// An hour of any job's wait costs this share of the mean job's energy bill,
const JOB_WAIT_COST: f64 = 0.00548;
/// plus this share of its own. Small jobs therefore start at once, and the few large ones that hold
/// most of the energy are moved.
const WORK_WAIT_COST: f64 = 0.00295;
/// The share of the delay that is left for queueing after the release,
const QUEUEING_SHARE: f64 = 0.104;
/// and how much more for a job that needs the whole pool.
const WIDE_QUEUEING_SHARE: f64 = 0.158;
/// The least gain that is worth a hold, as a share of the job's bill.
const LEAST_GAIN: f64 = 0.00047;

pub(super) struct Choice<'a> {
    pub(super) now: Time,
    /// The start of the present hour, where `outlook` and `load` begin.
    pub(super) hour: Time,
    pub(super) max_delay: Duration,
    pub(super) outlook: &'a Outlook,
    pub(super) load: &'a Load,
    pub(super) demand: Option<&'a Demand>,
}

impl Choice<'_> {
    /// The start with the least expected cost, or `None` if that is now.
    pub(super) fn later_start(&self, job: &Tracked, submitted: Time) -> Option<Time> {
        let Choice { now, hour, outlook, .. } = *self;
        let (footprint, watt_hours) = (&job.footprint, job.watt_hours());
        let patience = 1.0 - QUEUEING_SHARE - WIDE_QUEUEING_SHARE * footprint.share;
        let latest = submitted + self.max_delay.scaled(patience);
        let step = Duration::from_seconds(3600 / outlook.steps_per_hour as i64);
        let earliest = (now + footprint.boot).floor(step) + step;
        let wait_watts = JOB_WAIT_COST * self.load.mean_watt_hours() + WORK_WAIT_COST * watt_hours;
        if earliest > latest || wait_watts >= watt_hours && self.demand.is_none() || watt_hours <= 0.0 {
            return None;
        }

        let bill = Bill::new(self.load.marginal_prices(outlook), outlook);
        let peak_cost = self.demand.map(|demand| demand.cost_by_start(footprint.watts, job.long_run()));
        let energy_cost = |start: Time| {
            let start = (start - hour).as_hours();
            let ends: f64 = job.samples.iter().map(|run| bill.until(start + run)).sum();
            footprint.watts * (ends / SAMPLES as f64 - bill.until(start))
                + peak_cost.as_ref().map_or(0.0, |cost| cost(start))
        };
        let hold_cost = outlook.level * (LEAST_GAIN * watt_hours + footprint.nap_watt_hours);
        let (mut best, mut least) = (None, energy_cost(now) - hold_cost);
        let mut start = earliest;
        while start <= latest {
            let cost = energy_cost(start) + outlook.level * wait_watts * (start - now).as_hours();
            if cost < least {
                (best, least) = (Some(start), cost);
            }
            start = start + step;
        }
        best
    }
}

/// What one watt costs from the start of the present hour.
struct Bill {
    /// For each step, the cost up to its start and its own price. The last goes on for ever.
    steps: Vec<(f64, f64)>,
    steps_per_hour: f64,
}

impl Bill {
    fn new(prices: Vec<f64>, outlook: &Outlook) -> Bill {
        let steps_per_hour = outlook.steps_per_hour as f64;
        let mut paid = 0.0;
        let steps = prices.into_iter().chain([outlook.mean]).map(|price| {
            let (before, cost) = (paid, price / steps_per_hour);
            paid += cost;
            (before, cost)
        });
        Bill { steps: steps.collect(), steps_per_hour }
    }

    fn until(&self, hours: f64) -> f64 {
        let position = hours * self.steps_per_hour;
        let step = (position as usize).min(self.steps.len() - 1);
        let (before, cost) = self.steps[step];
        before + cost * (position - step as f64)
    }
}
