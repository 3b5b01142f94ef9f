//! From Slurm's options to the core's groups of tasks.

use std::collections::BTreeMap;

use ebbtide_core::{
    Job, JobId, NodeGroup, NodeSet, Partition, PartitionId, QueueId, Rejection, Resources,
    Scheduler, Selector, Slot, TaskGroup, UserId,
};
use ebbtide_energy::Duration;
use ebbtide_protocol::limits;
use ebbtide_protocol::messages::{Amounts, Portion, Shape, Spec, Status};
use itertools::Itertools;

use crate::site::{SEATS, Site};

pub(crate) const UNAVAILABLE: &str = "Requested node configuration is not available";

impl Site {
    /// Divides the job among nodes. An error says why it can never run.
    pub(crate) fn lay_out(&self, spec: &mut Spec, scheduler: &Scheduler) -> Result<(), String> {
        spec.portions.clear();
        if spec.components.is_empty() {
            return self.lay_out_alike(spec, scheduler);
        }
        for (component, shape) in (0..).zip(spec.shapes().cloned().collect_vec()) {
            let mut alone = Spec {
                shape: Some(shape),
                components: Vec::new(),
                ..spec.clone()
            };
            self.lay_out_alike(&mut alone, scheduler)?;
            spec.portions
                .extend(alone.portions.into_iter().map(|portion| Portion {
                    component,
                    ..portion
                }));
        }
        scheduler
            .check(&self.job(spec, 0)?)
            .map(drop)
            .map_err(|rejection| self.explain(rejection, spec))
    }

    fn lay_out_alike(&self, spec: &mut Spec, scheduler: &Scheduler) -> Result<(), String> {
        let shape = spec.shape().clone();
        let listed = self.nodes(&shape.nodelist)?.count();
        let is_by_node = shape.nodes > 0
            || listed > 0
            || shape.exclusive
            || shape.all_memory
            || [
                shape.tasks_per_node.into(),
                shape.memory_per_node,
                shape.gpus_per_node,
                shape.gpus,
            ] != [0; 4];
        let mut attempt = |portions: Vec<Portion>| {
            spec.portions = portions;
            let outcome = scheduler.check(&self.job(spec, 0)?);
            Ok::<_, String>(
                outcome
                    .map(drop)
                    .map_err(|rejection| (rejection, self.explain(rejection, spec))),
            )
        };
        if !is_by_node {
            return attempt(vec![portion(&shape, shape.tasks.max(1), 1, 0)?])?
                .map_err(|(_, cause)| cause);
        }
        let given = shape.nodes.max(listed);
        let fewest = match shape.tasks_per_node {
            0 => given.max(1),
            each => given.max(shape.tasks.div_ceil(each)).max(1),
        };
        let allowed = if shape.nodes > 0 {
            shape.nodes.max(shape.most_nodes)
        } else {
            u32::MAX
        };
        if fewest > allowed {
            return Err(format!(
                "the node list or the tasks need {fewest} nodes, but --nodes is {allowed}"
            ));
        }
        // It gets the fewest nodes that hold it.
        let could_use = shape.tasks.max(if shape.tasks == 0 {
            (shape.gpus / Resources::WHOLE).min(u32::MAX.into()) as u32
        } else {
            0
        });
        let most = could_use
            .min(self.names.len() as u32)
            .min(allowed)
            .max(fewest);
        let mut first_cause = None;
        for nodes in fewest..=most {
            match spread(&shape, nodes, listed).and_then(&mut attempt) {
                Ok(Ok(())) => return Ok(()),
                Ok(Err((Rejection::TaskTooLarge(_) | Rejection::TooWide, cause))) | Err(cause) => {
                    first_cause = first_cause.or(Some(cause))
                }
                Ok(Err((_, cause))) => return Err(cause),
            }
        }
        Err(first_cause.unwrap_or_default())
    }

