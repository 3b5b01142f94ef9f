//! Plays one future through a model of a pool: a single divisible resource, with EASY backfill.
//!
//! It runs a million times for a year of a log, so it knows nothing of nodes. Times are hours from
//! the start of the present hour, and widths are shares of the pool.

use super::prices::Bill;
use super::tracked::LONGEST_WEIGHED;

/// Lateness goes by a start under `power-down`, which is not known. So its chance rises over this
/// many hours,
const HOURS_TO_LATE: f32 = 4.0;
/// and its cost goes on rising at this share of that pace, or a late job would be given up for
/// lost.
const LATER_STILL: f32 = 0.4;
/// An event takes about as long as looking at this many queued jobs.
const STEPS_PER_EVENT: i64 = 10;
/// Shares that add up to the whole pool must fit it despite rounding.
const ROUNDING: f32 = 1e-5;

/// A job that has yet to start.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Pending {
    pub(super) release: f32,
    pub(super) width: f32,
    pub(super) run: f32,
    pub(super) limit: f32,
    pub(super) watts: f32,
    /// When it begins to count as late.
    pub(super) due: f32,
    /// For how many jobs it stands.
    pub(super) weight: f32,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Running {
    pub(super) end: f32,
    pub(super) deadline: f32,
    pub(super) width: f32,
}

/// What a start costs.
pub(super) struct Costs {
    pub(super) bill: Bill,
    /// For each hour that a job waits,
    pub(super) job_wait: f32,
    /// and on top for each watt-hour that it will use.
    pub(super) work_wait: f32,
    /// For a job that is surely late.
    pub(super) lateness: f32,
}

impl Costs {
    fn of(&self, job: &Pending, start: f32) -> f32 {
        let energy = self.bill.between(start.into(), (start + job.run).into());
        let overdue = (start - job.due).max(0.0) / HOURS_TO_LATE;
        job.watts * (energy as f32 + self.work_wait * job.run.min(LONGEST_WEIGHED as f32) * start)
            + job.weight
                * (self.job_wait * start
                    + self.lateness * (overdue.min(1.0) + LATER_STILL * overdue))
    }
}

/// One guess at all that is unknown.
#[derive(Debug, Default)]
pub(super) struct Future {
    now: f32,
    /// In queue order.
    pending: Vec<Pending>,
    /// Positions in `pending`, by release.
    releases: Vec<usize>,
    at_first: Machine,
}

impl Future {
    pub(super) fn new(
        now: f32,
        running: impl Iterator<Item = Running>,
        pending: Vec<Pending>,
    ) -> Future {
        let mut at_first = Machine {
            free: 1.0 + ROUNDING,
            ..Machine::default()
        };
        running.for_each(|job| at_first.start(job));
        // Jobs that are short of different resources can hold more than the whole pool between
        // them.
        at_first.free = at_first.free.max(ROUNDING);
        let mut releases: Vec<usize> = (0..pending.len()).collect();
        releases.sort_by(|&one, &other| pending[one].release.total_cmp(&pending[other].release));
        Future {
            now,
            pending,
            releases,
            at_first,
        }
    }

    pub(super) fn move_release(&mut self, job: usize, release: f32) {
        self.pending[job].release = release;
        self.releases.retain(|&other| other != job);
        insert(&mut self.releases, job, |&other| {
            self.pending[other].release > release
        });
    }
}

#[derive(Debug, Default)]
struct Machine {
    free: f32,
    /// The next to end is last.
    by_end: Vec<Running>,
    /// Jobs that have ended stay here until a reservation is next worked out.
    by_deadline: Vec<Running>,
}

/// When the first blocked job will fit, and what is left over then.
#[derive(Clone, Copy)]
struct Shadow {
    job: usize,
    time: f32,
    spare: f32,
}

impl Machine {
    fn start(&mut self, job: Running) {
        self.free -= job.width;
        insert(&mut self.by_end, job, |other| other.end < job.end);
        insert(&mut self.by_deadline, job, |other| {
            other.deadline > job.deadline
        });
    }

    fn reserve(&mut self, now: f32, job: usize, width: f32) -> Shadow {
        self.by_deadline.retain(|running| running.end > now);
        let mut time = now;
        let mut spare = self.free - width;
        for running in &self.by_deadline {
            if spare >= 0.0 && running.deadline > time {
                break;
            }
            time = running.deadline;
            spare += running.width;
        }
        Shadow { job, time, spare }
    }
}

