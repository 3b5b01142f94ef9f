//! The lower bound, against exhaustive search.

use ebbtide_energy::Duration;
use ebbtide_formats::Policy;
use ebbtide_replay::Replay;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::support::{ORIGIN, hourly, only, replay, scenario, swf};

const DELAY: i64 = 3 * 3600;

/// A busy node draws a megawatt, whatever its jobs.
fn bounded(jobs: &[(i64, i64, u32)], nodes: u32, cores: u32, prices: &[f64]) -> Replay {
    let cluster = format!(
        "name = 'c'\n[[nodes]]\nnames = 'n[1-{nodes}]'\nresources = {{ cpu = {cores} }}\nwatts = {{ busy = 1e6, idle = 0 }}\n\
         boot = '0s'\n[power]\nidle_timeout = '0s'"
    );
    let mut settings = only(Policy::PowerDown);
    settings.bound = true;
    settings.max_delay = Duration::from_seconds(DELAY);
    replay(scenario(
        &swf(jobs),
        &cluster,
        Some(&hourly(prices.iter().copied())),
        settings,
    ))
}

/// Tries every start that is a multiple of `step`. Jobs are packed or spread as suits each step's
/// price.
fn best_possible(replay: &Replay, nodes: u32, cores: u32, prices: &[f64], step: i64) -> f64 {
    let jobs: Vec<_> = replay
        .scenario
        .workload
        .jobs()
        .iter()
        .zip(&replay.runs[0].jobs)
        .collect();
    let mut loads = vec![vec![0; prices.len() * (3600 / step) as usize]];
    for (job, outcome) in jobs {
        let [first, last] = [job.submit.seconds(), outcome.start.seconds() + DELAY]
            .map(|time| ((time - ORIGIN) / step) as usize);
        let place = |load: &Vec<u32>, start: usize| {
            let mut load = load.clone();
            load[start..start + (job.run.seconds() / step) as usize]
                .iter_mut()
                .for_each(|used| *used += job.cores);
            load.iter()
                .all(|&used| used <= nodes * cores)
                .then_some(load)
        };
        loads = loads
            .iter()
            .flat_map(|load| (first..=last).filter_map(|start| place(load, start)))
            .collect();
    }
    let cost = |load: &Vec<u32>| {
        let steps = load
            .iter()
            .zip(0..)
            .map(|(&used, index)| (used, prices[(index * step / 3600) as usize]));
        steps
            .map(|(used, price)| {
                price
                    * f64::from(if price < 0.0 {
                        used.min(nodes)
                    } else {
                        used.div_ceil(cores)
                    })
            })
            .sum::<f64>()
    };
    loads.iter().map(cost).fold(f64::INFINITY, f64::min) * step as f64 / 3600.0
}

#[test]
fn no_schedule_of_a_tiny_case_beats_the_bound() {
    for seed in 0..60 {
        let mut dice = ChaCha8Rng::seed_from_u64(seed);
        let (nodes, cores) = [(3, 1), (2, 2)][seed as usize % 2];
        let prices: Vec<f64> = (0..20).map(|_| dice.random_range(-40.0..100.0)).collect();
        let jobs: Vec<_> = (0..4)
            .map(|_| {
                (
                    1800 * dice.random_range(0..5),
                    1800 * dice.random_range(1..5),
                    dice.random_range(1..=3),
                )
            })
            .collect();
        let replay = bounded(&jobs, nodes, cores, &prices);
        let bound = replay.bound.unwrap().cost.0;
        let best = best_possible(&replay, nodes, cores, &prices, 1800);
        assert!(bound <= best + 1e-6, "seed {seed}: {bound} is over {best}");
    }
}

/// With jobs of one core and one hour, the program is an assignment, whose optimum is a real
/// schedule.
#[test]
fn the_bound_meets_the_best_schedule_where_the_program_is_exact() {
    for seed in 0..30 {
        let mut dice = ChaCha8Rng::seed_from_u64(seed);
        let prices: Vec<f64> = (0..12).map(|_| dice.random_range(-40.0..100.0)).collect();
        let jobs: Vec<_> = (0..6)
            .map(|_| (3600 * dice.random_range(0..3), 3600, 1))
            .collect();
        let replay = bounded(&jobs, 2, 1, &prices);
        let bound = replay.bound.unwrap().cost.0;
        let best = best_possible(&replay, 2, 1, &prices, 3600);
        assert!(
            (best - 0.5..=best + 1e-6).contains(&bound),
            "seed {seed}: {bound} against {best}"
        );
    }
}

#[test]
fn nodes_that_boot_and_idle_at_negative_prices_do_not_beat_it() {
    for cores in [1, 4] {
        let cluster =
            format!("name = 'c'\n[[nodes]]\nnames = 'n[1-2]'\nresources = {{ cpu = {cores} }}");
        let mut settings = only(Policy::PowerDown);
        settings.bound = true;
        settings.max_delay = Duration::ZERO;
        let jobs = swf(&[(0, 3600, 1), (10_800, 3600, 1)]);
        let bound = replay(scenario(
            &jobs,
            &cluster,
            Some(&hourly([-100.0; 8])),
            settings,
        ))
        .bound
        .unwrap();
        assert!(
            bound.cost.0 <= bound.power_down_cost.0 && bound.saving_share() < Some(0.1),
            "{bound:?}"
        );
    }
}

#[test]
fn a_flat_price_leaves_nothing_to_capture() {
    let replay = bounded(&[(0, 5000, 2), (100, 700, 1)], 2, 1, &[50.0; 12]);
    assert!(replay.bound.unwrap().saving().0 < 1e-9 && replay.captured(&replay.runs[0]).is_none());
}
