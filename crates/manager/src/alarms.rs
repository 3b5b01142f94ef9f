//! What is due when.

use std::collections::BTreeSet;

use ebbtide_core::NodeId;
use ebbtide_energy::Time;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Alarm {
    Job(u64),
    Node(NodeId),
    Stray(u64),
    Reservations,
    Meter,
    Grid,
}

/// One that rings without need does no harm.
#[derive(Default)]
pub(crate) struct Alarms(BTreeSet<(Time, Alarm)>);

impl Alarms {
    pub(crate) fn set(&mut self, time: Time, alarm: Alarm) {
        self.0.insert((time, alarm));
    }

    pub(crate) fn cancel(&mut self, time: Time, alarm: Alarm) {
        self.0.remove(&(time, alarm));
    }

    /// For when nodes get other ids.
    pub(crate) fn cancel_those_of_nodes(&mut self) {
        self.0.retain(|(_, alarm)| !matches!(alarm, Alarm::Node(_)));
    }

    pub(crate) fn next(&self) -> Time {
        self.0.first().map_or(Time::NEVER, |&(time, _)| time)
    }

    pub(crate) fn take_due(&mut self, now: Time) -> Option<Alarm> {
        if self.next() > now {
            return None;
        }
        self.0.pop_first().map(|(_, alarm)| alarm)
    }
}
