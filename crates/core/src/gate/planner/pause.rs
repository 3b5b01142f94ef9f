//! Which price peaks a job should sit out or run slowly through, and what that does to the cost of
//! its start.
//!
//! A job has only so much delay, so an hour of it is worth what it could gain at the least of the
//! peaks that are still ahead. That gives each job a price above which it pauses.

use ebbtide_energy::{Duration, Speed, Time};

use super::Tracked;
use super::choice::Choice;
use super::prices::{Bill, Outlook, mean_of};
use super::run_times::{SAMPLES, Samples};

/// The peaks are ranked within each of these times from now, in hours.
const SPANS: [f64; 10] = [4.0, 8.0, 16.0, 24.0, 36.0, 48.0, 72.0, 120.0, 240.0, 480.0];
/// The peak is certain and the price at the job's end is not, so that counts as higher by this
/// share of the spread.
const CAUTION: f64 = 0.5;
/// A later end also leaves gaps in a full pool, which cost about this share of the job's usual energy.
const GAPS: f64 = 0.25;
/// A job may end before the peaks that it saves its delay for, so they count for this share.
const LATER_PEAKS: f64 = 0.7;
/// A job that holds up the whole pool holds up each queued job, and this many in all for each of
/// those, since more arrive before the queue is cleared.
const HELD_UP_FOR_EACH_QUEUED: f64 = 4.0;

/// The coming prices, dearest first.
#[derive(Debug, Default)]
pub(super) struct Peaks {
    /// For each of [`SPANS`].
    ranked: Vec<Vec<f64>>,
}

impl Peaks {
    /// Past the outlook, prices are taken to vary as they do within it.
    pub(super) fn of(outlook: &Outlook) -> Peaks {
        let rank = |hours: f64| {
            let prices = outlook.prices.iter().copied().cycle();
            let mut prices: Vec<f64> = prices
                .take(hours as usize * outlook.steps_per_hour)
                .collect();
            prices.sort_unstable_by(|one, other| other.total_cmp(one));
            prices
        };
        Peaks {
            ranked: SPANS.into_iter().map(rank).collect(),
        }
    }

    /// The price that is passed in `spare` of the next `hours`.
    fn passed_in(&self, spare: f64, hours: f64) -> f64 {
        let index = SPANS.partition_point(|&span| span < hours);
        let prices = &self.ranked[index.min(SPANS.len() - 1)];
        let price = prices.get((prices.len() as f64 * spare / hours) as usize);
        price.copied().unwrap_or(f64::NEG_INFINITY)
    }
}

/// How a job stands to pauses.
pub(super) struct Pausing {
    /// It sits out any higher price.
    threshold: f64,
    /// What an hour of its delay could gain there.
    pub(super) worth_of_delay: f64,
    /// The share of its draw that stops.
    stops: f64,
}

impl Pausing {
    /// What work costs at these prices, if it is put off wherever that pays.
    pub(super) fn bill(&self, mut prices: Vec<f64>, outlook: &Outlook) -> Bill {
        prices
            .iter_mut()
            .for_each(|price| *price = self.capped(*price));
        Bill::of_steps(prices, self.usual(outlook), outlook.steps_per_hour)
    }

    fn usual(&self, outlook: &Outlook) -> f64 {
        mean_of(outlook.prices.iter().map(|&price| self.capped(price)))
    }

    fn capped(&self, price: f64) -> f64 {
        price - self.stops * (price - self.threshold).max(0.0)
    }
}

/// The running jobs' common lot at one instant.
pub(super) struct Running {
    /// What more work would cost in each step.
    pub(super) marginal: Vec<f64>,
    /// How many jobs wait for room.
    pub(super) queued: usize,
}

