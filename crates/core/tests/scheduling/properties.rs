//! Seeded random logs, on pools of processors and on mixed clusters.

use ebbtide_core::{
    Backfill, Cluster, Config, Decision, Packing, PowerPolicy, Resources, Scheduler, Slot,
    TaskGroup,
};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use crate::driver::{
    Case, History, Terms, at, cluster, config, cores, job, partition, run, seconds, task_nodes,
};
use crate::models::{Bookings, planned_run, starts_on_a_pool};

pub(crate) const BACKFILLS: &[Backfill] = &[
    Backfill::None,
    Backfill::Greedy,
    Backfill::Easy,
    Backfill::Conservative,
];
const PLACEMENTS: &[Packing] = &[Packing::BestFit, Packing::InOrder, Packing::Spread];

/// Small times, so that many events share an instant.
fn log(
    tasks: impl Strategy<Value = (TaskGroup, u32)>,
    limited: f64,
) -> impl Strategy<Value = Vec<Case>> {
    let case = (
        0..40i64,
        1..25i64,
        proptest::option::weighted(limited, 0..12i64),
        tasks,
    )
        .prop_map(|(submit, run, slack, (tasks, partition))| Case {
            submit,
            run,
            limit: slack.map(|slack| run + slack),
            tasks,
            partition,
            terms: Terms::default(),
            accounting: None,
        });
    vec(case, 1..28).prop_map(|mut cases| {
        cases.sort_by_key(|case| case.submit);
        cases
    })
}

/// Nodes of several sizes with unlimited memory, and jobs of one-core tasks.
fn pool() -> impl Strategy<Value = (Cluster, Vec<Case>)> {
    vec((1..4u32, 1..4u64), 1..4).prop_flat_map(|groups| {
        let groups: Vec<_> = groups
            .iter()
            .map(|&(count, size)| (count, cores(size).with(Slot::MEMORY, Resources::UNLIMITED)))
            .collect();
        let cluster = cluster(&groups);
        let jobs = log(
            (1..=processors(&cluster)).prop_map(|count| (job(count, 1).tasks, 0)),
            0.5,
        );
        let limited = |case: Case| Case {
            limit: case.limit.or(Some(case.run)),
            ..case
        };
        (
            Just(cluster),
            jobs.prop_map(move |jobs| jobs.into_iter().map(limited).collect()),
        )
    })
}

fn processors(cluster: &Cluster) -> u32 {
    (cluster.capacity()[Slot::CPU] / Resources::WHOLE) as u32
}

/// Four resources, and two partitions that share nodes and so compete.
fn mixed() -> impl Strategy<Value = (Cluster, Vec<Case>)> {
    let groups = vec(
        (1..4u32, (2..9u64, 4..17u64, 0..4u64, 0..3u64), 0..6i64),
        1..4,
    );
    let tasks = (
        1..5u32,
        (
            1..5u64,
            0..7u64,
            select(&[0, 0, 0, 1, 2][..]),
            select(&[0, 0, 0, 0, 1][..]),
        ),
        any::<bool>(),
    );
    (groups, 0..3u32, vec(tasks, 1..9)).prop_flat_map(|(groups, overlap, shapes)| {
        let mut names = Cluster::default().resource_names;
        let fpga = names.declare("fpga").unwrap();
        let vector = |(cpu, memory, gpu, fpgas)| {
            cores(cpu)
                .with(Slot::MEMORY, memory)
                .with(Slot::GPU, gpu * 1000)
                .with(fpga, fpgas)
        };
        let mut cluster = cluster(
            &groups
                .iter()
                .map(|&(count, size, _)| (count, vector(size)))
                .collect::<Vec<_>>(),
        );
        cluster
            .groups
            .iter_mut()
            .zip(&groups)
            .for_each(|(group, &(.., boot))| group.boot = seconds(boot));
        cluster.resource_names = names;
        cluster.partitions.push(partition(
            overlap.min(cluster.node_count() - 1),
            cluster.node_count(),
        ));
        let shape = |&(count, size, distinct): &_| {
            [TaskGroup::anywhere, TaskGroup::one_per_node][usize::from(distinct)](
                count,
                vector(size),
            )
        };
        let jobs = log(
            (
                select(shapes.iter().map(shape).collect::<Vec<_>>()),
                0..2u32,
            ),
            0.85,
        );
        let scheduler = Scheduler::new(&cluster, Config::default(), at(0));
        let runnable = move |jobs: Vec<Case>| {
            jobs.into_iter()
                .filter(|case| scheduler.check(&case.with_id(0)).is_ok())
                .collect()
        };
        (Just(cluster), jobs.prop_map(runnable))
    })
}

