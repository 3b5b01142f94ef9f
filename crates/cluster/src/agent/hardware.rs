//! What this machine has.

use std::path::PathBuf;

use nix::unistd::{SysconfVar, sysconf};
use nvml_wrapper::Nvml;

use crate::protocol::{Hardware, Welcome};

/// The default has nothing, like a node that a machine only pretends to be.
#[derive(Default)]
pub(crate) struct Machine {
    cpus: u32,
    memory: u64,
    gpu_model: String,
    gpus: Vec<Gpu>,
    pub(super) nvml: Option<Nvml>,
    /// Where the kernel counts the processors' energy.
    pub(super) powercap: Option<PathBuf>,
}

#[derive(Clone)]
pub(super) struct Gpu {
    /// What CUDA is told. An index would shift when the other devices are hidden, and a UUID does not.
    pub(super) name: String,
    pub(super) device: Option<PathBuf>,
}

pub(super) fn cores() -> u32 {
    std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32)
}

impl Machine {
    pub(crate) fn detect() -> Machine {
        let [pages, page_size] = [SysconfVar::_PHYS_PAGES, SysconfVar::PAGE_SIZE]
            .map(|name| sysconf(name).ok().flatten().unwrap_or(0) as u64);
        let nvml = Nvml::init().ok();
        let devices: Vec<_> = nvml
            .iter()
            .flat_map(|nvml| {
                (0..nvml.device_count().unwrap_or(0)).map_while(|index| nvml.device_by_index(index).ok())
            })
            .collect();
        let gpu = |(index, device): (usize, &nvml_wrapper::Device)| Gpu {
            name: device.uuid().unwrap_or(index.to_string()),
            device: device.minor_number().ok().map(|minor| format!("/dev/nvidia{minor}").into()),
        };
        let gpus = devices.iter().enumerate().map(gpu).collect();
        let gpu_model = devices
            .first()
            .and_then(|device| device.name().ok())
            .unwrap_or_default()
            .to_lowercase()
            .replace(' ', "_");
        Machine {
            cpus: cores(),
            memory: (pages * page_size) >> 20 << 20,
            gpu_model,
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
            gpu_model: self.gpu_model.clone(),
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

    /// As many as the node is declared to have, and any others that it really has, which are then hidden.
    pub(super) fn gpus_for(&self, welcome: &Welcome) -> Vec<Gpu> {
        let declared = welcome.hardware.as_ref().map_or(0, |hardware| hardware.gpus) as usize;
        let gpu = |index: usize| match welcome.gpu_devices.get(index).map(PathBuf::from) {
            None => self.gpus.get(index).cloned().unwrap_or(Gpu { name: index.to_string(), device: None }),
            device => self
                .gpus
                .iter()
                .find(|gpu| gpu.device == device)
                .cloned()
                .unwrap_or(Gpu { name: index.to_string(), device }),
        };
        (0..declared.max(if welcome.gpu_devices.is_empty() { self.gpus.len() } else { 0 })).map(gpu).collect()
    }
}

/// If `who` cannot say, somebody may be there.
pub(super) async fn has_logins() -> bool {
    let output = tokio::process::Command::new("who").output().await;
    !output.is_ok_and(|output| output.status.success() && output.stdout.is_empty())
}
