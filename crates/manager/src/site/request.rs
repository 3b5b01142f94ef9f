//! What the core and the accounts are told of a job that has been laid out.

use std::collections::BTreeMap;

use ebbtide_core::{
    Job, JobId, NodeGroup, Partition, PartitionId, QueueId, ReservationId, Resources, Selector,
    Slot, TaskGroup, UserId,
};
use ebbtide_energy::{Duration, Speed};
use ebbtide_site::{Amounts, Request};
use itertools::Itertools;

use super::{SEATS, Site};
use crate::model::{Portion, Run, Shape, Spec};
use crate::refusal::{NodeFault, Refusal};

impl Site {
    /// It has no policy yet.
    pub(crate) fn job(&self, spec: &Spec, id: u64) -> Result<Job, Refusal> {
        let partition = self.partition(&spec.partition)?;
        let groups = spec
            .portions
            .iter()
            .map(|own| self.tasks(spec.shape_of(own), own, partition));
        let mut job = Job::new(JobId(id), groups.try_collect()?);
        let origin = origin_of(spec);
        if let Some(class) = self.file.class_of.of(origin) {
            class.apply(&mut job);
        }
        job.queue = self.file.queue_of.of(origin).unwrap_or(QueueId(u32::MAX));
        self.accounts.rank(spec.owner(), spec.nice, &mut job);
        job.user = UserId(spec.uid);
        if let (Some(fixed), None) = (spec.priority, self.file.operation.weights) {
            let above = i64::from(fixed) - i64::from(Spec::BASIC_PRIORITY);
            job.priority = (i64::from(job.priority) + above / 4)
                .clamp(i32::MIN.into(), i32::MAX.into()) as i32;
        }
        job.partition = partition;
        job.groups_apart = spec.portions.len() > 1;
        job.limit = spec.limit;
        job.pause_cost = spec.pause_cost.or(job.pause_cost);
        job.least_speed = match self.file.operation.sets_speeds {
            true => spec.least_speed.or(job.least_speed),
            false => Some(Speed::FULL),
        };
        job.max_delay = match spec.interactive || spec.reservation.is_some() {
            true => Some(Duration::ZERO),
            false => spec.max_delay,
        };
        Ok(job)
    }

    /// The same for a job that runs where the cluster file has since ceased to allow it. It only
    /// keeps its room. `None` if no partition has its nodes.
    pub(crate) fn outdated_job(&self, spec: &Spec, run: &Run) -> Option<Job> {
        let nodes: Vec<_> = run
            .shares
            .iter()
            .map(|own| self.node(&own.node))
            .collect::<Option<_>>()?;
        let holds_it =
            |partition: &&Partition| nodes.iter().all(|&node| partition.nodes.contains(node));
        let bare = |shape: &Shape| Shape {
            exclusive: shape.exclusive,
            ..Shape::default()
        };
        let bare_spec = Spec {
            partition: self.cluster.partitions.iter().find(holds_it)?.name.clone(),
            shape: bare(&spec.shape),
            components: spec.components.iter().map(bare).collect(),
            ..spec.clone()
        };
        let mut job = self.job(&bare_spec, run.id).ok()?;
        for tasks in &mut job.groups {
            tasks.selector = Selector::default();
        }
        let queues = &self.cluster.sharing.queues;
        let is_leaf = |&id: &QueueId| queues.iter().all(|queue| queue.parent != Some(id));
        if job.queue.0 as usize >= queues.len() {
            job.queue = (0..).map(QueueId).find(is_leaf).unwrap_or_default();
        }
        job.preemptible = false;
        job.limit = None;
        Some(job)
    }

    /// Whether the job, its class or its partition allows pauses.
    pub(crate) fn may_pause(&self, spec: &Spec) -> bool {
        let of_class = self
            .file
            .class_of
            .of(origin_of(spec))
            .and_then(|own| own.pause_cost);
        let partition = self.partition(&spec.partition).ok();
        let of_partition =
            partition.and_then(|id| self.cluster.partitions[id.0 as usize].pause_cost);
        spec.pause_cost.or(of_class).or(of_partition).is_some()
    }

