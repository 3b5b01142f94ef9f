//! The result for programs. Numbers are unrounded, and keys are only ever added.

use ebbtide_core::{Resources, Slot};
use ebbtide_energy::{Energy, Parts};
use ebbtide_formats::zone_name;
use ebbtide_replay::{Run, Saving, Scenario, Settings, Waits};
use serde_json::{Value, json};

use crate::figures::exact_seconds;
use crate::{Provenance, Report};

impl Report<'_> {
    /// The keys are listed in `docs/reference/replay.md`.
    pub fn json(&self) -> String {
        let Scenario {
            workload,
            site,
            zone,
            pricing,
            settings,
            ..
        } = &self.replay.scenario;
        let whole = |slot: Slot| site.cluster.capacity()[slot] / Resources::WHOLE;
        let steady = if self.savings.is_empty() {
            None
        } else {
            self.replay.steady_period()
        };
        let mut document = json!({
            "workload": {
                "jobs": workload.jobs().len(),
                "skipped": workload.skipped_count(),
                "core_hours": workload.core_hours(),
                "skipped_by_reason": workload.skipped,
                "rejected_core_hours": workload.rejected_core_hours,
                "cut_to_limit": workload.cut_jobs,
                "cut_core_hours": workload.cut_core_hours,
                "still_running": workload.jobs().iter().filter(|job| job.still_running).count(),
                "first_submit": workload.jobs().first().map(|job| job.submit.to_string()),
            },
            "cluster": {
                "name": site.name,
                "inferred": matches!(self.provenance, Provenance::Inferred(_)),
                "nodes": site.cluster.node_count(),
                "cores": whole(Slot::CPU),
                "gpus": whole(Slot::GPU),
                "timezone": zone_name(zone),
                "calibration": self.replay.calibration,
            },
            "currency": pricing.as_ref().map(|_| self.currency()),
            "rewards_shifting": pricing.as_ref().map(|_| site.rates.rewards_shifting()),
            "illustrative": self.is_illustrative(),
            "max_delay_s": settings.max_delay.seconds(),
            "patience": settings.patience.to_string(),
            "runs": self.replay.runs.iter().map(|run| self.run_json(run)).collect::<Value>(),
            "savings": self.savings.iter().map(|saving| saving_json(saving, settings)).collect::<Value>(),
            "steady_period": steady.map(|period| json!({ "from": period.start.to_string(), "to": period.end.to_string() })),
            "assumptions": self.assumptions(),
            "warnings": self.warnings(),
        });
        if let Some(bound) = self.bound_json() {
            document["bound"] = bound;
        }
        if let Some(frontier) = &self.replay.frontier {
            document["frontier"] = super::frontier::json(frontier, settings);
        }
        format!("{document:#}\n")
    }

    fn run_json(&self, run: &Run) -> Value {
        let total = run.ledger.total();
        let waits = self.replay.waits(run);
        let [policy, placement] = self
            .replay
            .scenario
            .settings
            .names(run.policy, run.placement);
        let parts =
            |parts: Parts<f64>| json!({ "work": parts.work, "idle": parts.idle, "off": parts.off });
        let fields = json!({
            "policy": policy,
            "placement": placement,
            "backfill": self.replay.scenario.settings.backfill.to_string(),
            "completed": run.jobs.len(),
            "held": run.held_jobs(),
            "paused": run.paused_jobs(),
            "pauses": run.jobs.iter().map(|job| u64::from(job.pauses)).sum::<u64>(),
            "total_wait_s": exact_seconds(waits.total.milliseconds()),
            "mean_wait_s": waits.mean_s,
            "p95_wait_s": exact_seconds(waits.p95.milliseconds()),
            "max_wait_s": exact_seconds(waits.max.milliseconds()),
            "makespan_s": exact_seconds((run.end - self.replay.scenario.workload.start()).milliseconds()),
            "node_boots": run.boots(),
            "boots_by_node": (run.boots() > 0).then_some(&run.boots_by_node),
            "energy_kwh": total.energy.total().kwh(),
            "cost": total.cost().0,
            "energy_kwh_by_use": parts(total.energy.map(Energy::kwh)),
            "electricity_cost_by_use": parts(total.electricity.map(|cost| cost.0)),
            "demand_charge": total.demand.0,
            "emissions_kg": self.replay.scenario.carbon.as_ref().map(|_| total.emissions.kilograms()),
            "peak_kw": total.peak.kilowatts(),
            "rent": total.rent.0,
        });
        let mut fields = with_added_waits(fields, self.replay.added_waits(run).as_ref());
        if self.replay.bound.is_some() {
            fields["bound_captured"] = self.replay.captured(run).into();
        }
        self.add_sharing_json(run, &mut fields);
        self.add_service_json(run, &mut fields);
        fields
    }
}

fn saving_json(saving: &Saving, settings: &Settings) -> Value {
    let [policy, placement] = settings.names(saving.after.policy, saving.after.placement);
    let steady = saving.steady.as_ref().map(|steady| {
        let fields = json!({ "cost": steady.cost.0, "cost_share": steady.cost_share, "energy_share": steady.energy_share });
        with_added_waits(fields, Some(&steady.added_waits))
    });
    let fields = json!({
        "lever": saving.lever.to_string(),
        "placement": placement,
        "from": saving.before.policy.to_string(),
        "to": policy,
        "cost": saving.cost.0,
        "cost_share": saving.cost_share,
        "energy_kwh": saving.energy.kwh(),
        "energy_share": saving.energy_share,
        "emissions_kg": saving.emissions_share.map(|_| saving.emissions.kilograms()),
        "emissions_share": saving.emissions_share,
    });
    let mut fields = with_added_waits(fields, Some(&saving.added_waits));
    fields["steady"] = steady.into();
    fields
}

fn with_added_waits(mut fields: Value, waits: Option<&Waits>) -> Value {
    fields["mean_added_wait_s"] = waits.map(|waits| waits.mean_s).into();
    fields["weighted_added_wait_s"] = waits.map(|waits| waits.weighted_mean_s).into();
    fields["p95_added_wait_s"] = waits
        .map(|waits| exact_seconds(waits.p95.milliseconds()))
        .into();
    fields["max_added_wait_s"] = waits
        .map(|waits| exact_seconds(waits.max.milliseconds()))
        .into();
    fields["late_share"] = waits.map(|waits| waits.late_share).into();
    fields
}
