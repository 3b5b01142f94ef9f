//! `ebbtide statement`

use anyhow::Result;
use clap::Args;
use ebbtide_energy::{Rates, Time};
use ebbtide_protocol::messages::request::Kind;
use ebbtide_protocol::messages::{Filter, Nothing, Reply};
use ebbtide_protocol::{Client, Patience};
use ebbtide_report::{Charge, Statement};
use jiff::civil::Date;

use crate::output;

#[derive(Args)]
pub(crate) struct Arguments {
    /// Only this month, like 2026-01 [default: all]
    #[arg(long, value_name = "YYYY-MM", value_parser = |text: &str| format!("{text}-01").parse::<Date>().map_err(|_| "expected a month like 2026-01"))]
    month: Option<Date>,
    /// Only these accounts
    #[arg(short = 'A', long, value_name = "NAMES", value_delimiter = ',')]
    account: Vec<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
}

pub(crate) async fn run(arguments: Arguments) -> Result<()> {
    let client = Client::from_environment()?;
    let overview = client
        .call(Kind::Overview(Nothing {}), Patience::Brief)
        .await?;
    let zone =
        ebbtide_formats::parse_zone(&overview.overview().zone).map_err(anyhow::Error::msg)?;
    let first = arguments
        .month
        .map(|month| month.to_zoned_datetime(zone.clone()))
        .transpose()?;
    let period = first.map_or(Time::default()..Time::NEVER, |first| {
        Rates::month_of(first.timestamp().into(), &zone)
    });
    let since = period.start.milliseconds();
    let until = period.end.milliseconds();
    let filter = Filter {
        accounts: arguments.account,
        since,
        until,
        earlier_runs: true,
        ..Filter::default()
    };
    let mut statement = Statement::new(period, zone);
    let add_page = |page: Reply| {
        for run in page.rows.iter().map(|row| row.status()) {
            let Some((spec, energy)) = page.specs.get(&run.submission).zip(run.energy.as_ref())
            else {
                continue;
            };
            let mut charge = Charge::default();
            let held = spec.of_run(run).held_by(run);
            let hours = run.elapsed(run.ended) as f64 / 3.6e6;
            charge.account = spec.account.clone();
            charge.currency = energy.currency.clone();
            charge.during =
                Time::from_milliseconds(run.started)..Time::from_milliseconds(run.ended);
            charge.core_hours = held.cpus as f64 * hours;
            charge.gpu_hours = held.gpus as f64 / 1000.0 * hours;
            charge.energy_kwh = energy.joules / 3.6e6;
            charge.cost = energy.cost;
            charge.peak_cost = energy.peak_cost;
            charge.saved = energy.saved;
            charge.carbon_kg = energy.carbon_grams.map(|grams| grams / 1000.0);
            statement.add(&charge);
        }
        Ok(())
    };
    client.list(Kind::History, filter, add_page).await?;
    match (arguments.json, arguments.csv) {
        (true, _) => output::print(&statement.json()),
        (_, true) => output::print_with(|stdout| statement.write_csv(stdout)),
        _ => output::print(&statement.text()),
    }
}
