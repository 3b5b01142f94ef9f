use ebbtide_core::{Config, Decision, NodeRange, PowerPolicy};

use crate::driver::{Case, History, cluster, cores, job, run, seconds};

/// One-core nodes that take 300 s to boot, and sleep after 600 s.
fn run_on(nodes: u32, jobs: &[Case]) -> History {
    let config = Config {
        power: PowerPolicy::OffWhenIdle(seconds(600)),
        ..Config::default()
    };
    run(&cluster(&[(nodes, cores(1))]), config, jobs)
}

fn switches(history: &History) -> Vec<(i64, Decision)> {
    let switches = history
        .decisions()
        .filter(|(_, decision)| !matches!(decision, Decision::Start { .. }));
    switches
        .map(|(now, decision)| (now, decision.clone()))
        .collect()
}

#[test]
fn a_job_waits_for_its_node_to_boot() {
    let history = run_on(1, &[job(1, 100), job(1, 100).submitted(5000)]);
    let node = NodeRange::single(0);
    assert_eq!(history.starts(), [0, 5300]);
    assert_eq!(
        switches(&history),
        [
            (700, Decision::PowerOff(node)),
            (5000, Decision::PowerOn(node))
        ]
    );
}

#[test]
fn work_restarts_the_idle_timer() {
    let history = run_on(
        1,
        &[
            job(1, 100),
            job(1, 50).submitted(400),
            job(1, 1).submitted(2000),
        ],
    );
    assert_eq!(
        switches(&history)[0],
        (1050, Decision::PowerOff(NodeRange::single(0)))
    );
}

#[test]
fn a_job_that_arrives_as_the_timer_runs_out_finds_the_node_on() {
    assert_eq!(
        run_on(1, &[job(1, 100), job(1, 100).submitted(700)]).starts(),
        [0, 700]
    );
}

#[test]
fn a_node_that_is_on_is_taken_before_a_lower_one_that_is_off() {
    let history = run_on(2, &[job(1, 10), job(1, 1000), job(1, 10).submitted(1100)]);
    assert_eq!((history.starts()[2], history.nodes_of(2)), (1100, vec![1]));
}

#[test]
fn a_job_may_not_pass_if_its_boot_would_carry_it_past_the_reservation() {
    let blocked = [job(1, 2000), job(2, 10).submitted(1000)];
    let start_of =
        |run| run_on(2, &[&blocked[..], &[job(1, run).submitted(1000)]].concat()).starts()[2];
    assert_eq!([start_of(700), start_of(701)], [1300, 2310]);
}
