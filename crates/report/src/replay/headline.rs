//! The result in a few sentences.

use ebbtide_core::{Objective, Resources, Slot};
use ebbtide_energy::Watts;
use ebbtide_formats::Placement;
use ebbtide_replay::{Lever, Saving};

use super::tariff::NOTHING_TO_GAIN;
use crate::figures::{amount, counted, date, energy, money, percent, wait};
use crate::{Provenance, Report};

/// A change smaller than this is within what moving the log by a day would change.
const NEGLIGIBLE_SHARE: f64 = 0.005;

/// When the warm-up and the drain move a saving by more than this, both figures are given up front.
const NOTABLE_DIFFERENCE: f64 = 0.01;

impl Report<'_> {
    /// What was replayed.
    pub(crate) fn subject(&self) -> String {
        let scenario = &self.replay.scenario;
        let workload = &scenario.workload;
        let cluster = &scenario.site.cluster;
        let whole = |slot: Slot| cluster.capacity()[slot] / Resources::WHOLE;
        let gpus = if whole(Slot::GPU) > 0 {
            format!(" and {}", counted(whole(Slot::GPU), "GPU"))
        } else {
            String::new()
        };
        let machine = format!(
            "{} with {}{gpus}",
            counted(cluster.node_count().into(), "node"),
            counted(whole(Slot::CPU), "core")
        );
        let Some(last) = workload.jobs().last() else {
            return format!("0 jobs ran on {machine}.");
        };
        format!(
            "{} and {} core-hours, {} {} to {}, on {}{machine}.",
            counted(workload.jobs().len() as u64, "job"),
            amount(workload.core_hours()),
            if scenario.days_moved == 0 {
                "submitted from"
            } else {
                "replayed as if submitted from"
            },
            date(workload.start(), &scenario.zone),
            date(last.submit, &scenario.zone),
            if matches!(self.provenance, Provenance::Inferred(_)) {
                "an inferred cluster of "
            } else {
                ""
            },
        )
    }

    /// The saving in money if anything has a price, and otherwise in energy.
    pub(crate) fn share_saved(&self, saving: &Saving) -> Option<f64> {
        if self.has_costs() {
            saving.cost_share
        } else {
            saving.energy_share
        }
    }

    pub(crate) fn steady_share_saved(&self, saving: &Saving) -> Option<f64> {
        saving.steady.as_ref().and_then(|steady| {
            if self.has_costs() {
                steady.cost_share
            } else {
                steady.energy_share
            }
        })
    }

    /// The saving without the warm-up and the drain, if they make a difference to it.
    pub(crate) fn notable_steady_share(&self, saving: &Saving) -> Option<f64> {
        let whole = self.share_saved(saving)?;
        self.steady_share_saved(saving)
            .filter(|steady| (steady - whole).abs() > NOTABLE_DIFFERENCE)
    }

    pub(crate) fn amount_saved(&self, saving: &Saving) -> String {
        if self.has_costs() {
            money(saving.cost.0.abs(), self.currency())
        } else {
            energy(saving.energy.kwh().abs())
        }
    }

    pub(crate) fn what_is_saved(&self) -> &'static str {
        if self.has_costs() { "bill" } else { "energy" }
    }

    /// One sentence for each change on its own, or for both if that is all that was compared.
    pub(crate) fn findings(&self, placement: Placement) -> Vec<String> {
        let savings = self.savings_with(placement);
        if savings.is_empty() {
            return vec![
                self.bound_finding(placement)
                    .unwrap_or("Only one policy ran, so there is no saving to show.".into()),
            ];
        }
        let apart = savings
            .iter()
            .filter(|saving| saving.lever != Lever::Both || savings.len() == 1);
        apart
            .filter_map(|saving| self.finding(saving))
            .chain(self.carbon_finding(placement))
            .chain(self.bound_finding(placement))
            .collect()
    }

    fn finding(&self, saving: &Saving) -> Option<String> {
        let seeks_money = self.replay.scenario.settings.objective == Objective::Money;
        if saving.lever == Lever::Shift
            && seeks_money
            && !self.replay.scenario.site.rates.rewards_shifting()
        {
            return Some(NOTHING_TO_GAIN.into());
        }
        let share = self.share_saved(saving)?;
        let has_demand_charge = self.replay.scenario.site.rates.demand_charge > 0.0;
        let (change, base) = match saving.lever {
            Lever::Shift if has_demand_charge || !seeks_money => {
                ("Shifting work in time", "the remaining")
            }
            Lever::SwitchOff => ("Switching idle nodes off", "the"),
            Lever::Shift => ("Shifting work to cheaper hours", "the remaining"),
            Lever::Both => (
                "Switching idle nodes off and shifting work to cheaper hours",
                "the",
            ),
            Lever::Learned => ("The learned policy", "the remaining"),
        };
        if saving.lever == Lever::Shift && saving.after.held_jobs() == 0 {
            return Some(
                "The planner found no job worth holding, so shifting work changes nothing.".into(),
            );
        }
        let noun = self.what_is_saved();
        let amount = self.amount_saved(saving);
        let size = match (share < 0.0, self.is_illustrative()) {
            (false, true) => format!("saves {} of {base} {noun}", percent(share)),
            (false, false) => format!("saves {amount}, or {} of {base} {noun}", percent(share)),
            (true, true) => format!("adds {} to {base} {noun}", percent(-share)),
            (true, false) => format!("adds {amount}, or {}, to {base} {noun}", percent(-share)),
        };
        let waiting = match saving.added_waits.mean_s {
            added if added >= 0.5 => format!("jobs wait {} longer on average", wait(added)),
            added if added <= -0.5 => format!("jobs wait {} less on average", wait(-added)),
            _ => "jobs wait no longer on average".into(),
        };
        let verdict = match self.notable_steady_share(saving) {
            Some(steady) => format!(
                " Expect a {} of {} in steady operation: the replay's warm-up and final drain are emptier than the real cluster was.",
                if steady < 0.0 { "loss" } else { "saving" },
                percent(steady.abs())
            ),
            None if seeks_money
                && matches!(saving.lever, Lever::Shift | Lever::Learned)
                && share < NEGLIGIBLE_SHARE =>
            {
                " On this log that is no saving to count on.".into()
            }
            None => String::new(),
        };
        Some(format!(
            "{change} {size}, and {waiting}.{}{verdict}",
            self.eviction_caveat(saving).unwrap_or_default()
        ))
    }

    /// A few evictions of long jobs can outweigh all that a policy does on purpose.
    fn eviction_caveat(&self, saving: &Saving) -> Option<String> {
        let [before, after] =
            [saving.before, saving.after].map(|run| self.losses(&run.interruptions).core_hours);
        ((after - before).abs() > NOTABLE_DIFFERENCE * self.replay.scenario.workload.core_hours())
            .then(|| {
                format!(
                    " Part of that comes from evictions, which lose {} core-hours instead of {}.",
                    amount(after),
                    amount(before)
                )
            })
    }

    /// Present while the watts are not the site's own. A meter fixes their scale, but not their
    /// ratio.
    pub(crate) fn watts_caveat(&self) -> Option<String> {
        let site = &self.replay.scenario.site;
        if self.has_only_rent() {
            return None;
        }
        let idle = site.cluster.watts(|group| group.power.idle);
        let busy = site.cluster.watts(|group| group.power.busy);
        let ratio = percent(idle / busy.max(Watts(f64::MIN_POSITIVE)));
        let money = self
            .is_illustrative()
            .then_some("The watts are assumed, so money and energy are illustrative.");
        let shares = (site.assumed_watts && !self.savings.is_empty()).then(|| {
            format!("The percentages take an idle node to draw {ratio} of a busy one; if it draws less, switching off saves less.")
        });
        Some(
            money
                .into_iter()
                .chain(shares.as_deref())
                .collect::<Vec<_>>()
                .join(" "),
        )
        .filter(|text| !text.is_empty())
    }
}
