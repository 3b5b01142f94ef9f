//! What common hardware draws, for a site that has not measured its own.
//! `docs/reference/watts.md` gives the source of each figure.

use crate::power::PowerModel;
use crate::units::Watts;

/// A GPU in use draws about this share of its rated power, and an idle one this share.
const GPU_BUSY: f64 = 0.7;
const GPU_IDLE: f64 = 0.15;
/// The rated power of a GPU whose model is not known.
const UNKNOWN_GPU: f64 = 300.0;
/// Memory, fans, the network and the power supply add this share to the processors' rated power.
const REST_OF_NODE: f64 = 0.25;

/// Rated watts by part of the model's name. A name that contains another comes before it.
const GPUS: [(&str, f64); 31] = [
    ("b200", 1000.0),
    ("gh200", 700.0),
    ("h200", 700.0),
    ("h100pcie", 350.0),
    ("h100nvl", 400.0),
    ("h100", 700.0),
    ("a10080gbpcie", 300.0),
    ("a100pcie", 250.0),
    ("a100", 400.0),
    ("v100pcie", 250.0),
    ("v100", 300.0),
    ("p100", 250.0),
    ("l40s", 350.0),
    ("l40", 300.0),
    ("a6000", 300.0),
    ("a5000", 230.0),
    ("a4000", 140.0),
    ("a40", 300.0),
    ("a30", 165.0),
    ("a10", 150.0),
    ("4090", 450.0),
    ("3090", 350.0),
    ("2080", 250.0),
    ("1080", 250.0),
    ("mi300x", 750.0),
    ("mi250", 560.0),
    ("mi210", 300.0),
    ("mi100", 300.0),
    ("max1550", 600.0),
    ("l4", 72.0),
    ("t4", 70.0),
];

/// Each family, with the cores and the rated watts of a model that is common in clusters.
const PROCESSORS: [(&str, f64, f64); 11] = [
    ("rome", 64.0, 225.0),
    ("milan", 64.0, 280.0),
    ("genoa", 96.0, 360.0),
    ("turin", 128.0, 500.0),
    ("broadwell", 14.0, 120.0),
    ("skylake", 20.0, 150.0),
    ("cascadelake", 20.0, 150.0),
    ("icelake", 36.0, 250.0),
    ("sapphirerapids", 56.0, 350.0),
    ("emeraldrapids", 64.0, 350.0),
    ("knl", 64.0, 215.0),
];

/// Sites spell models with any case and punctuation.
fn plain(name: &str) -> String {
    let letters = name.chars().filter(char::is_ascii_alphanumeric);
    letters.collect::<String>().to_lowercase()
}

/// A model of GPU.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Gpu {
    rated: Watts,
}

impl Gpu {
    /// One with a name like `a100` or `NVIDIA-H100-80GB`. Any other stands for a common card.
    pub fn named(model: &str) -> Gpu {
        let model = plain(model);
        let known = GPUS.iter().find(|(part, _)| model.contains(part));
        Gpu {
            rated: Watts(known.map_or(UNKNOWN_GPU, |&(_, watts)| watts)),
        }
    }
}

/// A family of processors.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Processor {
    /// As [`Processor::names`] spells it.
    pub name: &'static str,
    per_core: Watts,
}

impl Processor {
    /// The family with a name like `genoa` or `Sapphire Rapids`.
    pub fn named(name: &str) -> Option<Processor> {
        let name = plain(name);
        let &(name, cores, watts) = PROCESSORS.iter().find(|(own, ..)| *own == name)?;
        Some(Processor {
            name,
            per_core: Watts(watts / cores),
        })
    }

    /// Those of all the families that are known.
    pub fn names() -> impl Iterator<Item = &'static str> {
        PROCESSORS.iter().map(|&(name, ..)| name)
    }

    /// A node with this many of its cores.
    pub fn node(self, cores: f64) -> PowerModel {
        let usual = PowerModel::default();
        usual.scaled(self.per_core * cores * (1.0 + REST_OF_NODE) / usual.busy)
    }
}

impl PowerModel {
    /// The same node with `count` GPUs in it.
    pub fn with_gpus(self, gpu: Gpu, count: f64) -> PowerModel {
        if count == 0.0 {
            return self;
        }
        let at_rest = gpu.rated * GPU_IDLE * count;
        PowerModel {
            busy: self.busy + at_rest,
            idle: self.idle + at_rest,
            per_gpu: gpu.rated * (GPU_BUSY - GPU_IDLE),
            ..self
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_model_is_found_by_its_own_name_and_as_sites_spell_it() {
        for (name, watts) in GPUS {
            assert_eq!(Gpu::named(name).rated, Watts(watts), "{name}");
        }
        let spelled = [
            "NVIDIA_A100-SXM4-80GB",
            "h100_pcie",
            "Tesla T4",
            "",
            "a100_3g.20gb",
        ];
        let rated = spelled.map(|name| Gpu::named(name).rated.0);
        assert_eq!(rated, [400.0, 350.0, 70.0, UNKNOWN_GPU, 400.0]);
    }
}
