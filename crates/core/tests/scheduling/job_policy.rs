//! Limits, reservations, classes of service and weighted priorities.

use ebbtide_core::{
    Backfill, Cluster, Config, Eviction, JobId, JobPolicy, LimitId, NodeRange, NodeSet, Queue,
    QueueId, Regime, Reservation, ReservationId, Resources, Scheduler, Slot, WaitReason, Weights,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::driver::{
    Case, after_one_pass, at, cluster, config, cores, drive, drive_watched, job, pass, run, seconds,
};

const SEATS: LimitId = LimitId(0);

fn with(case: Case, change: impl FnOnce(&mut JobPolicy)) -> Case {
    let mut case = case;
    change(case.accounting.get_or_insert_default());
    case
}

fn drawing(case: Case, seats: u64) -> Case {
    with(case, |policy| policy.draws.push((SEATS, seats)))
}

fn accounts(nodes: u32, weights: &[u64]) -> Cluster {
    let mut cluster = cluster(&[(nodes, cores(1))]);
    cluster.sharing.regime = Regime::Accounts;
    for &weight in weights {
        let mut queue = Queue::new("account");
        queue.weight = Resources::all(weight * Resources::WHOLE);
        cluster.sharing.queues.push(queue);
    }
    cluster
}

/// The first two of four nodes are reserved from 100 to 200.
fn reserved(cluster: &Cluster, config: Config) -> Scheduler {
    let mut scheduler = Scheduler::new(cluster, config, at(0));
    let nodes = NodeSet::from_iter([NodeRange { start: 0, end: 2 }]);
    scheduler.set_reservations(
        at(0),
        vec![Reservation::new(ReservationId(7), nodes, at(100)..at(200))],
    );
    scheduler
}

fn weighted(change: impl FnOnce(&mut Weights)) -> Config {
    let mut config = Config::default();
    change(config.weights.insert(Weights::default()));
    config
}

#[test]
fn a_job_without_its_seats_waits_and_keeps_no_room_from_others() {
    let cluster = cluster(&[(4, cores(1))]);
    let mut scheduler = Scheduler::new(&cluster, Config::default(), at(0));
    scheduler.set_limit_size(SEATS, 2);
    let jobs = [
        drawing(job(1, 10), 2),
        drawing(job(3, 10), 1),
        job(3, 5),
        drawing(job(1, 10), 1),
    ];
    let history = drive_watched(scheduler, &cluster, &jobs, |scheduler, now, _| {
        assert!(
            now >= 10 || scheduler.wait_reason(JobId(1)) == Ok(Some(WaitReason::AtLimit(SEATS)))
        );
    });
    assert_eq!(history.starts(), [0, 10, 0, 10]);
}

#[test]
fn only_jobs_that_end_in_time_start_on_reserved_nodes_and_its_own_start_there_when_it_begins() {
    let cluster = cluster(&[(4, cores(1))]);
    let own = with(job(2, 50), |policy| {
        policy.reservation = Some(ReservationId(7))
    });
    let jobs = [job(4, 101), own, job(2, 500), job(2, 100)];
    let history = drive(reserved(&cluster, Config::default()), &cluster, &jobs);
    assert_eq!(history.starts(), [500, 100, 0, 0]);
    assert_eq!(
        [1, 2, 3].map(|job| history.nodes_of(job)),
        [[0, 1], [2, 3], [0, 1]]
    );
}

#[test]
fn accounts_take_turns_by_weight_and_never_evict_each_other() {
    let jobs: Vec<Case> = (0..8)
        .map(|index| job(1, 10).in_queue(index / 4).submitted(1))
        .chain([job(4, 5)])
        .collect();
    let history = run(&accounts(4, &[1, 3]), Config::default(), &jobs);
    assert_eq!(
        (history.starts(), history.evictions()),
        (vec![5, 15, 15, 15, 5, 5, 5, 15, 0], vec![])
    );
}

#[test]
fn among_accounts_a_higher_priority_goes_first_and_only_a_class_preempts() {
    let plain = with(job(1, 100), |policy| policy.class = 1);
    let urgent = job(1, 10).in_queue(1).priority(9).submitted(2);
    let jobs = [
        plain.clone(),
        job(1, 100),
        job(1, 10).in_queue(2).submitted(1),
        urgent.clone(),
    ];
    let history = run(
        &accounts(2, &[1, 1, 9]),
        Config::default(),
        &[
            job(2, 100),
            job(2, 10).in_queue(2).submitted(1),
            job(2, 10).in_queue(1).priority(9).submitted(2),
        ],
    );
    assert_eq!(
        (history.starts(), history.evictions()),
        (vec![0, 110, 100], vec![])
    );
    let jobs = [&jobs[..3], &[with(urgent, |policy| policy.preempts = 1)]].concat();
    let history = run(&accounts(2, &[1, 1, 9]), Config::default(), &jobs);
    assert_eq!(
        (history.starts()[3], history.evictions()),
        (2, vec![(2, 0, Eviction::Preemption)])
    );
}

#[test]
fn each_weight_can_change_the_order() {
    let order = |config: Config, second: Case| {
        let starts = run(
            &accounts(4, &[1, 1]),
            config,
            &[job(4, 10), job(3, 10).submitted(1), second.submitted(2)],
        )
        .starts();
        starts[2] < starts[1]
    };
    assert!(!order(weighted(|weights| weights.age = 1000), job(4, 10)));
    assert!(order(weighted(|weights| weights.size = 1000), job(4, 10)));
    assert!(order(
        weighted(|weights| (weights.size, weights.favours_small) = (1000, true)),
        job(2, 10)
    ));
    assert!(order(
        weighted(|weights| weights.class = 1),
        with(job(3, 10), |policy| policy.class_priority = 500_000)
    ));
    assert!(order(
        weighted(|weights| weights.partition = 1),
        with(job(3, 10), |policy| policy.partition_priority = 500_000)
    ));
}

#[test]
fn age_overtakes_a_better_class_in_time() {
    let config = weighted(|weights| {
        weights.age = 1000;
        weights.class = 100;
        weights.max_age = seconds(3000);
    });
    let better = |submit| {
        with(job(1, 10).submitted(submit), |policy| {
            policy.class_priority = 1_000_000
        })
    };
    let jobs = [
        job(1, 1000),
        job(1, 10).submitted(1),
        better(200),
        better(800),
    ];
    assert_eq!(
        run(&cluster(&[(1, cores(1))]), config, &jobs).starts(),
        [0, 1010, 1000, 1020]
    );
}

#[test]
fn past_use_lowers_an_accounts_priority() {
    let jobs = [job(1, 10), job(1, 10), job(1, 10).in_queue(1)];
    let mut scheduler = after_one_pass(
        &accounts(1, &[1, 1]),
        weighted(|weights| weights.fair_share = 1000),
        &jobs,
    );
    scheduler.set_past_usage(at(1), &[(QueueId(0), Slot::CPU, 0.3)]);
    pass(&mut scheduler, 1);
    assert_eq!(
        [1, 2].map(|id| scheduler.score(JobId(id)).unwrap().unwrap().total),
        [250.0, 1000.0]
    );
    assert_eq!(
        [1, 2].map(|id| scheduler.expected_start(JobId(id))),
        [None, Some(at(10))]
    );
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_mix_of_terms_breaks_a_limit_or_a_reservation(
        drafts in prop::collection::vec((1..=4_u32, 1..150_i64, 0..250_i64, 0..=3_u64, 0..2_u32, any::<bool>()), 1..14),
        backfill in prop::sample::select(&[Backfill::None, Backfill::Greedy, Backfill::Easy, Backfill::Conservative][..]),
        (has_accounts, has_weights) in any::<(bool, bool)>(),
    ) {
        let cluster = accounts(4, if has_accounts { &[1, 2] } else { &[] });
        let case = |&(tasks, run, submit, seats, queue, is_urgent): &(u32, i64, i64, u64, u32, bool)| {
            let case = drawing(job(tasks, run).submitted(submit).in_queue(queue), seats);
            with(case, |policy| (policy.class, policy.preempts) = if is_urgent { (0, 1) } else { (1, 0) })
        };
        let (jobs, mut config) = (drafts.iter().map(case).collect::<Vec<_>>(), config(backfill));
        if has_weights {
            config.weights = weighted(|weights| (weights.age, weights.size) = (9, 9)).weights;
        }
        let mut scheduler = reserved(&cluster, config);
        scheduler.set_limit_size(SEATS, 3);
        let history = drive_watched(scheduler, &cluster, &jobs, |scheduler, _, _| assert!(scheduler.limit_in_use(SEATS) <= 3));
        for (start, id, place) in history.started() {
            let is_on_reserved_nodes = place.nodes().nodes().any(|node| node < 2);
            prop_assert!(start + jobs[id].run <= 100 || start >= 200 || !is_on_reserved_nodes);
        }
    }
}
