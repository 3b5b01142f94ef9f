//! A controller that fetches its own prices, and one that pays a tariff.

#[path = "../../../fetch/src/tests/server.rs"]
mod server;

use server::{Server, energy_charts, reply};

use crate::support::{Lab, NODES};

/// What `sacct` says that a job paid for a MWh at its nodes.
fn price_paid(lab: &Lab) -> (String, f64) {
    let job = lab.submit("-W --max-delay 0 -N3 -c4 --wrap 'sleep 1'");
    let row = lab.sh(&format!("sacct -nXP -j {job} -o Currency,ConsumedEnergyRaw,Cost"));
    let [joules, cost] = [1, 2].map(|column| row.split('|').nth(column).unwrap().parse::<f64>().unwrap());
    (row[..3].into(), cost / (joules / 3.6e9))
}

#[test]
fn the_controller_runs_jobs_while_its_source_has_nothing_and_then_follows_it() {
    let now = jiff::Timestamp::now().as_second();
    let server = Server::new(move |number, target| match number {
        0 => reply("404 Not Found", ""),
        _ => energy_charts(target, |hour| if hour < now + 7200 { 500 } else { 10 }),
    });
    let fetch =
        format!("fetch = {{ source = 'energy-charts', zone = 'NL', url = '{}', every = '2s' }}", server.url);
    let lab = Lab::up(&format!("{NODES}[controller]\n{fetch}\n[tariff]\nunit = 'EUR/MWh'\nsurcharge = 100"));
    lab.sh("sbatch -W --max-delay 0 --wrap true");
    lab.wait_for("scontrol show config | grep -c 'PricesUntil.*null'", "0");
    assert_eq!(server.requests().len(), 2);
    assert_eq!(lab.sh("grep -c -e 'has no prices from' -e 'Test terms' up.log"), "2");
    let (currency, price) = price_paid(&lab);
    assert!(currency == "EUR" && (price / 600.0 - 1.0).abs() < 0.01, "{price} {currency}");
}

#[test]
fn a_time_of_use_tariff_holds_and_bills_jobs_without_any_prices() {
    let hour = jiff::Timestamp::now().as_second() / 3600;
    let dear = format!("periods = [{{ hours = '{}-{}', price = 50 }}]", hour % 24, (hour + 3) % 24);
    let lab = Lab::up(&format!("{NODES}[tariff]\nunit = 'p/kWh'\nprice = 1\npue = 1.5\n{dear}"));
    let (currency, price) = price_paid(&lab);
    assert!(currency == "GBP" && (price / 750.0 - 1.0).abs() < 0.01, "{price} {currency}");
    let held = lab.submit("-N3 -c4 -t 4:00:00 --wrap true");
    assert_eq!(lab.sh(&format!("squeue -h -j {held} -o %r")), "HeldForPrice");
}
