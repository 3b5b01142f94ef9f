//! The stand-in for a site's scheduler that is made from the log alone.

use ebbtide_core::{Backfill, Decision};
use ebbtide_energy::{Duration, Time};
use ebbtide_formats::Policy;
use ebbtide_replay::{Example, Replay, Settings};

use crate::support::{HOUR, at, export, hourly, nodes, only, replay, scenario, watched};

fn starts(replay: &Replay) -> Vec<Time> {
    replay.runs[0].jobs.iter().map(|job| job.start).collect()
}

#[test]
fn jobs_start_as_logged_unless_a_backfill_rule_is_given() {
    let jobs = [
        (0, 0, HOUR, "4"),
        (10, 2 * HOUR, HOUR, "4"),
        (20, HOUR, HOUR, "4"),
        (30, 9 * HOUR, HOUR, "4"),
    ];
    let log = export("NCPUS", &jobs);
    let fitted = replay(scenario(&log, &nodes(1), None, only(Policy::AlwaysOn)));
    assert_eq!(starts(&fitted), [0, 2, 1, 9].map(|hour| at(hour * HOUR)));
    let settings = Settings {
        backfill: Some(Backfill::Easy),
        ..only(Policy::AlwaysOn)
    };
    let textbook = replay(scenario(&log, &nodes(1), None, settings));
    assert_eq!(starts(&textbook), [0, 1, 2, 3].map(|hour| at(hour * HOUR)));
    assert!(textbook.check.unwrap().wait_error() < Some(-0.4));
}

#[test]
fn a_limit_on_a_user_explains_a_wait_beside_free_nodes() {
    let limited = (0..12).map(|number| (0, number / 2 * HOUR, HOUR, "4|ann"));
    let jobs: Vec<_> = limited.chain([(0, 0, HOUR, "4|bob")]).collect();
    let log = export("NCPUS|User", &jobs);
    let replay = replay(scenario(&log, &nodes(8), None, only(Policy::AlwaysOn)));
    assert_eq!(replay.scenario.method.fit().unwrap().limit_count(), 1);
    let check = replay.check.unwrap();
    assert_eq!(
        (check.wait_error(), check.explained_share),
        (Some(0.0), Some(1.0))
    );
}

#[test]
fn a_stop_of_the_whole_machine_is_an_outage() {
    let jobs = [
        (0, 0, HOUR, "4"),
        (2 * HOUR, 9 * HOUR, HOUR, "4"),
        (3 * HOUR, 9 * HOUR, HOUR, "4"),
    ];
    let replay = replay(scenario(
        &export("NCPUS", &jobs),
        &nodes(2),
        None,
        only(Policy::AlwaysOn),
    ));
    assert_eq!(
        replay.scenario.method.fit().unwrap().outage_time(),
        Duration::HOUR * 7
    );
    assert_eq!(replay.check.unwrap().explained_share, Some(1.0));
}

#[test]
fn a_job_that_waited_for_room_moves_earlier_on_a_larger_cluster() {
    let log = export("NCPUS", &[(0, 0, HOUR, "4"), (0, HOUR, HOUR, "4")]);
    let larger = ebbtide_formats::read_cluster(crate::support::source(&nodes(2))).unwrap();
    let settings = Settings {
        other_sites: vec![larger],
        ..only(Policy::AlwaysOn)
    };
    let replay = replay(scenario(&log, &nodes(1), None, settings));
    assert_eq!(starts(&replay), [at(0), at(HOUR)]);
    assert_eq!(starts(&replay.others[0]), [at(0), at(0)]);
}

#[test]
fn the_example_is_matched_although_its_jobs_share_nodes() {
    let example = Example::generate();
    let scenario = scenario(&example.log, &example.cluster, None, only(Policy::AlwaysOn));
    let check = scenario.replay(|_| {}).unwrap().check.unwrap();
    assert!(check.logged_mean_wait_s > 3600.0);
    assert!(
        check.wait_error().unwrap().abs() < 0.07 && check.utilisation_error < 0.03,
        "{check:?}"
    );
}

#[test]
fn the_planner_knows_neither_a_jobs_logged_start_nor_its_measured_energy() {
    let decisions = |start: i64, joules: u64| {
        let jobs = [
            (0, 1, HOUR, "4|1|120|0".into()),
            (HOUR, start, HOUR, format!("4|1|120|{joules}")),
        ];
        let log = export("NCPUS|NNodes|TimelimitRaw|ConsumedEnergyRaw", &jobs);
        let prices = hourly((0..72).map(|hour| if (1..9).contains(&hour) { 900.0 } else { 10.0 }));
        let (_, mut decisions) = watched(scenario(
            &log,
            &nodes(2),
            Some(&prices),
            only(Policy::Planner),
        ));
        decisions.retain(|(_, own)| matches!(own, Decision::Hold(_) | Decision::Release(_)));
        decisions
    };
    let usual = decisions(HOUR + 1, 0);
    assert!(!usual.is_empty());
    assert_eq!(usual, decisions(30 * HOUR, 0));
    assert_eq!(usual, decisions(HOUR + 1, 360_001));
}

#[test]
fn a_job_never_starts_before_the_one_that_it_followed_has_ended() {
    let eligible = |hour: i64| format!("4|120|{}", at(hour * HOUR).seconds());
    let log = export(
        "NCPUS|TimelimitRaw|Eligible",
        &[0, 1, 2].map(|hour| (0, hour * HOUR, HOUR, eligible(hour))),
    );
    let prices = hourly((0..72).map(|hour| if hour < 6 { 900.0 } else { 10.0 }));
    let replay = replay(scenario(
        &log,
        &nodes(3),
        Some(&prices),
        only(Policy::Planner),
    ));
    let starts = starts(&replay);
    assert!(starts[0] >= at(5 * HOUR));
    assert!(
        starts
            .array_windows()
            .all(|&[one, next]| next >= one + Duration::HOUR),
        "{starts:?}"
    );
}