/// Keeps its buffers from one future to the next.
#[derive(Debug, Default)]
pub(super) struct Player {
    machine: Machine,
    queue: Vec<usize>,
    /// How many more steps it may take. Work is counted and not timed, so that plans are the same
    /// on any machine.
    pub(super) allowance: i64,
}

impl Player {
    /// What it costs to run all the jobs of `future`.
    pub(super) fn play(&mut self, future: &Future, costs: &Costs) -> f32 {
        let Player {
            machine,
            queue,
            allowance,
        } = self;
        let pending = &future.pending;
        machine.free = future.at_first.free;
        machine.by_end.clone_from(&future.at_first.by_end);
        machine.by_deadline.clone_from(&future.at_first.by_deadline);
        queue.clear();
        let mut now = future.now;
        let mut cost = 0.0;
        let mut releases = future.releases.iter().peekable();
        let mut reservation: Option<Shadow> = None;
        while now < f32::INFINITY {
            while let Some(ended) = machine.by_end.pop_if(|running| running.end <= now) {
                machine.free += ended.width;
                reservation.take_if(|reservation| ended.deadline >= reservation.time);
            }
            while let Some(&job) = releases.next_if(|&&job| pending[job].release <= now) {
                insert(queue, job, |&other| other > job);
            }
            *allowance -= queue.len() as i64 + STEPS_PER_EVENT;
            let mut blocked = None;
            queue.retain(|&position| {
                let job = &pending[position];
                if job.width > machine.free {
                    blocked.get_or_insert(position);
                    return true;
                }
                reservation.take_if(|reservation| Some(reservation.job) != blocked);
                if let Some(first) = blocked {
                    let kept = reservation
                        .get_or_insert_with(|| machine.reserve(now, first, pending[first].width));
                    let still_used = if now + job.limit > kept.time {
                        job.width
                    } else {
                        0.0
                    };
                    if still_used > kept.spare {
                        return true;
                    }
                    kept.spare -= still_used;
                }
                cost += costs.of(job, now);
                machine.start(Running {
                    end: now + job.run,
                    deadline: now + job.limit,
                    width: job.width,
                });
                false
            });
            let end = if !queue.is_empty() {
                machine.by_end.last().map(|running| running.end)
            } else {
                None
            };
            let release = releases.peek().map(|&&job| pending[job].release);
            now = end
                .unwrap_or(f32::INFINITY)
                .min(release.unwrap_or(f32::INFINITY));
        }
        cost
    }
}

/// Lists are short and most entries belong near the end, where this beats a binary search.
fn insert<T: Copy>(sorted: &mut Vec<T>, entry: T, comes_later: impl Fn(&T) -> bool) {
    let mut position = sorted.len();
    sorted.push(entry);
    while position > 0 && comes_later(&sorted[position - 1]) {
        sorted[position] = sorted[position - 1];
        position -= 1;
    }
    sorted[position] = entry;
}

#[cfg(test)]
mod tests {
    use super::super::prices::Outlook;
    use super::*;

    /// The sum of the starts of jobs that are given by release, width and run time, which is also
    /// their limit.
    fn total_of_starts(jobs: &[(f32, f32, f32)]) -> f32 {
        let job = |&(release, width, run): &(f32, f32, f32)| Pending {
            release,
            width,
            run,
            limit: run,
            watts: 0.0,
            due: 1000.0,
            weight: 1.0,
        };
        let bill = Bill::new(Vec::new(), &Outlook::free(0));
        let future = Future::new(0.0, std::iter::empty(), jobs.iter().map(job).collect());
        Player::default().play(
            &future,
            &Costs {
                bill,
                job_wait: 1.0,
                work_wait: 0.0,
                lateness: 0.0,
            },
        )
    }

    #[test]
    fn a_job_passes_a_blocked_one_only_if_that_is_not_delayed() {
        let with =
            |width, run| total_of_starts(&[(0.0, 0.5, 10.0), (0.0, 0.8, 1.0), (0.0, width, run)]);
        assert_eq!(
            [with(0.5, 10.0), with(0.2, 50.0), with(0.5, 11.0)],
            [10.0, 10.0, 21.0]
        );
    }

    #[test]
    fn a_released_job_goes_before_later_ones_that_have_waited() {
        assert_eq!(
            total_of_starts(&[(0.0, 1.0, 5.0), (3.0, 1.0, 2.0), (0.0, 1.0, 9.0)]),
            5.0 + 7.0
        );
    }
}
