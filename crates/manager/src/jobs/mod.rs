//! The jobs in memory: those that have not ended, and those that have only just.

pub(crate) mod dependencies;
mod tally;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::hash::BuildHasher;
use std::mem;
use std::ops::Index;
use std::sync::Arc;

use ebbtide_energy::{Duration, Time};
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::limits::MIN_JOB_AGE;
use crate::model::{News, Run, Spec, State, Step, StepKey, Target};
use tally::Tally;

/// Past this many finished jobs, the oldest go sooner, though never while their submitter could
/// still be asking again.
const MOST_FINISHED: usize = 20_000;
const RETRY_WINDOW: Duration = Duration::from_seconds(30);

pub(crate) struct Job {
    /// Its latest.
    pub(crate) run: Run,
    /// Those that have not ended.
    pub(crate) steps: Vec<Step>,
    /// What keeps it from the core, while it is pending.
    pub(crate) blocker: Option<Blocker>,
    pub(crate) standing: InCore,
    /// When the command behind an interactive job was last known to be there.
    pub(crate) attended: Time,
    /// When it is next reviewed if nothing happens to it.
    pub(crate) alarm: Option<Time>,
    /// In place of its submission's spec: the variant as which it has a place.
    pub(crate) variant: Option<Arc<Spec>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum InCore {
    No,
    Yes,
    /// It is stopping because the core has evicted it. The core then queues it again by itself.
    Evicted,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Blocker {
    HeldByUser,
    HeldByAdmin,
    Dependency,
    DependencyNeverSatisfied,
    BeginTime,
    MayStillRun,
    Throttle,
    PartitionDown,
    PartitionInactive,
    ReservationDeleted,
    /// The site's rules have changed, or the job has.
    Objection,
    /// The cluster has changed, and no longer has what the job names.
    BadConstraints,
}

/// One job, or the tasks of an array. They come into memory together, and leave together.
pub(crate) struct Submission {
    pub(crate) id: u64,
    pub(crate) spec: Arc<Spec>,
    pub(crate) jobs: Box<[Job]>,
    pub(crate) pending: u32,
    pub(crate) unfinished: u32,
    /// Those that have ended, but not well.
    pub(crate) unsuccessful: u32,
    in_core: u32,
    /// The tasks that only the array's throttle holds back.
    pub(crate) throttled: BTreeSet<u64>,
    /// Whether it had left memory, and is back only because a job depends on it.
    pub(crate) is_recalled: bool,
    finished_at: Time,
    /// Those of its spec, once they have been needed.
    pub(crate) variants: Option<Arc<[Arc<Spec>]>>,
}

#[derive(Default)]
pub(crate) struct Jobs {
    submissions: BTreeMap<u64, Box<Submission>>,
    pub(crate) next_id: u64,
    pub(crate) tally: Tally,
    /// The jobs that have strays. They stay in memory.
    pub(crate) with_strays: BTreeSet<u64>,
    by_nonce: FxHashMap<(u32, u64), u64>,
    /// The submissions that have not ended, by their owner and a hash of their name.
    by_name: BTreeSet<(u32, u64, u64)>,
    /// Pairs of a job or an array, and a job that waits for it.
    dependants: BTreeSet<(u64, u64)>,
    /// Submissions, oldest first, each with its size. One that was requeued since is passed over.
    finished: VecDeque<(Time, u64, usize)>,
    finished_count: usize,
    /// The jobs that must be looked at again before the next pass.
    pub(crate) to_review: Vec<u64>,
    pub(crate) news: Vec<News>,
    unsaved: BTreeSet<u64>,
    /// The submissions that have changed since their watchers were last answered.
    changed: BTreeSet<u64>,
}

impl Submission {
    /// Whether the array's throttle lets another task into the core.
    pub(crate) fn has_a_turn(&self) -> bool {
        let throttle = self.spec.array.as_ref().and_then(|array| array.throttle);
        throttle.is_none_or(|most| self.in_core < most)
    }

    fn count(&mut self, state: State, change: i32) {
        for (counter, applies) in [
            (&mut self.pending, state == State::Pending),
            (&mut self.unfinished, !state.is_final()),
            (
                &mut self.unsuccessful,
                state.is_final() && state != State::Completed,
            ),
        ] {
            if applies {
                *counter = counter.strict_add_signed(change);
            }
        }
    }

    fn name_key(&self) -> (u32, u64, u64) {
        (
            self.spec.uid,
            FxBuildHasher.hash_one(&self.spec.name),
            self.id,
        )
    }

    fn position(&self, id: u64) -> Option<usize> {
        let position = id.checked_sub(self.jobs[0].run.id)? as usize;
        (position < self.jobs.len()).then_some(position)
    }
}

impl Jobs {
    /// `runs` has the latest of each of the submission's jobs.
    pub(crate) fn insert(&mut self, now: Time, spec: Spec, runs: Vec<Run>, is_recalled: bool) {
        let id = runs[0].submission;
        let last_end = runs.iter().filter_map(|run| run.ended).max();
        let with_strays = runs.iter().filter(|run| !run.strays.is_empty());
        self.with_strays.extend(with_strays.map(|run| run.id));
        if let Some(nonce) = spec.nonce {
            self.by_nonce.insert((spec.uid, nonce), id);
        }
        let job = |run: Run| Job {
            variant: run.choice.as_ref().map(|own| spec.as_chosen(own).into()),
            run,
            steps: Vec::new(),
            blocker: None,
            standing: InCore::No,
            attended: now,
            alarm: None,
        };
        let mut submission = Submission {
            id,
            jobs: runs.into_iter().map(job).collect(),
            spec: spec.into(),
            variants: None,
            pending: 0,
            unfinished: 0,
            unsuccessful: 0,
            in_core: 0,
            throttled: BTreeSet::new(),
            is_recalled,
            finished_at: Time::default(),
        };
        for position in 0..submission.jobs.len() {
            submission.count(submission.jobs[position].run.state, 1);
        }
        self.tally.count(&submission.spec, 0, submission.unfinished);
        self.submissions.insert(id, submission.into());
        let finished = if is_recalled { None } else { last_end };
        self.note_if_finished(id, finished.unwrap_or(now));
    }

    pub(crate) fn replace_spec(&mut self, id: u64, spec: Spec) {
        let submission = self.submissions.get_mut(&id).expect("it is in memory");
        self.by_name.remove(&submission.name_key());
        self.tally.count(&submission.spec, submission.unfinished, 0);
        submission.spec = spec.into();
        submission.variants = None;
        for job in &mut submission.jobs {
            let choice = job.run.choice.as_ref();
            job.variant = choice.map(|own| submission.spec.as_chosen(own).into());
        }
        self.by_name.insert(submission.name_key());
        self.tally.count(&submission.spec, 0, submission.unfinished);
    }

    pub(crate) fn submitted_with(&self, uid: u32, nonce: u64) -> Option<u64> {
        self.by_nonce.get(&(uid, nonce)).copied()
    }

    /// The submission with this id, or with a job of this id.
    pub(crate) fn submission(&self, id: u64) -> Option<&Submission> {
        let (&own_id, submission) = self.submissions.range(..=id).next_back()?;
        (own_id == id || submission.position(id).is_some()).then_some(submission)
    }

    pub(crate) fn submission_mut(&mut self, id: u64) -> &mut Submission {
        let found = self.submissions.range_mut(..=id).next_back();
        found.expect("the job is in memory").1
    }

    /// As the job runs, which may be a variant of what was [submitted](Jobs::submitted).
    pub(crate) fn spec(&self, id: u64) -> &Arc<Spec> {
        let submission = self.submission(id).expect("the job is in memory");
        let job = submission.position(id).map(|own| &submission.jobs[own]);
        job.and_then(|job| job.variant.as_ref())
            .unwrap_or(&submission.spec)
    }

    pub(crate) fn submitted(&self, id: u64) -> &Arc<Spec> {
        &self.submission(id).expect("the job is in memory").spec
    }

    pub(crate) fn get(&self, id: u64) -> Option<&Job> {
        let submission = self.submission(id)?;
        Some(&submission.jobs[submission.position(id)?])
    }

    /// For what is not stored.
    pub(crate) fn get_mut(&mut self, id: u64) -> &mut Job {
        let submission = self.submission_mut(id);
        let position = submission.position(id).expect("the job is in memory");
        &mut submission.jobs[position]
    }

    /// It will be saved with this batch. Its state is for [`Jobs::set_state`] to change.
    pub(crate) fn edit(&mut self, id: u64) -> &mut Run {
        self.unsaved.insert(id);
        let found = self.submissions.range_mut(..=id).next_back();
        let (_, submission) = found.expect("the job is in memory");
        self.changed.insert(submission.id);
        let position = submission.position(id).expect("the job is in memory");
        &mut submission.jobs[position].run
    }

    /// One that has not ended.
    pub(crate) fn step(&self, key: StepKey) -> Option<&Step> {
        self.get(key.job)?.steps.iter().find(|step| step.key == key)
    }

    /// The jobs that `target` names. For a whole array, those are all its tasks.
    pub(crate) fn named_by(&self, target: &Target) -> &[Job] {
        let Some(submission) = self.submission(target.job) else {
            return &[];
        };
        let jobs = &submission.jobs;
        let position = match (target.task, submission.position(target.job)) {
            (None, None) => return jobs,
            (None, position) => position,
            (task, _) => jobs.binary_search_by_key(&task, |job| job.run.task).ok(),
        };
        match position {
            Some(position) if target.names(&jobs[position].run) => &jobs[position..=position],
            _ => &[],
        }
    }

    /// From this job on, in order.
    pub(crate) fn from(&self, first: u64) -> impl Iterator<Item = (&Submission, &Job)> {
        let earlier = self.submissions.range(..=first).next_back();
        let start = earlier.map_or(first, |(&id, _)| id);
        self.submissions
            .range(start..)
            .flat_map(move |(_, submission)| {
                let skipped = submission.jobs.partition_point(|job| job.run.id < first);
                submission.jobs[skipped..]
                    .iter()
                    .map(move |job| (&**submission, job))
            })
    }

    /// The ids of the jobs for which `is_wanted` holds, in order.
    pub(crate) fn ids_where(&self, is_wanted: impl Fn(&Spec, &Run) -> bool) -> Vec<u64> {
        let wanted = self
            .from(0)
            .filter(|(own, job)| is_wanted(&own.spec, &job.run));
        wanted.map(|(_, job)| job.run.id).collect()
    }

    /// The job is reviewed then, and so are those whose dependencies this may have settled.
    pub(crate) fn set_state(&mut self, now: Time, id: u64, state: State) {
        let run = self.edit(id);
        let whole = run.submission;
        let before = mem::replace(&mut run.state, state);
        let submission = self.submissions.get_mut(&whole).expect("it is in memory");
        let unfinished_before = submission.unfinished;
        submission.count(before, -1);
        submission.count(state, 1);
        self.tally
            .count(&submission.spec, unfinished_before, submission.unfinished);
        let have_all_begun = before == State::Pending && submission.pending == 0;
        let is_milestone = have_all_begun || submission.unfinished == 0;
        self.note_if_finished(whole, now);
        self.wake_dependants_of(id);
        if is_milestone {
            self.wake_dependants_of(whole);
        }
        self.to_review.push(id);
        let news = News::Job(self.spec(id).clone(), self[id].run.clone().into());
        self.news.push(news);
    }

    /// The jobs and arrays that others in memory depend on.
    pub(crate) fn depended_on(&self) -> BTreeSet<u64> {
        let dependencies = self
            .submissions
            .values()
            .flat_map(|own| &own.spec.dependency);
        let terms = dependencies.flat_map(|own| &own.terms);
        terms.map(|term| term.target.job).collect()
    }

    /// In order.
    pub(crate) fn submissions(&self) -> impl Iterator<Item = &Submission> {
        self.submissions.values().map(|own| &**own)
    }

    pub(crate) fn set_standing(&mut self, id: u64, standing: InCore) {
        let before = mem::replace(&mut self.get_mut(id).standing, standing);
        let submission = self.submission_mut(id);
        submission.in_core += u32::from(standing != InCore::No);
        submission.in_core -= u32::from(before != InCore::No);
    }

    /// Gives the array's next task its turn, if there is a place for it.
    pub(crate) fn fill_throttle(&mut self, id: u64) {
        let submission = self.submission_mut(id);
        if submission.has_a_turn()
            && let Some(next) = submission.throttled.pop_first()
        {
            self.to_review.push(next);
        }
    }

    /// Follows a step of the clock.
    pub(crate) fn shift_finished(&mut self, step: Duration) {
        for (time, ..) in &mut self.finished {
            *time = *time + step;
        }
        for submission in self.submissions.values_mut() {
            submission.finished_at = submission.finished_at + step;
        }
    }

    pub(crate) fn take_changed(&mut self) -> BTreeSet<u64> {
        mem::take(&mut self.changed)
    }

    pub(crate) fn take_unsaved(&mut self) -> impl Iterator<Item = &Run> {
        let ids = mem::take(&mut self.unsaved).into_iter();
        ids.map(|id| &self[id].run)
    }

    /// Lets the next submission go that has been over for long enough.
    pub(crate) fn retire_next(&mut self, now: Time) -> Option<u64> {
        loop {
            let age = if self.finished_count > MOST_FINISHED {
                RETRY_WINDOW
            } else {
                MIN_JOB_AGE
            };
            let (time, id, size) = self.finished.pop_front_if(|(time, ..)| now - *time > age)?;
            self.finished_count -= size;
            let is_still_over = |own: &Submission| self.is_over(own) && own.finished_at == time;
            if self
                .submissions
                .get(&id)
                .is_some_and(|own| is_still_over(own))
            {
                let spec = self.submissions.remove(&id)?.spec;
                if let Some(nonce) = spec.nonce {
                    self.by_nonce.remove(&(spec.uid, nonce));
                }
                return Some(id);
            }
        }
    }

    /// Whether all its jobs have ended, and none may still be at work.
    fn is_over(&self, submission: &Submission) -> bool {
        let first = submission.jobs[0].run.id;
        let ids = first..first + submission.jobs.len() as u64;
        submission.unfinished == 0 && self.with_strays.range(ids).next().is_none()
    }

    fn wake_dependants_of(&mut self, target: u64) {
        let waiting = self
            .dependants
            .extract_if((target, 0)..=(target, u64::MAX), |_| true);
        self.to_review
            .extend(waiting.map(|(_, dependant)| dependant));
    }

    fn note_if_finished(&mut self, id: u64, time: Time) {
        let is_over = self.is_over(&self.submissions[&id]);
        let submission = self.submissions.get_mut(&id).expect("it is in memory");
        if is_over {
            submission.finished_at = time;
            self.finished.push_back((time, id, submission.jobs.len()));
            self.finished_count += submission.jobs.len();
            self.by_name.remove(&submission.name_key());
        } else {
            self.by_name.insert(submission.name_key());
        }
    }
}

impl Index<u64> for Jobs {
    type Output = Job;

    fn index(&self, id: u64) -> &Job {
        self.get(id).expect("the job is in memory")
    }
}
