//! What steering has saved.

use ebbtide_replay::{Course, Hindsight};
use serde_json::{Value, json};

use super::terminal::{draw, joined, list, paragraph};
use crate::figures::{count, counted, energy, exact_seconds, money, percent, wait};
use crate::grid::Columns;

/// What really ran beside a replay without steering, ready to be presented.
pub struct HindsightReport<'a> {
    /// The comparison.
    pub hindsight: &'a Hindsight,
    /// How many of the jobs were held at some time.
    pub held_jobs: u64,
}

impl HindsightReport<'_> {
    /// The finding, a table and the assumptions.
    pub fn text(&self) -> String {
        let Hindsight {
            scenario,
            period,
            real,
            unsteered,
            ..
        } = self.hindsight;
        let jobs = scenario.workload.jobs();
        let courses = [("Really ran", real), ("Unsteered", unsteered)];
        let subject = format!(
            "{}: {} from {} to {}, of which {} held.",
            scenario.site.name,
            counted(jobs.len() as u64, "job"),
            period.start,
            period.end,
            count(self.held_jobs) + if self.held_jobs == 1 { " was" } else { " were" }
        );
        let finding = self.currency().map(|currency| {
            let saving = unsteered.account.cost().0 - real.account.cost().0;
            let before = unsteered.account.cost().0;
            let share = if before == 0.0 {
                String::new()
            } else {
                format!(" ({})", percent((saving / before).abs()))
            };
            format!(
                "What really ran cost {}{share} {} than a replay of the same jobs unsteered.",
                money(saving.abs(), currency),
                if saving < 0.0 { "more" } else { "less" }
            )
        });
        let mut columns = Columns::new("", &courses, |(name, _)| name.to_string());
        columns.row_if_any("Cost", |(_, course)| {
            Some(money(course.account.cost().0, self.currency()?))
        });
        columns.row("Energy", |(_, course)| {
            energy(course.account.energy.total().kwh())
        });
        columns.row("Mean wait", |(_, course)| wait(course.waits.mean_s));
        columns.row("Longest wait", |(_, course)| {
            wait(course.waits.max.as_seconds())
        });
        columns.row("Makespan", |(_, course)| {
            wait((course.end - period.start).as_seconds())
        });
        columns.row("Nodes sleep after", |(_, course)| {
            course
                .idle_timeout
                .map_or("never".into(), |timeout| timeout.to_string())
        });
        let left_out: Vec<String> = (scenario.workload.skipped.iter())
            .map(|(reason, &jobs)| format!("{} {reason}", counted(jobs, "job")))
            .collect();
        joined(vec![
            paragraph(&subject),
            finding.as_deref().map(paragraph).unwrap_or_default(),
            draw(columns.grid),
            list("Left out", &left_out),
            list("Assumptions", &self.assumptions()),
        ])
    }

    /// The keys are listed in `docs/guides/steering-slurm.md`.
    pub fn json(&self) -> String {
        let Hindsight {
            scenario,
            period,
            real,
            unsteered,
            ..
        } = self.hindsight;
        let course = |course: &Course| -> Value {
            json!({
                "cost": self.currency().map(|_| course.account.cost().0),
                "energy_kwh": course.account.energy.total().kwh(),
                "mean_wait_s": course.waits.mean_s,
                "max_wait_s": exact_seconds(course.waits.max.milliseconds()),
                "makespan_s": exact_seconds((course.end - period.start).milliseconds()),
            })
        };
        let document = json!({
            "from": period.start.to_string(),
            "to": period.end.to_string(),
            "jobs": scenario.workload.jobs().len(),
            "held_jobs": self.held_jobs,
            "skipped_by_reason": scenario.workload.skipped,
            "currency": self.currency(),
            "illustrative": scenario.site.assumed_watts,
            "real": course(real),
            "unsteered": course(unsteered),
            "saving": self.currency().map(|_| unsteered.account.cost().0 - real.account.cost().0),
            "assumptions": self.assumptions(),
        });
        format!("{document:#}\n")
    }

    fn currency(&self) -> Option<&str> {
        self.hindsight
            .scenario
            .pricing
            .as_ref()
            .map(|tariff| tariff.currency())
    }

    fn assumptions(&self) -> Vec<String> {
        let Hindsight { scenario, real, .. } = self.hindsight;
        let watts = match scenario.site.assumed_watts {
            true => "Energy is modelled from assumed watts. Give your own in a cluster file.",
            false => "Energy is modelled from the watts in the cluster file.",
        };
        let sleep = "Slurm keeps no record of sleep, so nodes are taken to have slept after the idle timeout.";
        let order = "The replay starts jobs in order of submission with backfill, not by Slurm's priorities.";
        let own = [Some(watts), real.idle_timeout.map(|_| sleep), Some(order)];
        own.into_iter()
            .flatten()
            .map(String::from)
            .chain(scenario.workload.log.assumptions.clone())
            .collect()
    }
}
