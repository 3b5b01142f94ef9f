//! The numbers behind the charts.

use std::ops::Range;

use ebbtide_core::{Duration, Time};
use ebbtide_formats::zone_name;
use ebbtide_sim::{Account, Ledger, Lever, Run, Saving};
use serde_json::{Value, json};

use crate::Report;
use crate::tables::lever_name;

/// Keeps the page to about a megabyte, however long the replay.
const MOST_POINTS: i64 = 12_000;

impl Report<'_> {
    /// From the first submission until the last of `runs` has ended.
    pub(super) fn extent(&self, runs: &[&Run]) -> Range<Time> {
        let start = self.replay.scenario.workload.start();
        start..runs.iter().map(|run| run.end).max().unwrap_or(start)
    }

    /// Money if anything has a price, and otherwise kWh.
    pub(super) fn spent(&self, account: &Account) -> f64 {
        if self.has_costs() { account.cost() } else { account.kwh.total() }
    }

    /// Safe to put inside a `script` element.
    pub(super) fn chart_data(&self, runs: &[&Run], savings: &[&Saving]) -> String {
        let extent = self.extent(runs);
        let length = extent.end - extent.start;
        let hours = Duration::HOUR * (length.whole(Duration::HOUR * MOST_POINTS) + 1);
        let step = if length.whole(Ledger::PERIOD) < MOST_POINTS / 4 { Ledger::PERIOD } else { hours };
        let origin = extent.start.floor(step);
        let steps = (extent.end - origin - Duration::MILLISECOND).whole(step) + 1;
        let accounts = |run: &Run| -> Vec<Account> {
            (0..steps)
                .map(|index| run.ledger.between(&(origin + step * index..origin + step * (index + 1))))
                .collect()
        };
        let means = |accounts: &[Account], sum: fn(&Account) -> f64| -> Value {
            accounts
                .iter()
                .map(|account| (account.hours > 0.0).then(|| rounded(sum(account) / account.hours)))
                .collect()
        };

        let longest = runs.iter().max_by_key(|run| run.end).filter(|_| self.replay.scenario.tariff.is_some());
        let policies = runs.iter().map(|run| {
            let accounts = accounts(run);
            json!({
                "name": run.policy.to_string(),
                "kw": means(&accounts, |account| account.kwh.total()),
                "waiting": means(&accounts, |account| account.waiting_job_hours + account.held_job_hours),
                "held": (run.held_jobs() > 0).then(|| means(&accounts, |account| account.held_job_hours)),
            })
        });
        let cumulative = savings.iter().filter(|saving| saving.lever != Lever::Both || savings.len() == 1).map(|saving| {
            let mut sum = 0.0;
            let saved = accounts(saving.before).into_iter().zip(accounts(saving.after)).map(|(before, after)| {
                sum += self.spent(&before) - self.spent(&after);
                rounded(sum)
            });
            json!({ "name": lever_name(saving.lever), "policy": saving.after.policy.to_string(), "values": saved.collect::<Value>() })
        });
        let data = json!({
            "start": origin.seconds(),
            "step": step.seconds(),
            "zone": zone_name(&self.replay.scenario.zone),
            "price": longest.map(|run| means(&accounts(run), |account| account.price_hours)),
            "policies": policies.collect::<Value>(),
            "savings": cumulative.collect::<Value>(),
            "sharing": self.sharing_data(runs[0]),
        });
        data.to_string().replace('<', "\\u003c")
    }
}

/// To five figures, which is more than a chart can show and far shorter than a float in full.
pub(super) fn rounded(value: f64) -> f64 {
    if value.abs() < 1e-6 { 0.0 } else { format!("{value:.4e}").parse().unwrap_or(value) }
}
