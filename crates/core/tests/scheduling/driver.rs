//! A small driver, and builders that keep a case to a few lines. All times are in seconds.

use std::collections::BTreeMap;

use ebbtide_core::{
    Allocation, Backfill, Cluster, Config, Decision, Eviction, Job, JobId, Locality, NodeGroup,
    NodeRange, NodeSet, Partition, PartitionId, QueueId, Resources, Scheduler, Slot, TaskGroup,
};
use ebbtide_energy::{Duration, Time};

pub(crate) fn at(seconds: i64) -> Time {
    Time::from_seconds(seconds)
}

pub(crate) fn seconds(seconds: i64) -> Duration {
    Duration::from_seconds(seconds)
}

pub(crate) fn cores(count: u64) -> Resources {
    Resources::cores(count)
}

pub(crate) fn gpus(count: u64) -> Resources {
    cores(1).with(Slot::GPU, count * Resources::WHOLE)
}

pub(crate) fn partition(start: u32, end: u32) -> Partition {
    Partition::new(
        format!("{start}-{end}"),
        NodeSet::from_iter([NodeRange { start, end }]),
    )
}

/// Groups of nodes in one partition.
pub(crate) fn cluster(groups: &[(u32, Resources)]) -> Cluster {
    let groups = groups
        .iter()
        .map(|&(count, capacity)| NodeGroup::new(count, capacity))
        .collect();
    let mut cluster = Cluster {
        groups,
        ..Cluster::default()
    };
    cluster.partitions.push(partition(0, cluster.node_count()));
    cluster
}

pub(crate) fn config(backfill: Backfill) -> Config {
    Config {
        backfill,
        ..Config::default()
    }
}

/// A job, with what only its driver knows.
#[derive(Clone, Debug)]
pub(crate) struct Case {
    pub(crate) submit: i64,
    pub(crate) run: i64,
    pub(crate) limit: Option<i64>,
    pub(crate) tasks: TaskGroup,
    pub(crate) partition: u32,
    pub(crate) terms: Terms,
    pub(crate) accounting: Option<Box<ebbtide_core::JobPolicy>>,
}

/// What matters of a job only where there are queues.
#[derive(Clone, Debug, Default)]
pub(crate) struct Terms {
    pub(crate) queue: u32,
    pub(crate) priority: i32,
    pub(crate) is_firm: bool,
    pub(crate) minimum: Option<u32>,
    pub(crate) locality: Locality,
    /// Tasks of a second shape.
    pub(crate) helpers: Option<TaskGroup>,
    /// How long its tasks take to stop when they are evicted.
    pub(crate) grace: i64,
}

/// One-core tasks that are submitted at 0 and run to their limit.
pub(crate) fn job(tasks: u32, run: i64) -> Case {
    let tasks = TaskGroup::anywhere(tasks, cores(1));
    Case {
        submit: 0,
        run,
        limit: Some(run),
        tasks,
        partition: 0,
        terms: Terms::default(),
        accounting: None,
    }
}

impl Case {
    pub(crate) fn submitted(self, submit: i64) -> Case {
        Case { submit, ..self }
    }

    pub(crate) fn limit(self, limit: Option<i64>) -> Case {
        Case { limit, ..self }
    }

    pub(crate) fn each(self, request: Resources) -> Case {
        Case {
            tasks: TaskGroup::anywhere(self.tasks.count, request),
            ..self
        }
    }

    pub(crate) fn one_per_node(self) -> Case {
        Case {
            tasks: TaskGroup::one_per_node(self.tasks.count, self.tasks.request),
            ..self
        }
    }

    pub(crate) fn in_partition(self, partition: u32) -> Case {
        Case { partition, ..self }
    }

    pub(crate) fn in_queue(self, queue: u32) -> Case {
        Case {
            terms: Terms {
                queue,
                ..self.terms
            },
            ..self
        }
    }

    pub(crate) fn priority(self, priority: i32) -> Case {
        Case {
            terms: Terms {
                priority,
                ..self.terms
            },
            ..self
        }
    }

    pub(crate) fn firm(self) -> Case {
        Case {
            terms: Terms {
                is_firm: true,
                ..self.terms
            },
            ..self
        }
    }

    pub(crate) fn grace(self, grace: i64) -> Case {
        Case {
            terms: Terms {
                grace,
                ..self.terms
            },
            ..self
        }
    }

    pub(crate) fn with_id(&self, id: usize) -> Job {
        let Terms {
            queue,
            priority,
            is_firm,
            minimum,
            locality,
            helpers,
            ..
        } = self.terms.clone();
        let mut job = Job::new(
            JobId(id as u64),
            [self.tasks.clone()].into_iter().chain(helpers).collect(),
        );
        job.queue = QueueId(queue);
        job.priority = priority;
        job.preemptible = !is_firm;
        job.minimum = minimum;
        job.locality = locality;
        job.policy = self.accounting.clone();
        job.limit = self.limit.map(seconds);
        job.partition = PartitionId(self.partition);
        job
    }
}

/// Every decision of a run, pass by pass. A job's id is its position among the cases.
pub(crate) struct History(pub(crate) Vec<(i64, Vec<Decision>)>);

impl History {
    pub(crate) fn started(&self) -> impl Iterator<Item = (i64, usize, &Allocation)> {
        self.decisions()
            .filter_map(|(now, decision)| match decision {
                Decision::Start {
                    job, allocation, ..
                } => Some((now, job.0 as usize, allocation)),
                _ => None,
            })
    }

