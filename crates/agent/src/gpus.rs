//! A node's GPUs, which go by three numberings: the node's own, as in the cluster file's
//! `gpu_devices`; that of the vendor's runtime; and the runtime's within a job, from which the
//! others are hidden.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use ebbtide_protocol::messages::{Vendor, VisibleGpu, Welcome};
use itertools::Itertools;
use nix::sys::stat::{major, minor};
use nvml_wrapper::Nvml;

use crate::processors::read_list;

/// A GPU that its driver has told of.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Detected {
    pub(crate) model: String,
    vendor: Vendor,
    pub(crate) uuid: String,
    device: Option<PathBuf>,
    near_cpus: Vec<u32>,
}

/// By the node's numbers. Any that the machine has beyond those that it is declared to have come
/// last, to be hidden.
#[derive(Default)]
pub(crate) struct Gpus {
    all: Vec<Gpu>,
    pub(crate) vendor: Vendor,
    pub(crate) are_unlike: bool,
}

struct Gpu {
    /// Its position among the detected ones.
    detected: Option<usize>,
    uuid: String,
    /// Its major and minor numbers.
    device: Option<(u32, u32)>,
    path: PathBuf,
    near_cpus: Vec<u32>,
}

fn model_name(product: &str) -> String {
    product.trim().to_lowercase().replace(' ', "_")
}

fn numbers_of(device: &Path) -> Option<(u32, u32)> {
    fs::metadata(device)
        .ok()
        .map(|device| (major(device.rdev()) as u32, minor(device.rdev()) as u32))
}

pub(crate) fn nvidia(nvml: &Nvml) -> Vec<Detected> {
    let devices =
        (0..nvml.device_count().unwrap_or(0)).map_while(|index| nvml.device_by_index(index).ok());
    let describe = |device: nvml_wrapper::Device| Detected {
        model: model_name(&device.name().unwrap_or_default()),
        vendor: Vendor::Nvidia,
        uuid: device.uuid().unwrap_or_default(),
        device: device
            .minor_number()
            .ok()
            .map(|minor| format!("/dev/nvidia{minor}").into()),
        near_cpus: device.pci_info().map_or(Vec::new(), |pci| {
            let address = format!("{:04x}:{:02x}:{:02x}.0", pci.domain, pci.bus, pci.device);
            read_list(
                &Path::new("/sys/bus/pci/devices")
                    .join(address)
                    .join("local_cpulist"),
            )
        }),
    };
    devices.map(describe).collect()
}

/// From the topology of AMD's kernel driver under `/sys/class`. ROCm goes through its nodes in the
/// same order.
pub(crate) fn amd(classes: &Path) -> Vec<Detected> {
    let nodes = (0..).map(|node| classes.join(format!("kfd/kfd/topology/nodes/{node}")));
    let describe = |node: PathBuf| {
        let properties = fs::read_to_string(node.join("properties")).ok()?;
        let property = |name: &str| {
            properties.lines().find_map(|line| {
                line.strip_prefix(name)?
                    .strip_prefix(' ')?
                    .parse::<u32>()
                    .ok()
            })
        };
        // The processors are nodes too, without SIMD units.
        if property("simd_count")? == 0 {
            return None;
        }
        let render = format!("renderD{}", property("drm_render_minor")?);
        let names = [
            classes
                .join("drm")
                .join(&render)
                .join("device/product_name"),
            node.join("name"),
        ];
        let mut names = names
            .iter()
            .filter_map(|file| Some(model_name(&fs::read_to_string(file).ok()?)));
        Some(Detected {
            model: names.find(|name| !name.is_empty()).unwrap_or_default(),
            vendor: Vendor::Amd,
            uuid: String::new(),
            near_cpus: read_list(
                &classes
                    .join("drm")
                    .join(&render)
                    .join("device/local_cpulist"),
            ),
            device: Some(Path::new("/dev/dri").join(render)),
        })
    };
    nodes
        .take_while(|node| node.exists())
        .filter_map(describe)
        .collect()
}

/// For GPUs that no driver has told of, by their device files and their model.
fn declared_vendor(devices: &[String], model: &str) -> Vendor {
    let model = model.to_lowercase();
    let has_device = |part: &str| devices.iter().any(|device| device.contains(part));
    let is_instinct = |word: &str| {
        word.strip_prefix("mi")
            .is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
    };
    let is_amds = |word: &str| ["amd", "instinct", "radeon"].contains(&word) || is_instinct(word);
    if has_device("/davinci") || model.contains("ascend") {
        Vendor::Ascend
    } else if has_device("/renderD") || model.split(['_', '-', ' ']).any(is_amds) {
        Vendor::Amd
    } else {
        Vendor::Nvidia
    }
}

impl Gpus {
    pub(crate) fn of(detected: &[Detected], welcome: &Welcome) -> Gpus {
        let hardware = welcome.hardware.clone().unwrap_or_default();
        let found = |position: usize| Gpu {
            detected: Some(position),
            uuid: detected[position].uuid.clone(),
            device: detected[position].device.as_deref().and_then(numbers_of),
            path: detected[position].device.clone().unwrap_or_default(),
            near_cpus: detected[position].near_cpus.clone(),
        };
        let unknown = |path: &str| {
            let device = numbers_of(Path::new(path));
            let near = |(major, minor)| {
                read_list(format!("/sys/dev/char/{major}:{minor}/device/local_cpulist").as_ref())
            };
            Gpu {
                detected: None,
                uuid: String::new(),
                device,
                path: path.into(),
                near_cpus: device.map(near).unwrap_or_default(),
            }
        };
        let listed = |path: &String| {
            let device = numbers_of(Path::new(path));
            let mut candidates = (0..detected.len()).map(found);
            candidates
                .find(|gpu| device.is_some() && gpu.device == device)
                .unwrap_or_else(|| unknown(path))
        };
        let mut all = welcome.gpu_devices.iter().map(listed).collect_vec();
        for position in 0..detected.len() {
            if all.iter().all(|gpu| gpu.detected != Some(position)) {
                all.push(found(position));
            }
        }
        all.resize_with(all.len().max(hardware.gpus as usize), || unknown(""));
        let declared = || declared_vendor(&welcome.gpu_devices, &hardware.gpu_model);
        Gpus {
            all,
            vendor: detected.first().map_or_else(declared, |gpu| gpu.vendor),
            are_unlike: !detected.iter().map(|gpu| &gpu.model).all_equal(),
        }
    }

