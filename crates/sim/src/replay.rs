//! Puts a log, a cluster and prices together, and runs each policy on them.

use ebbtide_core::{Placement, Watts};
use ebbtide_formats::{ClusterFile, JobLog, PriceSeries};
use jiff::tz::TimeZone;
use rayon::prelude::*;

use crate::simulation::Simulation;
use crate::{Policy, ReplayError, Run, Settings, Step, Tariff, Workload};

/// All that the policies of a replay have in common.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Scenario {
    /// The jobs.
    pub workload: Workload,
    /// The cluster.
    pub site: ClusterFile,
    /// The cluster's zone.
    pub zone: TimeZone,
    /// Without it, electricity is free.
    pub tariff: Option<Tariff>,
    /// With the policies and placements filled in, each once.
    pub settings: Settings,
    /// By how many days the log was moved.
    pub days_moved: i64,
}

/// A scenario, and what each policy made of it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Replay {
    /// What was replayed. Its watts are the calibrated ones.
    pub scenario: Scenario,
    /// By placement, and within that by policy, in the order of the settings.
    pub runs: Vec<Run>,
    /// By what the watts were multiplied to match the metered energy.
    pub calibration: Option<f64>,
}

impl Scenario {
    /// Fits the log to the cluster, and checks that the prices can cover it.
    pub fn new(
        log: JobLog,
        site: ClusterFile,
        prices: Option<PriceSeries>,
        mut settings: Settings,
    ) -> Result<Scenario, ReplayError> {
        if settings.policies.is_empty() {
            settings.policies = vec![Policy::AlwaysOn, Policy::PowerDown];
            settings.policies.extend(prices.as_ref().map(|_| Policy::Planner));
        } else if prices.is_none() && settings.policies.contains(&Policy::Planner) {
            return Err(ReplayError::PlannerWithoutPrices);
        }
        if settings.placements.is_empty() {
            settings.placements.push(Placement::default());
        }
        (settings.policies, settings.placements) =
            (distinct(&settings.policies), distinct(&settings.placements));

        let zone = site.zone.clone().unwrap_or(TimeZone::UTC);
        let mut workload = Workload::new(log, &site, settings.default_limit);
        let days_moved = settings
            .start
            .filter(|_| !workload.jobs().is_empty())
            .map_or(0, |date| workload.move_to(date, &zone));
        let tariff = prices.map(|series| Tariff::new(series, settings.repeat_prices)).transpose()?;
        let soonest_end = workload.jobs().iter().map(|job| job.submit + job.run).max();
        if let Some((tariff, end)) = tariff.as_ref().zip(soonest_end).filter(|_| !settings.repeat_prices)
            && (workload.start() < tariff.series().start() || end > tariff.series().end())
        {
            return Err(tariff.not_covered("the log", workload.start(), end, &zone).into());
        }
        Ok(Scenario { workload, site, zone, tariff, settings, days_moved })
    }

    /// How many times [`Scenario::replay`] goes through the workload.
    pub fn run_count(&self) -> usize {
        self.settings.policies.len() * self.settings.placements.len()
            + usize::from(self.settings.metered_kwh.is_some())
    }

    /// Runs the policies in parallel, and shows `watch` every pass of each. Runs share nothing that
    /// changes, so the results do not depend on the number of threads.
    pub fn replay(mut self, watch: impl Fn(&Step) + Sync) -> Result<Replay, ReplayError> {
        let calibration =
            self.settings.metered_kwh.map(|metered| self.calibrate(metered, &watch)).transpose()?;
        let Settings { policies, placements, .. } = &self.settings;
        let choices: Vec<(Policy, Placement)> = placements
            .iter()
            .flat_map(|&placement| policies.iter().map(move |&policy| (policy, placement)))
            .collect();
        let run = |&(policy, placement): &(Policy, Placement)| {
            Simulation::new(&self, policy, placement).run(&watch)
        };
        // Collected whole, so that of several errors the first is always the one reported.
        let runs: Vec<_> = choices.par_iter().with_max_len(1).map(run).collect();
        Ok(Replay { runs: runs.into_iter().collect::<Result<_, _>>()?, scenario: self, calibration })
    }

    fn calibrate(&mut self, metered_kwh: f64, watch: &impl Fn(&Step)) -> Result<f64, ReplayError> {
        let always_on = Simulation::new(self, Policy::AlwaysOn, self.settings.placements[0]).run(watch)?;
        let factor = metered_kwh / always_on.ledger.total().kwh.total();
        if !factor.is_finite() {
            return Err(ReplayError::NothingToCalibrate);
        }
        for group in &mut self.site.cluster.groups {
            let Watts { busy, idle, off, per_gpu } = &mut group.watts;
            [busy, idle, off, per_gpu].into_iter().for_each(|watts| *watts *= factor);
        }
        Ok(factor)
    }
}

impl Replay {
    /// The run of this policy with this placement, if there was one.
    pub fn run(&self, policy: Policy, placement: Placement) -> Option<&Run> {
        self.runs.iter().find(|run| (run.policy, run.placement) == (policy, placement))
    }
}

fn distinct<T: Copy + PartialEq>(values: &[T]) -> Vec<T> {
    (0..values.len())
        .filter(|&index| !values[..index].contains(&values[index]))
        .map(|index| values[index])
        .collect()
}
