//! What steering has saved.

use ebbtide_replay::{Course, Estimate, Hindsight};
use serde_json::{Value, json};

use super::terminal::{draw, joined, list, paragraph};
use crate::figures::{amount, count, counted, energy, exact_seconds, money, percent, wait};
use crate::grid::Columns;

/// What really ran beside what would have without steering, ready to be presented.
pub struct HindsightReport<'a> {
    /// The comparison.
    pub hindsight: &'a Hindsight,
    /// How many of the jobs were held at some time.
    pub held_jobs: u64,
    /// How many of those were started sooner by their owners.
    pub ended_early: u64,
}

impl HindsightReport<'_> {
    /// The findings, a table and the assumptions.
    pub fn text(&self) -> String {
        let Hindsight {
            scenario,
            real,
            unsteered,
            ..
        } = self.hindsight;
        let span = &scenario.period.span;
        let courses = [("Really ran", real), ("Unsteered", unsteered)];
        let ended_early = match self.ended_early {
            0 => String::new(),
            jobs => format!(" Owners ended {} of those holds early.", count(jobs)),
        };
        let subject = format!(
            "{}: {} from {} to {}, of which {} held.{ended_early}",
            scenario.site.name,
            counted(scenario.workload.jobs().len() as u64, "job"),
            span.start,
            span.end,
            count(self.held_jobs) + if self.held_jobs == 1 { " was" } else { " were" }
        );
        let mut columns = Columns::new("", &courses, |(name, _)| name.to_string());
        columns.row_if_any("Cost", |(_, course)| {
            Some(money(course.cost.0, self.currency()?))
        });
        columns.row("Energy", |(_, course)| energy(course.energy.kwh()));
        columns.row("Mean wait", |(_, course)| wait(course.waits.mean_s));
        columns.row("Longest wait", |(_, course)| {
            wait(course.waits.max.as_seconds())
        });
        columns.row("Makespan", |(_, course)| {
            wait((course.end - span.start).as_seconds())
        });
        let left_out: Vec<String> = (scenario.workload.skipped.iter())
            .map(|(reason, &jobs)| format!("{} {reason}", counted(jobs, "job")))
            .collect();
        joined(vec![
            paragraph(&subject),
            paragraph(
                &self
                    .currency()
                    .map_or(String::new(), |currency| self.findings(currency)),
            ),
            draw(columns.grid),
            list("Left out", &left_out),
            list("Assumptions", &self.assumptions()),
        ])
    }

    fn findings(&self, currency: &str) -> String {
        let Hindsight {
            unsteered,
            saving,
            saved_by_sleep,
            asleep_node_hours,
            control,
            ..
        } = self.hindsight;
        if self.held_jobs == 0 && *asleep_node_hours == 0.0 && saving.amount.0 == 0.0 {
            return "Steering held no job and switched no node off, so it saved nothing.".into();
        }
        let outcome = |own: &Estimate| {
            let verb = if own.amount.0 < 0.0 { "lost" } else { "saved" };
            format!(
                "{verb} {}, give or take {}",
                money(own.amount.0.abs(), currency),
                money(own.margin.0, currency)
            )
        };
        let mut text = format!("Steering {}.", outcome(saving));
        if unsteered.cost.0 != 0.0 {
            text += &format!(
                " That is {} of the bill without it.",
                percent((saving.amount / unsteered.cost).abs())
            );
        }
        if *asleep_node_hours > 0.0 {
            let sum = money(saved_by_sleep.0, currency);
            text += &format!(
                " Nodes that it had off for {} node-hours account for {sum}.",
                amount(*asleep_node_hours)
            );
        }
        if let Some(control) = control {
            text += &format!(
                " Against a control group of {}, the {} {}.",
                counted(control.jobs as u64, "job"),
                counted(control.steered_jobs as u64, "steered job"),
                outcome(&control.saving)
            );
        }
        text
    }

    /// The keys are listed in `docs/guides/steering-slurm.md`.
    pub fn json(&self) -> String {
        let Hindsight {
            scenario,
            real,
            unsteered,
            saving,
            control,
            ..
        } = self.hindsight;
        let span = &scenario.period.span;
        let priced = |amount: f64| self.currency().map(|_| amount);
        let course = |course: &Course| -> Value {
            json!({
                "cost": priced(course.cost.0),
                "energy_kwh": course.energy.kwh(),
                "mean_wait_s": course.waits.mean_s,
                "max_wait_s": exact_seconds(course.waits.max.milliseconds()),
                "makespan_s": exact_seconds((course.end - span.start).milliseconds()),
            })
        };
        let control = control.map(|own| {
            json!({
                "jobs": own.jobs,
                "steered_jobs": own.steered_jobs,
                "saving": priced(own.saving.amount.0),
                "saving_margin": priced(own.saving.margin.0),
            })
        });
        let document = json!({
            "from": span.start.to_string(),
            "to": span.end.to_string(),
            "jobs": scenario.workload.jobs().len(),
            "held_jobs": self.held_jobs,
            "holds_ended_early": self.ended_early,
            "skipped_by_reason": scenario.workload.skipped,
            "currency": self.currency(),
            "illustrative": scenario.site.assumed_watts,
            "real": course(real),
            "unsteered": course(unsteered),
            "saving": priced(saving.amount.0),
            "saving_margin": priced(saving.margin.0),
            "saved_by_sleep": priced(self.hindsight.saved_by_sleep.0),
            "asleep_node_hours": self.hindsight.asleep_node_hours,
            "control": control,
            "assumptions": self.assumptions(),
        });
        format!("{document:#}\n")
    }

    fn currency(&self) -> Option<&str> {
        let pricing = self.hindsight.scenario.pricing.as_ref();
        pricing.map(|pricing| pricing.currency())
    }

    fn assumptions(&self) -> Vec<String> {
        let scenario = &self.hindsight.scenario;
        let watts = match scenario.site.assumed_watts {
            true => {
                "Energy that Slurm has not measured is modelled from assumed watts. Give your own in a cluster file."
            }
            false => {
                "Energy that Slurm has not measured is modelled from the watts in the cluster file."
            }
        };
        let sleep = "Slurm keeps no record of its own power saving, so nodes are taken to have slept after its SuspendTime.";
        let method = "A scheduler is fitted to what really ran, and replays the jobs with the holds and without them. \
                      The saving is the difference, and its margin is for a chance of 95%.";
        let own = [
            Some(watts),
            scenario.site.power.already_sleeps.then_some(sleep),
            Some(method),
        ];
        own.into_iter()
            .flatten()
            .map(String::from)
            .chain(scenario.workload.log.assumptions.clone())
            .collect()
    }
}
