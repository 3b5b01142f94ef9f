//! Takes over a job that was accepted, and perhaps placed, elsewhere.

use ebbtide_energy::Time;

use super::Scheduler;
use super::record::Record;
use crate::state::gang::Standing;
use crate::state::transaction::Transaction;
use crate::{
    Allocation, Devices, Job, JobId, NodeId, NodeRange, Obstacle, Rejection, Resources, Slot, Span,
};

/// What has become of a job so far.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Existing {
    /// When it was submitted.
    pub submitted: Time,
    /// When it last started, if it runs.
    pub started: Time,
    /// Its tasks that are on nodes. The rest of each group's count wait.
    pub residents: Vec<Resident>,
    /// For some groups, how many further tasks have succeeded. They count towards the minimum.
    pub succeeded: Vec<(u16, u32)>,
    /// Since when it has run below its minimum. `None` stands for now.
    pub below_minimum_since: Option<Time>,
}

/// Like tasks on one node.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Resident {
    /// A position in [`Job::groups`].
    pub group: u16,
    /// Where they are.
    pub node: NodeId,
    /// How many there are.
    pub tasks: u32,
    /// The GPUs of which each has a share.
    pub devices: Devices,
    /// Whether they are on their way out. Then they are not part of their group's count.
    pub leaving: bool,
}

/// Why a job cannot be as it is said to be. Positions are in [`Existing::residents`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AdoptionError {
    /// The job itself is at fault.
    #[error(transparent)]
    Rejected(#[from] Rejection),
    /// These tasks are not in the job, or their node is not in its partition.
    #[error("it has tasks that are not in its groups, or not in its partition")]
    Foreign(usize),
    /// These tasks do not name as many GPUs as they share, or name one that their node lacks.
    #[error("it has tasks that do not name the GPUs that they share")]
    WrongDevices(usize),
    /// These tasks do not fit on their node beside those adopted before.
    #[error("it has tasks that overfill their node")]
    Overfilled(usize, Obstacle),
}

impl Scheduler {
    /// Takes the job as it is. Unlike [`Scheduler::submit`], it keeps a job that could never start,
    /// which then waits without being in anyone's way. Selectors, localities and caps bind only
    /// further tasks.
    pub fn adopt(
        &mut self,
        now: Time,
        job: &Job,
        existing: &Existing,
    ) -> Result<(), AdoptionError> {
        let limit = self.check_form(job)?;
        if self.jobs.contains_key(&job.id) {
            return Err(Rejection::DuplicateId.into());
        }
        self.advance(now);
        let mut record = self.new_record(existing.submitted, job, limit);
        let (staying, leaving) = self.occupy(&record, &existing.residents).inspect_err(|_| {
            record.release_shapes(&mut self.pools[record.pool]);
        })?;
        let succeeded = existing
            .succeeded
            .iter()
            .filter(|&&(group, _)| usize::from(group) < job.groups.len());
        succeeded.for_each(|&(group, tasks)| record.gang.count_succeeded(group.into(), tasks));
        record.is_viable = !existing.succeeded.is_empty() || self.check_fit(job, limit).is_ok();
        record.gain(&staying, &self.nodes, &self.pools[record.pool].shapes);
        record.running = staying;
        record.leaving = leaving;

        let pool = record.pool;
        let rank = record.rank;
        let runs = !record.running.is_empty();
        if runs {
            record.was_adopted = true;
            record.deadline = existing.started + record.planned_run_on(&record.running);
            record.started = Some(existing.started);
            if record.gang.standing() == Standing::Below && existing.succeeded.is_empty() {
                self.stale.push((
                    existing.below_minimum_since.unwrap_or(now) + self.stale_after,
                    job.id,
                ));
            }
        }
        self.admit(now, job, record);
        if let Some(planner) = self.planner.as_mut()
            && runs
        {
            planner.on_placed(pool, rank);
            planner.on_start(existing.started, pool, rank);
        }
        Ok(())
    }

    /// For [`Existing::below_minimum_since`], when the job is adopted again.
    pub fn below_minimum_since(&self, id: JobId) -> Option<Time> {
        self.stale
            .iter()
            .filter(|&&(_, job)| job == id)
            .map(|&(due, _)| due - self.stale_after)
            .min()
    }

    /// Puts the tasks on their nodes, and returns those that stay and those that are leaving.
    fn occupy(
        &mut self,
        record: &Record,
        residents: &[Resident],
    ) -> Result<(Allocation, Allocation), AdoptionError> {
        let pool = &mut self.pools[record.pool];
        let mut transaction = Transaction::begin(&mut self.nodes, &mut self.changes);
        let mut gang = record.gang.clone();
        let mut staying = Vec::new();
        let mut leaving = Vec::new();
        for (index, resident) in residents
            .iter()
            .enumerate()
            .filter(|(_, resident)| resident.tasks > 0)
        {
            let &Resident {
                group,
                node,
                tasks,
                devices,
                ..
            } = resident;
            let nodes = transaction.nodes();
            let own = gang
                .groups
                .get(usize::from(group))
                .filter(|own| resident.leaving || tasks <= own.count - own.active);
            let own = match own {
                Some(own) if node < nodes.count() => own,
                _ => return Err(AdoptionError::Foreign(index)),
            };
            let shape = &pool.shapes[own.shape];
            let class = nodes.class_of(node);
            if !class.partitions.contains(&shape.partition) {
                return Err(AdoptionError::Foreign(index));
            }
            let is_installed =
                |device: u8| u64::from(device) < class.group.capacity[Slot::GPU] / Resources::WHOLE;
            if devices.iter().count() != usize::from(shape.devices)
                || !devices.iter().all(is_installed)
            {
                return Err(AdoptionError::WrongDevices(index));
            }
            let mut unused = nodes.unused_space_of(node).unwrap_or_default();
            let load = shape.load(class, tasks, devices);
            if !unused.take(&load) {
                let short = load
                    .amounts
                    .slots()
                    .find(|&slot| unused.unshared()[slot] < load.amounts[slot]);
                let otherwise = shape
                    .mismatch(class)
                    .filter(|&kind| kind == Obstacle::GpuMemory);
                let obstacle = short
                    .map(Obstacle::Short)
                    .or(otherwise)
                    .unwrap_or(Obstacle::ShortOfGpuShare);
                return Err(AdoptionError::Overfilled(index, obstacle));
            }
            let span = Span {
                nodes: NodeRange::single(node),
                tasks,
                group,
                devices,
                shape: own.shape,
            };
            transaction
                .claim(&pool.shapes, &[span])
                .expect("the room is unused");
            transaction.finish_booting(span.nodes);
            if resident.leaving {
                leaving.push(span);
            } else {
                gang.add(&[span]);
                staying.push(span);
            }
        }
        transaction.release(&pool.shapes, &leaving);
        transaction.commit_leavers(record.rank.id, &pool.shapes, &leaving);
        pool.follow(&self.changes, &self.nodes);
        pool.reservation.take_if(|_| !residents.is_empty());
        Ok((Allocation::new(staying), Allocation::new(leaving)))
    }
}
