//! Puts a log, a cluster and prices together.

use ebbtide_core::Objective;
use ebbtide_energy::{Duration, Time, Uncovered};
use ebbtide_formats::{ClusterFile, Error, JobLog, Placement, Policy, PriceSeries, Series};
use ebbtide_sim::Workload;
use ebbtide_sim::workload::move_log;
use jiff::tz::TimeZone;

use crate::{Carbon, Pricing, ReplayError, Settings};

/// All that the policies of a replay have in common.
#[derive(Clone, Debug)]
pub struct Scenario {
    /// The jobs.
    pub workload: Workload,
    /// The cluster.
    pub site: ClusterFile,
    /// The cluster's zone.
    pub zone: TimeZone,
    /// Without it, electricity is free.
    pub pricing: Option<Pricing>,
    /// Without it, no emissions are counted.
    pub carbon: Option<Carbon>,
    /// With the policies and placements filled in, each once.
    pub settings: Settings,
    /// By how many days the log was moved.
    pub days_moved: i64,
    /// The log's first submission, before that move.
    pub first_logged: Time,
}

fn distinct<T: Copy + PartialEq>(values: &[T]) -> Vec<T> {
    (0..values.len())
        .filter(|&index| !values[..index].contains(&values[index]))
        .map(|index| values[index])
        .collect()
}

impl Scenario {
    /// Fits the log to the cluster, and checks that the prices can cover it.
    pub fn new(
        mut log: JobLog,
        mut site: ClusterFile,
        prices: Option<PriceSeries>,
        mut settings: Settings,
    ) -> Result<Scenario, ReplayError> {
        if let Some(unused) = prices.as_ref()
            && !site.rates.follows_market()
        {
            log.assumptions.push(format!(
                "The tariff does not follow the market, so {} is not used.",
                unused.file
            ));
        }
        let pricing = Pricing::new(&site, prices, settings.repeat_prices)?;
        let carbon = settings
            .carbon
            .take()
            .map(|series| Carbon::new(series, settings.carbon_is_forecast, settings.repeat_prices))
            .transpose()?;
        match settings.objective {
            Objective::Carbon | Objective::Both { .. } if carbon.is_none() => {
                return Err(ReplayError::NeedsCarbon);
            }
            Objective::Both { .. } if pricing.is_none() => {
                return Err(ReplayError::NeedsPrices(Policy::Planner));
            }
            _ => {}
        }
        if settings.frontier.is_some() && settings.objective != Objective::Money {
            return Err(ReplayError::FrontierIsOfMoney);
        }
        if settings.metered_kwh.is_some() && site.power.cap_range().is_some() {
            return Err(ReplayError::CapNeedsTrueWatts);
        }
        let can_plan = pricing.is_some() || settings.objective == Objective::Carbon;
        // The planner can follow a tariff alone. A learned policy knows only a market's prices.
        let lacks_prices = |policy: &&Policy| match policy {
            Policy::Planner => !can_plan,
            _ => policy.follows_prices() && pricing.as_ref().and_then(Pricing::series).is_none(),
        };
        if settings.policies.is_empty() {
            settings.policies = vec![Policy::AlwaysOn, Policy::PowerDown];
            if can_plan {
                settings.policies.push(Policy::Planner);
            }
        } else if let Some(&policy) = settings.policies.iter().find(lacks_prices) {
            return Err(ReplayError::NeedsPrices(policy));
        }
        settings.bound |= settings.frontier.is_some();
        settings
            .policies
            .extend(settings.frontier.map(|_| Policy::AlwaysOn));
        if settings.bound && pricing.is_none() {
            return Err(ReplayError::BoundNeedsPrices);
        }
        // Its starts give the bound's windows.
        if settings.bound {
            settings.policies.push(Policy::PowerDown);
        }
        if settings.placements.is_empty() {
            settings.placements.push(Placement::default());
        }
        settings.policies = distinct(&settings.policies);
        settings.placements = distinct(&settings.placements);

        for partition in &mut site.cluster.partitions {
            partition.pause_cost = partition.pause_cost.or(settings.pause_cost);
        }
        let zone = site.zone_or_utc();
        // Before any job is rejected, so that two clusters meet the same prices.
        let first_logged = log
            .jobs
            .iter()
            .map(|job| job.submit)
            .min()
            .unwrap_or_default();
        let days_moved = settings
            .start
            .map_or(0, |date| move_log(&mut log, date, &zone));
        // All policies run the same jobs, and idle nodes that stay on leave least of a power cap.
        let strictest = match settings.policies.contains(&Policy::AlwaysOn) {
            true => Policy::AlwaysOn,
            false => Policy::PowerDown,
        };
        let config = settings
            .stages(strictest, Placement::default())
            .config(Some(&site));
        let workload = Workload::new(log, &site, config);
        let soonest_end = workload.jobs().iter().map(|job| job.submit + job.run).max();
        let scenario = Scenario {
            workload,
            site,
            zone,
            pricing,
            carbon,
            settings,
            days_moved,
            first_logged,
        };
        if let Some((series, end)) = scenario
            .pricing
            .as_ref()
            .and_then(Pricing::series)
            .zip(soonest_end)
            && !scenario.settings.repeat_prices
            && (scenario.workload.start() < series.start() || end > series.end())
        {
            return Err(scenario
                .not_covered(series, "prices", "the log", end)
                .into());
        }
        Ok(scenario)
    }

    /// The error for `what`, which needs prices or intensities until `end` or later.
    pub(crate) fn ran_out(&self, uncovered: Uncovered, what: &str, end: Time) -> Error {
        let error = match uncovered {
            Uncovered::Price => (self.pricing.as_ref().and_then(Pricing::series))
                .map(|series| self.not_covered(series, "prices", what, end)),
            Uncovered::Carbon => self
                .carbon
                .as_ref()
                .map(|carbon| self.not_covered(carbon.series(), "intensities", what, end)),
        };
        error.expect("only a series can run out")
    }

    /// The error for `what`, which needs these `values` until `end` or later.
    pub(crate) fn not_covered<Unit>(
        &self,
        prices: &Series<Unit>,
        values: &str,
        what: &str,
        end: Time,
    ) -> Error {
        let start = self.workload.start();
        let week = Duration::DAY * 7;
        // The first priced date on which the log would begin on its own weekday.
        let earliest = self.first_logged - week * (self.first_logged - prices.start()).whole(week);
        let first = self.first_logged + Duration::DAY * self.days_moved;
        let date = self.zone.to_datetime(earliest.timestamp()).date();
        let overlaps = start < prices.end() && end > prices.start();
        let advice = match (overlaps, earliest + (end - first) <= prices.end()) {
            (true, true) => {
                format!(
                    "Add the missing {values}, give --repeat-prices, or move the log with --start {date}"
                )
            }
            (true, false) => format!(
                "Add the missing {values}, or give --repeat-prices; no --start fits the log in on its own weekday"
            ),
            (false, true) => {
                format!(
                    "Move the log into their period with --start {date}, or give --repeat-prices"
                )
            }
            (false, false) => {
                format!(
                    "The log is too long for them; repeat them with --repeat-prices --start {date}"
                )
            }
        };
        let cause = format!(
            "the {values} run from {} to {}, and do not cover {what}, which runs from {start} to {end} or later. {advice}",
            prices.start(),
            prices.end()
        );
        Error::at(
            &prices.file,
            if start < prices.start() {
                prices.first_line
            } else {
                prices.last_line
            },
            cause,
        )
    }
}
