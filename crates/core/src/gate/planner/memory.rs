//! What the planner has learned, in a form that outlasts it.

use ebbtide_energy::{Duration, Time};
use serde::{Deserialize, Serialize};

use super::demand::DemandMemory;
use super::load::LoadMemory;
use super::past::Past;
use super::run_times::RunTimes;
use super::{Planner, Position, Tracked};
use crate::JobId;
use crate::model::names::Names;
use crate::state::layout::{Layout, PoolId};

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub(crate) struct PlannerMemory {
    /// The hour whose arrivals were being counted.
    hour: Time,
    run_times: RunTimes,
    demand: Option<DemandMemory>,
    pools: Vec<PoolMemory>,
    /// Only those that it has held or paused.
    pub(crate) jobs: Vec<JobMemory>,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
struct PoolMemory {
    partitions: Vec<String>,
    load: LoadMemory,
    past: Past,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub(crate) struct JobMemory {
    id: JobId,
    /// Both count from its submission.
    released_after: Duration,
    paused_until: Duration,
}

impl JobMemory {
    fn of(id: JobId, job: &Tracked) -> JobMemory {
        JobMemory {
            id,
            released_after: job.released - job.submitted,
            paused_until: job.paused_until - job.submitted,
        }
    }

    fn apply_to(self, job: &mut Tracked) {
        job.is_counted = true;
        job.released = job.submitted + self.released_after;
        job.paused_until = job.submitted + self.paused_until;
    }
}

impl PlannerMemory {
    /// Returns whether there were any.
    pub(crate) fn forget_oldest_arrivals(&mut self) -> bool {
        let mut had_any = false;
        for pool in &mut self.pools {
            had_any |= pool.past.forget_oldest_quarter();
        }
        had_any
    }
}

impl Planner {
    /// Drops the job without learning from it.
    pub(crate) fn withdraw(&mut self, pool: PoolId, position: Position) -> Option<JobMemory> {
        Some(JobMemory::of(position.id, &self.take(pool, position)?))
    }

    /// For a job that was withdrawn, and has been submitted again.
    pub(crate) fn restore(&mut self, pool: PoolId, position: Position, memory: JobMemory) {
        let placed = self.plans[pool].placed.get_mut(&position);
        if let Some(job) = placed.or(self.arrivals.get_mut(&position)) {
            memory.apply_to(job);
        }
    }

    pub(crate) fn memory(&self, now: Time, layout: &Layout, names: &Names) -> PlannerMemory {
        let pools = self
            .plans
            .iter()
            .enumerate()
            .map(|(pool, plan)| PoolMemory {
                partitions: (layout.partitions_in(pool))
                    .map(|partition| names.partition_name(partition).into())
                    .collect(),
                load: plan.load.memory(),
                past: plan.past.clone(),
            });
        let planned = self
            .plans
            .iter()
            .flat_map(|plan| plan.waiting.iter().chain(&plan.placed));
        let mut jobs: Vec<_> = (planned.chain(&self.arrivals))
            .filter(|(_, job)| job.released.max(job.paused_until) > job.submitted)
            .map(|(position, job)| JobMemory::of(position.id, job))
            .collect();
        jobs.sort_unstable_by_key(|job| job.id);
        PlannerMemory {
            hour: self.hour,
            run_times: self.run_times.remembered(),
            demand: self.demand.as_ref().map(|demand| demand.memory(now)),
            pools: pools.collect(),
            jobs,
        }
    }

    /// The memory was taken at `then`, and has counted the jobs that were submitted by then.
    pub(crate) fn recall(
        &mut self,
        memory: &PlannerMemory,
        then: Time,
        layout: &Layout,
        names: &Names,
    ) {
        self.hour = memory.hour.min(then).floor(Duration::HOUR);
        self.counted_until = then;
        self.run_times = memory.run_times.clone();
        if let (Some(demand), Some(remembered)) = (&mut self.demand, &memory.demand) {
            demand.recall(remembered, then);
        }
        for (pool, plan) in self.plans.iter_mut().enumerate() {
            let is_its_own = |name: &String| {
                let partition = names.partition(name).and_then(|id| layout.partition(id));
                partition.is_some_and(|partition| partition.pool == pool)
            };
            let mut pools = memory.pools.iter();
            if let Some(remembered) = pools.find(|own| own.partitions.iter().any(is_its_own)) {
                plan.load.recall(&remembered.load);
                plan.past = remembered.past.clone();
            }
        }

        let planned = (self.plans.iter_mut())
            .flat_map(|plan| plan.waiting.iter_mut().chain(&mut plan.placed));
        for (position, job) in planned.chain(&mut self.arrivals) {
            job.samples = self.run_times.sample(&job.traits);
            job.is_counted |= job.submitted <= then;
            if let Ok(index) = memory.jobs.binary_search_by_key(&position.id, |own| own.id) {
                memory.jobs[index].apply_to(job);
            }
        }
        self.is_outdated = true;
    }
}
