//! `ebbtide steer`. The comments on its arguments are their help text.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};
use ebbtide_core::{Objective, Patience};
use ebbtide_energy::{Duration, Time};
use ebbtide_feeds::PriceSource;
use ebbtide_formats::{
    ClusterFile, DateOrder, Operation, PriceUnit, ReadOptions, Source, parse_duration, parse_zone,
    read_carbon, read_cluster,
};
use ebbtide_replay::options::{Aim, one_of, share};
use ebbtide_report::HindsightReport;
use ebbtide_steer_slurm::{self as steer, Consent};
use jiff::tz::TimeZone;

use crate::output;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Hold, pause or slow the jobs of an existing Slurm that have opted in, while electricity is dear
    Slurm(Slurm),
    /// On a node of a steered Slurm, set the speeds that steering asks for. It needs root
    Node(Node),
    /// Be the scheduler of the Kubernetes pods that name it
    Kubernetes(Kubernetes),
}

#[derive(Args)]
pub(crate) struct Slurm {
    /// Really hold and release jobs. Without it, nothing is changed
    #[arg(long)]
    apply: bool,
    /// Also put idle nodes to sleep and wake them, through Slurm's power saving. It needs root
    #[arg(long)]
    power: bool,
    /// Also pause the running jobs that allow it, by ebbtide-pause in their comment or by their
    /// partition's pause_cost. It needs root or Slurm's own user
    #[arg(long)]
    pause: bool,
    /// Also slow those that allow it, by ebbtide-slow=10% or by their partition's max_slowdown. The
    /// speeds go into this file, for `ebbtide steer node`
    #[arg(long, value_name = "FILE")]
    speeds: Option<PathBuf>,
    /// Answer the grid's events in this CSV, which is read again in each cycle
    #[arg(long, value_name = "FILE")]
    events: Option<PathBuf>,
    /// How to read its dates like 01/02/2027
    #[arg(long, value_name = "ORDER", requires = "events", value_parser = one_of::<DateOrder>())]
    date_order: Option<DateOrder>,
    /// How often to look at the queue
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = interval)]
    interval: Duration,
    /// Look once, and end
    #[arg(long, conflicts_with = "interval")]
    once: bool,
    /// Print JSON in place of text
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    opted_in: OptedIn,
    #[command(flatten)]
    price_args: PriceArgs,
    #[command(flatten)]
    task: Task,
}

#[derive(Args)]
pub(crate) struct Node {
    /// The file that `ebbtide steer slurm --speeds` writes, on a shared file system
    #[arg(long, value_name = "FILE")]
    speeds: PathBuf,
    /// Slurm's name for this node [default: the host's]
    #[arg(long, value_name = "NAME")]
    name: Option<String>,
    /// Where it keeps what to put back after a crash
    #[arg(long, value_name = "DIR", default_value = "/run/ebbtide-speeds")]
    state: PathBuf,
}

#[derive(Args)]
#[command(next_help_heading = "Jobs that opt in")]
struct OptedIn {
    /// Those in these partitions
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    partition: Vec<String>,
    /// Those with these QoS
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    qos: Vec<String>,
    /// Those of these accounts
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    account: Vec<String>,
    /// Those with this word in their comment. WORD=6h gives a delay of the job's own, and WORD=0
    /// opts out
    #[arg(long, value_name = "WORD", default_value = "ebbtide", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    comment: String,
    /// Every batch job
    #[arg(long)]
    all: bool,
    /// Never hold this share of them, picked by chance, so that the report has a control group
    #[arg(long, value_name = "SHARE", value_parser = share)]
    control: Option<f64>,
}

#[derive(Args)]
#[command(next_help_heading = "In place of steering")]
struct Task {
    /// End every hold and pause of steering's
    #[arg(long, group = "instead")]
    release_all: bool,
    /// Compare the cost of what really ran with a replay of the same jobs unsteered
    #[arg(long, group = "instead")]
    report: bool,
    /// For the report: the time from this date on, or for this long before now
    #[arg(
        long,
        value_name = "DATE|DURATION",
        default_value = "7d",
        requires = "report"
    )]
    since: String,
    /// For the report: fill gaps in the prices by repeating them
    #[arg(long, requires = "report")]
    repeat_prices: bool,
    /// Print the job_submit.lua that keeps the jobs that opt in from starting before steering has
    /// seen them
    #[arg(long, group = "instead")]
    print_job_submit: bool,
}

