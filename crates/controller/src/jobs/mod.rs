//! The jobs in memory: those that have not ended, and those that have only just.

pub(crate) mod control;
pub(crate) mod dependencies;
pub(crate) mod gate;
pub(crate) mod hooks;
pub(crate) mod lifecycle;
pub(crate) mod listing;
pub(crate) mod request;
pub(crate) mod step_layout;
pub(crate) mod steps;
pub(crate) mod strays;
pub(crate) mod submit;
pub(crate) mod update;
pub(crate) mod watch;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::hash::BuildHasher;
use std::ops::{Index, Range};
use std::sync::Arc;

use ebbtide_energy::{Duration, Time};
use ebbtide_protocol::messages::{Spec, State, Status, Step, Target};
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::{Alarm, Controller, instant};
use gate::Gate;

/// How long a finished job can still be listed by `squeue`, and requeued.
pub(crate) const MIN_JOB_AGE: Duration = Duration::from_seconds(300);
/// Past this many, the oldest go sooner, though never while their submitter could still be asking
/// again.
const MOST_FINISHED: usize = 20_000;
const RETRY_WINDOW: Duration = Duration::from_seconds(30);

pub(crate) struct Job {
    pub(crate) status: Status,
    /// Those that have not ended.
    pub(crate) steps: Vec<Step>,
    /// What keeps it from the core, while it is pending.
    pub(crate) gate: Gate,
    pub(crate) is_in_core: bool,
    /// Set while it stops because the core has evicted it. The core then queues it again by itself.
    pub(crate) is_evicted: bool,
    /// When the command behind an interactive job was last known to be there.
    pub(crate) attended: Time,
    alarm: Option<Time>,
}

/// One job, or the tasks of an array. They come into memory together, and leave together.
pub(crate) struct Submission {
    pub(crate) spec: Arc<Spec>,
    pub(crate) jobs: Box<[Job]>,
    pub(crate) pending: u32,
    pub(crate) unfinished: u32,
    /// Those that have ended, but not well.
    pub(crate) unsuccessful: u32,
    pub(crate) in_core: u32,
    /// The tasks that only the array's throttle holds back.
    pub(crate) throttled: BTreeSet<u64>,
    /// Whether it had left memory, and is back only because a job depends on it.
    pub(crate) is_recalled: bool,
    finished_at: Time,
}

#[derive(Default)]
pub(crate) struct Jobs {
    submissions: BTreeMap<u64, Box<Submission>>,
    pub(crate) next_id: u64,
    pub(crate) unfinished: u64,
    /// How many of those each account, user and QoS has together. No count is 0.
    pub(crate) by_origin: FxHashMap<[String; 3], u64>,
    /// The same by uid.
    pub(crate) by_owner: FxHashMap<u32, Holdings>,
    /// The jobs that have strays. They stay in memory.
    pub(crate) with_strays: BTreeSet<u64>,
    by_nonce: FxHashMap<(u32, u64), u64>,
    /// The submissions that have not ended, by their owner and a hash of their name.
    by_name: BTreeSet<(u32, u64, u64)>,
    /// Pairs of a job or an array, and a job that waits for it.
    pub(crate) dependants: BTreeSet<(u64, u64)>,
    /// Submissions, oldest first, each with its size. One that was requeued since is passed over.
    finished: VecDeque<(Time, u64, usize)>,
    finished_count: usize,
    unsaved: BTreeSet<u64>,
}

/// What one user has in the queue.
#[derive(Clone, Copy, Default)]
pub(crate) struct Holdings {
    pub(crate) jobs: u64,
    pub(crate) bytes: u64,
}

/// An array's own id is that of none of its tasks, so that an id always means one or the other.
pub(crate) fn ids_of(submission: u64, spec: &Spec) -> Range<u64> {
    spec.array
        .as_ref()
        .map_or(submission..submission + 1, |array| {
            submission + 1..submission + 1 + array.count()
        })
}

impl Submission {
    fn count(&mut self, state: State, change: i32) {
        let counters = [
            (&mut self.pending, state == State::Pending),
            (&mut self.unfinished, !state.is_final()),
            (
                &mut self.unsuccessful,
                state.is_final() && state != State::Completed,
            ),
        ];
        for (counter, _) in counters.into_iter().filter(|&(_, applies)| applies) {
            *counter = counter.strict_add_signed(change);
        }
    }

    fn name_key(&self) -> (u32, u64, u64) {
        (
            self.spec.uid,
            FxBuildHasher.hash_one(&self.spec.name),
            self.jobs[0].status.submission,
        )
    }

    fn position(&self, id: u64) -> Option<usize> {
        id.checked_sub(self.jobs[0].status.id)
            .map(|position| position as usize)
            .filter(|&position| position < self.jobs.len())
    }
}

