//! Divides a job among nodes, as Slurm's options ask.

use ebbtide_core::{Rejection, Resources, Scheduler};
use itertools::Itertools;

use super::Site;
use crate::limits;
use crate::model::{Portion, Shape, Spec};
use crate::refusal::{FormFault, NodeFault, Refusal};

impl Site {
    /// Fills in the job's portions. An error says why it can never run.
    pub(crate) fn lay_out(&self, spec: &mut Spec, scheduler: &Scheduler) -> Result<(), Refusal> {
        spec.portions.clear();
        if spec.components.is_empty() {
            return self.lay_out_alike(spec, scheduler);
        }
        for (component, shape) in (0..).zip(spec.shapes().cloned().collect_vec()) {
            let mut alone = Spec {
                shape,
                components: Vec::new(),
                ..spec.clone()
            };
            self.lay_out_alike(&mut alone, scheduler)?;
            let portions = alone.portions.into_iter();
            spec.portions.extend(portions.map(|portion| Portion {
                component,
                ..portion
            }));
        }
        self.check_fit(spec, scheduler)
    }

    fn lay_out_alike(&self, spec: &mut Spec, scheduler: &Scheduler) -> Result<(), Refusal> {
        let shape = spec.shape.clone();
        let listed = self.nodes(&shape.nodelist)?.count();
        let threads = self.threads_for(&shape, self.partition(&spec.partition)?);
        let amounts = [
            shape.tasks_per_node.into(),
            shape.tasks_per_socket.into(),
            shape.cpus_per_node.into(),
            shape.memory_per_node,
            shape.gpus_per_node,
            shape.gpus,
        ];
        let is_by_node = shape.nodes > 0
            || listed > 0
            || shape.exclusive
            || shape.all_memory
            || shape.overcommits
            || amounts != [0; 6];
        if !is_by_node {
            spec.portions = vec![portion(&shape, threads, shape.tasks.max(1), 1, 0)?];
            return self.check_fit(spec, scheduler);
        }
        let allowed = match shape.nodes {
            0 => u32::MAX,
            nodes => nodes.max(shape.most_nodes),
        };
        // A longer list is one to choose from.
        let listed = listed.min(allowed);
        let given = shape.nodes.max(listed).max(1);
        let fewest = match shape.tasks_per_node {
            0 => given,
            each => given.max(shape.tasks.div_ceil(each)),
        };
        if fewest > allowed {
            return Err(FormFault::TooFewNodes {
                needed: fewest,
                allowed,
            }
            .into());
        }
        let could_use = match shape.tasks {
            0 => (shape.gpus / Resources::WHOLE)
                .try_into()
                .unwrap_or(u32::MAX),
            tasks => tasks,
        };
        let most = could_use.min(self.node_ids().end).min(allowed);

        // It gets the fewest nodes that hold it. If none do, the first cause says most.
        let mut attempt = |nodes| {
            spec.portions = spread(&shape, threads, nodes, listed)?;
            self.check_fit(spec, scheduler)
        };
        let first = attempt(fewest);
        let mut outcome = first.clone();
        for nodes in fewest.saturating_add(1)..=most {
            if !outcome.as_ref().is_err_and(might_fit_more_nodes) {
                return outcome;
            }
            outcome = attempt(nodes);
        }
        if outcome.as_ref().is_err_and(might_fit_more_nodes) {
            first
        } else {
            outcome
        }
    }

    fn check_fit(&self, spec: &Spec, scheduler: &Scheduler) -> Result<(), Refusal> {
        let Err(rejection) = scheduler.check(&self.job(spec, 0)?) else {
            return Ok(());
        };
        let partition = spec.partition.clone();
        let sharing = &self.cluster.sharing;
        Err(match rejection {
            Rejection::TaskTooLarge(slot) => {
                let resource = self.cluster.resource_names.name(slot).into();
                NodeFault::TooLarge {
                    partition,
                    resource,
                }
                .into()
            }
            Rejection::TooWide => NodeFault::TooWide(partition).into(),
            Rejection::NoSuchNode => NodeFault::NoneSuits(partition).into(),
            Rejection::LimitTooLong => FormFault::OverMaxTime(partition).into(),
            Rejection::NotInLeafQueue => FormFault::NoQueue.into(),
            Rejection::OverCap(breach) => {
                let queue = sharing.queues[breach.queue.0 as usize].name.clone();
                let resource = sharing.resource_names.name(breach.resource).into();
                FormFault::OverQueueCap { queue, resource }.into()
            }
            other => NodeFault::Rejected(other).into(),
        })
    }
}

