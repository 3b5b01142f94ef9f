//! Public logs and prices, which are not in the repository. `docs/reference/figures.md` lists them.

use crate::support::{Sandbox, number};

const KTH: &str = "$DATA/traces/KTH-SP2.swf.gz";
const CTC: &str = "$DATA/traces/CTC-SP2-1996-3.1-cln.swf.gz";
const NASA: &str = "$DATA/traces/NASA-iPSC-1993-3.1-cln.swf.gz";
const CURIE: &str = "$DATA/traces/CEA-Curie-2011-2.1-cln.swf.gz";
const GPU: &str = "$DATA/sacct/gpu-partition-fixed-width.log";
const PRICES: &str = "$DATA/prices/germany-2023.csv";

/// The means over three starts of the saving, the added wait in hours and the share of late jobs.
fn planner_results(log: &str, processors: u32) -> [f64; 3] {
    let sandbox = Sandbox::new();
    sandbox.write_pool(processors);
    let results = ["2023-01-02", "2023-01-09", "2023-01-16"].map(|start| {
        let result = sandbox.json(&format!(
            "replay {log} --prices {PRICES} --cluster pool.toml --backfill easy --start {start} --policy power-down,planner"
        ));
        let plain = &result["runs"][0];
        let planned = &result["runs"][1];
        [
            1.0 - number(&planned["cost"]) / number(&plain["cost"]),
            number(&planned["mean_added_wait_s"]) / 3600.0,
            number(&planned["late_share"]),
        ]
    });
    [0, 1, 2].map(|figure| results.iter().map(|result| result[figure]).sum::<f64>() / 3.0)
}

#[test]
#[ignore = "needs EBBTIDE_TEST_DATA"]
fn total_waits_equal_those_of_independent_simulators_to_the_second() {
    for (log, jobs, without_backfill, easy) in [
        (KTH, 28_481, 10_075_905_909_u64, 194_655_880),
        (CTC, 77_205, 50_611_618_661, 1_076_389_438),
        (NASA, 18_066, 145_997, 73_468),
        (CURIE, 295_540, 4_298_879_454, 379_401_685),
    ] {
        for (backfill, total) in [("none", without_backfill), ("easy", easy)] {
            let run = &Sandbox::new().json(&format!(
                "replay {log} --policy always-on --backfill {backfill}"
            ))["runs"][0];
            assert_eq!(
                (&run["completed"], &run["total_wait_s"]),
                (&jobs.into(), &total.into()),
                "{log} with {backfill}"
            );
        }
    }
}

#[test]
#[ignore = "needs EBBTIDE_TEST_DATA"]
fn the_planner_meets_its_targets_on_kth() {
    let [saving, added_hours, late] = planner_results(KTH, 100);
    assert!(
        saving >= 0.066 && added_hours <= 2.0 && late <= 0.002,
        "{saving}, {added_hours} h, {late}"
    );
}

#[test]
#[ignore = "needs EBBTIDE_TEST_DATA"]
fn the_planner_saves_on_ctc_with_few_late_jobs() {
    let [saving, added_hours, late] = planner_results(CTC, 338);
    assert!(
        saving >= 0.025 && added_hours <= 2.0 && late <= 0.005,
        "{saving}, {added_hours} h, {late}"
    );
}

#[test]
#[ignore = "needs EBBTIDE_TEST_DATA"]
fn the_planner_holds_no_real_job_on_a_flat_price() {
    let sandbox = Sandbox::new();
    sandbox.write("flat.csv", "time,price\n2023-01-01T00:00Z,95.18\n");
    for log in [KTH, GPU] {
        let result = sandbox.json(&format!(
            "replay {log} --prices flat.csv --repeat-prices --policy power-down,planner"
        ));
        assert_eq!(
            (
                &result["runs"][1]["held"],
                &result["runs"][1]["max_added_wait_s"]
            ),
            (&0.into(), &0.into()),
            "{log}"
        );
    }
}

#[test]
#[ignore = "needs EBBTIDE_TEST_DATA"]
fn a_years_costs_follow_from_the_jobs_csv_and_the_prices() {
    let sandbox = Sandbox::new();
    sandbox.write_pool(100);
    let result = sandbox.json(&format!(
        "replay {KTH} --prices {PRICES} --cluster pool.toml --backfill easy --start 2023-01-02 --jobs-csv jobs.csv"
    ));
    let prices = PRICES.replace("$DATA", &std::env::var("EBBTIDE_TEST_DATA").unwrap());
    sandbox.assert_costs_follow_from_jobs(&result, &std::fs::read_to_string(prices).unwrap());
}

#[test]
#[ignore = "needs EBBTIDE_TEST_DATA"]
fn inspect_gives_the_known_figures_of_each_file() {
    let sandbox = Sandbox::new();
    for (log, jobs, skipped, core_hours) in [
        (KTH, 28_481, 8, 562_394.1),
        (CTC, 77_205, 17, 2_315_235.6),
        (NASA, 18_066, 173, 131_732.8),
        (CURIE, 295_540, 17_286, 356_656_338.9),
        (GPU, 3295, 24, 2_232_169.79),
    ] {
        let facts = sandbox.json(&format!("inspect {log}"));
        assert_eq!(
            (&facts["jobs"], &facts["skipped"]),
            (&jobs.into(), &skipped.into()),
            "{log}"
        );
        assert!(
            (number(&facts["core_hours"]) - core_hours).abs() < 0.06,
            "{log}: {}",
            facts["core_hours"]
        );
    }
    let facts = sandbox.json(&format!("inspect {PRICES}"));
    assert_eq!(
        ["values", "gaps", "min", "max"].map(|key| number(&facts[key])),
        [8760.0, 0.0, -500.0, 524.27]
    );
    assert!((number(&facts["mean"]) - 95.1755).abs() < 1e-4);
}

