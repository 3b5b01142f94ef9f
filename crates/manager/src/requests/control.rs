//! What `scancel` and `scontrol` do to jobs.

use std::collections::VecDeque;

use ebbtide_core::{JobId, WaitReason};
use itertools::Itertools;

use super::{is_operator, submit};
use crate::dispatcher::Dispatcher;
use crate::model::{Caller, Filter, Hold, Run, State, StepKey, Target, Transaction};
use crate::outbox::{Call, Effect, Failure, Instruction, Lookup};
use crate::refusal::{Denial, JobFault, Refusal};
use crate::runner::Runner;

/// How many jobs a request changes in one batch, so that others are served in between.
const JOBS_OF_A_BATCH: usize = 2000;

/// What to do to each job.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs, reason = "they are Slurm's")]
pub enum Action {
    Cancel,
    /// The same, for the entries of crontabs too.
    CancelEvenScheduled,
    /// Whether the batch shell gets the signal, and whether the steps do.
    Signal {
        signal: i32,
        to_batch: bool,
        to_steps: bool,
    },
    Hold,
    UserHold,
    Release,
    Requeue,
    RequeueHold,
    Suspend,
    Resume,
}

/// The requests about more jobs than one batch takes.
#[derive(Default)]
pub(crate) struct Sweeps(VecDeque<Sweep>);

/// A request, and how far it has got.
struct Sweep {
    call: Call,
    caller: Caller,
    action: Action,
    /// Each with its position in `tallies`. The last is next.
    jobs: Vec<(u64, usize)>,
    tallies: Vec<Tally>,
    /// The jobs so far for which the caller has had to be an operator.
    with_rights: Vec<u64>,
}

/// How one target has fared, or else all the jobs that the filter admits.
#[derive(Default)]
struct Tally {
    target: Option<Target>,
    has_succeeded: bool,
    /// The first job's that had one.
    refusal: Option<(u64, Refusal)>,
}

impl Tally {
    fn note(&mut self, id: u64, outcome: Result<(), Refusal>) {
        let is_first = self.refusal.as_ref().is_none_or(|&(other, _)| id < other);
        match outcome {
            Ok(()) => self.has_succeeded = true,
            Err(refusal) if is_first && (self.target.is_some() || refusal.is_denial()) => {
                self.refusal = Some((id, refusal));
            }
            Err(_) => {}
        }
    }

    /// For an array it is enough that the action suits some of its tasks.
    fn failure(self) -> Option<Failure> {
        let (id, cause) = self.refusal?;
        match self.target {
            None => Some(Failure {
                target: Target::job(id),
                cause,
            }),
            Some(_) if self.has_succeeded => None,
            Some(target) => Some(Failure { target, cause }),
        }
    }
}

impl Sweep {
    fn new(runner: &Runner, call: Call, caller: &Caller, action: Action, filter: &Filter) -> Sweep {
        let mut jobs = Vec::new();
        let mut tallies = Vec::new();
        if filter.targets.is_empty() {
            let sees_all = is_operator(caller, &runner.site) || !filter.users.is_empty();
            let admitted = runner.jobs.ids_where(|spec, run| {
                (sees_all || spec.uid == caller.uid)
                    && !run.state.is_final()
                    && filter.admits(spec, run, run.state)
            });
            jobs.extend(admitted.into_iter().map(|id| (id, 0)));
            tallies.push(Tally::default());
        }
        for &target in filter.targets.iter().unique() {
            let mut tally = Tally {
                target: Some(target),
                ..Tally::default()
            };
            let named = runner.jobs.named_by(&target);
            if named.is_empty() && !matches!(action, Action::Cancel | Action::CancelEvenScheduled) {
                tally.note(target.job, Err(JobFault::Unknown.into()));
            }
            let is_meant = |run: &&Run| {
                target.run.is_none_or(|number| number == run.number)
                    && filter.admits(runner.jobs.spec(run.id), run, run.state)
            };
            let meant = named.iter().map(|job| &job.run).filter(is_meant);
            jobs.extend(meant.map(|run| (run.id, tallies.len())));
            tallies.push(tally);
        }
        // Jobs are taken away from the back of the queue, so that none of them starts in the room
        // of another.
        if matches!(action, Action::Release | Action::Resume | Action::Requeue) {
            jobs.reverse();
        }
        Sweep {
            call,
            caller: caller.clone(),
            action,
            jobs,
            tallies,
            with_rights: Vec::new(),
        }
    }

