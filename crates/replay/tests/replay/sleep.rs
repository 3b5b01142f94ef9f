//! The adaptive idle timeout, and the limit on power cycles.

use ebbtide_core::Decision;
use ebbtide_energy::{Duration, Time};
use ebbtide_formats::Policy;
use ebbtide_replay::Run;

use crate::support::{ORIGIN, only, scenario, swf, watched};

const HOUR: i64 = 3600;

/// Sixteen one-core nodes that boot in five minutes.
fn run(power: &str, jobs: &[(i64, i64, u32)]) -> (Run, Vec<(Time, Decision)>) {
    let cluster = format!(
        "name = 'c'\n[[nodes]]\nnames = 'n[1-16]'\nresources = {{ cpu = 1 }}\n[power]\n{power}"
    );
    let (mut replay, decisions) = watched(scenario(
        &swf(jobs),
        &cluster,
        None,
        only(Policy::PowerDown),
    ));
    (replay.runs.remove(0), decisions)
}

fn start(run: &Run, job: usize) -> i64 {
    run.jobs[job].start.seconds() - ORIGIN
}

#[test]
fn a_node_stays_on_while_jobs_keep_coming_and_goes_off_when_they_stop() {
    let mut jobs: Vec<_> = (0..30).map(|index| (index * 900, 60, 1)).collect();
    jobs.push((100 * HOUR, 60, 1));
    let (run, _) = run("idle_timeout = 'auto'", &jobs);
    assert!((10..30).all(|job| start(&run, job) == jobs[job].0));
    assert_eq!(start(&run, 30), 100 * HOUR + 300);
    assert!(
        run.ledger.total().energy.idle.kwh() < 0.15 * 2.0 * 20.0,
        "{:?}",
        run.ledger.total().energy
    );
}

#[test]
fn nodes_are_up_in_time_for_a_reservation_and_sleep_until_then() {
    let jobs = [(0, 30 * HOUR, 1), (0, 60, 16)];
    let [(auto, _), (fixed, _)] =
        ["idle_timeout = 'auto'", "idle_timeout = '0s'"].map(|power| run(power, &jobs));
    assert_eq!(
        [start(&auto, 1), start(&fixed, 1)],
        [30 * HOUR, 30 * HOUR + 300]
    );
    assert!(auto.ledger.total().energy.idle.kwh() - fixed.ledger.total().energy.idle.kwh() < 0.1);
}

#[test]
fn no_node_is_switched_off_more_often_in_a_day_than_the_site_allows() {
    let jobs: Vec<_> = (0..72).map(|hour| (hour * HOUR, 60, 1)).collect();
    let (free, _) = run("idle_timeout = '0s'", &jobs);
    assert_eq!((free.boots_by_node[0], free.boots()), (71, 71));

    let (limited, decisions) = run("idle_timeout = '0s'\nmax_cycles_per_day = 3", &jobs);
    let is_off =
        |decision: &Decision| matches!(decision, Decision::PowerOff(nodes) if nodes.start == 0);
    let times: Vec<Time> = decisions
        .iter()
        .filter(|(_, decision)| is_off(decision))
        .map(|(now, _)| *now)
        .collect();
    assert!(
        times
            .windows(4)
            .all(|times| times[3] - times[0] >= Duration::DAY)
    );
    assert_eq!((times.len(), limited.boots()), (9, 9));
}
