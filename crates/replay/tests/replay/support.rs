//! Builds replays from the text of their files.

use std::io::Cursor;
use std::sync::Mutex;

use ebbtide_core::Decision;
use ebbtide_energy::Time;
use ebbtide_formats::{JobLog, Policy, ReadOptions, Source, read_cluster, read_log, read_prices};
use ebbtide_replay::{Example, Replay, Run, Scenario, Settings, Waits};

/// 2024-03-04T00:00Z, a Monday.
pub(crate) const ORIGIN: i64 = 1_709_510_400;
pub(crate) const HOUR: i64 = 3600;

pub(crate) fn source(text: &str) -> Source {
    Source::new("test", Cursor::new(text.to_owned())).unwrap()
}

pub(crate) fn log(text: &str) -> JobLog {
    read_log(source(text), &ReadOptions::default()).unwrap()
}

/// Each job is (submit, run, processors).
pub(crate) fn swf(jobs: &[(i64, i64, u32)]) -> String {
    let row = |(id, (submit, run, size)): (usize, &(i64, i64, u32))| {
        format!("{id} {submit} -1 {run} {size} -1 -1 {size} {run} -1 1 1 1 -1 -1 -1 -1 -1\n")
    };
    format!(
        "; UnixStartTime: {ORIGIN}\n{}",
        jobs.iter().enumerate().map(row).collect::<String>()
    )
}

/// A `sacct` export. Each job is (submit, start, run, the cells of the further `columns`).
pub(crate) fn export(columns: &str, jobs: &[(i64, i64, i64, impl AsRef<str>)]) -> String {
    let mut text = format!("JobID|Submit|Start|ElapsedRaw|{columns}\n");
    for (id, (submit, start, run, rest)) in jobs.iter().enumerate() {
        let [submit, start] = [submit, start].map(|time| ORIGIN + time);
        text += &format!("{id}|{submit}|{start}|{run}|{}\n", rest.as_ref());
    }
    text
}

pub(crate) fn at(seconds: i64) -> Time {
    Time::from_seconds(ORIGIN + seconds)
}

/// Nodes of four cores that draw 500 W busy, 100 W idle and nothing off, and boot at once.
pub(crate) fn nodes(count: u32) -> String {
    format!(
        "name = 'test'\n[[nodes]]\nnames = 'n[1-{count}]'\nresources = {{ cpu = 4 }}\n\
         watts = {{ busy = 500, idle = 100, off = 0 }}\nboot = '0s'\n[power]\nidle_timeout = '0s'\n"
    )
}

pub(crate) fn hourly(prices: impl IntoIterator<Item = f64>) -> String {
    (0..)
        .zip(prices)
        .map(|(hour, price)| format!("{},{price}\n", ORIGIN + hour * 3600))
        .collect()
}

pub(crate) fn scenario(
    log_text: &str,
    cluster: &str,
    prices: Option<&str>,
    settings: Settings,
) -> Scenario {
    let prices = prices.map(|prices| read_prices(source(prices), &ReadOptions::default()).unwrap());
    Scenario::new(
        log(log_text),
        read_cluster(source(cluster)).unwrap(),
        prices,
        settings,
    )
    .unwrap()
}

pub(crate) fn only(policy: Policy) -> Settings {
    Settings {
        policies: vec![policy],
        ..Settings::default()
    }
}

pub(crate) fn replay(scenario: Scenario) -> Replay {
    scenario
        .replay(|step| step.scheduler.audit().unwrap())
        .unwrap()
}

/// The replay of one policy, and all that it decided.
pub(crate) fn watched(scenario: Scenario) -> (Replay, Vec<(Time, Decision)>) {
    let decisions = Mutex::new(Vec::new());
    let replay = scenario.replay(|step| {
        step.scheduler.audit().unwrap();
        decisions.lock().unwrap().extend(
            step.decisions
                .iter()
                .map(|decision| (step.now, decision.clone())),
        );
    });
    (replay.unwrap(), decisions.into_inner().unwrap())
}

/// The first ten days or so of the built-in example.
pub(crate) fn short_example() -> Example {
    let mut example = Example::without_starts();
    example.log = example.log.split_inclusive('\n').take(1400).collect();
    example
}

/// Of all the jobs.
pub(crate) fn waits(replay: &Replay, run: &Run) -> Waits {
    replay.scenario.waits(run, &replay.scenario.period.whole())
}

#[track_caller]
pub(crate) fn assert_close(actual: f64, expected: f64) {
    assert!(
        (actual - expected).abs() <= 1e-9 * expected.abs().max(1.0),
        "{actual} is not {expected}"
    );
}
