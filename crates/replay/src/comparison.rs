//! What one policy saves against another, and what that costs in waiting.

use std::ops::Range;

use ebbtide_energy::{Duration, Emissions, Energy, Ledger, Money, Quantity, Sums, Time};
use ebbtide_formats::{LoggedJob, Policy};
use ebbtide_sim::Service;

use crate::{Replay, Run, Waits};

/// The warm-up lasts as long as the jobs that do this share of the work, at most. By then nearly
/// all work that was running before the log began would have ended.
const WARM_UP_WORK_SHARE: f64 = 0.9;
/// Less than this between the warm-up and the drain says nothing about prices with a daily rhythm.
const SHORTEST_STEADY_PERIOD: Duration = Duration::DAY;

/// A way to save.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Lever {
    /// `power-down` against `always-on`.
    SwitchOff,
    /// `planner` against `power-down`.
    Shift,
    /// `planner` against `always-on`.
    Both,
    /// A learned policy against `power-down`.
    Learned,
}

/// The difference between two runs with the same placement. A loss is a negative saving.
#[derive(Clone, Debug)]
pub struct Saving<'a> {
    /// What was changed.
    pub lever: Lever,
    /// The run without the change.
    pub before: &'a Run,
    /// The run with it.
    pub after: &'a Run,
    /// The money saved.
    pub cost: Money,
    /// That as a share of the cost before, unless nothing cost anything.
    pub cost_share: Option<f64>,
    /// The energy saved.
    pub energy: Energy,
    /// That as a share of the energy before.
    pub energy_share: Option<f64>,
    /// The emissions saved.
    pub emissions: Emissions,
    /// That as a share of the emissions before, unless none were counted.
    pub emissions_share: Option<f64>,
    /// How much later jobs start.
    pub added_waits: Waits,
    /// Absent if the log is too short to have a steady period.
    pub steady: Option<SteadySaving>,
}

/// A saving without the warm-up and the final drain.
///
/// Runs may do different amounts of work in that period. The run with the change is charged for any
/// that it does less, at its own mean rate, so work that is pushed past the end saves nothing.
#[derive(Clone, Debug)]
pub struct SteadySaving {
    /// The money saved.
    pub cost: Money,
    /// That as a share of the cost before.
    pub cost_share: Option<f64>,
    /// The share of the energy that is saved.
    pub energy_share: Option<f64>,
    /// For the jobs submitted in the period.
    pub added_waits: Waits,
}

impl Replay {
    /// Every saving for which both policies ran, by placement.
    pub fn savings(&self) -> Vec<Saving<'_>> {
        let levers = [
            (Lever::SwitchOff, Policy::AlwaysOn, Policy::PowerDown),
            (Lever::Shift, Policy::PowerDown, Policy::Planner),
            (Lever::Both, Policy::AlwaysOn, Policy::Planner),
            (Lever::Learned, Policy::PowerDown, Policy::Learned),
        ];
        let pairs = self
            .scenario
            .settings
            .placements
            .iter()
            .flat_map(|&placement| {
                levers
                    .into_iter()
                    .filter_map(move |(lever, before, after)| {
                        Some((
                            lever,
                            self.run(before, placement)?,
                            self.run(after, placement)?,
                        ))
                    })
            });
        let period = std::cell::LazyCell::new(|| self.steady_period());
        pairs
            .map(|(lever, before, after)| self.saving(lever, before, after, period.as_ref()))
            .collect()
    }

    /// From the end of the warm-up to the last submission. Before it, the jobs that were running
    /// when the log began are missing; after it, those that came when the log had ended.
    pub fn steady_period(&self) -> Option<Range<Time>> {
        let workload = &self.scenario.workload;
        let first = workload.start();
        let last = workload.jobs().last()?.submit;
        let mut runs: Vec<(Duration, u64)> = workload
            .jobs()
            .iter()
            .map(|job| (job.run, job.millicores()))
            .collect();
        runs.sort_unstable();
        let mut left = WARM_UP_WORK_SHARE * workload.core_hours();
        let (warm_up, _) = runs.into_iter().find(|&(run, millicores)| {
            left -= run.as_hours() * millicores as f64 / 1000.0;
            left <= 0.0
        })?;
        // An export has no job that ended before it begins, so any earlier submissions are
        // stragglers.
        let warm = (first + warm_up).max(workload.first_logged_end);
        let period = (warm + Ledger::PERIOD).floor(Ledger::PERIOD)..last.floor(Ledger::PERIOD);
        (period.end - period.start >= SHORTEST_STEADY_PERIOD).then_some(period)
    }

    fn saving<'a>(
        &self,
        lever: Lever,
        before: &'a Run,
        after: &'a Run,
        period: Option<&Range<Time>>,
    ) -> Saving<'a> {
        let old = before.ledger.total();
        let new = after.ledger.total();
        Saving {
            lever,
            before,
            after,
            cost: old.cost() - new.cost(),
            cost_share: share_saved(old.cost(), new.cost()),
            energy: old.energy.total() - new.energy.total(),
            energy_share: share_saved(old.energy.total(), new.energy.total()),
            emissions: old.emissions - new.emissions,
            emissions_share: share_saved(old.emissions, new.emissions),
            added_waits: self.waits_between(before, after, |_| true),
            steady: period.and_then(|period| self.steady_saving(before, after, period)),
        }
    }

    fn steady_saving(
        &self,
        before: &Run,
        after: &Run,
        period: &Range<Time>,
    ) -> Option<SteadySaving> {
        let with_work = |run: &Run| {
            Some(run.ledger.between(period)).filter(|account: &Sums| account.core_hours > 0.0)
        };
        let old = with_work(before)?;
        let new = with_work(after)?;
        // What the cluster would draw with every node off does not grow with the work, nor does its
        // peak.
        let site = &self.scenario.site;
        let floor = site
            .rates
            .metered(site.cluster.watts(|group| group.power.off))
            .for_hours(new.hours);
        let floor_cost = floor * new.mean_price() + new.demand;
        let for_same_work = old.core_hours / new.core_hours;
        let cost = floor_cost + (new.cost() - floor_cost) * for_same_work;
        let energy = floor + (new.energy.total() - floor) * for_same_work;
        Some(SteadySaving {
            cost: old.cost() - cost,
            cost_share: share_saved(old.cost(), cost),
            energy_share: share_saved(old.energy.total(), energy),
            added_waits: self.waits_between(before, after, |job| period.contains(&job.submit)),
        })
    }
}