fn placing(packing: Packing, backfill: Backfill) -> Config {
    let mut config = config(backfill);
    config.packing = packing;
    config
}

/// Calls `check` for each start, with its time, job and nodes, the jobs before it that still wait,
/// and the running jobs as far as their limits tell.
fn each_start(
    cluster: &Cluster,
    jobs: &[Case],
    history: &History,
    check: impl Fn(i64, &Case, &[u32], &[&Case], Bookings),
) {
    let started: Vec<(i64, usize, Vec<u32>)> = history
        .started()
        .map(|(now, id, allocation)| (now, id, task_nodes(allocation)))
        .collect();
    for (index, (now, id, nodes)) in started.iter().enumerate() {
        let mut running = Bookings::new(cluster);
        for (start, other, nodes) in started[..index]
            .iter()
            .filter(|(start, other, _)| start + jobs[*other].run > *now)
        {
            running.book(
                *start,
                start + planned_run(&jobs[*other]),
                &jobs[*other],
                nodes,
            );
        }
        let passed = (0..*id).filter(|earlier| {
            started[..index]
                .iter()
                .all(|(_, other, _)| other != earlier)
        });
        check(
            *now,
            &jobs[*id],
            nodes,
            &passed.map(|earlier| &jobs[earlier]).collect::<Vec<_>>(),
            running,
        );
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 400, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn starts_on_a_pool_equal_the_naive_model((cluster, jobs) in pool(), packing in select(PLACEMENTS)) {
        for &backfill in BACKFILLS {
            let expected = starts_on_a_pool(processors(&cluster), backfill, &jobs);
            prop_assert_eq!(run(&cluster, placing(packing, backfill), &jobs).starts(), expected, "{}", backfill);
        }
    }

    #[test]
    fn easy_is_the_same_when_it_must_reason_node_by_node((cluster, jobs) in pool()) {
        // Memory is unlimited, so this changes nothing but that no two tasks are alike.
        let unlike = (0..).zip(&jobs).map(|(memory, case)| case.clone().each(cores(1).with(Slot::MEMORY, memory)));
        let starts = run(&cluster, config(Backfill::Easy), &unlike.collect::<Vec<_>>()).starts();
        prop_assert_eq!(starts, starts_on_a_pool(processors(&cluster), Backfill::Easy, &jobs));
    }

    #[test]
    fn easy_on_whole_nodes_equals_the_naive_model((pool, jobs) in pool()) {
        let nodes = cluster(&[(processors(&pool), cores(3))]);
        let whole = jobs.iter().map(|case| case.clone().each(cores(2)).one_per_node());
        let starts = run(&nodes, config(Backfill::Easy), &whole.collect::<Vec<_>>()).starts();
        prop_assert_eq!(starts, starts_on_a_pool(processors(&pool), Backfill::Easy, &jobs));
    }

    #[test]
    fn placement_equals_choosing_task_by_task((cluster, jobs) in mixed(), packing in select(PLACEMENTS)) {
        let history = run(&cluster, placing(packing, Backfill::Greedy), &jobs);
        each_start(&cluster, &jobs, &history, |now, job, nodes, _, running| {
            assert_eq!(running.place(packing, job, now, now + 1).as_deref(), Some(nodes));
        });
    }

    #[test]
    fn no_node_is_overfilled_and_no_job_is_lost(
        (cluster, jobs) in mixed(),
        packing in select(PLACEMENTS),
        timeout in proptest::option::of(0..8i64),
    ) {
        for &backfill in BACKFILLS {
            let mut config = placing(packing, backfill);
            config.power = timeout.map_or(PowerPolicy::AlwaysOn, |timeout| PowerPolicy::OffWhenIdle(seconds(timeout)));
            let (history, mut all, mut seen) = (run(&cluster, config, &jobs), Bookings::new(&cluster), vec![0; jobs.len()]);
            for (now, id, allocation) in history.started() {
                let (job, nodes) = (&jobs[id], task_nodes(allocation));
                prop_assert!(now >= job.submit && nodes.len() == job.tasks.count as usize);
                prop_assert!(nodes.iter().all(|&node| cluster.partitions[job.partition as usize].nodes.contains(node)));
                all.book(now, now + job.run, job, &nodes);
                seen[id] += 1;
            }
            prop_assert!(!all.overfills_a_node());
            prop_assert_eq!(seen, vec![1; jobs.len()]);
        }
    }

    #[test]
    fn no_backfilled_job_delays_a_reservation((cluster, jobs) in mixed(), packing in select(PLACEMENTS)) {
        for (backfill, reservations) in [(Backfill::Easy, 1), (Backfill::Conservative, usize::MAX)] {
            let history = run(&cluster, placing(packing, backfill), &jobs);
            each_start(&cluster, &jobs, &history, |now, job, nodes, passed, running| {
                let (protected, mut with_job) = (&passed[..passed.len().min(reservations)], running.clone());
                with_job.book(now, now + planned_run(job), job, nodes);
                let (before, after) = (running.reserve(now, protected), with_job.reserve(now, protected));
                assert_eq!(before, after, "{backfill} at {now}");
            });
        }
    }

    #[test]
    fn a_job_starts_only_on_nodes_that_have_had_time_to_boot((cluster, jobs) in mixed(), timeout in 0..8i64) {
        let config = Config { power: PowerPolicy::OffWhenIdle(seconds(timeout)), ..Config::default() };
        let boots: Vec<i64> = cluster.groups.iter().flat_map(|group| vec![group.boot.seconds(); group.count as usize]).collect();
        let (mut ready, mut busy_until) = (vec![Some(0); boots.len()], vec![0; boots.len()]);
        for (now, decision) in run(&cluster, config, &jobs).decisions() {
            match decision {
                Decision::PowerOn(nodes) => for node in nodes.indices() {
                    prop_assert_eq!(ready[node].replace(now + boots[node]), None);
                },
                Decision::PowerOff(nodes) => for node in nodes.indices() {
                    prop_assert!(ready[node].take().is_some() && now == busy_until[node] + timeout);
                },
                Decision::Start { job, allocation, .. } => for node in task_nodes(allocation) {
                    prop_assert!(ready[node as usize].is_some_and(|time| time <= now));
                    busy_until[node as usize] = busy_until[node as usize].max(now + jobs[job.0 as usize].run);
                },
                other => prop_assert!(false, "there is no planner and no queue, but {other:?}"),
            }
        }
    }
}

/// More jobs than a backlog has shapes before it keeps their families. Their memory is in millions.
fn crowd() -> impl Strategy<Value = Vec<Case>> {
    let request = (select(&[1, 4, 8][..]), select(&[1, 2, 5][..]));
    let case = (
        0..60i64,
        1..25i64,
        select(&[25, 40][..]),
        1..5u32,
        request,
        any::<bool>(),
    );
    let case = case.prop_map(|(submit, run, limit, tasks, (cpu, memory), is_apart)| {
        let case = job(tasks, run).submitted(submit).limit(Some(limit));
        let case = case.each(cores(cpu).with(Slot::MEMORY, memory * 1_000_000));
        if is_apart { case.one_per_node() } else { case }
    });
    vec(case, 200)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 12, rng_seed: RngSeed::Fixed(1), failure_persistence: None, max_shrink_iters: 0, ..ProptestConfig::default() })]

    #[test]
    fn jobs_start_at_the_same_times_if_each_has_a_shape_of_its_own(jobs in crowd()) {
        let cluster = cluster(&[(6, cores(8).with(Slot::MEMORY, 10_500_000))]);
        let mut unlike = jobs.clone();
        // These few bytes never decide whether a task fits.
        for (bytes, case) in (0..).zip(&mut unlike) {
            case.tasks.request[Slot::MEMORY] += bytes;
        }
        for &backfill in BACKFILLS {
            let starts = |jobs| run(&cluster, config(backfill), jobs).starts();
            prop_assert_eq!(starts(&unlike), starts(&jobs), "{}", backfill);
        }
    }
}