    /// What the core is told of a job that has been laid out.
    pub(crate) fn job(&self, spec: &Spec, id: u64) -> Result<Job, String> {
        let partition = self.partition(&spec.partition).ok_or_else(|| {
            let names = self
                .cluster
                .partitions
                .iter()
                .map(|partition| &partition.name)
                .join(", ");
            format!(
                "Invalid partition name specified: {} (there are: {names})",
                spec.partition
            )
        })?;
        let group = |portion: &Portion| {
            let shape = spec.shape_of(portion);
            let count = self.names.len() as u32;
            let selector = self
                .model_selector(&shape.gpu_model)?
                .excluding(&self.nodes(&shape.exclude)?)
                .excluding(&self.lacking(&shape.constraint)?);
            let listed = self.nodes(&shape.nodelist)?;
            // Nodes may differ, so the core cannot be asked for all of one. The job takes every
            // seat instead.
            let has_memory = || {
                self.capacities(partition)
                    .any(|node| node[Slot::MEMORY] != Resources::UNLIMITED)
            };
            let seats = if shape.exclusive || shape.all_memory && has_memory() {
                SEATS
            } else {
                1
            };
            let request = self
                .least_held(shape, portion, partition)
                .with(self.seats, seats);
            let mut tasks = TaskGroup::anywhere(portion.count, request);
            tasks.distinct_nodes = portion.distinct_nodes;
            tasks.selector = match portion.listed {
                true => selector.excluding(&listed.complement(count)),
                false => selector.excluding(&listed),
            };
            Ok(tasks)
        };
        let mut job = Job::new(
            JobId(id),
            spec.portions
                .iter()
                .map(group)
                .collect::<Result<_, String>>()?,
        );
        let origin = [
            spec.user.as_str(),
            &spec.account,
            &spec.qos,
            &spec.partition,
        ];
        if let Some(class) = self.file.class_of.of(origin) {
            class.apply(&mut job);
        }
        if self.file.operation.weights.is_none() {
            let by_qos = self.directory.qos(&spec.qos).map_or(0, |qos| qos.priority);
            job.priority = job
                .priority
                .saturating_add_unsigned(by_qos)
                .saturating_sub_unsigned(spec.nice);
        }
        job.queue = self.file.queue_of.of(origin).unwrap_or(QueueId(u32::MAX));
        if self.has_accounts_for_queues() {
            // Accounts have no quotas, which a job that is not preemptible would have to keep to.
            job.queue = QueueId(self.directory.payer(&spec.account, &spec.user) as u32);
            job.preemptible = true;
        }
        job.user = UserId(spec.uid);
        job.partition = partition;
        job.groups_apart = spec.portions.len() > 1;
        job.limit = spec.limit.map(Duration::from_milliseconds);
        job.pause_cost = spec
            .pause_cost
            .map(Duration::from_milliseconds)
            .or(job.pause_cost);
        job.max_delay = if spec.interactive || !spec.reservation.is_empty() {
            Some(Duration::ZERO)
        } else {
            spec.max_delay.map(Duration::from_milliseconds)
        };
        Ok(job)
    }

    /// The same for a job that runs where the cluster file has since ceased to allow it. It only
    /// keeps its room.
    pub(crate) fn outdated_job(&self, spec: &Spec, status: &Status) -> Result<Job, String> {
        let holds_it = |partition: &&Partition| {
            status.shares.iter().all(|share| {
                self.node(&share.node)
                    .is_some_and(|node| partition.nodes.contains(node))
            })
        };
        let partition = self
            .cluster
            .partitions
            .iter()
            .find(holds_it)
            .ok_or("no partition has its nodes")?;
        let bare = |shape: &Shape| Shape {
            exclusive: shape.exclusive,
            ..Shape::default()
        };
        let shape = Some(bare(spec.shape()));
        let components = spec.components.iter().map(bare).collect();
        let mut job = self.job(
            &Spec {
                partition: partition.name.clone(),
                shape,
                components,
                ..spec.clone()
            },
            status.id,
        )?;
        job.groups
            .iter_mut()
            .for_each(|tasks| tasks.selector = Selector::default());
        let queues = &self.cluster.sharing.queues;
        let is_leaf = |&id: &QueueId| queues.iter().all(|queue| queue.parent != Some(id));
        if job.queue.0 as usize >= queues.len() {
            job.queue = (0..).map(QueueId).find(is_leaf).unwrap_or_default();
        }
        job.preemptible = false;
        job.limit = None;
        Ok(job)
    }

    pub(crate) fn max_time(&self, partition: &str) -> Option<Duration> {
        self.cluster.partitions[self.partition(partition)?.0 as usize].max_time
    }

