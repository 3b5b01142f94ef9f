//! Training, and what is done with a trained model.

use serde_json::Value;

use crate::support::{Sandbox, number};

const HOURLY: &str =
    "train hourly --nodes 40 --hours 72 --max-job-nodes 3 --environments 4 --hidden 8";
const PLACEMENT: &str = "train placement --jobs jobs.txt --environments 4 --hidden 8";

/// It holds the models `hourly` and `placer`, and the latter's `jobs.txt`.
pub(crate) fn trained() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.succeed("generate --format deadlines --count 20 --mean-gap 20 --out jobs.txt");
    sandbox.succeed(&format!("{HOURLY} --out hourly --steps 2000"));
    sandbox.succeed(&format!("{PLACEMENT} --out placer --steps 2000"));
    sandbox
}

fn model(sandbox: &Sandbox, directory: &str) -> Value {
    serde_json::from_str(&sandbox.read(&format!("{directory}/model.json"))).unwrap()
}

#[track_caller]
fn assert_refused(sandbox: &Sandbox, command: &str, cause: &str) {
    let output = sandbox.run(command);
    assert!(
        output.code == Some(1) && output.stderr.contains(cause),
        "{command}: {}",
        output.stderr
    );
}

#[test]
fn a_seed_repeats_exactly_and_every_setting_reaches_its_learner() {
    let sandbox = Sandbox::new();
    sandbox.succeed("generate --format executors --count 20 --out jobs.txt");
    let mut runs = 0..;
    let mut train = |options: &str| {
        let out = runs.next().unwrap().to_string();
        sandbox.succeed(&format!("{PLACEMENT} --steps 1500 --out {out} {options}"));
        model(&sandbox, &out)["network"].take()
    };
    for (algorithm, changes) in [
        (
            "ppo",
            &[
                "--seed 1",
                "--gae-lambda 0.1",
                "--clip 0",
                "--epochs 1",
                "--batch-size 64",
                "--weights wait=0.5",
            ][..],
        ),
        (
            "dqn",
            &[
                "--epsilon 0.9",
                "--discount 0.1",
                "--learning-rate 0.01",
                "--replay-size 50",
                "--target-interval 1",
            ],
        ),
        ("reinforce", &["--entropy 1", "--discount 0.1"]),
    ] {
        let plain = train(&format!("--algorithm {algorithm}"));
        assert!(
            plain == train(&format!("--algorithm {algorithm}")),
            "{algorithm}"
        );
        for change in changes {
            assert!(
                plain != train(&format!("--algorithm {algorithm} {change}")),
                "{algorithm} {change}"
            );
        }
    }
}

#[test]
fn a_run_resumes_with_its_own_settings_and_refuses_others() {
    let sandbox = trained();
    let done = model(&sandbox, "hourly")["steps_done"].clone();
    assert!(
        sandbox
            .succeed("train hourly --out hourly --steps 4000")
            .stderr
            .contains(&format!("from step {done} to 4000"))
    );
    assert_eq!(model(&sandbox, "hourly")["settings"]["nodes"], 40);
    assert_refused(
        &sandbox,
        "train hourly --out hourly --steps 9000 --rate 3",
        "rate at 2",
    );
    assert_refused(&sandbox, "train placement --out hourly", "another task");
    sandbox.succeed("generate --format executors --out jobs.txt");
    assert_refused(
        &sandbox,
        "train placement --out placer --steps 9000",
        "have changed",
    );
    sandbox.write("durations.txt", "01:00:00\n");
    sandbox.succeed(&format!(
        "{HOURLY} --durations durations.txt --out sampled --steps 100"
    ));
    sandbox.write("durations.txt", "02:00:00\n");
    assert_refused(
        &sandbox,
        "train hourly --out sampled --steps 9000",
        "have changed",
    );
}

