//! Nodes that go out of reach or reboot.

use ebbtide_energy::Duration;
use ebbtide_manager::model::{Service, Spec, State};

use crate::lab::{Lab, job, minutes, timed};

/// With job 1 given up on the first node, where it still runs.
fn cut_off(spec: Spec) -> Lab {
    let mut lab = Lab::new("");
    lab.submit(spec);
    assert_eq!(lab.nodes_of(1), ["n1"]);
    lab.cut_off(0);
    lab.wait(minutes(10));
    assert!(
        lab.queue()[0].starts_with("MayStillRun on n1"),
        "{:?}",
        lab.queue()
    );
    lab
}

#[test]
fn a_short_silence_disturbs_no_job() {
    let mut lab = Lab::new("");
    lab.submit(job());
    lab.cut_off(0);
    lab.wait(Duration::SECOND * 5);
    lab.link(0);
    assert_eq!(lab.history(1), [State::Running]);
}

#[test]
fn a_job_starts_again_once_its_node_has_stopped_the_earlier_run() {
    let mut lab = cut_off(job());
    lab.link(0);
    assert_eq!(lab.history(1), [State::NodeFail, State::Running]);
    assert_eq!(lab.running.len(), 1);
}

#[test]
fn a_run_that_ended_by_itself_out_of_reach_is_the_jobs_end() {
    let mut lab = cut_off(job());
    lab.finish(1, 0);
    lab.restart();
    lab.link(0);
    assert_eq!(lab.history(1), [State::Completed]);
    assert!(lab.running.is_empty());
}

#[test]
fn a_job_starts_elsewhere_when_its_limit_has_surely_ended_the_earlier_run() {
    let mut lab = cut_off(timed(60));
    lab.wait(minutes(50));
    assert_eq!(lab.run(1).state, State::Pending);
    lab.wait(minutes(2));
    assert_eq!(lab.nodes_of(1), ["n2"]);
}

#[test]
fn an_operator_can_vouch_that_nothing_runs_on_a_node() {
    let mut lab = cut_off(job());
    lab.handle(|handler, caller| handler.set_nodes(caller, "n1", Service::Down, "off"))
        .unwrap();
    assert_eq!(lab.nodes_of(1), ["n2"]);
}

#[test]
fn a_reboot_requeues_only_the_jobs_that_allow_it() {
    let mut lab = Lab::new("");
    lab.submit(job());
    lab.submit(Spec {
        requeue: false,
        ..job()
    });
    lab.reboot(0);
    assert_eq!(lab.history(1), [State::NodeFail, State::Running]);
    assert_eq!(lab.history(2), [State::NodeFail]);
}

#[test]
fn a_step_of_the_clock_changes_no_run_time_and_loses_no_node() {
    for step in [Duration::HOUR, Duration::ZERO - Duration::HOUR] {
        let mut lab = Lab::new("");
        lab.submit(job());
        lab.cut_off(0);
        lab.manager.follow_clock_step(step);
        lab.wait(Duration::SECOND * 3);
        lab.link(0);
        lab.finish(1, 0);
        assert_eq!(lab.history(1), [State::Completed]);
        assert_eq!(lab.run(1).elapsed(lab.now()), Duration::SECOND * 3);
    }
}
