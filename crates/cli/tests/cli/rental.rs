//! Jobs with executors on rented nodes, and the commands that write and describe inputs.

use serde_json::Value;

use crate::support::{Sandbox, number};

const PLAIN: &str = "--policy power-down --backfill none";

#[test]
fn a_list_without_types_says_what_it_assumed_and_deadlines_are_counted() {
    let sandbox = Sandbox::new();
    // Both executors land on one node, so the jobs take 130 s.
    sandbox.write(
        "jobs.txt",
        "job-id,C,M,E,T_A,T_est,T_D\na,1,1,2,0,100,130\nb,1,1,2,500,100,629\n",
    );
    let result = sandbox.json(&format!(
        "replay jobs.txt {PLAIN} --placement first-fit,round-robin"
    ));
    let met = |result: &Value, run: usize| result["runs"][run]["deadlines_met"].clone();
    assert_eq!((met(&result, 0), met(&result, 1)), (1.into(), 2.into()));
    assert!(
        result["assumptions"]
            .to_string()
            .contains("Jobs without a type (2) are taken to be of type 1")
    );
    let tolerant = sandbox.json(&format!(
        "replay jobs.txt {PLAIN} --placement first-fit --deadline-tolerance 1s"
    ));
    assert_eq!(met(&tolerant, 0), 2);
}

#[test]
fn a_faulty_first_row_is_not_taken_for_a_title() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "jobs.txt",
        "Jobs, 2024\nn/a,1,1,1,1,2,1000\n5,2,1,1,1,2,1000\n",
    );
    let output = sandbox.run("inspect jobs.txt");
    assert!(
        output.code == Some(1) && output.stderr.contains("line 2: arrival is `n/a`"),
        "{}",
        output.stderr
    );
}

#[test]
fn no_limit_cuts_a_declared_duration() {
    let sandbox = Sandbox::new();
    sandbox.write("jobs.txt", "0,1,1,1,1,2,1000\n");
    let result = sandbox.json(&format!(
        "replay jobs.txt {PLAIN} --placement first-fit --default-limit 1m"
    ));
    assert_eq!(number(&result["runs"][0]["mean_duration_s"]), 1300.0);
}

#[test]
fn every_generated_format_is_replayed_whole_and_repeats_for_a_seed() {
    let sandbox = Sandbox::new();
    for (options, jobs) in [
        ("sacct --arrivals flat --rate 3 --hours 10", 30),
        ("swf --arrivals flat --rate 3 --hours 10", 30),
        ("executors --count 12", 12),
        ("deadlines --count 12", 12),
    ] {
        let generate = |seed: u32| {
            sandbox
                .succeed(&format!("generate --seed {seed} --format {options}"))
                .stdout
        };
        assert!(generate(1) == generate(1) && generate(1) != generate(2));
        sandbox.write("made.txt", generate(1));
        assert_eq!(
            sandbox.json("replay made.txt")["runs"][0]["completed"],
            jobs,
            "{options}"
        );
    }
    assert!(
        sandbox
            .run("generate --format executors --rate 3")
            .stderr
            .contains("no setting rate")
    );
}

#[test]
fn inspect_gives_the_percentiles_and_the_histogram_of_prices() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "prices.csv",
        String::from_iter(
            (0..101).map(|hour| format!("{},{hour}\n", 1_700_000_000 / 3600 * 3600 + hour * 3600)),
        ),
    );
    let result = sandbox.json("inspect prices.csv");
    assert_eq!(
        [1, 50, 99].map(|rank| number(&result["percentiles"][format!("p{rank}")])),
        [1.0, 50.0, 99.0]
    );
    let hours: f64 = result["histogram"]
        .as_array()
        .unwrap()
        .iter()
        .map(|bin| number(&bin["count"]))
        .sum();
    assert_eq!(hours, 101.0);
}

#[test]
#[ignore = "needs EBBTIDE_TEST_DATA"]
fn every_baseline_equals_that_of_an_independent_model() {
    let sandbox = Sandbox::new();
    let data = std::env::var("EBBTIDE_TEST_DATA").unwrap();
    let expected: Value =
        serde_json::from_slice(&std::fs::read(data + "/placement/expected.json").unwrap()).unwrap();
    for (cluster, each, gigabytes) in [("code", 3, 12), ("large", 4, 16)] {
        let group = |size: u32| {
            let resources = format!(
                "{{ cpu = {}, memory = '{}GiB' }}",
                4 * size,
                gigabytes * size
            );
            format!(
                "[[nodes]]\nnames = 'size{size}-[1-{each}]'\nresources = {resources}\nprice_per_hour = 0.{}\nboot = '0s'\n",
                24 * size
            )
        };
        sandbox.write(
            "vms.toml",
            format!(
                "name = 'vms'\n{}[power]\nidle_timeout = '0s'",
                [1, 2, 3].map(group).concat()
            ),
        );
        for file in ["jobs.csv", "jobs_burst.csv"] {
            let rules = "round-robin,round-robin-consolidate,first-fit,ilp,gio,aep,ilp-aware";
            let result = sandbox.json(&format!(
                "replay $DATA/placement/{file} --cluster vms.toml {PLAIN} --placement {rules}"
            ));
            for (run, rule) in ["rr", "rrc", "ff", "ilp", "gio", "aep", "ilp_aware"]
                .into_iter()
                .enumerate()
            {
                for key in [
                    "cost_usd",
                    "mean_duration_s",
                    "mean_wait_s",
                    "makespan_s",
                    "good_placements",
                ] {
                    let own = &result["runs"][run][key.trim_end_matches("_usd")];
                    let expected = &expected[cluster][file][rule][key];
                    assert!(
                        (number(own) - number(expected)).abs() < 1e-6,
                        "{cluster} {file} {rule}: {key} is {own}, not {expected}"
                    );
                }
            }
        }
    }
}
