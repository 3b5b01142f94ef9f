//! Tells the gate what running jobs allow, and makes Slurm follow its pauses and speeds.

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;
use ebbtide_core::{Job, JobId, PriceGate, Throttled};
use ebbtide_energy::{Duration, Speed, Time};
use itertools::Itertools;

use crate::action::{Action, FOR_THE_GRID, Kind};
use crate::commands;
use crate::flexibility::{Flexibility, Leeway, restrict};
use crate::holds::{Holds, PASSED_OVER_FOR};
use crate::inventory::Inventory;
use crate::journal::{Change, Journal};
use crate::note::Holdback;
use crate::queue::{Listed, Stage};
use crate::safeguards::Safeguards;
use crate::settings::Settings;

/// A slow job's time limit is stretched for this long ahead,
const STRETCHED_FOR: Duration = Duration::from_seconds(900);
/// and again once only this much of that is left. Its speed lapses sooner if steering dies.
const LEAST_STRETCHED_FOR: Duration = Duration::from_seconds(300);

pub(crate) struct Throttling {
    pub(crate) flexibility: Flexibility,
    /// Set if it really pauses jobs.
    safeguards: Option<Safeguards>,
    /// The jobs that an earlier run has paused, until they have been listed.
    inherited: HashMap<String, Time>,
    /// All that run, in Slurm's order.
    runs: Vec<Run>,
    /// When a job last paused, went on or changed its speed.
    pub(crate) changed_at: Time,
}

struct Run {
    id: JobId,
    listed: Listed,
    /// Set while steering has it suspended.
    paused_until: Option<Time>,
    speed: Speed,
    /// As Slurm was last told. An owner can replace the comment, but not this.
    told: Holdback,
    /// By running slowly,
    lost: Duration,
    /// up to then.
    counted_until: Time,
    /// After a refusal, or for good once someone else has ended its pause.
    passed_over_until: Time,
}

impl Run {
    fn new(now: Time, id: JobId, listed: Listed, paused_until: Option<Time>) -> Run {
        let told = listed.comment.holdback;
        let ahead = (told.enough_until.unwrap_or(now) - now).max(Duration::ZERO);
        Run {
            id,
            paused_until: paused_until.filter(|_| listed.state == "SUSPENDED"),
            speed: Speed::FULL,
            told,
            lost: told.added - ahead.scaled(told.speed.slowdown()),
            counted_until: now,
            passed_over_until: now,
            listed,
        }
    }

    /// Slurm knows for how long it has been suspended.
    fn standing(&self, now: Time) -> Throttled {
        let so_far = match self.listed.stage {
            Stage::Running { since } => (now - since - self.listed.used).max(Duration::ZERO),
            _ => Duration::ZERO,
        };
        let paused_until = self.paused_until.filter(|&until| until > now);
        Throttled {
            speed: self.speed,
            paused_until,
            paused_for: so_far + (paused_until.unwrap_or(now) - now),
        }
    }

    fn count_loss(&mut self, now: Time) {
        if self.paused_until.is_none() {
            let elapsed = (now - self.counted_until).max(Duration::ZERO);
            self.lost = self.lost + elapsed.scaled(self.speed.slowdown());
        }
        self.counted_until = now;
    }

    /// Whether it is at work, or would be but for steering.
    fn is_free(&self, now: Time) -> bool {
        self.passed_over_until <= now
            && (self.listed.state == "RUNNING" || self.paused_until.is_some())
    }

    /// What its time limit needs if it keeps its speed for so long.
    fn stretch(&self, ahead: Duration) -> Duration {
        let lost = self.lost + ahead.scaled(self.speed.slowdown());
        Duration::MINUTE * (lost.as_seconds() / 60.0).ceil() as i64
    }