impl Jobs {
    pub(crate) fn insert(
        &mut self,
        now: Time,
        spec: Spec,
        statuses: Vec<Status>,
        is_recalled: bool,
    ) {
        let id = statuses[0].submission;
        let last_end = statuses
            .iter()
            .map(|status| status.ended)
            .max()
            .unwrap_or(0);
        let job = |status| Job {
            status,
            steps: Vec::new(),
            gate: Gate::Open,
            is_in_core: false,
            is_evicted: false,
            attended: now,
            alarm: None,
        };
        self.by_nonce.insert((spec.uid, spec.nonce), id);
        self.with_strays.extend(
            statuses
                .iter()
                .filter(|job| !job.strays.is_empty())
                .map(|job| job.id),
        );
        let spec = spec.into();
        let jobs = statuses.into_iter().map(job).collect();
        let mut submission = Submission {
            spec,
            jobs,
            pending: 0,
            unfinished: 0,
            unsuccessful: 0,
            in_core: 0,
            throttled: BTreeSet::new(),
            is_recalled,
            finished_at: Time::default(),
        };
        (0..submission.jobs.len())
            .for_each(|position| submission.count(submission.jobs[position].status.state(), 1));
        self.count_unfinished(&submission.spec, 0, submission.unfinished);
        self.submissions.insert(id, submission.into());
        self.note_if_finished(id, if is_recalled { now } else { instant(last_end) });
    }

    pub(crate) fn replace_spec(&mut self, id: u64, spec: Spec) {
        let submission = self.submission_mut(id);
        let old_key = submission.name_key();
        let unfinished = submission.unfinished;
        let old = std::mem::replace(&mut submission.spec, spec.into());
        let new_key = submission.name_key();
        let new = submission.spec.clone();
        self.by_name.remove(&old_key);
        self.by_name.insert(new_key);
        self.count_unfinished(&old, unfinished, 0);
        self.count_unfinished(&new, 0, unfinished);
    }

    /// A submission's count of unfinished jobs has gone from `before` to `after`.
    fn count_unfinished(&mut self, spec: &Spec, before: u32, after: u32) {
        let change = i64::from(after) - i64::from(before);
        if change != 0 {
            let holdings = self.by_owner.entry(spec.uid).or_default();
            holdings.jobs = holdings.jobs.strict_add_signed(change);
            let submissions = i64::from(after > 0) - i64::from(before > 0);
            holdings.bytes = holdings
                .bytes
                .strict_add_signed(submissions * spec.stored_bytes as i64);
            self.unfinished = self.unfinished.strict_add_signed(change);
            let origin = [&spec.account, &spec.user, &spec.qos].map(String::clone);
            let count = self
                .by_origin
                .remove(&origin)
                .unwrap_or(0)
                .strict_add_signed(change);
            self.by_origin
                .extend((count > 0).then_some((origin, count)));
        }
    }

    pub(crate) fn submitted_with(&self, uid: u32, nonce: u64) -> Option<u64> {
        if nonce == 0 {
            None
        } else {
            self.by_nonce.get(&(uid, nonce)).copied()
        }
    }

    /// The latest submission before the job's that has its owner and name, and has not ended.
    pub(crate) fn earlier_namesake(&self, id: u64) -> Option<u64> {
        let key @ (owner, name, _) = self.submission(id)?.name_key();
        self.by_name
            .range((owner, name, 0)..key)
            .next_back()
            .map(|&(.., submission)| submission)
    }

    /// The submission with this id, or with a job of this id.
    pub(crate) fn submission(&self, id: u64) -> Option<&Submission> {
        let (&own_id, submission) = self.submissions.range(..=id).next_back()?;
        (own_id == id || submission.position(id).is_some()).then_some(submission)
    }

    pub(crate) fn submission_mut(&mut self, id: u64) -> &mut Submission {
        self.submissions
            .range_mut(..=id)
            .next_back()
            .expect("the job is in memory")
            .1
    }

    pub(crate) fn spec(&self, id: u64) -> Arc<Spec> {
        self.submission(id)
            .expect("the job is in memory")
            .spec
            .clone()
    }

    pub(crate) fn get(&self, id: u64) -> Option<&Job> {
        self.submission(id)
            .and_then(|submission| Some(&submission.jobs[submission.position(id)?]))
    }

    /// For what is not stored.
    pub(crate) fn get_mut(&mut self, id: u64) -> &mut Job {
        let submission = self.submission_mut(id);
        let position = submission.position(id).expect("the job is in memory");
        &mut submission.jobs[position]
    }

    /// It will be saved with this batch. Its state is for [`Jobs::set_state`] to change.
    pub(crate) fn edit(&mut self, id: u64) -> &mut Status {
        self.unsaved.insert(id);
        &mut self.get_mut(id).status
    }

    /// The jobs that `target` names. For a whole array, those are all its tasks.
    pub(crate) fn named_by(&self, target: &Target) -> &[Job] {
        let Some(submission) = self.submission(target.job) else {
            return &[];
        };
        let position = match (target.task, submission.position(target.job)) {
            (None, None) => return &submission.jobs,
            (None, position) => position,
            (Some(_), _) => submission
                .jobs
                .binary_search_by_key(&target.task, |job| job.status.task)
                .ok(),
        };
        let named = position.filter(|&position| target.names(&submission.jobs[position].status));
        named.map_or(&[], |position| &submission.jobs[position..=position])
    }

