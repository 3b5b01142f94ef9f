//! The jobs that have not ended, or have only just.

use ebbtide_core::{JobId, Score};
use ebbtide_energy::Time;
use itertools::{Either, Itertools};

use super::{Reason, Views};
use crate::jobs::Job;
use crate::model::{Filter, Run, Spec, State, Step};

/// One job as it is listed.
pub struct Row<'a> {
    pub spec: &'a Spec,
    pub run: &'a Run,
    /// The run's, but for one whose nodes boot.
    pub state: State,
    /// Those that have not ended, with the site's hooks among them.
    pub steps: &'a [Step],
    pub reason: Option<Reason>,
    /// When it will have room at the latest, if that is known.
    pub expected_start: Option<Time>,
    pub score: Option<Score>,
}

impl<'a> Views<'a> {
    /// Each job that the filter could mean, from the id `first` on, with its row if it passes. The
    /// work is done as they are asked for, so that a caller can stop at any of them.
    pub fn jobs(self, filter: &Filter, first: u64) -> impl Iterator<Item = (u64, Option<Row<'a>>)> {
        let jobs = &self.0.runner.jobs;
        let candidates = if filter.targets.is_empty() {
            Either::Left(jobs.from(first).map(|(_, job)| job))
        } else {
            let targets = filter.targets.iter().unique_by(|own| (own.job, own.task));
            let named = targets.map(|target| jobs.named_by(target));
            let later = named.map(|jobs| &jobs[jobs.partition_point(|job| job.run.id < first)..]);
            let merged = later.kmerge_by(|one, other| one.run.id < other.run.id);
            Either::Right(merged.dedup_by(|one, other| one.run.id == other.run.id))
        };
        candidates.map(move |job| (job.run.id, self.row(job, filter)))
    }

    pub(super) fn row(self, job: &'a Job, filter: &Filter) -> Option<Row<'a>> {
        let run = &job.run;
        let submission = self.0.runner.jobs.submission(run.id)?;
        let spec = &*submission.spec;
        let passes_as = |state| filter.admits(spec, run, state);
        let may_pass =
            passes_as(run.state) || run.state == State::Pending && passes_as(State::Configuring);
        if submission.is_recalled || !may_pass {
            return None;
        }
        let reason = Reason::of(self.0, job, spec);
        let state = match reason {
            Some(Reason::NodesBooting) => State::Configuring,
            _ => run.state,
        };
        let scheduler = &self.0.scheduler;
        passes_as(state).then(|| Row {
            spec,
            run,
            state,
            steps: &job.steps,
            reason,
            expected_start: scheduler.expected_start(JobId(run.id)),
            score: scheduler.score(JobId(run.id)).ok().flatten(),
        })
    }
}
