//! What may be seen of the cluster. None of it changes anything.

#![allow(
    missing_docs,
    reason = "a field has a comment where its name does not say enough"
)]

mod cluster;
mod jobs;
mod outlook;
mod overview;
mod reason;
mod survey;

use std::ops::Range;

use ebbtide_core::NodeId;
use ebbtide_energy::{Duration, GridRecord, KnownPrices, Time};

use crate::dispatcher::Dispatcher;
use crate::model::{Caller, Run, Spec, Step, StepKey};
use crate::refusal::{Denial, JobFault, Refusal};
use crate::requests::{is_operator, require_administrator};
use crate::site::Site;

pub use cluster::{LicenseView, NodeView, PartitionView, QueueView};
pub use jobs::Row;
pub use outlook::{Outlook, Start};
pub use overview::{Overview, PlannedHour};
pub use reason::Reason;
pub use survey::Group;

/// The cluster as it stands.
#[derive(Clone, Copy)]
pub struct Views<'a>(pub(crate) &'a Dispatcher);

/// All that a node needs to start its part of a step, but for a batch script.
pub struct Launch<'a> {
    pub node: NodeId,
    pub spec: &'a Spec,
    pub run: &'a Run,
    pub step: &'a Step,
    /// How much of its time limit the job has used.
    pub elapsed: Duration,
    pub may_pause: bool,
}

impl<'a> Views<'a> {
    pub fn now(self) -> Time {
        self.0.runner.now
    }

    pub fn site(self) -> &'a Site {
        &self.0.runner.site
    }

    pub fn prices(self) -> &'a KnownPrices {
        &self.0.prices
    }

    /// In the order of their ids.
    pub fn events(self) -> &'a [GridRecord] {
        &self.0.grid.records
    }

    /// For the step's part at this position. `None` if the step has ended since, or its node is gone.
    pub fn launch(self, key: StepKey, part: usize) -> Option<Launch<'a>> {
        let jobs = &self.0.runner.jobs;
        let step = jobs.step(key)?;
        let run = &jobs[key.job].run;
        Some(Launch {
            node: self.site().node(&step.parts[part].node)?,
            spec: jobs.spec(key.job),
            run,
            step,
            elapsed: run.worked(self.now()),
            may_pause: self.site().may_pause(jobs.spec(key.job)),
        })
    }

    /// The submission that has the job's script, if the caller may read that.
    pub fn script_of(self, caller: &Caller, job: u64) -> Result<u64, Refusal> {
        let submission = self.0.runner.jobs.submission(job);
        let own = submission
            .filter(|own| !own.is_recalled)
            .ok_or(JobFault::Unknown)?;
        if own.spec.uid != caller.uid && !is_operator(caller, self.site()) {
            return Err(Denial::NotOwnJob.into());
        }
        Ok(own.id)
    }

    /// `action` is for the refusal.
    pub fn require_administrator(
        self,
        caller: &Caller,
        action: &'static str,
    ) -> Result<(), Refusal> {
        Ok(require_administrator(caller, self.site(), action)?)
    }

    /// Of these submissions, each with the ids from its own to past its last job's, those whose
    /// records nothing in memory needs.
    pub fn dispensable(self, mut submissions: Vec<Range<u64>>) -> Vec<Range<u64>> {
        let jobs = &self.0.runner.jobs;
        let depended_on = jobs.depended_on();
        submissions.retain(|ids| {
            jobs.submission(ids.start).is_none() && depended_on.range(ids.clone()).next().is_none()
        });
        submissions
    }

    pub fn crontab_of(self, caller: &Caller) -> &'a str {
        let crontabs = &self.site().arrangements.crontabs;
        crontabs.get(&caller.uid).map_or("", String::as_str)
    }

    /// Where the caller may read and write the step's streams on the node of this name. `None` if
    /// it has ended there.
    pub fn streams_of(
        self,
        caller: &Caller,
        key: StepKey,
        node: &str,
        only_measures: bool,
    ) -> Result<Option<NodeId>, Refusal> {
        let may_measure = only_measures && is_operator(caller, self.site());
        let jobs = &self.0.runner.jobs;
        match jobs.step(key).and_then(|step| step.live_part_on(node)) {
            None => Ok(None),
            // What the site's hooks print is for its log alone.
            Some(_) if key.is_hook() || jobs.spec(key.job).uid != caller.uid && !may_measure => {
                Err(Denial::NotOwnJob.into())
            }
            Some(_) => Ok(self.site().node(node)),
        }
    }
}
