//! Whether the jobs that a job waits for have got far enough.

use ebbtide_energy::Time;
use itertools::Itertools;
use rustc_hash::FxHashSet;

use super::Jobs;
use crate::model::{Dependency, DependencyKind, DependencyTerm, Run, Spec, State, Target};
use crate::outbox::Lookup;
use crate::refusal::Unreadable;

/// A job with more terms than this, all of which must be met, follows one of them at a time. It
/// hears of a failure later that way, but does not judge every term again whenever one changes.
const MOST_TERMS_FOLLOWED: usize = 16;

/// From worst to best.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Verdict {
    Never,
    NotYet,
    Met,
}

/// The last run of each of a submission's jobs, from all their stored runs in order.
pub(crate) fn latest_runs(id: u64, spec: &Spec, runs: Vec<Run>) -> Result<Vec<Run>, Unreadable> {
    let mut latest = runs
        .into_iter()
        .rev()
        .dedup_by(|one, earlier| one.id == earlier.id)
        .collect_vec();
    latest.reverse();
    if latest.is_empty() || !latest.iter().map(|run| run.id).eq(spec.ids(id)) {
        return Err(Unreadable(format!(
            "the controller's state lacks part of job {id}"
        )));
    }
    Ok(latest)
}

impl Jobs {
    /// Brings a job that has left memory back for a while.
    pub(crate) fn recall(
        &mut self,
        now: Time,
        job: u64,
        lookup: &dyn Lookup,
    ) -> Result<(), Unreadable> {
        if self.submission(job).is_none()
            && let Some((id, spec)) = lookup.submission_of(job)?
        {
            let runs = latest_runs(id, &spec, lookup.runs(spec.ids(id))?)?;
            self.insert(now, spec, runs, true);
        }
        Ok(())
    }

    /// Drops each term that names no job, and returns their targets. As in Slurm, such a term
    /// counts as met.
    pub(crate) fn resolve(
        &mut self,
        now: Time,
        dependency: &mut Dependency,
        lookup: &dyn Lookup,
    ) -> Result<Vec<Target>, Unreadable> {
        for term in &dependency.terms {
            self.recall(now, term.target.job, lookup)?;
        }
        let unknown = dependency
            .terms
            .extract_if(.., |term| self.named_by(&term.target).is_empty());
        let unknown = unknown.map(|term| term.target).collect_vec();
        if dependency.any && !unknown.is_empty() {
            dependency.terms.clear();
        }
        Ok(unknown)
    }

    pub(crate) fn judge(
        &mut self,
        now: Time,
        id: u64,
        dependency: &Dependency,
        lookup: &dyn Lookup,
    ) -> Verdict {
        if dependency.terms.is_empty() && !dependency.singleton || self[id].run.dependency_met {
            return Verdict::Met;
        }
        let namesake = if dependency.singleton {
            self.earlier_namesake(id)
        } else {
            None
        };
        let turn = namesake.map(|job| DependencyTerm {
            kind: DependencyKind::Afterany,
            target: Target::job(job),
        });
        // The last in a list tends to be the last to end.
        let terms = dependency.terms.iter().rev().chain(&turn);
        let mut verdicts = terms.map(|term| self.judge_term(now, id, term, lookup));
        let verdict = match dependency.terms.len() {
            _ if dependency.any => verdicts.max(),
            ..=MOST_TERMS_FOLLOWED => verdicts.min(),
            _ => verdicts.find(|&verdict| verdict != Verdict::Met),
        };
        let verdict = verdict.unwrap_or(Verdict::Met);
        if verdict == Verdict::Met {
            self.edit(id).dependency_met = true;
        }
        verdict
    }

    /// Whether a job with this spec would wait for the submission, directly or not.
    pub(crate) fn waits_for(&self, spec: &Spec, submission: u64) -> bool {
        let targets = |spec: &Spec| {
            let terms = spec.dependency.iter().flat_map(|own| &own.terms);
            terms.map(|term| term.target.job).collect_vec()
        };
        let mut open = targets(spec);
        let mut seen = FxHashSet::default();
        while let Some(job) = open.pop() {
            match self.submission(job).filter(|other| other.pending > 0) {
                Some(other) if other.id == submission => return true,
                Some(other) if seen.insert(other.id) => open.extend(targets(&other.spec)),
                _ => {}
            }
        }
        false
    }

    /// The latest submission before the job's that has its owner and name, and has not ended.
    fn earlier_namesake(&self, id: u64) -> Option<u64> {
        let key @ (owner, name, _) = self.submission(id)?.name_key();
        let (.., submission) = self.by_name.range((owner, name, 0)..key).next_back()?;
        Some(*submission)
    }

    /// Unless it is met, the job is reviewed when the term's target next changes.
    fn judge_term(
        &mut self,
        now: Time,
        id: u64,
        term: &DependencyTerm,
        lookup: &dyn Lookup,
    ) -> Verdict {
        let mut target = term.target;
        if let Err(error) = self.recall(now, target.job, lookup) {
            tracing::error!("job {id} depends on job {}: {error}", target.job);
        }
        let counterpart = Target {
            task: self[id].run.task,
            ..target
        };
        if term.kind == DependencyKind::Aftercorr && !self.named_by(&counterpart).is_empty() {
            target = counterpart;
        }
        let Some(other) = self.course_of(&target) else {
            return Verdict::Never;
        };
        let verdict = match term.kind {
            DependencyKind::After if other.has_begun => Verdict::Met,
            _ if !other.has_ended => Verdict::NotYet,
            DependencyKind::Afterok | DependencyKind::Aftercorr if other.has_failed => {
                Verdict::Never
            }
            DependencyKind::Afternotok if !other.has_failed => Verdict::Never,
            _ => Verdict::Met,
        };
        if verdict != Verdict::Met {
            self.dependants.insert((other.id, id));
        }
        verdict
    }

    fn course_of(&self, target: &Target) -> Option<Course> {
        let submission = self.submission(target.job)?;
        match self.named_by(target) {
            [] => None,
            [job] => Some(Course {
                id: job.run.id,
                has_begun: job.run.state != State::Pending,
                has_ended: job.run.state.is_final() && job.run.strays.is_empty(),
                has_failed: job.run.state != State::Completed,
            }),
            _ => Some(Course {
                id: submission.id,
                has_begun: submission.pending == 0,
                has_ended: self.is_over(submission),
                has_failed: submission.unsuccessful > 0,
            }),
        }
    }
}

/// How far a job or a whole array has got.
struct Course {
    id: u64,
    has_begun: bool,
    has_ended: bool,
    has_failed: bool,
}