/// Against the size of `before`, so that a lower bill is a saving even when prices are negative.
pub(crate) fn share_saved<T: Quantity>(before: T, after: T) -> Option<f64> {
    let [before, after] = [before, after].map(T::number);
    (before != 0.0).then(|| (before - after) / before.abs())
}

impl Replay {
    /// The share of the possible saving that `run` gets, if the bound applies to it and leaves any.
    pub fn captured(&self, run: &Run) -> Option<f64> {
        let applies =
            run.policy != Policy::AlwaysOn && run.placement == self.scenario.settings.placements[0];
        let bound = self
            .bound
            .filter(|bound| applies && bound.saving_share() > Some(1e-9))?;
        Some((bound.power_down_cost - run.ledger.total().cost()) / bound.saving())
    }
}

impl Replay {
    /// Run times and deadlines.
    pub fn service(&self, run: &Run) -> Service {
        let mut service = Service::default();
        let tolerance = self.scenario.settings.deadline_tolerance;
        for (job, outcome) in self.scenario.workload.jobs().iter().zip(&run.jobs) {
            let deadline = job
                .executors
                .as_ref()
                .and_then(|executors| executors.deadline);
            service.add(
                job.run,
                outcome.start..outcome.end(job),
                deadline.map(|time| time + tolerance),
                run.jobs.len(),
            );
        }
        service
    }

    /// From each job's submission to the start of its run that finished, plus what pauses set that
    /// back.
    pub fn waits(&self, run: &Run) -> Waits {
        let jobs = self.scenario.workload.jobs().iter().zip(&run.jobs);
        Waits::of(
            jobs.map(|(job, outcome)| (job, outcome.effective_start() - job.submit)),
            self.scenario.settings.max_delay,
        )
    }

    /// Job by job against `power-down` with the same placement, if that ran.
    pub fn added_waits(&self, run: &Run) -> Option<Waits> {
        Some(self.waits_between(self.run(Policy::PowerDown, run.placement)?, run, |_| true))
    }

    /// How much later the chosen jobs start in `after` than in `before`.
    pub(crate) fn waits_between(
        &self,
        before: &Run,
        after: &Run,
        chosen: impl Fn(&LoggedJob) -> bool,
    ) -> Waits {
        let added = before
            .jobs
            .iter()
            .zip(&after.jobs)
            .map(|(before, after)| after.effective_start() - before.effective_start());
        let jobs = self
            .scenario
            .workload
            .jobs()
            .iter()
            .zip(added)
            .filter(|(job, _)| chosen(job));
        Waits::of(jobs, self.scenario.settings.max_delay)
    }
}