fn might_fit_more_nodes(refusal: &Refusal) -> bool {
    matches!(
        refusal,
        Refusal::NoSuchNodes(
            NodeFault::TooLarge { .. }
                | NodeFault::TooWide(_)
                | NodeFault::NoneSuits(_)
                | NodeFault::ManyTasks
        ) | Refusal::Form(FormFault::TooFewTasks(_))
    )
}

/// `count` parts of `tasks` tasks each, which have `gpus` of those that the job asked for as a
/// whole. A core counts as `threads` CPUs.
fn portion(
    shape: &Shape,
    threads: u32,
    count: u32,
    tasks: u32,
    gpus: u64,
) -> Result<Portion, Refusal> {
    if tasks > limits::TASKS_PER_NODE {
        return Err(NodeFault::ManyTasks.into());
    }
    let mut cpus_per_task = shape.cpus_per_task.max(1);
    let mut threads_per_cpu = 1;
    if shape.threads_per_core > 0 {
        threads_per_cpu = threads.div_ceil(shape.threads_per_core);
    } else if shape.tasks_per_core > 0 {
        let each = threads.div_ceil(shape.tasks_per_core);
        cpus_per_task = cpus_per_task.div_ceil(each).saturating_mul(each);
    }
    let busy_tasks = if shape.overcommits { 1 } else { tasks };
    let used = busy_tasks
        .saturating_mul(cpus_per_task)
        .max(shape.cpus_per_node);
    let cpus = used.saturating_mul(threads_per_cpu);
    let memory = shape
        .memory_per_node
        .max(shape.memory_per_cpu.saturating_mul(used.into()));
    // The three options describe the same GPUs, so the largest counts.
    let mut gpus = gpus
        .max(shape.gpus_per_node)
        .max(shape.gpus_per_task.saturating_mul(tasks.into()));
    if shape.exclusive {
        gpus = gpus.next_multiple_of(Resources::WHOLE);
    }
    Ok(Portion {
        count,
        tasks,
        cpus,
        memory,
        gpus,
        threads_per_cpu,
        ..Portion::default()
    })
}

/// Tasks and GPUs as evenly as may be, with the earlier nodes taking what is over.
fn spread(shape: &Shape, threads: u32, nodes: u32, listed: u32) -> Result<Vec<Portion>, Refusal> {
    let tasks = match shape.tasks {
        0 => nodes.saturating_mul(shape.tasks_per_node.max(1)),
        tasks => tasks,
    };
    let unit = shape.gpus.clamp(1, Resources::WHOLE);
    let gpus = shape.gpus / unit;
    if tasks < nodes || (1..nodes.into()).contains(&gpus) {
        return Err(FormFault::TooFewTasks(nodes).into());
    }
    let more_tasks = tasks % nodes;
    let more_gpus = (gpus % u64::from(nodes)) as u32;
    let edges = [0, more_tasks, more_gpus, listed, nodes]
        .into_iter()
        .sorted_unstable()
        .dedup();
    let between = |(start, end): (u32, u32)| {
        let own_tasks = tasks / nodes + u32::from(start < more_tasks);
        let own_gpus = gpus / u64::from(nodes) + u64::from(start < more_gpus);
        Ok(Portion {
            distinct_nodes: true,
            listed: start < listed,
            ..portion(shape, threads, end - start, own_tasks, own_gpus * unit)?
        })
    };
    edges.tuple_windows().map(between).collect()
}
