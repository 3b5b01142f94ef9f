//! Steps a second of both environments in Rust, as JSON. `learning.py` runs it, and sets them
//! beside its peers.
//!
//! Each step observes and then acts at random, as those of the peers do. Resets are included.

use std::error::Error;
use std::hint::black_box;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use ebbtide_core::Switch;
use ebbtide_sim::hourly::{HourlyEnv, HourlyLens, HourlySettings, HourlySetup};
use ebbtide_sim::placement::{PlacementEnv, PlacementSettings, PlacementSetup};
use rand::seq::IteratorRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

const SPAN: Duration = Duration::from_secs(3);

/// Repeats `episode`, which says how many steps it made.
fn rate(mut episode: impl FnMut(&mut ChaCha8Rng) -> u64) -> f64 {
    let start = Instant::now();
    let mut random = ChaCha8Rng::seed_from_u64(0);
    let mut steps = 0;
    while start.elapsed() < SPAN {
        steps += episode(&mut random);
    }
    steps as f64 / start.elapsed().as_secs_f64()
}

fn hourly(setup: &HourlySetup, has_baselines: bool) -> f64 {
    let mut env = HourlyEnv::new(setup, has_baselines);
    let mut observation = [0.0; HourlyLens::FEATURES];
    rate(|random| {
        env.reset(None);
        while !env.is_over() {
            env.observe(black_box(&mut observation));
            let count = random.random_range(1..=setup.lens().nodes);
            let switches = [Switch::Off(count), Switch::Stay, Switch::On(count)];
            black_box(env.step(switches[random.random_range(0..switches.len())]));
        }
        setup.settings().hours.into()
    })
}

fn placement(setup: &PlacementSetup) -> f64 {
    let mut env = PlacementEnv::new(setup);
    let mut observation = vec![0.0; setup.lens().features()];
    let mut legal = vec![false; setup.lens().actions()];
    rate(|random| {
        env.reset(None);
        let mut steps = 0;
        while !env.is_over() {
            env.observe(black_box(&mut observation), &mut legal);
            let action = (0..legal.len())
                .filter(|&action| legal[action])
                .choose(random)
                .expect("the job fits");
            black_box(env.step(action).expect("the action is legal"));
            steps += 1;
        }
        steps
    })
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments = Vec::from_iter(std::env::args_os().skip(1).map(PathBuf::from));
    let [log, prices, jobs, ..] = &arguments[..] else {
        return Err(
            "the arguments are a log, a file of prices and a list of jobs with executors".into(),
        );
    };
    let mut switching = HourlySettings::default();
    let mut placing = PlacementSettings::default();
    switching.demand.jobs = Some(log.clone());
    switching.prices = Some(prices.clone());
    placing.jobs = Some(jobs.clone());
    let switching = HourlySetup::new(&switching)?;
    let placing = PlacementSetup::new(&placing)?;
    let rates = serde_json::json!({
        "hourly": hourly(&switching, true),
        "hourly_alone": hourly(&switching, false),
        "placement": placement(&placing),
    });
    println!("{rates}");
    Ok(())
}
