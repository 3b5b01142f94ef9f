//! A job that was accepted, and perhaps placed, before the scheduler heard of it.

use ebbtide_energy::Time;

use crate::{Devices, NodeId, Obstacle, Rejection};

/// What has become of a job so far.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Existing {
    /// When it was submitted.
    pub submitted: Time,
    /// When it last started, if it runs.
    pub started: Time,
    /// Its tasks that are on nodes. The rest of each group's count wait.
    pub residents: Vec<Resident>,
    /// For some groups, how many further tasks have succeeded. They count towards the minimum.
    pub succeeded: Vec<(u16, u32)>,
    /// Since when it has run below its minimum. `None` stands for now.
    pub below_minimum_since: Option<Time>,
    /// Whether it has been evicted, and so may start no task until its leaving ones have stopped.
    pub is_being_evicted: bool,
}

/// Like tasks on one node.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Resident {
    /// A position in [`Job::groups`](crate::Job::groups).
    pub group: u16,
    /// Where they are.
    pub node: NodeId,
    /// How many there are.
    pub tasks: u32,
    /// The GPUs of which each has a share.
    pub devices: Devices,
    /// Whether they are on their way out. Then they are not part of their group's count.
    pub leaving: bool,
}

/// Why a job cannot be as it is said to be. Positions are in [`Existing::residents`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AdoptionError {
    /// The job itself is at fault.
    #[error(transparent)]
    Rejected(#[from] Rejection),
    /// These tasks are not in the job, or their node is not in its partition.
    #[error("it has tasks that are not in its groups, or not in its partition")]
    Foreign(usize),
    /// These tasks do not name as many GPUs as they share, or name one that their node lacks.
    #[error("it has tasks that do not name the GPUs that they share")]
    WrongDevices(usize),
    /// These tasks do not fit on their node beside those adopted before.
    #[error("it has tasks that overfill their node")]
    Overfilled(usize, Obstacle),
}
