//! The built-in example: a made-up cluster, twelve weeks of its jobs, and prices with the shape of
//! a grid that has much solar and wind power. None of it is real data. Like most sites today, it is
//! nearly full, and most of its work is in jobs that run for half a day or more.

use std::f64::consts::TAU;
use std::fmt::Write;
use std::io::Cursor;

use ebbtide_core::Backfill;
use ebbtide_energy::{Duration, Time};
use ebbtide_formats::{Policy, ReadOptions, Source, read_cluster, read_log};
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::{ReplayError, Scenario, Settings};

/// Monday 3 March 2025, at midnight UTC.
const ORIGIN: Time = Time::from_seconds(1_740_960_000);
const LOG_DAYS: i64 = 84;
const USERS: usize = 24;
/// Each partition with its nodes.
const PARTITIONS: [(&str, f64); 2] = [("cpu", 120.0), ("gpu", 12.0)];
/// The share of each partition that its jobs ask for, over time.
const LOAD: f64 = 0.86;
/// The mean of [`activity`], and of a job's run as a share of its user's usual one.
const MEAN_ACTIVITY: f64 = 0.51;
const MEAN_RUN: f64 = 0.87;

const CLUSTER: &str = r#"version = 1
name = "demo"
timezone = "UTC"

[[nodes]]
names = "c[001-120]"
resources = { cpu = 64, memory = "256GiB" }
watts = { busy = 620, idle = 190, off = 10 }
draw = "linear"

[[nodes]]
names = "g[01-12]"
resources = { cpu = 64, memory = "512GiB", gpu = 4 }
watts = { busy = 700, idle = 420, off = 15, per_gpu = 350 }
draw = "linear"

[[partitions]]
name = "cpu"
nodes = "c[001-120]"
max_time = "2d"

[[partitions]]
name = "gpu"
nodes = "g[01-12]"
max_time = "2d"
"#;

/// The three files of the example. They are the same each time.
#[derive(Clone, Debug)]
pub struct Example {
    /// As `sacct --parsable2` writes it.
    pub log: String,
    /// A `time,price` CSV.
    pub prices: String,
    /// A cluster file.
    pub cluster: String,
}

impl Example {
    /// Makes up the files.
    pub fn generate() -> Example {
        let mut example = Example::without_starts();
        let starts = example.starts().expect("the example is sound");
        let column = ["Start".into()]
            .into_iter()
            .chain(starts.iter().map(Time::to_string));
        let lines = example.log.lines().zip(column);
        example.log = lines
            .map(|(line, start)| format!("{line}|{start}\n"))
            .collect();
        example
    }

    /// The same before any scheduler has run the jobs.
    pub fn without_starts() -> Example {
        let mut random = ChaCha8Rng::seed_from_u64(1);
        Example {
            prices: prices(&mut random),
            log: log(&mut random),
            cluster: CLUSTER.into(),
        }
    }

    /// The made-up site backfills, and leaves its nodes on.
    fn starts(&self) -> Result<Vec<Time>, ReplayError> {
        let source = |text: &str| Source::new("example", Cursor::new(text.to_owned()));
        let log = read_log(source(&self.log)?, &ReadOptions::default())?;
        let settings = Settings {
            policies: vec![Policy::AlwaysOn],
            backfill: Some(Backfill::Easy),
            ..Settings::default()
        };
        let scenario = Scenario::new(log, read_cluster(source(&self.cluster)?)?, None, settings)?;
        let run = scenario.run_as_at_present()?;
        Ok(run.jobs.iter().map(|job| job.start).collect())
    }
}

/// Users tend to submit the same job again and again.
struct Habit {
    user: usize,
    nodes: u32,
    cores_per_node: u32,
    gpus_per_node: u32,
    hours: f64,
}

impl Habit {
    fn of(user: usize, random: &mut ChaCha8Rng) -> Habit {
        let (nodes, cores_per_node, gpus_per_node) = match user % 6 {
            0 => (1, 16, 1),
            1 if user < 12 => (1 << random.random_range(0..2), 64, 4),
            1..=3 => (1 << random.random_range(2..5), 64, 0),
            _ => (1, 1 << random.random_range(0..6), 0),
        };
        Habit {
            user,
            nodes,
            cores_per_node,
            gpus_per_node,
            hours: log_uniform(random, 1.0, 30.0),
        }
    }