#[test]
fn an_evaluation_has_every_baseline_and_labels_what_the_agent_has_seen() {
    let sandbox = trained();
    let policies = |result: &Value| {
        Vec::from_iter(
            result["runs"]
                .as_array()
                .unwrap()
                .iter()
                .map(|run| run["policy"].clone()),
        )
    };
    let placed = sandbox.json("evaluate placer --seeds 2");
    assert_eq!(
        (
            policies(&placed).len(),
            &placed["in_sample"],
            &placed["episodes"][2]["in_sample"]
        ),
        (8, &true.into(), &false.into())
    );
    sandbox.succeed("generate --format executors --seed 9 --out other.txt");
    assert_eq!(
        sandbox.json("evaluate placer --seeds 1 --jobs other.txt")["in_sample"],
        false
    );

    let prices =
        (0..960).map(|hour| format!("{},{}\n", 1_700_006_400 + hour * 3600, hour * 37 % 101));
    sandbox.write("prices.csv", String::from_iter(prices));
    sandbox.succeed(&format!(
        "{HOURLY} --prices prices.csv --out priced --steps 500"
    ));
    let held_out = sandbox.json("evaluate priced --seeds 1");
    assert_eq!(
        policies(&held_out),
        ["agent", "idle-off", "always-on", "planner"]
    );
    assert!(
        held_out["in_sample"] == false
            && held_out["year"]["savings"]["always-on"]["cost"].is_number()
    );
    sandbox.write("copy.csv", sandbox.read("prices.csv"));
    assert!(
        sandbox
            .succeed("evaluate priced --seeds 1 --prices copy.csv")
            .stdout
            .contains("IN SAMPLE")
    );
    let short = sandbox.json("evaluate priced --seeds 1 --period training --hours 5");
    assert!(short["episodes"][1]["in_sample"] == true);
    assert_refused(
        &sandbox,
        "evaluate priced --report priced/model.json",
        "already reads or writes",
    );
    assert_refused(
        &sandbox,
        "evaluate priced --report prices.csv",
        "already reads or writes",
    );
}

#[test]
fn a_learned_placement_does_in_a_replay_what_it_did_in_its_evaluation() {
    let sandbox = trained();
    let evaluated = sandbox.json("evaluate placer --seeds 1")["runs"][0].take();
    let replayed =
        sandbox
            .json("replay jobs.txt --policy power-down --backfill none --placement learned:placer")
            ["runs"][0]
            .take();
    assert_eq!(replayed["placement"], "learned:placer");
    for key in ["cost", "mean_wait_s", "makespan_s", "deadlines_met"] {
        assert!(
            (number(&replayed[key]) - number(&evaluated[key])).abs() < 1e-9,
            "{key}: {replayed} {evaluated}"
        );
    }
}

#[test]
fn a_learned_policy_finishes_every_job_of_a_replay() {
    let sandbox = trained();
    sandbox.succeed("generate --nodes 40 --max-job-nodes 3 --hours 200 --out log.txt");
    sandbox.write(
        "prices.csv",
        String::from_iter(
            (0..900).map(|hour| format!("{},{}\n", 1_672_531_200 + hour * 3600, hour % 24)),
        ),
    );
    let result =
        sandbox.json("replay log.txt --prices prices.csv --policy power-down,learned:hourly");
    let runs = &result["runs"];
    assert_eq!(
        (&runs[1]["policy"], &runs[1]["completed"]),
        (&"learned:hourly".into(), &result["workload"]["jobs"])
    );
    assert!(runs[1]["cost"] != runs[0]["cost"] && result["cluster"]["nodes"] == 40);
}

#[test]
fn a_model_that_does_not_fit_is_refused_with_the_reason() {
    let sandbox = trained();
    sandbox.write_pool(4);
    let replay = "replay job-on-sleeping-node.swf --cluster pool.toml";
    assert_refused(
        &sandbox,
        &format!("{replay} --policy learned:hourly"),
        "trained on 40 nodes of 96 cores, and the cluster has 4 of 1",
    );
    assert_refused(
        &sandbox,
        &format!("{replay} --placement learned:placer"),
        "trained on 9 nodes, and the cluster has 4",
    );
    assert_refused(
        &sandbox,
        &format!("{replay} --policy learned:placer"),
        "give it to --placement",
    );
    assert_refused(&sandbox, "evaluate nowhere", "there is no model in nowhere");
    let mut changed = model(&sandbox, "placer");
    changed["network"]["trunk"][0]["biases"] = Value::Array(Vec::new());
    sandbox.write("placer/model.json", changed.to_string());
    assert_refused(&sandbox, "evaluate placer", "is damaged");
    changed["version"] = 2.into();
    sandbox.write("placer/model.json", changed.to_string());
    assert_refused(&sandbox, "evaluate placer", "its version is 2");
}

#[test]
fn a_sweep_trains_each_point_of_its_grid_and_keeps_the_fixed_weights() {
    let sandbox = Sandbox::new();
    let result = sandbox.json(
        "sweep placement --out grid --steps 500 --environments 2 --hidden 4 --step 0.25 --fix slowdown=0.5",
    );
    let weights = result["points"]
        .as_array()
        .unwrap()
        .iter()
        .map(|point| ["cost", "wait", "slowdown"].map(|name| number(&point["weights"][name])));
    assert_eq!(
        Vec::from_iter(weights),
        [[0.0, 0.5, 0.5], [0.25, 0.25, 0.5], [0.5, 0.0, 0.5]]
    );
    assert!(sandbox.read("grid/sweep.html").contains("<svg"));
}
