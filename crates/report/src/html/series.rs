//! The numbers behind the charts.

use std::ops::Range;

use ebbtide_energy::{Duration, Ledger, Sums, Time, TimeSeries};
use ebbtide_replay::{Lever, Run, Saving};
use maud::Markup;
use serde_json::Value;

use super::page::{area, chart, cumulative, line, rounded, scripts};
use crate::Report;
use crate::replay::tables::lever_name;

/// Keeps the page to about a megabyte, however long the replay.
const MOST_POINTS: i64 = 12_000;

impl Report<'_> {
    /// What the run's ledger has for as much of the stretch as is in the period.
    fn sums_in(&self, ledger: &Ledger, stretch: &Range<Time>) -> Sums {
        let span = &self.period().span;
        let end = stretch
            .end
            .min(span.end + Ledger::PERIOD - Duration::MILLISECOND);
        ledger.between(&(stretch.start.max(span.start).min(end)..end))
    }

    /// The stretch that the period ends in also has what the run is charged beyond its ledger, so
    /// that all add up to its total.
    pub(super) fn spent_in(&self, run: &Run, stretch: &Range<Time>) -> f64 {
        let period = self.period();
        let own = self.spent(&self.sums_in(&run.ledger, stretch));
        match stretch.contains(&(period.span.end - Duration::MILLISECOND)) {
            true => own + self.spent(&run.sums) - self.spent(&period.sums(&run.ledger)),
            false => own,
        }
    }

    pub(super) fn charts(&self, runs: &[&Run], savings: &[&Saving]) -> Markup {
        let extent = &self.period().span;
        let length = extent.end - extent.start;
        let hours = Duration::HOUR * (length.whole(Duration::HOUR * MOST_POINTS) + 1);
        let step = if length.whole(Ledger::PERIOD) < MOST_POINTS / 4 {
            Ledger::PERIOD
        } else {
            hours
        };
        let origin = extent.start.floor(step);
        let steps = (extent.end - origin - Duration::MILLISECOND).whole(step) + 1;
        let stretches: Vec<_> = (0..steps)
            .map(|index| origin + step * index..origin + step * (index + 1))
            .collect();
        let by_step = |ledger: &Ledger| -> Vec<Sums> {
            stretches
                .iter()
                .map(|own| self.sums_in(ledger, own))
                .collect()
        };
        let accounts = |run: &Run| by_step(&run.ledger);
        let means = |accounts: &[Sums], sum: fn(&Sums) -> f64| -> Value {
            accounts
                .iter()
                .map(|account| (account.hours > 0.0).then(|| rounded(sum(account) / account.hours)))
                .collect()
        };

        let longest = if self.replay.scenario.pricing.is_some() {
            runs.iter().max_by_key(|run| run.end)
        } else {
            None
        };
        let each_policy = |sum: fn(&Sums) -> f64| {
            runs.iter().map(move |run| {
                line(
                    &run.policy.to_string(),
                    &run.policy.to_string(),
                    means(&accounts(run), sum),
                )
            })
        };
        let held = runs.iter().filter(|run| run.held_jobs() > 0);
        let held = held.map(|run| {
            area(
                "held by the planner",
                "held",
                means(&accounts(run), |account| account.held_job_hours),
            )
        });
        let totals = savings
            .iter()
            .filter(|saving| saving.lever != Lever::Both || savings.len() == 1)
            .map(|saving| {
                let mut sum = 0.0;
                let saved = stretches.iter().map(|stretch| {
                    sum += self.spent_in(saving.before, stretch)
                        - self.spent_in(saving.after, stretch);
                    rounded(sum)
                });
                line(
                    lever_name(saving.lever),
                    &saving.after.policy.to_string(),
                    saved.collect(),
                )
            });
        let logged = |label: &str, colour: &str| {
            let own = self.logged().map(|own| by_step(&own.ledger));
            own.map(|own| {
                line(
                    label,
                    colour,
                    means(&own, |account| account.energy.total().kwh()),
                )
            })
        };
        let fit = self
            .replay
            .scenario
            .calibration
            .as_ref()
            .and_then(|own| own.fit.as_ref());
        let meter = fit.map(|fit| {
            let readings = stretches.iter().map(|own| {
                fit.readings
                    .mean_over(own)
                    .map(|mean| rounded(mean.kilowatts()))
            });
            chart(
                "meter",
                170,
                [line("meter", "price", readings.collect())]
                    .into_iter()
                    .chain(logged("fitted", "as-logged")),
            )
        });
        let mut charts = vec![
            chart(
                "price",
                140,
                longest.map(|run| {
                    line(
                        "price",
                        "price",
                        means(&accounts(run), |account| account.price_hours),
                    )
                }),
            ),
            chart(
                "power",
                200,
                logged("as logged", "as-logged")
                    .into_iter()
                    .chain(each_policy(|account| account.energy.total().kwh())),
            ),
            chart(
                "queue",
                150,
                held.chain(each_policy(|account| {
                    account.waiting_job_hours + account.held_job_hours
                })),
            ),
            cumulative(chart("cumulative", 210, totals)),
        ];
        charts.extend(meter);
        charts.extend(self.sharing_charts(runs[0]));
        scripts(
            origin,
            step,
            steps as usize,
            &self.replay.scenario.zone,
            charts,
        )
    }
}
