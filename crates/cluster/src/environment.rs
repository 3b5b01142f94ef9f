//! The variables that tell a task about its job, under Slurm's names and CraneSched's.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use ebbtide_formats::{MAX_NODES, hostlist};
use itertools::Itertools;

use crate::protocol::{BATCH_STEP, Launch, Share, Spec, Status};

/// What CraneSched's variables give for a job without a limit, as Slurm's end time does.
const NO_LIMIT: i64 = 365 * 86_400_000;
/// NVIDIA's take names, the next takes indices, and the rest count the devices that a task can see.
const GPU_VARIABLES: [&str; 7] = [
    "CUDA_VISIBLE_DEVICES",
    "NVIDIA_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "GPU_DEVICE_ORDINAL",
    "ASCEND_VISIBLE_DEVICES",
    "ASCEND_RT_VISIBLE_DEVICES",
];
/// How the variables begin, after `SLURM_` or `CRANE_`, that not every job sets. Inherited ones are about
/// some other job.
const OCCASIONAL: [&str; 14] = [
    "ARRAY_",
    "CPUS_",
    "GPUS",
    "GTIDS",
    "HET_",
    "JOB_",
    "LOCALID",
    "MEM_PER_",
    "NODEID",
    "NPROCS",
    "NTASKS",
    "PROC",
    "RESTART_COUNT",
    "STEP",
];

/// A process's whole environment.
#[derive(Clone, Default)]
pub struct Environment(BTreeMap<OsString, OsString>);

impl Environment {
    /// Entries like `NAME=value`, without what they say about any earlier job.
    pub fn inherit(entries: &[Vec<u8>]) -> Environment {
        let pairs = entries.iter().filter_map(|entry| entry.splitn(2, |&byte| byte == b'=').collect_tuple());
        let is_stale = |name: &[u8]| {
            let rest = name.strip_prefix(b"SLURM_").or(name.strip_prefix(b"CRANE_")).unwrap_or_default();
            name == b"SLURMD_NODENAME" || OCCASIONAL.iter().any(|start| rest.starts_with(start.as_bytes()))
        };
        let text = |bytes| OsStr::from_bytes(bytes).to_owned();
        Environment(
            pairs
                .filter(|(name, _)| !is_stale(name))
                .map(|(name, value)| (text(name), text(value)))
                .collect(),
        )
    }

    /// Each name with its value.
    pub fn iter(&self) -> impl Iterator<Item = (&OsString, &OsString)> {
        self.0.iter()
    }

    pub(crate) fn set(&mut self, name: &str, value: impl ToString) {
        self.0.insert(name.into(), value.to_string().into());
    }

    /// Has commands find the cluster in this state directory, and puts its links to them first on the path.
    pub fn use_state(&mut self, state: &str) {
        self.set(crate::STATE_VARIABLE, state);
        let directory = &format!("{state}/bin");
        let path = self.0.entry("PATH".into()).or_insert_with(|| "/usr/local/bin:/usr/bin:/bin".into());
        if !path.as_bytes().starts_with(format!("{directory}:").as_bytes()) {
            *path = [OsStr::new(directory), path].join(OsStr::new(":"));
        }
    }

    fn set_all(&mut self, names: &[&str], value: impl ToString) {
        names.iter().for_each(|name| self.set(name, value.to_string()));
    }

    /// Slurm leaves out what is empty, or was not asked for.
    fn set_if_given(&mut self, name: &str, value: impl ToString) {
        if !["", "0"].contains(&value.to_string().as_str()) {
            self.set(name, value);
        }
    }

