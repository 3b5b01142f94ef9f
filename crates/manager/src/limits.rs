//! The sizes past which a request is refused.

use ebbtide_energy::Duration;

/// Of a name, an account or the like.
pub const NAME_BYTES: usize = 1024;
/// The jobs that a submission waits for, counted once for each of its tasks.
pub const DEPENDENCIES: usize = 1_000_000;
/// Of a heterogeneous job.
pub const COMPONENTS: usize = 128;
/// The steps of one run of a job.
pub const STEPS: u32 = 40_000;
/// The steps of one job that run on a node at once. More wait for their turn.
pub const STEPS_AT_ONCE: usize = 1024;
/// Of the options, scripts and environments of one user's jobs that have not ended.
pub const USER_BYTES: u64 = 4 << 30;
/// A step's tasks on one node.
pub const TASKS_PER_NODE: u32 = 1024;
/// How often a job starts again after its node has failed.
pub const NODE_FAILURES: u32 = 20;
/// Of reservations.
pub const RESERVATIONS: usize = 1000;
/// Of the grid's events that are not over.
pub const EVENTS: usize = 100;
/// Of a time limit or a delay: ten years.
pub const LONGEST: Duration = Duration::from_seconds(3653 * 86_400);
/// How long a finished job can still be listed by `squeue`, and requeued.
pub const MIN_JOB_AGE: Duration = Duration::from_seconds(300);
/// That one job may name.
pub const PARTITIONS: usize = 64;
/// Of one job's mail.
pub const RECIPIENTS: usize = 16;
/// Of one user's crontab.
pub const CRONTAB_ENTRIES: usize = 100;
