//! The most that a log's jobs held at once.

use ebbtide_core::{Resources, Slot};
use ebbtide_energy::{Duration, Time};
use ebbtide_formats::LoggedJob;

/// What is held from its time until the next level's.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Level {
    time: Time,
    cores: i64,
    milligpus: i64,
}

/// The most cores, and the most GPUs. `milligpus` says how much of those a job holds.
pub(crate) fn peak<'a>(
    jobs: impl Iterator<Item = &'a LoggedJob>,
    milligpus: fn(&LoggedJob) -> u64,
) -> Resources {
    let held = |job: &LoggedJob, time| Level {
        time,
        cores: job.allocated_cores.into(),
        milligpus: milligpus(job) as i64,
    };
    let mut levels = Vec::new();
    let mut suspended = Vec::new();
    for job in jobs {
        let start = held(job, job.start);
        let end = job.start + job.run + Duration::from_seconds(job.suspended_seconds.into());
        if job.suspended_seconds == 0 {
            levels.extend([
                start,
                Level {
                    time: end,
                    cores: -start.cores,
                    milligpus: -start.milligpus,
                },
            ]);
        } else {
            levels.extend([job.start, end].map(|time| Level {
                time,
                cores: 0,
                milligpus: 0,
            }));
            suspended.push((start, end, job.run));
        }
    }
    levels.sort_unstable();
    // Changes at one instant are one level, so a job that follows another does not overlap it.
    levels.dedup_by(|next, level| {
        if next.time == level.time {
            level.cores += next.cores;
            level.milligpus += next.milligpus;
        }
        next.time == level.time
    });
    for index in 1..levels.len() {
        levels[index].cores += levels[index - 1].cores;
        levels[index].milligpus += levels[index - 1].milligpus;
    }
    suspended
        .into_iter()
        .for_each(|(start, end, run)| fill_in(&mut levels, start, end, run));
    let most = |amount: fn(&Level) -> i64| levels.iter().map(amount).max().unwrap_or(0) as u64;
    Resources::cores(most(|level| level.cores)).with(Slot::GPU, most(|level| level.milligpus))
}

/// No log says when a job was suspended. It gave way to others, so it is taken to have run when
/// least was held.
fn fill_in(levels: &mut [Level], start: Level, end: Time, run: Duration) {
    let [first, last] =
        [start.time, end].map(|time| levels.partition_point(|level| level.time < time));
    let mut emptiest: Vec<usize> = (first..last).collect();
    emptiest.sort_unstable_by_key(|&index| levels[index].cores);
    let mut left = run;
    for index in emptiest {
        let length = levels[index + 1].time - levels[index].time;
        if left * 2 <= length {
            return;
        }
        left = left - length;
        levels[index].cores += start.cores;
        levels[index].milligpus += start.milligpus;
    }
}