    /// What is the same on all of the job's nodes. `time_left` is until its limit.
    pub fn describe_job(&mut self, cluster: &str, spec: &Spec, job: &Status, time_left: Option<i64>) {
        let of = |component| job.shares.iter().filter(move |share| spec.component_of(share) == component);
        let node_list = |component| hostlist::compress(of(component).map(|share| share.node.as_str()));
        // Of a heterogeneous job, the plain variables describe the first component.
        for (component, shape) in (0..).zip(spec.shapes()).filter(|_| !spec.components.is_empty()) {
            self.set("SLURM_HET_SIZE", spec.shapes().count());
            self.set(&format!("SLURM_JOB_NODELIST_HET_GROUP_{component}"), node_list(component));
            self.set(&format!("SLURM_JOB_NUM_NODES_HET_GROUP_{component}"), of(component).count());
            self.set(
                &format!("SLURM_NTASKS_HET_GROUP_{component}"),
                of(component).map(|share| share.tasks).sum::<u32>(),
            );
            self.set_if_given(&format!("SLURM_CPUS_PER_TASK_HET_GROUP_{component}"), shape.cpus_per_task);
        }
        let (shape, shares) = (spec.shape(), of(0).collect_vec());
        let tasks: u32 = shares.iter().map(|share| share.tasks).sum();
        self.set_all(&["SLURM_CLUSTER_NAME", "CRANE_CLUSTER_NAME"], cluster);
        self.set_all(&["SLURM_JOB_ID", "SLURM_JOBID", "CRANE_JOB_ID"], job.id);
        self.set_all(&["SLURM_JOB_NAME", "CRANE_JOB_NAME"], &spec.name);
        self.set_all(&["SLURM_JOB_PARTITION", "CRANE_JOB_PARTITION"], &spec.partition);
        self.set_all(&["SLURM_JOB_NUM_NODES", "SLURM_NNODES", "CRANE_JOB_NUM_NODES"], shares.len());
        self.set_all(&["SLURM_JOB_NODELIST", "SLURM_NODELIST"], node_list(0));
        self.set_all(&["SLURM_SUBMIT_DIR", "CRANE_SUBMIT_DIR"], &spec.submit_dir);
        self.set_all(&["SLURM_SUBMIT_HOST", "CRANE_SUBMIT_HOST"], &spec.submit_host);
        self.set("SLURM_JOB_USER", &spec.user);
        self.set("SLURM_JOB_UID", spec.uid);
        self.set("SLURM_JOB_GID", spec.gid);
        self.set("SLURM_TASKS_PER_NODE", repeats(shares.iter().map(|share| share.tasks)));
        self.set("SLURM_JOB_CPUS_PER_NODE", repeats(shares.iter().map(|share| share.cpus)));
        self.set_if_given("SLURM_JOB_ACCOUNT", &spec.account);
        self.set_if_given("SLURM_JOB_QOS", &spec.qos);
        self.set_if_given("SLURM_JOB_RESERVATION", &spec.reservation);
        self.set_if_given("SLURM_JOB_LICENSES", spec.license_list());
        self.set_if_given("SLURM_RESTART_COUNT", job.run);
        self.set_if_given("SLURM_NTASKS_PER_NODE", shape.tasks_per_node);
        self.set_if_given("SLURM_CPUS_PER_TASK", shape.cpus_per_task);
        self.set_if_given("SLURM_GPUS_PER_TASK", shape.gpus_per_task / 1000);
        self.set_if_given("SLURM_MEM_PER_NODE", shape.memory_per_node >> 20);
        self.set_if_given("SLURM_MEM_PER_CPU", shape.memory_per_cpu >> 20);
        if shape.tasks > 0 || shape.tasks_per_node > 0 {
            self.set_all(&["SLURM_NTASKS", "SLURM_NPROCS"], tasks);
        }
        if shape.gpus > 0 {
            let model =
                if shape.gpu_model.is_empty() { String::new() } else { format!("{}:", shape.gpu_model) };
            self.set("SLURM_GPUS", format!("{model}{}", shape.gpus as f64 / 1000.0));
        }
        if let (Some(array), Some(task)) = (&spec.array, job.task) {
            self.set_all(&["SLURM_ARRAY_JOB_ID", "CRANE_ARRAY_JOB_ID"], job.submission);
            self.set_all(&["SLURM_ARRAY_TASK_ID", "CRANE_ARRAY_TASK_ID"], task);
            self.set("SLURM_ARRAY_TASK_COUNT", array.count());
            self.set("SLURM_ARRAY_TASK_MIN", array.ranges.first().map_or(0, |range| range.first));
            self.set("SLURM_ARRAY_TASK_MAX", array.ranges.last().map_or(0, |range| range.last));
            self.set("SLURM_ARRAY_TASK_STEP", if let [range] = array.ranges[..] { range.step } else { 1 });
        }

        let seconds = job.limit.unwrap_or(NO_LIMIT) / 1000;
        self.set(
            "CRANE_TIMELIMIT",
            format!("{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60),
        );
        self.set("CRANE_JOB_END_TIME", i128::from(crate::now() + time_left.unwrap_or(NO_LIMIT)) * 1_000_000);
        self.set("CRANE_JOB_ACCOUNT", &spec.account);
        self.set("CRANE_JOB_QOS", &spec.qos);
        self.set("CRANE_JOB_NODELIST", shares.iter().map(|share| &share.node).join(";"));
        self.set(
            "CRANE_EXCLUDES",
            hostlist::expand(&shape.exclude, MAX_NODES as usize).unwrap_or_default().join(";"),
        );
        self.set("CRANE_NTASKS", tasks);
        self.set("CRANE_NTASKS_PER_NODE", shares.iter().map(|share| share.tasks).max().unwrap_or(0));
        self.set("CRANE_CPUS_PER_TASK", format!("{}.00", shape.cpus_per_task.max(1)));
        self.set(
            "CRANE_GPUS_PER_NODE",
            shares.iter().map(|share| share.gpus.len()).sum::<usize>() / shares.len().max(1),
        );
        self.set("CRANE_NODEID", -1);
    }

    /// All that a step's tasks on one node have in common.
    pub(crate) fn describe_launch(&mut self, launch: &Launch) {
        let time_left = launch.status().limit.map(|limit| limit - launch.elapsed);
        self.describe_job(&launch.cluster, launch.spec(), launch.status(), time_left);
        let ((position, share), part, step) = (launch.own_share(), launch.own_part(), launch.step());
        self.describe_node(position, share);
        self.set("SLURM_NODEID", launch.part);
        self.set("SLURM_GTIDS", launch.ranks().join(","));
        if launch.key().step == BATCH_STEP || launch.key().is_hook() {
            return;
        }
        let tasks: u32 = step.parts.iter().map(|part| part.tasks).sum();
        self.set_all(&["SLURM_STEP_ID", "SLURM_STEPID", "CRANE_STEP_ID"], launch.key().step);
        self.set_all(&["SLURM_STEP_NUM_TASKS", "SLURM_NTASKS", "SLURM_NPROCS"], tasks);
        self.set_all(&["SLURM_STEP_NUM_NODES", "SLURM_NNODES"], step.parts.len());
        self.set_all(
            &["SLURM_STEP_TASKS_PER_NODE", "SLURM_TASKS_PER_NODE"],
            repeats(step.parts.iter().map(|part| part.tasks)),
        );
        self.set("SLURM_STEP_NODELIST", step.node_list());
        self.set_if_given("SLURM_CPUS_PER_TASK", step.request().shape().cpus_per_task);
        if !part.gpus.is_empty() {
            self.set("SLURM_STEP_GPUS", part.gpus.iter().join(","));
            self.set("SLURM_GPUS_ON_NODE", part.gpus.len());
        }
    }

    fn describe_node(&mut self, position: usize, share: &Share) {
        let mebibytes = share.memory >> 20;
        self.set("SLURMD_NODENAME", &share.node);
        self.set("SLURM_CPUS_ON_NODE", share.cpus);
        self.set("CRANE_NODEID", position);
        self.set("CRANE_CPUS_ON_NODE", format!("{}.00", share.cpus));
        self.set("CRANE_MEM_PER_NODE", format!("{mebibytes}M"));
        self.set("CRANE_MEM_PER_CPU", format!("{:.2}", mebibytes as f64 / f64::from(share.cpus.max(1))));
        self.set("CRANE_GPUS", share.gpus.len());
        if !share.gpus.is_empty() {
            self.set("SLURM_GPUS_ON_NODE", share.gpus.len());
            self.set("SLURM_JOB_GPUS", share.gpus.iter().join(","));
        }
    }

    /// `gpu_names` are those of all the node's GPUs.
    pub(crate) fn describe_task(&mut self, launch: &Launch, local_rank: usize, gpu_names: &[String]) {
        self.set_all(
            &["SLURM_PROCID", "CRANE_PROCID", "CRANE_PROC_ID"],
            launch.ranks().start as usize + local_rank,
        );
        self.set("SLURM_LOCALID", local_rank);
        let gpus = match launch.step().request().shape().gpus_per_task as usize / 1000 {
            0 => &launch.own_part().gpus,
            each => &launch.own_part().gpus[local_rank * each..][..each],
        };
        for variable in GPU_VARIABLES {
            self.0.remove(OsStr::new(variable));
        }
        if !gpu_names.is_empty() {
            let name = |&gpu: &u32| gpu_names.get(gpu as usize).map_or(gpu.to_string(), String::clone);
            // An empty list hides every GPU, where a missing one would show them all.
            self.set_all(&GPU_VARIABLES[..2], gpus.iter().map(name).join(","));
        }
        if !gpus.is_empty() {
            self.set(GPU_VARIABLES[2], gpus.iter().join(","));
            self.set_all(&GPU_VARIABLES[3..], (0..gpus.len()).join(","));
        }
    }
}

impl Launch {
    /// Ranks run through the nodes in blocks.
    pub(crate) fn ranks(&self) -> std::ops::Range<u32> {
        let first: u32 = self.step().parts[..self.part as usize].iter().map(|part| part.tasks).sum();
        first..first + self.own_part().tasks
    }
}

/// Like `2(x3),1`.
fn repeats(counts: impl Iterator<Item = u32>) -> String {
    let run = |(times, count)| if times == 1 { format!("{count}") } else { format!("{count}(x{times})") };
    counts.dedup_with_count().map(run).join(",")
}
