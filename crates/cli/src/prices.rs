//! `ebbtide prices`. The comments on its arguments are their help text.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use clap::{Args, Subcommand};
use ebbtide_feeds::{Fetcher, Subscription};
use ebbtide_formats::PriceService;
use ebbtide_replay::options::{date, one_of};
use jiff::civil::Date;

use crate::output;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Get a zone's day-ahead prices for a range of days, as a price file
    Fetch(Fetch),
}

#[derive(Args)]
pub(crate) struct Fetch {
    /// The bidding zone, like DE-LU, FR or SE3; for ENTSO-E also an EIC code
    #[arg(long)]
    zone: String,
    /// The service to ask
    #[arg(long, default_value_t = PriceService::EnergyCharts, value_parser = one_of::<PriceService>())]
    source: PriceService,
    /// The first day, by the market's Central European clocks [default: today]
    #[arg(long, value_name = "DATE", value_parser = date)]
    from: Option<Date>,
    /// The last day, which is included [default: tomorrow]
    #[arg(long, value_name = "DATE", value_parser = date)]
    to: Option<Date>,
    /// Write the prices here [default: standard output]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// A file with ENTSO-E's token [default: the token in ENTSOE_TOKEN]
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Where fetched prices are kept [default: ebbtide in XDG_CACHE_HOME or ~/.cache]
    #[arg(long, value_name = "DIR")]
    cache: Option<PathBuf>,
    /// Ask this mirror in place of the service's own host
    #[arg(long)]
    url: Option<String>,
}

pub(crate) fn run(Command::Fetch(arguments): Command) -> Result<()> {
    output::check_paths(&arguments.token_file, &arguments.out)?;
    let mut subscription = Subscription::new(arguments.source, &arguments.zone);
    subscription.url = arguments.url;
    subscription.token_file = arguments.token_file;
    let cache = arguments
        .cache
        .or_else(usual_cache)
        .context("there is no home directory; give --cache")?;
    let fetcher = Fetcher::new(&subscription, &cache)?;
    let first = arguments.from.unwrap_or(fetcher.today());
    let last = arguments.to.unwrap_or(fetcher.today().tomorrow()?);
    let fetched = fetcher.fetch(first, last, &|note| output::tell(note))?;
    if fetched.count() == 0 {
        bail!(
            fetched
                .shortfall()
                .unwrap_or(format!("the prices from {first} on are not yet published"))
        );
    }

    let csv = fetched.csv()?;
    match &arguments.out {
        Some(path) => output::write(path, |file| file.write_all(&csv))?,
        None => output::print_with(|mut stdout| stdout.write_all(&csv))?,
    }
    output::tell(format_args!(
        "Prices: {}. Requests: {}.\nLicence: {}",
        fetched.count(),
        fetched.requests,
        fetched.licence
    ));
    output::warn(
        fetched
            .unpublished
            .map(|start| format!("the prices from {start} on are not yet published"))
            .as_slice(),
    );
    fetched.shortfall().map_or(Ok(()), |shortfall| {
        bail!("{shortfall}. The other prices are written")
    })
}

pub(crate) fn usual_cache() -> Option<PathBuf> {
    let directories = etcetera::choose_base_strategy().ok()?;
    Some(etcetera::BaseStrategy::cache_dir(&directories).join("ebbtide"))
}
