//! `ebbtide schedule`, on the cases in `tests/snapshots` and on faulty snapshots.

use std::collections::BTreeSet;
use std::fs;

use serde_json::{Value, json};

use crate::support::{Sandbox, number};

fn cases() -> Vec<(String, Value)> {
    let paths = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/snapshots")).unwrap();
    let paths = paths
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension().unwrap() == "json");
    let cases: Vec<_> = paths
        .map(|path| {
            (
                path.display().to_string(),
                serde_json::from_slice(&fs::read(path).unwrap()).unwrap(),
            )
        })
        .collect();
    assert!(cases.len() > 40);
    cases
}

fn entries(value: &Value) -> impl Iterator<Item = (&str, &Value)> {
    value
        .as_object()
        .into_iter()
        .flatten()
        .map(|(key, value)| (key.as_str(), value))
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// The command never sees the expectations.
fn schedule(sandbox: &Sandbox, case: &Value) -> Value {
    let mut snapshot = case.clone();
    snapshot.as_object_mut().unwrap().remove("expect");
    sandbox.write("case.json", snapshot.to_string());
    sandbox.json(&format!(
        "schedule case.json {}",
        case["expect"]["flags"].as_str().unwrap_or("")
    ))
}

fn domains(case: &Value, nodes: &Value, level: &Value) -> BTreeSet<Vec<String>> {
    let depth = items(&case["topology_levels"])
        .position(|other| other == level)
        .unwrap()
        + 1;
    let used = items(&case["nodes"]).filter(|node| items(nodes).any(|name| *name == node["name"]));
    let levels = || {
        items(&case["topology_levels"])
            .take(depth)
            .map(|level| level.as_str().unwrap())
    };
    used.map(|node| {
        levels()
            .map(|level| node["labels"][level].to_string())
            .collect()
    })
    .collect()
}

#[test]
fn every_case_has_its_expected_outcome() {
    let sandbox = Sandbox::new();
    let mut faults = Vec::new();
    for (name, case) in cases() {
        let result = schedule(&sandbox, &case);
        let expect = &case["expect"];
        let mut check = |holds: bool, what: &str, found: &Value| {
            faults.extend((!holds).then(|| format!("{name}: {what} is {found}")))
        };
        for (queue, shares) in entries(&expect["fair_share"]) {
            let found = &result["fair_share"][queue];
            check(
                entries(shares).all(|(resource, share)| {
                    (number(&found[resource]) - number(share)).abs() < 1e-6
                }),
                queue,
                found,
            );
        }
        check(
            expect["moved"].is_null() || expect["moved"] == result["moved"],
            "moved",
            &result["moved"],
        );
        for (job, outcome) in entries(&expect["jobs"]) {
            let found = &result["jobs"][job];
            let set = |list| items(list).map(Value::to_string).collect::<BTreeSet<_>>();
            let holds = entries(outcome).all(|(key, expected)| match key {
                "nodes" => set(expected) == set(&found[key]),
                "reason" => found[key]
                    .as_str()
                    .is_some_and(|text| text.contains(expected.as_str().unwrap())),
                "one_domain" => domains(&case, &found["nodes"], expected).len() == 1,
                _ => found[key] == *expected,
            });
            check(holds, job, found);
        }
        for (job, found) in entries(&result["jobs"]) {
            check(
                found["pending"] == 0
                    || found["reason"]
                        .as_str()
                        .is_some_and(|text| !text.contains("next pass")),
                job,
                found,
            );
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn the_manuals_worked_example_prints_what_the_manual_shows() {
    let manual = fs::read_to_string(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../../docs/guides/sharing.md"
    ))
    .unwrap();
    let block = |language: &str| {
        manual
            .split_once(&format!("```{language}\n"))
            .unwrap()
            .1
            .split_once("```")
            .unwrap()
            .0
    };
    let sandbox = Sandbox::new();
    sandbox.write("example.json", block("json"));
    assert_eq!(
        sandbox.succeed("schedule example.json").stdout,
        block("text")
    );
}

#[test]
fn a_fault_is_named_with_its_line() {
    let sandbox = Sandbox::new();
    let running = |gpus: f64, device: Value| json!([{"resources": {"gpu": gpus}, "count": 2, "node": "n1", "device": device}]);
    for (pointer, value, message) in [
        (
            "/queues/0/parent",
            json!("team"),
            "cycle: `all` is under `team` is under `all`",
        ),
        (
            "/queues/1/parent",
            json!("al"),
            "in the queue `team`, the parent `al` does not exist",
        ),
        (
            "/jobs/0/queue",
            json!("teams"),
            "in the job `train`, the queue `teams` does not exist",
        ),
        (
            "/jobs/0/queue",
            json!("all"),
            "the queue `all` is not a leaf, since `team` is under it",
        ),
        (
            "/jobs/0/tasks",
            running(2.0, Value::Null),
            "`train` has a running task that overfills the node `n1`: too little gpu",
        ),
        (
            "/jobs/0/tasks",
            running(0.6, json!(0)),
            "overfills the node `n1`: too little is left of the GPU that it shares",
        ),
        (
            "/jobs/0/tasks",
            running(0.1, json!(2)),
            "with a wrong `device`",
        ),
        (
            "/jobs/0/tasks/0/resources/gpu",
            json!(1.5),
            "more than one GPU, but not for whole ones",
        ),
        (
            "/jobs/0/tasks/0/resources/gpu",
            json!(-1),
            "is not a number from 0",
        ),
        (
            "/jobs/0/topology",
            json!({"required": "rack"}),
            "the level `rack` is not in topology_levels",
        ),
        (
            "/nodes/0",
            json!({"name": "n1", "resource": {}}),
            "unknown key `resource`",
        ),
        (
            "/version",
            json!(2),
            "reads version 1 of this format, not version 2",
        ),
    ] {
        let mut snapshot = json!({
            "version": 1,
            "nodes": [{"name": "n1", "resources": {"gpu": 2}}],
            "queues": [{"name": "all", "parent": null}, {"name": "team", "parent": "all"}],
            "jobs": [{"name": "train", "queue": "team", "topology": null, "tasks": [{"resources": {"gpu": 1}}]}],
        });
        *snapshot.pointer_mut(pointer).unwrap() = value;
        sandbox.write("bad.json", format!("{snapshot:#}"));
        let output = sandbox.run("schedule bad.json --json");
        assert_eq!(
            (output.code, output.stdout.as_str()),
            (Some(1), ""),
            "{message}"
        );
        assert!(
            output.stderr.starts_with("error: bad.json, line ") && output.stderr.contains(message),
            "{}",
            output.stderr
        );
    }
}
