//! Subgroups that a job can do without, and those that keep to different topologies.

use ebbtide_core::{
    Backfill, Cluster, Decision, Job, JobId, Locality, Queue, Resources, Scheduler, Subgroup,
    TaskGroup, Topology,
};

use crate::driver::{at, cluster, config, cores, job, pass, task_nodes};

/// Each subgroup has two tasks of one core.
fn in_pairs(subgroups: &[Subgroup]) -> Job {
    let pair = |index| TaskGroup {
        subgroup: Some(index),
        ..TaskGroup::anywhere(2, cores(1))
    };
    Job {
        subgroups: subgroups.into(),
        ..Job::new(JobId(0), (0..subgroups.len() as u16).map(pair).collect())
    }
}

fn scheduler_with(cluster: &Cluster, job: &Job) -> Scheduler {
    let mut scheduler = Scheduler::new(cluster, config(Backfill::Greedy), at(0));
    scheduler.submit(at(0), job).unwrap();
    pass(&mut scheduler, 0);
    scheduler
}

#[test]
fn a_subgroup_beyond_the_minimum_starts_and_is_evicted_as_a_whole() {
    let mut cluster = cluster(&[(7, cores(1))]);
    cluster.sharing.queues.push(Queue {
        quota: Resources::all(Resources::UNLIMITED),
        ..Queue::new("")
    });
    let replicas = Job {
        min_subgroups: Some(2),
        ..in_pairs(&[Subgroup::default(); 4])
    };
    let mut scheduler = scheduler_with(&cluster, &replicas);
    assert_eq!(scheduler.running(JobId(0)).unwrap().task_count(), 6);

    let mut lost_to = |id, tasks| {
        scheduler
            .submit(at(1), &job(tasks, 10).priority(99).with_id(id))
            .unwrap();
        let evicted = pass(&mut scheduler, 1)
            .into_iter()
            .filter_map(|decision| match decision {
                Decision::Evict { allocation, .. } => Some(allocation.task_count()),
                _ => None,
            });
        evicted.sum::<u32>()
    };
    assert_eq!([lost_to(1, 2), lost_to(2, 2)], [2, 4]);
}

#[test]
fn a_subgroup_keeps_to_its_own_topology_within_that_of_its_job() {
    let mut cluster = cluster(&[(6, cores(1))]);
    let tree = |domains: [&'static str; 6]| {
        Topology::new(
            vec!["place".into()],
            domains
                .into_iter()
                .map(|domain| (1, move |_: &str| Some(domain))),
        )
    };
    let zone = cluster.topology.join(tree(["a", "a", "b", "b", "b", "b"]))[0];
    let rail = cluster.topology.join(tree(["x", "y", "x", "y", "x", "y"]))[0];
    let within = |level| Locality {
        required: Some(level),
        preferred: None,
    };
    let on_a_rail = Subgroup {
        locality: within(rail),
        ..Subgroup::default()
    };
    let scheduler = scheduler_with(
        &cluster,
        &Job {
            locality: within(zone),
            ..in_pairs(&[on_a_rail])
        },
    );
    assert_eq!(task_nodes(scheduler.running(JobId(0)).unwrap()), [2, 4]);
}
