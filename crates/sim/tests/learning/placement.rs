//! The placement environment's clock, rent and rules. Most tests stand for a way to get one wrong.

use ebbtide_sim::ExecutorDemand;
use ebbtide_sim::placement::{
    PlacementEnv, PlacementEvaluation, PlacementOutcome, PlacementSettings, PlacementSetup,
};
use rand::SeedableRng;
use rand::seq::IteratorRandom;
use rand_chacha::ChaCha8Rng;

use crate::support::{Files, assert_close};

/// On the default cluster: three nodes each of 4, 8 and 12 cores, at 0.24, 0.48 and 0.72 an hour. A
/// line has the arrival, id, type, cores, gigabytes, executors and duration.
fn setup(jobs: &str) -> PlacementSetup {
    let files = Files::new();
    let settings = PlacementSettings {
        jobs: files.write("jobs.csv", jobs),
        ..PlacementSettings::default()
    };
    PlacementSetup::new(&settings).unwrap()
}

fn legal(env: &PlacementEnv, setup: &PlacementSetup) -> Vec<usize> {
    let mut observation = vec![0.0; setup.lens().features()];
    let mut legal = vec![false; setup.lens().actions()];
    env.observe(&mut observation, &mut legal);
    assert!(
        observation
            .iter()
            .all(|feature| (0.0..=4.0).contains(feature)),
        "{observation:?}"
    );
    (0..legal.len()).filter(|&action| legal[action]).collect()
}

fn baseline(jobs: &str, name: &str) -> PlacementOutcome {
    let mut first_node = |_: &[f32], legal: &[bool]| (1..).find(|&action| legal[action]).unwrap();
    let evaluation = PlacementEvaluation::run(&setup(jobs), &mut first_node, &[], None).unwrap();
    evaluation.episodes[0].outcomes[PlacementEvaluation::policies()
        .iter()
        .position(|own| own == name)
        .unwrap()]
}

#[test]
fn a_job_that_does_not_fit_yet_waits_and_the_clock_never_runs_back() {
    // Each fills the cluster, and is slowed.
    let outcome = baseline(
        "0,1,1,4,1,18,100\n1,2,1,4,1,18,100\n2,3,1,4,1,18,100\n",
        "first-fit",
    );
    assert_close(outcome.cost, 3.0 * 130.0 * 4.32 / 3600.0);
    assert_close(outcome.mean_wait_s, (129.0 + 258.0) / 3.0);
    assert_eq!(
        (outcome.makespan_s, outcome.service.mean_duration_s),
        (390.0, 130.0)
    );
}

#[test]
fn room_is_whole_executors_on_each_node() {
    // The cores would hold 24 of them.
    let setup = setup("0,1,1,3,1,22,10\n0,2,1,3,1,21,10\n");
    assert!(
        setup
            .assumptions()
            .iter()
            .any(|note| note.starts_with("Skipped") && note.ends_with(": 1."))
    );
}

#[test]
fn only_one_node_or_one_each_runs_at_full_speed() {
    for (job, actions, seconds) in [
        ("1,1,1,1", &[1][..], 100.0),
        ("1,1,1,3", &[1, 2, 3], 100.0),
        ("2,1,1,3", &[1, 1, 2], 130.0),
        ("3,1,1,3", &[1, 1, 1], 100.0),
        ("3,1,1,3", &[1, 1, 2], 130.0),
    ] {
        let mut env = PlacementEnv::new(&setup(&format!("0,1,{job},100\n")));
        let slowdown: f64 = actions
            .iter()
            .map(|&action| env.step(action).unwrap().terms.slowdown)
            .sum();
        assert_eq!(env.episode().service.mean_duration_s, seconds);
        assert_close(slowdown, 1.0 - seconds / 100.0);
    }
}

#[test]
fn waiting_goes_to_the_next_arrival_even_on_an_idle_cluster_and_is_paid_for() {
    let setup = setup("0,1,3,2,1,2,100\n30,2,3,4,1,1,100\n");
    let mut env = PlacementEnv::new(&setup);
    assert_close(env.step(0).unwrap().terms.wait, -0.3);
    assert_close(env.step(0).unwrap().terms.wait, -2.0 * 0.9);
    assert!(!legal(&env, &setup).contains(&0), "its hold has run out");
    env.step(1).unwrap();
    assert!(env.step(0).is_err() && env.step(10).is_err());
    env.step(1).unwrap();
    assert_eq!(legal(&env, &setup), [0, 2, 3, 4, 5, 6, 7, 8, 9]);
    assert!(env.step(1).is_err() && env.step(2).unwrap().is_over);
    assert_eq!(env.episode().mean_wait_s, (120.0 + 90.0) / 2.0);
}

#[test]
fn any_legal_play_finishes_and_its_rewards_add_up_to_the_rent_and_the_waits() {
    let demand = ExecutorDemand {
        mean_gap: 5.0,
        mean_duration: 60.0,
        ..ExecutorDemand::default()
    };
    let setup = setup(&demand.generate(1, false).unwrap());
    let mut random = ChaCha8Rng::seed_from_u64(0);
    let mut env = PlacementEnv::new(&setup);
    let mut rates = (0..30).map(|seed| {
        env.reset(Some(seed));
        let mut cost = 0.0;
        let mut wait = 0.0;
        while let Some(action) = legal(&env, &setup).into_iter().choose(&mut random) {
            let terms = env.step(action).unwrap().terms;
            cost += terms.cost;
            wait += terms.wait;
        }
        assert!(env.is_over());
        (env.episode().cost / cost, env.episode().mean_wait_s / wait)
    });
    let first = rates.next().unwrap();
    for (money, time) in rates {
        assert_close(money / first.0, 1.0);
        assert_close(time / first.1, 1.0);
    }
}

#[test]
fn aep_packs_jobs_that_talk_and_spreads_the_others() {
    assert_eq!(
        baseline("0,1,3,1,1,4,50\n100,2,1,1,1,4,50\n", "aep")
            .service
            .good_placements,
        2
    );
}

#[test]
fn only_ilp_aware_counts_what_keeping_a_dear_node_on_costs() {
    let jobs = "0,1,3,10,1,1,10\n5,2,3,2,1,1,3600\n";
    assert_close(baseline(jobs, "ilp").cost, 0.72 * 3605.0 / 3600.0);
    assert_close(
        baseline(jobs, "ilp-aware").cost,
        0.72 * 10.0 / 3600.0 + 0.24,
    );
}

#[test]
fn jobs_that_end_together_are_all_gone_before_the_next_is_placed() {
    // Had only the first gone, or did a node count as on at the instant it is freed, the last would
    // take a dear one.
    let outcome = baseline(
        "0,1,3,12,1,1,60\n0,2,3,12,1,1,60\n60,3,3,1,1,1,3600\n",
        "first-fit",
    );
    assert_close(outcome.cost, 2.0 * 0.72 / 60.0 + 0.24);
}
