//! Builds environments from a few jobs and prices.

use std::path::PathBuf;

use ebbtide_core::Switch;
use ebbtide_energy::Time;
use ebbtide_sim::hourly::{HourlyEnv, HourlyLens, HourlySettings, HourlySetup, HourlyStep};
use tempfile::TempDir;

/// 2024-03-04T00:00Z, a Monday.
pub(crate) const ORIGIN: i64 = 1_709_510_400;

pub(crate) struct Files(TempDir);

impl Files {
    pub(crate) fn new() -> Files {
        Files(TempDir::new().unwrap())
    }

    pub(crate) fn write(&self, name: &str, text: &str) -> Option<PathBuf> {
        let path = self.0.path().join(name);
        std::fs::write(&path, text).unwrap();
        Some(path)
    }

    pub(crate) fn prices(&self, prices: impl IntoIterator<Item = f64>) -> Option<PathBuf> {
        let rows = (0..)
            .zip(prices)
            .map(|(hour, price)| format!("{},{price}\n", ORIGIN + hour * 3600));
        self.write("prices.csv", &rows.collect::<String>())
    }

    /// Each job is its hour of arrival, its minutes, its nodes and its cores on each.
    pub(crate) fn log(&self, jobs: impl IntoIterator<Item = [i64; 4]>) -> Option<PathBuf> {
        let rows = (1..).zip(jobs).map(|(id, [hour, minutes, nodes, cores])| {
            let submit = Time::from_seconds(ORIGIN + hour * 3600);
            format!("{id}|{submit}|{}|{}|{nodes}\n", minutes * 60, nodes * cores)
        });
        self.write(
            "log.txt",
            &format!(
                "JobID|Submit|ElapsedRaw|NCPUS|NNodes\n{}",
                rows.collect::<String>()
            ),
        )
    }
}

/// A day on four nodes of eight cores, and then six more days of the last price. Jobs are as for
/// [`Files::log`].
pub(crate) fn day(
    prices: &[f64],
    jobs: &[[i64; 4]],
    change: impl FnOnce(&mut HourlySettings),
) -> HourlyEnv {
    let files = Files::new();
    let mut settings = HourlySettings {
        nodes: 4,
        cores_per_node: 8,
        hours: 24,
        held_out: 0.0,
        prices: files.prices((0..168).map(|hour| prices[hour.min(prices.len() - 1)])),
        ..HourlySettings::default()
    };
    settings.demand.jobs = files.log(jobs.iter().copied());
    change(&mut settings);
    let mut env = HourlyEnv::new(&HourlySetup::new(&settings).unwrap(), true);
    env.reset_at(0, 0);
    env
}

pub(crate) fn observe(env: &mut HourlyEnv) -> [f32; HourlyLens::FEATURES] {
    let mut observation = [0.0; _];
    env.observe(&mut observation);
    observation
}

/// To the end of the episode. `choose` gets the number of the step.
pub(crate) fn play(
    env: &mut HourlyEnv,
    mut choose: impl FnMut(usize) -> Switch,
) -> Vec<HourlyStep> {
    (0..)
        .map_while(|hour| (!env.is_over()).then(|| env.step(choose(hour))))
        .collect()
}

#[track_caller]
pub(crate) fn assert_close(actual: f64, expected: f64) {
    assert!(
        (actual - expected).abs() <= 1e-6,
        "{actual} is not {expected}"
    );
}
