//! Plays one future through a model of a pool: a single divisible resource, with EASY backfill.
//!
//! It runs a million times for a year of a log, so it knows nothing of nodes. Times are hours from
//! the start of the present hour, and widths are shares of the pool.

use std::collections::BinaryHeap;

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

/// Those of a future that have yet to start.
#[derive(Debug)]
struct Jobs {
    /// In queue order.
    pending: Vec<Pending>,
    /// What each of those costs if it starts at its release, as most do.
    prompt_costs: Vec<f32>,
    /// Each of their positions with its release, earliest first.
    releases: Vec<(f32, u32)>,
}

/// One guess at all that is unknown.
#[derive(Debug)]
pub(super) struct Future {
    jobs: Jobs,
    beginning: Progress,
    /// How far it has been played without the job whose starts are being tried.
    shared: Progress,
}

impl Future {
    pub(super) fn new(
        now: f32,
        running: impl Iterator<Item = Running>,
        pending: Vec<Pending>,
        costs: &Costs,
    ) -> Future {
        let mut machine = Machine {
            free: 1.0 + ROUNDING,
            ..Machine::default()
        };
        running.for_each(|job| machine.start(job));
        machine.sort_by_deadline(f32::NEG_INFINITY);
        // Jobs that are short of different resources can hold more than the whole pool between
        // them.
        machine.free = machine.free.max(ROUNDING);
        let mut releases: Vec<_> = pending.iter().map(|job| job.release).zip(0..).collect();
        releases.sort_by(|one, other| one.0.total_cmp(&other.0));
        Future {
            jobs: Jobs {
                prompt_costs: pending
                    .iter()
                    .map(|job| costs.of(job, job.release))
                    .collect(),
                pending,
                releases,
            },
            beginning: Progress {
                now,
                machine,
                ..Progress::default()
            },
            shared: Progress::default(),
        }
    }

    /// Takes the job out, so that its starts can be tried from the earliest on.
    pub(super) fn withdraw(&mut self, job: u32) {
        self.jobs.releases.retain(|&(_, other)| other != job);
        self.shared.copy(&self.beginning);
    }

    /// Puts a withdrawn job back, and says where among the releases.
    pub(super) fn release_at(&mut self, job: u32, release: f32, costs: &Costs) -> usize {
        let pending = &mut self.jobs.pending[job as usize];
        pending.release = release;
        self.jobs.prompt_costs[job as usize] = costs.of(pending, release);
        let position = self
            .jobs
            .releases
            .partition_point(|&(other, _)| other <= release);
        self.jobs.releases.insert(position, (release, job));
        position
    }
}

#[derive(Debug, Default)]
struct Machine {
    free: f32,
    /// In the order of their starts.
    started: Vec<Running>,
    ends: BinaryHeap<End>,
    /// Of the first `sorted` that have started. Only a reservation needs it, and most futures make few.
    by_deadline: Vec<Running>,
    sorted: usize,
}

/// A time and a position among the started jobs, in one number that is greatest for the first to end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct End(u64);

impl End {
    /// The bits of times sort as the times do, since none is negative.
    fn new(time: f32, position: usize) -> End {
        End(u64::from(!time.to_bits()) << 32 | position as u64)
    }

    fn time(self) -> f32 {
        f32::from_bits(!(self.0 >> 32) as u32)
    }

    fn position(self) -> usize {
        self.0 as u32 as usize
    }
}

/// When the first blocked job will fit, and what is left over then.
#[derive(Clone, Copy, Debug)]
struct Shadow {
    job: u32,
    time: f32,
    spare: f32,
}

impl Machine {
    fn start(&mut self, job: Running) {
        self.free -= job.width;
        self.ends.push(End::new(job.end, self.started.len()));
        self.started.push(job);
    }

    fn next_end(&self) -> f32 {
        self.ends.peek().map_or(f32::INFINITY, |end| end.time())
    }

    fn end_one(&mut self, now: f32) -> Option<Running> {
        self.ends.peek().filter(|end| end.time() <= now)?;
        let job = self.started[self.ends.pop()?.position()];
        self.free += job.width;
        Some(job)
    }

