//! Made-up and resampled workloads, read back from the logs that are written for them.

use std::io::Cursor;

use ebbtide_energy::{Duration, Time};
use ebbtide_formats::{LoggedJob, ReadOptions, Source, read_log};
use ebbtide_sim::hourly::HourlySettings;
use ebbtide_sim::{Demand, ExecutorDemand, HourlyLog, Pattern};

use crate::support::{Files, ORIGIN};

const HOURS: u32 = 2400;

fn read(text: impl Into<Vec<u8>>) -> Vec<LoggedJob> {
    read_log(
        Source::new("test", Cursor::new(text.into())).unwrap(),
        &ReadOptions::default(),
    )
    .unwrap()
    .jobs
}

fn generate(hours: u32, change: impl FnOnce(&mut Demand)) -> Vec<LoggedJob> {
    let mut settings = HourlySettings::default();
    let mut text = Vec::new();
    settings.hours = hours;
    change(&mut settings.demand);
    HourlyLog::new(&settings)
        .unwrap()
        .write_sacct(0, Time::from_seconds(ORIGIN), &mut text)
        .unwrap();
    read(text)
}

fn hour_of(job: &LoggedJob) -> usize {
    (job.submit - Time::from_seconds(ORIGIN)).whole(Duration::HOUR) as usize
}

fn core_hours(jobs: &[LoggedJob]) -> f64 {
    jobs.iter().map(LoggedJob::replayed_core_hours).sum()
}

#[test]
fn each_pattern_has_its_range_and_its_mean() {
    for (pattern, cap, range, mean) in [
        (Pattern::Flat, 99, (3, 7), 5.0),
        (Pattern::Flat, 5, (3, 5), 4.4),
        (Pattern::Poisson, 9, (0, 9), 4.95),
        (Pattern::Uniform, 6, (0, 6), 3.0),
    ] {
        let jobs = generate(HOURS, |own| {
            own.arrivals = Some(pattern);
            own.rate = 5.0;
            own.jitter = 2;
            own.cap = cap;
        });
        let mut counts = vec![0; HOURS as usize];
        jobs.iter().for_each(|job| counts[hour_of(job)] += 1);
        counts.sort_unstable();
        assert_eq!((counts[0], counts[counts.len() - 1]), range, "{pattern}");
        assert!(
            (jobs.len() as f64 / f64::from(HOURS) - mean).abs() < 0.15,
            "{pattern}"
        );
    }
}

#[test]
fn sampled_durations_are_rounded_up_to_hours() {
    let files = Files::new();
    let jobs = generate(50, |own| {
        own.durations = files.write("durations.txt", "00:00:00\n1-02:00:01\n")
    });
    let hours =
        std::collections::BTreeSet::from_iter(jobs.iter().map(|job| job.run.whole(Duration::HOUR)));
    assert_eq!(Vec::from_iter(hours), [1, 27]);
}

#[test]
fn a_replay_keeps_the_core_hours_of_like_jobs_and_of_short_ones() {
    let files = Files::new();
    let log = [
        vec![[3, 600, 2, 96]; 40],
        vec![[4, 5, 1, 8]; 120],
        vec![[5, 90, 1, 4]; 10],
    ]
    .concat();
    let jobs = generate(24, |own| own.jobs = files.log(log));
    assert_eq!(
        core_hours(&jobs),
        40.0 * 10.0 * 192.0 + 10.0 * 8.0 + 15.0 * 4.0
    );
}

#[test]
fn the_hour_of_day_sampler_keeps_the_load_and_each_jobs_size_with_its_length() {
    let files = Files::new();
    // The two days between them have no job.
    let log = [vec![[9, 60, 16, 96]; 6], vec![[3 * 24 + 9, 6000, 1, 1]; 2]].concat();
    let jobs = generate(10 * HOURS, |own| {
        own.arrivals = Some(Pattern::HourOfDay);
        own.jobs = files.log(log);
    });
    let is_as_logged = |job: &LoggedJob| {
        [(1, 1536), (100, 1)].contains(&(job.run.whole(Duration::HOUR), job.cores))
    };
    assert!(
        jobs.iter()
            .all(|job| hour_of(job) % 24 == 9 && is_as_logged(job))
    );
    assert!((core_hours(&jobs) / 1000.0 / ((6.0 * 1536.0 + 200.0) / 4.0) - 1.0).abs() < 0.1);
}

#[test]
fn both_layouts_of_executors_hold_the_same_jobs() {
    let [plain, with_deadlines] =
        [false, true].map(|layout| read(ExecutorDemand::default().generate(3, layout).unwrap()));
    let facts = |job: &LoggedJob| (job.submit, job.cores, job.memory, job.declared());
    assert!(plain.len() == 50 && plain.iter().map(facts).eq(with_deadlines.iter().map(facts)));
    assert!(
        with_deadlines
            .iter()
            .all(|job| job.executors.as_ref().unwrap().deadline >= Some(job.submit + job.run))
    );
}
