//! Whether a running job should sit out the coming peak.

use ebbtide_energy::{Duration, Time};

use super::Tracked;
use super::choice::Choice;
use super::prices::Bill;
use super::run_times::SAMPLES;
use super::tracked::LONGEST_WEIGHED;

/// The peak is certain and the price at the job's end is not, so that counts as higher by this
/// share of the spread.
const CAUTION: f64 = 0.25;

impl Choice<'_> {
    /// Until when the job is best paused, if at all. `queued` jobs wait for room in its pool.
    pub(super) fn pause(&self, job: &Tracked, queued: usize) -> Option<Time> {
        let Choice {
            now, hour, outlook, ..
        } = *self;
        let footprint = &job.footprint;
        if job.paused_until > now {
            return None;
        }
        let cost = job.pause_cost?;
        // Pauses move `started` on, so this is what its wait and its earlier pauses have left.
        let spare = job.submitted + job.max_delay - job.started? - cost;
        let step = Duration::from_seconds(3600 / outlook.steps_per_hour as i64);
        let left = job.hours_left(now);
        let first = (now - hour).whole(step) as usize;
        let mean_left = left.iter().sum::<f64>() / SAMPLES as f64;
        if spare < step || mean_left <= 0.0 || footprint.work_watts <= 0.0 {
            return None;
        }

        // It keeps its room, so it gains the bare price now. But it then needs room later, where
        // that may be short.
        let prices = Bill::new(outlook.prices.clone(), outlook);
        let marginal = Bill::new(self.load.marginal_prices(outlook), outlook);
        let present = (now - hour).as_hours();
        let wait_watts = self.wait_watts(
            footprint.watts * mean_left.min(LONGEST_WEIGHED),
            1.0 + footprint.share * queued as f64,
        );
        let holding_on = |hours: f64| {
            let later = left
                .iter()
                .map(|left| marginal.between(present + left, present + left + hours));
            footprint.watts
                * (later.sum::<f64>() / SAMPLES as f64 + CAUTION * outlook.spread * hours)
                + outlook.level * wait_watts * hours
        };
        let change = |until: Time| {
            let saved = footprint.work_watts * prices.between(present, (until - hour).as_hours());
            holding_on((until - now + cost).as_hours()) - saved
        };
        let ahead = &outlook.prices[first..];
        let least = least_worth_a_pause(
            ahead,
            mean_left / step.as_hours(),
            spare.as_hours() / step.as_hours(),
        );
        let least = least.max(holding_on(1.0) / footprint.work_watts);
        let peak = (1..).zip(ahead).take_while(|&(_, &price)| price >= least);
        let ends = peak
            .map(|(steps, _)| now.floor(step) + step * steps)
            .take_while(|&end| end - now <= spare);
        let best = ends
            .map(|end| (change(end), end))
            .min_by(|one, other| one.0.total_cmp(&other.0));
        best.filter(|&(change, _)| change < 0.0).map(|(_, end)| end)
    }
}

/// A job with `left` steps to run and `spare` to pause keeps those for its dearest. Past the
/// outlook, prices are taken to vary as they do within it.
fn least_worth_a_pause(prices: &[f64], left: f64, spare: f64) -> f64 {
    let mut met = prices[..(left.ceil() as usize).clamp(1, prices.len())].to_vec();
    met.sort_unstable_by(|one, other| other.total_cmp(one));
    met.get((met.len() as f64 * spare / left) as usize)
        .copied()
        .unwrap_or(f64::NEG_INFINITY)
}
