//! The alert rules and the Grafana dashboard that are shipped. `promtool` is found through `PROMTOOL` or on the `PATH`.

use std::collections::BTreeSet;

use regex_lite::Regex;
use serde_json::{Value, json};

use super::Web;
use crate::support::{Lab, REPOSITORY, dear_until, unix_seconds};

const ALERTS: &str = include_str!("../../../../../deploy/monitoring/alerts.yaml");
const GRAFANA: &str = include_str!("../../../../../deploy/monitoring/grafana.json");

/// Every metric of a controller, or else of steering, that those files use must be in `served`.
pub(crate) fn check_names(served: &str, of_steering: bool) {
    let name = Regex::new(r"ebbtide_\w+").unwrap();
    let used = [ALERTS, GRAFANA]
        .into_iter()
        .flat_map(|text| name.find_iter(text))
        .map(|own| own.as_str());
    let used: BTreeSet<_> = used
        .filter(|own| own.starts_with("ebbtide_steering_") == of_steering)
        .collect();
    let samples = served
        .lines()
        .filter_map(|line| line.split([' ', '{']).next())
        .collect();
    assert!(
        used.len() > 3 && used.is_subset(&samples),
        "{:?}",
        used.difference(&samples)
    );
}

#[test]
fn they_use_only_metrics_that_a_controller_serves() {
    let folder = Lab::new();
    folder.write("prices.csv", &dear_until(unix_seconds() / 900 * 900));
    let web = Web::up(&format!(
        "[controller]\nprices = '{}'\n[[queues]]\nname = 'team'",
        folder.path("prices.csv").display()
    ));
    check_names(&web.get("/metrics"), false);
}

#[test]
#[ignore = "needs promtool"]
fn promtool_accepts_the_metrics_and_queries_and_sees_each_alert_fire() {
    let web = Web::up("");
    web.lab.write("metrics", &web.get("/metrics"));
    let dashboard: Value = serde_json::from_str(GRAFANA).unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter();
    let targets = panels
        .flat_map(|panel| panel["targets"].as_array())
        .flatten();
    let rule = |(index, target): (usize, &Value)| json!({"record": format!("query{index}"), "expr": target["expr"].as_str().unwrap().replace("$__rate_interval", "5m")});
    let rules: Vec<_> = targets.enumerate().map(rule).collect();
    assert!(rules.len() > 10);
    web.lab.write(
        "queries.yaml",
        &json!({"groups": [{"name": "panels", "rules": rules}]}).to_string(),
    );
    let shipped = format!("{REPOSITORY}/deploy/monitoring");
    let promtool = std::env::var("PROMTOOL").unwrap_or("promtool".into());
    web.lab.sh(&format!(
        "{promtool} check metrics < metrics && {promtool} check rules queries.yaml {shipped}/alerts.yaml && \
         {promtool} test rules {shipped}/alerts.test.yaml"
    ));
}
