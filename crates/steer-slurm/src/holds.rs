//! Tells the core's gate of Slurm's jobs, and finds what must change for Slurm to agree with it.

use ebbtide_core::{Hold, Job, JobId, PartitionId, PriceGate};
use ebbtide_energy::{Duration, Money, Time};
use ebbtide_report::{HeldJob, SteeringStatus};
use indexmap::IndexMap;
use itertools::Itertools;

use crate::action::{Action, FOR_THE_GRID, Kind, UNREADABLE_DELAY};
use crate::age::Ageing;
use crate::consent::{Consent, has_free_start};
use crate::inventory::Inventory;
use crate::note::{Nice, Note};
use crate::queue::{Listed, Stage};
use crate::reservations::Reservations;

/// A shorter hold could be over before Slurm hears of it.
const SHORTEST_HOLD: Duration = Duration::from_seconds(30);
/// A cent. Nobody would thank steering for less.
const LEAST_SAVING: Money = Money(0.01);
/// How long a job is passed over after Slurm has refused to change it.
pub(crate) const PASSED_OVER_FOR: Duration = Duration::MINUTE;

pub(crate) struct Holds {
    pub(crate) gate: PriceGate,
    pub(crate) ageing: Ageing,
    pub(crate) reservations: Reservations,
    consent: Consent,
    usual_delay: Duration,
    /// Set for a dry run, to when it began.
    imagines_since: Option<Time>,
    /// Whether steering wakes a held job's nodes, so that Slurm need not see the job before its
    /// start.
    wakes_nodes: bool,
    jobs: IndexMap<String, Tracked>,
    next_id: u64,
    /// How many jobs have been held, and what was expected of that at first.
    pub(crate) totals: (u64, f64),
}

struct Tracked {
    listed: Listed,
    job: Job,
    is_listed: bool,
    /// Whether the gate has heard of its end.
    is_done: bool,
    /// Whether someone else has been seen to hold it. Their release is final.
    was_held_by_others: bool,
    /// In a dry run, the hold that it would have.
    imagined: Option<Time>,
    /// The hold that it has, by the last listing and what has been done since.
    placed: Option<Time>,
    /// The last start time that steering is known to have set, by which it knows its hold under a
    /// new comment.
    last_hold: Option<Time>,
    /// Likewise, the last nice value.
    last_nice: Nice,
    /// The nice value that it had when steering last set another, until the next listing.
    replaced_nice: Option<i64>,
    /// Whether Slurm has ignored that, as it does once an operator has set the priority.
    has_fixed_priority: bool,
    has_lost_its_note: bool,
    /// Why it may not be held, if it may not.
    exemption: Option<&'static str>,
    /// Whether its owner has been told that its delay cannot be read.
    is_told: bool,
    is_counted: bool,
    /// Whether it waits for a grid event.
    is_curtailed: bool,
    /// When its nodes are to be woken, if steering does that.
    wake_at: Option<Time>,
    passed_over_until: Time,
}

impl Tracked {
    fn new(job: Job, listed: Listed) -> Tracked {
        Tracked {
            is_counted: listed.comment.note.is_some_and(Note::tells_of_a_hold),
            listed,
            job,
            is_listed: true,
            is_done: false,
            was_held_by_others: false,
            imagined: None,
            placed: None,
            last_hold: None,
            last_nice: Nice::default(),
            replaced_nice: None,
            has_fixed_priority: false,
            has_lost_its_note: false,
            exemption: None,
            is_told: false,
            is_curtailed: false,
            wake_at: None,
            passed_over_until: Time::default(),
        }
    }

    fn owes_a_complaint(&self) -> bool {
        let Listed { comment, stage, .. } = &self.listed;
        self.exemption == Some(UNREADABLE_DELAY)
            && !self.is_told
            && comment.has_room()
            && comment.note.is_none_or(|note| note.until().is_some())
            && !matches!(stage, Stage::Over(_))
    }
}

impl Holds {
    pub(crate) fn new(
        gate: PriceGate,
        ageing: Ageing,
        consent: Consent,
        usual_delay: Duration,
        imagines_since: Option<Time>,
        wakes_nodes: bool,
    ) -> Holds {
        Holds {
            gate,
            ageing,
            reservations: Reservations::default(),
            consent,
            usual_delay,
            imagines_since,
            wakes_nodes,
            jobs: IndexMap::default(),
            next_id: 0,
            totals: Default::default(),
        }
    }

