//! Estimates what each start of a job would cost, from the expected load alone.

use ebbtide_energy::Time;

use super::demand::Demand;
use super::load::Load;
use super::own_power::OwnPower;
use super::prices::{Bill, Outlook};
use super::tracked::LONGEST_WEIGHED;
use super::{Footprint, PlannerConfig, Tracked};

/// An hour of any job's wait costs this share of the mean job's energy bill,
const JOB_WAIT_COST: f64 = 0.003;
/// plus this share of its own. Small jobs therefore start at once, and the few large ones that hold
/// most of the energy are moved.
const WORK_WAIT_COST: f64 = 0.008;
/// The share of the delay that is left for queueing after the release,
const QUEUEING_SHARE: f64 = 0.25;
/// or this much if rollouts will see that queueing,
const REHEARSED_QUEUEING_SHARE: f64 = 0.06;
/// and how much more for a job that needs the whole pool.
const WIDE_QUEUEING_SHARE: f64 = 0.1;
/// The least gain that is worth a hold, as a share of the job's bill.
const LEAST_GAIN: f64 = 0.00047;
/// A hold uses up delay that a job might have paused for. It counts for this share of that, since
/// it spares the job a peak too.
const DELAY_USED: f64 = 0.5;
/// An hour that a saturated pool loses costs this many hours of its usual energy, so only a spike
/// is worth one.
const LOST_HOUR: f64 = 2.0;

#[derive(Clone, Copy)]
pub(super) struct Choice<'a> {
    pub(super) now: Time,
    /// The start of the present hour, where `outlook` and `load` begin.
    pub(super) hour: Time,
    pub(super) config: &'a PlannerConfig,
    pub(super) outlook: &'a Outlook,
    pub(super) load: &'a Load,
    pub(super) demand: Option<&'a Demand>,
    pub(super) own_power: Option<&'a OwnPower>,
}

/// A time at which a job could start.
#[derive(Clone, Copy, Debug)]
pub(super) struct Start {
    /// `None` is now.
    pub(super) time: Option<Time>,
    /// Of its energy and its wait.
    pub(super) estimate: f64,
    /// What a model of the queue does not see: a higher peak, nodes that sleep and boot again, and lost hours,
    /// less what the site's own power gives.
    pub(super) surcharge: f64,
}

impl Start {
    pub(super) fn cost(&self) -> f64 {
        self.estimate + self.surcharge
    }

    /// The earliest of the cheapest.
    pub(super) fn cheapest(starts: &[Start]) -> Option<&Start> {
        starts
            .iter()
            .min_by(|one, other| one.cost().total_cmp(&other.cost()))
    }
}

impl Choice<'_> {
    /// What it costs that `jobs` wait for an hour with `watt_hours` of work, in watt-hours at the
    /// usual price.
    pub(super) fn wait_watts(&self, watt_hours: f64, jobs: f64) -> f64 {
        let normal =
            JOB_WAIT_COST * jobs * self.load.mean_watt_hours() + WORK_WAIT_COST * watt_hours;
        self.config.patience.price_of_waiting() * normal
    }

    /// What it costs that the job's room stands unused for an hour, if that hour is lost for good.
    pub(super) fn cost_of_saturation(&self, footprint: &Footprint) -> f64 {
        match self.load.saturation.is_reached() {
            true => LOST_HOUR * self.outlook.usual_level * footprint.watts,
            false => 0.0,
        }
    }

    /// Now and each later step of the prices, or nothing if the job cannot be worth holding.
    pub(super) fn starts(&self, job: &Tracked) -> Vec<Start> {
        let Choice {
            now, hour, outlook, ..
        } = *self;
        let footprint = &job.footprint;
        let watt_hours = job.watt_hours();
        let wait_watts = self.wait_watts(watt_hours.min(footprint.watts * LONGEST_WEIGHED), 1.0);
        let queueing = if job.is_rolled_out {
            REHEARSED_QUEUEING_SHARE
        } else {
            QUEUEING_SHARE
        };
        let latest = job.submitted
            + job
                .max_delay
                .scaled(1.0 - queueing - WIDE_QUEUEING_SHARE * footprint.share);
        let step = outlook.step();
        let earliest = (now + footprint.boot).floor(step) + step;
        if earliest > latest
            || wait_watts >= watt_hours && self.demand.is_none()
            || watt_hours <= 0.0
        {
            return Vec::new();
        }

        let spare = (job.submitted + job.max_delay - now).as_hours();
        let pausing = self.pausing(job, &job.samples, spare, 0);
        let marginal = self.load.marginal_prices(outlook);
        let bill = match &pausing {
            Some(pausing) => pausing.bill(marginal, outlook),
            None => Bill::new(marginal, outlook),
        };
        let mut hourly_surcharge = pausing.map_or(0.0, |own| DELAY_USED * own.worth_of_delay);
        if self.load.saturation.is_reached() {
            hourly_surcharge += self.config.worth_of(footprint);
        }
        if self.load.saturation.forbids_holds(outlook) {
            hourly_surcharge += self.cost_of_saturation(footprint);
        }
        let peak_cost = self
            .demand
            .map(|demand| demand.cost_by_start(footprint.watts, job.long_run()));
        let own_gain = self.own_power.map(|own| own.gain_by_start(job));
        let hold_cost = outlook.level * (LEAST_GAIN * watt_hours + footprint.nap_watt_hours);
        let start = |time: Option<Time>| {
            let hours = (time.unwrap_or(now) - hour).as_hours();
            Start {
                time,
                estimate: job.cost(&bill, hours) + outlook.level * wait_watts * hours,
                surcharge: peak_cost.as_ref().map_or(0.0, |cost| cost(hours))
                    + time.map_or(0.0, |_| hold_cost)
                    + hourly_surcharge * hours
                    - own_gain.as_ref().map_or(0.0, |gain| gain(hours)),
            }
        };
        let later =
            (0..=(latest - earliest).whole(step)).map(|steps| Some(earliest + step * steps));
        [None].into_iter().chain(later).map(start).collect()
    }
}