#[derive(Args)]
pub(crate) struct Kubernetes {
    /// The schedulerName of its pods, and the name of its Lease
    #[arg(long, value_name = "NAME", default_value = "ebbtide")]
    scheduler_name: String,
    /// Where the Lease is [default: the service account's or the context's namespace]
    #[arg(long, value_name = "NAME")]
    lease_namespace: Option<String>,
    /// How long after a leader's death another replica takes over
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = interval)]
    lease_duration: Duration,
    #[command(flatten)]
    price_args: PriceArgs,
}

#[derive(Args)]
#[command(next_help_heading = "Prices")]
struct PriceArgs {
    /// Electricity prices to follow [default: those of the cluster file]
    #[arg(long, value_name = "FILE")]
    prices: Option<PathBuf>,
    /// The cluster file, for watts, boot times, the tariff and prices to fetch [default: assumed
    /// watts]
    #[arg(long, value_name = "FILE")]
    cluster: Option<PathBuf>,
    /// A job without a delay of its own is released within this time of its submission [default:
    /// the cluster file's, or 24h]
    #[arg(long, value_name = "DURATION", value_parser = delay)]
    max_delay: Option<Duration>,
    /// How much waiting is traded for a saving, within that time [default: the cluster file's, or
    /// normal]
    #[arg(long, value_name = "LEVEL", value_parser = one_of::<Patience>())]
    patience: Option<Patience>,
    /// The cluster's zone, and that of prices without an offset [default: the cluster file's, or
    /// UTC]
    #[arg(long, value_name = "ZONE", value_parser = parse_zone)]
    timezone: Option<TimeZone>,
    /// The series to read from a file with several. Repeat it to pick a label and a heading
    #[arg(long, value_name = "NAME")]
    column: Vec<String>,
    /// The unit of the prices, like USD/MWh or ct/kWh [default: the heading's, or EUR/MWh]
    #[arg(long, value_name = "UNIT")]
    price_unit: Option<PriceUnit>,
    /// Carbon intensity to follow [default: that of the cluster file]
    #[arg(long, value_name = "FILE")]
    carbon: Option<PathBuf>,
    #[command(flatten)]
    aim: Aim,
}

/// The cluster file with the command line's changes, and the paths that go with it.
struct Described {
    file: ClusterFile,
    folder: PathBuf,
    prices: Option<PathBuf>,
    cache: PathBuf,
}

impl PriceArgs {
    fn read(self) -> Result<Described> {
        let given = self
            .cluster
            .as_ref()
            .map(|path| read_cluster(Source::open(path)?))
            .transpose()?;
        let mut file = given.unwrap_or_else(ClusterFile::assumed);
        file.zone = self.timezone.or(file.zone);
        let operation = &mut file.operation;
        operation.max_delay = self.max_delay.unwrap_or(operation.max_delay);
        operation.patience = self.patience.unwrap_or(operation.patience);
        if !self.column.is_empty() {
            operation.price_columns = self.column;
        }
        operation.objective = self.aim.objective().unwrap_or(operation.objective);
        if let Some(path) = &self.carbon {
            let options = ReadOptions {
                zone: file.zone.clone(),
                columns: operation.carbon_columns.clone(),
                ..ReadOptions::default()
            };
            read_carbon(Source::open(path)?, &options)?;
            operation.carbon = Some(std::path::absolute(path)?.to_string_lossy().into());
        }
        ensure!(
            operation.objective == Objective::Money || operation.carbon.is_some(),
            "to minimise emissions, give --carbon FILE"
        );
        operation.price_unit = self.price_unit.or(operation.price_unit.take());
        let described = Described {
            folder: self
                .cluster
                .map(|path| path.with_file_name(""))
                .unwrap_or_default(),
            cache: crate::prices::usual_cache()
                .unwrap_or_else(|| std::env::temp_dir().join("ebbtide")),
            prices: self.prices,
            file,
        };
        // A slip on the command line should stop it now. Later faults of the file are only
        // warnings.
        if described.prices.is_some() {
            described.source().read()?;
        }
        Ok(described)
    }
}

impl Described {
    fn source(&self) -> PriceSource<'_> {
        PriceSource {
            site: &self.file,
            folder: &self.folder,
            file: self.prices.as_deref(),
            cache: &self.cache,
        }
    }

    fn has_prices(&self) -> bool {
        let Operation { prices, feed, .. } = &self.file.operation;
        self.prices.is_some()
            || prices.is_some()
            || feed.is_some()
            || !self.file.rates.follows_market()
            || self.file.operation.objective == Objective::Carbon
    }
}

