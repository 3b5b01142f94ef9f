//! Jobs that sit out price peaks.

use ebbtide_core::Decision;
use ebbtide_energy::Duration;
use ebbtide_formats::Policy;
use ebbtide_replay::Replay;

use crate::support::{ORIGIN, assert_close, hourly, only, replay, scenario, swf, waits, watched};

const HOUR: i64 = 3600;
const NODES: &str = "name = 'c'\n[[nodes]]\nnames = 'n[1-2]'\nresources = { cpu = 1 }\nboot = '0s'\n\
                     watts = { busy = 1e6, idle = 1e5 }\n[power]\nidle_timeout = '0s'\n";
const PAUSABLE: &str = "[[partitions]]\nname = 'all'\nnodes = 'n[1-2]'\npause_cost = '6m'\n";

/// 10, but for 1000 from 18 to 20 on the first day and 500 at that time on the second. The replay
/// begins a week in.
fn prices() -> String {
    hourly((-168..200).map(|hour| match hour {
        18 | 19 => 1000.0,
        42 | 43 => 500.0,
        _ => 10.0,
    }))
}

/// A job of 60 hours, after a few that show the planner how long such jobs run.
fn planned(sections: &str, max_delay: i64) -> (Replay, Vec<(i64, i64)>) {
    let mut settings = only(Policy::Planner);
    settings.max_delay = Duration::from_seconds(max_delay);
    settings.bound = true;
    let log = swf(&[
        (0, 60 * HOUR, 1),
        (0, 60 * HOUR, 1),
        (168 * HOUR, 60 * HOUR, 1),
    ]);
    let (replay, decisions) = watched(scenario(
        &log,
        &format!("{NODES}{sections}"),
        Some(&prices()),
        settings,
    ));
    let hour = |time: ebbtide_energy::Time| (time.seconds() - ORIGIN) / HOUR - 168;
    let pauses = decisions
        .iter()
        .filter_map(|(now, decision)| match decision {
            Decision::Pause { until, .. } => Some((hour(*now), hour(*until))),
            _ => None,
        });
    (replay, pauses.collect())
}

#[test]
fn a_pausable_job_sits_out_the_peaks_at_idle_power_and_makes_up_for_them() {
    let (replay, pauses) = planned(PAUSABLE, 6 * HOUR);
    let run = &replay.runs[0];
    let outcome = replay.runs[0].jobs[2];
    assert_eq!(pauses, [(18, 20), (42, 44)]);
    assert_eq!(
        (outcome.pauses, outcome.set_back.seconds()),
        (2, 4 * HOUR + 720)
    );
    assert_eq!(
        run.end,
        outcome.start + Duration::HOUR * 64 + Duration::MINUTE * 12
    );
    assert_close(
        run.ledger.total().cost().0,
        10.0 * (120.0 + 60.2) + 0.1 * (2000.0 + 1000.0),
    );
    assert_eq!(
        replay
            .added_waits(run, &replay.scenario.period)
            .unwrap()
            .max,
        outcome.set_back
    );
    assert!(replay.bound.unwrap().cost.0 <= 10.0 * 180.0 + 1e-6);
}

#[test]
fn pauses_fit_within_the_delay() {
    let (replay, pauses) = planned(PAUSABLE, 3 * HOUR);
    assert_eq!(pauses, [(18, 20)]);
    assert!(waits(&replay, &replay.runs[0]).max <= Duration::HOUR * 3);
}

#[test]
fn only_jobs_that_allow_it_are_paused_and_only_they_lower_the_bound() {
    let (plain, pauses) = planned("", 6 * HOUR);
    assert!(pauses.is_empty() && plain.bound.unwrap().cost.0 > 4000.0);
    assert_eq!(
        planned(
            "[[job_classes]]\ndefault = true\npause_cost = '0s'",
            6 * HOUR
        )
        .1
        .len(),
        2
    );
}

#[test]
fn a_pause_that_costs_more_than_it_saves_is_not_made() {
    let dear = NODES.replace("idle = 1e5", "idle = 1e6") + PAUSABLE;
    let log = swf(&[(168 * HOUR, 60 * HOUR, 1)]);
    assert_eq!(
        replay(scenario(
            &log,
            &dear,
            Some(&prices()),
            only(Policy::Planner)
        ))
        .runs[0]
            .paused_jobs(),
        0
    );
}

#[test]
fn machine_time_that_is_worth_more_than_the_peak_is_not_given_up() {
    assert!(
        planned(&format!("{PAUSABLE}[worth]\nnode_hour = 2000"), 6 * HOUR)
            .1
            .is_empty()
    );
}

#[test]
fn a_saturated_cluster_holds_nothing() {
    let days = hourly((0..2000).map(|hour| if hour % 24 < 12 { 200.0 } else { 20.0 }));
    // After a start that fills the queue, the work of three nodes comes for two.
    let arrivals = (0..400).map(|index: i64| ((index - 300).max(0) * 2 * HOUR, 6 * HOUR, 1));
    let log = swf(&arrivals.collect::<Vec<_>>());
    let (_, decisions) = watched(scenario(&log, NODES, Some(&days), only(Policy::Planner)));
    let is_a_later_hold = |(now, decision): &(ebbtide_energy::Time, Decision)| {
        matches!(decision, Decision::Hold(_))
            && (ORIGIN + 72 * HOUR..ORIGIN + 500 * HOUR).contains(&now.seconds())
    };
    assert!(!decisions.iter().any(is_a_later_hold));
}

#[test]
fn a_job_that_starts_in_a_peak_pauses_even_if_its_node_had_to_boot() {
    let mut settings = only(Policy::Planner);
    settings.max_delay = Duration::HOUR * 2;
    let nodes = NODES.replace("boot = '0s'", "boot = '5m'");
    // A hold cannot last as long as the delay, and so not until the peak is over.
    let log = swf(&[(0, 60 * HOUR, 1), (186 * HOUR + 900, 60 * HOUR, 1)]);
    let replay = replay(scenario(
        &log,
        &format!("{nodes}{PAUSABLE}"),
        Some(&prices()),
        settings,
    ));
    let outcome = replay.runs[0].jobs[1];
    assert_eq!(outcome.start.seconds() - ORIGIN, 187 * HOUR);
    assert_eq!(
        (outcome.pauses, outcome.set_back),
        (1, Duration::MINUTE * 66)
    );
}
