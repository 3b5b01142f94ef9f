//! Seeded random queue trees, GPU clusters and jobs. Each check keeps its own books from the
//! decisions.

use std::collections::BTreeMap;

use ebbtide_core::{
    Allocation, Cluster, Config, Decision, Eviction, History, JobId, Locality, NodeGroup, Packing,
    PlannerConfig, PowerPolicy, Queue, QueueId, Resources, Scheduler, Selector, Slot, Span,
    TaskGroup, Topology, WaitReason, Window,
};
use ebbtide_energy::{Interval, Price};
use jiff::tz::TimeZone;
use proptest::collection::vec;
use proptest::option::weighted;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::ValueTree;
use proptest::test_runner::{RngSeed, TestRunner};

use crate::driver::{
    Case, Terms, at, cluster, cores, drive_watched, job, partition, pass, seconds,
};
use crate::properties::BACKFILLS;

const PLACEMENTS: &[Packing] = &[
    Packing::BestFit,
    Packing::InOrder,
    Packing::Spread,
    Packing::LeastFragmentation,
];
const MODELS: [&str; 2] = ["old", "new"];
/// Two teams under a department, and two that stand alone.
const PARENTS: [Option<u32>; 5] = [Some(4), Some(4), None, None, None];
const LEAVES: u32 = 4;

#[derive(Clone, Debug)]
pub(crate) struct Scene {
    pub(crate) cluster: Cluster,
    pub(crate) config: Config,
    pub(crate) jobs: Vec<Case>,
}

fn nodes() -> impl Strategy<Value = Cluster> {
    (
        vec(
            (1..4u32, 4..13u64, 1..5u64, 0..2usize, 0..2usize, 0..4i64),
            1..4,
        ),
        any::<bool>(),
    )
        .prop_map(|(groups, is_split)| {
            let sizes = groups
                .iter()
                .map(|&(count, cpu, gpus, ..)| (count, cores(cpu).with(Slot::GPU, gpus * 1000)));
            let mut cluster = cluster(&sizes.collect::<Vec<_>>());
            for (group, &(.., model, _, boot)) in cluster.groups.iter_mut().zip(&groups) {
                group
                    .labels
                    .insert(NodeGroup::GPU_MODEL.into(), MODELS[model].into());
                group.boot = seconds(boot);
                group.gpu_memory_mib = Some(1000);
            }
            let racks = groups
                .iter()
                .map(|&(count, .., rack, _)| (count, move |_: &str| Some(["r1", "r2"][rack])));
            cluster.topology = Topology::new(vec!["rack".into()], racks);
            let middle = cluster.node_count() / 2;
            let end = cluster.node_count();
            if is_split && middle > 0 {
                cluster.partitions = vec![partition(0, middle), partition(middle, end)];
            }
            cluster
        })
}

fn site() -> impl Strategy<Value = Cluster> {
    let queue = (
        0..7u64,
        weighted(0.25, 1..9u64),
        weighted(0.15, 0..4u64),
        0..3u64,
        0..5i32,
        weighted(0.2, 1..9i64),
    );
    (
        nodes(),
        vec(queue, PARENTS.len()),
        any::<[bool; 2]>(),
        15..90i64,
    )
        .prop_map(
            |(mut cluster, queues, [shares_cores, has_history], patience)| {
                let sharing = &mut cluster.sharing;
                let model = sharing.resource_names.declare("gpu:new").unwrap();
                for ((gpus, limit, model_limit, weight, priority, safe_for), parent) in
                    queues.into_iter().zip(PARENTS)
                {
                    let mut queue = Queue::new("");
                    let cap =
                        |gpus: Option<u64>| gpus.map_or(Resources::UNLIMITED, |gpus| gpus * 1000);
                    queue.parent = parent.map(QueueId);
                    queue.quota = Resources::all(Resources::UNLIMITED).with(Slot::GPU, gpus * 1000);
                    queue.quota[Slot::CPU] = cap(shares_cores.then_some(2 * gpus));
                    queue.limit = queue
                        .limit
                        .with(Slot::GPU, cap(limit))
                        .with(model, cap(model_limit));
                    queue.weight = Resources::all(weight * 1000);
                    queue.priority = priority / 4;
                    queue.preempt_min_runtime = safe_for.map(seconds);
                    queue.reclaim_min_runtime = safe_for.map(seconds);
                    sharing.queues.push(queue);
                }
                sharing.history = has_history.then(|| History {
                    window: Window::Sliding(seconds(1680)),
                    half_life: None,
                });
                sharing.starvation_limit = seconds(patience);
                cluster
            },
        )
}

