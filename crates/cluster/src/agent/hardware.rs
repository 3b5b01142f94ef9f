//! What this machine has.

use std::path::{Path, PathBuf};

use nix::unistd::{SysconfVar, sysconf};
use nvml_wrapper::Nvml;

use super::gpus::{self, Detected};
use crate::protocol::Hardware;

/// The default has nothing, like a node that a machine only pretends to be.
#[derive(Default)]
pub(crate) struct Machine {
    cpus: u32,
    memory: u64,
    /// In the order of their vendor's runtime.
    pub(super) gpus: Vec<Detected>,
    pub(super) nvml: Option<Nvml>,
    /// Where the kernel counts the processors' energy.
    pub(super) powercap: Option<PathBuf>,
}

pub(super) fn cores() -> u32 {
    std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32)
}

impl Machine {
    pub(crate) fn detect() -> Machine {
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
        }
    }

    pub(crate) fn hardware(&self) -> Hardware {
        Hardware {
            cpus: self.cpus,
            memory: self.memory,
            gpus: self.gpus.len() as u32,
            gpu_model: self.gpus.first().map(|gpu| gpu.model.clone()).unwrap_or_default(),
        }
    }

    pub(crate) fn warn_if_short_of(&self, declared: &Hardware) {
        let own = self.hardware();
        let amounts = [
            ("cores", own.cpus.into(), declared.cpus.into()),
            ("MiB", own.memory >> 20, declared.memory >> 20),
            ("GPUs", own.gpus.into(), declared.gpus.into()),
        ];
        for (unit, has, declared) in amounts.into_iter().filter(|(_, has, declared)| has < declared) {
            tracing::warn!(
                "warning: the cluster file declares {declared} {unit}, but this machine has {has}; the file is taken as given"
            );
        }
    }
}

/// If `who` cannot say, somebody may be there.
pub(super) async fn has_logins() -> bool {
    let output = tokio::process::Command::new("who").output().await;
    !output.is_ok_and(|output| output.status.success() && output.stdout.is_empty())
}
