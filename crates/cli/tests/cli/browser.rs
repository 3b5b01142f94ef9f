//! Opens the report in headless Chromium, which is found through `CHROMIUM` or on the `PATH`.

use std::os::unix::fs::MetadataExt;
use std::process::Command;

use serde_json::Value;

use crate::support::Sandbox;

/// Runs before the page's own scripts, and leaves its findings in place of the page.
const PROBE: &str = include_str!("probe.js");

fn probe(sandbox: &Sandbox, report: &str) -> Value {
    sandbox.write(
        "probed.html",
        sandbox
            .read(report)
            .replacen("<head>", &format!("<head><script>{PROBE}</script>"), 1),
    );
    let mut chromium = Command::new(std::env::var("CHROMIUM").unwrap_or("chromium".into()));
    chromium.args([
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-sync",
    ]);
    chromium.args([
        "--disable-background-networking",
        "--disable-component-update",
    ]);
    chromium.args([
        "--window-size=1280,900",
        "--virtual-time-budget=10000",
        "--dump-dom",
    ]);
    // Chromium refuses to use its sandbox as root.
    if sandbox.path("probed.html").metadata().unwrap().uid() == 0 {
        chromium.arg("--no-sandbox");
    }
    chromium.arg(format!(
        "--user-data-dir={}",
        sandbox.path("profile").display()
    ));
    let output = chromium
        .arg(sandbox.path("probed.html"))
        .output()
        .expect("Chromium is installed");
    let page = String::from_utf8_lossy(&output.stdout);
    let findings = page
        .split_once("<body>")
        .and_then(|(_, rest)| rest.split_once("</body>"));
    serde_json::from_str(findings.map_or("", |(body, _)| body))
        .unwrap_or_else(|_| panic!("{}", String::from_utf8_lossy(&output.stderr)))
}

/// `view` is like `Sun, 20 Apr 2025, 12:30 to Mon, 21 Apr 2025, 12:30, as means over one hour.`
fn lasts_a_day(view: &str) -> bool {
    let (from, to) = view
        .split_once(", as ")
        .unwrap()
        .0
        .split_once(" to ")
        .unwrap();
    let time = |text| jiff::civil::DateTime::strptime("%a, %d %b %Y, %H:%M", text).unwrap();
    time(to).duration_since(time(from)).as_mins() == 24 * 60
}

#[test]
#[ignore = "needs Chromium"]
fn the_report_draws_its_charts_offline_and_zooms() {
    let sandbox = Sandbox::new();
    sandbox.succeed("demo");
    let page = probe(&sandbox, "demo.html");
    assert_eq!(
        (&page["errors"], &page["requests"], &page["overflows"]),
        (&Value::Array(vec![]), &0.into(), &false.into())
    );
    assert_eq!(
        page["sections"],
        serde_json::json!([
            "summary",
            "timeline",
            "savings",
            "gpus",
            "waits",
            "figures",
            "assumptions"
        ])
    );
    assert_eq!(
        page["drawn"],
        serde_json::json!(["price", "power", "queue", "cumulative", "fragmentation"])
    );
    assert_eq!(page["redrawn"], page["drawn"]);
    let view = |moment: &str| page["views"][moment].as_str().unwrap();
    assert!(
        view("first").ends_with("over one day.") && view("dragged").ends_with("over one hour."),
        "{page}"
    );
    assert_eq!(view("reset"), view("first"));
    assert!(
        view("week").ends_with("over one hour.")
            && view("week") != view("dragged")
            && view("later") != view("week")
    );
    assert_eq!(view("whole"), view("first"));
    let days = [view("day"), view("nextHalf"), view("tapped")];
    assert!(days.iter().all(|day| lasts_a_day(day)), "{page}");
    assert!(days[0] != days[1] && days[1] != days[2], "{page}");

    let waits: Vec<f64> = serde_json::from_value(page["addedWaits"].clone()).unwrap();
    assert!(
        waits.len() > 10 && waits.is_sorted_by(|one, next| one >= next),
        "{waits:?}"
    );
    assert_eq!(page["printedWidth"], 680);
}

#[test]
#[ignore = "needs Chromium"]
fn a_report_without_prices_has_no_price_chart_and_no_errors() {
    let sandbox = Sandbox::new();
    sandbox.succeed("replay job-on-sleeping-node.swf --report short.html");
    let page = probe(&sandbox, "short.html");
    assert_eq!(
        (&page["errors"], &page["drawn"]),
        (
            &Value::Array(vec![]),
            &serde_json::json!(["power", "queue", "cumulative"])
        )
    );
}

#[test]
#[ignore = "needs Chromium"]
fn a_report_with_queues_draws_each_against_its_share() {
    let sandbox = crate::queues::lab();
    sandbox.succeed("replay log.txt --cluster lab.toml --report lab.html");
    let page = probe(&sandbox, "lab.html");
    let drawn = page["drawn"].as_array().unwrap();
    assert!(
        ["queue-0-0", "queue-1-0"]
            .iter()
            .all(|&chart| drawn.contains(&chart.into())),
        "{page}"
    );
    assert_eq!(
        (&page["errors"], &page["overflows"]),
        (&Value::Array(vec![]), &false.into())
    );
}

#[test]
#[cfg(feature = "learn")]
#[ignore = "needs Chromium"]
fn an_evaluation_draws_prices_nodes_queue_terms_and_savings() {
    let sandbox = crate::learning::trained();
    for (model, charts) in [
        (
            "hourly",
            &["price", "power", "queue", "terms", "cumulative"][..],
        ),
        ("placer", &["power", "queue", "cumulative"]),
    ] {
        sandbox.succeed(&format!("evaluate {model} --seeds 1"));
        let page = probe(&sandbox, &format!("{model}/evaluation.html"));
        assert!(
            charts
                .iter()
                .all(|&chart| page["drawn"].as_array().unwrap().contains(&chart.into())),
            "{page}"
        );
        assert_eq!(
            (&page["errors"], &page["overflows"]),
            (&Value::Array(vec![]), &false.into())
        );
    }
}
