//! The built-in example: a made-up cluster, twelve weeks of its jobs, and prices with the shape of
//! a grid that has much solar and wind power. None of it is real data.

use std::f64::consts::TAU;
use std::fmt::Write;

use ebbtide_energy::{Duration, Time};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

/// Monday 3 March 2025, at midnight UTC.
const ORIGIN: Time = Time::from_seconds(1_740_960_000);
const LOG_DAYS: i64 = 84;
const USERS: usize = 24;
const JOBS_PER_PEAK_HOUR: f64 = 11.0;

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
        let mut random = ChaCha8Rng::seed_from_u64(1);
        Example {
            prices: prices(&mut random),
            log: log(&mut random),
            cluster: CLUSTER.into(),
        }
    }
}

/// Users tend to submit the same job again and again.
struct Habit {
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
            1..=3 => (1 << random.random_range(1..5), 64, 0),
            _ => (1, 1 << random.random_range(0..6), 0),
        };
        Habit {
            nodes,
            cores_per_node,
            gpus_per_node,
            hours: log_uniform(random, 0.7, 12.0),
        }
    }
}

fn log(random: &mut ChaCha8Rng) -> String {
    let habits: Vec<Habit> = (0..USERS).map(|user| Habit::of(user, random)).collect();
    let mut log = String::from("JobID|User|Partition|Submit|ElapsedRaw|TimelimitRaw|AllocTRES\n");
    let mut id = 1000;
    for minute in 0..LOG_DAYS * 24 * 60 {
        let day = minute / 1440;
        let hour = (minute % 1440) as f64 / 60.0;
        let activity = (0.25 + 0.75 * bump(hour, 13.5, 4.5)) * if day % 7 < 5 { 1.0 } else { 0.45 };
        if !random.random_bool(activity * JOBS_PER_PEAK_HOUR / 60.0) {
            continue;
        }
        let user = random.random_range(0..USERS);
        let Habit {
            nodes,
            cores_per_node,
            gpus_per_node,
            hours,
        } = habits[user];
        let limit_minutes = (hours * 2.5).ceil() * 60.0;
        // Some jobs fail soon after they start.
        let hours = hours
            * if random.random_bool(0.15) {
                log_uniform(random, 0.005, 0.1)
            } else {
                log_uniform(random, 0.6, 1.6)
            };
        let cores = nodes * cores_per_node;
        let gpus = nodes * gpus_per_node;
        let partition = if gpus > 0 { "gpu" } else { "cpu" };
        let submit = ORIGIN + Duration::MINUTE * minute;
        id += 1;
        let tres = format!(
            "cpu={cores},mem={}G,node={nodes},gres/gpu={gpus}",
            cores * 3
        );
        let _ = writeln!(
            log,
            "{id}|user{:02}|{partition}|{submit}|{:.0}|{limit_minutes}|{tres}",
            user + 1,
            hours * 3600.0
        );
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
