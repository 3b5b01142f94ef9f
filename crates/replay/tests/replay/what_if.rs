//! Replays of other jobs than the log's, or with fewer of them steered.

use ebbtide_energy::Duration;
use ebbtide_formats::Policy;
use ebbtide_replay::{OptIn, Replay, Settings, WhatIf};

use crate::support::{
    HOUR, assert_close, at, export, hourly, nodes, only, replay, scenario, source,
};

fn changed(what_if: WhatIf) -> Replay {
    let log = export("NCPUS|TimelimitRaw", &[(0, 0, 5 * HOUR, "4|300")]);
    let settings = Settings {
        what_if,
        ..only(Policy::AlwaysOn)
    };
    replay(scenario(&log, &nodes(4), None, settings))
}

#[test]
fn demand_and_run_times_scale_the_work_but_not_what_really_ran() {
    let replay = changed(WhatIf {
        demand: 3.0,
        run_scale: 2.0,
        split_at: None,
    });
    assert_close(replay.runs[0].sums.core_hours, 6.0 * 20.0);
    assert_close(replay.scenario.as_logged.unwrap().sums.core_hours, 20.0);
}

#[test]
fn the_pieces_of_a_split_job_follow_each_other() {
    let replay = changed(WhatIf {
        split_at: Some(Duration::HOUR * 2),
        ..WhatIf::default()
    });
    let starts: Vec<_> = replay.runs[0].jobs.iter().map(|job| job.start).collect();
    assert_eq!(starts, [0, 2, 4].map(|hour| at(hour * HOUR)));
    assert_eq!(replay.runs[0].end, at(5 * HOUR));
}

/// Of two jobs that come two hours before a fall in the price.
fn held(settings: Settings) -> Vec<bool> {
    let jobs = ["4|60|lab", "4|60|works"].map(|rest| (22 * HOUR, 22 * HOUR, HOUR, rest));
    let log = export("NCPUS|TimelimitRaw|Account", &jobs);
    let prices = hourly((0..96).map(|hour| if hour < 24 { 900.0 } else { 10.0 }));
    let replay = replay(scenario(&log, &nodes(4), Some(&prices), settings));
    replay.runs[0].jobs.iter().map(|job| job.was_held).collect()
}

#[test]
fn only_jobs_that_opt_in_are_held() {
    let opt_in = OptIn {
        accounts: vec!["works".into()],
        ..OptIn::default()
    };
    assert_eq!(held(only(Policy::Planner)), [true, true]);
    assert_eq!(
        held(Settings {
            opt_in,
            ..only(Policy::Planner)
        }),
        [false, true]
    );
}

#[test]
fn a_fall_that_is_not_published_holds_no_job() {
    assert_eq!(
        held(Settings {
            publication: None,
            ..only(Policy::Planner)
        }),
        [false, false]
    );
}

#[test]
fn a_lottery_takes_its_share_of_names_that_are_nearly_alike() {
    let drawn = (0..10_000).filter(|id| ebbtide_replay::is_drawn(&id.to_string(), 0.2));
    assert!((1850..2150).contains(&drawn.count()));
}

#[test]
fn a_cluster_that_is_too_small_costs_the_same_with_and_without_sleep() {
    let hours = (0..400).map(|job| (job / 2 * HOUR, job / 2 * HOUR + 1, HOUR, "4"));
    let settings = Settings {
        other_sites: vec![ebbtide_formats::read_cluster(source(&nodes(1))).unwrap()],
        policies: vec![Policy::AlwaysOn, Policy::PowerDown],
        ..Settings::default()
    };
    let log = export("NCPUS", &hours.collect::<Vec<_>>());
    let replay = replay(scenario(
        &log,
        &nodes(2),
        Some(&hourly([100.0; 200])),
        settings,
    ));
    let saving = &replay.others[0].savings()[0];
    assert!(
        saving.before.put_off.0 > 0.0 && saving.cost_share.unwrap().abs() < 1e-3,
        "{:?}",
        saving.cost_share
    );
}
