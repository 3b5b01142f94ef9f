//! Queues over time: reservations, minimum run times, history, the planner and power-down.

use ebbtide_core::{
    Backfill, Cluster, Config, Decision, Eviction, History, NodeGroup, PlannerConfig, PowerPolicy,
    Queue, QueueId, Rejection, Resources, Scheduler, Slot, Window,
};
use ebbtide_energy::{Duration, Interval, Price, Watts};
use jiff::tz::TimeZone;

use crate::driver::{Case, at, cluster, config, cores, drive, gpus, job, run, seconds};

/// Nodes of 8 GPUs, and a queue for each quota.
fn shared(nodes: u32, quotas: &[u64]) -> Cluster {
    let mut cluster = cluster(&[(nodes, cores(64).with(Slot::GPU, 8000))]);
    for quota in quotas {
        let mut queue = Queue::new("");
        queue.quota = Resources::all(Resources::UNLIMITED).with(Slot::GPU, quota * 1000);
        cluster.sharing.queues.push(queue);
    }
    cluster
}

fn gang(tasks: u32, gpus_each: u64, run: i64) -> Case {
    job(tasks, run).each(gpus(gpus_each))
}

/// A gang of queue 0 that comes at 10, and then one-GPU jobs that overlap each other until 1000.
fn gang_and_stream(gpus_each: u64, stream_queue: u32) -> Vec<Case> {
    let stream = (0..100).map(|index| gang(1, 1, 25).submitted(10 * index).in_queue(stream_queue));
    [gang(2, gpus_each, 50).submitted(10)]
        .into_iter()
        .chain(stream)
        .collect()
}

#[test]
fn a_stream_of_small_jobs_starves_a_gang_only_under_greedy_backfill() {
    let mut cluster = shared(2, &[0, 0]);
    let mut jobs = gang_and_stream(8, 1);
    // Nothing may be evicted for an hour, so the gang can only wait for the nodes to drain.
    cluster
        .sharing
        .queues
        .iter_mut()
        .for_each(|queue| queue.reclaim_min_runtime = Some(seconds(3600)));
    // Another queue gets one more job in first, at the instant at which the gang comes.
    for (queue, drained) in [(0, 35), (1, 25)] {
        jobs[0].terms.queue = queue;
        let start = |backfill| run(&cluster, config(backfill), &jobs).starts()[0];
        assert_eq!(
            [Backfill::Easy, Backfill::Conservative, Backfill::None].map(start),
            [drained; 3]
        );
        assert_eq!(start(Backfill::Greedy), 1015);
    }
}

#[test]
fn greedy_backfill_can_keep_room_for_a_gang_unless_services_are_in_its_way() {
    let mut cluster = shared(2, &[0]);
    cluster.sharing.keep_room_after = Some(seconds(30));
    let mut jobs = gang_and_stream(8, 0);
    assert_eq!(
        run(&cluster, config(Backfill::Greedy), &jobs).starts()[0],
        55
    );

    let service = ebbtide_core::JobPolicy {
        never_ends: true,
        ..Default::default()
    };
    jobs.push(Case {
        accounting: Some(service.into()),
        ..gang(1, 1, 500)
    });
    let starts = run(&cluster, config(Backfill::Greedy), &jobs).starts();
    assert_eq!((starts[0], starts[50]), (515, 490));
}

#[test]
fn jobs_that_could_reclaim_from_a_gang_pass_it_only_until_the_starvation_limit() {
    let mut cluster = shared(2, &[0, 0]);
    cluster.sharing.starvation_limit = seconds(200);
    let history = run(&cluster, config(Backfill::Easy), &gang_and_stream(8, 1));
    assert_eq!((history.starts()[0], history.evictions()), (225, vec![]));
}

