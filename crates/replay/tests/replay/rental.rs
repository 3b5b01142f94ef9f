//! A replay and the placement environment charge the same rent.

use ebbtide_formats::Policy;
use ebbtide_replay::{Inputs, Scenario, Settings};
use ebbtide_sim::ExecutorDemand;
use ebbtide_sim::placement::{PlacementEvaluation, PlacementSettings, PlacementSetup};

use crate::support::{assert_close, waits};

#[test]
fn every_baseline_costs_the_same_in_a_replay_as_in_the_environment() {
    let directory = tempfile::tempdir().unwrap();
    let jobs = directory.path().join("jobs.csv");
    let demand = ExecutorDemand {
        mean_gap: 12.0,
        ..ExecutorDemand::default()
    };
    for seed in 0..4 {
        std::fs::write(&jobs, demand.generate(seed, true).unwrap()).unwrap();

        let placement = PlacementSettings {
            jobs: Some(jobs.clone()),
            ..PlacementSettings::default()
        };
        let setup = PlacementSetup::new(&placement).unwrap();
        let mut first_node =
            |_: &[f32], legal: &[bool]| (1..).find(|&action| legal[action]).unwrap();
        let evaluation = PlacementEvaluation::run(&setup, &mut first_node, &[], None).unwrap();

        let Inputs { log, site, .. } =
            Inputs::read(&[&jobs], None, None, Default::default()).unwrap();
        let settings = Settings {
            policies: vec![Policy::PowerDown],
            backfill: Some(ebbtide_core::Backfill::None),
            placements: ebbtide_formats::Placement::RENTAL.into(),
            ..Settings::default()
        };
        let scenario = Scenario::new(log, site, None, settings).unwrap();
        let replay = scenario
            .replay(|step| step.scheduler.audit().unwrap())
            .unwrap();

        assert_eq!(replay.runs.len(), 7);
        for run in &replay.runs {
            let name = run.placement.to_string();
            let position = PlacementEvaluation::policies()
                .iter()
                .position(|own| *own == name)
                .unwrap();
            let outcome = evaluation.episodes[0].outcomes[position];
            assert_close(run.ledger.total().rent.0, outcome.cost);
            assert_close(waits(&replay, run).mean_s, outcome.mean_wait_s);
        }
    }
}
