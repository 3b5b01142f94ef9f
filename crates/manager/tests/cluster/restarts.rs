//! What the manager knows outlasts changes to the site, restarts and random faults.

use std::collections::BTreeSet;

use ebbtide_core::Slot;
use ebbtide_energy::Duration;
use ebbtide_manager::Action;
use ebbtide_manager::model::{Hardware, Spec, State};
use ebbtide_site::Qos;
use itertools::Itertools;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::lab::{Lab, array, minutes, shaped, tasks, timed};

const QUEUES: &str = "[[queues]]\nname = 'a'\naccounts = ['a']\n[[queues]]\nname = 'b'\ndefault = true\n[sharing]\nhistory = { window = '1h' }\nhistory_weight = 1";

/// The fair share of a queue that has had the cluster to itself, in thousandths of a core.
fn share_of_past_user(change: impl FnOnce(&mut Lab)) -> u64 {
    let mut lab = Lab::new(QUEUES);
    lab.submit(Spec {
        account: "a".into(),
        ..array(40, None)
    });
    lab.wait(minutes(30));
    lab.submit(array(40, None));
    change(&mut lab);
    lab.manager.views().queues()[0].state.fair_share[Slot::CPU]
}

#[test]
fn the_queues_history_outlasts_a_restart_and_changes_to_accounts_nodes_and_jobs() {
    let undisturbed = share_of_past_user(|_| ());
    assert!(undisturbed < 5000, "{undisturbed}");
    let qos = Qos {
        name: "unrelated".into(),
        ..Qos::default()
    };
    let shares = [
        share_of_past_user(Lab::restart),
        share_of_past_user(|lab| lab.sacctmgr(|all| all.qos.push(qos)).unwrap()),
        share_of_past_user(|lab| lab.join("login", Hardware::default())),
        share_of_past_user(|lab| lab.set_limit(2, Some(minutes(50))).unwrap()),
    ];
    assert_eq!(shares, [undisturbed; 4]);
}

#[test]
fn under_random_faults_no_job_runs_twice_at_once_and_each_completes_once() {
    let mut lost_runs = 0;
    for seed in 0..40 {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let mut lab = Lab::new("");
        let mut jobs = Vec::new();
        for _ in 0..150 {
            let node = random.random_range(0..3);
            match random.random_range(0..10) {
                0..3 => jobs.push(lab.submit(tasks(random.random_range(1..7)))),
                3 => lab.restart(),
                4 => lab.cut_off(node),
                5 => lab.link(node),
                6 => lab.wait(minutes(random.random_range(0..8))),
                _ => {
                    if let Some(&(_, key)) = lab.running.iter().find(|own| own.0 == node) {
                        lab.finish(key.job, 0);
                    }
                }
            }
            assert!(
                lab.running.iter().map(|(_, key)| key.job).all_unique(),
                "seed {seed}"
            );
        }
        (0..3).for_each(|node| lab.link(node));
        while let Some(&(_, key)) = lab.running.first() {
            lab.finish(key.job, 0);
        }
        for job in jobs {
            let mut history = lab.history(job);
            assert_eq!(
                history.pop(),
                Some(State::Completed),
                "seed {seed}, job {job}"
            );
            assert!(
                history.iter().all(|&state| state == State::NodeFail),
                "seed {seed}, job {job}"
            );
            lost_runs += history.len();
        }
    }
    assert!(lost_runs > 0);
}

#[test]
fn a_restart_changes_nothing_that_is_listed_or_running() {
    let mut lab = Lab::new("");
    for spec in [tasks(4), array(5, Some(2)), timed(5), tasks(12), tasks(11)] {
        lab.submit(spec);
    }
    lab.control(Action::Suspend, 1);
    lab.control(Action::Hold, 9);
    lab.wait(Duration::MINUTE);
    let state = |lab: &Lab| {
        (
            lab.queue(),
            BTreeSet::clone(&lab.running),
            lab.store.runs.clone(),
        )
    };
    let before = state(&lab);
    lab.restart();
    assert_eq!(state(&lab), before);
}

#[test]
fn a_job_with_a_whole_gpu_and_half_of_another_outlasts_a_restart() {
    let mut lab = Lab::new("");
    let gpus = |thousandths| shaped(|shape| shape.gpus_per_node = thousandths);
    let job = lab.submit(Spec {
        components: vec![gpus(500).shape],
        ..gpus(1000)
    });
    lab.restart();
    assert_eq!(lab.history(job), [State::Running]);
}
