//! The sizes past which a request is refused.

/// Of a batch script.
pub const SCRIPT_BYTES: usize = 4 << 20;
/// Of the environment and the arguments together.
pub const ENVIRONMENT_BYTES: usize = 1 << 20;
/// Of all of a job's options together.
pub const OPTION_BYTES: usize = 1 << 20;
/// Of a name, an account or the like.
pub const NAME_BYTES: usize = 1024;
/// The tasks of one array.
pub const ARRAY_TASKS: u64 = 100_000;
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
/// Of a request, which holds a script, an environment and options at most.
pub const REQUEST_BYTES: usize = 8 << 20;
