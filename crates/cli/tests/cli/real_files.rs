//! Every published log and series in the data directory, against figures that were worked out
//! independently.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::support::{Sandbox, number};

const XDMOD: &str = "JobID,JobIDRaw,Cluster,Partition,QOS,Account,Group,GID,User,UID,Submit,Eligible,Start,End,Elapsed,\
    ExitCode,State,NNodes,NCPUS,ReqCPUS,ReqMem,ReqTRES,AllocTRES,Timelimit,NodeList,JobName";
const SONAR: &str = "JobID,JobIDRaw,User,Account,State,Start,End,AveCPU,AveDiskRead,AveDiskWrite,AveRSS,AveVMSize,\
    ElapsedRaw,ExitCode,Layout,MaxRSS,MaxVMSize,MinCPU,ReqCPUS,ReqMem,ReqNodes,Reservation,Submit,Suspended,SystemCPU,\
    TimelimitRaw,UserCPU,NodeList,Partition,AllocTRES,Priority,JobName";

const REFUSED: [(&str, &str); 5] = [
    ("sacct/fixed-width-pasted-noheader.txt", "sacct --allusers"),
    (
        "sacct/hyak-default-fixed-width.txt",
        "lacks: Submit, ElapsedRaw (or Start and End). Export it with:\n  sacct",
    ),
    (
        "sacct/kabre-no-jobid-no-start.txt.gz",
        "lacks: ElapsedRaw (or Start and End). Export it with:\n  sacct",
    ),
    (
        "sacct/json-slurm-23_11_10-empty.json",
        "without a single job",
    ),
    (
        "prices/nordpool-indices-not-yet-published.json",
        "not yet published",
    ),
];

/// Jobs and core-hours, summed from each file's own columns, where `facts.json` has neither.
const TOTALS: [(&str, u64, f64); 6] = [
    ("sacct/pbs-torque-xdmod.log", 9, 2154.69),
    ("sacct/pbspro-casper.log", 5, 0.66),
    ("sacct/sonar-fox-noheader.txt", 87, 59_723.2),
    ("sacct/ub-all-fields-2021-10.txt", 1, 0.03),
    ("sacct/ub-multiline-submitline.txt", 2, 1536.03),
    ("sacct/ub-pipes-in-jobname.txt", 4, 886.66),
];

/// The files of these directories that can be read, each with its facts.
fn readable(directories: &[&str]) -> Vec<(String, Value)> {
    let data =
        std::env::var("EBBTIDE_TEST_DATA").expect("EBBTIDE_TEST_DATA names the data directory");
    let facts: Value =
        serde_json::from_slice(&std::fs::read(format!("{data}/facts.json")).unwrap()).unwrap();
    let mut names = BTreeSet::new();
    for directory in directories {
        let entries = std::fs::read_dir(format!("{data}/{directory}")).unwrap();
        names.extend(
            entries.map(|entry| format!("{directory}/{}", entry.unwrap().file_name().display())),
        );
    }
    names.retain(|name| REFUSED.iter().all(|(refused, _)| refused != name));
    assert!(names.len() > 10);
    names
        .into_iter()
        .map(|name| (name.clone(), facts[&name].clone()))
        .collect()
}

#[track_caller]
fn assert_series(found: &Value, facts: &Value, name: &str) {
    let exact = [
        ("values", "values"),
        ("first", "first_utc"),
        ("last", "last_utc"),
    ];
    exact
        .iter()
        .for_each(|(key, fact)| assert_eq!(found[key], facts[fact], "{key} of {name}"));
    for key in ["min", "mean", "max"] {
        assert!(
            (number(&found[key]) - number(&facts[key])).abs() < 1e-4,
            "{key} of {name}: {}",
            found[key]
        );
    }
    let stated = facts["unit"].as_str().unwrap();
    let unit = found["unit"].as_str().unwrap();
    assert!(
        stated.replace("pence", "p/kWh").starts_with(unit),
        "{name}: {unit}"
    );
}

#[test]
#[ignore = "needs EBBTIDE_TEST_DATA"]
fn every_series_gives_its_figures() {
    for (name, facts) in readable(&["prices", "carbon"]) {
        let found = Sandbox::new().json(&format!("inspect $DATA/{name}"));
        assert_series(&found, &facts, &name);
        assert!(name.starts_with(found["kind"].as_str().unwrap()), "{name}");
        if let Some(second) = facts.get("sequence_2") {
            assert_series(
                &Sandbox::new().json(&format!("inspect $DATA/{name} --column 2")),
                second,
                &name,
            );
        }
        for (fact, column, key) in [
            ("mean_direct", "direct", "mean"),
            ("max_Slowenien", "Slowenien", "max"),
        ] {
            if let Some(expected) = facts.get(fact) {
                let found = Sandbox::new().json(&format!("inspect $DATA/{name} --column {column}"));
                assert!(
                    (number(&found[key]) - number(expected)).abs() < 1e-4,
                    "{fact} of {name}"
                );
            }
        }
    }
}

#[test]
#[ignore = "needs EBBTIDE_TEST_DATA"]
fn every_log_gives_its_figures_and_replays() {
    for (name, facts) in readable(&["sacct"]) {
        let fields = [("sacct/xdmod", XDMOD), ("sacct/sonar", SONAR)]
            .into_iter()
            .find(|(start, _)| name.starts_with(start));
        let arguments = format!(
            "$DATA/{name} {}",
            fields
                .map(|(_, names)| format!("--fields {names}"))
                .unwrap_or_default()
        );
        let (jobs, core_hours) = match (
            TOTALS.iter().find(|(listed, ..)| *listed == name),
            facts.get("first_job"),
        ) {
            (Some(&(_, jobs, core_hours)), _) => (jobs, core_hours),
            (_, Some(job)) => (
                1,
                number(&job["elapsed_s"]) * number(&job["allocated"]["cpu"]) / 3600.0,
            ),
            _ => (
                facts["jobs_with_elapsed"].as_u64().unwrap(),
                number(&facts["core_hours"]),
            ),
        };
        let found = Sandbox::new().json(&format!("inspect {arguments}"));
        assert!(
            found["jobs"] == jobs && (number(&found["core_hours"]) - core_hours).abs() < 0.01,
            "{name}: {found}"
        );
        if let Some(rows) = facts.get("job_rows") {
            assert_eq!(
                number(&found["jobs"]) + number(&found["skipped"]),
                number(rows),
                "{name}"
            );
        }
        let replayed = Sandbox::new().json(&format!("replay {arguments} --policy always-on"));
        assert_eq!(replayed["runs"][0]["completed"], jobs, "{name}");
    }
}

#[test]
#[ignore = "needs EBBTIDE_TEST_DATA"]
fn a_file_that_cannot_be_replayed_is_refused_with_its_cause() {
    for (name, cause) in REFUSED {
        let output = Sandbox::new().run(&format!("inspect $DATA/{name}"));
        assert!(
            output.code == Some(1) && output.stderr.contains(cause),
            "{name}: {}",
            output.stderr
        );
    }
}