    /// No time limit is ever shortened, since an operator may have set it meanwhile.
    fn annotation(&self, now: Time) -> Option<Action> {
        let mut wanted = Holdback {
            paused_until: self.paused_until,
            speed: Speed::FULL,
            added: self.told.added,
            enough_until: None,
        };
        if self.listed.limit.is_some() && wanted.added < self.stretch(LEAST_STRETCHED_FOR) {
            wanted.added = self.stretch(STRETCHED_FOR);
        }
        if self.paused_until.is_none() && self.speed != Speed::FULL {
            wanted.speed = self.speed;
            let spare = (wanted.added - self.lost).scaled(1.0 / self.speed.slowdown());
            let is_as_before = (wanted.speed, wanted.added) == (self.told.speed, self.told.added);
            wanted.enough_until = match is_as_before {
                true => self.told.enough_until,
                false => self
                    .listed
                    .limit
                    .map(|_| (now + spare).floor(Duration::SECOND)),
            };
        }
        let change = wanted.added - self.told.added;
        let limit = self.listed.limit.filter(|_| change != Duration::ZERO);
        let is_outdated = wanted != self.told || wanted != self.listed.comment.holdback;
        (is_outdated && self.listed.comment.has_room())
            .then(|| Action::annotate(&self.listed, wanted, limit.map(|own| own + change)))
    }
}

impl Throttling {
    pub(crate) fn new(
        flexibility: Flexibility,
        found: Option<(Safeguards, HashMap<String, Time>)>,
    ) -> Throttling {
        let (safeguards, inherited) = found.unzip();
        Throttling {
            flexibility,
            safeguards,
            inherited: inherited.unwrap_or_default(),
            runs: Vec::new(),
            changed_at: crate::now(),
        }
    }

    /// Between a listing and the gate's review.
    pub(crate) fn follow(
        &mut self,
        now: Time,
        holds: &mut Holds,
        inventory: &Inventory,
        is_event: bool,
    ) {
        let mut known: HashMap<JobId, Run> = self.runs.drain(..).map(|run| (run.id, run)).collect();
        let mut unsure = BTreeSet::new();
        for (id, listed) in holds.running() {
            let mut run = match known.remove(&id) {
                Some(run) => Run { listed, ..run },
                None => {
                    unsure.insert(id);
                    let paused_until = self.inherited.get(&listed.id).copied();
                    Run::new(now, id, listed, paused_until)
                }
            };
            run.count_loss(now);
            let has_been_resumed = self.safeguards.is_some() && run.listed.state != "SUSPENDED";
            if let Some(until) = run.paused_until.take_if(|_| has_been_resumed) {
                unsure.insert(id);
                if until > now {
                    tracing::info!(
                        "someone else has resumed job {}, so it is left alone",
                        run.listed.id
                    );
                    run.passed_over_until = Time::NEVER;
                }
            }
            self.runs.push(run);
        }
        self.inherited.clear();

        let agreed = |run: &Run| match run.is_free(now) {
            true => self.flexibility.agreed(&run.listed),
            false => Leeway::default(),
        };
        let mut leeways = self
            .runs
            .iter()
            .map(|run| (&run.listed, agreed(run)))
            .collect_vec();
        restrict(&mut leeways, inventory, &holds.reservations, is_event);
        for (run, (_, leeway)) in self.runs.iter().zip(leeways) {
            let mut job = Job::new(run.id, Vec::new());
            job.max_delay = Some(leeway.max_delay);
            job.pause_cost = leeway.pause_cost;
            job.least_speed = Some(leeway.least_speed);
            holds.gate.allows(now, &job);
            if unsure.contains(&run.id) {
                holds.gate.restore_throttled(now, run.id, run.standing(now));
            }
        }
    }