    fn transaction(&self) -> Option<Transaction> {
        const MOST_NAMED: usize = 100;
        let verb = match self.action {
            Action::Cancel | Action::CancelEvenScheduled => "Cancel",
            Action::Signal { .. } => "Signal",
            Action::Hold | Action::UserHold => "Hold",
            Action::Release => "Release",
            Action::Requeue | Action::RequeueHold => "Requeue",
            Action::Suspend => "Suspend",
            Action::Resume => "Resume",
        };
        let count = self.with_rights.len();
        let ids = self.with_rights.iter().sorted().take(MOST_NAMED).join(",");
        let more = if count > MOST_NAMED { ",..." } else { "" };
        let action = format!("{verb} Jobs");
        let subject = format!("job={ids}{more}");
        (count > 0).then(|| {
            Transaction::new(
                &self.caller.name,
                &action,
                subject,
                format!("Count={count}"),
            )
        })
    }
}

impl Sweeps {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn begin(
        &mut self,
        dispatcher: &mut Dispatcher,
        call: Call,
        caller: &Caller,
        action: Action,
        filter: &Filter,
        lookup: &dyn Lookup,
    ) {
        self.0
            .push_front(Sweep::new(&dispatcher.runner, call, caller, action, filter));
        self.go_on(dispatcher, lookup);
    }

    /// Takes the next request one batch further.
    pub(crate) fn go_on(&mut self, dispatcher: &mut Dispatcher, lookup: &dyn Lookup) {
        let Some(mut sweep) = self.0.pop_front() else {
            return;
        };
        let rest = sweep.jobs.len().saturating_sub(JOBS_OF_A_BATCH);
        for (id, tally) in sweep.jobs.drain(rest..).rev() {
            let tally = &mut sweep.tallies[tally];
            let jobs = &dispatcher.runner.jobs;
            let Some(job) = jobs.get(id) else { continue };
            let needs_rights =
                jobs.spec(id).uid != sweep.caller.uid || needs_an_operator(sweep.action, &job.run);
            let step = tally.target.and_then(|target| target.step);
            let outcome = apply(dispatcher, &sweep.caller, sweep.action, id, step, lookup);
            if needs_rights && outcome.is_ok() {
                sweep.with_rights.push(id);
            }
            tally.note(id, outcome);
        }
        if sweep.jobs.is_empty() {
            if let Some(transaction) = sweep.transaction() {
                dispatcher.runner.out.record(transaction);
            }
            let failures = sweep
                .tallies
                .into_iter()
                .filter_map(Tally::failure)
                .collect();
            dispatcher
                .runner
                .out
                .effects
                .push(Effect::Controlled(sweep.call, failures));
        } else {
            self.0.push_back(sweep);
        }
    }
}

