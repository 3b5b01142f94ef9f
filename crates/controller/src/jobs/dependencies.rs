//! Whether the jobs that a job waits for have got far enough.

use ebbtide_protocol::messages::dependency::{Kind, Term};
use ebbtide_protocol::messages::{Spec, State, Target};
use tonic::Status;

use super::Job;
use crate::{Controller, refusal};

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

impl Controller {
    /// Returns a warning for each term that names no job. As in Slurm, such a term counts as met.
    pub(crate) fn resolve_dependency(&mut self, spec: &mut Spec) -> Result<Vec<String>, Status> {
        let Some(dependency) = &mut spec.dependency else {
            return Ok(Vec::new());
        };
        let mut warnings = Vec::new();
        let mut known = Vec::new();
        for term in &dependency.terms {
            let target = term.target.unwrap_or_default();
            self.recall(target.job)
                .map_err(|error| refusal(format!("{error:#}")))?;
            match self.jobs.named_by(&target) {
                [] => warnings.push(format!("there is no job {target}, so nothing waits for it")),
                _ => known.push(*term),
            }
        }
        dependency.terms = if dependency.any && !warnings.is_empty() {
            Vec::new()
        } else {
            known
        };
        Ok(warnings)
    }

    pub(crate) fn judge_dependency(&mut self, id: u64, spec: &Spec) -> Verdict {
        let dependency = spec.dependency();
        if dependency.terms.is_empty() && !dependency.singleton
            || self.jobs[id].status.dependency_met
        {
            return Verdict::Met;
        }
        let namesake = dependency
            .singleton
            .then(|| self.jobs.earlier_namesake(id))
            .flatten();
        let turn = namesake.map(|job| Term {
            kind: Kind::Afterany.into(),
            target: Some(Target::job(job)),
        });
        // The last in a list tends to be the last to end.
        let mut verdicts = dependency
            .terms
            .iter()
            .rev()
            .chain(&turn)
            .map(|term| self.judge_term(id, term));
        let verdict = match dependency.terms.len() {
            _ if dependency.any => verdicts.max(),
            ..=MOST_TERMS_FOLLOWED => verdicts.min(),
            _ => verdicts.find(|&verdict| verdict != Verdict::Met),
        };
        let verdict = verdict.unwrap_or(Verdict::Met);
        if verdict == Verdict::Met {
            self.jobs.edit(id).dependency_met = true;
        }
        verdict
    }

    /// Unless it is met, the job is reviewed when the term's target next changes.
    fn judge_term(&mut self, id: u64, term: &Term) -> Verdict {
        let mut target = term.target.unwrap_or_default();
        if let Err(error) = self.recall(target.job) {
            tracing::error!("job {id} depends on job {}: {error:#}", target.job);
        }
        let counterpart = Target {
            task: self.jobs[id].status.task,
            ..target
        };
        if term.kind() == Kind::Aftercorr && !self.jobs.named_by(&counterpart).is_empty() {
            target = counterpart;
        }
        let (subject, is_pending, has_ended, has_failed) = match (
            self.jobs.named_by(&target),
            self.jobs.submission(target.job),
        ) {
            ([Job { status, .. }], _) => (
                status.id,
                status.state() == State::Pending,
                status.state().is_final() && status.strays.is_empty(),
                status.state() != State::Completed,
            ),
            ([_, ..], Some(array)) => (
                target.job,
                array.pending > 0,
                self.jobs.is_over(array),
                array.unsuccessful > 0,
            ),
            _ => return Verdict::Never,
        };
        let verdict = match term.kind() {
            Kind::After if !is_pending => Verdict::Met,
            _ if !has_ended => Verdict::NotYet,
            Kind::Afterok | Kind::Aftercorr if has_failed => Verdict::Never,
            Kind::Afternotok if !has_failed => Verdict::Never,
            _ => Verdict::Met,
        };
        self.jobs
            .dependants
            .extend((verdict != Verdict::Met).then_some((subject, id)));
        verdict
    }
}