    /// For a run with this time limit.
    pub(crate) fn request<'a>(&self, spec: &'a Spec, time_limit: Option<Duration>) -> Request<'a> {
        Request {
            owner: spec.owner(),
            held: self.surely_held(spec),
            states_memory: spec.requested().memory > 0,
            time_limit,
            licenses: &spec.licenses,
            reservation: self.reservation_of(spec).map(|own| ReservationId(own.id)),
            nice: spec.nice,
            priority: spec.priority,
        }
    }

    /// The least that the job holds wherever it runs, which can be more than it asks for.
    pub(crate) fn surely_held(&self, spec: &Spec) -> Amounts {
        let requested = spec.requested();
        let Ok(partition) = self.partition(&spec.partition) else {
            return requested;
        };
        let of_portion = |own: &Portion| {
            self.least_held(spec.shape_of(own), own, partition)
                .times(own.count)
        };
        let total: Resources = spec.portions.iter().map(of_portion).sum();
        let cpus = total[Slot::CPU] / Resources::WHOLE;
        let mut nodes = requested.nodes;
        // Most jobs have one core, and a site may have a group for each node.
        if cpus > nodes {
            let largest = self.capacities(partition).map(|node| node[Slot::CPU]).max();
            nodes = nodes.max(cpus.div_ceil((largest.unwrap_or(0) / Resources::WHOLE).max(1)));
        }
        Amounts {
            nodes,
            cpus,
            memory: total[Slot::MEMORY],
            gpus: total[Slot::GPU],
        }
    }

    fn tasks(
        &self,
        shape: &Shape,
        portion: &Portion,
        partition: PartitionId,
    ) -> Result<TaskGroup, Refusal> {
        let mut selector = match &shape.gpu_model {
            Some(model) => self.model_selector(model)?,
            None => Selector::default(),
        };
        selector = selector.excluding(&self.nodes(&shape.exclude)?);
        selector = selector.excluding(&self.too_slight(shape, portion));
        if let Some(constraint) = &shape.constraint {
            selector = selector.excluding(&self.lacking(constraint)?);
        }
        let listed = self.nodes(&shape.nodelist)?;
        selector = match portion.listed {
            true => selector.excluding(&listed.complement(self.node_ids().end)),
            false => selector.excluding(&listed),
        };
        // Nodes may differ, so the core cannot be asked for all of one. The job takes every seat
        // instead.
        let has_memory = |node: &Resources| node[Slot::MEMORY] != Resources::UNLIMITED;
        let takes_all =
            shape.exclusive || shape.all_memory && self.capacities(partition).any(has_memory);
        let seats = if takes_all { SEATS } else { 1 };
        let request = self
            .least_held(shape, portion, partition)
            .with(self.seats, seats);
        Ok(TaskGroup {
            distinct_nodes: portion.distinct_nodes,
            selector,
            ..TaskGroup::anywhere(portion.count, request)
        })
    }

    /// What one part of a job surely takes of its node, and so is charged.
    fn least_held(&self, shape: &Shape, portion: &Portion, partition: PartitionId) -> Resources {
        let mut held = Resources::cores(portion.cpus.into())
            .with(Slot::MEMORY, portion.memory)
            .with(Slot::GPU, portion.gpus);
        for (slot, takes_all) in [
            (Slot::CPU, shape.exclusive),
            (Slot::GPU, shape.exclusive && !portion.shares_a_gpu()),
            (Slot::MEMORY, shape.all_memory),
        ] {
            if takes_all
                && let Some(smallest) = self.capacities(partition).map(|node| node[slot]).min()
                && smallest != Resources::UNLIMITED
            {
                held[slot] = held[slot].max(smallest);
            }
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
    fn model_selector(&self, wanted: &str) -> Result<Selector, NodeFault> {
        let lower = wanted.to_lowercase();
        let models = self
            .cluster
            .groups
            .iter()
            .filter_map(NodeGroup::gpu_model)
            .unique();
        let is_it = |model: &&str| model.to_lowercase() == lower;
        let has_it = |model: &&str| {
            model
                .to_lowercase()
                .split(['_', '-', ' '])
                .contains(&lower.as_str())
        };
        let mut matching = models.clone().filter(is_it).map(String::from).collect_vec();
        if matching.is_empty() {
            matching.extend(models.filter(has_it).map(String::from));
        }
        if matching.is_empty() {
            return Err(NodeFault::UnknownGpuModel(wanted.into()));
        }
        Ok(Selector::new(BTreeMap::from([(
            NodeGroup::GPU_MODEL.into(),
            matching,
        )])))
    }
}

fn origin_of(spec: &Spec) -> [&str; 4] {
    [&spec.user, &spec.account, &spec.qos, &spec.partition]
}
