//! Makes the watts match what the site's meter showed.

use ebbtide_energy::{Duration, Energy, Interval, Ledger, Sums, TimeSeries, Watts};
use ebbtide_formats::{ClusterFile, Error, JobLog, MeterSeries};

use super::places::Places;
use crate::{Period, ReplayError};

/// Two factors cannot be told apart from fewer readings than this,
const FEWEST_READINGS: usize = 24;
/// or if the work keeps to one share of the idle draw. This is about a hundredth of variation.
const LEAST_INDEPENDENCE: f64 = 1e-4;

/// A worse fit gives idle watts that may be several times the true ones.
const LEAST_EXPLAINED: f64 = 0.5;

/// By what the watts were multiplied.
#[derive(Clone, Debug)]
pub struct Calibration {
    /// Those of nodes that are idle or off.
    pub idle: f64,
    /// Those that work adds.
    pub work: f64,
    /// The energy that both come to, against that before.
    pub overall: f64,
    /// Present if they were fitted to readings over time.
    pub fit: Option<MeterFit>,
}

/// How well the calibrated watts follow a meter.
#[derive(Clone, Debug)]
pub struct MeterFit {
    /// The meter's file.
    pub file: String,
    /// What it showed in the period, in steps of a quarter hour or more.
    pub readings: Vec<Interval<Watts>>,
    /// The share of their variance that the calibrated watts explain.
    pub explained: f64,
    /// The root of the mean square of what they miss by.
    pub error: Watts,
}

impl Calibration {
    /// One factor for all, so that what `used` comes to is `metered_kwh`.
    pub(crate) fn scale(metered_kwh: f64, used: Sums) -> Result<Calibration, ReplayError> {
        let factor = metered_kwh / used.energy.total().kwh();
        if !factor.is_finite() {
            return Err(ReplayError::NothingToCalibrate);
        }
        Ok(Calibration {
            idle: factor,
            work: factor,
            overall: factor,
            fit: None,
        })
    }

    /// Least squares of the readings on the idle draw and the work of what really ran.
    pub(super) fn fit(
        meter: &MeterSeries,
        logged: &Ledger,
        period: &Period,
    ) -> Result<Calibration, Error> {
        let readings = readings_in(meter, period);
        let fault = |cause: String| Error::in_file(&meter.file, cause);
        if readings.len() < FEWEST_READINGS {
            return Err(fault(format!(
                "a fit needs {FEWEST_READINGS} readings of a quarter hour or more from {} to {}, and it has {}",
                period.span.start,
                period.span.end,
                readings.len()
            )));
        }
        let row = |reading: &Interval<Watts>| {
            let energy = logged.between(&(reading.start..reading.end)).energy;
            let [idle, work] = [energy.idle + energy.off, energy.work]
                .map(|own| own / (reading.end - reading.start));
            [idle.0, work.0, reading.value.0]
        };
        let rows: Vec<[f64; 3]> = readings.iter().map(row).collect();
        let sum = |term: &dyn Fn(&[f64; 3]) -> f64| rows.iter().map(term).sum::<f64>();
        let product = |one: usize, other: usize| sum(&|row| row[one] * row[other]);
        let determinant = product(0, 0) * product(1, 1) - product(0, 1).powi(2);
        if determinant <= LEAST_INDEPENDENCE * product(0, 0) * product(1, 1) {
            return Err(fault("the cluster's load hardly changes while it reads, so idle and busy watts cannot be told apart; give --metered-kwh instead".into()));
        }
        let idle = (product(0, 2) * product(1, 1) - product(1, 2) * product(0, 1)) / determinant;
        let work = (product(1, 2) * product(0, 0) - product(0, 2) * product(0, 1)) / determinant;
        if idle <= 0.0 || work <= 0.0 {
            return Err(fault("its readings do not rise with the log's load from a positive idle draw; check that both are of the same cluster, and --timezone".into()));
        }
        let count = rows.len() as f64;
        let mean = sum(&|row| row[2]) / count;
        let missed = sum(&|row| (row[2] - idle * row[0] - work * row[1]).powi(2));
        let explained = 1.0 - missed / sum(&|row| (row[2] - mean).powi(2)).max(f64::MIN_POSITIVE);
        if explained < LEAST_EXPLAINED {
            return Err(fault(format!(
                "the log's load explains only {:.0}% of its variance; check that both are of the same cluster, and --timezone, or give --metered-kwh instead",
                100.0 * explained
            )));
        }
        Ok(Calibration {
            idle,
            work,
            overall: sum(&|row| idle * row[0] + work * row[1]) / sum(&|row| row[0] + row[1]),
            fit: Some(MeterFit {
                file: meter.file.clone(),
                explained,
                error: Watts((missed / count).sqrt()),
                readings,
            }),
        })
    }

    pub(crate) fn apply_to_nodes(&self, site: &mut ClusterFile) {
        for group in &mut site.cluster.groups {
            group.power = group.power.calibrated(self.idle, self.work);
        }
    }

    /// `places` have the watts from before.
    pub(super) fn apply_to_jobs(&self, log: &mut JobLog, places: &mut Places) {
        for job in &mut log.jobs {
            if let Some(own) = job.measured_watts() {
                let idle = places.idle_watts(job);
                let calibrated: Energy = (idle * self.idle + (own - idle) * self.work) * job.run;
                job.joules = (calibrated.joules().round() as u64).max(1);
            }
        }
    }
}

/// In steps that the ledger has too. One that the meter covers only in part is left out.
fn readings_in(meter: &MeterSeries, period: &Period) -> Vec<Interval<Watts>> {
    let in_watts =
        |own: &Interval<f64>| own.map(|value| meter.unit.watts(value, own.end - own.start));
    let series: Vec<Interval<Watts>> = meter.intervals.iter().map(in_watts).collect();
    let middle = series[series.len() / 2];
    let step = Ledger::PERIOD * (middle.end - middle.start).whole(Ledger::PERIOD).max(1);
    let origin = middle.start.floor(Ledger::PERIOD);
    let first = (period.span.start - origin + step - Duration::MILLISECOND).whole(step);
    let steps = (first..).map(|index| origin + step * index..origin + step * (index + 1));
    let within = steps.take_while(|own| own.end <= period.span.end);
    let covered = within.filter(|own| {
        let later_gaps = &meter.gaps[meter.gaps.partition_point(|gap| gap.end <= own.start)..];
        let is_unbroken = later_gaps.first().is_none_or(|gap| gap.start >= own.end);
        is_unbroken && meter.start() <= own.start && own.end <= meter.end()
    });
    let reading = |own: std::ops::Range<_>| {
        Some(Interval {
            value: series.mean_over(&own)?,
            start: own.start,
            end: own.end,
        })
    };
    covered.filter_map(reading).collect()
}