#[test]
fn a_stream_of_small_jobs_cannot_starve_a_gang_under_their_own_limit() {
    let mut cluster = shared(2, &[0]);
    let jobs = gang_and_stream(4, 0);
    cluster.sharing.queues[0].limit[Slot::GPU] = 8000;
    let start = |backfill| run(&cluster, config(backfill), &jobs).starts()[0];
    assert_eq!([Backfill::Easy, Backfill::Greedy].map(start), [25, 1015]);
}

#[test]
fn a_short_job_of_another_queue_passes_the_blocked_gang_and_a_long_one_waits() {
    let small = |run| gang(1, 1, run).submitted(20).in_queue(1);
    let jobs = [
        gang(1, 8, 100).firm(),
        gang(2, 8, 50).submitted(10),
        small(200),
        small(80),
    ];
    let mut cluster = shared(2, &[8, 0]);
    cluster.sharing.queues[1].weight = Resources::default();
    assert_eq!(
        run(&cluster, config(Backfill::Easy), &jobs).starts(),
        [0, 100, 150, 20]
    );
}

#[test]
fn lent_gpus_come_back_once_the_borrower_has_stopped() {
    let jobs = [
        gang(1, 8, 100).in_queue(1).grace(30),
        gang(1, 8, 20).submitted(10),
    ];
    let history = run(&shared(1, &[8, 0]), Config::default(), &jobs);
    assert_eq!(
        (history.evictions(), history.starts()),
        (vec![(10, 0, Eviction::Reclaim)], vec![60, 40])
    );
}

#[test]
fn reclaim_and_preemption_each_wait_for_their_own_minimum_run_time() {
    let mut cluster = shared(1, &[8, 0]);
    let borrower = &mut cluster.sharing.queues[1];
    borrower.reclaim_min_runtime = Some(seconds(60));
    borrower.preempt_min_runtime = Some(seconds(40));
    let evictions = |claimant: Case| {
        run(
            &cluster,
            Config::default(),
            &[gang(1, 8, 100).in_queue(1), claimant.submitted(10)],
        )
        .evictions()
    };
    assert_eq!(evictions(gang(1, 8, 20)), [(60, 0, Eviction::Reclaim)]);
    assert_eq!(
        evictions(gang(1, 8, 20).in_queue(1).priority(1)),
        [(40, 0, Eviction::Preemption)]
    );
}

#[test]
fn a_circle_of_reclaim_and_preemption_is_not_begun() {
    // The small job may reclaim, the large one would preempt it, and the first would reclaim from
    // that.
    let jobs = [
        gang(1, 6, 100),
        gang(1, 4, 10).in_queue(1).submitted(1),
        gang(1, 8, 10).in_queue(1).priority(1).submitted(1),
    ];
    let mut cluster = shared(1, &[0, 4]);
    cluster.sharing.queues[0].quota[Slot::GPU] = 5000;
    let history = run(&cluster, config(Backfill::Greedy), &jobs);
    assert!(history.evictions().len() <= 1, "{:?}", history.evictions());
}

#[test]
fn a_job_that_keeps_losing_its_work_is_left_to_finish() {
    let owners = (1..40).map(|index| gang(1, 8, 10).submitted(100 * index));
    let jobs: Vec<Case> = [gang(1, 8, 150).in_queue(1)]
        .into_iter()
        .chain(owners)
        .collect();
    let last_start = |starvation_limit| {
        let mut cluster = shared(1, &[8, 0]);
        cluster.sharing.starvation_limit = starvation_limit;
        run(&cluster, Config::default(), &jobs).starts()[0]
    };
    assert_eq!(
        [seconds(400), Duration::FOREVER].map(last_start),
        [510, 3910]
    );
}

#[test]
fn a_queue_that_has_used_the_cluster_yields_to_one_that_has_not() {
    const HOUR: i64 = 3600;
    let later = |queue| (0..8).map(move |_| gang(1, 1, HOUR).submitted(10 * HOUR).in_queue(queue));
    let jobs: Vec<Case> = [gang(1, 8, 10 * HOUR)]
        .into_iter()
        .chain(later(0))
        .chain(later(1))
        .collect();
    let first_queue_gets = |history| {
        let mut cluster = shared(1, &[0, 0]);
        cluster.sharing.history = history;
        run(&cluster, Config::default(), &jobs).starts()[1..9]
            .iter()
            .filter(|&&start| start == 10 * HOUR)
            .count()
    };
    let week = History {
        window: Window::Sliding(Duration::DAY * 7),
        half_life: None,
    };
    assert_eq!([None, Some(week)].map(first_queue_gets), [4, 0]);
}

