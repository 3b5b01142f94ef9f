//! The result for programs. Numbers are unrounded, and keys are only ever added.

use ebbtide_core::{Resources, Slot};
use ebbtide_formats::zone_name;
use ebbtide_sim::{Parts, Run, Saving, Scenario, Waits};
use serde_json::{Value, json};

use crate::{Provenance, Report};

impl Report<'_> {
    /// The keys are listed in `docs/replay.md`.
    pub fn json(&self) -> String {
        let Scenario { workload, site, zone, tariff, settings, .. } = &self.replay.scenario;
        let whole = |slot: Slot| site.cluster.capacity()[slot] / Resources::WHOLE;
        let steady = if self.savings.is_empty() { None } else { self.replay.steady_period() };
        let document = json!({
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
            "currency": tariff.as_ref().map(|_| self.currency()),
            "illustrative": self.is_illustrative(),
            "max_delay_s": settings.max_delay.seconds(),
            "runs": self.replay.runs.iter().map(|run| self.run_json(run)).collect::<Value>(),
            "savings": self.savings.iter().map(saving_json).collect::<Value>(),
            "steady_period": steady.map(|period| json!({ "from": period.start.to_string(), "to": period.end.to_string() })),
            "assumptions": self.assumptions(),
            "warnings": self.warnings(),
        });
        format!("{document:#}\n")
    }

    fn run_json(&self, run: &Run) -> Value {
        let (total, waits) = (run.ledger.total(), self.replay.waits(run));
        let parts = |parts: &Parts| json!({ "work": parts.work, "idle": parts.idle, "off": parts.off });
        let fields = json!({
            "policy": run.policy.to_string(),
            "placement": run.placement.to_string(),
            "backfill": self.replay.scenario.settings.backfill.to_string(),
            "completed": run.jobs.len(),
            "held": run.held_jobs(),
            "total_wait_s": waits.total.seconds(),
            "mean_wait_s": waits.mean_s,
            "p95_wait_s": waits.p95.seconds(),
            "max_wait_s": waits.max.seconds(),
            "makespan_s": (run.end - self.replay.scenario.workload.start()).seconds(),
            "node_boots": run.boots,
            "energy_kwh": total.kwh.total(),
            "cost": total.cost(),
            "energy_kwh_by_use": parts(&total.kwh),
            "electricity_cost_by_use": parts(&total.electricity),
            "rent": total.rent,
        });
        let mut fields = with_added_waits(fields, self.replay.added_waits(run).as_ref());
        self.add_sharing_json(run, &mut fields);
        fields
    }
}

fn saving_json(saving: &Saving) -> Value {
    let steady = saving.steady.as_ref().map(|steady| {
        let fields = json!({ "cost": steady.cost, "cost_share": steady.cost_share, "energy_share": steady.energy_share });
        with_added_waits(fields, Some(&steady.added_waits))
    });
    let fields = json!({
        "lever": saving.lever.to_string(),
        "placement": saving.after.placement.to_string(),
        "from": saving.before.policy.to_string(),
        "to": saving.after.policy.to_string(),
        "cost": saving.cost,
        "cost_share": saving.cost_share,
        "energy_kwh": saving.kwh,
        "energy_share": saving.energy_share,
    });
    let mut fields = with_added_waits(fields, Some(&saving.added_waits));
    fields["steady"] = steady.into();
    fields
}

fn with_added_waits(mut fields: Value, waits: Option<&Waits>) -> Value {
    fields["mean_added_wait_s"] = waits.map(|waits| waits.mean_s).into();
    fields["weighted_added_wait_s"] = waits.map(|waits| waits.weighted_mean_s).into();
    fields["p95_added_wait_s"] = waits.map(|waits| waits.p95.seconds()).into();
    fields["max_added_wait_s"] = waits.map(|waits| waits.max.seconds()).into();
    fields["late_share"] = waits.map(|waits| waits.late_share).into();
    fields
}
