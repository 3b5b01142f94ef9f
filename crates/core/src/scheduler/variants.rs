//! Jobs that would rather start otherwise than wait: in another partition, on another number of
//! nodes, or under a shorter limit.

use ebbtide_energy::Time;

use super::Scheduler;
use crate::{AdoptionError, Decision, Job, WaitReason};

impl Scheduler {
    /// Tries each variant of a waiting job that has room, best first, by a [pass](Scheduler::pass).
    /// So one gets a place only in its turn, or by backfill.
    ///
    /// Returns the position of the variant that the job now is. Without one it is `usual` again, as
    /// which it keeps its claim on future room. After an error the driver must
    /// [end](Scheduler::end) the job.
    pub fn try_variants(
        &mut self,
        now: Time,
        usual: &Job,
        variants: impl IntoIterator<Item = Job>,
        decisions: &mut Vec<Decision>,
    ) -> Result<Option<usize>, AdoptionError> {
        let id = usual.id;
        for (position, variant) in variants.into_iter().enumerate() {
            self.update_job(now, &variant)?;
            if !self.inquire(id).is_ok_and(|inquiry| inquiry.has_room()) {
                continue;
            }
            self.pass(now, decisions);
            if self.placed(id).is_ok_and(|place| place.task_count() > 0) {
                return Ok(Some(position));
            } else if let Ok(Some(WaitReason::HeldForPrice { .. })) = self.wait_reason(id) {
                break;
            }
        }
        self.update_job(now, usual)?;
        Ok(None)
    }
}
