//! Finds the jobs that waited for others to end. No log records a dependency, but a job that had
//! one became eligible just as another job of its owner's ended.

use ebbtide_energy::{Duration, Time};

use super::{Link, LoggedJob};

/// Slurm tests dependencies when it schedules, which by default is at least once a minute.
const NOTICED_WITHIN: Duration = Duration::MINUTE;

/// `deferred` are the positions of the jobs that became eligible after their submission. Returns
/// how many of them it has linked to earlier jobs.
pub(super) fn link(jobs: &mut [LoggedJob], deferred: &[usize]) -> usize {
    if deferred.is_empty() {
        return 0;
    }
    let mut ends: Vec<(u32, Time, usize)> = (jobs.iter().enumerate())
        .filter(|(_, job)| !job.still_running)
        .map(|(index, job)| (job.user, job.end(), index))
        .collect();
    ends.sort_unstable();

    let mut next_link = Link::MIN;
    let mut linked = 0;
    for &child in deferred {
        let LoggedJob { user, submit, .. } = jobs[child];
        let earlier = &ends[..ends.partition_point(|&(own, end, _)| (own, end) <= (user, submit))];
        let Some(&(owner, last_end, parent)) = earlier.last() else {
            continue;
        };
        if owner != user || submit - last_end > NOTICED_WITHIN {
            continue;
        }
        if jobs[parent].precedes.is_none() {
            // It may have waited for any of those that ended at that moment.
            let first = earlier.partition_point(|&(own, end, _)| (own, end) < (user, last_end));
            for &(.., parent) in &earlier[first..] {
                jobs[parent].precedes = Some(next_link);
            }
            next_link = next_link.saturating_add(1);
        }
        jobs[child].awaits = jobs[parent].precedes;
        linked += 1;
    }
    linked
}
