//! A job's cgroups, of version 1 or 2. They are made only beneath the agent's own, or beneath that
//! of its [keeper](crate::keeper).

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fmt, fs, io};

use ebbtide_protocol::authority::fingerprint;
use ebbtide_protocol::messages::{Confinement, Share, StepKey};
use itertools::Itertools;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use procfs::process::{MountInfo, Process};

use crate::gpus::Gpus;
use crate::{device_filter, freezer, keeper};

/// In version 2, a cgroup that limits its children holds no process itself. The daemons move down
/// to this.
const DAEMONS: &str = "ebbtide-daemons";
const PERIOD_MICROSECONDS: u64 = 100_000;
/// A job of one core may have this many processes and threads, unless that is over half of the
/// node's. Many libraries start a thread for each core of the machine.
const USUAL_PROCESSES: u64 = 4096;

/// A cgroup under which the agent may make others.
#[derive(Clone, PartialEq)]
struct Parent {
    path: PathBuf,
    is_unified: bool,
}

impl Parent {
    /// The file by which a task enters. Moving one thread takes no global lock, and a task has only
    /// one at that point.
    fn entrance(&self) -> &'static str {
        if self.is_unified {
            "cgroup.procs"
        } else {
            "tasks"
        }
    }
}

pub(crate) struct Cgroups {
    /// Agents that share a machine keep apart by this.
    prefix: String,
    cpu: Option<Parent>,
    cpuset: Option<Parent>,
    memory: Option<Parent>,
    devices: Option<Parent>,
    pids: Option<Parent>,
    freezer: Option<Parent>,
    cores: u32,
}

impl Cgroups {
    pub(crate) fn open(node: &str, state: &Path) -> Cgroups {
        let tag = hex::encode(&fingerprint(state.as_os_str().as_encoded_bytes())[..4]);
        let prefix = format!("ebbtide-{node}-{tag}");
        let keeper = keeper::find(state);
        let base = |controller: &str| match &keeper {
            Some(keeper) => cgroup_of(keeper, controller),
            None => own_cgroup(controller),
        };
        let unified = match &keeper {
            Some(_) => base("").map(above_daemons),
            None => claim_unified(),
        };
        let unified = unified.map(|path| Parent {
            path,
            is_unified: true,
        });
        let enabled = unified
            .as_ref()
            .and_then(|parent| fs::read_to_string(parent.path.join("cgroup.subtree_control")).ok())
            .unwrap_or_default();
        let parent = |controller: &str| {
            // Devices are filtered by a program in version 2, which only root may load.
            let is_enabled = match controller {
                "devices" => nix::unistd::geteuid().is_root(),
                "freezer" => true,
                _ => enabled.split_whitespace().contains(&controller),
            };
            let parent = match base(controller) {
                Some(path) => Parent {
                    path,
                    is_unified: false,
                },
                None if is_enabled => unified.clone()?,
                None => return None,
            };
            let probe = parent.path.join(&prefix);
            make(&probe)
                .and_then(|_| fs::remove_dir(probe))
                .is_ok()
                .then_some(parent)
        };
        let [cpu, cpuset, memory, devices, pids, freezer] =
            ["cpu", "cpuset", "memory", "devices", "pids", "freezer"].map(parent);
        let cgroups = Cgroups {
            cpu,
            cpuset,
            memory,
            devices,
            pids,
            freezer,
            prefix,
            cores: crate::hardware::cores(),
        };
        if cgroups.cpu.is_none() || cgroups.memory.is_none() {
            tracing::warn!("{node} has {cgroups}");
        }
        cgroups
    }

    fn directory(&self, parent: &Parent, key: StepKey) -> PathBuf {
        parent
            .path
            .join(format!("{}-job-{}.{}", self.prefix, key.job, key.run))
    }

    pub(crate) fn directories(&self, key: StepKey) -> Vec<PathBuf> {
        [
            &self.freezer,
            &self.cpu,
            &self.cpuset,
            &self.memory,
            &self.devices,
            &self.pids,
        ]
        .into_iter()
        .flatten()
        .map(|parent| self.directory(parent, key))
        .collect()
    }