    pub(crate) fn decisions(&self) -> impl Iterator<Item = (i64, &Decision)> {
        self.0
            .iter()
            .flat_map(|(now, decisions)| decisions.iter().map(|decision| (*now, decision)))
    }

    /// Each job's last start, by job.
    pub(crate) fn starts(&self) -> Vec<i64> {
        self.started()
            .map(|(now, id, _)| (id, now))
            .collect::<BTreeMap<_, _>>()
            .into_values()
            .collect()
    }

    /// When which job was evicted, and why.
    pub(crate) fn evictions(&self) -> Vec<(i64, usize, Eviction)> {
        let eviction = |(now, decision): (i64, &Decision)| match *decision {
            Decision::Evict { job, cause, .. } => Some((now, job.0 as usize, cause)),
            _ => None,
        };
        self.decisions().filter_map(eviction).collect()
    }

    /// The node of each of a job's tasks, in order.
    pub(crate) fn nodes_of(&self, job: usize) -> Vec<u32> {
        task_nodes(self.started().find(|&(_, id, _)| id == job).unwrap().2)
    }
}

pub(crate) fn task_nodes(allocation: &Allocation) -> Vec<u32> {
    let spans = allocation.spans().iter();
    let mut nodes: Vec<u32> = spans
        .flat_map(|span| {
            span.nodes
                .nodes()
                .flat_map(|node| vec![node; span.tasks as usize])
        })
        .collect();
    nodes.sort_unstable();
    nodes
}

pub(crate) fn run(cluster: &Cluster, config: Config, cases: &[Case]) -> History {
    drive(Scheduler::new(cluster, config, at(0)), cluster, cases)
}

pub(crate) fn drive(scheduler: Scheduler, cluster: &Cluster, cases: &[Case]) -> History {
    drive_watched(scheduler, cluster, cases, |_, _, _| {})
}

/// Runs until every job has ended, and shows `watch` each pass. Nodes take their group's time to
/// boot, and a job that loses all its tasks starts again from the beginning.
pub(crate) fn drive_watched(
    mut scheduler: Scheduler,
    cluster: &Cluster,
    cases: &[Case],
    mut watch: impl FnMut(&mut Scheduler, i64, &[Decision]),
) -> History {
    #[derive(PartialEq)]
    enum Event {
        End(JobId),
        Stopped(JobId),
        Booted(NodeRange),
        Submit(Job),
    }
    let submit = |(id, case): (usize, &Case)| (at(case.submit), Event::Submit(case.with_id(id)));
    let mut events: Vec<(Time, Event)> = cases.iter().enumerate().map(submit).collect();
    let mut history = Vec::new();
    let mut unfinished = cases.len();
    let mut running = vec![0; cases.len()];
    while unfinished > 0 {
        let times = events.iter().map(|(time, _)| *time);
        // Histories are in whole seconds.
        let wake_up = scheduler
            .next_wake_up()
            .map(|time| at((time.milliseconds() + 999).div_euclid(1000)));
        let now = times.chain(wake_up).min().expect("a job is stuck");
        assert!(history.len() < 3000, "the jobs never finish");
        for (_, event) in events.extract_if(.., |(time, _)| *time == now) {
            match event {
                Event::Submit(job) => scheduler.submit(now, &job).unwrap(),
                Event::Booted(nodes) => scheduler.booted(now, nodes),
                // An elastic job may have ended while a task that it lost was stopping.
                Event::Stopped(id) => _ = scheduler.stopped(now, id),
                Event::End(id) => {
                    scheduler.end(now, id).unwrap();
                    unfinished -= 1;
                }
            }
            scheduler.audit().unwrap();
        }
        let decisions = pass(&mut scheduler, now.seconds());
        for decision in &decisions {
            match *decision {
                Decision::Start {
                    job,
                    ref allocation,
                    ..
                } => {
                    let id = job.0 as usize;
                    events.extend(
                        (running[id] == 0).then(|| (now + seconds(cases[id].run), Event::End(job))),
                    );
                    running[id] += allocation.task_count();
                }
                Decision::Evict {
                    job,
                    ref allocation,
                    ..
                } => {
                    let id = job.0 as usize;
                    running[id] -= allocation.task_count();
                    events.retain(|(_, event)| {
                        *event != Event::Stopped(job)
                            && (running[id] > 0 || *event != Event::End(job))
                    });
                    events.push((now + seconds(cases[id].terms.grace), Event::Stopped(job)));
                }
                Decision::PowerOn(nodes) => {
                    let (group, _) = cluster
                        .group_ranges()
                        .find(|(_, range)| nodes.end <= range.end)
                        .unwrap();
                    events.push((now + group.boot, Event::Booted(nodes)));
                }
                _ => {}
            }
        }
        watch(&mut scheduler, now.seconds(), &decisions);
        history.push((now.seconds(), decisions));
    }
    History(history)
}

pub(crate) fn pass(scheduler: &mut Scheduler, now: i64) -> Vec<Decision> {
    let mut decisions = Vec::new();
    scheduler.pass(at(now), &mut decisions);
    scheduler.audit().unwrap();
    decisions
}

/// A scheduler that has been given the jobs at 0, and has made its first pass.
pub(crate) fn after_one_pass(cluster: &Cluster, config: Config, cases: &[Case]) -> Scheduler {
    let mut scheduler = Scheduler::new(cluster, config, at(0));
    cases
        .iter()
        .enumerate()
        .for_each(|(id, case)| scheduler.submit(at(0), &case.with_id(id)).unwrap());
    pass(&mut scheduler, 0);
    scheduler
}
