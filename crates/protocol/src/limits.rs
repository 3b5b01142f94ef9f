//! The sizes past which a request is refused.

/// Of a batch script.
pub const SCRIPT_BYTES: usize = 4 << 20;
/// Of the environment and the arguments together.
pub const ENVIRONMENT_BYTES: usize = 1 << 20;
/// Of all of a job's options together.
pub const OPTION_BYTES: usize = 1 << 20;
/// Of a reservation.
pub const RESERVATION_BYTES: usize = 64 << 10;
/// Of a request, which holds a script, an environment and options at most.
pub const REQUEST_BYTES: usize = 8 << 20;
/// Of a user's crontab.
pub const CRONTAB_BYTES: usize = 64 << 10;