    /// Each step has its own, so that one can be ended while the others stay frozen.
    fn freezer_of(&self, key: StepKey) -> Option<(PathBuf, &Parent)> {
        let parent = self.freezer.as_ref()?;
        Some((self.step_directory(parent, key), parent))
    }

    fn step_directory(&self, parent: &Parent, key: StepKey) -> PathBuf {
        self.directory(parent, key)
            .join(format!("step-{}", key.step))
    }

    pub(crate) fn has_cpusets(&self) -> bool {
        self.cpuset.is_some()
    }

    /// Keeps the job to `of_job` and, within that, the step to `of_step`. Without cpusets, only
    /// their affinity does, which they can change.
    pub(crate) fn add_cpuset(
        &self,
        key: StepKey,
        of_job: &[u32],
        of_step: &[u32],
        confinement: &mut Confinement,
    ) -> io::Result<()> {
        let Some(parent) = &self.cpuset else {
            return Ok(());
        };
        let job = self.directory(parent, key);
        let step = self.step_directory(parent, key);
        let keep_to = |directory: &Path, cpus: &[u32]| {
            fs::write(directory.join("cpuset.cpus"), cpus.iter().join(","))?;
            // Version 1 lets no task into a cpuset without memory nodes.
            match parent.is_unified {
                true => Ok(()),
                false => fs::write(
                    directory.join("cpuset.mems"),
                    fs::read(parent.path.join("cpuset.mems"))?,
                ),
            }
        };
        let entrance = |directory: &Path| {
            directory
                .join(parent.entrance())
                .to_string_lossy()
                .into_owned()
        };
        make(&job)?;
        keep_to(&job, of_job)?;
        // In version 2, a cgroup with processes cannot give its children a cpuset.
        let may_nest = match parent.is_unified {
            true => fs::read(job.join("cgroup.procs"))?.is_empty(),
            false => of_step != of_job,
        };
        if !may_nest {
            confinement.cgroup_files.push(entrance(&job));
            return Ok(());
        }
        if parent.is_unified {
            fs::write(job.join("cgroup.subtree_control"), "+cpuset")?;
            confinement
                .cgroup_files
                .retain(|file| *file != entrance(&job));
        }
        make(&step)?;
        keep_to(&step, of_step)?;
        confinement.cgroup_files.push(entrance(&step));
        Ok(())
    }

    /// Without a freezer, the step is paused by signals.
    pub(crate) fn add_freezer(
        &self,
        key: StepKey,
        confinement: &mut Confinement,
    ) -> io::Result<()> {
        if let Some((directory, parent)) = self.freezer_of(key) {
            fs::create_dir_all(&directory)?;
            let file = |name| directory.join(name).to_string_lossy().into_owned();
            confinement.cgroup_files.push(file(parent.entrance()));
            confinement.freezer_file = file(freezer::switch_name(parent.is_unified));
        }
        Ok(())
    }

    /// For a step whose supervisor has gone. Version 1 lets no frozen process die.
    pub(crate) fn remove_step(&self, key: StepKey) {
        if let Some((directory, parent)) = self.freezer_of(key)
            && freezer::set(
                &directory.join(freezer::switch_name(parent.is_unified)),
                false,
            )
            .is_ok()
        {
            clear(&directory);
        }
        if let Some(parent) = &self.cpuset {
            clear(&self.step_directory(parent, key));
        }
    }

