//! The command line. The comments here are its help text.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::str::FromStr;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Parser, Subcommand};
use ebbtide_core::{Backfill, Cluster, Duration, Placement, PlannerConfig};
use ebbtide_formats::{PriceUnit, ReadOptions, parse_duration, parse_zone};
use ebbtide_learn::{Choice, choose};
use ebbtide_sim::{Policy, Settings};
use jiff::civil;
use jiff::tz::TimeZone;
use strum::VariantNames;

/// A cluster scheduler that knows what computing costs
#[derive(Parser)]
#[command(version, max_term_width = 100, after_help = "To see what it does, run `ebbtide demo`.")]
#[cfg_attr(target_os = "linux", command(after_help = crate::live::AFTER_HELP))]
pub(crate) struct Arguments {
    #[command(subcommand)]
    pub(crate) command: Command,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Replay a job log against electricity prices, and show what each policy costs
    Replay(Box<Replay>),
    /// Replay a built-in synthetic example, and write its report to demo.html
    Demo(Demo),
    /// Run one scheduling pass over a snapshot of a cluster, and explain every waiting job
    Schedule(Schedule),
    /// Measure how full each placement rule packs a cluster's GPUs
    Pack(Pack),
    /// Say what a job log, a price file or a cluster file is read as
    Inspect(Inspect),
    #[command(flatten)]
    Learning(crate::learning::Command),
    #[cfg(target_os = "linux")]
    #[command(flatten)]
    Live(crate::live::Command),
}

#[derive(Args)]
pub(crate) struct Replay {
    /// The job log: SWF, sacct output with a header, or a list of pods or of jobs with executors. Any input may be gzipped
    pub(crate) log: PathBuf,
    /// Electricity prices, as a time,price CSV
    #[arg(long, value_name = "FILE")]
    pub(crate) prices: Option<PathBuf>,
    /// The cluster file, or a list of nodes [default: inferred from the log]
    #[arg(long, value_name = "FILE")]
    pub(crate) cluster: Option<PathBuf>,
    /// Write the inferred cluster, or a list of nodes, to a new cluster file for editing
    #[arg(long, value_name = "FILE")]
    pub(crate) write_cluster: Option<PathBuf>,
    /// Move the log by whole days, so that its first job falls on this date
    #[arg(long, value_name = "DATE", value_parser = date)]
    pub(crate) start: Option<civil::Date>,
    /// Fill gaps in the prices, and times beyond them, by repeating them
    #[arg(long, requires = "prices")]
    pub(crate) repeat_prices: bool,
    /// Scale the watts so that always-on uses this much over the log's period
    #[arg(long, value_name = "KWH", value_parser = energy, allow_negative_numbers = true)]
    pub(crate) metered_kwh: Option<f64>,
    #[command(flatten)]
    pub(crate) scheduling: Scheduling,
    #[command(flatten)]
    pub(crate) outputs: Outputs,
    #[command(flatten)]
    pub(crate) reading: Reading,
}

#[derive(Args)]
pub(crate) struct Demo {
    /// Also write the example's log, prices and cluster file into this directory
    #[arg(long, value_name = "DIR")]
    pub(crate) write_inputs: Option<PathBuf>,
    #[command(flatten)]
    pub(crate) scheduling: Scheduling,
    #[command(flatten)]
    pub(crate) outputs: Outputs,
}

#[derive(Args)]
pub(crate) struct Schedule {
    /// Nodes, queues and jobs, as JSON
    pub(crate) snapshot: PathBuf,
    /// How to choose nodes
    #[arg(long, value_name = "RULE", default_value_t, value_parser = one_of::<Placement>())]
    pub(crate) placement: Placement,
    /// Who may pass a blocked job
    #[arg(long, value_name = "RULE", default_value_t = Backfill::Greedy, value_parser = one_of::<Backfill>())]
    pub(crate) backfill: Backfill,
    /// Say for each node why a waiting task does not fit on it
    #[arg(long, alias = "detailed-fit-errors")]
    pub(crate) detailed: bool,
    /// Say how long the pass took, without reading and printing
    #[arg(long)]
    pub(crate) time: bool,
    /// Print JSON in place of text
    #[arg(long)]
    pub(crate) json: bool,
}

#[derive(Args)]
pub(crate) struct Pack {
    /// A list of pods, as in Alibaba's GPU trace of 2023
    pub(crate) pods: PathBuf,
    /// The cluster file, or a list of nodes
    #[arg(long, value_name = "FILE")]
    pub(crate) cluster: PathBuf,
    /// How to choose nodes; repeat it to compare several
    #[arg(long = "placement", value_name = "RULE", value_delimiter = ',', value_parser = one_of::<Placement>())]
    #[arg(default_values_t = [Placement::BestFit, Placement::LeastFragmentation])]
    pub(crate) placements: Vec<Placement>,
    /// How many random orders of the pods to try
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u16).range(1..=1000))]
    pub(crate) seeds: u16,
    /// The seed of the first order
    #[arg(long, value_name = "N", default_value_t = 42)]
    pub(crate) first_seed: u32,
    /// Print JSON in place of the table
    #[arg(long)]
    pub(crate) json: bool,
}

#[derive(Args)]
pub(crate) struct Inspect {
    /// A job log, a price file, a cluster file, or a list of pods or nodes
    pub(crate) file: PathBuf,
    /// Print JSON in place of text
    #[arg(long)]
    pub(crate) json: bool,
    #[command(flatten)]
    pub(crate) reading: Reading,
}

