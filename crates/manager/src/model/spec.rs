//! What a user has submitted.

use std::collections::BTreeMap;
use std::ops::Range;

use ebbtide_energy::{Duration, Speed, Time};
use ebbtide_site::{Amounts, Owner};

use super::calendar::Schedule;
use super::mail::Mail;
use super::node::Anatomy;
use super::run::{Choice, Run, Share};
use super::speed::Frequency;
use super::target::Target;

/// Who makes a request, as their credentials show.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Caller {
    pub uid: u32,
    pub gid: u32,
    pub name: String,
    /// Root, or whoever runs the controller. Only they can act as somebody else.
    pub is_root: bool,
}

/// A job or an array, as `scontrol` may have changed it. Anyone may see it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Spec {
    pub uid: u32,
    pub gid: u32,
    pub user: String,
    /// Chosen at random by the caller, so that a retry submits nothing twice.
    pub nonce: Option<u64>,
    pub name: String,
    /// These three are empty if they are left to the site, which fills them in.
    pub partition: String,
    pub account: String,
    pub qos: String,
    pub comment: String,
    pub wckey: String,
    pub submit_host: String,
    pub submit_dir: String,
    /// The script's path, for people.
    pub command: String,
    pub setting: Setting,
    pub shape: Shape,
    /// For a heterogeneous job, the shapes of its components after the first.
    pub components: Vec<Shape>,
    /// They are worked out from the shapes.
    pub portions: Vec<Portion>,
    pub limit: Option<Duration>,
    pub begin: Option<Time>,
    pub deadline: Option<Time>,
    pub max_delay: Option<Duration>,
    /// Set if the planner may pause it, to the time that it loses by each pause.
    pub pause_cost: Option<Duration>,
    /// How slowly it may be made to run.
    pub least_speed: Option<Speed>,
    pub cpu_frequency: Option<Frequency>,
    pub gpu_frequency: Option<Frequency>,
    pub dependency: Option<Dependency>,
    pub array: Option<Array>,
    pub warning: Option<Warning>,
    /// It has no script, and lasts for as long as the command that asked for it.
    pub interactive: bool,
    pub hold: bool,
    pub requeue: bool,
    pub nice: u32,
    pub licenses: BTreeMap<String, u32>,
    pub reservation: Option<String>,
    /// The size of its options, script and environment in the store.
    pub stored_bytes: u64,
    /// The other partitions in which it may start, best first.
    pub other_partitions: Vec<String>,
    /// The shortest limit with which it would rather start than wait.
    pub least_limit: Option<Duration>,
    /// Set by an operator, in place of the one that it would have.
    pub priority: Option<u32>,
    pub mail: Option<Box<Mail>>,
    /// Set for an entry of a crontab.
    pub schedule: Option<Box<Schedule>>,
    /// Whether it is interactive, and yet outlasts the command that asked for it.
    pub is_detached: bool,
}

/// What only the job's owner may see.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Payload {
    pub script: Vec<u8>,
    /// Of the script, or else the whole command.
    pub arguments: Vec<Vec<u8>>,
    /// Each like `NAME=value`.
    pub environment: Vec<Vec<u8>>,
    /// How to start the tasks, as only their nodes need to know.
    pub launching: Vec<u8>,
}

/// Where tasks run and write. Only their node reads it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Setting {
    pub work_dir: String,
    pub stdin: String,
    pub stdout: String,
    pub stderr: String,
    pub append: bool,
    pub umask: u32,
}

/// The resources of a job or a step, as its options give them. An amount of 0 asks for nothing.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Shape {
    pub nodes: u32,
    /// The top of a range of nodes.
    pub most_nodes: u32,
    pub tasks: u32,
    pub tasks_per_node: u32,
    pub cpus_per_task: u32,
    /// In bytes.
    pub memory_per_node: u64,
    pub memory_per_cpu: u64,
    /// Set by `--mem=0`.
    pub all_memory: bool,
    /// These three are in thousandths of a device.
    pub gpus: u64,
    pub gpus_per_node: u64,
    pub gpus_per_task: u64,
    pub gpu_model: Option<String>,
    /// For a step that is to see none of its job's GPUs.
    pub hides_gpus: bool,
    /// Options as they were given, by the names of their variables after `SLURM_`.
    pub variables: BTreeMap<String, String>,
    pub exclusive: bool,
    /// Host lists, which may be empty.
    pub nodelist: String,
    pub exclude: String,
    pub constraint: Option<String>,
    /// The features that its nodes should have, if such nodes are free.
    pub preference: Option<String>,
    /// Of a range of nodes.
    pub takes_fewest: bool,
    /// The most threads of each core that it uses.
    pub threads_per_core: u32,
    pub tasks_per_core: u32,
    pub tasks_per_socket: u32,
    /// The least that each node must have. Its threads do not count.
    pub anatomy: Option<Box<Anatomy>>,
    pub cpus_per_node: u32,
    /// Whether its tasks on a node share the cores of one.
    pub overcommits: bool,
}