    /// The time limit that a new run of the job gets.
    pub(crate) fn limit_of(&self, spec: &Spec) -> Option<i64> {
        let usual = self
            .partition_operation(&spec.partition)
            .default_time
            .or(self.max_time(&spec.partition))
            .or(self.file.operation.default_limit);
        spec.limit.or_else(|| {
            usual
                .map(Duration::milliseconds)
                .into_iter()
                .chain(self.directory.longest_limit(spec))
                .min()
        })
    }

    /// The least that the job holds wherever it runs, which can be more than it asks for.
    pub(crate) fn surely_held(&self, spec: &Spec) -> Amounts {
        let (requested, Some(partition)) = (spec.requested(), self.partition(&spec.partition))
        else {
            return spec.requested();
        };
        let total = |slot: Slot| {
            let of = |portion: &Portion| {
                self.least_held(spec.shape_of(portion), portion, partition)[slot]
                    .saturating_mul(portion.count.into())
            };
            spec.portions.iter().map(of).fold(0, u64::saturating_add)
        };
        let cpus = total(Slot::CPU) / Resources::WHOLE;
        let largest = self
            .capacities(partition)
            .map(|node| node[Slot::CPU] / Resources::WHOLE)
            .max();
        Amounts {
            nodes: requested
                .nodes
                .max(cpus.div_ceil(largest.unwrap_or(0).max(1))),
            tasks: requested.tasks,
            cpus,
            memory: total(Slot::MEMORY),
            gpus: total(Slot::GPU),
        }
    }

    /// What one part of a job surely takes of its node, and so is charged.
    fn least_held(&self, shape: &Shape, portion: &Portion, partition: PartitionId) -> Resources {
        let mut held = Resources::cores(portion.cpus.into())
            .with(Slot::MEMORY, portion.memory)
            .with(Slot::GPU, portion.gpus);
        let takes_all = [
            (Slot::CPU, shape.exclusive),
            (Slot::GPU, shape.exclusive && !portion.shares_a_gpu()),
            (Slot::MEMORY, shape.all_memory),
        ];
        for (slot, _) in takes_all.into_iter().filter(|&(_, takes_all)| takes_all) {
            let smallest = self.capacities(partition).map(|node| node[slot]).min();
            held[slot] = held[slot].max(
                smallest
                    .filter(|&all| all != Resources::UNLIMITED)
                    .unwrap_or(0),
            );
        }
        held
    }

    /// Of each kind of node.
    fn capacities(&self, partition: PartitionId) -> impl Iterator<Item = &Resources> {
        let members = &self.cluster.partitions[partition.0 as usize].nodes;
        let groups = self
            .cluster
            .group_ranges()
            .filter(|&(_, nodes)| members.meets(nodes));
        groups.map(|(group, _)| &group.capacity)
    }

    /// As in Slurm, part of a model's name is enough if no model has just that name.
    fn model_selector(&self, wanted: &str) -> Result<Selector, String> {
        if wanted.is_empty() {
            return Ok(Selector::default());
        }
        let models = self
            .cluster
            .groups
            .iter()
            .filter_map(NodeGroup::gpu_model)
            .unique();
        let lower = wanted.to_lowercase();
        let mut matching: Vec<String> = models
            .clone()
            .filter(|model| model.to_lowercase() == lower)
            .map(String::from)
            .collect();
        if matching.is_empty() {
            matching.extend(
                models
                    .filter(|model| {
                        model
                            .to_lowercase()
                            .split(['_', '-', ' '])
                            .contains(&lower.as_str())
                    })
                    .map(String::from),
            );
        }
        if matching.is_empty() {
            return Err(format!(
                "{UNAVAILABLE}: no node has GPUs of the type {wanted}"
            ));
        }
        Ok(Selector::new(BTreeMap::from([(
            NodeGroup::GPU_MODEL.into(),
            matching,
        )])))
    }

