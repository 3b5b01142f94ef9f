//! A small driver, and builders that keep a case to a few lines. All times are in seconds.

use ebbtide_core::{
    Allocation, Backfill, Cluster, Config, Decision, Duration, Job, JobId, NodeGroup, NodeRange, NodeSet,
    Partition, PartitionId, Resources, Scheduler, Slot, TaskGroup, Time,
};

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
    Partition {
        name: format!("{start}-{end}"),
        nodes: NodeSet::from_iter([NodeRange { start, end }]),
        max_time: None,
    }
}

/// Groups of nodes in one partition.
pub(crate) fn cluster(groups: &[(u32, Resources)]) -> Cluster {
    let groups = groups.iter().map(|&(count, capacity)| NodeGroup::new(count, capacity)).collect();
    let mut cluster = Cluster { groups, ..Cluster::default() };
    cluster.partitions.push(partition(0, cluster.node_count()));
    cluster
}

pub(crate) fn config(backfill: Backfill) -> Config {
    let mut config = Config::default();
    config.backfill = backfill;
    config
}

/// A job, with what only its driver knows.
#[derive(Clone, Debug)]
pub(crate) struct Case {
    pub(crate) submit: i64,
    pub(crate) run: i64,
    pub(crate) limit: Option<i64>,
    pub(crate) tasks: TaskGroup,
    pub(crate) partition: u32,
}

/// One-core tasks that are submitted at 0 and run to their limit.
pub(crate) fn job(tasks: u32, run: i64) -> Case {
    Case { submit: 0, run, limit: Some(run), tasks: TaskGroup::anywhere(tasks, cores(1)), partition: 0 }
}

impl Case {
    pub(crate) fn submitted(self, submit: i64) -> Case {
        Case { submit, ..self }
    }

    pub(crate) fn limit(self, limit: Option<i64>) -> Case {
        Case { limit, ..self }
    }

    pub(crate) fn each(self, request: Resources) -> Case {
        Case { tasks: TaskGroup::anywhere(self.tasks.count, request), ..self }
    }

    pub(crate) fn one_per_node(self) -> Case {
        Case { tasks: TaskGroup::one_per_node(self.tasks.count, self.tasks.request), ..self }
    }

    pub(crate) fn in_partition(self, partition: u32) -> Case {
        Case { partition, ..self }
    }

    pub(crate) fn with_id(&self, id: usize) -> Job {
        let mut job = Job::new(JobId(id as u64), vec![self.tasks.clone()]);
        (job.limit, job.partition) = (self.limit.map(seconds), PartitionId(self.partition));
        job
    }
}

/// Every decision of a run, pass by pass. A job's id is its position among the cases.
pub(crate) struct History(pub(crate) Vec<(i64, Vec<Decision>)>);

impl History {
    pub(crate) fn started(&self) -> impl Iterator<Item = (i64, usize, &Allocation)> {
        self.decisions().filter_map(|(now, decision)| match decision {
            Decision::Start { job, allocation, .. } => Some((now, job.0 as usize, allocation)),
            _ => None,
        })
    }

    pub(crate) fn decisions(&self) -> impl Iterator<Item = (i64, &Decision)> {
        self.0.iter().flat_map(|(now, decisions)| decisions.iter().map(|decision| (*now, decision)))
    }

    /// By job.
    pub(crate) fn starts(&self) -> Vec<i64> {
        let mut starts: Vec<_> = self.started().map(|(now, id, _)| (id, now)).collect();
        starts.sort_unstable();
        starts.into_iter().map(|(_, now)| now).collect()
    }

    /// The node of each of a job's tasks, in order.
    pub(crate) fn nodes_of(&self, job: usize) -> Vec<u32> {
        task_nodes(self.started().find(|&(_, id, _)| id == job).unwrap().2)
    }
}

pub(crate) fn task_nodes(allocation: &Allocation) -> Vec<u32> {
    let spans = allocation.spans().iter();
    let mut nodes: Vec<u32> =
        spans.flat_map(|span| span.nodes.nodes().flat_map(|node| vec![node; span.tasks as usize])).collect();
    nodes.sort_unstable();
    nodes
}

pub(crate) fn run(cluster: &Cluster, config: Config, cases: &[Case]) -> History {
    drive(Scheduler::new(cluster, config, at(0)), cluster, cases)
}

/// Runs until every job has ended. Nodes take their group's time to boot.
pub(crate) fn drive(mut scheduler: Scheduler, cluster: &Cluster, cases: &[Case]) -> History {
    enum Event {
        End(JobId),
        Booted(NodeRange),
        Submit(Job),
    }
    let submit = |(id, case): (usize, &Case)| (at(case.submit), Event::Submit(case.with_id(id)));
    let mut events: Vec<(Time, Event)> = cases.iter().enumerate().map(submit).collect();
    let (mut history, mut unfinished) = (Vec::new(), cases.len());
    while unfinished > 0 {
        let now = events
            .iter()
            .map(|(time, _)| *time)
            .chain(scheduler.next_wake_up())
            .min()
            .expect("a job is stuck");
        for (_, event) in events.extract_if(.., |(time, _)| *time == now) {
            match event {
                Event::Submit(job) => scheduler.submit(now, &job).unwrap(),
                Event::Booted(nodes) => scheduler.booted(now, nodes),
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
                Decision::Start { job, .. } => {
                    events.push((now + seconds(cases[job.0 as usize].run), Event::End(job)))
                }
                Decision::PowerOn(nodes) => {
                    let (group, _) =
                        cluster.group_ranges().find(|(_, range)| nodes.end <= range.end).unwrap();
                    events.push((now + group.boot, Event::Booted(nodes)));
                }
                _ => {}
            }
        }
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
    cases.iter().enumerate().for_each(|(id, case)| scheduler.submit(at(0), &case.with_id(id)).unwrap());
    pass(&mut scheduler, 0);
    scheduler
}
