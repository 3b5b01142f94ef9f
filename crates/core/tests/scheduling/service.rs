//! Nodes that leave service, and the ways in which a live job chooses its nodes.

use ebbtide_core::{
    Backfill, Config, Decision, Job, JobId, NodeRange, NodeSet, PowerPolicy, Rejection, Scheduler,
    TaskGroup,
};
use ebbtide_energy::Duration;

use crate::driver::{after_one_pass, at, cluster, config, cores, job, pass, task_nodes};

fn starts(decisions: &[Decision]) -> Vec<(u64, Vec<u32>)> {
    let start = |decision: &Decision| match decision {
        Decision::Start {
            job, allocation, ..
        } => Some((job.0, task_nodes(allocation))),
        _ => None,
    };
    decisions.iter().filter_map(start).collect()
}

fn sleepy() -> Config {
    Config {
        power: PowerPolicy::OffWhenIdle(Duration::ZERO),
        ..Config::default()
    }
}

#[test]
fn a_closed_node_keeps_its_job_and_takes_no_other_until_it_opens() {
    for backfill in [Backfill::Easy, Backfill::Conservative] {
        let mut scheduler = after_one_pass(
            &cluster(&[(2, cores(1))]),
            config(backfill),
            &vec![job(1, 50); 4],
        );
        scheduler.close(at(1), 0);
        assert_eq!(pass(&mut scheduler, 1), []);
        [0, 1]
            .into_iter()
            .for_each(|id| scheduler.end(at(2), JobId(id)).unwrap());
        assert_eq!(starts(&pass(&mut scheduler, 2)), [(2, vec![1])]);
        scheduler.open(at(3), 0, true);
        assert_eq!(starts(&pass(&mut scheduler, 3)), [(3, vec![0])]);
    }
}

#[test]
fn a_job_whose_node_fails_to_boot_wakes_another() {
    let mut scheduler = after_one_pass(&cluster(&[(2, cores(1))]), sleepy(), &[]);
    scheduler.submit(at(1), &job(1, 10).with_id(0)).unwrap();
    assert_eq!(
        pass(&mut scheduler, 1),
        [Decision::PowerOn(NodeRange::single(0))]
    );
    scheduler.close(at(2), 0);
    scheduler.audit().unwrap();
    assert_eq!(
        pass(&mut scheduler, 2),
        [Decision::PowerOn(NodeRange::single(1))]
    );
    scheduler.booted(at(3), NodeRange::single(1));
    assert_eq!(starts(&pass(&mut scheduler, 3)), [(0, vec![1])]);
}

#[test]
fn neither_a_closed_node_nor_one_that_is_kept_on_is_switched_off() {
    let mut scheduler = Scheduler::new(&cluster(&[(3, cores(1))]), sleepy(), at(0));
    scheduler.keep_on(at(0), 0, true);
    scheduler.close(at(0), 1);
    assert_eq!(
        pass(&mut scheduler, 0),
        [Decision::PowerOff(NodeRange::single(2))]
    );
    scheduler.keep_on(at(5), 0, false);
    assert_eq!(
        pass(&mut scheduler, 5),
        [Decision::PowerOff(NodeRange::single(0))]
    );
}

#[test]
fn groups_that_stay_apart_avoid_each_other_and_the_excluded_nodes() {
    let mut scheduler = Scheduler::new(&cluster(&[(3, cores(8))]), Config::default(), at(0));
    let apart = |counts: [u32; 2]| {
        let groups = counts.into_iter().zip([2, 1]).map(|(nodes, each)| {
            let mut tasks = TaskGroup::one_per_node(nodes, cores(each));
            tasks.selector = tasks
                .selector
                .excluding(&NodeSet::from_iter([NodeRange::single(0)]));
            tasks
        });
        let mut job = Job::new(JobId(0), groups.collect());
        job.groups_apart = true;
        job
    };
    assert_eq!(
        scheduler.submit(at(0), &apart([2, 1])),
        Err(Rejection::TooWide)
    );
    scheduler.submit(at(0), &apart([1, 1])).unwrap();
    assert_eq!(starts(&pass(&mut scheduler, 0)), [(0, vec![1, 2])]);
}