#[derive(Args)]
#[command(next_help_heading = "Scheduling")]
pub(crate) struct Scheduling {
    /// always-on, power-down, planner or learned:DIR; repeat it for several [default: the first three, or two without prices]
    #[arg(long = "policy", value_name = "POLICY", value_delimiter = ',')]
    pub(crate) policies: Vec<Choice<Policy>>,
    /// best-fit, in-order, spread or least-fragmentation; for rented nodes round-robin, round-robin-consolidate,
    /// first-fit, ilp, ilp-aware, gio or aep; or learned:DIR. Repeat it to compare several [default: best-fit]
    #[arg(long = "placement", value_name = "RULE", value_delimiter = ',')]
    pub(crate) placements: Vec<Choice<Placement>>,
    /// Who may pass a blocked job
    #[arg(long, value_name = "RULE", default_value_t, value_parser = one_of::<Backfill>())]
    backfill: Backfill,
    /// The planner releases every job within this time of its submission
    #[arg(long, value_name = "DURATION", default_value_t = Settings::default().max_delay, value_parser = delay)]
    max_delay: Duration,
    /// The limit of jobs that have none, in partitions without a max_time
    #[arg(long, value_name = "DURATION", value_parser = limit)]
    default_limit: Option<Duration>,
    /// How long after its deadline a job still meets it
    #[arg(long, value_name = "DURATION", default_value_t, value_parser = parse_duration)]
    deadline_tolerance: Duration,
    /// When the next day's prices come out, by the cluster's clocks
    #[arg(long, value_name = "HH:MM", default_value_t = Settings::default().publication, value_parser = time_of_day)]
    prices_published: civil::Time,
    /// How many policies to run at once [default: one for each core]
    #[arg(long, value_name = "N")]
    pub(crate) threads: Option<NonZeroUsize>,
}

impl Scheduling {
    pub(crate) fn settings(&self, cluster: &Cluster) -> anyhow::Result<Settings> {
        let mut settings = Settings::default();
        choose(&mut settings, &self.policies, &self.placements, cluster)?;
        settings.deadline_tolerance = self.deadline_tolerance;
        settings.backfill = self.backfill;
        settings.max_delay = self.max_delay;
        settings.default_limit = self.default_limit;
        settings.publication = self.prices_published;
        Ok(settings)
    }
}

#[derive(Args)]
#[command(next_help_heading = "Output")]
pub(crate) struct Outputs {
    /// Write a report with charts, as one HTML file that opens offline
    #[arg(long, value_name = "FILE.html")]
    pub(crate) report: Option<PathBuf>,
    /// Write each job's start and end under each policy
    #[arg(long, value_name = "FILE")]
    pub(crate) jobs_csv: Option<PathBuf>,
    /// Print JSON in place of the tables
    #[arg(long)]
    pub(crate) json: bool,
}

#[derive(Args)]
#[command(next_help_heading = "Reading files")]
pub(crate) struct Reading {
    /// The cluster's zone, and that of times without an offset [default: the cluster file's, the SWF header's, or UTC]
    #[arg(long, value_name = "ZONE", value_parser = parse_zone)]
    pub(crate) timezone: Option<TimeZone>,
    /// The columns of a parsable sacct log that has no header
    #[arg(long, value_name = "A,B,...", value_delimiter = ',')]
    fields: Option<Vec<String>>,
    /// The price column, in a file with several
    #[arg(long, value_name = "NAME")]
    column: Option<String>,
    /// The unit of the prices, like USD/MWh or ct/kWh [default: the heading's, or EUR/MWh]
    #[arg(long, value_name = "UNIT")]
    price_unit: Option<PriceUnit>,
}

impl Reading {
    pub(crate) fn options(&self) -> ReadOptions {
        let mut options = ReadOptions::default();
        options.zone.clone_from(&self.timezone);
        options.fields.clone_from(&self.fields);
        options.column.clone_from(&self.column);
        options.price_unit.clone_from(&self.price_unit);
        options
    }
}

/// A model is never chosen by a bare name.
pub(crate) fn one_of<T>() -> impl TypedValueParser<Value = T>
where
    T: VariantNames + FromStr<Err = strum::ParseError> + Clone + Send + Sync + 'static,
{
    PossibleValuesParser::new(T::VARIANTS.iter().filter(|&&name| name != "learned"))
        .try_map(|name| name.parse::<T>())
}

pub(crate) fn date(text: &str) -> Result<civil::Date, &'static str> {
    let date = text.parse().ok().filter(|date: &civil::Date| (1970..2200).contains(&date.year()));
    date.ok_or("expected a date like 2023-01-02, from 1970 to 2199")
}

fn time_of_day(text: &str) -> Result<civil::Time, &'static str> {
    format!("{text:0>2}")
        .parse()
        .or(format!("{text:0>5}").parse())
        .map_err(|_| "expected a time of day like 13:00")
}

fn energy(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|kwh| *kwh > 0.0 && *kwh < 1e15)
        .ok_or("expected a positive number of kWh, like 125000")
}

fn delay(text: &str) -> Result<Duration, String> {
    match parse_duration(text)? {
        delay if delay > PlannerConfig::LONGEST_DELAY => {
            Err(format!("the most is {}", PlannerConfig::LONGEST_DELAY))
        }
        delay => Ok(delay),
    }
}

fn limit(text: &str) -> Result<Duration, String> {
    Some(parse_duration(text)?)
        .filter(|&limit| limit > Duration::ZERO)
        .ok_or("a limit must be a second or more".into())
}
