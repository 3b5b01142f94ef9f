//! Jobs that declare their run time, as those on rented nodes do.

use ebbtide_energy::Duration;

/// How a job's tasks must lie for it to run at full speed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Affinity {
    /// All on one node, as they talk to each other a lot.
    Together,
    /// Each on a node of its own, as they compete for its processors or memory.
    Apart,
}

impl Affinity {
    /// Whether `tasks` tasks on `nodes` nodes lie like that.
    pub fn is_met(self, tasks: u32, nodes: u32) -> bool {
        nodes == if self == Affinity::Together { 1 } else { tasks }
    }
}

/// What a job promises about its own run time. No limit cuts such a job short.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Declared {
    /// How long it runs at full speed.
    pub duration: Duration,
    /// Placed in any other way, it runs 30% longer.
    pub affinity: Affinity,
}

impl Declared {
    /// How long it runs with `tasks` tasks on `nodes` nodes.
    pub fn run_time(self, tasks: u32, nodes: u32) -> Duration {
        if self.affinity.is_met(tasks, nodes) {
            self.duration
        } else {
            self.longest()
        }
    }

    /// How long it runs when it is slowed down.
    pub fn longest(self) -> Duration {
        Duration::from_milliseconds(planned_run(self.duration).milliseconds() * 13 / 10)
    }

    /// The inverse of [`Declared::longest`].
    pub(crate) fn with_longest(longest: Duration, affinity: Affinity) -> Declared {
        Declared {
            duration: Duration::from_milliseconds((longest.milliseconds() * 10 + 12) / 13),
            affinity,
        }
    }
}

/// Jobs without a limit are planned to end a century after their start, and so after every job with
/// one. A job that they block then has no start time, but nodes still drain for it.
pub(crate) fn planned_run(limit: Duration) -> Duration {
    limit.min(Duration::DAY * 36_500)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_is_recovered_from_its_slowed_one() {
        for milliseconds in 1..100 {
            let declared = Declared {
                duration: Duration::from_milliseconds(milliseconds),
                affinity: Affinity::Apart,
            };
            assert_eq!(
                Declared::with_longest(declared.longest(), Affinity::Apart),
                declared
            );
        }
    }
}
