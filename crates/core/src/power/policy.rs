//! What happens to a node without work.

use std::fmt;

use ebbtide_energy::Duration;

/// What happens to a node without work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum PowerPolicy {
    /// It stays on.
    #[default]
    AlwaysOn,
    /// It is switched off once it has been idle for this long.
    OffWhenIdle(Duration),
    /// It is on for as long as recent demand makes that worth while, and is woken ahead of a
    /// reservation.
    Adaptive,
}

impl PowerPolicy {
    /// The timeout, if it is a fixed one.
    pub fn timeout(self) -> Option<Duration> {
        if let PowerPolicy::OffWhenIdle(timeout) = self {
            Some(timeout)
        } else {
            None
        }
    }

    pub(crate) fn sleeps(self) -> bool {
        self != PowerPolicy::AlwaysOn
    }
}

/// As an idle timeout.
impl fmt::Display for PowerPolicy {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            PowerPolicy::AlwaysOn => formatter.write_str("never"),
            PowerPolicy::OffWhenIdle(timeout) => timeout.fmt(formatter),
            PowerPolicy::Adaptive => formatter.write_str("auto"),
        }
    }
}