    /// One that NVML does not know has an empty one.
    pub(crate) fn uuids(&self) -> impl Iterator<Item = &str> {
        self.all.iter().map(|gpu| gpu.uuid.as_str())
    }

    pub(crate) fn cpus_near(&self, own: &[u32]) -> Vec<u32> {
        let gpus = own.iter().filter_map(|&index| self.all.get(index as usize));
        gpus.flat_map(|gpu| &gpu.near_cpus)
            .copied()
            .unique()
            .collect()
    }

    /// The device numbers of all but these.
    pub(crate) fn others(&self, own: &[u32]) -> Vec<(u32, u32)> {
        (0..)
            .zip(&self.all)
            .filter(|(index, _)| !own.contains(index))
            .filter_map(|(_, gpu)| gpu.device)
            .collect()
    }

    /// Each as a job sees it that cannot open the `hidden` devices.
    pub(crate) fn as_seen(&self, hidden: &[(u32, u32)]) -> Vec<VisibleGpu> {
        let place = |index: usize| (self.all[index].detected.unwrap_or(usize::MAX), index);
        let is_visible = |index: usize| {
            self.all[index]
                .device
                .is_none_or(|device| !hidden.contains(&device))
        };
        let seen = |index: usize| {
            let before = (0..self.all.len())
                .filter(|&other| is_visible(other) && place(other) < place(index));
            VisibleGpu {
                ordinal: before.count() as u32,
                uuid: self.all[index].uuid.clone(),
                device: self.all[index].path.to_string_lossy().into(),
                near_cpus: self.all[index].near_cpus.clone(),
            }
        };
        (0..self.all.len()).map(seen).collect()
    }

    /// Takes a value for each detected GPU, and gives NaN for any other.
    pub(crate) fn in_node_order(&self, values: &[f64]) -> Vec<f64> {
        let value = |gpu: &Gpu| {
            gpu.detected
                .and_then(|position| values.get(position).copied())
        };
        self.all
            .iter()
            .map(|gpu| value(gpu).unwrap_or(f64::NAN))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use ebbtide_protocol::messages::Hardware;

    /// The driver finds null, zero and full in this order, and the cluster file lists only full and
    /// null.
    fn listed_in_another_order() -> Gpus {
        let detected = ["null", "zero", "full"].map(|name| Detected {
            model: "a100".into(),
            vendor: Vendor::Nvidia,
            uuid: name.into(),
            near_cpus: Vec::new(),
            device: Some(Path::new("/dev").join(name)),
        });
        let hardware = Some(Hardware {
            gpus: 2,
            ..Hardware::default()
        });
        let gpu_devices = vec!["/dev/full".into(), "/dev/null".into()];
        Gpus::of(
            &detected,
            &Welcome {
                hardware,
                gpu_devices,
                ..Welcome::default()
            },
        )
    }

    #[test]
    fn energy_goes_to_the_device_that_used_it() {
        assert_eq!(
            listed_in_another_order().in_node_order(&[1.0, 2.0, 3.0]),
            [3.0, 1.0, 2.0]
        );
    }

    #[test]
    fn devices_are_numbered_among_those_that_a_job_can_open() {
        let gpus = listed_in_another_order();
        let ordinals = |hidden: &[(u32, u32)]| {
            gpus.as_seen(hidden)
                .iter()
                .map(|gpu| gpu.ordinal)
                .collect_vec()
        };
        assert_eq!(ordinals(&[]), [2, 0, 1]);
        assert_eq!(ordinals(&gpus.others(&[0, 1]))[..2], [1, 0]);
        assert_eq!(ordinals(&gpus.others(&[0]))[0], 0);
    }

    #[test]
    fn amds_gpus_are_found_beside_its_processors() {
        let classes = tempfile::tempdir().unwrap();
        for (node, simd, minor) in [(0, 0, 0), (1, 416, 129), (2, 416, 128)] {
            let node = classes
                .path()
                .join(format!("kfd/kfd/topology/nodes/{node}"));
            fs::create_dir_all(&node).unwrap();
            let properties =
                format!("cpu_cores_count 0\nsimd_count {simd}\ndrm_render_minor {minor}\n");
            fs::write(node.join("properties"), properties).unwrap();
            fs::write(node.join("name"), "aldebaran\n").unwrap();
        }
        fs::create_dir_all(classes.path().join("drm/renderD129/device")).unwrap();
        fs::write(
            classes.path().join("drm/renderD129/device/product_name"),
            "Instinct MI210\n",
        )
        .unwrap();
        let found = amd(classes.path())
            .into_iter()
            .map(|gpu| (gpu.model, gpu.device.unwrap()))
            .collect_vec();
        let expected = [
            ("instinct_mi210", "/dev/dri/renderD129"),
            ("aldebaran", "/dev/dri/renderD128"),
        ];
        assert_eq!(
            found,
            expected.map(|(model, device)| (model.to_string(), PathBuf::from(device)))
        );
    }
}
