//! The variables that tell a task about its job, under Slurm's names and CraneSched's.

use std::collections::BTreeMap;
use std::ffi::{CString, NulError, OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use ebbtide_formats::{MAX_NODES, hostlist};
use itertools::Itertools;

use crate::messages::{
    BATCH_STEP, Confinement, EPILOG_STEP, Launch, Launching, Shape, Share, Spec, Status, Vendor,
};

/// What CraneSched's variables give for a job without a limit, as Slurm's end time does.
const NO_LIMIT: i64 = 365 * 86_400_000;
/// Of all vendors. Inherited ones are about some other machine's devices.
const GPU_VARIABLES: [&str; 8] = [
    "ZE_AFFINITY_MASK",
    "CUDA_VISIBLE_DEVICES",
    "NVIDIA_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "GPU_DEVICE_ORDINAL",
    "ASCEND_VISIBLE_DEVICES",
    "ASCEND_RT_VISIBLE_DEVICES",
];
/// How the variables begin, after `SLURM_` or `CRANE_`, that not every job sets. Inherited ones are
/// about some other job.
const OCCASIONAL: [&str; 23] = [
    "CPU_BIND_",
    "MEM_BIND_",
    "ARBITRARY_NODELIST",
    "DISTRIBUTION",
    "LAUNCH_NODE_IPADDR",
    "PACK_SIZE",
    "SRUN_COMM_",
    "TASK_PID",
    "UMASK",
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

/// Of two values for one name, the later stands.
impl FromIterator<(OsString, OsString)> for Environment {
    fn from_iter<Pairs: IntoIterator<Item = (OsString, OsString)>>(pairs: Pairs) -> Environment {
        let mut environment = Environment::default();
        environment.0.extend(pairs);
        environment
    }
}

impl Environment {
    /// Entries like `NAME=value`, without what they say about any earlier job.
    pub fn inherit(entries: &[Vec<u8>]) -> Environment {
        let pairs = entries
            .iter()
            .filter_map(|entry| entry.splitn(2, |&byte| byte == b'=').collect_tuple());
        let is_stale = |name: &[u8]| {
            let rest = name
                .strip_prefix(b"SLURM_")
                .or(name.strip_prefix(b"CRANE_"))
                .unwrap_or_default();
            let is_of_mpi = name.starts_with(b"PMI_")
                || name.starts_with(b"PMIX_") && !name.starts_with(b"PMIX_MCA_");
            name == b"SLURMD_NODENAME"
                || is_of_mpi
                || OCCASIONAL
                    .iter()
                    .any(|start| rest.starts_with(start.as_bytes()))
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

    /// As the kernel takes them.
    pub fn entries(&self) -> Result<Vec<CString>, NulError> {
        self.iter()
            .map(|(name, value)| CString::new([name.as_bytes(), value.as_bytes()].join(&b'=')))
            .collect()
    }

    /// Sets a variable, in place of any value that it had.
    pub fn set(&mut self, name: &str, value: impl ToString) {
        self.0.insert(name.into(), value.to_string().into());
    }

    /// Has commands find the cluster in this state directory, and puts its links to them first on
    /// the path.
    pub fn use_state(&mut self, state: &str) {
        self.set(crate::STATE_VARIABLE, state);
        let directory = &format!("{state}/bin");
        let path = self
            .0
            .entry("PATH".into())
            .or_insert_with(|| "/usr/local/bin:/usr/bin:/bin".into());
        if !path
            .as_bytes()
            .starts_with(format!("{directory}:").as_bytes())
        {
            *path = [OsStr::new(directory), path].join(OsStr::new(":"));
        }
    }

    fn set_all(&mut self, names: &[&str], value: impl ToString) {
        names
            .iter()
            .for_each(|name| self.set(name, value.to_string()));
    }

    /// Slurm leaves out what is empty, or was not asked for.
    fn set_if_given(&mut self, name: &str, value: impl ToString) {
        if !["", "0"].contains(&value.to_string().as_str()) {
            self.set(name, value);
        }
    }

    /// What each component of a heterogeneous job has of its own. `suffix` follows each name.
    fn describe_component(
        &mut self,
        suffix: &str,
        spec: &Spec,
        job: &Status,
        shape: &Shape,
        shares: &[&Share],
    ) {
        let mut set = |name: &str, value: &dyn ToString| {
            self.set_if_given(&format!("SLURM_{name}{suffix}"), value.to_string())
        };
        let option = |name: &str| shape.variables.get(name);
        let cpus_per_task = if option("CPUS_PER_GPU").is_some() {
            0
        } else {
            shape.cpus_per_task
        };
        let counts_tasks = shape.tasks > 0 || shape.tasks_per_node > 0;
        // Without a number of tasks, a launcher like mpirun is to fill the cores.
        let tasks_on = |share: &&Share| {
            if counts_tasks {
                share.tasks
            } else {
                (spec.cpus_used(share) / cpus_per_task.max(1)).max(1)
            }
        };
        set("JOB_ID", &job.id);
        set("JOB_PARTITION", &spec.partition);
        set("JOB_ACCOUNT", &spec.account);
        set("JOB_QOS", &spec.qos);
        set("JOB_NUM_NODES", &shares.len());
        set(
            "JOB_NODELIST",
            &hostlist::compress(shares.iter().map(|share| share.node.as_str())),
        );
        set(
            "JOB_CPUS_PER_NODE",
            &repeats(shares.iter().map(|share| spec.cpus_used(share))),
        );
        set("TASKS_PER_NODE", &repeats(shares.iter().map(tasks_on)));
        set("NTASKS_PER_NODE", &shape.tasks_per_node);
        set("CPUS_PER_TASK", &cpus_per_task);
        set("MEM_PER_NODE", &(shape.memory_per_node >> 20));
        if option("MEM_PER_GPU").is_none() {
            set("MEM_PER_CPU", &(shape.memory_per_cpu >> 20));
        }
        if counts_tasks || !suffix.is_empty() {
            let tasks: u32 = shares.iter().map(|share| share.tasks).sum();
            set("NTASKS", &tasks);
            set("NPROCS", &tasks);
        }
        let model = if shape.gpu_model.is_empty() {
            String::new()
        } else {
            format!("{}:", shape.gpu_model)
        };
        for (name, thousandths) in [("GPUS", shape.gpus), ("GPUS_PER_TASK", shape.gpus_per_task)] {
            if thousandths > 0 {
                set(name, &format!("{model}{}", thousandths as f64 / 1000.0));
            }
        }
        for (name, value) in &shape.variables {
            set(name, value);
        }
        self.set(&format!("SLURM_JOB_NAME{suffix}"), &spec.name);
    }

    /// What is the same on all of the job's nodes. `time_left` is until its limit.
    pub fn describe_job(
        &mut self,
        cluster: &str,
        spec: &Spec,
        job: &Status,
        time_left: Option<i64>,
    ) {
        let of = |component| {
            job.shares
                .iter()
                .filter(|share| spec.component_of(share) == component)
                .collect_vec()
        };
        if !spec.components.is_empty() {
            // `PACK` is Slurm's older word.
            for (word, (component, shape)) in ["HET", "PACK"]
                .into_iter()
                .cartesian_product((0..).zip(spec.shapes()).collect_vec())
            {
                self.set(&format!("SLURM_{word}_SIZE"), spec.shapes().count());
                self.describe_component(
                    &format!("_{word}_GROUP_{component}"),
                    spec,
                    job,
                    shape,
                    &of(component),
                );
            }
        }
        // The plain variables describe the first component.
        let shape = spec.shape();
        let shares = of(0);
        let tasks: u32 = shares.iter().map(|share| share.tasks).sum();
        self.describe_component("", spec, job, shape, &shares);
        self.set_all(&["SLURM_CLUSTER_NAME", "CRANE_CLUSTER_NAME"], cluster);
        self.set_all(&["SLURM_JOBID", "CRANE_JOB_ID"], job.id);
        self.set("CRANE_JOB_NAME", &spec.name);
        self.set("CRANE_JOB_PARTITION", &spec.partition);
        self.set_all(&["SLURM_NNODES", "CRANE_JOB_NUM_NODES"], shares.len());
        self.set(
            "SLURM_NODELIST",
            hostlist::compress(shares.iter().map(|share| share.node.as_str())),
        );
        self.set("SLURM_NODE_ALIASES", "(null)");
        self.set_all(&["SLURM_SUBMIT_DIR", "CRANE_SUBMIT_DIR"], &spec.submit_dir);
        self.set_all(
            &["SLURM_SUBMIT_HOST", "CRANE_SUBMIT_HOST"],
            &spec.submit_host,
        );
        self.set("SLURM_JOB_USER", &spec.user);
        self.set("SLURM_JOB_UID", spec.uid);
        self.set("SLURM_JOB_GID", spec.gid);
        let dependency = spec.dependency();
        let mut terms = dependency
            .terms
            .iter()
            .map(|term| term.label())
            .chain(dependency.singleton.then(|| "singleton".into()));
        self.set_if_given(
            "SLURM_JOB_DEPENDENCY",
            terms.join(if dependency.any { "?" } else { "," }),
        );
        self.set_if_given("SLURM_JOB_RESERVATION", &spec.reservation);
        self.set_if_given("SLURM_JOB_LICENSES", spec.license_list());
        self.set_if_given("SLURM_RESTART_COUNT", job.run);
        if let (Some(array), Some(task)) = (&spec.array, job.task) {
            self.set_all(
                &["SLURM_ARRAY_JOB_ID", "CRANE_ARRAY_JOB_ID"],
                job.submission,
            );
            self.set_all(&["SLURM_ARRAY_TASK_ID", "CRANE_ARRAY_TASK_ID"], task);
            self.set("SLURM_ARRAY_TASK_COUNT", array.count());
            self.set(
                "SLURM_ARRAY_TASK_MIN",
                array.ranges.first().map_or(0, |range| range.first),
            );
            self.set(
                "SLURM_ARRAY_TASK_MAX",
                array.ranges.last().map_or(0, |range| range.last),
            );
            self.set(
                "SLURM_ARRAY_TASK_STEP",
                if let [range] = array.ranges[..] {
                    range.step
                } else {
                    1
                },
            );
        }

        let seconds = job.limit.unwrap_or(NO_LIMIT) / 1000;
        self.set(
            "CRANE_TIMELIMIT",
            format!(
                "{:02}:{:02}:{:02}",
                seconds / 3600,
                seconds / 60 % 60,
                seconds % 60
            ),
        );
        self.set(
            "CRANE_JOB_END_TIME",
            i128::from(ebbtide_host::now() + time_left.unwrap_or(NO_LIMIT)) * 1_000_000,
        );
        self.set("CRANE_JOB_ACCOUNT", &spec.account);
        self.set("CRANE_JOB_QOS", &spec.qos);
        self.set(
            "CRANE_JOB_NODELIST",
            shares.iter().map(|share| &share.node).join(";"),
        );
        self.set(
            "CRANE_EXCLUDES",
            hostlist::expand(&shape.exclude, MAX_NODES as usize)
                .unwrap_or_default()
                .join(";"),
        );
        self.set("CRANE_NTASKS", tasks);
        self.set(
            "CRANE_NTASKS_PER_NODE",
            shares.iter().map(|share| share.tasks).max().unwrap_or(0),
        );
        self.set(
            "CRANE_CPUS_PER_TASK",
            format!("{}.00", shape.cpus_per_task.max(1)),
        );
        self.set(
            "CRANE_GPUS_PER_NODE",
            shares.iter().map(|share| share.gpus.len()).sum::<usize>() / shares.len().max(1),
        );
        self.set("CRANE_NODEID", -1);
    }

    /// All that a step's tasks on one node have in common.
    pub fn describe_launch(&mut self, launch: &Launch, launching: &Launching) {
        let time_left = launch.status().limit.map(|limit| limit - launch.elapsed);
        self.describe_job(&launch.cluster, launch.spec(), launch.status(), time_left);
        let (position, share) = launch.own_share();
        let part = launch.own_part();
        let step = launch.step();
        self.describe_node(position, share, launch.spec().cpus_used(share));
        self.set("SLURM_NODEID", launch.part);
        self.set("SLURM_GTIDS", launch.ranks().iter().join(","));
        if launch.key().step == BATCH_STEP {
            self.set("ENVIRONMENT", "BATCH");
            self.set("HOSTNAME", &share.node);
        }
        if launch.key().is_hook() {
            return self.describe_hook(launch);
        } else if launch.key().step == BATCH_STEP {
            return;
        }
        let request = step.request();
        let tasks = step.task_count();
        self.set_all(
            &["SLURM_STEP_ID", "SLURM_STEPID", "CRANE_STEP_ID"],
            launch.key().step,
        );
        self.set("SLURM_STEP_NUM_TASKS", tasks);
        self.set("SLURM_STEP_NUM_NODES", step.parts.len());
        if !launching.keeps_size {
            self.set_all(&["SLURM_NTASKS", "SLURM_NPROCS"], tasks);
            self.set("SLURM_NNODES", step.parts.len());
        }
        self.set_all(
            &["SLURM_STEP_TASKS_PER_NODE", "SLURM_TASKS_PER_NODE"],
            repeats(step.parts.iter().map(|part| part.tasks)),
        );
        self.set("SLURM_STEP_NODELIST", step.node_list());
        self.set_if_given("SLURM_CPUS_PER_TASK", launch.shape().cpus_per_task);
        self.set(
            "SLURM_DISTRIBUTION",
            match launching.distribution.as_str() {
                "" if tasks as usize > step.parts.len() => "block",
                "" => "cyclic",
                given => given,
            },
        );
        self.set_all(
            &["SLURM_LAUNCH_NODE_IPADDR", "SLURM_SRUN_COMM_HOST"],
            &request.launch_address,
        );
        self.set(
            "SLURM_UMASK",
            format!(
                "{:04o}",
                request.setting.as_ref().map_or(0, |setting| setting.umask)
            ),
        );
        if request.is_exact {
            self.set("SLURM_CPUS_ON_NODE", part.cpus);
        }
        self.0.remove(OsStr::new("SLURM_GPUS_ON_NODE"));
        if !part.gpus.is_empty() {
            self.set("SLURM_STEP_GPUS", part.gpus.iter().join(","));
            self.set("SLURM_GPUS_ON_NODE", part.gpus.len());
        }
    }

    fn describe_hook(&mut self, launch: &Launch) {
        if launch.key().step != EPILOG_STEP {
            return self.set("SLURM_SCRIPT_CONTEXT", "prolog_slurmd");
        }
        let job = launch.status();
        let exit = job.exit();
        self.set("SLURM_SCRIPT_CONTEXT", "epilog_slurmd");
        self.set("SLURM_JOB_STATE", job.outcome().name());
        self.set("SLURM_JOB_EXIT_CODE", exit.wait_status());
        self.set(
            "SLURM_JOB_EXIT_CODE2",
            format!("{}:{}", exit.code, exit.signal),
        );
        self.set(
            "SLURM_JOB_DERIVED_EC",
            job.derived_exit.unwrap_or_default().wait_status(),
        );
    }

    fn describe_node(&mut self, position: usize, share: &Share, cpus: u32) {
        let mebibytes = share.memory >> 20;
        self.set_all(&["SLURMD_NODENAME", "SLURM_TOPOLOGY_ADDR"], &share.node);
        self.set("SLURM_TOPOLOGY_ADDR_PATTERN", "node");
        self.set("SLURM_PRIO_PROCESS", 0);
        self.set("SLURM_CPUS_ON_NODE", cpus);
        self.set("CRANE_NODEID", position);
        self.set("CRANE_CPUS_ON_NODE", format!("{cpus}.00"));
        self.set("CRANE_MEM_PER_NODE", format!("{mebibytes}M"));
        self.set(
            "CRANE_MEM_PER_CPU",
            format!("{:.2}", mebibytes as f64 / f64::from(share.cpus.max(1))),
        );
        self.set("CRANE_GPUS", share.gpus.len());
        if !share.gpus.is_empty() {
            self.set("SLURM_GPUS_ON_NODE", share.gpus.len());
            self.set("SLURM_JOB_GPUS", share.gpus.iter().join(","));
        }
    }

    /// The job's own directory replaces a `TMPDIR` that says nothing, or that is another job's.
    pub fn use_temporary(&mut self, directory: &str) {
        let of_jobs = Path::new(directory).parent().unwrap_or(Path::new("/tmp"));
        let given = self.0.get(OsStr::new("TMPDIR")).map(Path::new);
        let is_chosen = given.is_some_and(|own| {
            own != Path::new("/tmp") && own.parent() != Some(of_jobs) && own.is_dir()
        });
        if !is_chosen {
            self.set(
                "TMPDIR",
                if directory.is_empty() {
                    "/tmp"
                } else {
                    directory
                },
            );
        }
        let slurms = self.0.get(OsStr::new("SLURM_TMPDIR")).map(Path::new);
        if slurms.is_none_or(|own| own.parent() == Some(of_jobs)) {
            self.set_if_given("SLURM_TMPDIR", directory);
        }
    }

    /// All but `SLURM_TASK_PID`, which is known only after the fork. `gpus` are those that it sees.
    pub fn describe_task(
        &mut self,
        rank: u32,
        local_rank: usize,
        gpus: &[u32],
        confinement: &Confinement,
    ) {
        self.set_all(&["SLURM_PROCID", "CRANE_PROCID", "CRANE_PROC_ID"], rank);
        self.set("SLURM_LOCALID", local_rank);
        if let Some(of_step) = self.0.get_mut(OsStr::new("SLURM_STEP_GPUS")) {
            *of_step = gpus.iter().join(",").into();
        }
        self.describe_gpus(gpus, confinement);
    }

    /// Only the vendor's own variables are set, since some frameworks refuse to start beside
    /// another's.
    fn describe_gpus(&mut self, own: &[u32], confinement: &Confinement) {
        for variable in GPU_VARIABLES {
            self.0.remove(OsStr::new(variable));
        }
        if confinement.gpus.is_empty() {
            return;
        }
        let seen = own
            .iter()
            .filter_map(|&gpu| confinement.gpus.get(gpu as usize))
            .sorted_by_key(|gpu| gpu.ordinal)
            .collect_vec();
        // An empty list hides every GPU, where a missing one would show them all.
        let ordinals = seen.iter().map(|gpu| gpu.ordinal).join(",");
        match confinement.vendor() {
            Vendor::Nvidia => {
                self.set("CUDA_VISIBLE_DEVICES", &ordinals);
                // This one is for container runtimes, whose daemons see all the node's devices.
                let uuids = seen.iter().map(|gpu| &gpu.uuid).join(",");
                let has_uuids = seen.iter().all(|gpu| !gpu.uuid.is_empty());
                self.set(
                    "NVIDIA_VISIBLE_DEVICES",
                    if has_uuids { uuids } else { ordinals },
                );
                // CUDA would otherwise put the fastest first.
                if confinement.has_unlike_gpus {
                    self.set("CUDA_DEVICE_ORDER", "PCI_BUS_ID");
                }
            }
            Vendor::Amd => {
                self.set("ROCR_VISIBLE_DEVICES", ordinals);
                // These choose among what the first has left.
                self.set_all(
                    &["HIP_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"],
                    (0..seen.len()).join(","),
                );
            }
            Vendor::Ascend => {
                self.set("ASCEND_RT_VISIBLE_DEVICES", ordinals);
                self.set("ASCEND_VISIBLE_DEVICES", own.iter().join(","));
            }
        }
    }
}

/// Like `2(x3),1`.
fn repeats(counts: impl Iterator<Item = u32>) -> String {
    let run = |(times, count)| {
        if times == 1 {
            format!("{count}")
        } else {
            format!("{count}(x{times})")
        }
    };
    counts.dedup_with_count().map(run).join(",")
}