    fn sort_by_deadline(&mut self, now: f32) {
        self.by_deadline.retain(|running| running.end > now);
        let unsorted = &self.started[std::mem::replace(&mut self.sorted, self.started.len())..];
        for &job in unsorted.iter().filter(|job| job.end > now) {
            insert(&mut self.by_deadline, job, |other| {
                other.deadline > job.deadline
            });
        }
    }

    fn reserve(&mut self, now: f32, first: &Queued) -> Shadow {
        self.sort_by_deadline(now);
        let mut time = now;
        let mut spare = self.free - first.width;
        for running in &self.by_deadline {
            if spare >= 0.0 && running.deadline > time {
                break;
            }
            time = running.deadline;
            spare += running.width;
        }
        Shadow {
            job: first.job,
            time,
            spare,
        }
    }
}

/// What a pass needs of a released job.
#[derive(Clone, Copy, Debug)]
struct Queued {
    job: u32,
    width: f32,
    limit: f32,
}

/// How far a future has been played.
#[derive(Debug, Default)]
struct Progress {
    /// The time of the next pass.
    now: f32,
    machine: Machine,
    queue: Vec<Queued>,
    /// No queued job is narrower.
    narrowest: f32,
    released: usize,
    reservation: Option<Shadow>,
    cost: f32,
    steps: i64,
}

impl Progress {
    /// Keeps its own buffers.
    fn copy(&mut self, other: &Progress) {
        let Progress {
            mut machine,
            mut queue,
            ..
        } = std::mem::take(self);
        machine.free = other.machine.free;
        machine.started.clone_from(&other.machine.started);
        machine.ends.clone_from(&other.machine.ends);
        machine.by_deadline.clone_from(&other.machine.by_deadline);
        machine.sorted = other.machine.sorted;
        queue.clone_from(&other.queue);
        *self = Progress {
            machine,
            queue,
            ..*other
        };
    }

    /// Makes every pass before `until`.
    fn play(&mut self, jobs: &Jobs, costs: &Costs, until: f32) {
        while self.now < until {
            let now = self.now;
            while let Some(ended) = self.machine.end_one(now) {
                self.reservation
                    .take_if(|reservation| ended.deadline >= reservation.time);
            }
            let mut next_release = f32::INFINITY;
            for &(release, job) in &jobs.releases[self.released..] {
                if release > now {
                    next_release = release;
                    break;
                }
                let Pending { width, limit, .. } = jobs.pending[job as usize];
                insert(&mut self.queue, Queued { job, width, limit }, |other| {
                    other.job > job
                });
                self.narrowest = self.narrowest.min(width);
                self.released += 1;
            }
            self.steps += self.queue.len() as i64 + STEPS_PER_EVENT;
            if self.narrowest <= self.machine.free {
                self.pass(jobs, costs);
            }
            self.now = match self.queue.is_empty() {
                true => next_release,
                false => next_release.min(self.machine.next_end()),
            };
        }
    }

    fn pass(&mut self, jobs: &Jobs, costs: &Costs) {
        while self
            .queue
            .first()
            .is_some_and(|job| job.width <= self.machine.free)
        {
            self.reservation = None;
            self.start(0, jobs, costs);
        }
        let Some(&first) = self.queue.first() else {
            self.narrowest = f32::INFINITY;
            return;
        };
        let mut narrowest = first.width;
        let mut position = 1;
        while let Some(&job) = self.queue.get(position) {
            if job.width <= self.machine.free && self.lets_pass(&first, &job) {
                self.start(position, jobs, costs);
            } else {
                narrowest = if job.width < narrowest {
                    job.width
                } else {
                    narrowest
                };
                position += 1;
            }
        }
        self.narrowest = narrowest;
    }