    /// How many processes and threads a job may have that holds `cpus` of the node's `cores`. The
    /// jobs of a full node leave a quarter to the rest of the system.
    fn most_processes(&self, cpus: u32, cores: u32) -> u64 {
        let own = self
            .pids
            .as_ref()
            .map(|parent| parent.path.clone())
            .or_else(|| own_cgroup("pids"))
            .or_else(|| own_cgroup(""));
        let of_cgroups = own
            .iter()
            .flat_map(|path| path.ancestors())
            .map(|path| path.join("pids.max"));
        let files = of_cgroups
            .chain(["/proc/sys/kernel/pid_max", "/proc/sys/kernel/threads-max"].map(PathBuf::from));
        let limits =
            files.filter_map(|file| fs::read_to_string(file).ok()?.trim().parse::<u64>().ok());
        let all = limits.min().unwrap_or(2 * USUAL_PROCESSES);
        let by_cores = all * 3 / 4 * u64::from(cpus) / u64::from(cores.max(cpus).max(1));
        by_cores.max(USUAL_PROCESSES.min(all / 2))
    }

    /// Makes the job's cgroups unless an earlier step has. `cores` are those that the node is
    /// declared to have. A job that has CPUs of its own needs no quota of time.
    pub(crate) fn prepare(
        &self,
        key: StepKey,
        share: &Share,
        cores: u32,
        needs_quota: bool,
        gpus: &Gpus,
    ) -> io::Result<Confinement> {
        let hidden = if self.devices.is_some() {
            gpus.others(&share.gpus)
        } else {
            Vec::new()
        };
        let memory = if share.memory > 0 {
            self.memory.as_ref()
        } else {
            None
        };
        let devices = if !hidden.is_empty() {
            self.devices.as_ref()
        } else {
            None
        };
        let mut entrances = Vec::new();
        for parent in [self.cpu.as_ref(), memory, devices, self.pids.as_ref()]
            .into_iter()
            .flatten()
            .dedup()
        {
            let directory = self.directory(parent, key);
            make(&directory)?;
            let set = |file: &str, value: String| fs::write(directory.join(file), value);
            if Some(parent) == self.cpu.as_ref() && needs_quota && share.cpus < self.cores {
                let quota = u64::from(share.cpus) * PERIOD_MICROSECONDS;
                // Version 1 refuses a quota above the agent's own, which then holds instead.
                let _ = set(
                    if parent.is_unified {
                        "cpu.max"
                    } else {
                        "cpu.cfs_quota_us"
                    },
                    quota.to_string(),
                );
            }
            if Some(parent) == memory {
                let (limit, swap) = match parent.is_unified {
                    true => ("memory.max", ("memory.swap.max", 0)),
                    false => (
                        "memory.limit_in_bytes",
                        ("memory.memsw.limit_in_bytes", share.memory),
                    ),
                };
                set(limit, share.memory.to_string())?;
                // The file is missing where swap is not accounted.
                let _ = set(swap.0, swap.1.to_string());
            }
            if Some(parent) == self.pids.as_ref() {
                set(
                    "pids.max",
                    self.most_processes(share.cpus, cores).to_string(),
                )?;
            }
            match devices.filter(|&devices| devices == parent) {
                Some(Parent {
                    is_unified: true, ..
                }) => device_filter::deny(&directory, &hidden)?,
                Some(_) => hidden.iter().try_for_each(|(major, minor)| {
                    set("devices.deny", format!("c {major}:{minor} rwm"))
                })?,
                None => {}
            }
            entrances.push(
                directory
                    .join(parent.entrance())
                    .to_string_lossy()
                    .into_owned(),
            );
        }
        let oom_file = memory.map(|parent| {
            self.directory(parent, key).join(if parent.is_unified {
                "memory.events"
            } else {
                "memory.oom_control"
            })
        });
        let pids_file = self
            .pids
            .as_ref()
            .map(|parent| self.directory(parent, key).join("pids.events"));
        Ok(Confinement {
            cgroup_files: entrances,
            oom_file: oom_file.unwrap_or_default().to_string_lossy().into(),
            // The kernel's other limit counts all the user's processes, so it is that of a whole
            // node.
            most_processes: if pids_file.is_none() {
                self.most_processes(cores, cores)
            } else {
                0
            },
            pids_file: pids_file.unwrap_or_default().to_string_lossy().into(),
            gpus: gpus.as_seen(&hidden),
            ..Confinement::default()
        })
    }
}

