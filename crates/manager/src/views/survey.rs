//! One page of the jobs in memory for people, with each array as one entry.

use std::collections::BTreeMap;

use ebbtide_core::JobId;
use itertools::{Either, Itertools};

use super::{Outlook, Row, Views};
use crate::jobs::Job;
use crate::model::{Filter, State};

/// A job, or those tasks of an array that pass a filter.
pub struct Group<'a> {
    /// Of an array, its first task that waits, or else its first.
    pub row: Row<'a>,
    /// How many of its jobs are in each state.
    pub states: BTreeMap<State, u32>,
    /// Set if the row's job waits or is paused.
    pub outlook: Option<Outlook>,
}

impl<'a> Views<'a> {
    /// How many groups there are, and `most` of them after the first `skipped`. The jobs that the
    /// filter names each make a group if it `unfolds`.
    pub fn survey(
        self,
        filter: &Filter,
        unfolds: bool,
        skipped: usize,
        most: usize,
    ) -> (usize, Vec<Group<'a>>) {
        let jobs = &self.0.runner.jobs;
        let named = filter.targets.iter().map(|own| jobs.named_by(own));
        let candidates = match filter.targets.is_empty() {
            true => {
                let own = jobs.submissions().filter(|own| !own.is_recalled);
                Either::Left(own.map(|own| (&own.spec, &own.jobs[..])))
            }
            false => {
                let size = if unfolds { 1 } else { usize::MAX };
                let groups = named.flat_map(move |own| own.chunks(size));
                Either::Right(groups.map(|own| (jobs.submitted(own[0].run.id), own)))
            }
        };
        let mut total = 0;
        let mut groups = Vec::new();
        for (spec, own) in candidates.filter(|(spec, _)| filter.may_admit(spec)) {
            let passes = |job: &&Job| filter.admits(spec, &job.run, job.run.state);
            let mut passing = own.iter().filter(passes).peekable();
            if passing.peek().is_none() {
                continue;
            }
            if total >= skipped && groups.len() < most {
                groups.extend(self.group(passing));
            }
            total += 1;
        }
        let ids = groups.iter().map(|own| JobId(own.row.run.id)).collect_vec();
        let forecasts = self.0.scheduler.forecast_starts(&ids);
        for (group, id) in groups.iter_mut().zip(&ids) {
            group.outlook = self.outlook(&group.row, forecasts.get(id).copied());
        }
        (total, groups)
    }

    fn group(self, jobs: impl Iterator<Item = &'a Job> + Clone) -> Option<Group<'a>> {
        let mut states = BTreeMap::new();
        for job in jobs.clone() {
            *states.entry(job.run.state).or_default() += 1;
        }
        let shown = jobs.min_by_key(|job| job.run.state)?;
        Some(Group {
            row: self.row(shown, &Filter::default())?,
            states,
            outlook: None,
        })
    }
}