fn tasks() -> impl Strategy<Value = TaskGroup> {
    let gpus = select(&[0, 300, 500, 700, 1000, 1000, 1000, 2000, 4000][..]);
    (1..5u32, 1..4u64, gpus, 0..12usize).prop_map(|(count, cpu, gpus, oddity)| {
        let mut tasks = TaskGroup::anywhere(count, cores(cpu).with(Slot::GPU, gpus));
        match oddity {
            0 | 1 => {
                let wanted = (NodeGroup::GPU_MODEL.into(), vec![MODELS[oddity].into()]);
                tasks.selector = Selector::new(BTreeMap::from([wanted]));
            }
            2 => tasks.distinct_nodes = true,
            3 if (1..1000).contains(&gpus) => tasks.devices = 2,
            4 if (1..1000).contains(&gpus) => {
                tasks.request[Slot::GPU] = 0;
                tasks.gpu_memory_mib = gpus as u32;
            }
            _ => {}
        }
        tasks
    })
}

pub(crate) fn scene() -> impl Strategy<Value = Scene> {
    let terms = (
        0..LEAVES,
        0..3i32,
        0..6u8,
        weighted(0.25, 1..3u32),
        0..8u8,
        weighted(0.1, tasks()),
        0..3i64,
    );
    let job = (
        0..50i64,
        1..40i64,
        weighted(0.8, 0..12i64),
        tasks(),
        0..2u32,
        terms,
    );
    let config = (
        select(BACKFILLS),
        select(PLACEMENTS),
        weighted(0.3, 0..8i64),
        proptest::bool::weighted(0.15),
    );
    (site(), config, vec(job, 1..30)).prop_map(
        |(cluster, (backfill, packing, timeout, is_planned), jobs)| {
            let config = Config {
                backfill,
                packing,
                power: timeout.map_or(PowerPolicy::AlwaysOn, |timeout| {
                    PowerPolicy::OffWhenIdle(seconds(timeout))
                }),
                planner: is_planned.then(|| PlannerConfig::new(seconds(7200), TimeZone::UTC)),
                ..Config::default()
            };
            let rack = cluster.topology.level("rack");
            let jobs = jobs
                .into_iter()
                .map(|(submit, run, slack, tasks, partition, terms)| {
                    let (queue, priority, firmness, minimum, closeness, helpers, grace) = terms;
                    let locality = Locality {
                        required: if closeness == 0 { rack } else { None },
                        preferred: if closeness == 1 { rack } else { None },
                    };
                    let terms = Terms {
                        queue,
                        priority,
                        is_firm: firmness == 0,
                        minimum,
                        locality,
                        helpers,
                        grace,
                    };
                    let partition = partition % cluster.partitions.len() as u32;
                    Case {
                        submit,
                        run,
                        limit: slack.map(|slack| run + slack),
                        tasks,
                        partition,
                        terms,
                        accounting: None,
                    }
                });
            let scheduler = Scheduler::new(&cluster, config.clone(), at(0));
            let jobs = jobs
                .filter(|case| scheduler.check(&case.with_id(0)).is_ok())
                .collect();
            Scene {
                cluster,
                config,
                jobs,
            }
        },
    )
}