    /// From this job on, in order.
    pub(crate) fn from(&self, first: u64) -> impl Iterator<Item = (&Submission, &Job)> {
        let start = self
            .submissions
            .range(..=first)
            .next_back()
            .map_or(first, |(&id, _)| id);
        self.submissions
            .range(start..)
            .flat_map(move |(_, submission)| {
                let skipped = submission.jobs.partition_point(|job| job.status.id < first);
                submission.jobs[skipped..]
                    .iter()
                    .map(move |job| (&**submission, job))
            })
    }

    /// Returns the jobs whose dependencies this may have settled.
    #[must_use]
    pub(crate) fn set_state(&mut self, now: Time, id: u64, state: State) -> Vec<u64> {
        let status = self.edit(id);
        let before = status.state();
        let whole = status.submission;
        status.set_state(state);
        let submission = self.submission_mut(id);
        let unfinished_before = submission.unfinished;
        submission.count(before, -1);
        submission.count(state, 1);
        let is_milestone =
            before == State::Pending && submission.pending == 0 || submission.unfinished == 0;
        let unfinished = submission.unfinished;
        self.count_unfinished(&self.spec(id), unfinished_before, unfinished);
        self.note_if_finished(whole, now);
        let targets = [id].into_iter().chain(is_milestone.then_some(whole));
        let waiting = targets.flat_map(|target| {
            self.dependants
                .extract_if((target, 0)..=(target, u64::MAX), |_| true)
                .collect::<Vec<_>>()
        });
        waiting.map(|(_, dependant)| dependant).collect()
    }

    /// Whether all its jobs have ended, and none may still be at work.
    pub(crate) fn is_over(&self, submission: &Submission) -> bool {
        let first = submission.jobs[0].status.id;
        let ids = first..first + submission.jobs.len() as u64;
        submission.unfinished == 0 && self.with_strays.range(ids).next().is_none()
    }

    /// Follows a step of the clock.
    pub(crate) fn shift_finished(&mut self, step: Duration) {
        self.finished
            .iter_mut()
            .for_each(|(time, ..)| *time = *time + step);
        self.submissions
            .values_mut()
            .for_each(|own| own.finished_at = own.finished_at + step);
    }

    fn note_if_finished(&mut self, id: u64, time: Time) {
        let is_over = self.is_over(&self.submissions[&id]);
        let submission = self.submission_mut(id);
        let key = submission.name_key();
        if is_over {
            submission.finished_at = time;
            let size = submission.jobs.len();
            self.finished.push_back((time, id, size));
            self.finished_count += size;
            self.by_name.remove(&key);
        } else {
            self.by_name.insert(key);
        }
    }
}

impl Index<u64> for Jobs {
    type Output = Job;

    fn index(&self, id: u64) -> &Job {
        self.get(id).expect("the job is in memory")
    }
}

impl Controller {
    pub(crate) fn set_state(&mut self, id: u64, state: State) {
        self.to_review
            .extend(self.jobs.set_state(self.now, id, state));
        self.to_review.push(id);
    }

    /// When the job is next reviewed if nothing happens to it.
    pub(crate) fn set_job_alarm(&mut self, id: u64, time: Time) {
        let time = Some(time).filter(|&time| time != Time::NEVER);
        if let Some(earlier) = std::mem::replace(&mut self.jobs.get_mut(id).alarm, time) {
            self.alarms.remove(&(earlier, Alarm::Job(id)));
        }
        self.alarms.extend(time.map(|time| (time, Alarm::Job(id))));
    }

    /// Returns the submissions that have changed.
    pub(crate) fn save_jobs(&mut self) -> Vec<u64> {
        let mut changed = Vec::new();
        for id in std::mem::take(&mut self.jobs.unsaved) {
            let status = &self.jobs[id].status;
            self.store.put_run(status);
            changed
                .extend((changed.last() != Some(&status.submission)).then_some(status.submission));
        }
        changed
    }

    pub(crate) fn retire_jobs(&mut self) {
        let jobs = &mut self.jobs;
        while let Some(&(time, id, size)) = jobs.finished.front()
            && self.now - time
                > if jobs.finished_count > MOST_FINISHED {
                    RETRY_WINDOW
                } else {
                    MIN_JOB_AGE
                }
        {
            jobs.finished.pop_front();
            jobs.finished_count -= size;
            let is_still_over = jobs
                .submissions
                .get(&id)
                .is_some_and(|own| jobs.is_over(own) && own.finished_at == time);
            if is_still_over && let Some(submission) = jobs.submissions.remove(&id) {
                jobs.by_nonce
                    .remove(&(submission.spec.uid, submission.spec.nonce));
                self.store.retire(id);
            }
        }
    }
}