    fn partition(&self) -> &'static str {
        if self.gpus_per_node > 0 { "gpu" } else { "cpu" }
    }

    fn node_hours(&self) -> f64 {
        f64::from(self.nodes * self.cores_per_node) / 64.0 * self.hours * MEAN_RUN
    }

    /// A row of the log, but for its id.
    fn job(&self, submit: Time, random: &mut ChaCha8Rng) -> String {
        let limit_minutes = (self.hours * 2.0).ceil().min(48.0) * 60.0;
        // Some jobs fail soon after they start.
        let share = match random.random_bool(0.15) {
            true => log_uniform(random, 0.005, 0.1),
            false => log_uniform(random, 0.6, 1.6),
        };
        let Habit { nodes, .. } = self;
        let cores = nodes * self.cores_per_node;
        format!(
            "user{:02}|{}|{submit}|{:.0}|{limit_minutes}|cpu={cores},mem={}G,node={nodes},gres/gpu={}",
            self.user + 1,
            self.partition(),
            self.hours * share * 3600.0,
            cores * 3,
            nodes * self.gpus_per_node
        )
    }
}

/// How busy users are in this minute of the log, as a share of their busiest.
fn activity(minute: i64) -> f64 {
    let is_weekday = minute / 1440 % 7 < 5;
    let hour = (minute % 1440) as f64 / 60.0;
    (0.25 + 0.75 * bump(hour, 13.5, 4.5)) * if is_weekday { 1.0 } else { 0.45 }
}

fn log(random: &mut ChaCha8Rng) -> String {
    let habits: Vec<Habit> = (0..USERS).map(|user| Habit::of(user, random)).collect();
    let partitions = PARTITIONS.map(|(name, nodes)| {
        let own: Vec<&Habit> = habits
            .iter()
            .filter(|own| own.partition() == name)
            .collect();
        let mean_work = own.iter().map(|own| own.node_hours()).sum::<f64>() / own.len() as f64;
        (own, LOAD * nodes / mean_work / MEAN_ACTIVITY)
    });
    let mut log = String::from("JobID|User|Partition|Submit|ElapsedRaw|TimelimitRaw|AllocTRES\n");
    let mut id = 1000;
    for minute in 0..LOG_DAYS * 24 * 60 {
        for (habits, jobs_per_peak_hour) in &partitions {
            if random.random_bool(activity(minute) * jobs_per_peak_hour / 60.0)
                && let Some(habit) = habits.choose(random)
            {
                id += 1;
                let _ = writeln!(
                    log,
                    "{id}|{}",
                    habit.job(ORIGIN + Duration::MINUTE * minute, random)
                );
            }
        }
    }
    log
}

fn prices(random: &mut ChaCha8Rng) -> String {
    let mut prices = String::from("time,price (EUR/MWh)\n");
    let mut wind = 0.0;
    let mut sun = 1.0;
    for index in -7 * 24..(LOG_DAYS + 35) * 24 {
        let day = i64::div_euclid(index, 24);
        let hour = index.rem_euclid(24) as f64;
        if hour == 0.0 {
            sun = random.random_range(0.3..1.3);
        }
        wind = 0.97 * wind + random.random_range(-9.0..9.0);
        let demand = 30.0 * bump(hour, 7.0, 1.5) + 55.0 * bump(hour, 19.0, 2.0)
            - 8.0 * (TAU * (hour - 3.0) / 24.0).cos();
        let weekend = if day.rem_euclid(7) < 5 { 0.0 } else { 22.0 };
        let price = 98.0 + demand - 70.0 * sun * bump(hour, 12.5, 2.6) - wind - weekend;
        let _ = writeln!(prices, "{},{price:.2}", ORIGIN + Duration::HOUR * index);
    }
    prices
}

/// A bell curve that is 1 at `centre`.
fn bump(hour: f64, centre: f64, width: f64) -> f64 {
    (-0.5 * ((hour - centre) / width).powi(2)).exp()
}

fn log_uniform(random: &mut ChaCha8Rng, low: f64, high: f64) -> f64 {
    random.random_range(low.ln()..high.ln()).exp()
}