    /// If so, the job's room is no longer spare.
    fn lets_pass(&mut self, first: &Queued, job: &Queued) -> bool {
        self.reservation.take_if(|kept| kept.job != first.job);
        let kept = self
            .reservation
            .get_or_insert_with(|| self.machine.reserve(self.now, first));
        let still_used = if self.now + job.limit > kept.time {
            job.width
        } else {
            0.0
        };
        let may_pass = still_used <= kept.spare;
        if may_pass {
            kept.spare -= still_used;
        }
        may_pass
    }

    fn start(&mut self, position: usize, jobs: &Jobs, costs: &Costs) {
        // Most jobs are the last in the queue, where `remove` is mostly overhead.
        let index = match self.queue.len() - position {
            1 => self.queue.swap_remove(position).job,
            _ => self.queue.remove(position).job,
        } as usize;
        let job = &jobs.pending[index];
        let now = self.now;
        self.cost += if now == job.release {
            jobs.prompt_costs[index]
        } else {
            costs.of(job, now)
        };
        self.machine.start(Running {
            end: now + job.run,
            deadline: now + job.limit,
            width: job.width,
        });
    }
}

/// Keeps its buffers from one future to the next.
#[derive(Debug, Default)]
pub(super) struct Player {
    progress: Progress,
    /// How many more steps it may take. Work is counted and not timed, so that plans are the same
    /// on any machine.
    pub(super) allowance: i64,
}

impl Player {
    /// What it costs to run all the jobs of `future`.
    pub(super) fn play(&mut self, future: &Future, costs: &Costs) -> f32 {
        self.progress.copy(&future.beginning);
        self.finish(future, costs)
    }

    /// The same if the withdrawn job is released then, which is no earlier than in the last try.
    /// All that happens before is played only once.
    pub(super) fn try_release(
        &mut self,
        future: &mut Future,
        job: u32,
        release: f32,
        costs: &Costs,
    ) -> f32 {
        future.shared.play(&future.jobs, costs, release);
        self.progress.copy(&future.shared);
        self.progress.now = self.progress.now.min(release.max(future.beginning.now));
        let position = future.release_at(job, release, costs);
        let cost = self.finish(future, costs);
        future.jobs.releases.remove(position);
        cost
    }

    fn finish(&mut self, future: &Future, costs: &Costs) -> f32 {
        self.progress.play(&future.jobs, costs, f32::INFINITY);
        self.allowance -= self.progress.steps;
        self.progress.cost
    }
}

/// Most entries belong near the end of a short list, where this beats a binary search.
#[inline]
fn insert<T: Copy>(sorted: &mut Vec<T>, entry: T, comes_later: impl Fn(&T) -> bool) {
    const NEAR: usize = 8;
    if let Some(far) = sorted.len().checked_sub(NEAR)
        && comes_later(&sorted[far])
    {
        let position = sorted[..far].partition_point(|other| !comes_later(other));
        return sorted.insert(position, entry);
    }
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

    /// Of jobs that are given by release, width and run time, which is also their limit.
    fn future_of(jobs: &[(f32, f32, f32)]) -> (Future, Costs) {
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
        let costs = Costs {
            bill,
            job_wait: 1.0,
            work_wait: 0.0,
            lateness: 0.0,
        };
        let future = Future::new(
            0.0,
            std::iter::empty(),
            jobs.iter().map(job).collect(),
            &costs,
        );
        (future, costs)
    }

    /// The sum of their starts.
    fn total_of_starts(jobs: &[(f32, f32, f32)]) -> f32 {
        let (future, costs) = future_of(jobs);
        Player::default().play(&future, &costs)
    }

    #[test]
    fn trying_releases_in_turn_costs_what_playing_each_from_the_beginning_does() {
        let jobs = |release| {
            [
                (0.0, 0.5, 4.0),
                (release, 0.8, 2.0),
                (1.0, 0.6, 3.0),
                (5.0, 0.3, 9.0),
            ]
        };
        let (mut future, costs) = future_of(&jobs(0.0));
        future.withdraw(1);
        for release in [0.0, 0.5, 4.0, 4.5, 5.0, 30.0] {
            let cost = Player::default().try_release(&mut future, 1, release, &costs);
            assert_eq!(cost, total_of_starts(&jobs(release)), "at {release}");
        }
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