    /// A job with an id and a user of the gate's, and otherwise blank.
    pub(crate) fn new_job(&mut self, user: &str) -> Job {
        self.next_id += 1;
        let mut job = Job::new(JobId(self.next_id), Vec::new());
        job.user = ebbtide_formats::user_id(user);
        job
    }

    pub(crate) fn follow(&mut self, now: Time, listing: Vec<Listed>, inventory: &Inventory) {
        self.jobs
            .values_mut()
            .for_each(|tracked| tracked.is_listed = false);
        for listed in listing {
            self.follow_job(now, listed, inventory);
        }
        self.jobs.retain(|_, tracked| {
            let stays = tracked.is_listed || tracked.imagined.is_some_and(|until| until > now);
            if !stays {
                self.gate.forget(tracked.job.id);
            }
            stays
        });
    }

    /// Each with the gate's id for it.
    pub(crate) fn running(&self) -> Vec<(JobId, Listed)> {
        let jobs = self.jobs.values().filter(|own| own.imagined.is_none());
        let running = jobs.filter(|own| matches!(own.listed.stage, Stage::Running { .. }));
        running
            .map(|own| (own.job.id, own.listed.clone()))
            .collect()
    }

    fn follow_job(&mut self, now: Time, mut listed: Listed, inventory: &Inventory) {
        // A requeued job has a new submission.
        let is_new = self
            .jobs
            .get(&listed.id)
            .is_none_or(|known| known.listed.submitted != listed.submitted);
        if is_new {
            let tracked = Tracked::new(self.new_job(&listed.user), listed.clone());
            let earlier = self.jobs.insert(listed.id.clone(), tracked);
            earlier
                .into_iter()
                .for_each(|earlier| self.gate.forget(earlier.job.id));
        }
        let tracked = &mut self.jobs[&listed.id];
        tracked.is_listed = true;
        tracked.was_held_by_others = tracked.was_held_by_others || listed.is_held;
        if tracked.is_done || tracked.imagined.is_some() {
            return;
        }
        let hold = tracked
            .last_hold
            .filter(|&until| listed.eligible == Some(until));
        tracked.has_lost_its_note = listed.comment.note.is_none() && hold.is_some();
        listed.comment.note = listed.comment.note.or(hold.map(Note::HeldUntil));
        tracked.last_hold = listed.comment.note.and_then(Note::until);
        if listed.comment.nice.is_none()
            && tracked.last_nice.credit() != 0
            && listed.nice.set == tracked.last_nice.set
        {
            // The comment has been replaced, and the credit in it must not become the job's own.
            listed.nice = tracked.last_nice;
            listed.comment.note.get_or_insert(Note::LeftAlone);
        }
        if tracked.replaced_nice.take() == Some(listed.nice.set) {
            tracked.has_fixed_priority = true;
            tracked.has_lost_its_note = true;
        }
        tracked.last_nice = listed.nice;
        let may_be_held = has_free_start(&listed) && !tracked.was_held_by_others;
        let agreed = self.consent.delay_of(&listed.labels(), self.usual_delay);
        let longest = if may_be_held {
            agreed.unwrap_or_default()
        } else {
            Duration::ZERO
        };
        let delay = self.reservations.shorten(longest, &listed, inventory);
        tracked.exemption = match agreed {
            None => Some(UNREADABLE_DELAY),
            _ if !may_be_held => Some("it is not a job that steering may hold"),
            Some(Duration::ZERO) => Some("it has not opted in"),
            _ if self.consent.is_control(&listed.id) => Some("it is in the control group"),
            _ if !self.ageing.allows_a_hold(&listed, now) => Some("its priority could not be kept"),
            _ if delay == Duration::ZERO => Some("a reservation would block it"),
            _ => None,
        };
        let job = &mut tracked.job;
        let partition = listed
            .partitions
            .split(',')
            .next()
            .and_then(|name| inventory.partition(name));
        job.max_delay = Some(if tracked.exemption.is_none() {
            delay
        } else {
            Duration::ZERO
        });
        job.groups = vec![listed.tasks.clone()];
        job.limit = listed.limit;
        job.partition = partition.unwrap_or(PartitionId(u32::MAX));
        // A dry run stops nothing, so most jobs have started before it sees them.
        let would_wait = is_new
            && may_be_held
            && listed.stage != Stage::Over(None)
            && self
                .imagines_since
                .is_some_and(|since| listed.submitted >= since);
        tracked.listed = Listed {
            stage: if would_wait {
                Stage::Pending
            } else {
                listed.stage
            },
            ..listed
        };
        let Listed {
            stage,
            submitted,
            eligible,
            ..
        } = tracked.listed;
        let (start, end) = match stage {
            Stage::Pending if eligible.is_some() => return self.gate.waits(job, submitted),
            Stage::Pending | Stage::Over(None) => return self.gate.forget(job.id),
            Stage::Running { since } => (since, None),
            Stage::Over(Some((start, end))) => (start, Some(end)),
        };
        if !self.gate.knows(job.id) {
            self.gate.waits(job, submitted);
        }
        self.gate.runs(job.id, start);
        end.into_iter().for_each(|end| self.gate.end(end, job.id));
        tracked.is_done = end.is_some();
    }

