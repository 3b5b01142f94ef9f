use serde_json::Value;

use crate::support::{Sandbox, number};

/// The start of every log in `tests/fixtures`.
const ORIGIN: i64 = 1_709_510_400;
const DEMO_FILES: &str = "replay demo-jobs.txt --prices demo-prices.csv";

#[test]
fn a_job_starts_in_the_very_second_that_another_ends() {
    let sandbox = Sandbox::new();
    let result = sandbox.json("replay end-and-start-same-second.swf --jobs-csv jobs.csv");
    for run in result["runs"].as_array().unwrap() {
        let starts: Vec<i64> = sandbox
            .jobs(run["policy"].as_str().unwrap())
            .iter()
            .map(|job| job[1] - ORIGIN)
            .collect();
        assert_eq!(
            (
                starts,
                number(&run["mean_wait_s"]),
                number(&run["makespan_s"])
            ),
            (vec![0, 600, 1200], 200.0, 1800.0)
        );
    }
    assert_eq!(result["runs"].as_array().unwrap().len(), 2);
}

#[test]
fn a_log_of_which_every_job_is_rejected_says_so_and_stops() {
    let sandbox = Sandbox::new();
    let output = sandbox.succeed("replay every-job-rejected.swf --report report.html");
    for text in [output.stdout, output.stderr, sandbox.read("report.html")] {
        assert!(
            text.contains("0 jobs ran")
                && text.contains("2 jobs too wide")
                && !text.contains("NaN"),
            "{text}"
        );
    }
    let result = sandbox.json("replay every-job-rejected.swf");
    assert_eq!(
        (&result["workload"]["jobs"], &result["workload"]["skipped"]),
        (&0.into(), &2.into())
    );
    assert!(
        ["completed", "mean_wait_s", "makespan_s", "cost"]
            .iter()
            .all(|key| number(&result["runs"][0][key]) == 0.0)
    );
}

#[test]
fn a_job_on_a_sleeping_node_waits_for_the_boot() {
    let sandbox = Sandbox::new();
    sandbox.write("one.toml", "name = 'one'\n[[nodes]]\nnames = 'n1'\nresources = { cpu = 1 }\nboot = '120s'\n[power]\nidle_timeout = '300s'");
    sandbox.succeed("replay job-on-sleeping-node.swf --cluster one.toml --jobs-csv jobs.csv");
    assert_eq!(
        sandbox.jobs("power-down")[1],
        [ORIGIN + 7200, ORIGIN + 7320, ORIGIN + 7920, 1]
    );
}

#[test]
fn the_demo_is_a_replay_of_the_files_that_it_writes() {
    let sandbox = Sandbox::new();
    let demo = sandbox.json("demo --write-inputs .");
    assert!(sandbox.read("demo.html").starts_with("<!DOCTYPE html>"));
    let replay = sandbox.json(&format!("{DEMO_FILES} --cluster demo-cluster.toml"));
    assert_eq!(demo["runs"], replay["runs"]);
    let costs: Vec<f64> = demo["runs"]
        .as_array()
        .unwrap()
        .iter()
        .map(|run| number(&run["cost"]))
        .collect();
    assert!(costs[0] > costs[1] && costs[1] > costs[2], "{costs:?}");
    assert!(
        costs[2] > 0.9 * costs[0],
        "a typical site saves little: {costs:?}"
    );
}

#[test]
fn costs_follow_from_the_jobs_csv_and_the_prices() {
    let sandbox = Sandbox::with_demo();
    sandbox.write_pool(7000);
    // Without node counts and GPUs, the jobs fit a pool of cores.
    sandbox.write(
        "cores.txt",
        sandbox
            .read("demo-jobs.txt")
            .replace(",node=", ",a=")
            .replace("gres/gpu", "b"),
    );
    let result = sandbox
        .json("replay cores.txt --prices demo-prices.csv --cluster pool.toml --backfill easy --jobs-csv jobs.csv");
    assert_eq!(result["workload"]["skipped"], 0);
    sandbox.assert_costs_follow_from_jobs(&result, &sandbox.read("demo-prices.csv"));
}

#[test]
fn results_are_the_same_on_any_number_of_threads() {
    let sandbox = Sandbox::new();
    let outputs = |threads| {
        let command = format!(
            "demo --placement best-fit --placement spread --jobs-csv jobs.csv --json --threads {threads}"
        );
        [
            sandbox.succeed(&command).stdout,
            sandbox.read("jobs.csv"),
            sandbox.read("demo.html"),
        ]
    };
    assert!(outputs(1) == outputs(5));
}