impl Choice<'_> {
    /// For a job with one of `left` hours ahead of it, and `spare` to pause. `None` if it cannot.
    pub(super) fn pausing(
        &self,
        job: &Tracked,
        left: &Samples,
        spare: f64,
        queued: usize,
    ) -> Option<Pausing> {
        let footprint = &job.footprint;
        if job.pause_cost.is_none() || footprint.work_watts <= 0.0 || spare <= 0.0 {
            return None;
        }
        let stops = footprint.work_watts / footprint.watts;
        let waiting = self.cost_of_ending_later(job, queued) / footprint.watts;
        let mut pausing = Pausing {
            threshold: (self.outlook.mean + waiting) / stops,
            worth_of_delay: 0.0,
            stops,
        };
        // The hour that is made up is cheaper if it may be paused in its turn.
        for _ in 0..2 {
            pausing.threshold = (pausing.usual(self.outlook) + waiting) / stops;
        }
        let peaks = self.outlook.peaks();
        let rationed = left.iter().map(|&hours| peaks.passed_in(spare, hours));
        let above =
            LATER_PEAKS * mean_of(rationed.map(|price| (price - pausing.threshold).max(0.0)));
        pausing.threshold += above;
        pausing.worth_of_delay = above * footprint.work_watts;
        Some(pausing)
    }

    /// Of an hour for which it holds its nodes longer, beside their energy.
    fn cost_of_ending_later(&self, job: &Tracked, queued: usize) -> f64 {
        let footprint = &job.footprint;
        let jobs = 1.0 + HELD_UP_FOR_EACH_QUEUED * footprint.share * queued as f64;
        self.outlook.usual_level * self.wait_watts(0.0, jobs)
            + CAUTION * self.outlook.spread * footprint.watts
            + GAPS * self.outlook.usual_level * footprint.watts
            + self.cost_of_saturation(footprint)
            + self.config.worth_of(footprint)
    }

    /// Until when the job is best paused, if at all.
    pub(super) fn pause(&self, job: &Tracked, pool: &Running) -> Option<Time> {
        let Choice {
            now, hour, outlook, ..
        } = *self;
        let footprint = &job.footprint;
        let cost = job.pause_cost?;
        let spare = job.spare_delay()? - cost;
        let step = outlook.step();
        let left = job.hours_left(now);
        if job.paused_until > now || spare < step || left[SAMPLES - 1] <= 0.0 {
            return None;
        }
        let pausing = self.pausing(job, &left, spare.as_hours(), pool.queued)?;

        // It keeps its room, so it gains the bare price now. But it then needs room later, where
        // that may be short.
        let later = pausing.bill(pool.marginal.clone(), outlook);
        let waiting = self.cost_of_ending_later(job, pool.queued) + pausing.worth_of_delay;
        let making_up = |lost: Duration| {
            let hours = lost.as_hours();
            footprint.watts * self.at_its_end(&later, &left, hours) + waiting * hours
        };
        let least = making_up(Duration::HOUR) / footprint.work_watts;
        let mut from = now;
        let mut saved = 0.0;
        let mut best = (0.0, None);
        for &price in &outlook.prices[(now - hour).whole(step) as usize..] {
            let until = from.floor(step) + step;
            if price < least || until - now > spare {
                break;
            }
            saved += footprint.work_watts * price * (until - from).as_hours();
            from = until;
            let gain = saved - making_up(until - now + cost);
            if gain > best.0 {
                best = (gain, Some(until));
            }
        }
        best.1
    }

    /// The speed at which the job's work costs least in the present step.
    pub(super) fn speed(&self, job: &Tracked, pool: &Running) -> Speed {
        let Choice {
            now, hour, outlook, ..
        } = *self;
        let footprint = &job.footprint;
        let price = outlook.prices[(now - hour).whole(outlook.step()) as usize];
        let later = Bill::new(pool.marginal.clone(), outlook);
        let end_price = self.at_its_end(&later, &job.hours_left(now), 1.0);
        let waiting = outlook.usual_level
            * self.wait_watts(0.0, 1.0 + footprint.share * pool.queued as f64)
            + self.config.worth_of(footprint);
        // What it loses now it makes up at its usual speed.
        let usual = footprint.gears.thriftiest(job.least_speed, footprint.watts);
        let usual_watts = footprint.watts - footprint.gears.saved_at(usual);
        let making_up = (usual_watts * end_price + waiting) / usual.share();
        footprint.gears.best(job.least_speed, |speed, saved| {
            speed.slowdown() * making_up - saved * price
        })
    }

    /// What a watt costs for so many hours after a job would have ended.
    fn at_its_end(&self, bill: &Bill, left: &Samples, hours: f64) -> f64 {
        let present = (self.now - self.hour).as_hours();
        mean_of(
            left.iter()
                .map(|left| bill.between(present + left, present + left + hours)),
        )
    }
}
