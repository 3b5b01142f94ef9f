//! How one run of a job stands.

use std::ops::Range;

use ebbtide_energy::{Duration, Emissions, Energy, Money, Speed, Time};

use super::spec::Portion;
use super::speed::Pace;

#[derive(Clone, Copy, Debug, Default, Hash, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    #[default]
    Pending,
    Running,
    Suspended,
    Completing,
    /// A pending job is shown as this while its nodes boot.
    Configuring,
    Completed,
    Failed,
    Cancelled,
    Timeout,
    NodeFail,
    Preempted,
    OutOfMemory,
    Deadline,
    Requeued,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hold {
    User,
    Admin,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Exit {
    pub code: i32,
    pub signal: i32,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Run {
    /// The job's.
    pub id: u64,
    /// How often the job has been requeued before this run.
    pub number: u32,
    /// Its own id or, for a task, its array's. No task has that id itself.
    pub submission: u64,
    pub task: Option<u32>,
    pub state: State,
    pub hold: Option<Hold>,
    pub dependency_met: bool,
    pub submitted: Time,
    pub eligible: Option<Time>,
    pub started: Option<Time>,
    pub ended: Option<Time>,

    /// The limit that it runs under.
    pub limit: Option<Duration>,
    /// Whether `scontrol` has set that, so that it no longer follows from the spec.
    pub has_own_limit: bool,
    /// How long a node may let it run, if that is more than its limit. The node may not have heard
    /// of a change, or the controller's clock may have gained on the node's.
    pub former_limit: Duration,
    pub suspended_since: Option<Time>,
    pub suspended_for: Duration,
    /// Those that have ended.
    pub suspensions: Vec<Range<Time>>,
    pub shares: Vec<Share>,
    pub steps_started: u32,

    /// The state that it will end in, once that is known.
    pub outcome: Option<State>,
    /// Whether another run follows then.
    pub runs_again: bool,
    pub has_begun_epilog: bool,
    pub exit: Option<Exit>,
    /// The worst of its steps but the script.
    pub derived_exit: Option<Exit>,
    pub cancelled_by: Option<u32>,
    /// Why it ended, where its state does not say enough.
    pub note: Option<String>,
    pub energy: Option<Box<JobEnergy>>,

    /// Set while the planner holds it.
    pub held_since: Option<Time>,
    pub held_for: Duration,
    /// Whether it was released from such a hold by hand.
    pub is_urgent: bool,
    /// Set while the core has it paused.
    pub paused_until: Option<Time>,
    /// What the planner's pauses are taken to have cost it so far.
    pub pause_costs: Duration,
    pub was_paused: bool,
    pub pace: Pace,

    /// While there is one, the job does not start again, and has not ended for its dependants.
    pub strays: Vec<Stray>,
    /// Whether it had not ended in a backup that was restored. It may have run since.
    pub is_restored: bool,
    /// Whether it waits for that reason until every node has said what it runs.
    pub awaits_nodes: bool,
    /// Set if it has started otherwise than its spec says.
    pub choice: Option<Box<Choice>>,
    /// The highest percentage of its limit that its owner has been told of.
    pub mailed_percentage: u32,
}

/// Where and how large a run is.
#[derive(Clone, Debug, PartialEq)]
pub struct Choice {
    pub partition: String,
    pub portions: Vec<Portion>,
}

/// A run that was given up while its node was out of reach, and may still be at work there.
#[derive(Clone, Debug, PartialEq)]
pub struct Stray {
    pub node: String,
    pub run: u32,
    /// When it is surely over.
    pub over_by: Option<Time>,
    /// Whether giving it up has not disturbed it. If it then ends by itself, that is the job's end.
    pub is_undisturbed: bool,
    /// Whether the node's agent has lost its records since, and so cannot say.
    pub is_beyond_agent: bool,
}

/// What a job has of one node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Share {
    pub node: String,
    pub tasks: u32,
    pub cpus: u32,
    pub memory: u64,
    /// By index.
    pub gpus: Vec<u32>,
    /// Which of the spec's portions it is made of.
    pub portion: u32,
    /// Of how many of them.
    pub units: u32,
    pub cpu_energy: Option<Metered>,
    pub gpu_energy: Option<Metered>,
}

/// Energy that was measured, and for how long.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Metered {
    pub energy: Energy,
    pub duration: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub struct JobEnergy {
    pub energy: Energy,
    pub is_measured: bool,
    /// Absent if some of its time has no price.
    pub cost: Option<Money>,
    /// The part of that which is its share of the charges on peaks.
    pub peak_cost: Money,
    pub currency: String,
    /// Absent if no carbon intensity is known for its time.
    pub emissions: Option<Emissions>,
    /// How much more it would have cost without the planner's holds and pauses.
    pub saved: Money,
}

impl State {
    /// Whether the run is over.
    pub fn is_final(self) -> bool {
        !self.is_active() && !matches!(self, State::Pending | State::Configuring)
    }

    /// Whether the job holds resources.
    pub fn is_active(self) -> bool {
        self.is_under_way() || self == State::Completing
    }

    /// Whether it has started, and nothing has begun to stop it.
    pub(crate) fn is_under_way(self) -> bool {
        matches!(self, State::Running | State::Suspended)
    }
}

impl Exit {
    pub(crate) const FAILURE: Exit = Exit { code: 1, signal: 0 };

    /// As a shell reports it.
    pub fn status(self) -> i32 {
        if self.signal == 0 {
            self.code
        } else {
            128 + self.signal
        }
    }

    pub(crate) fn worst(self, other: Exit) -> Exit {
        if other.status() > self.status() {
            other
        } else {
            self
        }
    }
}

impl Run {
    /// How long it has run by `now`, suspensions aside.
    pub fn elapsed(&self, now: Time) -> Duration {
        let until = self.ended.or(self.suspended_since).unwrap_or(now);
        let elapsed = self
            .started
            .map(|started| until - started - self.suspended_for);
        elapsed.unwrap_or_default().max(Duration::ZERO)
    }

    /// How much of its limit it has used. That runs down as slowly as the job runs.
    pub(crate) fn worked(&self, now: Time) -> Duration {
        self.pace.work_in(self.elapsed(now))
    }

    /// Until its limit, at its present speed.
    pub(crate) fn time_left(&self, now: Time) -> Option<Duration> {
        let left = self.limit? - self.worked(now);
        Some(left.scaled(1.0 / self.pace.speed.share()))
    }

    pub(crate) fn set_speed(&mut self, now: Time, speed: Speed) {
        let since = self.elapsed(now);
        self.pace = Pace {
            speed,
            slowest: self.pace.slowest.min(speed),
            since,
            lost: since - self.worked(now),
        };
    }

    /// The higher, the worse it has ended.
    pub(crate) fn badness(&self) -> (i32, bool) {
        let status = self.exit.unwrap_or_default().status();
        (status, self.state != State::Completed)
    }

    /// Like `7`, or `7_2` for a task of an array.
    pub fn label(&self) -> String {
        match self.task {
            Some(task) => format!("{}_{task}", self.submission),
            None => self.id.to_string(),
        }
    }

    /// Returns how long the suspension has lasted. Its nodes end a pause by themselves.
    pub(crate) fn end_suspension(&mut self, now: Time) -> Duration {
        let from = self.suspended_since.take().unwrap_or(now);
        let until = self.paused_until.unwrap_or(now).min(now).max(from);
        self.suspended_for = self.suspended_for + (until - from);
        self.suspensions.push(from..until);
        until - from
    }

    /// Keeps count of the time for which the planner holds it.
    pub(crate) fn set_held(&mut self, now: Time, is_held: bool) {
        if let Some(since) = self.held_since.take() {
            self.held_for = self.held_for + (now - since);
        }
        self.held_since = is_held.then_some(now);
    }

    /// Moves all its times, after the wall clock has been stepped.
    pub(crate) fn shift(&mut self, step: Duration) {
        let optional = [
            &mut self.eligible,
            &mut self.started,
            &mut self.ended,
            &mut self.suspended_since,
            &mut self.held_since,
        ];
        let times = (optional.into_iter().flatten())
            .chain([&mut self.submitted])
            .chain(
                self.suspensions
                    .iter_mut()
                    .flat_map(|own| [&mut own.start, &mut own.end]),
            )
            .chain(self.strays.iter_mut().flat_map(|stray| &mut stray.over_by));
        for time in times {
            *time = *time + step;
        }
    }
}
