//! Hour-by-hour results from an independent model of the environment.

use ebbtide_core::Switch;
use ebbtide_sim::hourly::{HourlyEnv, HourlySettings, HourlySetup};
use serde_json::{Value, json};

use crate::support::Files;

#[test]
#[ignore = "needs EBBTIDE_TEST_DATA"]
fn every_hour_equals_that_of_the_independent_model() {
    for name in ["light", "overload", "age_drops"] {
        let path = format!(
            "{}/hourly/{name}.json",
            std::env::var("EBBTIDE_TEST_DATA").unwrap()
        );
        let vector: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
        let hours = vector["hours"].as_array().unwrap();
        let files = Files::new();
        let setting = |name: &str| vector["config"][name].as_u64().unwrap() as u32;
        let arrivals = (0..).zip(hours).flat_map(|(index, hour)| {
            let jobs: Vec<[i64; 3]> = serde_json::from_value(hour["arrivals"].clone()).unwrap();
            jobs.into_iter()
                .map(move |[hours, nodes, cores]| [index, hours * 60, nodes, cores])
        });
        let mut settings = HourlySettings {
            nodes: setting("nodes"),
            cores_per_node: setting("cores_per_node"),
            queue_slots: setting("queue_slots"),
            max_age: setting("max_age_h"),
            hours: hours.len() as u32,
            held_out: 0.0,
            prices: files.prices(hours.iter().map(|hour| hour["price"].as_f64().unwrap())),
            ..HourlySettings::default()
        };
        // A job after the last hour keeps the log from starting over.
        settings.demand.jobs = files.log(arrivals.chain([[hours.len() as i64, 60, 1, 1]]));
        let mut env = HourlyEnv::new(&HourlySetup::new(&settings).unwrap(), true);
        env.reset_at(0, 0);

        for (index, hour) in hours.iter().enumerate() {
            let [kind, more]: [u32; 2] = serde_json::from_value(hour["action"].clone()).unwrap();
            let step = env
                .step([Switch::Off(more + 1), Switch::Stay, Switch::On(more + 1)][kind as usize]);
            for (side, tally) in [
                ("agent", json!(step.agent)),
                ("baseline", json!(step.baseline)),
            ] {
                for (key, expected) in hour[side].as_object().unwrap() {
                    let own = &tally[key.trim_start_matches("always_on_")];
                    let error = own.as_f64().unwrap() - expected.as_f64().unwrap();
                    assert!(
                        error.abs() <= 1e-6,
                        "{name}, hour {index}: {side} {key} is {own}, not {expected}"
                    );
                }
            }
        }
        assert!(env.is_over());
    }
}
