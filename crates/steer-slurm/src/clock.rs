//! The time of day.

use ebbtide_energy::{Duration, Time};

/// In whole seconds, as Slurm counts.
pub(crate) fn now() -> Time {
    Time::from_milliseconds(ebbtide_host::now()).floor(Duration::SECOND)
}