impl fmt::Display for Cgroups {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let all = [
            ("cpu", &self.cpu),
            ("memory", &self.memory),
            ("devices", &self.devices),
            ("processes", &self.pids),
        ];
        let names = |wanted: bool| {
            all.iter()
                .filter(|(_, parent)| parent.is_some() == wanted)
                .map(|(name, _)| name)
                .join(", ")
        };
        match (names(true).as_str(), names(false).as_str()) {
            ("", _) => write!(
                formatter,
                "process groups and no cgroups, so limits are not enforced"
            ),
            (enforced, "") => write!(formatter, "cgroups for {enforced}"),
            (enforced, others) => {
                write!(
                    formatter,
                    "cgroups for {enforced}; limits are not enforced for {others}"
                )
            }
        }
    }
}

fn make(directory: &Path) -> io::Result<()> {
    fs::create_dir(directory).or_else(|error| {
        if error.kind() == io::ErrorKind::AlreadyExists {
            Ok(())
        } else {
            Err(error)
        }
    })
}

/// The agent's own cgroup for a controller of version 1 or, for none, that of version 2.
pub(crate) fn own_cgroup(controller: &str) -> Option<PathBuf> {
    cgroup_of(&Process::myself().ok()?, controller)
}

fn cgroup_of(process: &Process, controller: &str) -> Option<PathBuf> {
    let is_unified = controller.is_empty();
    let own = process
        .cgroups()
        .ok()?
        .0
        .into_iter()
        .find(|cgroup| match is_unified {
            true => cgroup.hierarchy == 0,
            false => cgroup.controllers.iter().any(|own| own == controller),
        })?;
    let has_it = |mount: &MountInfo| match is_unified {
        true => mount.fs_type == "cgroup2",
        false => mount.fs_type == "cgroup" && mount.super_options.contains_key(controller),
    };
    let mut mounts = process.mountinfo().ok()?.into_iter().filter(has_it);
    mounts.find_map(|mount| {
        let beneath = Path::new(&own.pathname).strip_prefix(&mount.root).ok()?;
        Some(mount.mount_point.join(beneath))
    })
}

fn above_daemons(mut path: PathBuf) -> PathBuf {
    if path.ends_with(DAEMONS) {
        path.pop();
    }
    path
}

/// The cgroup of version 2 under which jobs go. Its controllers are enabled if it is this process's
/// alone, as under systemd with `Delegate=yes`.
pub fn claim_unified() -> Option<PathBuf> {
    let base = above_daemons(own_cgroup("")?);
    let read = |file: &str| fs::read_to_string(base.join(file)).unwrap_or_default();
    let offered = ["cpu", "cpuset", "memory", "pids"]
        .into_iter()
        .filter(|controller| {
            read("cgroup.controllers")
                .split_whitespace()
                .contains(controller)
        })
        .collect_vec();
    if !offered.is_empty() && read("cgroup.procs").trim() == std::process::id().to_string() {
        make(&base.join(DAEMONS))
            .and_then(|()| fs::write(base.join(DAEMONS).join("cgroup.procs"), "0"))
            .ok()?;
    }
    if read("cgroup.procs").is_empty() {
        for controller in offered.into_iter() {
            let _ = fs::write(
                base.join("cgroup.subtree_control"),
                format!("+{controller}"),
            );
        }
    }
    Some(base)
}

/// Removes a job's cgroup. Any process in it has outlived a supervisor that was killed.
pub(crate) fn clear(directory: &Path) {
    for _ in 0..100 {
        if !fs::remove_dir(directory)
            .is_err_and(|error| error.kind() == io::ErrorKind::ResourceBusy)
        {
            return;
        }
        let processes = fs::read_to_string(directory.join("cgroup.procs")).unwrap_or_default();
        for process in processes
            .lines()
            .filter_map(|line| line.parse().ok())
            .filter(|&process| process > 0)
        {
            let _ = kill(Pid::from_raw(process), Signal::SIGKILL);
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    tracing::warn!(
        "{} still has processes that SIGKILL does not end",
        directory.display()
    );
}