pub(crate) fn run(command: Command) -> Result<()> {
    crate::live::start_logging();
    match command {
        Command::Slurm(arguments) => ebbtide_host::block_on(slurm(arguments)),
        Command::Node(Node {
            speeds,
            name,
            state,
        }) => ebbtide_agent::follow_speeds(
            speeds,
            &name.unwrap_or_else(ebbtide_host::host_name),
            &state,
        ),
        Command::Kubernetes(arguments) => kubernetes(arguments),
    }
}

async fn slurm(
    Slurm {
        apply,
        power,
        pause,
        speeds,
        events,
        date_order,
        interval,
        once,
        json,
        opted_in,
        price_args,
        task,
    }: Slurm,
) -> Result<()> {
    let OptedIn {
        partition: partitions,
        qos,
        account: accounts,
        comment: word,
        all,
        control,
    } = opted_in;
    let consent = Consent {
        all,
        partitions,
        qos,
        accounts,
        word,
        control: control.unwrap_or_default(),
    };
    if task.print_job_submit {
        return output::print(&consent.job_submit());
    }
    if task.release_all {
        // A broken price file or cluster file must not stand in the way of this.
        let file = price_args
            .cluster
            .and_then(|path| read_cluster(Source::open(&path).ok()?).ok());
        let zone = price_args
            .timezone
            .or(file.and_then(|file| file.zone))
            .unwrap_or_else(TimeZone::system);
        return steer::release_all(json, zone).await;
    }
    let site = price_args.read()?;
    if task.report {
        let since = since(&task.since, &site.file.zone_or_utc())?;
        let review = steer::report(site.source(), since, &consent, task.repeat_prices).await?;
        let report = HindsightReport {
            hindsight: &review.hindsight,
            held_jobs: review.held_jobs,
            ended_early: review.ended_early,
        };
        return output::print(&if json { report.json() } else { report.text() });
    }
    ensure!(
        site.has_prices() || power || events.is_some(),
        "steering needs prices; give --prices FILE, or a cluster file that names some"
    );
    let interval = (!once).then_some(interval);
    let zone = site.file.zone.clone().unwrap_or_else(TimeZone::system);
    steer::steer(steer::Options {
        source: site.source(),
        consent,
        apply,
        power,
        pause,
        speeds,
        events,
        date_order,
        has_prices: site.has_prices(),
        interval,
        json,
        zone,
    })
    .await
}

#[cfg(feature = "kube")]
fn kubernetes(
    Kubernetes {
        scheduler_name,
        lease_namespace,
        lease_duration,
        price_args,
    }: Kubernetes,
) -> Result<()> {
    let site = price_args.read()?;
    let source = site.source();
    let has_prices = site.has_prices();
    let options = ebbtide_steer_kube::Options {
        scheduler_name,
        lease_namespace,
        lease_duration,
        source,
        has_prices,
    };
    ebbtide_host::block_on(async {
        ebbtide_steer_kube::run(options, ebbtide_host::termination()?).await
    })
}

#[cfg(not(feature = "kube"))]
fn kubernetes(_: Kubernetes) -> Result<()> {
    anyhow::bail!(
        "this binary was built without Kubernetes; install it again with `--features kube`"
    )
}

fn since(text: &str, zone: &TimeZone) -> Result<Time> {
    let date = text
        .parse::<jiff::civil::DateTime>()
        .ok()
        .and_then(|local| zone.to_timestamp(local).ok());
    let ago = || {
        Some(
            Time::from(jiff::Timestamp::now()).floor(Duration::SECOND)
                - parse_duration(text).ok()?,
        )
    };
    let time = text
        .parse::<jiff::Timestamp>()
        .ok()
        .or(date)
        .map(Time::from)
        .or_else(ago);
    // Slurm takes the epoch itself for no time at all.
    time.map(|time| time.max(Time::default() + Duration::DAY))
        .with_context(|| {
            format!("--since is {text:?}, not a date like 2026-01-31 or a duration like 7d")
        })
}

fn interval(text: &str) -> Result<Duration, String> {
    let is_sensible = |time: &Duration| (Duration::SECOND..=Duration::MINUTE).contains(time);
    Some(parse_duration(text)?)
        .filter(is_sensible)
        .ok_or("it must be from 1s to 1m".into())
}

fn delay(text: &str) -> Result<Duration, String> {
    let delay = Some(parse_duration(text)?).filter(|&delay| delay <= Operation::LONGEST_DELAY);
    delay.ok_or(format!("the most is {}", Operation::LONGEST_DELAY))
}
