//! Writes made-up and resampled workloads as files that a replay reads.

use std::io::{self, Write};

use ebbtide_energy::{Duration, Time};
use ebbtide_formats::{MAX_NODES, ReadOptions};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rand_distr::{Exp1, Poisson};
use serde::{Deserialize, Serialize};

use crate::ExperimentError;
use crate::agent::require_within;
use crate::arrivals::{Arrivals, HourlyJob};
use crate::hourly::HourlySettings;

/// The hourly environment's arrivals, ready to be written.
#[derive(Debug)]
pub struct HourlyLog {
    arrivals: Arrivals,
    nodes: u32,
    cores_per_node: u32,
    hours: u32,
}

impl HourlyLog {
    /// Of the settings, it follows the demand, the size of the cluster and the hours.
    pub fn new(settings: &HourlySettings) -> Result<HourlyLog, ExperimentError> {
        let &HourlySettings {
            nodes,
            cores_per_node,
            hours,
            ..
        } = settings;
        require_within("nodes", nodes, 1..=MAX_NODES)?;
        require_within("cores_per_node", cores_per_node, 1..=100_000_000 / nodes)?;
        require_within("hours", hours, 1..=87_600)?;
        let arrivals = Arrivals::new(
            &settings.demand,
            &ReadOptions::default(),
            nodes,
            cores_per_node,
        )?;
        Ok(HourlyLog {
            arrivals,
            nodes,
            cores_per_node,
            hours,
        })
    }

    /// As long as the log that it replays or draws from, if it has one.
    pub fn for_whole_log(self) -> HourlyLog {
        HourlyLog {
            hours: self
                .arrivals
                .logged_hours()
                .map_or(self.hours, |hours| hours as u32),
            ..self
        }
    }

    /// As `sacct --parsable2` would, from `start` on. Each job's limit is its run time.
    pub fn write_sacct(&self, seed: u64, start: Time, output: &mut impl Write) -> io::Result<()> {
        writeln!(output, "JobID|Submit|ElapsedRaw|TimelimitRaw|NCPUS|NNodes")?;
        self.each_job(
            seed,
            |id,
             hour,
             HourlyJob {
                 hours,
                 nodes,
                 cores,
             }| {
                let hours = u64::from(hours);
                writeln!(
                    output,
                    "{id}|{}|{}|{}|{}|{nodes}",
                    start + Duration::HOUR * hour,
                    hours * 3600,
                    hours * 60,
                    nodes * cores
                )
            },
        )
    }

    /// In the Standard Workload Format, which counts a job's cores but not its nodes.
    pub fn write_swf(&self, seed: u64, start: Time, output: &mut impl Write) -> io::Result<()> {
        let nodes = self.nodes;
        let cores = self.nodes * self.cores_per_node;
        writeln!(
            output,
            "; Version: 2.2\n; UnixStartTime: {}\n; MaxNodes: {nodes}\n; MaxProcs: {cores}",
            start.seconds()
        )?;
        self.each_job(seed, |id, hour, job| {
            let run = u64::from(job.hours) * 3600;
            let cores = job.nodes * job.cores;
            writeln!(
                output,
                "{id} {} -1 {run} {cores} -1 -1 {cores} {run} -1 1 -1 -1 -1 -1 -1 -1 -1",
                hour * 3600
            )
        })
    }

    fn each_job(
        &self,
        seed: u64,
        mut write: impl FnMut(u64, i64, HourlyJob) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut stream = self.arrivals.stream(seed, 0);
        let mut jobs = Vec::new();
        let mut ids = 1..;
        (0..self.hours).try_for_each(|hour| {
            self.arrivals.draw(&mut stream, &mut jobs);
            jobs.iter()
                .zip(&mut ids)
                .try_for_each(|(&job, id)| write(id, hour.into(), job))
        })
    }
}

/// Made-up jobs with executors. `docs/reference/environments.md` describes each field.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[allow(missing_docs)]
pub struct ExecutorDemand {
    pub count: u32,
    pub mean_gap: f64,
    pub mean_duration: f64,
    pub max_executors: u32,
    pub max_cores: u32,
    pub max_memory: u32,
    pub max_slack: u32,
}

impl Default for ExecutorDemand {
    /// Every job fits the default cluster.
    fn default() -> ExecutorDemand {
        ExecutorDemand {
            count: 50,
            mean_gap: 60.0,
            mean_duration: 110.0,
            max_executors: 8,
            max_cores: 4,
            max_memory: 12,
            max_slack: 299,
        }
    }
}

impl ExecutorDemand {
    /// Seven numbers to a line, or else the layout with a header and deadlines. The jobs are the
    /// same in both.
    pub fn generate(&self, seed: u64, with_deadlines: bool) -> Result<String, ExperimentError> {
        require_within("count", self.count, 1..=1_000_000)?;
        require_within("mean_gap", self.mean_gap, 0.0..=2e9 / f64::from(self.count))?;
        require_within("mean_duration", self.mean_duration, 10.0..=1e6)?;
        require_within("max_slack", self.max_slack, 0..=100_000_000)?;
        for (name, most) in [
            ("max_executors", self.max_executors),
            ("max_cores", self.max_cores),
            ("max_memory", self.max_memory),
        ] {
            require_within(name, most, 1..=10_000)?;
        }
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let mut arrival = 0;
        let mut text = String::from(if with_deadlines {
            "job-id,C,M,E,T_A,T_est,T_D,type\n"
        } else {
            ""
        });
        for id in 1..=self.count {
            arrival += Poisson::new(self.mean_gap).map_or(0, |gap| random.sample(gap) as u64);
            let duration =
                (10.0 + (self.mean_duration - 10.0) * random.sample::<f64, _>(Exp1)) as u64;
            let [kind, cores, memory, count] =
                [3, self.max_cores, self.max_memory, self.max_executors]
                    .map(|most| random.random_range(1..=most));
            let deadline = arrival + duration + random.random_range(0..=u64::from(self.max_slack));
            text += &match with_deadlines {
                true => format!(
                    "job-{id},{cores},{memory},{count},{arrival},{duration},{deadline},{kind}\n"
                ),
                false => format!("{arrival},{id},{kind},{cores},{memory},{count},{duration}\n"),
            };
        }
        Ok(text)
    }
}
