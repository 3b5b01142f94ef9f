//! What steering does to Slurm.

use anyhow::Result;
use ebbtide_energy::{Duration, Time};
use ebbtide_report::money;
use jiff::tz::TimeZone;

use crate::commands::{self, spelled};
use crate::note::{Comment, Holdback, Nice, Note};
use crate::queue::Listed;

/// An argument is limited in length.
const TASKS_PER_COMMAND: usize = 1000;
pub(crate) const UNREADABLE_DELAY: &str = "its delay cannot be read";
pub(crate) const FOR_THE_GRID: &str = "the grid asks for less power";

/// In the order in which they are carried out. Whatever lets a job run comes first.
#[derive(Clone, Debug, PartialEq, PartialOrd)]
pub(crate) enum Kind {
    Release,
    PowerUp,
    Hold {
        until: Time,
        saving: f64,
    },
    LeaveAlone {
        is_ended_early: bool,
    },
    Renice,
    /// Says how a running job is held back, and gives it this time limit.
    Annotate {
        limit: Option<Duration>,
    },
    PowerDown,
}

#[derive(Debug)]
pub(crate) struct Action {
    pub(crate) kind: Kind,
    /// Jobs, or a list of nodes.
    pub(crate) targets: Vec<String>,
    pub(crate) reason: &'static str,
    /// The job's comment as it stands, but with its holdback as it is to be.
    pub(crate) comment: Comment,
    /// As it is to be.
    pub(crate) nice: Nice,
    changes_nice: bool,
}

impl Action {
    pub(crate) fn on_job(kind: Kind, job: &Listed, nice: Nice, reason: &'static str) -> Action {
        let targets = vec![job.id.clone()];
        let comment = job.comment.clone();
        Action {
            kind,
            targets,
            reason,
            comment,
            nice,
            changes_nice: nice.set != job.nice.set,
        }
    }

    pub(crate) fn annotate(job: &Listed, holdback: Holdback, limit: Option<Duration>) -> Action {
        let mut action = Action::on_job(Kind::Annotate { limit }, job, job.nice, "");
        action.comment.holdback = holdback;
        action
    }

    pub(crate) fn on_nodes(kind: Kind, list: String, reason: &'static str) -> Action {
        Action {
            kind,
            targets: vec![list],
            reason,
            comment: Comment::default(),
            nice: Nice::default(),
            changes_nice: false,
        }
    }

    /// Puts actions in their order, and joins those that do the same to tasks of one array.
    pub(super) fn arrange(mut actions: Vec<Action>) -> Vec<Action> {
        let order = |one: &Action, other: &Action| {
            one.kind
                .partial_cmp(&other.kind)
                .unwrap_or(std::cmp::Ordering::Equal)
        };
        actions
            .sort_by(|one, other| order(one, other).then_with(|| one.array().cmp(&other.array())));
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
        (&self.kind, self.reason, &self.comment.own)
            == (&other.kind, other.reason, &other.comment.own)
            && self.was_only_deferred() == other.was_only_deferred()
            && (self.nice, self.changes_nice) == (other.nice, other.changes_nice)
            && self.comment.holdback == other.comment.holdback
            && (!self.keeps_its_note() || self.comment.note == other.comment.note)
            && self
                .array()
                .is_some_and(|array| Some(array) == other.array())
            && self.targets.len() < TASKS_PER_COMMAND
    }

    fn keeps_its_note(&self) -> bool {
        matches!(self.kind, Kind::Renice | Kind::Annotate { .. })
    }

    fn was_only_deferred(&self) -> bool {
        matches!(self.comment.note, Some(Note::DeferredUntil(_)))
    }

    fn array(&self) -> Option<&str> {
        if !self.is_on_nodes() {
            self.targets[0].split_once('_').map(|(array, _)| array)
        } else {
            None
        }
    }

    pub(crate) fn is_on_nodes(&self) -> bool {
        matches!(self.kind, Kind::PowerUp | Kind::PowerDown)
    }

    /// As `scontrol` takes them.
    pub(crate) fn target(&self) -> String {
        match self.array() {
            Some(array) if self.targets.len() > 1 => {
                let tasks = self
                    .targets
                    .iter()
                    .filter_map(|task| task[array.len() + 1..].parse::<u32>().ok());
                format!("{array}_[{}]", ebbtide_formats::hostlist::spell_runs(tasks))
            }
            _ => self.targets[0].clone(),
        }
    }

    /// Sets the start time, the nice value and their note in one request, so that a crash cannot
    /// part them.
    pub(super) async fn carry_out(&self, now: Time, currency: &str, zone: &TimeZone) -> Result<()> {
        let noted = |start: Option<Time>, note: Note, detail: &str| {
            let start = start.map(|time| format!("StartTime={}", spelled(time)));
            let nice = self.changes_nice.then(|| format!("Nice={}", self.nice.set));
            let mut clauses = self.comment.holdback.clauses(zone);
            let is_moot = note == Note::LeftAlone && matches!(self.kind, Kind::Annotate { .. });
            if !is_moot {
                clauses.insert(0, note.words(zone) + detail);
            }
            let comment = format!(
                "Comment={}",
                self.comment.with(&clauses.join("; "), self.nice)
            );
            // A comment that cannot be written back as it is stays as it is.
            [start, nice, self.comment.has_room().then_some(comment)]
                .into_iter()
                .flatten()
                .collect::<Vec<_>>()
        };
        let complaint = match self.reason {
            UNREADABLE_DELAY => format!("; {UNREADABLE_DELAY}, and must be like 90m, 6h or 2d"),
            _ => String::new(),
        };
        let changes: Vec<String> = match self.kind {
            Kind::Hold { until, saving } => {
                let job = self.array().unwrap_or(&self.targets[0]);
                let purpose = match self.reason {
                    FOR_THE_GRID => "for the grid".into(),
                    _ => format!("to save about {}", money(saving, currency)),
                };
                let detail =
                    format!(" {purpose}; to run it now: scontrol update JobId={job} StartTime=now");
                noted(Some(until), Note::HeldUntil(until), &detail)
            }
            Kind::Release if self.was_only_deferred() => {
                noted(Some(now), Note::PassedAt(now), &complaint)
            }
            Kind::Release => noted(Some(now), Note::ReleasedAt(now), &complaint),
            Kind::LeaveAlone {
                is_ended_early: true,
            } => noted(None, Note::EndedEarly, ""),
            Kind::LeaveAlone { .. } => noted(None, Note::LeftAlone, &complaint),
            Kind::Renice => noted(
                None,
                self.comment.note.unwrap_or(Note::LeftAlone),
                &complaint,
            ),
            Kind::Annotate { limit } => {
                let mut changes = noted(None, self.comment.note.unwrap_or(Note::LeftAlone), "");
                changes
                    .extend(limit.map(|own| format!("TimeLimit={}", own.whole(Duration::MINUTE))));
                changes
            }
            Kind::PowerUp => vec!["State=POWER_UP".into()],
            Kind::PowerDown => vec!["State=POWER_DOWN".into()],
        };
        let subject = format!(
            "{}={}",
            if self.is_on_nodes() {
                "NodeName"
            } else {
                "JobId"
            },
            self.target()
        );
        commands::run(
            "scontrol",
            &[vec!["update".into(), subject], changes].concat(),
        )
        .await
        .map(drop)
    }
}
