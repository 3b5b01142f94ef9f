//! Every figure is for the time that the log really covers.

use ebbtide_replay::{Lever, Scenario, Settings};

use crate::support::{
    HOUR, assert_close, at, export, hourly, log, nodes, replay, scenario, source,
};

const DAY: i64 = 24 * HOUR;

/// One of two nodes is busy from day 0 to day 10. A job that had waited for 50 days is among them.
fn with_a_straggler() -> String {
    let hours = (1..240).map(|hour| (hour * HOUR, hour * HOUR, HOUR, "4"));
    let straggler = (-50 * DAY, -HOUR, 2 * HOUR, "4");
    export(
        "NCPUS",
        &[straggler].into_iter().chain(hours).collect::<Vec<_>>(),
    )
}

#[test]
fn a_straggler_neither_lengthens_the_period_nor_needs_prices() {
    let prices = hourly([100.0; 240]);
    let scenario = scenario(
        &with_a_straggler(),
        &nodes(2),
        Some(&prices),
        Settings::default(),
    );
    assert_eq!(scenario.period.span, at(HOUR)..at(239 * HOUR));
    let replay = replay(scenario);
    let saving = &replay.savings()[0];
    assert_eq!(saving.lever, Lever::SwitchOff);
    assert_close(saving.cost_share.unwrap(), 1.0 / 6.0);
    assert_close(saving.cost.0, 238.0 * 0.01);
    let yearly = saving.yearly.unwrap();
    assert_close(yearly.amount, 8766.0 * 0.01);
    assert!(yearly.low <= yearly.amount && yearly.amount <= yearly.high);
}

#[test]
fn from_and_to_set_the_period_of_the_metered_energy() {
    let settings = Settings {
        from: Some(at(2 * DAY + HOUR / 2)),
        to: Some(at(4 * DAY + HOUR / 2)),
        metered_kwh: Some(72.0),
        ..Settings::default()
    };
    let replay = replay(scenario(&with_a_straggler(), &nodes(2), None, settings));
    assert_close(replay.runs[0].sums.energy.total().kwh(), 72.0);
    assert_close(replay.runs[0].sums.core_hours, 48.0 * 4.0);
    assert_close(replay.savings()[0].energy.kwh(), 12.0);
}

#[test]
fn work_that_is_pushed_past_the_period_neither_saves_nor_loses() {
    let jobs = [
        (0, 0, HOUR, "4"),
        (HOUR, HOUR + 1, HOUR, "4"),
        (64 * HOUR, 64 * HOUR, HOUR, "8"),
    ];
    let prices = hourly((0..120).map(|hour| if hour < 70 { 100.0 } else { 10.0 }));
    let settings = Settings {
        from: Some(at(0)),
        to: Some(at(68 * HOUR)),
        ..Settings::default()
    };
    let replay = replay(scenario(
        &export("NCPUS", &jobs),
        &nodes(2),
        Some(&prices),
        settings,
    ));
    let shift = &replay.savings()[1];
    assert!(shift.after.jobs[2].start >= at(70 * HOUR));
    assert_close(shift.cost.0, 0.0);
}

#[test]
fn days_that_the_log_lacks_are_not_taken_for_an_idle_machine() {
    let settings = Settings {
        to: Some(at(20 * DAY)),
        ..Settings::default()
    };
    let site = ebbtide_formats::read_cluster(source(&nodes(2))).unwrap();
    let error = Scenario::new(log(&with_a_straggler()), site, None, settings).unwrap_err();
    assert!(
        error
            .to_string()
            .contains("must run forward and lie within the log"),
        "{error}"
    );
}
