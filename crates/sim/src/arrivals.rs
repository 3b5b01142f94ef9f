//! Which jobs arrive in each hour. That depends on the seed and the hour, and on nothing that an
//! agent does.

use std::path::{Path, PathBuf};

use ebbtide_energy::{Duration, Time};
use ebbtide_formats::{JobLog, ReadOptions, Source, read_durations, read_log};
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rand_distr::Poisson;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::agent::{checksum, require, require_within};
use crate::{ExperimentError, LONGEST_REPLAY_YEARS};

const MOST_JOBS_AN_HOUR: u32 = 100_000;
const MOST_HOURS: u32 = 87_600;

/// How jobs arrive.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
    strum::VariantNames,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Pattern {
    /// The rate, give or take the jitter.
    Flat,
    /// A Poisson number, with the rate as its mean.
    Poisson,
    /// Any number up to the cap.
    Uniform,
    /// Jobs drawn from those that the log has at this hour of any day.
    HourOfDay,
    /// The log itself, again and again.
    Replay,
}

/// Where jobs come from. `docs/reference/environments.md` describes each field.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[allow(missing_docs)]
pub struct Demand {
    pub jobs: Option<PathBuf>,
    pub arrivals: Option<Pattern>,
    pub rate: f64,
    pub jitter: u32,
    pub cap: u32,
    pub durations: Option<PathBuf>,
    pub max_job_hours: u32,
    pub max_job_nodes: u32,
}

