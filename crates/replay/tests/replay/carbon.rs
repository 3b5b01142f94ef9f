//! Emissions in the ledger, and as the planner's goal.

use std::io::Cursor;

use ebbtide_core::Objective;
use ebbtide_formats::Policy;
use ebbtide_formats::{ReadOptions, Source, read_carbon};
use ebbtide_replay::Replay;

use crate::support::{ORIGIN, assert_close, hourly, only, replay, scenario, swf};

const CLUSTER: &str = "name = 'c'\n[[nodes]]\nnames = 'n[1-10]'\nresources = { cpu = 1 }\nwatts = { busy = 1000, idle = 0 }\n\
    boot = '0s'\n[power]\nidle_timeout = '0s'\n[tariff]\npue = 1.5";
const DAY: i64 = 86_400;

/// A job of half an hour comes at midnight after three days. Power is cheapest at 05:00.
fn planned(objective: Objective, heading: &str, intensity: impl Fn(i64) -> f64) -> Replay {
    let text = format!("time,{heading}\n{}", hourly((0..144).map(intensity)));
    let mut settings = only(Policy::Planner);
    settings.carbon = Some(
        read_carbon(
            Source::new("carbon", Cursor::new(text)).unwrap(),
            &ReadOptions::default(),
        )
        .unwrap(),
    );
    settings.objective = objective;
    let prices = hourly((0..144).map(|hour| if hour % 24 == 5 { 20.0 } else { 100.0 }));
    replay(scenario(
        &swf(&[(3 * DAY, 1800, 1)]),
        CLUSTER,
        Some(&prices),
        settings,
    ))
}

fn start_hour(replay: &Replay) -> i64 {
    (replay.runs[0].jobs[0].start.seconds() - ORIGIN - 3 * DAY) / 3600
}

fn clean_at_noon(hour: i64) -> f64 {
    if hour % 24 == 12 { 100.0 } else { 500.0 }
}

#[test]
fn emissions_are_the_metered_energy_times_the_intensity() {
    let replay = planned(Objective::Money, "carbon (kg/kWh)", |hour| {
        clean_at_noon(hour) / 1000.0
    });
    assert_close(
        replay.runs[0].ledger.total().emissions.kilograms(),
        0.5 * 1.5 * 0.5,
    );
}

#[test]
fn the_planner_minimises_money_or_carbon_or_weighs_them_by_a_price() {
    let objectives = [
        Objective::Money,
        Objective::Both { per_tonne: 100.0 },
        Objective::Both { per_tonne: 400.0 },
        Objective::Carbon,
    ];
    assert_eq!(
        objectives.map(|objective| start_hour(&planned(objective, "carbon", clean_at_noon))),
        [5, 5, 12, 12]
    );
}

#[test]
fn a_clean_hour_that_the_past_does_not_foretell_is_used_only_if_the_file_is_a_forecast() {
    let surprise = |hour| {
        if hour == 3 * 24 + 2 {
            0.0
        } else {
            clean_at_noon(hour)
        }
    };
    assert_eq!(
        ["carbon", "carbon forecast"].map(|heading| start_hour(&planned(
            Objective::Carbon,
            heading,
            surprise
        ))),
        [12, 2]
    );
}
