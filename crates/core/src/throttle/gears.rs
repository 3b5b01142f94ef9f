//! What one job saves at each speed.

use ebbtide_energy::{Slowing, Speed};

/// Watts are plain numbers here, as in the planner.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Gears(pub(crate) Slowing);

impl Gears {
    pub(crate) fn saved_at(&self, speed: Speed) -> f64 {
        self.0.saved_at(speed).0
    }

    /// From full speed down to `least`, each with what it saves.
    pub(crate) fn points(&self, least: Speed) -> impl Iterator<Item = (Speed, f64)> {
        let speeds = self.0.curve.speeds(least).into_iter();
        speeds.map(|speed| (speed, self.saved_at(speed)))
    }

    /// The fastest of those whose `cost`, from the speed and the watts saved, is least.
    pub(crate) fn best(&self, least: Speed, cost: impl Fn(Speed, f64) -> f64) -> Speed {
        let costs = self
            .points(least)
            .map(|(speed, saved)| (cost(speed, saved), speed));
        let best = costs.min_by(|one, other| one.0.total_cmp(&other.0));
        best.map_or(Speed::FULL, |(_, speed)| speed)
    }

    /// The speed at which a job of this full draw uses the least energy in all.
    pub(crate) fn thriftiest(&self, least: Speed, watts: f64) -> Speed {
        self.best(least, |speed, saved| (watts - saved) / speed.share())
    }
}