    /// The nodes that fail a constraint like `a&b|c`.
    fn lacking(&self, constraint: &str) -> Result<NodeSet, String> {
        if constraint.is_empty() {
            return Ok(NodeSet::default());
        }
        if constraint.contains(['[', '(', '*']) {
            return Err(
                "Invalid feature specification: brackets and counts are not supported, only & and |".into()
            );
        }
        let ranges = self
            .cluster
            .group_ranges()
            .map(|(_, nodes)| nodes)
            .collect_vec();
        let has = |node, feature: &str| {
            self.operation(node)
                .features
                .iter()
                .any(|own| own == feature)
        };
        if let Some(unknown) = constraint
            .split(['|', '&', ','])
            .find(|feature| !ranges.iter().any(|nodes| has(nodes.start, feature)))
        {
            return Err(format!(
                "Invalid feature specification: no node has the feature `{unknown}`"
            ));
        }
        let meets = |node| {
            constraint
                .split('|')
                .any(|all| all.split(['&', ',']).all(|feature| has(node, feature)))
        };
        Ok(ranges
            .iter()
            .filter(|nodes| !meets(nodes.start))
            .copied()
            .collect())
    }

    fn explain(&self, rejection: Rejection, spec: &Spec) -> String {
        let partition = &spec.partition;
        match rejection {
            Rejection::TaskTooLarge(slot) => {
                format!(
                    "{UNAVAILABLE}: no node of the partition {partition} has that much {}",
                    self.cluster.resource_names.name(slot)
                )
            }
            Rejection::TooWide | Rejection::NoSuchNode => {
                format!("{UNAVAILABLE}: too few nodes of the partition {partition} suit the job")
            }
            Rejection::LimitTooLong => {
                format!(
                    "Requested time limit is invalid: it is over the maximum of the partition {partition}"
                )
            }
            Rejection::NotInLeafQueue => {
                "Invalid account or qos: no queue takes this job, and none is the default".into()
            }
            Rejection::OverCap(breach) => {
                let sharing = &self.cluster.sharing;
                let queue = &sharing.queues[breach.queue.0 as usize].name;
                let resource = sharing.resource_names.name(breach.resource);
                format!(
                    "Job violates accounting/QOS policy: it needs more {resource} than the queue {queue} may hold"
                )
            }
            other => format!("{UNAVAILABLE}: {other}"),
        }
    }
}

/// `count` parts of `tasks` tasks each, which have `gpus` of those that the job asked for as a
/// whole.
fn portion(shape: &Shape, count: u32, tasks: u32, gpus: u64) -> Result<Portion, String> {
    if tasks > limits::TASKS_PER_NODE {
        return Err(format!(
            "{UNAVAILABLE}: a node runs at most {} tasks of a job",
            limits::TASKS_PER_NODE
        ));
    }
    let cpus = tasks.saturating_mul(shape.cpus_per_task.max(1));
    let memory = shape
        .memory_per_node
        .max(shape.memory_per_cpu.saturating_mul(cpus.into()));
    // The three options describe the same GPUs, so the largest counts.
    let gpus = gpus
        .max(shape.gpus_per_node)
        .max(shape.gpus_per_task.saturating_mul(tasks.into()));
    let gpus = if shape.exclusive {
        gpus.next_multiple_of(Resources::WHOLE)
    } else {
        gpus
    };
    Ok(Portion {
        count,
        tasks,
        cpus,
        memory,
        gpus,
        ..Portion::default()
    })
}

/// Tasks and GPUs as evenly as may be, with the earlier nodes taking what is over.
fn spread(shape: &Shape, nodes: u32, listed: u32) -> Result<Vec<Portion>, String> {
    let tasks = if shape.tasks > 0 {
        shape.tasks
    } else {
        nodes.saturating_mul(shape.tasks_per_node.max(1))
    };
    let unit = if shape.gpus < Resources::WHOLE {
        shape.gpus.max(1)
    } else {
        Resources::WHOLE
    };
    let gpus = shape.gpus / unit;
    if tasks < nodes || (1..nodes.into()).contains(&gpus) {
        return Err(format!(
            "each of {nodes} nodes needs a task, and a GPU if --gpus is given"
        ));
    }
    let more_tasks = tasks % nodes;
    let more_gpus = (gpus % u64::from(nodes)) as u32;
    let edges = [0, more_tasks, more_gpus, listed, nodes]
        .into_iter()
        .sorted_unstable()
        .dedup();
    let between = |(start, end): (u32, u32)| {
        let own_gpus = gpus / u64::from(nodes) + u64::from(start < more_gpus);
        let portion = portion(
            shape,
            end - start,
            tasks / nodes + u32::from(start < more_tasks),
            own_gpus * unit,
        )?;
        Ok(Portion {
            distinct_nodes: true,
            listed: start < listed,
            ..portion
        })
    };
    edges.tuple_windows().map(between).collect()
}
