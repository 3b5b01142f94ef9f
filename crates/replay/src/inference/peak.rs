//! The most that a log's jobs held at once.

use ebbtide_energy::{Duration, Time};
use ebbtide_formats::LoggedJob;

/// What is held from its time until the next level's.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Level {
    time: Time,
    cores: i64,
    gpus: i64,
}

/// The most cores and the most GPUs, in whatever units each job's two amounts have.
pub(super) fn peak<'a>(jobs: impl Iterator<Item = (&'a LoggedJob, [u64; 2])>) -> [u64; 2] {
    let mut levels = Vec::new();
    let mut suspended = Vec::new();
    for (job, [cores, gpus]) in jobs {
        let start = Level {
            time: job.start,
            cores: cores as i64,
            gpus: gpus as i64,
        };
        let end = job.end();
        if job.suspended_seconds == 0 {
            levels.extend([
                start,
                Level {
                    time: end,
                    cores: -start.cores,
                    gpus: -start.gpus,
                },
            ]);
        } else {
            levels.extend([job.start, end].map(|time| Level {
                time,
                cores: 0,
                gpus: 0,
            }));
            suspended.push((start, end, job.run));
        }
    }
    levels.sort_unstable();
    // Changes at one instant are one level, so a job that follows another does not overlap it.
    levels.dedup_by(|next, level| {
        if next.time == level.time {
            level.cores += next.cores;
            level.gpus += next.gpus;
        }
        next.time == level.time
    });
    for index in 1..levels.len() {
        levels[index].cores += levels[index - 1].cores;
        levels[index].gpus += levels[index - 1].gpus;
    }
    suspended
        .into_iter()
        .for_each(|(start, end, run)| fill_in(&mut levels, start, end, run));
    let most = |amount: fn(&Level) -> i64| levels.iter().map(amount).max().unwrap_or(0) as u64;
    [most(|level| level.cores), most(|level| level.gpus)]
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
        levels[index].gpus += start.gpus;
    }
}