fn apply(
    dispatcher: &mut Dispatcher,
    caller: &Caller,
    action: Action,
    id: u64,
    step: Option<u32>,
    lookup: &dyn Lookup,
) -> Result<(), Refusal> {
    let breaks_an_event = action == Action::Resume && dispatcher.grid.holds(dispatcher.runner.now);
    let runner = &mut dispatcher.runner;
    let run = &runner.jobs[id].run;
    let is_operator = is_operator(caller, &runner.site);
    // To release a job that has no hold is to vouch that its strays have stopped.
    let vouches = action == Action::Release && run.hold.is_none() && runner.may_still_run(run);
    let is_own = runner.jobs.spec(id).uid == caller.uid;
    if !is_operator && (!is_own || vouches || breaks_an_event || needs_an_operator(action, run)) {
        return Err(Denial::NotOwnJob.into());
    }
    let hold = if is_operator && action != Action::UserHold {
        Hold::Admin
    } else {
        Hold::User
    };
    let is_scheduled = runner.jobs.spec(id).schedule.is_some();
    match (action, run.state, step) {
        _ if vouches => {
            runner.jobs.edit(id).awaits_nodes = false;
            runner.settle_strays(id, |_| true);
        }
        (Action::Cancel | Action::CancelEvenScheduled, state, _) if state.is_final() => {}
        (Action::Cancel, _, None) if is_scheduled => return Err(JobFault::InCrontab.into()),
        (Action::Cancel | Action::CancelEvenScheduled, _, Some(step)) => runner.stop_step(
            StepKey {
                job: id,
                run: run.number,
                step,
            },
            State::Cancelled,
        ),
        (Action::Cancel | Action::CancelEvenScheduled, ..) => cancel(runner, caller, id),
        (Action::Requeue, ..) => requeue(runner, caller, id, lookup)?,
        (Action::RequeueHold, ..) => {
            requeue(runner, caller, id, lookup)?;
            runner.jobs.edit(id).hold = Some(hold);
        }
        (_, state, _) if state.is_final() => return Err(JobFault::Finished.into()),
        (
            Action::Signal {
                signal,
                to_batch,
                to_steps,
            },
            State::Running | State::Suspended,
            _,
        ) => {
            let is_chosen = |own| match step {
                Some(step) => step == own,
                None if own == StepKey::BATCH => to_batch,
                None => to_steps,
            };
            let instruction = match to_batch && to_steps {
                true => Instruction::SignalAll(signal),
                false => Instruction::Signal(signal),
            };
            runner.instruct_steps(id, is_chosen, instruction);
        }
        (Action::Release, ..) => release(dispatcher, id),
        (Action::Hold | Action::UserHold, ..) => runner.jobs.edit(id).hold = Some(hold),
        (Action::Suspend, State::Running, _) => runner.suspend(id),
        (Action::Resume, State::Suspended, _) => dispatcher.resume(id),
        (Action::Suspend | Action::Resume, State::Pending, _) => {
            return Err(JobFault::Pending.into());
        }
        (Action::Resume, ..) => return Err(JobFault::NotSuspended.into()),
        (Action::Signal { .. } | Action::Suspend, ..) => return Err(JobFault::NotRunning.into()),
    }
    dispatcher.runner.jobs.to_review.push(id);
    Ok(())
}

fn needs_an_operator(action: Action, run: &Run) -> bool {
    match action {
        Action::Suspend => true,
        Action::Resume => run.paused_until.is_none(),
        Action::Release | Action::Hold | Action::UserHold | Action::RequeueHold => {
            run.hold == Some(Hold::Admin)
        }
        Action::Cancel | Action::CancelEvenScheduled | Action::Signal { .. } | Action::Requeue => {
            false
        }
    }
}

fn cancel(runner: &mut Runner, caller: &Caller, id: u64) {
    let is_scheduled = runner.jobs.submitted(id).schedule.is_some();
    let run = runner.jobs.edit(id);
    if is_scheduled {
        run.cancelled_by = Some(caller.uid);
    }
    if run.state != State::Completing || run.runs_again {
        run.cancelled_by = Some(caller.uid);
        run.runs_again = false;
        run.outcome = Some(State::Cancelled);
        runner.stop(id, State::Cancelled, None);
    }
}

/// A job that waits for a better price is not made to wait again.
fn release(dispatcher: &mut Dispatcher, id: u64) {
    match dispatcher.scheduler.wait_reason(JobId(id)) {
        Ok(Some(WaitReason::HeldForPrice { .. } | WaitReason::NodesKeptOff)) => {
            dispatcher.runner.jobs.edit(id).is_urgent = true;
            dispatcher.leave_core(id);
        }
        _ => dispatcher.runner.jobs.edit(id).hold = None,
    }
}

fn requeue(
    runner: &mut Runner,
    caller: &Caller,
    id: u64,
    lookup: &dyn Lookup,
) -> Result<(), JobFault> {
    let spec = runner.jobs.spec(id);
    let state = runner.jobs[id].run.state;
    if spec.interactive || !spec.requeue {
        return Err(JobFault::NoRequeue);
    } else if state == State::Pending {
        return Err(JobFault::Pending);
    } else if runner
        .jobs
        .submission(id)
        .is_some_and(|own| own.is_recalled)
    {
        return Err(JobFault::Finished);
    }
    if state.is_final() {
        submit::check_room(runner, caller, spec, 1, lookup).or(Err(JobFault::NoRoomToRequeue))?;
        runner.requeue(id, state);
    } else {
        runner.jobs.edit(id).runs_again = true;
        runner.stop(id, State::Requeued, None);
    }
    Ok(())
}