#[test]
fn added_wait_is_null_unless_power_down_ran() {
    let sandbox = Sandbox::new();
    let alone = sandbox.json("replay job-on-sleeping-node.swf --policy always-on");
    assert_eq!(
        (
            &alone["runs"][0]["mean_added_wait_s"],
            &alone["runs"][0]["late_share"]
        ),
        (&Value::Null, &Value::Null)
    );
    let both = sandbox.json("replay job-on-sleeping-node.swf --max-delay 4m");
    assert_eq!(
        [0, 1].map(|run| number(&both["runs"][run]["mean_added_wait_s"])),
        [-150.0, 0.0]
    );
    assert_eq!(both["savings"][0]["late_share"], 0.5);
}

#[test]
fn the_inferred_cluster_is_offered_and_replays_the_same_once_saved() {
    let sandbox = Sandbox::with_demo();
    assert!(
        sandbox
            .succeed("replay demo-jobs.txt")
            .stderr
            .contains("--write-cluster")
    );
    let inferred = sandbox.json(&format!("{DEMO_FILES} --write-cluster site.toml"));
    let saved = sandbox.json(&format!("{DEMO_FILES} --cluster site.toml"));
    assert_eq!(
        (&inferred["runs"], &saved["illustrative"]),
        (&saved["runs"], &true.into())
    );
    assert_eq!(
        sandbox.json("inspect site.toml")["partitions"],
        serde_json::json!(["cpu", "gpu"])
    );
}

#[test]
fn money_is_illustrative_until_the_watts_are_given_or_metered() {
    let sandbox = Sandbox::with_demo();
    let illustrative = |flags| {
        sandbox
            .succeed(&format!("{DEMO_FILES} {flags}"))
            .stdout
            .contains("illustrative")
    };
    assert_eq!(
        ["", "--metered-kwh 90000", "--cluster demo-cluster.toml"].map(illustrative),
        [true, false, false]
    );
}

#[test]
fn start_warns_when_it_changes_the_weekday() {
    let sandbox = Sandbox::new();
    let stderr = |date| {
        sandbox
            .succeed(&format!("replay job-on-sleeping-node.swf --start {date}"))
            .stderr
    };
    assert!(
        stderr("2023-01-04").contains("from a Monday to a Wednesday")
            && stderr("2023-01-04").contains("--start 2023-01-09")
    );
    assert!(!stderr("2023-01-02").contains("warning"));
}

#[test]
fn inputs_that_look_like_slips_get_a_warning() {
    let sandbox = Sandbox::with_demo();
    let cluster = sandbox.read("demo-cluster.toml");
    sandbox.write(
        "spare.toml",
        cluster.replace("names = \"g[01-12]", "names = \"g[01-15]"),
    );
    sandbox.write("small.toml", cluster.replace("2d", "9h"));
    sandbox.write(
        "no-gpus.txt",
        sandbox.read("demo-jobs.txt").replace("gres/gpu", "other"),
    );
    sandbox.write("kwh.csv", "2025-01-01T00:00Z,0.12\n");
    for (arguments, warning) in [
        (
            "demo-jobs.txt --cluster spare.toml",
            "3 nodes in no partition",
        ),
        (
            "demo-jobs.txt --cluster small.toml",
            "belong to jobs that this cluster or its queues refuse",
        ),
        ("no-gpus.txt --cluster demo-cluster.toml", "never drawn"),
        ("demo-jobs.txt --metered-kwh 90", "--metered-kwh in MWh"),
        (
            "demo-jobs.txt --prices kwh.csv --repeat-prices",
            "--price-unit EUR/kWh",
        ),
    ] {
        let stderr = sandbox
            .succeed(&format!("replay {arguments} --policy always-on"))
            .stderr;
        assert!(stderr.contains(warning), "{arguments}: {stderr}");
    }
    assert_eq!(sandbox.json("demo")["warnings"], Value::Array(vec![]));
}

#[test]
fn inspect_says_what_a_file_was_read_as() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "prices",
        "time,price [ct/kWh]\n2023-01-01T00:00+01:00,-1\n2023-01-01T01:00+01:00,4\n",
    );
    let prices = sandbox.json("inspect prices");
    let expected = serde_json::json!([
        2,
        "2022-12-31T23:00:00Z",
        "2023-01-01T00:00:00Z",
        -1.0,
        1.5,
        4.0,
        "ct/kWh"
    ]);
    assert_eq!(
        Value::from_iter(
            ["values", "first", "last", "min", "mean", "max", "unit"]
                .map(|key| prices[key].clone())
        ),
        expected
    );
    let log = sandbox.json("inspect end-and-start-same-second.swf");
    assert_eq!(
        ["jobs", "skipped", "core_hours", "gpu_hours"].map(|key| number(&log[key])),
        [3.0, 0.0, 2.0, 0.0]
    );
    assert!(
        sandbox
            .succeed("inspect end-and-start-same-second.swf")
            .stdout
            .contains("Standard Workload Format")
    );
}

