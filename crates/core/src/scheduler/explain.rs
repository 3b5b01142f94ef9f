//! Why a job waits. It is worked out when asked, so that a pass pays nothing for it.

use super::{Scheduler, Stage, UnknownJob};
use crate::{Backfill, JobId, WaitReason};

impl Scheduler {
    /// Why the job has not started, or `None` if it has.
    pub fn wait_reason(&self, id: JobId) -> Result<Option<WaitReason>, UnknownJob> {
        let record = self.jobs.get(&id).ok_or(UnknownJob(id))?;
        let (job, pool) = (&record.ticket, &self.pools[record.pool]);
        Ok(match record.stage {
            Stage::Running { .. } => None,
            Stage::Booting { .. } => Some(WaitReason::NodesBooting),
            Stage::Held => {
                let release = self.planner.as_ref().and_then(|planner| planner.planned_release(job.rank));
                release.map(|release| WaitReason::HeldForPrice { release })
            }
            Stage::Queued if !pool.queue.fits(job) => {
                Some(WaitReason::NoRoom { needed: job.tasks, room: pool.queue.room(job.shape) as u32 })
            }
            Stage::Queued if pool.changed => Some(WaitReason::AwaitingPass),
            Stage::Queued => pool.queue.first().map(|first| match self.config.backfill {
                Backfill::None => WaitReason::Behind { job: first.rank.id },
                _ => WaitReason::WouldDelayReservation { first: first.rank.id },
            }),
        })
    }
}