#[test]
fn a_cap_on_a_model_sends_the_rest_of_a_gang_to_other_models() {
    let mut cluster = shared(1, &[0]);
    cluster.groups.push(cluster.groups[0].clone());
    cluster.partitions = vec![crate::driver::partition(0, 2)];
    cluster.groups[0]
        .labels
        .insert(NodeGroup::GPU_MODEL.into(), "new".into());
    let model = cluster.sharing.resource_names.declare("gpu:new").unwrap();
    cluster.sharing.queues[0].limit[model] = 2000;
    assert_eq!(
        run(&cluster, Config::default(), &[gang(3, 2, 10)]).nodes_of(0),
        [0, 1, 1]
    );
    let refusal =
        Scheduler::new(&cluster, Config::default(), at(0)).check(&gang(6, 2, 10).with_id(0));
    assert!(
        matches!(refusal, Err(Rejection::OverCap(breach)) if breach.resource == model),
        "{refusal:?}"
    );
}

#[test]
fn only_a_leaf_takes_jobs() {
    let mut cluster = shared(1, &[0, 0]);
    cluster.sharing.queues[1].parent = Some(QueueId(0));
    let scheduler = Scheduler::new(&cluster, Config::default(), at(0));
    let checks = [0, 1, 2].map(|queue| {
        scheduler
            .check(&gang(1, 1, 10).in_queue(queue).with_id(0))
            .err()
    });
    assert_eq!(
        checks,
        [
            Some(Rejection::NotInLeafQueue),
            None,
            Some(Rejection::NotInLeafQueue)
        ]
    );
}

#[test]
fn a_sleeping_node_is_woken_rather_than_a_borrower_evicted() {
    let config = Config {
        power: PowerPolicy::OffWhenIdle(Duration::ZERO),
        ..Config::default()
    };
    let jobs = [gang(1, 8, 1000).in_queue(1), gang(1, 8, 20).submitted(10)];
    let history = run(&shared(2, &[16, 0]), config, &jobs);
    assert_eq!(
        (history.evictions(), history.starts()),
        (vec![], vec![0, 310])
    );
}

#[test]
fn a_held_job_lends_its_quota_and_takes_it_back_when_it_is_released() {
    const HOUR: i64 = 3600;
    let mut cluster = shared(1, &[8, 0]);
    let mut config = Config::default();
    cluster.groups[0].power.per_gpu = Watts(300.0);
    config.planner = Some(PlannerConfig::new(Duration::DAY, TimeZone::UTC));
    let mut scheduler = Scheduler::new(&cluster, config, at(0));
    let prices = [(0, 6, 100.0), (6, 9, 10.0), (9, 72, 100.0)];
    scheduler.publish_prices(&prices.map(|(start, end, price)| Interval {
        start: at(start * HOUR),
        end: at(end * HOUR),
        value: Price(price),
    }));
    // The borrower draws next to nothing, so it is not worth holding.
    let borrower = job(1, 8 * HOUR)
        .each(Resources::default().with(Slot::GPU, 1))
        .in_queue(1);
    let history = drive(scheduler, &cluster, &[gang(1, 8, 2 * HOUR), borrower]);
    assert!(
        matches!(
            history.0[0].1[..],
            [Decision::Hold(_), Decision::Start { .. }]
        ),
        "{:?}",
        history.0[0]
    );
    assert_eq!(
        (history.evictions(), history.starts()[0]),
        (vec![(6 * HOUR, 1, Eviction::Reclaim)], 6 * HOUR)
    );
}
