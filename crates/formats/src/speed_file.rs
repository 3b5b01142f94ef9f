//! The file by which steering tells the nodes' helpers how far to hold their devices back.

use std::collections::BTreeMap;

use ebbtide_energy::Time;
use serde::{Deserialize, Serialize};

/// It is JSON. A node that it does not name runs at full speed.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct SpeedFile {
    /// When it lapses.
    pub until: Time,
    /// By Slurm's names.
    pub nodes: BTreeMap<String, NodeSettings>,
}

/// Each is set if it is held back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct NodeSettings {
    /// All its processors.
    pub cores: Option<DeviceSetting>,
    /// All its GPUs.
    pub gpus: Option<DeviceSetting>,
}

/// A point of a device's curve.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
pub struct DeviceSetting {
    /// The share of its usual frequency or power limit.
    pub setting: f64,
    /// The share of its usual draw which that gives.
    pub draw: f64,
}

impl SpeedFile {
    /// No cluster's is larger.
    pub const MOST_BYTES: u64 = 256 << 20;

    /// Fails with the cause.
    pub fn read(bytes: &[u8]) -> Result<SpeedFile, String> {
        let file: SpeedFile = serde_json::from_slice(bytes).map_err(|error| error.to_string())?;
        let devices = file
            .nodes
            .values()
            .flat_map(|own| [own.cores, own.gpus])
            .flatten();
        let mut shares = devices.flat_map(|own| [own.setting, own.draw]);
        match shares.find(|&share| share <= 0.0 || share > 1.0) {
            Some(share) => Err(format!("{share} is not a share above 0 and up to 1")),
            None => Ok(file),
        }
    }

    /// As it is stored.
    pub fn bytes(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("every key is text")
    }
}
