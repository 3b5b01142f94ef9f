//! Nodes, and what operators have arranged for them.

use std::collections::BTreeMap;
use std::ops::Range;

use ebbtide_energy::{Duration, Energy, Time};
use ebbtide_formats::PartitionState;

use super::calendar::Repeat;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Hardware {
    pub cpus: u32,
    /// In bytes, or 0 if it is not limited.
    pub memory: u64,
    pub gpus: u32,
    pub gpu_model: Option<String>,
}

/// What an agent has found of its machine. 0 is "not known".
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Anatomy {
    pub sockets: u32,
    pub cores_per_socket: u32,
    pub threads_per_core: u32,
    /// The size of the file system with the jobs' `TMPDIR`.
    pub temporary_disk: u64,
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
    pub anatomy: Anatomy,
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
    pub anatomy: Anatomy,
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
    pub repeat: Repeat,
    /// In which its time of day stays the same.
    pub zone: String,
}

/// What operators have arranged with `scontrol`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Arrangements {
    pub reservations: Vec<Reservation>,
    pub reservations_made: u32,
    /// These go before the cluster file's.
    pub partitions: BTreeMap<String, PartitionState>,
    /// By uid.
    pub crontabs: BTreeMap<u32, String>,
}

impl Service {
    /// As `sacctmgr show event` has it.
    pub fn name(self) -> &'static str {
        match self {
            Service::Up => "UP",
            Service::Drain => "DRAIN",
            Service::Down => "DOWN",
            Service::Lost => "DOWN*",
        }
    }
}

impl Reservation {
    /// When it is in force, from the present or next time on.
    pub(crate) fn times(&self) -> impl Iterator<Item = Range<Time>> {
        let next = |&start: &Time| self.repeat.after(start, &self.zone);
        let starts = std::iter::successors(Some(self.start), next);
        starts.map(|start| start..start + (self.end - self.start))
    }

    /// Whether the two are ever in force together. Every repetition comes round within a week.
    pub(crate) fn coincides_with(&self, other: &Reservation) -> bool {
        let horizon = self.start.max(other.start) + Duration::DAY * 8;
        let [mut own, mut others] = [self, other].map(|one| one.times().peekable());
        while let (Some(one), Some(another)) = (own.peek(), others.peek())
            && one.start.max(another.start) < horizon
        {
            if one.end <= another.start {
                own.next();
            } else if another.end <= one.start {
                others.next();
            } else {
                return true;
            }
        }
        false
    }
}

impl Arrangements {
    pub(crate) fn reservation(&self, name: &str) -> Option<&Reservation> {
        self.reservations.iter().find(|own| own.name == name)
    }
}
