//! What steering does to Slurm, and how it says so.

use std::io::Write;

use anyhow::Result;
use ebbtide_core::Time;
use ebbtide_report::money;
use itertools::Itertools;
use serde_json::json;

use super::commands::{self, spelled};
use super::note::{Comment, Note};
use super::queue::Listed;

/// An argument is limited in length.
const TASKS_PER_COMMAND: usize = 1000;

/// In the order in which they are carried out. Whatever lets a job run comes first.
#[derive(Clone, Debug, PartialEq, PartialOrd)]
pub(super) enum Kind {
    Release,
    PowerUp,
    Hold { until: Time, saving: f64 },
    LeaveAlone,
    PowerDown,
}

#[derive(Debug)]
pub(super) struct Action {
    pub(super) kind: Kind,
    /// Jobs, or a list of nodes.
    pub(super) targets: Vec<String>,
    pub(super) reason: &'static str,
    /// The job's comment as it stands.
    comment: Comment,
}

impl Action {
    pub(super) fn on_job(kind: Kind, job: &Listed, reason: &'static str) -> Action {
        Action { kind, targets: vec![job.id.clone()], reason, comment: job.comment.clone() }
    }

    pub(super) fn on_nodes(kind: Kind, list: String, reason: &'static str) -> Action {
        Action { kind, targets: vec![list], reason, comment: Comment::default() }
    }

    /// Puts actions in their order, and joins those that do the same to tasks of one array.
    pub(super) fn arrange(mut actions: Vec<Action>) -> Vec<Action> {
        let order = |one: &Action, other: &Action| {
            one.kind.partial_cmp(&other.kind).unwrap_or(std::cmp::Ordering::Equal)
        };
        actions.sort_by(|one, other| order(one, other).then_with(|| one.array().cmp(&other.array())));
        let mut joined: Vec<Action> = Vec::new();
        for action in actions {
            match joined.last_mut().filter(|last| last.can_take_in(&action)) {
                Some(last) => last.targets.extend(action.targets),
                None => joined.push(action),
            }
        }
        joined
    }

    fn can_take_in(&self, other: &Action) -> bool {
        (&self.kind, self.reason, &self.comment.own) == (&other.kind, other.reason, &other.comment.own)
            && self.array().is_some_and(|array| Some(array) == other.array())
            && self.targets.len() < TASKS_PER_COMMAND
    }

    fn array(&self) -> Option<&str> {
        self.targets[0].split_once('_').filter(|_| !self.is_on_nodes()).map(|(array, _)| array)
    }

    fn is_on_nodes(&self) -> bool {
        matches!(self.kind, Kind::PowerUp | Kind::PowerDown)
    }

    /// As `scontrol` takes them.
    pub(super) fn target(&self) -> String {
        match self.array().filter(|_| self.targets.len() > 1) {
            Some(array) => {
                format!("{array}_[{}]", self.targets.iter().map(|task| &task[array.len() + 1..]).join(","))
            }
            None => self.targets[0].clone(),
        }
    }

    /// Sets the start time and its note in one request, so that a crash cannot part them.
    pub(super) async fn carry_out(&self, now: Time, currency: &str) -> Result<()> {
        let comment = |note: Note, detail: &str| format!("Comment={}", self.comment.with(note, detail));
        let changes = match self.kind {
            Kind::Hold { until, saving } => {
                let job = self.array().unwrap_or(&self.targets[0]);
                let gain = if saving > 0.0 {
                    format!("save about {}", money(saving, currency))
                } else {
                    "spread the load".into()
                };
                let detail = format!(" to {gain}; to run it now: scontrol update JobId={job} StartTime=now");
                vec![format!("StartTime={}", spelled(until)), comment(Note::HeldUntil(until), &detail)]
            }
            Kind::Release => vec![format!("StartTime={}", spelled(now)), comment(Note::ReleasedAt(now), "")],
            Kind::LeaveAlone => vec![comment(Note::LeftAlone, "")],
            Kind::PowerUp => vec!["State=POWER_UP".into()],
            Kind::PowerDown => vec!["State=POWER_DOWN".into()],
        };
        let subject = format!("{}={}", if self.is_on_nodes() { "NodeName" } else { "JobId" }, self.target());
        commands::run("scontrol", &[vec!["update".into(), subject], changes].concat()).await.map(drop)
    }
}

/// One line on standard output for each action.
pub(super) struct Journal {
    pub(super) is_json: bool,
    pub(super) is_applied: bool,
}

impl Journal {
    pub(super) fn record(&self, now: Time, action: &Action, currency: &str) {
        let (name, hold) = match action.kind {
            Kind::Hold { until, saving } => ("hold", Some((until, saving * action.targets.len() as f64))),
            Kind::Release => ("release", None),
            Kind::LeaveAlone => ("leave", None),
            Kind::PowerUp => ("wake", None),
            Kind::PowerDown => ("suspend", None),
        };
        let (subject, target) = (if action.is_on_nodes() { "nodes" } else { "job" }, action.target());
        self.print(if self.is_json {
            let mut line = json!({ "time": now.to_string(), "action": name, subject: target });
            if let Some((until, saving)) = hold {
                (line["until"], line["expected_saving"]) = (until.to_string().into(), saving.into());
                line["currency"] = currency.into();
            }
            (line["reason"], line["applied"]) = (action.reason.into(), self.is_applied.into());
            line.to_string()
        } else {
            let until = hold.map(|(until, _)| format!(" until {until}")).unwrap_or_default();
            let saving = hold.map(|(_, saving)| format!("; expected saving {}", money(saving, currency)));
            let mood = if self.is_applied { "" } else { "would " };
            format!(
                "{now} {mood}{name} {subject} {target}{until}: {}{}",
                action.reason,
                saving.unwrap_or_default()
            )
        });
    }

    /// `saving` is what was expected when each of the jobs was first held.
    pub(super) fn conclude(&self, now: Time, jobs: u64, saving: f64, currency: &str) {
        self.print(if self.is_json {
            let line = json!({
                "time": now.to_string(), "action": "summary", "held_jobs": jobs, "expected_saving": saving,
                "currency": currency, "applied": self.is_applied,
            });
            line.to_string()
        } else {
            let sum = format!(
                "{jobs} job{} for an expected saving of {}",
                if jobs == 1 { "" } else { "s" },
                money(saving, currency)
            );
            match self.is_applied {
                true => format!("Held {sum}."),
                false => format!("Would have held {sum}. Nothing was changed; --apply does it."),
            }
        });
    }

    /// Steering goes on if nobody reads.
    fn print(&self, line: String) {
        let _ = writeln!(std::io::stdout(), "{line}");
    }
}