#[test]
#[ignore = "needs EBBTIDE_TEST_DATA"]
fn a_log_without_limits_replays_whole_on_its_inferred_cluster() {
    let result = Sandbox::new().json(&format!(
        "replay {GPU} --prices {PRICES} --start 2023-04-16"
    ));
    assert_eq!(
        (
            &result["workload"]["still_running"],
            &result["runs"][2]["completed"]
        ),
        (&255.into(), &3295.into())
    );
    assert!((number(&result["workload"]["core_hours"]) - 2_232_169.79).abs() < 0.01);
}

#[test]
#[ignore = "needs EBBTIDE_TEST_DATA"]
fn under_a_demand_charge_the_planner_lowers_the_peaks_that_it_would_otherwise_raise() {
    let sandbox = Sandbox::new();
    sandbox.write_pool(400);
    let [bare, charged] = ["", "demand_charge = 10"].map(|charge| {
        sandbox.write("site.toml", format!("{}\n[tariff]\nunit = 'EUR/MWh'\n{charge}", sandbox.read("pool.toml")));
        let result = sandbox.json(&format!("replay {KTH} --prices {PRICES} --cluster site.toml --backfill easy --start 2023-01-02 --policy power-down,planner"));
        let key = if charge.is_empty() { "peak_kw" } else { "demand_charge" };
        number(&result["runs"][1][key]) / number(&result["runs"][0][key])
    });
    assert!(bare > 1.0 && charged < 0.85, "{bare}, {charged}");
}

/// Writes days 30 to 59 of KTH, its worst month for the planner, as `month.swf`. As in the
/// independent program, day 30 begins at midnight CET.
fn write_kth_month(sandbox: &Sandbox) {
    let zipped =
        std::fs::File::open(KTH.replace("$DATA", &std::env::var("EBBTIDE_TEST_DATA").unwrap()))
            .unwrap();
    let text = std::io::read_to_string(flate2::read::GzDecoder::new(zipped)).unwrap();
    let day = |line: &str| Some(line.split_whitespace().nth(1)?.parse::<u64>().ok()? / 86_400);
    let text = text.replace("UnixStartTime: 843480031", "UnixStartTime: 843433200");
    let kept = text.lines().filter(|line| {
        line.starts_with(';') || day(line).is_some_and(|day| (30..60).contains(&day))
    });
    sandbox.write(
        "month.swf",
        kept.map(|line| format!("{line}\n")).collect::<String>(),
    );
}

/// The sum of each of these figures over the four starts of that month.
fn month_sums<const N: usize>(options: &str, pointers: [&str; N]) -> [f64; N] {
    let sandbox = Sandbox::new();
    sandbox.write_pool(100);
    write_kth_month(&sandbox);
    let results = ["2023-01-09", "2023-04-13", "2023-07-03", "2023-10-02"].map(|start| {
        sandbox.json(&format!(
            "replay month.swf --prices {PRICES} --cluster pool.toml --backfill easy --start {start} {options}"
        ))
    });
    pointers.map(|pointer| {
        results
            .iter()
            .map(|result| number(result.pointer(pointer).unwrap()))
            .sum()
    })
}

#[test]
#[ignore = "needs EBBTIDE_TEST_DATA"]
fn the_bound_on_a_month_of_kth_is_that_of_an_independent_program() {
    let [bound, plain] = month_sums(
        "--policy power-down --bound",
        ["/bound/cost", "/runs/0/cost"],
    );
    assert!(
        (1.0 - bound / plain - 0.155).abs() < 0.001,
        "{bound} of {plain}"
    );
}

#[test]
#[ignore = "needs EBBTIDE_TEST_DATA"]
fn a_patient_planner_saves_five_per_cent_in_that_month() {
    let [plain, planned, late] = month_sums(
        "--policy power-down,planner --patience high",
        ["/runs/0/cost", "/runs/1/cost", "/runs/1/late_share"],
    );
    assert!(
        planned <= 0.95 * plain && late / 4.0 < 0.01,
        "{planned} of {plain}, {late}"
    );
}

#[test]
#[ignore = "needs EBBTIDE_TEST_DATA"]
fn on_the_gpu_log_the_planner_loses_nothing_and_gains_by_pausing() {
    let [plain, held, paused] =
        ["power-down", "planner", "planner --pause-cost 2m"].map(|policy| {
            let cost = |start| {
                let command =
                    format!("replay {GPU} --prices {PRICES} --backfill easy --start {start} --policy {policy}");
                number(&Sandbox::new().json(&command)["runs"][0]["cost"])
            };
            ["2023-01-08", "2023-04-16", "2023-07-23"]
                .map(cost)
                .iter()
                .sum::<f64>()
        });
    assert!(paused < held && held < plain, "{plain}, {held}, {paused}");
}
