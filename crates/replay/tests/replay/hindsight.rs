//! What steering has saved.

use ebbtide_energy::Money;
use ebbtide_formats::{ReadOptions, read_cluster, read_prices};
use ebbtide_replay::{Example, Hindsight, Nap, Steering};

use crate::support::{HOUR, assert_close, at, export, hourly, log, nodes, source};

fn hindsight(jobs: &str, cluster: &str, prices: &str, steering: &Steering) -> Hindsight {
    let log = log(jobs);
    let end = log.jobs.iter().map(|job| job.end()).max().unwrap();
    let start = steering
        .submissions
        .values()
        .fold(log.jobs[0].submit, |first, &own| first.min(own));
    let site = read_cluster(source(cluster)).unwrap();
    let prices = read_prices(source(prices), &ReadOptions::default()).unwrap();
    Hindsight::new(log, site, Some(prices), start..end, false, steering).unwrap()
}

#[test]
fn with_nothing_steered_nothing_is_saved() {
    let Example {
        log,
        prices,
        cluster,
    } = Example::generate();
    let log: String = log.split_inclusive('\n').take(1400).collect();
    let hindsight = hindsight(&log, &cluster, &prices, &Steering::default());
    assert!(hindsight.real.waits.mean_s > 0.0);
    assert_eq!(hindsight.real.waits, hindsight.unsteered.waits);
    assert_eq!(
        (hindsight.saving.amount, hindsight.saving.margin),
        (Money::ZERO, Money::ZERO)
    );
}

#[test]
fn a_job_that_was_held_into_a_cheap_hour_saves_its_work_times_the_difference() {
    let jobs = export("NCPUS", &[(2 * HOUR, 2 * HOUR, HOUR, "4")]);
    let steering = Steering {
        submissions: [(0, at(0))].into(),
        ..Steering::default()
    };
    let Hindsight {
        real,
        unsteered,
        saving,
        ..
    } = hindsight(&jobs, &nodes(2), &hourly([300.0, 300.0, 50.0]), &steering);
    assert_eq!((real.waits.mean_s, unsteered.waits.mean_s), (7200.0, 0.0));
    assert_close(real.energy.kwh(), unsteered.energy.kwh());
    assert_close(saving.amount.0, 0.4 * (0.3 - 0.05));
}

#[test]
fn only_recorded_sleep_counts() {
    let jobs = export("NCPUS|NNodes|NodeList", &[(0, 0, 3 * HOUR, "4|1|n1")]);
    let steering = Steering {
        naps: vec![Nap {
            node: 1,
            during: at(HOUR)..at(2 * HOUR),
        }],
        ..Steering::default()
    };
    let hindsight = hindsight(&jobs, &nodes(2), &hourly([100.0, 300.0, 100.0]), &steering);
    assert_close(hindsight.saving.amount.0, 0.03);
    assert_close(hindsight.saved_by_sleep.0, 0.03);
    assert_close(hindsight.asleep_node_hours, 1.0);
}

#[test]
fn the_control_group_shows_what_the_queue_would_have_done_anyway() {
    // Each day two jobs come at a price of 300. The queue alone takes one to 200, and steering
    // takes the other to 100.
    let mut jobs = Vec::new();
    let mut steering = Steering::default();
    for day in (0..8).map(|day| day * 24 * HOUR) {
        steering
            .groups
            .extend([(jobs.len(), true), (jobs.len() + 1, false)]);
        steering.submissions.insert(jobs.len() + 1, at(day));
        jobs.extend([
            (day, day + HOUR, HOUR, "4"),
            (day + 2 * HOUR, day + 2 * HOUR, HOUR, "4"),
        ]);
    }
    let prices = hourly((0..192).map(|hour| [300.0, 200.0, 100.0][hour % 3]));
    let control = hindsight(&export("NCPUS", &jobs), &nodes(2), &prices, &steering)
        .control
        .unwrap();
    assert_eq!((control.jobs, control.steered_jobs), (8, 8));
    assert_close(control.saving.amount.0, 8.0 * 0.4 * 0.1);
}
