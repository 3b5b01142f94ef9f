//! Says what steering does, or would do.

use std::io::Write;

use ebbtide_energy::{Speed, Time};
use ebbtide_report::{EventRecord, money};
use jiff::tz::TimeZone;
use serde_json::json;

use crate::action::{Action, FOR_THE_GRID, Kind};
use crate::note::{shown, speed_words};

/// One line on standard output for each action.
pub(crate) struct Journal {
    pub(crate) is_json: bool,
    pub(crate) is_applied: bool,
    /// The cluster's, for the times that people read.
    pub(crate) zone: TimeZone,
}

/// What is done to a running job.
#[derive(Clone, Copy)]
pub(crate) enum Change {
    PauseUntil(Time),
    Resume,
    RunAt(Speed),
}

impl Journal {
    pub(crate) fn record(&self, now: Time, action: &Action, currency: &str) {
        let (name, hold) = match action.kind {
            Kind::Hold { until, saving } => {
                ("hold", Some((until, saving * action.targets.len() as f64)))
            }
            Kind::Release => ("release", None),
            Kind::LeaveAlone { .. } => ("leave", None),
            Kind::Renice => ("renice", None),
            // The pause or the speed has had its line.
            Kind::Annotate { .. } => return,
            Kind::PowerUp => ("wake", None),
            Kind::PowerDown => ("suspend", None),
        };
        let subject = if action.is_on_nodes() { "nodes" } else { "job" };
        let target = action.target();
        self.print(if self.is_json {
            let mut line = json!({ "time": now.to_string(), "action": name, subject: target });
            if let Some((until, saving)) = hold {
                line["until"] = until.to_string().into();
                line["expected_saving"] = saving.into();
                line["currency"] = currency.into();
            }
            line["reason"] = action.reason.into();
            line["applied"] = self.is_applied.into();
            line.to_string()
        } else {
            let until = hold
                .map(|(until, _)| format!(" until {}", shown(until, &self.zone)))
                .unwrap_or_default();
            let saving = hold
                .filter(|_| action.reason != FOR_THE_GRID)
                .map(|(_, saving)| format!("; expected saving {}", money(saving, currency)));
            let mood = if self.is_applied { "" } else { "would " };
            format!(
                "{} {mood}{name} {subject} {target}{until}: {}{}",
                shown(now, &self.zone),
                action.reason,
                saving.unwrap_or_default()
            )
        });
    }

    pub(crate) fn record_change(&self, now: Time, job: &str, change: Change, reason: &str) {
        let mut line = json!({ "time": now.to_string(), "action": "", "job": job });
        let (name, detail) = match change {
            Change::PauseUntil(until) => {
                line["until"] = until.to_string().into();
                ("pause", format!(" until {}", shown(until, &self.zone)))
            }
            Change::Resume => ("resume", String::new()),
            Change::RunAt(speed) => {
                line["speed"] = speed.share().into();
                ("run", format!(" {}", speed_words(speed)))
            }
        };
        line["action"] = name.into();
        line["reason"] = reason.into();
        line["applied"] = self.is_applied.into();
        let mood = if self.is_applied { "" } else { "would " };
        self.print(match self.is_json {
            true => line.to_string(),
            false => format!(
                "{} {mood}{name} job {job}{detail}: {reason}",
                shown(now, &self.zone)
            ),
        });
    }

    /// When it is announced, and when it is over.
    pub(crate) fn record_event(&self, event: &EventRecord) {
        let now = event.as_of;
        self.print(match self.is_json {
            true => json!({ "time": now.to_string(), "action": "event", "event": event.json(), "applied": self.is_applied }).to_string(),
            false => format!("{} {}", shown(now, &self.zone), event.text(&self.zone).trim_end()),
        });
    }

    /// `saving` is what was expected when each of the jobs was first held.
    pub(crate) fn conclude(&self, now: Time, jobs: u64, saving: f64, currency: &str) {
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