    /// `has_prices` only chooses the reason for a release. Without prices, the gate holds nothing.
    pub(crate) fn actions(&mut self, now: Time, has_prices: bool) -> Vec<Action> {
        let mut actions = Vec::new();
        for tracked in self.jobs.values_mut() {
            tracked.imagined.take_if(|until| *until <= now);
            let listed = &tracked.listed;
            let is_applied = self.imagines_since.is_none();
            let present = if is_applied {
                held_until(listed, now)
            } else {
                tracked.imagined
            };
            tracked.placed = present;
            let wanted = self.gate.hold(now, tracked.job.id);
            let wanted = wanted.map(|hold| {
                (
                    if self.wakes_nodes {
                        hold.start
                    } else {
                        hold.release
                    },
                    hold,
                )
            });
            // What is left to save shrinks as a hold runs out, which is no reason to end it.
            let wanted = wanted
                .filter(|&(until, hold)| hold.saving >= LEAST_SAVING || Some(until) == present);
            let curtailed = self.gate.curtailed_until(tracked.job.id);
            let for_the_grid = |until| Hold {
                release: until,
                start: until,
                saving: Money::ZERO,
            };
            let wanted = curtailed
                .map(|until| (until, for_the_grid(until)))
                .or(wanted);
            let was_curtailed = std::mem::replace(&mut tracked.is_curtailed, curtailed.is_some());
            let hold = wanted.map(|(_, hold)| hold);
            let ageing = if tracked.has_fixed_priority {
                self.ageing.without_weight()
            } else {
                self.ageing
            };
            let is_nice_off =
                is_applied && !tracked.has_fixed_priority && ageing.is_off(listed, now);
            let is_booting = hold.is_none()
                && has_prices
                && tracked.wake_at.is_some_and(|release| release <= now);
            if !is_booting {
                tracked.wake_at = if self.wakes_nodes {
                    hold.map(|hold| hold.release)
                } else {
                    None
                };
            }
            let (kind, reason) = match (wanted, present) {
                _ if tracked.passed_over_until > now => continue,
                (Some((until, _)), Some(present))
                    if until == present && !tracked.has_lost_its_note && !is_nice_off =>
                {
                    continue;
                }
                (Some((until, hold)), _) if until > now + SHORTEST_HOLD => {
                    let has_moved = tracked.is_counted && present != Some(until);
                    let reason = if curtailed.is_some() {
                        FOR_THE_GRID
                    } else if has_moved {
                        "the plan has changed"
                    } else {
                        "a later start is cheaper"
                    };
                    (
                        Kind::Hold {
                            until,
                            saving: hold.saving.0,
                        },
                        reason,
                    )
                }
                (_, Some(_)) if was_curtailed => (Kind::Release, "the grid leaves room for it"),
                (_, Some(_)) if is_booting => continue,
                (_, Some(_)) if !has_prices => (Kind::Release, "the prices have run out"),
                (_, Some(_)) => (
                    Kind::Release,
                    tracked.exemption.unwrap_or("waiting longer would not pay"),
                ),
                (_, None) if tracked.owes_a_complaint() => (
                    Kind::LeaveAlone {
                        is_ended_early: false,
                    },
                    UNREADABLE_DELAY,
                ),
                (_, None) if is_applied && is_overridden(listed, now) => (
                    Kind::LeaveAlone {
                        is_ended_early: is_ended_early(listed),
                    },
                    "it has started, or someone else has set its start",
                ),
                (_, None) if is_nice_off => (Kind::Renice, "it keeps the priority of its age"),
                (_, None) => continue,
            };
            let nice = match kind {
                Kind::Hold { until, .. } => ageing.nice_for(listed, until, now),
                Kind::Release if !listed.is_held => ageing.nice_for(listed, now, now),
                _ if listed.stage == Stage::Pending => ageing.nice_of(listed, now),
                _ => listed.nice,
            };
            actions.push(Action::on_job(kind, listed, nice, reason));
        }
        actions
    }

