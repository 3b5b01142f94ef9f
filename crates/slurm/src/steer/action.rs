//! What steering does to Slurm.

use std::time::{Duration, Instant};

use anyhow::Result;
use ebbtide_core::Time;
use ebbtide_report::money;

use super::commands::{self, spelled};
use super::journal::Journal;
use super::note::{Comment, Note};
use super::queue::Listed;
use crate::values;

/// An argument is limited in length.
const TASKS_PER_COMMAND: usize = 1000;
/// Slurm has no update that depends on a job's present state, so acting on an older listing could undo an owner's change.
const LISTING_LASTS: Duration = Duration::from_secs(1);
const LEAST_SAVING_SHOWN: f64 = 0.01;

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
    fn arrange(mut actions: Vec<Action>) -> Vec<Action> {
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
            && self.was_only_deferred() == other.was_only_deferred()
            && self.array().is_some_and(|array| Some(array) == other.array())
            && self.targets.len() < TASKS_PER_COMMAND
    }

    fn was_only_deferred(&self) -> bool {
        matches!(self.comment.note, Some(Note::DeferredUntil(_)))
    }

    fn array(&self) -> Option<&str> {
        self.targets[0].split_once('_').filter(|_| !self.is_on_nodes()).map(|(array, _)| array)
    }

    pub(super) fn is_on_nodes(&self) -> bool {
        matches!(self.kind, Kind::PowerUp | Kind::PowerDown)
    }

    /// As `scontrol` takes them.
    pub(super) fn target(&self) -> String {
        match self.array().filter(|_| self.targets.len() > 1) {
            Some(array) => {
                let tasks =
                    self.targets.iter().filter_map(|task| task[array.len() + 1..].parse::<u32>().ok());
                format!("{array}_[{}]", values::spell_runs(tasks))
            }
            None => self.targets[0].clone(),
        }
    }

    /// Sets the start time and its note in one request, so that a crash cannot part them.
    async fn carry_out(&self, now: Time, currency: &str) -> Result<()> {
        let start = |time: Time| format!("StartTime={}", spelled(time));
        // A comment that cannot be written back as it is stays as it is.
        let noted = |time: Option<Time>, note: Note, detail: &str| {
            let comment =
                self.comment.has_room().then(|| format!("Comment={}", self.comment.with(note, detail)));
            time.map(start).into_iter().chain(comment).collect()
        };
        let changes: Vec<String> = match self.kind {
            Kind::Hold { until, saving } => {
                let job = self.array().unwrap_or(&self.targets[0]);
                let gain = match saving >= LEAST_SAVING_SHOWN {
                    true => format!("to save about {}", money(saving, currency)),
                    false => "for cheaper electricity".into(),
                };
                let detail = format!(" {gain}; to run it now: scontrol update JobId={job} StartTime=now");
                noted(Some(until), Note::HeldUntil(until), &detail)
            }
            Kind::Release if self.was_only_deferred() => noted(Some(now), Note::PassedAt(now), ""),
            Kind::Release => noted(Some(now), Note::ReleasedAt(now), ""),
            Kind::LeaveAlone => noted(None, Note::LeftAlone, ""),
            Kind::PowerUp => vec!["State=POWER_UP".into()],
            Kind::PowerDown => vec!["State=POWER_DOWN".into()],
        };
        let subject = format!("{}={}", if self.is_on_nodes() { "NodeName" } else { "JobId" }, self.target());
        commands::run("scontrol", &[vec!["update".into(), subject], changes].concat()).await.map(drop)
    }
}

/// The actions that follow from one listing.
pub(super) struct Batch {
    /// Each with whether Slurm took it. A job may have started or ended since it was listed.
    pub(super) outcomes: Vec<(Action, bool)>,
    /// Whether some were left for a fresh listing.
    pub(super) is_cut_short: bool,
}

impl Batch {
    pub(super) async fn carry_out(actions: Vec<Action>, journal: &Journal, currency: &str) -> Batch {
        let (began, mut outcomes) = (Instant::now(), Vec::new());
        for action in Action::arrange(actions) {
            if journal.is_applied && began.elapsed() > LISTING_LASTS {
                return Batch { outcomes, is_cut_short: true };
            }
            let now = super::now();
            let outcome = if journal.is_applied { action.carry_out(now, currency).await } else { Ok(()) };
            match &outcome {
                Ok(()) => journal.record(now, &action, currency),
                Err(error) => tracing::warn!("cannot change {}: {error:#}", action.target()),
            }
            outcomes.push((action, outcome.is_ok()));
        }
        Batch { outcomes, is_cut_short: false }
    }

    pub(super) fn refused(&self) -> usize {
        self.outcomes.iter().filter(|(_, is_done)| !is_done).count()
    }
}
