//! Runs each policy on a scenario.

use ebbtide_formats::{Placement, Policy};
use rayon::prelude::*;

use crate::results::Replay;
use crate::scenario::Scenario;
use crate::simulation::Simulation;
use crate::{Frontier, Pass, ReplayError, Settings};

impl Scenario {
    /// How many times [`Scenario::replay`] goes through the workload, at most.
    pub fn run_count(&self) -> usize {
        self.settings.policies.len() * self.settings.placements.len()
            + usize::from(self.settings.metered_kwh.is_some())
            + self.settings.frontier.map_or(0, |_| Frontier::RUNS)
    }

    /// Runs the policies in parallel, and shows `watch` every pass of each. Runs share nothing that
    /// changes, so the results do not depend on the number of threads.
    pub fn replay(self, watch: impl Fn(&Pass) + Sync) -> Result<Replay, ReplayError> {
        self.run_all(&watch)
    }

    /// It is not generic, so that it is compiled once, and with this crate's optimisation.
    fn run_all(mut self, watch: &(dyn Fn(&Pass) + Sync)) -> Result<Replay, ReplayError> {
        let calibration = self
            .settings
            .metered_kwh
            .map(|metered| self.calibrate(metered, watch))
            .transpose()?;
        let Settings {
            policies,
            placements,
            ..
        } = &self.settings;
        let choices: Vec<(Policy, Placement)> = placements
            .iter()
            .flat_map(|&placement| policies.iter().map(move |&policy| (policy, placement)))
            .collect();
        let run = |&(policy, placement): &(Policy, Placement)| {
            Simulation::new(&self, policy, placement).run(watch)
        };
        // Collected whole, so that of several errors the first is always the one reported.
        let runs: Vec<_> = choices.par_iter().with_max_len(1).map(run).collect();
        let mut replay = Replay {
            runs: runs.into_iter().collect::<Result<_, _>>()?,
            scenario: self,
            calibration,
            bound: None,
            frontier: None,
        };
        let Scenario {
            pricing, settings, ..
        } = &replay.scenario;
        let power_down = if settings.bound {
            replay.run(Policy::PowerDown, settings.placements[0])
        } else {
            None
        };
        replay.bound = pricing
            .as_ref()
            .zip(power_down)
            .map(|(pricing, run)| replay.scenario.bound(pricing, run, settings.max_delay));
        if let Some((most_wait, always_on)) = settings
            .frontier
            .zip(replay.run(Policy::AlwaysOn, settings.placements[0]))
        {
            replay.frontier = Some(Frontier::of(&replay, always_on, most_wait, watch));
        }
        Ok(replay)
    }

    fn calibrate(&mut self, metered_kwh: f64, watch: &dyn Fn(&Pass)) -> Result<f64, ReplayError> {
        let always_on =
            Simulation::new(self, Policy::AlwaysOn, self.settings.placements[0]).run(watch)?;
        let factor = metered_kwh / always_on.ledger.total().energy.total().kwh();
        if !factor.is_finite() {
            return Err(ReplayError::NothingToCalibrate);
        }
        for group in &mut self.site.cluster.groups {
            group.power = group.power.scaled(factor);
        }
        Ok(factor)
    }
}
