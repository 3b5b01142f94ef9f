//! A grid event, as the scheduler is told of it.

use std::ops::Range;

use ebbtide_energy::{Duration, GridRecord, Rates, Time, Watts};

/// The queue that an event has built up is kept from making a new peak for as long again, or for this
/// long.
const LONGEST_RECOVERY: Duration = Duration::from_seconds(2 * 3600);
/// On real machines an event is answered this much early, so that its limit holds from its start.
const LEAD: Duration = Duration::from_seconds(15);
/// A real draw wavers, so the aim is this share below the limit.
const MARGIN: f64 = 0.02;

/// A limit that running jobs must keep too. Its watts are those at the nodes.
#[derive(Clone, Debug, PartialEq)]
pub struct Curtailment {
    /// When it holds.
    pub during: Range<Time>,
    /// The most that the nodes may draw.
    pub limit: Watts,
    /// What they drew before. For a while after its end, no start takes them past that.
    pub baseline: Watts,
}

impl Curtailment {
    /// For an event on real machines.
    pub fn answering(record: &GridRecord, rates: &Rates) -> Curtailment {
        Curtailment {
            during: record.start - LEAD..record.end,
            limit: rates.at_nodes(record.limit) * (1.0 - MARGIN),
            baseline: rates.at_nodes(record.baseline),
        }
    }

    /// The end of the while for which its baseline holds.
    pub fn recovered(&self) -> Time {
        self.during.end + (self.during.end - self.during.start).min(LONGEST_RECOVERY)
    }

    /// What no start may take the nodes past at that time.
    pub(crate) fn ceiling_at(&self, time: Time) -> Option<Watts> {
        let ceiling = match time < self.during.end {
            true => self.limit,
            false => self.limit.max(self.baseline),
        };
        (self.during.start..self.recovered())
            .contains(&time)
            .then_some(ceiling)
    }
}

/// The one with the lowest limit, of those that hold at `now`.
pub(crate) fn strictest(events: &[Curtailment], now: Time) -> Option<&Curtailment> {
    let holding = events.iter().filter(|event| event.during.contains(&now));
    holding.min_by(|one, other| one.limit.0.total_cmp(&other.limit.0))
}

/// When any of them next begins, ends or is recovered from.
pub(crate) fn next_change(events: &[Curtailment], now: Time) -> Time {
    let times = (events.iter()).flat_map(|own| [own.during.start, own.during.end, own.recovered()]);
    times
        .filter(|&time| time > now)
        .min()
        .unwrap_or(Time::NEVER)
}
