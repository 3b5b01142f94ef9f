//! What a replay reports of the grid's events, and of speed.

use crate::support::{Sandbox, number};

/// 2023-07-03, at midnight in UTC.
const ORIGIN: i64 = 1_688_342_400;

fn at(hour: i64) -> jiff::Timestamp {
    jiff::Timestamp::from_second(ORIGIN + 3600 * hour).unwrap()
}

/// Ten nodes that draw 100 W when idle and 500 W when busy, at a flat price. Each job is its submit
/// time and its length in hours.
fn site(sections: &str, jobs: impl Iterator<Item = (i64, i64)>) -> Sandbox {
    let sandbox = Sandbox::new();
    let job = |(id, (submit, hours))| format!("{id}|{}|{}|1|1\n", at(submit), 3600 * hours);
    let jobs: String = jobs.enumerate().map(job).collect();
    sandbox.write(
        "jobs.txt",
        format!("JobID|Submit|ElapsedRaw|NNodes|NCPUS\n{jobs}"),
    );
    let prices = (-200..400).map(|hour| format!("{},100\n", at(hour)));
    sandbox.write(
        "prices.csv",
        format!("time,price\n{}", prices.collect::<String>()),
    );
    let nodes =
        "[[nodes]]\nnames = 'n[1-10]'\nresources = { cpu = 1 }\nwatts = { busy = 500, idle = 100 }";
    sandbox.write(
        "cluster.toml",
        format!("name = 'c'\ntimezone = 'UTC'\n{nodes}\n{sections}"),
    );
    sandbox
}

const REPLAY: &str = "replay jobs.txt --cluster cluster.toml --prices prices.csv --backfill easy";

#[test]
fn warnings_of_the_grids_peaks_show_the_charge_avoided_and_the_cost_of_false_alarms() {
    let tariff = "[worth]\nnode_hour = 2\n[tariff]\nunit = 'EUR/MWh'\n[[tariff.grid_peaks]]\nname = '4CP'\nprice = 60\nper = 'year'\ncount = 4\ntimes = 'peaks.csv'\nhours = '15-19'";
    let sandbox = site(tariff, (0..10).map(|_| (0, 60)).chain([(59, 1)]));
    sandbox.write("peaks.csv", format!("start\n{}\n", at(17)));
    let warning = |hour| format!("{},{},{},3\n", at(hour - 2), at(hour), at(hour + 2));
    sandbox.write(
        "events.csv",
        format!(
            "announced,start,end,limit_kw\n{}{}",
            warning(16),
            warning(40)
        ),
    );
    let result = sandbox.json(&format!(
        "{REPLAY} --policy power-down --events events.csv --pause-cost 0"
    ));
    let run = &result["runs"][0];
    let hits = [0, 1].map(|index| run["events"][index]["has_grid_peak"].as_bool());
    assert_eq!(hits, [Some(true), Some(false)]);
    // 2 kW less at one peak of four, by five nodes that pause for two hours.
    let figures = [
        "charge_avoided",
        "false_alarms",
        "false_alarm_node_hours",
        "false_alarm_cost",
    ];
    let figures =
        figures.map(|key| (1000.0 * number(&run["grid_peak_warnings"][key])).round() / 1000.0);
    assert_eq!(figures, [30.0, 1.0, 10.0, 20.0]);
}

#[test]
fn the_frontier_tries_speed_where_jobs_allow_it() {
    let sandbox = site("", (0..100).map(|hour| (hour, 3)));
    let frontier =
        |options| sandbox.json(&format!("{REPLAY} --frontier {options}"))["frontier"].take();
    let plain = frontier("");
    let slowed = frontier("--max-slowdown 10%");
    let slows = |point: &serde_json::Value| point["slows"] == true;
    assert!(!plain["points"].as_array().unwrap().iter().any(slows));
    let points = slowed["points"].as_array().unwrap();
    let [fast, slow] = [false, true].map(|wanted| {
        let costs = points.iter().filter(|own| slows(own) == wanted);
        costs
            .map(|own| number(&own["cost"]))
            .reduce(f64::min)
            .unwrap()
    });
    assert_eq!(fast, number(&plain["best"]["cost"]));
    assert!(
        slow < 0.95 * fast && slows(&slowed["best"]),
        "{slow} {fast}"
    );
}