/// Like parts of a job, each on one node.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Portion {
    pub count: u32,
    pub tasks: u32,
    pub cpus: u32,
    pub memory: u64,
    /// In thousandths.
    pub gpus: u64,
    pub distinct_nodes: bool,
    /// Whether they go on the nodes of the shape's node list.
    pub listed: bool,
    /// Of a heterogeneous job.
    pub component: u32,
    /// How many of its cores count for each that it uses, since it leaves threads idle.
    pub threads_per_cpu: u32,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Dependency {
    pub terms: Vec<DependencyTerm>,
    /// Whether one term is enough.
    pub any: bool,
    /// Whether it waits for all earlier jobs of its owner and name.
    pub singleton: bool,
    pub kill_on_invalid: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DependencyTerm {
    pub kind: DependencyKind,
    pub target: Target,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum DependencyKind {
    #[default]
    After,
    Afterany,
    Afterok,
    Afternotok,
    Aftercorr,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Array {
    /// In order, and not overlapping.
    pub ranges: Vec<ArrayRange>,
    /// How many tasks may run at once.
    pub throttle: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ArrayRange {
    pub first: u32,
    pub last: u32,
    pub step: u32,
}

/// A signal that comes ahead of the time limit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Warning {
    pub signal: i32,
    pub lead: Duration,
    /// Whether it is for the batch shell, and not for the steps.
    pub batch: bool,
}

impl Spec {
    /// Without weights, Slurm's priorities count down from this.
    pub(crate) const BASIC_PRIORITY: u32 = 0xffff_0000;

    pub fn owner(&self) -> Owner<'_> {
        Owner {
            account: &self.account,
            user: &self.user,
            qos: &self.qos,
            partition: &self.partition,
        }
    }

    /// Whether it ends without the command that asked for it.
    pub(crate) fn needs_attendance(&self) -> bool {
        self.interactive && !self.is_detached
    }

    /// Whether it would rather start otherwise than it is laid out, than wait.
    pub(crate) fn has_variants(&self) -> bool {
        let shape = &self.shape;
        !self.other_partitions.is_empty()
            || self.least_limit.is_some()
            || shape.most_nodes > shape.nodes
            || shape.preference.is_some()
    }

    /// As a run has it that has made this choice.
    pub(crate) fn as_chosen(&self, choice: &Choice) -> Spec {
        Spec {
            partition: choice.partition.clone(),
            portions: choice.portions.clone(),
            ..self.clone()
        }
    }

    pub fn job_count(&self) -> u64 {
        self.array.as_ref().map_or(1, Array::count)
    }

    /// An array's own id is that of none of its tasks, so that an id always means one or the other.
    pub fn ids(&self, submission: u64) -> Range<u64> {
        let first = submission + u64::from(self.array.is_some());
        first..first + self.job_count()
    }

    /// That of each component. A job that is not heterogeneous has one.
    pub fn shapes(&self) -> impl Iterator<Item = &Shape> {
        [&self.shape].into_iter().chain(&self.components)
    }

    pub(crate) fn shape_of(&self, portion: &Portion) -> &Shape {
        self.shapes()
            .nth(portion.component as usize)
            .unwrap_or(&self.shape)
    }

    pub(crate) fn component_of(&self, share: &Share) -> u32 {
        self.portions
            .get(share.portion as usize)
            .map_or(0, |portion| portion.component)
    }

    /// Whether the job has only a fraction of its GPU on that node.
    pub(crate) fn shares_a_gpu(&self, share: &Share) -> bool {
        self.portions
            .get(share.portion as usize)
            .is_some_and(Portion::shares_a_gpu)
    }

    /// Tasks that may share nodes count as one node.
    pub(crate) fn requested(&self) -> Amounts {
        let sum = |each: fn(&Portion) -> u64| {
            let amounts = self
                .portions
                .iter()
                .map(|own| each(own).saturating_mul(own.count.into()));
            amounts.fold(0, u64::saturating_add)
        };
        let nodes = |own: &Portion| {
            if own.distinct_nodes {
                own.count.into()
            } else {
                1_u64
            }
        };
        Amounts {
            nodes: self.portions.iter().map(nodes).sum(),
            cpus: sum(|portion| portion.cpus.into()),
            memory: sum(|portion| portion.memory),
            gpus: sum(|portion| portion.gpus),
        }
    }

    /// What a run has or had of its nodes.
    pub(crate) fn held_by(&self, run: &Run) -> Amounts {
        let mut held = Amounts::default();
        for share in &run.shares {
            held.nodes += 1;
            held.cpus += u64::from(share.cpus);
            held.memory = held.memory.saturating_add(share.memory);
            held.gpus += self.gpus_of(share);
        }
        held
    }

    /// In thousandths. A job that shares a GPU has only its fraction of it.
    pub(crate) fn gpus_of(&self, share: &Share) -> u64 {
        match self.portions.get(share.portion as usize) {
            Some(portion) if portion.shares_a_gpu() => portion.gpus * u64::from(share.units),
            _ => 1000 * share.gpus.len() as u64,
        }
    }
}

impl Portion {
    pub(crate) fn shares_a_gpu(&self) -> bool {
        (1..1000).contains(&self.gpus)
    }
}

impl Array {
    /// The index of each task, in order.
    pub(crate) fn indices(&self) -> impl Iterator<Item = u32> {
        let ranges = self.ranges.iter();
        ranges.flat_map(|range| (range.first..=range.last).step_by(range.step.max(1) as usize))
    }

    pub fn count(&self) -> u64 {
        let count = |range: &ArrayRange| {
            u64::from(range.last.saturating_sub(range.first) / range.step.max(1)) + 1
        };
        self.ranges.iter().map(count).sum()
    }
}
