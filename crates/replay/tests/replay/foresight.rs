//! The planner cannot see the future, and keeps its promise.

use std::collections::BTreeMap;

use ebbtide_core::Decision;
use ebbtide_energy::{Duration, Time};
use ebbtide_formats::Policy;
use ebbtide_replay::{Example, Replay, Settings};

use crate::support::{only, replay, scenario, short_example, watched};

type Decisions = Vec<(Time, Decision)>;

fn plan(example: &Example, settings: Settings) -> (Replay, Decisions) {
    watched(scenario(
        &example.log,
        &example.cluster,
        Some(&example.prices),
        settings,
    ))
}

/// The example as it is, and with no limit on any job or partition.
fn examples() -> [Example; 2] {
    let mut unlimited = short_example();
    unlimited.log = unlimited.log.replacen("TimelimitRaw", "Priority", 1);
    unlimited.cluster = unlimited.cluster.replace("max_time = \"2d\"", "");
    [short_example(), unlimited]
}

fn time(text: &str) -> Time {
    text.parse::<jiff::Timestamp>().unwrap().into()
}

/// Applies `change` to the fields of every row below the header.
fn rewritten(table: &str, separator: char, change: impl Fn(usize, &mut Vec<String>)) -> String {
    let row = |(index, line): (usize, &str)| {
        let mut fields: Vec<String> = line.split(separator).map(String::from).collect();
        if let Some(index) = index.checked_sub(1) {
            change(index, &mut fields);
        }
        fields.join(&separator.to_string()) + "\n"
    };
    table.lines().enumerate().map(row).collect()
}

/// The change must matter later, or the test would prove nothing.
fn assert_same_before(cut: Time, original: &Decisions, changed: &Decisions) {
    let before = |decisions: &Decisions| {
        decisions
            .iter()
            .take_while(|(now, _)| *now < cut)
            .cloned()
            .collect::<Vec<_>>()
    };
    assert!(
        before(original)
            .iter()
            .any(|(_, decision)| matches!(decision, Decision::Hold(_)))
    );
    assert!(
        before(original) == before(changed),
        "a decision before {cut} changed"
    );
    assert!(original != changed, "nothing changed at all");
}

#[test]
fn prices_change_no_decision_before_they_are_published() {
    for example in examples() {
        let (_, original) = plan(&example, only(Policy::Planner));
        for day in [5, 8, 11] {
            let mut changed = example.clone();
            let midnight = time(&format!("2025-03-{day:02}T00:00Z"));
            changed.prices = rewritten(&example.prices, ',', |index, row| {
                if time(&row[0]) >= midnight {
                    row[1] = (index % 7 * 90).to_string();
                }
            });
            assert_same_before(
                midnight - Duration::HOUR * 11,
                &original,
                &plan(&changed, only(Policy::Planner)).1,
            );
        }
    }
}

#[test]
fn the_time_of_publication_is_a_setting() {
    let example = short_example();
    let mut late = only(Policy::Planner);
    late.publication = Some(jiff::civil::time(23, 0, 0, 0));
    let mut changed = example.clone();
    let midnight = time("2025-03-06T00:00Z");
    changed.prices = rewritten(&example.prices, ',', |_, row| {
        if time(&row[0]) >= midnight {
            row[1] = "-500".into();
        }
    });
    assert_same_before(
        midnight - Duration::HOUR,
        &plan(&example, late.clone()).1,
        &plan(&changed, late).1,
    );
}

#[test]
fn run_times_change_no_decision_before_their_jobs_have_finished() {
    for example in examples() {
        let (replay, original) = plan(&example, only(Policy::Planner));
        for day in [5, 8, 11] {
            let mut changed = example.clone();
            let cut = time(&format!("2025-03-{day:02}T15:20Z"));
            changed.log = rewritten(&example.log, '|', |index, row| {
                let job = &replay.scenario.workload.jobs()[index];
                let start = replay.runs[0].jobs[index].start;
                if start + job.run >= cut {
                    let past_the_cut = (cut - start).max(Duration::SECOND);
                    row[4] = if index % 2 == 0 {
                        past_the_cut
                    } else {
                        job.run * 2
                    }
                    .seconds()
                    .to_string();
                }
            });
            assert_same_before(cut, &original, &plan(&changed, only(Policy::Planner)).1);
        }
    }
}

#[test]
fn no_job_is_held_past_its_submission_plus_the_maximum_delay() {
    for (example, max_delay) in examples()
        .iter()
        .flat_map(|example| [2, 24, 72].map(|hours| (example, Duration::HOUR * hours)))
    {
        let mut settings = only(Policy::Planner);
        settings.max_delay = max_delay;
        let (replay, decisions) = plan(example, settings);
        let mut held = BTreeMap::new();
        for (now, decision) in decisions {
            match decision {
                Decision::Hold(job) => assert_eq!(held.insert(job, now), None),
                Decision::Release(job) => {
                    assert!(held.remove(&job).is_some());
                    assert!(
                        now <= replay.scenario.workload.jobs()[job.0 as usize].submit + max_delay
                    );
                }
                Decision::Start { job, .. } => assert!(!held.contains_key(&job)),
                _ => {}
            }
        }
        assert!(
            held.is_empty() && replay.runs[0].held_jobs() > 0,
            "{max_delay}"
        );
    }
}

#[test]
fn a_flat_price_holds_no_job_even_on_a_full_cluster() {
    for (example, price) in examples()
        .into_iter()
        .zip(["80.13", "-20"])
        .chain([(short_example(), "0")])
    {
        let flat = rewritten(&example.prices, ',', |_, row| row[1] = price.into());
        let small = example.cluster.replace("001-120", "001-060");
        let replay = replay(scenario(
            &example.log,
            &small,
            Some(&flat),
            Settings::default(),
        ));
        assert_eq!(replay.runs[2].held_jobs(), 0, "at {price}");
        assert!(replay.runs[2].jobs == replay.runs[1].jobs, "at {price}");
    }
}
