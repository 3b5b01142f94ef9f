//! How much some jobs of a log held over time.

use ebbtide_core::{Resources, Slot};
use ebbtide_energy::Time;
use ebbtide_formats::LoggedJob;

/// Jobs, thousandths of cores, and thousandths of GPUs.
pub(super) type Amounts = [u64; 3];

pub(super) fn amounts_of(job: &LoggedJob) -> Amounts {
    [1, job.millicores(), job.milligpus()]
}

/// The larger of their shares of the cores and of the GPUs.
pub(super) fn share_of([_, cores, gpus]: Amounts, capacity: &Resources) -> f64 {
    let held = Resources::default()
        .with(Slot::CPU, cores)
        .with(Slot::GPU, gpus);
    held.dominant_share(capacity)
}

/// What is held from each time on.
pub(super) struct Usage(pub(super) Vec<(Time, Amounts)>);

impl Usage {
    pub(super) fn of<'a>(jobs: impl Iterator<Item = &'a LoggedJob>) -> Usage {
        let mut changes = Vec::new();
        for job in jobs {
            changes.extend([(job.start, true, job), (job.start + job.run, false, job)]);
        }
        changes.sort_unstable_by_key(|&(time, starts, _)| (time, starts));
        let mut held = Amounts::default();
        let steps = changes
            .chunk_by(|one, next| one.0 == next.0)
            .map(|at_once| {
                for &(_, starts, job) in at_once {
                    for (sum, own) in held.iter_mut().zip(amounts_of(job)) {
                        *sum = if starts { *sum + own } else { *sum - own };
                    }
                }
                (at_once[0].0, held)
            });
        Usage(steps.collect())
    }

    pub(super) fn at(&self, time: Time) -> Amounts {
        let later = self.0.partition_point(|&(since, _)| since <= time);
        later
            .checked_sub(1)
            .map_or(Amounts::default(), |step| self.0[step].1)
    }

    pub(super) fn most(&self) -> Amounts {
        std::array::from_fn(|measure| {
            self.0
                .iter()
                .map(|(_, held)| held[measure])
                .max()
                .unwrap_or(0)
        })
    }
}
