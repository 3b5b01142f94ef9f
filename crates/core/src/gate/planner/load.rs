//! How full a pool will be in each coming hour, and what that does to the price of using it.

use serde::{Deserialize, Serialize};

use super::prices::Outlook;
use super::run_times::{SAMPLES, Samples, spread};
use super::saturation::Saturation;

/// The expected load, as a share of the pool, at which an hour is as likely full as not.
const HALF_FULL: f64 = 1.15;
/// Jobs that pause keep their room for longer than they are booked. Pauses come in the same few days,
/// so an hour counts as full at a load that is lower by this many times their recent share of the pool.
const ROOM_FOR_PAUSES: f64 = 4.0;
/// It is lower by this share at most.
const MOST_ROOM_FOR_PAUSES: f64 = 0.5;
/// The pauses' share is a mean over about this many hours.
const HOURS_OF_PAUSES: f64 = 72.0;
/// How gradually an hour goes from empty to full around that load.
const FULL_WIDTH: f64 = 0.2344;
/// The cost of pushing work into the next hour, as a share of the price's spread.
const PUSH_COST: f64 = 0.012;
/// The usual arrivals are a mean over about this many days of each kind.
const DAYS_REMEMBERED: f64 = 10.0;
/// The mean job is a mean over about this many jobs.
const JOBS_REMEMBERED: f64 = 2000.0;

/// An hour of a weekday (0 to 23) or of a weekend day (24 to 47).
pub(super) type HourKind = usize;

/// Loads are shares of the pool, hour by hour. Times are hours from the start of the present hour.
#[derive(Clone, Debug)]
pub(super) struct Load {
    expected: Vec<f64>,
    /// For each kind of hour, the load that its arrivals bring if they start at once.
    usual_arrivals: Vec<RunningMean<Vec<f64>>>,
    arrived_this_hour: Vec<f64>,
    job_watt_hours: RunningMean<f64>,
    pub(super) saturation: Saturation,
    /// The share of the pool that paused jobs have held of late.
    paused: f64,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub(super) struct LoadMemory {
    #[serde(default)]
    saturation: Saturation,
    usual_arrivals: Vec<RunningMean<Vec<f64>>>,
    arrived_this_hour: Vec<f64>,
    job_watt_hours: RunningMean<f64>,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
struct RunningMean<T> {
    mean: T,
    count: f64,
}

impl Load {
    pub(super) fn new(hours: usize) -> Load {
        let none = vec![0.0; hours];
        Load {
            usual_arrivals: vec![
                RunningMean {
                    mean: none.clone(),
                    count: 0.0
                };
                48
            ],
            expected: none.clone(),
            arrived_this_hour: none,
            job_watt_hours: RunningMean::default(),
            saturation: Saturation::default(),
            paused: 0.0,
        }
    }

    /// The energy that a typical job of this pool is expected to use.
    pub(super) fn mean_watt_hours(&self) -> f64 {
        self.job_watt_hours.mean
    }

    pub(super) fn expected(&self) -> impl Iterator<Item = f64> {
        self.expected.iter().copied()
    }

    pub(super) fn note_arrival(
        &mut self,
        time: f64,
        share: f64,
        samples: &Samples,
        watt_hours: f64,
    ) {
        samples.iter().for_each(|run| {
            spread(
                &mut self.arrived_this_hour,
                time,
                time + run,
                share / SAMPLES as f64,
            )
        });
        let jobs = &mut self.job_watt_hours;
        jobs.count = (jobs.count + 1.0).min(JOBS_REMEMBERED);
        jobs.mean += (watt_hours - jobs.mean) / jobs.count;
    }

    pub(super) fn memory(&self) -> LoadMemory {
        LoadMemory {
            saturation: self.saturation.clone(),
            usual_arrivals: self.usual_arrivals.clone(),
            arrived_this_hour: self.arrived_this_hour.clone(),
            job_watt_hours: self.job_watt_hours.clone(),
        }
    }

    /// The memory may look further ahead than this load, or less far.
    pub(super) fn recall(&mut self, memory: &LoadMemory) {
        let hours = self.expected.len();
        for (usual, remembered) in self.usual_arrivals.iter_mut().zip(&memory.usual_arrivals) {
            usual.clone_from(remembered);
            usual.mean.resize(hours, 0.0);
        }
        self.arrived_this_hour.clone_from(&memory.arrived_this_hour);
        self.arrived_this_hour.resize(hours, 0.0);
        self.job_watt_hours = memory.job_watt_hours.clone();
        self.saturation = memory.saturation.clone();
    }

    /// Learns from the hour that has ended.
    pub(super) fn end_hour(&mut self, ended: HourKind) {
        let usual = &mut self.usual_arrivals[ended];
        usual.count = (usual.count + 1.0).min(DAYS_REMEMBERED);
        for (mean, arrived) in usual.mean.iter_mut().zip(&mut self.arrived_this_hour) {
            *mean += (std::mem::take(arrived) - *mean) / usual.count;
        }
    }

    /// Paused jobs have held this share of the pool in the hour that has ended.
    pub(super) fn note_pauses(&mut self, share: f64) {
        self.paused += (share - self.paused) / HOURS_OF_PAUSES;
    }

    /// Forgets all load but the usual arrivals of these hours.
    pub(super) fn expect_only_arrivals(&mut self, coming: &[HourKind]) {
        self.expected.fill(0.0);
        for (hour, &kind) in coming.iter().enumerate() {
            let brought = &self.usual_arrivals[kind].mean;
            self.expected[hour..]
                .iter_mut()
                .zip(brought)
                .for_each(|(load, more)| *load += more);
        }
    }

    /// Adds a job that starts at `start` and has one of `runs` ahead of it.
    pub(super) fn book(&mut self, start: f64, runs: &Samples, share: f64) {
        runs.iter().for_each(|run| {
            spread(
                &mut self.expected,
                start,
                start + run,
                share / SAMPLES as f64,
            )
        });
    }

    /// What more work really costs in each step of `outlook`. In a full hour it gets no more done
    /// at that hour's price: it pushes other work on into the next.
    pub(super) fn marginal_prices(&self, outlook: &Outlook) -> Vec<f64> {
        let half_full =
            HALF_FULL * (1.0 - (ROOM_FOR_PAUSES * self.paused).min(MOST_ROOM_FOR_PAUSES));
        let mut overflow = 0.0;
        let fullness: Vec<f64> = (self.expected.iter())
            .map(|load| {
                let excess = load + overflow - half_full;
                overflow = excess.max(0.0);
                // A cheap S-curve from 0 to 1.
                0.5 + 0.5 * excess / (FULL_WIDTH * FULL_WIDTH + excess * excess).sqrt()
            })
            .collect();
        let mut marginal = outlook.prices.clone();
        let mut next_hour = outlook.mean;
        let per_step = 1.0 / outlook.steps_per_hour as f64;
        for (steps, full) in marginal
            .chunks_exact_mut(outlook.steps_per_hour)
            .zip(fullness)
            .rev()
        {
            let pushed = next_hour + PUSH_COST * outlook.spread;
            next_hour = 0.0;
            for price in steps {
                *price += full * (pushed - *price);
                next_hour += *price * per_step;
            }
        }
        marginal
    }
}