impl Default for Demand {
    /// It fills about a third of the default cluster.
    fn default() -> Demand {
        Demand {
            jobs: None,
            arrivals: None,
            rate: 2.0,
            jitter: 0,
            cap: 1500,
            durations: None,
            max_job_hours: 24,
            max_job_nodes: 16,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct HourlyJob {
    pub(crate) hours: u32,
    pub(crate) nodes: u32,
    /// On each node.
    pub(crate) cores: u32,
}

impl HourlyJob {
    pub(crate) fn node_hours(self) -> f64 {
        f64::from(self.hours) * f64::from(self.nodes)
    }

    pub(crate) fn core_hours(self) -> f64 {
        self.node_hours() * f64::from(self.cores)
    }
}

#[derive(Debug)]
pub(crate) struct Arrivals {
    demand: Demand,
    pattern: Pattern,
    /// The most nodes of a made-up job, and the most cores on each.
    largest: (u32, u32),
    durations: Vec<u32>,
    /// The log's jobs by hour, for whole days from midnight UTC.
    logged: Vec<Vec<HourlyJob>>,
    /// The same by hour of the day.
    pooled: Vec<Vec<HourlyJob>>,
    pub(crate) assumptions: Vec<String>,
}

/// The arrivals from some hour on.
#[derive(Clone, Debug)]
pub(crate) struct Stream {
    random: ChaCha8Rng,
    /// In the log's hours.
    position: u64,
}

impl Arrivals {
    /// For a cluster of `nodes` nodes with `cores` cores each.
    pub(crate) fn new(
        demand: &Demand,
        options: &ReadOptions,
        nodes: u32,
        cores: u32,
    ) -> Result<Arrivals, ExperimentError> {
        require_within("rate", demand.rate, 0.0..=MOST_JOBS_AN_HOUR.into())?;
        require_within("jitter", demand.jitter, 0..=MOST_JOBS_AN_HOUR)?;
        require_within("cap", demand.cap, 0..=MOST_JOBS_AN_HOUR)?;
        require_within("max_job_hours", demand.max_job_hours, 1..=MOST_HOURS)?;
        require(demand.max_job_nodes > 0, "max_job_nodes is at least 1")?;
        let pattern = demand.arrivals.unwrap_or(if demand.jobs.is_some() {
            Pattern::Replay
        } else {
            Pattern::Poisson
        });
        let needs_a_log = matches!(pattern, Pattern::HourOfDay | Pattern::Replay);
        let fault = if needs_a_log {
            "need a log of jobs"
        } else {
            "are made up, and take no log of jobs"
        };
        require(
            needs_a_log == demand.jobs.is_some(),
            format!("{pattern} arrivals {fault}"),
        )?;
        require(
            !needs_a_log || demand.durations.is_none(),
            "a log's jobs have their own durations",
        )?;

        let whole_hours = |duration: &Duration| (duration.as_hours().ceil() as u32).max(1);
        let durations = demand
            .durations
            .as_deref()
            .map(|path| read_durations(Source::open(path)?))
            .transpose()?;
        let log = demand
            .jobs
            .as_deref()
            .map(|path: &Path| read_log(Source::open(path)?, options))
            .transpose()?;
        let logged = log
            .as_ref()
            .map(|log| by_hour(log, nodes, cores))
            .transpose()?
            .unwrap_or_default();
        let at = |hour: usize| {
            logged
                .iter()
                .skip(hour)
                .step_by(24)
                .flatten()
                .copied()
                .collect()
        };
        Ok(Arrivals {
            demand: demand.clone(),
            pattern,
            largest: (demand.max_job_nodes.min(nodes), cores),
            durations: durations
                .unwrap_or_default()
                .iter()
                .map(whole_hours)
                .collect(),
            pooled: if pattern == Pattern::HourOfDay {
                (0..24).map(at).collect()
            } else {
                Vec::new()
            },
            logged,
            assumptions: log.map(|log| log.assumptions).unwrap_or_default(),
        })
    }

    /// A log begins at a day that the seed chooses, and keeps its hours of the day. Seed 0 at hour
    /// 0 is its start.
    pub(crate) fn stream(&self, seed: u64, hour: u64) -> Stream {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        random.set_stream(hour);
        Stream {
            random,
            position: hour + 24 * (seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40),
        }
    }

    /// Replaces `jobs` with those of the next hour.
    pub(crate) fn draw(&self, stream: &mut Stream, jobs: &mut Vec<HourlyJob>) {
        let Demand {
            rate,
            jitter,
            cap,
            max_job_hours,
            ..
        } = &self.demand;
        let Stream { random, position } = stream;
        let hour = std::mem::replace(position, *position + 1) as usize;
        jobs.clear();
        let count = match self.pattern {
            Pattern::Replay => return jobs.extend(&self.logged[hour % self.logged.len()]),
            Pattern::HourOfDay => {
                // Any day may be drawn, even one without jobs, so the mean load is the log's.
                let count = self.logged
                    [24 * random.random_range(0..self.logged.len() / 24) + hour % 24]
                    .len();
                return jobs
                    .extend((0..count).filter_map(|_| self.pooled[hour % 24].choose(random)));
            }
            Pattern::Flat => {
                (rate.round() as u32 + random.random_range(0..=2 * jitter)).saturating_sub(*jitter)
            }
            Pattern::Poisson => {
                Poisson::new(*rate).map_or(0, |poisson| random.sample(poisson) as u32)
            }
            Pattern::Uniform => random.random_range(0..=*cap),
        };
        jobs.extend((0..count.min(*cap)).map(|_| {
            HourlyJob {
                hours: self
                    .durations
                    .choose(random)
                    .copied()
                    .unwrap_or_else(|| random.random_range(1..=*max_job_hours)),
                nodes: random.random_range(1..=self.largest.0),
                cores: random.random_range(1..=self.largest.1),
            }
        }));
    }

    pub(crate) fn longest_hours(&self) -> u32 {
        let known = self
            .logged
            .iter()
            .flatten()
            .map(|job| job.hours)
            .chain(self.durations.iter().copied());
        known.max().unwrap_or(self.demand.max_job_hours)
    }

    /// How many hours the log covers, if there is one.
    pub(crate) fn logged_hours(&self) -> Option<usize> {
        Some(self.logged.len()).filter(|&hours| hours > 0)
    }

    /// Stands for the log, if there is one.
    pub(crate) fn checksum(&self) -> Option<u32> {
        let numbers = self
            .logged
            .iter()
            .flatten()
            .flat_map(|job| [job.hours, job.nodes, job.cores]);
        self.logged_hours()
            .map(|_| checksum(numbers.map(i64::from)))
    }
}

/// Rounds run times to whole hours, and carries what that gains or loses over to the next job of
/// the same shape. Short jobs thus pool into fewer, and the log keeps its core-hours. A job too
/// wide for the cluster runs longer.
fn by_hour(
    log: &JobLog,
    most_nodes: u32,
    most_cores: u32,
) -> Result<Vec<Vec<HourlyJob>>, ExperimentError> {
    let mut jobs: Vec<_> = log.jobs.iter().collect();
    jobs.sort_by_key(|job| job.submit);
    let (first, last) = jobs
        .first()
        .zip(jobs.last())
        .ok_or_else(|| ExperimentError::Invalid(format!("{} has no job that ran", log.file)))?;
    let origin: Time = first.submit.floor(Duration::DAY);
    let days = (last.submit - origin).whole(Duration::DAY) + 1;
    require(
        days <= 366 * LONGEST_REPLAY_YEARS,
        format!("{} covers over {LONGEST_REPLAY_YEARS} years", log.file),
    )?;
    let mut hours = vec![Vec::new(); 24 * days as usize];
    let mut owed = FxHashMap::<_, f64>::default();
    for job in jobs {
        let nodes = job
            .nodes
            .unwrap_or(1)
            .max(job.cores.div_ceil(most_cores))
            .min(most_nodes);
        let cores = job.cores.div_ceil(nodes).min(most_cores);
        let owed = owed.entry((nodes, cores)).or_default();
        *owed += job.replayed_core_hours() / (f64::from(nodes) * f64::from(cores));
        let whole = owed.round().min(MOST_HOURS.into());
        if whole >= 1.0 {
            *owed -= whole;
            hours[(job.submit - origin).whole(Duration::HOUR) as usize].push(HourlyJob {
                hours: whole as u32,
                nodes,
                cores,
            });
        }
    }
    Ok(hours)
}
