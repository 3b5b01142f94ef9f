//! What this machine has.

use std::path::{Path, PathBuf};

use ebbtide_protocol::messages::{Anatomy, Hardware};
use nix::unistd::{SysconfVar, sysconf};
use nvml_wrapper::Nvml;

use crate::gpus::{self, Detected};
use crate::processors::Processors;

/// The default has nothing, like a node that a machine only pretends to be.
#[derive(Default)]
pub struct Machine {
    cpus: u32,
    memory: u64,
    /// In the order of their vendor's runtime.
    pub(crate) gpus: Vec<Detected>,
    pub(crate) nvml: Option<Nvml>,
    /// Where the kernel counts the processors' energy.
    pub(crate) powercap: Option<PathBuf>,
    /// Where it takes their frequencies.
    pub(crate) cpufreq: Option<PathBuf>,
}

pub(crate) fn cores() -> u32 {
    std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32)
}

impl Machine {
    /// Looks at the cores, memory and GPUs.
    pub fn detect() -> Machine {
        let [pages, page_size] = [SysconfVar::_PHYS_PAGES, SysconfVar::PAGE_SIZE]
            .map(|name| sysconf(name).ok().flatten().unwrap_or(0) as u64);
        let nvml = Nvml::init().ok();
        let mut gpus = nvml.as_ref().map(gpus::nvidia).unwrap_or_default();
        if gpus.is_empty() {
            gpus = gpus::amd(Path::new("/sys/class"));
        }
        Machine {
            cpus: cores(),
            memory: (pages * page_size) >> 20 << 20,
            gpus,
            nvml,
            powercap: Some("/sys/class/powercap".into()),
            cpufreq: Some("/sys/devices/system/cpu/cpufreq".into()),
        }
    }

    /// What it has, as the controller is told.
    pub fn hardware(&self) -> Hardware {
        Hardware {
            cpus: self.cpus,
            memory: self.memory,
            gpus: self.gpus.len() as u32,
            gpu_model: self
                .gpus
                .first()
                .map(|gpu| gpu.model.clone())
                .unwrap_or_default(),
        }
    }

    /// Logs a warning if the cluster file declares more than it has.
    pub fn warn_if_short_of(&self, declared: &Hardware) {
        for shortfall in self.shortfalls(declared) {
            tracing::warn!("{shortfall}; the file is taken as given");
        }
    }

    /// A sentence for each thing of which it has less than is `declared`.
    pub fn shortfalls(&self, declared: &Hardware) -> Vec<String> {
        let own = self.hardware();
        let amounts = [
            ("cores", own.cpus.into(), declared.cpus.into()),
            ("MiB", own.memory >> 20, declared.memory >> 20),
            ("GPUs", own.gpus.into(), declared.gpus.into()),
        ];
        let short = amounts
            .into_iter()
            .filter(|(_, has, declared)| has < declared);
        short
            .map(|(unit, has, declared)| {
                format!("the cluster file declares {declared} {unit}, but this machine has {has}")
            })
            .collect()
    }
}

/// The sockets of a machine that pretends to be several nodes are none of theirs.
pub(crate) fn anatomy(processors: &Processors, shares_host: bool) -> Anatomy {
    let disk = nix::sys::statvfs::statvfs(&std::env::temp_dir());
    let mut anatomy = Anatomy {
        temporary_disk: disk.map_or(0, |own| own.blocks() * own.fragment_size()),
        ..Anatomy::default()
    };
    if !shares_host {
        let sockets = processors.sockets().count();
        anatomy.sockets = sockets as u32;
        anatomy.cores_per_socket = processors.cores().count().div_ceil(sockets.max(1)) as u32;
        anatomy.threads_per_core = processors.cores().map(<[_]>::len).max().unwrap_or(1) as u32;
    }
    anatomy
}

/// If `who` cannot say, somebody may be there.
pub(crate) async fn has_logins() -> bool {
    let output = tokio::process::Command::new("who").output().await;
    !output.is_ok_and(|output| output.status.success() && output.stdout.is_empty())
}