#[test]
fn text_from_a_log_stays_text() {
    let sandbox = Sandbox::new();
    sandbox.write("log", "JobID|User|Partition|Submit|Start|ElapsedRaw|NCPUS\n=cmd()|<img src=x>|</script>\u{1b}[2J|1700000000|1700000000|60|1\n");
    sandbox.succeed("replay log --jobs-csv jobs.csv --report report.html");
    assert!(sandbox.read("jobs.csv").contains(",'=cmd(),"));
    let page = sandbox.read("report.html");
    assert!(
        page.contains("&lt;img src=x&gt;")
            && page.contains("&lt;/script&gt;")
            && !page.contains("<img")
    );
    assert!(
        sandbox
            .succeed("inspect log")
            .stdout
            .contains("</script>?[2J")
    );
}

#[test]
fn exports_given_together_count_each_run_once_and_skipped_work_is_warned_of() {
    let sandbox = Sandbox::new();
    let header = "JobID|Submit|Start|ElapsedRaw|NCPUS\n1|1700000000|1700000000|3600|98\n";
    sandbox.write("one.txt", format!("{header}2|Unknown|1700000000|3600|1\n"));
    sandbox.write(
        "two.txt",
        format!("{header}3|1700000000|1700000000|3600|2\n"),
    );
    assert_eq!(
        sandbox.json("replay one.txt two.txt")["runs"][0]["completed"],
        2
    );
    for command in ["inspect", "replay"] {
        assert!(
            sandbox
                .succeed(&format!("{command} one.txt"))
                .stderr
                .contains("of the log's core-hours are skipped")
        );
        assert!(
            !sandbox
                .succeed(&format!("{command} one.txt two.txt"))
                .stderr
                .contains("skipped")
        );
    }
}

#[test]
fn a_tariff_that_leaves_nothing_to_gain_is_called_that_and_currencies_are_not_mixed() {
    let sandbox = Sandbox::with_demo();
    let with_tariff = |tariff: &str| {
        sandbox.write(
            "site.toml",
            format!("{}\n[tariff]\n{tariff}", sandbox.read("demo-cluster.toml")),
        )
    };
    with_tariff("unit = 'p/kWh'\nprice = 25");
    for command in [
        "replay demo-jobs.txt --cluster site.toml",
        "inspect site.toml",
    ] {
        assert!(
            sandbox
                .succeed(command)
                .stdout
                .replace('\n', " ")
                .contains("nothing to gain from shifting")
        );
    }
    let result = sandbox.json("replay demo-jobs.txt --cluster site.toml");
    assert_eq!(
        (&result["currency"], &result["rewards_shifting"]),
        (&"GBP".into(), &false.into())
    );
    with_tariff("unit = 'p/kWh'\nsurcharge = 5");
    let mixed = sandbox.run("replay demo-jobs.txt --cluster site.toml --prices demo-prices.csv");
    assert!(
        mixed.code == Some(1) && mixed.stderr.contains("currencies are never converted"),
        "{}",
        mixed.stderr
    );
}

#[test]
fn the_frontiers_best_setting_gives_the_same_cost_when_it_is_put_to_use() {
    let sandbox = Sandbox::with_demo();
    sandbox.write(
        "jobs.txt",
        sandbox
            .read("demo-jobs.txt")
            .split_inclusive('\n')
            .take(600)
            .collect::<String>(),
    );
    let replay = "replay jobs.txt --prices demo-prices.csv --cluster";
    let result = sandbox.json(&format!(
        "{replay} demo-cluster.toml --frontier --max-added-wait 30m --report frontier.html"
    ));
    let frontier = &result["frontier"];
    let figure = |point: &serde_json::Value, key: &str| point[key].as_f64().unwrap();
    let best = &frontier["best"];
    let points = frontier["points"].as_array().unwrap();
    let bearable = points
        .iter()
        .filter(|point| figure(point, "mean_added_wait_s") <= 1800.0);
    assert_eq!(
        bearable.map(|point| figure(point, "cost")).reduce(f64::min),
        Some(figure(best, "cost"))
    );
    assert!(
        points
            .iter()
            .all(|point| figure(point, "cost") > figure(&result["bound"], "cost"))
            && frontier["moved"][0].is_object()
    );
    assert_eq!(
        sandbox
            .read("frontier.html")
            .matches("</title></circle>")
            .count(),
        points.len()
    );

    let nodes = sandbox.read("demo-cluster.toml");
    sandbox.write(
        "best.toml",
        format!(
            "{}{}",
            nodes.split("[power]").next().unwrap(),
            frontier["cluster_file"].as_str().unwrap()
        ),
    );
    let again = sandbox.json(&format!(
        "{replay} best.toml --policy planner --max-delay {}s",
        best["max_delay_s"]
    ));
    assert_eq!(again["runs"][0]["cost"], best["cost"]);
}
