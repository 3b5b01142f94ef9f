//! What an association or a QoS has used: in all for its budgets, and with old use fading for its
//! fair share.

use ebbtide_energy::{Duration, Time};

use super::model::{Amounts, Measure};

/// The measures that are summed over time.
const MEASURES: usize = Measure::Nodes as usize + 1;

/// Seconds times each [`Measure`], in their order.
pub(super) type Used = [f64; MEASURES];

/// What the runs of an association or a QoS have used, in seconds times each [`Measure`].
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Usage {
    /// Since it was last reset.
    pub spent: Vec<f64>,
    /// The same with older use counting less.
    pub decayed: Vec<f64>,
    /// The time as of which it does.
    pub decayed_at: Time,
}

pub(super) fn used(held: Amounts, elapsed: Duration) -> Used {
    let amounts = [
        1.0,
        held.cpus as f64,
        (held.memory >> 20) as f64,
        held.gpus as f64 / 1000.0,
        held.nodes as f64,
    ];
    amounts.map(|amount| amount * elapsed.as_seconds())
}

impl Usage {
    pub(super) fn add(&mut self, used: Used, now: Time, half_life: Duration) {
        self.decayed = self.decayed_to(now, half_life).into();
        self.decayed_at = now;
        self.spent.resize(MEASURES, 0.0);
        for (measure, amount) in used.into_iter().enumerate() {
            self.decayed[measure] += amount;
            self.spent[measure] += amount;
        }
    }

    pub(super) fn decayed_to(&self, now: Time, half_life: Duration) -> Used {
        let age = (now - self.decayed_at).max(Duration::ZERO);
        let kept = (-age.as_seconds() / half_life.as_seconds()).exp2();
        std::array::from_fn(|measure| self.decayed.get(measure).map_or(0.0, |used| used * kept))
    }
}
