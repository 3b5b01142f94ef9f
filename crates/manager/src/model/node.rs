//! Nodes, and what operators have arranged for them.

use std::collections::BTreeMap;

use ebbtide_energy::{Duration, Energy, Time};
use ebbtide_formats::PartitionState;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Hardware {
    pub cpus: u32,
    /// In bytes, or 0 if it is not limited.
    pub memory: u64,
    pub gpus: u32,
    pub gpu_model: Option<String>,
}

/// What is remembered of a machine.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeRecord {
    pub name: String,
    /// The SHA-256 of the one certificate that may speak for it, once it has joined.
    pub fingerprint: Option<Vec<u8>>,
    /// Set for a machine that the cluster file does not list. A login node's has no cores.
    pub joined_with: Option<Hardware>,
    /// The id of its boot, a space, and a number that lasts for as long as its journals do.
    pub incarnation: String,
    pub service: Service,
    pub reason: String,
    pub reason_by: String,
    pub reason_at: Option<Time>,
    pub is_off: bool,
    /// How often the controller has switched it on.
    pub boots: u64,
    /// Set by a restore, until the node is known to run nothing that the backup lacks.
    pub is_unchecked: bool,
    /// Whether it was the controller's host, or had logins, when it was last in touch.
    pub was_kept_on: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Service {
    #[default]
    Up,
    Drain,
    Down,
    /// Down until its agent is heard from.
    Lost,
}

/// What an agent that is in touch has said of its machine.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Link {
    /// Absent for one of several nodes that a machine pretends to be.
    pub host: Option<String>,
    /// What it can enforce, for people.
    pub isolation: String,
    pub has_logins: bool,
}

/// What a node's meters have counted since their last reading.
#[derive(Clone, Debug, PartialEq)]
pub struct Reading {
    pub duration: Duration,
    pub cpus: Option<Energy>,
    /// By the node's numbers for its GPUs.
    pub gpus: Vec<Option<Energy>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reservation {
    /// Chosen at random by the caller, so that a retry creates nothing twice.
    pub id: u64,
    /// One is made up if it is empty.
    pub name: String,
    pub start: Time,
    pub end: Time,
    /// A host list. If it is empty, `node_count` nodes of `partition` are chosen.
    pub nodes: String,
    pub node_count: u32,
    pub partition: Option<String>,
    pub users: Vec<String>,
    pub accounts: Vec<String>,
    pub is_maintenance: bool,
    pub ignores_jobs: bool,
}

/// What operators have arranged with `scontrol`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Arrangements {
    pub reservations: Vec<Reservation>,
    pub reservations_made: u32,
    /// These go before the cluster file's.
    pub partitions: BTreeMap<String, PartitionState>,
}

impl Arrangements {
    pub(crate) fn reservation(&self, name: &str) -> Option<&Reservation> {
        self.reservations.iter().find(|own| own.name == name)
    }
}
