//! One pass over a snapshot.

use std::time::Instant;

use ebbtide_core::{
    AdoptionError, Allocation, Config, Decision, Eviction, JobId, Misfit, Obstacle, QueueState,
    Scheduler, Shortfall, Span, WaitReason,
};
use ebbtide_formats::{Error, Snapshot, SnapshotJob};

/// A snapshot, and what one pass made of it.
#[derive(Debug)]
pub struct Cycle {
    /// The cluster and its jobs before the pass.
    pub snapshot: Snapshot,
    /// How each queue stood before the pass.
    pub queues_before: Vec<QueueState>,
    /// And after it.
    pub queues_after: Vec<QueueState>,
    /// One for each of the snapshot's jobs.
    pub jobs: Vec<JobResult>,
    /// How long the pass itself took, by the wall clock.
    pub elapsed: std::time::Duration,
    scheduler: Scheduler,
}

/// What became of a job's tasks. Those that are terminating or have succeeded are not counted.
#[derive(Clone, Debug, Default)]
pub struct JobResult {
    /// Where its tasks have a place.
    pub placed: Allocation,
    /// The places among those that are new.
    pub gained: Allocation,
    /// How many had no place and got none.
    pub pending: u32,
    /// How many lost their place and got no other.
    pub evicted: u32,
    /// How many changed their node or device.
    pub moved: u32,
    /// How many have a place that they must wait for.
    pub pipelined: u32,
    /// Why tasks were evicted or moved, and for which job.
    pub eviction: Option<(Eviction, Option<JobId>)>,
    /// Why some do not run.
    pub reason: Option<WaitReason>,
}

impl Cycle {
    /// Fails if the snapshot's running tasks cannot be as it says.
    pub fn run(snapshot: Snapshot, config: Config) -> Result<Cycle, Error> {
        let mut scheduler = Scheduler::new(&snapshot.cluster, config, Snapshot::TIME);
        // With nothing queued yet, the running jobs are adopted without any count of room to keep
        // up.
        for runs in [true, false] {
            for (index, job) in snapshot
                .jobs
                .iter()
                .enumerate()
                .filter(|(_, job)| job.existing.residents.is_empty() != runs)
            {
                let adoption = scheduler.adopt(Snapshot::TIME, &job.job, &job.existing);
                adoption
                    .map_err(|error| snapshot.job_error(index, describe(error, job, &snapshot)))?;
            }
        }
        let running =
            |scheduler: &Scheduler, id| scheduler.running(id).expect("it has been adopted").clone();
        let before: Vec<Allocation> = snapshot
            .jobs
            .iter()
            .map(|job| running(&scheduler, job.job.id))
            .collect();
        let queues_before = scheduler.queues();
        let mut decisions = Vec::new();
        let begun = Instant::now();
        scheduler.pass(Snapshot::TIME, &mut decisions);
        let elapsed = begun.elapsed();

        let result = |(SnapshotJob { job, .. }, before): (&SnapshotJob, Allocation)| {
            let placed = scheduler
                .placed(job.id)
                .expect("it has been adopted")
                .clone();
            let lost = before.without(&placed);
            let gained = placed.without(&before);
            let in_group = |tasks: &Allocation, group: usize| {
                tasks
                    .spans()
                    .iter()
                    .filter(|span| usize::from(span.group) == group)
                    .map(Span::task_count)
                    .sum::<u32>()
            };
            let moved: u32 = (0..job.groups.len())
                .map(|group| in_group(&lost, group).min(in_group(&gained, group)))
                .sum();
            let all = job.groups.iter().map(|tasks| tasks.count).sum::<u32>();
            let evicted = lost.task_count() - moved;
            JobResult {
                pending: all - placed.task_count() - evicted,
                pipelined: placed.task_count() - running(&scheduler, job.id).task_count(),
                reason: scheduler.wait_reason(job.id).expect("it has been adopted"),
                eviction: None,
                evicted,
                moved,
                placed,
                gained,
            }
        };
        let mut jobs: Vec<JobResult> = snapshot.jobs.iter().zip(before).map(result).collect();
        for decision in decisions {
            if let Decision::Evict { job, cause, by, .. } = decision {
                jobs[job.0 as usize].eviction = Some((cause, by));
            }
        }
        Ok(Cycle {
            queues_after: scheduler.queues(),
            snapshot,
            queues_before,
            jobs,
            elapsed,
            scheduler,
        })
    }

    /// The scheduler after the pass. A job's id is its position in the snapshot.
    pub fn scheduler(&self) -> &Scheduler {
        &self.scheduler
    }

    /// Where the next tasks of the job at `index` run out of room, if they do.
    pub fn shortfall(&self, index: usize) -> Option<Shortfall> {
        self.scheduler.shortfall(JobId(index as u64)).ok().flatten()
    }

    /// What keeps its first task without room off each node.
    pub fn misfits(&self, index: usize) -> Vec<Misfit> {
        self.scheduler
            .misfits(JobId(index as u64))
            .unwrap_or_default()
    }
}

/// Goes on from the job's name.
fn describe(error: AdoptionError, job: &SnapshotJob, snapshot: &Snapshot) -> String {
    let node = |index: usize| {
        snapshot
            .node_name(job.existing.residents[index].node)
            .escape_debug()
    };
    match error {
        AdoptionError::Overfilled(index, obstacle) => {
            let what = match obstacle {
                Obstacle::Short(slot) => format!(
                    "too little {} is left",
                    snapshot.cluster.resource_names.name(slot).escape_debug()
                ),
                Obstacle::GpuMemory => "its GPUs are not known to have that much memory".into(),
                _ => "too little is left of the GPU that it shares".into(),
            };
            format!(
                "has a running task that overfills the node `{}`: {what}",
                node(index)
            )
        }
        AdoptionError::WrongDevices(index) => format!(
            "has a running task on the node `{}` with a wrong `device`: a share names one of the node's GPUs, from 0, and \
             whole GPUs name none",
            node(index)
        ),
        other => format!("cannot be scheduled: {other}"),
    }
}