impl Scene {
    /// Shows `check` each pass, with the tasks that then run for each job.
    fn play(&self, mut check: impl FnMut(&mut Scheduler, i64, &[Decision], &[Vec<Span>])) {
        let mut scheduler = Scheduler::new(&self.cluster, self.config.clone(), at(0));
        let prices = [(0, 900, 500.0), (900, 86_400, 1.0)];
        scheduler.publish_prices(&prices.map(|(start, end, price)| Interval {
            start: at(start),
            end: at(end),
            value: Price(price),
        }));
        let mut running: Vec<Vec<Span>> = vec![Vec::new(); self.jobs.len()];
        drive_watched(
            scheduler,
            &self.cluster,
            &self.jobs,
            |scheduler, now, decisions| {
                (0..)
                    .zip(&mut running)
                    .filter(|(id, _)| scheduler.running(JobId(*id)).is_err())
                    .for_each(|(_, tasks)| tasks.clear());
                for decision in decisions {
                    match decision {
                        Decision::Start {
                            job, allocation, ..
                        } => running[job.0 as usize].extend(each_task(allocation)),
                        Decision::Evict {
                            job, allocation, ..
                        } => each_task(allocation).for_each(|task| {
                            let tasks = &mut running[job.0 as usize];
                            tasks.remove(
                                tasks
                                    .iter()
                                    .position(|other| *other == task)
                                    .expect("it was running"),
                            );
                        }),
                        _ => {}
                    }
                }
                check(scheduler, now, decisions, &running);
            },
        );
    }

    /// The GPUs of one task, in thousandths. Every device has 1,000 MiB.
    fn gpus(&self, job: usize, task: &Span) -> u64 {
        let tasks = &self.jobs[job].with_id(job).groups[usize::from(task.group)];
        (tasks.request[Slot::GPU] + u64::from(tasks.gpu_memory_mib)) * u64::from(tasks.devices)
    }

    fn group_of(&self, task: &Span) -> &NodeGroup {
        self.cluster
            .group_ranges()
            .find(|(_, range)| task.nodes.end <= range.end)
            .unwrap()
            .0
    }
}

fn each_task(allocation: &Allocation) -> impl Iterator<Item = Span> {
    allocation
        .spans()
        .iter()
        .copied()
        .flat_map(Span::by_node)
        .flat_map(|mut span| {
            let tasks = std::mem::replace(&mut span.tasks, 1);
            vec![span; tasks as usize]
        })
}

fn check_second_passes(scene: &Scene) {
    scene.play(|scheduler, now, decisions, _| {
        if decisions
            .iter()
            .any(|decision| matches!(decision, Decision::PowerOff(_)))
        {
            return;
        }
        // A job that comes and goes at once leaves the cluster as it was, but the pass cannot
        // know that.
        let visitor = job(1, 1).with_id(scene.jobs.len());
        scheduler.submit(at(now), &visitor).unwrap();
        scheduler.end(at(now), visitor.id).unwrap();
        let again = pass(scheduler, now);
        assert!(again.is_empty(), "at {now}: {again:?} after {decisions:?}");
    });
}

/// Few seeds in ten thousand make such a scene.
fn rare_scene(seed: u64) -> Scene {
    let mut runner = TestRunner::new(ProptestConfig {
        rng_seed: RngSeed::Fixed(seed),
        ..ProptestConfig::default()
    });
    scene().new_tree(&mut runner).unwrap().current()
}

#[test]
fn claims_that_follow_from_where_victims_still_run_are_made_in_the_same_pass() {
    for seed in [20_288, 24_089, 46_057] {
        check_second_passes(&rare_scene(seed));
    }
}

