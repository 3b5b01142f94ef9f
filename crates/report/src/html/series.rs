//! The numbers behind the charts.

use std::ops::Range;

use ebbtide_energy::{Duration, Ledger, Sums, Time};
use ebbtide_replay::{Lever, Run, Saving};
use maud::Markup;
use serde_json::Value;

use super::page::{area, chart, cumulative, line, rounded, scripts};
use crate::Report;
use crate::replay::tables::lever_name;

/// Keeps the page to about a megabyte, however long the replay.
const MOST_POINTS: i64 = 12_000;

impl Report<'_> {
    /// From the first submission until the last of `runs` has ended.
    pub(super) fn extent(&self, runs: &[&Run]) -> Range<Time> {
        let start = self.replay.scenario.workload.start();
        start..runs.iter().map(|run| run.end).max().unwrap_or(start)
    }

    /// Money if anything has a price, and otherwise kWh.
    pub(super) fn spent(&self, account: &Sums) -> f64 {
        if self.has_costs() {
            account.cost().0
        } else {
            account.energy.total().kwh()
        }
    }

    pub(super) fn charts(&self, runs: &[&Run], savings: &[&Saving]) -> Markup {
        let extent = self.extent(runs);
        let length = extent.end - extent.start;
        let hours = Duration::HOUR * (length.whole(Duration::HOUR * MOST_POINTS) + 1);
        let step = if length.whole(Ledger::PERIOD) < MOST_POINTS / 4 {
            Ledger::PERIOD
        } else {
            hours
        };
        let origin = extent.start.floor(step);
        let steps = (extent.end - origin - Duration::MILLISECOND).whole(step) + 1;
        let accounts = |run: &Run| -> Vec<Sums> {
            (0..steps)
                .map(|index| {
                    run.ledger
                        .between(&(origin + step * index..origin + step * (index + 1)))
                })
                .collect()
        };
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
                let saved = accounts(saving.before)
                    .into_iter()
                    .zip(accounts(saving.after))
                    .map(|(before, after)| {
                        sum += self.spent(&before) - self.spent(&after);
                        rounded(sum)
                    });
                line(
                    lever_name(saving.lever),
                    &saving.after.policy.to_string(),
                    saved.collect(),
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
                each_policy(|account| account.energy.total().kwh()),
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
