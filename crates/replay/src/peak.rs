//! The most that a log's jobs held at once.

use ebbtide_core::{Resources, Slot};
use ebbtide_energy::{Duration, Time};
use ebbtide_formats::LoggedJob;

/// What is held from its time until the next step's.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Step {
    time: Time,
    cores: i64,
    milligpus: i64,
}

/// The most cores, and the most GPUs. `milligpus` says how much of those a job holds.
pub(crate) fn peak<'a>(
    jobs: impl Iterator<Item = &'a LoggedJob>,
    milligpus: fn(&LoggedJob) -> u64,
) -> Resources {
    let held = |job: &LoggedJob, time| Step {
        time,
        cores: job.allocated_cores.into(),
        milligpus: milligpus(job) as i64,
    };
    let mut steps = Vec::new();
    let mut suspended = Vec::new();
    for job in jobs {
        let start = held(job, job.start);
        let end = job.start + job.run + Duration::from_seconds(job.suspended_seconds.into());
        if job.suspended_seconds == 0 {
            steps.extend([
                start,
                Step {
                    time: end,
                    cores: -start.cores,
                    milligpus: -start.milligpus,
                },
            ]);
        } else {
            steps.extend([job.start, end].map(|time| Step {
                time,
                cores: 0,
                milligpus: 0,
            }));
            suspended.push((start, end, job.run));
        }
    }
    steps.sort_unstable();
    // Changes at one instant are one step, so a job that follows another does not overlap it.
    steps.dedup_by(|next, step| {
        if next.time == step.time {
            step.cores += next.cores;
            step.milligpus += next.milligpus;
        }
        next.time == step.time
    });
    for index in 1..steps.len() {
        steps[index].cores += steps[index - 1].cores;
        steps[index].milligpus += steps[index - 1].milligpus;
    }
    suspended
        .into_iter()
        .for_each(|(start, end, run)| fill_in(&mut steps, start, end, run));
    let most = |amount: fn(&Step) -> i64| steps.iter().map(amount).max().unwrap_or(0) as u64;
    Resources::cores(most(|step| step.cores)).with(Slot::GPU, most(|step| step.milligpus))
}

/// No log says when a job was suspended. It gave way to others, so it is taken to have run when
/// least was held.
fn fill_in(steps: &mut [Step], start: Step, end: Time, run: Duration) {
    let [first, last] =
        [start.time, end].map(|time| steps.partition_point(|step| step.time < time));
    let mut emptiest: Vec<usize> = (first..last).collect();
    emptiest.sort_unstable_by_key(|&index| steps[index].cores);
    let mut left = run;
    for index in emptiest {
        let length = steps[index + 1].time - steps[index].time;
        if left * 2 <= length {
            return;
        }
        left = left - length;
        steps[index].cores += start.cores;
        steps[index].milligpus += start.milligpus;
    }
}