#[test]
fn an_admitted_gang_runs_whatever_placement_has_learned_and_whichever_nodes_sleep() {
    for seed in [6678, 35_757, 44_910] {
        rare_scene(seed).play(|_, _, _, _| {});
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_cap_is_exceeded(scene in scene()) {
        let sharing = &scene.cluster.sharing;
        let model = sharing.resource_names.slot("gpu:new").unwrap();
        scene.play(|_, now, _, running| {
            for (id, queue) in (0..).zip(&sharing.queues) {
                let (mut all, mut firm, mut new) = (0, 0, 0);
                for (job, Case { terms, .. }) in scene.jobs.iter().enumerate() {
                    let is_under = terms.queue == id || PARENTS[terms.queue as usize] == Some(id);
                    if !is_under {
                        continue;
                    }
                    for task in &running[job] {
                        all += scene.gpus(job, task);
                        firm += scene.gpus(job, task) * u64::from(terms.is_firm);
                        new += scene.gpus(job, task) * u64::from(scene.group_of(task).gpu_model() == Some("new"));
                    }
                }
                assert!(all <= queue.limit[Slot::GPU] && new <= queue.limit[model], "queue {id} at {now}");
                assert!(firm <= queue.quota[Slot::GPU], "queue {id} at {now}");
            }
        });
    }

    #[test]
    fn no_device_is_overfilled(scene in scene()) {
        scene.play(|_, now, _, running| {
            let (mut taken, mut shares) = (BTreeMap::<u32, u64>::new(), BTreeMap::<(u32, u8), u64>::new());
            for (job, task) in running.iter().enumerate().flat_map(|(job, tasks)| tasks.iter().map(move |task| (job, task))) {
                let (node, devices) = (task.nodes.start, task.devices.iter().count() as u64);
                *taken.entry(node).or_default() += if devices == 0 { scene.gpus(job, task) } else { 0 };
                for device in task.devices.iter() {
                    *taken.entry(node).or_default() += if shares.contains_key(&(node, device)) { 0 } else { 1000 };
                    *shares.entry((node, device)).or_default() += scene.gpus(job, task) / devices;
                }
                assert!(taken[&node] <= scene.group_of(task).capacity[Slot::GPU], "node {node} at {now}");
            }
            assert!(shares.values().all(|&used| used <= 1000), "at {now}");
        });
    }

    #[test]
    fn no_gang_runs_in_part_or_across_a_required_domain(scene in scene()) {
        scene.play(|_, now, _, running| {
            for (job, tasks) in scene.jobs.iter().zip(running).filter(|(_, tasks)| !tasks.is_empty()) {
                let all = job.with_id(0).groups.iter().map(|tasks| tasks.count).sum();
                assert!((job.terms.minimum.unwrap_or(all)..=all).contains(&(tasks.len() as u32)), "at {now}");
                let domain = |task: &Span| job.terms.locality.required.map(|level| scene.cluster.topology.domain_of(task.nodes.start, level));
                assert!(tasks.iter().all(|task| domain(task) == domain(&tasks[0])), "at {now}");
            }
        });
    }

    #[test]
    fn nothing_is_evicted_without_a_gain_or_a_right(scene in scene()) {
        let mut before = vec![Allocation::default(); scene.jobs.len()];
        scene.play(|scheduler, now, decisions, _| {
            let placed = |id: u64| scheduler.placed(JobId(id)).cloned().unwrap_or_default();
            for decision in decisions {
                let Decision::Evict { job, cause, by, .. } = *decision else { continue };
                let (claimant, victim) = (by.expect("no gang is stale").0, job.0);
                let gained = |id: u64| placed(id).task_count().checked_sub(before[id as usize].task_count());
                // A claimant may only be making up for what a third job has just taken from it.
                let someone_gains = (0..before.len() as u64).any(|id| gained(id) > Some(0));
                assert!(someone_gains && !placed(claimant).is_empty(), "{decision:?} at {now}");
                let [own, other] = [claimant, victim].map(|id| &scene.jobs[id as usize].terms);
                assert!(!other.is_firm && match cause {
                    Eviction::Reclaim => own.queue != other.queue,
                    Eviction::Preemption => own.queue == other.queue && own.priority > other.priority,
                    _ => gained(victim).is_some(),
                }, "{decision:?} at {now}");
            }
            before = (0..scene.jobs.len() as u64).map(placed).collect();
        });
    }

    #[test]
    fn a_second_pass_on_an_unchanged_cluster_evicts_nothing(scene in scene()) {
        check_second_passes(&scene);
    }

    #[test]
    fn every_waiting_job_has_a_reason(scene in scene()) {
        scene.play(|scheduler, now, _, _| {
            for id in (0..scene.jobs.len() as u64).map(JobId) {
                let reason = scheduler.wait_reason(id);
                let is_due = scheduler.next_wake_up() == Some(at(now));
                assert!(is_due || reason != Ok(Some(WaitReason::AwaitingPass)), "{id:?} at {now}");
                let has_no_room = matches!(reason, Ok(Some(WaitReason::NoRoom { .. })));
                assert!(!has_no_room || matches!(scheduler.shortfall(id), Ok(Some(_))), "{id:?} at {now}");
            }
        });
    }
}