    /// After the gate's review. Returns how many changes Slurm has refused.
    pub(crate) async fn carry_out(
        &mut self,
        now: Time,
        gate: &PriceGate,
        inventory: &Inventory,
        journal: &Journal,
        is_event: bool,
    ) -> usize {
        let reason = |usual| if is_event { FOR_THE_GRID } else { usual };
        let wanted = |run: &Run| {
            gate.throttled(run.id)
                .paused_until
                .filter(|&until| until > now)
        };
        for run in &mut self.runs {
            let speed = gate.throttled(run.id).speed;
            if std::mem::replace(&mut run.speed, speed) != speed {
                self.changed_at = now;
                let cause = match speed {
                    Speed::FULL => "it is no longer held back",
                    _ => reason("that costs least"),
                };
                journal.record_change(now, &run.listed.id, Change::RunAt(speed), cause);
            }
        }

        let to_resume = self
            .runs
            .iter_mut()
            .filter(|run| run.paused_until.is_some() && wanted(run).is_none());
        let mut refused = 0;
        for run in to_resume {
            if order("resume", &run.listed.id, journal).await {
                run.paused_until = None;
                self.changed_at = crate::now();
                journal.record_change(now, &run.listed.id, Change::Resume, "its pause is over");
            } else {
                // It stays covered, until the next try.
                run.paused_until = Some(now.floor(Duration::MINUTE) + Duration::MINUTE);
                refused += 1;
            }
        }

        let pauses = self
            .runs
            .iter()
            .filter_map(|run| Some((&run.listed, wanted(run).or(run.paused_until)?)));
        let outcome = match &mut self.safeguards {
            Some(safeguards) => {
                safeguards
                    .cover(now, &pauses.collect_vec(), inventory)
                    .await
            }
            None => Ok(()),
        };
        if let Err(error) = &outcome {
            tracing::warn!("no job is paused, since that cannot be made safe: {error:#}");
        }
        for run in &mut self.runs {
            let Some(until) = wanted(run).filter(|&until| Some(until) != run.paused_until) else {
                continue;
            };
            let is_paused = run.paused_until.is_some();
            if outcome.is_ok() && (is_paused || order("suspend", &run.listed.id, journal).await) {
                run.paused_until = Some(until);
                self.changed_at = crate::now();
                journal.record_change(
                    now,
                    &run.listed.id,
                    Change::PauseUntil(until),
                    reason("electricity is dear"),
                );
            } else {
                run.passed_over_until = now + PASSED_OVER_FOR;
                refused += 1;
            }
        }
        refused
    }

    /// The notes and time limits that are out of date.
    pub(crate) fn annotations(&self, now: Time) -> impl Iterator<Item = Action> {
        self.runs.iter().filter_map(move |run| run.annotation(now))
    }

    pub(crate) fn note_outcome(&mut self, now: Time, action: &Action, is_done: bool) {
        if !matches!(action.kind, Kind::Annotate { .. }) {
            return;
        }
        for run in self
            .runs
            .iter_mut()
            .filter(|run| action.targets.contains(&run.listed.id))
        {
            match is_done {
                true => run.told = action.comment.holdback,
                false => run.passed_over_until = run.passed_over_until.max(now + PASSED_OVER_FOR),
            }
        }
    }

    /// Each job that runs, with whether it is paused and its speed.
    pub(crate) fn standings(&self) -> impl Iterator<Item = (&Listed, bool, Speed)> {
        self.runs
            .iter()
            .map(|run| (&run.listed, run.paused_until.is_some(), run.speed))
    }

    pub(crate) fn next_resumption(&self) -> Time {
        let ends = self.runs.iter().filter_map(|run| run.paused_until);
        ends.min().unwrap_or(Time::NEVER)
    }
}

/// Whether Slurm has taken it. One job at a time, since Slurm does not say which of many it refuses.
async fn order(verb: &str, job: &str, journal: &Journal) -> bool {
    if !journal.is_applied {
        return true;
    }
    let outcome = commands::run("scontrol", &[verb, job]).await;
    outcome
        .inspect_err(|error| tracing::warn!("cannot {verb} job {job}: {error:#}"))
        .is_ok()
}

/// Ends every pause of steering's.
pub(crate) async fn resume_all(
    listing: &[Listed],
    settings: &Settings,
    journal: &Journal,
) -> Result<()> {
    let (safeguards, paused) = Safeguards::find(settings).await?;
    for job in listing
        .iter()
        .filter(|job| job.state == "SUSPENDED" && paused.contains_key(&job.id))
    {
        commands::run("scontrol", &["resume", &job.id]).await?;
        journal.record_change(crate::now(), &job.id, Change::Resume, "--release-all");
        let holdback = Holdback {
            paused_until: None,
            ..job.comment.holdback
        };
        Action::annotate(job, holdback, None)
            .carry_out(crate::now(), "", &journal.zone)
            .await?;
    }
    safeguards.remove().await
}
