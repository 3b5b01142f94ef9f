use crate::support::{Sandbox, number};

const REPLAY: &str =
    "replay demo-jobs.txt --prices demo-prices.csv --cluster demo-cluster.toml --policy always-on";

#[test]
fn the_power_series_adds_up_to_the_energy_and_the_cost() {
    let sandbox = Sandbox::with_demo();
    let result = sandbox.json(&format!("{REPLAY} --power-csv power.csv"));
    let mut reader = csv::Reader::from_path(sandbox.path("power.csv")).unwrap();
    let headers = reader.headers().unwrap().clone();
    let column = |part: &str| headers.iter().position(|own| own.contains(part)).unwrap();
    let mut sums = [0.0, 0.0];
    for row in reader.records().map(Result::unwrap) {
        let [kw, price] =
            ["always-on", "price"].map(|name| row[column(name)].parse::<f64>().unwrap());
        sums = [sums[0] + kw / 4.0, sums[1] + kw / 4.0 * price / 1000.0];
    }
    for (sum, key) in sums.into_iter().zip(["energy_kwh", "cost"]) {
        assert!(
            (sum / number(&result["runs"][0][key]) - 1.0).abs() < 1e-4,
            "{key}"
        );
    }
}

#[test]
fn an_anonymous_report_names_no_user() {
    let sandbox = Sandbox::with_demo();
    for (option, has_names) in [("", true), ("--anonymous", false)] {
        sandbox.succeed(&format!("{REPLAY} --report report.html {option}"));
        assert_eq!(sandbox.read("report.html").contains("user07"), has_names);
    }
}

#[test]
fn a_second_cluster_stands_beside_the_first() {
    let sandbox = Sandbox::with_demo();
    let larger = sandbox
        .read("demo-cluster.toml")
        .replace("001-120", "001-160");
    sandbox.write("larger.toml", larger.replace("\"demo\"", "\"larger\""));
    let result = sandbox.json(&format!("{REPLAY} --cluster larger.toml"));
    let [own, other] = [&result, &result["other_clusters"][0]].map(|own| &own["runs"][0]);
    assert!(number(&other["mean_wait_s"]) < number(&own["mean_wait_s"]));
    assert!(number(&other["cost"]) > number(&own["cost"]));
    let text = sandbox
        .succeed(&format!("{REPLAY} --cluster larger.toml"))
        .stdout;
    assert!(
        text.lines()
            .any(|line| line.starts_with("Cluster") && line.ends_with("larger")),
        "{text}"
    );
}

#[test]
fn a_name_that_no_job_has_cannot_opt_in() {
    let output = Sandbox::with_demo().run(&format!("{REPLAY} --partition gpus"));
    assert!(
        output.code == Some(1) && output.stderr.contains("gpus"),
        "{}",
        output.stderr
    );
}