    /// The jobs that are held only until their nodes have booted.
    pub(crate) fn imminent(&self, now: Time) -> impl Iterator<Item = &Job> {
        let is_imminent = move |tracked: &&Tracked| {
            tracked.wake_at.is_some_and(|release| release <= now)
                && tracked
                    .imagined
                    .or(held_until(&tracked.listed, now))
                    .is_some()
        };
        self.jobs
            .values()
            .filter(is_imminent)
            .map(|tracked| &tracked.job)
    }

    pub(crate) fn describe(&self, now: Time, status: &mut SteeringStatus) {
        let mut holds = Vec::new();
        (status.pending, status.running) = (0, 0);
        for Tracked { listed, placed, .. } in self.jobs.values() {
            match (placed.filter(|&until| until > now), listed.stage) {
                (Some(until), _) => holds.push((until, listed.number, listed)),
                (None, Stage::Pending) => status.pending += 1,
                (None, Stage::Running { .. }) => status.running += 1,
                (None, Stage::Over(_)) => {}
            }
        }
        status.held = holds.len() as u64;
        let first = holds
            .into_iter()
            .k_smallest_by_key(SteeringStatus::MOST_HOLDS, |&(until, number, _)| {
                (until, number)
            });
        let held_job = |(until, _, job): (Time, u64, &Listed)| HeldJob {
            job: job.id.clone(),
            user: job.user.clone(),
            until: until.timestamp().as_second(),
        };
        status.holds = first.map(held_job).collect();
        (status.held_jobs, status.expected_saving) = self.totals;
    }

    /// After a step of the clock, a job could be passed over for as long as the step.
    pub(crate) fn forget_refusals(&mut self) {
        self.jobs
            .values_mut()
            .for_each(|tracked| tracked.passed_over_until = Time::default());
    }

    pub(crate) fn note_outcome(&mut self, now: Time, action: &Action, is_done: bool) {
        for id in &action.targets {
            let Some(tracked) = self.jobs.get_mut(id) else {
                continue;
            };
            if matches!(action.kind, Kind::Annotate { .. }) {
                continue;
            }
            if is_done {
                let changes_nice =
                    self.imagines_since.is_none() && action.nice.set != tracked.listed.nice.set;
                tracked.replaced_nice = changes_nice.then_some(tracked.listed.nice.set);
                tracked.last_nice = action.nice;
                tracked.is_told |= action.reason == UNREADABLE_DELAY;
            }
            match action.kind {
                _ if !is_done => tracked.passed_over_until = now + PASSED_OVER_FOR,
                Kind::Hold { until, saving } => {
                    tracked.imagined = self.imagines_since.map(|_| until);
                    tracked.last_hold = Some(until);
                    tracked.placed = Some(until);
                    if !std::mem::replace(&mut tracked.is_counted, true) {
                        self.totals = (self.totals.0 + 1, self.totals.1 + saving);
                    }
                }
                Kind::Renice => tracked.imagined = None,
                _ => (tracked.imagined, tracked.placed) = (None, None),
            }
        }
    }
}

/// Set if steering's hold on the job is in force.
pub(crate) fn held_until(job: &Listed, now: Time) -> Option<Time> {
    job.eligible.filter(|&time| {
        time > now
            && job.stage == Stage::Pending
            && job.comment.note.and_then(Note::until) == Some(time)
    })
}

/// Whether its comment speaks of a hold that is no longer there.
fn is_overridden(job: &Listed, now: Time) -> bool {
    let Some(until) = job.comment.note.and_then(Note::until) else {
        return false;
    };
    job.comment.has_room()
        && until > now
        && !matches!(job.stage, Stage::Over(_))
        && job.eligible.is_some_and(|eligible| eligible != until)
}

/// Whether it may start before the end of the hold that its comment speaks of.
fn is_ended_early(job: &Listed) -> bool {
    matches!(
        (job.comment.note, job.eligible),
        (Some(Note::HeldUntil(until)), Some(eligible)) if eligible < until
    )
}
