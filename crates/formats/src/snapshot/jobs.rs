//! Turns a snapshot's jobs into the scheduler's.

use std::cmp::Reverse;

use compact_str::CompactString;
use ebbtide_core::{
    Cluster, Devices, Existing, Job, JobId, QueueId, Resident, Selector, Subgroup, TaskGroup,
};
use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::{Snapshot, SnapshotJob, resources, schema};
use crate::error::quoted;
use crate::sharing::child_of;

/// A task may give it among its resources.
const GPU_MEMORY: &str = "gpu_memory_mib";
/// An elastic job is placed task by task, so this bounds the time that a pass can take.
const MAX_TASKS: u64 = 10_000_000;

pub(super) struct Reader<'a> {
    cluster: &'a mut Cluster,
    node_names: &'a IndexSet<String, FxBuildHasher>,
    /// With each queue, the name of one of its children.
    queues: FxHashMap<String, (QueueId, Option<String>)>,
    job_names: FxHashSet<CompactString>,
    tasks: u64,
}

impl<'a> Reader<'a> {
    pub(super) fn new(
        cluster: &'a mut Cluster,
        node_names: &'a IndexSet<String, FxBuildHasher>,
    ) -> Reader<'a> {
        let all = &cluster.sharing.queues;
        let queues = (0..).map(QueueId).zip(all).map(|(id, queue)| {
            (
                queue.name.clone(),
                (id, child_of(all, id).map(|child| child.name.clone())),
            )
        });
        Reader {
            queues: queues.collect(),
            cluster,
            node_names,
            job_names: FxHashSet::default(),
            tasks: 0,
        }
    }

    pub(super) fn read(
        &mut self,
        index: usize,
        written: &schema::Job,
    ) -> Result<SnapshotJob, String> {
        if !self.job_names.insert(written.name.clone()) {
            return Err("its name is listed twice".into());
        }
        let mut job = Job::new(JobId(index as u64), Vec::with_capacity(1));
        job.queue = match self.queues.get(written.queue.as_str()) {
            None => {
                return Err(format!(
                    "the queue {} does not exist",
                    quoted(&written.queue)
                ));
            }
            Some((_, Some(child))) => {
                return Err(format!(
                    "the queue {} is not a leaf, since {} is under it; only a leaf holds jobs",
                    quoted(&written.queue),
                    quoted(child)
                ));
            }
            Some(&(id, None)) => id,
        };
        job.priority = written.priority.unwrap_or(job.priority);
        job.preemptible = written.preemptible.unwrap_or(true);
        job.limit = written.time_limit.map(|limit| limit.0);
        job.minimum = written.min_tasks;
        job.locality = written
            .topology
            .as_ref()
            .map(|topology| topology.resolve(&self.cluster.topology))
            .transpose()?
            .unwrap_or_default();
        let subgroup_names = self.read_subgroups(written, &mut job)?;

        let mut existing = Existing {
            submitted: Snapshot::TIME,
            started: Snapshot::TIME - written.running_for.map(|age| age.0).unwrap_or_default(),
            below_minimum_since: written.below_minimum_for.map(|age| Snapshot::TIME - age.0),
            ..Existing::default()
        };
        let mut tasks: Vec<&schema::Task> = written.tasks.iter().collect();
        tasks.sort_by_key(|task| Reverse((task.leader, task.priority)));
        tasks
            .into_iter()
            .try_for_each(|task| self.read_task(task, &subgroup_names, &mut job, &mut existing))?;
        if job.groups.is_empty() {
            return Err("there are no tasks".into());
        }
        if job.minimum.is_some_and(|minimum| minimum > 0)
            && job.groups.iter().all(|tasks| tasks.subgroup.is_some())
        {
            return Err("min_tasks counts the tasks outside subgroups, and there are none; give each subgroup its own".into());
        }
        Ok(SnapshotJob {
            name: written.name.clone(),
            job,
            existing,
            subgroup_names,
        })
    }

    fn read_subgroups(&self, written: &schema::Job, job: &mut Job) -> Result<Vec<String>, String> {
        if written.subgroups.len() > Job::MOST_GROUPS {
            return Err(format!(
                "there are more than {} subgroups",
                Job::MOST_GROUPS
            ));
        }
        let mut names: Vec<String> = Vec::new();
        for schema::Subgroup {
            name,
            parent,
            min_tasks,
            topology,
        } in &written.subgroups
        {
            if names.contains(name) {
                return Err(format!("the subgroup {} is listed twice", quoted(name)));
            }
            let find = |parent: &String| {
                find(&names, parent)
                    .map_err(|cause| format!("{cause} before its child {}", quoted(name)))
            };
            let parent = parent.as_ref().map(find).transpose()?;
            job.subgroups.push(Subgroup {
                parent,
                minimum: *min_tasks,
                min_subgroups: None,
                locality: topology.resolve(&self.cluster.topology)?,
            });
            names.push(name.clone());
        }
        Ok(names)
    }

    fn read_task(
        &mut self,
        task: &schema::Task,
        subgroups: &[String],
        job: &mut Job,
        existing: &mut Existing,
    ) -> Result<(), String> {
        let count = task.count.unwrap_or(1);
        let mut tasks = self.kind_of(task, subgroups)?;
        self.tasks += u64::from(count);
        match (task.terminating, task.succeeded, &task.node) {
            _ if self.tasks > MAX_TASKS => {
                return Err(format!(
                    "the snapshot's tasks pass the limit of {MAX_TASKS}"
                ));
            }
            _ if count == 0 => return Err("a task's count is 0".into()),
            (true, _, None) => return Err("a terminating task has no node".into()),
            (_, _, None) if task.device.is_some() => {
                return Err("a task has a device but no node".into());
            }
            (_, true, Some(_)) => return Err("a task has succeeded, but is on a node".into()),
            _ => {}
        }
        // Like tasks are one group wherever they run, so that any can take another's place.
        tasks.count = job.groups.last().map_or(0, |last| last.count);
        if job.groups.last() != Some(&tasks) {
            if job.groups.len() == Job::MOST_GROUPS {
                return Err(format!(
                    "there are more than {} runs of like tasks",
                    Job::MOST_GROUPS
                ));
            }
            tasks.count = 0;
            job.groups.push(tasks);
        }
        let group = job.groups.len() - 1;
        job.groups[group].count += if task.terminating || task.succeeded {
            0
        } else {
            count
        };
        if task.succeeded {
            existing.succeeded.push((group as u16, count));
        }
        let Some(node) = &task.node else {
            return Ok(());
        };
        let devices = task.device.as_ref().map_or(&[][..], schema::OneOrMore::all);
        if let Some(device) = devices.iter().find(|&&device| device >= Devices::MOST) {
            return Err(format!(
                "a task shares device {device}, but only a node's first {} can be shared",
                Devices::MOST
            ));
        }
        let resident = Resident {
            node: self
                .node_names
                .get_index_of(node.as_str())
                .ok_or_else(|| format!("the node {} does not exist", quoted(node)))?
                as u32,
            group: group as u16,
            tasks: count,
            leaving: task.terminating,
            devices: devices.iter().copied().collect(),
        };
        existing
            .residents
            .reserve_exact(usize::from(existing.residents.is_empty()));
        existing.residents.push(resident);
        Ok(())
    }

    fn kind_of(&mut self, task: &schema::Task, subgroups: &[String]) -> Result<TaskGroup, String> {
        let amounts = task
            .resources
            .iter()
            .filter(|(name, _)| *name != GPU_MEMORY);
        let mut tasks =
            TaskGroup::anywhere(0, resources(amounts, &mut self.cluster.resource_names)?);
        tasks.gpu_memory_mib = match task.resources.get(GPU_MEMORY) {
            Some(&mib @ 0.0..=1e9) => mib.ceil() as u32,
            Some(mib) => {
                return Err(format!(
                    "{GPU_MEMORY} is {mib}, not a number from 0 to 1000000000"
                ));
            }
            None => task.gpu_memory_mib.unwrap_or(0),
        };
        tasks.devices = task.gpu_devices.unwrap_or(1);
        tasks.selector = Selector::new(
            task.selector
                .iter()
                .map(|(label, values)| (label.clone(), values.all().to_vec()))
                .collect(),
        );
        tasks.subgroup = task
            .subgroup
            .as_ref()
            .map(|name| find(subgroups, name))
            .transpose()?;
        Ok(tasks)
    }
}

fn find(subgroups: &[String], name: &str) -> Result<u16, String> {
    let position = subgroups.iter().position(|known| known == name);
    position
        .map(|index| index as u16)
        .ok_or_else(|| format!("the subgroup {} is not listed", quoted(name)))
}
