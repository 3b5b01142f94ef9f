//! Turns the speeds of jobs into the file that the nodes' helpers follow.

use std::collections::BTreeMap;

use ebbtide_core::NodeId;
use ebbtide_energy::{Duration, Speed, SpeedCurve, Time};
use ebbtide_formats::{DeviceSetting, NodeSettings, SpeedFile};

use crate::inventory::Inventory;
use crate::queue::Listed;

/// Three cycles at the longest interval. The helpers then put all back.
const LASTS: Duration = Duration::from_seconds(180);

/// A node's cores, and its GPUs, run as fast as the fastest of their jobs needs. `jobs` are those at
/// work.
pub(crate) fn file_of<'a>(
    now: Time,
    jobs: impl Iterator<Item = (&'a Listed, Speed)>,
    inventory: &Inventory,
) -> SpeedFile {
    let mut speeds: BTreeMap<NodeId, [Option<Speed>; 2]> = BTreeMap::new();
    for (job, speed) in jobs {
        for node in inventory.nodes(&job.nodes).nodes() {
            let [of_cores, of_gpus] = speeds.entry(node).or_default();
            if job.has_gpus() {
                *of_cores = Some(Speed::FULL);
                *of_gpus = Some(speed).max(*of_gpus);
            } else {
                *of_cores = Some(speed).max(*of_cores);
            }
        }
    }
    let setting = |curve: &SpeedCurve, speed: Option<Speed>| {
        speed
            .filter(|&own| own != Speed::FULL)
            .map(|own| DeviceSetting {
                setting: curve.setting_for(own),
                draw: curve.draw_at(own),
            })
    };
    let nodes = speeds.into_iter().map(|(node, [of_cores, of_gpus])| {
        let power = &inventory.cluster.groups[node as usize].power;
        let settings = NodeSettings {
            cores: setting(&power.cpu_curve, of_cores),
            gpus: setting(&power.gpu_curve, of_gpus),
        };
        (inventory.names[node as usize].clone(), settings)
    });
    SpeedFile {
        until: now + LASTS,
        nodes: nodes
            .filter(|(_, own)| *own != NodeSettings::default())
            .collect(),
    }
}
