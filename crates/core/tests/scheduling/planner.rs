use ebbtide_core::{
    Cluster, Config, Decision, JobId, Patience, PlannerConfig, PowerPolicy, Resources, Scheduler,
    Slot, WaitReason,
};
use ebbtide_energy::{Duration, Interval, Price};
use jiff::tz::TimeZone;

use crate::driver::{Case, at, cluster, cores, drive, gpus, job, partition, pass, seconds};

const HOUR: i64 = 3600;

/// A planner that knows three days of prices: 10 in `cheap`, and otherwise 100.
fn planner(cluster: &Cluster, max_delay: Duration, step: i64, cheap: &[(i64, i64)]) -> Scheduler {
    let config = Config {
        power: PowerPolicy::OffWhenIdle(Duration::ZERO),
        planner: Some(PlannerConfig::new(max_delay, TimeZone::UTC)),
        ..Config::default()
    };
    let mut scheduler = Scheduler::new(cluster, config, at(0));
    let price = |start: i64| {
        if cheap
            .iter()
            .any(|&(from, until)| (from..until).contains(&start))
        {
            10.0
        } else {
            100.0
        }
    };
    let interval = |start: i64| Interval {
        start: at(start),
        end: at(start + step),
        value: Price(price(start)),
    };
    scheduler.publish_prices(
        &(0..72 * HOUR)
            .step_by(step as usize)
            .map(interval)
            .collect::<Vec<_>>(),
    );
    scheduler
}

fn instant(groups: &[(u32, Resources)]) -> Cluster {
    let mut cluster = cluster(groups);
    cluster
        .groups
        .iter_mut()
        .for_each(|group| group.boot = Duration::ZERO);
    cluster
}

fn starts_with_cheap_hours(cluster: &Cluster, from: i64, until: i64, jobs: &[Case]) -> Vec<i64> {
    drive(
        planner(cluster, Duration::DAY, HOUR, &[(from * HOUR, until * HOUR)]),
        cluster,
        jobs,
    )
    .starts()
}

#[test]
fn a_large_job_moves_to_the_cheap_hours_and_a_tiny_one_starts_at_once() {
    let jobs = [job(50, 2 * HOUR), job(1, 60)];
    assert_eq!(
        starts_with_cheap_hours(&instant(&[(100, cores(1))]), 6, 9, &jobs),
        [6 * HOUR, 0]
    );
}

#[test]
fn the_more_patient_the_planner_the_smaller_the_gain_that_it_waits_for() {
    let cluster = instant(&[(100, cores(1))]);
    let waits_for = |patience, price| {
        let config = Config {
            planner: Some(PlannerConfig::new(Duration::DAY, TimeZone::UTC).with_patience(patience)),
            ..Config::default()
        };
        let mut scheduler = Scheduler::new(&cluster, config, at(0));
        let interval = |hour: i64| Interval {
            start: at(hour * HOUR),
            end: at((hour + 1) * HOUR),
            value: Price(if (10..14).contains(&hour) {
                price
            } else {
                100.0
            }),
        };
        scheduler.publish_prices(&(0..72).map(interval).collect::<Vec<_>>());
        drive(scheduler, &cluster, &[job(20, HOUR)]).starts()[0] > 0
    };
    let gains = [Patience::Low, Patience::Normal, Patience::High].map(|patience| {
        [40.0, 80.0, 97.0]
            .into_iter()
            .filter(|&price| waits_for(patience, price))
            .count()
    });
    assert_eq!(gains, [1, 2, 3]);
}

#[test]
fn a_job_is_not_held_for_hours_that_lie_past_the_maximum_delay() {
    assert_eq!(
        starts_with_cheap_hours(&instant(&[(100, cores(1))]), 26, 29, &[job(50, HOUR)]),
        [0]
    );
}

#[test]
fn a_job_is_released_early_enough_for_its_nodes_to_boot() {
    assert_eq!(
        starts_with_cheap_hours(&cluster(&[(100, cores(1))]), 6, 9, &[job(50, 2 * HOUR)]),
        [6 * HOUR]
    );
}

#[test]
fn quarter_hour_prices_give_a_start_within_the_hour() {
    let cluster = instant(&[(100, cores(1))]);
    let scheduler = planner(&cluster, Duration::DAY, 900, &[(11_700, 13_500)]);
    assert_eq!(
        drive(scheduler, &cluster, &[job(50, 1800)]).starts(),
        [11_700]
    );
}

#[test]
fn jobs_that_would_exhaust_the_gpus_are_spread_over_two_cheap_spells() {
    let cluster = instant(&[(2, gpus(4).with(Slot::CPU, 64_000))]);
    let scheduler = planner(
        &cluster,
        Duration::DAY,
        HOUR,
        &[(4 * HOUR, 5 * HOUR), (10 * HOUR, 11 * HOUR)],
    );
    let history = drive(
        scheduler,
        &cluster,
        &vec![job(1, HOUR).limit(Some(2 * HOUR)).each(gpus(4)); 4],
    );
    let mut starts = history.starts();
    starts.sort_unstable();
    assert_eq!(starts, [4 * HOUR, 4 * HOUR, 10 * HOUR, 10 * HOUR]);
}

#[test]
fn a_job_on_nodes_that_draw_nothing_is_not_worth_holding() {
    let mut cluster = instant(&[(50, cores(1)), (50, cores(1))]);
    cluster.groups[1].power = cluster.groups[1].power.scaled(0.0);
    cluster.partitions = vec![partition(0, 50), partition(50, 100)];
    let jobs = [job(20, 2 * HOUR), job(20, 2 * HOUR).in_partition(1)];
    assert_eq!(
        starts_with_cheap_hours(&cluster, 6, 9, &jobs),
        [6 * HOUR, 0]
    );
}

#[test]
fn jobs_run_when_there_are_no_prices() {
    let cluster = instant(&[(100, cores(1))]);
    let config = Config {
        planner: Some(PlannerConfig::new(Duration::DAY, TimeZone::UTC)),
        ..Config::default()
    };
    assert_eq!(
        crate::driver::run(&cluster, config, &[job(50, HOUR)]).starts(),
        [0]
    );
}

#[test]
fn a_held_job_says_when_it_will_be_released_and_can_be_cancelled() {
    let mut scheduler = planner(
        &cluster(&[(100, cores(1))]),
        seconds(3 * HOUR),
        HOUR,
        &[(HOUR, 4 * HOUR)],
    );
    scheduler
        .submit(at(0), &job(50, 2 * HOUR).with_id(0))
        .unwrap();
    assert!(pass(&mut scheduler, 0).contains(&Decision::Hold(JobId(0))));
    assert_eq!(
        scheduler.wait_reason(JobId(0)),
        Ok(Some(WaitReason::HeldForPrice {
            release: at(HOUR - 300)
        }))
    );
    scheduler.end(at(1), JobId(0)).unwrap();
    assert_eq!(pass(&mut scheduler, HOUR - 300), []);
}
